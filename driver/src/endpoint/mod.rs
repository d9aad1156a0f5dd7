//! The endpoint: the driver's public calls.
//!
//! A message goes down through [`Endpoint::send`], and comes up through `progress`.

pub(crate) mod burst;
mod close;
mod poll_timer;
mod progress;
pub(crate) mod survey;
mod wait;

use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use self::burst::Burst;
use self::close::Closer;
use self::progress::Progress;
use self::wait::Waiter;
use crate::link::Links;
use crate::link::host::{Host, LinkTable, Sleep, Waker};
use crate::link::one_sided::{self, OneSided};
use crate::memory::{Access, Backing, Key, KeySeed, LazyRegistration, MemoryKind, Region, Span};
use crate::os::cpu::TINY_BYTES;
use crate::os::poller::Poller;
use crate::queue::queue_pair::{Action, Ending, Frame, KIND_MESSAGE, Plan, Work};
use crate::transport::{AnyBackend, Opened};
use crate::types::{
    Address, Atomic, CONTROL_PAYLOAD_BYTES, Cause, Config, Error, ErrorKind, Event, Failure,
    Header, Lane, LinkInfo, Operation, Peer, Posted, Result, Secret, Token,
};

/// Every link takes a payload of this size.
const MIN_PAYLOAD_LIMIT_BYTES: usize = 1 << 10;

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
    progress: Progress,
    waiter: Waiter,
    closer: Closer,
    close_timeout: Duration,
}

impl Endpoint {
    /// Opens the transports that `config` allows and starts to listen for peers that know `secret`.
    pub fn open(config: &Config, secret: &Secret) -> Result<Self> {
        let poller = Poller::new()?;
        let Opened { backends, broken } = crate::transport::open(config, &poller)?;
        let host = crate::connect::open(config, secret, poller, &backends, broken)?;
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
        let waiter = Waiter::new(config.spin, host.now());
        let links = Links::new(host, backends);
        let progress = Progress::new(links, OneSided::new(key_seed), config.crowded);
        Self { progress, waiter, closer: Closer::default(), close_timeout: config.close_timeout }
    }

    /// Where peers reach this endpoint.
    pub fn address(&self) -> &Address {
        self.progress.links.host.address()
    }

    /// The time on the clock that deadlines refer to, which is virtual in a simulation.
    pub fn now(&self) -> Instant {
        self.progress.links.host.now()
    }

    /// The handle for the peer at `address`. The link is made when it is first used.
    pub fn add_peer(&mut self, address: &Address) -> Result<Peer> {
        if address.id == self.address().id {
            return Err(Error::invalid("an endpoint cannot be its own peer"));
        }
        Ok(self.progress.links.table.peers.add(address))
    }

    /// Makes room for exactly this many more peers.
    pub fn reserve_peers(&mut self, more: usize) {
        self.progress.links.table.peers.reserve(more);
    }

    /// The address of a peer, unless it has been removed.
    pub fn peer_address(&self, peer: Peer) -> Option<&Address> {
        self.progress.links.table.peers.get(peer).map(|entry| &entry.address)
    }

    /// Starts making the link now, so that the peer's end is noticed even if nothing is sent.
    pub fn connect(&mut self, peer: Peer) -> Result<()> {
        self.progress.links.route(peer, Operation::Connect).map(drop)
    }

    /// What the link to a peer can do, once it has come up and until its last message.
    pub fn link(&self, peer: Peer) -> Option<&LinkInfo> {
        self.progress.links.table.peers.get(peer)?.info.as_deref()
    }

    /// A peer that is this endpoint itself, reached through its card, if it has one with atomics.
    /// Atomic updates through it are atomic with those of real peers.
    pub fn loopback(&mut self) -> Result<Option<Peer>> {
        self.progress.links.loopback()
    }

    /// Fences a peer off for good. [`Event::Failed`] follows, after the messages that had
    /// arrived, unless the cause is [`Cause::Evicted`] or [`Cause::Protocol`].
    pub fn fence(&mut self, peer: Peer, failure: Failure) {
        self.progress.links.fence(peer, failure);
    }

    /// Takes a step towards ending a link in good order; send nothing more on it. `true` once all
    /// that was sent is sure to arrive, and the link has ended. Until then, wait and call again.
    pub fn part(&mut self, peer: Peer) -> bool {
        self.closer.part(&mut self.progress, peer)
    }

    /// Frees all that is kept about a peer, cutting its link if it still has one. Work in flight
    /// gets its completions, but no [`Event::Failed`] follows.
    pub fn remove_peer(&mut self, peer: Peer) {
        self.progress.links.end(
            peer,
            Ending::Cut,
            Failure::new(Cause::Evicted, "the caller removed it"),
        );
        if let Some(failure) = self.progress.links.ended(peer) {
            self.progress.one_sided.link_ended(peer, &failure, &mut self.progress.links.table.cq);
        }
        self.closer.forget(peer);
        self.progress.links.table.peers.remove(peer);
    }

