//! The calls that take and release a target's lock.

use tautline_core::{Error, Result};

use super::call::{Backoff, Call};
use super::{access, atomics};
use crate::services::window::{Domain, Lock, LockWord, Signal, Stall};

pub(super) fn lock(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    call.window().check_may_lock(rank)?;
    call.origin().check_alive(rank)?;
    let acquired = match (lock, call.window().domain()) {
        (Lock::Unchecked, _) => Ok(()),
        (_, Domain::Software) => acquire_by_frame(call, rank, lock),
        _ => acquire_by_ticket(call, rank, lock),
    };
    // Whichever wait has failed, the lock's holders are the likely cause.
    acquired.inspect_err(|_| call.window().record_stall(Stall::Lock(rank)))?;
    call.window().locks().insert(rank, lock);
    Ok(())
}

fn acquire_by_frame(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    let request = call.window().locks().request(rank, lock);
    call.send(rank, request)?;
    call.await_reply(rank, |window| !window.locks().awaits_grant())?;
    call.window().records(rank).confirm_closed_epochs();
    Ok(())
}

fn acquire_by_ticket(call: &mut Call<'_, '_>, rank: usize, lock: Lock) -> Result<()> {
    let ticket = atomics::add_to_lock_word(call, rank, LockWord::Requests, lock.increment())?;
    let mut backoff = Backoff::default();
    loop {
        let releases = atomics::add_to_lock_word(call, rank, LockWord::Releases, 0)?;
        if lock.is_granted(ticket, releases) {
            return Ok(());
        }
        backoff.pause(call, rank, releases)?;
    }
}

/// Locks in rank order, so that two of these calls cannot deadlock.
pub(super) fn lock_all(call: &mut Call<'_, '_>, how: Lock) -> Result<()> {
    if call.window().locks().holds_any() {
        return Err(Error::invalid("a lock is still held"));
    }
    (0..call.window().size()).try_for_each(|rank| lock(call, rank, how))?;
    call.window().locks().mark_lock_all();
    Ok(())
}

pub(super) fn unlock(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    call.window().check_locked(Some(rank))?;
    call.window().locks().check_not_lock_all()?;
    release(call, rank)?;
    access::flush(call, rank)?;
    call.await_frames_sent()
}

pub(super) fn unlock_all(call: &mut Call<'_, '_>) -> Result<()> {
    call.window().locks().end_lock_all()?;
    (0..call.window().size()).try_for_each(|rank| release(call, rank))?;
    access::flush_all(call)?;
    call.await_frames_sent()
}

/// Releases a lock such that the next holder sees every access made under it.
fn release(call: &mut Call<'_, '_>, rank: usize) -> Result<()> {
    match (call.window().locks().remove(rank), call.window().domain()) {
        (None | Some(Lock::Unchecked), _) => Ok(()),
        (_, Domain::Software) => {
            call.await_ops_at(rank)?;
            access::request_flush(call, rank)?;
            call.send(rank, Signal::UNLOCK)
        }
        (Some(lock), _) => {
            access::flush(call, rank)?;
            atomics::add_to_lock_word(call, rank, LockWord::Releases, lock.increment()).map(drop)
        }
    }
}
