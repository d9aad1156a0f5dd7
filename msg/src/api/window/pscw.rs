//! The calls post, start, complete and wait.

use tautline_core::{Error, Result};

use super::access;
use super::call::Call;
use crate::services::window::{Signal, Stall};

pub(super) fn post(call: &mut Call<'_, '_>, origins: &[usize]) -> Result<()> {
    let window = call.window();
    if window.pscw().is_exposed() {
        return Err(Error::invalid("the last post has yet to be waited for"));
    }
    let sorted = window.check_pscw_group(origins)?;
    window.pscw().open_exposure(sorted);
    origins.iter().for_each(|&rank| call.origin().watch(rank));
    for &rank in origins {
        call.window().pscw().post_to(rank);
        call.send(rank, Signal::POST)?;
    }
    call.await_frames_sent()
}

pub(super) fn start(call: &mut Call<'_, '_>, targets: &[usize]) -> Result<()> {
    if call.window().has_access_epoch() {
        return Err(Error::invalid("a lock or another started epoch is still open"));
    }
    let targets = call.window().check_pscw_group(targets)?;
    for &rank in &targets {
        call.await_signal(rank, |window| window.pscw().has_posted(rank))
            .inspect_err(|_| call.window().record_stall(Stall::Posts(targets.clone())))?;
        let window = call.window();
        window.pscw().start_on(rank);
        window.records(rank).confirm_closed_epochs();
    }
    call.window().pscw().open_access(targets);
    Ok(())
}

pub(super) fn complete(call: &mut Call<'_, '_>) -> Result<()> {
    for rank in call.window().pscw().close_access()? {
        call.await_ops_at(rank)?;
        call.window().pscw().complete_on(rank);
        access::close_epoch(call, rank, Signal::COMPLETE)?;
    }
    call.await_frames_sent()
}

pub(super) fn wait(call: &mut Call<'_, '_>) -> Result<()> {
    call.window().pscw().check_exposed()?;
    while let Some(rank) = call.window().pscw().next_incomplete_origin() {
        call.await_signal(rank, |window| !window.pscw().awaits_complete_from(rank))?;
    }
    call.await_frames_sent()
}

pub(super) fn test(call: &mut Call<'_, '_>) -> Result<bool> {
    call.window().pscw().check_exposed()?;
    call.poll();
    if call.origin().poll_frames_sent()?.is_pending() {
        return Ok(false);
    }
    match call.window().pscw().next_incomplete_origin() {
        Some(rank) => call.origin().check_takes_part(rank).map(|()| false),
        None => Ok(true),
    }
}
