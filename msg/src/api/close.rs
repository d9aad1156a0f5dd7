//! Closing an endpoint without losing a send.
//!
//! First the open requests end, and then the driver drains what has been sent. A caller's deadline
//! limits both. Without one, the drain takes as long as a live receiver needs, and so does an open
//! request whose peer computes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;
use tautline_core::{
    CommId, Delivery, Error, ErrorKind, Members, Owner, ProcessId, RequestId, Result, Status,
};
use tautline_driver::{self as driver, Armed};

use super::engine::{Borrowed, Engine};

const PING_PERIOD: Duration = Duration::from_secs(1);
/// For how many periods the peers may call the library and leave the open requests as they are.
/// Such a peer may be waiting for this rank, and would otherwise never hear that it has left.
const IDLE_PERIODS: u32 = 30;
/// How many ranks an error lists.
const LISTED_RANKS: usize = 16;

/// What ends a close that cannot finish. Of two limits, the lesser counts as the tighter.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum CloseLimit {
    At(Instant),
    /// Only peers that call the library and have no use for the open requests.
    IdlePeers,
    /// The caller wishes to wait for ever.
    Never,
}

impl CloseLimit {
    pub fn of_deadline(deadline: Option<Instant>) -> Self {
        deadline.map_or(Self::Never, Self::At)
    }

    fn deadline(self) -> Option<Instant> {
        if let Self::At(deadline) = self { Some(deadline) } else { None }
    }
}

/// A close under way.
pub(crate) struct Closing {
    limit: CloseLimit,
    next_ping: Instant,
    idle_periods: u32,
    /// A sum of the running requests' ids at the last ping, which changes when one of them ends.
    running_sum: u64,
    /// The first error that [`Closing::try_drain`] has met.
    drain_error: Option<driver::Error>,
}

impl Closing {
    /// Cancels the receives, which only the caller could finish. With `queues_are_read`, a matched
    /// receive in a completion queue is left to finish.
    pub fn begin(engine: &mut Borrowed<'_>, limit: CloseLimit, queues_are_read: bool) -> Self {
        let now = engine.now();
        engine.parts().1.linger.begin(now);
        engine.begin_closing(queues_are_read);
        // A failure or a revoke that has arrived must be passed on before this rank leaves.
        engine.poll_until(|_| false);
        let (idle_periods, running_sum, drain_error) = Default::default();
        Self { limit, next_ping: now + PING_PERIOD, idle_periods, running_sum, drain_error }
    }

    pub fn set_limit(&mut self, limit: CloseLimit) {
        self.limit = limit;
    }

    /// Makes progress until the open requests have ended, or are to be given up.
    pub fn wait(&mut self, engine: &mut Borrowed<'_>) {
        while !engine.wait_until(self.next_check(), is_ready) && !self.must_give_up(engine) {}
    }

    /// Says without waiting whether that time has come. If not, this makes sure that an armed
    /// endpoint wakes up for the next check.
    pub fn poll(&mut self, engine: &mut Engine) -> bool {
        let is_due = self.next_check().is_some_and(|at| at <= engine.now());
        let is_over = is_ready(engine) || is_due && self.must_give_up(engine);
        engine.parts().1.linger.set_wakeup(self.next_check().filter(|_| !is_over));
        engine.set_alarm();
        is_over
    }

    fn next_check(&self) -> Option<Instant> {
        if self.limit == CloseLimit::IdlePeers {
            Some(self.next_ping)
        } else {
            self.limit.deadline()
        }
    }

    /// At the next check: whether the deadline has passed, or the peers have been idle for too long.
    fn must_give_up(&mut self, engine: &mut Engine) -> bool {
        if self.limit != CloseLimit::IdlePeers {
            return true;
        }
        let (cx, services) = engine.parts();
        let running = || cx.requests().running();
        let running_sum = running().fold(0, |sum: u64, (id, _)| sum.wrapping_add(id.0));
        let partners = FxHashSet::from_iter(running().filter_map(|(_, request)| request.partner()));
        let busy = partners.into_iter().filter(|&it| !services.pings.is_idle(cx, it)).count();
        if std::mem::replace(&mut self.running_sum, running_sum) != running_sum {
            self.idle_periods = 0;
        }
        self.idle_periods += u32::from(busy == 0 && cost_of_leaving(engine).is_none());
        self.next_ping = engine.now() + PING_PERIOD;
        self.idle_periods >= IDLE_PERIODS
    }

