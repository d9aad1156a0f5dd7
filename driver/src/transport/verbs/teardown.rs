//! The steps by which a queue pair is taken down, and the failure that it reports. No I/O.
//!
//! Destroying a queue pair would make the card drop its completions, and with them messages and
//! slots. So the queue pair is stopped first. When it has taken its last receive, a *drain marker*
//! is posted. That request is flushed behind all the others, and once it completes the queue pair
//! can be destroyed. On a shared receive queue, an event reports the last receive. A queue pair's
//! own receive queue gets a drain marker too.

use std::time::{Duration, Instant};

use crate::types::{Cause, Failure};

/// How long to wait for the card's last-receive event. Soft-RoCE in older kernels never sends it.
pub(super) const LAST_RECEIVE_TIMEOUT: Duration = Duration::from_millis(50);
/// After this long, assume that the card will never flush the drain marker.
const GIVE_UP: Duration = Duration::from_secs(5);

/// What to do next for a queue pair that is ending.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    PostDrainMarker,
    /// Destroy the queue pair as soon as the completion queues are empty.
    GiveUp,
}

#[derive(Default)]
pub(super) struct Teardown {
    /// The first thing that this end saw go wrong.
    first_failure: Option<Failure>,
    /// Why the endpoint ended the link, and when.
    ended: Option<(Failure, Instant)>,
    has_posted_marker: bool,
    pub took_last_receive: bool,
    /// Whether incoming frames are dropped.
    pub drops_frames: bool,
    /// Whether `Ended` has been reported, or is not wanted.
    pub has_reported_end: bool,
}

impl Teardown {
    /// Whether a failure seen now could still be the root cause.
    pub fn wants_cause(&self) -> bool {
        self.first_failure.is_none()
    }

    /// Notes a failure. `true` if it must be reported to the endpoint.
    pub fn fail(&mut self, failure: &Failure) -> bool {
        let first = self.first_failure.is_none();
        self.first_failure.get_or_insert_with(|| failure.clone());
        first && self.ended.is_none()
    }

    /// Notes that the endpoint has ended the link. `true` the first time.
    pub fn end(&mut self, failure: &Failure, now: Instant) -> bool {
        let first = self.ended.is_none();
        self.ended.get_or_insert_with(|| (failure.clone(), now));
        first
    }

    pub fn is_ending(&self) -> bool {
        self.ended.is_some()
    }

    pub fn step(&mut self, now: Instant) -> Step {
        let Some((_, since)) = self.ended else { return Step::Wait };
        if !self.has_posted_marker
            && (self.took_last_receive || now - since >= LAST_RECEIVE_TIMEOUT)
        {
            self.has_posted_marker = true;
            self.ended = self.ended.take().map(|(failure, _)| (failure, now));
            Step::PostDrainMarker
        } else if now - since >= GIVE_UP {
            Step::GiveUp
        } else {
            Step::Wait
        }
    }

    /// The failure that unfinished work reports. If the card saw only silence, or a refusal by a
    /// peer that has crashed, the endpoint's reason is more telling. Otherwise the card's own is.
    pub fn failure(&self) -> Option<&Failure> {
        let reason = self.ended.as_ref().map(|(failure, _)| failure);
        let has_crashed = reason.is_some_and(|reason| reason.cause() == Cause::Crashed);
        let is_symptom = |first: &Failure| {
            first.cause() == Cause::Unreachable || (has_crashed && first.may_hide_a_crash())
        };
        self.first_failure.as_ref().filter(|first| !is_symptom(first)).or(reason)
    }
}
