//! Atomic updates: what each does to the target's bytes, and how it is encoded in a record.

use std::ops::Range;

use tautline_core::{Error, Result, Violation};
use tautline_driver::Span;

use super::frames::Record;
use crate::buffer::update_in_place;
use crate::services::collective::{Datatype, Op, combine};

/// Combines the elements of its second argument into those of its first, at any alignment.
///
/// A kernel must not panic. A put may change the first argument meanwhile, so no address that the
/// kernel uses may depend on those bytes.
pub type Kernel = fn(&mut [u8], &[u8]);

/// A type of element that is no [`Datatype`], such as a complex number or one of MPI's pairs.
pub struct Compound {
    /// The element's size with its padding, in the window and in operands. At most 256.
    pub bytes: usize,
    /// The padding within the element, which no update may write.
    pub gap: Range<usize>,
    /// The kernel of each operation that the type supports. [`Op::NoOp`] needs none.
    pub kernel: fn(Op) -> Option<Kernel>,
}

/// The type of an update's elements.
#[derive(Clone, Copy, Debug)]
pub enum Element {
    /// A plain number.
    Number(Datatype),
    /// An index into the table that `Endpoint::define_compounds` has set.
    Compound(u8),
}

impl From<Datatype> for Element {
    #[inline]
    fn from(datatype: Datatype) -> Self {
        Self::Number(datatype)
    }
}

/// What an update does to each element.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Replace,
    /// Only fetches, and has no operand.
    Keep,
    /// Compares and swaps one element. The operand is the expected value, then the new value.
    Swap,
    Combine(Op, Datatype),
    /// The `u8` is the compound's index.
    Compound(Op, u8, Kernel),
}

/// How elements lie in the window.
#[derive(Clone)]
pub(crate) struct Shape {
    pub bytes: usize,
    pub gap: Range<usize>,
    /// Whether the elements are 64-bit integers, which a card can update by itself.
    pub is_word: bool,
}

impl Shape {
    #[inline]
    pub fn of(datatype: Datatype) -> Self {
        let is_word = matches!(datatype, Datatype::I64 | Datatype::U64);
        Self { bytes: datatype.size(), gap: 0..0, is_word }
    }
}

impl Change {
    #[inline]
    pub fn of(op: Op, element: Element, compounds: &[Compound]) -> Result<(Self, Shape)> {
        match element {
            Element::Number(datatype) => {
                op.check(datatype)?;
                let change = match op {
                    Op::Replace => Self::Replace,
                    Op::NoOp => Self::Keep,
                    _ => Self::Combine(op, datatype),
                };
                Ok((change, Shape::of(datatype)))
            }
            Element::Compound(index) => {
                let undefined = || Error::invalid(format!("{element:?} has no operation {op:?}"));
                let Compound { bytes, gap, kernel } =
                    compounds.get(usize::from(index)).ok_or_else(undefined)?;
                let change = match op {
                    Op::NoOp => Self::Keep,
                    _ => Self::Compound(op, index, kernel(op).ok_or_else(undefined)?),
                };
                Ok((change, Shape { bytes: *bytes, gap: gap.clone(), is_word: false }))
            }
        }
    }

    /// Encodes the change as its variant's number, an operation and an element type.
    #[inline]
    pub fn record(self, offset: usize, len: usize, fetch: bool) -> Record {
        let change = match self {
            Self::Replace => [0; 3],
            Self::Keep => [1, 0, 0],
            Self::Swap => [2, 0, 0],
            Self::Combine(op, datatype) => [3, op as u8, datatype as u8],
            Self::Compound(op, index, _) => [4, op as u8, index],
        };
        Record { offset: offset as u64, len: len as u32, change, fetch: fetch.into() }
    }

    #[inline]
    pub fn from_wire(
        [variant, op, index]: [u8; 3],
        len: usize,
        compounds: &[Compound],
    ) -> Result<Self, Violation> {
        let combination = |element| {
            let (change, shape) =
                Self::of(*Op::ALL.get(usize::from(op))?, element, compounds).ok()?;
            len.is_multiple_of(shape.bytes).then_some(change)
        };
        match variant {
            0 => Some(Self::Replace),
            1 => Some(Self::Keep),
            2 if len <= 8 => Some(Self::Swap),
            3 => Datatype::ALL.get(usize::from(index)).and_then(|&it| combination(it.into())),
            4 => combination(Element::Compound(index)),
            _ => None,
        }
        .ok_or("it sent an update that is not defined")
    }

