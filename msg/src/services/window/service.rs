//! The window service: it owns all one-sided state, and routes frames, completions and events.

use std::ops::Range;

use rustc_hash::FxHashSet;
use tautline_core::{
    CommId, Dispatch, Error, FrameContext, FrameHeader, ProcessId, RequestId, Result, Service,
    ServiceContext, ServiceEvent, ServiceId, Status, Task, Violation,
};
use tautline_driver::{Access, Key, Span};

use super::batches::Batches;
use super::copy::CopyOp;
use super::exports::Exports;
use super::frames::Kind;
use super::origin::Origin;
use super::rma_queue::{Requester, RmaQueue, SERVICE};
use super::state::{PeerAccess, WindowId, WindowState};
use super::table::{Table, slot_of};
use super::transfers::{Destination, Transfers};
use super::update::Compound;
use super::{target, teardown};

#[derive(Default)]
pub(crate) struct Windows {
    table: Table,
    batches: Batches,
    queue: RmaQueue,
    transfers: Transfers,
    exports: Exports,
    /// The tasks that their callers have cancelled since the last step of progress.
    cancelled: FxHashSet<u32>,
    compounds: &'static [Compound],
}

/// Windows.
impl Windows {
    /// Adds a window that has no memory yet.
    pub fn insert(&mut self, cx: &mut FrameContext, comm: CommId) -> Result<WindowId> {
        self.table.insert(cx, comm)
    }

    /// The slot of a window that the caller has not released. The window may be broken.
    #[inline]
    pub fn slot(&mut self, id: WindowId) -> Result<usize> {
        match self.table.find(id.wire) {
            Some(window) if window.id() == id && !window.teardown().is_released() => {
                Ok(slot_of(id.wire))
            }
            _ => Err(Error::invalid("the window has been freed, or is another endpoint's")),
        }
    }

    #[inline(always)]
    pub fn window(&mut self, slot: usize) -> &mut WindowState {
        self.table.get(slot)
    }

    #[inline(always)]
    pub fn origin<'a>(&'a mut self, cx: &'a mut ServiceContext, slot: usize) -> Origin<'a> {
        let Self { table, queue, batches, .. } = self;
        Origin { window: table.get(slot), queue, batches, cx }
    }

