//! Makes a collective that fails on one rank fail on all of them.
//!
//! Every rank hears of deaths and revokes by itself. Three frames cover the other failures:
//!
//! - *Given up*: the sender's collectives fail from this one on. It goes to all members, since any
//!   of them may come to wait for the sender.
//! - *Shown*: the sender has stalled in this call, or has refused it. The receiver compares the
//!   call with its own, now or when it gets there.
//! - *Passed* answers a shown call that is too old to compare, or that will never be made.

use std::time::{Duration, Instant};

use tautline_core::{
    CommId, Communicator, ControlFrame, Error, ErrorKind, FrameContext, FrameHeader, ProcessId,
    ServiceContext, Violation, split,
};
use tautline_driver::Cause;

use super::call::Subset;
use super::kind::REFUSED;
use super::mismatch::{History, Reason, ShownCall, Turn, disagreement};
use super::plan::Plan;
use super::task::{SERVICE, Task};

const GIVEN_UP: u8 = 32;
const SHOWN: u8 = 34;
const PASSED: u8 = 35;

/// A peer that drops a message has usually heard of a death. A task waits this long to hear of the
/// death too, and then concludes that the peer has skipped the collective.
const DROP_GRACE: Duration = Duration::from_secs(5);

/// A peer may leave, or free the communicator, because its collective has failed. A task waits this
/// long to hear of that failure, and then blames the peer.
const DEPARTURE_GRACE: Duration = Duration::from_millis(250);

/// The frames of this protocol.
#[derive(Clone, Copy)]
pub(super) enum Frame {
    GivenUp(GivenUp),
    Shown(ShownCall),
    Passed { sequence: u64, is_freed: bool },
}

/// A collective that a rank has given up.
#[derive(Clone, Copy)]
pub(super) struct GivenUp {
    pub sequence: u64,
    pub rank: u32,
    reason: Reason,
}

impl Frame {
    pub fn parse(header: FrameHeader, payload: &[u8]) -> Result<Self, Violation> {
        let (rank, sequence, flag) = (header.source, header.argument, header.detail != 0);
        Ok(match header.kind {
            GIVEN_UP => {
                let reasons = [Reason::GaveUp, Reason::Mismatch, Reason::Refused];
                let reason = reasons.get(usize::from(header.detail));
                let &reason = reason.ok_or("it gave a collective up for an unknown reason")?;
                Self::GivenUp(GivenUp { sequence, rank, reason })
            }
            SHOWN => {
                Self::Shown(ShownCall { rank, sequence, hash: split(payload)?.0, is_refusal: flag })
            }
            PASSED => Self::Passed { sequence, is_freed: flag },
            _ => return Err("it sent a frame with an unknown Kind"),
        })
    }

    pub fn send(self, cx: &mut FrameContext, to: ProcessId, context: u64) {
        let (kind, source, sequence, detail) = match self {
            Self::GivenUp(it) => (GIVEN_UP, it.rank, it.sequence, it.reason as u8),
            Self::Shown(it) => (SHOWN, it.rank, it.sequence, it.is_refusal.into()),
            Self::Passed { sequence, is_freed } => (PASSED, 0, sequence, is_freed.into()),
        };
        let header = FrameHeader { source, detail, ..FrameHeader::new(kind, context, sequence) };
        let frame = match self {
            Self::Shown(it) => ControlFrame::with_payload(header, &it.hash.to_le_bytes()),
            _ => ControlFrame::new(header),
        };
        // This rank's departure fails the collective anyway, so closing may drop the frame.
        cx.queue(to, frame.expendable());
    }

    fn send_to_all(self, cx: &mut FrameContext, comm: CommId) {
        let (members, me) = (cx.comms()[comm].members().clone(), cx.peers().me());
        for &member in members.iter().filter(|&&member| member != me) {
            self.send(cx, member, comm.context());
        }
    }
}

