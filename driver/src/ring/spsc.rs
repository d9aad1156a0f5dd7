//! A single-producer, single-consumer ring of cache lines. The lines are also the link's credits.
//!
//! A record starts with a flag word that names its position. The consumer polls that word, so the
//! two sides share no index. The header follows the flag, and a small payload fills the rest of
//! that line. A larger payload starts on the next line, so that the polled line is written only
//! once. A record that starts near the end of the ring runs on into spare lines instead of
//! wrapping.

use crate::os::cpu;
use crate::ring::copy_policy::{BULK_BYTES, CopyPolicy};
use crate::ring::sync::{AtomicU64, Ordering};
use crate::types::{CONTROL_PAYLOAD_BYTES, Header, Lane};

pub(crate) const LINE_BYTES: usize = 64;
/// How far ahead the producer prefetches. With more, the consumer's processor would take the lines
/// back before they are written.
const LINES_AHEAD: u64 = 4;
/// The most lines of one record that the producer prefetches. The processor fetches the rest
/// itself.
const MAX_PREFETCHED_LINES: usize = 20;
/// The most lines that a waiting consumer prefetches. More would take lines from the producer while
/// it is still writing them.
const MAX_WATCHED_LINES: u64 = 9;
const HEADER_AT: usize = 8;
const INLINE_AT: usize = HEADER_AT + size_of::<Header>();

/// The memory behind a ring. This is a trait because loom's atomics cannot live in a mapping.
///
/// # Safety
/// Pointers are aligned to a word and valid for the lines asked for, as long as `line` is below
/// [`Shape::lines`] and `lines` is at most [`Shape::slack_lines`].
pub(crate) unsafe trait Storage {
    /// The first word of a line. The producer writes it.
    fn flag(&self, line: u64) -> &AtomicU64;
    /// How many lines the consumer has returned in all. The consumer writes it.
    fn returned(&self) -> &AtomicU64;
    fn for_writing(&self, line: u64, lines: u64) -> *mut u8;
    fn for_reading(&self, line: u64, lines: u64) -> *const u8;
}

/// A ring's dimensions. An empty ring must have room for any record, so the reserve, a batch and
/// the largest record must fit into the ring together.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// A power of two.
    pub lines: u64,
    /// Lines that only the control lane may use.
    pub reserve_lines: u64,
    /// The fewest lines that the consumer returns at a time.
    pub batch_lines: u64,
    pub max_payload_bytes: usize,
}

impl Shape {
    pub fn of(bytes: usize) -> Self {
        let lines = (bytes / LINE_BYTES) as u64;
        Self {
            lines,
            reserve_lines: (lines / 32).max(4 * lines_for(CONTROL_PAYLOAD_BYTES)),
            batch_lines: lines / 8,
            max_payload_bytes: (bytes / 8).min(64 << 10),
        }
    }

    pub fn slack_lines(&self) -> u64 {
        lines_for(self.max_payload_bytes)
    }

    #[inline]
    fn line(&self, position: u64) -> u64 {
        position & (self.lines - 1)
    }
}

#[inline]
fn payload_at(len: usize) -> usize {
    if len <= LINE_BYTES - INLINE_AT { INLINE_AT } else { LINE_BYTES }
}

#[inline]
fn lines_for(len: usize) -> u64 {
    if len <= LINE_BYTES - INLINE_AT { 1 } else { 1 + len.div_ceil(LINE_BYTES) as u64 }
}

/// A flag is `stamp << 32 | kind << 24 | length`. Fresh memory has no valid stamp.
#[inline]
fn stamp(position: u64) -> u32 {
    position as u32 | 1 << 31
}

#[inline]
fn len_of(flag: u64) -> usize {
    flag as usize & 0xff_ffff
}

/// Prefetches lines that are about to be written. The consumer's cache may still hold them, and a
/// store that waits for a line delays all later stores.
#[inline(always)]
fn prefetch_lines(first: *const u8, lines: std::ops::Range<u64>) {
    for line in lines.take(MAX_PREFETCHED_LINES) {
        cpu::prefetch_for_writing(first.wrapping_add(line as usize * LINE_BYTES));
    }
}

