//! The table of open requests. Handles carry a generation, so a stale one finds nothing.

use std::collections::VecDeque;
use std::num::NonZeroU64;

use tautline_driver::internal::heap::{self, Exhausted, Table};

use super::CommId;
use crate::Status;
use crate::buffer::Dst;
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::matching::Label;
use crate::p2p::receive::Phase;
use crate::p2p::unread::{self, Receipt};
use crate::p2p::{self, Incoming, Outgoing};
use crate::protocol::Family;

/// Also the token of the request's driver work, and its name on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct RequestId(pub u64);

impl RequestId {
    #[inline]
    fn index(self) -> usize {
        self.0 as u32 as usize
    }

    #[inline(always)]
    fn with_index(self, index: u32) -> Self {
        Self(self.0 >> 32 << 32 | u64::from(index))
    }
}

const NONE: u32 = u32::MAX;

/// Entries beyond those that the caller can hold, so that work goes on when memory is short.
const SPARE: usize = 16;
/// How many of those the parts of other work leave for blocking calls.
const SPARE_FOR_CALLS: usize = 8;
/// How many those leave for the request of a whole operation, which is opened unchecked.
const LAST_SPARE: usize = 2;
/// The heap is checked once for so many new entries, which covers the small things that each owns.
const ENTRIES_PER_CHECK: usize = 128;

pub(crate) enum State {
    Vacant,
    Send(Outgoing),
    Receive(Incoming),
    /// Another protocol's work, by its own number. That protocol finishes the request.
    Task(Family, u32),
    /// The outcome is settled, and waits for one last step.
    Concluding(Result<Status>, LastStep),
    Done(Result<Status>, Receipt),
}

pub(crate) enum LastStep {
    /// The driver lets go of the request's memory.
    Release,
    /// The answer to the sender leaves. The memory is free already.
    Answer(Receipt),
}

/// Who hears of a request's end.
pub(crate) enum Owner {
    /// The caller looks for itself.
    Caller,
    Queue {
        queue: u32,
        entry: u32,
    },
    /// It is a part of this protocol's task.
    Protocol(Family, u32),
    /// Nobody: its handle was dropped, and its buffer is kept here until it ends.
    Orphan {
        _buffer: Option<Box<dyn Send>>,
    },
}

pub(crate) struct Request {
    /// While it is vacant, the index in this is that of the next vacant one.
    id: RequestId,
    pub comm: CommId,
    pub owner: Owner,
    /// Set while a [`RawRequest`](crate::RawRequest) stands for its handle.
    pub mark: Option<NonZeroU64>,
    pub state: State,
}

impl Request {
    pub fn is_unfinished(&self) -> bool {
        !matches!(self.state, State::Vacant | State::Done(..))
    }
}

pub(crate) struct Requests {
    table: Vec<Request>,
    /// The first vacant entry, or [`NONE`].
    vacant: u32,
    open: usize,
    /// How many the caller can have open before the limit and the heap are checked.
    ceiling: usize,
    limit: usize,
    /// How many can be open with no more memory.
    covered: usize,
    /// How many have yet to end.
    running: usize,
    /// Requests that have ended and whose owner is not the caller.
    pub ended: VecDeque<RequestId>,
    /// How many have ended with an error, plus how many processes have ended.
    pub error_count: u64,
}

/// Assigns to a place whose old value owns nothing. Sparing the drop lets the new value be built
/// where it belongs, instead of being copied there.
#[inline(always)]
fn overwrite<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
}

/// What an entry holds once its request is gone, and it is the first of the vacant ones.
#[inline(always)]
fn successor(id: RequestId, vacant: &mut u32) -> RequestId {
    RequestId(id.0.wrapping_add(1 << 32)).with_index(std::mem::replace(vacant, id.index() as u32))
}

impl Requests {
    pub fn new(limit: u32) -> Self {
        Self {
            table: Vec::new(),
            vacant: NONE,
            open: 0,
            ceiling: 0,
            limit: limit as usize,
            covered: 0,
            running: 0,
            ended: VecDeque::new(),
            error_count: 0,
        }
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Whether [`Requests::admit`] has nothing to do.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.open < self.ceiling
    }

