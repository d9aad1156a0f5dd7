//! What the other Tautline crates need beyond the public interface.
//!
//! No promise of compatibility covers this module, or any other item that is hidden from the
//! documentation: each may change or go in any release.

pub use crate::os::{affinity, cpu, inherited, online_cpus, pmix, process, signals, stdio};
pub use crate::types::assert_layout;
pub use crate::types::{contain, log};

/// Growing without running the heap dry.
pub mod heap {
    pub use crate::heap::{Exhausted, Table, check, check_arrival, check_new};
}

/// A bounded ring through which any number of threads hand values to one.
pub mod submissions {
    pub use crate::ring::mpsc::{Pushed, Receiver, Sender, ring};
}

/// A proof, for one `purpose`, that whoever wrote `message` holds the secret. Two proofs are
/// compared in constant time.
pub fn prove(secret: &crate::Secret, purpose: &str, message: &[u8]) -> blake3::Hash {
    blake3::keyed_hash(&blake3::derive_key(purpose, secret.key()), message)
}
