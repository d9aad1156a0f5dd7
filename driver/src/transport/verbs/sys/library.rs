//! The functions that libibverbs exports. The first call loads the library, unless feature `verbs`
//! has linked it.
//!
//! Without the library every call fails with `ELIBACC`. A function that an older library lacks fails
//! with `EOPNOTSUPP`. Each has the safety conditions of its manual page.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;
use std::{io, ptr};

#[cfg(feature = "verbs")]
use rdma_sys as _;

use super::structs::*;

/// `None` if the library cannot be loaded.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(Library::load);

macro_rules! functions {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)+) => {
        struct Library {
            $($name: Option<unsafe extern "C" fn($($type),*) $(-> $output)?>,)+
        }

        impl Library {
            #[cfg(not(feature = "verbs"))]
            fn load() -> Option<Self> {
                let library = open()?;
                Some(Self {$(
                    // SAFETY: the library is open and the name ends in a zero. The result is null,
                    // or the function that has this prototype.
                    $name: unsafe {
                        let name = concat!(stringify!($name), "\0");
                        std::mem::transmute::<
                            *mut c_void,
                            Option<unsafe extern "C" fn($($type),*) $(-> $output)?>,
                        >(libc::dlsym(library.as_ptr(), name.as_ptr().cast()))
                    },
                )+})
            }

            #[cfg(feature = "verbs")]
            fn load() -> Option<Self> {
                unsafe extern "C" {
                    $(fn $name($($argument: $type),*) $(-> $output)?;)+
                }
                Some(Self { $($name: Some($name),)+ })
            }
        }

        $(pub unsafe fn $name($($argument: $type),*) $(-> $output)? {
            match LIBRARY.as_ref().map(|library| library.$name) {
                // SAFETY: the caller keeps the function's conditions.
                Some(Some(function)) => unsafe { function($($argument),*) },
                Some(None) => fail(libc::EOPNOTSUPP),
                None => fail(libc::ELIBACC),
            }
        })+

        /// The functions that the library lacks, or `None` if it cannot be loaded.
        #[cfg(test)]
        pub(super) fn missing_functions() -> Option<Vec<&'static str>> {
            let library = LIBRARY.as_ref()?;
            let missing = [$(library.$name.is_none().then_some(stringify!($name))),+];
            Some(missing.into_iter().flatten().collect())
        }
    };
}

functions! {
    fn ibv_fork_init() -> c_int;
    fn ibv_is_fork_initialized() -> u32;
    fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
    fn ibv_free_device_list(list: *mut *mut ibv_device);
    fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
    fn ibv_close_device(context: *mut ibv_context) -> c_int;
    fn ibv_query_device(context: *mut ibv_context, attr: *mut ibv_device_attr) -> c_int;
    // The exported function fills the attributes only as far as `flags`, in every version.
    fn ibv_query_port(context: *mut ibv_context, port: u8, attr: *mut ibv_port_attr) -> c_int;
    fn ibv_query_gid(context: *mut ibv_context, port: u8, index: c_int, gid: *mut ibv_gid) -> c_int;
    // The key is big-endian.
    fn ibv_query_pkey(context: *mut ibv_context, port: u8, index: c_int, key: *mut u16) -> c_int;
    fn ibv_get_async_event(context: *mut ibv_context, event: *mut ibv_async_event) -> c_int;
    fn ibv_ack_async_event(event: *mut ibv_async_event);
    fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
    fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
    fn ibv_reg_mr(pd: *mut ibv_pd, start: *mut c_void, len: usize, access: c_int) -> *mut ibv_mr;
    // Unlike `ibv_reg_mr`, this drops an optional flag that the kernel does not know.
    fn ibv_reg_mr_iova2(
        pd: *mut ibv_pd, start: *mut c_void, len: usize, iova: u64, access: u32
    ) -> *mut ibv_mr;
    fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
    fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel;
    fn ibv_destroy_comp_channel(channel: *mut ibv_comp_channel) -> c_int;
    fn ibv_create_cq(
        context: *mut ibv_context, entries: c_int, cq_context: *mut c_void,
        channel: *mut ibv_comp_channel, vector: c_int
    ) -> *mut ibv_cq;
    fn ibv_destroy_cq(cq: *mut ibv_cq) -> c_int;
    fn ibv_get_cq_event(
        channel: *mut ibv_comp_channel, cq: *mut *mut ibv_cq, cq_context: *mut *mut c_void
    ) -> c_int;
    fn ibv_ack_cq_events(cq: *mut ibv_cq, count: u32);
    fn ibv_create_srq(pd: *mut ibv_pd, attr: *mut ibv_srq_init_attr) -> *mut ibv_srq;
    fn ibv_destroy_srq(srq: *mut ibv_srq) -> c_int;
    // C's `ibv_qp_init_attr` is the start of the newer attributes.
    fn ibv_create_qp(pd: *mut ibv_pd, attr: *mut ibv_qp_init_attr_ex) -> *mut ibv_qp;
    fn ibv_qp_to_qp_ex(qp: *mut ibv_qp) -> *mut ibv_qp_ex;
    fn ibv_modify_qp(qp: *mut ibv_qp, attr: *mut ibv_qp_attr, mask: c_int) -> c_int;
    fn ibv_destroy_qp(qp: *mut ibv_qp) -> c_int;
}

/// Opens the library for good: its providers register themselves, and cannot be unloaded.
#[cfg(not(feature = "verbs"))]
fn open() -> Option<ptr::NonNull<c_void>> {
    // SAFETY: the name ends in a zero. After a failure `dlerror` gives this thread a C string.
    unsafe {
        let library = libc::dlopen(c"libibverbs.so.1".as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL);
        if library.is_null() {
            let why = std::ffi::CStr::from_ptr(libc::dlerror()).to_string_lossy();
            crate::log!(debug, %why, "cannot load libibverbs");
        }
        ptr::NonNull::new(library)
    }
}

/// Whether the library has `ibv_reg_mr_iova2`, and so takes optional flags such as relaxed ordering.
pub fn has_reg_mr_iova2() -> bool {
    LIBRARY.as_ref().is_some_and(|library| library.ibv_reg_mr_iova2.is_some())
}

/// Whether a call failed because libibverbs cannot be loaded.
pub fn is_library_missing(why: &io::Error) -> bool {
    why.raw_os_error() == Some(libc::ELIBACC)
}

/// Sets `errno`, and returns what a function of libibverbs returns when it fails.
#[cold]
pub(super) fn fail<T: Output>(errno: c_int) -> T {
    // SAFETY: the location is this thread's own.
    unsafe { *libc::__errno_location() = errno };
    T::FAILURE
}

pub(super) trait Output {
    const FAILURE: Self;
}

impl Output for () {
    const FAILURE: Self = ();
}

impl Output for c_int {
    const FAILURE: Self = -1;
}

/// A library too old to give its fork status has not protected anything.
impl Output for u32 {
    const FAILURE: Self = super::IBV_FORK_DISABLED;
}

impl<T> Output for *mut T {
    const FAILURE: Self = ptr::null_mut();
}
