//! Puts and gets by key, which belong to no window.

use std::ops::Range;

use slab::Slab;
use tautline_driver::internal::heap::Table;
use tautline_driver::{Access, Key};

use super::Windows;
use super::access::check_range;
use super::carrier::{Action, Client, Copying, Job, blame, cut_short};
use crate::buffer::Segments;
use crate::courier::{Begun, Courier, Envelope};
use crate::engine::Engine;
use crate::error::{Delivery, Error, ErrorKind, Result, out_of_memory};
use crate::p2p::{self, Mode};
use crate::protocol::Family;
use crate::state::{CommId, Core, Owner, RequestId, State};
use crate::wire::Channel;

/// Whose memory is meant, and whether that rank hears of the access.
#[derive(Clone, Copy)]
pub(super) struct Destination {
    pub comm: CommId,
    pub rank: u32,
    pub key: Key,
    pub notify: Option<u64>,
}

struct Transfer {
    request: RequestId,
    to: Destination,
    is_put: bool,
    bytes: usize,
    /// Ranges that have yet to be moved.
    open: usize,
    /// Whether any of them may have been.
    has_begun: bool,
    is_cancelled: bool,
    /// The send that tells the owner, once the data has moved.
    notice: Option<RequestId>,
    error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Transfers {
    open: Slab<Transfer>,
}

impl Transfers {
    pub fn comm(&self, task: u32) -> CommId {
        self.open[task as usize].to.comm
    }

    pub fn on_moved(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        task: u32,
        end: Result<u64>,
    ) {
        let transfer = &mut self.open[task as usize];
        let delivery = end.as_ref().err().and_then(Error::delivery);
        transfer.has_begun |= delivery != Some(Delivery::Undelivered);
        transfer.error = transfer.error.take().or(end.err());
        self.count_down(core, courier, task);
    }

    /// Its reads and writes are the carrier's to withdraw. Other tasks are ignored.
    pub fn cancel(&mut self, core: &mut Core, task: u32) {
        if let Some(transfer) = self.open.get_mut(task as usize) {
            transfer.is_cancelled = true;
            transfer
                .notice
                .into_iter()
                .for_each(|notice| p2p::abort(core, notice, &Error::cancelled()));
        }
    }

    fn count_down(&mut self, core: &mut Core, courier: &mut Courier, task: u32) {
        let transfer = &mut self.open[task as usize];
        transfer.open -= 1;
        if transfer.open > 0 {
            return;
        }
        let Destination { comm, rank: to, notify, .. } = transfer.to;
        let mut error = transfer.error.take();
        if let (None, Some(tag)) = (&error, notify) {
            let envelope = Envelope { comm, channel: Channel::User, to, tag };
            let owner = Owner::Protocol(Family::Window, task);
            match courier.send(core, envelope, Segments::default(), Mode::Standard, owner) {
                Ok(Begun::Open(notice)) if transfer.is_cancelled => {
                    return p2p::abort(core, notice, &Error::cancelled());
                }
                Ok(Begun::Open(notice)) => return transfer.notice = Some(notice),
                Ok(Begun::Ended(_)) => {}
                Err(why) => error = Some(out_of_memory(why)),
            }
        }
        self.finish(core, task, error.map_or(Ok(()), Err));
    }

    pub fn finish(&mut self, core: &mut Core, task: u32, outcome: Result<()>) {
        let Transfer { request, to, is_put, bytes, has_begun, .. } =
            self.open.remove(task as usize);
        let outcome = outcome.map(|()| p2p::status(to.rank, to.notify.unwrap_or(0), bytes));
        let outcome = outcome.map_err(|error| {
            let error = match error.is_of_cancel() {
                true if core.contexts[to.comm].revoked => Error::revoked(),
                true if is_put && has_begun => cut_short(),
                true => Error::cancelled(),
                false => blame(error, to.rank as usize),
            };
            // As with a send, closing reports a put that has failed with nobody waiting for it.
            let delivery = if has_begun { Delivery::Possibly } else { Delivery::Undelivered };
            match is_put {
                true => error.with_delivery(delivery).during("put"),
                false => error.without_delivery().during("get"),
            }
        });
        core.requests.finish(request, outcome);
    }
}

fn check(key: &Key, ranges: &[Range<usize>], copy: Copying) -> Result<()> {
    let mut total = 0usize;
    for range in ranges {
        let len = range.end.checked_sub(range.start);
        let len = len.ok_or_else(|| Error::invalid(format!("{range:?} ends before it starts")))?;
        check_range(range.start, len, key.len() as usize)?;
        total = total.saturating_add(len);
    }
    if total != copy.len() {
        let why = format!("the ranges have {total} bytes, and the buffer has {}", copy.len());
        return Err(Error::invalid(why));
    }
    if let (Copying::Put(_), Access::Read) = (copy, key.access()) {
        return Err(Error::new(ErrorKind::Denied, "the key allows only gets"));
    }
    Ok(())
}

/// Starts to copy between a buffer and these ranges, one after the other.
pub(super) fn start(
    engine: &mut Engine,
    to: Destination,
    ranges: &[Range<usize>],
    copy: Copying,
) -> Result<RequestId> {
    let Engine { core, courier, protocols, .. } = engine;
    let Windows { carrier, transfers, exports, .. } = &mut protocols.windows;
    let context = core.contexts.live(to.comm)?;
    let (process, revoked) = (context.members[to.rank as usize], context.revoked);
    check(&to.key, ranges, copy)?;

    carrier.make_room(process, ranges.len()).map_err(out_of_memory)?;
    transfers.open.make_room(1).map_err(out_of_memory)?;

    let task = transfers.open.vacant_key() as u32;
    let request = core.open_request(to.comm, Owner::Caller, State::Task(Family::Window, task));
    let mut at = 0;
    let pieces = ranges.iter().map(|range| {
        at += range.len();
        (range.start, copy.part(at - range.len(), range.len()))
    });
    // Counting the start as a piece lets a transfer with none end like any other.
    let (mut open, mut has_begun, mut error) = (1, false, None);
    if revoked {
        error = Some(Error::revoked());
    } else if process != core.processes.me {
        for (offset, copy) in pieces.filter(|(_, copy)| copy.len() > 0) {
            let (action, client) = (Action::Copy(copy), Client::Transfer(task));
            carrier.submit(core, courier, process, Job { key: to.key, offset, action, client });
            open += 1;
        }
    } else if let Some(memory) = exports.find(&to.key) {
        pieces.for_each(|(offset, copy)| copy.apply(memory, offset));
        has_begun = true;
    } else {
        error = Some(Error::new(ErrorKind::Denied, "the key is revoked, or is another rank's"));
    }
    let (is_put, bytes, is_cancelled, notice) = (copy.is_put(), copy.len(), false, None);
    transfers.open.insert(Transfer {
        request,
        to,
        is_put,
        bytes,
        open,
        has_begun,
        is_cancelled,
        notice,
        error,
    });
    transfers.count_down(core, courier, task);
    Ok(request)
}
