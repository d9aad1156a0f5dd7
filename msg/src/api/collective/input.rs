//! What a collective accepts as its input.

use bytemuck::Pod;
use tautline_core::Src;

use crate::buffer::{Buffer, Held, Seal, Unowned};

/// Stands for a collective's input, to say that it is in the output buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace;

/// The input of a blocking collective: a reference to a slice, an array or a vector, or
/// [`InPlace`]. This trait is sealed.
pub trait Input<T> {
    #[doc(hidden)]
    fn slice(&self, _: Seal) -> Option<&[T]>;
}

/// The input of a non-blocking collective: a [`Buffer`] or [`InPlace`]. This trait is sealed.
pub trait HeldInput<T>: Held {
    #[doc(hidden)]
    fn held_source(&self, _: Seal) -> Option<Src>;
}

macro_rules! inputs {
    ($([$($generics:tt)*] $type:ty;)+) => {$(
        impl<T: Pod, $($generics)*> Input<T> for $type {
            #[inline]
            fn slice(&self, _: Seal) -> Option<&[T]> {
                Some(&self[..])
            }
        }
    )+};
}

inputs! {
    [] &[T];
    [const N: usize] &[T; N];
    [] &Vec<T>;
}

impl<T> Input<T> for InPlace {
    #[inline]
    fn slice(&self, _: Seal) -> Option<&[T]> {
        None
    }
}

impl<B: Buffer> HeldInput<B::Item> for B {
    #[inline]
    fn held_source(&self, _: Seal) -> Option<Src> {
        Some(self.src(Seal))
    }
}

impl<T> HeldInput<T> for InPlace {
    #[inline]
    fn held_source(&self, _: Seal) -> Option<Src> {
        None
    }
}

impl Held for InPlace {
    fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
        None
    }
}

impl Unowned for InPlace {}
