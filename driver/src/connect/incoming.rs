//! Holds accepted connections until they have proved the secret and made a request.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use slab::Slab;
use socket2::Socket;

use super::channel::{Channel, Connection};
use super::handshake::{self, Session};
use super::local::Local;
use super::manager::ConnectionManager;
use super::timers::{Deadlines, MAX_TIMEOUT};
use super::wire::{Message, Refusal};
use crate::link::host::LinkTable;
use crate::os::poller::{Readiness, Watcher};
use crate::transport::probe::{Acceptor, BadProbe};
use crate::types::Transport;

/// The most connections that have sent no valid hello.
const MAX_SILENT: usize = 128;
/// The most connections that have sent a valid hello. They are counted separately, so that
/// strangers cannot evict them.
const MAX_CHALLENGED: usize = 1024;
/// Each timeout doubles a connector's time for its next try, at most this many times.
const MAX_DOUBLINGS: u8 = 10;

struct Pending {
    channel: Channel,
    /// `None` until a valid hello has arrived.
    session: Option<Session>,
    timeout: Duration,
    /// Made for the connector's first probe.
    responder: Option<Box<Acceptor>>,
}

impl Pending {
    /// Sends a message on a connection that has a session. `false` if that failed.
    fn send(&mut self, message: &Message) -> bool {
        let Some(session) = &mut self.session else { return false };
        let is_sent = self.channel.send(&session.seal(message), &[]).is_ok();
        session.count_sent();
        is_sent
    }

    /// Sends the answers of the probes that have ended. `false` if that failed.
    fn send_answers(&mut self, local: &mut Local, table: &mut LinkTable) -> bool {
        let answers =
            self.responder.as_mut().map(|it| it.answers(&mut local.prober, &mut table.backends));
        answers.into_iter().flatten().all(|answer| self.send(&Message::Probe(answer)))
    }
}

pub(super) struct Incoming {
    connections: Slab<Pending>,
    /// The keys of connections without a valid hello, oldest first.
    silent: VecDeque<usize>,
    /// The keys of all other connections, oldest first.
    challenged: VecDeque<usize>,
    pub deadlines: Deadlines,
    watcher: Watcher,
}

impl Incoming {
    pub fn new(watcher: Watcher) -> Self {
        let (silent, challenged, deadlines) = Default::default();
        Self { connections: Slab::new(), silent, challenged, deadlines, watcher }
    }

    /// Whether a connector has sent a valid hello, so that its request should follow soon.
    pub fn expects_request(&self) -> bool {
        !self.challenged.is_empty()
    }

    /// Rejects a connection if its deadline has passed.
    pub fn expire(&mut self, key: usize, now: Instant) {
        if self.deadlines.is_due(key, now) {
            self.reject(key, Some(Refusal::TimedOut));
        }
    }

    /// Adds a new connection and returns its key. Drops the connection if it cannot be watched.
    pub fn add(&mut self, socket: Socket, is_unix: bool, local: &Local) -> Option<usize> {
        let key = self.connections.vacant_key();
        let channel =
            Channel::new(socket, is_unix, &self.watcher, key as u32, Readiness::IN).ok()?;
        self.insert(channel, None, local.config.handshake_timeout);
        Some(key)
    }

    /// Stores a connection under the vacant key, which its channel must be watched under.
    fn insert(&mut self, channel: Channel, session: Option<Session>, timeout: Duration) {
        let key = self.connections.insert(Pending { channel, session, timeout, responder: None });
        self.enqueue(key);
    }

