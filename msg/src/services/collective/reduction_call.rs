//! Calls of the user's reduction functions.
//!
//! Such a function may call the endpoint, so progress only queues the call. Whoever waits on the
//! endpoint releases the engine and makes it.

use std::sync::Arc;

use tautline_core::{Dst, Src};
use tautline_driver::contain;

use super::reduction::Function;

/// User code that is due to run.
pub(crate) enum ReductionCall {
    Combine { task: usize, function: Arc<Function>, left: Src, right: Dst },
    // A function's destructor is user code too.
    Drop(Function),
}

/// How a [`ReductionCall`] ended. The numbers are those of tasks.
pub(crate) enum Returned {
    Combined(usize),
    Panicked(usize),
    Dropped,
}

impl ReductionCall {
    /// Contains a panic, since the caller may be waiting for something else, or unwinding already.
    pub fn run(self) -> Returned {
        match self {
            Self::Combine { task, function, left, mut right } => {
                let combined = contain(move || function(left.bytes(), right.bytes_mut()));
                combined.map_or(Returned::Panicked(task), |()| Returned::Combined(task))
            }
            Self::Drop(function) => {
                contain(|| drop(function));
                Returned::Dropped
            }
        }
    }
}
