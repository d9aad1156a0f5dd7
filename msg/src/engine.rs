//! Progress: takes events from the driver, gives them to the protocols, and sends what results.
//!
//! It runs only inside a call by the endpoint's owner, and never calls the owner's code.

use std::time::Instant;

use tautline_driver::{self as driver, Event, Failure, Peer, Posted};

use crate::buffer::{Dst, Segments};
use crate::courier::{Courier, NOTE};
use crate::error::{Error, ErrorKind, Result};
use crate::matching::Pattern;
use crate::p2p::{self, Mode, Outgoing, receive, send};
use crate::queues::Queues;
use crate::state::{CommId, Core, Owner, ProcessId, RequestId};
use crate::wire::{Channel, Head, Kind, Refusal, Violation};
use crate::{Cause, Status, inbound};

/// The most events that a call which must not block takes in.
const EVENTS_PER_POLL: usize = 1024;
/// Events between two looks at the clock, in a wait that never runs out of them.
const EVENTS_PER_LOOK: u32 = 64;

pub(crate) struct Engine {
    pub core: Core,
    pub courier: Courier,
    pub queues: Queues,
    /// The first failure of a send whose request had been dropped.
    pub unheard: Option<Error>,
}

/// Where a message goes.
#[derive(Clone, Copy)]
pub(crate) struct Envelope {
    pub comm: CommId,
    pub channel: Channel,
    /// In range for the communicator.
    pub to: u32,
    pub tag: u64,
}

/// How a send has begun.
#[derive(Clone, Copy)]
pub(crate) enum Begun {
    /// It is complete, and never had a request.
    Sent(Status),
    Open(RequestId),
}

/// Why a wait returned.
pub(crate) enum Woke {
    Done,
    TimedOut,
    /// A receive from any source is still open, but may wait for ever.
    Interrupted(Error),
}

/// What to do with requests whose memory is about to go away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Drain {
    FinishSends,
    CancelAll,
}

#[derive(Clone, Copy)]
enum Patience {
    None,
    Until(Option<Instant>),
}

impl Engine {
    /// Starts a send, with no request if it completes at once.
    #[inline]
    pub fn send(&mut self, envelope: Envelope, data: Segments, mode: Mode, owner: Owner) -> Begun {
        let Envelope { comm, channel, to: to_rank, tag } = envelope;
        let context = &self.core.contexts[comm];
        let (to, direct) =
            (context.members[to_rank as usize], mode == Mode::Standard && !context.revoked);
        let head = Head {
            channel: channel as u8,
            source: context.rank,
            ..Head::new(Kind::Eager, comm.context(), tag)
        };
        let process = &mut self.core.processes[to];
        let posted = match process.link.as_deref_mut() {
            Some(link) if direct && link.envelopes.is_empty() => self.courier.post_eager(
                process.peer,
                link,
                head,
                &data,
                self.core.requests.next_id(),
            ),
            _ => None,
        };
        let phase = match posted {
            Some(Posted::Done) => return Begun::Sent(p2p::status(head.source, tag, data.len())),
            Some(Posted::InFlight) => send::Phase::Flushing,
            Some(Posted::NoCredit) | None => send::Phase::Queued,
        };
        Begun::Open(send::start(
            &mut self.core,
            comm,
            owner,
            Outgoing { to, to_rank, head, data, mode, phase },
        ))
    }

    #[inline]
    pub fn receive(
        &mut self,
        comm: CommId,
        channel: Channel,
        pattern: Pattern,
        into: Dst,
        owner: Owner,
    ) -> RequestId {
        receive::start(&mut self.core, comm, channel, pattern, into, owner)
    }

    /// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not.
    pub fn cancel(&mut self, id: RequestId) {
        p2p::cancel(&mut self.core, id);
    }

