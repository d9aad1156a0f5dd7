//! All that a service can do, the driver included.

use std::time::Instant;

use tautline_driver::{self as driver, Address, Cause, Failure, Lane, LinkInfo, Posted};

use super::frame_context::FrameContext;
use crate::net::Net;
use crate::p2p::{Envelope, Wanted, send};
use crate::tables::Owner;
use crate::types::*;

/// A service's only way to the core. It dereferences to a [`FrameContext`].
pub struct ServiceContext {
    pub(super) core: FrameContext,
    pub(super) net: Net,
}

/// How far [`ServiceContext::part`] has got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Parting {
    /// The link is still draining. Call again later.
    Draining,
    /// The link has ended. Call again once the services have heard that.
    Ended,
    Forgotten,
}

impl std::ops::Deref for ServiceContext {
    type Target = FrameContext;

    fn deref(&self) -> &FrameContext {
        &self.core
    }
}

impl std::ops::DerefMut for ServiceContext {
    fn deref_mut(&mut self) -> &mut FrameContext {
        &mut self.core
    }
}

impl ServiceContext {
    /// The first step of a send: posts the message if it is eager and nothing is in its way. After
    /// any answer but `Done`, [`ServiceContext::open_send`] must be the next call.
    #[inline(always)]
    pub fn try_send(&mut self, envelope: Envelope, data: Src) -> Posted {
        let posted = send::try_eager(&mut self.core.tables, &mut self.net, envelope, data);
        posted.unwrap_or(Posted::NoCredit)
    }

    /// Opens the request that sends `pieces` as one message. `posted` is the first step's answer, or
    /// `NoCredit` without that step. A wrong rank, a freed communicator and a lack of memory are
    /// refused; every other error comes from the request.
    pub fn open_send(
        &mut self,
        envelope: Envelope,
        pieces: &[Src],
        owner: Owner,
        posted: Posted,
    ) -> Result<RequestId> {
        let ServiceContext { core: FrameContext { tables, p2p, .. }, net } = self;
        p2p.sender.open((tables, net, &mut p2p.receiver.eager), envelope, (pieces, owner), posted)
    }

    /// Receives an eager message with no request, if it is here or comes at once. This may spin
    /// briefly, so a service calls it only on the caller's behalf, and never from progress.
    #[inline(always)]
    pub fn try_receive(&mut self, wanted: Wanted) -> Option<Status> {
        self.core.p2p.try_receive(&mut self.core.tables, &mut self.net, wanted)
    }

    /// Posts a frame to a live process, ahead of those that are queued. After `NoCredit`, an event
    /// says when to try again. After `InFlight`, `task` hears of the completion. With no task, the
    /// driver may keep the frame until a later one follows.
    #[inline]
    pub fn post(
        &mut self,
        to: ProcessId,
        lane: Lane,
        header: FrameHeader,
        payload: &[u8],
        task: Option<Task>,
    ) -> Posted {
        let to = self.peers().driver_peer(to);
        self.net.post(to, lane, header, &[payload], task.map(Task::token))
    }

    /// As [`ServiceContext::post`], for a frame that progress flushes before the call returns.
    pub fn post_unowned(
        &mut self,
        to: ProcessId,
        lane: Lane,
        header: FrameHeader,
        payload: &[u8],
    ) -> Posted {
        self.net.post_unowned(self.core.peers().driver_peer(to), lane, header, &[payload])
    }

    /// Posts what is queued for a process now, as far as there is credit.
    pub fn drain(&mut self, process: ProcessId) {
        self.core.p2p.drain(&mut self.core.tables, &mut self.net, process);
    }

    /// Whether the driver has a frame of the library's own that is not on the wire yet.
    pub fn has_frames_in_flight(&self) -> bool {
        self.net.has_unowned_in_flight()
    }

    /// The time, which is virtual in a simulation.
    #[inline]
    pub fn now(&self) -> Instant {
        self.net.driver().now()
    }

    /// The driver, for its address, its links and its descriptor.
    #[inline]
    pub fn driver(&self) -> &driver::Endpoint {
        self.net.driver()
    }

    /// The driver, for memory, keys and one-sided work. Frames go through [`ServiceContext::post`].
    #[inline]
    pub fn driver_mut(&mut self) -> &mut driver::Endpoint {
        self.net.driver_mut()
    }

    /// What the link to another process can do, while it is up.
    pub fn link(&self, process: ProcessId) -> Option<&LinkInfo> {
        self.driver().link(self.peers().driver_peer(process)?)
    }

    /// Where a process is or was, unless it ended before it joined.
    pub fn address_of(&self, process: ProcessId) -> Option<&Address> {
        self.net.address_of(self.peers(), process)
    }

    /// The process at an address. One that is new here is external.
    pub fn meet(&mut self, address: &Address) -> Result<ProcessId> {
        let peer = self.net.driver_mut().add_peer(address)?;
        Ok(self.core.tables.peers.meet(peer))
    }

    /// Takes a step towards forgetting an external process: ends its link in good order, or frees
    /// its entry if it has no link any more.
    pub fn part(&mut self, process: ProcessId) -> Parting {
        let FrameContext { tables, p2p, early_frames, .. } = &mut self.core;
        let Some(peer) = tables.peers.driver_peer(process) else {
            early_frames.retain(|(from, ..)| *from != process);
            tables.peers.forget(process);
            return Parting::Forgotten;
        };
        // With a failure set, nothing more is queued. Completed sends are with the driver already.
        let parted = || Failure::new(Cause::Departed, "this endpoint closed the link");
        let failure = tables.peers.failure(process).cloned().unwrap_or_else(parted);
        tables.peers.set_failure(process, failure.clone());
        tables.peers.take_link(process);
        if !self.net.driver_mut().part(peer) {
            return Parting::Draining;
        }
        p2p.end_process(tables, process, failure);
        self.net.detach_if_external(&mut tables.peers, process);
        Parting::Ended
    }

    /// Has the whole job count a process as failed, whether or not it has ended here.
    pub fn declare_failed(&mut self, process: ProcessId, cause: Cause) {
        self.core.detector.declare_failed(&mut self.core.tables, &mut self.net, process, cause);
    }

    /// Stops taking part in the job, and accuses nobody.
    pub fn resign(&mut self, why: Failure) {
        self.core.detector.resign(&mut self.core.tables, &mut self.net, why);
    }

    /// Takes the process at a replacement's address into the job. `None` after a resignation.
    pub fn admit_replacement(&mut self, rank: u32, address: &Address) -> Option<ProcessId> {
        self.core.detector.admit(&mut self.core.tables, &mut self.net, rank, address)
    }

    /// Makes a [dismissible](FrameContext::dismissible) process external, so that it is forgotten.
    pub fn dismiss(&mut self, process: ProcessId) {
        let FrameContext { tables, detector, .. } = &mut self.core;
        detector.membership.dismiss(process);
        tables.peers.set_external(process, true);
        self.net.detach_if_external(&mut tables.peers, process);
        tables.events.push_back(ServiceEvent::Dismissed(process));
    }
}
