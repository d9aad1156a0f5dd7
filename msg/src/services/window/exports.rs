//! The regions that this endpoint has exported, so that it can use its own keys too.

use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_core::{Result, admit};
use tautline_driver::{self as driver, Access, Key, Span};

/// More than each export needs when the tables grow.
const GROWTH_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Exports {
    by_number: Slab<Key>,
    by_blob: FxHashMap<Box<[u8]>, Span>,
}

impl Exports {
    /// Exports memory. Returns its key, and the number that [`Exports::remove`] takes.
    pub fn insert(
        &mut self,
        driver: &mut driver::Endpoint,
        memory: &Span,
        access: Access,
    ) -> Result<(Key, usize)> {
        let len = self.by_number.len();
        let is_full = len == self.by_number.capacity() || len == self.by_blob.capacity();
        admit(if is_full { len * GROWTH_BYTES } else { 0 })?;
        let key = driver.export(memory.clone(), access)?;
        self.by_blob.insert(key.to_bytes().as_ref().into(), memory.clone());
        Ok((key, self.by_number.insert(key)))
    }

    pub fn key(&self, number: usize) -> Key {
        self.by_number[number]
    }

    pub fn remove(&mut self, number: usize) {
        self.by_blob.remove(self.by_number.remove(number).to_bytes().as_ref());
    }

    pub fn is_empty(&self) -> bool {
        self.by_number.is_empty()
    }

    /// The memory behind a key, until the key's revocation has completed.
    pub fn find(&self, key: &Key) -> Option<&Span> {
        self.by_blob.get(key.to_bytes().as_ref())
    }
}
