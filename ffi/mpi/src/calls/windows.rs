//! Making and freeing windows, and their epochs.

use tautline::{Lock, RawWindow};

use super::groups::publish_group;
use super::info::hints;
use crate::communicator::view;
use crate::group::GROUPS;
use crate::handler::Owner;
use crate::prelude::*;
use crate::window::{self, WINDOWS, sync_error};

pub fn MPI_Win_create(
    base: Buf,
    size: MPI_Aint,
    disp_unit: c_int,
    info: MPI_Info,
    comm: MPI_Comm,
    win: Out<MPI_Win>,
) -> Result {
    let checked = hints(info).and(win.set(MPI_WIN_NULL));
    win.set(window::create(&view(comm)?, checked, Some(base), size, disp_unit)?.0)
}

pub fn MPI_Win_allocate(
    size: MPI_Aint,
    disp_unit: c_int,
    info: MPI_Info,
    comm: MPI_Comm,
    baseptr: Buf,
    win: Out<MPI_Win>,
) -> Result {
    let checked = hints(info).and(win.set(MPI_WIN_NULL)).and(baseptr.as_pointer_out().check());
    let (handle, base) = window::create(&view(comm)?, checked, None, size, disp_unit)?;
    baseptr.as_pointer_out().set(base.address()).and(win.set(handle))
}

/// Frees the window even if it returns an error, unless an epoch is still open or an attribute's
/// callback fails.
pub fn MPI_Win_free(win: Out<MPI_Win>) -> Result {
    let handle = win.get()?;
    let window = window::get(handle)?;
    let free = || {
        window.raw().check_free().map_err(sync_error)?;
        window.attributes.clear(handle.0)?;
        let freed = window.raw().free().map_err(sync_error);
        WINDOWS.remove(handle)?;
        win.set(MPI_WIN_NULL).and(freed)
    };
    free().map_err(|error| Owner::Win(window).attach(error))
}

pub fn MPI_Win_get_group(win: MPI_Win, group: Out<MPI_Group>) -> Result {
    publish_group(window::get(win)?.raw().group(), group)
}

#[inline]
fn on<T>(win: MPI_Win, call: impl FnOnce(RawWindow<'static>) -> tautline::Result<T>) -> Result<T> {
    let raw = *WINDOWS.borrow().get(win)?.raw();
    call(raw).map_err(sync_error)
}

/// Runs a call on a target rank. It does nothing for `MPI_PROC_NULL`.
fn on_rank(
    win: MPI_Win,
    rank: c_int,
    call: impl FnOnce(RawWindow<'static>, usize) -> tautline::Result<()>,
) -> Result {
    window::get(win)?.peer(rank)?.map_or(Ok(()), |rank| on(win, |raw| call(raw, rank)))
}

#[inline]
fn check(assert: c_int) -> Result {
    let known = MPI_MODE_NOCHECK
        | MPI_MODE_NOPRECEDE
        | MPI_MODE_NOPUT
        | MPI_MODE_NOSTORE
        | MPI_MODE_NOSUCCEED;
    ensure!(assert & !known == 0, MPI_ERR_ASSERT, "{assert:#x} is no set of a window's modes");
    Ok(())
}

#[inline]
pub fn MPI_Win_fence(assert: c_int, win: MPI_Win) -> Result {
    check(assert)?;
    on(win, |raw| if assert & MPI_MODE_NOSUCCEED == 0 { raw.fence() } else { raw.last_fence() })
}

fn ranks(group: MPI_Group, win: MPI_Win) -> Result<Vec<usize>> {
    let (part, whole) = (GROUPS.get(group)?, on(win, |raw| raw.group())?);
    let not_a_member =
        || Error::new(MPI_ERR_GROUP, "the group has a process that the window lacks");
    heap::collect(
        (0..part.size()).map(|rank| part.translate(rank, &whole)?.ok_or_else(not_a_member)),
    )
}

pub fn MPI_Win_post(group: MPI_Group, assert: c_int, win: MPI_Win) -> Result {
    let origins = check(assert).and(ranks(group, win))?;
    on(win, |raw| raw.post(&origins))
}

pub fn MPI_Win_start(group: MPI_Group, assert: c_int, win: MPI_Win) -> Result {
    let targets = check(assert).and(ranks(group, win))?;
    on(win, |raw| raw.start(&targets))
}

pub fn MPI_Win_complete(win: MPI_Win) -> Result {
    on(win, |raw| raw.complete())
}

pub fn MPI_Win_wait(win: MPI_Win) -> Result {
    on(win, |raw| raw.wait())
}

pub fn MPI_Win_test(win: MPI_Win, flag: Out<c_int>) -> Result {
    flag.set_with(|| on(win, |raw| raw.test()).map(Into::into))
}

fn lock_of(lock_type: c_int, assert: c_int) -> Result<Lock> {
    check(assert)?;
    Ok(match lock_type {
        MPI_LOCK_SHARED | MPI_LOCK_EXCLUSIVE if assert & MPI_MODE_NOCHECK != 0 => Lock::Unchecked,
        MPI_LOCK_SHARED => Lock::Shared,
        MPI_LOCK_EXCLUSIVE => Lock::Exclusive,
        _ => {
            bail!(MPI_ERR_LOCKTYPE, "{lock_type} is neither MPI_LOCK_SHARED nor MPI_LOCK_EXCLUSIVE")
        }
    })
}

pub fn MPI_Win_lock(lock_type: c_int, rank: c_int, assert: c_int, win: MPI_Win) -> Result {
    let lock = lock_of(lock_type, assert)?;
    on_rank(win, rank, |raw, rank| raw.lock(rank, lock))
}

pub fn MPI_Win_unlock(rank: c_int, win: MPI_Win) -> Result {
    on_rank(win, rank, |raw, rank| raw.unlock(rank))
}

pub fn MPI_Win_lock_all(assert: c_int, win: MPI_Win) -> Result {
    let lock = lock_of(MPI_LOCK_SHARED, assert)?;
    on(win, |raw| raw.lock_all(lock))
}

pub fn MPI_Win_unlock_all(win: MPI_Win) -> Result {
    on(win, |raw| raw.unlock_all())
}

pub fn MPI_Win_flush(rank: c_int, win: MPI_Win) -> Result {
    on_rank(win, rank, |raw, rank| raw.flush(Some(rank)))
}

pub fn MPI_Win_flush_all(win: MPI_Win) -> Result {
    on(win, |raw| raw.flush(None))
}

pub fn MPI_Win_flush_local(rank: c_int, win: MPI_Win) -> Result {
    on_rank(win, rank, |raw, rank| raw.flush_local(Some(rank)))
}

pub fn MPI_Win_flush_local_all(win: MPI_Win) -> Result {
    on(win, |raw| raw.flush_local(None))
}

pub fn MPI_Win_sync(win: MPI_Win) -> Result {
    on(win, |raw| raw.sync())
}
