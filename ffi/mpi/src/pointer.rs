//! Pointers from C. No other file dereferences one.
//!
//! The methods are safe because only a C caller can make these values. The caller promises what the
//! standard asks: a pointer that is not null points to as many values as the other arguments say,
//! and a buffer is left alone until its operation has ended.
//!
//! A single value may be misaligned, as in a packed struct. An array may not.

use std::ffi::{CStr, c_int};
use std::mem::offset_of;

pub use tautline_ffi_common::Span;
use tautline_ffi_common::{BadPointer, check_array};

use crate::abi::*;
use crate::error::{Error, Result, ensure};

/// `const T *`
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct In<T>(*const T);

/// `T *`
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// `void *`: the origin of a buffer, which a datatype's displacements are added to.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Buf(usize);

/// `const void *`
pub type ConstBuf = Buf;

/// Nothing is mapped below this, so a lower address is null or `MPI_IN_PLACE` plus a displacement.
const LOWEST_ADDRESS: usize = 4096;

#[cold]
pub fn bad_pointer(problem: BadPointer) -> Error {
    Error::new(MPI_ERR_ARG, format!("a pointer that is needed {problem}"))
}

impl<T: Copy> In<T> {
    #[inline]
    pub fn get(self) -> Result<T> {
        Out(self.0.cast_mut()).check()?;
        // SAFETY: the caller's promise.
        Ok(unsafe { self.0.read_unaligned() })
    }

    /// The slice is valid until the MPI call returns.
    #[inline]
    pub fn slice<'call>(self, len: usize) -> Result<&'call [T]> {
        let start = check_array(self.0, len).map_err(bad_pointer)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(start.as_ptr(), len) })
    }
}

impl In<u8> {
    /// The text is valid until the MPI call returns.
    pub fn text<'call>(self) -> Result<&'call [u8]> {
        self.get()?;
        // SAFETY: the caller's promise; a C string ends with a zero.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes())
    }

    /// Copies the text, cut so that it fits into `room` bytes with a final zero.
    pub fn text_within(self, room: c_int) -> Result<Vec<u8>> {
        let text = self.text()?;
        Ok(text[..text.len().min(room as usize - 1)].to_vec())
    }
}

impl<T: Copy> Out<T> {
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Refuses a null pointer. Call this before work that cannot be undone.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_null() { Err(bad_pointer(BadPointer::Null)) } else { Ok(()) }
    }

    #[inline]
    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }

    #[inline]
    pub fn set(self, value: T) -> Result<()> {
        self.check()?;
        // SAFETY: the caller's promise.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// Stores what `make` returns. `make` does not run if the pointer is null.
    #[inline]
    pub fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.check()?;
        self.set(make()?)
    }

    /// Points to an element of an array. A null array gives null.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).set(value))
    }

    /// The slice is valid until the MPI call returns.
    #[inline]
    pub fn slice<'call>(self, len: usize) -> Result<&'call mut [T]> {
        let start = check_array(self.0, len).map_err(bad_pointer)?;
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts_mut(start.as_ptr(), len) })
    }
}

impl Out<u8> {
    /// Stores the text, cut to fit into `room` bytes with its final zero. Returns the stored
    /// length.
    pub fn set_text(self, text: &[u8], room: c_int) -> Result<c_int> {
        let text = &text[..text.len().min(room.max(1) as usize - 1)];
        self.set_all(text.iter().copied().chain([0]))?;
        Ok(text.len() as c_int)
    }
}

impl Out<MPI_Status> {
    /// Stores a status unless the pointer is null. The error field is left as it is, as the
    /// standard asks.
    #[inline]
    pub fn report(self, status: MPI_Status) {
        if !self.is_null() {
            let (to, from) = (self.0.cast::<u8>(), (&raw const status).cast::<u8>());
            let (error, rest) = (offset_of!(MPI_Status, error), offset_of!(MPI_Status, cancelled));
            // SAFETY: the caller's promise, and both parts lie within a status.
            unsafe {
                to.copy_from_nonoverlapping(from, error);
                to.add(rest).copy_from_nonoverlapping(from.add(rest), size_of_val(&status) - rest);
            }
        }
    }

    pub fn report_error(self, class: c_int) {
        if !self.is_null() {
            // SAFETY: the caller's promise.
            unsafe { (&raw mut (*self.0).error).write_unaligned(class) };
        }
    }
}

impl From<Span> for Buf {
    #[inline]
    fn from(span: Span) -> Self {
        Self(span.address())
    }
}

impl From<Option<*mut u8>> for Buf {
    fn from(pointer: Option<*mut u8>) -> Self {
        Self(pointer.map_or(0, |pointer| pointer.expose_provenance()))
    }
}

impl Buf {
    /// The address of one of the library's values, for the program to read.
    pub fn to<T>(value: &T) -> Self {
        Self(std::ptr::from_ref(value).expose_provenance())
    }

    pub fn address(self) -> usize {
        self.0
    }

    #[inline]
    pub fn is_in_place(self) -> bool {
        self.0 == MPI_IN_PLACE
    }

    #[inline]
    pub fn offset(self, bytes: isize) -> Self {
        Self(self.0.wrapping_add_signed(bytes))
    }

    /// The `len` bytes at this address, or `None` if the address cannot be that of a buffer.
    #[inline(always)]
    pub fn try_span(self, len: usize) -> Option<Span> {
        if len == 0 {
            return Some(Span::EMPTY);
        }
        let start = std::ptr::with_exposed_provenance_mut(self.0);
        // SAFETY: the caller's promise, or that of `Scratch`.
        (self.0 >= LOWEST_ADDRESS).then(|| unsafe { Span::new(start, len) })
    }

    #[inline]
    pub fn span(self, len: usize) -> Result<Span> {
        let no_buffer = || Error::new(MPI_ERR_BUFFER, "the buffer is null or MPI_IN_PLACE");
        self.try_span(len).ok_or_else(no_buffer)
    }

    /// For the arguments that the standard declares as `void *` and means as `void **`.
    pub fn as_pointer_out(self) -> Out<usize> {
        Out(std::ptr::with_exposed_provenance_mut(self.0))
    }

    /// Allocates memory for `MPI_Alloc_mem`. [`Buf::free`] frees it.
    pub fn allocate(bytes: usize) -> Result<Self> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the alignment, a cache line, is a power of two.
        let failed = unsafe { libc::posix_memalign(&mut start, 64, bytes.max(1)) } != 0;
        ensure!(!failed, MPI_ERR_NO_MEM, "there is no room for {bytes} bytes");
        Ok(Self(start.expose_provenance()))
    }

    pub fn free(self) {
        // SAFETY: the caller's promise: it came from `allocate`.
        unsafe { libc::free(std::ptr::with_exposed_provenance_mut(self.0)) }
    }
}

/// Zeroed memory that the library owns, aligned for any C type. It must be kept until every
/// operation on its span has ended.
pub struct Scratch(Span);

impl Scratch {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: `calloc` has no preconditions.
        let start = unsafe { libc::calloc(len.max(1), 1) }.cast::<u8>();
        ensure!(!start.is_null(), MPI_ERR_NO_MEM, "there is no room for a copy of {len} bytes");
        // SAFETY: this value owns the bytes, and is kept while they are in use.
        Ok(Self(unsafe { Span::new(start, len) }))
    }

    pub fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        Buf::from(self.0).free();
    }
}
