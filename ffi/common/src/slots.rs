//! The objects behind integer handles.

use std::num::NonZeroU32;

use crate::heap::{self, NoMemory};

/// A table of objects. A handle has a slot's index in its low 32 bits and the slot's generation in
/// the high ones, so a stale handle finds nothing. Generation 0 is kept for the constants of a
/// header.
#[derive(Clone)]
pub struct Slots<T> {
    /// Each slot's current handle, and its object.
    slots: Vec<(u64, Option<T>)>,
    /// The indices of the empty slots. Its capacity covers all slots, so a removal never allocates.
    vacant: Vec<u32>,
    first_generation: NonZeroU32,
}

const GENERATION: u64 = 1 << 32;

#[inline]
fn index(handle: u64) -> usize {
    (handle % GENERATION) as usize
}

#[inline]
fn successor(handle: u64) -> u64 {
    handle.checked_add(GENERATION).unwrap_or(GENERATION + handle % GENERATION)
}

impl<T> Slots<T> {
    /// Makes an empty table. Tables whose first generations are far apart reject each other's
    /// handles.
    pub const fn new(first_generation: NonZeroU32) -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), first_generation }
    }

    /// Stores the object of a predefined handle. Call this before the first insertion.
    pub fn define(&mut self, handle: u64, value: T) {
        self.slots.resize_with(self.slots.len().max(index(handle) + 1), || (0, None));
        self.slots[index(handle)] = (handle, Some(value));
    }

    /// Makes room for the next [`Slots::insert`]. This is the admission check for new handles.
    #[inline]
    pub fn reserve(&mut self) -> Result<(), NoMemory> {
        if self.vacant.is_empty() { self.reserve_another() } else { Ok(()) }
    }

    #[cold]
    fn reserve_another(&mut self) -> Result<(), NoMemory> {
        const HEADROOM_BYTES: usize = 32 << 10;
        heap::reserve(&mut self.slots, 1)?;
        heap::reserve(&mut self.vacant, self.slots.capacity())?;
        // The object's own small allocations abort if they fail, so refuse it while some room is
        // left. Without `black_box`, the compiler would remove the unused allocation.
        heap::reserve(std::hint::black_box(&mut Vec::<u8>::new()), HEADROOM_BYTES)?;
        let index = self.grow();
        self.vacant.push(index as u32);
        Ok(())
    }

    /// Stores an object and returns its handle. [`Slots::reserve`] must have succeeded first.
    #[inline]
    pub fn insert(&mut self, value: T) -> u64 {
        let index = self.vacant.pop().map_or_else(|| self.grow(), |index| index as usize);
        let slot = &mut self.slots[index];
        // The slot is empty. `forget` only spares the code that would drop its old value.
        std::mem::forget(slot.1.replace(value));
        slot.0
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let index = self.slots.len();
        self.slots.push((u64::from(self.first_generation.get()) * GENERATION + index as u64, None));
        index
    }

    /// The object, if the handle is valid.
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&T> {
        self.slots.get(index(handle)).filter(|slot| slot.0 == handle)?.1.as_ref()
    }

    /// As [`Slots::get`].
    #[inline]
    pub fn get_mut(&mut self, handle: u64) -> Option<&mut T> {
        self.slots.get_mut(index(handle)).filter(|slot| slot.0 == handle)?.1.as_mut()
    }

    /// Removes an object, and invalidates its handle.
    #[inline(always)]
    pub fn remove(&mut self, handle: u64) -> Option<T> {
        self.update(handle, |value| (None, value))
    }

    /// Moves an object into `change`. The handle stays valid only if `change` returns an object.
    #[inline(always)]
    pub fn update<R>(
        &mut self,
        handle: u64,
        change: impl FnOnce(T) -> (Option<T>, R),
    ) -> Option<R> {
        let slot = self.slots.get_mut(index(handle)).filter(|slot| slot.0 == handle)?;
        let (kept, result) = change(slot.1.take()?);
        match kept {
            Some(kept) => std::mem::forget(slot.1.replace(kept)),
            None => {
                slot.0 = successor(handle);
                self.vacant.push(index(handle) as u32);
            }
        }
        Some(result)
    }

    /// Every object, with its handle.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.slots.iter().filter_map(|slot| Some((slot.0, slot.1.as_ref()?)))
    }

    /// Every object with its slot's index, starting at slot `start` and wrapping round.
    pub fn iter_from(&mut self, start: usize) -> impl Iterator<Item = (usize, &mut T)> {
        let start = start.min(self.slots.len());
        let (before, after) = self.slots.split_at_mut(start);
        after.iter_mut().chain(before).filter_map(|slot| Some((index(slot.0), slot.1.as_mut()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_slot_never_answers_to_an_old_or_a_defined_handle() {
        let mut slots = Slots::new(NonZeroU32::MAX);
        slots.define(1, "defined");
        let old = slots.insert("old");
        assert_eq!(slots.remove(old), Some("old"));
        let new = slots.insert("new");
        assert_eq!(new, GENERATION + 2, "the generation wraps past 0");
        let found = [old, 0, 1, 2, new].map(|handle| slots.get(handle).copied());
        assert_eq!(found, [None, None, Some("defined"), None, Some("new")]);
        let round: Vec<_> = slots.iter_from(2).map(|(index, _)| index).collect();
        assert_eq!(round, [2, 1]);
    }
}
