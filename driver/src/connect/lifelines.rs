//! A lifeline is the bootstrap socket that stays open beside a link. It reports how the link ends,
//! and passes shared memory between neighbours.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::channel::{Connection, Disconnect};
use super::timers::Deadlines;
use super::wire::{Binding, Message};
use crate::link::host::Farewell;
use crate::memory::KeyId;
use crate::os::poller::Watcher;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::Route;
use crate::types::{Cause, Error, Failure, Peer, Result, Transport};

/// This is more than a socket's buffer holds, so only a flood reaches the limit.
const MAX_FRAMES_PER_POLL: usize = 4096;
/// How long a peer that neither answers a farewell nor dies may keep a failure from being reported.
/// The kernel needs far less to close the descriptors of a dead process.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

struct Lifeline {
    peer: Peer,
    connection: Connection,
    /// Set while a TCP link waits for the peer to connect its data stream.
    unattached: Option<Route>,
    /// Why the link ended, once that is known.
    failure: Option<Failure>,
    /// Why the link ends unless the peer turns out to have crashed. It has been sent its farewell.
    unless_crashed: Option<Failure>,
}

pub(super) struct Lifelines {
    /// Indexed by [`Peer::index`], which is also each socket's key in the poller.
    by_peer: FxHashMap<usize, Box<Lifeline>>,
    /// When each lifeline stops waiting for the answer to its farewell.
    pub deadlines: Deadlines,
    watcher: Watcher,
}

impl Lifelines {
    pub fn new(watcher: Watcher) -> Self {
        Self { by_peer: FxHashMap::default(), deadlines: Deadlines::default(), watcher }
    }

    pub fn len(&self) -> usize {
        self.by_peer.len()
    }

    pub fn add(
        &mut self,
        peer: Peer,
        mut connection: Connection,
        unattached: Option<Route>,
        cq: &mut CompletionQueue,
    ) {
        if let Err(error) = connection.channel.rewatch(&self.watcher, peer.index() as u32) {
            let failure = Failure::new(Cause::LocalFault, error.to_string());
            cq.push_back(Entry::Broken(peer, failure));
            return connection.close_with(&Message::Farewell(Farewell::CutOff));
        }
        let lifeline =
            Lifeline { peer, connection, unattached, failure: None, unless_crashed: None };
        self.by_peer.insert(peer.index(), Box::new(lifeline));
    }

    /// Returns the `unattached` field of the peer's lifeline, if `binding` names that lifeline.
    pub fn unattached(&mut self, peer: Peer, binding: &Binding) -> Option<&mut Option<Route>> {
        let lifeline = self.get(peer)?;
        (lifeline.connection.session.binding() == *binding).then_some(&mut lifeline.unattached)
    }

    /// Reads a lifeline, and queues any memory that the peer has shared. Returns the failure if the
    /// link has ended.
    pub fn read(&mut self, key: usize, cq: &mut CompletionQueue) -> Option<(Peer, Failure)> {
        let lifeline = self.by_peer.get_mut(&key)?;
        if lifeline.failure.is_none() {
            lifeline.failure = lifeline.read(cq);
        }
        if lifeline.failure.is_none() && lifeline.unless_crashed.is_some() {
            let is_overdue = self.deadlines.is_due(key, Instant::now());
            lifeline.failure = lifeline.unless_crashed.clone().filter(|_| is_overdue);
        }
        Some((lifeline.peer, lifeline.failure.clone()?))
    }

    /// Sends the farewell but keeps listening: a live peer answers with its own at its next poll,
    /// and a dead one's socket closes. Returns `false` if the peer has no lifeline.
    pub fn check_for_crash(&mut self, peer: Peer, failure: &Failure) -> bool {
        let Some(lifeline) = self.get(peer).filter(|it| it.peer == peer) else { return false };
        if lifeline.unless_crashed.replace(failure.clone()).is_none() {
            // If the socket has closed already, the next read says how.
            let _ = lifeline.connection.send(&Message::Farewell(Farewell::CutOff), &[]);
            self.deadlines.set(peer.index(), Some(Instant::now() + ANSWER_TIMEOUT));
        }
        true
    }

