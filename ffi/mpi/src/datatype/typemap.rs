//! The layout of a datatype. It is a tree of blocks, so its size does not depend on any count.

use std::cell::OnceCell;
use std::ops::ControlFlow;

use tautline::ElementType;

use super::predefined::{Number, Predefined, value_number};
use super::signature::Signature;
use crate::prelude::*;

#[derive(Default)]
pub struct Typemap {
    /// How many bytes of data an item has.
    size: usize,
    /// How many basic values an item has.
    elements: usize,
    lower: isize,
    extent: isize,
    /// The bounds of the data itself.
    true_lower: isize,
    true_extent: isize,
    /// The predefined type of all the data, if there is only one.
    uniform: Option<&'static Predefined>,
    /// Whether the bounds were set by resizing. They then override those of other blocks in a
    /// struct.
    resized: bool,
    alignment: usize,
    /// How many levels of blocks the tree has.
    depth: usize,
    /// Whether an item's data is contiguous and in order.
    contiguous: bool,
    /// The blocks are laid out `repeats` times, `stride` bytes apart. A basic value has none.
    blocks: Vec<Block>,
    repeats: usize,
    stride: isize,
    /// These two are computed when a collective first needs them.
    signature: OnceCell<Signature>,
    element_type: OnceCell<ElementType>,
}

/// Consecutive items of one datatype.
pub struct Block {
    pub offset: isize,
    pub count: usize,
    pub of: Rc<Typemap>,
}

#[cold]
pub fn too_large() -> Error {
    Error::new(MPI_ERR_COUNT, "the data would span more than the address space")
}

/// Datatypes are walked and dropped recursively. This limit keeps that within a thread's stack.
const MAX_DEPTH: usize = 4096;

/// The depth of a datatype whose parts have these depths.
pub fn depth_above(parts: impl Iterator<Item = usize>) -> Result<usize> {
    let depth = parts.max().unwrap_or(0) + 1;
    ensure!(depth <= MAX_DEPTH, MPI_ERR_TYPE, "datatypes nest at most {MAX_DEPTH} deep");
    Ok(depth)
}

/// Lower and upper bounds, wide enough that sums of addresses cannot overflow.
type Bounds = Option<(i128, i128)>;

fn widen(bounds: &mut Bounds, (lower, upper): (i128, i128)) {
    *bounds = Some(bounds.map_or((lower, upper), |old| (old.0.min(lower), old.1.max(upper))));
}

/// The lowest and highest offset of `count` items that are `step` bytes apart, from the first item.
fn reach(count: usize, step: isize) -> Result<(i128, i128)> {
    let last = isize::try_from((count as i128 - 1) * step as i128).map_err(|_| too_large())?;
    Ok((last.min(0) as i128, last.max(0) as i128))
}

fn start_and_length(bounds: Bounds) -> Result<(isize, isize)> {
    let (lower, upper) = bounds.unwrap_or_default();
    let fit = |number: i128| isize::try_from(number).map_err(|_| too_large());
    Ok((fit(lower)?, fit(upper - lower)?))
}

impl Typemap {
    fn basic(size: usize, alignment: usize, value_number: u8) -> Self {
        Self {
            size,
            elements: 1,
            extent: size as isize,
            true_extent: size as isize,
            alignment,
            contiguous: true,
            repeats: 1,
            signature: Signature::basic(value_number.into()).into(),
            ..Self::default()
        }
    }

    pub fn of(predefined: &'static Predefined) -> Self {
        let bytes = predefined.value_bytes;
        let alignment = if predefined.number == Number::Complex { bytes / 2 } else { bytes };
        let mut map = Self::basic(bytes, alignment, predefined.value_number);
        if predefined.is_pair {
            let int = size_of::<c_int>();
            let index = Self::basic(int, int, value_number(MPI_INT, Number::Signed, int));
            let fields = [(0, map), (bytes.max(int) as isize, index)];
            let fields = fields.map(|(offset, of)| Block { offset, count: 1, of: Rc::new(of) });
            map =
                Self::structure(fields.into()).unwrap_or_else(|_| unreachable!("a pair is small"));
        }
        Self { uniform: Some(predefined), depth: 0, ..map }
    }

