//! Progress: takes events from the driver, gives them to the protocols, and sends what results.
//!
//! It runs only inside a call by the endpoint's owner, and never calls the owner's code.

mod express;
mod shutdown;
mod waiting;

use std::time::Instant;

use tautline_driver::contain;
use tautline_driver::internal::heap;
use tautline_driver::{self as driver, Event, Failure, Peer};

pub(crate) use express::Holder;
pub(crate) use waiting::{Borrowed, Drain, Woke};

use crate::courier::{Courier, NOTE};
use crate::error::{Error, ErrorKind, Result};
use crate::inbound::{self, Pass};
use crate::p2p::{Grace, unread};
use crate::protocol::{Family, News, Protocols};
use crate::queues::{Ended, Queues};
use crate::services::connect;
use crate::state::{Core, Owner, ProcessId, Request, RequestId, State};
use crate::wire::{Head, Rejection};
use crate::{Status, fault, p2p};

/// The most events that a call which must not block takes in.
const EVENTS_PER_POLL: usize = 1024;

pub(crate) struct Engine {
    pub core: Core,
    pub courier: Courier,
    pub protocols: Protocols,
    pub queues: Queues,
    grace: Grace,
    /// Whether the present call has read the coarse clock, which is too slow to read twice.
    has_read_clock: bool,
    /// What the driver's alarm is set to.
    alarm: Option<Instant>,
    /// When a close that does not block must be looked at again.
    close_alarm: Option<Instant>,
    /// The first failure of a send whose request had been dropped.
    pub unheard: Option<Error>,
    /// Whether anything may have changed for the caller since it last armed the endpoint.
    pub eventful: bool,
    /// See [`crate::Endpoint::outwait_writers`].
    pub outwaits_writers: bool,
    /// See [`crate::Endpoint::await_verdicts`].
    pub awaits_verdicts: bool,
}

#[derive(Clone, Copy)]
enum Patience {
    None,
    Until(Option<Instant>),
}

impl Engine {
    pub fn new(core: Core, mut courier: Courier) -> Self {
        courier.driver.take_over_poll_timer();
        Self {
            core,
            courier,
            protocols: Protocols::default(),
            queues: Queues::default(),
            grace: Grace::default(),
            has_read_clock: false,
            alarm: None,
            close_alarm: None,
            unheard: None,
            eventful: false,
            outwaits_writers: false,
            awaits_verdicts: false,
        }
    }

    /// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not.
    pub fn cancel(&mut self, id: RequestId) {
        match self.core.requests.get(id).map(|request| &request.state) {
            Some(&State::Task(family, task)) => {
                self.protocols.get(family).cancel(&mut self.core, task)
            }
            _ => {
                p2p::cancel(&mut self.core, id);
                let is_patient = self.awaits_verdicts && !self.core.closing;
                if !self.core.requests.is_done(id) && !is_patient {
                    self.grace.start(&mut self.core, id, self.courier.driver.now());
                    self.set_alarm();
                }
            }
        }
    }

