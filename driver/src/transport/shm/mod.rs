//! The shared-memory back end: a ring for each direction, and cross-process copies for one-sided
//! work.

mod cross;
mod doorbell;
mod job;
mod key_table;
mod poll_set;
mod queue_pair;
mod segment;
mod survey;
mod terms;
#[cfg(test)]
mod tests;
mod transfers;

use slab::Slab;

use self::key_table::Grant;
use self::poll_set::{PollSet, Pollable};
pub(crate) use self::queue_pair::QueuePair;
use self::segment::Segment;
pub(crate) use self::survey::survey;
use self::terms::Local;
use crate::memory::{Access, KeyId, Span};
use crate::os::poller::{Readiness, Watcher};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Arrival, Backend, Ending, Frame, Neighbour, Placement, Plan, QueuePairId, Started, Terms, Work,
};
use crate::types::{Config, Error, Failure, Header, LinkInfo, Peer, Posted, Result, Transport};

/// The watcher's key for the eventfd. Every other key is the number of a fenced queue pair, and
/// stands for its peer's pidfd.
const WAKE: u32 = u32::MAX;
/// A stream has this many chunks, so that the copies into and out of the ring overlap.
const STREAM_CHUNKS: usize = 8;
const MIN_CHUNK_BYTES: usize = 16 << 10;

pub(crate) struct Shm {
    poll_set: PollSet<QueuePair>,
    local: Local,
    /// Hands out queue pair numbers, and holds an offered segment between `offer` and `confirm`.
    numbers: Slab<Option<(Peer, Neighbour, Segment)>>,
    /// Fenced queue pairs, each with the watched copy of its peer's pidfd.
    fenced: Vec<(QueuePairId, Option<std::os::fd::OwnedFd>)>,
    /// Revoked keys with which some peer is still writing.
    concealing: Vec<KeyId>,
    watcher: Watcher,
}

fn neighbour(near: Option<&Neighbour>) -> Result<&Neighbour> {
    near.ok_or_else(|| Error::unavailable(Transport::Shm, "the peer is on another host"))
}

impl Shm {
    pub fn new(config: &Config, watcher: Watcher) -> Result<Self> {
        let local = Local::new(config)?;
        // Edge-triggered, so that a wakeup costs no read.
        watcher.add(&local.wake, WAKE, Readiness::IN | Readiness::ET)?;
        let (numbers, fenced, concealing) = Default::default();
        Ok(Self { poll_set: PollSet::new(), local, numbers, fenced, concealing, watcher })
    }

    /// Sends a caller's message, if the ring is known to have room.
    #[inline(always)]
    pub fn try_send(&mut self, id: QueuePairId, header: Header, payload: &[u8]) -> bool {
        let Some(qp) = self.poll_set.get_mut(id) else { return false };
        qp.try_send(header, payload)
    }

    /// The queue pair for a burst: the `wanted` one, or else the one that was polled last.
    #[inline(always)]
    pub fn begin_burst(
        &mut self,
        wanted: Option<QueuePairId>,
        may_spin: impl FnOnce() -> bool,
    ) -> Option<&mut QueuePair> {
        // Spin only if the next message is likely to come from this queue pair.
        let is_likely = wanted.is_some() || self.poll_set.polled_count() == 1;
        let qp = match wanted {
            Some(id) => self.poll_set.get_mut(id)?,
            None => self.poll_set.current()?,
        };
        qp.begin_burst(|| is_likely && may_spin()).then_some(qp)
    }

    /// Finishes the revocations and frees the fenced queue pairs that no peer is using any more.
    /// `true` if there were any.
    #[cold]
    fn release_unused(&mut self, cq: &mut CompletionQueue) -> bool {
        let before = self.concealing.len() + self.fenced.len();
        self.fenced.retain(|(id, pidfd)| {
            let Some(qp) = self.poll_set.get_mut(*id) else { return false };
            qp.check_write_guard();
            let over = qp.is_over();
            if over {
                pidfd.iter().for_each(|pidfd| self.watcher.remove(pidfd));
                self.poll_set.remove(*id);
                self.numbers.remove(*id as usize);
            } else if pidfd.is_none() && qp.holds_our_memory() && qp.look_for_exit() {
                self.poll_set.unpark(*id);
            }
            !over
        });
        self.concealing.retain(|&key| {
            let in_use = self.poll_set.iter().any(|qp| qp.is_writing(key.0));
            cq.extend((!in_use).then_some(Entry::Concealed(key)));
            in_use
        });
        self.concealing.len() + self.fenced.len() < before
    }

    fn holds_our_memory(&self, id: QueuePairId) -> bool {
        self.poll_set.get(id).is_some_and(QueuePair::holds_our_memory)
    }

    fn has_unreleased(&self) -> bool {
        !self.concealing.is_empty() || !self.fenced.is_empty()
    }
}

impl Backend for Shm {
    fn transport(&self) -> Transport {
        Transport::Shm
    }

    fn offer(&mut self, peer: Peer, near: Option<&Neighbour>) -> Result<(QueuePairId, Terms)> {
        let (near, id) = (neighbour(near)?, self.numbers.vacant_key() as QueuePairId);
        let (segment, file) = self.local.create_segment(id)?;
        let terms = self.local.terms(id, near, Some(file))?;
        self.numbers.insert(Some((peer, near.clone(), segment)));
        Ok((id, terms))
    }

    fn accept(
        &mut self,
        peer: Peer,
        near: Option<&Neighbour>,
        offer: Terms,
    ) -> Result<(QueuePairId, Terms)> {
        let (near, id) = (neighbour(near)?, self.numbers.vacant_key() as QueuePairId);
        let remote = self.local.connect(near, offer, None)?;
        let terms = self.local.terms(id, near, None)?;
        self.numbers.insert(None);
        self.poll_set.insert(id, QueuePair::new(peer, id, remote));
        Ok((id, terms))
    }

