//! The verbs [`Backend`]: passes calls, completions and device events to their queue pairs.

use std::any::Any;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use super::address::PortAddress;
use super::completion_queue::Received;
use super::credit_limit::CreditLimit;
use super::events::{self, DeviceEvent};
use super::frame::{MAX_FRAME_BYTES, MAX_PAYLOAD_BYTES};
use super::path::Path;
use super::port::{NO_PATH, Port};
use super::qp_info::QpInfo;
use super::qp_set::{Member, QpSet};
use super::ranking::Ranked;
use super::receive_queue::RECEIVE;
use super::registry::Registry;
use super::send_queue::DRAIN_MARKER;
use super::{check_memlock, completion_error, device};
use crate::memory::{Access, Key, KeyId, LazyRecord, Span};
use crate::os::interfaces::Interfaces;
use crate::os::poller::{Readiness, Watcher};
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Arrival, Backend, Ending, Frame, Neighbour, Placement, Plan, QueuePairId, Started, Terms, Work,
};
use crate::types::{
    Cause, Config, Error, Failure, Lane, LinkInfo, Peer, Posted, Result, Transport, VerbsConfig,
    WorkStatus,
};

/// The keys of [`Verbs::descriptors`].
const CHANNEL: u32 = 0;
const EVENTS: u32 = 1;
const TIMER: u32 = 2;
/// The most completions that one `progress` handles.
const COMPLETIONS_PER_POLL: usize = 64;
/// How often a burst polls the completion queues for its first frame.
const BURST_SPINS: u32 = 128;
/// How often a link looks its neighbour up. Each lookup can block the caller's poll for a second.
const MAX_LOOKUPS: u32 = 3;
const EXPORTS_ELSEWHERE: &str =
    "software serves the peer's exported memory, which is registered on another of its ports";

pub(crate) struct Verbs {
    /// Declared first, so that the card stops before any registration goes.
    pub(super) qp_set: QpSet,
    registry: Registry,
    pub(super) port: Port,
    /// Whether the port's state or address may have changed since it was examined.
    port_changed: bool,
    pub(super) config: VerbsConfig,
    /// [`Config::interfaces`].
    interfaces: Vec<String>,
    /// The receive slot of the last frame, and its queue pair.
    held: Option<(u32, QueuePairId)>,
    /// That frame, until it is consumed.
    front: Option<Arrival>,
    /// Set once the device, or a queue that all queue pairs share, has failed.
    fatal: Option<Failure>,
    watcher: Watcher,
}

impl Verbs {
    pub(super) fn open(port: Port, config: &Config, watcher: Watcher) -> Result<Self> {
        device::protect_from_fork();
        check_memlock(&port.device)?;
        let verbs = Self {
            qp_set: QpSet::new(&port)?,
            registry: Registry::new(port.device.clone()),
            port,
            port_changed: false,
            config: config.verbs.clone(),
            interfaces: config.interfaces.clone(),
            held: None,
            front: None,
            fatal: None,
            watcher,
        };
        for (key, descriptor) in verbs.descriptors() {
            rustix::fs::fcntl_setfl(descriptor, rustix::fs::OFlags::NONBLOCK)
                .map_err(|why| Error::os("make a descriptor non-blocking", why))?;
            verbs.watcher.add(descriptor, key, Readiness::IN)?;
        }
        Ok(verbs)
    }