    /// Checks the limit and the heap, for a request that the caller is about to start.
    #[inline]
    pub fn admit(&mut self) -> Result<()> {
        if self.has_room() { Ok(()) } else { self.admit_slowly() }
    }

    #[cold]
    fn admit_slowly(&mut self) -> Result<()> {
        if self.open < self.limit {
            let ceiling = self.open + self.open.clamp(SPARE, ENTRIES_PER_CHECK);
            heap::check_new(0).and_then(|()| self.cover(ceiling + SPARE)).map_err(out_of_memory)?;
            self.ceiling = ceiling.min(self.limit);
            return Ok(());
        }
        let why = format!("{} requests are open, which is the limit; finish some", self.limit);
        Err(Error::new(ErrorKind::Retry, why))
    }

    /// Makes sure of an entry for a send or receive, which the limit does not concern.
    #[inline]
    pub fn make_room(&mut self, owner: &Owner) -> Result<(), Exhausted> {
        let spare = if let Owner::Caller = owner { LAST_SPARE } else { SPARE_FOR_CALLS };
        if self.open + spare < self.covered { Ok(()) } else { self.cover(self.open + SPARE) }
    }

    #[cold]
    fn cover(&mut self, entries: usize) -> Result<(), Exhausted> {
        self.table.make_room(entries.saturating_sub(self.table.len()))?;
        self.ended.make_room(entries.saturating_sub(self.ended.len()))?;
        self.covered = self.table.capacity().min(self.ended.capacity());
        Ok(())
    }

