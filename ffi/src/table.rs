//! The objects behind integer handles.

use crate::prelude::*;

/// A handle is a slot's index below its generation, which is never 0. Generations start at a random
/// value, so a handle of another table is as stale as one that has been freed.
#[derive(Clone)]
pub struct Table<T> {
    noun: &'static str,
    first_generation: u32,
    slots: Vec<(u32, Option<T>)>,
    vacant: Vec<u32>,
}

fn handle(index: usize, generation: u32) -> u64 {
    u64::from(generation) << 32 | index as u64
}

impl<T> Table<T> {
    pub fn new(noun: &'static str) -> Self {
        let first_generation = getrandom::u32().unwrap_or_default().max(1);
        Self { noun, first_generation, slots: Vec::new(), vacant: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.len() == self.vacant.len()
    }

    #[inline]
    pub fn insert(&mut self, value: T) -> u64 {
        let index = self.vacant.pop().map(|index| index as usize).unwrap_or_else(|| {
            self.slots.push((self.first_generation, None));
            self.slots.len() - 1
        });
        self.slots[index].1 = Some(value);
        handle(index, self.slots[index].0)
    }

    #[inline]
    pub fn get(&self, handle: u64) -> Result<&T> {
        Ok(self.slots[self.index(handle)?].1.as_ref().expect("`index` has looked"))
    }

    #[inline]
    pub fn get_mut(&mut self, handle: u64) -> Result<&mut T> {
        let index = self.index(handle)?;
        Ok(self.slots[index].1.as_mut().expect("`index` has looked"))
    }

    #[inline]
    pub fn remove(&mut self, handle: u64) -> Result<T> {
        self.update(handle, |value| (None, Ok(value)))
    }

    /// Gives an object to `change`. The handle stays good if that gives one back.
    #[inline]
    pub fn update<R>(
        &mut self,
        handle: u64,
        change: impl FnOnce(T) -> (Option<T>, Result<R>),
    ) -> Result<R> {
        let index = self.index(handle)?;
        let (generation, place) = &mut self.slots[index];
        let result;
        (*place, result) = change(place.take().expect("`index` has looked"));
        if place.is_none() {
            *generation = generation.wrapping_add(1).max(1);
            self.vacant.push(index as u32);
        }
        result
    }

    pub fn find(&self, wanted: impl Fn(&T) -> bool) -> Option<u64> {
        let index = self.slots.iter().position(|slot| slot.1.as_ref().is_some_and(&wanted))?;
        Some(handle(index, self.slots[index].0))
    }

    #[inline]
    fn index(&self, handle: u64) -> Result<usize> {
        let (generation, index) = ((handle >> 32) as u32, handle as u32 as usize);
        match self.slots.get(index) {
            Some((current, Some(_))) if *current == generation => Ok(index),
            _ => Err(self.stale(handle)),
        }
    }

    #[cold]
    fn stale(&self, handle: u64) -> Error {
        let why = format!("{handle:#x} is no {} of this endpoint, or is one no more", self.noun);
        Error::new(TAUTLINE_ERROR_STALE, why)
    }
}
