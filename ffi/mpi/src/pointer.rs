//! The pointers that C passes in. No other file follows or casts one.
//!
//! Their methods are safe because only a C caller can make these values, and by calling it has
//! promised what the standard asks: that a pointer which is not null leads to as many values as
//! the other arguments say, and that a buffer is left alone until its operation has ended.

use std::ffi::CStr;

use tautline::Foreign;

use crate::prelude::*;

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

/// A pointer to a function of type `F`, or one of the small numbers that stand for predefined ones.
#[repr(transparent)]
pub struct Callback<F>(usize, std::marker::PhantomData<F>);

/// A run of bytes in a buffer.
#[derive(Clone, Copy)]
pub struct Span {
    start: *mut u8,
    len: usize,
}

#[cold]
fn null() -> Error {
    Error::new(MPI_ERR_ARG, "a pointer that is needed is null")
}

impl<T: Copy> In<T> {
    #[inline]
    pub fn get(self) -> Result<T> {
        // SAFETY: the module's promise.
        unsafe { self.0.as_ref() }.copied().ok_or_else(null)
    }

    /// The array is good until the call returns.
    #[inline]
    pub fn slice<'call>(self, len: usize) -> Result<&'call [T]> {
        match len {
            0 => Ok(&[]),
            _ if self.0.is_null() => Err(null()),
            // SAFETY: the module's promise.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, len) }),
        }
    }
}

impl In<u8> {
    pub fn text(self) -> Result<Vec<u8>> {
        self.get()?;
        // SAFETY: the module's promise; a C string ends with a zero.
        Ok(unsafe { CStr::from_ptr(self.0.cast()) }.to_bytes().to_vec())
    }
}

impl<T: Copy> Out<T> {
    #[inline]
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// Refuses a null pointer, ahead of work that could not be undone.
    #[inline]
    pub fn check(self) -> Result<()> {
        if self.is_null() { Err(null()) } else { Ok(()) }
    }

    #[inline]
    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }

    #[inline]
    pub fn set(self, value: T) -> Result<()> {
        self.check()?;
        // SAFETY: the module's promise.
        unsafe { self.0.write(value) };
        Ok(())
    }

    /// Stores a new handle, which is made only if there is a place for it.
    #[inline]
    pub fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        self.check()?;
        self.set(make()?)
    }

    /// An element of an array. That of a null array is null.
    #[inline]
    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        values.into_iter().enumerate().try_for_each(|(index, value)| self.at(index).set(value))
    }

    /// An array that is read and written, and good until the call returns.
    #[inline]
    pub fn slice<'call>(self, len: usize) -> Result<&'call mut [T]> {
        match len {
            0 => Ok(&mut []),
            _ if self.is_null() => Err(null()),
            // SAFETY: the module's promise.
            _ => Ok(unsafe { std::slice::from_raw_parts_mut(self.0, len) }),
        }
    }
}

impl Out<u8> {
    /// Stores as much as fits in `room` bytes with its final zero, and says how much that was.
    pub fn set_text(self, text: &[u8], room: c_int) -> Result<c_int> {
        let text = &text[..text.len().min(room.max(1) as usize - 1)];
        self.set_all(text.iter().copied().chain([0]))?;
        Ok(text.len() as c_int)
    }
}

impl Out<MPI_Status> {
    /// Stores a status unless it is ignored. The error field is the caller's own, and stays.
    #[inline]
    pub fn report(self, status: MPI_Status) {
        if !self.is_null() {
            let (to, from) = (self.0.cast::<c_int>(), (&raw const status).cast::<c_int>());
            // SAFETY: the module's promise. A status is eight `int`s, with the error third.
            unsafe {
                to.copy_from_nonoverlapping(from, 2);
                to.add(3).copy_from_nonoverlapping(from.add(3), 5);
            }
        }
    }

    pub fn report_error(self, class: c_int) {
        if !self.is_null() {
            // SAFETY: the module's promise.
            unsafe { (*self.0).error = class };
        }
    }
}

impl From<Option<*mut u8>> for Buf {
    fn from(pointer: Option<*mut u8>) -> Self {
        Self(pointer.map_or(0, |pointer| pointer.expose_provenance()))
    }
}

impl Buf {
    /// For the program to read a value of the library's.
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

    #[inline]
    pub fn span(self, len: usize) -> Result<Span> {
        if len == 0 {
            return Ok(Span::EMPTY);
        }
        ensure!(self.0 > MPI_IN_PLACE, MPI_ERR_BUFFER, "the buffer is null or MPI_IN_PLACE");
        Ok(Span { start: std::ptr::with_exposed_provenance_mut(self.0), len })
    }

    /// For the arguments that the standard declares as `void *` and means as `void **`.
    pub fn as_pointer_out(self) -> Out<usize> {
        Out(std::ptr::with_exposed_provenance_mut(self.0))
    }

