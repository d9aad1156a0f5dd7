//! Sends that outlive their receiver, and are repeated to its replacement.
//!
//! Nothing is copied: such a send is synchronous, so its data stays in the sender's buffer until
//! some incarnation has acknowledged the match.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use tautline_driver::Failure;
use tautline_driver::internal::heap::Exhausted;

use super::receive;
use super::send::{self, Mode, Phase};
use crate::Cause;
use crate::error::{Delivery, Error};
use crate::protocol::Family;
use crate::state::{CommId, Core, ProcessId, RequestId, State};
use crate::wire::Channel;

/// A communicator's redirect policy, and the sends under it.
pub(crate) struct Redirect {
    patience: Duration,
    /// By the receiver's rank, in matching order. They may have ended since.
    sends: BTreeMap<u32, VecDeque<RequestId>>,
    holds: BTreeMap<u32, Hold>,
}

/// While a rank has one, all sends to it are parked.
struct Hold {
    /// The process that they had gone to, which may have been forgotten since.
    lost: ProcessId,
    since: Option<Instant>,
}

impl Redirect {
    pub fn new(patience: Duration) -> Self {
        Self { patience, sends: BTreeMap::new(), holds: BTreeMap::new() }
    }
}

/// Whether a process that ended like this may get a replacement.
fn is_replaceable(cause: Cause) -> bool {
    !matches!(cause, Cause::Departed | Cause::LocalFault)
}

/// Makes sure that [`enlist`] takes no memory.
pub(super) fn make_room(core: &mut Core, comm: CommId, to_rank: u32) -> Result<(), Exhausted> {
    let policy = core.contexts[comm].redirect.as_mut();
    let sends = policy.and_then(|policy| policy.sends.get_mut(&to_rank));
    sends.map_or(Ok(()), |sends| send::make_room(sends, &mut core.requests))
}

/// Takes a new send under the policy, and says whether it has been parked.
pub(super) fn enlist(core: &mut Core, comm: CommId, id: RequestId) -> bool {
    let (Some(send), Some(policy)) = (core.requests.send(id), &mut core.contexts[comm].redirect)
    else {
        return false;
    };
    send.mode = Mode::Synchronous;
    let is_held = policy.holds.contains_key(&send.to_rank);
    let cause = core.processes[send.to].failure.as_ref().map(Failure::cause);
    policy.sends.entry(send.to_rank).or_default().push_back(id);
    (is_held || cause.is_some_and(is_replaceable)) && park(core, id)
}

/// Parks a send that has met `error`, if the policy applies to both.
pub(super) fn rescue(core: &mut Core, id: RequestId, error: &Error) -> bool {
    let is_wanted = core.requests.send(id).is_some_and(|send| !send.is_withdrawn());
    is_wanted && error.cause().is_some_and(is_replaceable) && park(core, id)
}

fn park(core: &mut Core, id: RequestId) -> bool {
    let Some(comm) = core.requests.get(id).map(|request| request.comm) else { return false };
    let context = &mut core.contexts[comm];
    let (Some(send), Some(policy), false) =
        (core.requests.send(id), &mut context.redirect, context.revoked)
    else {
        return false;
    };
    if send.delivery() == Delivery::Possibly {
        send.mode = Mode::Repeated;
    }
    let in_driver = match &send.phase {
        Phase::Offered(offered) => {
            core.to_unlend.extend(offered.key.map(|key| (id, key)));
            offered.key.is_some()
        }
        Phase::Flushing | Phase::Parked { in_driver: true } => true,
        Phase::Queued | Phase::Streaming(_) | Phase::Parked { .. } => false,
    };
    send.phase = Phase::Parked { in_driver };
    policy.holds.entry(send.to_rank).or_insert(Hold { lost: send.to, since: None });
    core.schedule(Family::Fault);
    true
}

/// Keeps new sends to a replacement from overtaking those that its predecessor may yet fail.
pub(crate) fn hold_if_used(core: &mut Core, comm: CommId, rank: u32, lost: ProcessId) {
    if let Some(policy) = &mut core.contexts[comm].redirect
        && policy.sends.contains_key(&rank)
    {
        policy.holds.entry(rank).or_insert(Hold { lost, since: None });
    }
}

/// Shows `visit` the other side of each request and unexpected message under the policy. Unlike in
/// any other communicator of the job, that may be a member no longer.
pub(crate) fn visit_partners(core: &mut Core, mut visit: impl FnMut(ProcessId)) {
    for comm in core.contexts.ids() {
        let context = &mut core.contexts[comm];
        if context.redirect.is_some() {
            context.matcher(Channel::User).messages().for_each(|message| visit(message.from));
        }
    }
    let partners = core.requests.unfinished().filter_map(|(_, request)| match &request.state {
        _ if core.contexts[request.comm].redirect.is_none() => None,
        State::Send(send) => Some(send.to),
        State::Receive(receive) => match &receive.phase {
            receive::Phase::Claimed(_, message) => Some(message.from),
            _ => receive.needs(),
        },
        _ => None,
    });
    partners.for_each(visit);
}

/// Repeats or fails the parked sends for which it is time, and says when to call again.
pub(crate) fn advance(core: &mut Core, comm: CommId, now: Instant) -> Option<Instant> {
    let mut policy = core.contexts[comm].redirect.take()?;
    let mut next = None;
    policy.holds.retain(|&rank, hold| {
        let (member, sends) =
            (core.contexts[comm].members[rank as usize], policy.sends.entry(rank).or_default());
        let Some(failure) = core.processes[member].failure.clone() else {
            return member == hold.lost || !repeat(core, sends, member);
        };
        match hold.since.get_or_insert(now).checked_add(policy.patience) {
            due if is_replaceable(failure.cause()) && due.is_none_or(|due| now < due) => {
                next = next.into_iter().chain(due).min();
            }
            _ => {
                let why = format!("{}, and no replacement has come", failure.detail());
                let error = Error::of_failure(&Failure::new(failure.cause(), why));
                sends.drain(..).for_each(|id| send::abort(core, id, &error));
            }
        }
        true
    });
    core.contexts[comm].redirect = Some(policy);
    next
}

/// Queues all sends again, in order, unless one is still bound to the old link.
fn repeat(core: &mut Core, sends: &mut VecDeque<RequestId>, to: ProcessId) -> bool {
    sends.retain(|&id| core.requests.send(id).is_some());
    let is_free = |phase: &Phase| matches!(phase, Phase::Parked { in_driver: false });
    if !sends.iter().all(|&id| core.requests.send(id).is_some_and(|send| is_free(&send.phase))) {
        return false;
    }
    for &id in &*sends {
        if let Some((send, link)) = core.requests.send(id).zip(core.processes.stir(to)) {
            (send.to, send.phase) = (to, Phase::Queued);
            link.queue(|link| &mut link.envelopes, id);
        }
    }
    true
}
