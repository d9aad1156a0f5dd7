//! Counts and limits the heap. All threads share it, so use this only in a rank's own process.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize, Ordering};

use stats_alloc::INSTRUMENTED_SYSTEM;

/// The system's allocator, with counters and a limit on the bytes in use.
struct Limited(AtomicIsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicIsize::new(isize::MAX));

/// A block that `dealloc` fills with [`POISON`] and keeps, to detect writes after it is freed.
static WATCHED: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
static POISONED_BYTES: AtomicUsize = AtomicUsize::new(0);
const POISON: u8 = 0xdd;

impl Limited {
    fn limit(&self, layout: Layout, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        // Relaxed, here and below: the thread that sets the limit is the one that allocates.
        let limit = self.0.load(Ordering::Relaxed);
        let fits = limit == isize::MAX || layout.size() as isize <= limit - live_bytes();
        // A failing test needs memory for its message.
        if fits || std::thread::panicking() { allocate() } else { std::ptr::null_mut() }
    }
}

// SAFETY: every call goes to the system's allocator, or fails. The default `realloc` allocates and
// copies, which needs the most memory.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        self.limit(layout, || unsafe { INSTRUMENTED_SYSTEM.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        self.limit(layout, || unsafe { INSTRUMENTED_SYSTEM.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block == WATCHED.load(Ordering::Relaxed) {
            POISONED_BYTES.store(layout.size(), Ordering::Relaxed);
            // SAFETY: the block has this size, and its owner has given it up.
            return unsafe { block.write_bytes(POISON, layout.size()) };
        }
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { INSTRUMENTED_SYSTEM.dealloc(block, layout) }
    }
}

pub fn live_bytes() -> isize {
    let stats = INSTRUMENTED_SYSTEM.stats();
    stats.bytes_allocated as isize - stats.bytes_deallocated as isize
}

pub fn allocations() -> usize {
    INSTRUMENTED_SYSTEM.stats().allocations
}

/// A buffer for [`written_after_free`]. A process can have only one.
pub fn watched(len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    WATCHED.store(buffer.as_mut_ptr(), Ordering::Relaxed);
    buffer
}

/// How many bytes of the watched buffer were written after it was freed, or `None` if it is live.
pub fn written_after_free() -> Option<usize> {
    let (block, len) = (WATCHED.load(Ordering::Relaxed), POISONED_BYTES.load(Ordering::Relaxed));
    // SAFETY: a poisoned block stays allocated.
    let is_written = |&at: &usize| unsafe { block.add(at).read_volatile() } != POISON;
    (len > 0).then(|| (0..len).filter(is_written).count())
}

/// A limit on the heap, which lasts until it is dropped.
pub struct Limit;

/// Lets the heap grow by at most `bytes`.
pub fn limit(bytes: usize) -> Limit {
    HEAP.0.store(live_bytes() + bytes as isize, Ordering::Relaxed);
    Limit
}

/// How far the heap can still grow.
pub fn free_bytes() -> isize {
    HEAP.0.load(Ordering::Relaxed) - live_bytes()
}

impl Drop for Limit {
    fn drop(&mut self) {
        HEAP.0.store(isize::MAX, Ordering::Relaxed);
    }
}
