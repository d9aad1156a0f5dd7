//! What is complete needs no further call, and waiting costs nothing.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};
use rustix::time::{ClockId, clock_gettime};
use tautline::{Deadline, Delivery, ErrorKind, sim, wait_all};

use super::{Job, Protocol, Rank};
use crate::support::everywhere::simulated;

/// Rank 0 runs `silent` and then makes no call until rank 1 has run `other` and ended.
fn rank_0_falls_silent(rank: &Rank<'_>, silent: impl Fn(), other: impl Fn()) {
    if rank.me == 1 {
        rank.world.send(0, 9, &[std::process::id()]).unwrap();
        rank.sync();
        let began = rank.endpoint.now();
        other();
        return assert!(rank.network.is_none() || (rank.endpoint.now() - began).as_secs() < 5);
    }
    let pid = rank.world.recv_vec(1, 9).unwrap().0[0];
    let process = pidfd_open(Pid::from_raw(pid).unwrap(), PidfdFlags::empty()).unwrap();
    rank.sync();
    silent();
    match rank.network {
        Some(network) => network.sleep(Duration::from_secs(10)),
        None => drop(poll(&mut [PollFd::new(&process, PollFlags::IN)], None).unwrap()),
    }
}

fn burst_then_fall_silent(rank: &Rank<'_>) {
    let count = if rank.network.is_some() { 100 } else { 6000 };
    let send = || {
        let mut sends = (0..count).map(|n| rank.world.isend(1, 0, vec![n; 200]).unwrap()).collect();
        assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
    };
    rank_0_falls_silent(rank, send, || {
        rank.pause(Duration::from_millis(100));
        (0..count).for_each(|n| assert_eq!(rank.world.recv_vec::<u32>(0, 0).unwrap().0[199], n));
    });
}

#[test]
fn a_completed_burst_arrives_though_its_sender_never_calls_again() {
    Job::new(2).everywhere(burst_then_fall_silent);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_completed_burst_arrives_though_its_sender_never_calls_again_on_verbs() {
    Job::new(2).on_verbs(burst_then_fall_silent);
}

#[test]
fn whichever_side_completes_and_falls_silent_the_other_completes() {
    for (protocol, sender) in
        Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, 0), (protocol, 1)])
    {
        Job::new(2).in_processes(|rank| exchange_once(rank, protocol, sender));
    }
    for (protocol, sender) in
        Protocol::ALL.into_iter().flat_map(|protocol| [(protocol, 0), (protocol, 1)])
    {
        Job::new(2).seeds(64).in_sim(|rank| exchange_once(rank, protocol, sender));
    }
}

fn exchange_once(rank: &Rank<'_>, protocol: Protocol, sender: usize) {
    let act = || match rank.me == sender {
        true => drop(rank.start(protocol, 1 - sender, 0, 0).wait().unwrap()),
        false => rank.expect(protocol, sender, 0, 0),
    };
    rank_0_falls_silent(rank, act, act);
}

#[test]
fn closing_loses_no_send_that_was_completed_or_dropped() {
    Job::new(2).everywhere(|rank| {
        let protocols = || Protocol::ALL.into_iter().chain([Protocol::Eager; 300]).enumerate();
        if rank.me == 0 {
            return protocols().for_each(|(salt, protocol)| drop(rank.start(protocol, 1, 0, salt)));
        }
        rank.pause(Duration::from_millis(50));
        protocols().for_each(|(salt, protocol)| rank.expect(protocol, 0, 0, salt));
    });
}

#[test]
fn ranks_that_close_with_unreceived_sends_do_not_wait_for_each_other_and_say_so() {
    for (seed, protocol) in (0..24).zip(Protocol::RENDEZVOUS.into_iter().cycle()) {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |me, endpoint| {
            let rank = Rank::new(&endpoint, Some(&network));
            drop(rank.start(protocol, 1 - me, 0, 0));
            rank.sync();
            let error = endpoint.close().unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Abandoned, Some(1 - me)));
            assert_eq!(error.delivery(), Some(Delivery::Undelivered));
        });
        run.unwrap();
    }
}

#[test]
fn closing_gives_up_on_a_silent_receiver_at_its_deadline() {
    for seed in 0..8 {
        let (network, settings) = simulated(seed);
        let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |me, endpoint| {
            let rank = Rank::new(&endpoint, Some(&network));
            rank.sync();
            if me == 1 {
                rank.pause(Duration::from_secs(5));
                let error = rank.world.recv_vec::<u8>(0, 0).unwrap_err();
                return assert_eq!(error.kind(), ErrorKind::RankFailed);
            }
            drop(rank.start(Protocol::Read, 1, 0, 0));
            let error = endpoint.close_by(Duration::from_secs(1)).unwrap_err();
            assert!(error.kind() == ErrorKind::TimedOut && network.elapsed().as_secs() < 2);
        });
        run.unwrap();
    }
}

#[test]
fn waiting_uses_no_cpu() {
    Job::new(2).in_processes(|rank| {
        let cpu = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
        rank.sync();
        if rank.me == 1 {
            rank.pause(Duration::from_millis(500));
            rank.world.send(0, 0, &[1u8]).unwrap();
            rank.pause(Duration::from_millis(500));
            return rank.expect(Protocol::Read, 0, 0, 0);
        }
        let before = cpu();
        rank.world.recv(1, 0, &mut [0u8]).unwrap();
        rank.start(Protocol::Read, 1, 0, 0).wait().unwrap();
        assert!(cpu() - before < Duration::from_millis(50), "it took {:?}", cpu() - before);
    });
}
