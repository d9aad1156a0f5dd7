//! What non-blocking operations accept as buffers.

use std::sync::Arc;

use bytemuck::Pod;
use tautline_driver::Region;
use tautline_driver::internal::heap;

use super::raw::{Dst, Segments, Src};
use super::scope::Ledger;

/// Other crates cannot name this, so they can neither call nor implement the methods that take it.
pub(crate) mod sealed {
    pub struct Seal;
}
use sealed::Seal;

/// What a request can hold while it is open: a buffer, several, or none. This trait is sealed.
pub trait Held: Sized {
    /// What must stay alive if the request is dropped early.
    #[doc(hidden)]
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>>;

    /// Its bytes, if it is one buffer that keeps them alive. A receive's message can go back only
    /// from there: [`Foreign`] memory may be gone as soon as the receive has ended.
    #[doc(hidden)]
    #[inline]
    fn contents(&self, _: Seal) -> Option<Src> {
        None
    }

    /// Visits the scopes that the memory is borrowed from.
    #[doc(hidden)]
    fn visit_scopes(&self, _: Seal, _visit: &mut impl FnMut(&Ledger)) {}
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
    fn gather(&self, _: Seal, into: &mut Segments);

    #[doc(hidden)]
    #[inline]
    fn segments(&self, _: Seal) -> Segments {
        let mut segments = Segments::default();
        self.gather(Seal, &mut segments);
        segments
    }
}

impl<B: Buffer> Payload for B {
    fn gather(&self, _: Seal, into: &mut Segments) {
        into.push(self.src(Seal));
    }

    #[inline]
    fn segments(&self, _: Seal) -> Segments {
        Segments::one(self.src(Seal))
    }
}

/// Keeps a buffer alive: for ever, if there is no memory for the box, since a drop cannot fail.
pub(crate) fn retain(buffer: impl Send + 'static) -> Option<Box<dyn Send>> {
    if heap::check(0).is_err() {
        std::mem::forget(buffer);
        return None;
    }
    Some(Box::new(buffer))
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
                Src::of::<$item>(self)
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
        Dst::of(self)
    }
}

impl BufferMut for Region {
    #[inline]
    fn dst(&mut self, _: Seal) -> Dst {
        Dst::of::<u8>(self)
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

    fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&Ledger)) {
        self.0.visit_scopes(Seal, visit);
        self.1.visit_scopes(Seal, visit);
    }
}

impl<A: Payload, B: Payload> Payload for (A, B) {
    fn gather(&self, _: Seal, into: &mut Segments) {
        self.0.gather(Seal, into);
        self.1.gather(Seal, into);
    }
}

/// Any number of payloads, sent one after the other as a single message.
#[derive(Debug)]
pub struct Gather<B>(pub Vec<B>);

impl<B: Held> Held for Gather<B> {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        if heap::check(self.0.len() * size_of::<Box<dyn Send>>()).is_err() {
            std::mem::forget(self);
            return None;
        }
        retain(Vec::from_iter(self.0.into_iter().map(|each| each.into_retained(Seal))))
    }

    fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&Ledger)) {
        self.0.iter().for_each(|each| each.visit_scopes(Seal, visit));
    }
}

impl<B: Payload> Payload for Gather<B> {
    fn gather(&self, _: Seal, into: &mut Segments) {
        self.0.iter().for_each(|each| each.gather(Seal, into));
    }
}

/// What a request holds without keeping any memory alive: [`Foreign`] memory, or no buffer.
pub trait Unowned: Held {}

impl Unowned for () {}
impl Unowned for Foreign {}
impl Unowned for crate::InPlace {}
impl<A: Unowned, B: Unowned> Unowned for (A, B) {}
impl<B: Unowned> Unowned for Gather<B> {}

/// Memory that belongs to another language or allocator.
pub struct Foreign(Dst);

impl Foreign {
    pub(crate) const NONE: Self = Self(Dst::from_parts(std::ptr::dangling_mut(), 0));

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
        Self(Dst::from_parts(if len == 0 { std::ptr::dangling_mut() } else { start }, len))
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
