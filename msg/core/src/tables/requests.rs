//! The table of open requests. Ids carry a generation, so a stale id finds nothing.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use rustc_hash::FxHashMap;

use super::transfer::*;
use crate::types::*;

/// The heap is checked once for this many more open requests.
const REQUESTS_PER_CHECK: usize = 128;
/// What an open request may take outside this table: entries in queues that grow by doubling, and
/// an error.
const OTHER_BYTES: usize = 256;

pub(crate) enum State {
    Vacant,
    Send(Outgoing),
    Receive(Incoming),
    /// A service's work. That service finishes the request.
    Task(Task),
    /// The outcome is settled, and the request ends after one last step.
    Ending(Result<Status>, Receipt, LastStep),
    Done(Result<Status>, Receipt),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum LastStep {
    /// The driver must let go of the request's memory.
    Release,
    /// The FIN must leave. The request's memory is free already.
    Fin,
}

/// Who hears of a request's end.
#[derive(Clone, Copy)]
pub enum Owner {
    /// The caller, who looks at the request.
    Caller,
    /// The caller too, with a cookie in place of a handle. The library owns no buffer for it.
    Raw(NonZeroU64),
    /// A completion queue: its number, and its own number for the request.
    Queue(u32, u32),
    /// A service, of whose task the request is a part.
    Service(Task),
    /// Nobody. The handle was dropped, or the library has started the request for itself.
    Dropped,
}

pub struct Request {
    /// In a vacant entry, this is the id of the next vacant entry.
    id: RequestId,
    pub(crate) comm: CommId,
    pub(crate) owner: Owner,
    pub(crate) state: State,
}

impl Request {
    pub fn comm(&self) -> CommId {
        self.comm
    }

    pub fn owner(&self) -> Owner {
        self.owner
    }

    /// Its outcome, once that is settled.
    pub fn outcome(&self) -> Option<&Result<Status>> {
        if let State::Done(it, _) | State::Ending(it, ..) = &self.state { Some(it) } else { None }
    }

    /// The one process without which a send or a receive cannot succeed.
    pub fn partner(&self) -> Option<ProcessId> {
        self.as_send().map(|send| send.to).or_else(|| self.as_receive()?.needs())
    }

    /// Whether it is a receive that has yet to get its outcome.
    pub fn is_receive(&self) -> bool {
        self.as_receive().is_some()
    }

    /// The process from which a receive is getting the data of a matched message.
    pub fn fetches_from(&self) -> Option<ProcessId> {
        Some(self.as_receive()?.fetching()?.from)
    }

    /// Whether it is a receive that is still posted, or a send whose RTS has no answer.
    pub fn is_unmatched(&self) -> bool {
        self.as_send().is_some_and(|send| matches!(send.phase, SendPhase::RtsSent(_)))
            || self.as_receive().is_some_and(|it| matches!(it.phase, ReceivePhase::Posted { .. }))
    }

    /// What would become of a send's message if the send failed now.
    pub fn delivery(&self) -> Option<Delivery> {
        self.as_send().map(Outgoing::delivery)
    }

    /// Whether it is a parked send of which the driver has let go.
    pub fn can_be_resent(&self) -> bool {
        self.as_send().is_some_and(|it| matches!(it.phase, SendPhase::Parked(InDriver::No)))
    }

    pub(crate) fn as_send(&self) -> Option<&Outgoing> {
        if let State::Send(send) = &self.state { Some(send) } else { None }
    }

    #[inline]
    pub(crate) fn as_receive(&self) -> Option<&Incoming> {
        if let State::Receive(receive) = &self.state { Some(receive) } else { None }
    }

    #[inline(always)]
    pub(crate) fn is_callers(&self) -> bool {
        matches!(self.owner, Owner::Caller | Owner::Raw(_))
    }

    fn is_running(&self) -> bool {
        !matches!(self.state, State::Vacant | State::Done(..))
    }
}

pub struct Requests {
    table: Vec<Request>,
    /// The id that the next request will get. If no entry is vacant, its index is the table's length.
    next_id: RequestId,
    /// The buffers of dropped requests, which must live until those have ended.
    retained: FxHashMap<RequestId, Box<dyn Send>>,
    open: usize,
    /// How many requests can be open before the limit and the heap are checked again.
    admitted: usize,
    limit: usize,
    /// How many requests have yet to end.
    running: usize,
    /// The requests that have ended and whose owner must be told.
    ended: VecDeque<RequestId>,
    error_count: u64,
}

fn index(id: RequestId) -> usize {
    id.0 as u32 as usize
}

/// Assigns to a place whose old value owns nothing. With no drop in between, the compiler builds
/// the new value in place.
#[inline(always)]
fn overwrite<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
}

