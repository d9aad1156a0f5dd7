//! What the other Tautline crates need beyond the public interface.
//!
//! No promise of compatibility covers this module, or any other item that is hidden from the
//! documentation: each may change or go in any release.

pub use crate::os::cpu;
pub use crate::{assert_layout, contain, log};

/// Growing without running the heap dry.
pub mod heap {
    pub use crate::heap::{Exhausted, Table, check, check_arrival, check_new};
}
