//! A wait on a window gives up at its deadline, and leaves no other rank waiting.

use std::cell::Cell;
use std::time::Duration;

use tautline::{ErrorKind, Lock, sim};

use super::{Rank, in_network};
use crate::support::everywhere::simulated;

const BRIEF: Duration = Duration::from_millis(5);
const SECOND: Duration = Duration::from_secs(1);

scenarios! {
    each_wait_gives_up_and_breaks_the_window: [2],
    a_deadline_that_is_kept_changes_nothing: [2],
}

/// Rank 1 holds a lock, and makes no other call on the window.
fn each_wait_gives_up_and_breaks_the_window(&Rank { world, .. }: &Rank<'_>) {
    for waits_in in 0..4 {
        let mut window = world.allocate_window::<u64>(1).unwrap();
        if world.rank() == 1 {
            let held = window.lock(1, Lock::Exclusive).unwrap();
            (0..2).for_each(|_| world.barrier().unwrap());
            drop(held);
            let error = window.free().unwrap_err().error;
            assert_eq!((error.kind(), error.rank()), (ErrorKind::Abandoned, None));
            continue;
        }
        world.barrier().unwrap();
        window.set_deadline(BRIEF);
        let began = world.endpoint().now();
        let outcome = match waits_in {
            0 => window.fence().map(drop),
            1 => window.start(&[1]).map(drop),
            2 => window.post(&[1]).and_then(|exposure| exposure.wait()),
            _ => window.lock(1, Lock::Shared).map(drop),
        };
        assert_eq!(outcome.unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(world.endpoint().now() - began >= BRIEF);
        world.barrier().unwrap();
        assert_eq!(window.free().unwrap_err().error.kind(), ErrorKind::TimedOut);
    }
}

fn a_deadline_that_is_kept_changes_nothing(&Rank { world, .. }: &Rank<'_>) {
    let mut window = world.within(300 * SECOND).create_window(vec![0usize]).unwrap();
    window.set_deadline(300 * SECOND);
    let epoch = window.lock(1 - world.rank(), Lock::Exclusive).unwrap();
    epoch.put(1 - world.rank(), 0, &[7]).unwrap();
    epoch.close().unwrap();
    let mut seen = [0];
    while seen != [7] {
        window.sync().unwrap();
        window.read(0, &mut seen).unwrap();
    }
    assert_eq!(window.free().unwrap(), [7]);
}

#[test]
fn a_get_gives_up_on_a_link_that_does_not_come_up() {
    // This seed's network has no card, so making the window does not link every two ranks.
    let (network, settings) = simulated(2);
    in_network(&network, sim::job(&network, 16, &settings).unwrap(), |&Rank { world, .. }| {
        let mut window = world.create_window(vec![0u64]).unwrap();
        if world.rank() != 0 {
            return network.sleep(10 * SECOND);
        }
        network.sleep(SECOND);
        window.set_deadline(BRIEF);
        let unlinked = (1..16).find(|&rank| world.path(rank).unwrap().is_none()).unwrap();
        let error = window.lock(unlinked, Lock::Unchecked).unwrap().get(unlinked, 0, &mut [0]);
        assert_eq!(error.unwrap_err().kind(), ErrorKind::TimedOut);
        assert!(network.elapsed() < 2 * SECOND);
    });
}

#[test]
fn a_creation_gives_up_on_a_late_rank_and_hands_the_buffer_back() {
    for (network, settings) in (0..4).map(simulated) {
        in_network(
            &network,
            sim::job(&network, 3, &settings).unwrap(),
            |&Rank { world, .. }| {
                network.sleep(if world.rank() == 2 { 2 * SECOND } else { Duration::ZERO });
                let deadline = (world.rank() == 0).then_some(BRIEF);
                let failed = world.within(deadline).create_window(vec![9u64]).unwrap_err();
                let kind =
                    if world.rank() == 0 { ErrorKind::TimedOut } else { ErrorKind::Abandoned };
                assert_eq!((failed.error.kind(), failed.buffer), (kind, vec![9]));
                assert!(world.rank() != 0 || network.elapsed() < SECOND);
                world.within(5 * SECOND).probe(world.rank(), 0).unwrap_err();
            },
        );
    }
}

#[test]
fn a_creation_that_times_out_at_any_moment_leaves_no_rank_waiting() {
    let ends = [Cell::new(0), Cell::new(0)];
    for seed in 0..160 {
        let (network, settings) = simulated(seed);
        in_network(
            &network,
            sim::job(&network, 6, &settings).unwrap(),
            |&Rank { world, .. }| {
                let deadline = (world.rank() == 0).then_some(Duration::from_micros(seed / 4 * 30));
                let made = world.within(deadline).create_window(vec![0u64]);
                let outcome = made.and_then(|window| window.free());
                if let Err(failed) = &outcome {
                    let kinds = [ErrorKind::TimedOut, ErrorKind::Abandoned];
                    assert!(kinds.contains(&failed.error.kind()), "seed {seed}: {failed}");
                }
                ends[usize::from(outcome.is_ok())].update(|count| count + 1);
                // Ranks stay, because a departure would end the other ranks' waits too.
                assert!(network.elapsed() < 10 * SECOND, "seed {seed}");
                world.within(20 * SECOND).probe(world.rank(), 0).unwrap_err();
            },
        );
    }
    assert!(ends.iter().all(|count| count.get() > 0), "{ends:?}");
}
