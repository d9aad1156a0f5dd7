//! One window: its members, its open epochs, and what breaks it.

use std::sync::atomic::AtomicU64;

use tautline_core::{CommId, Error, ErrorKind, FrameContext, ProcessId, Result, Status};
use tautline_driver::{Cause, Span};

use super::copy::{cancelled_too_late, check_range};
use super::domain::Domain;
use super::fence::Fence;
use super::fetch::{FetchedBytes, FetchedWords};
use super::frames::Reason;
use super::locks::{HeldLocks, LockQueue, LockWord};
use super::member::{LinkCaps, Member};
use super::pscw::Pscw;
use super::records::Records;
use super::rma_queue::Purpose;
use super::teardown::Teardown;

/// Names a window without borrowing its endpoint. `Endpoint::window` takes it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId {
    /// The id by which other ranks address the window.
    pub(crate) wire: u64,
    /// Tells the ids of different endpoints apart.
    pub(super) issuer: u32,
}

/// Whether the target of an epoch takes part in it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Target {
    Active,
    Passive,
}

/// What a call waits for.
#[derive(Clone)]
pub(crate) enum Stall {
    /// For every member to enter the fence with this number.
    Fence(u64),
    /// For these targets to post.
    Posts(Vec<usize>),
    /// For these origins to complete.
    Completes(Vec<usize>),
    /// For this target's lock to be released.
    Lock(usize),
    /// For these members to make any call.
    Progress(Vec<usize>),
}

/// Whether other members may still access this rank's memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum PeerAccess {
    /// They may, until each has sent `Left` or has ended.
    #[default]
    Possible,
    /// They will not: all have passed the fence in `free`, or none has got the window.
    Over,
}

pub(crate) struct WindowState {
    id: WindowId,
    /// The communicator that the window was made from. The window has a hold on it.
    comm: CommId,
    rank: usize,
    members: Vec<Member>,
    domain: Domain,
    /// The targets that may have unsent or unconfirmed records.
    unflushed: Vec<usize>,
    /// The members whose `Flushed` may still be in this rank's send queue.
    unsent_flush_replies: Vec<usize>,
    /// The sum of the members' `open_ops`.
    open_ops: usize,
    /// How many frames the driver has taken and not yet put on the wire.
    frames_in_flight: usize,
    /// Why the window is broken. Then only `free` and local calls work.
    broken: Option<Error>,
    /// What the first call that failed was waiting for.
    stall: Option<Stall>,
    /// Whether a call has told the program that the window is broken.
    is_reported: bool,
    fence: Fence,
    pscw: Pscw,
    locks: HeldLocks,
    lock_queue: LockQueue,
    /// How often this rank has asked for an update lock.
    update_lock_requests: u32,
    fetched_words: FetchedWords,
    fetched_bytes: FetchedBytes,
    teardown: Teardown,
}

impl WindowState {
    pub(super) fn new(id: WindowId, comm: CommId, rank: usize, members: &[ProcessId]) -> Self {
        let size = members.len();
        Self {
            id,
            comm,
            rank,
            members: members.iter().copied().map(Member::new).collect(),
            domain: Domain::Software,
            unflushed: Vec::new(),
            unsent_flush_replies: Vec::new(),
            open_ops: 0,
            frames_in_flight: 0,
            broken: None,
            stall: None,
            is_reported: false,
            fence: Fence::new(rank, size),
            pscw: Pscw::new(size),
            locks: HeldLocks::new(size),
            lock_queue: LockQueue::new(size),
            update_lock_requests: 0,
            fetched_words: FetchedWords::default(),
            fetched_bytes: FetchedBytes::default(),
            teardown: Teardown::default(),
        }
    }

    #[inline(always)]
    pub(super) fn id(&self) -> WindowId {
        self.id
    }

