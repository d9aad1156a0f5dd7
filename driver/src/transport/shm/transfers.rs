//! The reads and writes of one queue pair, by cross-process copy.
//!
//! A large transfer advances by one chunk in each poll. A reader also asks the owner of the memory
//! for help. If the owner is polling, it copies chunks from the other end.

mod guarded;

use std::collections::VecDeque;

use bytemuck::{Pod, Zeroable};

use self::guarded::{Access, Failed};
use super::cross::Direction;
use super::job::{Help, Job, MAX_CHUNKS, SERIALS};
use super::segment::{ControlArea, JOBS, Lines};
use super::terms::{MAX_RING_BYTES, Remote};
use crate::memory::{KeyId, Span};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{Action, Started, Work};
use crate::ring::spsc::{LINE_BYTES, Producer, Record};
use crate::types::{Cause, Error, ErrorKind, Failure, Lane, Peer, Posted};

/// The frame that asks for help. Its payload is a [`HelpRequest`].
pub(super) const KIND_HELP: u8 = 16;

/// Below this, sharing a copy costs more than it saves.
const MIN_CHUNK_BYTES: usize = 32 << 10;
/// The shortest read that both sides share.
const SHARED_BYTES: usize = 2 * MIN_CHUNK_BYTES;
/// Bounds how long one poll takes.
const MAX_CHUNK_BYTES: usize = 512 << 10;

// A stalled owner is at most one ring of requests behind, and must not see a serial twice.
static_assertions::const_assert!(MAX_RING_BYTES / LINE_BYTES < SERIALS as usize);

/// A reader's request that the owner push chunks.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct HelpRequest {
    key: u64,
    from: u64,
    to: u64,
    len: u64,
    job: u32,
    serial: u32,
}
crate::assert_layout!(HelpRequest, 40, key: 0, from: 8, to: 16, len: 24, job: 32, serial: 36);

struct Transfer {
    work: Work,
    /// The job through which the owner helps, until its part is over.
    job: Option<usize>,
    /// Counts chunks when there is no job.
    next_chunk: u32,
    all_claimed: bool,
    error: Option<Error>,
}

/// The owner has written nonsense to a job.
struct Garbled;

pub(super) struct Transfers {
    peer: Peer,
    ours: VecDeque<Transfer>,
    help_requests: VecDeque<HelpRequest>,
    serials: [u32; JOBS],
    refused_a_post: bool,
    /// The link is broken, and the endpoint has yet to end it.
    halted: bool,
}

fn chunk_bytes(len: usize) -> usize {
    (len / 4).next_multiple_of(4096).clamp(MIN_CHUNK_BYTES, MAX_CHUNK_BYTES)
}

fn chunks(len: usize) -> u32 {
    len.div_ceil(chunk_bytes(len)) as u32
}

/// The offset and length of a chunk, which is empty if there is no such chunk.
fn chunk(len: usize, index: u32) -> (usize, usize) {
    let start = len.min(index as usize * chunk_bytes(len));
    (start, chunk_bytes(len).min(len - start))
}

fn memory(work: &Work) -> Option<(Direction, &Span)> {
    match &work.action {
        Action::Read(into) => Some((Direction::Pull, into)),
        Action::Write(from) => Some((Direction::Push, from)),
        Action::Atomic(_) => None,
    }
}

/// Copies one piece of our own work, under the protection of its key.
fn copy(remote: &Remote, work: &Work, (at, len): (usize, usize)) -> Result<(), Failed> {
    let (Ok(cross), Some((direction, span))) = (&remote.cross, memory(work)) else {
        return Err(Failed::Denied);
    };
    let address = work.key.address + work.offset + at as u64;
    let writes = direction == Direction::Push;
    let access = Access { key: work.key.id.0, qp: remote.qp, address, len: len as u64, writes };
    let (key_slot, write_guard) =
        (remote.control.key_slot(work.key.id), &remote.segment.theirs().write_guard.0);
    let (piece, mut has_copied) = (span.as_ptr().wrapping_add(at), false);
    let outcome = access.copy(key_slot, write_guard, || {
        has_copied = true;
        // SAFETY: the piece lies in a span that lives until the work ends, and the key grants it.
        unsafe { cross.copy(direction, piece, address, len) }
    });
    if writes {
        remote.notify();
    } else if has_copied && outcome.is_err() {
        // Wipe the piece: the owner may have reused its memory for private data during the copy.
        // SAFETY: as above; the span of a read is writable, and the owner helps with other pieces.
        unsafe { piece.write_bytes(0, len) };
    }
    outcome
}