    fn descriptors(&self) -> [(u32, BorrowedFd<'_>); 3] {
        let QpSet { completions, timer, .. } = &self.qp_set;
        let events = self.port.device.event_descriptor();
        [(CHANNEL, completions.descriptor()), (EVENTS, events), (TIMER, timer.as_fd())]
    }

    fn unwatch(&self) {
        self.descriptors().into_iter().for_each(|(_, descriptor)| self.watcher.remove(descriptor));
    }

    /// The port, if it can take another link. Its addresses are read again if they have changed.
    pub(super) fn usable_port(&mut self) -> Result<&Port> {
        if let Some(failure) = &self.fatal {
            return Err(Error::unavailable(Transport::Verbs, failure.detail()));
        }
        if self.port_changed {
            self.port.refresh(&self.config, &Interfaces::read(&self.interfaces))?;
            self.port_changed = false;
        }
        Ok(&self.port)
    }

    /// As [`Backend::offer`], from one of the port's addresses. Without `to`, the acceptor uses its
    /// best address.
    pub(super) fn offer_between(
        &mut self,
        peer: Peer,
        from: PortAddress,
        to: Option<PortAddress>,
    ) -> Result<(QueuePairId, Terms)> {
        self.usable_port()?.find(&from)?;
        let (id, own) = self.add(peer, from, CreditLimit::FULL)?;
        Ok((id, QpInfo { to, ..own }.to_terms()))
    }

    fn add(
        &mut self,
        peer: Peer,
        address: PortAddress,
        wanted: CreditLimit,
    ) -> Result<(QueuePairId, QpInfo)> {
        let id = self.qp_set.add(peer, &self.port, self.config.queue_depth, wanted)?;
        let qp = &mut self.qp_set.member(id).qp;
        (qp.own.address, qp.agreed.address) = (address, address);
        Ok((id, qp.own))
    }

    fn connect(&mut self, id: QueuePairId, peer: QpInfo, send_hello: bool) -> Result<()> {
        let qp = &mut self.qp_set.member(id).qp;
        let path = Path::new(&self.port, &self.config, qp.own, peer)?;
        qp.agree(peer);
        // A probe has just found the neighbour, so this blocks only if the kernel has forgotten it.
        let mut lookups = 1..MAX_LOOKUPS;
        path.connect(&qp.queue.pair, || lookups.next().is_some()).map_err(|why| {
            Error::os(format!("find a path from {} to {}", self.port, peer.address), why)
        })?;
        if send_hello { qp.send_hello() } else { Ok(()) }
            .map_err(|why| Error::os("post a send", why))
    }

    /// Frees the slot of the consumed frame, and returns its credit.
    #[inline(always)]
    fn free_consumed(&mut self, cq: &mut CompletionQueue) {
        if self.front.is_none()
            && let Some((slot, id)) = self.held.take()
        {
            self.free(slot, cq);
            let posted = self.qp_set.member(id).qp.return_credit();
            self.check_post(id, posted, cq);
        }
    }

    #[inline(always)]
    fn free(&mut self, slot: u32, cq: &mut CompletionQueue) {
        if self.qp_set.receive_queue.as_mut().is_some_and(|queue| queue.free(slot)) {
            self.post_receives(cq);
        }
    }

    #[cold]
    #[inline(never)]
    fn post_receives(&mut self, cq: &mut CompletionQueue) {
        let Some(Err(refusal)) = self.qp_set.receive_queue.as_mut().map(|queue| queue.post())
        else {
            return;
        };
        match refusal.queue_pair.and_then(|number| self.qp_set.find(number)) {
            Some(id) => self.on_refused_post(id, refusal.why, cq),
            None => self.fail_all("cannot post receives", Some(refusal.why), cq),
        }
    }

    /// Handles the next work completion. One that brings a frame sets `front` and `held`.
    #[inline(always)]
    fn on_completion(&mut self, cq: &mut CompletionQueue) {
        let Some(completion) = self.qp_set.completions.front() else { return };
        let (request, number, outcome) =
            (completion.id(), completion.queue_pair(), completion.check());
        self.qp_set.completions.pop_front();
        match outcome {
            Ok(received) if request & RECEIVE != 0 => {
                self.on_receive(request, number, received, cq)
            }
            _ => self.on_other_completion(request, number, outcome.err(), cq),
        }
    }

    #[inline(always)]
    fn on_receive(
        &mut self,
        request: u64,
        number: u32,
        Received { len, immediate }: Received,
        cq: &mut CompletionQueue,
    ) {
        let (Some(id), Some((slot, start))) = (self.qp_set.find(number), self.slot(request)) else {
            return self.on_other_completion(request, number, None, cq);
        };
        let Member { qp, teardown, .. } = self.qp_set.member(id);
        if teardown.drops_frames {
            return self.free_unused(slot, cq);
        }
        // SAFETY: the card leaves the slot alone until it is freed, and the length is cut to fit.
        let frame = unsafe { std::slice::from_raw_parts(start, len.min(MAX_FRAME_BYTES)) };
        match qp.on_frame((frame, immediate), cq) {
            Ok(Some(arrival)) => (self.front, self.held) = (Some(arrival), Some((slot, id))),
            Ok(None) => self.free_unused(slot, cq),
            Err(violation) => {
                self.on_violation(id, violation, cq);
                self.free_unused(slot, cq);
            }
        }
    }

    /// Handles a completion that brings no frame to a queue pair.
    #[cold]
    #[inline(never)]
    fn on_other_completion(
        &mut self,
        request: u64,
        number: u32,
        status: Option<WorkStatus>,
        cq: &mut CompletionQueue,
    ) {
        let qp = self.qp_set.find(number);
        if request & RECEIVE != 0 {
            let Some((slot, _)) = self.slot(request) else {
                return self.qp_set.on_last_receive(number);
            };
            match qp.zip(status) {
                Some((id, _)) if self.qp_set.member(id).teardown.drops_frames => {}
                Some((id, status)) if completion_error::is_oversize(&self.port, status) => {
                    self.on_violation(id, "it sent a frame that is larger than a receive slot", cq);
                }
                Some((id, status)) => self.on_bad_status(id, status, cq),
                None if self.qp_set.strays_hold_slots() => {}
                None => return,
            }
            return self.free_unused(slot, cq);
        }
        let Some(id) = qp else { return };
        match status {
            // The marker is the queue pair's last completion, whatever its status.
            _ if request == DRAIN_MARKER => self.qp_set.remove(id, cq),
            None => {
                let posted = self.qp_set.member(id).qp.on_sent(request, cq);
                self.check_post(id, posted, cq);
            }
            Some(status) => self.on_bad_status(id, status, cq),
        }
    }

    #[inline(always)]
    fn slot(&self, request: u64) -> Option<(u32, *const u8)> {
        self.qp_set.receive_queue.as_ref()?.slot(request)
    }

    /// Frees a slot that holds no message.
    #[cold]
    #[inline(never)]
    fn free_unused(&mut self, slot: u32, cq: &mut CompletionQueue) {
        self.free(slot, cq);
    }

    #[cold]
    #[inline(never)]
    fn on_violation(&mut self, id: QueuePairId, violation: &str, cq: &mut CompletionQueue) {
        self.qp_set.member(id).teardown.drops_frames = true;
        self.qp_set.fail(id, Failure::new(Cause::Protocol, violation), cq);
    }

    #[cold]
    fn on_bad_status(&mut self, id: QueuePairId, status: WorkStatus, cq: &mut CompletionQueue) {
        if status == WorkStatus::Flushed && self.qp_set.member(id).teardown.wants_cause() {
            // A flush is only a symptom. If no request has failed before, an event may give the
            // cause.
            self.read_events(cq);
        }
        let Member { qp, teardown, .. } = self.qp_set.member(id);
        if teardown.wants_cause() {
            let failure = completion_error::to_failure(&self.port, status, qp.has_heard);
            self.qp_set.fail(id, failure, cq);
        }
    }

    /// Fails the queue pair and returns `None`, if the card has refused a post.
    #[inline(always)]
    fn check_post<T>(
        &mut self,
        id: QueuePairId,
        posted: io::Result<T>,
        cq: &mut CompletionQueue,
    ) -> Option<T> {
        match posted {
            Ok(value) => return Some(value),
            Err(why) => self.on_refused_post(id, why, cq),
        }
        None
    }

    #[cold]
    #[inline(never)]
    fn on_refused_post(&mut self, id: QueuePairId, why: io::Error, cq: &mut CompletionQueue) {
        // mana refuses posts once it has handed out an error, which is then the real cause.
        let number = self.qp_set.member(id).qp.own.queue_pair;
        if let Some(status) = self.qp_set.completions.unread_error_of(number) {
            return self.on_bad_status(id, status, cq);
        }
        let detail = format!("{}: the card refused a work request: {why}", self.port);
        self.qp_set.fail(id, Failure::new(Cause::LocalFault, detail), cq);
    }

    /// Fails every queue pair, because the device or a queue that they share has failed.
    #[cold]
    #[inline(never)]
    fn fail_all(&mut self, what: &str, why: Option<io::Error>, cq: &mut CompletionQueue) {
        if self.fatal.is_some() {
            return;
        }
        // The descriptors of a device that has gone would stay readable for ever.
        self.unwatch();
        let why = why.map_or(String::new(), |why| format!(": {why}"));
        let detail = format!("{}: {what}{why}; see the kernel log", self.port);
        cq.push_back(Entry::Notice(detail.clone()));
        let failure = self.fatal.insert(Failure::new(Cause::LocalFault, detail)).clone();
        for id in self.qp_set.members.iter().map(|(id, _)| id as QueuePairId).collect::<Vec<_>>() {
            self.qp_set.fail(id, failure.clone(), cq);
            if self.qp_set.member(id).teardown.is_ending() {
                self.qp_set.give_up(id);
            }
        }
    }

    /// Destroys the queue pairs that have been given up, since no completion can name them now.
    #[cold]
    #[inline(never)]
    fn on_empty_queues(
        &mut self,
        error: Option<io::Error>,
        cq: &mut CompletionQueue,
    ) -> Option<QueuePairId> {
        if error.is_some() {
            self.fail_all("a completion queue failed", error, cq);
        }
        while let Some(&id) = self.qp_set.given_up.last() {
            self.qp_set.remove(id, cq);
        }
        None
    }

    fn read_events(&mut self, cq: &mut CompletionQueue) {
        while let Some(event) = events::next(&self.port.device) {
            self.on_event(event, cq);
        }
    }

    pub(super) fn on_event(&mut self, event: DeviceEvent, cq: &mut CompletionQueue) {
        match event {
            DeviceEvent::Stopped(queue_pair, cause, why) => {
                if let Some(id) = self.qp_set.find(queue_pair) {
                    self.qp_set.fail(id, Failure::new(cause, format!("{}: {why}", self.port)), cq);
                }
            }
            DeviceEvent::LastReceive(queue_pair) => self.qp_set.on_last_receive(queue_pair),
            DeviceEvent::Port(number, what) if number == self.port.number => {
                self.port_changed = true;
                cq.push_back(Entry::Notice(format!("{}: {what}", self.port)));
            }
            DeviceEvent::Fatal(why) => self.fail_all(why, None, cq),
            DeviceEvent::Other(kind) => {
                cq.push_back(Entry::Notice(format!("{}: event {kind}", self.port)));
            }
            DeviceEvent::Port(..) | DeviceEvent::Harmless => {}
        }
    }

    /// Hands up no further frame of a queue pair, and no `Ended` either.
    fn cut(&mut self, id: QueuePairId) {
        let teardown = &mut self.qp_set.member(id).teardown;
        (teardown.drops_frames, teardown.has_reported_end) = (true, true);
        if self.held.is_some_and(|(_, held)| held == id) {
            self.front = None;
        }
    }

    fn take_down(&mut self, id: QueuePairId, failure: &Failure) {
        self.qp_set.end(id, failure);
        if self.fatal.is_some() {
            self.qp_set.give_up(id);
        }
    }
}

impl Backend for Verbs {
    fn transport(&self) -> Transport {
        Transport::Verbs
    }

