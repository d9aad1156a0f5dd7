//! Wrong arguments, deadlines and deaths in collectives.

use std::io::Read;
use std::os::fd::AsRawFd;
use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Blocks, Cancelled, Datatype, ErrorKind, InPlace, Op, Reduction, Result, Waited};

use crate::support::everywhere::{in_sim, simulated};
use crate::support::processes::Ranks;

#[test]
fn wrong_arguments_are_refused_and_leave_no_trace() {
    in_sim(2, 1, |endpoint| {
        let world = endpoint.world();
        let refused = |result: Result<()>, words: &str| {
            let error = result.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Invalid && error.to_string().contains(words),
                "{error}"
            );
        };
        if world.rank() == 0 {
            let (one, out) = (&[1u32], &mut [0u32; 4]);
            refused(world.broadcast(2, out), "broadcast failed: there is no rank 2");
            refused(world.allreduce(one, out, Op::Sum), "output has 16 bytes, and needs 4");
            refused(world.allgather(one, out), "input has 4 bytes, and needs 8");
            refused(world.alltoall(InPlace, &mut out[..3]), "3 elements do not divide among 2");
            refused(world.reduce_scatterv(InPlace, &[1, 1], out, Op::Sum), "needs 8");
            refused(world.scan(InPlace, out, Op::Replace), "for windows");
            refused(world.scan(InPlace, &mut [0.0], Op::BitOr), "for integers");
            refused(world.scan(InPlace, &mut [0u8; 3], (Op::Sum, Datatype::U16)), "whole number");
            refused(world.scan(InPlace, &mut [()], &Reduction::new(|(), ()| ())), "size zero");
            for (blocks, words) in [
                (Blocks::packed(&[1]), "1 counts for 2 ranks"),
                (Blocks::new(&[1, 1], &[0]), "1 displacements for 2 ranks"),
                (Blocks::new(&[1, 2], &[0, 3]), "outside a buffer of 4"),
                (Blocks::new(&[1, usize::MAX], &[0, usize::MAX]), "outside"),
                (Blocks::new(&[1, 2], &[1, 0]), "overlap"),
            ] {
                refused(world.gatherv(0, one, out, blocks), words);
            }
            let failed = world.iallreduce(vec![1], vec![2, 3], Op::Sum).unwrap_err();
            assert_eq!(failed.buffer, (vec![1], vec![2, 3]));
        }
        let mut sum = [1];
        world.allreduce(InPlace, &mut sum, Op::Sum).unwrap();
        assert_eq!(sum, [2]);
    });
}

#[test]
fn lengths_that_differ_between_ranks_are_an_error() {
    for (len, early) in [(1, false), (1, true), (3, false), (3, true)] {
        in_sim(2, 2, |endpoint| {
            let world = endpoint.world();
            if world.rank() == 0 {
                world.broadcast(0, &mut [7; 2]).unwrap();
                world.send::<u8>(1, 0, &[]).unwrap();
            } else {
                if early {
                    world.probe(0, 0).unwrap();
                }
                let error = world.broadcast(0, &mut vec![0; len]).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
            }
            assert_eq!(world.barrier().unwrap_err().kind(), ErrorKind::Mismatch);
        });
    }
}

#[test]
fn a_collective_that_is_given_up_fails_all_later_collectives_but_no_message() {
    for cancel in [false, true] {
        in_sim(5, 4, |endpoint| {
            let (world, mut data) = (endpoint.world(), vec![1u64; 5000]);
            let comm = world.duplicate().unwrap();
            // Rank 4 comes only after rank 0 has given up.
            if comm.rank() == 4 {
                comm.recv::<u8>(0, 0, &mut []).unwrap();
            }
            let kind = match comm.rank() {
                0 if cancel => match comm.iallreduce(InPlace, data, Op::Sum).unwrap().cancel() {
                    Cancelled::Lost(outcome) => outcome.unwrap_err().error.kind(),
                    Cancelled::Won(_) => panic!("a collective cannot be undone"),
                },
                rank => {
                    let comm = comm.within((rank == 0).then_some(Duration::from_secs(1)));
                    comm.allreduce(InPlace, &mut data, Op::Sum).unwrap_err().kind()
                }
            };
            let timed = comm.rank() == 0 && !cancel;
            assert_eq!(kind, if timed { ErrorKind::TimedOut } else { ErrorKind::Abandoned });
            if comm.rank() == 0 {
                comm.send::<u8>(4, 0, &[]).unwrap();
            }
            let error = comm.barrier().unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Abandoned, None));
            world.barrier().unwrap();
        });
    }
}