/// Shows a task's call to the peers that it waits for, if it has not moved since the last check.
/// The call is shown once for each step.
pub(super) fn check_stall(cx: &mut FrameContext, task: &mut Task) {
    if task.on_stall_check()
        && let Some(Turn { sequence, hash, .. }) = task.turn()
    {
        let rank = cx.comms()[task.comm()].rank();
        let frame = Frame::Shown(ShownCall { rank, sequence, hash, is_refusal: false });
        for peer in task.awaited_peers(cx) {
            frame.send(cx, peer, task.comm().context());
        }
    }
}

/// One communicator's collectives at this rank, and the point from which they fail.
#[derive(Default)]
pub(super) struct CallLog {
    /// Whether all members are on this host, once a call has needed to know.
    one_host: Option<bool>,
    history: History,
    /// The earliest collective that any rank is known to have given up.
    given_up: Option<GivenUp>,
    /// The error of a transfer that has met a failed rank. A bad completion can bring it before
    /// the communicator lists that rank, and no later call may start in between.
    met_failure: Option<Error>,
    /// The sequence number after this rank's latest refusal.
    after_refusal: Option<u64>,
    last_subset: Option<(u64, u64, Box<[u32]>)>,
}

impl CallLog {
    /// Whether all members are on this host. Only the first call has to `find_out`.
    #[inline]
    pub fn is_on_one_host(&mut self, find_out: impl FnOnce() -> bool) -> bool {
        *self.one_host.get_or_insert_with(find_out)
    }

    pub fn next_sequence(&self) -> u64 {
        self.history.next_sequence()
    }

    pub fn given_up(&self) -> Option<GivenUp> {
        self.given_up
    }

    /// Whether this rank's next call and all later ones must fail.
    pub fn fails_all_later(&self) -> bool {
        self.given_up.is_some_and(|it| it.sequence <= self.next_sequence())
    }

    /// The latest call among a subset: the sequence number that was next, its tag and its ranks.
    pub fn last_subset(&self) -> Option<(u64, u64, &[u32])> {
        let (sequence, tag, ranks) = self.last_subset.as_ref()?;
        Some((*sequence, *tag, ranks))
    }

    /// Records a call of all members.
    #[inline(always)]
    pub fn take_turn(&mut self, cx: &mut FrameContext, comm: CommId, plan: &Plan) -> Turn {
        let turn = self.history.add(plan.signature, plan.lengths);
        if self.history.has_early() {
            self.compare_early(cx, comm, turn.sequence);
        }
        turn
    }

    #[cold]
    pub fn add_subset_call(&mut self, subset: &Subset) -> Turn {
        self.last_subset = Some((self.history.next_sequence(), subset.tag, subset.ranks.clone()));
        Turn::of_subset(subset.tag, &subset.ranks)
    }

    /// Uses up the turn of a call that this rank has refused, so that its next call cannot take the
    /// place. If all members refuse the call, later ones work. Otherwise they all fail.
    pub fn skip_turn(&mut self, cx: &mut FrameContext, comm: CommId) {
        let Turn { sequence, hash, .. } = self.history.add(REFUSED, 0);
        // Only the first refusal of a run is shown, or frames would pile up. A member that has made
        // a later call of the run finds out when it stalls, or in its next call.
        let continues_run = self.after_refusal.replace(sequence + 1) == Some(sequence);
        if self.can_succeed(cx, comm, sequence) && !continues_run {
            let shown =
                ShownCall { rank: cx.comms()[comm].rank(), sequence, hash, is_refusal: true };
            Frame::Shown(shown).send_to_all(cx, comm);
        }
        self.compare_early(cx, comm, sequence);
    }

    #[cold]
    fn compare_early(&mut self, cx: &mut FrameContext, comm: CommId, sequence: u64) {
        if let Some(reason) = self.history.compare_early()
            && self.can_succeed(cx, comm, sequence)
        {
            self.fail_from(cx, comm, sequence, reason);
        }
    }

