//! The few calls of a PMIx client, from a library that is loaded at run time.

use std::ffi::{CStr, OsStr, c_char, c_int};
use std::io;
use std::ptr;

use bytemuck::Zeroable;
use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};
use tautline_driver::{assert_layout, log};

/// The rank that stands for the whole job.
pub const WHOLE_JOB: u32 = u32::MAX - 1;

const BOOL: u16 = 1;
const UINT32: u16 = 14;
const BYTE_OBJECT: u16 = 27;
const SCOPE_GLOBAL: u8 = 3;

/// `pmix_proc_t`.
#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Proc {
    namespace: [u8; 256],
    rank: u32,
}
assert_layout!(Proc, 260, rank: 256);

/// `pmix_value_t`, whose largest member has three words.
#[derive(Zeroable)]
#[repr(C)]
struct Value {
    kind: u16,
    data: Data,
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
union Data {
    flag: u8,
    number: u32,
    bytes: Bytes,
    padding: [usize; 3],
}

#[derive(Clone, Copy, Zeroable)]
#[repr(C)]
struct Bytes {
    start: *const u8,
    len: usize,
}

/// `pmix_info_t`.
#[derive(Zeroable)]
#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}
#[cfg(target_pointer_width = "64")]
assert_layout!(Info, 552, flags: 512, value: 520);

impl Info {
    fn enabled(key: &str) -> Self {
        let mut info = Self::zeroed();
        info.key[..key.len()].copy_from_slice(key.as_bytes());
        info.value.kind = BOOL;
        info.value.data.flag = 1;
        info
    }
}

type Get = unsafe extern "C" fn(&Proc, *const c_char, &Info, usize, &mut *mut Value) -> c_int;

/// A connection to the launcher's PMIx server, finalised on drop. Calls block without limit.
pub struct Client {
    me: Proc,
    put: unsafe extern "C" fn(u8, *const c_char, &mut Value) -> c_int,
    commit: unsafe extern "C" fn() -> c_int,
    fence: unsafe extern "C" fn(&Proc, usize, &Info, usize) -> c_int,
    get: Get,
    finalize: unsafe extern "C" fn(*const Info, usize) -> c_int,
    abort: unsafe extern "C" fn(c_int, *const c_char, *mut Proc, usize) -> c_int,
    error_string: ErrorString,
}

type ErrorString = unsafe extern "C" fn(c_int) -> *const c_char;

fn check(error_string: ErrorString, call: &str, status: c_int) -> io::Result<()> {
    if status == 0 {
        return Ok(());
    }
    // SAFETY: `PMIx_Error_string` gives a static string for any status.
    let message = unsafe { CStr::from_ptr(error_string(status)) }.to_string_lossy();
    Err(io::Error::other(format!("{call} failed with {message} ({status})")))
}

impl Client {
    /// Loads the PMIx library at `path` permanently, and connects to the server. Fails with
    /// `NotFound` if the library cannot be loaded.
    pub fn connect(path: &OsStr) -> io::Result<Self> {
        let missing = |why| io::Error::new(io::ErrorKind::NotFound, why);
        // SAFETY: the user who names a library vouches for its initialisers, as with `LD_PRELOAD`.
        // `RTLD_GLOBAL` lets the library's plug-ins find its symbols.
        let library = unsafe { Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL) };
        // The library starts threads and registers exit handlers, so it is never unloaded.
        let library = std::mem::ManuallyDrop::new(library.map_err(missing)?);
        // SAFETY: the types are those of `pmix.h`, unchanged since version 2, and the code stays
        // loaded. `PMIx_Init` fills in `me` and takes an empty list of options.
        unsafe {
            let init: unsafe extern "C" fn(&mut Proc, *mut Info, usize) -> c_int =
                *library.get(b"PMIx_Init").map_err(missing)?;
            let put = *library.get(b"PMIx_Put").map_err(missing)?;
            let commit = *library.get(b"PMIx_Commit").map_err(missing)?;
            let fence = *library.get(b"PMIx_Fence").map_err(missing)?;
            let get = *library.get(b"PMIx_Get").map_err(missing)?;
            let finalize = *library.get(b"PMIx_Finalize").map_err(missing)?;
            let abort = *library.get(b"PMIx_Abort").map_err(missing)?;
            let error_string = *library.get(b"PMIx_Error_string").map_err(missing)?;
            let mut me = Proc::zeroed();
            check(error_string, "PMIx_Init", init(&mut me, ptr::null_mut(), 0))?;
            Ok(Self { me, put, commit, fence, get, finalize, abort, error_string })
        }
    }

