//! The whole process's heap, which means something only inside a rank's own process.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicIsize, AtomicPtr, AtomicUsize, Ordering};

use stats_alloc::INSTRUMENTED_SYSTEM;

/// The system's allocator, counted, which fails past a limit.
struct Limited(AtomicIsize);

#[global_allocator]
static HEAP: Limited = Limited(AtomicIsize::new(isize::MAX));

/// One block that is poisoned and kept when it is freed, and its length from then on.
static WATCHED: AtomicPtr<u8> = AtomicPtr::new(std::ptr::null_mut());
static POISONED_BYTES: AtomicUsize = AtomicUsize::new(0);
const POISON: u8 = 0xdd;

impl Limited {
    fn limit(&self, layout: Layout, allocate: impl FnOnce() -> *mut u8) -> *mut u8 {
        // Relaxed, here and below: the thread that sets it is the one that allocates.
        let limit = self.0.load(Ordering::Relaxed);
        let fits = limit == isize::MAX || layout.size() as isize <= limit - live_bytes();
        // A failing test must be able to say so.
        if fits || std::thread::panicking() { allocate() } else { std::ptr::null_mut() }
    }
}

// SAFETY: it hands all on to the system, or fails. A reallocation is a new block and a copy, which
// is the worst that an allocator can do.
unsafe impl GlobalAlloc for Limited {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.limit(layout, || unsafe { INSTRUMENTED_SYSTEM.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        self.limit(layout, || unsafe { INSTRUMENTED_SYSTEM.alloc_zeroed(layout) })
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if block == WATCHED.load(Ordering::Relaxed) {
            POISONED_BYTES.store(layout.size(), Ordering::Relaxed);
            // SAFETY: the block has this size, and its owner has given it up.
            return unsafe { block.write_bytes(POISON, layout.size()) };
        }
        // SAFETY: the caller's promise.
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

/// A buffer for [`written_after_free`]. A process can have one.
pub fn watched(len: usize) -> Vec<u8> {
    let mut buffer = vec![0; len];
    WATCHED.store(buffer.as_mut_ptr(), Ordering::Relaxed);
    buffer
}

/// How many bytes of that buffer have been written since it was freed. `None` until it is.
pub fn written_after_free() -> Option<usize> {
    let (block, len) = (WATCHED.load(Ordering::Relaxed), POISONED_BYTES.load(Ordering::Relaxed));
    // SAFETY: a poisoned block stays allocated.
    let is_written = |&at: &usize| unsafe { block.add(at).read_volatile() } != POISON;
    (len > 0).then(|| (0..len).filter(is_written).count())
}

/// Lasts until it is dropped.
pub struct Shortage;

/// Lets the heap grow by so much and no more.
pub fn leave(bytes: usize) -> Shortage {
    HEAP.0.store(live_bytes() + bytes as isize, Ordering::Relaxed);
    Shortage
}

impl Drop for Shortage {
    fn drop(&mut self) {
        HEAP.0.store(isize::MAX, Ordering::Relaxed);
    }
}
