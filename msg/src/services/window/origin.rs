//! The steps of a call on a window. None of them blocks: a step that must be repeated is pending.

use std::task::Poll;

use tautline_core::{Error, ErrorKind, RequestId, Result, ServiceContext};
use tautline_driver::{Atomic, Key, Posted};

use super::batches::Batches;
use super::copy::CopyOp;
use super::frames::{Kind, Reason, Record, Signal, lane_for};
use super::locks::LockWord;
use super::member::LinkCaps;
use super::rma_queue::{Operation, Purpose, Requester, RmaQueue, SERVICE, WorkRequest};
use super::state::WindowState;
use super::table::slot_of;

/// A 64-bit word of a member's memory.
#[derive(Clone, Copy)]
pub(crate) enum Word {
    /// The word at this byte offset of the window.
    Data(usize),
    Lock(LockWord),
}

/// One window, with all that this rank needs to reach its members. This only bundles the owners, so
/// that they can be borrowed separately.
pub(crate) struct Origin<'a> {
    pub(super) window: &'a mut WindowState,
    pub(super) queue: &'a mut RmaQueue,
    pub(super) batches: &'a mut Batches,
    pub(super) cx: &'a mut ServiceContext,
}

impl Origin<'_> {
    #[inline(always)]
    pub fn window(&mut self) -> &mut WindowState {
        self.window
    }

    /// Makes sure that a member's death would be noticed. This starts to connect if need be.
    #[inline]
    pub fn watch(&mut self, rank: usize) {
        self.cx.watch(self.window.members()[rank].process);
    }

    /// Breaks the window if a member is lost. Returns the error of a broken window.
    #[inline(always)]
    pub fn check_alive(&mut self, rank: usize) -> Result<()> {
        if self.cx.peers().failure(self.window.members()[rank].process).is_some() {
            self.window.fail_if_lost(self.cx, rank);
        }
        self.window.check_unbroken()
    }

    /// As [`Origin::check_alive`], for a member that must make a call of its own on the window.
    #[inline]
    pub fn check_takes_part(&mut self, rank: usize) -> Result<()> {
        if let Some(Reason::Done | Reason::Freed) = self.window.members()[rank].left {
            let error = Error::new(ErrorKind::Abandoned, "it has dropped the window");
            self.window.fail(error.with_rank(rank));
        }
        self.check_alive(rank)
    }

    /// Ready once the link to a member is up, and the window knows what the link can do.
    pub fn poll_link(&mut self, rank: usize) -> Result<Poll<()>> {
        self.check_alive(rank)?;
        let member = &mut self.window.members_mut()[rank];
        member.link = self.cx.link(member.process).map(LinkCaps::of);
        Ok(member.link.map_or(Poll::Pending, |_| Poll::Ready(())))
    }

    /// Adds a record to a target's batch, which must have room for it.
    #[inline(always)]
    pub fn push_record(&mut self, rank: usize, record: Record, operand: &[u8]) {
        let wire_id = self.window.id().wire;
        let records = &mut self.window.members_mut()[rank].records;
        if records.batch().is_empty() {
            self.batches.on_first_record(wire_id, rank);
        }
        self.batches.continue_run();
        records.append(record, operand);
        self.window.mark_unflushed(rank);
    }

    /// Sends a member its batch of records and a signal, once the link has credit.
    #[inline]
    pub fn poll_send(&mut self, rank: usize, signal: Signal) -> Result<Poll<()>> {
        self.check_alive(rank)?;
        let (window, Signal { kind, detail, argument }) = (&mut *self.window, signal);
        let (own_rank, wire_id) = (window.rank(), window.id().wire);
        let member = &mut window.members_mut()[rank];
        let header = kind.header(own_rank, member.id, argument).with_detail(detail);
        let (to, batch) = (member.process, member.records.batch());
        // Bare records need no completion: a signal follows, and reaches the wire after them.
        let task = (kind != Kind::Records).then(|| self.queue.next_post());
        let posted = self.cx.post(to, lane_for(batch), header, batch, task);
        if posted == Posted::NoCredit {
            return Ok(Poll::Pending);
        }
        member.records.on_batch_sent();
        if posted == Posted::InFlight && task.is_some() {
            self.queue.track(Requester::Window(slot_of(wire_id), Purpose::Frame));
            window.on_frame_posted();
        }
        self.batches.on_sent(wire_id, rank);
        Ok(Poll::Ready(()))
    }

    /// Ready once every frame that another rank counts on will arrive without a further call here.
    #[inline]
    pub fn poll_frames_sent(&mut self) -> Result<Poll<()>> {
        if self.window.has_sent_all(self.cx) {
            return Ok(Poll::Ready(()));
        }
        self.window.check_unbroken().map(|()| Poll::Pending)
    }

    /// Starts a read or a write of a member's memory, and returns its request.
    pub fn start_copy(&mut self, rank: usize, offset: usize, copy: CopyOp) -> RequestId {
        let task = self.queue.new_task();
        let request = self.cx.open_request(self.window.comm(), SERVICE.task(task));
        let purpose =
            Purpose::Copy { rank, request, task, bytes: copy.len(), is_put: copy.is_put() };
        let key = self.window.members()[rank].data.key;
        self.submit(rank, (key, offset), Operation::Copy(copy), purpose);
        request
    }

    /// Starts an atomic on a member's card. The earlier value arrives in the fetched word `index`.
    pub fn start_atomic(&mut self, rank: usize, word: Word, atomic: Atomic, index: usize) {
        let member = &self.window.members()[rank];
        let place = match word {
            Word::Data(offset) => (member.data.key, offset),
            Word::Lock(word) => (member.lock_words.key, member.lock_words_offset + word as usize),
        };
        self.window.fetched_words().expect_one();
        self.submit(rank, place, Operation::Atomic(atomic), Purpose::Atomic { rank, index });
    }

    fn submit(
        &mut self,
        rank: usize,
        (key, offset): (Option<Key>, usize),
        operation: Operation,
        purpose: Purpose,
    ) {
        let key = key.expect("creation has checked the keys that the window's domain needs");
        let requester = Requester::Window(slot_of(self.window.id().wire), purpose);
        let target = self.window.on_op_started(rank);
        let work = WorkRequest { key, offset, operation, requester };
        self.queue.submit(self.cx, target, work);
    }
}