    fn offer(&mut self, peer: Peer, _: Option<&Neighbour>) -> Result<(QueuePairId, Terms)> {
        let from = self.usable_port()?.best_address();
        self.offer_between(peer, from, None)
    }

    fn accept(
        &mut self,
        peer: Peer,
        _: Option<&Neighbour>,
        offer: Terms,
    ) -> Result<(QueuePairId, Terms)> {
        let offer = QpInfo::from_terms(&offer)?;
        let address = offer.to.unwrap_or(self.usable_port()?.best_address());
        let (id, own) = self.add(peer, address, offer.credit_limit)?;
        self.connect(id, offer, false).inspect_err(|_| self.abandon(id))?;
        Ok((id, own.to_terms()))
    }

    fn confirm(&mut self, qp: QueuePairId, answer: Terms) -> Result<()> {
        // The peer counts the link as up, so it is too late for another transport.
        self.connect(qp, QpInfo::from_terms(&answer)?, true)
            .map_err(|error| Error::unavailable(Transport::Verbs, format!("{error}; {NO_PATH}")))
    }

    fn abandon(&mut self, qp: QueuePairId) {
        let member = self.qp_set.member(qp);
        if member.qp.agreed == member.qp.own {
            // The queue pair was never connected, so it has received nothing.
            return self.qp_set.remove(qp, &mut CompletionQueue::new());
        }
        self.cut(qp);
        self.take_down(qp, &Failure::new(Cause::LocalFault, "the link never came up"));
    }

