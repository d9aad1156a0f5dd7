//! What non-blocking operations accept as buffers.

use std::sync::Arc;

use bytemuck::Pod;
use smallvec::SmallVec;
use tautline_core::{Dst, Error, Result, Src};
use tautline_driver::Region;

use super::scope::ScopeRequests;

/// Other crates cannot name this, so they can neither call nor implement the methods that take it.
pub struct Seal;

/// The pieces of one message.
type Pieces = SmallVec<[Src; 4]>;

/// What a request can hold while it is open: a buffer, several, or none. This trait is sealed.
pub trait Held: Sized {
    /// What must stay alive if the request is dropped early.
    #[doc(hidden)]
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>>;

    /// The bytes, if this is one buffer that keeps them alive. A receive's message can be returned
    /// only from such a buffer: [`Foreign`] memory may be gone as soon as the receive has ended.
    #[doc(hidden)]
    #[inline]
    fn contents(&self, _: Seal) -> Option<Src> {
        None
    }

    /// Visits the scopes that the memory is borrowed from.
    #[doc(hidden)]
    fn visit_scopes(&self, _: Seal, _visit: &mut impl FnMut(&ScopeRequests)) {}
}

/// One run of plain data that an operation can read: a `Vec`, an `Arc<[T]>`, a `'static` slice, a
/// [`Region`], a slice [`Lent`](super::Lent) by a scope, or [`Foreign`] memory.
pub trait Buffer: Held {
    /// The type of its elements.
    type Item: Pod;

    #[doc(hidden)]
    fn src(&self, _: Seal) -> Src;
}

/// A [`Buffer`] that an operation can write. All of its length is used; capacity is not.
pub trait BufferMut: Buffer {
    #[doc(hidden)]
    fn dst(&mut self, _: Seal) -> Dst;
}

/// What can be sent as one message: a [`Buffer`], a pair of payloads, or a [`Gather`] of them.
pub trait Payload: Held {
    #[doc(hidden)]
    fn gather(&self, _: Seal, into: &mut Pieces) -> Result<()>;

    #[doc(hidden)]
    #[inline]
    fn with_pieces<R>(&self, _: Seal, call: impl FnOnce(&[Src]) -> Result<R>) -> Result<R> {
        let mut pieces = Pieces::new();
        self.gather(Seal, &mut pieces)?;
        call(&pieces)
    }
}

impl<B: Buffer> Payload for B {
    fn gather(&self, _: Seal, into: &mut Pieces) -> Result<()> {
        into.try_reserve(1).map_err(|_| Error::out_of_memory())?;
        into.push(self.src(Seal));
        Ok(())
    }

    #[inline(always)]
    fn with_pieces<R>(&self, _: Seal, call: impl FnOnce(&[Src]) -> Result<R>) -> Result<R> {
        call(&[self.src(Seal)])
    }
}

/// Keeps a buffer alive for a request that has been dropped.
pub(crate) fn retain(buffer: impl Send + 'static) -> Option<Box<dyn Send>> {
    Some(Box::new(buffer))
}

/// The raw form of a held buffer's elements.
///
/// # Safety
/// The elements must stay in place when the buffer moves, and a request must hold the buffer for as
/// long as it uses the result.
#[inline(always)]
pub(super) unsafe fn src_of<T: Pod>(data: &[T]) -> Src {
    // SAFETY: the caller's promise. Plain data has no padding.
    unsafe { Src::new(std::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data))) }
}

/// As [`src_of`], for writing.
///
/// # Safety
/// As for [`src_of`].
#[inline(always)]
pub(super) unsafe fn dst_of<T: Pod>(data: &mut [T]) -> Dst {
    // SAFETY: the caller's promise. Any bytes are plain data.
    unsafe { Dst::new(data.as_mut_ptr().cast(), size_of_val(data)) }
}