    fn confirm(&mut self, id: QueuePairId, answer: Terms) -> Result<()> {
        let offered = self.numbers.get_mut(id as usize).and_then(Option::take);
        let (peer, near, segment) = offered.expect("only an offered link is confirmed");
        let remote = self.local.connect(&near, answer, Some(segment))?;
        self.poll_set.insert(id, QueuePair::new(peer, id, remote));
        Ok(())
    }

    fn abandon(&mut self, id: QueuePairId) {
        self.poll_set.remove(id);
        self.numbers.try_remove(id as usize);
    }

    fn info(&self, id: QueuePairId) -> LinkInfo {
        self.poll_set.get(id).expect("the link is up").info()
    }

    #[inline(always)]
    fn send(&mut self, id: QueuePairId, frame: &Frame<'_>, _: &mut CompletionQueue) -> Posted {
        let Some(qp) = self.poll_set.get_mut(id) else { return Posted::NoCredit };
        let posted = qp.send(frame);
        if posted == Posted::NoCredit {
            self.poll_set.unpark(id);
        }
        posted
    }

    #[inline]
    fn progress(&mut self, _: &dyn Placement, cq: &mut CompletionQueue) -> Option<QueuePairId> {
        if self.has_unreleased() {
            self.release_unused(cq);
        }
        let control = &self.local.control;
        self.poll_set.poll(control.doorbell(), |qp| qp.progress(control, cq))
    }

    #[inline(always)]
    fn peek(&self, id: QueuePairId) -> Option<Arrival> {
        self.poll_set.get(id)?.peek()
    }

    #[inline(always)]
    fn consume(&mut self, id: QueuePairId, len: usize) {
        if let Some(qp) = self.poll_set.get_mut(id) {
            qp.consume_and_prefetch(len);
        }
    }

    fn release(&mut self, id: QueuePairId, _: &mut CompletionQueue) {
        self.poll_set.get_mut(id).into_iter().for_each(Pollable::return_credit);
    }

    fn plan(&mut self, id: QueuePairId, memory: &Span, is_blocking: bool) -> Plan {
        let qp = self.poll_set.get_mut(id);
        qp.map_or(Plan::Read, |qp| qp.plan(memory.len(), is_blocking, self.local.crowded))
    }

    fn chunk_bytes(&self, len: usize) -> usize {
        (len / STREAM_CHUNKS).next_multiple_of(4096).max(MIN_CHUNK_BYTES)
    }

    fn set_crowded(&mut self, crowded: bool) {
        // Existing queue pairs keep their setting, and the first one has fixed the fencing.
        self.local.crowded = crowded;
    }

    fn start(&mut self, id: QueuePairId, work: &Work, _: &mut CompletionQueue) -> Started {
        let started = self.poll_set.get_mut(id).map_or(Started::Indirect, |qp| qp.start(work));
        if matches!(started, Started::Posted(Posted::InFlight)) {
            self.poll_set.unpark(id);
        }
        started
    }

    fn expose(
        &mut self,
        key: KeyId,
        memory: &Span,
        access: Access,
        qp: Option<QueuePairId>,
        _: &mut CompletionQueue,
    ) -> Option<u32> {
        let (address, len) = (memory.as_ptr() as u64, memory.len() as u64);
        let grant = Grant { address, len, writable: access == Access::ReadWrite, qp };
        self.local.control.key_slot(key).open(key.0, grant);
        None
    }

    fn conceal(&mut self, key: KeyId, _: &mut CompletionQueue) -> Posted {
        let key_slot = self.local.control.key_slot(key);
        let writable = key_slot.grant(key.0).is_none_or(|grant| grant.writable);
        key_slot.shut();
        if writable && self.poll_set.iter().any(|qp| qp.is_writing(key.0)) {
            self.concealing.push(key);
            return Posted::InFlight;
        }
        Posted::Done
    }

    fn end(
        &mut self,
        id: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    ) {
        let Some(qp) = self.poll_set.get_mut(id).filter(|qp| qp.peer == peer) else { return };
        if qp.end(how, failure, &self.local.control, cq) {
            // The host has stopped watching this peer. Watch for its exit, which frees our memory.
            let pidfd = qp.remote.pidfd.as_ref().filter(|_| qp.holds_our_memory());
            let pidfd = pidfd.and_then(|pidfd| pidfd.try_clone().ok());
            let watched =
                pidfd.filter(|fd| self.watcher.add(fd, id, Readiness::IN | Readiness::ET).is_ok());
            self.fenced.push((id, watched));
        }
        self.poll_set.unpark(id);
    }

    fn drained(&mut self, _: QueuePairId, _: &mut CompletionQueue) -> bool {
        // Frames stay in the ring for as long as the peer has it mapped.
        true
    }

    fn lingers(&self) -> bool {
        self.fenced.iter().any(|(id, _)| self.holds_our_memory(*id))
    }

    fn arm(&mut self, cq: &mut CompletionQueue) -> bool {
        // If there was no descriptor left to watch a fenced peer, its exit must be polled for.
        let blind = self.fenced.iter().any(|(id, fd)| fd.is_none() && self.holds_our_memory(*id));
        // Check for writers after parking, so that a writer that leaves later rings the doorbell.
        !blind
            && self.poll_set.park_all()
            && !(self.has_unreleased() && self.release_unused(cq))
            && self.local.control.doorbell().sleep()
    }

    fn ready(&mut self, key: u32, _: Readiness, _: &mut CompletionQueue) {
        if key != WAKE && self.poll_set.get_mut(key).is_some_and(QueuePair::look_for_exit) {
            self.poll_set.unpark(key);
        }
    }
}
