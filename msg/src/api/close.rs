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
use crate::p2p::{self, ping};
use crate::protocol::{Family, News};
use crate::state::{CommId, Owner, ProcessId, Request, State};
use crate::wire::{Channel, Refusal};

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
}

/// A close under way.
pub(crate) struct Closing {
    world: CommId,
    limit: Limit,
    next_ping: Instant,
    idle_periods: u32,
    /// A sum of the open requests' ids at the last ping, which changes when one ends.
    open_sum: u64,
}

/// The caller's requests that a close cuts short.
#[derive(Default)]
pub(crate) struct OpenRequests {
    /// The receiver of each send.
    sends: Vec<ProcessId>,
    others: usize,
}

impl OpenRequests {
    pub fn of(engine: &Engine) -> Self {
        let mut open = Self::default();
        for (_, request) in engine.core.requests.unfinished() {
            match (&request.state, &request.owner) {
                (_, Owner::Protocol(..)) | (State::Concluding(..), _) => {}
                (State::Send(send), _) => open.sends.push(send.to),
                _ => open.others += 1,
            }
        }
        open
    }
}

impl Closing {
    pub fn begin(engine: &mut Borrowed<'_>, world: CommId, limit: Limit) -> Self {
        begin(engine);
        Self { world, limit, next_ping: engine.now() + PING_PERIOD, idle_periods: 0, open_sum: 0 }
    }

    /// Makes progress until it is time for [`Closing::end`], or returns `false` once `wake` holds.
    pub fn wait(
        &mut self,
        engine: &mut Borrowed<'_>,
        mut wake: impl FnMut(&mut Engine) -> bool,
    ) -> bool {
        loop {
            let until = match self.limit {
                Limit::Deadline(deadline) => deadline,
                Limit::IdlePeers => Some(self.next_ping),
            };
            if engine.wait_until(until, |engine| is_ready(engine) || wake(engine)) {
                return is_ready(engine);
            }
            if matches!(self.limit, Limit::Deadline(_)) || self.is_in_vain(engine) {
                return true;
            }
        }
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
        self.idle_periods += u32::from(busy == 0);
        self.next_ping = engine.now() + PING_PERIOD;
        self.idle_periods >= IDLE_PERIODS
    }

    /// Drains the links and leaves. An error says what has been cut short.
    pub fn end(self, engine: &mut Engine, open: OpenRequests) -> Result<()> {
        let (deadline, why) = match self.limit {
            Limit::Deadline(deadline) => (deadline, "the deadline passed".to_owned()),
            Limit::IdlePeers => {
                (None, format!("the other ranks took nothing for {IDLE_PERIODS} s"))
            }
        };
        let closed = engine.shut_down(deadline);
        let peers = engine.courier.driver.undrained().iter();
        let undrained = Vec::from_iter(peers.filter_map(|&it| engine.core.processes.of_peer(it)));

        let mut losses = Vec::new();
        if !undrained.is_empty() {
            losses
                .push(format!("completed sends to {} may be lost", self.name(engine, &undrained)));
        }
        if !open.sends.is_empty() {
            let (count, to) = (open.sends.len(), self.name(engine, &open.sends));
            losses.push(format!("open sends to {to} were not delivered ({count} in all)"));
        }
        if open.others > 0 {
            losses.push(format!("other requests were cut short ({} in all)", open.others));
        }
        if losses.is_empty() {
            return engine.unheard.take().map_or(closed, Err);
        }
        let error = Error::new(ErrorKind::TimedOut, format!("{why}: {}", losses.join("; ")));
        Err(if undrained.is_empty() { error } else { error.with_delivery(Delivery::Possibly) })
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
    closing.wait(engine, |_| false);
    let open = OpenRequests::of(engine);
    closing.end(engine, open)
}

/// Gives up all that only the caller could finish.
pub(crate) fn begin(engine: &mut Borrowed<'_>) {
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
        engine.cancel(id);
    }

    // News that has arrived must not leave with this rank.
    engine.poll_until(|_| false);
}

/// Whether nothing is open, and no peer is owed anything.
pub(crate) fn is_ready(engine: &mut Engine) -> bool {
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

/// Leaves. `open` is how many requests the deadline has cut short.
pub(crate) fn end(engine: &mut Engine, open: usize, deadline: Option<Instant>) -> Result<()> {
    let closed = engine.shut_down(deadline);
    if open > 0 {
        let why = format!("the deadline passed with {open} requests open");
        return Err(Error::new(ErrorKind::TimedOut, why));
    }
    engine.unheard.take().map_or(closed, Err)
}

pub(crate) fn fence_all(engine: &mut Engine) {
    engine.fence_all();
}