    #[inline]
    pub fn operand_len(self, len: usize) -> usize {
        match self {
            Self::Keep => 0,
            Self::Swap => 2 * len,
            Self::Replace | Self::Combine(..) | Self::Compound(..) => len,
        }
    }

    /// Applies the change, and says whether it wrote to `bytes`.
    #[inline]
    pub fn apply(self, operand: &[u8], bytes: &mut [u8]) -> bool {
        match self {
            Self::Replace => bytes.copy_from_slice(operand),
            Self::Swap if operand.starts_with(bytes) => {
                bytes.copy_from_slice(&operand[bytes.len()..])
            }
            Self::Keep | Self::Swap => return false,
            Self::Combine(op, datatype) => combine(op, datatype, bytes, operand),
            Self::Compound(_, _, kernel) => kernel(bytes, operand),
        }
        true
    }

    /// Applies the change to window memory. No other update of that memory may run meanwhile.
    #[inline]
    pub fn apply_to_span(self, operand: &[u8], memory: &Span, offset: usize, len: usize) {
        match self {
            Self::Replace => memory.copy_from(offset, operand),
            Self::Keep => {}
            // One pass over the memory. Copying the bytes out and back would take three.
            _ => update_in_place(memory, (offset, len), operand, &|bytes, operand| {
                _ = self.apply(operand, bytes)
            }),
        }
    }
}

/// An update of a run of elements, each of which changes atomically.
pub(crate) struct Update<'a> {
    change: Change,
    shape: Shape,
    offset: usize,
    len: usize,
    operand: &'a [u8],
    /// Where the earlier values go, if the caller wants them.
    earlier: Option<&'a mut [u8]>,
}

impl<'a> Update<'a> {
    #[inline]
    pub fn new(
        (change, shape): (Change, Shape),
        offset: usize,
        operand: &'a [u8],
        earlier: Option<&'a mut [u8]>,
    ) -> Result<Self> {
        let len = earlier.as_ref().map_or(operand.len(), |earlier| earlier.len());
        if len != shape.bytes && !len.is_multiple_of(shape.bytes) {
            let why = format!("{len} bytes are not whole elements of {} bytes", shape.bytes);
            return Err(Error::invalid(why));
        }
        if !matches!(change, Change::Keep) && operand.len() != change.operand_len(len) {
            return Err(Error::invalid(
                "the operand and the room for earlier values differ in length",
            ));
        }
        let operand = &operand[..change.operand_len(len)];
        Ok(Self { change, shape, offset, len, operand, earlier })
    }

    #[inline]
    pub fn change(&self) -> Change {
        self.change
    }

    #[inline]
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// Where the first element is in the target's window.
    #[inline]
    pub fn offset(&self) -> usize {
        self.offset
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn fetches(&self) -> bool {
        self.earlier.is_some()
    }

    /// Cuts a range of the update's bytes into pieces of whole elements, each at most `most` bytes long.
    #[inline]
    pub fn pieces(
        &self,
        mut rest: Range<usize>,
        most: usize,
    ) -> impl Iterator<Item = Range<usize>> + use<> {
        let step = if rest.len() <= most { most } else { most - most % self.shape.bytes };
        std::iter::from_fn(move || {
            let piece = rest.start..rest.end.min(rest.start + step);
            rest.start = piece.end;
            Some(piece).filter(|piece| !piece.is_empty())
        })
    }

    /// The operand for a piece.
    #[inline]
    pub fn operand(&self, piece: Range<usize>) -> &'a [u8] {
        if let Change::Keep | Change::Swap = self.change {
            self.operand
        } else {
            &self.operand[piece]
        }
    }

    /// Stores earlier bytes from offset `at` of the update, if the caller wants them.
    pub fn store_earlier(&mut self, at: usize, bytes: &[u8]) {
        if let Some(earlier) = &mut self.earlier {
            earlier[at..at + bytes.len()].copy_from_slice(bytes);
        }
    }

    /// Applies a piece with loads and stores. No other update of that memory may run meanwhile.
    #[inline]
    pub fn apply_to_span(&mut self, piece: Range<usize>, memory: &Span) {
        let (offset, len) = (self.offset + piece.start, piece.len());
        if let Some(earlier) = &mut self.earlier {
            memory.copy_to(offset, &mut earlier[piece.clone()]);
        }
        self.change.apply_to_span(self.operand(piece), memory, offset, len);
    }
}
