//! Loops that sleep on the descriptor with no timeout, so that a lost wakeup is a hang.

use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};
use tautline::{Armed, CompletionQueue, Turn};

use super::{job, on_each_transport};
use crate::p2p::{Job, Protocol, Rank};

/// An edge-triggered epoll set, which is the least tolerant of a missed wakeup.
struct Sleeper {
    set: OwnedFd,
    _watched: OwnedFd,
    sleeps: usize,
}

impl Sleeper {
    fn new(descriptor: OwnedFd) -> Self {
        let set = epoll::create(CreateFlags::CLOEXEC).unwrap();
        epoll::add(&set, &descriptor, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)
            .unwrap();
        Self { set, _watched: descriptor, sleeps: 0 }
    }

    fn sleep(&mut self) {
        let mut events = Vec::with_capacity(1);
        rustix::io::retry_on_intr(|| epoll::wait(&self.set, spare_capacity(&mut events), None))
            .unwrap();
        self.sleeps += 1;
    }
}

/// Each rank sends only once it has heard from the one before, so every hop needs its wakeup.
fn relay_from_an_epoll_loop(rank: &Rank<'_>, laps: usize) {
    let Rank { endpoint, world, me, .. } = *rank;
    let (next, previous) = ((me + 1) % world.size(), (me + world.size() - 1) % world.size());
    let mut sleeper = Sleeper::new(endpoint.descriptor().unwrap());
    let mut sends = CompletionQueue::new(endpoint);
    let mut until = |done: &mut dyn FnMut() -> bool| {
        while !done() {
            if endpoint.arm() == Armed::Idle {
                sleeper.sleep();
            }
        }
    };
    let mut random = crate::support::seeds::rng(me as u64);
    for lap in 0..laps {
        let protocol = if lap % 16 < 4 { Protocol::ALL[lap % 4] } else { Protocol::ALL[lap % 2] };
        // More than a link has credit for, now and then.
        let burst = if lap % 500 == 101 { 600 } else { 1 };
        let send = |sends: &mut CompletionQueue<_>| {
            (0..burst).for_each(|_| _ = sends.push(rank.start(protocol, next, 0, lap), 0));
        };
        if me == 0 {
            send(&mut sends);
        }
        for _ in 0..burst {
            let receive = world.irecv(previous, 0, vec![0u8; rank.len(protocol)]).unwrap();
            // The receive is checked before the poll, so the answer is often out of date.
            until(&mut || {
                let done = receive.is_done();
                sends.poll(endpoint).take(1).for_each(|(_, sent)| drop(sent.unwrap()));
                done
            });
            assert!(receive.wait().unwrap().0 == rank.data(protocol, lap));
        }
        rank.pause(Duration::from_micros(random.u64(..2) * random.u64(..40)));
        if me > 0 {
            send(&mut sends);
        }
    }
    until(&mut || {
        sends.poll(endpoint).for_each(|(_, sent)| drop(sent.unwrap()));
        sends.is_empty()
    });
    assert!(sleeper.sleeps > 0);
}

#[test]
fn an_epoll_loop_loses_no_wakeup() {
    Job::new(3).in_processes(|rank| relay_from_an_epoll_loop(rank, 1000));
}

#[test]
#[ignore = "needs an RDMA device"]
fn an_epoll_loop_loses_no_wakeup_on_verbs() {
    Job::new(2).on_verbs(|rank| relay_from_an_epoll_loop(rank, 200));
}

#[test]
fn a_pump_in_an_epoll_loop_is_woken_by_threads_and_by_peers() {
    on_each_transport(|settings| {
        std::thread::scope(|threads| {
            for (handle, mut pump) in job::<2>(&settings).map(tautline::Endpoint::share) {
                threads.spawn(move || {
                    let mut sleeper = Sleeper::new(pump.descriptor().unwrap());
                    loop {
                        match pump.turn() {
                            Turn::Busy => {}
                            Turn::Idle => sleeper.sleep(),
                            Turn::Closed => break assert!(sleeper.sleeps > 0),
                        }
                    }
                });
                for (tag, handle) in (0u64..).zip([handle.clone(), handle]) {
                    threads.spawn(move || {
                        let other = 1 - handle.world_rank();
                        for round in 0..500u32 {
                            let receive = handle.irecv(other, tag, vec![0u32]).unwrap();
                            handle.issend(other, tag, vec![round]).unwrap().wait().unwrap();
                            assert_eq!(receive.wait().unwrap().0, [round]);
                        }
                    });
                }
            }
        });
    });
}
