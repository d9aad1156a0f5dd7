//! The socket that stays open beside each link, to tell how the link ends.

use std::os::fd::BorrowedFd;

use rustc_hash::FxHashMap;
use rustix::io::Errno;

use super::channel::{End, Line};
use super::wire::{Binding, Message};
use crate::link::host::{Farewell, LinkTable};
use crate::memory::KeyId;
use crate::os::poller::Watcher;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::Route;
use crate::types::{Cause, Error, Failure, Peer, Result, Transport};

/// More frames than a sender can have waiting, so that only a flood meets this limit.
const MAX_FRAMES_PER_TURN: usize = 4096;

struct Lifeline {
    peer: Peer,
    line: Line,
    /// A TCP link that the peer has yet to bring its data stream for.
    unattached: Option<Route>,
    /// How the link ended, once that has been read.
    verdict: Option<Failure>,
}

pub(super) struct Lifelines {
    /// By [`Peer::index`], which is also the key under which each is watched.
    lines: FxHashMap<usize, Box<Lifeline>>,
    watcher: Watcher,
}

impl Lifelines {
    pub fn new(watcher: Watcher) -> Self {
        Self { lines: FxHashMap::default(), watcher }
    }

    pub fn len(&self) -> usize {
        self.lines.len()
    }

    pub fn add(
        &mut self,
        peer: Peer,
        mut line: Line,
        unattached: Option<Route>,
        table: &mut LinkTable,
    ) {
        if let Err(error) = line.channel.rewatch(&self.watcher, peer.index() as u32) {
            let failure = Failure::new(Cause::LocalFault, error.to_string());
            table.cq.push_back(Entry::Broken(peer, failure));
            return line.end_with(&Message::Farewell(Farewell::CutOff));
        }
        self.lines
            .insert(peer.index(), Box::new(Lifeline { peer, line, unattached, verdict: None }));
    }

    /// The link that awaits a data stream with this binding.
    pub fn unattached(&mut self, peer: Peer, binding: &Binding) -> Option<&mut Option<Route>> {
        let lifeline = self.get(peer)?;
        (lifeline.line.session.binding() == *binding).then_some(&mut lifeline.unattached)
    }

    /// Reports the memory that a peer has passed, and returns how its link ended, if it has.
    pub fn read(&mut self, key: usize, cq: &mut CompletionQueue) -> Option<(Peer, Failure)> {
        let lifeline = self.lines.get_mut(&key)?;
        if lifeline.verdict.is_none() {
            lifeline.verdict = lifeline.read(cq);
        }
        Some((lifeline.peer, lifeline.verdict.clone()?))
    }

    pub fn share(&mut self, peer: Peer, id: KeyId, memory: BorrowedFd<'_>) -> Result<bool> {
        let Some(Lifeline { line, .. }) = self.get(peer) else { return Ok(false) };
        // The rest of the buffer is kept for the farewell.
        if !shares_memory(line) || !line.channel.is_roomy() {
            return Ok(false);
        }
        match line.send(&Message::Share(id), &[memory]) {
            Ok(()) => Ok(true),
            Err(Errno::AGAIN | Errno::TOOMANYREFS | Errno::PIPE | Errno::CONNRESET) => Ok(false),
            Err(why) => Err(Error::os("pass memory to a neighbour", why)),
        }
    }

    pub fn hang_up(&mut self, peer: Peer, farewell: Farewell) {
        if let Some(lifeline) = self.lines.remove(&peer.index()) {
            lifeline.line.end_with(&Message::Farewell(farewell));
        }
    }

    fn get(&mut self, peer: Peer) -> Option<&mut Lifeline> {
        self.lines.get_mut(&peer.index()).map(Box::as_mut)
    }
}

fn shares_memory(line: &Line) -> bool {
    line.channel.rules_out(Transport::Shm).is_none()
}

impl Lifeline {
    fn read(&mut self, cq: &mut CompletionQueue) -> Option<Failure> {
        for _ in 0..MAX_FRAMES_PER_TURN {
            let (cause, detail) = match self.line.receive().transpose()? {
                Ok((Message::Share(id), mut passed)) if shares_memory(&self.line) => {
                    cq.push_back(match passed.fds.pop() {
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
                // A crash leaves nothing unread here, unless it came before the acceptance was.
                Err(End::Reset) if self.unattached.is_none() => {
                    (Cause::Unreachable, "its host has given the connection up".into())
                }
                Err(End::Closed | End::Reset | End::Exited) => {
                    (Cause::Crashed, "its process ended without closing the endpoint".into())
                }
                Err(End::Lost(why)) => {
                    (Cause::Unreachable, format!("its host stopped answering: {why}"))
                }
                Err(End::Fault(fault)) => (Cause::Protocol, fault.to_string()),
            };
            // Whoever asked may not be the one that reports it, so the next poll must come here.
            self.line.channel.stop_reading();
            return Some(Failure::new(cause, detail));
        }
        None
    }
}