pub(crate) struct Producer<S> {
    storage: S,
    shape: Shape,
    head: u64,
    /// The last value seen of `Storage::returned`.
    returned: u64,
    /// The position up to which `returned` gives data records credit.
    data_until: u64,
    /// Below this position, a line's first word may hold payload from the last lap.
    payload_until: u64,
    /// The smallest room that a refused post needed, or 0 if none is waiting.
    wanted_lines: u64,
    /// How many records have been written since [`Producer::end_run`].
    run_len: u64,
    copy_policy: CopyPolicy,
}

impl<S: Storage> Producer<S> {
    pub fn new(storage: S, shape: Shape) -> Self {
        Self {
            storage,
            shape,
            head: 0,
            returned: 0,
            data_until: shape.lines - shape.reserve_lines,
            payload_until: 0,
            wanted_lines: 0,
            run_len: 0,
            copy_policy: CopyPolicy::new(),
        }
    }

    /// Publishes a record, or returns `false` if there is no credit for it.
    ///
    /// # Panics
    /// If the parts are longer than `len`, or `len` is above the shape's limit.
    #[inline(always)]
    pub fn push(
        &mut self,
        lane: Lane,
        kind: u8,
        header: Header,
        parts: &[&[u8]],
        len: usize,
    ) -> bool {
        assert!(len <= self.shape.max_payload_bytes);
        let wanted = lines_for(len) + if lane == Lane::Data { self.shape.reserve_lines } else { 0 };
        let fits = self.room() >= wanted || self.look_for_room(wanted);
        if fits {
            self.write(kind, header, parts, len);
        }
        fits
    }

    /// Publishes a data record if the credit that is already known covers it. A refusal is not
    /// remembered.
    #[inline(always)]
    pub fn try_push(&mut self, kind: u8, header: Header, payload: &[u8]) -> bool {
        let fits = self.head + lines_for(payload.len()) <= self.data_until
            && (lines_for(payload.len()) == 1 || payload.len() <= self.shape.max_payload_bytes);
        if fits {
            self.write(kind, header, &[payload], payload.len());
        }
        fits
    }

    /// Writes a record. The caller has checked its length and its credit.
    #[inline(always)]
    fn write(&mut self, kind: u8, header: Header, parts: &[&[u8]], len: usize) {
        let (lines, head) = (lines_for(len), self.head);
        let line = self.shape.line(head);
        let record = self.storage.for_writing(line, lines);
        let mut written = 0;
        for part in parts {
            assert!(part.len() <= len - written);
            // SAFETY: the consumer has returned the record's lines, and `len` bytes fit into them.
            unsafe {
                let (from, to) = (part.as_ptr(), record.add(payload_at(len) + written));
                match part.len() {
                    short @ ..BULK_BYTES => cpu::copy(from, to, short),
                    long => self.copy_policy.copy(from, to, long),
                }
            }
            written += part.len();
        }
        let next = head + lines;
        // Clear the next record's flag word, so that old payload there cannot pass for a flag.
        // Checking the word first would cost a cache miss. If the ring is full, that word is the
        // flag of an unread record, and must stay.
        if next < self.payload_until && self.room() > lines {
            // Relaxed: the Release below publishes it.
            self.storage.flag(self.shape.line(next)).store(0, Ordering::Relaxed);
        }
        if lines > 1 {
            self.payload_until = next + self.shape.lines;
        }
        for (index, word) in header.into_iter().enumerate() {
            // SAFETY: the header's place is aligned and inside the record's first line. The stores
            // are volatile so that they are not merged: a wide load of the three words would wait
            // for all earlier stores.
            unsafe { record.add(HEADER_AT).cast::<u64>().add(index).write_volatile(word) };
        }
        let flag = u64::from(stamp(head)) << 32 | u64::from(kind) << 24 | len as u64;
        // Release: pairs with the Acquire in `Consumer::locate`, publishing the record.
        self.storage.flag(line).store(flag, Ordering::Release);
        self.head = next;
        self.run_len += 1;
        if self.run_len > 2 && self.is_cached(len) {
            prefetch_lines(record, lines + LINES_AHEAD..2 * lines + LINES_AHEAD);
        } else if self.run_len == 2 && self.is_cached(len) {
            prefetch_lines(record, lines..2 * lines + LINES_AHEAD);
        }
    }