    fn loopback(&mut self, peer: Peer) -> Option<Result<QueuePairId>> {
        if !self.port.device.has_atomics() || !self.port.holds_exports() {
            return None;
        }
        // A loopback carries only one-sided work, so the fewest credits will do.
        let address = self.usable_port().map(Port::best_address);
        let made = address.and_then(|address| self.add(peer, address, CreditLimit::LEAST));
        Some(made.and_then(|(id, own)| {
            self.connect(id, own, true).map(|()| id).inspect_err(|_| self.abandon(id))
        }))
    }

    fn info(&self, qp: QueuePairId) -> LinkInfo {
        let qp = &self.qp_set.members[qp as usize].qp;
        let (address, agreed) = (self.port.describe(&qp.own.address), &qp.agreed);
        let one_sided = agreed.address.holds_exports();
        LinkInfo {
            transport: Transport::Verbs,
            max_payload_bytes: MAX_PAYLOAD_BYTES,
            one_sided,
            atomics: agreed.atomics,
            shares_memory: false,
            denial_ends_link: true,
            greeting: 0,
            path: format!("{}, {address}, MTU {}", self.port, agreed.mtu_bytes),
            fallback: (!one_sided).then(|| EXPORTS_ELSEWHERE.into()),
        }
    }

    #[inline(always)]
    fn send(&mut self, id: QueuePairId, frame: &Frame<'_>, cq: &mut CompletionQueue) -> Posted {
        let posted = self.qp_set.member(id).qp.send(frame);
        self.check_post(id, posted, cq).unwrap_or(Posted::NoCredit)
    }

