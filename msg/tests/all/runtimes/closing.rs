//! Closing a shared endpoint waits for its peers, without holding up the thread or any outcome.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use tautline::{Address, ErrorKind, Pump, Reach, Secret, Settings, Transport, Turn, Unjoined};

use super::{LARGE, ended, job, on_each_transport, spawned, turn_until, turn_until_idle};
use crate::support::everywhere::pattern;
use crate::support::programs::{Program, read_line, role};

/// What an event loop does.
fn drive(pump: &mut Pump) {
    loop {
        match pump.turn() {
            Turn::Busy => {}
            Turn::Idle => {
                _ = poll(&mut [PollFd::new(&pump.descriptor().unwrap(), PollFlags::IN)], None);
            }
            Turn::Closed => return,
        }
    }
}

#[test]
fn a_close_that_waits_blocks_no_turn_and_holds_no_outcome_back() {
    on_each_transport(|settings| {
        let [(handle, mut pump), (peer, mut peer_pump)] = job(&settings).map(|it| it.share());
        let sends = [0, 1].map(|tag| handle.isend(1, tag, pattern(LARGE, 0)).unwrap());
        let close = handle.close();
        for (tag, send) in (0..).zip(sends) {
            assert!(!close.is_done());
            let receive = peer.irecv(0, tag, vec![0u8; LARGE]).unwrap();
            while !send.is_done() || !receive.is_done() {
                _ = (pump.turn(), peer_pump.turn());
            }
            assert!(ended(send).is_ok() && ended(receive).unwrap().0 == pattern(LARGE, 0));
        }
        drive(&mut pump);
        ended(close).unwrap();
    });
}

#[test]
fn no_completed_send_is_discarded_by_a_close_in_an_event_loop() {
    on_each_transport(|settings| {
        let [endpoint, peer] = job(&settings);
        let (handle, mut pump) = endpoint.share();
        let greeting = handle.issend(1, 1, vec![0u8]).unwrap();
        let hears = peer.world().irecv(0, 1, vec![0u8]).unwrap();
        while !greeting.is_done() {
            _ = (pump.turn(), peer.progress());
        }
        hears.wait().unwrap();
        (0..100).for_each(|salt| drop(handle.isend(1, 0, pattern(4000, salt)).unwrap()));
        let close = handle.close();
        turn_until_idle(&mut pump);
        std::thread::scope(|threads| {
            threads.spawn(move || {
                for salt in 0..100 {
                    assert!(peer.world().recv_vec::<u8>(0, 0).unwrap().0 == pattern(4000, salt));
                }
            });
            turn_until(&mut pump, None, close).unwrap();
        });
    });
}

#[test]
fn a_deadline_cuts_short_a_close_that_would_wait() {
    on_each_transport(|settings| {
        for (is_first, is_turned) in [(true, true), (false, true), (false, false)] {
            let [endpoint, silent] = job(&settings);
            let (handle, mut pump) = endpoint.share();
            let send = handle.isend(1, 0, pattern(LARGE, 0)).unwrap();
            let patient = (!is_first).then(|| handle.close());
            while silent.world().try_probe(0, 0).unwrap().is_none() {
                _ = pump.turn();
            }
            let hasty = handle.close_by(Duration::from_millis(20));
            match is_turned {
                true => drive(&mut pump),
                false => assert!(pump.run().is_err()),
            }
            for close in patient.into_iter().chain([hasty]) {
                assert_eq!(ended(close).unwrap_err().kind(), ErrorKind::TimedOut);
            }
            assert!(ended(send).unwrap_err().buffer == pattern(LARGE, 0));
        }
    });
}

#[test]
fn a_process_that_exits_waits_for_its_progress_thread_to_close() {
    let open = || {
        let settings = Settings::default().transport(Transport::Tcp);
        Unjoined::open(&settings, &Secret::new("exit"), Reach::Host).unwrap()
    };
    let parse = |line: String| Address::from_bytes(&hex::decode(line).unwrap()).unwrap();
    if role().is_some() {
        let unjoined = open();
        let own = unjoined.address().clone();
        println!("{}", hex::encode(own.to_bytes()));
        let handle = spawned(unjoined.join(&[own, parse(read_line())]).unwrap());
        drop(handle.isend(1, 0, pattern(LARGE, 0)).unwrap());
        drop(handle);
        println!("exiting");
        std::process::exit(0);
    }
    let (mut program, unjoined) = (Program::start("sender"), open());
    let addresses = [parse(program.line()), unjoined.address().clone()];
    program.tell(hex::encode(addresses[1].to_bytes()));
    let endpoint = unjoined.join(&addresses).unwrap();
    assert_eq!(program.line(), "exiting");
    let received = endpoint.world().within(Duration::from_secs(60)).recv_vec::<u8>(0, 0);
    assert!(received.unwrap().0 == pattern(LARGE, 0));
    drop(endpoint);
    assert!(program.wait().success());
}