    /// Whether nothing is known to fail this call. Calls are compared only then, since after a
    /// failure the ranks have good reason to make different ones.
    fn can_succeed(&self, cx: &FrameContext, comm: CommId, sequence: u64) -> bool {
        let context = &cx.comms()[comm];
        let is_given_up = self.given_up.is_some_and(|it| it.sequence <= sequence);
        !is_given_up && self.knows_no_fault(context)
    }

    #[inline(always)]
    fn knows_no_fault(&self, comm: &Communicator) -> bool {
        !comm.is_revoked() && comm.failed().is_empty() && self.met_failure.is_none()
    }

    /// Fails the collectives from `sequence` on, at every rank.
    #[cold]
    pub fn fail_from(
        &mut self,
        cx: &mut FrameContext,
        comm: CommId,
        sequence: u64,
        reason: Reason,
    ) {
        let given_up = GivenUp { sequence, rank: cx.comms()[comm].rank(), reason };
        if self.given_up.is_none_or(|known| sequence < known.sequence) {
            Frame::GivenUp(given_up).send_to_all(cx, comm);
        }
        self.on_given_up(cx, given_up);
    }

    pub fn on_given_up(&mut self, cx: &mut FrameContext, given_up: GivenUp) {
        if self.given_up.is_none_or(|known| given_up.sequence < known.sequence) {
            self.given_up = Some(given_up);
        }
        cx.schedule(SERVICE);
    }

    /// Compares a member's call with this rank's own. `open` is that call's task, if it still runs.
    pub fn on_shown(
        &mut self,
        cx: &mut FrameContext,
        comm: CommId,
        shown: ShownCall,
        open: Option<&Task>,
    ) {
        let (context, sequence) = (&cx.comms()[comm], shown.sequence);
        let (member, is_freed) = (context.members()[shown.rank as usize], context.is_freed());
        if !self.can_succeed(cx, comm, sequence) {
            return;
        }
        let is_early = sequence >= self.history.next_sequence();
        if is_early && !is_freed {
            return self.history.keep_early(shown);
        }
        let own_hash = self.history.hash_at(sequence).or_else(|| Some(open?.turn()?.hash));
        match own_hash.map(|own| shown.conflict_with(own)) {
            Some(Some(reason)) => self.fail_from(cx, comm, sequence, reason),
            Some(None) => {}
            None => Frame::Passed { sequence, is_freed: is_early }.send(cx, member, comm.context()),
        }
    }

    /// Member `from` will match nothing more of a task's call. All that it sent for the call has
    /// arrived before this frame.
    pub fn on_passed(
        &mut self,
        cx: &mut FrameContext,
        task: &mut Task,
        from: ProcessId,
        is_freed: bool,
    ) {
        if task.has_failed() || !task.awaits_match_by(cx, from) {
            return;
        }
        match self.known_failure(cx, task) {
            None if is_freed => task.note_peer_freed(),
            known => self.blame(cx, task, known.unwrap_or_else(disagreement)),
        }
        cx.schedule(SERVICE);
    }

    /// Answers the members that wait in a call which this rank, having freed the communicator, will
    /// never make.
    pub fn on_freed(&mut self, cx: &mut FrameContext, comm: CommId) {
        for ShownCall { rank, sequence, .. } in self.history.take_early() {
            if self.can_succeed(cx, comm, sequence) {
                let member = cx.comms()[comm].members()[rank as usize];
                Frame::Passed { sequence, is_freed: true }.send(cx, member, comm.context());
            }
        }
    }

    /// Why a task must fail, by what all members know or soon will.
    #[inline(always)]
    pub fn known_failure(&self, cx: &FrameContext, task: &Task) -> Option<Error> {
        let all_is_well = self.knows_no_fault(&cx.comms()[task.comm()]) && self.given_up.is_none();
        if all_is_well { None } else { self.find_failure(cx, task) }
    }