    /// After [`Closing::poll`], drains the links as far as that goes without waiting. `None` once
    /// [`Closing::end`] need not wait for them. The engine must make no progress meanwhile.
    pub fn try_drain(&mut self, engine: &mut Engine) -> Option<Armed> {
        let (deadline, driver) = (self.limit.deadline(), engine.parts().0.driver_mut());
        // A simulated endpoint has no descriptor to sleep on, and its waits hold up no other.
        if driver.descriptor().is_none() || deadline.is_some_and(|at| at <= driver.now()) {
            return None;
        }
        driver.set_alarm(deadline);
        driver.try_drain(&mut self.drain_error)
    }

    /// Drains the links and leaves. An error says what has been cut short.
    pub fn end(self, engine: &mut Engine, world: CommId) -> Result<()> {
        engine.put_back();
        let (mut receivers, mut is_undecided, mut others) = (Vec::new(), false, 0);
        for (_, request) in engine.cx().requests().running() {
            match request.delivery() {
                _ if matches!(request.owner(), Owner::Service(_))
                    || request.outcome().is_some() => {}
                Some(delivery) => {
                    receivers.extend(request.partner());
                    is_undecided |= delivery == Delivery::Possibly;
                }
                None => others += 1,
            }
        }
        let cost = cost_of_leaving(engine);
        let closed = engine.shut_down(self.limit.deadline());
        let closed = self.drain_error.map_or(closed, |error| Err(error.into()));

        let (cx, mut losses) = (engine.cx(), Vec::new());
        let world = cx.comms()[world].members();
        let undrained = cx.driver().undrained().iter().filter_map(|&peer| cx.peers().of_peer(peer));
        let undrained = Vec::from_iter(undrained);
        if !undrained.is_empty() {
            let to = list_ranks(world, &undrained);
            losses.push(format!("completed sends to {to} may be lost"));
        }
        if !receivers.is_empty() {
            let (count, to) = (receivers.len(), list_ranks(world, &receivers));
            let were = if is_undecided { "may not have been" } else { "were not" };
            losses.push(format!("open sends to {to} {were} delivered ({count} in all)"));
        }
        if others > 0 {
            losses.push(format!("other requests were cut short ({others} in all)"));
        }
        losses.extend(cost.map(str::to_owned));
        if losses.is_empty() {
            return engine.completions().take_unheard().map_or(closed, Err);
        }
        let why = match self.limit {
            CloseLimit::IdlePeers => format!("the other ranks took nothing for {IDLE_PERIODS} s"),
            _ => "the deadline passed".to_owned(),
        };
        let error = Error::new(ErrorKind::TimedOut, format!("{why}: {}", losses.join("; ")));
        let may_have_arrived = is_undecided || !undrained.is_empty();
        Err(if may_have_arrived { error.with_delivery(Delivery::Possibly) } else { error })
    }
}

/// Whether no request is running, and no peer is owed anything.
fn is_ready(engine: &mut Engine) -> bool {
    let (cx, services) = (engine.cx(), engine.services());
    let has_spread =
        || cx.detector().has_told(cx.peers()) && services.revokes.groups().next().is_none();
    !cx.requests().is_any_running()
        && (!services.linger.is_spreading() || has_spread())
        && cost_of_leaving(engine).is_none()
        // The driver would report a frame that is lost with a departing peer as an error.
        && !cx.has_frames_in_flight()
        && !cx.peers().ids().any(|process| cx.peers().has_queued_frames(process))
}

/// What would go wrong if this rank left before a rank that computes has made a call.
fn cost_of_leaving(engine: &Engine) -> Option<&'static str> {
    if engine.cx().detector().awaits_greetings() {
        return Some("a rank that has made no call since it joined will see a crash");
    }
    let is_unsent = engine.services().revokes.is_any_unsent(engine.cx().peers());
    is_unsent.then_some("a revoke has reached no other rank")
}

/// The outcome of a request that was open when the endpoint shut down because of `why`.
pub(crate) fn last_outcome(engine: &Engine, id: RequestId, why: &Error) -> Result<Status> {
    let (request, error) = (engine.cx().requests().get(id), why.clone().without_delivery());
    match request.map_or((None, None), |request| (request.outcome(), request.delivery())) {
        (Some(outcome), _) => outcome.clone(),
        (_, Some(delivery)) => Err(error.during("send").with_delivery(delivery)),
        _ => Err(error),
    }
}

/// Lists processes by their ranks in the world.
fn list_ranks(world: &Members, processes: &[ProcessId]) -> String {
    let ranks = BTreeSet::from_iter(processes.iter().map(|&process| world.rank_of(process)));
    let name = |rank: &Option<u32>| {
        rank.map_or("a process outside the world".into(), |rank| format!("rank {rank}"))
    };
    let names = Vec::from_iter(ranks.iter().take(LISTED_RANKS).map(name)).join(", ");
    match ranks.len().saturating_sub(LISTED_RANKS) {
        0 => names,
        more => format!("{names} and {more} more"),
    }
}
