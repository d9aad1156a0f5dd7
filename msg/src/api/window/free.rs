//! Freeing a window, which waits until nothing can touch the caller's memory.

use std::time::Duration;

use tautline_core::Result;

use super::call::Call;
use super::fence;
use crate::api::engine::Borrowed;
use crate::api::values::Deadline;
use crate::services::window::{AfterFence, PeerAccess, WindowId};

/// How long a rank waits for its `Left` frames to go out. A peer that is in the library takes them
/// sooner, and a peer that is not must delay nobody.
const LINGER: Duration = Duration::from_millis(100);

/// Frees a window, even if this returns an error.
pub(super) fn free(engine: &mut Borrowed<'_>, id: WindowId, deadline: Deadline) -> Result<()> {
    if let Err(error) = Call::new(engine, id) {
        // Another handle may have released the window, and peers may still reach its memory.
        engine.wait_until(None, |engine| engine.parts().1.windows.is_out_of_use(id));
        return Err(error);
    }
    let call = Call::new(engine, id)?.within(deadline);
    let outcome = call.run(|call| fence::run(call, AfterFence::Free));
    let mut call = Call::new(engine, id)?;
    if outcome.is_err() {
        call.window().abandon();
    }
    release(call, id, if outcome.is_ok() { PeerAccess::Over } else { PeerAccess::Possible });
    outcome
}

/// Releases a window, and waits until nothing can touch the caller's memory.
pub(super) fn release(mut call: Call<'_, '_>, id: WindowId, peer_access: PeerAccess) {
    let window = call.window();
    let to_tell = if peer_access == PeerAccess::Over { 0 } else { window.size() };
    let to_tell = Vec::from_iter((0..to_tell).map(|rank| window.address_of(rank).0));
    let (cx, services) = call.engine.parts();
    services.windows.release(cx, call.slot, peer_access);
    call.engine.wait_until(None, |engine| engine.parts().1.windows.is_out_of_use(id));
    if !to_tell.is_empty() {
        let end = call.engine.now() + LINGER;
        call.engine.wait_until(Some(end), |engine| {
            // An external member may be forgotten together with the window.
            let peers = engine.cx().peers();
            !to_tell.iter().any(|&member| peers.exists(member) && peers.has_queued_frames(member))
        });
    }
}
