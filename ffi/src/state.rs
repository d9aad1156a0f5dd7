//! An endpoint from opening to closing, with the objects that belong to it.

use std::cell::{RefCell, RefMut};
use std::ptr::NonNull;

use tautline::{Address, Comm, Endpoint, Failed, Request, Unjoined, Unowned};

use crate::boundary::boundary;
use crate::error::{Error, Result, tautline_error};
use crate::objects::{Borrowers, Held, Objects};
use crate::pointer::{Out, Ptr};
use crate::result::{TAUTLINE_ERROR_CLOSED, tautline_result};
use crate::types::{TAUTLINE_WORLD, tautline_comm, tautline_request};

/// One rank of a job. It makes progress only during calls. Thread rule: any thread may use it, but
/// only one at a time.
pub struct tautline_endpoint(RefCell<State>);

/// The public fields bundle tables that guard their own state, so that a call can borrow them
/// separately.
///
/// The order of the fields matters. The borrowers are dropped first, then the endpoint, and then
/// the regions that the endpoint may have been using.
pub struct State {
    /// Only these may keep what [`State::endpoint`] returns after a call has ended. Nothing may be
    /// added to them unless [`State::check_owned`] has passed.
    pub borrowers: Borrowers,
    stage: Stage,
    pub objects: Objects,
}

enum Stage {
    Unjoined(Box<Unjoined>),
    Joined(PinnedEndpoint),
    /// Borrowed from a shared handle, for one callback.
    Lent(&'static Endpoint),
    Closed,
}

/// An endpoint on the heap. Unlike a `Box`, it can be moved while the endpoint is borrowed.
struct PinnedEndpoint(NonNull<Endpoint>);

impl PinnedEndpoint {
    fn release(self) -> Endpoint {
        // SAFETY: the pointer came from a box, and `State::borrowers` is emptied or dropped first.
        *unsafe { Box::from_raw(std::mem::ManuallyDrop::new(self).0.as_ptr()) }
    }
}

impl Drop for PinnedEndpoint {
    fn drop(&mut self) {
        drop(Self(self.0).release());
    }
}

impl tautline_endpoint {
    fn new(stage: Stage, objects: Objects) -> Self {
        Self(RefCell::new(State { borrowers: Borrowers::new(), stage, objects }))
    }

    pub fn unjoined(unjoined: Unjoined) -> Self {
        Self::new(Stage::Unjoined(Box::new(unjoined)), Objects::new())
    }

    pub fn joined(endpoint: Endpoint) -> Self {
        let mut handle = Self::new(Stage::Closed, Objects::new());
        handle.0.get_mut().set_joined(endpoint);
        handle
    }

    /// Runs `body` on an endpoint that a shared handle owns. Returns `objects` with those that
    /// `body` has added.
    pub fn lend<R>(
        endpoint: &Endpoint,
        objects: Objects,
        body: impl FnOnce(&Self) -> R,
    ) -> (Objects, R) {
        // SAFETY: the reference stays in `lent`, which ends here. `State::check_owned` refuses any
        // object that would keep it.
        let lent = Self::new(Stage::Lent(unsafe { NonNull::from(endpoint).as_ref() }), objects);
        let result = body(&lent);
        (lent.0.into_inner().objects, result)
    }

    /// Drops the borrowers before the handle is freed. It fails during a call, and for a lent
    /// endpoint.
    pub fn prepare_drop(&self) -> Result {
        let mut state = self.state()?;
        state.check_owned().map(|()| state.end_borrows())
    }

    #[inline]
    fn state(&self) -> Result<RefMut<'_, State>> {
        self.0
            .try_borrow_mut()
            .map_err(|_| Error::invalid("the endpoint is in the middle of a call"))
    }
}

