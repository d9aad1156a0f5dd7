//! Borrowed buffers for non-blocking operations.

use std::cell::RefCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::Pod;
use smallvec::SmallVec;
use tautline_driver::internal::heap::{self, Exhausted};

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

    /// Makes sure that [`Ledger::record`] takes no memory.
    #[inline]
    pub(crate) fn make_room(&self, engine: &Engine) -> Result<(), Exhausted> {
        let mut requests = self.requests.borrow_mut();
        // Pruning when full keeps a long-lived scope's list in proportion to what is open.
        if requests.len() == requests.capacity() {
            requests.retain(|&mut id| engine.core.requests.exists(id));
            let open = requests.len();
            if 2 * open > requests.capacity() {
                heap::check(4 * open * size_of::<RequestId>())?;
                requests.reserve(open);
            }
        }
        Ok(())
    }

    pub(crate) fn record(&self, id: RequestId) {
        let mut requests = self.requests.borrow_mut();
        // Each part of a gathered buffer names its scope.
        if requests.last() != Some(&id) {
            requests.push(id);
        }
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
    pub fn lend<T: Pod>(&'scope self, data: &'scope [T]) -> Lent<'scope, T> {
        Lent { ledger: &self.ledger, slice: data }
    }

    /// Makes a buffer to receive into.
    pub fn lend_mut<T: Pod>(&'scope self, data: &'scope mut [T]) -> LentMut<'scope, T> {
        LentMut { ledger: &self.ledger, slice: data, borrow: PhantomData }
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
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

/// A slice from [`Scope::lend`]. It dereferences to that slice.
pub struct Lent<'scope, T> {
    ledger: &'scope Ledger,
    slice: &'scope [T],
}

/// A slice from [`Scope::lend_mut`]. It dereferences to that slice.
pub struct LentMut<'scope, T> {
    ledger: &'scope Ledger,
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

            fn visit_scopes(&self, _: Seal, visit: &mut impl FnMut(&Ledger)) {
                visit(self.ledger);
            }
        }

        impl<T: Pod> Buffer for $name<'_, T> {
            type Item = T;

            fn src(&self, _: Seal) -> Src {
                Src::of::<T>(self)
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
        Dst::of::<T>(self)
    }
}