    /// Refuses any link with the endpoint at `address`, until [`Endpoint::lift_bars`]. Use this to
    /// keep a fenced peer out after [`Endpoint::remove_peer`] has forgotten it.
    pub fn bar(&mut self, address: &Address) {
        self.progress.links.table.peers.bar(address.id);
    }

    /// Undoes every call of [`Endpoint::bar`].
    pub fn lift_bars(&mut self) {
        self.progress.links.table.peers.lift_bars();
    }

    /// Posts a message made of `parts`, which are free again when this returns.
    ///
    /// With a `token`, [`Posted::InFlight`] is followed by a completion once the message is on the
    /// wire. Without a token, only the end of the link would be reported.
    #[inline(always)]
    pub fn send(
        &mut self,
        peer: Peer,
        lane: Lane,
        header: Header,
        parts: &[&[u8]],
        token: Option<Token>,
    ) -> Result<Posted> {
        let &[payload] = parts else { return self.send_parts(peer, lane, header, parts, token) };
        if payload.len() <= TINY_BYTES
            && self.progress.is_timer_taken_over()
            && let Some(route) = self.progress.links.table.peers.route(peer)
            && let LinkTable { backends, cq, .. } = &mut self.progress.links.table
            && let Some(backend) = backends.get_mut(usize::from(route.backend))
            && let Some(posted) = backend.try_send(route.qp, (lane, header), payload, token, cq)
        {
            return Ok(posted);
        }
        // A fresh array, so that the branch above can keep the header in registers.
        self.send_one_part(peer, lane, [header[0], header[1], header[2]], payload, token)
    }

    #[cold]
    #[inline(never)]
    fn send_one_part(
        &mut self,
        peer: Peer,
        lane: Lane,
        header: Header,
        payload: &[u8],
        token: Option<Token>,
    ) -> Result<Posted> {
        let (parts, len) = (&[payload], payload.len());
        self.post(peer, &Frame { kind: KIND_MESSAGE, lane, header, parts, len, token })
    }

    #[inline(never)]
    fn send_parts(
        &mut self,
        peer: Peer,
        lane: Lane,
        header: Header,
        parts: &[&[u8]],
        token: Option<Token>,
    ) -> Result<Posted> {
        let len = parts.iter().fold(0, |len: usize, part| len.saturating_add(part.len()));
        self.post(peer, &Frame { kind: KIND_MESSAGE, lane, header, parts, len, token })
    }

    /// Checks a message and gives it to the peer's queue pair. The first post starts the link.
    #[inline(always)]
    fn post(&mut self, peer: Peer, frame: &Frame<'_>) -> Result<Posted> {
        self.progress.count_post();
        let LinkTable { peers, backends, cq } = &mut self.progress.links.table;
        let Some((route, limit)) = peers.route_and_limit(peer) else {
            return self.progress.links.route(peer, Operation::Send).map(|_| Posted::NoCredit);
        };
        let limit = if frame.lane == Lane::Control { CONTROL_PAYLOAD_BYTES } else { limit };
        if frame.len > limit {
            return Err(too_long(peer, frame.len, limit));
        }
        Ok(backends[usize::from(route.backend)].send(route.qp, frame, cq))
    }

    /// Chooses the faster way to move `memory` to a peer. Either way works on any link, and the
    /// answer may change from call to call.
    ///
    /// `is_blocking` says that the caller will keep polling until the transfer ends. A stream
    /// advances only while the sender polls, whereas a read can often go on while it computes.
    pub fn plan(&mut self, peer: Peer, memory: &Span, is_blocking: bool) -> Plan {
        let LinkTable { peers, backends, .. } = &mut self.progress.links.table;
        let Some(route) = peers.route(peer) else { return Plan::Read };
        backends[usize::from(route.backend)].plan(route.qp, memory, is_blocking)
    }

    /// The best payload size for the messages that stream `len` bytes to a peer. It is never zero,
    /// and never above [`LinkInfo::max_payload_bytes`].
    pub fn chunk_bytes(&self, peer: Peer, len: usize) -> usize {
        let LinkTable { peers, backends, .. } = &self.progress.links.table;
        peers.route_and_limit(peer).map_or(MIN_PAYLOAD_LIMIT_BYTES, |(route, limit)| {
            backends[usize::from(route.backend)].chunk_bytes(len).min(limit)
        })
    }

    /// Allocates zeroed memory and registers it with every device, once.
    pub fn allocate(&mut self, len: usize, kind: MemoryKind) -> Result<Region> {
        one_sided::allocate(&mut self.progress.links.table, len, kind)
    }

