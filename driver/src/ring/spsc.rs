//! A single-producer, single-consumer ring of cache lines, which are also the link's credits.
//!
//! A record starts with a flag word that names its position, so the consumer polls the very line
//! that carries the data and no index is shared per message. The header follows the flag. A small
//! payload fills the rest of that line; a larger one starts on the next, so that the polled line
//! is written once. A record that starts near the end runs on into slack instead of wrapping.

use crate::os::cpu;
use crate::ring::sync::{AtomicU64, Ordering};
use crate::types::{CONTROL_PAYLOAD_BYTES, Header, Lane};

pub(crate) const LINE_BYTES: usize = 64;
/// Much further ahead, and the consumer's processor takes the lines back before they are written.
const LINES_AHEAD: u64 = 4;
/// The processor finds the rest of a long record by itself.
const MAX_CLAIMED_LINES: usize = 20;
/// Watching more would take lines from the producer while it is still writing them.
const MAX_WATCHED_LINES: u64 = 9;
const HEADER_AT: usize = 8;
const INLINE_AT: usize = HEADER_AT + size_of::<Header>();

/// The memory behind a ring. Loom's atomics cannot live in a mapping, so it brings its own.
///
/// # Safety
/// Pointers are aligned to a word and valid for the lines asked for, as long as `line` is below
/// [`Shape::lines`] and `lines` is at most [`Shape::slack_lines`].
pub(crate) unsafe trait Storage {
    /// The first word of a line. The producer writes it.
    fn flag(&self, line: u64) -> &AtomicU64;
    /// How many lines the consumer has given back, ever. The consumer writes it.
    fn returned(&self) -> &AtomicU64;
    fn for_writing(&self, line: u64, lines: u64) -> *mut u8;
    fn for_reading(&self, line: u64, lines: u64) -> *const u8;
}

/// A ring's dimensions. A drained ring must have room for any record, so the reserve, a batch and
/// the largest record together may not exceed it.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    /// A power of two.
    pub lines: u64,
    /// What only the control lane may use.
    pub reserve_lines: u64,
    /// How many lines are given back at a time.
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

/// Asks for lines that are about to be written. The consumer has them from the last lap, or from
/// its processor's reading ahead, and a store that waits for one holds up all later ones.
#[inline(always)]
fn claim(first: *const u8, lines: std::ops::Range<u64>) {
    for line in lines.take(MAX_CLAIMED_LINES) {
        cpu::prefetch_for_writing(first.wrapping_add(line as usize * LINE_BYTES));
    }
}

pub(crate) struct Producer<S> {
    storage: S,
    shape: Shape,
    head: u64,
    /// The last value seen of `Storage::returned`.
    returned: u64,
    /// The position up to which that lets data records go.
    data_until: u64,
    /// Below this position, a line's first word may be last lap's payload.
    payload_until: u64,
    /// The room that the easiest refused post needed, or 0.
    wanted_lines: u64,
    /// Records since [`Producer::end_run`].
    burst: u64,
    copy_policy: cpu::CopyPolicy,
}

