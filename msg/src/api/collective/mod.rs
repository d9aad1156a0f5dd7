//! The collectives as callers see them.

mod call;
mod moving;
mod reducing;

use bytemuck::Pod;
use call::Call;
pub(crate) use call::Subset;

use crate::buffer::{Buffer, Held, Seal, Src};
use crate::services::collective::{self, Kind, Op, Types, algorithms};
use crate::{Comm, Failed, Request, Result};

/// A collective under way, or the refusal of its arguments.
type Started<'e, B> = Result<Request<'e, B>, Failed<B>>;

impl Comm<'_> {
    /// A view whose collectives take buffers of bytes to hold these types.
    #[doc(hidden)]
    #[inline]
    pub fn typed(&self, types: Types) -> Self {
        let mut view = *self;
        view.types = types;
        view
    }

    /// For a creation: the highest of a number from every rank, or from those of `subset`.
    pub(crate) fn highest(&self, value: u64, subset: Option<Subset>) -> Result<u64> {
        let mut highest = [0];
        let call = Call::new(self, Kind::Duplicate).reducing::<u64>(Op::Max).among(subset);
        call.run(&[value], &mut highest, algorithms::allreduce).map(|()| highest[0])
    }

    /// For a creation of this kind: a value from every rank.
    pub(crate) fn collect<T: Pod>(&self, kind: Kind, own: T) -> Result<Vec<T>> {
        let mut all = vec![own; self.size()];
        Call::new(self, kind).run(&[own], &mut all, algorithms::allgather).map(|()| all)
    }

    /// Uses up the turn of a collective or a creation that a layer above has refused, or that has
    /// returned `Invalid` or `Retry` and will not be repeated.
    #[doc(hidden)]
    pub fn skip_collective(&self) {
        collective::skip_turn(&mut self.endpoint.engine(), self.id);
    }
}

/// Stands for a collective's input, to say that it is in the output buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InPlace;

/// The input of a blocking collective: a reference to a slice, an array or a vector, or
/// [`InPlace`]. This trait is sealed.
pub trait Input<T> {
    #[doc(hidden)]
    fn source(&self, _: Seal) -> Option<Src>;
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
            fn source(&self, _: Seal) -> Option<Src> {
                Some(Src::of::<T>(&self[..]))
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
    fn source(&self, _: Seal) -> Option<Src> {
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
