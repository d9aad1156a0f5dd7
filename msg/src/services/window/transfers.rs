//! Puts and gets by key, which belong to no window.

use std::ops::Range;

use slab::Slab;
use tautline_driver::{Access, Key};

use super::copy::{CopyOp, cancelled_too_late, check_range};
use super::exports::Exports;
use super::rma_queue::{Operation, Requester, RmaQueue, WorkRequest};
use crate::buffer::Segments;
use crate::courier::{Begun, Courier, Envelope};
use crate::error::{Delivery, Error, ErrorKind, Result, admit};
use crate::p2p::{self, Mode};
use crate::protocol::Family;
use crate::state::{CommId, Core, Owner, RequestId, State};
use crate::wire::Channel;

/// The heap is checked each time the open transfers pass a multiple of this many table entries.
const ENTRIES_PER_CHECK: usize = 256;
/// More than each entry needs when the tables here and in the RMA queue grow.
const GROWTH_BYTES: usize = 1 << 10;

/// Whose memory a transfer accesses.
#[derive(Clone, Copy)]
pub(crate) struct Destination {
    pub comm: CommId,
    pub rank: u32,
    pub key: Key,
    /// The tag of the empty message that tells the owner of the access.
    pub notify: Option<u64>,
}

struct Transfer {
    request: RequestId,
    to: Destination,
    is_put: bool,
    bytes: usize,
    /// The transfer's share of [`Transfers::entries`].
    entries: usize,
    /// How many ranges have not completed.
    open_ranges: usize,
    /// Whether any bytes may have been copied.
    has_begun: bool,
    is_cancelled: bool,
    /// The send that notifies the owner, once the data has been copied.
    notification: Option<RequestId>,
    error: Option<Error>,
}

#[derive(Default)]
pub(super) struct Transfers {
    /// By task number.
    open: Slab<Transfer>,
    /// One for each open transfer, and one for each of its ranges.
    entries: usize,
}

impl Transfers {
    /// Starts to copy between a buffer and these ranges, one after the other.
    pub fn start(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        (queue, exports): (&mut RmaQueue, &Exports),
        (to, ranges): (Destination, &[Range<usize>]),
        copy: CopyOp,
    ) -> Result<RequestId> {
        let context = core.contexts.live(to.comm)?;
        let (process, is_revoked) = (context.members[to.rank as usize], context.revoked);
        check_arguments(&to.key, ranges, copy)?;
        let entries = 1 + ranges.len();
        let total = self.entries + entries;
        if total / ENTRIES_PER_CHECK > self.entries / ENTRIES_PER_CHECK {
            admit(total.saturating_mul(GROWTH_BYTES))?;
        }
        self.entries = total;

        let task = self.open.vacant_key() as u32;
        let mut transfer = Transfer {
            request: core.open_request(to.comm, Owner::Caller, State::Task(Family::Window, task)),
            to,
            is_put: copy.is_put(),
            bytes: copy.len(),
            entries,
            // The start counts as a range, so that a transfer without ranges ends like any other.
            open_ranges: 1,
            has_begun: false,
            is_cancelled: false,
            notification: None,
            error: None,
        };
        let mut end = 0;
        let pieces = ranges.iter().map(|range| {
            end += range.len();
            (range.start, copy.part(end - range.len(), range.len()))
        });
        if is_revoked {
            transfer.error = Some(Error::revoked());
        } else if process != core.processes.me {
            for (offset, copy) in pieces.filter(|(_, copy)| copy.len() > 0) {
                let (operation, requester) = (Operation::Copy(copy), Requester::Transfer(task));
                let work = WorkRequest { key: to.key, offset, operation, requester };
                queue.submit(core, courier, process, work);
                transfer.open_ranges += 1;
            }
        } else if let Some(memory) = exports.find(&to.key) {
            pieces.for_each(|(offset, copy)| copy.apply(memory, offset));
            transfer.has_begun = true;
        } else {
            let why = "the key is revoked, or is another rank's";
            transfer.error = Some(Error::new(ErrorKind::Denied, why));
        }
        let request = transfer.request;
        self.open.insert(transfer);
        self.count_down(core, courier, task);
        Ok(request)
    }

    pub fn comm(&self, task: u32) -> CommId {
        self.open[task as usize].to.comm
    }

    pub fn on_completion(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        task: u32,
        outcome: Result<u64>,
    ) {
        let transfer = &mut self.open[task as usize];
        let delivery = outcome.as_ref().err().and_then(Error::delivery);
        transfer.has_begun |= delivery != Some(Delivery::Undelivered);
        transfer.error = transfer.error.take().or(outcome.err());
        self.count_down(core, courier, task);
    }

    /// Cancels a transfer's notification. The RMA queue cancels its reads and writes. A task that is
    /// no transfer is ignored.
    pub fn cancel(&mut self, core: &mut Core, task: u32) {
        let Some(transfer) = self.open.get_mut(task as usize) else { return };
        transfer.is_cancelled = true;
        if let Some(send) = transfer.notification {
            p2p::abort(core, send, &Error::cancelled());
        }
    }

    /// Counts one range as completed. After the last, notifies the owner or finishes the request.
    fn count_down(&mut self, core: &mut Core, courier: &mut Courier, task: u32) {
        let transfer = &mut self.open[task as usize];
        transfer.open_ranges -= 1;
        if transfer.open_ranges > 0 {
            return;
        }
        let Destination { comm, rank: to, notify, .. } = transfer.to;
        let mut error = transfer.error.take();
        if let (None, Some(tag)) = (&error, notify) {
            let envelope = Envelope { comm, channel: Channel::User, to, tag };
            let owner = Owner::Protocol(Family::Window, task);
            match courier.send(core, envelope, Segments::default(), Mode::Standard, owner) {
                Ok(Begun::Open(send)) if transfer.is_cancelled => {
                    return p2p::abort(core, send, &Error::cancelled());
                }
                Ok(Begun::Open(send)) => return transfer.notification = Some(send),
                Ok(Begun::Ended(_)) => {}
                Err(_) => error = Some(Error::out_of_memory()),
            }
        }
        self.finish(core, task, error.map_or(Ok(()), Err));
    }

    pub fn finish(&mut self, core: &mut Core, task: u32, outcome: Result<()>) {
        let Transfer { request, to, is_put, bytes, entries, has_begun, .. } =
            self.open.remove(task as usize);
        self.entries -= entries;
        let outcome = outcome.map(|()| p2p::status(to.rank, to.notify.unwrap_or(0), bytes));
        let outcome = outcome.map_err(|error| {
            let error = match error.is_of_cancel() {
                true if core.contexts[to.comm].revoked => Error::revoked(),
                true if is_put && has_begun => cancelled_too_late(),
                true => Error::cancelled(),
                false => error.with_peer(to.rank as usize),
            };
            // Closing reports a failed request that nobody waited for only if it has a delivery.
            let delivery = if has_begun { Delivery::Possibly } else { Delivery::Undelivered };
            match is_put {
                true => error.with_delivery(delivery).during("put"),
                false => error.without_delivery().during("get"),
            }
        });
        core.requests.finish(request, outcome);
    }
}

fn check_arguments(key: &Key, ranges: &[Range<usize>], copy: CopyOp) -> Result<()> {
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
    if copy.is_put() && key.access() == Access::Read {
        return Err(Error::new(ErrorKind::Denied, "the key allows only gets"));
    }
    Ok(())
}