impl Requests {
    pub(crate) fn new(limit: u32) -> Self {
        let (table, retained, open, admitted, running, ended, error_count) = Default::default();
        // This keeps bit 31 of every id clear, which the MPI library's handles rely on.
        let limit = limit.min(1 << 30) as usize;
        let next_id = RequestId(0);
        Self { table, next_id, retained, open, admitted, limit, running, ended, error_count }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether the caller may open another request with no further check.
    pub fn has_room(&self) -> bool {
        self.open < self.admitted
    }

    /// Whether a request has yet to be removed.
    #[inline]
    pub fn exists(&self, id: RequestId) -> bool {
        self.get(id).is_some()
    }

    /// Whether a request has ended. One that has been removed has.
    #[inline]
    pub fn is_done(&self, id: RequestId) -> bool {
        self.get(id).is_none_or(|request| matches!(request.state, State::Done(..)))
    }

    /// A count that grows whenever a process ends, or a request fails that was not cancelled.
    pub fn error_count(&self) -> u64 {
        self.error_count
    }

    /// The cookie of a raw request. `None` for any other id.
    #[inline]
    pub fn cookie(&self, id: RequestId) -> Option<NonZeroU64> {
        if let Owner::Raw(cookie) = self.get(id)?.owner { Some(cookie) } else { None }
    }

    /// Every raw request, with its cookie.
    pub fn raw(&self) -> impl Iterator<Item = (RequestId, NonZeroU64)> {
        let open = self.table.iter().filter(|request| !matches!(request.state, State::Vacant));
        open.filter_map(|request| Some((request.id, self.cookie(request.id)?)))
    }

    /// Checks the limit and the heap, for a request that the caller is about to start.
    #[inline]
    pub(crate) fn admit(&mut self) -> Result<()> {
        if self.has_room() { Ok(()) } else { self.admit_more() }
    }

    #[cold]
    fn admit_more(&mut self) -> Result<()> {
        if self.open >= self.limit {
            let why = format!("{} requests are open, which is the limit; finish some", self.limit);
            return Err(Error::new(ErrorKind::Retry, why));
        }
        let admitted = self.limit.min(self.open + self.open.clamp(16, REQUESTS_PER_CHECK));
        // The extra entries are for blocking calls and services, which are never refused.
        let entries = (admitted + 16).saturating_sub(self.table.len());
        let growth = if entries > self.table.capacity() - self.table.len() { admitted } else { 0 };
        admit(admitted * OTHER_BYTES + 2 * growth * size_of::<Request>())?;
        self.table.reserve(entries);
        self.admitted = admitted;
        Ok(())
    }

    pub(crate) fn count_error(&mut self) {
        self.error_count += 1;
    }

    pub(crate) fn next_id(&self) -> RequestId {
        self.next_id
    }

    /// Opens a request. This does not hold the communicator. `state` is a
    /// closure so that the state is built in the table, with no copy.
    #[inline(always)]
    pub(crate) fn open(
        &mut self,
        comm: CommId,
        owner: Owner,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        let id = self.next_id;
        let request = match self.table.get_mut(index(id)) {
            Some(vacant) => vacant,
            None => grow(&mut self.table),
        };
        self.next_id = std::mem::replace(&mut request.id, id);
        (request.comm, request.owner) = (comm, owner);
        overwrite(&mut request.state, state());
        (self.open, self.running) = (self.open + 1, self.running + 1);
        id
    }

    /// A request that has yet to be removed.
    #[inline]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.table.get(index(id)).filter(|request| request.id == id)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.table.get_mut(index(id)).filter(|request| request.id == id)
    }

    #[inline]
    pub(crate) fn send(&mut self, id: RequestId) -> Option<&mut Outgoing> {
        if let State::Send(send) = &mut self.get_mut(id)?.state { Some(send) } else { None }
    }

    #[inline]
    pub(crate) fn receive(&mut self, id: RequestId) -> Option<&mut Incoming> {
        if let State::Receive(it) = &mut self.get_mut(id)?.state { Some(it) } else { None }
    }

