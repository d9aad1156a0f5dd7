//! Memory that a card may keep registered, because the program has said how long it lives.

use std::cell::RefCell;
use std::collections::BTreeMap;

use tautline::raw::{LazyRegistration, register_lazily};

use crate::pointer::Span;
use crate::prelude::*;
use crate::runtime::find_endpoint;
use crate::serial::Serial;

/// The registrations of what `MPI_Alloc_mem` has returned, by address.
static ALLOCATED: Serial<RefCell<BTreeMap<usize, LazyRegistration>>> =
    Serial::new(RefCell::new(BTreeMap::new()));

/// Allocates memory for `MPI_Alloc_mem`.
pub fn allocate(bytes: usize) -> Result<Buf> {
    let base = Buf::allocate(bytes)?;
    if let (Some(endpoint), Some(memory)) = (find_endpoint(), base.try_span(bytes))
        && let Some(registration) = register_lazily(endpoint, raw(memory))
    {
        // SAFETY: the program frees the memory only through `free`, which drops this first.
        unsafe { registration.activate() };
        ALLOCATED.borrow_mut().insert(base.address(), registration);
    }
    Ok(base)
}

/// Frees what [`allocate`] has returned.
pub fn free(base: Buf) {
    ALLOCATED.borrow_mut().remove(&base.address());
    base.free();
}

/// Drops the registrations of all that has not been freed, so that the devices can close.
pub fn forget_all() {
    ALLOCATED.take();
}

/// The buffer of a persistent request.
///
/// A program may free the buffer of an inactive request that it will not start again, and get
/// other memory at that address. So the registration is in use only while the request is active.
pub struct PersistentBuffer(Option<LazyRegistration>);

impl PersistentBuffer {
    /// `memory` is `None` for items with gaps, which travel as a packed copy.
    pub fn new(memory: Option<Span>) -> Self {
        Self(memory.and_then(|memory| register_lazily(find_endpoint()?, raw(memory))))
    }

    /// Call this when the program starts the request.
    pub fn activate(&self) {
        if let Some(registration) = &self.0 {
            // SAFETY: a program that starts a request has kept its buffer, and keeps it until it
            // learns of the completion or frees the request.
            unsafe { registration.activate() };
        }
    }

    /// Call this before the program can learn that the request has completed.
    pub fn deactivate(&self) {
        self.0.iter().for_each(LazyRegistration::deactivate);
    }
}

/// The memory as a pointer. A reference would claim that the bytes are there and do not change.
fn raw(memory: Span) -> *const [u8] {
    std::ptr::slice_from_raw_parts(
        std::ptr::with_exposed_provenance(memory.address()),
        memory.len(),
    )
}
