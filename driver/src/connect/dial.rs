//! Reaching one peer, for a link or for a link's data stream, over as many connections as it takes.

use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use super::attempt::{Aim, Attempt, Trouble};
use super::bargain::Bargain;
use super::channel::Line;
use super::handshake::Card;
use super::local::Local;
use super::paths::{Paths, Place, Setback};
use super::wire::{Binding, Message};
use crate::link::host::{Farewell, LinkTable};
use crate::os::poller::Watcher;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::Route;
use crate::types::{Cause, EndpointId, Failure, MAX_IPS, Peer};

/// How long a dial that has given way waits for the peer's, before it checks that the peer lives.
const GIVE_WAY: Duration = Duration::from_millis(50);

pub(super) enum Purpose {
    Link(Bargain),
    Stream(Route, Binding),
}

pub(super) enum Outcome {
    Linked { line: Box<Line>, route: Route, greeting: u64, place: Place },
    Attached(Route, TcpStream),
    Failed(Failure),
}

/// What a dial works with.
pub(super) struct Means<'a> {
    pub local: &'a mut Local,
    pub table: &'a mut LinkTable,
    pub watcher: &'a Watcher,
    /// This host's addresses. A peer that lists one, such as a container bridge's, is not there.
    pub own_ips: &'a [IpAddr],
}

/// The connection on which the peer has proved itself.
struct Proved {
    line: Line,
    card: Card,
    place: Place,
}

pub(super) struct Dial {
    pub peer: Peer,
    target: EndpointId,
    purpose: Purpose,
    paths: Paths,
    /// Each with its index among the paths. Empty while there is a proved connection.
    attempts: Vec<(usize, Attempt)>,
    proved: Option<Proved>,
    lapses: u8,
}

impl Dial {
    pub fn new(peer: Peer, target: EndpointId, purpose: Purpose, paths: Paths) -> Self {
        Self { peer, target, purpose, paths, attempts: Vec::new(), proved: None, lapses: 0 }
    }

    pub fn has_open_offer(&self) -> bool {
        matches!(&self.purpose, Purpose::Link(bargain) if bargain.is_open())
    }

    /// Whether it has asked for something that the peer may have granted.
    pub fn awaits_answer(&self) -> bool {
        self.proved.is_some()
    }

    pub fn next_due(&self) -> Option<Instant> {
        let connects = self.attempts.iter().filter_map(|(_, attempt)| attempt.connect_by);
        connects.chain(self.paths.next_due()).min()
    }

    /// Does all that can be done now. After an outcome, only [`Dial::end`] is left.
    pub fn advance(&mut self, means: &mut Means<'_>) -> Option<Outcome> {
        match self.listen(means) {
            Ok(None) => self.race(means).err().map(Outcome::Failed),
            Ok(outcome) => outcome,
            Err(failure) => Some(Outcome::Failed(failure)),
        }
    }

    /// Drops its connections in favour of the peer's own dial, and starts again if that fails.
    pub fn give_way(&mut self, table: &mut LinkTable) {
        if self.proved.is_some() {
            self.drop_proved(table);
            self.paths.set_back(0, Setback::Later, Instant::now());
            self.paths.reschedule(0, Instant::now() + GIVE_WAY);
        }
    }

    pub fn end(mut self, farewell: Farewell, table: &mut LinkTable) {
        // The peer may count the link as up, and this connection as its lifeline.
        if self.has_open_offer()
            && let Some(proved) = self.proved.take()
        {
            proved.line.end_with(&Message::Farewell(farewell));
        }
        self.drop_proved(table);
    }

