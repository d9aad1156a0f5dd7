//! Closing loses no completed send, and frees what nothing can reach.

use std::time::Duration;

use tautline::sim::{self, Network};
use tautline::{Delivery, Endpoint, ErrorKind};

use crate::faults::simulate;
use crate::p2p::{Protocol, Rank, SideChannel};
use crate::support::everywhere::simulated;
use crate::support::heap;
use crate::support::processes::Ranks;

/// Far longer than any limit that closing has by default.
const LONG_TIME: Duration = Duration::from_secs(200);

fn in_pairs(body: impl Fn(&Network, Endpoint)) {
    for seed in 0..8 {
        let (network, settings) = simulated(seed);
        let ranks = sim::job(&network, 2, &settings).unwrap();
        let run = network.run_each(ranks, |_, endpoint| body(&network, endpoint));
        run.unwrap();
    }
}

#[test]
fn closing_and_dropping_wait_for_a_receiver_that_computes() {
    in_pairs(|network, endpoint| {
        let rank = Rank::new(&endpoint, Some(network));
        if rank.me == 1 {
            for protocol in Protocol::ALL {
                rank.pause(LONG_TIME / 4);
                rank.expect(protocol, 0, 0, 0);
            }
            return;
        }
        Protocol::ALL.into_iter().for_each(|protocol| drop(rank.start(protocol, 1, 0, 0)));
        if network.seed() < 4 {
            endpoint.close().unwrap();
        }
    });
}

#[test]
fn closing_gives_up_a_send_whose_receiver_waits_for_something_else() {
    in_pairs(|network, endpoint| {
        let rank = Rank::new(&endpoint, Some(network));
        if rank.me == 1 {
            return assert_eq!(rank.world.barrier().unwrap_err().kind(), ErrorKind::RankFailed);
        }
        drop(rank.start(Protocol::Read, 1, 0, 0));
        let error = endpoint.close().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TimedOut);
        // The receiver has the key, so the sender cannot know that it has read nothing.
        let loss = "open sends to rank 1 may not have been delivered (1 in all)";
        assert!(error.to_string().contains(loss), "{error}");
    });
}

#[test]
fn closing_waits_for_a_receiver_that_computes_beside_its_pump() {
    in_pairs(|network, endpoint| {
        let data = || vec![7u8; 1 << 20];
        if endpoint.world().rank() == 0 {
            drop(endpoint.world().isend(1, 0, data()).unwrap());
            return endpoint.close().unwrap();
        }
        let (handle, mut pump) = endpoint.share();
        for _ in 0..LONG_TIME.as_secs() * 2 {
            _ = pump.turn();
            network.sleep(Duration::from_millis(500));
        }
        let receive = handle.irecv(0, 0, vec![0u8; 1 << 20]).unwrap();
        while !receive.is_done() {
            _ = pump.turn();
        }
        assert!(receive.wait().unwrap().0 == data());
    });
}

#[test]
fn closing_gives_up_a_send_whose_receiver_waits_on_its_pump_for_something_else() {
    in_pairs(|_, endpoint| {
        if endpoint.world().rank() == 0 {
            drop(endpoint.world().issend(1, 0, vec![7u8]).unwrap());
            return assert_eq!(endpoint.close().unwrap_err().kind(), ErrorKind::TimedOut);
        }
        let (handle, mut pump) = endpoint.share();
        let barrier = handle.call(|endpoint| endpoint.world().barrier()).unwrap();
        while !barrier.is_done() {
            _ = pump.turn();
        }
        assert_eq!(barrier.wait().unwrap().unwrap_err().kind(), ErrorKind::RankFailed);
    });
}

#[test]
fn a_revoke_outlasts_its_rank_although_all_members_compute() {
    for seed in 0..4 {
        simulate(seed, 32, |network, endpoint| {
            // No two of these ranks watch each other, and the split links only some of them.
            let (world, members) = (endpoint.world(), [0, 5, 11]);
            let comm = world.split(members.contains(&world.rank()).then_some(0), 0).unwrap();
            match comm.map(|comm| (comm, comm.rank())) {
                Some((comm, 0)) => comm.revoke().unwrap(),
                Some((comm, rank)) => {
                    network.sleep(LONG_TIME / 2);
                    let error = comm.recv::<u8>(3 - rank, 0, &mut []).unwrap_err();
                    assert_eq!((error.kind(), error.rank()), (ErrorKind::Revoked, None));
                }
                None => {}
            }
        });
    }
}

#[test]
fn a_collective_that_was_given_up_holds_up_no_close() {
    let (network, settings) = simulated(0);
    let run = network.run_each(sim::job(&network, 16, &settings).unwrap(), |rank, endpoint| {
        if rank == 2 {
            return network.sleep(LONG_TIME);
        }
        endpoint.world().within(Duration::from_secs(1)).barrier().unwrap_err();
        endpoint.close().unwrap();
        assert!(network.elapsed() < Duration::from_secs(5), "rank {rank}");
    });
    run.unwrap();
}

/// Sends more than fits into the receiver's socket, and less than fits into the sender's.
fn fill_the_socket(rank: &Rank<'_>) {
    (0..100u8).for_each(|number| rank.world.send(1, 0, &[number; 4096]).unwrap());
}

fn over_tcp() -> Ranks {
    Ranks::new(2).env("TAUTLINE_TRANSPORT", "tcp")
}

#[test]
#[ignore = "takes 35 seconds"]
fn completed_sends_outlast_a_receiver_that_computes_for_long() {
    over_tcp().run(|| {
        let endpoint = tautline::init().unwrap();
        let rank = Rank::new(&endpoint, None);
        if rank.me == 0 {
            return fill_the_socket(&rank);
        }
        rank.pause(Duration::from_secs(35));
        (0..100)
            .for_each(|number| assert_eq!(rank.world.recv_vec::<u8>(0, 0).unwrap().0[9], number));
    });
}

#[test]
fn a_close_that_times_out_says_what_is_lost_and_frees_all_memory() {
    const BYTES: usize = 8 << 20;
    over_tcp().run(|| {
        let endpoint = tautline::init().unwrap();
        let rank = Rank::new(&endpoint, None);
        let (channel, before) = (SideChannel::new(&rank), heap::live_bytes());
        let other = channel.other_process();
        let window = rank.world.create_window(vec![1u8; BYTES]).unwrap();
        if rank.me == 1 {
            channel.signal();
            let exit = rustix::event::PollFd::new(&other, rustix::event::PollFlags::IN);
            return assert_eq!(rustix::event::poll(&mut [exit], None), Ok(1));
        }
        channel.wait();
        drop((window, rank.world.isend(1, 1, vec![1u8; BYTES]).unwrap()));
        drop(rank.world.iallreduce(tautline::InPlace, vec![1u8; BYTES], tautline::Op::Max));
        fill_the_socket(&rank);
        let error = endpoint.close_by(Duration::from_millis(50)).unwrap_err();
        assert_eq!(
            (error.kind(), error.delivery()),
            (ErrorKind::TimedOut, Some(Delivery::Possibly))
        );
        for loss in [
            "completed sends to rank 1 may be lost",
            "open sends to rank 1 may not have been delivered (1 in all)",
        ] {
            assert!(error.to_string().contains(loss), "{error}");
        }
        assert!(heap::live_bytes() - before < BYTES as isize / 8);
    });
}
