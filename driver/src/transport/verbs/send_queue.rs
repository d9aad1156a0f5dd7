//! A queue pair's send queue and bounce buffer: their free room, signalling, and doorbells.
//!
//! A request keeps its entry and its bytes until it or a later request has completed with a signal.
//! Unsignalled requests never hold half of the queue or the buffer, so a sender that finds no room
//! can count on a completion.

use std::collections::VecDeque;
use std::io;
use std::mem::MaybeUninit;

use super::frame::{CACHE_LINE_BYTES, HEADER_BYTES, Immediate, SLOT_BYTES};
use super::post::{Local, MAX_CHAIN, Request, Verb, post, post_send};
use super::raw_qp::{MAX_INLINE_BYTES, RawQp};
use super::registration::Pinned;
use crate::queue::queue_pair::join_parts;
use crate::types::{Header, Lane};

/// The id of the last request on a stopped queue pair. See `teardown`.
pub(super) const DRAIN_MARKER: u64 = 1 << 62;
const SIGNAL_PERIOD: u64 = 32;
/// Entries that only control traffic may take, if the queue is deep enough.
const CONTROL_ENTRIES: u64 = 8;

/// How much of the queue and of the bounce buffer has ever been used.
#[derive(Clone, Copy, Default)]
struct Mark {
    requests: u64,
    bytes: u64,
}

pub(super) struct SendQueue {
    /// Declared first, so that the card stops before the memory goes.
    pub pair: RawQp,
    /// The queue's depth, less the entry that is kept for the drain marker.
    entries: u64,
    control_entries: u64,
    signal_period: u64,
    /// The request that brings `taken` to this many is signalled.
    signal_at: u64,
    taken: Mark,
    /// Where `taken` stood after the last signalled request.
    covered: Mark,
    freed: Mark,
    /// Where `taken` stood after each signalled request that has not completed.
    signals: VecDeque<Mark>,
    /// Requests whose doorbell has not been rung.
    staged: Vec<Request>,
    /// The bytes of the staged inline requests, which thus stay out of the bounce buffer.
    scratch: Vec<[u8; MAX_INLINE_BYTES]>,
    bounce: Pinned,
    bounce_offset: usize,
}

impl SendQueue {
    /// `bounce` holds at least six slots. Each half must fit the largest frame, the gap that it may
    /// leave at the end, and the room that is kept for control traffic.
    pub fn new(pair: RawQp, depth: u32, bounce: Pinned) -> Self {
        let depth = u64::from(depth);
        let signal_period = SIGNAL_PERIOD.min(depth / 2);
        Self {
            pair,
            entries: depth - 1,
            control_entries: CONTROL_ENTRIES.min(depth / 4),
            signal_period,
            signal_at: signal_period,
            taken: Mark::default(),
            covered: Mark::default(),
            freed: Mark::default(),
            signals: VecDeque::with_capacity(depth as usize),
            staged: Vec::with_capacity(MAX_CHAIN),
            scratch: vec![[0; MAX_INLINE_BYTES]; MAX_CHAIN],
            bounce,
            bounce_offset: 0,
        }
    }

    /// Whether one more request fits, with `len` bytes from [`SendQueue::claim`].
    #[inline]
    pub fn has_room(&self, lane: Lane, len: usize) -> bool {
        let kept = if lane == Lane::Data { SLOT_BYTES } else { 0 };
        let (gap, len) = self.layout(len);
        let used = (self.taken.bytes - self.freed.bytes) as usize;
        self.has_entry(lane) && used + gap + len + kept <= self.bounce.memory.len()
    }

    #[inline(always)]
    fn has_entry(&self, lane: Lane) -> bool {
        let kept = if lane == Lane::Data { self.control_entries } else { 0 };
        self.taken.requests - self.freed.requests + kept < self.entries
    }

    /// How many bytes a claim skips at the end of the bounce buffer, and how many it then takes.
    #[inline]
    fn layout(&self, len: usize) -> (usize, usize) {
        let len = len.next_multiple_of(CACHE_LINE_BYTES);
        let left = self.bounce.memory.len() - self.bounce_offset;
        (if len > left { left } else { 0 }, len)
    }

    /// Claims memory for the bytes of the next request. There must be room.
    #[inline]
    pub fn claim(&mut self, len: usize) -> Local {
        if len > self.pair.max_inline_bytes {
            return self.claim_registered(len);
        }
        assert!(self.staged.len() < MAX_CHAIN, "a full chain must be rung");
        // Indexing would borrow all of `scratch`, and so void the pointers of staged requests.
        let start = self.scratch.as_mut_ptr().wrapping_add(self.staged.len()).cast();
        Local { start, len, key: None }
    }

    /// As [`SendQueue::claim`], for memory that the card can also write. The contents last from the
    /// request's completion until the next claim.
    pub fn claim_registered(&mut self, len: usize) -> Local {
        let (gap, taken) = self.layout(len);
        let size = self.bounce.memory.len();
        let offset = if self.bounce_offset + gap == size { 0 } else { self.bounce_offset };
        assert!(offset + taken <= size, "a claim must fit the bounce buffer");
        self.bounce_offset = offset + taken;
        self.taken.bytes += (gap + taken) as u64;
        if (self.taken.bytes - self.covered.bytes) as usize >= size / 2 {
            self.signal_next();
        }
        let key = Some(self.bounce.registration.local_key);
        Local { start: self.bounce.memory.as_ptr().wrapping_add(offset), len, key }
    }

