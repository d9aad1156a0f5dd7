//! Refusing new work before the heap is full.
//!
//! Rust aborts when an allocation fails. So work that piles up with use is refused while the heap
//! still has room for the small allocations of the work under way.

use super::error::{Error, Result};

/// How much new work must leave free.
const HEADROOM_BYTES: usize = 1 << 20;

/// The heap has too little room.
#[derive(Clone, Copy, Debug)]
pub(crate) struct OutOfMemory;

/// Refuses new work of about `bytes`, unless the heap has room for it and some to spare.
pub fn admit(bytes: usize) -> Result<()> {
    probe(bytes.saturating_add(HEADROOM_BYTES)).map_err(|OutOfMemory| Error::out_of_memory())
}

/// Admits an unexpected message. Refusing one ends a link, so they may use half of the headroom.
pub(crate) fn admit_unexpected(bytes: usize) -> Result<(), OutOfMemory> {
    probe(bytes.saturating_add(HEADROOM_BYTES / 2))
}

/// Asks the allocator for a block and frees it. The block is never touched, so it costs no page.
#[cold]
fn probe(bytes: usize) -> Result<(), OutOfMemory> {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(bytes).or(Err(OutOfMemory))?;
    // The compiler would remove an unused allocation and assume that it succeeds.
    std::hint::black_box(block);
    Ok(())
}
