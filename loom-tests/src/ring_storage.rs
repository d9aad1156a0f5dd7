//! Ring storage in which loom sees every access.
//!
//! In real memory, a line's first word is either a flag or payload, depending on where records
//! start. Loom needs the flag to be a separate atomic. So payload is copied into that atomic after
//! a write, and out of it before a read.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;

use loom::cell::UnsafeCell;

use crate::spsc::{Consumer, LINE_BYTES, Producer, Shape, Storage};
use crate::sync::{AtomicU64, Ordering};

const LINE_WORDS: usize = LINE_BYTES / 8;

/// Plain cells are enough, because loom runs all its threads on one system thread.
struct Memory {
    words: Vec<Cell<u64>>,
    flags: Vec<AtomicU64>,
    /// One tracker per line stands in for its plain bytes. Loom fails the model if accesses to a
    /// tracker race.
    trackers: Vec<UnsafeCell<()>>,
    returned: AtomicU64,
}

pub struct LoomStorage {
    memory: Rc<Memory>,
    /// Payload lines that this side has just written.
    fresh: Cell<Range<usize>>,
}

pub fn ring(shape: Shape) -> (Producer<LoomStorage>, Consumer<LoomStorage>) {
    let lines = (shape.lines + shape.slack_lines()) as usize;
    let memory = Rc::new(Memory {
        words: vec![Cell::new(0); lines * LINE_WORDS],
        flags: (0..lines).map(|_| AtomicU64::new(0)).collect(),
        trackers: (0..lines).map(|_| UnsafeCell::new(())).collect(),
        returned: AtomicU64::new(0),
    });
    let side = || LoomStorage { memory: memory.clone(), fresh: Cell::default() };
    (Producer::new(side(), shape), Consumer::new(side(), shape))
}

impl LoomStorage {
    fn bytes(&self, lines: Range<usize>) -> *mut u8 {
        self.memory.words[lines.start * LINE_WORDS..lines.end * LINE_WORDS].as_ptr() as *mut u8
    }
}

// SAFETY: `bytes` checks the range, and its pointers are to words in cells.
unsafe impl Storage for LoomStorage {
    fn flag(&self, line: u64) -> &AtomicU64 {
        let Memory { words, flags, .. } = &*self.memory;
        for line in self.fresh.take() {
            // Relaxed: it stands for a plain write.
            flags[line].store(words[line * LINE_WORDS].get(), Ordering::Relaxed);
        }
        &flags[line as usize]
    }

    fn returned(&self) -> &AtomicU64 {
        &self.memory.returned
    }

    fn for_writing(&self, line: u64, lines: u64) -> *mut u8 {
        let lines = line as usize..(line + lines) as usize;
        self.memory.trackers[lines.clone()].iter().for_each(|line| line.with_mut(drop));
        self.fresh.set(lines.start + 1..lines.end);
        self.bytes(lines)
    }

    fn for_reading(&self, line: u64, lines: u64) -> *const u8 {
        let Memory { words, flags, trackers, .. } = &*self.memory;
        let lines = line as usize..(line + lines) as usize;
        trackers[lines.clone()].iter().for_each(|line| line.with(drop));
        for line in lines.clone().skip(1) {
            // SAFETY: it stands for a plain read, and loom fails the model if a store races with it.
            words[line * LINE_WORDS].set(unsafe { flags[line].unsync_load() });
        }
        self.bytes(lines)
    }
}
