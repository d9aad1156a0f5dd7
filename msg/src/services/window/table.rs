//! An endpoint's windows, and the ids that name them.

use std::collections::BTreeSet;

use slab::Slab;
use tautline_driver::internal::heap::{self, Exhausted, Table as _};

use super::state::WindowState;
use crate::state::{CommId, Core};

/// Names a window without borrowing its endpoint. See [`crate::Endpoint::window`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WindowId {
    /// What other ranks call it.
    pub(super) wire: u64,
    /// Tells the ids of different endpoints apart.
    issuer: u32,
}

/// An id is a count above a slot of this many bits. Each window takes a key, and those are fewer.
const SLOT_BITS: u32 = 20;

impl WindowId {
    #[inline]
    pub(super) fn slot(self) -> usize {
        slot_of(self.wire)
    }
}

#[inline]
fn slot_of(id: u64) -> usize {
    (id % (1 << SLOT_BITS)) as usize
}

struct Entry {
    window: WindowState,
    /// Whether it is in [`Table::stirred`].
    is_stirred: bool,
}

#[derive(Default)]
pub(super) struct Table {
    entries: Slab<Entry>,
    /// Each window's context id and slot.
    by_comm: BTreeSet<(u64, usize)>,
    made: u64,
    /// Windows that are being left, and to which something has happened.
    stirred: Vec<usize>,
}

/// More than a window takes for each member, while it is being made.
const MEMBER_BYTES: usize = 2 << 10;

impl Table {
    /// Makes sure that there is memory for a window of so many ranks.
    pub fn make_room(&mut self, size: usize) -> Result<(), Exhausted> {
        self.entries.make_room(1).and(heap::check_new(size * MEMBER_BYTES))
    }

    pub fn insert(&mut self, comm: CommId, core: &mut Core) -> WindowId {
        self.made += 1;
        let wire = self.made << SLOT_BITS | self.entries.vacant_key() as u64;
        let id = WindowId { wire, issuer: core.contexts.issuer };
        self.entries.insert(Entry { window: WindowState::new(id, comm, core), is_stirred: false });
        self.by_comm.insert((comm.context(), id.slot()));
        id
    }

    /// For the window that [`Table::next_stirred`] has just given.
    pub fn remove(&mut self, slot: usize, core: &mut Core) {
        let Entry { window, is_stirred } = self.entries.remove(slot);
        debug_assert!(!is_stirred, "its slot would be stirred in vain");
        self.by_comm.remove(&(window.comm.context(), slot));
        core.release(window.comm);
    }

    #[inline]
    pub fn find(&mut self, id: u64) -> Option<&mut WindowState> {
        let entry = self.entries.get_mut(slot_of(id));
        entry.map(|entry| &mut entry.window).filter(|window| window.id.wire == id)
    }

    /// Has the teardown look at a window, if it is being left.
    #[inline]
    pub fn stir(&mut self, slot: usize) {
        let Entry { window, is_stirred } = &mut self.entries[slot];
        let is_left = window.broken.is_some() || window.parting.released;
        if is_left && !std::mem::replace(is_stirred, true) {
            self.stirred.push(slot);
        }
    }

    #[inline]
    pub fn next_stirred(&mut self) -> Option<usize> {
        self.stirred.pop().inspect(|&slot| self.entries[slot].is_stirred = false)
    }

    pub fn into_windows(self) -> impl Iterator<Item = WindowState> {
        self.entries.into_iter().map(|(_, entry)| entry.window)
    }

    /// Shows the windows of one communicator, or of all, to `visit`, and stirs them.
    pub fn visit(&mut self, comm: Option<CommId>, mut visit: impl FnMut(&mut WindowState)) {
        let (first, last) = comm.map_or((0, u64::MAX), |comm| (comm.context(), comm.context()));
        for (_, slot) in Vec::from_iter(self.by_comm.range((first, 0)..=(last, !0)).copied()) {
            visit(&mut self[slot]);
            self.stir(slot);
        }
    }
}

impl std::ops::Index<usize> for Table {
    type Output = WindowState;

    #[inline]
    fn index(&self, slot: usize) -> &WindowState {
        &self.entries[slot].window
    }
}

impl std::ops::IndexMut<usize> for Table {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut WindowState {
        &mut self.entries[slot].window
    }
}