    #[inline(always)]
    fn progress(&mut self, _: &dyn Placement, cq: &mut CompletionQueue) -> Option<QueuePairId> {
        if self.qp_set.members.is_empty() {
            return None;
        }
        self.free_consumed(cq);
        let mut left = COMPLETIONS_PER_POLL;
        while self.front.is_none() {
            match self.qp_set.completions.poll() {
                Ok(true) if left > 0 => self.on_completion(cq),
                Ok(true) => return None,
                Ok(false) if self.qp_set.given_up.is_empty() => return None,
                empty => return self.on_empty_queues(empty.err(), cq),
            }
            left -= 1;
        }
        self.held.map(|(_, id)| id)
    }

    #[inline]
    fn peek(&self, _: QueuePairId) -> Option<Arrival> {
        self.front
    }

    #[inline]
    fn consume(&mut self, _: QueuePairId, _: usize) {
        self.front = None;
    }

    #[inline(always)]
    fn release(&mut self, id: QueuePairId, cq: &mut CompletionQueue) {
        self.free_consumed(cq);
        if self.front.is_none()
            && let Some(next) = self.qp_set.completions.front()
            && next.id() & RECEIVE != 0
            && self.qp_set.last_found == Some((next.queue_pair(), id))
        {
            self.on_completion(cq);
        }
    }

    fn burst_spins(&self) -> u32 {
        BURST_SPINS
    }

    fn is_unused(&self) -> bool {
        self.qp_set.members.is_empty()
    }

    fn has_more(&self) -> bool {
        self.front.is_some()
    }

    fn plan(&mut self, id: QueuePairId, memory: &Span, _: bool) -> Plan {
        // Without credit the key could not be sent, and the loan would have to be undone.
        let can_lend = self.qp_set.member(id).qp.can_send(Lane::Data, size_of::<Key>());
        if can_lend && self.registry.is_worth_lending(memory) { Plan::Read } else { Plan::Stream }
    }