#[test]
fn a_rank_that_frees_instead_of_taking_part_is_not_waited_for() {
    in_sim(2, 4, |endpoint| {
        let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
        if world.rank() == 0 {
            let error = comm.broadcast(0, &mut [0u8; 9000]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Abandoned, "{error}");
        }
        comm.free().unwrap();
        world.barrier().unwrap();
    });
}

#[test]
fn a_death_at_any_point_fails_every_survivor_and_gives_no_wrong_result() {
    for seed in 0..600 {
        let (size, len) = (3 + seed % 7, if seed % 5 == 0 { 4200 } else { 9 });
        let (network, settings) = simulated(seed as u64);
        let (ranks, victim) = (sim::job(&network, size, &settings).unwrap(), seed * 5 % size);
        network.inject(When::FrameFrom(victim, 1 + seed as u64 % 41), Fault::Kill(victim));
        let waiting = std::cell::Cell::new(size - 1);
        let run = network.run_each(ranks, |rank, endpoint| {
            let world = endpoint.world();
            let round = |root| {
                let mut data = vec![1u64; len];
                world.allreduce(InPlace, &mut data, Op::Sum)?;
                assert!(data == vec![size as u64; len]);
                data.fill(rank as u64);
                world.broadcast(root, &mut data)?;
                assert!(data == vec![root as u64; len]);
                world.alltoall(InPlace, &mut vec![0u8; size])
            };
            let error = (0..size).cycle().find_map(|root| round(root).err()).unwrap();
            if rank != victim {
                for error in [error, world.barrier().unwrap_err()] {
                    let expected = (ErrorKind::RankFailed, Some(victim));
                    assert_eq!(
                        (error.kind(), error.rank()),
                        expected,
                        "seed {seed}, rank {rank}: {error}"
                    );
                }
                // Survivors stay, because a departure would end the other ranks' waits too.
                waiting.set(waiting.get() - 1);
                while waiting.get() > 0 {
                    network.sleep(Duration::from_millis(1));
                    endpoint.progress();
                }
            }
        });
        run.unwrap();
    }
}

#[test]
fn a_rank_that_has_left_fails_every_other() {
    in_sim(6, 4, |endpoint| {
        if endpoint.world().rank() != 3 {
            assert_eq!(endpoint.world().barrier().unwrap_err().kind(), ErrorKind::RankFailed);
        }
    });
}

#[test]
fn a_revoke_at_any_point_ends_every_collective_and_breaks_no_link() {
    for seed in 0..48 {
        let (size, len) = (2 + seed % 5, if seed % 3 == 0 { 4200 } else { 9 });
        let (network, settings) = simulated(seed as u64);
        let (ranks, revoker) = (sim::job(&network, size, &settings).unwrap(), seed / 5 % size);
        let run = network.run_each(ranks, |rank, endpoint| {
            let (world, sum) = (endpoint.world(), Reduction::new(|a: u64, b| a + b));
            let comm = world.duplicate().unwrap();
            let round = |turn: usize| {
                let first = comm.iallreduce(InPlace, vec![1u64; len], &sum).unwrap();
                let second = comm.ibroadcast(turn % size, vec![rank; len]).unwrap();
                if rank == revoker && turn == seed % 2 {
                    for _ in 0..seed / 2 {
                        network.sleep(Duration::from_micros(3));
                        endpoint.progress();
                    }
                    comm.revoke().unwrap();
                }
                let mut data = vec![1u64; len];
                comm.scan(InPlace, &mut data, Op::Sum)?;
                assert!(data == vec![rank as u64 + 1; len]);
                assert!(first.wait()?.0.1 == vec![size as u64; len]);
                assert!(second.wait()?.0 == vec![turn % size; len]);
                Result::<()>::Ok(())
            };
            let error = (0..).find_map(|turn| round(turn).err()).unwrap();
            for error in [error, comm.barrier().unwrap_err()] {
                assert_eq!(error.kind(), ErrorKind::Revoked, "seed {seed}: {error}");
            }
            comm.free().unwrap();
            world.barrier().unwrap();
            endpoint.close().unwrap();
        });
        run.unwrap();
    }
}

