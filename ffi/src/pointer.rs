//! Every use of a pointer from C.
//!
//! Only C callers make these types, and the header shows them as plain pointers. A caller promises
//! that a pointer which is not null is valid for its stated length and use, until its call or
//! request has ended.

use std::ffi::{CStr, c_char, c_void};
use std::ptr::NonNull;

use bytemuck::Zeroable;
use tautline_ffi_common::{BadPointer, Span, catch, check, check_array};

use crate::error::{Error, Result, tautline_error};
use crate::result::{TAUTLINE_ERROR_INVALID, TAUTLINE_ERROR_POINTER};

/// No size-tagged struct will ever be larger, so a larger tag is garbage.
const MAX_STRUCT_BYTES: usize = 4096;

/// `const T *`.
#[repr(transparent)]
pub struct In<T>(*const T);

/// `T *`, which the library writes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// `T *`, which the library has handed out.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

macro_rules! pointers {
    ($($name:ident),+) => {$(
        impl<T> Clone for $name<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $name<T> {}

        // SAFETY: null is checked for before every use.
        unsafe impl<T> Zeroable for $name<T> {}
    )+};
}

pointers!(In, Out, Ptr);

/// A struct that starts with its own size, so that it can grow.
///
/// # Safety
/// It is `repr(C)`, its first field is a `usize`, it has no padding, and any bytes are valid.
pub unsafe trait Tagged: Copy {}

#[cold]
fn bad(name: &str, problem: BadPointer) -> Error {
    let result = match problem {
        BadPointer::Null | BadPointer::Misaligned => TAUTLINE_ERROR_POINTER,
        BadPointer::TooLong(_) => TAUTLINE_ERROR_INVALID,
    };
    Error::new(result, format!("`{name}` {problem}"))
}

#[inline]
fn usable<T>(pointer: *const T, name: &str) -> Result<NonNull<T>> {
    check(pointer).map_err(|problem| bad(name, problem))
}

#[inline]
fn array<T>(start: *const T, count: usize, name: &str) -> Result<NonNull<T>> {
    check_array(start, count).map_err(|problem| bad(name, problem))
}

/// Checks a size-tagged struct. Returns its start, and its size in the caller's version of the
/// header.
fn tagged<T: Tagged>(pointer: *const T, name: &str) -> Result<(NonNull<u8>, usize)> {
    let pointer = usable(pointer, name)?;
    // SAFETY: the caller's promise; every version starts with the size.
    let bytes = unsafe { pointer.cast::<usize>().read() };
    if !(size_of::<usize>()..=MAX_STRUCT_BYTES).contains(&bytes)
        || !bytes.is_multiple_of(size_of::<usize>())
    {
        return Err(Error::invalid(format!("`{name}.struct_bytes` is {bytes}, not its size")));
    }
    Ok((pointer.cast(), bytes))
}

impl<T> In<T> {
    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// The slice must not outlast the call.
    pub fn slice<'call>(self, count: usize, name: &str) -> Result<&'call [T]> {
        // SAFETY: the caller's promise.
        Ok(unsafe { std::slice::from_raw_parts(array(self.0, count, name)?.as_ptr(), count) })
    }

    /// Reads a size-tagged struct. Fields that an older caller lacks become zero. Extra fields of a
    /// newer caller must be zero.
    pub fn tagged(self, name: &str) -> Result<T>
    where
        T: Tagged,
    {
        let (start, bytes) = tagged(self.0, name)?;
        let given = In(start.as_ptr()).slice(bytes, name)?;
        let (known, newer) = given.split_at(bytes.min(size_of::<T>()));
        if newer.iter().any(|&byte| byte != 0) {
            return Err(Error::invalid(format!("`{name}` sets a field that this version lacks")));
        }
        let mut value = std::mem::MaybeUninit::<T>::zeroed();
        // SAFETY: `known` is no longer than a `T`, for which any bytes are valid.
        unsafe {
            known.as_ptr().copy_to_nonoverlapping(value.as_mut_ptr().cast(), known.len());
            Ok(value.assume_init())
        }
    }
}

impl In<c_char> {
    /// The text must not outlast the call.
    pub fn text<'call>(self, name: &str) -> Result<&'call str> {
        // SAFETY: the caller's promise.
        let text = unsafe { CStr::from_ptr(usable(self.0, name)?.as_ptr()) };
        text.to_str().map_err(|_| Error::invalid(format!("`{name}` is not UTF-8")))
    }
}

impl In<c_void> {
    /// Checks a buffer that the library only reads.
    #[inline]
    pub fn span(self, len: usize, name: &str) -> Result<Span> {
        let start = array(self.0.cast::<u8>(), len, name)?;
        // SAFETY: the caller's promise. A call that also writes a buffer takes its input from
        // `span_apart`.
        Ok(unsafe { Span::new(start.as_ptr(), len) })
    }

