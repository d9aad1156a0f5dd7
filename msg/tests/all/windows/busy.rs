//! A deadline, a cancel or a revoke gets its buffer back while the target makes no call.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tautline::sim::{self, Fault, When};
use tautline::{Access, Delivery, Error, ErrorKind, Key, Lock, Op, Transport};

use super::{Rank, in_network};
use crate::support::everywhere::simulated;

const BRIEF: Duration = Duration::from_millis(5);
const LEN: usize = 200_000;

scenarios! {
    an_access_and_a_free_give_up_at_the_deadline: [2],
    a_revoke_ends_an_access_and_lets_the_window_be_freed: [2],
    a_cancelled_access_leaves_the_window_in_order: [2],
    an_access_by_key_gives_up: [2],
}

/// Runs `body` on rank 0 while rank 1 makes no call. A file tells rank 1 when that is over.
fn while_rank_1_is_busy(rank: &Rank<'_>, body: impl FnOnce()) {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let mut name = [std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed)];
    let path = |[pid, count]: [u32; 2]| std::env::temp_dir().join(format!("busy-{pid}-{count}"));
    if rank.world.rank() == 0 {
        rank.world.recv(1, 9, &mut name).unwrap();
        let wait = |exists: bool| {
            (0..60_000).any(|_| {
                path(name).exists() == exists || {
                    rank.world.endpoint().progress();
                    rank.sleep_briefly();
                    false
                }
            })
        };
        assert!(wait(true));
        body();
        std::fs::remove_file(path(name)).unwrap();
    } else {
        rank.world.send(0, 9, &name).unwrap();
        std::fs::write(path(name), []).unwrap();
        let is_over = (0..60_000).any(|_| {
            rank.sleep_briefly();
            !path(name).exists()
        });
        assert!(is_over, "rank 0 needs a call here");
    }
}

fn has_card(rank: &Rank<'_>) -> bool {
    let other = 1 - rank.world.rank();
    rank.is_one_sided(other) && rank.transport(other) != Transport::Shm
}

#[track_caller]
fn assert_names_no_rank(error: &Error, kind: ErrorKind) {
    assert_eq!((error.kind(), error.rank()), (kind, None), "{error}");
}

fn an_access_and_a_free_give_up_at_the_deadline(rank: &Rank<'_>) {
    for case in 0..5 {
        let mut window = Some(rank.world.create_window(vec![1u8; LEN]).unwrap());
        let mut data = vec![2; LEN];
        // A card does all of this by itself, except the free.
        if !has_card(rank) && (case > 2 || !rank.is_one_sided(1 - rank.world.rank())) {
            while_rank_1_is_busy(rank, || {
                let mut window = window.take().unwrap();
                window.set_deadline(BRIEF);
                if case < 4 {
                    let epoch = window.lock(1, Lock::Unchecked).unwrap();
                    let outcome = match case {
                        0 => epoch.put(1, 0, &data),
                        1 => epoch.get(1, 0, &mut data),
                        2 => epoch
                            .iget(1, 0, vec![0; LEN])
                            .map_err(Error::from)
                            .and_then(|_| epoch.flush()),
                        _ => epoch.get_accumulate(1, 0, &[], &mut data, Op::NoOp),
                    };
                    assert_names_no_rank(&outcome.unwrap_err(), ErrorKind::TimedOut);
                }
                let failed = window.free().unwrap_err();
                assert_names_no_rank(&failed.error, ErrorKind::TimedOut);
                assert_eq!(failed.buffer.len(), LEN);
                data.fill(3);
            });
            if let Some(window) = window {
                // Rank 0's free may have sent its fence marker, and then this free succeeds.
                let buffer = window.free().unwrap_or_else(|failed| {
                    assert_names_no_rank(&failed.error, ErrorKind::Abandoned);
                    failed.buffer
                });
                assert!(!buffer.contains(&3), "a buffer was read after it had come back");
            }
        }
        rank.world.barrier().unwrap();
        assert!(!data.contains(&1), "a buffer was written after it had come back");
    }
}

fn a_revoke_ends_an_access_and_lets_the_window_be_freed(rank: &Rank<'_>) {
    let comm = rank.world.duplicate().unwrap();
    let mut window = Some(comm.allocate_window::<u8>(LEN).unwrap());
    while_rank_1_is_busy(rank, || {
        let window = window.take().unwrap();
        let epoch = window.lock(1, Lock::Unchecked).unwrap();
        let get = epoch.iget(1, 0, vec![2; LEN]).unwrap();
        comm.revoke().unwrap();
        match get.wait() {
            Ok(_) => assert!(rank.transport(1) == Transport::Shm || has_card(rank)),
            Err(failed) => assert_names_no_rank(&failed.error, ErrorKind::Revoked),
        }
        drop(epoch);
        assert_names_no_rank(&window.free().unwrap_err().error, ErrorKind::Revoked);
    });
    if let Some(window) = window {
        // Rank 0's memory may be gone, and the error must still say why.
        let epoch = window.lock(0, Lock::Unchecked);
        let error = epoch.and_then(|epoch| {
            loop {
                epoch.put(0, 0, &[1; LEN])?;
            }
        });
        assert_names_no_rank(&Result::<(), _>::unwrap_err(error), ErrorKind::Revoked);
    }
    rank.world.barrier().unwrap();
}

