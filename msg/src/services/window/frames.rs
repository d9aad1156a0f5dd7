//! The frames of windows. The subject is the receiver's id for the window.
//!
//! | Kind | Detail | Argument | Payload |
//! |---|---|---|---|
//! | `Records` | | | records |
//! | `Flush` | | a count of records | records |
//! | `Fence` | round, and the top bit in `free` | the fence's number | records |
//! | `Post`, `Complete`, `Unlock` | | | records |
//! | `Lock` | 1 if exclusive | | records |
//! | `Flushed` | | that count | |
//! | `Granted` | | | |
//! | `Fetched` | | | earlier bytes |
//! | `Left` | a [`Reason`] | the sender's id for the window | the receiver's rank, as a `u32` |
//!
//! A record is a [`Record`] and its operand. Records are applied before their frame takes effect,
//! so a small put and the end of its epoch travel together.

use bytemuck::{Pod, Zeroable};
use tautline_driver::assert_layout;
use tautline_driver::{CONTROL_PAYLOAD_BYTES, Lane};

use crate::wire::Head;

wire_enum! {
    /// What a window's frame is.
    Kind {
        Records = 64,
        /// Asks for `Flushed`.
        Flush = 65,
        Fence = 66,
        Post = 67,
        Complete = 68,
        Lock = 69,
        Unlock = 70,
        Flushed = 71,
        Granted = 72,
        Fetched = 73,
        /// The sender will never touch the receiver's memory again.
        Left = 74,
    }
}

impl Kind {
    #[inline]
    pub fn carries_records(self) -> bool {
        self as u8 <= Self::Unlock as u8
    }

    #[inline]
    pub fn head(self, source: usize, subject: u64, argument: u64) -> Head {
        Head { kind: self as u8, source: source as u32, subject, argument, ..Head::zeroed() }
    }
}

wire_enum! {
    /// Why a rank has left a window.
    Reason {
        /// It has dropped the window between epochs, and goes on serving as a target.
        Done = 0,
        /// A member has failed, of which the receiver hears by itself.
        Failure = 1,
        Revoked = 2,
        /// It has given the window up, and others may be waiting for it.
        Abandoned = 3,
        /// It has freed the window. This is only an answer, and gets none.
        Freed = 4,
    }
}

/// The lane of a frame with these records.
#[inline]
pub(super) fn lane_for(records: &[u8]) -> Lane {
    if records.len() <= CONTROL_PAYLOAD_BYTES { Lane::Control } else { Lane::Data }
}

/// The most bytes that one record fetches, so that the answer fits a note.
pub(super) const MAX_FETCH_BYTES: usize = 1024;

/// One put or update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Record {
    pub offset: u64,
    /// How many bytes of the window it concerns.
    pub len: u32,
    /// See [`super::update::Change::record`].
    pub change: [u8; 3],
    /// 1 if the earlier bytes are wanted.
    pub fetch: u8,
}
assert_layout!(Record, 16, offset: 0, len: 8, change: 12, fetch: 15);
