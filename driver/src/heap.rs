//! Growing without running the heap dry.
//!
//! Rust aborts when an allocation fails, and most allocations have no fallible form. So whatever
//! piles up with use grows through here, and is refused while there is still room for the small,
//! passing allocations that the refusal and the recovery take.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, Hash};

use slab::Slab;

/// What new work and large tables leave free.
const HEADROOM_BYTES: usize = 1 << 20;
/// What unexpected messages leave free. Refusing one ends a link, so they go on past new work.
const KEPT_BYTES: usize = 512 << 10;
/// What the small needs of work under way leave free. Those can go on once new work is refused.
const SLACK_BYTES: usize = 128 << 10;

/// The heap cannot grow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exhausted;

/// Checks that `bytes` can be allocated for work that is under way.
pub fn check(bytes: usize) -> Result<(), Exhausted> {
    probe(bytes, bytes.saturating_mul(16).clamp(SLACK_BYTES, HEADROOM_BYTES))
}

/// Checks that `bytes` can be allocated for new work.
pub fn check_new(bytes: usize) -> Result<(), Exhausted> {
    probe(bytes, HEADROOM_BYTES)
}

/// Checks that `bytes` can be allocated for what a peer has sent unasked.
pub fn check_arrival(bytes: usize) -> Result<(), Exhausted> {
    probe(bytes, KEPT_BYTES)
}

/// Only the allocator knows. The block is never touched, so it costs no page.
#[cold]
fn probe(bytes: usize, free_bytes: usize) -> Result<(), Exhausted> {
    let mut block = Vec::<u8>::new();
    block.try_reserve_exact(bytes.saturating_add(free_bytes)).or(Err(Exhausted))?;
    // The compiler takes an allocation that is never used to succeed.
    std::hint::black_box(block);
    Ok(())
}

/// A collection that grows by doubling.
pub trait Table {
    /// What one entry takes.
    const ENTRY_BYTES: usize;

    /// How many entries it has, and how many it has room for.
    fn fill(&self) -> (usize, usize);

    /// Reserves room, and says whether there was any.
    fn grow(&mut self, more: usize) -> bool;

    /// After this, so many more entries take no allocation.
    #[inline(always)]
    fn make_room(&mut self, more: usize) -> Result<(), Exhausted> {
        let (len, capacity) = self.fill();
        if more <= capacity - len { Ok(()) } else { enlarge(self, more) }
    }
}

#[cold]
fn enlarge<T: Table + ?Sized>(table: &mut T, more: usize) -> Result<(), Exhausted> {
    let (len, capacity) = table.fill();
    check(len.saturating_add(more).max(2 * capacity).saturating_mul(T::ENTRY_BYTES))?;
    table.grow(more).then_some(()).ok_or(Exhausted)
}

macro_rules! table {
    ([$($generics:tt)+] $table:ty, $entry_bytes:expr, |$it:ident, $more:ident| $grow:expr) => {
        impl<$($generics)+> Table for $table {
            const ENTRY_BYTES: usize = $entry_bytes;

            #[inline(always)]
            fn fill(&self) -> (usize, usize) {
                (self.len(), self.capacity())
            }

            fn grow(&mut self, $more: usize) -> bool {
                let $it = self;
                $grow
            }
        }
    };
}

table!([T] Vec<T>, size_of::<T>(), |it, more| it.try_reserve(more).is_ok());
table!([T] VecDeque<T>, size_of::<T>(), |it, more| it.try_reserve(more).is_ok());
table!(
    [K: Hash + Eq, V, S: BuildHasher] HashMap<K, V, S>,
    (size_of::<(K, V)>() + 1) * 8 / 7,
    |it, more| it.try_reserve(more).is_ok()
);
// A slab has no fallible way, and relies on the check just before.
table!([T] Slab<T>, size_of::<(T, usize)>(), |it, more| {
    it.reserve(more);
    true
});
