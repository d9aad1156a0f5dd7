//! What a reducing collective combines its elements with.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::Pod;
use tautline_core::{Error, Result};

use super::kernels::combine;
use super::op::{Datatype, Number, Op};
use crate::buffer::Seal;

/// The user's function. It is boxed so that it can be moved out of its last `Arc`.
pub(super) type Function = Box<dyn Fn(&[u8], &mut [u8]) + Send + Sync>;

/// A user-defined reduction for buffers of `T`. Its function must be associative, and clones share
/// it.
///
/// The function runs inside whichever call is waiting, testing or polling on the endpoint, between
/// two steps of progress. If it panics, the collective fails and the panic goes no further. The
/// function may call the endpoint, but must not use the collective, window or probed communicator
/// that the enclosing call is waiting for.
#[derive(Clone)]
pub struct Reduction<T = u8> {
    custom: Custom,
    items: PhantomData<fn(T) -> T>,
}

#[derive(Clone)]
pub struct Custom {
    pub(super) function: Arc<Function>,
    element_bytes: usize,
    pub(super) commutative: bool,
}

impl<T: Pod> Reduction<T> {
    /// Combines elements as `function(left, right)`, where `left` comes from the lower ranks.
    pub fn new(function: impl Fn(T, T) -> T + Send + Sync + 'static) -> Self {
        Self::over_bytes(size_of::<T>(), move |left, right| {
            let size = size_of::<T>();
            for (left, right) in left.chunks_exact(size).zip(right.chunks_exact_mut(size)) {
                let read = bytemuck::pod_read_unaligned;
                let result = function(read(left), read(right));
                right.copy_from_slice(bytemuck::bytes_of(&result));
            }
        })
    }

    /// For elements whose size is known only at run time. `function(left, right)` gets the same
    /// number of elements in both slices, and leaves its results in `right`. The elements are
    /// aligned like those in the caller's buffers, up to 64 bytes.
    pub fn over_bytes(
        element_bytes: usize,
        function: impl Fn(&[u8], &mut [u8]) + Send + Sync + 'static,
    ) -> Self {
        let function: Arc<Function> = Arc::new(Box::new(function));
        Self { custom: Custom { function, element_bytes, commutative: false }, items: PhantomData }
    }

    /// The same reduction, for byte buffers that hold its elements.
    pub fn in_bytes(self) -> Reduction<u8> {
        Reduction { custom: self.custom, items: PhantomData }
    }

    /// Declares that the order of the operands does not matter, which allows faster algorithms.
    #[must_use = "this returns the changed reduction"]
    pub fn commutative(mut self) -> Self {
        self.custom.commutative = true;
        self
    }
}

impl<T> fmt::Debug for Reduction<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reduction")
            .field("element_bytes", &self.custom.element_bytes)
            .field("commutative", &self.custom.commutative)
            .finish_non_exhaustive()
    }
}

/// A way to reduce buffers of `T`: an [`Op`] if `T` is a [`Number`], an `(Op, Datatype)` for bytes
/// that hold numbers, or a `&`[`Reduction`]. This trait is sealed.
pub trait Reduce<T> {
    #[doc(hidden)]
    fn reducer(self, _: Seal) -> Reducer;
}

impl<T: Number> Reduce<T> for Op {
    #[inline]
    fn reducer(self, _: Seal) -> Reducer {
        Reducer::BuiltIn(self, T::DATATYPE)
    }
}

impl Reduce<u8> for (Op, Datatype) {
    #[inline]
    fn reducer(self, _: Seal) -> Reducer {
        Reducer::BuiltIn(self.0, self.1)
    }
}

impl<T> Reduce<T> for &Reduction<T> {
    fn reducer(self, _: Seal) -> Reducer {
        Reducer::Custom(self.custom.clone())
    }
}

/// How far a reduction's operands may be reordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Order {
    /// Swapping two operands changes no bit of the result.
    #[default]
    Symmetric,
    /// Any order is valid, but ranks that must get the same bits have to use the same order.
    Commutative,
    /// The operands must stay in rank order.
    ByRank,
}

#[derive(Clone)]
pub enum Reducer {
    BuiltIn(Op, Datatype),
    Custom(Custom),
}

impl Reducer {
    /// Checks that a collective can use this reduction. Returns its element size and its order.
    #[inline]
    pub(super) fn check(&self) -> Result<(usize, Order)> {
        match *self {
            Self::BuiltIn(op @ (Op::Replace | Op::NoOp), _) => {
                Err(Error::invalid(format!("{op:?} is for windows, and reduces nothing")))
            }
            Self::BuiltIn(op, datatype) => {
                op.check(datatype).map(|()| (datatype.size(), Order::Symmetric))
            }
            Self::Custom(Custom { element_bytes: 0, .. }) => {
                Err(Error::invalid("a reduction's elements cannot be of size zero"))
            }
            Self::Custom(Custom { element_bytes, commutative, .. }) => {
                Ok((element_bytes, if commutative { Order::Commutative } else { Order::ByRank }))
            }
        }
    }
}

/// Reduces two local buffers as a collective would: each element of `right` becomes that of `left`
/// combined with it.
pub fn reduce_local<T: Pod>(left: &[T], right: &mut [T], op: impl Reduce<T>) -> Result<()> {
    let (left, right): (&[u8], &mut [u8]) =
        (bytemuck::cast_slice(left), bytemuck::cast_slice_mut(right));
    let reducer = op.reducer(Seal);
    let (element_bytes, _) = reducer.check()?;
    if left.len() != right.len() || !left.len().is_multiple_of(element_bytes) {
        return Err(Error::invalid(format!(
            "buffers of {} and {} bytes do not hold equally many elements of {element_bytes}",
            left.len(),
            right.len()
        )));
    }
    match reducer {
        Reducer::BuiltIn(op, datatype) => combine(op, datatype, right, left),
        Reducer::Custom(reduction) => (reduction.function)(left, right),
    }
    Ok(())
}