    #[inline(always)]
    fn is_cached(&self, len: usize) -> bool {
        len < BULK_BYTES || !self.copy_policy.bypasses_caches()
    }

    #[inline(always)]
    pub fn sent_last(&self) -> bool {
        self.run_len > 0
    }

    /// Prefetches the lines for a reply of about this length, while the caller prepares it.
    #[inline(always)]
    pub fn expect_reply(&self, len: usize) {
        let lines = if self.is_cached(len) { lines_for(len) } else { 1 };
        prefetch_lines(self.storage.for_reading(self.shape.line(self.head), 0), 0..lines);
    }

    /// The lowest cost of copying a KiB into the ring. `None` until every page has been touched.
    pub fn ns_per_kib(&self) -> Option<u64> {
        self.copy_policy.best_ns_per_kib().filter(|_| self.head >= self.shape.lines)
    }

    /// Whether a large message should use the ring. The ring is the slower way between distant
    /// cores, or if the `kernel_wins`. See [`CopyPolicy::wants_more`].
    pub fn wants_bulk(&mut self, kernel_wins: bool) -> bool {
        self.copy_policy.wants_more(kernel_wins || self.copy_policy.bypasses_caches())
    }

    /// Whether a post has been refused, and has not yet been told that credit is back.
    #[inline(always)]
    pub fn awaits_credit(&self) -> bool {
        self.wanted_lines != 0
    }

    /// Notes that a record has come from the other side, so the next record may be a single reply.
    #[inline(always)]
    pub fn end_run(&mut self) {
        self.run_len = 0;
    }

    /// Whether a refused post could now succeed, or [`Producer::is_over_returned`] holds.
    #[inline]
    pub fn has_regained_credit(&mut self) -> bool {
        self.wanted_lines != 0 && (self.refresh() >= self.wanted_lines || self.is_over_returned())
    }

    /// As [`Producer::has_regained_credit`], but says so only once.
    #[inline]
    pub fn take_regained_credit(&mut self) -> bool {
        let regained = self.has_regained_credit();
        if regained {
            self.wanted_lines = 0;
        }
        regained
    }

    /// Whether the consumer has returned lines that it never had. Then no post succeeds.
    pub fn is_over_returned(&self) -> bool {
        self.head.wrapping_sub(self.returned) > self.shape.lines
    }

    #[inline]
    fn room(&self) -> u64 {
        self.shape.lines.saturating_sub(self.head.wrapping_sub(self.returned))
    }

    fn refresh(&mut self) -> u64 {
        // Acquire: pairs with the Release in `Consumer::return_credit`; those lines have been read.
        self.returned = self.storage.returned().load(Ordering::Acquire);
        self.data_until = (self.head + self.room()).saturating_sub(self.shape.reserve_lines);
        self.room()
    }

    #[cold]
    fn look_for_room(&mut self, wanted: u64) -> bool {
        let found = self.refresh() >= wanted;
        if !found && (self.wanted_lines == 0 || wanted < self.wanted_lines) {
            self.wanted_lines = wanted;
        }
        found
    }
}

/// A record in the ring. Its payload stays valid until it is skipped and its credit is returned.
pub(crate) struct Record {
    pub kind: u8,
    pub header: Header,
    pub payload: *const u8,
    pub len: usize,
}

/// The producer wrote a length that no record can have.
#[derive(Debug)]
pub(crate) struct Oversized;

pub(crate) struct Consumer<S> {
    storage: S,
    shape: Shape,
    tail: u64,
    /// The length of the last record. The next record is likely to be as long.
    last_lines: u64,
    /// The last value stored in `Storage::returned`.
    returned: u64,
}

