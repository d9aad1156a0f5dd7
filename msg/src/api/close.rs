//! Closing an endpoint without losing a send.
//!
//! First the open requests end, and then the driver drains what has been sent. A caller's deadline
//! limits both. Without one, the drain takes as long as a live receiver needs, and so does an open
//! request whose peer computes.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::engine::{Borrowed, Engine};
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::p2p::{self, ping, unread};
use crate::protocol::{Family, News};
use crate::state::{CommId, Owner, ProcessId, Request, RequestId, State};
use crate::wire::{Channel, Refusal};
use crate::{Armed, Status};

const PING_PERIOD: Duration = Duration::from_secs(1);
/// For how many periods peers may call the library and leave the open requests as they are. Such a
/// peer may be waiting for this rank, and would otherwise never hear that it has left.
const IDLE_PERIODS: u32 = 30;
/// How many ranks an error lists.
const LISTED_RANKS: usize = 16;

/// What ends a close that cannot finish.
#[derive(Clone, Copy)]
pub(crate) enum Limit {
    /// The caller's deadline, or its wish to wait for ever.
    Deadline(Option<Instant>),
    /// Only peers that call the library and have no use for the open requests.
    IdlePeers,
}

impl Limit {
    /// That of the close timeout in the settings.
    pub fn of_timeout(timeout: Duration, engine: &Engine) -> Self {
        engine.now().checked_add(timeout).map_or(Self::IdlePeers, |at| Self::Deadline(Some(at)))
    }

    /// The one of two that ends a close sooner. Any deadline counts as sooner than idle peers.
    pub fn tighter(self, other: Self) -> Self {
        match (self, other) {
            (Self::Deadline(Some(own)), Self::Deadline(Some(at))) => {
                Self::Deadline(Some(own.min(at)))
            }
            (Self::Deadline(Some(_)), _) | (_, Self::Deadline(None)) => self,
            _ => other,
        }
    }

    fn deadline(self) -> Option<Instant> {
        if let Self::Deadline(deadline) = self { deadline } else { None }
    }
}

/// A close under way.
pub(crate) struct Closing {
    world: CommId,
    limit: Limit,
    next_ping: Instant,
    idle_periods: u32,
    /// A sum of the open requests' ids at the last ping, which changes when one ends.
    open_sum: u64,
    /// The first error that [`Closing::drain`] has met.
    drain_error: Option<tautline_driver::Error>,
}

/// The caller's requests that a close cuts short.
#[derive(Default)]
struct OpenRequests {
    /// The receiver of each send.
    sends: Vec<ProcessId>,
    /// Whether a receive may have got one of those.
    is_any_undecided: bool,
    others: usize,
}

impl OpenRequests {
    fn of(engine: &Engine) -> Self {
        let mut open = Self::default();
        for (_, request) in engine.core.requests.unfinished() {
            match (&request.state, &request.owner) {
                (_, Owner::Protocol(..)) | (State::Concluding(..), _) => {}
                (State::Send(send), _) => {
                    open.sends.push(send.to);
                    open.is_any_undecided |= send.delivery() == Delivery::Possibly;
                }
                _ => open.others += 1,
            }
        }
        open
    }
}

impl Closing {
    /// Begins to close an endpoint whose caller takes no more outcomes.
    fn begin(engine: &mut Borrowed<'_>, world: CommId, limit: Limit) -> Self {
        Self::begin_with(engine, world, limit, |_| false)
    }

    /// Begins to close a shared endpoint. A receive in the pump's queue that has been matched may
    /// still be awaited, and is left to finish.
    pub fn begin_shared(engine: &mut Borrowed<'_>, world: CommId, limit: Limit) -> Self {
        Self::begin_with(engine, world, limit, |owner| matches!(owner, Owner::Queue { .. }))
    }

    fn begin_with(
        engine: &mut Borrowed<'_>,
        world: CommId,
        limit: Limit,
        is_awaited: fn(&Owner) -> bool,
    ) -> Self {
        give_up_receives(engine, is_awaited);
        let next_ping = engine.now() + PING_PERIOD;
        Self { world, limit, next_ping, idle_periods: 0, open_sum: 0, drain_error: None }
    }