    /// Memory for the program, which gives it back through [`Buf::free`].
    pub fn allocate(bytes: usize) -> Result<Self> {
        let mut start = std::ptr::null_mut();
        // SAFETY: the alignment, a cache line, is a power of two.
        let failed = unsafe { libc::posix_memalign(&mut start, 64, bytes.max(1)) } != 0;
        ensure!(!failed, MPI_ERR_NO_MEM, "there is no room for {bytes} bytes");
        Ok(Self(start.expose_provenance()))
    }

    pub fn free(self) {
        // SAFETY: the module's promise: it came from `allocate`.
        unsafe { libc::free(std::ptr::with_exposed_provenance_mut(self.0)) }
    }
}

impl Span {
    pub const EMPTY: Self = Self { start: std::ptr::dangling_mut(), len: 0 };

    /// For bytes that outlast every use of the span, and that are only read.
    pub fn of(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), len: bytes.len() }
    }

    /// For bytes that outlast every use of the span.
    pub fn of_mut(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), len: bytes.len() }
    }

    #[inline]
    pub fn len(self) -> usize {
        self.len
    }

    pub fn origin(self) -> Buf {
        Buf(self.start.expose_provenance())
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        assert!(offset <= self.len && len <= self.len - offset, "a part lies outside its buffer");
        Self { start: self.start.wrapping_add(offset), len }
    }

    #[inline]
    pub fn bytes<'call>(self) -> &'call [u8] {
        // SAFETY: the module's promise, or that of `Scratch`.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }

    #[inline]
    pub fn bytes_mut<'call>(self) -> &'call mut [u8] {
        // SAFETY: as above.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }

    #[inline]
    pub fn foreign(self) -> Foreign {
        // SAFETY: as above.
        unsafe { Foreign::new(self.start, self.len) }
    }

    /// Copies as much as both have. They may overlap.
    #[inline]
    pub fn copy_from(self, from: Self) {
        // SAFETY: as above.
        unsafe { self.start.copy_from(from.start, self.len.min(from.len)) }
    }
}

/// Zeroed memory of the library's own, aligned for any C type. Whoever gives its span to an
/// operation keeps this until that operation has ended.
pub struct Scratch(Span);

impl Scratch {
    pub fn new(len: usize) -> Result<Self> {
        // SAFETY: it has no preconditions.
        let start = unsafe { libc::calloc(len.max(1), 1) }.cast::<u8>();
        ensure!(!start.is_null(), MPI_ERR_NO_MEM, "there is no room for a copy of {len} bytes");
        Ok(Self(Span { start, len }))
    }

    pub fn span(&self) -> Span {
        self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        self.0.origin().free();
    }
}

impl<F> Clone for Callback<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F> Copy for Callback<F> {}

impl<F: Copy> Callback<F> {
    pub fn address(self) -> usize {
        self.0
    }

    fn function(self) -> Option<F> {
        // SAFETY: the module's promise; `F` is a pointer to a function.
        (self.0 > MPI_DUP_FN).then(|| unsafe { std::mem::transmute_copy(&self.0) })
    }

    pub fn check(self) -> Result<Self> {
        self.function().map(|_| self).ok_or_else(null)
    }
}

impl Callback<MPI_User_function> {
    pub fn call(self, from: Buf, into: Buf, mut count: c_int, mut datatype: MPI_Datatype) {
        let [from, into] = [from, into].map(|buf| std::ptr::with_exposed_provenance_mut(buf.0));
        if let Some(function) = self.function() {
            // SAFETY: the module's promise.
            unsafe { function(from, into, &mut count, &mut datatype) }
        }
    }
}

impl Callback<MPI_Comm_errhandler_function> {
    pub fn call(self, mut handle: usize, mut code: c_int) {
        if let Some(function) = self.function() {
            // SAFETY: the module's promise. Some handlers look for further arguments.
            unsafe { function(&mut handle, &mut code, std::ptr::null::<u8>()) }
        }
    }
}

impl Callback<MPI_Copy_function> {
    /// Returns the function's code, and the copy's value if there is to be one.
    pub fn call(
        self,
        old: usize,
        key: c_int,
        extra: usize,
        value: usize,
    ) -> (c_int, Option<usize>) {
        let Some(function) = self.function() else {
            return (MPI_SUCCESS, (self.0 == MPI_DUP_FN).then_some(value));
        };
        let (mut copy, mut wanted) = (0, 0);
        // SAFETY: the module's promise.
        let code = unsafe { function(old, key, extra, value, &mut copy, &mut wanted) };
        (code, (wanted != 0).then_some(copy))
    }
}

impl Callback<MPI_Delete_function> {
    pub fn call(self, object: usize, key: c_int, value: usize, extra: usize) -> c_int {
        // SAFETY: the module's promise.
        self.function().map_or(MPI_SUCCESS, |f| unsafe { f(object, key, value, extra) })
    }
}
