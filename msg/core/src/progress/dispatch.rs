//! Hands each incoming frame to the protocol or the service that it belongs to.

use super::frame_context::FrameContext;
use super::service::Service;
use crate::types::*;

/// Takes a frame in. After an error, nothing more may be taken from its sender. A frame that
/// `was_early` has been here before.
#[inline(always)]
pub(super) fn dispatch(
    cx: &mut FrameContext,
    services: &mut impl Service,
    frame @ Frame { from, header, payload }: Frame,
    was_early: bool,
) -> Result<(), Rejection> {
    let FrameContext { tables, p2p, detector, .. } = cx;
    let dispatch = match Kind::try_from(header.kind) {
        Ok(Kind::Eager | Kind::Rts) => p2p.receiver.on_message(tables, frame, was_early)?,
        Ok(Kind::Withdraw) => p2p.receiver.on_withdraw(tables, frame),
        Ok(Kind::Fates | Kind::Arrival) => return Ok(detector.on_frame(frame)?),
        Ok(answer) => return Ok(p2p.on_answer(tables, answer, frame)?),
        Err(_) => services.on_frame(cx, from, header, payload)?,
    };
    if let Dispatch::Early = dispatch {
        // The loopback cannot be cut, so this endpoint's own frames are never refused.
        if from != cx.peers().me() {
            admit_unexpected(payload.len() + 2 * size_of_val(&cx.early_frames[..]))?;
        }
        cx.early_frames.push((from, header, payload.to_vec()));
    }
    Ok(())
}
