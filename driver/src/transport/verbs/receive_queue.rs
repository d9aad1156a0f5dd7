//! The receive slots, and the queues that they are posted to.
//!
//! Each queue pair reserves all the slots that its peer may fill, so no peer can take another's.
//! The set of slots grows when a reservation needs more, and freed reservations are reused.
//!
//! All slots go to one shared receive queue if the card has that. Otherwise each slot belongs to one
//! queue pair and goes to its queue. Only reposting a batch tells the two apart.

use std::io;
use std::ptr;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::credit_limit::CreditLimit;
use super::device::Device;
use super::frame::{MAX_FRAME_BYTES, SLOT_BYTES};
use super::registration::Pinned;
use super::sys::{self, Owned};
use crate::types::{Error, ErrorKind, Result};

/// Set in the id of every receive, and of no other request.
pub(super) const RECEIVE: u64 = 1 << 63;
/// The id of the last receive on a stopped queue pair's own queue. It names no slot.
const DRAIN_MARKER: u64 = RECEIVE | u32::MAX as u64;
/// Drained slots are posted this many at a time. Each queue has as many slots unreserved, so that a
/// slot's credit can be returned before the slot is posted again.
pub(super) const SPARE_SLOTS: usize = 16;
/// The depth of a queue pair's own receive queue: its slots, and the drain marker.
pub(super) const OWN_DEPTH: usize = CreditLimit::FULL.slots() + SPARE_SLOTS + 1;
const MAX_SLOTS: i32 = 32767;
/// What an entry of the queue pins on common cards.
const ENTRY_BYTES: usize = 32;

/// Which slot belongs to which queue pair, on a card without a shared receive queue.
#[derive(Default)]
struct OwnQueues {
    /// Where each slot is posted again. Null if the slot has no queue pair, or a stopped one.
    targets: Vec<*mut sys::ibv_qp>,
    by_queue_pair: FxHashMap<*mut sys::ibv_qp, Vec<u32>>,
    unused: Vec<u32>,
}

/// A queue's refusal to take slots.
pub(super) struct Refusal {
    /// The number of the queue pair whose own queue it is. `None` for the shared queue.
    pub queue_pair: Option<u32>,
    pub why: io::Error,
}

/// It must outlive the queue pairs that use it.
pub(super) struct ReceiveQueue {
    /// The shared queue, if the card has that. Declared first, so that it goes before the memory.
    shared: Option<Owned<sys::ibv_srq>>,
    /// How many of its slots are reserved.
    reserved: usize,
    /// Empty if there is a shared queue.
    own: OwnQueues,
    /// The address and local key of each slot.
    slots: Vec<(*mut u8, u32)>,
    drained: Vec<u32>,
    chain: Chain,
    memory: Vec<Pinned>,
    device: Arc<Device>,
}

// SAFETY: the queues are tied to no thread, and the slots lie in `memory`.
unsafe impl Send for ReceiveQueue {}

impl ReceiveQueue {
    pub fn new(device: &Arc<Device>) -> Result<Self> {
        let shared = (device.limits.max_srq != 0).then(|| create_shared(device)).transpose()?;
        let (own, slots, memory, device) = (OwnQueues::default(), vec![], vec![], device.clone());
        let (drained, chain) = (Vec::with_capacity(SPARE_SLOTS), Chain::new());
        Ok(Self { shared, reserved: 0, own, slots, drained, chain, memory, device })
    }

    /// The shared queue, or null if each queue pair needs its own.
    pub fn queue(&self) -> *mut sys::ibv_srq {
        self.shared.as_ref().map_or(ptr::null_mut(), Owned::as_ptr)
    }

    pub fn is_shared(&self) -> bool {
        self.shared.is_some()
    }

    /// The most receive completions of a queue pair that reserves `slots`. Stopping it flushes all
    /// of its own queue.
    pub fn max_completions(&self, slots: usize) -> usize {
        if self.is_shared() { slots } else { slots + SPARE_SLOTS + 1 }
    }