    /// Reads from a connection, and answers probes. Any other request goes to the manager, and
    /// takes the connection with it.
    pub fn serve(&mut self, key: usize, manager: &mut ConnectionManager, table: &mut LinkTable) {
        let (Some(pending), local) = (self.connections.get_mut(key), &mut manager.local) else {
            return;
        };
        let (true, Ok(frame)) = (pending.send_answers(local, table), pending.channel.receive())
        else {
            return self.reject(key, None);
        };
        let Some((frame, received)) = frame else { return };
        let Some(session) = &mut pending.session else {
            if let Err(refusal) = self.challenge(key, &frame, local) {
                self.reject(key, refusal);
            }
            return;
        };
        let message = session.open(&frame);
        if let Ok(Message::Probe(request)) = &message {
            if !self.answer_probe(key, request, local, table) {
                self.reject(key, None);
            }
            return;
        }
        let Some(Pending { channel, session: Some(session), timeout, .. }) = self.remove(key)
        else {
            return;
        };
        let connection = Connection { channel, session };
        match message {
            Ok(Message::Offer(offer)) => {
                // Take a declined connection back, to wait for the next offer.
                let key = self.connections.vacant_key() as u32;
                if let Some(mut declined) = manager.answer_offer(connection, offer, received, table)
                    && declined.channel.rewatch(&self.watcher, key).is_ok()
                {
                    self.insert(declined.channel, Some(declined.session), timeout);
                }
            }
            Ok(Message::Attach { from, binding }) => {
                manager.attach(connection, &from, &binding, table)
            }
            _ => crate::log!(debug, "a connector spoke out of turn and is dropped"),
        }
    }

    /// Handles a probe, and gives the connector time to finish it. `false` if the connection must
    /// be dropped.
    fn answer_probe(
        &mut self,
        key: usize,
        request: &[u8],
        local: &mut Local,
        table: &mut LinkTable,
    ) -> bool {
        let pending = &mut self.connections[key];
        self.deadlines.set(key, Some(Instant::now() + pending.timeout));
        if let Some(why) = local.why_broken(Transport::Verbs) {
            return pending.send(&Message::Decline(why.into()));
        }
        let responder = match &mut pending.responder {
            Some(responder) => responder,
            none => match Acceptor::new(&self.watcher, key as u32) {
                Ok(responder) => none.insert(Box::new(responder)),
                Err(error) => return pending.send(&Message::Decline(error.to_string())),
            },
        };
        let handled = responder.handle(request, &mut local.prober, &mut table.backends);
        self.deadlines.set(key, Some(Instant::now() + pending.timeout + responder.delay()));
        match handled {
            Ok(Ok(())) => pending.send_answers(local, table),
            Ok(Err(error)) => pending.send(&Message::Decline(error.to_string())),
            Err(BadProbe) => false,
        }
    }

    fn reject(&mut self, key: usize, refusal: Option<Refusal>) {
        crate::log!(debug, ?refusal, "an incoming connection is dropped");
        if let (Some(pending), Some(refusal)) = (self.remove(key), refusal) {
            // If the send fails, the connector just sees the close.
            let _ = pending.channel.send(&refusal.encode(), &[]);
        }
    }

    /// Frees a descriptor by dropping the oldest silent connection, if there is one.
    pub fn make_room(&mut self) -> bool {
        let Some(&oldest) = self.silent.front() else { return false };
        self.reject(oldest, Some(Refusal::OutOfDescriptors));
        true
    }

    fn challenge(
        &mut self,
        key: usize,
        hello: &[u8],
        local: &mut Local,
    ) -> Result<(), Option<Refusal>> {
        let answer = handshake::answer(&local.credentials, local.nonces.draw(), hello)?;
        let pending = &mut self.connections[key];
        let pidfd = local.pidfd_for(pending.channel.neighbour.is_some());
        pending.channel.send(&answer.challenge, pidfd.as_slice()).or(Err(Refusal::Crowded))?;
        pending.session = Some(answer.session);
        pending.timeout =
            MAX_TIMEOUT.min(pending.timeout * (1 << answer.timeouts.min(MAX_DOUBLINGS)));
        self.silent.retain(|&other| other != key);
        self.enqueue(key);
        Ok(())
    }

    fn enqueue(&mut self, key: usize) {
        let pending = &self.connections[key];
        self.deadlines.set(key, Some(Instant::now() + pending.timeout));
        let (queue, most) = match pending.session {
            None => (&mut self.silent, MAX_SILENT),
            Some(_) => (&mut self.challenged, MAX_CHALLENGED),
        };
        queue.push_back(key);
        if queue.len() > most {
            let oldest = queue[0];
            self.reject(oldest, Some(Refusal::Crowded));
        }
    }

    fn remove(&mut self, key: usize) -> Option<Pending> {
        let pending = self.connections.try_remove(key)?;
        let queue = if pending.session.is_some() { &mut self.challenged } else { &mut self.silent };
        queue.retain(|&other| other != key);
        self.deadlines.set(key, None);
        Some(pending)
    }
}
