//! Connections that others have made, until they have proved the secret and said what they want.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use slab::Slab;
use socket2::Socket;

use super::channel::{Channel, Line, Passed};
use super::handshake::{self, Session};
use super::local::Local;
use super::timers::{Deadlines, LONGEST};
use super::wire::{Message, Refusal};
use crate::os::poller::{Readiness, Watcher};

/// The most connections that have sent no good hello.
const MAX_SILENT: usize = 128;
/// The most that have. They are counted apart, so that strangers cannot push them out.
const MAX_CHALLENGED: usize = 1024;
/// A connector that was timed out gets twice as long, up to this many times over.
const MAX_DOUBLINGS: u8 = 10;

struct Caller {
    channel: Channel,
    /// `None` until its hello.
    session: Option<Session>,
    patience: Duration,
}

/// What a connector that has proved the secret asks for.
pub(super) struct Request {
    pub line: Line,
    pub message: Message,
    pub passed: Passed,
    /// How long it may take over its next request.
    pub patience: Duration,
}

pub(super) struct Incoming {
    callers: Slab<Caller>,
    /// Keys, oldest first.
    silent: VecDeque<usize>,
    challenged: VecDeque<usize>,
    pub deadlines: Deadlines,
    watcher: Watcher,
}

impl Incoming {
    pub fn new(watcher: Watcher) -> Self {
        let (silent, challenged, deadlines) = Default::default();
        Self { callers: Slab::new(), silent, challenged, deadlines, watcher }
    }

    /// Whether a connector that seems to know the secret is expected to speak.
    pub fn expects_member(&self) -> bool {
        !self.challenged.is_empty()
    }

    /// Takes on a new connection and returns its key, unless it cannot be watched.
    pub fn add(&mut self, socket: Socket, is_near: bool, local: &Local) -> Option<usize> {
        let key = self.callers.vacant_key();
        let channel =
            Channel::new(socket, is_near, &self.watcher, key as u32, Readiness::IN).ok()?;
        self.callers.insert(Caller { channel, session: None, patience: local.handshake_timeout });
        self.enqueue(key);
        Some(key)
    }

    /// Waits for another request from a connector whose last was declined.
    pub fn keep(&mut self, Line { mut channel, session }: Line, patience: Duration) {
        let key = self.callers.vacant_key();
        if channel.rewatch(&self.watcher, key as u32).is_ok() {
            self.callers.insert(Caller { channel, session: Some(session), patience });
            self.enqueue(key);
        }
    }

    /// Reads what a connection has sent. One that makes a request leaves this table.
    pub fn serve(&mut self, key: usize, local: &mut Local) -> Option<Request> {
        let caller = self.callers.get_mut(key)?;
        let Ok(frame) = caller.channel.receive() else {
            self.turn_away(key, None);
            return None;
        };
        let (frame, passed) = frame?;
        if caller.session.is_none() {
            if let Err(refusal) = self.challenge(key, &frame, local) {
                self.turn_away(key, refusal);
            }
            return None;
        }
        let Caller { channel, session, patience } = self.remove(key)?;
        let mut session = session?;
        let message = session.open(&frame).ok()?;
        Some(Request { line: Line { channel, session }, message, passed, patience })
    }

    pub fn turn_away(&mut self, key: usize, refusal: Option<Refusal>) {
        crate::log!(debug, ?refusal, "an incoming connection is dropped");
        if let (Some(caller), Some(refusal)) = (self.remove(key), refusal) {
            // A connector that misses it sees the connection close.
            let _ = caller.channel.send(&refusal.encode(), &[]);
        }
    }

    /// Frees a descriptor by dropping the oldest silent connection, if there is one.
    pub fn make_room(&mut self) -> bool {
        let Some(&oldest) = self.silent.front() else { return false };
        self.turn_away(oldest, Some(Refusal::OutOfDescriptors));
        true
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.watcher.clone());
    }

    fn challenge(
        &mut self,
        key: usize,
        hello: &[u8],
        local: &mut Local,
    ) -> Result<(), Option<Refusal>> {
        let answer = handshake::answer(&local.credentials, local.nonces.draw(), hello)?;
        let caller = &mut self.callers[key];
        let pidfd = local.pidfd_for(caller.channel.near().is_some());
        caller.channel.send(&answer.challenge, pidfd.as_slice()).or(Err(Refusal::Crowded))?;
        caller.session = Some(answer.session);
        caller.patience = LONGEST.min(caller.patience * (1 << answer.lapses.min(MAX_DOUBLINGS)));
        self.silent.retain(|&other| other != key);
        self.enqueue(key);
        Ok(())
    }

    fn enqueue(&mut self, key: usize) {
        let caller = &self.callers[key];
        self.deadlines.set(key, Some(Instant::now() + caller.patience));
        let (queue, most) = match caller.session {
            None => (&mut self.silent, MAX_SILENT),
            Some(_) => (&mut self.challenged, MAX_CHALLENGED),
        };
        queue.push_back(key);
        if queue.len() > most {
            let oldest = queue[0];
            self.turn_away(oldest, Some(Refusal::Crowded));
        }
    }

    fn remove(&mut self, key: usize) -> Option<Caller> {
        let caller = self.callers.try_remove(key)?;
        let queue = if caller.session.is_some() { &mut self.challenged } else { &mut self.silent };
        queue.retain(|&other| other != key);
        self.deadlines.set(key, None);
        Some(caller)
    }
}
