//! Puts and gets by key, which belong to no window.

use std::ops::Range;

use slab::Slab;
use tautline_core::{
    Channel, CommId, Delivery, Envelope, Error, ErrorKind, FrameContext, Owner, RequestId, Result,
    SendMode, ServiceContext, Status, admit,
};
use tautline_driver::{Access, Key, Posted};

use super::copy::{CopyOp, cancelled_too_late, check_range};
use super::exports::Exports;
use super::rma_queue::{Operation, Requester, RmaQueue, SERVICE, WorkRequest};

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
        cx: &mut ServiceContext,
        (queue, exports): (&mut RmaQueue, &Exports),
        (to, ranges): (Destination, &[Range<usize>]),
        copy: CopyOp,
    ) -> Result<RequestId> {
        let comm = cx.comms().live(to.comm)?;
        let (process, is_revoked) = (comm.members()[to.rank as usize], comm.is_revoked());
        check_arguments(&to.key, ranges, copy)?;
        let entries = 1 + ranges.len();
        let total = self.entries + entries;
        if total / ENTRIES_PER_CHECK > self.entries / ENTRIES_PER_CHECK {
            admit(total.saturating_mul(GROWTH_BYTES))?;
        }
        self.entries = total;

        let task = self.open.vacant_key() as u32;
        let mut transfer = Transfer {
            request: cx.open_request(to.comm, SERVICE.task(task)),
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
        } else if process != cx.peers().me() {
            for (offset, copy) in pieces.filter(|(_, copy)| copy.len() > 0) {
                let (operation, requester) = (Operation::Copy(copy), Requester::Transfer(task));
                let work = WorkRequest { key: to.key, offset, operation, requester };
                queue.submit(cx, process, work);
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
        self.count_down(cx, task);
        Ok(request)
    }

    pub fn comm(&self, task: u32) -> CommId {
        self.open[task as usize].to.comm
    }

    pub fn on_completion(&mut self, cx: &mut ServiceContext, task: u32, outcome: Result<u64>) {
        let transfer = &mut self.open[task as usize];
        let delivery = outcome.as_ref().err().and_then(Error::delivery);
        transfer.has_begun |= delivery != Some(Delivery::Undelivered);
        transfer.error = transfer.error.take().or(outcome.err());
        self.count_down(cx, task);
    }

    /// Cancels a transfer's notification. The RMA queue cancels its reads and writes. A task that is
    /// no transfer is ignored.
    pub fn cancel(&mut self, cx: &mut FrameContext, task: u32) {
        let Some(transfer) = self.open.get_mut(task as usize) else { return };
        transfer.is_cancelled = true;
        if let Some(send) = transfer.notification {
            cx.abort(send, &Error::cancelled());
        }
    }

    /// Counts one range as completed. After the last, notifies the owner or finishes the request.
    fn count_down(&mut self, cx: &mut ServiceContext, task: u32) {
        let transfer = &mut self.open[task as usize];
        transfer.open_ranges -= 1;
        if transfer.open_ranges > 0 {
            return;
        }
        let Destination { comm, rank: to, notify, .. } = transfer.to;
        let mut error = transfer.error.take();
        if let (None, Some(tag)) = (&error, notify) {
            let (channel, mode) = (Channel::User, SendMode::Standard);
            let envelope =
                Envelope { comm, channel, to: to as usize, tag, mode, is_blocking: false };
            match cx.open_send(envelope, &[], Owner::Service(SERVICE.task(task)), Posted::NoCredit)
            {
                Ok(send) if transfer.is_cancelled => {
                    return cx.abort(send, &Error::cancelled());
                }
                Ok(send) => return transfer.notification = Some(send),
                Err(refusal) => error = Some(refusal),
            }
        }
        self.finish(cx, task, error.map_or(Ok(()), Err));
    }

    pub fn finish(&mut self, cx: &mut FrameContext, task: u32, outcome: Result<()>) {
        let Transfer { request, to, is_put, bytes, entries, has_begun, .. } =
            self.open.remove(task as usize);
        self.entries -= entries;
        let outcome = outcome.map(|()| Status::new(to.rank, to.notify.unwrap_or(0), bytes));
        let outcome = outcome.map_err(|error| {
            let error = match error.is_of_cancel() {
                true if cx.comms()[to.comm].is_revoked() => Error::revoked(),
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
        cx.finish(request, outcome);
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
