//! The progress engine: one step takes one event from the driver, and settles all that follows.

use std::time::{Duration, Instant};

use tautline_driver::{self as driver, Address, Cause, Event, Failure, Peer, contain, log};

use super::dispatch::dispatch;
use super::frame_context::{EARLY_FRAMES, FrameContext};
use super::job::{self, Limits};
use super::service::Service;
use super::service_context::ServiceContext;
use crate::fault::is_orderly;
use crate::net::UNOWNED;
use crate::p2p::cancel;
use crate::tables::*;
use crate::types::*;

/// How long past its deadline a shutdown waits for a neighbour or a card to finish a write. After
/// that, the memory is leaked.
const WRITERS_GRACE: Duration = Duration::from_secs(1);

/// Whether a step may wait for an event.
#[derive(Clone, Copy)]
pub enum Wait {
    No,
    /// It blocks until an event comes, or until this deadline.
    Until(Option<Instant>),
}

/// The core of one endpoint, with its services.
pub struct Progress<S: Service> {
    // `Drop` shuts the driver down before any buffer goes, and this goes before the services.
    cx: ServiceContext,
    services: S,
    /// What the driver's alarm is set to.
    alarm: Option<Instant>,
    /// Set whenever anything may have changed for the caller. The owner clears it.
    pub has_changed: bool,
}

impl<S: Service> Progress<S> {
    /// The most events that a call which must not block takes in.
    pub const EVENTS_PER_POLL: usize = 1024;

    /// Joins a job as `rank`, and returns the communicator of all ranks. The driver must have been
    /// opened with the [greeting](Limits::greeting) of `limits`. A rank with no address has ended.
    pub fn join(
        driver: driver::Endpoint,
        limits: Limits,
        (rank, addresses): (u32, &[Option<Address>]),
        services: S,
    ) -> Result<(Self, CommId)> {
        let (cx, world) = job::join(driver, limits, rank, addresses)?;
        let (alarm, has_changed) = Default::default();
        Ok((Self { cx, services, alarm, has_changed }, world))
    }

    pub fn cx(&self) -> &ServiceContext {
        &self.cx
    }

    #[inline(always)]
    pub fn parts(&mut self) -> (&mut ServiceContext, &mut S) {
        (&mut self.cx, &mut self.services)
    }

    pub fn services(&self) -> &S {
        &self.services
    }

    /// Takes in what has happened. Never blocks.
    #[cold]
    pub fn poll(&mut self) {
        (0..Self::EVENTS_PER_POLL).all(|_| self.step(Wait::No));
        self.flush();
    }

    /// Polls until no frame of the library's own waits in the driver for a call that may never come.
    #[inline(always)]
    pub fn flush(&mut self) {
        if self.cx.net.has_unowned_in_flight() {
            self.flush_unowned();
        }
    }

    #[cold]
    fn flush_unowned(&mut self) {
        (0..Self::EVENTS_PER_POLL)
            .all(|_| self.cx.net.has_unowned_in_flight() && self.step(Wait::No));
    }

    /// Matches a burst of eager messages from one queue pair. `false` if there was none.
    #[inline(never)]
    pub fn match_burst(&mut self) -> bool {
        let ServiceContext { core, net } = &mut self.cx;
        let has_matched = core.p2p.match_burst(&mut core.tables, net);
        if has_matched {
            self.has_changed = true;
            self.settle();
        }
        has_matched
    }

    /// Takes in one event of the driver. `false` if there was none.
    pub fn step(&mut self, wait: Wait) -> bool {
        let ServiceContext { core, net } = &mut self.cx;
        core.is_blocking = matches!(wait, Wait::Until(_));
        let event = match wait {
            Wait::No => net.driver_mut().poll(),
            Wait::Until(deadline) => net.driver_mut().wait(deadline),
        };
        let process = |peer| core.tables.peers.of_peer(peer);
        match event {
            None => return false,
            Some(Event::Message(message)) => {
                let (header, payload) = (FrameHeader::from_words(message.header), message.payload);
                if let Some(from) = process(message.peer) {
                    let taken =
                        dispatch(core, &mut self.services, Frame { from, header, payload }, false);
                    taken.unwrap_or_else(|why| self.reject(from, why));
                }
            }
            Some(Event::Completed(completion)) => self.on_completion(completion),
            Some(Event::Connected(peer)) => self.on_connected(peer),
            Some(Event::Credit(peer)) => {
                process(peer).into_iter().for_each(|it| self.on_credit(it))
            }
            Some(Event::Failed(peer, failure)) => {
                if let Some(process) = process(peer) {
                    self.on_link_failed(process, failure);
                }
            }
            Some(Event::Alarm) => self.on_alarm(),
            Some(Event::Notice(notice)) => log!(warn, notice, "a device reports"),
            Some(_) => {}
        }
        self.has_changed = true;
        self.settle();
        true
    }

