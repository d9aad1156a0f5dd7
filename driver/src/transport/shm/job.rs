//! Shares the chunks of one large read between the reader and the owner of the memory.
//!
//! The reader claims chunks from the front. The owner, if it is polling, claims from the back. The
//! read ends when no chunk is left to claim and the owner has finished its chunks.

use crate::ring::sync::{AtomicU64, Ordering};

/// The most chunks that a job can have.
pub(crate) const MAX_CHUNKS: u32 = (1 << CHUNK_BITS) - 1;
/// Serials count modulo this.
pub(crate) const SERIALS: u32 = 1 << (64 - 2 * CHUNK_BITS);
const CHUNK_BITS: u32 = 20;
const FAILED: u64 = 1 << 32;

#[derive(Default)]
#[repr(C, align(64))]
pub(crate) struct Job {
    /// `serial << 40 | front << 20 | back`: chunks from `front` up to `back` are unclaimed.
    pub(super) unclaimed: AtomicU64,
    /// How many chunks the owner has finished, plus `FAILED` for each that it could not copy.
    pub(super) helped: AtomicU64,
}

/// The state of the owner's part of a job.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Help {
    /// The owner may still be writing.
    Busy,
    Done,
    /// The owner has finished, but chunks from this one on may be missing.
    Failed(u32),
    /// The owner has broken the protocol.
    Corrupt,
}

fn front(word: u64) -> u32 {
    (word >> CHUNK_BITS) as u32 & MAX_CHUNKS
}

fn back(word: u64) -> u32 {
    word as u32 & MAX_CHUNKS
}

impl Job {
    /// Starts a job. The reader calls this once the slot's last job is over.
    pub fn begin(&self, serial: u32, chunks: u32) {
        // Relaxed: both are published by the ring record that tells the owner this serial.
        self.helped.store(0, Ordering::Relaxed);
        let word = u64::from(serial) << (2 * CHUNK_BITS) | u64::from(chunks);
        self.unclaimed.store(word, Ordering::Relaxed);
    }

    pub fn claim_as_reader(&self) -> Option<u32> {
        self.claim(|word| Some(word + (1 << CHUNK_BITS))).map(front)
    }

    /// Each claim must be followed by [`Job::finish_as_owner`].
    pub fn claim_as_owner(&self, serial: u32) -> Option<u32> {
        self.claim(|word| (word >> (2 * CHUNK_BITS) == u64::from(serial)).then(|| word - 1))
            .map(|word| back(word) - 1)
    }

    /// Claims all that is left for the reader, so that the owner starts no further chunk.
    pub fn withdraw(&self) {
        self.claim(|word| Some(word + (u64::from(back(word) - front(word)) << CHUNK_BITS)));
    }

    pub fn finish_as_owner(&self, copied: bool) {
        // Release: pairs with the Acquire in `help`; the chunk has been written.
        self.helped.fetch_add(if copied { 1 } else { 1 + FAILED }, Ordering::Release);
    }

    /// How far the owner is. The reader asks once it has found nothing left to claim.
    pub fn help(&self, chunks: u32) -> Help {
        // Relaxed: the reader has already seen this word's final value.
        let word = self.unclaimed.load(Ordering::Relaxed);
        // Acquire: pairs with the Release in `finish_as_owner`.
        let helped = self.helped.load(Ordering::Acquire);
        let (first, finished) = (back(word), helped as u32);
        match chunks.checked_sub(first).filter(|_| front(word) == first) {
            Some(claimed) if finished < claimed => Help::Busy,
            Some(claimed) if finished == claimed && helped < FAILED => Help::Done,
            Some(claimed) if finished == claimed => Help::Failed(first),
            _ => Help::Corrupt,
        }
    }

    fn claim(&self, take: impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let take = |word| if front(word) < back(word) { take(word) } else { None };
        // Relaxed: a claim hands over no data, and updates of one word have one order.
        self.unclaimed.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take).ok()
    }
}
