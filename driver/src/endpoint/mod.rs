//! The endpoint: one owner's links, memory and completion queue.

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use rustc_hash::FxHashSet;

use crate::endpoint::pace::{Look, Pace};
use crate::link::host::{Host, LinkTable, Sleep, Waker};
use crate::link::one_sided::{self, OneSided};
use crate::link::peer::State;
use crate::link::{Links, ending_for};
use crate::memory::{Access, Backing, Key, KeySeed, MemoryKind, Region, Span};
use crate::os::poller::Poller;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{
    Action, Arrival, Backend, Ending, Frame, KIND_MESSAGE, Route, Work,
};
use crate::transport::AnyBackend;
use crate::types::{
    Address, Atomic, CONTROL_PAYLOAD_BYTES, Cause, Completion, Config, Error, ErrorKind, Event,
    Failure, Header, Lane, LinkInfo, Operation, Peer, Posted, Result, Secret, Token,
};

mod close;
mod courtesy;
mod pace;
mod shortcut;
mod streak;
mod waiting;

use courtesy::Courtesy;
use shortcut::Shortcut;

/// Cache lines in a row from one neighbour, after which all sources are polled again.
const MAX_STREAK: u64 = 512;

/// The answer to [`Endpoint::arm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "sleeping while the endpoint is busy loses a wakeup"]
pub enum Armed {
    /// The descriptor becomes readable as soon as there is something to do.
    Idle,
    /// There is something to do now: poll, then arm again.
    Busy,
}

/// One owner's links to its peers, over any mix of transports.
///
/// It can move between threads, and a process can hold many. Dropping it is [`Endpoint::close`]
/// with [`Config::close_timeout`] and the result ignored.
pub struct Endpoint {
    links: Links,
    one_sided: OneSided,
    pace: Pace,
    courtesy: Courtesy,
    /// The back end that is asked first, so that none starves another.
    turn: usize,
    /// How many more lines may take the shortcut before the other sources get their turn.
    streak: u64,
    /// Whether the last message that a poll found came through shared memory.
    heard_neighbour: bool,
    /// Whether the caller has polled since the slow sources were last served.
    polled: bool,
    poll_due: bool,
    simulated: bool,
    /// See [`Shortcut::leave_coarse_clock`].
    owner_reads_clock: bool,
    closed: bool,
    /// Peers whose links take nothing more, and have yet to drain.
    parting: FxHashSet<Peer>,
    /// Peers whose links had not drained at the deadline of closing.
    undrained: Vec<Peer>,
    loopback: Option<Peer>,
    spin: Duration,
    crowded: bool,
    close_timeout: Duration,
}

impl Endpoint {
    /// Opens the transports that `config` allows and starts to listen for peers that know `secret`.
    pub fn open(config: &Config, secret: &Secret) -> Result<Self> {
        let poller = Poller::new()?;
        let backends = crate::transport::open(config, &poller)?;
        let host = crate::connect::open(config, secret, poller, &backends)?;
        let mut key_seed = KeySeed::default();
        getrandom::fill(&mut key_seed).map_err(|why| Error::os("get random bytes", why))?;
        Ok(Self::assemble(config, host, backends, key_seed))
    }

    pub(crate) fn assemble(
        config: &Config,
        host: Box<dyn Host>,
        backends: Vec<AnyBackend>,
        key_seed: KeySeed,
    ) -> Self {
        let table = LinkTable { peers: Default::default(), backends, cq: Default::default() };
        Self {
            one_sided: OneSided::new(key_seed),
            pace: Pace::new(host.now()),
            courtesy: Courtesy::new(host.now()),
            turn: 0,
            streak: 0,
            heard_neighbour: false,
            polled: false,
            poll_due: false,
            simulated: host.is_virtual(),
            owner_reads_clock: false,
            closed: false,
            parting: FxHashSet::default(),
            undrained: Vec::new(),
            loopback: None,
            spin: config.spin,
            crowded: config.crowded,
            close_timeout: config.close_timeout,
            links: Links { table, host },
        }
    }