    /// Checks a completion, and gives its outcome to the request or task that the token names.
    fn on_completion(&mut self, completion: driver::Completion) {
        let (token, outcome) = (completion.token(), completion.check());
        if token == UNOWNED {
            return self.cx.net.on_unowned_completed();
        }
        let (outcome, core) = (outcome.map_err(Error::from), &mut self.cx.core);
        match Task::of_token(token) {
            Some(task) => self.services.on_work_ended(&mut self.cx, task, outcome),
            None => core.p2p.on_completion(&mut core.tables, RequestId(token), outcome.map(drop)),
        }
    }

    #[cold]
    fn on_connected(&mut self, peer: Peer) {
        let ServiceContext { core: FrameContext { tables, .. }, net } = &mut self.cx;
        let process = tables.peers.meet(peer);
        if let Some(link) = tables.peers.mark_ready(process) {
            net.on_connected(Some(peer), link);
            let path = || net.driver().link(peer).map(|info| info.path.as_str());
            log!(debug, %peer, path = path(), "a link is up");
            tables.events.push_back(ServiceEvent::Connected(process));
        }
    }

    fn on_credit(&mut self, process: ProcessId) {
        self.cx.tables.peers.mark_ready(process);
        self.cx.tables.events.push_back(ServiceEvent::Credit(process));
    }

    /// Drops a process's frame and all its later ones. If the process has left in good order, it
    /// must count as failed, or ranks would wait for what was dropped.
    #[cold]
    fn reject(&mut self, from: ProcessId, why: Rejection) {
        match self.cx.tables.peers.link_mut(from) {
            Some(link) => _ = link.fatal_error.get_or_insert(why),
            None => self.cx.report_missed(from),
        }
        if let Some(peer) = self.cx.peers().driver_peer(from) {
            self.cx.net.cut(peer, why);
        }
    }

    #[cold]
    fn on_link_failed(&mut self, process: ProcessId, seen: Failure) {
        let FrameContext { tables, p2p, detector, .. } = &mut self.cx.core;
        let rejected = tables.peers.link(process).and_then(|link| link.fatal_error);
        if let Some(why) = rejected.filter(|_| is_orderly(seen.cause())) {
            let detail = format!("its last messages were dropped: {}", why.failure().detail());
            p2p.end_process(tables, process, Failure::new(seen.cause(), detail));
            tables.events.push_back(ServiceEvent::Missed(process));
        } else {
            p2p.end_process(tables, process, detector.explain(process, seen));
        }
        // Do this before the next poll, or the driver would refuse an external peer that returns.
        self.cx.net.detach_if_external(&mut tables.peers, process);
    }

    #[cold]
    fn on_alarm(&mut self) {
        let now = self.cx.now();
        if self.cx.p2p.alarm().is_some_and(|end| end <= now) {
            // The answer to a cancel may have come while this rank was away.
            self.poll();
        }
        let core = &mut self.cx.core;
        core.p2p.on_alarm(&mut core.tables, now);
        self.alarm = None;
        core.tables.events.push_back(ServiceEvent::Alarm(now));
    }

    /// Sets the driver's alarm to the earliest that the core or a service needs.
    pub fn set_alarm(&mut self) {
        let alarms = [self.cx.p2p.alarm(), self.cx.detector.alarm(), self.services.alarm()];
        let alarm = alarms.into_iter().flatten().min();
        if std::mem::replace(&mut self.alarm, alarm) != alarm {
            self.cx.net.driver_mut().set_alarm(alarm);
        }
    }

