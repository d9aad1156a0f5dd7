//! Connects to one peer, for a link or for a TCP link's data stream. A dial tries the peer's
//! addresses, and retries, until it succeeds or all have failed.

use std::net::{IpAddr, TcpStream};
use std::time::{Duration, Instant};

use super::attempt::{Attempt, AttemptError, AttemptParams};
use super::channel::{Connection, ReceivedFds};
use super::handshake::Capabilities;
use super::local::Local;
use super::negotiation::{Negotiation, NegotiationContext};
use super::paths::{Destination, PathError, Paths};
use super::wire::{Binding, Message};
use crate::link::host::{Farewell, LinkTable};
use crate::os::poller::Watcher;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::Route;
use crate::types::{Cause, EndpointId, Failure, MAX_IPS, Peer};

/// How long a dial that has yielded to the peer's own dial waits. It then connects again, in case
/// the peer has died.
const YIELD_DELAY: Duration = Duration::from_millis(50);

/// This is more answers than a search can be owed at once, so only a flood reaches the limit.
const MAX_ANSWERS_PER_POLL: usize = 64;

pub(super) enum Purpose {
    Link(Box<Negotiation>),
    Stream(Route, Binding),
}

pub(super) enum Outcome {
    Linked {
        connection: Box<Connection>,
        route: Route,
        greeting: u64,
        destination: Destination,
        fallback: String,
    },
    Attached(Route, TcpStream),
    Failed(Failure),
}

/// What a dial borrows while it advances.
pub(super) struct DialContext<'a> {
    pub local: &'a mut Local,
    pub table: &'a mut LinkTable,
    pub watcher: &'a Watcher,
    /// This host's addresses, which a dial skips. A peer may list one of them too, such as a
    /// container bridge's.
    pub own_ips: &'a [IpAddr],
}

/// The connection on which the peer has proved the secret.
struct Authenticated {
    connection: Connection,
    capabilities: Capabilities,
    destination: Destination,
}

pub(super) struct Dial {
    peer: Peer,
    target: EndpointId,
    purpose: Purpose,
    paths: Paths,
    /// The connections under way, each with its index in `paths`. Empty once one is authenticated.
    attempts: Vec<(usize, Attempt)>,
    authenticated: Option<Authenticated>,
    /// How often the acceptor has timed this dial out.
    timeouts: u8,
}

impl Dial {
    pub fn new(peer: Peer, target: EndpointId, purpose: Purpose, paths: Paths) -> Self {
        Self {
            peer,
            target,
            purpose,
            paths,
            attempts: Vec::new(),
            authenticated: None,
            timeouts: 0,
        }
    }

    pub fn peer(&self) -> Peer {
        self.peer
    }

    pub fn has_open_offer(&self) -> bool {
        matches!(&self.purpose, Purpose::Link(negotiation) if negotiation.is_open())
    }

    /// Whether a request is unanswered. The peer may already have granted it.
    pub fn awaits_answer(&self) -> bool {
        self.authenticated.is_some()
    }

    pub fn next_due(&self) -> Option<Instant> {
        let connects = self.attempts.iter().filter_map(|(_, attempt)| attempt.connect_by());
        let probes = match &self.purpose {
            Purpose::Link(negotiation) => negotiation.next_due(),
            Purpose::Stream(..) => None,
        };
        connects.chain(self.paths.next_due()).chain(probes).min()
    }

    /// Makes all progress that needs no waiting. After an outcome, the caller must call
    /// [`Dial::end`].
    pub fn advance(&mut self, context: &mut DialContext<'_>) -> Option<Outcome> {
        let result = match self.read_answers(context) {
            Ok(Some(outcome)) => return Some(outcome),
            Ok(None) => Ok(()),
            Err(error) => self.handle_error(0, error, context.table),
        };
        result.and_then(|()| self.advance_attempts(context)).err().map(Outcome::Failed)
    }