    fn aim<'a>(&self, watcher: &'a Watcher) -> Aim<'a> {
        let keeps_alive = matches!(self.purpose, Purpose::Link(_));
        let key = self.peer.index() as u32;
        Aim { target: self.target, lapses: self.lapses, keeps_alive, watcher, key }
    }

    fn race(&mut self, means: &mut Means<'_>) -> Result<(), Failure> {
        let mut has_winner = false;
        for (path, attempt) in std::mem::take(&mut self.attempts) {
            has_winner = has_winner || self.pursue(path, Ok(attempt), means)?;
        }
        // Bounded, so that whoever hangs up at once and always cannot hold the caller here.
        for _ in 0..MAX_IPS {
            let Some((path, place)) = self.paths.start(Instant::now()) else { break };
            let attempt = self.start(place, means);
            self.pursue(path, attempt, means)?;
        }
        self.paths.failure().map_or(Ok(()), Err)
    }

    fn start(&self, place: Place, means: &mut Means<'_>) -> Result<Attempt, Trouble> {
        match (place, &self.purpose) {
            (Place::Ip(address), Purpose::Link(_)) if means.own_ips.contains(&address.ip()) => {
                Err(Trouble::Setback(Setback::Astray("this host has that address too".into())))
            }
            _ => Attempt::start(place, &self.aim(means.watcher), means.local),
        }
    }

    /// Takes an attempt as far as it goes. `true` if it is proved, which ends all others.
    fn pursue(
        &mut self,
        path: usize,
        attempt: Result<Attempt, Trouble>,
        means: &mut Means<'_>,
    ) -> Result<bool, Failure> {
        let aim = self.aim(means.watcher);
        let stepped = attempt.and_then(|mut it| Ok((it.advance(&aim, means.local)?, it)));
        match stepped {
            Ok((None, attempt)) => self.attempts.push((path, attempt)),
            Ok((Some((session, card)), attempt)) => {
                self.attempts.clear();
                self.paths.settle_on(path);
                let place = attempt.place;
                self.proved = Some(Proved { line: attempt.into_line(session), card, place });
                self.request(means).or_else(|trouble| self.suffer(0, trouble, means.table))?;
                return Ok(true);
            }
            Err(trouble) => self.suffer(path, trouble, means.table)?,
        }
        Ok(false)
    }

    fn request(&mut self, means: &mut Means<'_>) -> Result<(), Trouble> {
        let Some(Proved { line, card, .. }) = &mut self.proved else { return Ok(()) };
        match &mut self.purpose {
            Purpose::Link(bargain) => {
                bargain.offer(self.peer, line, *card, means.local, means.table)
            }
            Purpose::Stream(_, binding) => {
                let attach = Message::Attach { from: means.local.address.id, binding: *binding };
                Trouble::of_request(line.send(&attach, &[]))
            }
        }
    }

    fn listen(&mut self, means: &mut Means<'_>) -> Result<Option<Outcome>, Failure> {
        self.hear(means).or_else(|trouble| self.suffer(0, trouble, means.table).map(|()| None))
    }

    /// Reads the answer to the last request.
    fn hear(&mut self, means: &mut Means<'_>) -> Result<Option<Outcome>, Trouble> {
        let Some(proved) = &mut self.proved else { return Ok(None) };
        let Some((message, passed)) = proved.line.receive()? else { return Ok(None) };
        match (message, &mut self.purpose) {
            (Message::Accept(terms), Purpose::Link(bargain)) => {
                let route = bargain.accepted(terms, passed, means.table)?;
                Ok(self.proved.take().map(|Proved { line, card, place }| Outcome::Linked {
                    line: Box::new(line),
                    route,
                    greeting: card.greeting,
                    place,
                }))
            }
            (Message::Decline(why), Purpose::Link(bargain)) => {
                bargain.declined(&why, means.table);
                self.request(means).map(|()| None)
            }
            (Message::Crossed, Purpose::Link(_)) => {
                self.give_way(means.table);
                Ok(None)
            }
            (Message::Fenced, Purpose::Link(_)) => Err(Trouble::Fatal(Failure::new(
                Cause::Unreachable,
                "it has cut this endpoint off",
            ))),
            (Message::Attached, &mut Purpose::Stream(route, _)) => {
                let stream = self.proved.take().map(|proved| proved.line.channel.into_stream());
                Ok(stream.map(|stream| Outcome::Attached(route, stream)))
            }
            (Message::Fenced, Purpose::Stream(..)) => {
                Err(Trouble::Setback(Setback::Missed("it knows of no such link".into())))
            }
            _ => Err(Trouble::out_of_turn()),
        }
    }

    fn suffer(
        &mut self,
        path: usize,
        trouble: Trouble,
        table: &mut LinkTable,
    ) -> Result<(), Failure> {
        let now = Instant::now();
        match trouble {
            Trouble::Fatal(failure) => return Err(failure),
            Trouble::Lapsed => {
                self.lapses = self.lapses.saturating_add(1);
                self.paths.set_back(path, Setback::Later, now);
                self.paths.reschedule(path, now);
            }
            // A peer that is closing has stopped listening, and its lifeline is about to say so.
            Trouble::Setback(Setback::Gone(why)) if matches!(self.purpose, Purpose::Stream(..)) => {
                self.paths.set_back(path, Setback::Missed(why), now);
            }
            // The lifeline shows that the peer lives, so its backlog is full while it computes.
            Trouble::Unanswered(why) if matches!(self.purpose, Purpose::Stream(..)) => {
                table.cq.push_back(Entry::Notice(format!(
                    "the TCP stream to {} has {why}, and is tried again; the peer is busy with a \
                     full backlog, or a firewall drops the connection",
                    self.peer
                )));
                self.paths.set_back(path, Setback::Later, now);
            }
            Trouble::Unanswered(why) => self.paths.set_back(path, Setback::Astray(why), now),
            Trouble::Setback(setback) => self.paths.set_back(path, setback, now),
        }
        self.drop_proved(table);
        Ok(())
    }

    fn drop_proved(&mut self, table: &mut LinkTable) {
        self.proved = None;
        if let Purpose::Link(bargain) = &mut self.purpose {
            bargain.withdraw(table);
        }
    }
}