    pub fn tighten(&mut self, limit: Limit) {
        self.limit = self.limit.tighter(limit);
    }

    /// Makes progress until the open requests have ended, or are to be given up.
    fn wait(&mut self, engine: &mut Borrowed<'_>) {
        while !engine.wait_until(self.next_look(), is_ready) && !self.is_over(engine) {}
    }

    /// Says without waiting whether that time has come. If not, it makes sure that an armed endpoint
    /// wakes up for the next look.
    pub fn poll(&mut self, engine: &mut Engine) -> bool {
        let is_due = self.next_look().is_some_and(|at| at <= engine.now());
        let done = is_ready(engine) || is_due && self.is_over(engine);
        engine.set_close_alarm(self.next_look().filter(|_| !done));
        done
    }

    fn next_look(&self) -> Option<Instant> {
        match self.limit {
            Limit::Deadline(deadline) => deadline,
            Limit::IdlePeers => Some(self.next_ping),
        }
    }

    /// At the time of [`Closing::next_look`]: whether the open requests are to be given up.
    fn is_over(&mut self, engine: &mut Engine) -> bool {
        matches!(self.limit, Limit::Deadline(_)) || self.is_in_vain(engine)
    }

    /// After [`Closing::poll`], drains the links as far as that goes without waiting. `None` once
    /// [`Closing::end`] need not wait for them. The engine must make no progress meanwhile.
    pub fn drain(&mut self, engine: &mut Engine) -> Option<Armed> {
        let (deadline, driver) = (self.limit.deadline(), &mut engine.courier.driver);
        // A simulated endpoint has no descriptor to sleep on, and its waits hold up no other.
        if driver.descriptor().is_none() || deadline.is_some_and(|at| at <= driver.now()) {
            return None;
        }
        driver.set_alarm(deadline);
        driver.try_drain(&mut self.drain_error)
    }

    /// Ends a period, and says whether the peers have been idle for too long.
    fn is_in_vain(&mut self, engine: &mut Engine) -> bool {
        let open = || engine.core.requests.unfinished();
        let open_sum = open().fold(0, |sum: u64, (id, _)| sum.wrapping_add(id.0));
        let peers = FxHashSet::from_iter(open().filter_map(|(_, request)| p2p::partner(request)));
        let busy = peers.into_iter().filter(|&peer| !ping::is_idle(&mut engine.core, peer)).count();
        if std::mem::replace(&mut self.open_sum, open_sum) != open_sum {
            self.idle_periods = 0;
        }
        let awaits_a_call = engine.protocols.faults.cost_of_leaving(&engine.core).is_some();
        self.idle_periods += u32::from(busy == 0 && !awaits_a_call);
        self.next_ping = engine.now() + PING_PERIOD;
        self.idle_periods >= IDLE_PERIODS
    }

    /// Drains the links and leaves. An error says what has been cut short.
    pub fn end(mut self, engine: &mut Engine) -> Result<()> {
        engine.put_back();
        let open = OpenRequests::of(engine);
        let cost = engine.protocols.faults.cost_of_leaving(&engine.core);
        let (deadline, why) = match self.limit {
            Limit::Deadline(deadline) => (deadline, "the deadline passed".to_owned()),
            Limit::IdlePeers => {
                (None, format!("the other ranks took nothing for {IDLE_PERIODS} s"))
            }
        };
        let closed = engine.shut_down(deadline);
        let closed = self.drain_error.take().map_or(closed, |error| Err(error.into()));
        let peers = engine.courier.driver.undrained().iter();
        let undrained = Vec::from_iter(peers.filter_map(|&it| engine.core.processes.of_peer(it)));

        let mut losses = Vec::new();
        if !undrained.is_empty() {
            losses
                .push(format!("completed sends to {} may be lost", self.name(engine, &undrained)));
        }
        if !open.sends.is_empty() {
            let (count, to) = (open.sends.len(), self.name(engine, &open.sends));
            let were = if open.is_any_undecided { "may not have been" } else { "were not" };
            losses.push(format!("open sends to {to} {were} delivered ({count} in all)"));
        }
        if open.others > 0 {
            losses.push(format!("other requests were cut short ({} in all)", open.others));
        }
        losses.extend(cost.map(str::to_owned));
        if losses.is_empty() {
            return engine.unheard.take().map_or(closed, Err);
        }
        let error = Error::new(ErrorKind::TimedOut, format!("{why}: {}", losses.join("; ")));
        let is_undecided = !undrained.is_empty() || open.is_any_undecided;
        Err(if is_undecided { error.with_delivery(Delivery::Possibly) } else { error })
    }