fn a_cancelled_access_leaves_the_window_in_order(rank: &Rank<'_>) {
    let window = rank.world.create_window(vec![1u8; LEN]).unwrap();
    let epoch = window.fence().unwrap();
    while_rank_1_is_busy(rank, || {
        let get = epoch.iget(1, 0, vec![2; LEN]).unwrap();
        let put = epoch.iput(1, 0, vec![4; LEN]).unwrap();
        let cut_short = (ErrorKind::Abandoned, Some(Delivery::Possibly));
        for (request, (kind, delivery)) in [(get, (ErrorKind::Cancelled, None)), (put, cut_short)] {
            request.start_cancel();
            match request.wait() {
                Ok(_) => assert!(rank.is_one_sided(1)),
                Err(failed) => {
                    assert_names_no_rank(&failed.error, kind);
                    assert_eq!(failed.error.delivery(), delivery);
                }
            }
        }
    });
    epoch.fence().unwrap();
    window.write(0, &[5; LEN]).unwrap();
    epoch.close().unwrap();
    assert!(window.free().unwrap() == [5; LEN], "a cancelled put landed after its epoch");
}

fn an_access_by_key_gives_up(rank: &Rank<'_>) {
    let (comm, other) = (rank.world.duplicate().unwrap(), 1 - rank.world.rank());
    let endpoint = comm.endpoint();
    let export = endpoint.export(endpoint.allocate(LEN).unwrap(), Access::ReadWrite).unwrap();
    rank.world.send(other, 0, &export.key().to_bytes()).unwrap();
    let key = Key::from_bytes(&rank.world.recv_vec(other, 0).unwrap().0).unwrap();
    let (target, halves, mut data) = ((1, &key), [0..LEN / 2, LEN / 2..LEN], vec![2u8; LEN]);
    if rank.is_one_sided(other) {
        // A rank that left would take the link away before its peer had asked about it.
        return rank.world.barrier().unwrap();
    }
    while_rank_1_is_busy(rank, || {
        let error = comm.within(BRIEF).put(target, &halves, &data, Some(1)).unwrap_err();
        assert_names_no_rank(&error, ErrorKind::TimedOut);
        assert_eq!(error.delivery(), Some(Delivery::Possibly));
        let error = comm.within(BRIEF).get(target, &halves, &mut data, Some(1)).unwrap_err();
        assert_names_no_rank(&error, ErrorKind::TimedOut);
        data.fill(3);
        for kind in [ErrorKind::Cancelled, ErrorKind::Revoked] {
            let get = comm.iget(target, &halves, vec![0u8; LEN], None).unwrap();
            if kind == ErrorKind::Revoked {
                comm.revoke().unwrap()
            } else {
                get.start_cancel()
            }
            assert_names_no_rank(&get.wait().unwrap_err().error, kind);
        }
    });
    // The link is still in order, and this is answered after all that was given up.
    let mut all = vec![0u8; LEN];
    rank.world.get((other, &key), &halves, &mut all, None).unwrap();
    assert!(!all.contains(&3) && data.iter().all(|&byte| byte == 2 + other as u8));
    rank.world.barrier().unwrap();
}

#[test]
fn a_creation_gives_up_on_a_rank_that_stops_at_any_moment() {
    for seed in 0..40 {
        let (network, settings) = simulated(4 * seed + 2);
        let ranks = sim::job(&network, 3, &settings).unwrap();
        in_network(&network, ranks, |&Rank { world, .. }| {
            world.barrier().unwrap();
            if world.rank() == 2 {
                let stall = Fault::Stall(2, Duration::from_secs(5));
                network.inject(When::After(Duration::from_micros(3 * seed)), stall);
            }
            let made = world.within(4 * BRIEF).create_window(vec![0u64]);
            assert!(world.rank() == 2 || network.elapsed() < Duration::from_secs(1), "seed {seed}");
            assert!(made.as_ref().err().is_none_or(|failed| failed.error.rank().is_none()));
            world.within(Duration::from_secs(10)).probe(world.rank(), 0).unwrap_err();
        });
    }
}

#[test]
fn a_put_whose_notification_is_past_the_budget_gives_up() {
    super::in_job(2, ("TAUTLINE_EAGER_BUDGET", "4k"), |rank| {
        let (world, other) = (rank.world, 1 - rank.world.rank());
        let region = world.endpoint().allocate(2).unwrap();
        let export = world.endpoint().export(region, Access::ReadWrite).unwrap();
        world.send(other, 0, &export.key().to_bytes()).unwrap();
        let key = Key::from_bytes(&world.recv_vec(other, 0).unwrap().0).unwrap();
        while_rank_1_is_busy(rank, || {
            let put = |_| world.within(BRIEF).put((1, &key), &[0..1, 1..2], &[1u8; 2], Some(1));
            assert_names_no_rank(&(0..100).try_for_each(put).unwrap_err(), ErrorKind::TimedOut);
        });
        world.barrier().unwrap();
    });
}

#[test]
fn closing_reports_a_dropped_put_that_was_refused() {
    let (network, settings) = simulated(2);
    let run = network.run_each(sim::job(&network, 2, &settings).unwrap(), |rank, endpoint| {
        let world = endpoint.world();
        if rank == 1 {
            let export = endpoint.export(endpoint.allocate(2).unwrap(), Access::ReadWrite).unwrap();
            let key = export.key().to_bytes();
            drop(export.revoke());
            world.send(0, 0, &key).unwrap();
            return drop(world.recv::<u8>(0, 0, &mut []).unwrap_err());
        }
        let key = Key::from_bytes(&world.recv_vec(1, 0).unwrap().0).unwrap();
        drop(world.iput((1, &key), &[0..1, 1..2], vec![1u8; 2], None).unwrap());
        assert_eq!(endpoint.close().unwrap_err().kind(), ErrorKind::Denied);
    });
    run.unwrap();
}
