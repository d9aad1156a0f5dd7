//! The allocator of the C libraries, which have their own. A C program can use up the last byte of
//! the heap and go on, and Rust would abort on the next small box or error message.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Mutex;

use linked_list_allocator::Heap;

use crate::lock;

const RESERVE_BYTES: usize = 1 << 20;
/// Below all that checks for room, so that new work is still refused and cannot eat the reserve.
const MAX_BLOCK_BYTES: usize = 16 << 10;

/// The system's allocator, with a reserve for the small blocks that it refuses.
struct Reserved {
    /// Its pages cost nothing until they are used.
    memory: UnsafeCell<MaybeUninit<[u8; RESERVE_BYTES]>>,
    heap: Mutex<Option<Heap>>,
}

// SAFETY: the memory is reached only through the heap, which is locked, and the blocks it gives.
unsafe impl Sync for Reserved {}

#[global_allocator]
static ALLOCATOR: Reserved =
    Reserved { memory: UnsafeCell::new(MaybeUninit::uninit()), heap: Mutex::new(None) };

impl Reserved {
    #[inline]
    fn holds(&self, block: *mut u8) -> bool {
        block.addr().wrapping_sub(self.memory.get().addr()) < RESERVE_BYTES
    }

    #[cold]
    fn with_heap<R>(&self, body: impl FnOnce(&mut Heap) -> R) -> R {
        // SAFETY: the memory is static, and is given to one heap only.
        let new = || unsafe { Heap::new(self.memory.get().cast(), RESERVE_BYTES) };
        body(lock(&self.heap).get_or_insert_with(new))
    }

    #[cold]
    fn take(&self, layout: Layout) -> *mut u8 {
        let is_small = layout.size() <= MAX_BLOCK_BYTES;
        let block =
            self.with_heap(|heap| is_small.then(|| heap.allocate_first_fit(layout).ok())?);
        block.map_or(std::ptr::null_mut(), NonNull::as_ptr)
    }
}

// SAFETY: each block comes from one of two allocators, and its address tells which gets it back.
unsafe impl GlobalAlloc for Reserved {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc(layout) };
        if block.is_null() { self.take(layout) } else { block }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise, and the block goes back to where it came from.
        unsafe {
            match self.holds(block) {
                true => self.with_heap(|it| it.deallocate(NonNull::new_unchecked(block), layout)),
                false => System.dealloc(block, layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        let block = unsafe { System.alloc_zeroed(layout) };
        if !block.is_null() {
            return block;
        }
        let block = self.take(layout);
        if !block.is_null() {
            // SAFETY: it is a fresh block of that size.
            unsafe { block.write_bytes(0, layout.size()) };
        }
        block
    }

    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller's promise covers the old block and the new size. The new block is
        // fresh, and the old one is given back only once it has been copied.
        unsafe {
            if !self.holds(old)
                && let Some(grown) = NonNull::new(System.realloc(old, layout, bytes))
            {
                return grown.as_ptr();
            }
            let new = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, layout.size().min(bytes));
                self.dealloc(old, layout);
            }
            new
        }
    }
}