    /// Makes sure that `slots` receives are posted for a new queue pair alone.
    ///
    /// # Safety
    /// `pair` was made with [`ReceiveQueue::queue`]. If this succeeds, `pair` lives until
    /// [`ReceiveQueue::cancel`], or until no other method is called.
    pub unsafe fn reserve(&mut self, pair: *mut sys::ibv_qp, slots: usize) -> Result<()> {
        if self.is_shared() {
            return self.reserve_shared(slots);
        }
        let added = self.add_slots((slots + SPARE_SLOTS).saturating_sub(self.own.unused.len()))?;
        let own = &mut self.own;
        own.targets.resize(self.slots.len(), ptr::null_mut());
        own.unused.extend(added);
        let keep = own.unused.len() - slots - SPARE_SLOTS;
        for batch in own.unused[keep..].chunks(SPARE_SLOTS) {
            // SAFETY: the queue pair lives, and nobody uses these slots. After a failure it is
            // destroyed before it is connected, so the card fills none of them.
            unsafe { post_own(pair, self.chain.fill(&self.slots, batch)) }
                .map_err(|why| Error::os("post receives", why))?;
        }
        let taken = own.unused.split_off(keep);
        taken.iter().for_each(|&slot| own.targets[slot as usize] = pair);
        own.by_queue_pair.insert(pair, taken);
        Ok(())
    }

    fn reserve_shared(&mut self, slots: usize) -> Result<()> {
        let (needed, max) = (self.reserved + slots + SPARE_SLOTS, max_slots(&self.device));
        if needed > max {
            let name = &self.device.name;
            let why = format!("all {max} receive slots of {name} are reserved; remove some peers");
            return Err(ErrorKind::Limit(why).into());
        }
        for slot in self.add_slots(needed.saturating_sub(self.slots.len()))? {
            if self.free(slot) {
                self.post().map_err(|it| Error::os("post receives", it.why))?;
            }
        }
        self.reserved += slots;
        Ok(())
    }

    fn add_slots(&mut self, count: usize) -> Result<std::ops::Range<u32>> {
        let first = self.slots.len() as u32;
        if count > 0 {
            let pinned = Pinned::new(&self.device, count * SLOT_BYTES)?;
            let (start, key) = (pinned.memory.as_ptr(), pinned.registration.local_key);
            self.memory.push(pinned);
            self.slots
                .extend((0..count).map(|index| (start.wrapping_add(index * SLOT_BYTES), key)));
        }
        Ok(first..self.slots.len() as u32)
    }

    /// Posts no more slots to a queue pair that has failed, since it would flush them for ever.
    pub fn halt(&mut self, pair: *mut sys::ibv_qp) {
        for &slot in self.own.by_queue_pair.get(&pair).into_iter().flatten() {
            self.own.targets[slot as usize] = ptr::null_mut();
        }
    }

    /// If a queue pair has its own queue, posts a receive that is flushed behind all the others.
    /// Call this once, after the queue pair has been stopped.
    pub fn post_drain_marker(&mut self, pair: *mut sys::ibv_qp) -> io::Result<()> {
        if !self.own.by_queue_pair.contains_key(&pair) {
            return Ok(());
        }
        let mut marker = sys::ibv_recv_wr { wr_id: DRAIN_MARKER, ..Default::default() };
        // SAFETY: a queue pair lives while it has slots, and the receive has no memory.
        unsafe { post_own(pair, &mut marker) }
    }

    /// Frees a reservation. The queue pair must be destroyed before the next one is made.
    pub fn cancel(&mut self, pair: *mut sys::ibv_qp, slots: usize) {
        self.halt(pair);
        if self.is_shared() {
            self.reserved -= slots;
        } else {
            self.drained.retain(|&slot| !self.own.targets[slot as usize].is_null());
            self.own.unused.extend(self.own.by_queue_pair.remove(&pair).into_iter().flatten());
        }
    }

    /// The slot that a receive with this id filled, and its first byte. `None` for a drain marker.
    #[inline]
    pub fn slot(&self, id: u64) -> Option<(u32, *const u8)> {
        self.slots.get(id as u32 as usize).map(|&(start, _)| (id as u32, start.cast_const()))
    }

    /// Takes a slot back. After `true`, the caller must call [`ReceiveQueue::post`].
    #[inline(always)]
    #[must_use]
    pub fn free(&mut self, slot: u32) -> bool {
        self.drained.push(slot);
        self.drained.len() >= SPARE_SLOTS
    }

