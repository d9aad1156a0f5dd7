//! The only holder of the driver. Every frame leaves through [`Net::post`].

mod loopback;

use tautline_driver::{
    self as driver, Address, CONTROL_PAYLOAD_BYTES, Cause, Failure, Lane, Peer, Posted, Token, log,
};

use self::loopback::Loopback;
use crate::tables::*;
use crate::types::*;

/// The token of driver work that no request waits for. No request has this id.
pub(crate) const UNOWNED: Token = u64::MAX;

/// How many requests the library may open on top of a peer's own limit.
const LIBRARY_REQUESTS: usize = 1 << 20;

pub(crate) struct Net {
    driver: driver::Endpoint,
    loopback: Loopback,
    /// How much work with the token [`UNOWNED`] the driver has yet to complete.
    unowned_in_flight: usize,
    greeting: Greeting,
    eager_limit_bytes: usize,
}

impl Net {
    pub fn new(mut driver: driver::Endpoint, greeting: Greeting, eager_limit_bytes: usize) -> Self {
        // The core counts its user's calls itself, since each may make many calls of the driver.
        driver.take_over_poll_timer();
        let (loopback, unowned_in_flight) = Default::default();
        Self { driver, loopback, unowned_in_flight, greeting, eager_limit_bytes }
    }

    pub fn driver(&self) -> &driver::Endpoint {
        &self.driver
    }

    pub fn driver_mut(&mut self) -> &mut driver::Endpoint {
        &mut self.driver
    }

    pub fn loopback(&mut self) -> &mut Loopback {
        &mut self.loopback
    }

    #[inline(always)]
    pub fn has_own_frames(&self) -> bool {
        !self.loopback.is_empty()
    }

    /// Posts one frame, to a peer or, for `None`, to this endpoint itself. A link that is ending
    /// answers that it has no credit, and its failure follows as an event.
    #[inline(always)]
    pub fn post(
        &mut self,
        to: Option<Peer>,
        lane: Lane,
        header: FrameHeader,
        parts: &[&[u8]],
        token: Option<Token>,
    ) -> Posted {
        let Some(peer) = to else { return self.loopback.send(header, parts) };
        self.driver.send(peer, lane, header.to_words(), parts, token).unwrap_or_else(|error| {
            self.on_refused(peer, error);
            Posted::NoCredit
        })
    }

    /// Posts a frame that no request waits for. Progress flushes it before the call returns.
    pub fn post_unowned(
        &mut self,
        to: Option<Peer>,
        lane: Lane,
        header: FrameHeader,
        parts: &[&[u8]],
    ) -> Posted {
        let posted = self.post(to, lane, header, parts, Some(UNOWNED));
        self.count_unowned(posted);
        posted
    }

    pub fn count_unowned(&mut self, posted: Posted) {
        self.unowned_in_flight += usize::from(posted == Posted::InFlight);
    }

    /// Such work fails only with its link, and that failure has an event of its own.
    pub fn on_unowned_completed(&mut self) {
        self.unowned_in_flight = self.unowned_in_flight.saturating_sub(1);
    }

    pub fn has_unowned_in_flight(&self) -> bool {
        self.unowned_in_flight > 0
    }

    /// Posts a link's queued control frames and returns its eager budget, as far as there is credit.
    #[inline]
    pub fn post_control_frames(&mut self, link: &mut Link, requests: &mut Requests) {
        let to = link.peer;
        while let Some(frame) = link.control_frames.front() {
            let is_small = frame.payload.len() <= CONTROL_PAYLOAD_BYTES;
            let lane = if is_small { Lane::Control } else { Lane::Data };
            let token = frame.ends.map_or(UNOWNED, |id| id.0);
            match (self.post(to, lane, frame.header, &[&frame.payload], Some(token)), frame.ends) {
                (Posted::NoCredit, _) => return,
                (Posted::Done, Some(id)) => requests.end(id),
                (posted, None) => self.count_unowned(posted),
                (Posted::InFlight, Some(_)) => {}
            }
            link.control_frames.pop_front();
        }
        let Some(bytes) = link.budget.due() else { return };
        let header = Kind::Budget.header(bytes as u64, 0);
        if self.post(to, Lane::Control, header, &[], None) != Posted::NoCredit {
            log!(trace, peer = ?to, bytes, "eager budget is returned");
            link.budget.on_returned();
        }
    }

    pub fn connect(&mut self, peer: Peer) {
        if let Err(error) = self.driver.connect(peer) {
            self.on_refused(peer, error);
        }
    }

    /// Takes up the terms of a link that has come up. `None` is the loopback.
    pub fn on_connected(&self, peer: Option<Peer>, link: &mut Link) {
        let (max_payload_bytes, theirs) = match peer.and_then(|peer| self.driver.link(peer)) {
            Some(info) => (info.max_payload_bytes, bytemuck::cast(info.greeting)),
            None => (loopback::MAX_PAYLOAD_BYTES, self.greeting),
        };
        let max_unmatched_rts = theirs.max_requests as usize + LIBRARY_REQUESTS;
        let frames = 2 * (max_unmatched_rts + self.greeting.max_requests as usize);
        let terms = Terms {
            eager_limit_bytes: self.eager_limit_bytes.min(max_payload_bytes),
            max_payload_bytes,
            max_unmatched_rts,
            // The loopback cannot be cut, and every call drains it.
            max_control_frames: peer.map_or(usize::MAX, |_| frames),
        };
        let budget = Budget::new(theirs.budget_bytes as usize, self.greeting.budget_bytes as usize);
        (link.is_up, link.peer, link.terms, link.budget) = (true, peer, terms, budget);
    }

    /// Ends a link on which the driver has refused work. Otherwise its requests would hang.
    #[cold]
    fn on_refused(&mut self, peer: Peer, error: driver::Error) {
        if error.failure().is_none() {
            self.driver.fence(peer, Failure::new(Cause::LocalFault, error.to_string()));
        }
    }

    /// Ends a link, and drops the frames that have come on it and have not been read.
    #[cold]
    pub fn cut(&mut self, peer: Peer, why: Rejection) {
        let failure = why.failure();
        log!(warn, %peer, %failure, "a link is cut");
        // Fail the link twice. The first call sets the cause that the user sees. The second drops
        // queued frames, so no receive matches a later message in place of the rejected one.
        for failure in [failure.clone(), Failure::new(Cause::Evicted, failure.detail())] {
            self.driver.fence(peer, failure);
        }
    }

    /// Where a process is, unless it ended before it joined.
    pub fn address_of<'a>(&'a self, peers: &'a Peers, process: ProcessId) -> Option<&'a Address> {
        match peers.driver_peer(process) {
            Some(peer) => self.driver.peer_address(peer),
            None if process == peers.me() => Some(self.driver.address()),
            None => peers.last_address(process),
        }
    }

    /// Has the driver forget a process that has ended, if it is external.
    pub fn detach_if_external(&mut self, peers: &mut Peers, process: ProcessId) {
        if let Some(peer) = peers.driver_peer(process).filter(|_| peers.is_external(process)) {
            peers.detach(process, self.driver.peer_address(peer).cloned());
            self.driver.remove_peer(peer);
        }
    }
}