    /// Refuses an input that shares a byte with the output.
    pub fn span_apart(self, len: usize, name: &str, output: Span) -> Result<Span> {
        let input = self.span(len, name)?;
        if input.overlaps(output) {
            return Err(Error::invalid(format!("`{name}` overlaps the output")));
        }
        Ok(input)
    }
}

impl Out<c_void> {
    #[inline]
    pub fn span(self, len: usize, name: &str) -> Result<Span> {
        In(self.0.cast_const()).span(len, name)
    }

    /// Writes an address or a key, and its length.
    pub fn set_blob(self, capacity: usize, bytes: Out<usize>, blob: &[u8]) -> Result {
        if capacity < blob.len() {
            let why = format!("a blob of {} bytes does not fit into {capacity}", blob.len());
            return Err(Error::invalid(why));
        }
        let mut room = Out(self.0.cast()).list(capacity, "blob")?;
        bytes.set("bytes", || Ok(room.fill(blob.iter().copied())))
    }
}

impl<T> Out<T> {
    /// Checks an output before the work is done, so that a bad pointer cannot lose the work's
    /// result.
    #[inline]
    pub fn check(self, name: &str) -> Result<Place<T>> {
        usable(self.0, name).map(|place| Place(Some(place)))
    }

    /// As [`Out::check`], for an output that may be null.
    #[inline]
    pub fn optional(self, name: &str) -> Result<Place<T>> {
        if self.0.is_null() { Ok(Place(None)) } else { self.check(name) }
    }

    /// Checks the output, runs `work`, and writes its value.
    #[inline]
    pub fn set(self, name: &str, work: impl FnOnce() -> Result<T>) -> Result {
        let place = self.check(name)?;
        work().map(|value| place.write(value))
    }

    /// As [`Out::set`], but writes only as much of the struct as the caller's version has.
    pub fn set_tagged(self, name: &str, work: impl FnOnce() -> Result<T>) -> Result
    where
        T: Tagged,
    {
        let (start, bytes) = tagged(self.0, name)?;
        let value = work()?;
        // SAFETY: the caller's promise covers `bytes`, and a `T` has no padding.
        unsafe {
            start.write_bytes(0, bytes);
            start.copy_from(NonNull::from(&value).cast(), bytes.min(size_of::<T>()));
            start.cast().write(bytes);
        }
        Ok(())
    }

    /// Checks a single value that is both read and written, and returns it as a buffer.
    pub fn one(self, name: &str) -> Result<Span> {
        Out::<c_void>(usable(self.0, name)?.as_ptr().cast()).span(size_of::<T>(), name)
    }

    pub fn list(self, capacity: usize, name: &str) -> Result<List<T>> {
        Ok(List { start: array(self.0, capacity, name)?, capacity, len: 0 })
    }
}

/// A checked output, or nothing if the caller passed null.
pub struct Place<T>(Option<NonNull<T>>);

impl<T> Place<T> {
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    #[inline]
    pub fn write(self, value: T) {
        if let Some(place) = self.0 {
            // SAFETY: the caller's promise.
            unsafe { place.write(value) }
        }
    }
}

/// An array that the library fills from its start.
pub struct List<T> {
    start: NonNull<T>,
    capacity: usize,
    len: usize,
}

impl<T> List<T> {
    /// Appends as many items as fit, and returns the new length. The other items stay in the
    /// iterator.
    pub fn fill(&mut self, items: impl IntoIterator<Item = T>) -> usize {
        for item in items.into_iter().take(self.capacity - self.len) {
            // SAFETY: the caller's promise, and `len` is below the capacity.
            unsafe { self.start.add(self.len).write(item) };
            self.len += 1;
        }
        self.len
    }
}

impl<T> Ptr<T> {
    pub fn new(value: T) -> Self {
        Self(Box::into_raw(Box::new(value)))
    }

    /// The reference must not outlast the call.
    #[inline]
    pub fn get<'call>(self, name: &str) -> Result<&'call T> {
        // SAFETY: the caller's promise: it came from `new` or `lend`, and has not been freed.
        Ok(unsafe { usable(self.0, name)?.as_ref() })
    }

    /// Frees a value from [`Ptr::new`], unless `prepare_drop` fails. Errors and panics are ignored.
    pub fn free(self, prepare_drop: impl FnOnce(&T) -> Result) {
        _ = catch(|| -> Result {
            prepare_drop(self.get("handle")?)?;
            // SAFETY: the caller's promise: nothing else uses it, now or later. `prepare_drop`
            // refuses what is lent.
            drop(unsafe { Box::from_raw(self.0) });
            Ok(())
        });
    }
}

/// Calls `callback` with C pointers to `value` and `error`.
pub fn lend<T, R>(
    value: &T,
    error: &mut tautline_error,
    callback: impl FnOnce(Ptr<T>, Out<tautline_error>) -> R,
) -> R {
    callback(Ptr(std::ptr::from_ref(value).cast_mut()), Out(error))
}

/// `void *`, which the library passes on and never dereferences.
#[repr(transparent)]
#[derive(Clone, Copy, Zeroable)]
pub struct Context(usize);
