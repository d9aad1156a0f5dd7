//! After a panic in the caller's code, no peer reaches a buffer that was freed or handed back.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use tautline::{Deadline, ErrorKind, Lock, Window};

use super::Rank;

const LEN: usize = 100_000;

scenarios! {
    a_panic_at_any_point_leaves_no_buffer_within_reach: [2],
}

/// Panics without printing a message.
fn panic() -> ! {
    resume_unwind(Box::new(()))
}

struct Panics;

impl From<Panics> for Deadline {
    fn from(_: Panics) -> Self {
        panic()
    }
}

fn panic_at(point: usize, rank: &Rank<'_>, mut window: Window<'_, u8, Vec<u8>>, lent: &mut [u8]) {
    if point == 0 {
        return window.set_deadline(Panics);
    }
    let _exposure = (point == 1).then(|| window.post(&[1]).unwrap());
    let epoch = window.lock(1, Lock::Shared).unwrap();
    let _get = epoch.iget(1, 0, vec![0; LEN]).unwrap();
    match point {
        2 => _ = window.raw().within(Panics),
        3 => rank.world.endpoint().scope(|scope| {
            std::mem::forget(epoch.iget(1, 0, scope.lend_mut(lent)).unwrap());
            panic()
        }),
        _ => panic(),
    }
}

/// Rank 1 reads and writes rank 0's memory before, while and after rank 0 unwinds.
fn a_panic_at_any_point_leaves_no_buffer_within_reach(rank: &Rank<'_>) {
    // Only real processes can test this. Simulated ranks share a thread, so none can run while
    // another unwinds, and the simulator's contract is to kill an endpoint that waits then.
    if rank.network.is_some() {
        return;
    }
    for point in 0..4 {
        let window = rank.world.create_window(vec![1u8; LEN]).unwrap();
        if rank.world.rank() == 1 {
            let outcome = window.lock(0, Lock::Shared).and_then(|epoch| {
                let mut seen = vec![0; LEN];
                (0..20).try_for_each(|_| {
                    epoch.put(0, 0, &[1; LEN]).and_then(|()| epoch.get(0, 0, &mut seen))?;
                    assert!(!seen.contains(&7), "at point {point}");
                    Ok(())
                })
            });
            assert!(outcome.err().is_none_or(|error| error.kind() == ErrorKind::Abandoned));
            rank.world.barrier().unwrap();
            continue;
        }
        let mut lent = vec![0; LEN];
        catch_unwind(AssertUnwindSafe(|| panic_at(point, rank, window, &mut lent))).unwrap_err();
        lent.fill(7);
        // These allocations reuse the freed memory, so that a late write would show.
        let reused = vec![vec![7u8; LEN]; 4];
        rank.world.barrier().unwrap();
        assert!(reused.iter().chain([&lent]).all(|it| *it == [7; LEN]), "at point {point}");
    }
}
