//! Gives reads, writes and atomic updates to the driver as fast as it takes them.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_driver::internal::heap::{self, Exhausted, Table};
use tautline_driver::{Atomic, Key, Peer, Posted, Span, Token};

use crate::buffer::{Dst, Src};
use crate::courier::Courier;
use crate::error::{Delivery, Error, ErrorKind, Result};
use crate::protocol::Family;
use crate::state::{Core, ProcessId, RequestId};

/// A new queue of so many needs no check of the heap.
const FEW_JOBS: usize = 64;

/// A copy to or from a peer's memory.
#[derive(Clone, Copy)]
pub(super) enum Copying {
    Put(Src),
    Get(Dst),
}

impl Copying {
    #[inline]
    pub fn len(self) -> usize {
        match self {
            Self::Put(from) => from.len(),
            Self::Get(into) => into.len(),
        }
    }

    pub fn part(self, offset: usize, len: usize) -> Self {
        match self {
            Self::Put(from) => Self::Put(from.part(offset, len)),
            Self::Get(into) => Self::Get(into.part(offset, len)),
        }
    }

    #[inline]
    pub fn name(self) -> &'static str {
        if self.is_put() { "put" } else { "get" }
    }

    #[inline]
    pub fn is_put(self) -> bool {
        matches!(self, Self::Put(_))
    }

    /// Does it with loads and stores.
    #[inline]
    pub fn apply(self, memory: &Span, offset: usize) {
        match self {
            Self::Put(from) => memory.copy_from(offset, from.bytes()),
            Self::Get(mut into) => memory.copy_to(offset, into.bytes_mut()),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Action {
    Copy(Copying),
    Atomic(Atomic),
}

/// What a window wants a piece of driver work for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Access { rank: usize, request: RequestId, task: u32, bytes: usize, is_put: bool },
    Word { rank: usize, index: usize },
    Frame,
    Revoke,
}

/// Who hears of the end of driver work.
#[derive(Clone, Copy)]
pub(super) enum Client {
    Window(usize, Purpose),
    Transfer(u32),
    Export(usize),
}

impl Client {
    /// The task of the request that it serves.
    pub fn task(self) -> Option<u32> {
        match self {
            Self::Window(_, Purpose::Access { task, .. }) | Self::Transfer(task) => Some(task),
            _ => None,
        }
    }
}

/// Work that the driver has taken.
struct Flight {
    client: Client,
    /// The peer of a read or a write that has not been cancelled.
    cancellable: Option<Peer>,
}

pub(super) struct Job {
    pub key: Key,
    pub offset: usize,
    pub action: Action,
    pub client: Client,
}

/// The error of a put that was cancelled too late to have had no effect.
#[cold]
pub(super) fn cut_short() -> Error {
    Error::new(ErrorKind::Abandoned, "it was cancelled while under way")
        .with_delivery(Delivery::Possibly)
}

/// Names a rank in the error of work on its memory, unless that rank is healthy.
#[cold]
pub(super) fn blame(error: Error, rank: usize) -> Error {
    if error.kind() == ErrorKind::RankFailed { error.with_rank(rank) } else { error }
}

#[derive(Default)]
pub(super) struct Carrier {
    /// Jobs that wait for credit or for their link. No queue here is empty.
    waiting: FxHashMap<ProcessId, VecDeque<Job>>,
    /// How many that is in all.
    waiting_count: usize,
    flying: Slab<Flight>,
    /// Clients whose work has ended, and who hear of that only when they withdraw it.
    pub held: Vec<Client>,
    pub finished: VecDeque<(Client, Result<u64>)>,
}

impl Carrier {
    /// The token for the next post, which [`Carrier::track`] must follow if that stays in flight.
    #[inline]
    pub fn token(&self) -> Token {
        Family::Window.token(self.flying.vacant_key() as u32)
    }

    pub fn track(&mut self, client: Client) {
        self.flying.insert(Flight { client, cancellable: None });
    }

    /// Makes sure that so many more jobs can wait, and that all can end at once.
    pub fn make_room(&mut self, to: ProcessId, jobs: usize) -> Result<(), Exhausted> {
        self.finished.make_room(self.waiting_count + self.flying.len() + jobs)?;
        self.flying.make_room(jobs)?;
        match self.waiting.get_mut(&to) {
            Some(waiting) => waiting.make_room(jobs),
            None if jobs > FEW_JOBS => heap::check(3 * jobs * size_of::<Job>()),
            None => Ok(()),
        }
    }

    /// Starts a job. One for this process itself goes through its own card.
    pub fn submit(&mut self, core: &mut Core, courier: &mut Courier, to: ProcessId, job: Job) {
        if self.waiting.contains_key(&to) || !self.post(core, courier, to, &job) {
            self.waiting.entry(to).or_default().push_back(job);
            self.waiting_count += 1;
        }
        core.schedule(Family::Window);
    }

    pub fn revoke(&mut self, core: &mut Core, courier: &mut Courier, key: &Key, client: Client) {
        // It is refused only if closing the endpoint has revoked the key already.
        match courier.driver.revoke(key, self.token()) {
            Ok(Posted::InFlight) => self.track(client),
            _ => self.finished.push_back((client, Ok(0))),
        }
        core.schedule(Family::Window);
    }

    /// Posts what waits for a process, or fails it if the process has ended.
    pub fn pump(&mut self, core: &mut Core, courier: &mut Courier, to: ProcessId) {
        let Some(mut jobs) = self.waiting.remove(&to) else { return };
        while jobs.front().is_some_and(|job| self.post(core, courier, to, job)) {
            jobs.pop_front();
            self.waiting_count -= 1;
        }
        if !jobs.is_empty() {
            self.waiting.insert(to, jobs);
        }
    }

    pub fn on_completion(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        work: u32,
        outcome: Result<u64>,
    ) {
        let flight = self.flying.try_remove(work as usize);
        self.finished.extend(flight.map(|flight| (flight.client, outcome)));
        // The loopback belongs to no process, so no news tells of its credit.
        self.pump(core, courier, core.processes.me);
    }

    /// Ends the work of these clients as cancelled, with no help from a peer. Only what a card has
    /// begun runs to its end. A job that the driver never took is [`Delivery::Undelivered`].
    pub fn withdraw(&mut self, courier: &mut Courier, doomed: impl Fn(Client) -> bool) {
        for (work, flight) in self.flying.iter_mut().filter(|(_, flight)| doomed(flight.client)) {
            if let Some(peer) = flight.cancellable.take() {
                courier.driver.cancel(peer, Family::Window.token(work as u32));
            }
        }
        let held = self.held.extract_if(.., |client| doomed(*client));
        self.finished.extend(held.map(|client| (client, Err(Error::cancelled()))));
        let unstarted = || Err(Error::cancelled().with_delivery(Delivery::Undelivered));
        self.waiting.retain(|_, jobs| {
            let failed = jobs.iter().filter(|job| doomed(job.client));
            self.finished.extend(failed.map(|job| (job.client, unstarted())));
            self.waiting_count -= jobs.len();
            jobs.retain(|job| !doomed(job.client));
            self.waiting_count += jobs.len();
            !jobs.is_empty()
        });
    }

    /// `false` if the job must wait.
    fn post(&mut self, core: &mut Core, courier: &mut Courier, to: ProcessId, job: &Job) -> bool {
        match self.start(core, courier, to, job) {
            Ok((Posted::NoCredit, _)) => return false,
            Ok((Posted::InFlight, peer)) => {
                let cancellable = matches!(job.action, Action::Copy(_)).then_some(peer);
                self.flying.insert(Flight { client: job.client, cancellable });
            }
            Ok((Posted::Done, _)) => self.finished.push_back((job.client, Ok(0))),
            Err(error) => self.finished.push_back((job.client, Err(error))),
        }
        true
    }

    fn start(
        &self,
        core: &mut Core,
        courier: &mut Courier,
        to: ProcessId,
        Job { key, offset, action, .. }: &Job,
    ) -> Result<(Posted, Peer)> {
        let (driver, token, offset) = (&mut courier.driver, self.token(), *offset as u64);
        let lost_card = || Error::new(ErrorKind::Local, "the card no longer reaches this rank");
        let process = &core.processes[to];
        if let Some(failure) = &process.failure {
            return Err(Error::of_failure(failure));
        }
        let peer = match process.peer {
            Some(peer) => peer,
            None => driver.loopback()?.ok_or_else(lost_card)?,
        };
        let posted = match *action {
            Action::Copy(Copying::Put(from)) => {
                driver.write(peer, key, offset, &from.span(), token)
            }
            Action::Copy(Copying::Get(into)) => driver.read(peer, key, offset, &into.span(), token),
            Action::Atomic(update) => driver.atomic(peer, key, offset, update, token),
        }?;
        if posted == Posted::NoCredit && process.peer.is_none() && self.flying.is_empty() {
            return Err(lost_card());
        }
        Ok((posted, peer))
    }
}
