//! Redirecting communicators, whose members are whichever processes hold certain ranks of the job.
//! Their sends outlive their receiver, and are repeated to its replacement.
//!
//! The core parks such a send when it starts, and again when its receiver dies. This file says
//! when and where it goes. Nothing is copied: the send is synchronous, so its data stays in the
//! sender's buffer until some incarnation of the receiver has answered.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tautline_core::{
    CommId, Error, FrameContext, Members, ProcessId, Request, RequestId, Result, ServiceContext,
    ServiceEvent, is_replaceable,
};
use tautline_driver::Failure;

use super::frames::SERVICE;

/// One communicator.
struct Redirect {
    /// The job rank of each member.
    job_ranks: Vec<u32>,
    /// How long a send waits for a replacement of its receiver.
    patience: Duration,
    /// By the receiver's rank, in matching order. They may have ended since.
    sends: BTreeMap<usize, VecDeque<RequestId>>,
    /// The ranks to which all sends stay parked.
    holds: BTreeMap<usize, Hold>,
}

struct Hold {
    /// The process that the sends had gone to, which may have been forgotten since.
    lost: ProcessId,
    since: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct Redirects {
    comms: FxHashMap<CommId, Redirect>,
    alarm: Option<Instant>,
}

impl Redirects {
    /// Makes a redirecting communicator of the present holders of `job_ranks`.
    pub fn create(
        &mut self,
        cx: &mut FrameContext,
        name: u16,
        job_ranks: Vec<u32>,
        patience: Duration,
    ) -> Result<CommId> {
        let membership = cx.detector().membership();
        if !job_ranks.contains(&membership.me().rank) {
            return Err(Error::invalid("this rank is not among them"));
        }
        if BTreeSet::from_iter(&job_ranks).len() < job_ranks.len() {
            return Err(Error::invalid("a rank is named twice"));
        }
        let holders = job_ranks.iter().map(|&rank| membership.holder(rank).process);
        let members = Arc::new(Members::new(Vec::from_iter(holders)));
        let comm = cx.add_redirecting_comm(name, members)?;
        let (sends, holds) = Default::default();
        self.comms.insert(comm, Redirect { job_ranks, patience, sends, holds });
        Ok(comm)
    }

    pub fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        match event {
            ServiceEvent::SendParked { id, is_new } => self.on_parked(cx, id, is_new),
            ServiceEvent::Replaced(rank) => self.on_replaced(cx, rank),
            ServiceEvent::Destroyed(comm) => _ = self.comms.remove(&comm),
            ServiceEvent::Ended(_) | ServiceEvent::Alarm(_) if !self.comms.is_empty() => {
                cx.schedule(SERVICE);
            }
            _ => {}
        }
    }

    /// Puts the new holder of a job rank into every communicator that has that rank.
    fn on_replaced(&mut self, cx: &mut FrameContext, job_rank: u32) {
        let holder = cx.detector().membership().holder(job_rank).process;
        for (&comm, Redirect { job_ranks, sends, holds, .. }) in &mut self.comms {
            // The event of a communicator's destruction may still be pending.
            if let Some(rank) = job_ranks.iter().position(|&it| it == job_rank)
                && let Some(lost) = cx.comms().get(comm).map(|it| it.members()[rank])
                && lost != holder
            {
                cx.replace_member(comm, rank as u32, holder);
                // New sends stay parked, so that they do not overtake sends to the predecessor
                // which have yet to fail.
                if sends.contains_key(&rank) {
                    holds.entry(rank).or_insert(Hold { lost, since: None });
                    cx.schedule(SERVICE);
                }
            }
        }
    }

    fn on_parked(&mut self, cx: &mut FrameContext, id: RequestId, is_new: bool) {
        cx.schedule(SERVICE);
        let Some(request) = cx.requests().get(id) else { return };
        let (Some((send, ..)), Some(to)) = (cx.describe_send(request), request.partner()) else {
            return;
        };
        let Some(Redirect { sends, holds, .. }) = self.comms.get_mut(&send.comm) else { return };
        if is_new {
            let sends = sends.entry(send.to).or_default();
            // Drop the sends that have ended when the queue is full, so that they do not pile up.
            if sends.len() == sends.capacity() {
                sends.retain(|&id| is_send(cx, id));
                sends.reserve(sends.len());
            }
            sends.push_back(id);
            let has_died = cx.peers().failure(to).is_some_and(|it| is_replaceable(it.cause()));
            if !has_died && !holds.contains_key(&send.to) {
                return cx.resend(id, to);
            }
        }
        holds.entry(send.to).or_insert(Hold { lost: to, since: None });
    }

    /// Repeats the parked sends whose rank has a new holder, and fails those that are out of time.
    pub fn advance(&mut self, cx: &mut ServiceContext) {
        self.alarm = None;
        for (&comm, Redirect { patience, sends, holds, .. }) in &mut self.comms {
            // The event of a communicator's destruction may still be on its way.
            let Some(members) = cx.comms().get(comm).map(|it| it.members().clone()) else {
                continue;
            };
            holds.retain(|&rank, hold| {
                let (member, sends) = (members[rank], sends.entry(rank).or_default());
                let Some(failure) = cx.peers().failure(member) else {
                    return member == hold.lost || !repeat(cx, sends, member);
                };
                let (now, since) = (cx.now(), &mut hold.since);
                let due = since.get_or_insert(now).checked_add(*patience);
                if is_replaceable(failure.cause()) && due.is_none_or(|due| now < due) {
                    self.alarm = self.alarm.into_iter().chain(due).min();
                    return true;
                }
                let why = format!("{}, and no replacement has come", failure.detail());
                let error = Error::of_failure(&Failure::new(failure.cause(), why));
                sends.drain(..).for_each(|id| cx.abort(id, &error));
                true
            });
        }
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.alarm
    }
}

fn is_send(cx: &FrameContext, id: RequestId) -> bool {
    cx.requests().get(id).and_then(Request::delivery).is_some()
}

/// Sends all of a rank's messages again in order, unless one is still bound to the old link.
fn repeat(cx: &mut FrameContext, sends: &mut VecDeque<RequestId>, to: ProcessId) -> bool {
    sends.retain(|&id| is_send(cx, id));
    let are_free =
        sends.iter().all(|&id| cx.requests().get(id).is_some_and(Request::can_be_resent));
    if are_free {
        sends.iter().for_each(|&id| cx.resend(id, to));
    }
    are_free
}
