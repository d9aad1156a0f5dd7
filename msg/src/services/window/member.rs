//! What this rank knows of one member of a window.

use tautline_core::ProcessId;
use tautline_driver::{Key, LinkInfo, Span};

use super::frames::Reason;
use super::records::Records;

/// The most bytes of records that wait for one target.
const MAX_BATCH_BYTES: usize = 8 << 10;

/// Some of a member's memory.
#[derive(Clone, Default)]
pub(super) struct Memory {
    pub key: Option<Key>,
    /// Set if this process can reach the memory with loads and stores.
    pub mapped: Option<Span>,
}

/// What the link to a member can do.
#[derive(Clone, Copy)]
pub(crate) struct LinkCaps {
    pub batch_bytes: usize,
    pub one_sided: bool,
    pub atomics: bool,
    pub shares_memory: bool,
}

impl LinkCaps {
    pub(super) fn of(link: &LinkInfo) -> Self {
        let LinkInfo { max_payload_bytes, one_sided, atomics, shares_memory, .. } = *link;
        let batch_bytes = max_payload_bytes.min(MAX_BATCH_BYTES);
        Self { batch_bytes, one_sided, atomics, shares_memory }
    }
}

pub(super) struct Member {
    pub process: ProcessId,
    /// The member's id for the window, or 0 while that is unknown.
    pub id: u64,
    pub len: usize,
    pub data: Memory,
    /// The memory that holds the member's lock words. The software domain needs none.
    pub lock_words: Memory,
    pub lock_words_offset: usize,
    /// `None` until the link is up and a call has needed it.
    pub link: Option<LinkCaps>,
    pub records: Records,
    /// Whether the member is in the window's list of unflushed targets.
    pub is_unflushed: bool,
    /// How many reads, writes and atomics on the member's memory have not completed.
    pub open_ops: usize,
    /// Whether such an operation has failed for a cause that is not known yet.
    pub has_failed_op: bool,
    pub left: Option<Reason>,
}

impl Member {
    pub fn new(process: ProcessId) -> Self {
        Self {
            process,
            id: 0,
            len: 0,
            data: Memory::default(),
            lock_words: Memory::default(),
            lock_words_offset: 0,
            link: None,
            records: Records::default(),
            is_unflushed: false,
            open_ops: 0,
            has_failed_op: false,
            left: None,
        }
    }
}