    fn start(&mut self, id: QueuePairId, work: &Work, cq: &mut CompletionQueue) -> Started {
        let qp = &mut self.qp_set.member(id).qp;
        if !work.key.is_lent && !qp.agreed.address.holds_exports() {
            return Started::Indirect;
        }
        let started = qp.start(work, &self.registry);
        if matches!(started, Started::Posted(Posted::InFlight)) {
            let posted = qp.advance();
            self.check_post(id, posted, cq);
        }
        started
    }

    fn register(&mut self, memory: &Span) -> Result<Option<Arc<dyn Any + Send + Sync>>> {
        if !self.port.holds_exports() {
            // No link may ever take this port, so it pins the region only on first use.
            let area = self.registry.add_lazy(memory).inspect(|area| area.set_active(true));
            return Ok(area.map(|area| area as _));
        }
        Ok(Some(self.registry.add_registered(memory)?))
    }

    fn register_lazily(&mut self, memory: &Span) -> Option<Arc<dyn LazyRecord>> {
        Some(self.registry.add_lazy(memory)?)
    }

    fn expose(
        &mut self,
        key_id: KeyId,
        memory: &Span,
        access: Access,
        only: Option<QueuePairId>,
        cq: &mut CompletionQueue,
    ) -> Option<u32> {
        let Some(id) = only else {
            return self
                .port
                .holds_exports()
                .then(|| self.registry.export(key_id, memory, access))?;
        };
        let qp = &mut self.qp_set.member(id).qp;
        let key = qp.lend(key_id, memory, self.registry.for_window(memory)?)?;
        self.registry.loans.insert(key_id, id);
        let posted = qp.advance();
        self.check_post(id, posted, cq);
        Some(key)
    }

    fn conceal(&mut self, key_id: KeyId, cq: &mut CompletionQueue) -> Posted {
        let Some(id) = self.registry.conceal(key_id) else { return Posted::Done };
        let Some(Member { qp, teardown, .. }) = self.qp_set.members.get_mut(id as usize) else {
            return Posted::Done;
        };
        // A queue pair that is ending has been stopped, so nothing reaches its windows. One that
        // has no such loan has taken the number of one that is gone.
        if teardown.is_ending() || !qp.windows.revoke(key_id) {
            return Posted::Done;
        }
        let posted = qp.advance();
        self.check_post(id, posted, cq);
        Posted::InFlight
    }

    fn end(
        &mut self,
        id: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    ) {
        let member = self.qp_set.members.get_mut(id as usize);
        let Some(Member { teardown, .. }) = member.filter(|member| member.qp.peer == peer) else {
            return;
        };
        if how == Ending::Cut && !teardown.has_reported_end {
            self.cut(id);
            cq.push_back(Entry::Ended(peer));
        }
        // `Departed` needs no wait: the peer had every message acknowledged before it left.
        self.take_down(id, failure);
    }

    fn drained(&mut self, id: QueuePairId, cq: &mut CompletionQueue) -> bool {
        let drained = self.qp_set.member(id).qp.close();
        self.check_post(id, drained, cq).unwrap_or(false)
    }

    fn lingers(&self) -> bool {
        self.qp_set.lingers()
    }

    fn arm(&mut self, cq: &mut CompletionQueue) -> bool {
        if self.qp_set.members.is_empty() {
            return true;
        }
        self.free_consumed(cq);
        if self.front.is_some() {
            return false;
        }
        let idle = self.qp_set.completions.arm().unwrap_or_else(|why| {
            self.fail_all("a completion queue failed", Some(why), cq);
            true
        });
        idle && self.qp_set.given_up.is_empty()
    }

    fn ready(&mut self, key: u32, _: Readiness, cq: &mut CompletionQueue) {
        if key == CHANNEL {
            return self.qp_set.completions.acknowledge();
        }
        self.read_events(cq);
        if key == TIMER {
            self.qp_set.on_tick();
        }
    }
}

impl Drop for Verbs {
    fn drop(&mut self) {
        // Regions can keep the device, and so its descriptor, open for longer.
        self.unwatch();
    }
}