    /// Where peers reach this endpoint.
    pub fn address(&self) -> &Address {
        self.links.host.address()
    }

    /// The time on the clock that deadlines refer to, which is virtual in a simulation.
    pub fn now(&self) -> Instant {
        self.links.host.now()
    }

    /// The handle for the peer at `address`. The link is made when it is first used.
    pub fn add_peer(&mut self, address: &Address) -> Result<Peer> {
        if address.id == self.address().id {
            return Err(Error::invalid("an endpoint cannot be its own peer"));
        }
        Ok(self.links.table.peers.add(address))
    }

    /// Makes room for exactly this many more peers.
    pub fn reserve_peers(&mut self, more: usize) {
        self.links.table.peers.reserve(more);
    }

    /// The address of a peer, unless it has been removed.
    pub fn peer_address(&self, peer: Peer) -> Option<&Address> {
        self.links.table.peers.get(peer).map(|entry| &entry.address)
    }

    /// Starts making the link now, so that the peer's end is noticed even if nothing is sent.
    pub fn connect(&mut self, peer: Peer) -> Result<()> {
        self.links.route(peer, Operation::Connect).map(drop)
    }

    /// What the link to a peer can do, once it has come up and until its last message.
    pub fn link(&self, peer: Peer) -> Option<&LinkInfo> {
        self.links.table.peers.get(peer)?.info.as_deref()
    }

    /// A peer that is this endpoint itself, reached through its card, if it has one. Atomic
    /// updates through it are atomic with those of real peers.
    pub fn loopback(&mut self) -> Result<Option<Peer>> {
        if self.loopback.is_some() {
            return Ok(self.loopback);
        }
        let Links { table, host } = &mut self.links;
        let peer = table.peers.add(host.address());
        let made = table.backends.iter_mut().zip(0..).find_map(|(backend, index)| {
            Some(backend.loopback(peer)?.map(|link| Route { backend: index, link }))
        });
        match made.transpose() {
            Ok(Some(route)) => {
                table.link_up(peer, route, 0);
                self.loopback = Some(peer);
                Ok(self.loopback)
            }
            none => {
                table.peers.remove(peer);
                none.map(|_| None)
            }
        }
    }

    /// Fences a peer off for good. [`Event::Failed`] follows, after the messages that had
    /// arrived, unless the cause is [`Cause::Evicted`] or [`Cause::Protocol`].
    pub fn fence(&mut self, peer: Peer, failure: Failure) {
        // A peer that has gone already is reported as that, and not as this endpoint's fault.
        if failure.cause() == Cause::LocalFault && !self.simulated {
            self.links.poll_host(Sleep::No);
        }
        self.links.end(peer, ending_for(failure.cause()), failure);
    }

    /// Takes a step towards ending a link in good order; send nothing more on it. `true` once all
    /// that was sent is sure to arrive, and the link has ended. Until then, wait and call again.
    pub fn part(&mut self, peer: Peer) -> bool {
        if let Some(route) = self.links.route_if_up(peer) {
            let LinkTable { backends, cq, .. } = &mut self.links.table;
            let backend = &mut backends[usize::from(route.backend)];
            // What the peer asks for later can no longer be answered, and fails with the link.
            if self.one_sided.software.owes(peer) && !self.parting.contains(&peer) {
                return false;
            }
            if !backend.drained(route.link, cq) {
                self.parting.insert(peer);
                return false;
            }
        }
        self.parting.remove(&peer);
        let failure = Failure::new(Cause::Departed, "this endpoint closed the link");
        self.links.end(peer, Ending::Cut, failure);
        true
    }

