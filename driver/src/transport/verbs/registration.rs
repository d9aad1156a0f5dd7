//! Memory that the card may use.

use std::sync::Arc;

use super::device::Device;
use super::sys::{self, Owned};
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
        let (write, read) = (sys::IBV_ACCESS_LOCAL_WRITE, sys::IBV_ACCESS_REMOTE_READ);
        let atomic = if device.has_atomics() { sys::IBV_ACCESS_REMOTE_ATOMIC } else { 0 };
        let bind = if device.has_windows { sys::IBV_ACCESS_MW_BIND } else { 0 };
        match self {
            Self::LocalRead => 0,
            Self::LocalWrite => write,
            Self::RemoteRead => read,
            Self::Bind => bind,
            Self::Region => write | bind,
            Self::RemoteWrite => write | read | sys::IBV_ACCESS_REMOTE_WRITE | atomic,
        }
    }
}

/// A memory region. Once it is dropped, the card honours its keys no more.
pub(super) struct Registration {
    pub region: Owned<sys::ibv_mr>,
    pub len: usize,
    pub local_key: u32,
    pub remote_key: u32,
    pub device: Arc<Device>,
}

impl Registration {
    /// Registers memory, with relaxed ordering where that is safe.
    ///
    /// A completion is written in order, so all that is read after one has arrived. But the owner
    /// of memory that peers write may watch a flag there, and expect the earlier writes with it.
    ///
    /// # Safety
    /// The memory allows what `rights` says, for as long as the keys are used.
    pub unsafe fn new(
        device: &Arc<Device>,
        start: *mut u8,
        len: usize,
        rights: Rights,
    ) -> Result<Self> {
        let (domain, flags) = (device.domain(), rights.flags(device));
        // SAFETY: the caller's promise, and the registration holds the device.
        let register = |is_relaxed: bool| unsafe {
            let region = if is_relaxed {
                let flags = flags | sys::IBV_ACCESS_RELAXED_ORDERING;
                sys::ibv_reg_mr_iova2(domain, start.cast(), len, start as u64, flags)
            } else {
                sys::ibv_reg_mr(domain, start.cast(), len, flags as i32)
            };
            Owned::new(region, sys::ibv_dereg_mr)
        };
        let is_relaxed = device.relaxed_ordering && flags & sys::IBV_ACCESS_REMOTE_WRITE == 0;
        let region = register(is_relaxed).or_else(|why| match why.raw_os_error() {
            // An older driver may refuse the flag.
            Some(libc::EOPNOTSUPP | libc::EINVAL) if is_relaxed => register(false),
            _ => Err(why),
        });
        let region = region.map_err(|why| device.refusal("register memory", len, why))?;
        // SAFETY: it has just been made.
        let sys::ibv_mr { lkey, rkey, .. } = unsafe { *region.as_ptr() };
        Ok(Self { region, len, local_key: lkey, remote_key: rkey, device: device.clone() })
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
