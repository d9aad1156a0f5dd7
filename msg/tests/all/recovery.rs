//! Revoke, agreement and shrink, with ranks dying at every step.

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{
    Any, Comm, Deadline, Endpoint, ErrorKind, InPlace, Op, Waited, WorkStatus, wait_all,
};

use crate::faults::{simulate, survivors};
use crate::support::everywhere::{everywhere, in_sim, simulated};
use crate::support::processes::{Ranks, crash};
use crate::support::simulated::SECOND;

fn kill(rank: usize) -> impl FnOnce(&Network) {
    move |network| network.inject(When::Now, Fault::Kill(rank))
}

/// Kills a rank once the job has posted this many more frames.
pub fn kill_after(network: &Network, frames: u64, rank: usize) {
    network.inject(When::Frame(network.counters().frames + frames), Fault::Kill(rank));
}

pub fn sum(comm: &Comm<'_>, value: usize) -> tautline::Result<u64> {
    let mut total = [value as u64];
    comm.allreduce(InPlace, &mut total, Op::Sum).map(|()| total[0])
}

#[test]
fn a_revoke_ends_every_kind_of_wait_and_only_on_its_communicator() {
    everywhere(7, |endpoint| {
        let world = endpoint.world();
        let comm = world.duplicate().unwrap();
        world.barrier().unwrap();
        let error = match comm.rank() {
            0 => {
                assert!(endpoint.wait_failure(SECOND / 50).is_none());
                comm.revoke().unwrap();
                comm.send(1, 0, &[0u8])
            }
            1 => comm.recv::<u8>(2, 0, &mut []).map(drop),
            2 => comm.send(3, 1, &vec![0u8; 1 << 20]),
            3 => comm.ssend(4, 1, &[0u8]),
            4 => comm.probe(Any, 0).map(drop),
            5 => comm.barrier(),
            _ => std::iter::repeat_with(|| comm.send(0, 1, &[0u8; 900])).collect(),
        };
        assert_eq!(error.unwrap_err().kind(), ErrorKind::Revoked);
        assert!(comm.is_revoked().unwrap() && !world.is_revoked().unwrap());
        assert_eq!((comm.size(), comm.failed_ranks().unwrap()), (7, vec![]));
        let mut flag = !(1 << comm.rank());
        comm.agree(&mut flag).unwrap();
        assert_eq!(flag, !0x7f);
        assert_eq!(sum(&comm.shrink().unwrap(), comm.rank()).unwrap(), 21);
    });
}

#[test]
fn a_late_revoke_never_touches_a_newer_communicator() {
    everywhere(4, |endpoint| {
        let world = endpoint.world();
        let (right, left) = ((world.rank() + 1) % 4, (world.rank() + 3) % 4);
        for round in 0..20 {
            let (comm, mut got) = (world.duplicate().unwrap(), [-1]);
            comm.sendrecv((right, 0, &[round]), (left, 0, &mut got)).unwrap();
            assert_eq!(got, [round]);
            world.barrier().unwrap();
            let stale = comm.isend(right, 0, vec![-2]).unwrap();
            comm.revoke().unwrap();
            drop(stale.wait());
            comm.free().unwrap();
        }
    });
}

#[test]
fn a_revoke_gets_past_ranks_that_have_freed_left_or_died() {
    // Rank 0 does not watch rank 11, and frees the communicator right after its revoke.
    for seed in 0..12 {
        simulate(seed, 16, |network, endpoint| {
            let world = endpoint.world();
            let comm = world.shrink().unwrap();
            network.sleep(SECOND / 10);
            match (comm.rank(), seed / 4) {
                (0, _) => {
                    network.sleep(SECOND / 10);
                    comm.revoke().unwrap();
                    return comm.free().unwrap();
                }
                (11, _) => {
                    let error = comm.recv::<u8>(11, 0, &mut []).unwrap_err();
                    return assert_eq!(error.kind(), ErrorKind::Revoked);
                }
                (_, 0) => comm.free().unwrap(),
                (_, 1) => return,
                (rank, _) => {
                    network.sleep(SECOND / 5);
                    network.inject(When::Now, Fault::Kill(rank));
                }
            }
            endpoint.wait_failure(SECOND);
        });
    }
}

