//! An endpoint's windows, by id and by communicator.

use std::collections::BTreeSet;

use slab::Slab;
use tautline_core::{CommId, FrameContext, Result, admit};

use super::state::{WindowId, WindowState};

/// A wire id is a count above a slot of this many bits. Keys run out first, and each window has one.
const SLOT_BITS: u32 = 20;

/// More memory than a window takes for each member while it is being created.
const MEMBER_BYTES: usize = 2 << 10;

#[inline]
pub(super) fn slot_of(wire_id: u64) -> usize {
    (wire_id % (1 << SLOT_BITS)) as usize
}

struct Entry {
    window: WindowState,
    /// Whether the slot is in [`Table::ready`].
    is_ready: bool,
}

#[derive(Default)]
pub(super) struct Table {
    entries: Slab<Entry>,
    /// Each window's context id and slot.
    by_comm: BTreeSet<(u64, usize)>,
    created: u64,
    /// The slots of windows whose teardown may be able to advance.
    ready: Vec<usize>,
}

impl Table {
    pub fn insert(&mut self, cx: &mut FrameContext, comm: CommId) -> Result<WindowId> {
        let (issuer, communicator) = (cx.comms().issuer(), &cx.comms()[comm]);
        let (rank, members) = (communicator.rank() as usize, communicator.members());
        let is_full = self.entries.len() == self.entries.capacity();
        let growth = if is_full { 2 * self.entries.len() * size_of::<Entry>() } else { 0 };
        admit(members.len() * MEMBER_BYTES + growth)?;

        self.created += 1;
        let slot = self.entries.vacant_key();
        let id = WindowId { wire: self.created << SLOT_BITS | slot as u64, issuer };
        let mut window = WindowState::new(id, comm, rank, members);
        cx.hold(comm);
        window.check_communicator(cx);
        self.entries.insert(Entry { window, is_ready: false });
        self.by_comm.insert((comm.context(), slot));
        Ok(id)
    }

    /// Removes the window that [`Table::next_ready`] has just returned.
    pub fn remove(&mut self, cx: &mut FrameContext, slot: usize) {
        let Entry { window, is_ready } = self.entries.remove(slot);
        debug_assert!(!is_ready, "the ready list would name a vacant slot");
        self.by_comm.remove(&(window.comm().context(), slot));
        cx.release(window.comm());
    }

    #[inline(always)]
    pub fn get(&mut self, slot: usize) -> &mut WindowState {
        &mut self.entries[slot].window
    }

    #[inline]
    pub fn find(&mut self, wire_id: u64) -> Option<&mut WindowState> {
        let entry = self.entries.get_mut(slot_of(wire_id));
        entry.map(|entry| &mut entry.window).filter(|window| window.id().wire == wire_id)
    }

    /// Lists a window for the next teardown step, if it is broken or released.
    #[inline]
    pub fn mark_ready(&mut self, slot: usize) {
        let Entry { window, is_ready } = &mut self.entries[slot];
        let is_ending = window.is_broken() || window.teardown().is_released();
        if is_ending && !std::mem::replace(is_ready, true) {
            self.ready.push(slot);
        }
    }

    #[inline]
    pub fn next_ready(&mut self) -> Option<usize> {
        self.ready.pop().inspect(|&slot| self.entries[slot].is_ready = false)
    }

    /// Calls `visit` on the windows of one communicator, or of all, and marks them ready.
    pub fn for_each(&mut self, comm: Option<CommId>, mut visit: impl FnMut(&mut WindowState)) {
        let (first, last) = comm.map_or((0, u64::MAX), |comm| (comm.context(), comm.context()));
        for (_, slot) in Vec::from_iter(self.by_comm.range((first, 0)..=(last, !0)).copied()) {
            visit(self.get(slot));
            self.mark_ready(slot);
        }
    }

    pub fn into_windows(self) -> impl Iterator<Item = WindowState> {
        self.entries.into_iter().map(|(_, entry)| entry.window)
    }
}