    /// Drops the connection in favour of the peer's own dial. This dial starts again later, unless
    /// the peer's has made the link.
    pub fn yield_to_peer(&mut self, table: &mut LinkTable) {
        if self.authenticated.is_some() {
            self.drop_connection(table);
            self.paths.record_error(0, PathError::Busy, Instant::now());
            self.paths.reschedule(0, Instant::now() + YIELD_DELAY);
        }
    }

    pub fn end(mut self, farewell: Farewell, table: &mut LinkTable) {
        // Say farewell, because the peer may have accepted the offer and now treat this connection
        // as the lifeline.
        if self.has_open_offer()
            && let Some(authenticated) = self.authenticated.take()
        {
            authenticated.connection.close_with(&Message::Farewell(farewell));
        }
        self.drop_connection(table);
    }

    fn params<'a>(&self, watcher: &'a Watcher) -> AttemptParams<'a> {
        let keeps_alive = matches!(self.purpose, Purpose::Link(_));
        let key = self.peer.index() as u32;
        AttemptParams { target: self.target, timeouts: self.timeouts, keeps_alive, watcher, key }
    }

    /// Advances the attempts under way, and starts those that are due.
    fn advance_attempts(&mut self, context: &mut DialContext<'_>) -> Result<(), Failure> {
        let mut has_winner = false;
        for (path, attempt) in std::mem::take(&mut self.attempts) {
            has_winner = has_winner || self.advance_attempt(path, Ok(attempt), context)?;
        }
        // The loop is bounded, so a peer that always hangs up at once cannot keep the caller here.
        for _ in 0..MAX_IPS {
            let Some((path, destination)) = self.paths.start(Instant::now()) else { break };
            let attempt = self.start(destination, context);
            self.advance_attempt(path, attempt, context)?;
        }
        self.paths.failure().map_or(Ok(()), Err)
    }

    fn start(
        &self,
        destination: Destination,
        context: &mut DialContext<'_>,
    ) -> Result<Attempt, AttemptError> {
        match (destination, &self.purpose) {
            (Destination::Ip(address), Purpose::Link(_))
                if context.own_ips.contains(&address.ip()) =>
            {
                Err(AttemptError::Path(PathError::Unusable(
                    "this host has that address too".into(),
                )))
            }
            _ => Attempt::start(destination, &self.params(context.watcher), context.local),
        }
    }

    /// Advances one attempt. Returns `true` if it is now authenticated, which ends all other
    /// attempts.
    fn advance_attempt(
        &mut self,
        path: usize,
        attempt: Result<Attempt, AttemptError>,
        context: &mut DialContext<'_>,
    ) -> Result<bool, Failure> {
        let params = self.params(context.watcher);
        let stepped = attempt.and_then(|mut it| Ok((it.advance(&params, context.local)?, it)));
        match stepped {
            Ok((None, attempt)) => self.attempts.push((path, attempt)),
            Ok((Some((session, capabilities)), attempt)) => {
                self.attempts.clear();
                self.paths.keep_only(path);
                let destination = attempt.destination();
                self.authenticated = Some(Authenticated {
                    connection: attempt.into_connection(session),
                    capabilities,
                    destination,
                });
                self.request(context)
                    .or_else(|error| self.handle_error(0, error, context.table))?;
                return Ok(true);
            }
            Err(error) => self.handle_error(path, error, context.table)?,
        }
        Ok(false)
    }

    fn request(&mut self, context: &mut DialContext<'_>) -> Result<(), AttemptError> {
        let Some(Authenticated { connection, capabilities, .. }) = &mut self.authenticated else {
            return Ok(());
        };
        match &mut self.purpose {
            Purpose::Link(negotiation) => negotiation.advance(&mut NegotiationContext {
                peer: self.peer,
                connection,
                transports: capabilities.transports,
                local: context.local,
                table: context.table,
                watcher: context.watcher,
            }),
            Purpose::Stream(_, binding) => {
                let attach = Message::Attach { from: context.local.address.id, binding: *binding };
                AttemptError::of_request(connection.send(&attach, &[]))
            }
        }
    }

    /// Reads the answers that have arrived, and then takes a negotiation's next steps.
    fn read_answers(
        &mut self,
        context: &mut DialContext<'_>,
    ) -> Result<Option<Outcome>, AttemptError> {
        for _ in 0..MAX_ANSWERS_PER_POLL {
            let Some(authenticated) = &mut self.authenticated else { break };
            let Some((message, received)) = authenticated.connection.receive()? else { break };
            if let Some(outcome) = self.handle_answer(message, received, context)? {
                return Ok(Some(outcome));
            }
        }
        match self.purpose {
            Purpose::Link(_) => self.request(context).map(|()| None),
            Purpose::Stream(..) => Ok(None),
        }
    }

    fn handle_answer(
        &mut self,
        message: Message,
        received: ReceivedFds,
        context: &mut DialContext<'_>,
    ) -> Result<Option<Outcome>, AttemptError> {
        match (message, &mut self.purpose) {
            (Message::Accept(terms), Purpose::Link(negotiation)) => {
                let route = negotiation.accepted(terms, received, context.local, context.table)?;
                Ok(self.authenticated.take().map(
                    |Authenticated { connection, capabilities, destination }| Outcome::Linked {
                        connection: Box::new(connection),
                        route,
                        greeting: capabilities.greeting,
                        destination,
                        fallback: negotiation.fallback(),
                    },
                ))
            }
            (Message::Decline(why), Purpose::Link(negotiation)) => {
                negotiation.declined(&why, context.local, context.table).map(|()| None)
            }
            (Message::Probe(answer), Purpose::Link(negotiation)) => {
                negotiation.probed(&answer, context.local, context.table).map(|()| None)
            }
            (Message::Crossed, Purpose::Link(_)) => {
                self.yield_to_peer(context.table);
                Ok(None)
            }
            (Message::Fenced, Purpose::Link(_)) => Err(AttemptError::Fatal(Failure::new(
                Cause::Unreachable,
                "it has cut this endpoint off",
            ))),
            (Message::Attached, &mut Purpose::Stream(route, _)) => {
                let stream = self
                    .authenticated
                    .take()
                    .map(|authenticated| authenticated.connection.channel.into_stream());
                Ok(stream.map(|stream| Outcome::Attached(route, stream)))
            }
            (Message::Fenced, Purpose::Stream(..)) => {
                Err(AttemptError::Path(PathError::Transient("it knows of no such link".into())))
            }
            _ => Err(AttemptError::unexpected_frame()),
        }
    }

    /// Records an error on one path. Fails only if the error is fatal to the whole dial.
    fn handle_error(
        &mut self,
        path: usize,
        error: AttemptError,
        table: &mut LinkTable,
    ) -> Result<(), Failure> {
        let now = Instant::now();
        match error {
            AttemptError::Fatal(failure) => return Err(failure),
            AttemptError::HandshakeTimedOut => {
                self.timeouts = self.timeouts.saturating_add(1);
                self.paths.record_error(path, PathError::Busy, now);
                self.paths.reschedule(path, now);
            }
            // A closing peer stops listening first. Retry, because its lifeline is about to report
            // the close.
            AttemptError::Path(PathError::Gone(why))
                if matches!(self.purpose, Purpose::Stream(..)) =>
            {
                self.paths.record_error(path, PathError::Transient(why), now);
            }
            // The lifeline shows that the peer is alive, so it is probably busy and its backlog is
            // full.
            AttemptError::ConnectTimedOut(why) if matches!(self.purpose, Purpose::Stream(..)) => {
                table.cq.push_back(Entry::Notice(format!(
                    "the TCP stream to {} has {why}, and is tried again; the peer is busy with a \
                     full backlog, or a firewall drops the connection",
                    self.peer
                )));
                self.paths.record_error(path, PathError::Busy, now);
            }
            AttemptError::ConnectTimedOut(why) => {
                self.paths.record_error(path, PathError::Unusable(why), now)
            }
            AttemptError::Path(error) => self.paths.record_error(path, error, now),
        }
        self.drop_connection(table);
        Ok(())
    }

    fn drop_connection(&mut self, table: &mut LinkTable) {
        self.authenticated = None;
        if let Purpose::Link(negotiation) = &mut self.purpose {
            negotiation.withdraw(table);
        }
    }
}