    /// Frees all that is kept about a peer, cutting its link if it still has one. Work in flight
    /// gets its completions, but no [`Event::Failed`] follows.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.links.end(peer, Ending::Cut, Failure::new(Cause::Evicted, "the caller removed it"));
        if let Some(failure) = self.links.ended(peer) {
            self.one_sided.link_ended(peer, &failure, &mut self.links.table.cq);
        }
        self.parting.remove(&peer);
        self.links.table.peers.remove(peer);
    }

    /// Makes no link with a peer that has been removed, until [`Endpoint::lift_bars`].
    #[doc(hidden)]
    pub fn bar(&mut self, address: &Address) {
        self.links.table.peers.barred.insert(address.id);
    }

    #[doc(hidden)]
    pub fn lift_bars(&mut self) {
        self.links.table.peers.barred = Default::default();
    }

    /// Posts a message made of `parts`, which are free again when this returns.
    ///
    /// With a `token`, [`Posted::InFlight`] is followed by a completion once the message is on the
    /// wire. Without one, only the link's end would be reported.
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: Peer,
        lane: Lane,
        header: Header,
        parts: &[&[u8]],
        token: Option<Token>,
    ) -> Result<Posted> {
        self.count_call();
        let LinkTable { peers, backends, cq } = &mut self.links.table;
        let Some((route, limit)) = peers.get(peer).and_then(|entry| match entry.state {
            State::Up(route) => Some((route, entry.max_payload_bytes as usize)),
            _ => None,
        }) else {
            return self.links.route(peer, Operation::Send).map(|_| Posted::NoCredit);
        };
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()));
        let limit = if lane == Lane::Control { CONTROL_PAYLOAD_BYTES } else { limit };
        if len > limit {
            return Err(too_long(peer, len, limit));
        }
        let frame = Frame { kind: KIND_MESSAGE, lane, header, parts, len, token };
        Ok(match &mut backends[usize::from(route.backend)] {
            AnyBackend::Shm(shm) => shm.send(route.link, &frame, cq),
            // A copy, so that the other arm's frame can stay in registers.
            AnyBackend::Other(other) => other.send(route.link, &Frame { ..frame }, cq),
        })
    }

    /// Allocates zeroed memory and registers it with every device, once.
    pub fn allocate(&mut self, len: usize, kind: MemoryKind) -> Result<Region> {
        one_sided::allocate(&mut self.links.table, len, kind)
    }

    /// Registers the caller's own memory with every device, once.
    ///
    /// # Safety
    /// The bytes must be initialised, and stay allocated until the region and all that is made
    /// from it are gone. Whenever one of those is used, they must not be used in any other way.
    pub unsafe fn register(&mut self, start: *mut u8, len: usize) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { one_sided::register(&mut self.links.table, start, len, Backing::Foreign) }
    }

    /// Opens memory to every peer that is given the key, until [`Endpoint::revoke`]. An endpoint
    /// can have 65,536 keys at a time.
    pub fn export(&mut self, memory: Span, access: Access) -> Result<Key> {
        self.one_sided.export(&mut self.links, memory, access, None)
    }

    /// Opens memory for one connected peer to read. This is cheaper than [`Endpoint::export`], but
    /// a card may go on honouring the key for as long as the memory's region lives: revoke it only
    /// once the peer has said that it is done, or has been fenced off.
    pub fn lend(&mut self, peer: Peer, memory: Span) -> Result<Key> {
        self.one_sided.export(&mut self.links, memory, Access::Read, Some(peer))
    }

    /// Withdraws a key. Once this is done, no peer can change the memory, and using the key gives
    /// an error; through a card, that error also ends the user's link.
    ///
    /// It stays in flight while a peer on this host is in the middle of a write, so a peer that is
    /// stopped just there delays it until it resumes or dies.
    pub fn revoke(&mut self, key: &Key, token: Token) -> Result<Posted> {
        self.one_sided.revoke(&mut self.links.table, key.id, token)
    }

    /// Fills `into` from the peer's memory at `offset`. After an error its contents are undefined.
    /// One-sided work is not ordered with other work: wait for what must come first.
    pub fn read(
        &mut self,
        peer: Peer,
        key: &Key,
        offset: u64,
        into: &Span,
        token: Token,
    ) -> Result<Posted> {
        self.start(peer, Work { action: Action::Read(into.clone()), key: *key, offset, token })
    }

    /// Copies `from` to the peer's memory at `offset`. A peer that receives a message sent after
    /// the write has completed sees the bytes.
    pub fn write(
        &mut self,
        peer: Peer,
        key: &Key,
        offset: u64,
        from: &Span,
        token: Token,
    ) -> Result<Posted> {
        self.start(peer, Work { action: Action::Write(from.clone()), key: *key, offset, token })
    }

    /// Has the peer's card update a word, where [`LinkInfo::atomics`] and [`Key::is_on_card`] allow.
    /// It is never [`Posted::Done`] at once: the completion carries the earlier value.
    pub fn atomic(
        &mut self,
        peer: Peer,
        key: &Key,
        offset: u64,
        update: Atomic,
        token: Token,
    ) -> Result<Posted> {
        self.start(peer, Work { action: Action::Atomic(update), key: *key, offset, token })
    }

    /// Gives up a read or a write that waits for the peer's software. Its completion comes with
    /// the next poll and says [`ErrorKind::Cancelled`]. Part or all of a write may still arrive.
    ///
    /// Work that a card or a copy between processes carries needs no call from the peer, and goes
    /// on to its usual end.
    pub fn cancel(&mut self, peer: Peer, token: Token) {
        self.one_sided.software.cancel(peer, token, &mut self.links.table.cq);
    }

    /// Offers a peer the writable export of a whole [`MemoryKind::Shareable`] region, for
    /// [`Endpoint::map`]. `false` if the link is not shared memory or the export is of another
    /// kind. A mapping outlasts the key's revocation, so that region never comes back.
    pub fn share(&mut self, peer: Peer, key: &Key) -> Result<bool> {
        self.one_sided.share(&mut self.links, peer, key)
    }

    /// Maps what the peer has offered with [`Endpoint::share`], if it has. It can be taken once,
    /// and only until the peer offers other memory.
    pub fn map(&mut self, peer: Peer, key: &Key) -> Result<Option<Span>> {
        self.one_sided.map(&mut self.links, peer, key)
    }

    /// The next event, if there is one. Never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Event<'_>> {
        self.count_call();
        // SAFETY: an event is returned at once, and borrows `self`.
        let event = unsafe { self.step() };
        if event.is_none() && self.simulated {
            self.links.poll_host(Sleep::No);
            return self.step_once();
        }
        event
    }

    /// The short ways of the messaging layer, which no promise of compatibility covers.
    #[doc(hidden)]
    #[inline(always)]
    pub fn shortcut(&mut self) -> Shortcut<'_> {
        Shortcut(self)
    }

    /// Whether a caller that has had no need to poll should, to hear what has happened meanwhile.
    #[doc(hidden)]
    #[inline]
    pub fn is_poll_due(&mut self) -> bool {
        self.count_call();
        self.poll_due
    }

    /// Whether a poll is likely to find an event without a system call.
    #[doc(hidden)]
    #[inline]
    pub fn has_more(&self) -> bool {
        let LinkTable { backends, cq, .. } = &self.links.table;
        let has_more =
            |backend: &AnyBackend| matches!(backend, AnyBackend::Other(it) if it.has_more());
        !cq.is_empty() || backends.get(self.turn).is_some_and(has_more)
    }

    /// The next event: spins briefly for it, then sleeps. `None` once the deadline has passed.
    #[inline]
    pub fn wait(&mut self, deadline: Option<Instant>) -> Option<Event<'_>> {
        waiting::wait(self, deadline)
    }

    /// Prepares for a sleep on [`Endpoint::descriptor`] in the caller's own event loop. Any other
    /// call on the endpoint undoes it, so arm last.
    pub fn arm(&mut self) -> Armed {
        // This also empties the descriptor, so that an edge-triggered loop sees its next edge.
        self.links.poll_host(Sleep::No);
        if waiting::arm(self) { Armed::Idle } else { Armed::Busy }
    }

    /// A descriptor that any event loop can poll for reading. A simulated endpoint has none.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.links.host.descriptor()
    }

    /// Sets or clears the one time at which [`Event::Alarm`] is due.
    pub fn set_alarm(&mut self, at: Option<Instant>) {
        self.links.host.set_alarm(at);
    }

    /// Changes [`Config::crowded`].
    pub fn set_crowded(&mut self, crowded: bool) {
        self.crowded = crowded;
        if let Some(AnyBackend::Shm(shm)) = self.links.table.backends.first_mut() {
            shm.set_crowded(crowded);
        }
    }

    /// A handle with which another thread ends this endpoint's wait.
    pub fn waker(&self) -> Waker {
        self.links.host.waker()
    }

    /// Waits until every message that was posted is sure to arrive, tells the peers that this is
    /// an orderly departure, and revokes all keys. What comes in meanwhile is dropped.
    ///
    /// An error names what the deadline cut short, or work in flight that failed.
    pub fn close(mut self, deadline: Option<Instant>) -> Result<()> {
        self.shut_down(deadline)
    }

    /// As [`Endpoint::close`], for an owner that cannot move the endpoint. Afterwards every link
    /// has ended, and a second call does nothing.
    #[doc(hidden)]
    pub fn shut_down(&mut self, deadline: Option<Instant>) -> Result<()> {
        if self.closed { Ok(()) } else { close::run(self, deadline) }
    }

    /// Whether [`Endpoint::shut_down`] has been called.
    #[doc(hidden)]
    pub fn is_shut_down(&self) -> bool {
        self.closed
    }

    /// After [`Endpoint::shut_down`], the peers that its deadline has cut off. Messages that were
    /// posted to them may be lost.
    #[doc(hidden)]
    pub fn undrained(&self) -> &[Peer] {
        &self.undrained
    }

    /// After [`Endpoint::shut_down`], whether no peer or device can write to any memory.
    #[doc(hidden)]
    pub fn is_released(&self) -> bool {
        close::is_released(self)
    }

    /// After [`Endpoint::shut_down`], waits until no peer or device can write to any memory.
    #[doc(hidden)]
    pub fn await_release(&mut self, deadline: Option<Instant>) {
        close::await_release(self, deadline);
    }

    /// Whether a key's revocation has yet to end, or to begin.
    #[doc(hidden)]
    pub fn is_exported(&self, key: &Key) -> bool {
        self.one_sided.exports.contains(key.id)
    }

    fn start(&mut self, peer: Peer, work: Work) -> Result<Posted> {
        self.count_call();
        self.one_sided.start(&mut self.links, peer, work)
    }

    /// Counts a call of the owner's, who may have been away for any time.
    #[inline]
    fn count_call(&mut self) {
        self.note_absence();
        self.count_spin();
    }

    #[inline(always)]
    fn note_absence(&mut self) {
        if !self.owner_reads_clock {
            self.read_coarse_clock();
        }
    }

    #[inline(always)]
    fn read_coarse_clock(&mut self) {
        if self.simulated {
            self.pace.read_virtual_clock(self.links.host.now());
        } else {
            self.pace.read_coarse_clock();
        }
    }

    /// Counts a call that follows another at once.
    #[inline]
    fn count_spin(&mut self) {
        if self.pace.tick() {
            self.look_at_clock();
        }
    }

    #[cold]
    fn look_at_clock(&mut self) -> Instant {
        let now = self.now();
        let look = self.pace.look(now, self.links.host.is_busy() || self.simulated);
        if look != Look::NotDue {
            self.links.poll_host(Sleep::No);
            // A caller that polls anyway would only be made to take messages before it wants them.
            let polled = std::mem::take(&mut self.polled) && look != Look::Overdue;
            self.poll_due = !polled || !self.links.table.cq.is_empty();
        }
        now
    }

    #[inline]
    fn step_once(&mut self) -> Option<Event<'_>> {
        // SAFETY: the event borrows `self`.
        unsafe { self.step() }
    }

    /// One round over all sources. The lifetime is free because the borrow checker does not let a
    /// loop return a borrow from one round and go on after another.
    ///
    /// # Safety
    /// The endpoint is neither used nor dropped while the event lives.
    #[inline]
    unsafe fn step<'a>(&mut self) -> Option<Event<'a>> {
        (self.streak, self.polled, self.poll_due) = (MAX_STREAK, true, false);
        if !self.links.table.cq.is_empty()
            && let Some(event) = self.next_report()
        {
            return Some(event);
        }
        if self.one_sided.software.is_busy() {
            self.one_sided.software.pump(&mut self.links.table, &self.one_sided.exports);
        }
        for _ in 0..self.links.table.backends.len() {
            let LinkTable { backends, cq, .. } = &mut self.links.table;
            self.turn = if self.turn + 1 >= backends.len() { 0 } else { self.turn + 1 };
            let Some(arrival) = backends[self.turn].receive(&self.one_sided, cq) else {
                continue;
            };
            if arrival.kind != KIND_MESSAGE {
                return self.serve(&arrival);
            }
            self.heard_neighbour = matches!(backends[self.turn], AnyBackend::Shm(_));
            // SAFETY: the kind has been checked, and the caller leaves the back end alone.
            return Some(Event::Message(unsafe { arrival.message() }));
        }
        if self.links.table.cq.is_empty() { None } else { self.next_report() }
    }

    fn serve(&mut self, arrival: &Arrival) -> Option<Event<'static>> {
        let OneSided { software, exports, .. } = &mut self.one_sided;
        match software.handle(arrival, exports, &mut self.links.table.cq) {
            Ok(()) => software.pump(&mut self.links.table, exports),
            Err(why) => self.fence(arrival.peer, Failure::new(Cause::Protocol, why)),
        }
        self.next_report()
    }

    fn next_report(&mut self) -> Option<Event<'static>> {
        loop {
            let report = self.links.table.cq.pop_front()?;
            if let Some(event) = self.digest(report) {
                return Some(event);
            }
        }
    }

    fn digest(&mut self, report: Entry) -> Option<Event<'static>> {
        let completed = |token, outcome| Event::Completed(Completion { token, outcome });
        match report {
            Entry::Connected(peer) => {
                let known = self.links.table.peers.get(peer).is_some();
                (known && Some(peer) != self.loopback).then_some(Event::Connected(peer))
            }
            Entry::Credit(peer) => {
                self.one_sided.software.stir(peer);
                self.links.route_if_up(peer).map(|_| Event::Credit(peer))
            }
            Entry::Finished(token, outcome) => Some(completed(token, outcome)),
            Entry::Broken(peer, failure) => {
                self.links.broken(peer, failure);
                None
            }
            Entry::Ended(peer) => {
                let failure = self.links.ended(peer)?;
                self.one_sided.link_ended(peer, &failure, &mut self.links.table.cq);
                Some(Event::Failed(peer, failure))
            }
            Entry::Concealed(id) => Some(completed(self.one_sided.concealed(id)?, Ok(0))),
            Entry::Shared(peer, id, file) => {
                self.one_sided.keep_passed(peer, id, file);
                None
            }
            Entry::Notice(notice) => Some(Event::Notice(notice)),
            Entry::Alarm => Some(Event::Alarm),
            Entry::Woken => Some(Event::Woken),
        }
    }
}

#[cold]
fn too_long(peer: Peer, len: usize, limit: usize) -> Error {
    let why = format!("a payload of {len} bytes is above the {limit} that this link and lane take");
    Error::on(peer, Operation::Send, ErrorKind::Limit(why))
}

impl std::fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Endpoint").field(self.address()).finish()
    }
}

impl Drop for Endpoint {
    fn drop(&mut self) {
        if !self.closed {
            let deadline = self.now().checked_add(self.close_timeout);
            if let Err(error) = close::run(self, deadline) {
                crate::log!(warn, %error, "the endpoint was dropped and did not close cleanly");
            }
        }
        close::leak_what_is_in_use(self);
    }
}

static_assertions::assert_impl_all!(Endpoint: Send);
