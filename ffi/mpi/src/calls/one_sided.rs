//! Reading, writing and updating a window.

use tautline::{Datatype, Foreign, Op, Request};

use crate::datatype::{Number, Predefined};
use crate::handler::Owner;
use crate::memory::{Items, Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::reduction::{built_in, element, number, unsuited};
use crate::request::{self, COMPLETE, State, Task};
use crate::window::{self, Place, Window, out_of_turn};

/// The pieces of one put or get that have yet to end, and its memory at the origin.
struct Copies {
    open: Vec<Request<'static, Foreign>>,
    origin: Memory,
}

impl Task for Copies {
    fn is_done(&mut self) -> bool {
        self.open.iter().all(Request::is_done)
    }

    fn finish(self: Box<Self>) -> Result {
        let mut outcome = Ok(());
        for piece in self.open {
            outcome = outcome.and(piece.wait().map(drop));
        }
        outcome?;
        self.origin.deliver();
        Ok(())
    }
}

/// Starts a put, which reads the origin, or a get. The end of the epoch completes a piece that
/// works on the program's own memory, so none of those is returned unless it is `awaited`.
#[inline]
fn copy(
    window: &Window,
    (buf, count, datatype): (Buf, c_int, MPI_Datatype),
    usage: Use,
    place: Place,
    awaited: bool,
) -> Result<Option<Box<Copies>>> {
    let Some(target) = window.target(place)? else { return Ok(None) };
    let is_put = usage == Use::Read;
    // A get may fill only the start of its buffer, and must leave the rest as it is.
    let origin = Memory::new(buf, count, datatype, if is_put { usage } else { Use::Update })?;
    let (room, bytes) = (origin.span.len(), if is_put { origin.span.len() } else { target.bytes });
    ensure!(bytes <= room, MPI_ERR_TRUNCATE, "{bytes} bytes do not fit a buffer of {room}");

    let (is_staged, mut open) = (origin.staging.is_some(), Vec::new());
    let started = target.runs(bytes, |offset, at, len| {
        if is_staged || awaited {
            heap::reserve(&mut open, 1)?;
        }
        let piece = origin.span.part(at, len);
        let piece = request::admitted(|| match is_put {
            true => window.raw.iput(target.rank, offset, piece.foreign()),
            false => window.raw.iget(target.rank, offset, piece.foreign()),
        });
        match piece.map_err(out_of_turn)? {
            piece if piece.is_done() => piece.wait().map(|_| ())?,
            piece if is_staged || awaited => open.push(piece),
            _ => {}
        }
        Ok(())
    });
    if open.is_empty() && !is_staged {
        return started.map(|()| None);
    }
    let copies = Box::new(Copies { open, origin });
    if started.is_ok() && awaited {
        return Ok(Some(copies));
    }
    started.and(copies.finish()).map(|()| None)
}

fn copy_for(
    origin: (Buf, c_int, MPI_Datatype),
    usage: Use,
    place: Place,
    win: MPI_Win,
) -> Result<MPI_Request> {
    let (window, slot) = (window::get(win)?, request::slot()?);
    Ok(match copy(&window, origin, usage, place, true)? {
        // A flush must find a get's data in place, so one that needs unpacking ends here.
        Some(copies) if copies.origin.staging.is_some() => copies.finish().map(|()| COMPLETE)?,
        Some(copies) => slot.open(Owner::Win(window), State::Task(copies)),
        None => COMPLETE,
    })
}

macro_rules! copies {
    ($($usage:ident: $call:ident, $with_request:ident;)+) => {$(
        #[inline]
        pub fn $call(
            origin: Buf, count: c_int, datatype: MPI_Datatype,
            rank: c_int, disp: MPI_Aint, target_count: c_int, target_type: MPI_Datatype,
            win: MPI_Win,
        ) -> Result {
            let (window, place) = (window::get(win)?, (rank, disp, target_count, target_type));
            copy(&window, (origin, count, datatype), Use::$usage, place, false).map(drop)
        }

        pub fn $with_request(
            origin: Buf, count: c_int, datatype: MPI_Datatype,
            rank: c_int, disp: MPI_Aint, target_count: c_int, target_type: MPI_Datatype,
            win: MPI_Win, request: Out<MPI_Request>,
        ) -> Result {
            let place = (rank, disp, target_count, target_type);
            request.set_with(|| copy_for((origin, count, datatype), Use::$usage, place, win))
        }
    )+};
}

copies! {
    Read: MPI_Put, MPI_Rput;
    Write: MPI_Get, MPI_Rget;
}

/// How Tautline makes an update. A value that it has no type for is updated in parts.
fn change(op: MPI_Op, datatype: MPI_Datatype) -> Result<(Datatype, Op)> {
    let of = Predefined::get(datatype).map_or_else(|| element(datatype), Ok)?;
    Ok(match (op, of.number, of.value_bytes) {
        (MPI_REPLACE, ..) => (number(of).unwrap_or(Datatype::U8), Op::Replace),
        (MPI_NO_OP, ..) => (number(of).unwrap_or(Datatype::U8), Op::NoOp),
        (MPI_SUM, Number::Complex, 8) => (Datatype::F32, Op::Sum),
        (MPI_SUM, Number::Complex, 16) => (Datatype::F64, Op::Sum),
        _ => {
            built_in(op, of).map(|(op, datatype)| (datatype, op)).ok_or_else(|| unsuited(op, of))?
        }
    })
}

pub fn MPI_Accumulate(
    origin: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    target_count: c_int,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Result {
    let window = window::get(win)?;
    let Some(target) = window.target((rank, disp, target_count, target_type))? else {
        return Ok(());
    };
    ensure!(op != MPI_NO_OP, MPI_ERR_OP, "MPI_NO_OP is for calls that fetch");
    let (operand, change) =
        (Memory::new(origin, count, datatype, Use::Read)?, change(op, target_type)?);
    target.runs(operand.span.len(), |offset, at, len| {
        let operand = operand.span.part(at, len).bytes();
        window.raw.accumulate(target.rank, offset, operand, change).map_err(out_of_turn)
    })
}

pub fn MPI_Get_accumulate(
    origin: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    result: Buf,
    result_count: c_int,
    result_type: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    target_count: c_int,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
) -> Result {
    let window = window::get(win)?;
    let Some(target) = window.target((rank, disp, target_count, target_type))? else {
        return Ok(());
    };
    let (number, change) = change(op, target_type)?;
    let mut operand = match op {
        MPI_NO_OP => Memory::NONE,
        _ => Memory::new(origin, count, datatype, Use::Read)?,
    };
    let earlier = Memory::new(result, result_count, result_type, Use::Update)?;
    // The standard forbids it, but programs give one buffer for both.
    if operand.span.overlaps(earlier.span) {
        operand = Memory::staged(vec![Items::new(origin, count, datatype)?], Use::Read)?;
    }
    let (given, bytes) = (operand.span.len(), target.bytes);
    let fits = (given..=earlier.span.len()).contains(&bytes);
    ensure!(
        fits,
        MPI_ERR_TRUNCATE,
        "the operand or the result does not suit a target of {bytes} bytes"
    );
    let update = |offset, at, operand: Span, len, op| {
        let earlier = earlier.span.part(at, len).bytes_mut();
        let updated =
            window.raw.get_accumulate(target.rank, offset, operand.bytes(), earlier, (number, op));
        updated.map_err(out_of_turn)
    };
    target.runs(bytes, |offset, at, len| {
        // What lies past the operand's end is only fetched.
        let changed = len.min(given.saturating_sub(at));
        if changed > 0 {
            update(offset, at, operand.span.part(at, changed), changed, change)?;
        }
        if changed < len {
            update(offset + changed, at + changed, Span::EMPTY, len - changed, Op::NoOp)?;
        }
        Ok(())
    })?;
    earlier.deliver();
    Ok(())
}

pub fn MPI_Raccumulate(
    origin: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    target_count: c_int,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
    request: Out<MPI_Request>,
) -> Result {
    request.check()?;
    MPI_Accumulate(origin, count, datatype, rank, disp, target_count, target_type, op, win)?;
    request.set(COMPLETE)
}

pub fn MPI_Rget_accumulate(
    origin: ConstBuf,
    count: c_int,
    datatype: MPI_Datatype,
    result: Buf,
    result_count: c_int,
    result_type: MPI_Datatype,
    rank: c_int,
    disp: MPI_Aint,
    target_count: c_int,
    target_type: MPI_Datatype,
    op: MPI_Op,
    win: MPI_Win,
    request: Out<MPI_Request>,
) -> Result {
    request.check()?;
    MPI_Get_accumulate(
        origin,
        count,
        datatype,
        result,
        result_count,
        result_type,
        rank,
        disp,
        target_count,
        target_type,
        op,
        win,
    )?;
    request.set(COMPLETE)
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
    MPI_Get_accumulate(origin, 1, datatype, result, 1, datatype, rank, disp, 1, datatype, op, win)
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
    let Some(target) = window.target((rank, disp, 1, datatype))? else { return Ok(()) };
    let Some(number) = Predefined::get(datatype).and_then(number) else {
        bail!(MPI_ERR_TYPE, "only a predefined value of up to 8 bytes can be swapped");
    };
    target.runs(target.bytes, |offset, _, len| {
        // The result's buffer may be one of the others.
        let (values, mut earlier) =
            ((compare.span(len)?.bytes(), origin.span(len)?.bytes()), [0; 8]);
        let result = result.span(len)?;
        let swapped =
            window.raw.compare_and_swap(target.rank, offset, values, &mut earlier[..len], number);
        swapped.map(|()| result.bytes_mut().copy_from_slice(&earlier[..len])).map_err(out_of_turn)
    })
}
