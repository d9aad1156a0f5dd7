//! What this endpoint has exported, so that it can use its own keys too.

use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_driver::internal::heap::{self, Exhausted, Table};
use tautline_driver::{Key, Span};

#[derive(Default)]
pub(super) struct Exports {
    by_number: Slab<Key>,
    by_blob: FxHashMap<Box<[u8]>, Span>,
}

impl Exports {
    pub fn make_room(&mut self) -> Result<(), Exhausted> {
        heap::check_new(0)?;
        self.by_blob.make_room(1).and(self.by_number.make_room(1))
    }

    /// Returns the number by which it is removed.
    pub fn insert(&mut self, key: Key, memory: Span) -> usize {
        self.by_blob.insert(key.to_bytes().as_ref().into(), memory);
        self.by_number.insert(key)
    }

    pub fn remove(&mut self, number: usize) {
        self.by_blob.remove(self.by_number.remove(number).to_bytes().as_ref());
    }

    pub fn is_empty(&self) -> bool {
        self.by_number.is_empty()
    }

    /// The memory behind a key, until its revocation has ended.
    pub fn find(&self, key: &Key) -> Option<&Span> {
        self.by_blob.get(key.to_bytes().as_ref())
    }
}
