//! Tables of handles.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::num::NonZeroU32;

use tautline_ffi_common::Slots;

use crate::prelude::*;
use crate::runtime;
use crate::serial::Serial;

/// A global table. It must not be borrowed while a callback runs, as that may call MPI.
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

    pub fn insert(&self, value: T) -> Result<H> {
        self.borrow_mut().insert(value)
    }

    /// Makes room for a handle. Call this before work that cannot be undone.
    pub fn reserve(&self) -> Result {
        self.borrow_mut().reserve()
    }

    pub fn remove(&self, handle: H) -> Result<T> {
        self.borrow_mut().remove(handle)
    }

    pub fn clear(&self) {
        drop(self.replace(Table::new()));
    }
}

/// The objects behind one type of handle.
pub struct Table<H, T>(Slots<T>, PhantomData<H>);

#[inline]
fn bits<H: Handle>(handle: H) -> u64 {
    H::peel(handle) as u64
}

/// Predefined handles are small numbers, and a table never hands out one of those.
#[inline]
pub fn is_predefined(handle: impl Handle) -> bool {
    bits(handle) <= u32::MAX.into()
}

#[cold]
pub fn unknown<H: Handle>(handle: H) -> Error {
    let why = match runtime::check_running() {
        _ if handle == H::NULL => "is null",
        Err(error) if is_predefined(handle) => return error,
        _ => "has been freed, or is no such handle",
    };
    Error::new(H::CLASS, format!("the {} {why}", H::NOUN))
}

impl<H: Handle, T> Table<H, T> {
    pub const fn new() -> Self {
        Self(Slots::new(NonZeroU32::MIN), PhantomData)
    }

    /// Gives a predefined handle its object, before any other is inserted.
    pub fn define(&mut self, handle: H, value: T) {
        self.0.define(bits(handle), value);
    }

    #[inline]
    pub fn reserve(&mut self) -> Result {
        Ok(self.0.reserve()?)
    }

    pub fn insert(&mut self, value: T) -> Result<H> {
        self.reserve().map(|()| self.insert_reserved(value))
    }

    #[inline]
    pub fn insert_reserved(&mut self, value: T) -> H {
        H::wrap(self.0.insert(value) as usize)
    }

    #[inline]
    pub fn get(&self, handle: H) -> Result<&T> {
        self.find(handle).ok_or_else(|| unknown(handle))
    }

    #[inline(always)]
    pub fn find(&self, handle: H) -> Option<&T> {
        self.0.get(bits(handle))
    }

    #[inline]
    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.0.get_mut(bits(handle)).ok_or_else(|| unknown(handle))
    }

    #[inline(always)]
    pub fn remove(&mut self, handle: H) -> Result<T> {
        self.get(handle)?;
        ensure!(!is_predefined(handle), H::CLASS, "a predefined {} cannot be freed", H::NOUN);
        self.0.remove(bits(handle)).ok_or_else(|| unknown(handle))
    }

    /// As [`Slots::iter_from`].
    pub fn iter_from(&mut self, start: usize) -> impl Iterator<Item = (usize, &mut T)> {
        self.0.iter_from(start)
    }
}
