//! The registrations of the caller's memory.
//!
//! A registration belongs to an area, to a key or to one transfer. Only an area can be found by
//! its address, and only while its owner vouches for the memory. So memory that is freed and mapped
//! again is never mistaken for the old.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use rustc_hash::FxHashMap;

use super::device::Device;
use super::frame::MAX_PAYLOAD_BYTES;
use super::memlock_share::{self, MemlockShare};
use super::range_index::RangeIndex;
use super::registration::{Registration, Rights};
use super::windows;
use crate::memory::{Access, KeyId, LazyRecord, Span};
use crate::queue::queue_pair::QueuePairId;
use crate::types::Result;

/// Up to this size, memory that has no registration is copied through the pinned buffers.
///
/// UCX reckons 16 µs and 0.06 ns a byte for a registration, and 0.17 ns a byte for a copy. The two
/// ends register one after the other before a byte moves, whereas their copies overlap each other
/// and the wire. By those figures, registering pays from about 3 MiB at 200 Gbit/s, and never at
/// 100 Gbit/s. Larger transfers are registered all the same, to leave the CPU and its cache alone.
pub(super) const MAX_COPIED_BYTES: usize = 4 << 20;

/// An area's registration, and the share that it took if it was optional.
type Registered = (Arc<Registration>, Option<MemlockShare>);

/// The memory of a region or of a [`LazyRegistration`](crate::LazyRegistration), which owns this.
pub(super) struct Area {
    memory: Span,
    /// Empty until first use, and `None` if the device has refused.
    registration: OnceLock<Option<Registered>>,
    /// Relaxed: the owner orders a change before the work that depends on it.
    is_active: AtomicBool,
}

impl Area {
    fn registration(&self) -> Option<Arc<Registration>> {
        self.registration.get()?.as_ref().map(|(registration, _)| registration.clone())
    }
}

impl LazyRecord for Area {
    fn set_active(&self, active: bool) {
        self.is_active.store(active, Ordering::Relaxed);
    }
}

pub(super) struct Registry {
    device: Arc<Device>,
    areas: RangeIndex<Weak<Area>>,
    /// Dead areas are removed when the index reaches this size.
    prune_at: usize,
    share_limit_bytes: usize,
    exports: FxHashMap<KeyId, Arc<Registration>>,
    /// The queue pair whose window serves each lent key.
    pub loans: FxHashMap<KeyId, QueuePairId>,
}

impl Registry {
    pub fn new(device: Arc<Device>) -> Self {
        Self {
            device,
            areas: RangeIndex::default(),
            prune_at: 0,
            share_limit_bytes: memlock_share::limit_bytes(),
            exports: FxHashMap::default(),
            loans: FxHashMap::default(),
        }
    }

    /// Adds an area, and registers it now.
    pub fn add_registered(&mut self, memory: &Span) -> Result<Arc<Area>> {
        let registration = self.register(memory, Rights::Region)?;
        Ok(self.add(memory, Some((registration, None)).into()))
    }

    /// Adds an inactive area that is registered on first use, unless it is too small to gain.
    pub fn add_lazy(&mut self, memory: &Span) -> Option<Arc<Area>> {
        (memory.len() > MAX_PAYLOAD_BYTES).then(|| self.add(memory, OnceLock::new()))
    }

    fn add(&mut self, memory: &Span, registration: OnceLock<Option<Registered>>) -> Arc<Area> {
        if self.areas.len() >= self.prune_at {
            self.areas.retain(|area| area.strong_count() > 0);
            self.prune_at = 2 * self.areas.len() + 16;
        }
        let is_active = AtomicBool::new(registration.get().is_some());
        let area = Arc::new(Area { memory: memory.clone(), registration, is_active });
        self.areas.insert(addresses(memory), Arc::downgrade(&area));
        area
    }

    /// The registration of an area that holds all of `memory`. If none has one yet, and `memory`
    /// needs more than one frame, the widest area that can be registered gets one.
    pub fn find(&self, memory: &Span) -> Option<Arc<Registration>> {
        let live = |area: &Weak<Area>| {
            area.upgrade().filter(|area| area.is_active.load(Ordering::Relaxed))
        };
        let mut has_unused = false;
        let found = self.areas.find(addresses(memory), |area| {
            let area = live(area)?;
            has_unused |= area.registration.get().is_none();
            area.registration()
        });
        if found.is_some() || !has_unused || memory.len() <= MAX_PAYLOAD_BYTES {
            return found;
        }
        self.areas.find(addresses(memory), |area| self.register_area(&*live(area)?))
    }

    #[cold]
    fn register_area(&self, area: &Area) -> Option<Arc<Registration>> {
        let share = MemlockShare::take(area.memory.len(), self.share_limit_bytes)?;
        let register = || Some((self.try_register(&area.memory, Rights::Region)?, Some(share)));
        area.registration.get_or_init(register);
        area.registration()
    }

    /// Registers memory if the device allows. If it does not, the bytes are copied instead.
    pub fn try_register(&self, memory: &Span, rights: Rights) -> Option<Arc<Registration>> {
        let refused = |error: &_| crate::log!(debug, %error, "memory is copied instead");
        self.register(memory, rights).inspect_err(refused).ok()
    }

    fn register(&self, memory: &Span, rights: Rights) -> Result<Arc<Registration>> {
        // SAFETY: a span is valid while work or a key uses it, and the endpoint has checked that
        // only a writable one is written.
        unsafe { Registration::new(&self.device, memory.as_ptr(), memory.len(), rights) }
            .map(Arc::new)
    }

    /// Whether lending `memory` is faster than streaming it.
    pub fn is_worth_lending(&self, memory: &Span) -> bool {
        windows::can_hold(&self.device, memory)
            && (memory.len() > MAX_COPIED_BYTES || self.find_for_window(memory).is_some())
    }

    /// A registration to which a window for `memory` can be bound. Without windows there is none,
    /// because a registration's own key would work for every peer.
    pub fn for_window(&self, memory: &Span) -> Option<Arc<Registration>> {
        windows::can_hold(&self.device, memory).then_some(())?;
        self.find_for_window(memory).or_else(|| self.try_register(memory, Rights::Bind))
    }

    fn find_for_window(&self, memory: &Span) -> Option<Arc<Registration>> {
        self.find(memory).filter(|registration| windows::confines(registration, memory))
    }

    /// Registers exactly `memory` for all peers, and returns the remote key.
    pub fn export(&mut self, id: KeyId, memory: &Span, access: Access) -> Option<u32> {
        let registration = match access {
            _ if memory.is_empty() => None,
            Access::Read => self.try_register(memory, Rights::RemoteRead),
            Access::ReadWrite => self.try_register(memory, Rights::RemoteWrite),
        }?;
        let key = registration.remote_key;
        self.exports.insert(id, registration);
        Some(key)
    }

    /// Ends an export. For a loan, returns the queue pair whose window must still be invalidated.
    pub fn conceal(&mut self, id: KeyId) -> Option<QueuePairId> {
        self.exports.remove(&id);
        self.loans.remove(&id)
    }
}

fn addresses(memory: &Span) -> Range<usize> {
    let start = memory.as_ptr() as usize;
    start..start.saturating_add(memory.len())
}