    #[cold]
    fn find_failure(&self, cx: &FrameContext, task: &Task) -> Option<Error> {
        let context = &cx.comms()[task.comm()];
        if context.is_revoked() {
            return Some(Error::revoked());
        }
        if let Some(&rank) = context.failed().iter().find(|&&rank| task.includes(rank)) {
            let error = match cx.peers().failure(context.members()[rank as usize]) {
                Some(failure) => Error::of_failure(failure),
                None => Error::new(ErrorKind::RankFailed, "it has failed"),
            };
            return Some(error.with_rank(rank as usize));
        }
        let is_needed = |error: &&Error| error.rank().is_some_and(|it| task.includes(it as u32));
        if let Some(error) = self.met_failure.as_ref().filter(is_needed) {
            return Some(error.clone());
        }
        let GivenUp { sequence, rank, reason } = self.given_up?;
        if task.turn().is_some_and(|turn| turn.sequence < sequence) {
            return None;
        }
        let what = match reason {
            Reason::Mismatch => return Some(disagreement()),
            Reason::Refused => "a rank has refused a collective that another has entered".into(),
            Reason::GaveUp => {
                format!("rank {rank} has given a collective up, perhaps after waiting for another")
            }
        };
        let why = format!("{what}, so this communicator can run no more");
        Some(Error::new(ErrorKind::Abandoned, why))
    }

    /// Fails a task that waits, if it must fail by now.
    pub fn review(&mut self, cx: &mut FrameContext, task: &mut Task, now: Instant) {
        if let Some(error) = self.known_failure(cx, task) {
            task.fail(cx, error);
        } else if task.take_peer_freed() {
            let error = Error::new(ErrorKind::Abandoned, "a member has freed the communicator");
            task.suspend(now + DEPARTURE_GRACE, error);
        } else if let Some(error) = task.overdue_error(now) {
            // A member that found a mismatch in a later call had good reason to leave.
            let calls_differ = self.given_up.is_some_and(|it| it.reason == Reason::Mismatch);
            self.blame(cx, task, if calls_differ { disagreement() } else { error.clone() });
        }
    }

    /// Fails a task whose transfer has failed, or suspends it if the true cause may be on its way.
    #[cold]
    pub fn on_transfer_failed(&mut self, cx: &mut ServiceContext, task: &mut Task, error: Error) {
        if task.has_failed() {
            return;
        }
        if let Some(known) = self.known_failure(cx, task) {
            return task.fail(cx, known);
        }
        let grace = match error.kind() {
            ErrorKind::Abandoned => DROP_GRACE,
            // With two ranks, no third one can be the cause.
            _ if has_left(&error) && cx.comms()[task.comm()].members().len() > 2 => DEPARTURE_GRACE,
            _ => return self.blame(cx, task, error),
        };
        task.suspend(cx.now() + grace, error);
        cx.schedule(SERVICE);
    }

    /// Fails a task with the error of a transfer, and makes sure that the other ranks hear of it.
    #[cold]
    fn blame(&mut self, cx: &mut FrameContext, task: &mut Task, error: Error) {
        if let Some(rank) = error.rank().filter(|_| has_left(&error)) {
            let member = cx.comms()[task.comm()].members()[rank];
            cx.report_missed(member);
        }
        if error.kind() == ErrorKind::RankFailed && !has_left(&error) {
            self.met_failure.get_or_insert_with(|| error.clone());
        }
        match error.kind() {
            ErrorKind::RankFailed | ErrorKind::Revoked => task.fail(cx, error),
            _ => self.give_up(cx, task, error),
        }
    }

    /// Fails a task for a reason that only this rank knows. Its call and all later ones then fail
    /// at every rank.
    #[cold]
    pub fn give_up(&mut self, cx: &mut FrameContext, task: &mut Task, error: Error) {
        if task.has_failed() {
            return;
        }
        let is_mismatch = error.kind() == ErrorKind::Mismatch;
        let reason = if is_mismatch { Reason::Mismatch } else { Reason::GaveUp };
        task.fail(cx, error);
        let sequence = task.turn().map_or(self.history.next_sequence(), |turn| turn.sequence);
        self.fail_from(cx, task.comm(), sequence, reason);
    }
}

fn has_left(error: &Error) -> bool {
    matches!(error.cause(), Some(Cause::Departed | Cause::Vanished))
}
