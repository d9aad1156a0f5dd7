//! Atomic updates of a window.

use tautline::{Element, Op};

use crate::datatype::{Number, Predefined};
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::compound::{self, COMPOUNDS};
use crate::reduction::{built_in, element, invalid_op, number};
use crate::request::COMPLETE;
use crate::window::{self, Target, Window, sync_error};

/// Tautline's element type and operation for an update.
#[inline]
fn element_and_op(op: MPI_Op, datatype: MPI_Datatype) -> Result<(Element, Op)> {
    let of = Predefined::get(datatype).map_or_else(|| element(datatype), Ok)?;
    let element = number(of).map(Element::Number);
    let element = element.or_else(|| compound::index(of).map(Element::Compound));
    let operation = match (op, element) {
        (MPI_REPLACE, _) => Some(Op::Replace),
        (MPI_NO_OP, _) => Some(Op::NoOp),
        (_, Some(Element::Compound(_))) => compound::operation(op, of),
        _ => built_in(op, of).map(|(op, _)| op),
    };
    element.zip(operation).ok_or_else(|| invalid_op(op, of))
}

/// Applies a packed operand to a target. `earlier` gets the old values of the whole target, even
/// where the operand is shorter.
#[inline]
fn update(
    window: &Window,
    target: &Target,
    (element, op): (Element, Op),
    operand: Span,
    earlier: Option<Span>,
) -> Result {
    let (bytes, gap) = match element {
        Element::Number(datatype) => (datatype.size(), 0..0),
        Element::Compound(index) => {
            let compound = &COMPOUNDS[usize::from(index)];
            (compound.bytes, compound.gap.clone())
        }
    };
    let (size, given) = (bytes - gap.len(), operand.len());
    ensure!(
        given == size || given.is_multiple_of(size),
        MPI_ERR_TYPE,
        "an operand of {given} bytes is not made of the target's elements"
    );
    let apply = |offset, operand: &[u8], earlier: Option<&mut [u8]>| {
        let how = (element, if operand.is_empty() { Op::NoOp } else { op });
        match earlier {
            Some(earlier) => {
                window.raw().get_accumulate(target.rank, offset, operand, earlier, how)
            }
            None => window.raw().accumulate(target.rank, offset, operand, how),
        }
        .map_err(sync_error)
    };
    let earlier_at = |at, len| earlier.map(|earlier| earlier.part(at, len).bytes_mut());
    target.runs(if earlier.is_some() { target.bytes } else { given }, |offset, at, len| {
        if gap.is_empty() || len == 0 {
            let changed = len.min(given.saturating_sub(at));
            if changed > 0 || len == 0 {
                apply(offset, operand.part(at, changed).bytes(), earlier_at(at, changed))?;
            }
            if changed < len {
                apply(offset + changed, &[], earlier_at(at + changed, len - changed))?;
            }
        } else if at.is_multiple_of(size) {
            // An element with a gap is visited as two runs. The first run updates all of it.
            let (mut padded, mut found) = ([0; 8], [0; 8]);
            if at < given {
                let (value, index) = operand.part(at, size).bytes().split_at(gap.start);
                padded[..gap.start].copy_from_slice(value);
                padded[gap.end..].copy_from_slice(index);
            }
            let padded = if at < given { &padded[..] } else { &[] };
            apply(offset, padded, earlier.map(|_| &mut found[..]))?;
            if let Some(earlier) = earlier_at(at, size) {
                found.copy_within(gap.end.., gap.start);
                earlier.copy_from_slice(&found[..size]);
            }
        }
        Ok(())
    })
}

pub fn MPI_Accumulate(origin: Data, place: Place, op: MPI_Op, win: MPI_Win) -> Result {
    let window = window::get(win)?;
    let Some(target) = window.target(place)? else { return Ok(()) };
    ensure!(op != MPI_NO_OP, MPI_ERR_OP, "MPI_NO_OP is for calls that fetch");
    let operand = Memory::new(origin, Use::Read)?;
    update(&window, &target, element_and_op(op, place.datatype)?, operand.span(), None)
}

pub fn MPI_Get_accumulate(
    origin: Data,
    result: Data,
    place: Place,
    op: MPI_Op,
    win: MPI_Win,
) -> Result {
    let window = window::get(win)?;
    let Some(target) = window.target(place)? else { return Ok(()) };
    let element_and_op = element_and_op(op, place.datatype)?;
    let mut operand = match op {
        MPI_NO_OP => Memory::NONE,
        _ => Memory::new(origin, Use::Read)?,
    };
    let earlier = Memory::new(result, Use::Update)?;
    // Programs pass one buffer as operand and result, although the standard forbids that.
    if operand.span().overlaps(earlier.span()) {
        operand = Memory::staged(vec![Items::new(origin)?], Use::Read)?;
    }
    let (given, bytes) = (operand.span().len(), target.bytes);
    let fits = (given..=earlier.span().len()).contains(&bytes);
    ensure!(
        fits,
        MPI_ERR_TRUNCATE,
        "the operand or the result does not suit a target of {bytes} bytes"
    );
    update(&window, &target, element_and_op, operand.span(), Some(earlier.span()))?;
    earlier.deliver();
    Ok(())
}

pub fn MPI_Raccumulate(
    origin: Data,
    place: Place,
    op: MPI_Op,
    win: MPI_Win,
    request: Out<MPI_Request>,
) -> Result {
    request.set_with(|| MPI_Accumulate(origin, place, op, win).map(|()| COMPLETE))
}

pub fn MPI_Rget_accumulate(
    origin: Data,
    result: Data,
    place: Place,
    op: MPI_Op,
    win: MPI_Win,
    request: Out<MPI_Request>,
) -> Result {
    request.set_with(|| MPI_Get_accumulate(origin, result, place, op, win).map(|()| COMPLETE))
}

pub fn MPI_Fetch_and_op(
    origin: ConstBuf,
    result: Buf,
    datatype: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    op: MPI_Op,
    win: MPI_Win,
) -> Result {
    let one = |buf| Data { buf, count: 1, datatype };
    MPI_Get_accumulate(one(origin), one(result), Place { rank, disp, count: 1, datatype }, op, win)
}

pub fn MPI_Compare_and_swap(
    origin: ConstBuf,
    compare: ConstBuf,
    result: Buf,
    datatype: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    win: MPI_Win,
) -> Result {
    let window = window::get(win)?;
    let Some(target) = window.target(Place { rank, disp, count: 1, datatype })? else {
        return Ok(());
    };
    let of = Predefined::get(datatype).filter(|of| of.number != Number::Real);
    let Some(number) = of.and_then(number) else {
        bail!(MPI_ERR_TYPE, "only a predefined integer, logical or byte can be swapped");
    };
    target.runs(target.bytes, |offset, _, len| {
        // The result's buffer may be one of the others.
        let (values, mut earlier) =
            ((compare.span(len)?.bytes(), origin.span(len)?.bytes()), [0; 8]);
        let result = result.span(len)?;
        let swapped =
            window.raw().compare_and_swap(target.rank, offset, values, &mut earlier[..len], number);
        swapped.map(|()| result.bytes_mut().copy_from_slice(&earlier[..len])).map_err(sync_error)
    })
}