    /// Registers the caller's own memory with every device, once.
    ///
    /// # Safety
    /// The bytes must be initialised, and stay allocated until the region and all that is made
    /// from it are gone. Whenever one of those is used, they must not be used in any other way.
    pub unsafe fn register(&mut self, start: *mut u8, len: usize) -> Result<Region> {
        // SAFETY: the caller's promise.
        unsafe { one_sided::register(&mut self.progress.links.table, start, len, Backing::Foreign) }
    }

    /// Lets a card register the caller's memory when it first moves much of it, and keep that
    /// registration until the result is dropped. The memory stays the caller's, and may overlap
    /// other registered memory. If a card refuses, the bytes are copied as they would have been.
    ///
    /// The result has no effect until [`LazyRegistration::activate`]. It is `None` if there is
    /// nothing to gain, as on an endpoint without a card.
    pub fn register_lazily(&mut self, memory: *const [u8]) -> Option<LazyRegistration> {
        one_sided::register_lazily(&mut self.progress.links.table, memory)
    }

    /// Opens memory to every peer that is given the key, until [`Endpoint::revoke`]. An endpoint
    /// can have 65,536 keys at a time.
    pub fn export(&mut self, memory: Span, access: Access) -> Result<Key> {
        self.progress.one_sided.export(&mut self.progress.links, memory, access, None)
    }

    /// Opens memory for one connected peer to read, until [`Endpoint::revoke`]. Inside a region,
    /// this is cheaper than [`Endpoint::export`].
    ///
    /// A card opens the memory in order with the link's messages, so the peer must wait for a
    /// message that is sent after this call, such as the one that carries the key. If the card
    /// has no memory window for it, [`Key::is_on_card`] is false, and this endpoint must poll.
    pub fn lend(&mut self, peer: Peer, memory: Span) -> Result<Key> {
        self.progress.one_sided.export(&mut self.progress.links, memory, Access::Read, Some(peer))
    }

    /// Withdraws a key. Once this is done, no peer can change the memory, and using the key gives
    /// an error; through a card, that error also ends the user's link.
    ///
    /// It stays in flight until a card has closed lent memory, and while a peer on this host is in
    /// the middle of a write. A peer that is stopped just there delays it until it resumes or dies.
    pub fn revoke(&mut self, key: &Key, token: Token) -> Result<Posted> {
        self.progress.one_sided.revoke(&mut self.progress.links.table, key.id, token)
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

    /// Has the peer's card update a word, where [`LinkInfo::atomics`] and [`Key::is_on_card`]
    /// allow. It is never [`Posted::Done`] at once: the completion carries the earlier value.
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
        self.progress.one_sided.software.cancel(peer, token, &mut self.progress.links.table.cq);
    }

    /// Offers a peer the writable export of a whole [`MemoryKind::Shareable`] region, for
    /// [`Endpoint::map`]. `false` if the link is not shared memory or the export is of another
    /// kind. A mapping outlasts the key's revocation, so that region never comes back.
    pub fn share(&mut self, peer: Peer, key: &Key) -> Result<bool> {
        self.progress.one_sided.share(&mut self.progress.links, peer, key)
    }

    /// Maps what the peer has offered with [`Endpoint::share`], if it has. It can be taken once,
    /// and only until the peer offers other memory.
    pub fn map(&mut self, peer: Peer, key: &Key) -> Result<Option<Span>> {
        self.progress.one_sided.map(&mut self.progress.links, peer, key)
    }