#[test]
fn an_interrupted_wildcard_stays_open_and_acknowledging_settles_agreement() {
    for seed in 0..4 {
        survivors(seed, 4, kill(2), |_, endpoint| {
            let (world, mut flag) = (endpoint.world(), 3);
            if world.rank() == 2 {
                return;
            }
            let receive = world.irecv(Any, 0, vec![0usize]).unwrap();
            let Waited::Interrupted(receive, _) = receive.wait_until(Deadline::NEVER) else {
                panic!("nothing was sent");
            };
            assert_eq!(
                world.acknowledge_failed(usize::from(world.rank() != 3)).unwrap(),
                usize::from(world.rank() != 3)
            );
            let error = world.agree(&mut flag).unwrap_err();
            assert_eq!((error.kind(), error.rank(), flag), (ErrorKind::RankFailed, Some(2), 3));
            assert_eq!(world.failed_ranks().unwrap(), [2]);
            assert_eq!(world.acknowledge_failed(world.size()).unwrap(), 1);
            world.agree(&mut flag).unwrap();
            world.send(world.rank(), 0, &[7usize]).unwrap();
            assert_eq!(receive.wait().unwrap().0, [7]);
            assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::RankFailed);
        });
    }
}

#[test]
fn open_agreements_end_after_free_and_a_wrong_flag_is_refused() {
    everywhere(6, |endpoint| {
        let comm = endpoint.world().duplicate().unwrap();
        assert_eq!(comm.iagree(vec![0u32]).unwrap_err().error.kind(), ErrorKind::Invalid);
        let start =
            |round: u64| comm.iagree(vec![!(1u64 << (comm.rank() as u64 + round))]).unwrap();
        let mut open = Vec::from_iter((0..10).map(start));
        comm.free().unwrap();
        for (round, outcome) in (0..).zip(wait_all(&mut open, Deadline::NEVER).unwrap()) {
            assert_eq!(outcome.unwrap().0, [!(0x3f << round)]);
        }
    });
}

type History = Vec<(u64, Option<usize>)>;

/// Agrees a few times, and stops short if this rank is killed.
fn agree_in_rounds(endpoint: &Endpoint) -> History {
    let world = endpoint.world();
    let round = |round: usize| {
        let mut flag = !(1 << ((world.rank() + round) % 64));
        world.acknowledge_failed(world.size()).unwrap();
        let error = world.agree(&mut flag).err();
        let blamed = error.as_ref().and_then(|error| error.rank());
        assert!(blamed.is_none_or(|rank| world.failed_ranks().unwrap().contains(&rank)));
        error.is_none_or(|error| error.kind() != ErrorKind::Local).then_some((flag, blamed))
    };
    (0..3).map_while(round).collect()
}

#[test]
fn agreement_is_uniform_whoever_dies_and_although_ranks_close_at_once() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..14);
        let dead = Vec::from_iter(
            (0..random.usize(1..4)).map(|nth| random.usize(..size) * (nth % 2) + nth / 2),
        );
        let inject = |network: &Network| {
            dead.iter().for_each(|&rank| kill_after(network, random.u64(..14 * size as u64), rank));
        };
        let histories = survivors(seed, size, inject, |_, endpoint| agree_in_rounds(endpoint));
        let longest = histories.iter().flatten().max_by_key(|history| history.len());
        for (rank, history) in histories.iter().enumerate() {
            let history = history.as_deref().unwrap_or_default();
            assert!(history.len() == 3 || dead.contains(&rank), "seed {seed}");
            assert!(
                longest.is_none_or(|it| it.starts_with(history)),
                "seed {seed}: {histories:x?}"
            );
        }
    }
}

#[test]
fn a_rank_with_a_local_fault_leaves_and_takes_nobody_with_it() {
    let fault = Fault::Status(0, 1, WorkStatus::LocalProtection);
    let inject = |network: &Network| network.inject(When::Now, fault);
    let histories = survivors(0, 6, inject, |_, endpoint| agree_in_rounds(endpoint));
    assert!(histories[0].as_ref().is_none_or(Vec::is_empty));
    assert_eq!(histories[1].as_ref().unwrap()[2], (!0xf8, None));
    assert!(histories[2..].iter().all(|history| *history == histories[1]));
}

#[test]
fn closing_after_an_agreement_waits_for_nobody() {
    simulate(1, 9, |network, endpoint| {
        endpoint.world().agree(&mut 1).unwrap();
        match endpoint.world().rank() {
            7 => {}
            8 => {
                endpoint.world().recv::<u8>(7, 0, &mut []).unwrap_err();
                assert!(network.elapsed() < SECOND);
            }
            _ => network.sleep(100 * SECOND),
        }
    });
}

/// The highest rank that is left dies, again and again.
fn shrink_to_one(endpoint: &Endpoint, die: impl Fn()) {
    let mut comm = endpoint.world().shrink().unwrap();
    while comm.size() > 1 {
        let size = comm.size();
        if comm.rank() + 1 == size {
            return die();
        }
        assert!(sum(&comm, 1).is_err());
        comm.revoke().unwrap();
        let old = comm;
        comm = old.shrink().unwrap();
        old.free().unwrap();
        assert_eq!((comm.rank(), comm.size()), (endpoint.world().rank(), size - 1));
    }
    assert_eq!(sum(&comm, 5).unwrap(), 5);
}