impl<S: Storage> Producer<S> {
    pub fn new(storage: S, shape: Shape) -> Self {
        let (head, returned, payload_until, wanted_lines, burst) = Default::default();
        let (data_until, copy_policy) = (shape.lines - shape.reserve_lines, cpu::CopyPolicy::new());
        Self {
            storage,
            shape,
            head,
            returned,
            data_until,
            payload_until,
            wanted_lines,
            burst,
            copy_policy,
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

    /// Publishes a data record if it fits into the room that is known of. A refusal is forgotten.
    #[inline(always)]
    pub fn try_push(&mut self, kind: u8, header: Header, payload: &[u8]) -> bool {
        let fits = self.head + lines_for(payload.len()) <= self.data_until
            && (lines_for(payload.len()) == 1 || payload.len() <= self.shape.max_payload_bytes);
        if fits {
            self.write(kind, header, &[payload], payload.len());
        }
        fits
    }

    /// Its callers have checked the length and the room.
    #[inline(always)]
    fn write(&mut self, kind: u8, header: Header, parts: &[&[u8]], len: usize) {
        let (lines, head) = (lines_for(len), self.head);
        let line = self.shape.line(head);
        let record = self.storage.for_writing(line, lines);
        let mut written = 0;
        for part in parts {
            assert!(part.len() <= len - written);
            // SAFETY: the record's lines have been given back, and `len` bytes fit into them.
            unsafe {
                let (from, to) = (part.as_ptr(), record.add(payload_at(len) + written));
                match part.len() {
                    short @ ..cpu::BULK_BYTES => cpu::copy(from, to, short),
                    long => self.copy_policy.copy(from, to, long),
                }
            }
            written += part.len();
        }
        let next = head + lines;
        // Old payload where the next record will start must not pass for its flag. Looking first
        // would be a cache miss ahead of our own flag. In a full ring, an old flag stands there.
        if next < self.payload_until && self.room() > lines {
            // Relaxed: the Release below publishes it.
            self.storage.flag(self.shape.line(next)).store(0, Ordering::Relaxed);
        }
        if lines > 1 {
            self.payload_until = next + self.shape.lines;
        }
        for (index, word) in header.into_iter().enumerate() {
            // SAFETY: the header's place is aligned and inside the record's first line. Volatile
            // keeps the words apart: a wide load of them would wait for all earlier stores.
            unsafe { record.add(HEADER_AT).cast::<u64>().add(index).write_volatile(word) };
        }
        let flag = u64::from(stamp(head)) << 32 | u64::from(kind) << 24 | len as u64;
        // Release: pairs with the Acquire in `Consumer::peek`, publishing the record.
        self.storage.flag(line).store(flag, Ordering::Release);
        self.head = next;
        self.burst += 1;
        if self.burst > 2 && self.is_cached(len) {
            claim(record, lines + LINES_AHEAD..2 * lines + LINES_AHEAD);
        } else if self.burst == 2 && self.is_cached(len) {
            claim(record, lines..2 * lines + LINES_AHEAD);
        }
    }

    #[inline(always)]
    fn is_cached(&self, len: usize) -> bool {
        len < cpu::BULK_BYTES || !self.copy_policy.bypasses_caches()
    }

    #[inline(always)]
    pub fn sent_last(&self) -> bool {
        self.burst > 0
    }

    /// Has the lines for a reply of about this length on their way while the caller thinks.
    #[inline(always)]
    pub fn expect_reply(&self, len: usize) {
        let lines = if self.is_cached(len) { lines_for(len) } else { 1 };
        claim(self.storage.for_reading(self.shape.line(self.head), 0), 0..lines);
    }

    /// What a KiB of a long record costs at best, once the ring's pages have all been touched.
    pub fn ns_per_kib(&self) -> Option<u64> {
        self.copy_policy.best_ns_per_kib().filter(|_| self.head >= self.shape.lines)
    }

    /// See [`cpu::CopyPolicy::wants_more`]. The ring loses between far cores, or if it `is_outrun`.
    pub fn wants_bulk(&mut self, is_outrun: bool) -> bool {
        self.copy_policy.wants_more(is_outrun || self.copy_policy.bypasses_caches())
    }

    /// Whether a post has been refused, and has yet to be told of credit.
    #[inline(always)]
    pub fn awaits_credit(&self) -> bool {
        self.wanted_lines != 0
    }

    /// Notes that the other side has spoken, so the next record may be a lone reply.
    #[inline(always)]
    pub fn end_run(&mut self) {
        self.burst = 0;
    }

    /// Whether a refused post could now succeed, or the ring [`Producer::is_over_returned`].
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

    /// Whether the consumer has given back lines that it never had. Then no post succeeds.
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

/// A record in place. Its payload stays valid until [`Consumer::return_credit`].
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
    /// The length of the last record, and so the likely one of the next.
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
        // Acquire: pairs with the Release in `Producer::write`.
        let flag = self.storage.flag(self.shape.line(self.tail)).load(Ordering::Acquire);
        ((flag >> 32) as u32 == stamp(self.tail)).then_some(flag)
    }

    /// The next record, if it has arrived. The record stays in the ring.
    #[inline(always)]
    pub fn front(&self) -> Result<Option<Record>, Oversized> {
        self.peek().map(|flag| self.read(flag)).transpose()
    }

    /// Starts to fetch the first line of the next record.
    #[inline(always)]
    pub fn prefetch(&self) {
        cpu::prefetch_for_reading(self.storage.for_reading(self.shape.line(self.tail), 0));
    }

    /// Looks up to `attempts` times whether the next record is there.
    #[inline(always)]
    pub fn watch(&self, attempts: u32) {
        // If it is as long as the last, its lines then come with its flag instead of after it.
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
        self.read(self.peek().filter(|flag| (flag >> 24) as u8 == kind)?).ok()
    }

    /// Moves past the next record, whose payload has this length.
    #[inline(always)]
    pub fn skip(&mut self, len: usize) {
        self.last_lines = lines_for(len);
        self.tail += self.last_lines;
    }

    #[inline(always)]
    fn read(&self, flag: u64) -> Result<Record, Oversized> {
        let len = flag as usize & 0xff_ffff;
        if len > self.shape.max_payload_bytes {
            return Err(Oversized);
        }
        let record = self.storage.for_reading(self.shape.line(self.tail), lines_for(len));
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

    /// Returns the credit for every record popped so far, if that makes a batch.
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
