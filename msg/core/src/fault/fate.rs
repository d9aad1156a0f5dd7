//! What can become of a process, and how that travels in a `Fates` frame.

use bytemuck::{Pod, Zeroable};
use tautline_driver::{Cause, assert_layout};

use crate::types::{ControlFrame, Kind, Violation};

/// What is known of one incarnation. A fate only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// Nothing else is known.
    Alive,
    /// A replacement that has asked to be taken into a repaired communicator.
    Ready,
    /// It is gone, and nobody has said how.
    Vanished,
    /// It has left in good order.
    Departed,
    /// It has failed. With [`Cause::Departed`] or [`Cause::Vanished`], it left while it was needed.
    Failed(Cause),
}

impl Fate {
    /// By their number on the wire.
    const ALL: [Self; 10] = [
        Self::Alive,
        Self::Ready,
        Self::Vanished,
        Self::Departed,
        Self::Failed(Cause::Unreachable),
        Self::Failed(Cause::Crashed),
        Self::Failed(Cause::Departed),
        Self::Failed(Cause::Vanished),
        Self::Failed(Cause::Protocol),
        Self::Failed(Cause::Evicted),
    ];
    const FIRST_FAILURE: u8 = 4;

    /// The fate's number on the wire.
    pub fn code(self) -> u8 {
        (0..).zip(Self::ALL).find(|(_, fate)| *fate == self).map_or(Self::FIRST_FAILURE, |at| at.0)
    }

    /// The fate with this number.
    pub fn from_code(code: u8) -> Result<Self, Violation> {
        Self::ALL.get(usize::from(code)).copied().ok_or("it reported a fate that no rank can have")
    }

    pub fn is_gone(self) -> bool {
        !matches!(self, Self::Alive | Self::Ready)
    }

    /// Whether this fate replaces the known one. Of two causes of failure, the first stands.
    pub(super) fn overrides(self, known: Self) -> bool {
        self != known && !matches!(known, Self::Failed(_)) && self.code() > known.code()
    }

    /// What this fate amounts to if something that the process had sent was lost.
    pub(super) fn if_missed(self) -> Self {
        match self {
            Self::Departed => Self::Failed(Cause::Departed),
            Self::Vanished => Self::Failed(Cause::Vanished),
            other => other,
        }
    }
}

/// Whether a process that ended like this may have left in good order.
pub(crate) fn is_orderly(cause: Cause) -> bool {
    matches!(cause, Cause::Departed | Cause::Vanished)
}

/// Consecutive ranks of the job that share an incarnation and a fate.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Run {
    pub first: u32,
    pub count: u32,
    pub incarnation: u32,
    fate: u8,
    reserved: [u8; 3],
}
assert_layout!(Run, 16, first: 0, count: 4, incarnation: 8, fate: 12);

impl Run {
    pub fn of(rank: u32, incarnation: u32, fate: Fate) -> Self {
        Self { first: rank, count: 1, incarnation, fate: fate.code(), reserved: [0; 3] }
    }

    /// Joins the next run to this one, if it continues it.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let continues = (self.first + self.count, self.incarnation, self.fate)
            == (next.first, next.incarnation, next.fate);
        self.count += if continues { next.count } else { 0 };
        continues
    }

    pub fn frame(runs: &[Self]) -> ControlFrame {
        ControlFrame::with_payload(Kind::Fates.header(0, 0), bytemuck::cast_slice(runs))
    }

    /// Reads the payload of a `Fates` frame in a job of `size` ranks.
    pub fn parse(payload: &[u8], size: u32) -> Result<Vec<(Self, Fate)>, Violation> {
        let (runs, []) = payload.as_chunks::<{ size_of::<Self>() }>() else {
            return Err("it sent a list of fates that is cut short");
        };
        let check = |run: Self| match run.first.checked_add(run.count) {
            Some(end) if end <= size => Ok((run, Fate::from_code(run.fate)?)),
            _ => Err("it sent the fate of a rank that the job does not have"),
        };
        runs.iter().map(|bytes| check(bytemuck::pod_read_unaligned(bytes))).collect()
    }
}