impl State {
    #[inline]
    pub fn endpoint(&self) -> Result<&'static Endpoint> {
        match &self.stage {
            // SAFETY: only `borrowers` keeps the reference, and it is dropped before the endpoint.
            Stage::Joined(pinned) => Ok(unsafe { pinned.0.as_ref() }),
            Stage::Lent(endpoint) => Ok(endpoint),
            Stage::Unjoined(_) => Err(Error::invalid("the endpoint has joined no job yet")),
            Stage::Closed => {
                Err(Error::new(TAUTLINE_ERROR_CLOSED, "the endpoint has been closed or shared"))
            }
        }
    }

    /// Fails if the endpoint is lent to a callback.
    #[inline]
    pub fn check_owned(&self) -> Result {
        match self.stage {
            Stage::Lent(_) => Err(Error::invalid(
                "a lent endpoint cannot be closed or shared, and has no requests, taken messages, \
                 queues or exports",
            )),
            _ => Ok(()),
        }
    }

    pub fn address(&self) -> Result<Address> {
        match &self.stage {
            Stage::Unjoined(unjoined) => Ok(unjoined.address().clone()),
            _ => Ok(self.endpoint()?.address()),
        }
    }

    /// Starts an operation, and writes the handle of its request.
    #[inline]
    pub fn start<B: Unowned>(
        &mut self,
        request: Out<tautline_request>,
        begin: impl FnOnce() -> Result<Request<'static, B>, Failed<B>>,
    ) -> Result {
        self.check_owned()?;
        self.borrowers.requests.hand_out(request, "request", || Ok(Held::Caller(begin()?.erase())))
    }

    pub fn join(&mut self, addresses: &[Address]) -> Result {
        match std::mem::replace(&mut self.stage, Stage::Closed) {
            Stage::Unjoined(unjoined) => self.set_joined(unjoined.join(addresses)?),
            other => {
                self.stage = other;
                self.endpoint()?;
                return Err(Error::invalid("the endpoint is in a job already"));
            }
        }
        Ok(())
    }

    /// Drops the borrowers, and moves out the endpoint with the objects that it may still be using.
    pub fn take(&mut self) -> Result<(Endpoint, Objects)> {
        self.check_owned().and(self.endpoint())?;
        self.end_borrows();
        let Stage::Joined(pinned) = std::mem::replace(&mut self.stage, Stage::Closed) else {
            unreachable!("an endpoint that is not lent is joined");
        };
        Ok((pinned.release(), std::mem::replace(&mut self.objects, Objects::new())))
    }

    fn end_borrows(&mut self) {
        // Take each region back from its export. Dropping the export would free the region, which a
        // send or a window may use until the close.
        for (region, export) in std::mem::replace(&mut self.borrowers, Borrowers::new()).exports {
            if let Ok(place) = self.objects.regions.get_mut(region) {
                *place = Some(export.revoke());
            }
        }
    }

    fn set_joined(&mut self, endpoint: Endpoint) {
        endpoint.set_close_awaits_writers();
        self.objects.comms.define(TAUTLINE_WORLD, (endpoint.world().id(), None));
        self.stage = Stage::Joined(PinnedEndpoint(NonNull::from(Box::leak(Box::new(endpoint)))));
    }
}

/// Runs a call on an endpoint at any stage of its life.
#[inline]
pub fn on_state(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
    body: impl FnOnce(&mut State) -> Result,
) -> tautline_result {
    boundary(error, || body(&mut *endpoint.get("endpoint")?.state()?))
}

/// Runs a call on an endpoint that has joined a job. `body` must not call [`State::take`].
#[inline]
pub fn on(
    endpoint: Ptr<tautline_endpoint>,
    error: Out<tautline_error>,
    body: impl FnOnce(&'static Endpoint, &mut State) -> Result,
) -> tautline_result {
    on_state(endpoint, error, |state| body(state.endpoint()?, state))
}

/// Runs a call on a communicator.
#[inline]
pub fn on_comm(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    error: Out<tautline_error>,
    body: impl FnOnce(Comm<'static>, &mut State) -> Result,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let (id, timeout) = *state.objects.comms.get(comm)?;
        body(endpoint.comm(id)?.within(timeout), state)
    })
}
