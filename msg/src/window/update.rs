//! What an update does to the bytes that it finds.

use tautline_driver::Span;

use super::frames::Record;
use crate::collective::combine;
use crate::error::{Error, Result};
use crate::wire::Violation;
use crate::{Datatype, Op};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Change {
    Replace,
    /// It has no operand.
    Keep,
    /// Of one element. The operand is the expected value and then the new one.
    Swap,
    Combine(Op, Datatype),
}

impl Change {
    pub fn of(op: Op, datatype: Datatype) -> Result<Self> {
        op.check(datatype)?;
        Ok(match op {
            Op::Replace => Self::Replace,
            Op::NoOp => Self::Keep,
            _ => Self::Combine(op, datatype),
        })
    }

    /// The variant's number, then an operation and a datatype.
    #[inline]
    pub fn record(self, offset: usize, len: usize, fetch: bool) -> Record {
        let change = match self {
            Self::Replace => [0; 3],
            Self::Keep => [1, 0, 0],
            Self::Swap => [2, 0, 0],
            Self::Combine(op, datatype) => [3, op as u8, datatype as u8],
        };
        Record { offset: offset as u64, len: len as u32, change, fetch: fetch.into() }
    }

    #[inline]
    pub fn from_wire([variant, op, datatype]: [u8; 3], len: usize) -> Result<Self, Violation> {
        let combination = || {
            let datatype = *Datatype::ALL.get(usize::from(datatype))?;
            let change = Self::of(*Op::ALL.get(usize::from(op))?, datatype).ok();
            change.filter(|_| len.is_multiple_of(datatype.size()))
        };
        match variant {
            0 => Some(Self::Replace),
            1 => Some(Self::Keep),
            2 if len <= 8 => Some(Self::Swap),
            3 => combination(),
            _ => None,
        }
        .ok_or("it sent an update that is not defined")
    }

    #[inline]
    pub fn operand_len(self, len: usize) -> usize {
        match self {
            Self::Keep => 0,
            Self::Swap => 2 * len,
            Self::Replace | Self::Combine(..) => len,
        }
    }

    /// The operand for `len` bytes at `at` of the whole update.
    pub fn part(self, operand: &[u8], at: usize, len: usize) -> &[u8] {
        if let Self::Keep | Self::Swap = self { operand } else { &operand[at..at + len] }
    }

    pub fn apply(self, operand: &[u8], bytes: &mut [u8]) {
        match self {
            Self::Replace => bytes.copy_from_slice(operand),
            Self::Swap if operand.starts_with(bytes) => {
                bytes.copy_from_slice(&operand[bytes.len()..])
            }
            Self::Keep | Self::Swap => {}
            Self::Combine(op, datatype) => combine(op, datatype, bytes, operand),
        }
    }

    /// For the one thread that updates this memory.
    #[inline]
    pub fn apply_to_span(self, operand: &[u8], memory: &Span, offset: usize, len: usize) {
        const STEP_BYTES: usize = 256;
        match self {
            Self::Replace => memory.copy_from(offset, operand),
            Self::Keep => {}
            Self::Swap | Self::Combine(..) => {
                let mut bytes = [0; STEP_BYTES];
                for at in (0..len).step_by(STEP_BYTES) {
                    let bytes = &mut bytes[..STEP_BYTES.min(len - at)];
                    memory.copy_to(offset + at, bytes);
                    self.apply(self.part(operand, at, bytes.len()), bytes);
                    memory.copy_from(offset + at, bytes);
                }
            }
        }
    }
}

/// An update of a run of elements, each of which changes atomically.
pub(super) struct Update<'a> {
    pub change: Change,
    pub element_bytes: usize,
    pub offset: usize,
    pub len: usize,
    pub operand: &'a [u8],
    /// Where the earlier values go, if they are wanted.
    pub earlier: Option<&'a mut [u8]>,
}

impl<'a> Update<'a> {
    pub fn new(
        change: Change,
        datatype: Datatype,
        offset: usize,
        operand: &'a [u8],
        earlier: Option<&'a mut [u8]>,
    ) -> Result<Self> {
        let len = earlier.as_ref().map_or(operand.len(), |earlier| earlier.len());
        let element_bytes = datatype.size();
        if !len.is_multiple_of(element_bytes) {
            return Err(Error::invalid(format!("{len} bytes are not whole {datatype:?} values")));
        }
        if change != Change::Keep && operand.len() != change.operand_len(len) {
            return Err(Error::invalid(
                "the operand and the room for earlier values differ in length",
            ));
        }
        let operand = &operand[..change.operand_len(len)];
        Ok(Self { change, element_bytes, offset, len, operand, earlier })
    }

    /// Takes note of the earlier bytes at `at` of the update.
    pub fn found(&mut self, at: usize, bytes: &[u8]) {
        if let Some(earlier) = &mut self.earlier {
            earlier[at..at + bytes.len()].copy_from_slice(bytes);
        }
    }
}
