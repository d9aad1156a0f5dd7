//! Borrowed buffers for non-blocking operations.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use smallvec::SmallVec;

use super::kinds::sealed::Seal;
use super::raw::{Dst, Src};
use super::{Buffer, BufferMut, Held};
use crate::Endpoint;
use crate::engine::{Drain, Engine};
use crate::state::RequestId;

/// The requests that use one scope's memory.
pub struct Ledger {
    endpoint: *const Endpoint,
    requests: RefCell<SmallVec<[RequestId; 8]>>,
}

impl Ledger {
    pub(crate) fn belongs_to(&self, endpoint: &Endpoint) -> bool {
        std::ptr::eq(self.endpoint, endpoint)
    }

    pub(crate) fn record(&self, id: RequestId, engine: &Engine) {
        let mut requests = self.requests.borrow_mut();
        // Pruning when full keeps a long-lived scope's list in proportion to what is open.
        if requests.len() == requests.capacity() {
            requests.retain(|&mut id| engine.core.requests.exists(id));
            let open = requests.len();
            requests.reserve(open);
        }
        requests.push(id);
    }
}

/// Lends slices to non-blocking operations. See [`Endpoint::scope`].
pub struct Scope<'scope, 'env: 'scope> {
    ledger: Ledger,
    /// Invariant, so that nothing that dies before the scope's end can be lent.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Makes a buffer to send from.
    pub fn lend<T: Pod>(&'scope self, data: &'scope [T]) -> Lent<'scope, &'scope [T]> {
        Lent { ledger: &self.ledger, slice: data }
    }

    /// Makes a buffer to receive into.
    pub fn lend_mut<T: Pod>(
        &'scope self,
        data: &'scope mut [T],
    ) -> Lent<'scope, MutSlice<'scope, T>> {
        let slice = MutSlice { start: data.as_mut_ptr(), len: data.len(), borrow: PhantomData };
        Lent { ledger: &self.ledger, slice }
    }
}

pub(crate) fn run<'env, R>(
    endpoint: &Endpoint,
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
) -> R {
    struct Exit<'a>(&'a Endpoint, &'a Ledger);

    impl Drop for Exit<'_> {
        fn drop(&mut self) {
            self.0.engine().drain(&self.1.requests.borrow(), Drain::CancelAll);
        }
    }

    let scope =
        Scope { ledger: Ledger { endpoint, requests: RefCell::default() }, lifetimes: PhantomData };
    // The guard also covers the orderly drain, which can unwind in a simulation.
    let unwinding = Exit(endpoint, &scope.ledger);
    let value = body(&scope);
    endpoint.engine().drain(&scope.ledger.requests.borrow(), Drain::FinishSends);
    std::mem::forget(unwinding);
    value
}

/// A slice that a [`Scope`] has lent. It dereferences to that slice.
pub struct Lent<'scope, S> {
    ledger: &'scope Ledger,
    slice: S,
}

/// A `&mut [T]` that makes no claim to be unique while it is moved about inside a request.
pub struct MutSlice<'a, T> {
    start: *mut T,
    len: usize,
    borrow: PhantomData<&'a mut [T]>,
}

impl<T> Deref for Lent<'_, &[T]> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.slice
    }
}

impl<T> Deref for Lent<'_, MutSlice<'_, T>> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it was made from a unique borrow, and a request gives it back only once ended.
        unsafe { std::slice::from_raw_parts(self.slice.start, self.slice.len) }
    }
}

impl<T> DerefMut for Lent<'_, MutSlice<'_, T>> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.slice.start, self.slice.len) }
    }
}

impl<S> Held for Lent<'_, S> {
    fn into_keepsake(self, _: Seal) -> Option<Box<dyn Send>> {
        None
    }

    fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&Ledger)) {
        visit(self.ledger);
    }
}

impl<S, T: Pod> Buffer for Lent<'_, S>
where
    Self: Deref<Target = [T]>,
{
    type Item = T;

    fn src(&self, _: Seal) -> Src {
        Src::of::<T>(self)
    }
}

impl<T: Pod> BufferMut for Lent<'_, MutSlice<'_, T>> {
    fn dst(&mut self, _: Seal) -> Dst {
        Dst::of::<T>(self)
    }
}
