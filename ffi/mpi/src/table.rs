//! The objects behind handles.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::prelude::*;

/// State of the process, which the standard's interface leaves no other place for.
pub struct Serial<T>(T);

// SAFETY: the library grants `MPI_THREAD_SERIALIZED` at most, so the program orders its calls. The
// calls that any thread may make at any time touch no `Serial`.
unsafe impl<T> Sync for Serial<T> {}
// SAFETY: as above.
unsafe impl<T> Send for Serial<T> {}

impl<T> Serial<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }
}

impl<T> Deref for Serial<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        &self.0
    }
}

/// A table that is never borrowed while the program's own code runs.
pub type Registry<H, T> = Serial<RefCell<Table<H, T>>>;

impl<H: Handle, T> Registry<H, T> {
    pub const fn empty() -> Self {
        Self::new(RefCell::new(Table::new()))
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<T>
    where
        T: Clone,
    {
        self.borrow().get(handle).cloned()
    }

    pub fn insert(&self, value: T) -> H {
        self.borrow_mut().insert(value)
    }

    pub fn remove(&self, handle: H) -> Result<T> {
        self.borrow_mut().remove(handle)
    }

    pub fn clear(&self) {
        drop(self.replace(Table::new()));
    }
}

/// A handle is a slot's index below its generation, so a stale one finds nothing. The predefined
/// handles, which are small numbers, are the generation 0.
pub struct Table<H, T> {
    slots: Vec<(usize, Option<T>)>,
    vacant: Vec<u32>,
    handle: PhantomData<H>,
}

const GENERATION: usize = 1 << 32;

#[inline]
fn index(bits: usize) -> usize {
    bits % GENERATION
}

#[inline]
pub fn is_predefined(handle: impl Handle) -> bool {
    handle.into() < GENERATION
}

#[cold]
pub fn unknown<H: Handle>(handle: H) -> Error {
    let why = match crate::runtime::endpoint() {
        _ if handle == H::NULL => "is null",
        Err(error) if is_predefined(handle) => return error,
        _ => "has been freed, or is no such handle",
    };
    Error::new(H::CLASS, format!("the {} {why}", H::NOUN))
}

impl<H: Handle, T> Table<H, T> {
    pub const fn new() -> Self {
        Self { slots: Vec::new(), vacant: Vec::new(), handle: PhantomData }
    }

    /// Gives a predefined handle its object, before any other is inserted.
    pub fn define(&mut self, handle: H, value: T) {
        let bits = handle.into();
        self.slots.resize_with(self.slots.len().max(bits + 1), || (0, None));
        self.slots[bits] = (bits, Some(value));
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> H {
        let index = self.vacant.pop().map_or_else(|| self.grow(), |index| index as usize);
        let slot = &mut self.slots[index];
        // A vacant slot holds nothing to drop.
        std::mem::forget(slot.1.replace(value));
        slot.0.into()
    }

    #[cold]
    fn grow(&mut self) -> usize {
        self.slots.push((GENERATION + self.slots.len(), None));
        self.slots.len() - 1
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<&T> {
        let slot = self.slots.get(index(handle.into())).filter(|slot| slot.0 == handle.into());
        slot.and_then(|slot| slot.1.as_ref()).ok_or_else(|| unknown(handle))
    }

    #[inline]
    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        let slot = self.slots.get_mut(index(handle.into())).filter(|slot| slot.0 == handle.into());
        slot.and_then(|slot| slot.1.as_mut()).ok_or_else(|| unknown(handle))
    }

    #[inline]
    pub fn remove(&mut self, handle: H) -> Result<T> {
        self.get(handle)?;
        ensure!(!is_predefined(handle), H::CLASS, "a predefined {} cannot be freed", H::NOUN);
        self.take_if(handle, |_| true).ok_or_else(|| unknown(handle))
    }

    /// Removes an object that is `wanted`, which must not be a predefined one.
    #[inline(always)]
    pub fn take_if(&mut self, handle: H, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        let index = index(handle.into());
        let slot = self.slots.get_mut(index).filter(|slot| slot.0 == handle.into())?;
        if !wanted(slot.1.as_ref()?) {
            return None;
        }
        slot.0 = slot.0.checked_add(GENERATION).unwrap_or(GENERATION + index);
        self.vacant.push(index as u32);
        slot.1.take()
    }

    /// Every object once, with its slot's index, starting at that slot and going round.
    pub fn round_from(&mut self, start: usize) -> impl Iterator<Item = (usize, &mut T)> {
        let start = start.min(self.slots.len());
        let (before, after) = self.slots.split_at_mut(start);
        after.iter_mut().chain(before).filter_map(|slot| Some((index(slot.0), slot.1.as_mut()?)))
    }
}
