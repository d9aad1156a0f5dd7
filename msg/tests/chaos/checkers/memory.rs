//! Memory stays bounded. A simulation has one thread, so the heap is counted for each thread.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// For each rank: the workload's longest buffers, scratch for them, and the links of a large job.
const LIMIT_PER_RANK_BYTES: isize = 1 << 20;
/// About 16 bytes for each rank and round in a quarter of a long run.
const DRIFT_BYTES: isize = 16 << 10;

thread_local! {
    static LIVE_BYTES: Cell<isize> = const { Cell::new(0) };
    static LIVE_BLOCKS: Cell<isize> = const { Cell::new(0) };
    static PEAK_BYTES: Cell<isize> = const { Cell::new(0) };
}

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;

// SAFETY: the system's allocator does the work, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.set(live_bytes() + layout.size() as isize);
        LIVE_BLOCKS.set(live_blocks() + 1);
        PEAK_BYTES.set(PEAK_BYTES.get().max(live_bytes()));
        // SAFETY: the caller keeps the contract of `GlobalAlloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE_BYTES.set(live_bytes() - layout.size() as isize);
        LIVE_BLOCKS.set(live_blocks() - 1);
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}

pub fn live_bytes() -> isize {
    LIVE_BYTES.get()
}

pub fn live_blocks() -> isize {
    LIVE_BLOCKS.get()
}

/// Runs a job of `size` ranks, and checks the peak of its heap.
pub fn bounded<T>(size: usize, job: impl FnOnce() -> T) -> T {
    let before = live_bytes();
    PEAK_BYTES.set(before);
    let result = job();
    let peak = PEAK_BYTES.get() - before;
    assert!(peak <= size as isize * LIMIT_PER_RANK_BYTES, "{size} ranks took {peak} bytes");
    result
}

/// Checks that the heap, measured at each round of a long run, has stopped growing.
pub fn check_level(sizes: &[isize]) {
    let lows = Vec::from_iter(sizes.chunks_exact(sizes.len() / 4).filter_map(|it| it.iter().min()));
    // Pools grow in a step whenever more is needed than ever before. A leak grows all the time.
    let is_level = lows.windows(2).any(|pair| pair[1] - pair[0] < DRIFT_BYTES);
    assert!(is_level, "the heap grows from quarter to quarter: {lows:?}");
}
