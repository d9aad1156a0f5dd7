//! Connects to one peer, for a link or for a TCP link's data stream. A dial tries the peer's
//! addresses, and retries, until it succeeds or all have failed.

use std::time::{Duration, Instant};

use super::attempt::{Attempt, AttemptError};
use super::channel::Connection;
use super::local::Local;
use super::negotiation::Negotiation;
use super::paths::{Destination, PathError, Paths};
use super::wire::{Binding, Message};
use crate::link::host::{Farewell, LinkTable};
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

/// What the peer has granted: a queue pair, and its lifeline or its data stream.
type Granted = (Route, Connection);

pub(super) struct Dial {
    pub peer: Peer,
    target: EndpointId,
    pub purpose: Purpose,
    pub paths: Paths,
    /// The connections under way, each with its index in `paths`. Empty once one is authenticated.
    attempts: Vec<(usize, Attempt)>,
    /// The connection on which the peer has proved the secret.
    connection: Option<Connection>,
    /// How often the acceptor has timed this dial out.
    timeouts: u8,
}

impl Dial {
    pub fn new(peer: Peer, target: EndpointId, purpose: Purpose, paths: Paths) -> Self {
        Self { peer, target, purpose, paths, attempts: Vec::new(), connection: None, timeouts: 0 }
    }

    pub fn has_open_offer(&self) -> bool {
        matches!(&self.purpose, Purpose::Link(negotiation) if negotiation.is_open())
    }

    /// Whether a request is unanswered. The peer may already have granted it.
    pub fn awaits_answer(&self) -> bool {
        self.connection.is_some()
    }

    pub fn next_due(&self) -> Option<Instant> {
        let connects = self.attempts.iter().filter_map(|(_, attempt)| attempt.connect_by);
        let probes = match &self.purpose {
            Purpose::Link(negotiation) => negotiation.next_due(),
            Purpose::Stream(..) => None,
        };
        connects.chain(self.paths.next_due()).chain(probes).min()
    }

    /// Makes all progress that needs no waiting. After a failure, the caller must call
    /// [`Dial::end`].
    pub fn advance(
        &mut self,
        local: &mut Local,
        table: &mut LinkTable,
    ) -> Result<Option<Granted>, Failure> {
        match self.read_answers(local, table) {
            Ok(None) => {}
            Ok(granted) => return Ok(granted),
            Err(error) => self.handle_error(0, error, table)?,
        }
        for (path, attempt) in std::mem::take(&mut self.attempts) {
            if self.advance_attempt(path, attempt, local, table)? {
                break;
            }
        }
        // The loop is bounded, so a peer that always hangs up at once cannot keep the caller here.
        for _ in 0..MAX_IPS {
            let Some((path, destination)) = self.paths.start(Instant::now()) else { break };
            match self.start(destination, local) {
                Ok(attempt) => _ = self.advance_attempt(path, attempt, local, table)?,
                Err(error) => self.handle_error(path, error, table)?,
            }
        }
        self.paths.failure().map_or(Ok(None), Err)
    }

    /// Drops the connection in favour of the peer's own dial. This dial starts again later, unless
    /// the peer's has made the link.
    pub fn yield_to_peer(&mut self, table: &mut LinkTable) {
        if self.connection.is_some() {
            self.drop_connection(table);
            self.paths.record_error(0, PathError::Busy, Instant::now());
            self.paths.reschedule(0, Instant::now() + YIELD_DELAY);
        }
    }

    pub fn end(mut self, farewell: Farewell, table: &mut LinkTable) {
        // Say farewell, because the peer may have accepted the offer and now treat this connection
        // as the lifeline.
        if self.has_open_offer()
            && let Some(connection) = self.connection.take()
        {
            connection.close_with(&Message::Farewell(farewell));
        }
        self.drop_connection(table);
    }

    fn is_for_link(&self) -> bool {
        matches!(self.purpose, Purpose::Link(_))
    }

    fn start(&self, destination: Destination, local: &mut Local) -> Result<Attempt, AttemptError> {
        // A peer may list one of this host's addresses too, such as a container bridge's.
        if let Destination::Ip(address) = destination
            && self.is_for_link()
            && local.own_ips.contains(&address.ip())
        {
            let why = "this host has that address too".into();
            return Err(AttemptError::Path(PathError::Unusable(why)));
        }
        Attempt::start(destination, self.target, self.timeouts, self.peer.index() as u32, local)
    }