#[test]
fn recovery_works_again_and_again_down_to_one_rank() {
    let ranks = (1..6).fold(Ranks::new(6), Ranks::expect_death);
    ranks.on_each_transport(|| shrink_to_one(&tautline::init().unwrap(), || crash()));
    for (seed, size) in [(0, 9), (1, 9), (2, 9), (3, 9), (4, 40)] {
        simulate(seed, size, |network, endpoint| {
            shrink_to_one(endpoint, || {
                // Let the last frames arrive, or the death would fall into the previous shrink.
                network.sleep(SECOND / 100);
                kill(endpoint.world().rank())(network);
            });
        });
    }
}

#[test]
fn ranks_killed_in_mid_agreement_leave_one_history() {
    let ranks = [0, 1, 5].into_iter().fold(Ranks::new(8), Ranks::expect_death);
    ranks.on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        if [0, 1, 5].contains(&world.rank()) {
            let delay = crate::support::seeds::rng(world.rank() as u64).u64(..100_000);
            std::thread::spawn(move || {
                std::thread::sleep(Duration::from_micros(delay));
                crash();
            });
        }
        let mut history = 0u64;
        for round in 0.. {
            let all_dead = world.acknowledge_failed(8).unwrap() == 3;
            let mut flag = !(2 << ((world.rank() + round) % 24)) & !u64::from(!all_dead);
            let failed = world.agree(&mut flag).is_err();
            history = history.wrapping_mul(1_000_003).wrapping_add(flag ^ u64::from(failed) << 40);
            if flag & 1 == 1 {
                break;
            }
        }
        let (left, mut histories) = (world.shrink().unwrap(), [0; 5]);
        left.allgather(&[history][..], &mut histories).unwrap();
        assert_eq!(histories, [history; 5]);
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn recovery_works_on_verbs() {
    let ranks = (1..4).fold(Ranks::new(4), Ranks::expect_death).env("TAUTLINE_TRANSPORT", "verbs");
    ranks.run(|| shrink_to_one(&tautline::init().unwrap(), || crash()));
}

#[test]
fn an_agreement_that_meets_a_shrink_fails_at_all_ranks() {
    everywhere(6, |endpoint| {
        let (world, mut flag) = (endpoint.world(), 5);
        let outcome =
            if world.rank() == 5 { world.shrink().map(drop) } else { world.agree(&mut flag) };
        let error = outcome.unwrap_err();
        assert_eq!((error.kind(), error.rank(), flag), (ErrorKind::Mismatch, None, 5));
        assert_eq!(world.shrink().unwrap().size(), 6);
    });
}

#[test]
fn a_forgone_agreement_fails_at_the_others_even_if_it_was_one_too_many() {
    for (before, seeds) in [(0, 8), (1024, 1)] {
        in_sim(3, seeds, |endpoint| {
            let world = endpoint.world();
            let mut open = Vec::from_iter((0..before).map(|_| world.iagree(vec![1u64]).unwrap()));
            if world.rank() == 1 {
                assert_eq!(
                    world.iagree(vec![0u64]).is_err_and(|it| it.error.kind() == ErrorKind::Retry),
                    before > 0
                );
                world.forgo_agreement();
                world.forgo_agreement();
            } else if before == 0 {
                world.agree(&mut 1).unwrap();
            }
            for outcome in wait_all(&mut open, Deadline::NEVER).unwrap() {
                assert_eq!(outcome.unwrap().0, [1]);
            }
            if world.rank() != 1 {
                let mut flag = 7;
                for error in [world.agree(&mut flag).unwrap_err(), world.shrink().unwrap_err()] {
                    assert_eq!((error.kind(), error.rank(), flag), (ErrorKind::Abandoned, None, 7));
                }
            }
            let mut flag = !(1 << world.rank());
            world.agree(&mut flag).unwrap();
            assert_eq!(flag, !7);
        });
    }
}

#[test]
fn a_revoke_holds_up_no_close_while_the_others_compute() {
    for (seed, size) in [(0, 4), (1, 4), (2, 16), (3, 16)] {
        let (network, settings) = simulated(seed);
        let ranks = sim::job(&network, size, &settings).unwrap();
        let run = network.run_each(ranks, |rank, endpoint| {
            if rank == 0 {
                endpoint.world().revoke().unwrap();
                endpoint.close().unwrap();
                return assert!(network.elapsed() < 2 * SECOND, "{:?}", network.elapsed());
            }
            network.sleep(100 * SECOND);
            let error = endpoint.world().recv::<u8>(rank, 0, &mut []).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Revoked);
        });
        run.unwrap();
    }
}