#[test]
fn a_turn_that_one_rank_skips_fails_at_the_others_and_one_that_all_skip_harms_nothing() {
    for (size, skipper) in [(2, 0), (2, 1), (5, 0), (5, 3)] {
        in_sim(size, 4, |endpoint| {
            let (world, comm) = (endpoint.world(), endpoint.world().duplicate().unwrap());
            comm.skip_collective();
            comm.barrier().unwrap();
            for round in [1, 2] {
                let mut data = [if comm.rank() == 0 { round } else { 0 }];
                if round == 1 && comm.rank() == skipper {
                    comm.skip_collective();
                } else if comm.broadcast(0, &mut data).is_ok() {
                    assert_eq!(data, [round]);
                }
            }
            let error = comm.barrier().unwrap_err();
            assert!(matches!(error.kind(), ErrorKind::Abandoned | ErrorKind::Mismatch), "{error}");
            assert_eq!(error.rank(), None);
            world.barrier().unwrap();
        });
    }
}

#[test]
fn a_survivor_that_leaves_after_a_failure_is_not_blamed_for_it() {
    for seed in 0..12 {
        let (size, (network, settings)) = (10 + seed, simulated(seed as u64));
        let (ranks, victim) = (sim::job(&network, size, &settings).unwrap(), seed * 5 % size);
        let dies = seed % 3 > 0;
        if dies {
            network.inject(When::After(Duration::from_secs(1)), Fault::Kill(victim));
        }
        let run = network.run_each(ranks, |rank, endpoint| {
            if rank == victim {
                let world = endpoint.world().within(Duration::from_secs(2));
                let _ = world.recv::<u8>(tautline::Any, 0, &mut []);
            } else {
                let error = endpoint.world().alltoall(InPlace, &mut vec![0u8; size]).unwrap_err();
                let blamed = (error.kind(), error.rank());
                assert_eq!(blamed, (ErrorKind::RankFailed, Some(victim)), "seed {seed}: {error}");
            }
            let _ = endpoint.close();
        });
        run.unwrap();
    }
}

/// The last rank calls nothing until all others have their buffers back, so they cannot have had
/// its help. If `linked`, all links to the last rank are up. Otherwise some are still missing.
fn give_up_without(size: usize, linked: bool) {
    Ranks::new(size as u32).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let (world, mut data) = (endpoint.world(), vec![1u64; 1 << 17]);
        let comms = [(); 3].map(|()| world.duplicate().unwrap());
        if linked {
            world.alltoall(InPlace, &mut data[..size << 14]).unwrap();
        }
        let (mut arrivals, arrive) = std::io::pipe().unwrap();
        let mut place = [std::process::id(), arrive.as_raw_fd() as u32];
        // This goes through rank 0, so that the last rank makes no new link.
        match world.rank() {
            0 => _ = world.recv(size - 1, 0, &mut place).unwrap(),
            rank if rank == size - 1 => world.send(0, 0, &place).unwrap(),
            _ => {}
        }
        world.broadcast(0, &mut place).unwrap();
        if world.rank() == size - 1 {
            arrivals.read_exact(&mut vec![0; size - 1]).unwrap();
        } else {
            let timeout = Duration::from_millis(100);
            let timed = comms[0].within(timeout).allreduce(InPlace, &mut data, Op::Sum);
            let [cancelled, revoked] = [&comms[1], &comms[2]].map(|comm| {
                let request = comm.ialltoall(InPlace, vec![0u64; size << 14]).unwrap();
                match request.wait_until(timeout) {
                    Waited::Pending(request) if comm.id() == comms[1].id() => {
                        request.start_cancel();
                        request.wait()
                    }
                    Waited::Pending(request) => (comm.revoke().unwrap(), request.wait()).1,
                    Waited::Done(outcome) => outcome,
                    Waited::Interrupted(..) => unreachable!("it is no receive"),
                }
            });
            let errors =
                [timed.unwrap_err(), cancelled.unwrap_err().error, revoked.unwrap_err().error];
            assert!(matches!(errors[0].kind(), ErrorKind::TimedOut | ErrorKind::Abandoned));
            assert_eq!(
                [errors[1].kind(), errors[2].kind()],
                [ErrorKind::Abandoned, ErrorKind::Revoked]
            );
            assert_eq!(errors.map(|error| error.rank()), [None; 3]);
            std::fs::write(format!("/proc/{}/fd/{}", place[0], place[1]), [0]).unwrap();
        }
        world.barrier().unwrap();
    });
}

#[test]
fn a_deadline_a_cancel_and_a_revoke_need_no_help_from_a_busy_rank() {
    give_up_without(4, true);
}

#[test]
fn a_deadline_a_cancel_and_a_revoke_wait_for_no_link() {
    give_up_without(6, false);
}