    /// Posts what has been queued, and tells the owners of the requests that have ended.
    #[inline(always)]
    pub fn settle(&mut self) {
        while !self.is_settled() {
            self.settle_once();
        }
    }

    /// Whether [`Progress::settle`] has nothing to do.
    #[inline(always)]
    pub fn is_settled(&self) -> bool {
        let ServiceContext { core, net } = &self.cx;
        !(core.tables.peers.has_ready()
            || core.tables.requests.has_ended()
            || core.p2p.is_due()
            || net.has_own_frames()
            || self.has_protocol_work())
    }

    #[inline(always)]
    fn has_protocol_work(&self) -> bool {
        self.cx.has_events() || self.cx.scheduled != 0 || self.cx.detector.is_due()
    }

    #[inline(never)]
    fn settle_once(&mut self) {
        self.has_changed = true;
        if self.has_protocol_work() {
            self.run_protocols();
        }
        let ServiceContext { core, net } = &mut self.cx;
        while let Some(process) = core.tables.peers.pop_ready() {
            core.p2p.drain(&mut core.tables, net, process);
        }
        if core.p2p.is_due() {
            core.p2p.advance(&mut core.tables, net);
        }
        // The loopback must not overtake early frames that are about to be dispatched again.
        while self.cx.scheduled & EARLY_FRAMES == 0
            && let Some((header, payload)) = self.cx.net.loopback().receive()
        {
            self.dispatch_own(header, payload);
        }
        while let Some(id) = self.cx.tables.requests.pop_ended() {
            self.tell_owner(id);
        }
    }

    #[inline(never)]
    fn dispatch_own(&mut self, header: FrameHeader, payload: Vec<u8>) {
        let me = self.cx.peers().me();
        let frame = Frame { from: me, header, payload: &payload };
        dispatch(&mut self.cx.core, &mut self.services, frame, false)
            .expect("this endpoint's own frames are well-formed, and have been admitted");
        self.cx.net.loopback().recycle(payload);
        self.on_credit(me);
    }

    /// Hands out the events, and lets the detector and the scheduled services advance.
    #[inline(never)]
    fn run_protocols(&mut self) {
        let mut has_lost_any = false;
        while let Some(event) = self.cx.tables.events.pop_front() {
            let ServiceContext { core, net } = &mut self.cx;
            core.detector.on_event(&mut core.tables, net, event);
            self.services.on_event(&mut self.cx, event);
            has_lost_any |= matches!(event, ServiceEvent::Ended(_) | ServiceEvent::MemberFailed(_));
        }
        // Look once for all events, since a death brings some for each communicator.
        if has_lost_any {
            let is_queued = |request: &Request| matches!(request.owner, Owner::Queue(..));
            for id in self.cx.requests().select(is_queued) {
                self.end_if_interrupted(id);
            }
        }
        let ServiceContext { core, net } = &mut self.cx;
        if core.detector.is_due() {
            core.detector.advance(&mut core.tables, net);
        }
        let scheduled = core.scheduled & !EARLY_FRAMES;
        core.scheduled &= EARLY_FRAMES;
        for service in (1..=ServiceId::MAX).filter(|service| scheduled & 1 << service != 0) {
            self.services.advance(&mut self.cx, ServiceId(service));
        }
        // An early frame may come from a replacement, of which the services must hear first.
        if self.cx.scheduled & EARLY_FRAMES != 0 && !self.cx.has_events() {
            self.dispatch_early_frames();
        }
        self.set_alarm();
    }

    #[cold]
    fn dispatch_early_frames(&mut self) {
        self.cx.scheduled &= !EARLY_FRAMES;
        let mut rejected = Vec::new();
        for (from, header, payload) in std::mem::take(&mut self.cx.early_frames) {
            let frame = Frame { from, header, payload: &payload };
            if !rejected.contains(&from)
                && let Err(why) = dispatch(&mut self.cx.core, &mut self.services, frame, true)
            {
                rejected.push(from);
                self.reject(from, why);
            }
        }
    }