    pub fn share(&mut self, peer: Peer, id: KeyId, memory: BorrowedFd<'_>) -> Result<bool> {
        let Some(Lifeline { connection, .. }) = self.get(peer) else { return Ok(false) };
        // Leave room in the send buffer for the farewell.
        if !shares_memory(connection) || !connection.channel.has_send_room() {
            return Ok(false);
        }
        match connection.send(&Message::Share(id), &[memory]) {
            Ok(()) => Ok(true),
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::PIPE | Errno::CONNRESET) => Ok(false),
            Err(why) => Err(Error::os("pass memory to a neighbour", why)),
        }
    }

    pub fn hang_up(&mut self, peer: Peer, farewell: Farewell) {
        self.deadlines.set(peer.index(), None);
        let lifeline = self.by_peer.remove(&peer.index());
        if let Some(lifeline) = lifeline.filter(|lifeline| lifeline.unless_crashed.is_none()) {
            lifeline.connection.close_with(&Message::Farewell(farewell));
        }
    }

    fn get(&mut self, peer: Peer) -> Option<&mut Lifeline> {
        self.by_peer.get_mut(&peer.index()).map(Box::as_mut)
    }
}

fn shares_memory(connection: &Connection) -> bool {
    connection.channel.rules_out(Transport::Shm).is_none()
}

impl Lifeline {
    fn read(&mut self, cq: &mut CompletionQueue) -> Option<Failure> {
        for _ in 0..MAX_FRAMES_PER_POLL {
            let (cause, detail) = match self.connection.receive().transpose()? {
                Ok((Message::Share(id), mut received)) if shares_memory(&self.connection) => {
                    cq.push_back(match received.fds.pop() {
                        Some(memory) => Entry::Shared(self.peer, id, memory),
                        None => Entry::Notice(format!(
                            "no descriptor is left for memory from {}; raise `ulimit -n`",
                            self.peer
                        )),
                    });
                    continue;
                }
                Ok((Message::Farewell(Farewell::Departing), _)) => {
                    (Cause::Departed, "it closed the link".into())
                }
                Ok((Message::Farewell(Farewell::CutOff), _)) => {
                    (Cause::Unreachable, "it has cut this endpoint off".into())
                }
                Ok(_) => (Cause::Protocol, "it sent a frame that this link does not take".into()),
                // A crashed peer sends a reset only if it had unread input. That can only be the
                // `Accept` or a farewell, so at other times a reset means a lost host.
                Err(Disconnect::Reset)
                    if self.unattached.is_none() && self.unless_crashed.is_none() =>
                {
                    (Cause::Unreachable, "its host has given the connection up".into())
                }
                Err(Disconnect::Closed | Disconnect::Reset | Disconnect::Exited) => {
                    (Cause::Crashed, "its process ended without closing the endpoint".into())
                }
                Err(Disconnect::Lost(why)) => {
                    (Cause::Unreachable, format!("its host stopped answering: {why}"))
                }
                Err(Disconnect::BadFrame(error)) => (Cause::Protocol, error.to_string()),
            };
            // Keep the socket readable, so the next poll reports the failure even if this caller
            // ignores it.
            self.connection.channel.stop_reading();
            let held = self.unless_crashed.clone().filter(|_| cause != Cause::Crashed);
            return Some(held.unwrap_or_else(|| Failure::new(cause, detail)));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use rustix::event::{PollFd, PollFlags, poll};

    use super::*;
    use crate::connect::channel::Channel;
    use crate::connect::handshake::{Capabilities, Credentials, HelloSent, answer};
    use crate::os::poller::{Poller, Readiness};
    use crate::types::{Secret, WorkStatus};

    #[test]
    fn a_peer_on_another_host_that_dies_with_the_farewell_unread_has_crashed() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let here = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (there, _) = listener.accept().unwrap();
        here.set_nonblocking(true).unwrap();
        let capabilities = Capabilities { transports: 0, greeting: 0 };
        let own = Credentials { secret: Secret::new("job"), id: [1; 16], capabilities };
        let hello = HelloSent::new(&own, own.id, [0; 16], 0);
        let session = answer(&own, [1; 16], hello.hello()).unwrap().session;
        let (mut poller, peer) = (Poller::new().unwrap(), Peer::numbered(0));
        let channel = Channel::new(here.into(), false, &poller.watcher(0), 0, Readiness::IN);
        let connection = Connection { channel: channel.unwrap(), session };
        let mut cq = CompletionQueue::new();
        let mut lifelines = Lifelines::new(poller.watcher(0));
        lifelines.add(peer, connection, None, &mut cq);

        let refusal = Failure::of_status(WorkStatus::RemoteAccess, "card");
        assert!(lifelines.check_for_crash(peer, &refusal));
        poll(&mut [PollFd::new(&there, PollFlags::IN)], None).unwrap();
        drop(there);
        poller.wait(None);
        let (_, failure) = lifelines.read(peer.index(), &mut cq).unwrap();
        assert_eq!(failure.cause(), Cause::Crashed, "{failure}");
    }
}
