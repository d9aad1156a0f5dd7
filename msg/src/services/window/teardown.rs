//! The end of a window. Its keys are revoked only once that can harm no member.
//!
//! `free` makes a fence. A rank whose window is broken or dropped cannot, so it ends its operations
//! and sends `Left` to all. The memory of a dropped window stays reachable until each member has
//! sent `Left` or has ended. The keys of a broken window are revoked at once, except that a card
//! ends a link on which a revoked key is used. So the members on such links are still waited for.

use tautline_core::{
    ControlFrame, Error, ErrorKind, FrameContext, FrameHeader, ProcessId, Result, ServiceContext,
    Violation, split,
};

use super::frames::{Kind, Reason};
use super::member::Member;
use super::rma_queue::{Purpose, Requester, RmaQueue};
use super::state::{PeerAccess, WindowState};
use super::table::Table;

/// How far the end of a window has come.
#[derive(Default)]
pub(super) struct Teardown {
    /// Whether the memory is the caller's, who gets it back.
    is_callers_memory: bool,
    /// Whether the caller has freed or dropped the window.
    is_released: bool,
    peer_access: PeerAccess,
    /// For each member, whether this rank has sent it `Left`. Empty until the first is sent.
    sent_left: Vec<bool>,
    /// How many keys the driver is still revoking. `None` until revoking begins.
    keys_to_revoke: Option<usize>,
    /// Keeps the buffer of a dropped window alive.
    _retained: Option<Box<dyn Send>>,
}

impl Teardown {
    pub fn note_callers_memory(&mut self) {
        self.is_callers_memory = true;
    }

    /// The caller has freed the window.
    pub fn release(&mut self, peer_access: PeerAccess) {
        (self.is_released, self.peer_access) = (true, peer_access);
    }

    /// The caller has dropped the window. `buffer` lives until the teardown has ended.
    pub fn release_dropped(&mut self, buffer: Option<Box<dyn Send>>) {
        (self.is_released, self._retained) = (true, buffer);
    }

    #[inline]
    pub fn is_released(&self) -> bool {
        self.is_released
    }

    #[inline]
    pub fn has_begun_revoking(&self) -> bool {
        self.keys_to_revoke.is_some()
    }

    pub fn on_key_revoked(&mut self) {
        self.keys_to_revoke = self.keys_to_revoke.map(|it| it - 1);
    }
}

/// Takes the teardown of a broken or released window as far as it can go now.
pub(super) fn advance(
    table: &mut Table,
    queue: &mut RmaQueue,
    cx: &mut ServiceContext,
    slot: usize,
) {
    let window = table.get(slot);
    if window.open_ops() > 0 {
        if window.is_broken() {
            queue.cancel(cx, |it| matches!(it, Requester::Window(own, _) if own == slot));
        }
        return;
    }
    if window.is_reachable() {
        send_left(window, cx);
        let own = &window.members()[window.rank()];
        let keys = [own.data.key, own.lock_words.key.filter(|&key| Some(key) != own.data.key)];
        let is_on_card = keys.iter().flatten().any(|key| key.is_on_card());
        let allows_revoking = |(rank, member): (usize, &Member)| {
            let may_end_link =
                || is_on_card && cx.link(member.process).is_none_or(|link| link.denial_ends_link);
            rank == window.rank()
                || member.left.is_some()
                || cx.peers().failure(member.process).is_some()
                || window.is_broken() && !may_end_link()
        };
        let may_revoke = window.teardown().peer_access == PeerAccess::Over
            || window.members().iter().enumerate().all(allows_revoking);
        if !(window.teardown().is_released && may_revoke) {
            return;
        }
        window.teardown_mut().keys_to_revoke = Some(keys.iter().flatten().count());
        for key in keys.iter().flatten() {
            queue.revoke(cx, key, Requester::Window(slot, Purpose::Revoke));
        }
    }
    if window.teardown().keys_to_revoke == Some(0) && !window.has_frames_in_flight() {
        table.remove(cx, slot);
    }
}

/// Whether nothing can touch the caller's memory through a window that the caller has released.
pub(super) fn is_out_of_use(window: &WindowState) -> bool {
    let Teardown { keys_to_revoke, is_callers_memory, .. } = *window.teardown();
    keys_to_revoke == Some(0) || !is_callers_memory && window.is_broken() && window.open_ops() == 0
}

/// Sends `Left` once to each member that waits for it.
fn send_left(window: &mut WindowState, cx: &mut FrameContext) {
    let reason = match window.error().map(Error::kind) {
        _ if window.teardown().peer_access == PeerAccess::Over => Reason::Freed,
        None => Reason::Done,
        Some(ErrorKind::RankFailed) => Reason::Failure,
        Some(ErrorKind::Revoked) => Reason::Revoked,
        Some(_) => Reason::Abandoned,
    };
    let size = window.size();
    window.teardown_mut().sent_left.resize(size, false);
    for rank in 0..size {
        let Member { process, id, left, .. } = window.members()[rank];
        let waits = reason != Reason::Freed || left.is_some();
        if waits
            && id != 0
            && rank != window.rank()
            && !std::mem::replace(&mut window.teardown_mut().sent_left[rank], true)
        {
            let (ours, theirs) = ((window.rank() as u32, window.id().wire), (rank as u32, id));
            cx.queue(process, left_frame(reason, ours, theirs));
        }
    }
}

fn left_frame(
    reason: Reason,
    (rank, id): (u32, u64),
    (their_rank, their_id): (u32, u64),
) -> ControlFrame {
    let header = Kind::Left.header(rank as usize, their_id, id).with_detail(reason as u8);
    ControlFrame::with_payload(header, bytemuck::bytes_of(&their_rank))
}

pub(super) fn on_left(
    window: &mut WindowState,
    from: usize,
    header: FrameHeader,
    payload: &[u8],
) -> Result<(), Violation> {
    let reason = Reason::try_from(header.detail)?;
    if split::<u32>(payload)?.0 as usize != window.rank() {
        return Err("it mistook this rank's place in a window");
    }
    let member = &mut window.members_mut()[from];
    member.left.get_or_insert(reason);
    member.id = header.argument;
    let error = match reason {
        Reason::Revoked => Error::revoked(),
        Reason::Abandoned => {
            Error::new(ErrorKind::Abandoned, format!("rank {from} has given the window up"))
        }
        Reason::Done | Reason::Failure | Reason::Freed => return Ok(()),
    };
    window.fail(error);
    Ok(())
}

/// Answers a `Left` for a window that is gone, because its sender waits for a `Left` in return.
pub(super) fn on_left_when_gone(
    cx: &mut FrameContext,
    from: ProcessId,
    header: FrameHeader,
    payload: &[u8],
) -> Result<(), Violation> {
    if Reason::try_from(header.detail)? != Reason::Freed {
        let ours = (split(payload)?.0, header.subject);
        cx.queue(from, left_frame(Reason::Freed, ours, (header.source, header.argument)));
    }
    Ok(())
}