    /// Removes a request that has ended.
    #[inline]
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        let (comm, _, outcome) = self.core.requests.remove(id)?;
        self.release(comm);
        Some(outcome)
    }

    /// Gives up one hold on a communicator.
    #[inline]
    pub fn release(&mut self, comm: CommId) {
        let context = &mut self.core.contexts[comm];
        context.holds -= 1;
        if context.freed && context.holds == 0 {
            self.destroy(comm);
        }
    }

    #[cold]
    fn destroy(&mut self, comm: CommId) {
        p2p::purge(&mut self.core, comm, Channel::ALL, Refusal::Freed);
        self.core.contexts.remove(comm);
    }

    /// Lets a request go on without its handle. A receive that is still unmatched is cancelled.
    pub fn orphan(&mut self, id: RequestId, buffer: Option<Box<dyn Send>>) {
        if self.core.requests.receive(id).is_some() {
            self.cancel(id);
        }
        self.core.requests.reassign(id, Owner::Orphan { _buffer: buffer });
    }

    /// Returns only once none of these requests can touch its memory.
    pub fn drain(&mut self, ids: &[RequestId], how: Drain) {
        for &id in ids {
            if how == Drain::CancelAll || self.core.requests.receive(id).is_some() {
                self.cancel(id);
            }
            // A leaked handle will never come for the outcome.
            if self
                .core
                .requests
                .get(id)
                .is_some_and(|request| matches!(request.owner, Owner::Caller))
            {
                self.orphan(id, None);
            }
        }
        for &id in ids {
            self.wait_until(None, |engine| engine.core.requests.is_done(id));
        }
    }

    /// Ends a call that started something: sends what it left, and now and then looks for news.
    #[inline]
    pub fn after_call(&mut self) {
        self.settle();
        if self.courier.driver.is_poll_due() {
            self.poll_until(|_| false);
        }
        self.flush();
    }

    /// Takes in what has happened, stopping early once `done`. Never blocks.
    #[inline]
    pub fn poll_until(&mut self, mut done: impl FnMut(&mut Self) -> bool) -> bool {
        self.settle();
        let mut events = 0;
        let done = loop {
            if done(self) {
                break true;
            }
            if events == EVENTS_PER_POLL || !self.turn(Patience::None) {
                break false;
            }
            events += 1;
        };
        self.flush();
        done
    }

    /// Makes progress until `done`, or returns `false` at the deadline.
    #[inline]
    pub fn wait_until(
        &mut self,
        deadline: Option<Instant>,
        mut done: impl FnMut(&mut Self) -> bool,
    ) -> bool {
        self.settle();
        let mut events = 0u32;
        let done = loop {
            if done(self) {
                break true;
            }
            events = events.wrapping_add(1);
            let late = deadline
                .is_some_and(|at| events.is_multiple_of(EVENTS_PER_LOOK) && self.now() >= at);
            if late || !self.turn(Patience::Until(deadline)) {
                break false;
            }
        };
        self.flush();
        done
    }

    /// Waits for one request.
    #[inline]
    pub fn wait(&mut self, id: RequestId, deadline: Option<Instant>) -> Woke {
        let done = |engine: &mut Self| engine.core.requests.is_done(id);
        let woke =
            self.wait_until(deadline, |engine| done(engine) || engine.interruption(id).is_some());
        if done(self) {
            return Woke::Done;
        }
        if woke { self.test(id) } else { Woke::TimedOut }
    }

    /// Looks once whether a request has ended.
    pub fn test(&mut self, id: RequestId) -> Woke {
        // Messages that have arrived come before any news of a failure.
        self.poll_until(|engine| engine.core.requests.is_done(id));
        if self.core.requests.is_done(id) {
            return Woke::Done;
        }
        self.interruption(id).map_or(Woke::TimedOut, Woke::Interrupted)
    }

    /// Waits for a request and removes it. If that takes too long, or could take for ever, it is
    /// cancelled first.
    #[inline]
    pub fn complete(&mut self, id: RequestId, deadline: Option<Instant>) -> Result<Status> {
        let excuse = match self.wait(id, deadline) {
            Woke::Done => None,
            Woke::TimedOut => Some(Error::timed_out()),
            Woke::Interrupted(error) => Some(error),
        };
        if excuse.is_some() {
            self.cancel(id);
            self.wait_until(None, |engine| engine.core.requests.is_done(id));
        }
        match (self.take(id).expect("a request is taken only once"), excuse) {
            (Err(error), Some(excuse)) if error.kind() == ErrorKind::Cancelled => {
                Err(error.because(excuse))
            }
            (outcome, _) => outcome,
        }
    }

    /// Why a receive from any source may never be matched, if there is reason to think so.
    #[inline]
    pub fn interruption(&mut self, id: RequestId) -> Option<Error> {
        self.core.requests.receive(id).filter(|receive| receive.is_wildcard())?;
        let context = &self.core.contexts[self.core.requests.get(id)?.comm];
        Some(context.wildcard_trouble(&self.core.processes)?.during("receive"))
    }

    pub fn now(&self) -> Instant {
        self.courier.driver.now()
    }

    /// Takes in one event. `false` if there was none.
    #[inline]
    fn turn(&mut self, patience: Patience) -> bool {
        let event = match patience {
            Patience::None => self.courier.driver.poll(),
            Patience::Until(deadline) => self.courier.driver.wait(deadline),
        };
        match event {
            None => return false,
            Some(Event::Message(message)) => {
                let (peer, head) = (message.peer, Head::from_words(message.header));
                if let Some(from) = self.core.processes.of_peer(peer)
                    && let Err(violation) =
                        inbound::accept(&mut self.core, from, head, message.payload)
                {
                    self.expel(from, violation);
                }
            }
            Some(Event::Completed(completion)) => self.on_completion(completion),
            Some(Event::Connected(peer)) => self.on_connected(peer),
            Some(Event::Credit(peer)) => {
                self.core
                    .processes
                    .of_peer(peer)
                    .and_then(|process| self.core.processes.stir(process));
            }
            Some(Event::Failed(peer, failure)) => {
                if let Some(process) = self.core.processes.of_peer(peer) {
                    self.on_failure(process, failure);
                }
            }
            Some(Event::Notice(notice)) => tracing::warn!(notice, "a device reports"),
            Some(_) => {}
        }
        self.settle();
        true
    }

    /// Sends what the protocols have queued, and tells owners of the requests that have ended.
    #[inline]
    fn settle(&mut self) {
        while !self.is_settled() {
            self.settle_once();
        }
    }

    #[inline]
    pub fn is_settled(&self) -> bool {
        self.core.processes.stirred.is_empty()
            && self.core.requests.ended.is_empty()
            && self.core.to_unlend.is_empty()
            && self.courier.mirror.is_empty()
    }

    fn settle_once(&mut self) {
        while let Some(process) = self.core.processes.stirred.pop() {
            self.courier.pump(&mut self.core, process);
        }
        self.courier.unlend(&mut self.core);
        while let Some((head, payload)) = self.courier.mirror.receive() {
            let me = self.core.processes.me;
            inbound::accept(&mut self.core, me, head, &payload)
                .expect("our own frames are well-formed");
            self.courier.mirror.recycle(payload);
            self.core.processes.stir(me);
        }
        while let Some(id) = self.core.requests.ended.pop_front() {
            self.announce(id);
        }
    }

    fn announce(&mut self, id: RequestId) {
        let Some((comm, owner, outcome)) = self.core.requests.remove(id) else { return };
        match owner {
            Owner::Queue { queue, entry } => self.queues.deliver(queue, entry, outcome),
            Owner::Caller | Owner::Orphan { .. } => self.overhear(outcome),
        }
        self.release(comm);
    }

    /// Takes an outcome for which nobody is waiting. A send's failure is kept for `close`.
    pub fn overhear(&mut self, outcome: Result<Status>) {
        let lost =
            |error: &Error| error.delivery().is_some() && error.kind() != ErrorKind::Cancelled;
        self.unheard = self.unheard.take().or(outcome.err().filter(lost));
    }

    /// No note may wait in the driver for a call that the owner might never make.
    #[inline]
    fn flush(&mut self) {
        let mut events = 0;
        while self.courier.notes_in_flight > 0
            && events < EVENTS_PER_POLL
            && self.turn(Patience::None)
        {
            events += 1;
        }
    }

    fn on_completion(&mut self, completion: driver::Completion) {
        let (token, outcome) = (completion.token(), completion.check());
        if token == NOTE {
            // A note is lost only with its link, whose failure is reported by itself.
            self.courier.notes_in_flight = self.courier.notes_in_flight.saturating_sub(1);
        } else {
            p2p::on_completion(
                &mut self.core,
                RequestId(token),
                outcome.map(drop).map_err(Error::from),
            );
        }
    }

    #[cold]
    fn on_connected(&mut self, peer: Peer) {
        let processes = &mut self.core.processes;
        let process = processes.of_peer(peer).unwrap_or_else(|| processes.add(Some(peer)));
        if let Some(link) = processes.stir(process) {
            self.courier.set_up(link, Some(peer));
        }
    }

    #[cold]
    pub fn expel(&mut self, process: ProcessId, violation: Violation) {
        if let Some(peer) = self.core.processes[process].peer {
            self.courier.driver.fence(peer, Failure::new(Cause::Protocol, violation));
        }
    }

    /// Ends all that needs a process, whose last message has been handled.
    #[cold]
    fn on_failure(&mut self, process: ProcessId, failure: Failure) {
        let (error, cause) = (Error::of_failure(&failure), failure.cause());
        self.core.processes[process].failure = Some(failure);
        for comm in self.core.contexts.ids() {
            let context = &mut self.core.contexts[comm];
            if let Some(rank) = context.members.rank_of(process) {
                context.member_ended(rank, cause);
            }
        }
        p2p::on_failure(&mut self.core, process, &error);
        for id in self.core.requests.select(|request| matches!(request.owner, Owner::Queue { .. }))
        {
            self.end_if_interrupted(id);
        }
    }

    /// A queue has no way to say "interrupted", so such a receive ends and hands its buffer back.
    pub fn end_if_interrupted(&mut self, id: RequestId) {
        if let Some(error) = self.interruption(id) {
            p2p::abort(&mut self.core, id, &error);
        }
    }
}
