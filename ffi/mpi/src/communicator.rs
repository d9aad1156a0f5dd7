//! Communicators, with what MPI keeps beside each.

use std::cell::{Cell, RefCell};

use tautline::Comm;

use crate::attribute::Attributes;
use crate::grid::Grid;
use crate::prelude::*;
use crate::runtime;
use crate::serial::Serial;
use crate::table::{Registry, unknown};

pub static COMMUNICATORS: Registry<MPI_Comm, Rc<Communicator>> = Registry::empty();
static WORLD: Serial<Cell<Option<Comm<'static>>>> = Serial::new(Cell::new(None));

/// A communicator. Its open requests hold references, so it outlives its handle until they end.
///
/// The public fields are independent of each other and of the rest, and calls use them in place.
pub struct Communicator {
    view: Comm<'static>,
    handle: Cell<MPI_Comm>,
    pub handler: Cell<MPI_Errhandler>,
    pub name: RefCell<Vec<u8>>,
    pub attributes: Attributes,
    grid: Option<Grid>,
}

#[inline]
pub fn get(comm: MPI_Comm) -> Result<Rc<Communicator>> {
    COMMUNICATORS.get(comm)
}

#[inline]
pub fn view(comm: MPI_Comm) -> Result<Comm<'static>> {
    find_view(comm).ok_or_else(|| unknown(comm))
}

#[inline(always)]
pub fn find_view(comm: MPI_Comm) -> Option<Comm<'static>> {
    if comm == MPI_COMM_WORLD { WORLD.get() } else { Some(COMMUNICATORS.borrow().find(comm)?.view) }
}

/// Runs a collective or an agreement. If `call` is refused before it has used up its turn, `skip`
/// does that. Otherwise the other ranks would match this rank's next call with the refused one.
#[inline(always)]
pub fn in_turn<'e, T>(
    view: Comm<'e>,
    skip: impl FnOnce(&Comm<'e>),
    call: impl FnOnce() -> Result<T>,
) -> Result<T> {
    call().inspect_err(move |error| {
        if !error.has_used_turn() {
            skip(&view);
        }
    })
}

pub fn define_predefined(world: Comm<'static>) -> Result {
    let alone = world.endpoint().solo()?;
    let predefined =
        [(MPI_COMM_WORLD, "MPI_COMM_WORLD", world), (MPI_COMM_SELF, "MPI_COMM_SELF", alone)];
    for (handle, name, view) in predefined {
        let comm = Communicator::new(view, MPI_ERRORS_ARE_FATAL, None);
        comm.handle.set(handle);
        comm.name.replace(name.into());
        COMMUNICATORS.borrow_mut().define(handle, Rc::new(comm));
    }
    WORLD.set(Some(world));
    Ok(())
}

pub fn forget_all() {
    WORLD.set(None);
    COMMUNICATORS.clear();
}

impl Communicator {
    fn new(view: Comm<'static>, handler: MPI_Errhandler, grid: Option<Grid>) -> Self {
        let (name, attributes) = Default::default();
        Self { view, handle: MPI_COMM_NULL.into(), handler: handler.into(), name, attributes, grid }
    }

    /// Wraps a communicator that was made from this one. It inherits the error handler.
    pub fn child(&self, view: Comm<'static>, grid: Option<Grid>) -> Self {
        Self::new(view, self.handler.get(), grid)
    }

    pub fn publish(self) -> Result<MPI_Comm> {
        let comm = Rc::new(self);
        comm.handle.set(COMMUNICATORS.insert(comm.clone())?);
        Ok(comm.handle.get())
    }

    #[inline]
    pub fn view(&self) -> &Comm<'static> {
        &self.view
    }

    pub fn grid(&self) -> Option<&Grid> {
        self.grid.as_ref()
    }

    pub fn handle(&self) -> MPI_Comm {
        self.handle.get()
    }
}

impl Drop for Communicator {
    fn drop(&mut self) {
        // `free` fails only for the world, which is freed with the endpoint.
        if runtime::find_endpoint().is_some() {
            let _ = self.view.free();
        }
    }
}