    /// Blocks side by side, padded as a C struct of them would be.
    pub fn structure(blocks: Vec<Block>) -> Result<Self> {
        let mut map = Self::repeated(blocks, 1, 0)?;
        if !map.resized {
            let padded = (map.extent as usize).next_multiple_of(map.alignment);
            map.extent = padded.try_into().map_err(|_| too_large())?;
        }
        Ok(map)
    }

    pub fn repeated(mut blocks: Vec<Block>, repeats: usize, stride: isize) -> Result<Self> {
        blocks.retain(|block| {
            repeats > 0 && block.count > 0 && (block.of.size > 0 || block.of.resized)
        });
        let resized = blocks.iter().any(|block| block.of.resized);
        let (mut bounds, mut data, mut size, mut elements) = (None, None, 0usize, 0);
        let (mut contiguous, mut next) = (true, None);
        for Block { offset, count, of } in &blocks {
            let (items, rounds) = (reach(*count, of.extent)?, reach(repeats, stride)?);
            let around = |start: isize, length: isize| {
                let start = *offset as i128 + start as i128;
                (start + items.0 + rounds.0, start + length as i128 + items.1 + rounds.1)
            };
            if of.resized == resized {
                widen(&mut bounds, around(of.lower, of.extent));
            }
            if of.size > 0 {
                widen(&mut data, around(of.true_lower, of.true_extent));
                let bytes = of.bytes(*count)?;
                size = size.checked_add(bytes).ok_or_else(too_large)?;
                elements += count * of.elements;
                let start = *offset as i128 + of.true_lower as i128;
                contiguous &= of.is_dense(*count) && next.is_none_or(|next| next == start);
                next = Some(start + bytes as i128);
            }
        }
        contiguous &= repeats <= 1 || size == 0 || stride == size as isize;
        blocks.retain(|block| block.of.size > 0);
        let (lower, extent) = start_and_length(bounds)?;
        let (true_lower, true_extent) = start_and_length(data)?;
        let uniform = blocks.first().and_then(|block| block.of.uniform).filter(|first| {
            blocks
                .iter()
                .all(|block| block.of.uniform.is_some_and(|own| own.handle == first.handle))
        });
        Ok(Self {
            size: product(size, repeats)?,
            elements: elements * repeats,
            lower,
            extent,
            true_lower,
            true_extent,
            uniform,
            resized,
            alignment: blocks.iter().map(|block| block.of.alignment).max().unwrap_or(1),
            depth: depth_above(blocks.iter().map(|block| block.of.depth))?,
            contiguous,
            blocks,
            repeats,
            stride,
            signature: OnceCell::new(),
            element_type: OnceCell::new(),
        })
    }

    pub fn resized(block: Block, lower: isize, extent: isize) -> Result<Self> {
        Ok(Self { lower, extent, resized: true, ..Self::repeated(vec![block], 1, 0)? })
    }

    /// The number that ranks compare to check the signature.
    pub fn element_type(&self) -> ElementType {
        *self.element_type.get_or_init(|| self.signature().element_type())
    }

    fn signature(&self) -> Signature {
        if let Some(&known) = self.signature.get() {
            return known;
        }
        // A plain loop keeps each level of the recursion to one frame.
        let mut round = Signature::EMPTY;
        for block in &self.blocks {
            round = round.then(block.of.signature().repeated(block.count));
        }
        *self.signature.get_or_init(|| round.repeated(self.repeats))
    }

    /// How many bytes of data `count` items have.
    pub fn bytes(&self, count: usize) -> Result<usize> {
        product(self.size, count)
    }

    /// Whether the data of `count` items is one run, which starts at `true_lower`.
    pub fn is_dense(&self, count: usize) -> bool {
        self.size == 0
            || count == 0
            || self.contiguous && (count == 1 || self.extent == self.size as isize)
    }

    /// Whether items have neither gaps nor padding, so that they look the same when packed.
    pub fn is_unpadded(&self) -> bool {
        self.contiguous && (self.lower, self.extent) == (self.true_lower, self.size as isize)
    }

    /// The offset and length of the memory that the data of `count` items is spread over.
    pub fn data_bounds(&self, count: usize) -> Result<(isize, usize)> {
        self.bounds_of(count, &[(self.true_lower, self.true_extent)])
    }

    /// As [`Typemap::data_bounds`], with each item's padding.
    pub fn footprint(&self, count: usize) -> Result<(isize, usize)> {
        self.bounds_of(count, &[(self.true_lower, self.true_extent), (self.lower, self.extent)])
    }