    #[inline]
    pub fn compounds(&self) -> &'static [Compound] {
        self.compounds
    }

    pub fn set_compounds(&mut self, compounds: &'static [Compound]) {
        self.compounds = compounds;
    }

    /// Whether the call that is ending has added a record, so that the batches may keep filling.
    #[inline]
    pub fn take_run_continues(&mut self) -> bool {
        self.batches.take_run_continues()
    }

    #[inline(always)]
    pub fn has_batches(&self) -> bool {
        !self.batches.is_empty()
    }

    /// Sends each batch whose link has credit. Every call that waits or polls does this first.
    pub fn send_batches(&mut self, cx: &mut ServiceContext) {
        self.batches.send(&mut self.table, cx);
    }

    /// Records that a call is telling the program of a broken window, and cancels its operations.
    #[cold]
    pub fn report_broken(&mut self, cx: &mut FrameContext, slot: usize) {
        self.window(slot).mark_reported();
        self.schedule_teardown(cx, slot);
    }

    /// Begins the teardown of a window that the caller frees.
    pub fn release(&mut self, cx: &mut FrameContext, slot: usize, peer_access: PeerAccess) {
        self.window(slot).teardown_mut().release(peer_access);
        self.schedule_teardown(cx, slot);
    }

    /// Begins the teardown of a dropped window. `buffer` lives until nothing can touch the memory.
    pub fn release_dropped(
        &mut self,
        cx: &mut FrameContext,
        id: WindowId,
        buffer: Option<Box<dyn Send>>,
    ) {
        let Some(window) = self.table.find(id.wire) else { return };
        let has_batch = |&rank: &usize| !window.members()[rank].records.batch().is_empty();
        if window.has_access_epoch() || window.unflushed().iter().any(has_batch) {
            window.abandon();
        }
        window.teardown_mut().release_dropped(buffer);
        self.schedule_teardown(cx, slot_of(id.wire));
    }

    /// Whether nothing can touch the caller's memory through a released window.
    pub fn is_out_of_use(&mut self, id: WindowId) -> bool {
        self.table.find(id.wire).is_none_or(|it| it.id() != id || teardown::is_out_of_use(it))
    }

    /// After closing, leaks each window whose memory a stopped peer or a card may still write.
    pub fn leak(&mut self, cx: &ServiceContext) {
        let may_be_written = |window: &WindowState| {
            let key = &window.members()[window.rank()].data.key;
            window.open_ops() > 0 || key.as_ref().is_some_and(|key| cx.driver().is_exported(key))
        };
        let windows = std::mem::take(&mut self.table).into_windows();
        windows.filter(may_be_written).for_each(std::mem::forget);
    }

    fn schedule_teardown(&mut self, cx: &mut FrameContext, slot: usize) {
        self.table.mark_ready(slot);
        cx.schedule(SERVICE);
    }

    /// Hands each completion to its requester, and advances the teardown of ready windows.
    fn dispatch_completions(&mut self, cx: &mut ServiceContext) {
        loop {
            while let Some((requester, outcome)) = self.queue.next_completion() {
                match requester {
                    Requester::Window(slot, purpose) => {
                        let window = self.table.get(slot);
                        if window.awaits_cause(cx, purpose, &outcome) {
                            self.queue.withhold(requester);
                        } else {
                            window.on_completion(cx, purpose, outcome);
                            self.table.mark_ready(slot);
                        }
                    }
                    Requester::Transfer(task) => {
                        self.transfers.on_completion(cx, task, outcome);
                    }
                    Requester::Export(number) => {
                        self.exports.remove(number);
                        if self.exports.is_empty() {
                            cx.driver_mut().lift_bars();
                        }
                    }
                }
            }
            let Some(slot) = self.table.next_ready() else { return };
            teardown::advance(&mut self.table, &mut self.queue, cx, slot);
        }
    }
}

/// Access by key.
impl Windows {
    /// Exports memory. Returns its key, and the number that [`Windows::revoke_export`] takes.
    pub fn export(
        &mut self,
        cx: &mut ServiceContext,
        memory: &Span,
        access: Access,
    ) -> Result<(Key, usize)> {
        self.exports.insert(cx.driver_mut(), memory, access)
    }

    pub fn revoke_export(&mut self, cx: &mut ServiceContext, number: usize) {
        self.queue.revoke(cx, &self.exports.key(number), Requester::Export(number));
    }

    pub fn is_exported(&self, key: &Key) -> bool {
        self.exports.find(key).is_some()
    }

    /// Starts to copy between a buffer and ranges of an export, one after the other.
    pub fn start_transfer(
        &mut self,
        cx: &mut ServiceContext,
        to: (Destination, &[Range<usize>]),
        copy: CopyOp,
    ) -> Result<RequestId> {
        self.transfers.start(cx, (&mut self.queue, &self.exports), to, copy)
    }
}

/// Answers for a member that asks whether this rank holds its epoch up. `id` is this rank's wire id
/// for the window.
impl Windows {
    pub fn has_entered_fences(&mut self, asker: ProcessId, id: u64, count: u64) -> bool {
        self.answer(asker, id, |window, _| window.fence().entered() >= count)
    }

    pub fn has_posted_to(&mut self, asker: ProcessId, id: u64) -> bool {
        self.answer(asker, id, |window, rank| window.pscw().awaits_complete_from(rank))
    }

    pub fn has_completed_to(&mut self, asker: ProcessId, id: u64) -> bool {
        self.answer(asker, id, |window, rank| !window.pscw().owes_complete_to(rank))
    }

