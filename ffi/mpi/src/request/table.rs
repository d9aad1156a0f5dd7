//! What request handles lead to.
//!
//! The handle of a plain receive is the endpoint's own chit for it, which costs nothing here. It
//! gets an [`Operation`] only once something other than success is asked of it.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use tautline::{Endpoint, RawRequest};

use super::{COMPLETE, Ending, Operation, State};
use crate::handler::Owner;
use crate::prelude::*;
use crate::runtime::endpoint;
use crate::table::{Table, unknown};

/// Sets the handles that are chits apart. No table gets that many slots.
const CHIT: usize = 1 << 31;

#[inline(always)]
pub fn handle_of(chit: RawRequest) -> MPI_Request {
    MPI_Request(chit.0 as usize | CHIT)
}

#[inline(always)]
pub fn chit_of(request: MPI_Request) -> Option<RawRequest> {
    (request.0 & CHIT != 0).then_some(RawRequest((request.0 ^ CHIT) as u64))
}

/// What a chit remembers: its communicator.
#[inline(always)]
pub fn mark_of(comm: MPI_Comm) -> Option<NonZeroU64> {
    NonZeroU64::new(comm.0 as u64)
}

/// The short way for a send that completed at once, or a chit that `reap` finds has succeeded.
/// It frees the request and stores its status.
#[inline(always)]
pub fn take_ordinary(
    request: &mut MPI_Request,
    status: Out<MPI_Status>,
    reap: impl FnOnce(RawRequest) -> Option<tautline::Status>,
) -> Option<()> {
    match *request {
        COMPLETE => status.report(MPI_Status::EMPTY),
        other => status.report(reap(chit_of(other)?)?.into()),
    }
    *request = MPI_REQUEST_NULL;
    Some(())
}

/// Requests tend to end in the order of their handles, so a search resumes where it left off.
#[derive(Clone, Copy)]
pub struct Cursor {
    slot: usize,
    chit: usize,
    among_chits: bool,
}

impl Cursor {
    pub const START: Self = Self { slot: 0, chit: 0, among_chits: false };
}

pub struct Requests {
    slots: Table<MPI_Request, Operation>,
    /// Former chits, by their handles.
    redeemed: BTreeMap<usize, Operation>,
}

impl Requests {
    pub const fn new() -> Self {
        Self { slots: Table::new(), redeemed: BTreeMap::new() }
    }

    #[inline]
    pub(super) fn reserve(&mut self) -> Result {
        self.slots.reserve()
    }

    #[inline]
    pub(super) fn insert_reserved(&mut self, operation: Operation) -> MPI_Request {
        self.slots.insert_reserved(operation)
    }

    #[inline]
    pub fn get_mut(&mut self, request: MPI_Request) -> Result<&mut Operation> {
        let Some(chit) = chit_of(request) else { return self.slots.get_mut(request) };
        self.redeem(endpoint()?, chit)?;
        self.redeemed.get_mut(&request.0).ok_or_else(|| unknown(request))
    }

    #[inline(always)]
    pub fn remove(&mut self, request: MPI_Request) -> Result<Operation> {
        let Some(chit) = chit_of(request) else { return self.slots.remove(request) };
        self.redeem(endpoint()?, chit)?;
        self.redeemed.remove(&request.0).ok_or_else(|| unknown(request))
    }

    /// Gives the chits of one communicator, or of all, their operations.
    pub fn redeem_all(&mut self, comm: Option<MPI_Comm>) -> Result {
        let endpoint = endpoint()?;
        let chits = RawRequest::all(endpoint, comm.and_then(mark_of));
        chits.into_iter().try_for_each(|chit| {
            heap::check_headroom()?;
            self.redeem(endpoint, chit)
        })
    }

    #[inline(never)]
    fn redeem(&mut self, endpoint: &'static Endpoint, chit: RawRequest) -> Result {
        if let Some((receive, mark)) = chit.redeem(endpoint) {
            let owner = Owner::of(MPI_Comm(mark.get() as usize))?;
            let operation = Operation { state: State::Receive(receive, None), owner, plan: None };
            self.redeemed.insert(handle_of(chit).0, operation);
        }
        Ok(())
    }

    /// The first operation from `cursor` on, going round, for which `wanted` holds. It moves the
    /// cursor there.
    pub fn find(
        &mut self,
        cursor: &mut Cursor,
        mut wanted: impl FnMut(&mut Operation) -> bool,
    ) -> bool {
        let Cursor { slot, chit, among_chits } = cursor;
        for _ in 0..2 {
            let found = if *among_chits {
                let mut search = |range| {
                    self.redeemed.range_mut(range).find_map(|(&at, it)| wanted(it).then_some(at))
                };
                search(*chit..usize::MAX).or_else(|| search(0..*chit)).map(|at| *chit = at)
            } else {
                let mut slots = self.slots.round_from(*slot);
                slots
                    .find_map(|(at, operation)| wanted(operation).then_some(at))
                    .map(|at| *slot = at)
            };
            if found.is_some() {
                return true;
            }
            *among_chits ^= true;
        }
        false
    }

    /// Every operation. Chits that have none are left out.
    pub fn operations(&mut self) -> impl Iterator<Item = &mut Operation> {
        self.slots.round_from(0).map(|(_, operation)| operation).chain(self.redeemed.values_mut())
    }

    /// Whether [`Requests::wait`] would return at once, or `None` if the request is not active.
    #[inline]
    pub fn readiness(&mut self, request: MPI_Request) -> Result<Option<bool>> {
        Ok(match request {
            MPI_REQUEST_NULL => None,
            COMPLETE => Some(true),
            _ => match chit_of(request).and_then(|chit| chit.is_done(endpoint().ok()?)) {
                Some(done) => Some(done),
                None => match &mut self.get_mut(request)?.state {
                    State::Inactive => None,
                    state => Some(state.is_ready()),
                },
            },
        })
    }

    /// Waits for a request, and frees it unless it is persistent or was interrupted.
    #[inline]
    pub fn wait(&mut self, request: &mut MPI_Request) -> Result<Ending> {
        if matches!(*request, COMPLETE | MPI_REQUEST_NULL) {
            *request = MPI_REQUEST_NULL;
            return Ok(Ending::well(MPI_Status::EMPTY));
        }
        if let Some(chit) = chit_of(*request) {
            let endpoint = endpoint()?;
            while chit.is_done(endpoint) == Some(false) {
                endpoint.wait_for_progress(tautline::Deadline::NEVER);
            }
            let reaped = tautline::Reaper::new(endpoint).reap(chit);
            if let Some(status) = reaped {
                *request = MPI_REQUEST_NULL;
                return Ok(Ending::well(status.into()));
            }
        }
        let operation = self.get_mut(*request)?;
        let ending = operation.state.wait().on(&operation.owner);
        if operation.plan.is_none() && matches!(operation.state, State::Inactive) {
            self.remove(std::mem::replace(request, MPI_REQUEST_NULL))?;
        }
        Ok(ending)
    }

    /// How a request has ended, if it has. It stays as it is.
    pub fn peek(&mut self, request: MPI_Request) -> Result<Option<Ending>> {
        if matches!(request, COMPLETE | MPI_REQUEST_NULL) {
            return Ok(Some(Ending::well(MPI_Status::EMPTY)));
        }
        // A chit names its source, so nothing interrupts it, and it can stay a chit meanwhile.
        if chit_of(request).and_then(|chit| chit.is_done(endpoint().ok()?)) == Some(false) {
            return Ok(None);
        }
        let Operation { state, owner, .. } = self.get_mut(request)?;
        Ok(state.peek().map(|ending| ending.on(owner)))
    }
}