    /// Adds a request, for which there must be room, and returns its id. If that fills the chain,
    /// [`SendQueue::ring_doorbell`] must come next.
    ///
    /// # Safety
    /// `local` was claimed for it, or stays valid until it completes or the queue is dropped.
    #[inline]
    pub unsafe fn stage(&mut self, verb: Verb, local: Local, signal: bool) -> u64 {
        let (id, signalled) = self.take_entry(signal);
        self.staged.push(Request { id, verb, local, signalled });
        id
    }

    /// Takes the entry of the next request. Returns its id, and whether it must be signalled.
    #[inline(always)]
    fn take_entry(&mut self, signal: bool) -> (u64, bool) {
        self.taken.requests += 1;
        let signalled = signal || self.taken.requests >= self.signal_at;
        if signalled {
            self.cover();
        }
        (self.taken.requests - 1, signalled)
    }

    #[cold]
    fn cover(&mut self) {
        (self.covered, self.signal_at) = (self.taken, self.taken.requests + self.signal_period);
        self.signals.push_back(self.taken);
    }

    /// Whether a frame with this much payload goes inside its request, and that request fits.
    #[inline(always)]
    pub fn fits_inline(&self, lane: Lane, len: usize) -> bool {
        HEADER_BYTES + len <= self.pair.max_inline_bytes && self.has_entry(lane)
    }

    /// The id that the next request will get.
    #[inline(always)]
    pub fn next_id(&self) -> u64 {
        self.taken.requests
    }

    /// Has the next request signalled.
    pub fn signal_next(&mut self) {
        self.signal_at = 0;
    }

    /// Posts a frame for which [`SendQueue::fits_inline`] holds. Its `parts` have `len` bytes.
    #[inline(always)]
    pub fn post_inline(
        &mut self,
        immediate: Immediate,
        header: Header,
        (parts, len): (&[&[u8]], usize),
    ) -> io::Result<()> {
        assert!(len <= MAX_INLINE_BYTES - HEADER_BYTES);
        let mut bytes = MaybeUninit::<[u8; MAX_INLINE_BYTES]>::uninit();
        let local = Local { start: bytes.as_mut_ptr().cast(), len: HEADER_BYTES + len, key: None };
        // SAFETY: the array has room, as asserted, and the post copies it.
        unsafe { self.post_frame(local, immediate, header, parts) }
    }

    /// Posts a frame from the bounce buffer, which must have room. Its `parts` have `len` bytes.
    #[inline(always)]
    pub fn post_registered(
        &mut self,
        immediate: Immediate,
        header: Header,
        (parts, len): (&[&[u8]], usize),
    ) -> io::Result<()> {
        let local = self.claim_registered(HEADER_BYTES + len);
        // SAFETY: the memory is not claimed again before the request is retired.
        unsafe { self.post_frame(local, immediate, header, parts) }
    }

    /// # Safety
    /// `local` has room for the header, nothing else uses it, and it is valid as [`post`] asks.
    #[inline(always)]
    unsafe fn post_frame(
        &mut self,
        local: Local,
        immediate: Immediate,
        header: Header,
        parts: &[&[u8]],
    ) -> io::Result<()> {
        debug_assert!(self.staged.is_empty(), "a frame must not overtake a staged request");
        // SAFETY: the caller's promise; `join_parts` checks that the parts fit.
        unsafe {
            local.start.cast::<Header>().write_unaligned(header.map(u64::to_le));
            join_parts(parts, local.start.add(HEADER_BYTES), local.len - HEADER_BYTES);
            let (id, signalled) = self.take_entry(false);
            post_send(&self.pair, id, immediate.to_bits(), local, signalled)
        }
    }

    #[inline]
    pub fn staged(&self) -> usize {
        self.staged.len()
    }

    /// Posts the staged requests to the card, with one doorbell.
    #[inline]
    pub fn ring_doorbell(&mut self) -> io::Result<()> {
        if self.staged.is_empty() {
            return Ok(());
        }
        // SAFETY: inline bytes are not claimed again before this returns, nor registered ones
        // before they are retired, and `stage` was promised the rest.
        let posted = unsafe { post(&self.pair, &self.staged) };
        self.staged.clear();
        posted
    }

    /// Frees what the requests up to `id` held, now that `id` has completed with success.
    pub fn retire(&mut self, id: u64) {
        while let Some(&mark) = self.signals.front().filter(|mark| mark.requests <= id + 1) {
            self.freed = mark;
            self.signals.pop_front();
        }
    }

    /// Whether the peer's card is known to have acknowledged this request.
    pub fn is_retired(&self, id: u64) -> bool {
        id < self.freed.requests
    }

    /// Whether this request or a later one is signalled, so that a completion will retire it.
    pub fn is_covered(&self, id: u64) -> bool {
        id < self.covered.requests
    }

    /// Drops the staged requests. Nothing but the drain marker may follow.
    pub fn discard(&mut self) {
        self.staged.clear();
    }

    /// Posts the drain marker. Call this once, after the queue pair has been stopped.
    pub fn post_drain_marker(&mut self) -> io::Result<()> {
        let local = self.claim_registered(0);
        let marker = Request { id: DRAIN_MARKER, verb: Verb::Send(0), local, signalled: true };
        // SAFETY: the request has no bytes.
        unsafe { post(&self.pair, &[marker]) }
    }
}
