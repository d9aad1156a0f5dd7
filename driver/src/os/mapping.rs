//! Anonymous memory, private or passed by descriptor.

use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::types::{Error, ErrorKind, Result};

/// Page-aligned memory that starts out as zeros.
pub(crate) struct Mapping {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: a mapping belongs to no thread, and this type gives out only raw pointers.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

impl Mapping {
    pub fn private(len: usize) -> Result<Self> {
        let len = len.max(1);
        // SAFETY: the kernel picks the place, so no existing memory is affected.
        let start =
            unsafe { mm::mmap_anonymous(ptr::null_mut(), len, READ_WRITE, MapFlags::PRIVATE) };
        Self::checked(start, len)
    }

    /// Creates memory that can be passed by descriptor. It has no name, so nothing is left behind
    /// when its last user exits.
    pub fn shareable(len: usize) -> Result<(Self, OwnedFd)> {
        let len = len.max(1);
        // The kernel counts this memory as a file, and sends SIGXFSZ for one above the limit.
        if let Some(limit) = getrlimit(Resource::Fsize).current.filter(|&limit| limit < len as u64)
        {
            return Err(ErrorKind::Limit(format!(
                "cannot create {len} bytes of shared memory under a file size limit of {limit} \
                 bytes; raise it with `ulimit -f unlimited`"
            ))
            .into());
        }
        let create = || {
            let file =
                fs::memfd_create("tautline", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
            fs::ftruncate(&file, len as u64)?;
            fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL)?;
            rustix::io::Result::Ok(file)
        };
        let file = create().map_err(|why| Error::os("create shared memory", why))?;
        Ok((Self::of(&file)?, file))
    }

    /// Maps the whole of a file that [`Mapping::shareable`] made, in this process or another.
    pub fn of(file: impl AsFd) -> Result<Self> {
        let inspect = |why| Error::os("inspect shared memory", why);
        // If the file could shrink, a later access could raise SIGBUS.
        if !fs::fcntl_get_seals(&file).map_err(inspect)?.contains(SealFlags::SHRINK) {
            return Err(Error::invalid("the shared memory is not sealed against shrinking"));
        }
        let len = fs::fstat(&file).map_err(inspect)?.st_size as usize;
        // SAFETY: the kernel picks the place, so no existing memory is affected.
        let start =
            unsafe { mm::mmap(ptr::null_mut(), len, READ_WRITE, MapFlags::SHARED, file, 0) };
        Self::checked(start, len)
    }

    fn checked(start: rustix::io::Result<*mut std::ffi::c_void>, len: usize) -> Result<Self> {
        let start = start.map_err(|why| Error::os(format!("map {len} bytes"), why))?;
        Ok(Self { start: NonNull::new(start.cast()).expect("mmap never picks address 0"), len })
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    pub fn len(&self) -> usize {
        self.len
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the whole of a mapping that `self` owns, and users of its pointers keep
        // `self` alive. Unmapping a whole mapping cannot fail.
        let _ = unsafe { mm::munmap(self.start.as_ptr().cast(), self.len) };
    }
}