    /// The id that the next request to be opened will get.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        self.vacant_id().unwrap_or(RequestId(self.table.len() as u64))
    }

    /// That id, if the caller may open a request, that takes no memory, and it suits a chit.
    #[inline(always)]
    pub fn spare_id(&self) -> Option<RequestId> {
        self.vacant_id().filter(|_| self.has_room() && self.vacant < 1 << 31)
    }

    #[inline(always)]
    fn vacant_id(&self) -> Option<RequestId> {
        Some(self.table.get(self.vacant as usize)?.id.with_index(self.vacant))
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        comm: CommId,
        owner: Owner,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        let id = self.vacant_id().unwrap_or_else(|| self.grow(comm));
        let request = self.insert_spare(id, comm, state);
        (request.owner, request.mark) = (owner, None);
        id
    }

    /// Opens a request of the caller's with the id from [`Requests::spare_id`]. Whoever calls this
    /// takes the hold on the communicator, and sets the mark.
    #[inline(always)]
    pub fn insert_spare(
        &mut self,
        id: RequestId,
        comm: CommId,
        state: impl FnOnce() -> State,
    ) -> &mut Request {
        debug_assert!(Some(id) == self.vacant_id());
        let request = &mut self.table[id.index()];
        self.vacant = std::mem::replace(&mut request.id, id).index() as u32;
        // A vacant entry's owner is the caller.
        request.comm = comm;
        overwrite(&mut request.state, state());
        (self.open, self.running) = (self.open + 1, self.running + 1);
        request
    }

    #[cold]
    fn grow(&mut self, comm: CommId) -> RequestId {
        let id = self.next_id();
        let vacant = id.with_index(std::mem::replace(&mut self.vacant, id.index() as u32));
        self.table.push(Request {
            id: vacant,
            comm,
            owner: Owner::Caller,
            mark: None,
            state: State::Vacant,
        });
        id
    }

    #[inline]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.table.get(id.index()).filter(|request| request.id == id)
    }

    #[inline]
    pub fn get_mut(&mut self, id: RequestId) -> Option<&mut Request> {
        self.table.get_mut(id.index()).filter(|request| request.id == id)
    }

    pub fn exists(&self, id: RequestId) -> bool {
        self.get(id).is_some()
    }

    /// Whether it has ended. One that is gone has.
    #[inline]
    pub fn is_done(&self, id: RequestId) -> bool {
        self.get(id).is_none_or(|request| matches!(request.state, State::Done(..)))
    }

    #[inline]
    pub fn send(&mut self, id: RequestId) -> Option<&mut Outgoing> {
        match &mut self.get_mut(id)?.state {
            State::Send(send) => Some(send),
            _ => None,
        }
    }

    #[inline]
    pub fn receive(&mut self, id: RequestId) -> Option<&mut Incoming> {
        match &mut self.get_mut(id)?.state {
            State::Receive(receive) => Some(receive),
            _ => None,
        }
    }

    /// Ends a request. Nothing may touch its memory afterwards.
    #[inline(always)]
    pub fn finish(&mut self, id: RequestId, outcome: Result<Status>) {
        self.finish_receive(id, outcome, Receipt::None);
    }

    /// As [`Requests::finish`], for a receive that may have matched a message.
    #[inline(always)]
    pub fn finish_receive(&mut self, id: RequestId, outcome: Result<Status>, receipt: Receipt) {
        if outcome.is_err() {
            self.error_count += 1;
        }
        let Some(request) = self.get_mut(id) else { return };
        debug_assert!(!matches!(request.state, State::Done(..)), "a request ends only once");
        request.state = State::Vacant;
        overwrite(&mut request.state, State::Done(outcome, receipt));
        if !matches!(request.owner, Owner::Caller) {
            self.ended.push_back(id);
        }
        self.running -= 1;
    }

    /// Ends a posted receive with a whole message.
    #[inline(always)]
    pub fn fill_posted(&mut self, id: RequestId, label: Label, data: &[u8]) {
        let request = &mut self.table[id.index()];
        let State::Receive(Incoming { into, phase: Phase::Posted { .. } }) = request.state else {
            unreachable!("a receive is in a matcher only while it is posted");
        };
        if data.len() > into.len() {
            return self.fill_truncated(id, label, data, into);
        }
        into.write(0, data);
        let status = p2p::status(label.source, label.tag, data.len());
        // A marked receive's buffer is foreign, so its message never goes back.
        if request.mark.is_some() {
            overwrite(&mut request.state, State::Done(Ok(status), Receipt::None));
            return self.running -= 1;
        }
        let receipt = Receipt::Stored { serial: label.serial, buffer: into.as_src() };
        overwrite(&mut request.state, State::Done(Ok(status), receipt));
        if !matches!(request.owner, Owner::Caller) {
            self.ended.push_back(id);
        }
        self.running -= 1;
    }

    #[cold]
    fn fill_truncated(&mut self, id: RequestId, label: Label, data: &[u8], into: Dst) {
        into.write(0, &data[..into.len()]);
        let stored = p2p::status(label.source, label.tag, into.len());
        let receipt = Receipt::failed(label, data.len() as u64, unread::copy(data).ok());
        self.finish_receive(id, Err(Error::truncated(stored, data.len() as u64)), receipt);
    }

    /// Fixes a request's outcome, ahead of [`Requests::conclude`].
    #[inline(always)]
    pub fn settle(&mut self, id: RequestId, outcome: Result<Status>, step: LastStep) {
        if let Some(request) = self.get_mut(id) {
            request.state = State::Vacant;
            overwrite(&mut request.state, State::Concluding(outcome, step));
        }
    }

    /// Ends a request that is [`State::Concluding`].
    pub fn conclude(&mut self, id: RequestId) {
        // Moving the whole state would wait for the stores of the answer that has just been sent.
        if let Some(Request { state: State::Concluding(Ok(status), step), .. }) = self.get(id)
            && let LastStep::Answer(Receipt::Stored { serial, buffer }) = *step
        {
            let status = p2p::status(status.source as u32, status.tag, status.bytes);
            return self.finish_receive(id, Ok(status), Receipt::Stored { serial, buffer });
        }
        if let Some(request) = self.get_mut(id)
            && matches!(request.state, State::Concluding(..))
            && let State::Concluding(outcome, step) =
                std::mem::replace(&mut request.state, State::Vacant)
        {
            match step {
                LastStep::Release => self.finish(id, outcome),
                LastStep::Answer(receipt) => self.finish_receive(id, outcome, receipt),
            }
        }
    }

    /// Ends a receive that waits only for its answer to leave. The answer stays queued.
    pub fn conclude_unanswered(&mut self, id: RequestId) {
        if let Some(Request { state: State::Concluding(_, LastStep::Answer(_)), .. }) = self.get(id)
        {
            self.conclude(id);
        }
    }

    /// Hands a request to another owner, who hears of its end even if that is past.
    pub fn reassign(&mut self, id: RequestId, owner: Owner) {
        let Some(request) = self.get_mut(id) else { return };
        let unannounced = matches!(std::mem::replace(&mut request.owner, owner), Owner::Caller);
        if unannounced && matches!(request.state, State::Done(..)) {
            self.ended.push_back(id);
        }
    }

    /// A short cut for [`Requests::remove`]: the caller's own request, which went well, and whose
    /// hold on its communicator `release` gives up.
    #[inline(always)]
    pub fn remove_succeeded(
        &mut self,
        id: RequestId,
        release: impl FnOnce(&Request) -> bool,
    ) -> Option<Status> {
        let request = self.table.get_mut(id.index()).filter(|request| request.id == id)?;
        let Request { owner: Owner::Caller, state: State::Done(Ok(status), _), .. } = *request
        else {
            return None;
        };
        release(request).then_some(())?;
        overwrite(&mut request.state, State::Vacant);
        request.id = successor(id, &mut self.vacant);
        self.open -= 1;
        Some(status)
    }

    /// Removes a request that has ended.
    pub fn remove(&mut self, id: RequestId) -> Option<(CommId, Owner, Result<Status>, Receipt)> {
        let ended =
            |request: &&mut Request| request.id == id && matches!(request.state, State::Done(..));
        let request = self.table.get_mut(id.index()).filter(ended)?;
        let State::Done(outcome, receipt) = std::mem::replace(&mut request.state, State::Vacant)
        else {
            return None;
        };
        request.id = successor(id, &mut self.vacant);
        self.open -= 1;
        Some((request.comm, std::mem::replace(&mut request.owner, Owner::Caller), outcome, receipt))
    }

    #[inline]
    pub fn all_ended(&self) -> bool {
        self.running == 0
    }

    /// Forgets the buffers of dropped requests that a peer may be writing, so that they are never
    /// freed. No peer writes the buffer of a send.
    pub fn leak_written_buffers(&mut self) {
        let is_written =
            |it: &&mut Request| matches!(it.state, State::Receive(_) | State::Task(..));
        for request in self.table.iter_mut().filter(is_written) {
            std::mem::forget(std::mem::replace(&mut request.owner, Owner::Caller));
        }
    }

    /// Every request that has yet to end.
    pub fn unfinished(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        self.table.iter().filter(|it| it.is_unfinished()).map(|request| (request.id, request))
    }

    /// The open requests with this mark, or with any.
    pub fn marked(&self, mark: Option<NonZeroU64>) -> impl Iterator<Item = RequestId> {
        let open = self.table.iter().filter(|request| !matches!(request.state, State::Vacant));
        let marked = move |request: &&Request| {
            request.mark.is_some_and(|own| mark.is_none_or(|mark| mark == own))
        };
        open.filter(marked).map(|request| request.id)
    }

    /// The next one after `cursor` that is `wanted`. Requests may end between two calls, and there
    /// may be no memory for a list of them.
    pub fn next_wanted(
        &self,
        cursor: &mut usize,
        wanted: impl Fn(&Request) -> bool,
    ) -> Option<RequestId> {
        let rest = self.table.get(*cursor..)?;
        let request = rest.iter().find(|it| !matches!(it.state, State::Vacant) && wanted(it))?;
        *cursor = request.id.index() + 1;
        Some(request.id)
    }
}