    /// Gives the drained slots to the card.
    pub fn post(&mut self) -> Result<(), Refusal> {
        let Some(queue) = &self.shared else {
            return self.own.post(&self.slots, &mut self.drained, &mut self.chain);
        };
        // SAFETY: the queue lives, and nobody uses a drained slot.
        let posted = sys::checked(unsafe {
            let chain = self.chain.fill(&self.slots, &self.drained);
            sys::ibv_post_srq_recv(queue.as_ptr(), chain, &mut ptr::null_mut())
        });
        self.drained.clear();
        posted.map_err(|why| Refusal { queue_pair: None, why })
    }
}

impl OwnQueues {
    /// Posts the drained slots. After a refusal, those of other queue pairs may stay drained.
    #[inline(never)]
    fn post(
        &self,
        slots: &[(*mut u8, u32)],
        drained: &mut Vec<u32>,
        chain: &mut Chain,
    ) -> Result<(), Refusal> {
        let target = |slot: &u32| self.targets[*slot as usize];
        while let Some(run) = drained.chunk_by(|a, b| target(a) == target(b)).next_back() {
            let (pair, rest) = (target(&run[0]), drained.len() - run.len());
            // SAFETY: a target lives, and nobody uses a drained slot.
            let posted = (!pair.is_null()).then(|| unsafe {
                post_own(pair, chain.fill(slots, run))
                    .map_err(|why| Refusal { queue_pair: Some((*pair).qp_num), why })
            });
            drained.truncate(rest);
            posted.transpose()?;
        }
        Ok(())
    }
}

/// How many slots the device's shared queue holds.
fn max_slots(device: &Device) -> usize {
    device.limits.max_srq_wr.min(MAX_SLOTS) as usize
}

fn create_shared(device: &Device) -> Result<Owned<sys::ibv_srq>> {
    let (slots, mut init) = (max_slots(device), sys::ibv_srq_init_attr::default());
    (init.attr.max_wr, init.attr.max_sge) = (slots as u32, 1);
    let domain = device.thread_domain().unwrap_or(device.domain());
    // SAFETY: the domain outlives the queue, and the queue its queue pairs.
    unsafe { Owned::new(sys::ibv_create_srq(domain, &mut init), sys::ibv_destroy_srq) }
        .map_err(|why| device.refusal("create a receive queue", slots * ENTRY_BYTES, why))
}

/// Receive requests that are linked once, so that a post fills in only their slots.
struct Chain(Vec<(sys::ibv_recv_wr, sys::ibv_sge)>);

impl Chain {
    fn new() -> Self {
        let request = sys::ibv_recv_wr { num_sge: 1, ..Default::default() };
        let memory = sys::ibv_sge { addr: 0, length: MAX_FRAME_BYTES as u32, lkey: 0 };
        let mut entries = vec![(request, memory); SPARE_SLOTS];
        let mut next = ptr::null_mut();
        for index in (0..SPARE_SLOTS).rev() {
            // SAFETY: the index is in range. The vector never grows, so the links stay valid.
            unsafe {
                let entry = entries.as_mut_ptr().add(index);
                ((*entry).0.next, (*entry).0.sg_list) = (next, &raw mut (*entry).1);
                next = &raw mut (*entry).0;
            }
        }
        Self(entries)
    }

    /// The requests for a `batch` of one to [`SPARE_SLOTS`] slots. They are the end of the chain.
    #[inline(always)]
    fn fill(&mut self, slots: &[(*mut u8, u32)], batch: &[u32]) -> *mut sys::ibv_recv_wr {
        assert!((1..=SPARE_SLOTS).contains(&batch.len()));
        // SAFETY: the chain has room, as asserted. No reference is made, which would void its links.
        unsafe {
            let first = self.0.as_mut_ptr().add(SPARE_SLOTS - batch.len());
            for (index, &slot) in batch.iter().enumerate() {
                let (entry, (start, key)) = (first.add(index), slots[slot as usize]);
                (*entry).0.wr_id = RECEIVE | u64::from(slot);
                ((*entry).1.addr, (*entry).1.lkey) = (start as u64, key);
            }
            &raw mut (*first).0
        }
    }
}

/// # Safety
/// The queue pair lives, and the card may write to the memory of the chain.
unsafe fn post_own(pair: *mut sys::ibv_qp, chain: *mut sys::ibv_recv_wr) -> io::Result<()> {
    // SAFETY: the caller's promise.
    sys::checked(unsafe { sys::ibv_post_recv(pair, chain, &mut ptr::null_mut()) })
}