    /// The next event, if there is one. Never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Event<'_>> {
        self.progress.poll()
    }

    /// The next event: spins briefly for it, then sleeps. `None` once the deadline has passed.
    #[inline]
    pub fn wait(&mut self, deadline: Option<Instant>) -> Option<Event<'_>> {
        self.waiter.wait(&mut self.progress, deadline)
    }

    /// Starts to read a run of messages from one peer, which is cheaper than a poll for each.
    ///
    /// `from` names the peer, and `None` picks the likeliest. This never blocks, but it may spin
    /// for a few microseconds until the first message arrives.
    ///
    /// A burst does not replace [`Endpoint::poll`]. Whenever the result is `None` or yields no
    /// message, poll or wait: another event may have to come first, or another peer is due its
    /// turn.
    #[inline(always)]
    pub fn burst(&mut self, from: Option<Peer>) -> Option<Burst<'_>> {
        self.progress.burst(from)
    }

    /// Whether a poll is likely to find an event without a system call.
    #[inline]
    pub fn has_more(&self) -> bool {
        self.progress.has_more()
    }

    /// Makes the owner responsible for noticing that time has passed.
    ///
    /// By default, every post and poll reads a coarse clock. After a pause, that makes the endpoint
    /// serve its slow sources: deaths, new connections and timers. An owner that makes several
    /// calls here in each call of its own can do with fewer readings.
    ///
    /// From now on, posts do not serve the slow sources, and polls and waits do not read the coarse
    /// clock. The owner calls [`Endpoint::is_poll_due`] once in each of its own calls, or
    /// [`Endpoint::read_clock`] if that call may poll or wait.
    pub fn take_over_poll_timer(&mut self) {
        self.progress.take_over_timer();
    }

    /// As [`Endpoint::is_poll_due`], but always reads the coarse clock.
    ///
    /// The next `is_poll_due` does not read the clock again. So a receive can read it while it
    /// waits anyway, and the send of the reply pays nothing.
    #[inline(always)]
    pub fn read_clock(&mut self) -> bool {
        self.progress.read_clock()
    }

    /// Counts one call of the owner, serves the slow sources if they are due, and says whether the
    /// owner should poll. The answer stays `true` until the next poll or wait.
    ///
    /// This reads the coarse clock unless the call before it did.
    #[inline(always)]
    pub fn is_poll_due(&mut self) -> bool {
        self.progress.is_poll_due()
    }

    /// Prepares for a sleep on [`Endpoint::descriptor`] in the caller's own event loop. Any other
    /// call on the endpoint undoes it, so arm last.
    pub fn arm(&mut self) -> Armed {
        // This also empties the descriptor, so that an edge-triggered loop sees its next edge.
        self.progress.links.poll_host(Sleep::No);
        if self.progress.arm() { Armed::Idle } else { Armed::Busy }
    }

    /// A descriptor that any event loop can poll for reading. A simulated endpoint has none.
    pub fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.progress.links.host.descriptor()
    }

    /// Sets or clears the one time at which [`Event::Alarm`] is due.
    pub fn set_alarm(&mut self, at: Option<Instant>) {
        self.progress.links.host.set_alarm(at);
    }

    /// Changes [`Config::crowded`].
    pub fn set_crowded(&mut self, crowded: bool) {
        self.progress.set_crowded(crowded);
    }

    /// A handle with which another thread ends this endpoint's wait.
    pub fn waker(&self) -> Waker {
        self.progress.links.host.waker()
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
    pub fn shut_down(&mut self, deadline: Option<Instant>) -> Result<()> {
        self.closer.close(&mut self.progress, deadline)
    }

    /// Starts or continues to close the endpoint without blocking, for an owner with its own event
    /// loop. `None` means that every link has drained, so [`Endpoint::shut_down`] will not wait for
    /// a live peer.
    ///
    /// Otherwise the endpoint has been armed. Call this again after the wakeup, and take no events
    /// in between. `first_error` gets the first bad completion.
    pub fn try_drain(&mut self, first_error: &mut Option<Error>) -> Option<Armed> {
        let now = self.now();
        let mut open = self.closer.drain(&mut self.progress, Some(now), first_error);
        let armed = self.arm();
        // Arming can finish the draining of a link.
        open.retain(|&peer| !self.part(peer));
        (!open.is_empty()).then_some(if self.progress.has_entries() { Armed::Busy } else { armed })
    }

    /// Whether [`Endpoint::shut_down`] has been called.
    pub fn is_shut_down(&self) -> bool {
        self.closer.is_closed()
    }

    /// The peers whose links had not drained at the deadline of [`Endpoint::shut_down`]. Messages
    /// that were posted to them may be lost.
    pub fn undrained(&self) -> &[Peer] {
        self.closer.undrained()
    }

    /// After [`Endpoint::shut_down`], whether no peer or device can write to any memory. This is
    /// `false` only if the deadline cut the shutdown short.
    pub fn is_released(&self) -> bool {
        close::is_released(&self.progress)
    }

    /// After [`Endpoint::shut_down`], waits until [`Endpoint::is_released`] or the deadline.
    pub fn await_release(&mut self, deadline: Option<Instant>) {
        close::await_release(&mut self.progress, deadline);
    }

    /// Whether a key of this endpoint is still valid, or its revocation is still in flight.
    pub fn is_exported(&self, key: &Key) -> bool {
        self.progress.one_sided.exports.contains(key.id)
    }

    fn start(&mut self, peer: Peer, work: Work) -> Result<Posted> {
        self.progress.count_post();
        self.progress.one_sided.start(&mut self.progress.links, peer, work)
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
        let deadline = self.now().checked_add(self.close_timeout);
        if let Err(error) = self.shut_down(deadline) {
            crate::log!(warn, %error, "the endpoint was dropped and did not close cleanly");
        }
        close::leak_what_is_in_use(&mut self.progress);
    }
}

static_assertions::assert_impl_all!(Endpoint: Send);
