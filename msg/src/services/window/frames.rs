//! The frames of windows. The subject of each is the receiver's id for the window.
//!
//! | Kind | Detail | Argument | Payload |
//! |---|---|---|---|
//! | `Records` | | | records |
//! | `Flush` | | a count of records | records |
//! | `Fence` | the round, with the top bit set in `free` | the fence's number | records |
//! | `Post`, `Complete`, `Unlock` | | | records |
//! | `Lock` | 1 if exclusive | | records |
//! | `Flushed` | | the count from the `Flush` | |
//! | `Granted` | | | |
//! | `Fetched` | | | the earlier bytes |
//! | `Left` | a [`Reason`] | the sender's id for the window | the receiver's rank, as a `u32` |
//!
//! A record is a [`Record`] and its operand. Records are applied before their frame takes effect,
//! so a small put and the end of its epoch travel together.

use bytemuck::{Pod, Zeroable};
use tautline_core::{FrameHeader, wire_enum};
use tautline_driver::{CONTROL_PAYLOAD_BYTES, Lane, assert_layout};

wire_enum! {
    /// The kinds of a window's frames.
    pub(crate) enum Kind {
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
    pub fn header(self, source: usize, subject: u64, argument: u64) -> FrameHeader {
        FrameHeader { source: source as u32, ..FrameHeader::new(self as u8, subject, argument) }
    }
}

/// What a frame tells its target after the records that it carries.
#[derive(Clone, Copy)]
pub(crate) struct Signal {
    pub(super) kind: Kind,
    pub(super) detail: u8,
    pub(super) argument: u64,
}

impl Signal {
    /// The frame only carries records.
    pub const NONE: Self = Self::new(Kind::Records, 0, 0);
    pub const POST: Self = Self::new(Kind::Post, 0, 0);
    pub const COMPLETE: Self = Self::new(Kind::Complete, 0, 0);
    pub const UNLOCK: Self = Self::new(Kind::Unlock, 0, 0);

    #[inline]
    pub(super) const fn new(kind: Kind, detail: u8, argument: u64) -> Self {
        Self { kind, detail, argument }
    }
}

wire_enum! {
    /// Why a rank has left a window.
    pub(super) enum Reason {
        /// The sender has dropped the window between epochs, and still serves as a target.
        Done = 0,
        /// A member has failed. The receiver hears of that from its own failure detector.
        Failure = 1,
        Revoked = 2,
        /// The sender has given the window up, and other ranks may be waiting for it.
        Abandoned = 3,
        /// The sender has freed the window. This only answers a `Left`, and gets no answer.
        Freed = 4,
    }
}

/// The lane for a frame with these records.
#[inline]
pub(super) fn lane_for(records: &[u8]) -> Lane {
    if records.len() <= CONTROL_PAYLOAD_BYTES { Lane::Control } else { Lane::Data }
}

/// The most bytes that one record fetches, so that the answer fits one frame on every link.
pub(crate) const MAX_FETCH_BYTES: usize = 1024;

/// One put or update.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Record {
    pub offset: u64,
    /// How many bytes of the window the record covers.
    pub len: u32,
    /// The kind of change, an operation and an element type.
    pub change: [u8; 3],
    /// 1 if the origin wants the earlier bytes.
    pub fetch: u8,
}
assert_layout!(Record, 16, offset: 0, len: 8, change: 12, fetch: 15);
