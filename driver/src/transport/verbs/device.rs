//! An open device.

use std::ffi::{CStr, c_char};
use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use rustix::process::{Resource, getrlimit};

use super::sys::{self, Owned};
use super::thread_domain::ThreadDomain;
use crate::types::{Error, ErrorKind, VerbsConfig};

/// A device's context and its one protection domain. Whatever is made from it keeps it open.
pub(super) struct Device {
    /// Made on first use, since a card has few. These three are dropped in this order.
    thread_domain: OnceLock<Option<ThreadDomain>>,
    domain: Owned<sys::ibv_pd>,
    context: Owned<sys::ibv_context>,
    pub name: String,
    pub sysfs: PathBuf,
    pub is_iwarp: bool,
    /// Whether it has type 2 memory windows.
    pub has_windows: bool,
    /// Whether registrations may let the card's writes overtake each other on the PCI bus.
    pub relaxed_ordering: bool,
    pub limits: sys::ibv_device_attr,
}

pub(super) type Listing = Vec<(String, PathBuf, Option<io::Result<Arc<Device>>>)>;

/// Opens the devices whose names are `wanted`, and lists the others as `None`. Each comes with
/// its folder in sysfs.
pub(super) fn list(wanted: impl Fn(&str) -> bool, config: &VerbsConfig) -> io::Result<Listing> {
    let mut count = 0;
    // SAFETY: the list holds `count` valid devices until it is freed, and open ones outlive it.
    unsafe {
        let list = sys::created(sys::ibv_get_device_list(&mut count))?;
        let devices = std::slice::from_raw_parts(list.as_ptr(), count as usize);
        let opened = devices.iter().map(|&device| {
            let name = text(&(*device).name);
            let opened = wanted(&name).then(|| Device::open(device, config).map(Arc::new));
            (name, text(&(*device).ibdev_path).into(), opened)
        });
        let mut listing: Listing = opened.collect();
        sys::ibv_free_device_list(list.as_ptr());
        listing.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(listing)
    }
}

fn text(field: &[c_char]) -> String {
    let text = CStr::from_bytes_until_nul(bytemuck::cast_slice(field)).unwrap_or_default();
    text.to_string_lossy().into_owned()
}

/// Keeps pinned pages out of a forked child, on kernels that do not copy them at a fork. Otherwise
/// the parent's next write would move the parent off the pages that the card uses.
pub(super) fn protect_from_fork() {
    // SAFETY: both calls take no argument and may be repeated.
    let code = unsafe {
        let unprotected = sys::ibv_is_fork_initialized() == sys::IBV_FORK_DISABLED;
        if unprotected { sys::ibv_fork_init() } else { 0 }
    };
    if let Err(error) = sys::checked(code) {
        crate::log!(warn, %error, "forking is unsafe for RDMA memory here; set RDMAV_FORK_SAFE=1");
    }
}

/// Makes a window to find out, since bnxt_re advertises windows that its provider cannot make.
///
/// # Safety
/// The domain lives.
unsafe fn has_windows(limits: &sys::ibv_device_attr, domain: *mut sys::ibv_pd) -> bool {
    let type_2 = sys::IBV_DEVICE_MEM_WINDOW_TYPE_2A | sys::IBV_DEVICE_MEM_WINDOW_TYPE_2B;
    // SAFETY: the caller's promise; the window goes at once.
    limits.device_cap_flags & type_2 != 0 && unsafe { make_window(domain) }.is_ok()
}

/// Makes a type 2 memory window. Dropping it also unbinds it.
///
/// # Safety
/// The domain outlives the window.
pub(super) unsafe fn make_window(domain: *mut sys::ibv_pd) -> io::Result<Owned<sys::ibv_mw>> {
    // SAFETY: the caller's promise.
    unsafe { Owned::new(sys::ibv_alloc_mw(domain, sys::IBV_MW_TYPE_2), sys::ibv_dealloc_mw) }
}

impl Device {
    /// # Safety
    /// `device` comes from a device list that has not been freed.
    unsafe fn open(device: *mut sys::ibv_device, config: &VerbsConfig) -> io::Result<Self> {
        // SAFETY: the caller's promise. All that is made in the domain holds this device.
        unsafe {
            let context = Owned::new(sys::ibv_open_device(device), sys::ibv_close_device)?;
            let mut limits = Default::default();
            sys::checked(sys::ibv_query_device(context.as_ptr(), &mut limits))?;
            let domain = Owned::new(sys::ibv_alloc_pd(context.as_ptr()), sys::ibv_dealloc_pd)?;
            Ok(Self {
                has_windows: has_windows(&limits, domain.as_ptr()),
                domain,
                context,
                thread_domain: OnceLock::new(),
                name: text(&(*device).name),
                sysfs: text(&(*device).ibdev_path).into(),
                is_iwarp: (*device).transport_type == sys::IBV_TRANSPORT_IWARP,
                relaxed_ordering: config.relaxed_ordering && sys::has_reg_mr_iova2(),
                limits,
            })
        }
    }

    pub fn context(&self) -> *mut sys::ibv_context {
        self.context.as_ptr()
    }

    pub fn domain(&self) -> *mut sys::ibv_pd {
        self.domain.as_ptr()
    }

    /// The domain for queues that only the endpoint's owner uses, if the device has thread domains.
    pub fn thread_domain(&self) -> Option<*mut sys::ibv_pd> {
        // SAFETY: it is dropped before the protection domain, and every queue holds this device.
        let made = self.thread_domain.get_or_init(|| unsafe { ThreadDomain::new(self.domain()) });
        Some(made.as_ref()?.parent.as_ptr())
    }

    pub fn has_atomics(&self) -> bool {
        self.limits.atomic_cap != sys::IBV_ATOMIC_NONE
    }

    /// Readable while asynchronous events wait.
    pub fn event_descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the context owns the descriptor for as long as it is open.
        unsafe { BorrowedFd::borrow_raw((*self.context()).async_fd) }
    }

    pub fn query_port(&self, port: u8) -> io::Result<sys::ibv_port_attr> {
        let mut attributes = Default::default();
        // SAFETY: the context is open.
        sys::checked(unsafe { sys::ibv_query_port(self.context(), port, &mut attributes) })?;
        Ok(attributes)
    }

    /// An entry of a port's GID table, unless it is empty.
    pub fn query_gid(&self, port: u8, index: u8) -> Option<[u8; 16]> {
        let mut gid = sys::ibv_gid { raw: [0; 16] };
        // SAFETY: the context is open, and every bit pattern is a valid `raw`.
        unsafe {
            sys::checked(sys::ibv_query_gid(self.context(), port, index.into(), &mut gid)).ok()?;
            Some(gid.raw).filter(|gid| *gid != [0; 16])
        }
    }

    /// An entry of a port's partition table.
    pub fn query_partition_key(&self, port: u8, index: u16) -> Option<u16> {
        let mut key = 0;
        // SAFETY: the context is open.
        let code = unsafe { sys::ibv_query_pkey(self.context(), port, index.into(), &mut key) };
        sys::checked(code).ok().map(|()| u16::from_be(key))
    }

    /// Explains why something that pins about `bytes` could not be made.
    #[cold]
    pub fn refusal(&self, action: &str, bytes: usize, why: io::Error) -> Error {
        match (why.raw_os_error(), getrlimit(Resource::Memlock).current) {
            (Some(libc::ENOMEM | libc::EPERM | libc::EAGAIN), Some(limit_bytes)) => {
                ErrorKind::Memlock { wanted_bytes: bytes as u64, limit_bytes }.into()
            }
            _ => Error::os(format!("{action} on {}", self.name), why),
        }
    }
}
