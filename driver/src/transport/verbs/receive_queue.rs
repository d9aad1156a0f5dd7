//! The shared receive queue and its slots.
//!
//! Each queue pair reserves all the slots that its peer may fill, so no peer can take another's.
//! The set of slots grows when a reservation needs more, and freed reservations are reused.

use std::io;
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::device::Device;
use super::frame::{MAX_FRAME_BYTES, SLOT_BYTES};
use super::registration::Pinned;
use super::sys;
use crate::types::{Error, ErrorKind, Result};

/// Set in the id of every receive, and of no other request.
pub(super) const RECEIVE: u64 = 1 << 63;
/// Drained slots are posted this many at a time. As many slots stay unreserved, so that a slot's
/// credit can be returned before the slot is posted again.
pub(super) const SPARE_SLOTS: usize = 16;
const MAX_SLOTS: i32 = 32767;
/// What an entry of the queue pins on common cards.
const ENTRY_BYTES: usize = 32;

/// The queue must outlive the queue pairs that use it.
pub(super) struct ReceiveQueue {
    queue: NonNull<sys::ibv_srq>,
    max_slots: usize,
    /// The address and local key of each slot.
    slots: Vec<(*mut u8, u32)>,
    reserved: usize,
    drained: Vec<u32>,
    memory: Vec<Pinned>,
    device: Arc<Device>,
}

// SAFETY: the queue is tied to no thread, and the slots lie in `memory`.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let max_slots = device.limits.max_srq_wr.min(MAX_SLOTS) as usize;
        let mut attributes = sys::ibv_srq_init_attr {
            srq_context: ptr::null_mut(),
            attr: sys::ibv_srq_attr { max_wr: max_slots as u32, max_sge: 1, srq_limit: 0 },
        };
        // SAFETY: the domain outlives the queue.
        let queue = sys::created(unsafe { sys::ibv_create_srq(device.domain(), &mut attributes) })
            .map_err(|why| {
                device.refusal("create a receive queue", max_slots * ENTRY_BYTES, why)
            })?;
        let (slots, memory, device) = (Vec::new(), Vec::new(), device.clone());
        let drained = Vec::with_capacity(SPARE_SLOTS);
        Ok(Self { queue, max_slots, slots, reserved: 0, drained, memory, device })
    }

    pub fn queue(&self) -> *mut sys::ibv_srq {
        self.queue.as_ptr()
    }

    /// Makes sure that `slots` more receives are posted than the present queue pairs can fill.
    pub fn reserve(&mut self, slots: usize) -> Result<()> {
        let needed = self.reserved + slots + SPARE_SLOTS;
        if needed > self.max_slots {
            let (name, max) = (&self.device.name, self.max_slots);
            let why = format!("all {max} receive slots of {name} are reserved; remove some peers");
            return Err(ErrorKind::Limit(why).into());
        }
        if needed > self.slots.len() {
            let pinned = Pinned::new(&self.device, (needed - self.slots.len()) * SLOT_BYTES)?;
            let (start, key) = (pinned.memory.as_ptr(), pinned.registration.local_key);
            self.memory.push(pinned);
            for (index, slot) in (self.slots.len()..needed).enumerate() {
                self.slots.push((start.wrapping_add(index * SLOT_BYTES), key));
                self.free(slot as u32).map_err(|why| Error::os("post receives", why))?;
            }
        }
        self.reserved += slots;
        Ok(())
    }

    pub fn cancel(&mut self, slots: usize) {
        self.reserved -= slots;
    }

    /// The slot that a receive with this id filled, and its first byte.
    #[inline]
    pub fn slot(&self, id: u64) -> Option<(u32, *const u8)> {
        self.slots.get(id as u32 as usize).map(|&(start, _)| (id as u32, start.cast_const()))
    }

    /// Gives a slot back to the card.
    #[inline]
    pub fn free(&mut self, slot: u32) -> io::Result<()> {
        self.drained.push(slot);
        if self.drained.len() < SPARE_SLOTS { Ok(()) } else { self.post() }
    }

    #[inline(never)]
    fn post(&mut self) -> io::Result<()> {
        #[cfg(test)]
        super::tests::count(|counts| counts.refills += 1);
        let mut chain = MaybeUninit::<[(sys::ibv_recv_wr, sys::ibv_sge); SPARE_SLOTS]>::uninit();
        let chain = chain.as_mut_ptr().cast::<(sys::ibv_recv_wr, sys::ibv_sge)>();
        let mut next = ptr::null_mut();
        for (index, slot) in self.drained.drain(..).enumerate().rev() {
            let (start, lkey) = self.slots[slot as usize];
            let memory = sys::ibv_sge { addr: start as u64, length: MAX_FRAME_BYTES as u32, lkey };
            // SAFETY: `free` lets no more slots gather than the chain holds.
            unsafe {
                let entry = chain.add(index);
                let (wr_id, sg_list) = (RECEIVE | u64::from(slot), &raw mut (*entry).1);
                entry.write((sys::ibv_recv_wr { wr_id, next, sg_list, num_sge: 1 }, memory));
                next = &raw mut (*entry).0;
            }
        }
        // SAFETY: the chain is complete, and its slots are registered and used by nobody.
        sys::checked(unsafe { sys::ibv_post_srq_recv(self.queue(), next, &mut ptr::null_mut()) })
    }
}

impl Drop for ReceiveQueue {
    fn drop(&mut self) {
        // SAFETY: `self` owns the queue, and no queue pair is left.
        sys::destroyed("receive queue", unsafe { sys::ibv_destroy_srq(self.queue()) });
    }
}