macro_rules! owned {
    ($([$($generics:tt)*] $type:ty, $item:ty;)+) => {$(
        impl<$($generics)*> Held for $type {
            fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
                retain(self)
            }

            #[inline]
            fn contents(&self, _: Seal) -> Option<Src> {
                Some(self.src(Seal))
            }
        }

        impl<$($generics)*> Buffer for $type {
            type Item = $item;

            #[inline]
            fn src(&self, _: Seal) -> Src {
                // SAFETY: the elements are on the heap or static, and the request holds `self`.
                unsafe { src_of::<$item>(self) }
            }
        }
    )+};
}

owned! {
    [T: Pod + Send] Vec<T>, T;
    [T: Pod + Send + Sync] Arc<[T]>, T;
    [T: Pod + Sync] &'static [T], T;
    [] Region, u8;
}

impl<T: Pod + Send> BufferMut for Vec<T> {
    #[inline]
    fn dst(&mut self, _: Seal) -> Dst {
        // SAFETY: the elements are on the heap, and the request holds `self`.
        unsafe { dst_of(self) }
    }
}

impl BufferMut for Region {
    #[inline]
    fn dst(&mut self, _: Seal) -> Dst {
        // SAFETY: a region's bytes do not move with it, and the request holds `self`.
        unsafe { dst_of::<u8>(self) }
    }
}

impl Held for () {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        None
    }
}

impl<A: Held, B: Held> Held for (A, B) {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        retain((self.0.into_retained(Seal), self.1.into_retained(Seal)))
    }

    fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&ScopeRequests)) {
        self.0.visit_scopes(Seal, visit);
        self.1.visit_scopes(Seal, visit);
    }
}

impl<A: Payload, B: Payload> Payload for (A, B) {
    fn gather(&self, _: Seal, into: &mut Pieces) -> Result<()> {
        self.0.gather(Seal, into)?;
        self.1.gather(Seal, into)
    }
}

/// Any number of payloads, sent one after the other as a single message.
#[derive(Debug)]
pub struct Gather<B>(pub Vec<B>);

impl<B: Held> Held for Gather<B> {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        retain(Vec::from_iter(self.0.into_iter().map(|each| each.into_retained(Seal))))
    }

    fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&ScopeRequests)) {
        self.0.iter().for_each(|each| each.visit_scopes(Seal, visit));
    }
}

impl<B: Payload> Payload for Gather<B> {
    fn gather(&self, _: Seal, into: &mut Pieces) -> Result<()> {
        self.0.iter().try_for_each(|each| each.gather(Seal, into))
    }
}

/// What a request holds without keeping any memory alive: [`Foreign`] memory, or no buffer.
pub trait Unowned: Held {}

impl Unowned for () {}
impl Unowned for Foreign {}
impl<A: Unowned, B: Unowned> Unowned for (A, B) {}
impl<B: Unowned> Unowned for Gather<B> {}

/// Memory that belongs to another language or allocator.
pub struct Foreign(Dst);

impl Foreign {
    pub(crate) const NONE: Self = Self(Dst::EMPTY);

    /// Vouches for `len` bytes at `start`, which may be null if `len` is 0.
    ///
    /// # Safety
    /// Until the operation given this has ended, even if its request is dropped or leaked, the
    /// bytes must stay valid and unchanged and, if the operation writes them, writable and unread.
    /// Closing the endpoint ends it only if that does not time out.
    ///
    /// Where a collective is given [`Blocks`](crate::Blocks), that is asked of the blocks alone.
    #[inline]
    pub unsafe fn new(start: *mut u8, len: usize) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { Dst::new(if len == 0 { std::ptr::dangling_mut() } else { start }, len) })
    }
}

impl std::fmt::Debug for Foreign {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Foreign({} bytes)", self.0.len())
    }
}

impl Held for Foreign {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        None
    }
}

impl Buffer for Foreign {
    type Item = u8;

    #[inline]
    fn src(&self, _: Seal) -> Src {
        self.0.as_src()
    }
}

impl BufferMut for Foreign {
    #[inline]
    fn dst(&mut self, _: Seal) -> Dst {
        self.0
    }
}