    /// Advances one attempt. Returns `true` if it is now authenticated, which ends all other
    /// attempts.
    fn advance_attempt(
        &mut self,
        path: usize,
        mut attempt: Attempt,
        local: &mut Local,
        table: &mut LinkTable,
    ) -> Result<bool, Failure> {
        // A data stream needs no keepalives, because its lifeline notices a lost host.
        match attempt.advance(self.peer.index() as u32, self.is_for_link(), local) {
            Ok(None) => self.attempts.push((path, attempt)),
            Ok(Some((session, capabilities))) => {
                self.attempts.clear();
                self.paths.keep_only(path);
                let channel = attempt.channel;
                let connection = self.connection.insert(Connection { channel, session });
                let requested = match &mut self.purpose {
                    Purpose::Link(negotiation) => {
                        negotiation.acceptor = capabilities;
                        negotiation.advance(self.peer, connection, local, table)
                    }
                    &mut Purpose::Stream(_, binding) => {
                        let attach = Message::Attach { from: local.address.id, binding };
                        AttemptError::of_request(connection.send(&attach, &[]))
                    }
                };
                requested.or_else(|error| self.handle_error(0, error, table))?;
                return Ok(true);
            }
            Err(error) => self.handle_error(path, error, table)?,
        }
        Ok(false)
    }

    /// Reads the answers that have arrived, and then takes a negotiation's next steps.
    fn read_answers(
        &mut self,
        local: &mut Local,
        table: &mut LinkTable,
    ) -> Result<Option<Granted>, AttemptError> {
        for _ in 0..MAX_ANSWERS_PER_POLL {
            let Some(connection) = &mut self.connection else { break };
            let Some((message, received)) = connection.receive()? else { break };
            match (message, &mut self.purpose) {
                (Message::Crossed, Purpose::Link(_)) => self.yield_to_peer(table),
                (Message::Fenced, Purpose::Link(_)) => {
                    let failure = Failure::new(Cause::Unreachable, "it has cut this endpoint off");
                    return Err(AttemptError::Fatal(failure));
                }
                (answer, Purpose::Link(negotiation)) => {
                    if let Some(route) = negotiation.handle(answer, received, local, table)? {
                        return Ok(Some(route).zip(self.connection.take()));
                    }
                }
                (Message::Attached, Purpose::Stream(route, _)) => {
                    return Ok(Some(*route).zip(self.connection.take()));
                }
                (Message::Fenced, Purpose::Stream(..)) => {
                    let why = "it knows of no such link".into();
                    return Err(AttemptError::Path(PathError::Transient(why)));
                }
                (_, Purpose::Stream(..)) => return Err(AttemptError::unexpected_frame()),
            }
        }
        if let Purpose::Link(negotiation) = &mut self.purpose
            && let Some(connection) = &mut self.connection
        {
            negotiation.advance(self.peer, connection, local, table)?;
        }
        Ok(None)
    }

    /// Records an error on one path. Fails only if the error is fatal to the whole dial.
    fn handle_error(
        &mut self,
        path: usize,
        error: AttemptError,
        table: &mut LinkTable,
    ) -> Result<(), Failure> {
        let is_due_at_once = matches!(error, AttemptError::HandshakeTimedOut);
        let error = match error {
            AttemptError::Fatal(failure) => return Err(failure),
            AttemptError::HandshakeTimedOut => {
                self.timeouts = self.timeouts.saturating_add(1);
                PathError::Busy
            }
            // A closing peer stops listening first. Retry, because its lifeline is about to report
            // the close.
            AttemptError::Path(PathError::Gone(why)) if !self.is_for_link() => {
                PathError::Transient(why)
            }
            // The lifeline shows that the peer is alive, so it is probably busy and its backlog is
            // full.
            AttemptError::ConnectTimedOut(why) if !self.is_for_link() => {
                table.cq.push_back(Entry::Notice(format!(
                    "the TCP stream to {} has {why}, and is tried again; the peer is busy with a \
                     full backlog, or a firewall drops the connection",
                    self.peer
                )));
                PathError::Busy
            }
            AttemptError::ConnectTimedOut(why) => PathError::Unusable(why),
            AttemptError::Path(error) => error,
        };
        self.paths.record_error(path, error, Instant::now());
        if is_due_at_once {
            self.paths.reschedule(path, Instant::now());
        }
        self.drop_connection(table);
        Ok(())
    }

    fn drop_connection(&mut self, table: &mut LinkTable) {
        self.connection = None;
        if let Purpose::Link(negotiation) = &mut self.purpose {
            negotiation.withdraw(table);
        }
    }
}
