//! The fence call: a barrier that no access of the closing epoch crosses.
//!
//! With three ranks or more, each rank has its records confirmed before it enters. So a rank that
//! leaves the barrier knows that all accesses are complete. With two ranks no third can overtake an
//! access, so the marker travels behind the records and one exchange is enough.

use tautline_core::Result;

use super::access;
use super::call::Call;
use crate::services::window::{AfterFence, Stall};

#[inline]
pub(super) fn run(call: &mut Call<'_, '_>, after: AfterFence) -> Result<()> {
    let window = call.window();
    window.check_may_fence()?;
    let number = window.fence().entered() + 1;
    barrier(call, after).inspect_err(|_| call.window().record_stall(Stall::Fence(number)))
}

#[inline]
fn barrier(call: &mut Call<'_, '_>, after: AfterFence) -> Result<()> {
    if call.window().size() > 2 {
        access::flush_all(call)?;
    }
    call.await_all_ops()?;
    for round in 0..call.window().fence().enter() {
        let fence = call.window().fence();
        let ((to, from), marker) = (fence.partners(round), fence.marker(round, after));
        access::close_epoch(call, to, marker)?;
        call.await_signal(from, |window| window.fence().has_marker(round))?;
        let window = call.window();
        window.fence().check_marker(round, after).map_err(|error| window.fail(error).clone())?;
    }
    call.window().fence().leave(after);
    call.await_frames_sent()
}
