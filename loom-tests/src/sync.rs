//! The driver's `sync` module, in loom's terms.

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicU64, Ordering, fence};

/// A compiler fence and `membarrier` together act as a pair of SeqCst fences, so the models use
/// such a pair.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fencing {
    Symmetric,
    Asymmetric,
}

impl Fencing {
    pub fn light(self) {
        // SeqCst: pairs with `heavy`.
        fence(Ordering::SeqCst);
    }

    pub fn heavy(self) -> bool {
        // SeqCst: pairs with `light`.
        fence(Ordering::SeqCst);
        true
    }
}
