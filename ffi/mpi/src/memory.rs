//! Turns a buffer, a count and a datatype into contiguous bytes, packing them if they have gaps.

use crate::datatype::{self, Typemap, too_large};
use crate::pointer::{Scratch, Span};
use crate::prelude::*;

/// Items of a datatype in the program's memory. They stay usable after the datatype is freed.
#[derive(Clone)]
pub struct Items {
    origin: Buf,
    count: usize,
    map: Rc<Typemap>,
    /// The packed size.
    bytes: usize,
}

/// Whether the program's data is read, written, or both.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    Read,
    Write,
    Update,
}

/// The bytes that an operation works on. It must be kept until that operation has ended.
pub struct Memory {
    span: Span,
    /// The copy that `span` is, unless that is the program's own memory.
    staging: Option<Box<Staging>>,
}

/// A packed copy, and the items to unpack it into.
pub struct Staging {
    packed: Scratch,
    destinations: Vec<Items>,
}

impl Items {
    pub fn new(Data { buf, count, datatype }: Data) -> Result<Self> {
        Self::of(buf, natural(count, MPI_ERR_COUNT)?, datatype::committed(datatype)?)
    }

    pub fn of(origin: Buf, count: usize, map: Rc<Typemap>) -> Result<Self> {
        let bytes = map.bytes(count)?;
        origin.offset(map.true_lower()).span(bytes)?;
        Ok(Self { origin, count, map, bytes })
    }

    /// The items' bytes, if they are contiguous.
    pub fn dense(&self) -> Option<Span> {
        let start = self.origin.offset(self.map.true_lower());
        self.map.is_dense(self.count).then(|| start.span(self.bytes).ok())?
    }

    pub fn pack(&self, into: Span) {
        self.for_each_run(into, |run, packed| packed.copy_from(run));
    }

    /// Copies packed bytes into the items. `from` may be too short to fill them all.
    pub fn unpack(&self, from: Span) {
        self.for_each_run(from, |run, packed| run.copy_from(packed));
    }

    fn for_each_run(&self, packed: Span, copy: impl Fn(Span, Span)) {
        // A run at an address that no buffer can have ends the copy.
        let _ = self.map.packed_runs(0, self.count, packed.len(), |offset, at, len| {
            self.origin.offset(offset).span(len).map(|run| copy(run, packed.part(at, len)))
        });
    }

    pub fn origin(&self) -> Buf {
        self.origin
    }

    pub fn map(&self) -> &Typemap {
        &self.map
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Memory {
    pub const NONE: Self = Self { span: Span::EMPTY, staging: None };

    #[inline]
    pub fn new(data: Data, usage: Use) -> Result<Self> {
        match datatype::dense_size(data.datatype) {
            Some(size) if data.count >= 0 => {
                Ok(Self::direct(data.buf.span(data.count as usize * size)?))
            }
            _ => Self::derived(data, usage),
        }
    }

    #[inline(never)]
    fn derived(data: Data, usage: Use) -> Result<Self> {
        Self::of(Items::new(data)?, usage)
    }

    #[inline]
    pub fn direct(span: Span) -> Self {
        Self { span, staging: None }
    }

    pub fn of(items: Items, usage: Use) -> Result<Self> {
        items
            .dense()
            .map_or_else(|| Self::staged(vec![items], usage), |span| Ok(Self::direct(span)))
    }

    /// Makes a packed copy of the pieces, even if they are contiguous already.
    pub fn staged(mut pieces: Vec<Items>, usage: Use) -> Result<Self> {
        let bytes = pieces.iter().try_fold(0usize, |sum, piece| sum.checked_add(piece.bytes));
        let packed = Scratch::new(bytes.ok_or_else(too_large)?)?;
        let span = packed.span();
        if usage != Use::Write {
            for_each_piece(&pieces, span, Items::pack);
        }
        if usage == Use::Read {
            pieces.clear();
        }
        Ok(Self { span, staging: Some(Box::new(Staging { packed, destinations: pieces })) })
    }

    /// Copies an input that overlaps the operation's output.
    #[cold]
    pub fn copy_of(original: Span) -> Result<Self> {
        let packed = Scratch::new(original.len())?;
        let span = packed.span();
        span.copy_from(original);
        Ok(Self { span, staging: Some(Box::new(Staging { packed, destinations: Vec::new() })) })
    }

    #[inline(always)]
    pub fn span(&self) -> Span {
        self.span
    }

    #[inline]
    pub fn is_staged(&self) -> bool {
        self.staging.is_some()
    }

    /// The copy, if there is one. It must be kept until the operation on the span has ended.
    #[inline(always)]
    pub fn into_staging(self) -> Option<Box<Staging>> {
        self.staging
    }

    /// Unpacks all that an operation has written into the program's buffer.
    #[inline]
    pub fn deliver(self) {
        if let Some(staging) = self.staging {
            staging.deliver(self.span.len());
        }
    }
}

impl Staging {
    /// Unpacks the first `bytes` into the program's buffer.
    pub fn deliver(&self, bytes: usize) {
        for_each_piece(&self.destinations, self.packed.span().part(0, bytes), Items::unpack);
    }
}

fn for_each_piece(pieces: &[Items], packed: Span, copy: impl Fn(&Items, Span)) {
    let mut done = 0;
    for piece in pieces {
        let len = piece.bytes.min(packed.len() - done);
        copy(piece, packed.part(done, len));
        done += len;
    }
}