    fn bounds_of(&self, count: usize, ranges: &[(isize, isize)]) -> Result<(isize, usize)> {
        let ((below, above), mut bounds) = (reach(count.max(1), self.extent)?, None);
        for &(start, length) in ranges {
            widen(&mut bounds, (start as i128 + below, start as i128 + length as i128 + above));
        }
        start_and_length(bounds).map(|(start, length)| (start, length as usize))
    }

    /// Visits each run of the first `bytes` of the data of `count` items, with its offset, its
    /// offset in the packed data, and its length.
    #[inline]
    pub fn packed_runs(
        &self,
        origin: isize,
        count: usize,
        bytes: usize,
        mut visit: impl FnMut(isize, usize, usize) -> Result,
    ) -> Result {
        let mut done = 0;
        let flow = self.runs(origin, count, &mut |offset, len| {
            let len = len.min(bytes - done);
            let result = visit(offset, done, len);
            done += len;
            match result {
                Ok(()) if done < bytes => ControlFlow::Continue(()),
                _ => ControlFlow::Break(result),
            }
        });
        flow.break_value().unwrap_or(Ok(()))
    }

    /// Visits the offset and length of each run of the data of `count` items, in order.
    fn runs<B>(
        &self,
        origin: isize,
        count: usize,
        visit: &mut impl FnMut(isize, usize) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let step = |from: isize, times: usize, by: isize| {
            from.wrapping_add(by.wrapping_mul(times as isize))
        };
        if self.is_dense(count) {
            return visit(origin.wrapping_add(self.true_lower), count * self.size);
        }
        for item in (0..count).map(|index| step(origin, index, self.extent)) {
            if self.contiguous {
                visit(item.wrapping_add(self.true_lower), self.size)?;
                continue;
            }
            for round in (0..self.repeats).map(|index| step(item, index, self.stride)) {
                for Block { offset, count, of, .. } in &self.blocks {
                    let at = round.wrapping_add(*offset);
                    // Most blocks are one run, for which a call would cost more than its copy.
                    match of.is_dense(*count) {
                        true => visit(at.wrapping_add(of.true_lower), count * of.size)?,
                        false => of.runs(at, *count, visit)?,
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// How many basic values the first `bytes` of a message hold, unless they end inside one.
    pub fn elements_in(&self, bytes: usize) -> Option<usize> {
        if bytes == 0 || self.size == 0 {
            return Some(0);
        }
        // Every repetition of the blocks has the same signature.
        let (round_bytes, round_elements) =
            (self.size / self.repeats, self.elements / self.repeats);
        let (mut elements, mut rest) = (bytes / round_bytes * round_elements, bytes % round_bytes);
        for block in &self.blocks {
            let taken = rest.min(block.count * block.of.size);
            elements += block.of.elements_in(taken)?;
            rest -= taken;
        }
        (rest == 0).then_some(elements)
    }

    /// How many bytes the first `elements` basic values of a message take.
    pub fn bytes_of(&self, elements: usize) -> Result<usize> {
        if elements == 0 || self.size == 0 {
            return Ok(0);
        }
        let (round_bytes, round_elements) =
            (self.size / self.repeats, self.elements / self.repeats);
        let mut bytes = product(elements / round_elements, round_bytes)?;
        let mut rest = elements % round_elements;
        for block in &self.blocks {
            let taken = rest.min(block.count * block.of.elements);
            bytes += block.of.bytes_of(taken)?;
            rest -= taken;
        }
        Ok(bytes)
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn extent(&self) -> isize {
        self.extent
    }

    #[inline]
    pub fn true_lower(&self) -> isize {
        self.true_lower
    }

    #[inline]
    pub fn alignment(&self) -> usize {
        self.alignment
    }

    #[inline]
    pub fn uniform(&self) -> Option<&'static Predefined> {
        self.uniform
    }

    /// The lower bound and the extent.
    pub fn bounds(&self) -> [isize; 2] {
        [self.lower, self.extent]
    }

    /// The lower bound and the extent of the data itself.
    pub fn true_bounds(&self) -> [isize; 2] {
        [self.true_lower, self.true_extent]
    }
}

fn product(size: usize, count: usize) -> Result<usize> {
    size.checked_mul(count).filter(|&bytes| isize::try_from(bytes).is_ok()).ok_or_else(too_large)
}