    /// Removes a request that has ended, and gives its outcome to an owner other than the caller.
    fn tell_owner(&mut self, id: RequestId) {
        let FrameContext { tables, p2p, .. } = &mut self.cx.core;
        let Some((comm, owner, mut end)) = tables.requests.remove(id) else { return };
        p2p.on_removed(tables, id, &mut end);
        if let Owner::Dropped = owner {
            // A retained buffer may have a destructor of the caller's.
            contain(|| drop(tables.requests.take_retained(id)));
        }
        let ((outcome, receipt), context) = (end, comm.context());
        if let (Err(error), false) = (&outcome, matches!(owner, Owner::Service(_))) {
            self.count_error(comm, error);
        }
        match owner {
            Owner::Service(task) => self.services.on_part_ended(&mut self.cx, task, outcome),
            _ => self.services.on_completion(owner, Completion { outcome, context, receipt }),
        }
        self.cx.release(comm);
    }

    /// Counts a request's error against the rank that it names.
    #[cold]
    fn count_error(&mut self, comm: CommId, error: &Error) {
        if error.kind() == ErrorKind::Cancelled {
            return;
        }
        log!(debug, %error, "a request has failed");
        let members = self.cx.comms()[comm].members();
        if let Some(&process) = error.peer().and_then(|rank| members.get(rank)) {
            self.cx.tables.peers.counters_mut(process).errors += 1;
            if error.kind() == ErrorKind::RankFailed {
                self.cx.tables.events.push_back(ServiceEvent::RequestFailed(process));
            }
        }
    }
}

/// The caller's requests.
impl<S: Service> Progress<S> {
    /// Removes a request that has ended, and returns its outcome.
    pub fn take(&mut self, id: RequestId) -> Option<Result<Status>> {
        let (comm, _, (outcome, _)) = self.cx.tables.requests.remove(id)?;
        if let Err(error) = &outcome {
            self.count_error(comm, error);
        }
        self.cx.release(comm);
        Some(outcome)
    }

    /// Removes a request that has succeeded, if nothing follows from that. With `must_be_raw`, the
    /// id may be forged, and finds only a raw request.
    #[inline(always)]
    pub fn take_succeeded(&mut self, id: RequestId, must_be_raw: bool) -> Option<Status> {
        let tables = &mut self.cx.core.tables;
        tables.requests.remove_succeeded(
            id,
            #[inline(always)]
            |request| {
                let comm = &mut tables.comms[request.comm];
                let is_raw = matches!(request.owner, Owner::Raw(_));
                (if must_be_raw { is_raw } else { request.is_callers() })
                    && !comm.is_freed()
                    && !comm.release()
            },
        )
    }

    /// Asks for a request to be undone. It ends as cancelled if that wins, and as usual if not.
    /// Unless it `awaits_peer`, the request is given up if its peer does not answer soon.
    pub fn cancel(&mut self, id: RequestId, awaits_peer: bool) {
        if let Some(&Request { state: State::Task(task), .. }) = self.cx.requests().get(id) {
            return self.services.cancel(&mut self.cx, task);
        }
        let ServiceContext { core: FrameContext { tables, p2p, .. }, net } = &mut self.cx;
        p2p.cancel(tables, id);
        if !tables.requests.is_done(id) && (!awaits_peer || tables.is_closing) {
            p2p.start_grace(tables, id, net.driver().now());
            self.set_alarm();
        }
    }

    /// Hands a request to another owner, who hears of its end even if that is past.
    #[inline]
    pub fn reassign(&mut self, id: RequestId, owner: Owner) {
        let is_queue = matches!(owner, Owner::Queue(..));
        self.cx.tables.requests.reassign(id, owner);
        is_queue.then(|| self.end_if_interrupted(id));
    }

    /// Lets a request go on without an owner, and keeps its buffer until it has ended.
    pub fn disown(&mut self, id: RequestId, retained: Option<Box<dyn Send>>) {
        self.reassign(id, Owner::Dropped);
        match retained {
            Some(buffer) if self.cx.requests().exists(id) => {
                self.cx.tables.requests.retain(id, buffer)
            }
            unused => _ = contain(|| drop(unused)),
        }
    }

    /// Ends a receive that waits only for its FIN to leave. The FIN stays queued.
    pub fn end_ahead_of_fin(&mut self, id: RequestId) {
        self.cx.tables.requests.end_ahead_of_fin(id);
    }

