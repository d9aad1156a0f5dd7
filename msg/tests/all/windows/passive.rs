//! Locks, and access to a target that makes no call.

use std::time::Duration;

use tautline::{Domain, Lock, Op, Transport};

use super::{Rank, in_job, in_seeds};

scenarios! {
    locks_exclude: [1, 3, 6],
    a_target_that_makes_no_call_is_locked_and_updated: [2],
    a_target_that_makes_no_call_is_read_and_written: [2],
}

pub fn locks_exclude(&Rank { world, .. }: &Rank<'_>) {
    const ROUNDS: usize = 15;
    with_each_kind!(world, usize, 2, |window| {
        for _ in 0..ROUNDS {
            let (epoch, mut count) = (window.lock(0, Lock::Exclusive).unwrap(), [0]);
            epoch.get(0, 0, &mut count).unwrap();
            epoch.put(0, 0, &[count[0] + 1]).unwrap();
            epoch.flush().unwrap();
            epoch.put(0, 1, &[count[0] + 1]).unwrap();
            epoch.close().unwrap();

            let epoch = window.lock_all(Lock::Shared).unwrap();
            let [first, second] = [0, 1].map(|at| epoch.iget(0, at, vec![0]).unwrap());
            epoch.flush_local().unwrap();
            assert!(first.is_done() && second.is_done());
            assert_eq!(first.wait().unwrap().0, second.wait().unwrap().0, "a writer was inside");
        }
        world.barrier().unwrap();
        let mut counts = [0; 2];
        window.lock(0, Lock::Unchecked).unwrap().get(0, 0, &mut counts).unwrap();
        assert_eq!(counts, [ROUNDS * world.size(); 2]);
    });
}

/// Waits for a value in this rank's own memory, without polling the endpoint.
fn sleep_until(rank: &Rank<'_>, window: tautline::RawWindow<'_>, wanted: u64) {
    let mut flag = [0u64];
    while window.read(0, &mut flag).map(|()| flag != [wanted]).unwrap() {
        rank.sleep_briefly();
    }
}

fn a_target_that_makes_no_call_is_locked_and_updated(rank: &Rank<'_>) {
    let (world, other) = (rank.world, 1 - rank.world.rank());
    let window = world.allocate_window::<u64>(3).unwrap();
    let domain = match rank.transport(other) {
        Transport::Shm => Domain::Cpu,
        _ if rank.is_one_sided(other) => Domain::Card,
        _ => Domain::Software,
    };
    assert_eq!(window.raw().domain().unwrap(), domain);
    // What a fence epoch has left behind must not need the target either.
    window.fence().unwrap().put(other, 1, &[40]).unwrap();
    if world.rank() == 0 {
        let epoch = window.lock(1, Lock::Exclusive).unwrap();
        assert_eq!(epoch.fetch_and_op(1, 1, 2, Op::Sum).unwrap(), 40);
        assert_eq!(epoch.compare_and_swap(1, 1, 42, 7).unwrap(), 42);
        epoch.close().unwrap();
        window.lock(1, Lock::Shared).unwrap().put(1, 0, &[1]).unwrap();
    } else if domain != Domain::Software {
        sleep_until(rank, window.raw(), 1);
    }
    window.free().unwrap();
}

fn a_target_that_makes_no_call_is_read_and_written(rank: &Rank<'_>) {
    let world = rank.world;
    let window = world.create_window(vec![5u64; 20_000]).unwrap();
    let epoch = window.lock(1, Lock::Shared).unwrap();
    world.barrier().unwrap();
    if world.rank() == 0 {
        let mut all = vec![0; 20_000];
        epoch.get(1, 0, &mut all).unwrap();
        assert!(all.iter().all(|&value| value == 5));
        epoch.put(1, 1, &[6; 19_999]).unwrap();
        epoch.flush().unwrap();
        epoch.put(1, 0, &[6]).unwrap();
        epoch.flush_to(1).unwrap();
    } else if rank.is_one_sided(0) {
        sleep_until(rank, window.raw(), 6);
    }
    drop(epoch);
    assert!(window.free().unwrap() == [5 + world.rank() as u64; 20_000]);
}

/// Without fairness, the readers' overlapping locks would keep the writer out for ever.
#[test]
fn readers_do_not_starve_a_writer() {
    in_seeds(4, 8, |rank| {
        let window = rank.world.allocate_window::<u8>(1).unwrap();
        let mut written = [0];
        if rank.world.rank() == 3 {
            (0..5).for_each(|_| rank.sleep_briefly());
            window.lock(3, Lock::Exclusive).unwrap().put(3, 0, &[1]).unwrap();
            written = [1];
        }
        for turn in 0.. {
            if written == [1] {
                break;
            }
            assert!(turn < 20, "the writer is starving");
            let epoch = window.lock(3, Lock::Shared).unwrap();
            (0..=rank.world.rank()).for_each(|_| rank.sleep_briefly());
            epoch.get(3, 0, &mut written).unwrap();
        }
        window.free().unwrap();
    });
}

#[test]
fn a_rank_that_waits_long_for_a_lock_sleeps() {
    in_job(2, ("TAUTLINE_SPIN", "0"), |&Rank { world, .. }| {
        let sleeps = |thread: i32| {
            let status = std::fs::read_to_string(format!("/proc/{thread}/status")).unwrap();
            let count =
                status.lines().find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
            count.unwrap().trim().parse::<u64>().unwrap()
        };
        let window = world.allocate_window::<u8>(0).unwrap();
        let held = (world.rank() == 0).then(|| window.lock(0, Lock::Exclusive).unwrap());
        world.barrier().unwrap();
        if held.is_some() {
            // The lock is held until the waiter has slept. If it only spins, the job times out.
            let waiter = world.recv_vec::<i32>(1, 0).unwrap().0[0];
            let before = sleeps(waiter);
            while sleeps(waiter) < before + 10 {
                std::thread::sleep(Duration::from_millis(1));
            }
        } else {
            // SAFETY: the call has no arguments and cannot fail.
            world.send(0, 0, &[unsafe { libc::gettid() }]).unwrap();
            drop(window.lock(0, Lock::Shared).unwrap());
        }
        drop(held);
        window.free().unwrap();
    });
}

#[test]
fn allocated_windows_hold_no_descriptors() {
    in_job(2, ("TAUTLINE_TRANSPORT", "shm"), |&Rank { world, .. }| {
        let descriptors = || std::fs::read_dir("/proc/self/fd").unwrap().count();
        world.barrier().unwrap();
        let before = descriptors();
        let windows: Vec<_> = (0..50).map(|_| world.allocate_window::<u8>(1).unwrap()).collect();
        assert!(descriptors() < before + 5);
        for window in windows {
            assert_eq!(window.raw().domain().unwrap(), Domain::Cpu);
            window.free().unwrap();
        }
    });
}