impl Transfers {
    pub fn new(peer: Peer) -> Self {
        let (ours, help_requests) = Default::default();
        Self { peer, ours, help_requests, serials: [0; JOBS], refused_a_post: false, halted: false }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ours.is_empty() && self.help_requests.is_empty()
    }

    pub fn start(&mut self, work: &Work, remote: &Remote, ring: &mut Producer<Lines>) -> Started {
        let (Ok(_), Some((direction, span))) = (&remote.cross, memory(work)) else {
            return Started::Indirect;
        };
        if direction == Direction::Push && remote.segment.theirs().write_guard.0.is_unopened() {
            return Started::Indirect;
        }
        if span.len() < SHARED_BYTES || (remote.crowded && span.len() <= MAX_CHUNK_BYTES) {
            match copy(remote, work, (0, span.len())) {
                Ok(()) => return Started::Posted(Posted::Done),
                Err(Failed::Denied) => return Started::Denied,
                Err(Failed::Os(_)) => return Started::Indirect,
                // Queue the work, so that it fails when the link ends.
                Err(Failed::Exited | Failed::CutOff) => {}
            }
        }
        if self.ours.len() == JOBS {
            self.refused_a_post = true;
            return Started::Posted(Posted::NoCredit);
        }
        let helpable =
            direction == Direction::Pull && (2..=MAX_CHUNKS).contains(&chunks(span.len()));
        let job = helpable.then(|| self.ask_for_help(work, span, remote, ring)).flatten();
        let work = work.clone();
        self.ours.push_back(Transfer { work, job, next_chunk: 0, all_claimed: false, error: None });
        Started::Posted(Posted::InFlight)
    }

    fn ask_for_help(
        &mut self,
        work: &Work,
        into: &Span,
        remote: &Remote,
        ring: &mut Producer<Lines>,
    ) -> Option<usize> {
        let job = (0..JOBS).find(|&job| self.ours.iter().all(|other| other.job != Some(job)))?;
        // Spend a serial only if its request is sent, so that a stalled owner never sees it wrap.
        let serial = (self.serials[job] + 1) % SERIALS;
        remote.segment.ours().jobs[job].begin(serial, chunks(into.len()));
        let request = HelpRequest {
            key: work.key.id.0,
            from: work.key.address + work.offset,
            to: into.as_ptr() as u64,
            len: into.len() as u64,
            job: job as u32,
            serial,
        };
        let request = bytemuck::bytes_of(&request);
        ring.push(Lane::Data, KIND_HELP, [0; 3], &[request], request.len()).then(|| {
            self.serials[job] = serial;
            remote.notify();
            job
        })
    }

    /// Queues a reader's request for help. `false` if the request is malformed.
    pub fn accept_help_request(&mut self, record: &Record, remote: &Remote) -> bool {
        if record.len != size_of::<HelpRequest>() {
            return false;
        }
        // SAFETY: the record's payload has just that many bytes, and any bytes are a `HelpRequest`.
        let request = unsafe { record.payload.cast::<HelpRequest>().read_unaligned() };
        let well_formed = (request.job as usize) < JOBS;
        self.help_requests.retain(|older| older.job != request.job);
        if well_formed && remote.cross.is_ok() {
            self.help_requests.push_back(request);
        }
        well_formed
    }

    /// Whether [`Transfers::advance`] has anything to do.
    pub fn can_advance(&self, remote: &Remote) -> bool {
        let jobs = &remote.segment.ours().jobs;
        !self.halted
            && (!self.help_requests.is_empty()
                || self.ours.iter().any(|own| !own.awaits_help(jobs)))
    }

    /// Reports finished work, and copies at most one chunk. Our own work comes before help for the
    /// peer.
    pub fn advance(
        &mut self,
        remote: &Remote,
        control: &ControlArea,
        qp: u32,
        cq: &mut CompletionQueue,
    ) {
        let mut index = 0;
        while let Some(transfer) = self.ours.get_mut(index).filter(|_| !self.halted) {
            let Ok(piece) = transfer.next_piece(&remote.segment.ours().jobs) else {
                return self.halt(Cause::Protocol, "it garbled a shared read", cq);
            };
            match piece.map_or(Ok(()), |piece| copy(remote, &transfer.work, piece)) {
                Ok(()) => {}
                Err(Failed::Exited) => {
                    return self.halt(Cause::Crashed, "its process has exited", cq);
                }
                Err(Failed::CutOff) => {
                    return self.halt(Cause::Unreachable, "it has cut this endpoint off", cq);
                }
                Err(Failed::Denied) => transfer.fail(self.peer, ErrorKind::Denied, remote),
                Err(Failed::Os(why)) => {
                    let kind = Error::os("copy between processes", why).kind().clone();
                    transfer.fail(self.peer, kind, remote);
                }
            }
            if transfer.is_over() {
                self.finish(index, cq);
            } else {
                index += 1;
            }
            if piece.is_some() {
                return;
            }
        }
        self.help_reader(remote, control, qp);
    }