    /// Removes a request that has ended.
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        let (comm, _, outcome, _) = self.core.requests.remove(id)?;
        if let Err(error) = &outcome {
            self.core.count_error(comm, error);
        }
        self.core.release(comm);
        Some(outcome)
    }

    /// Lets a request go on without its handle.
    pub fn orphan(&mut self, id: RequestId, buffer: Option<Box<dyn Send>>) {
        self.forsake(id);
        self.core.requests.reassign(id, Owner::Orphan { _buffer: buffer });
    }

    /// Lets the messages that have been sent back be matched again. See [`unread`].
    #[inline]
    pub fn put_back(&mut self) {
        if self.core.returns.is_due() {
            self.put_back_due();
        }
    }

    #[cold]
    fn put_back_due(&mut self) {
        self.eventful = true;
        unread::put_back(&mut self.core);
        if std::mem::take(&mut self.core.returns.has_lost_any) {
            let why = "there was no memory to keep the message of a receive that was dropped";
            self.unheard.get_or_insert_with(|| Error::new(ErrorKind::OutOfMemory, why));
        }
    }

    /// Nobody wants a request's outcome any more. A receive that is not fetching is cancelled. Call
    /// [`Engine::put_back`] afterwards.
    pub fn forsake(&mut self, id: RequestId) {
        p2p::receive::withdraw(&mut self.core, id);
    }

    /// Begins a call that may succeed with no look for news: takes in what a caller that has been
    /// away has missed.
    #[inline(always)]
    pub fn before_call(&mut self) {
        self.send_batches();
        self.glance_at_clock();
        if self.courier.driver.is_poll_due() {
            self.take_in();
        }
    }

    /// Makes a look for news due if the caller has been away. A call that waits does this before the
    /// wait, which hides the cost.
    #[inline(always)]
    fn read_clock(&mut self) {
        self.courier.driver.read_clock();
        self.has_read_clock = true;
    }

    /// As [`Engine::read_clock`] for every second of the small calls that come in bursts.
    #[inline(always)]
    pub fn glance_at_clock(&mut self) {
        self.courier.driver.read_clock();
        self.has_read_clock = true;
    }

    /// Sends the one-sided accesses that were waiting for more of their kind. A caller that looks
    /// or waits for anything may be waiting for their effect.
    #[inline(always)]
    pub fn send_batches(&mut self) {
        self.protocols.windows.send_batches(&self.core, &mut self.courier);
    }

    /// Ends a call that started something: sends what it left, and now and then looks for news.
    #[inline(always)]
    pub fn after_call(&mut self) {
        self.eventful = true;
        self.settle();
        if !std::mem::take(&mut self.has_read_clock) {
            self.courier.driver.read_clock();
        }
        if self.courier.driver.is_poll_due() {
            self.take_in();
        }
        self.flush();
    }

    fn take_in(&mut self) {
        let mut events = 0;
        while events < EVENTS_PER_POLL && self.turn(Patience::None) {
            events += 1;
        }
    }

    #[inline]
    pub fn interruption(&mut self, id: RequestId) -> Option<Error> {
        p2p::interruption(&mut self.core, id)
    }

    pub fn now(&self) -> Instant {
        self.courier.driver.now()
    }

    /// Takes in one event. `false` if there was none.
    fn turn(&mut self, patience: Patience) -> bool {
        self.core.is_waiting = matches!(patience, Patience::Until(_));
        let event = match patience {
            Patience::None => self.courier.driver.poll(),
            Patience::Until(deadline) => self.courier.driver.wait(deadline),
        };
        match event {
            None => return false,
            Some(Event::Message(message)) => {
                let (peer, head) = (message.peer, Head::from_words(message.header));
                if let Some(from) = self.core.processes.of_peer(peer)
                    && let Err(why) = inbound::accept(
                        &mut self.core,
                        &mut self.protocols,
                        (from, head, message.payload),
                        Pass::First,
                    )
                {
                    self.reject(from, why);
                }
            }
            Some(Event::Completed(completion)) => self.on_completion(completion),
            Some(Event::Connected(peer)) => self.on_connected(peer),
            Some(Event::Credit(peer)) => {
                if let Some(process) = self.core.processes.of_peer(peer) {
                    self.on_credit(process);
                }
            }
            Some(Event::Alarm) => self.on_alarm(),
            Some(Event::Failed(peer, failure)) => {
                if let Some(process) = self.core.processes.of_peer(peer) {
                    self.on_failed(process, failure);
                }
            }
            Some(Event::Notice(notice)) => crate::log!(warn, notice, "a device reports"),
            Some(_) => {}
        }
        self.eventful = true;
        self.settle();
        true
    }

    /// Sends what the protocols have queued, and tells owners of the requests that have ended.
    #[inline(always)]
    pub fn settle(&mut self) {
        while !self.is_settled() {
            self.settle_once();
        }
    }

    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        self.core.processes.stirred.is_empty()
            && self.core.requests.ended.is_empty()
            && self.core.to_unlend.is_empty()
            && self.core.to_cancel.is_empty()
            && self.courier.mirror.is_empty()
            && self.core.news.is_empty()
            && self.core.scheduled == 0
            && !self.core.contexts.early_frames_are_due
    }

    fn settle_once(&mut self) {
        self.eventful = true;
        if std::mem::take(&mut self.core.contexts.early_frames_are_due) {
            self.replay_early_frames();
        }
        if !self.core.news.is_empty() || self.core.scheduled != 0 {
            self.run_protocols();
        }
        while let Some(process) = self.core.processes.stirred.pop() {
            self.courier.pump(&mut self.core, process);
        }
        self.courier.take_back(&mut self.core);
        // Frames that were put aside must not be overtaken.
        while !self.core.contexts.early_frames_are_due
            && let Some((head, payload)) = self.courier.mirror.receive()
        {
            let me = self.core.processes.me;
            inbound::accept(&mut self.core, &mut self.protocols, (me, head, &payload), Pass::First)
                .expect("our own frames are well-formed, and room is made for them");
            self.courier.mirror.recycle(payload);
            self.on_credit(me);
        }
        while let Some(id) = self.core.requests.ended.pop_front() {
            self.announce(id);
        }
    }

    #[cold]
    fn replay_early_frames(&mut self) {
        let mut cut = Vec::new();
        for (from, head, payload) in std::mem::take(&mut self.core.contexts.early) {
            let frame = (from, head, &payload[..]);
            if !cut.contains(&from)
                && let Err(why) =
                    inbound::accept(&mut self.core, &mut self.protocols, frame, Pass::Again)
            {
                cut.push(from);
                self.reject(from, why);
            }
        }
    }

    /// Drops a process's frame and all later ones. If it has left in good order, that must count as
    /// a failure, or ranks would wait for what was lost.
    #[cold]
    fn reject(&mut self, from: ProcessId, why: Rejection) {
        match self.core.processes.neighbour(from) {
            Some((_, link)) => _ = link.doom.get_or_insert(why),
            None => self.core.news.push_back(News::Missed(from)),
        }
        if let Some(peer) = self.core.processes[from].peer {
            self.courier.cut(peer, why);
        }
    }

    #[cold]
    fn on_failed(&mut self, process: ProcessId, seen: Failure) {
        let doom = self.core.processes.link(process).and_then(|link| link.doom);
        if let Some(why) = doom.filter(|_| fault::is_orderly(seen.cause())) {
            let detail = format!("its last messages were dropped: {}", why.failure().detail());
            self.core.end_process(process, Failure::new(seen.cause(), detail));
            self.core.news.push_back(News::Missed(process));
        } else {
            self.core.end_process(process, self.protocols.faults.explain(process, seen));
        }
        // Before the driver is called again, or it would refuse a guest that returns.
        connect::disconnect(&mut self.core, &mut self.courier, process);
    }

    fn run_protocols(&mut self) {
        let mut has_lost_any = false;
        while let Some(news) = self.core.news.pop_front() {
            for family in Family::ALL {
                self.protocols.get(family).on_news(&mut self.core, &mut self.courier, news);
            }
            has_lost_any |= matches!(news, News::Ended(_) | News::MemberFailed(_));
        }
        // Once for all news, of which a death brings some for each communicator.
        if has_lost_any {
            let is_queued = |request: &Request| matches!(request.owner, Owner::Queue { .. });
            self.core.for_requests(is_queued, p2p::end_if_interrupted);
        }
        let scheduled = std::mem::take(&mut self.core.scheduled);
        for family in Family::ALL.into_iter().filter(|&family| scheduled & 1 << family as u8 != 0) {
            self.protocols.get(family).advance(&mut self.core, &mut self.courier);
        }
        self.set_alarm();
    }

    pub fn set_close_alarm(&mut self, at: Option<Instant>) {
        self.close_alarm = at;
        self.set_alarm();
    }

    fn set_alarm(&mut self) {
        let alarms =
            Family::ALL.into_iter().filter_map(|family| self.protocols.get(family).alarm());
        let alarm = alarms.chain(self.grace.alarm()).chain(self.close_alarm).min();
        if std::mem::replace(&mut self.alarm, alarm) != alarm {
            self.courier.driver.set_alarm(alarm);
        }
    }

    #[cold]
    fn on_alarm(&mut self) {
        let now = self.now();
        if self.grace.alarm().is_some_and(|end| end <= now) {
            // An answer may have come while this rank was away.
            self.take_in();
            self.grace.expire(&mut self.core, now);
        }
        self.close_alarm.take_if(|at| *at <= now);
        self.alarm = None;
        self.core.news.push_back(News::Alarm(now));
    }

    fn on_credit(&mut self, process: ProcessId) {
        self.core.processes.stir(process);
        self.core.news.push_back(News::Credit(process));
    }

    fn announce(&mut self, id: RequestId) {
        let Some((comm, owner, outcome, mut receipt)) = self.core.requests.remove(id) else {
            return;
        };
        unread::on_ended(&mut self.core, id, &outcome, &mut receipt);
        if let Err(error) = &outcome
            && !matches!(owner, Owner::Protocol(..))
        {
            self.core.count_error(comm, error);
        }
        match owner {
            Owner::Queue { queue, entry } => {
                self.queues
                    .deliver(queue, Ended { entry, outcome, context: comm.context(), receipt });
            }
            Owner::Protocol(family, task) => {
                self.protocols.get(family).on_part_ended(
                    &mut self.core,
                    &mut self.courier,
                    task,
                    outcome,
                );
            }
            Owner::Caller | Owner::Orphan { .. } => {
                // What a dropped request kept may have a destructor of the caller's.
                contain(|| drop(owner));
                self.overhear(outcome);
            }
        }
        self.core.release(comm);
    }

    /// Takes an outcome for which nobody is waiting. A send's failure is kept for `close`.
    pub fn overhear(&mut self, outcome: Result<Status>) {
        let lost =
            |error: &Error| error.delivery().is_some() && error.kind() != ErrorKind::Cancelled;
        self.unheard = self.unheard.take().or(outcome.err().filter(lost));
    }

    /// No note may wait in the driver for a call that the owner might never make.
    #[inline(always)]
    fn flush(&mut self) {
        if self.courier.notes_in_flight > 0 {
            self.flush_notes();
        }
    }

    #[cold]
    fn flush_notes(&mut self) {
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
        } else if let Some((family, work)) = Family::of_token(token) {
            let outcome = outcome.map_err(Error::from);
            self.protocols.get(family).on_work_ended(
                &mut self.core,
                &mut self.courier,
                work,
                outcome,
            );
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
        let process = processes.meet(peer);
        if let Some(link) = processes.stir(process) {
            self.courier.set_up(link, Some(peer));
            let path = || self.courier.driver.link(peer).map(|info| info.path.as_str());
            crate::log!(debug, %peer, path = path(), "a link is up");
            self.core.news.push_back(News::Connected(process));
            if heap::check(0).is_err() {
                self.reject(process, Rejection::Exhausted);
            }
        }
    }
}
