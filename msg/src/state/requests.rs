//! The table of open requests. Handles carry a generation, so a stale one finds nothing.

use std::collections::VecDeque;

use super::CommId;
use crate::Status;
use crate::buffer::Dst;
use crate::error::{Error, ErrorKind, Result};
use crate::matching::Label;
use crate::p2p::receive::Phase;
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
}

pub(crate) enum State {
    Vacant,
    Send(Outgoing),
    Receive(Incoming),
    /// Another protocol's work, by its own number. That protocol finishes the request.
    Task(Family, u32),
    /// The outcome is settled, and waits only for a frame to leave or a key to be revoked.
    Concluding(Result<Status>),
    Done(Result<Status>),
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
    id: RequestId,
    pub comm: CommId,
    pub owner: Owner,
    pub state: State,
}

pub(crate) struct Requests {
    table: Vec<Request>,
    vacant: Vec<u32>,
    limit: usize,
    /// How many have yet to end.
    running: usize,
    /// Requests that have ended and whose owner is not the caller.
    pub ended: VecDeque<RequestId>,
    /// How many have ended with an error, plus how many processes have ended.
    pub setbacks: u64,
}

/// Assigns to a place whose old value owns nothing. Sparing the drop lets the new value be built
/// where it belongs, instead of being copied there.
#[inline(always)]
fn overwrite<T>(place: &mut T, value: T) {
    std::mem::forget(std::mem::replace(place, value));
}

impl Requests {
    pub fn new(limit: u32) -> Self {
        Self {
            table: Vec::new(),
            vacant: Vec::new(),
            limit: limit as usize,
            running: 0,
            ended: VecDeque::new(),
            setbacks: 0,
        }
    }

    #[inline]
    pub fn open(&self) -> usize {
        self.table.len() - self.vacant.len()
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    /// Checks the limit, for a request that the caller is about to start.
    #[inline]
    pub fn admit(&self) -> Result<()> {
        if self.open() < self.limit {
            return Ok(());
        }
        let why = format!("{} requests are open, which is the limit; finish some", self.limit);
        Err(Error::new(ErrorKind::Retry, why))
    }

    /// The id that the next request to be opened will get.
    #[inline]
    pub fn next_id(&self) -> RequestId {
        let reused = self.vacant.last().map(|&index| self.table[index as usize].id);
        reused.unwrap_or(RequestId(self.table.len() as u64))
    }

    #[inline(always)]
    pub(super) fn insert(
        &mut self,
        comm: CommId,
        owner: Owner,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        let index = self.vacant.pop().unwrap_or_else(|| self.grow(comm));
        let request = &mut self.table[index as usize];
        request.comm = comm;
        overwrite(&mut request.owner, owner);
        overwrite(&mut request.state, state());
        self.running += 1;
        request.id
    }

    #[cold]
    fn grow(&mut self, comm: CommId) -> u32 {
        let id = self.next_id();
        self.table.push(Request { id, comm, owner: Owner::Caller, state: State::Vacant });
        id.index() as u32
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
        self.get(id).is_none_or(|request| matches!(request.state, State::Done(_)))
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
        if outcome.is_err() {
            self.setbacks += 1;
        }
        let Some(request) = self.get_mut(id) else { return };
        debug_assert!(!matches!(request.state, State::Done(_)), "a request ends only once");
        request.state = State::Done(outcome);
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
        overwrite(
            &mut request.state,
            State::Done(Ok(p2p::status(label.source, label.tag, data.len()))),
        );
        if !matches!(request.owner, Owner::Caller) {
            self.ended.push_back(id);
        }
        self.running -= 1;
    }

    #[cold]
    fn fill_truncated(&mut self, id: RequestId, label: Label, data: &[u8], into: Dst) {
        into.write(0, &data[..into.len()]);
        let stored = p2p::status(label.source, label.tag, into.len());
        self.finish(id, Err(Error::truncated(stored, data.len() as u64)));
    }

    /// Fixes a request's outcome, ahead of [`Requests::conclude`].
    pub fn settle(&mut self, id: RequestId, outcome: Result<Status>) {
        if let Some(request) = self.get_mut(id) {
            request.state = State::Concluding(outcome);
        }
    }

    /// Ends a request that is [`State::Concluding`].
    pub fn conclude(&mut self, id: RequestId) {
        if let Some(request) = self.get_mut(id)
            && matches!(request.state, State::Concluding(_))
            && let State::Concluding(outcome) = std::mem::replace(&mut request.state, State::Vacant)
        {
            self.finish(id, outcome);
        }
    }

    /// Hands a request to another owner, who hears of its end even if that is past.
    pub fn reassign(&mut self, id: RequestId, owner: Owner) {
        let Some(request) = self.get_mut(id) else { return };
        let unannounced = matches!(std::mem::replace(&mut request.owner, owner), Owner::Caller);
        if unannounced && matches!(request.state, State::Done(_)) {
            self.ended.push_back(id);
        }
    }

    /// A short cut for [`Requests::remove`]: the caller's own request, which went well.
    #[inline(always)]
    pub fn remove_succeeded(&mut self, id: RequestId) -> Option<(CommId, Status)> {
        let request = self.get_mut(id)?;
        let Request { comm, owner: Owner::Caller, state: State::Done(Ok(status)), .. } = *request
        else {
            return None;
        };
        overwrite(&mut request.state, State::Vacant);
        request.id.0 = id.0.wrapping_add(1 << 32);
        self.vacant.push(id.index() as u32);
        Some((comm, status))
    }

    /// Removes a request that has ended.
    pub fn remove(&mut self, id: RequestId) -> Option<(CommId, Owner, Result<Status>)> {
        let request = self.get_mut(id).filter(|request| matches!(request.state, State::Done(_)))?;
        let State::Done(outcome) = std::mem::replace(&mut request.state, State::Vacant) else {
            return None;
        };
        request.id.0 = id.0.wrapping_add(1 << 32);
        let removed = (request.comm, std::mem::replace(&mut request.owner, Owner::Caller), outcome);
        self.vacant.push(id.index() as u32);
        Some(removed)
    }

    #[inline]
    pub fn all_ended(&self) -> bool {
        self.running == 0
    }

    /// Forgets every request, so that the buffers kept with them are never freed.
    pub fn leak(&mut self) {
        std::mem::forget(std::mem::take(&mut self.table));
        self.vacant.clear();
    }

    /// Every request that has yet to end.
    pub fn unfinished(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        let unfinished =
            |request: &&Request| !matches!(request.state, State::Vacant | State::Done(_));
        self.table.iter().filter(unfinished).map(|request| (request.id, request))
    }

    pub fn select(&self, wanted: impl Fn(&Request) -> bool) -> Vec<RequestId> {
        self.unfinished().filter(|(_, request)| wanted(request)).map(|(id, _)| id).collect()
    }
}
