//! Ranks that update one target's memory under its lock.

use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::thread;

use self::shipped::{release, try_take};
use crate::sync::{self, AtomicU64};

#[path = "../../../msg/src/services/window/update_lock.rs"]
mod shipped;

#[derive(Default)]
struct Target {
    lock: AtomicU64,
    sum: UnsafeCell<u64>,
}

impl Target {
    /// Whether the rank got the lock, and so added its mark.
    fn add(&self, mark: u64) -> bool {
        if let Err(holder) = try_take(&self.lock, mark, 3) {
            assert_ne!(holder, mark, "a rank that was refused holds the lock");
            return false;
        }
        // SAFETY: loom fails the model if this races.
        self.sum.with_mut(|sum| unsafe { *sum += mark });
        release(&self.lock);
        true
    }
}

#[test]
fn updates_never_overlap_and_a_rank_that_gives_up_leaves_the_lock_free() {
    super::bounded(3, || {
        let target = Rc::new(Target::default());
        let others = [1, 2].map(|mark| {
            let target = target.clone();
            thread::spawn(move || mark * u64::from(target.add(mark)))
        });
        let own = 4 * u64::from(target.add(4));
        let added = own + others.map(|other| other.join().unwrap()).iter().sum::<u64>();
        assert!(added > 0 && target.add(8));
        // SAFETY: as above.
        assert_eq!(target.sum.with(|sum| unsafe { *sum }), added + 8);
    });
}
