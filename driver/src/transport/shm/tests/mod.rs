//! Two back ends in one thread. A test plays a peer that is stopped, killed or corrupt by writing
//! to the shared memory itself.

mod garbage;
mod ring;
mod stopped;

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};

use super::segment::End;
use super::*;
use crate::memory::Key;
use crate::os::poller::Poller;
use crate::queue::queue_pair::{Action, KIND_MESSAGE, Nowhere};
use crate::types::{Cause, Lane};

/// Large enough to be shared between reader and owner, in four chunks.
const LARGE_BYTES: usize = 256 << 10;
const KEY: KeyId = KeyId(1 << 63 | 5);

/// An endpoint with one link, number 0.
struct Side {
    shm: Shm,
    poller: Poller,
    cq: CompletionQueue,
    /// This process's exit stands for the peer's. The peer's memory is really in the test's
    /// process.
    peer_process: Child,
}

fn peer() -> Peer {
    Peer::numbered(0)
}

fn memory(len: usize, fill: u8) -> Span {
    let bytes = vec![fill; len].leak();
    // SAFETY: the bytes are leaked, and nothing else refers to them.
    unsafe { Span::from_raw(bytes.as_mut_ptr(), len) }
}

fn contents(span: &Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len()];
    span.copy_to(0, &mut bytes);
    bytes
}

fn pair() -> (Side, Side) {
    let (mut connector, acceptor, answer) = half_made_pair();
    connector.shm.confirm(0, answer).unwrap();
    (connector, acceptor)
}

/// A link that is up at the acceptor, with the answer that the connector has yet to see.
fn half_made_pair() -> (Side, Side, Terms) {
    let (mut connector, mut acceptor) = (Side::new(), Side::new());
    let (_, offer) = connector.shm.offer(peer(), Some(&connector.neighbour())).unwrap();
    let (_, answer) = acceptor.shm.accept(peer(), Some(&acceptor.neighbour()), offer).unwrap();
    (connector, acceptor, answer)
}

impl Side {
    fn new() -> Self {
        let poller = Poller::new().unwrap();
        let shm = Shm::new(&Config::default(), poller.watcher(0)).unwrap();
        let peer_process = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
        Self { shm, poller, cq: CompletionQueue::new(), peer_process }
    }

    fn neighbour(&self) -> Neighbour {
        let pidfd = pidfd_open(Pid::from_child(&self.peer_process), PidfdFlags::empty()).unwrap();
        Neighbour { pid: Some(getpid()), pidfd: Some(pidfd.into()) }
    }

    fn segment(&self) -> &Segment {
        &self.shm.poll_set.get(0).unwrap().remote.segment
    }

    fn theirs(&self) -> &End {
        self.segment().theirs()
    }

    fn notify(&self) {
        self.shm.poll_set.get(0).unwrap().remote.notify();
    }

    fn kill_peer(&mut self) {
        self.peer_process.kill().unwrap();
        self.peer_process.wait().unwrap();
    }

    fn send_as(&mut self, kind: u8, payload: &[u8]) -> Posted {
        let (parts, len) = (&[payload], payload.len());
        let frame = Frame { kind, lane: Lane::Data, header: [0; 3], parts, len, token: None };
        self.shm.send(0, &frame, &mut self.cq)
    }

    fn send(&mut self) -> Posted {
        self.send_as(KIND_MESSAGE, &[])
    }

    fn receive(&mut self) -> Option<Arrival> {
        self.shm.receive(&Nowhere, &mut self.cq)
    }

    fn export(&mut self, memory: &Span) -> Key {
        let (address, len, access) =
            (memory.as_ptr() as u64, memory.len() as u64, Access::ReadWrite);
        self.shm.expose(KEY, memory, access, None, &mut Default::default());
        Key { id: KEY, address, len, access, remote_key: None, is_lent: false }
    }

    fn conceal(&mut self) -> Posted {
        self.shm.conceal(KEY, &mut self.cq)
    }

    fn start(&mut self, key: Key, action: Action) -> Started {
        self.shm.start(0, &Work { action, key, offset: 0, token: 9 }, &mut self.cq)
    }

    /// Starts a large read of memory that the owner has filled with 7, and returns the read's
    /// buffer.
    fn read_from(&mut self, owner: &mut Side) -> Span {
        let (key, into) = (owner.export(&memory(LARGE_BYTES, 7)), memory(LARGE_BYTES, 0));
        let started = self.start(key, Action::Read(into.clone()));
        assert!(matches!(started, Started::Posted(Posted::InFlight)));
        into
    }

    fn end(&mut self, how: Ending) {
        self.shm.end(0, peer(), how, &Failure::new(Cause::Evicted, "test"), &mut self.cq);
    }

    /// Polls until the back end may sleep, and returns the entries of its completion queue.
    fn settle(&mut self) -> Vec<Entry> {
        for _ in 0..100_000 {
            if self.receive().is_none() && self.shm.arm(&mut self.cq) {
                return self.cq.drain(..).collect();
            }
        }
        panic!("the back end never comes to rest");
    }

    /// As [`Side::settle`], after a wakeup that must be due already.
    fn wake(&mut self) -> Vec<Entry> {
        self.poller.wait(Some(Duration::ZERO));
        let (_, key, readiness) = self.poller.next().expect("the wakeup was lost");
        self.shm.ready(key, readiness, &mut self.cq);
        self.settle()
    }

    fn has_freed_its_link(&self) -> bool {
        self.shm.numbers.is_empty() && self.shm.poll_set.get(0).is_none() && !self.shm.lingers()
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.kill_peer();
    }
}