    pub fn comm(&self) -> CommId {
        self.comm
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    #[inline(always)]
    pub(super) fn members(&self) -> &[Member] {
        &self.members
    }

    #[inline(always)]
    pub(super) fn members_mut(&mut self) -> &mut [Member] {
        &mut self.members
    }

    #[inline]
    pub fn domain(&self) -> Domain {
        self.domain
    }

    pub fn set_domain(&mut self, domain: Domain) {
        self.domain = domain;
    }

    /// A member's process, and that member's id for the window.
    pub fn address_of(&self, rank: usize) -> (ProcessId, u64) {
        (self.members[rank].process, self.members[rank].id)
    }

    #[inline]
    pub fn bytes_at(&self, rank: usize) -> usize {
        self.members[rank].len
    }

    /// A member's memory, if loads and stores reach it.
    #[inline]
    pub fn mapped(&self, rank: usize) -> Option<&Span> {
        self.members[rank].data.mapped.as_ref()
    }

    /// One of a member's lock words, if the CPU updates them.
    #[inline]
    pub fn cpu_word(&self, rank: usize, word: LockWord) -> Option<&AtomicU64> {
        let member = &self.members[rank];
        let memory = member.lock_words.mapped.as_ref().filter(|_| self.domain == Domain::Cpu)?;
        Some(memory.word(member.lock_words_offset + word as usize))
    }

    #[inline]
    pub fn link(&self, rank: usize) -> Option<LinkCaps> {
        self.members[rank].link
    }

    /// How many reads, writes and atomics have not completed.
    #[inline]
    pub fn open_ops(&self) -> usize {
        self.open_ops
    }

    #[inline]
    pub fn open_ops_at(&self, rank: usize) -> usize {
        self.members[rank].open_ops
    }

    /// Counts a read, a write or an atomic as open until its completion. Returns the target.
    #[inline]
    pub(super) fn on_op_started(&mut self, rank: usize) -> ProcessId {
        let member = &mut self.members[rank];
        member.open_ops += 1;
        self.open_ops += 1;
        member.process
    }

    /// Counts a frame as in flight until its completion.
    #[inline]
    pub(super) fn on_frame_posted(&mut self) {
        self.frames_in_flight += 1;
    }

    #[inline]
    pub(super) fn has_frames_in_flight(&self) -> bool {
        self.frames_in_flight > 0
    }

    /// Notes that a `Flushed` for a member has been queued. An origin cannot use its card on this
    /// rank until it has that answer, so in the card domain this rank's epoch does not end while
    /// the answer is still queued.
    pub(super) fn on_flush_answered(&mut self, rank: usize) {
        if self.domain == Domain::Card && self.unsent_flush_replies.last() != Some(&rank) {
            self.unsent_flush_replies.push(rank);
        }
    }

    /// Whether every frame that another rank counts on is on the wire.
    #[inline]
    pub(super) fn has_sent_all(&mut self, cx: &FrameContext) -> bool {
        self.unsent_flush_replies
            .retain(|&rank| cx.peers().has_queued_frames(self.members[rank].process));
        self.unsent_flush_replies.is_empty() && !self.has_frames_in_flight()
    }

    #[inline]
    pub fn records(&mut self, rank: usize) -> &mut Records {
        &mut self.members[rank].records
    }

    #[inline]
    pub fn fence(&mut self) -> &mut Fence {
        &mut self.fence
    }

    #[inline]
    pub fn pscw(&mut self) -> &mut Pscw {
        &mut self.pscw
    }

    #[inline]
    pub fn locks(&mut self) -> &mut HeldLocks {
        &mut self.locks
    }

    #[inline]
    pub(super) fn lock_queue(&mut self) -> &mut LockQueue {
        &mut self.lock_queue
    }

    #[inline]
    pub(super) fn teardown(&self) -> &Teardown {
        &self.teardown
    }

    pub(super) fn teardown_mut(&mut self) -> &mut Teardown {
        &mut self.teardown
    }

    #[inline]
    pub fn fetched_words(&mut self) -> &mut FetchedWords {
        &mut self.fetched_words
    }

    #[inline]
    pub fn fetched_bytes(&mut self) -> &mut FetchedBytes {
        &mut self.fetched_bytes
    }

    /// A mark for taking an update lock: a count above this rank's number plus one. The count lets
    /// a waiter tell a lock that changes hands from a lock that is stuck.
    #[inline]
    pub fn next_update_mark(&mut self) -> u64 {
        self.update_lock_requests = self.update_lock_requests.wrapping_add(1);
        u64::from(self.update_lock_requests) << 32 | (self.rank as u64 + 1)
    }

    /// The member that has made a mark.
    pub fn rank_of_mark(&self, mark: u64) -> Option<usize> {
        Some((mark as u32 as usize).wrapping_sub(1)).filter(|&rank| rank < self.size())
    }

    /// Makes the next flush of a target wait until the target has handled all that was sent so far.
    #[inline]
    pub(super) fn mark_unflushed(&mut self, rank: usize) {
        let member = &mut self.members[rank];
        member.records.count_one();
        if !std::mem::replace(&mut member.is_unflushed, true) {
            self.unflushed.push(rank);
        }
    }

    #[inline]
    pub fn unflushed(&self) -> &[usize] {
        &self.unflushed
    }

    #[inline]
    pub fn pop_unflushed(&mut self) -> Option<usize> {
        self.unflushed.pop().inspect(|&rank| self.members[rank].is_unflushed = false)
    }

    /// Whether peers can still reach this rank's memory.
    #[inline]
    pub(super) fn is_reachable(&self) -> bool {
        !self.teardown.has_begun_revoking()
    }

    /// Whether this rank holds a lock or has started an epoch. Other ranks may wait for its end.
    #[inline]
    pub fn has_access_epoch(&self) -> bool {
        self.locks.holds_any() || self.pscw.is_started()
    }
}

/// Checks of the caller's arguments, and of the order of its calls.
impl WindowState {
    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        let size = self.size();
        if rank < size {
            return Ok(());
        }
        Err(Error::invalid(format!("there is no rank {rank} in a window of {size}")))
    }