    /// Lists processes by their ranks in the world.
    fn name(&self, engine: &Engine, processes: &[ProcessId]) -> String {
        let members = &engine.core.contexts[self.world].members;
        let ranks = BTreeSet::from_iter(processes.iter().map(|&process| members.rank_of(process)));
        let name = |rank: &Option<u32>| {
            rank.map_or("a process outside the world".into(), |rank| format!("rank {rank}"))
        };
        let names = Vec::from_iter(ranks.iter().take(LISTED_RANKS).map(name)).join(", ");
        match ranks.len().saturating_sub(LISTED_RANKS) {
            0 => names,
            more => format!("{names} and {more} more"),
        }
    }
}

pub(super) fn run(engine: &mut Borrowed<'_>, world: CommId, limit: Limit) -> Result<()> {
    let mut closing = Closing::begin(engine, world, limit);
    closing.wait(engine);
    closing.end(engine)
}

/// Gives up all that only the caller could finish.
fn give_up_receives(engine: &mut Borrowed<'_>, is_awaited: fn(&Owner) -> bool) {
    // Two ranks that close with unreceived sends to each other must not wait for each other.
    engine.core.closing = true;
    engine.core.news.push_back(News::Closing);
    for comm in engine.core.contexts.ids() {
        p2p::purge(&mut engine.core, comm, &[Channel::User], Refusal::Closing);
    }
    // Other ranks need a collective to finish, as they need a send to.
    let unwanted = |request: &Request| {
        matches!(request.state, State::Receive(_))
            && !matches!(request.owner, Owner::Protocol(Family::Collective, _))
    };
    let mut cursor = 0;
    while let Some(id) = engine.core.requests.next_wanted(&mut cursor, unwanted) {
        let has_owner = engine.core.requests.get(id).is_some_and(|it| is_awaited(&it.owner));
        match has_owner && !unread::is_fetcher(&engine.core, id) {
            true => p2p::cancel(&mut engine.core, id),
            false => engine.cancel(id),
        }
    }

    // News that has arrived must not leave with this rank.
    engine.poll_until(|_| false);
}

/// Whether nothing is open, and no peer is owed anything.
fn is_ready(engine: &mut Engine) -> bool {
    let all_said = |engine: &Engine| {
        let mut links =
            engine.core.processes.iter().filter_map(|(_, process)| process.link.as_ref());
        // The driver would report a note that is lost with a departing peer as an error.
        engine.courier.notes_in_flight == 0 && links.all(|link| link.notes.is_empty())
    };
    engine.core.requests.all_ended()
        && Family::ALL.into_iter().all(|family| engine.protocols.get(family).is_quiet(&engine.core))
        && all_said(engine)
}

/// The outcome of a request that was open when the engine shut down because of `why`.
pub(crate) fn last_outcome(engine: &Engine, id: RequestId, why: &Error) -> Result<Status> {
    let error = why.clone().without_delivery();
    match engine.core.requests.get(id).map(|request| &request.state) {
        Some(State::Done(outcome, _) | State::Concluding(outcome, _)) => outcome.clone(),
        Some(State::Send(send)) => Err(error.during("send").with_delivery(send.delivery())),
        _ => Err(error),
    }
}