    /// Ends a request. Nothing may touch its memory afterwards.
    #[inline(always)]
    pub(crate) fn finish(&mut self, id: RequestId, (outcome, receipt): Outcome) {
        let has_failed = outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Cancelled);
        self.error_count += u64::from(has_failed);
        let Some(request) = self.get_mut(id) else { return };
        debug_assert!(!matches!(request.state, State::Done(..)), "a request ends only once");
        request.state = State::Vacant;
        overwrite(&mut request.state, State::Done(outcome, receipt));
        if !request.is_callers() {
            self.ended.push_back(id);
        }
        self.running -= 1;
    }

    /// Ends a receive that has just been taken from its matcher, with what `fill` makes of its
    /// buffer. A posted receive owns nothing, so this has no drop in it.
    #[inline(always)]
    pub(crate) fn finish_posted(
        &mut self,
        id: RequestId,
        fill: impl FnOnce(Dst) -> Option<(Status, Receipt)>,
    ) -> Option<()> {
        let request = &mut self.table[index(id)];
        let State::Receive(Incoming { into, .. }) = request.state else {
            unreachable!("a request in a matcher is a receive");
        };
        let (status, receipt) = fill(into)?;
        overwrite(&mut request.state, State::Done(Ok(status), receipt));
        if !request.is_callers() {
            self.ended.push_back(id);
        }
        self.running -= 1;
        Some(())
    }

    /// Fixes a request's outcome. [`Requests::end`] ends it after its last step.
    #[inline(always)]
    pub(crate) fn set_outcome(
        &mut self,
        id: RequestId,
        (outcome, receipt): Outcome,
        step: LastStep,
    ) {
        if let Some(request) = self.get_mut(id) {
            request.state = State::Vacant;
            overwrite(&mut request.state, State::Ending(outcome, receipt, step));
        }
    }

    /// Ends a request whose outcome is settled. Any other is left alone.
    pub(crate) fn end(&mut self, id: RequestId) {
        if let Some(Request { state: state @ State::Ending(..), .. }) = self.get_mut(id)
            && let State::Ending(outcome, receipt, _) = std::mem::replace(state, State::Vacant)
        {
            self.finish(id, (outcome, receipt));
        }
    }

    /// Ends a receive that waits only for its FIN to leave. The FIN stays queued.
    pub(crate) fn end_ahead_of_fin(&mut self, id: RequestId) {
        if let Some(Request { state: State::Ending(.., LastStep::Fin), .. }) = self.get(id) {
            self.end(id);
        }
    }

    /// Takes the message from a receive whose outcome is settled.
    pub(crate) fn take_message(&mut self, id: RequestId) -> Option<ReturnedMessage> {
        let Request { comm, state, .. } = self.get_mut(id)?;
        let (State::Done(outcome, receipt) | State::Ending(outcome, receipt, _)) = state else {
            return None;
        };
        ReturnedMessage::of(comm.context(), outcome, std::mem::take(receipt))
    }

    /// Hands a request to another owner, who hears of its end even if that is past.
    pub(crate) fn reassign(&mut self, id: RequestId, owner: Owner) {
        let Some(request) = self.get_mut(id) else { return };
        let was_callers = request.is_callers();
        request.owner = owner;
        if was_callers && !request.is_callers() && matches!(request.state, State::Done(..)) {
            self.ended.push_back(id);
        }
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The next request whose owner must be told of its end.
    #[inline]
    pub(crate) fn pop_ended(&mut self) -> Option<RequestId> {
        self.ended.pop_front()
    }

    /// Removes a request that has succeeded, if `may_remove` agrees. That must check that it is the
    /// caller's. Such a request owns nothing, so this has no drop in it.
    #[inline(always)]
    pub(crate) fn remove_succeeded(
        &mut self,
        id: RequestId,
        may_remove: impl FnOnce(&Request) -> bool,
    ) -> Option<Status> {
        let request = self.table.get_mut(index(id)).filter(|request| request.id == id)?;
        let State::Done(Ok(status), _) = request.state else { return None };
        may_remove(request).then_some(())?;
        overwrite(&mut request.state, State::Vacant);
        request.id = std::mem::replace(&mut self.next_id, next_generation(id));
        self.open -= 1;
        Some(status)
    }

    /// Removes a request that has ended.
    #[inline]
    pub(crate) fn remove(&mut self, id: RequestId) -> Option<(CommId, Owner, Outcome)> {
        let is_done = |it: &&mut Request| it.id == id && matches!(it.state, State::Done(..));
        let request = self.table.get_mut(index(id)).filter(is_done)?;
        let State::Done(outcome, receipt) = std::mem::replace(&mut request.state, State::Vacant)
        else {
            return None;
        };
        request.id = std::mem::replace(&mut self.next_id, next_generation(id));
        self.open -= 1;
        Some((request.comm, request.owner, (outcome, receipt)))
    }

    /// Keeps a request's buffer alive until [`Requests::take_retained`].
    pub(crate) fn retain(&mut self, id: RequestId, buffer: Box<dyn Send>) {
        self.retained.insert(id, buffer);
    }

    pub(crate) fn take_retained(&mut self, id: RequestId) -> Option<Box<dyn Send>> {
        self.retained.remove(&id)
    }

    /// Whether any request has yet to end.
    pub fn is_any_running(&self) -> bool {
        self.running > 0
    }

    /// Every request that has yet to end.
    pub fn running(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        self.table.iter().filter(|it| it.is_running()).map(|request| (request.id, request))
    }

    /// The ids of the running requests that are `wanted`.
    pub fn select(&self, wanted: impl Fn(&Request) -> bool) -> Vec<RequestId> {
        self.running().filter(|(_, request)| wanted(request)).map(|(id, _)| id).collect()
    }

    /// Leaks the retained buffers that a peer may still be writing. No peer writes a send's buffer.
    pub(crate) fn leak_written_buffers(&mut self) {
        for id in self.select(|it| matches!(it.state, State::Receive(_) | State::Task(_))) {
            std::mem::forget(self.take_retained(id));
        }
    }
}

#[cold]
fn grow(table: &mut Vec<Request>) -> &mut Request {
    let (id, comm) = (RequestId(table.len() as u64 + 1), CommId { slot: 0, issuer: 0, context: 0 });
    table.push(Request { id, comm, owner: Owner::Caller, state: State::Vacant });
    table.last_mut().expect("an entry has been added")
}

#[inline(always)]
fn next_generation(id: RequestId) -> RequestId {
    RequestId(id.0.wrapping_add(1 << 32))
}