    /// A completion queue cannot say "interrupted", so such a receive ends with that error.
    fn end_if_interrupted(&mut self, id: RequestId) {
        self.cx.interruption(id).into_iter().for_each(|error| self.cx.abort(id, &error));
    }

    /// Notes that nobody wants a request's outcome: a receive is cancelled, unless it is fetching.
    /// If its buffer `is_readable` until it ends, any message that it has matched is returned. Call
    /// [`Progress::put_back`] afterwards.
    pub fn abandon(&mut self, id: RequestId, is_readable: bool) {
        let FrameContext { tables, p2p, .. } = &mut self.cx.core;
        if is_readable {
            cancel::reclaim(&mut p2p.receiver, tables, id);
        }
        cancel::unless_fetching(&mut p2p.receiver, tables, id);
    }

    /// Takes the message from a receive that has ended, in case nobody takes the outcome.
    pub fn take_message(&mut self, id: RequestId) -> Option<ReturnedMessage> {
        self.cx.tables.requests.take_message(id)
    }

    /// Returns such a message. Call [`Progress::put_back`] afterwards.
    pub fn return_message(&mut self, message: ReturnedMessage) {
        self.cx.core.p2p.receiver.returned.add(&self.cx.core.tables, message);
    }

    /// Lets the returned messages be matched again, in their order of arrival.
    #[inline]
    pub fn put_back(&mut self) {
        self.has_changed |= self.cx.core.p2p.put_back(&mut self.cx.core.tables);
    }
}

/// The end of an endpoint.
impl<S: Service> Progress<S> {
    /// Begins to close: cancels the receives, and refuses the messages that no receive has matched.
    /// With `queues_are_read`, a matched receive in a completion queue is left to finish.
    pub fn begin_closing(&mut self, queues_are_read: bool) {
        let FrameContext { tables, p2p, .. } = &mut self.cx.core;
        tables.is_closing = true;
        tables.events.push_back(ServiceEvent::Closing);
        // Otherwise two ranks that close with unreceived sends would wait for each other.
        for comm in tables.comms.ids() {
            p2p.receiver.purge(tables, comm, &[Channel::User], Refusal::Closing);
        }
        // Other ranks need a service's receive to finish, as they need a send to.
        let is_unwanted = |it: &Request| it.is_receive() && !matches!(it.owner, Owner::Service(_));
        for id in tables.requests.select(is_unwanted) {
            let FrameContext { tables, p2p, .. } = &mut self.cx.core;
            let is_queued =
                tables.requests.get(id).is_some_and(|it| matches!(it.owner, Owner::Queue(..)));
            match queues_are_read && is_queued && !p2p.receiver.returned.is_fetcher(id) {
                true => p2p.cancel(tables, id),
                false => self.cancel(id, false),
            }
        }
    }

    /// Closes the driver. Afterwards only a neighbour that is stopped in the middle of a write can
    /// reach any memory, and not even that if the shutdown `awaits_writers`.
    pub fn shut_down(&mut self, deadline: Option<Instant>, awaits_writers: bool) -> Result<()> {
        let driver = self.cx.net.driver_mut();
        let closed = driver.shut_down(deadline);
        driver.await_release((!awaits_writers).then(|| driver.now() + WRITERS_GRACE));
        Ok(closed?)
    }

    /// Shuts down with no farewell, so that the peers see a failure. After a close it does nothing.
    pub fn cut_off(&mut self, awaits_writers: bool) {
        if self.cx.driver().is_shut_down() {
            return;
        }
        let (ServiceContext { core, net }, why) = (&mut self.cx, "this endpoint has closed");
        for peer in core.peers().ids().filter_map(|process| core.peers().driver_peer(process)) {
            net.driver_mut().fence(peer, Failure::new(Cause::Evicted, why));
        }
        _ = self.shut_down(Some(self.cx.now()), awaits_writers);
    }
}

/// This runs before the fields are dropped, however the owner came to an end. So no panic can free
/// a buffer that a peer, a card or the kernel may still write.
impl<S: Service> Drop for Progress<S> {
    fn drop(&mut self) {
        self.cut_off(false);
        if !self.cx.driver().is_released() {
            self.cx.tables.requests.leak_written_buffers();
        }
    }
}
