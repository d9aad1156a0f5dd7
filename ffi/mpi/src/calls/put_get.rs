//! Puts and gets.

use tautline::{Foreign, Request};

use crate::handler::Owner;
use crate::memory::{Memory, Use};
use crate::pointer::Span;
use crate::prelude::*;
use crate::request::{self, COMPLETE, State, Task};
use crate::window::{self, Target, Window, sync_error};

/// The open transfers of one put or get, and its memory at the origin.
struct Transfers {
    open: Vec<Request<'static, Foreign>>,
    origin: Memory,
}

impl Task for Transfers {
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

/// Starts a put if `usage` is [`Use::Read`], and otherwise a get. Returns the open transfers only
/// if they are `awaited`. Otherwise the end of the epoch completes them, or this call does if they
/// use a packed copy.
#[inline]
fn copy(
    window: &Window,
    origin: Data,
    usage: Use,
    place: Place,
    awaited: bool,
) -> Result<Option<Box<Transfers>>> {
    let Some(target) = window.target(place)? else { return Ok(None) };
    let is_put = usage == Use::Read;
    // A get may fill only the start of its buffer, and must leave the rest as it is.
    let origin = Memory::new(origin, if is_put { usage } else { Use::Update })?;
    let (room, bytes) =
        (origin.span().len(), if is_put { origin.span().len() } else { target.bytes });
    ensure!(bytes <= room, MPI_ERR_TRUNCATE, "{bytes} bytes do not fit a buffer of {room}");

    let (is_staged, mut open) = (origin.is_staged(), Vec::new());
    let start = |offset, at, len| {
        if is_staged || awaited {
            heap::reserve(&mut open, 1)?;
        }
        let piece = origin.span().part(at, len);
        let piece = request::with_retry(|| match is_put {
            true => window.raw().iput(target.rank, offset, piece.foreign()),
            false => window.raw().iget(target.rank, offset, piece.foreign()),
        });
        match piece.map_err(sync_error)? {
            piece if piece.is_done() => piece.wait().map(|_| ())?,
            piece if is_staged || awaited => open.push(piece),
            _ => {}
        }
        Ok(())
    };
    let started = match is_put || !target.has_gaps() {
        true => target.runs(bytes, start),
        false => get_with_gaps(window, &target, origin.span(), start),
    };
    if open.is_empty() && !is_staged {
        return started.map(|()| None);
    }
    let copies = Box::new(Transfers { open, origin });
    if started.is_ok() && awaited {
        return Ok(Some(copies));
    }
    started.and(copies.finish()).map(|()| None)
}

/// Gets each group of nearby runs in one transfer, gaps included, because a transfer costs more
/// than the extra bytes. `start` gets the other runs.
#[inline(never)]
fn get_with_gaps(
    window: &Window,
    target: &Target,
    into: Span,
    mut start: impl FnMut(usize, usize, usize) -> Result,
) -> Result {
    const MIN_RUNS: usize = 32;
    const MAX_GROUP_BYTES: usize = 128 << 10;
    let is_mapped = window.raw().address_of(target.rank)?.is_some();
    let max_gap = if is_mapped { 256 } else { 2048 };
    let mut staging = Vec::new();
    let mut get = |group: &mut Vec<[usize; 3]>| {
        if group.len() < MIN_RUNS {
            return group.drain(..).try_for_each(|[offset, at, len]| start(offset, at, len));
        }
        let ([first, ..], [last, _, last_len]) = (group[0], group[group.len() - 1]);
        staging.resize(last + last_len - first, 0u8);
        window.raw().get(target.rank, first, &mut staging).map_err(sync_error)?;
        for [offset, at, len] in group.drain(..) {
            into.part(at, len).bytes_mut().copy_from_slice(&staging[offset - first..][..len]);
        }
        Ok(())
    };
    let mut group = Vec::<[usize; 3]>::new();
    target.runs(target.bytes, |offset, at, len| {
        if let (Some(&[first, ..]), Some(&[last, _, last_len])) = (group.first(), group.last()) {
            let is_near = offset.checked_sub(last + last_len).is_some_and(|gap| gap <= max_gap);
            if !is_near || offset + len - first > MAX_GROUP_BYTES {
                get(&mut group)?;
            }
        }
        Ok(heap::push(&mut group, [offset, at, len])?)
    })?;
    get(&mut group)
}

fn copy_for(origin: Data, usage: Use, place: Place, win: MPI_Win) -> Result<MPI_Request> {
    let (window, slot) = (window::get(win)?, request::slot()?);
    Ok(match copy(&window, origin, usage, place, true)? {
        // The data must be in the program's buffer after a flush, so a get that needs unpacking
        // completes now.
        Some(copies) if copies.origin.is_staged() => copies.finish().map(|()| COMPLETE)?,
        Some(copies) => slot.open(Owner::Win(window), State::Task(copies)),
        None => COMPLETE,
    })
}

#[inline]
pub fn MPI_Put(origin: Data, place: Place, win: MPI_Win) -> Result {
    copy(&*window::get(win)?, origin, Use::Read, place, false).map(drop)
}

#[inline]
pub fn MPI_Get(origin: Data, place: Place, win: MPI_Win) -> Result {
    copy(&*window::get(win)?, origin, Use::Write, place, false).map(drop)
}

pub fn MPI_Rput(origin: Data, place: Place, win: MPI_Win, request: Out<MPI_Request>) -> Result {
    request.set_with(|| copy_for(origin, Use::Read, place, win))
}

pub fn MPI_Rget(origin: Data, place: Place, win: MPI_Win, request: Out<MPI_Request>) -> Result {
    request.set_with(|| copy_for(origin, Use::Write, place, win))
}
