//! Posts reads, writes and atomics to the driver, and queues those for which a link has no credit.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_core::{
    Delivery, Error, ErrorKind, ProcessId, RequestId, Result, ServiceContext, ServiceId, Task,
};
use tautline_driver::{Atomic, Key, Peer, Posted};

use super::copy::CopyOp;

pub(crate) const SERVICE: ServiceId = ServiceId(2);

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Copy(CopyOp),
    Atomic(Atomic),
}

/// What a window has posted work for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Copy { rank: usize, request: RequestId, task: u32, bytes: usize, is_put: bool },
    Atomic { rank: usize, index: usize },
    Frame,
    Revoke,
}

/// Who gets the completion of a work request.
#[derive(Clone, Copy)]
pub(super) enum Requester {
    /// The window in this slot.
    Window(usize, Purpose),
    /// The put or get by key with this task number.
    Transfer(u32),
    /// The export with this number, whose key is being revoked.
    Export(usize),
}

impl Requester {
    /// The task of the caller's request, if the work serves one.
    pub fn task(self) -> Option<u32> {
        match self {
            Self::Window(_, Purpose::Copy { task, .. }) | Self::Transfer(task) => Some(task),
            _ => None,
        }
    }
}

pub(super) struct WorkRequest {
    pub key: Key,
    pub offset: usize,
    pub operation: Operation,
    pub requester: Requester,
}

/// Work that the driver has taken.
struct InFlight {
    requester: Requester,
    /// The peer of a read or a write that has not been cancelled.
    cancellable: Option<Peer>,
}

#[derive(Default)]
pub(super) struct RmaQueue {
    /// The work that waits for credit or for its link. No queue in this map is empty.
    waiting: FxHashMap<ProcessId, VecDeque<WorkRequest>>,
    in_flight: Slab<InFlight>,
    completed: VecDeque<(Requester, Result<u64>)>,
    /// Failed work whose completion is withheld until its requester cancels it.
    withheld: Vec<Requester>,
    copies_started: u32,
}

impl RmaQueue {
    /// A task number for a window's put or get. The top bit sets it apart from a transfer's.
    pub fn new_task(&mut self) -> u32 {
        self.copies_started = self.copies_started.wrapping_add(1);
        self.copies_started | 1 << 31
    }

    /// The task for the next post. If that post stays in flight, call [`RmaQueue::track`] next.
    #[inline]
    pub fn next_post(&self) -> Task {
        SERVICE.task(self.in_flight.vacant_key() as u32)
    }

    pub fn track(&mut self, requester: Requester) {
        self.in_flight.insert(InFlight { requester, cancellable: None });
    }

    /// Posts or queues work. Work on this process's own memory goes through its own card.
    pub fn submit(&mut self, cx: &mut ServiceContext, to: ProcessId, work: WorkRequest) {
        if self.waiting.contains_key(&to) || self.post(cx, to, &work) == Posted::NoCredit {
            self.waiting.entry(to).or_default().push_back(work);
        }
        cx.schedule(SERVICE);
    }

    pub fn revoke(&mut self, cx: &mut ServiceContext, key: &Key, requester: Requester) {
        // The driver refuses only if closing the endpoint has revoked the key already.
        match cx.driver_mut().revoke(key, self.next_post().token()) {
            Ok(Posted::InFlight) => self.track(requester),
            _ => self.completed.push_back((requester, Ok(0))),
        }
        cx.schedule(SERVICE);
    }

    /// Posts the work that waits for a process, or fails it if the process has ended.
    pub fn post_waiting(&mut self, cx: &mut ServiceContext, to: ProcessId) {
        let Some(mut queue) = self.waiting.remove(&to) else { return };
        while let Some(work) = queue.front() {
            if self.post(cx, to, work) == Posted::NoCredit {
                self.waiting.insert(to, queue);
                return;
            }
            queue.pop_front();
        }
    }

    pub fn on_completion(&mut self, cx: &mut ServiceContext, number: u32, outcome: Result<u64>) {
        let work = self.in_flight.try_remove(number as usize);
        self.completed.extend(work.map(|work| (work.requester, outcome)));
        // The card's loopback belongs to no process, so no event announces its credit.
        let me = cx.peers().me();
        self.post_waiting(cx, me);
    }

    #[inline]
    pub fn next_completion(&mut self) -> Option<(Requester, Result<u64>)> {
        self.completed.pop_front()
    }

    pub fn withhold(&mut self, requester: Requester) {
        self.withheld.push(requester);
    }

    /// Completes the work of these requesters as cancelled, with no help from a peer. Work that a
    /// card has begun runs to its end. Work that was never posted is [`Delivery::Undelivered`].
    pub fn cancel(&mut self, cx: &mut ServiceContext, is_meant: impl Fn(Requester) -> bool) {
        for (number, work) in self.in_flight.iter_mut().filter(|(_, it)| is_meant(it.requester)) {
            if let Some(peer) = work.cancellable.take() {
                cx.driver_mut().cancel(peer, SERVICE.task(number as u32).token());
            }
        }
        let withheld = self.withheld.extract_if(.., |requester| is_meant(*requester));
        self.completed.extend(withheld.map(|requester| (requester, Err(Error::cancelled()))));
        let unposted = || Err(Error::cancelled().with_delivery(Delivery::Undelivered));
        self.waiting.retain(|_, queue| {
            let cancelled = queue.iter().filter(|work| is_meant(work.requester));
            self.completed.extend(cancelled.map(|work| (work.requester, unposted())));
            queue.retain(|work| !is_meant(work.requester));
            !queue.is_empty()
        });
    }

    /// Posts one work request. One that fails is done, and its completion has the error.
    fn post(&mut self, cx: &mut ServiceContext, to: ProcessId, work: &WorkRequest) -> Posted {
        let outcome = match self.call_driver(cx, to, work) {
            Ok((Posted::NoCredit, _)) => return Posted::NoCredit,
            Ok((Posted::InFlight, peer)) => {
                let cancellable = matches!(work.operation, Operation::Copy(_)).then_some(peer);
                self.in_flight.insert(InFlight { requester: work.requester, cancellable });
                return Posted::InFlight;
            }
            outcome => outcome.map(|_| 0),
        };
        self.completed.push_back((work.requester, outcome));
        Posted::Done
    }

    fn call_driver(
        &self,
        cx: &mut ServiceContext,
        to: ProcessId,
        WorkRequest { key, offset, operation, .. }: &WorkRequest,
    ) -> Result<(Posted, Peer)> {
        let (token, offset) = (self.next_post().token(), *offset as u64);
        let lost_card = || Error::new(ErrorKind::Local, "the card no longer reaches this rank");
        if let Some(failure) = cx.peers().failure(to) {
            return Err(Error::of_failure(failure));
        }
        let (remote, driver) = (cx.peers().driver_peer(to), cx.driver_mut());
        let peer = match remote {
            Some(peer) => peer,
            None => driver.loopback()?.ok_or_else(lost_card)?,
        };
        let posted = match *operation {
            Operation::Copy(CopyOp::Put(from)) => {
                driver.write(peer, key, offset, &from.span(), token)
            }
            Operation::Copy(CopyOp::Get(into)) => {
                driver.read(peer, key, offset, &into.span(), token)
            }
            Operation::Atomic(update) => driver.atomic(peer, key, offset, update, token),
        }?;
        // With nothing in flight, no completion would ever bring the loopback's credit back.
        if posted == Posted::NoCredit && remote.is_none() && self.in_flight.is_empty() {
            return Err(lost_card());
        }
        Ok((posted, peer))
    }
}
