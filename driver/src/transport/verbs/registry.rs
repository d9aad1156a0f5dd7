//! The registrations of the caller's memory.
//!
//! A registration belongs to a region, to a key or to one transfer. It cannot be found once its
//! owner has gone, so memory that is freed and mapped again is never mistaken for the old.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use super::device::Device;
use super::registration::{Registration, Rights};
use crate::memory::{Access, KeyId, Span};
use crate::types::Result;

/// Up to this size, memory that has no registration is copied through the pinned buffers.
///
/// UCX reckons 16 µs and 0.06 ns a byte for a registration, and 0.17 ns a byte for a copy. The two
/// ends register one after the other before a byte moves, whereas their copies overlap each other
/// and the wire. By those figures, registering pays from about 3 MiB at 200 Gbit/s, and never at
/// 100 Gbit/s. Larger transfers are registered all the same, to leave the CPU and its cache alone.
pub(super) const MAX_COPIED_BYTES: usize = 4 << 20;

pub(super) struct Registry {
    device: Arc<Device>,
    /// Each region's end and registration, by its first address.
    regions: BTreeMap<usize, (usize, Weak<Registration>)>,
    /// Dead regions are removed when the map reaches this size.
    prune_at: usize,
    exposed: FxHashMap<KeyId, Arc<Registration>>,
}

impl Registry {
    pub fn new(device: Arc<Device>) -> Self {
        Self { device, regions: BTreeMap::new(), prune_at: 0, exposed: FxHashMap::default() }
    }

    pub fn add_region(&mut self, memory: &Span) -> Result<Arc<Registration>> {
        if self.regions.len() >= self.prune_at {
            self.regions.retain(|_, (_, region)| region.strong_count() > 0);
            self.prune_at = 2 * self.regions.len() + 16;
        }
        let registration = self.register(memory, Rights::Region)?;
        let start = memory.as_ptr() as usize;
        self.regions.insert(start, (start + memory.len(), Arc::downgrade(&registration)));
        Ok(registration)
    }

    /// The registration of the live region that holds all of `memory`.
    pub fn find(&mut self, memory: &Span) -> Option<Arc<Registration>> {
        let start = memory.as_ptr() as usize;
        loop {
            let (&first, (end, region)) = self.regions.range(..=start).next_back()?;
            match region.upgrade() {
                Some(region) => return (start + memory.len() <= *end).then_some(region),
                None => self.regions.remove(&first),
            };
        }
    }

    /// Registers memory for one key or transfer. If that fails, software does the work instead.
    pub fn try_register(&self, memory: &Span, rights: Rights) -> Option<Arc<Registration>> {
        let refused =
            |error: &_| crate::log!(debug, %error, "memory is served by software instead");
        self.register(memory, rights).inspect_err(refused).ok()
    }

    fn register(&self, memory: &Span, rights: Rights) -> Result<Arc<Registration>> {
        // SAFETY: a span is valid while work or a key uses it, and the endpoint has checked that
        // only a writable one is written.
        unsafe { Registration::new(&self.device, memory.as_ptr(), memory.len(), rights) }
            .map(Arc::new)
    }

    /// The remote key for `memory`. Lent memory can use its region's key, which cannot be revoked.
    pub fn expose(&mut self, id: KeyId, memory: &Span, access: Access, lent: bool) -> Option<u32> {
        let registration = match access {
            _ if memory.is_empty() => None,
            Access::Read => lent
                .then(|| self.find(memory))
                .flatten()
                .or_else(|| self.try_register(memory, Rights::RemoteRead)),
            Access::ReadWrite => self.try_register(memory, Rights::RemoteWrite),
        }?;
        let key = registration.remote_key;
        self.exposed.insert(id, registration);
        Some(key)
    }

    pub fn conceal(&mut self, id: KeyId) {
        self.exposed.remove(&id);
    }
}
