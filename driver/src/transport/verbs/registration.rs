//! Memory that the card may use.

use std::ptr::NonNull;
use std::sync::Arc;

use super::device::Device;
use super::sys::{self, ibv_access_flags as Flags};
use crate::os::mapping::Mapping;
use crate::types::Result;

/// What a registration lets the card do. It may always read for its own side.
#[derive(Clone, Copy)]
pub(super) enum Rights {
    LocalRead,
    LocalWrite,
    RemoteRead,
    /// No more than the binding of windows.
    Bind,
    /// Local writes, and the binding of windows. The key of the registration itself opens nothing.
    Region,
    RemoteWrite,
}

impl Rights {
    pub fn flags(self, device: &Device) -> u32 {
        let (write, read) = (Flags::IBV_ACCESS_LOCAL_WRITE.0, Flags::IBV_ACCESS_REMOTE_READ.0);
        let atomic = if device.has_atomics() { Flags::IBV_ACCESS_REMOTE_ATOMIC.0 } else { 0 };
        let bind = if device.has_windows { Flags::IBV_ACCESS_MW_BIND.0 } else { 0 };
        match self {
            Self::LocalRead => 0,
            Self::LocalWrite => write,
            Self::RemoteRead => read,
            Self::Bind => bind,
            Self::Region => write | bind,
            Self::RemoteWrite => write | read | Flags::IBV_ACCESS_REMOTE_WRITE.0 | atomic,
        }
    }
}

/// A memory region. Once it is dropped, the card honours its keys no more.
pub(super) struct Registration {
    region: NonNull<sys::ibv_mr>,
    pub len: usize,
    pub local_key: u32,
    pub remote_key: u32,
    device: Arc<Device>,
}

// SAFETY: any thread may deregister a memory region, which is otherwise only read.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    /// The memory allows what `rights` says, for as long as the keys are used.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *mut u8,
        len: usize,
        rights: Rights,
    ) -> Result<Self> {
        #[cfg(test)]
        super::tests::count(|counts| counts.registrations += 1);
        // SAFETY: the caller's promise.
        let region = unsafe { device.register(start, len, rights.flags(device)) }
            .map_err(|why| device.refusal("register memory", len, why))?;
        // SAFETY: it has just been made.
        let &sys::ibv_mr { lkey, rkey, .. } = unsafe { region.as_ref() };
        Ok(Self { region, len, local_key: lkey, remote_key: rkey, device: device.clone() })
    }

    pub fn as_ptr(&self) -> *mut sys::ibv_mr {
        self.region.as_ptr()
    }

    pub fn device(&self) -> &Arc<Device> {
        &self.device
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        #[cfg(test)]
        super::tests::count(|counts| counts.deregistrations += 1);
        // SAFETY: `self` owns the region.
        sys::destroyed("memory region", unsafe { sys::ibv_dereg_mr(self.region.as_ptr()) });
    }
}

/// The back end's own registered memory, which no peer can address.
pub(super) struct Pinned {
    /// Declared first, so that the card lets go before the memory is unmapped.
    pub registration: Registration,
    pub memory: Mapping,
}

impl Pinned {
    pub fn new(device: &Arc<Device>, len: usize) -> Result<Self> {
        let memory = Mapping::private(len)?;
        // SAFETY: the mapping is writable and outlives the registration.
        let registration =
            unsafe { Registration::new(device, memory.as_ptr(), len, Rights::LocalWrite) }?;
        Ok(Self { registration, memory })
    }
}
