//! The objects behind integer handles.

use std::num::NonZeroU32;

use crate::heap::{self, NoMemory};

/// A handle is a slot's index below its generation, so a stale one finds nothing. The generation 0
/// is left to the small numbers that a header defines.
#[derive(Clone)]
pub struct Slots<T> {
    /// Each with its present handle.
    slots: Vec<(u64, Option<T>)>,
    /// It has room for every slot, so that a removal allocates nothing.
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
    /// Tables whose first generations lie far apart know none of each other's handles.
    pub const fn new(first_generation: NonZeroU32) -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), first_generation }
    }

    /// Whether no handle is good.
    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// Gives a handle of the generation 0 its object, before any other is inserted.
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

    /// Makes a handle, after [`Slots::reserve`]. That comes before any work that cannot be undone.
    #[inline]
    pub fn insert(&mut self, value: T) -> u64 {
        let index = self.vacant.pop().map_or_else(|| self.grow(), |index| index as usize);
        let slot = &mut self.slots[index];
        // A vacant slot holds nothing to drop.
        std::mem::forget(slot.1.replace(value));
        slot.0
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let index = self.slots.len();
        self.slots.push((u64::from(self.first_generation.get()) * GENERATION + index as u64, None));
        index
    }

    /// The object, if the handle is good.
    #[inline]
    pub fn get(&self, handle: u64) -> Option<&T> {
        self.slots.get(index(handle)).filter(|slot| slot.0 == handle)?.1.as_ref()
    }

    /// As [`Slots::get`].
    #[inline]
    pub fn get_mut(&mut self, handle: u64) -> Option<&mut T> {
        self.slots.get_mut(index(handle)).filter(|slot| slot.0 == handle)?.1.as_mut()
    }

    /// Removes an object that is `wanted`, and ends its handle.
    #[inline(always)]
    pub fn take_if(&mut self, handle: u64, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        wanted(self.get(handle)?).then(|| self.update(handle, |value| (None, value)))?
    }

    /// Gives an object to `change`. The handle stays good if that gives one back.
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

    /// Every object once, with its slot's index, starting at that slot and going round.
    pub fn round_from(&mut self, start: usize) -> impl Iterator<Item = (usize, &mut T)> {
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
        assert_eq!(slots.take_if(old, |_| false), None);
        assert_eq!(slots.take_if(old, |_| true), Some("old"));
        let new = slots.insert("new");
        assert_eq!(new, GENERATION + 2, "the generation wraps past 0");
        let found = [old, 0, 1, 2, new].map(|handle| slots.get(handle).copied());
        assert_eq!(found, [None, None, Some("defined"), None, Some("new")]);
        let round: Vec<_> = slots.round_from(2).map(|(index, _)| index).collect();
        assert_eq!(round, [2, 1]);
    }
}