    pub fn holds_no_lock_on(&mut self, asker: ProcessId, id: u64, target: u64) -> bool {
        self.answer(asker, id, |window, _| !window.locks().holds(target as usize))
    }

    /// A program that has released the window, or knows that it is broken, holds no epoch up.
    fn answer(
        &mut self,
        asker: ProcessId,
        id: u64,
        is_done: impl FnOnce(&mut WindowState, usize) -> bool,
    ) -> bool {
        let window =
            self.table.find(id).filter(|it| !it.is_reported() && !it.teardown().is_released());
        window.is_none_or(|window| {
            let rank = window.members().iter().position(|member| member.process == asker);
            rank.is_none_or(|rank| is_done(window, rank))
        })
    }
}

impl Service for Windows {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        let kind = Kind::try_from(header.kind)?;
        let Some(window) = self.table.find(header.subject).filter(|it| it.is_reachable()) else {
            if kind == Kind::Left {
                teardown::on_left_when_gone(cx, from, header, payload)?;
            }
            return Ok(Dispatch::Handled);
        };
        if window.members().get(header.source as usize).is_none_or(|it| it.process != from) {
            return Err("it sent a window's frame in another rank's name");
        }
        target::on_frame(window, cx, self.compounds, (kind, header), payload)?;
        if kind == Kind::Left {
            self.schedule_teardown(cx, slot_of(header.subject));
        }
        Ok(Dispatch::Handled)
    }

    fn on_part_ended(&mut self, cx: &mut ServiceContext, task: Task, end: Result<Status>) {
        self.transfers.finish(cx, task.number, end.map(drop));
    }

    fn on_work_ended(&mut self, cx: &mut ServiceContext, task: Task, outcome: Result<u64>) {
        self.queue.on_completion(cx, task.number, outcome);
        self.dispatch_completions(cx);
    }

    fn on_event(&mut self, cx: &mut ServiceContext, event: ServiceEvent) {
        match event {
            ServiceEvent::Connected(process) | ServiceEvent::Credit(process) => {
                self.queue.post_waiting(cx, process);
                self.send_batches(cx);
            }
            ServiceEvent::Ended(process) => {
                self.queue.post_waiting(cx, process);
                self.table.for_each(None, |window| window.on_process_ended(cx, process));
            }
            ServiceEvent::MemberFailed(comm) | ServiceEvent::Revoked(comm) => {
                self.table.for_each(Some(comm), |window| window.check_communicator(cx));
                if let ServiceEvent::Revoked(_) = event {
                    self.queue.cancel(cx, |it| {
                        matches!(it, Requester::Transfer(task) if self.transfers.comm(task) == comm)
                    });
                }
            }
            // A dismissed process may hold a key, and could use it on a new link before it says who
            // it is. So the driver refuses its address while any export is left.
            ServiceEvent::Dismissed(process) if !self.exports.is_empty() => {
                if let Some(address) = cx.address_of(process).cloned() {
                    cx.driver_mut().bar(&address);
                }
            }
            // A member that waits for this rank's lock does not watch this rank, so it must be told.
            ServiceEvent::Closing => self.table.for_each(None, |window| {
                if window.has_access_epoch() {
                    window.abandon();
                }
            }),
            _ => return,
        }
        self.dispatch_completions(cx);
    }

    fn cancel(&mut self, cx: &mut ServiceContext, task: Task) {
        self.transfers.cancel(cx, task.number);
        self.cancelled.insert(task.number);
        cx.schedule(SERVICE);
    }

    fn advance(&mut self, cx: &mut ServiceContext, _: ServiceId) {
        if !self.cancelled.is_empty() {
            let tasks = std::mem::take(&mut self.cancelled);
            self.queue.cancel(cx, |it| it.task().is_some_and(|task| tasks.contains(&task)));
        }
        self.dispatch_completions(cx);
    }
}