    /// Checks that an open epoch reaches this range of a target.
    #[inline]
    pub fn check_access(&mut self, rank: usize, offset: usize, len: usize) -> Result<Target> {
        self.check_rank(rank)?;
        check_range(offset, len, self.members[rank].len)?;
        let (is_open, target) = if self.locks.holds_any() {
            (self.locks.holds(rank), Target::Passive)
        } else if self.pscw.is_started() {
            (self.pscw.is_target(rank), Target::Active)
        } else {
            (self.fence.use_epoch(), Target::Active)
        };
        if !is_open {
            let advice = "lock it, start an epoch with it, or fence";
            return Err(Error::invalid(format!("no open epoch reaches rank {rank}; {advice}")));
        }
        Ok(target)
    }

    #[inline]
    pub fn check_may_fence(&self) -> Result<()> {
        if self.has_access_epoch() || self.pscw.is_exposed() {
            return Err(Error::invalid("a lock, or an epoch by post or start, is still open"));
        }
        Ok(())
    }

    /// Checks the ranks of a post or a start, and returns them sorted.
    pub fn check_pscw_group(&self, ranks: &[usize]) -> Result<Vec<usize>> {
        self.fence.check_unused()?;
        ranks.iter().try_for_each(|&rank| self.check_rank(rank))?;
        let mut ranks = ranks.to_vec();
        ranks.sort_unstable();
        match ranks.windows(2).find(|pair| pair[0] == pair[1]) {
            Some(pair) => Err(Error::invalid(format!("rank {} is named twice", pair[0]))),
            None => Ok(ranks),
        }
    }

    pub fn check_may_lock(&self, rank: usize) -> Result<()> {
        self.check_rank(rank)?;
        if self.pscw.is_started() {
            return Err(Error::invalid("an epoch by start is still open"));
        }
        self.fence.check_unused()?;
        if self.locks.holds(rank) {
            return Err(Error::invalid(format!("rank {rank} is locked already")));
        }
        Ok(())
    }

    /// Checks that a target is locked, or with `None` that any target is.
    pub fn check_locked(&self, rank: Option<usize>) -> Result<()> {
        match rank {
            Some(rank) if !self.locks.holds(rank) => {
                self.check_rank(rank)?;
                Err(Error::invalid(format!("rank {rank} has not been locked")))
            }
            None if !self.locks.holds_any() => Err(Error::invalid("no lock is held")),
            _ => Ok(()),
        }
    }
}

/// Failures and completions.
impl WindowState {
    /// Why the window is broken, if it is.
    #[inline(always)]
    pub fn error(&self) -> Option<&Error> {
        self.broken.as_ref()
    }

    #[inline(always)]
    pub fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    #[inline(always)]
    pub fn check_unbroken(&self) -> Result<()> {
        match &self.broken {
            None => Ok(()),
            Some(error) => Err(error.clone()),
        }
    }

    /// Breaks the window for good, and returns the first cause, which stays.
    #[cold]
    pub fn fail(&mut self, error: Error) -> &Error {
        self.broken.get_or_insert(error)
    }

    /// Breaks the window because this rank cannot end its epoch.
    pub fn abandon(&mut self) {
        self.fail(Error::new(ErrorKind::Abandoned, "the window was given up with an epoch open"));
    }

    /// Records that a call has told the program that the window is broken.
    pub(super) fn mark_reported(&mut self) {
        self.is_reported = true;
    }

    pub(super) fn is_reported(&self) -> bool {
        self.is_reported
    }

    /// Records what the failing call was waiting for. An outer wait knows more than the inner wait
    /// that failed, so the last record of the call stays.
    #[cold]
    pub fn record_stall(&mut self, stall: Stall) {
        if self.is_broken() && !self.is_reported {
            self.stall = Some(stall);
        }
    }

    /// What the failed call was waiting for. If none has failed, this is the open exposure, or else
    /// the latest fence.
    pub fn stall(&self) -> Stall {
        let origins = (0..self.size()).filter(|&rank| self.pscw.awaits_complete_from(rank));
        match (self.stall.clone(), Vec::from_iter(origins)) {
            (Some(Stall::Posts(mut targets)), _) => {
                targets.retain(|&rank| !self.pscw.owes_complete_to(rank));
                Stall::Posts(targets)
            }
            (Some(stall), _) => stall,
            (None, origins) if origins.is_empty() => Stall::Fence(self.fence.entered()),
            (None, origins) => Stall::Completes(origins),
        }
    }