    /// This process's rank.
    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    /// Returns a function that asks the launcher to end the job with a status. The function fails
    /// once the client has been dropped.
    pub fn abort_fn(&self) -> impl Fn(c_int) -> io::Result<()> + Copy + Send + use<> {
        let (abort, error_string) = (self.abort, self.error_string);
        move |status| {
            // SAFETY: the code stays loaded, the text is terminated, and no list means all ranks.
            let result = unsafe { abort(status, c"a rank aborted".as_ptr(), ptr::null_mut(), 0) };
            check(error_string, "PMIx_Abort", result)
        }
    }

    /// Publishes `bytes`. Other ranks can read them after the next fence.
    pub fn put(&self, key: &CStr, bytes: &[u8]) -> io::Result<()> {
        let mut value = Value { kind: BYTE_OBJECT, ..Value::zeroed() };
        value.data.bytes = Bytes { start: bytes.as_ptr(), len: bytes.len() };
        // SAFETY: the call copies the key and the bytes, which outlive it.
        let status = unsafe { (self.put)(SCOPE_GLOBAL, key.as_ptr(), &mut value) };
        check(self.error_string, "PMIx_Put", status)?;
        // SAFETY: the client is initialised.
        check(self.error_string, "PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Waits for every rank, and fetches what they have put.
    pub fn fence(&self) -> io::Result<()> {
        let (job, collect) = (Proc { rank: WHOLE_JOB, ..self.me }, Info::enabled("pmix.collect"));
        // SAFETY: both lists have exactly one element, as their lengths say.
        check(self.error_string, "PMIx_Fence", unsafe { (self.fence)(&job, 1, &collect, 1) })
    }

    /// Reads a value that the launcher or a rank has put: a byte object, or a 32-bit number in
    /// native order. An absent key is an error at once.
    pub fn get(&self, rank: u32, key: &CStr) -> io::Result<Vec<u8>> {
        let (owner, immediate) = (Proc { rank, ..self.me }, Info::enabled("pmix.immediate"));
        let call = format!("PMIx_Get of {key:?}");
        let mut value = ptr::null_mut();
        // SAFETY: the key ends in NUL, and the list has exactly one element.
        let status = unsafe { (self.get)(&owner, key.as_ptr(), &immediate, 1, &mut value) };
        check(self.error_string, &call, status)?;
        // SAFETY: on success the caller owns the value and its bytes, both from `malloc`, and
        // `kind` says which member is set.
        let bytes = unsafe {
            let bytes = value.as_ref().and_then(|value| match value.kind {
                UINT32 => Some(value.data.number.to_ne_bytes().to_vec()),
                BYTE_OBJECT if !value.data.bytes.start.is_null() => {
                    let Bytes { start, len } = value.data.bytes;
                    let bytes = std::slice::from_raw_parts(start, len).to_vec();
                    libc::free(start.cast_mut().cast());
                    Some(bytes)
                }
                _ => None,
            });
            libc::free(value.cast());
            bytes
        };
        bytes.ok_or_else(|| io::Error::other(format!("{call} gave a value of the wrong type")))
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // SAFETY: this pairs with the successful `PMIx_Init` in `connect`.
        let status = unsafe { (self.finalize)(ptr::null(), 0) };
        if let Err(error) = check(self.error_string, "PMIx_Finalize", status) {
            log!(warn, %error, "the launcher may take this rank's exit for a crash");
        }
    }
}
