//! Borrowed buffers for non-blocking operations.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use smallvec::SmallVec;
use tautline_core::{Dst, RequestId, Requests, Src};

use super::kinds::{Buffer, BufferMut, Held, Seal, dst_of, src_of};

/// The requests that use one scope's memory.
pub struct ScopeRequests {
    /// The address of the scope's endpoint.
    endpoint: usize,
    ids: RefCell<SmallVec<[RequestId; 8]>>,
}

impl ScopeRequests {
    pub(crate) fn belongs_to<E>(&self, endpoint: &E) -> bool {
        self.endpoint == std::ptr::from_ref(endpoint).addr()
    }

    /// Drops the ids of removed requests when the list is full. That keeps the list of a long-lived
    /// scope in proportion to what is open.
    #[inline]
    pub(crate) fn prune(&self, requests: &Requests) {
        let mut ids = self.ids.borrow_mut();
        if ids.len() == ids.capacity() {
            ids.retain(|&mut id| requests.exists(id));
            let open = ids.len();
            ids.reserve(open);
        }
    }

    pub(crate) fn record(&self, id: RequestId) {
        let mut ids = self.ids.borrow_mut();
        // Each part of a gathered buffer names its scope.
        if ids.last() != Some(&id) {
            ids.push(id);
        }
    }
}

/// Lends slices to non-blocking operations. See [`Endpoint::scope`](crate::Endpoint::scope).
pub struct Scope<'scope, 'env: 'scope> {
    requests: ScopeRequests,
    /// Invariant, so that nothing that dies before the scope's end can be lent.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

impl<'scope> Scope<'scope, '_> {
    /// Makes a buffer to send from.
    pub fn lend<T: Pod>(&'scope self, data: &'scope [T]) -> Lent<'scope, T> {
        Lent { requests: &self.requests, slice: data }
    }

    /// Makes a buffer to receive into.
    pub fn lend_mut<T: Pod>(&'scope self, data: &'scope mut [T]) -> LentMut<'scope, T> {
        LentMut { requests: &self.requests, slice: data, borrow: PhantomData }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Runs `body` in a new scope. `drain` must return only once the requests have ended, and is told
/// whether a panic is unwinding.
pub(crate) fn run_scope<'env, E, R>(
    endpoint: &E,
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> R,
    drain: impl Fn(&[RequestId], bool),
) -> R {
    struct OnUnwind<F: Fn()>(F);

    impl<F: Fn()> Drop for OnUnwind<F> {
        fn drop(&mut self) {
            self.0();
        }
    }

    let (endpoint, ids) = (std::ptr::from_ref(endpoint).addr(), RefCell::default());
    let scope = Scope { requests: ScopeRequests { endpoint, ids }, lifetimes: PhantomData };
    // The guard also covers the orderly drain, which can unwind in a simulation.
    let guard = OnUnwind(|| drain(&scope.requests.ids.borrow(), true));
    let value = body(&scope);
    drain(&scope.requests.ids.borrow(), false);
    std::mem::forget(guard);
    value
}

/// A slice from [`Scope::lend`]. It dereferences to that slice.
pub struct Lent<'scope, T> {
    requests: &'scope ScopeRequests,
    slice: &'scope [T],
}

/// A slice from [`Scope::lend_mut`]. It dereferences to that slice.
pub struct LentMut<'scope, T> {
    requests: &'scope ScopeRequests,
    /// A reference would claim to be unique each time it is moved about inside a request.
    slice: *mut [T],
    borrow: PhantomData<&'scope mut [T]>,
}

impl<T> Deref for Lent<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        self.slice
    }
}

impl<T> Deref for LentMut<'_, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: it was made from a unique borrow, and a request gives it back only once ended.
        unsafe { &*self.slice }
    }
}

impl<T> DerefMut for LentMut<'_, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.slice }
    }
}

macro_rules! lent {
    ($($name:ident),+) => {$(
        impl<T: Pod> Held for $name<'_, T> {
            fn into_retained(self, _: Seal) -> Option<Box<dyn Send>> {
                None
            }

            #[inline]
            fn contents(&self, _: Seal) -> Option<Src> {
                Some(self.src(Seal))
            }

            fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&ScopeRequests)) {
                visit(self.requests);
            }
        }

        impl<T: Pod> Buffer for $name<'_, T> {
            type Item = T;

            fn src(&self, _: Seal) -> Src {
                // SAFETY: the slice outlives the scope, whose end waits for the request.
                unsafe { src_of::<T>(self) }
            }
        }

        impl<T: fmt::Debug> fmt::Debug for $name<'_, T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self[..].fmt(f)
            }
        }
    )+};
}

lent!(Lent, LentMut);

impl<T: Pod> BufferMut for LentMut<'_, T> {
    fn dst(&mut self, _: Seal) -> Dst {
        // SAFETY: the slice outlives the scope, whose end waits for the request.
        unsafe { dst_of::<T>(self) }
    }
}
