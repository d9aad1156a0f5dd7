//! The handles of one kind, and the error for a stale one.

use std::num::NonZeroU32;

use tautline_ffi_common::Slots;

use crate::error::{Error, Result};
use crate::pointer::Out;
use crate::result::TAUTLINE_ERROR_STALE;

/// A table of handles. Its generations start at a random value, so it rejects the handles of other
/// tables as stale.
#[derive(Clone)]
pub struct Table<T> {
    noun: &'static str,
    slots: Slots<T>,
}

#[cold]
fn stale(noun: &str, handle: u64) -> Error {
    let why = format!("{handle:#x} is no {noun} of this endpoint, or is one no more");
    Error::new(TAUTLINE_ERROR_STALE, why)
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        let first_generation = getrandom::u32().ok().and_then(NonZeroU32::new);
        Self { noun, slots: Slots::new(first_generation.unwrap_or(NonZeroU32::MIN)) }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.iter().next().is_none()
    }

    /// As [`Slots::define`].
    pub fn define(&mut self, handle: u64, value: T) {
        self.slots.define(handle, value);
    }

    /// Makes room for the next insertion.
    #[inline]
    pub fn reserve(&mut self) -> Result {
        Ok(self.slots.reserve()?)
    }

    /// Stores what `make` returns. `make` does not run if there is no room for the handle.
    #[inline]
    pub fn insert(&mut self, make: impl FnOnce() -> Result<T>) -> Result<u64> {
        self.reserve()?;
        Ok(self.slots.insert(make()?))
    }

    /// As [`Table::insert`], and writes the handle to the output `name`.
    #[inline]
    pub fn hand_out(
        &mut self,
        to: Out<u64>,
        name: &str,
        make: impl FnOnce() -> Result<T>,
    ) -> Result {
        to.set(name, || self.insert(make))
    }

    #[inline]
    pub fn get(&self, handle: u64) -> Result<&T> {
        self.slots.get(handle).ok_or_else(|| stale(self.noun, handle))
    }

    #[inline]
    pub fn get_mut(&mut self, handle: u64) -> Result<&mut T> {
        self.slots.get_mut(handle).ok_or_else(|| stale(self.noun, handle))
    }

    #[inline]
    pub fn remove(&mut self, handle: u64) -> Result<T> {
        self.slots.remove(handle).ok_or_else(|| stale(self.noun, handle))
    }

    /// As [`Slots::update`].
    #[inline]
    pub fn update(&mut self, handle: u64, change: impl FnOnce(T) -> (Option<T>, Result)) -> Result {
        self.slots.update(handle, change).unwrap_or_else(|| Err(stale(self.noun, handle)))
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<u64> {
        self.slots.iter().find(|(_, value)| wanted(value)).map(|(handle, _)| handle)
    }
}