    /// Whether a member's process has ended, and is the cause to report. A member that closed after
    /// it saw another fail is not the cause, and the report of that other failure is on its way.
    #[inline]
    fn is_lost(&self, cx: &FrameContext, rank: usize) -> bool {
        let member = &self.members[rank];
        cx.peers().failure(member.process).is_some_and(|failure| {
            failure.cause() != Cause::Departed || member.left != Some(Reason::Failure)
        })
    }

    /// Breaks the window if a member is lost.
    #[cold]
    pub(super) fn fail_if_lost(&mut self, cx: &mut FrameContext, rank: usize) {
        if self.is_lost(cx, rank) {
            self.fail_if_ended(cx, rank);
        }
    }

    /// Breaks the window if a member's process has ended, for whatever reason.
    #[cold]
    fn fail_if_ended(&mut self, cx: &mut FrameContext, rank: usize) {
        let process = self.members[rank].process;
        let (None, Some(failure)) = (&self.broken, cx.peers().failure(process)) else {
            return;
        };
        self.fail(Error::of_failure(failure).with_peer(rank));
        if matches!(failure.cause(), Cause::Departed | Cause::Vanished) {
            cx.report_missed(process);
        }
    }

    /// Breaks the window if its communicator is revoked or has lost a member.
    pub(super) fn check_communicator(&mut self, cx: &mut FrameContext) {
        let comm = &cx.comms()[self.comm];
        let failed = comm.failed().iter().map(|&rank| rank as usize);
        if comm.is_revoked() {
            self.broken = Some(Error::revoked());
        } else if let Some(rank) = failed.min_by_key(|&rank| !self.is_lost(cx, rank)) {
            self.fail_if_ended(cx, rank);
        }
    }

    pub(super) fn on_process_ended(&mut self, cx: &mut FrameContext, process: ProcessId) {
        let awaited = |member: &Member| member.has_failed_op && member.process == process;
        if let Some(rank) = self.members.iter().position(awaited) {
            self.fail_if_lost(cx, rank);
        }
    }

    /// Whether a failed operation must be withheld until the window breaks, so that the caller gets
    /// the true cause. A link can end before its last frames are read, and a member denies access
    /// only after it has closed or left a broken window. In both cases the cause is still to come.
    #[inline]
    pub(super) fn awaits_cause(
        &mut self,
        cx: &FrameContext,
        purpose: Purpose,
        outcome: &Result<u64>,
    ) -> bool {
        let (Purpose::Copy { rank, .. } | Purpose::Atomic { rank, .. }, Err(error)) =
            (purpose, outcome)
        else {
            return false;
        };
        let awaits = matches!(error.kind(), ErrorKind::Denied | ErrorKind::RankFailed)
            && rank != self.rank
            && !self.is_broken()
            && !self.is_lost(cx, rank);
        self.members[rank].has_failed_op |= awaits;
        awaits
    }

    pub(super) fn on_completion(
        &mut self,
        cx: &mut FrameContext,
        purpose: Purpose,
        outcome: Result<u64>,
    ) {
        let rank = match purpose {
            // A frame is lost only with its link, and that failure has an event of its own.
            Purpose::Frame => return self.frames_in_flight -= 1,
            Purpose::Revoke => return self.teardown.on_key_revoked(),
            Purpose::Copy { rank, .. } | Purpose::Atomic { rank, .. } => rank,
        };
        self.open_ops -= 1;
        self.members[rank].open_ops -= 1;
        let outcome = outcome.map_err(|error| self.on_op_failed(cx, rank, purpose, error));
        if let Purpose::Copy { request, bytes, is_put, .. } = purpose {
            let outcome = outcome.map(|_| Status::new(rank as u32, 0, bytes));
            let operation = if is_put { "put" } else { "get" };
            cx.finish(request, outcome.map_err(|error| error.during(operation)));
        } else if let Purpose::Atomic { index, .. } = purpose {
            self.fetched_words.on_word(index, outcome.unwrap_or(0));
        }
    }

    /// Breaks the window, unless the caller has cancelled the operation. Returns the error to report.
    #[cold]
    fn on_op_failed(
        &mut self,
        cx: &mut FrameContext,
        rank: usize,
        purpose: Purpose,
        error: Error,
    ) -> Error {
        if !self.is_broken() && error.kind() == ErrorKind::Cancelled {
            if !matches!(purpose, Purpose::Copy { is_put: true, .. }) {
                return error.without_delivery();
            }
            if error.delivery().is_some() {
                return error;
            }
            // The part of the put that was sent must not land after its epoch.
            self.mark_unflushed(rank);
            return cancelled_too_late();
        }
        self.fail_if_ended(cx, rank);
        self.fail(error).clone()
    }
}