impl<S: Storage> Consumer<S> {
    pub fn new(storage: S, shape: Shape) -> Self {
        Self { storage, shape, tail: 0, last_lines: 1, returned: 0 }
    }

    /// The next record's flag, if that record is there.
    #[inline]
    pub fn peek(&self) -> Option<u64> {
        self.locate().map(|(_, flag)| flag)
    }

    /// The next record's line and flag, if that record is there.
    #[inline(always)]
    fn locate(&self) -> Option<(u64, u64)> {
        let (line, stamp) = (self.shape.line(self.tail), stamp(self.tail));
        // Acquire: pairs with the Release in `Producer::write`.
        let flag = self.storage.flag(line).load(Ordering::Acquire);
        ((flag >> 32) as u32 == stamp).then_some((line, flag))
    }

    /// The length that the next record claims, if it has arrived.
    #[inline(always)]
    pub fn next_len(&self) -> Option<usize> {
        self.peek().map(len_of)
    }

    /// The next record, if it has arrived. The record stays in the ring.
    #[inline(always)]
    pub fn front(&self) -> Result<Option<Record>, Oversized> {
        self.locate().map(|(line, flag)| self.read(line, flag)).transpose()
    }

    /// Starts to fetch the first line of the next record.
    #[inline(always)]
    pub fn prefetch(&self) {
        cpu::prefetch_for_reading(self.storage.for_reading(self.shape.line(self.tail), 0));
    }

    /// Spins until the next record has arrived, for at most `attempts` checks.
    #[inline(always)]
    pub fn watch(&self, attempts: u32) {
        // Prefetch as many lines as the last record had, so that the payload arrives with the flag.
        let record = self.storage.for_reading(self.shape.line(self.tail), 0);
        let watched = if self.last_lines <= MAX_WATCHED_LINES { self.last_lines } else { 1 };
        for _ in 0..attempts {
            for line in 1..watched {
                cpu::prefetch_for_reading(record.wrapping_add(line as usize * LINE_BYTES));
            }
            if self.peek().is_some() {
                return;
            }
        }
    }

    /// The next record, if it is well-formed and of this kind. It stays in the ring.
    #[inline(always)]
    pub fn look(&self, kind: u8) -> Option<Record> {
        let (line, flag) = self.locate().filter(|(_, flag)| (flag >> 24) as u8 == kind)?;
        self.read(line, flag).ok()
    }

    /// Moves past the next record, whose payload has this length.
    #[inline(always)]
    pub fn skip(&mut self, len: usize) {
        self.last_lines = lines_for(len);
        self.tail += self.last_lines;
    }

    #[inline(always)]
    fn read(&self, line: u64, flag: u64) -> Result<Record, Oversized> {
        let len = len_of(flag);
        if len > self.shape.max_payload_bytes {
            return Err(Oversized);
        }
        let record = self.storage.for_reading(line, lines_for(len));
        // SAFETY: the flag has published these lines, and the producer leaves them alone for now.
        let word =
            |index| unsafe { record.add(HEADER_AT).cast::<u64>().add(index).read_volatile() };
        let header = [word(0), word(1), word(2)];
        Ok(Record {
            kind: (flag >> 24) as u8,
            header,
            payload: record.wrapping_add(payload_at(len)),
            len,
        })
    }

    /// Whether the producer lacked the credit for the next record, whose payload has this length.
    pub fn is_overspent(&self, len: usize) -> bool {
        self.tail + lines_for(len) - self.returned > self.shape.lines
    }

    /// Returns the credit for every skipped record, if that makes a batch. After `true`, the caller
    /// must notify the producer.
    #[inline]
    pub fn return_credit(&mut self) -> bool {
        let due = self.tail - self.returned >= self.shape.batch_lines;
        if due {
            self.returned = self.tail;
            // Release: pairs with the Acquire in `Producer::refresh`.
            self.storage.returned().store(self.tail, Ordering::Release);
        }
        due
    }
}