    fn halt(&mut self, cause: Cause, why: &str, cq: &mut CompletionQueue) {
        self.halted = true;
        cq.push_back(Entry::Broken(self.peer, Failure::new(cause, why)));
    }

    fn help_reader(&mut self, remote: &Remote, control: &ControlArea, qp: u32) {
        let Ok(cross) = &remote.cross else { return };
        while let Some(&HelpRequest { key, from, to, len, job, serial, .. }) =
            self.help_requests.front()
        {
            let job = &remote.segment.theirs().jobs[job as usize];
            let read = Access { key, qp, address: from, len, writes: false };
            let allowed = read.is_allowed_by(control.key_slot(KeyId(key)));
            let Some(index) = allowed.then(|| job.claim_as_owner(serial)).flatten() else {
                self.help_requests.pop_front();
                continue;
            };
            let (at, len) = chunk(len as usize, index);
            let (from, to) = ((from as *mut u8).wrapping_add(at), to.wrapping_add(at as u64));
            // SAFETY: the chunk lies in an export of ours, which only this thread can revoke, and
            // the claim keeps the reader's buffer in place.
            let copied = unsafe { cross.copy(Direction::Push, from, to, len) }.is_ok();
            job.finish_as_owner(copied);
            remote.notify();
            if !copied {
                self.help_requests.pop_front();
            }
            return;
        }
    }

    /// Fails all work. A read that the owner is writing into ends in a later `advance`.
    pub fn abort(&mut self, failure: &Failure, remote: &Remote) {
        self.help_requests.clear();
        (self.halted, self.refused_a_post) = (false, false);
        for transfer in &mut self.ours {
            transfer.fail(self.peer, ErrorKind::Link(failure.clone()), remote);
        }
    }

    /// Stops waiting for the owner's chunks, after an abort, because the owner has exited.
    pub fn forget_claims(&mut self) {
        self.ours.iter_mut().for_each(|transfer| transfer.job = None);
    }

    fn finish(&mut self, index: usize, cq: &mut CompletionQueue) {
        if let Some(Transfer { work, error, .. }) = self.ours.remove(index) {
            cq.push_back(Entry::Finished(work.token, error.map_or(Ok(0), Err)));
        }
        if std::mem::take(&mut self.refused_a_post) {
            cq.push_back(Entry::Credit(self.peer));
        }
    }
}

impl Transfer {
    fn chunks(&self) -> u32 {
        chunks(self.work.action.len())
    }

    fn awaits_help(&self, jobs: &[Job]) -> bool {
        self.all_claimed && self.job.is_some_and(|job| jobs[job].help(self.chunks()) == Help::Busy)
    }

    fn next_piece(&mut self, jobs: &[Job]) -> Result<Option<(usize, usize)>, Garbled> {
        let len = self.work.action.len();
        if let Some(job) = self.job.map(|job| &jobs[job]) {
            let claim = (!self.all_claimed).then(|| job.claim_as_reader()).flatten();
            if let Some(index) = claim.filter(|&index| index < self.chunks()) {
                return Ok(Some(chunk(len, index)));
            }
            self.all_claimed = true;
            self.next_chunk = match job.help(self.chunks()) {
                Help::Busy => return Ok(None),
                Help::Failed(first) => first,
                Help::Corrupt if self.error.is_none() => return Err(Garbled),
                Help::Done | Help::Corrupt => self.chunks(),
            };
            self.job = None;
        }
        Ok((!self.is_over()).then(|| {
            self.next_chunk += 1;
            chunk(len, self.next_chunk - 1)
        }))
    }

    fn is_over(&self) -> bool {
        self.job.is_none() && (self.error.is_some() || self.next_chunk == self.chunks())
    }

    fn fail(&mut self, peer: Peer, kind: ErrorKind, remote: &Remote) {
        self.error.get_or_insert_with(|| Error::on(peer, self.work.action.operation(), kind));
        if let Some(job) = self.job {
            remote.segment.ours().jobs[job].withdraw();
            self.all_claimed = true;
        }
    }
}
