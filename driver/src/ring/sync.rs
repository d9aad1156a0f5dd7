//! The atomics and fences of the lock-free code. `loom-tests` compiles the same source files
//! against its own version of this module.

pub(crate) use std::sync::atomic::{AtomicU64, Ordering, fence};

use rustix::thread::{MembarrierCommand, membarrier};

/// How two processes order a store before a load, when one does so often and the other rarely.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fencing {
    /// Both sides fence.
    Symmetric,
    /// The rare side makes the kernel fence on behalf of the frequent side.
    Asymmetric,
}

impl Fencing {
    /// The cheapest fencing that this process is allowed to use.
    pub fn available() -> Self {
        let works = membarrier(MembarrierCommand::RegisterGlobalExpedited).is_ok();
        if works { Self::Asymmetric } else { Self::Symmetric }
    }

    /// The frequent side. Together with [`Fencing::heavy`] it acts as a pair of SeqCst fences.
    #[inline]
    pub fn light(self) {
        match self {
            Self::Symmetric => fence(Ordering::SeqCst),
            Self::Asymmetric => std::sync::atomic::compiler_fence(Ordering::SeqCst),
        }
    }

    /// The rare side. `false` if the kernel refused, in which case nothing was ordered.
    pub fn heavy(self) -> bool {
        // SeqCst: pairs with `light`.
        fence(Ordering::SeqCst);
        self == Self::Symmetric || membarrier(MembarrierCommand::GlobalExpedited).is_ok()
    }
}

/// The standard cell, with the interface of loom's cell.
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    pub fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline]
    pub fn with_mut<R>(&self, access: impl FnOnce(*mut T) -> R) -> R {
        access(self.0.get())
    }
}
