//! How far a link has come towards its end, and why. It does no I/O.
//!
//! A queue pair on a shared receive queue cannot simply be destroyed: the card would drop its
//! completions, and with them messages and slots. So it is stopped, the card reports that it has
//! taken its last receive, and a *sweeper* is posted. That request is flushed to the completion
//! queue behind all the others, and when it comes out the queue pair can go.

use std::time::{Duration, Instant};

use crate::types::{Cause, Failure};

/// How long the card's report is awaited. Soft-RoCE in older kernels never makes it.
pub(super) const PATIENCE: Duration = Duration::from_millis(50);
/// After this long, the card is taken to be in no state to flush the sweeper.
const GIVE_UP: Duration = Duration::from_secs(5);

/// What to do for a link that is ending.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Wait,
    Sweep,
    /// Destroy it as soon as the completion queues are empty.
    GiveUp,
}

#[derive(Default)]
pub(super) struct Fate {
    /// The first thing that this end saw go wrong.
    root: Option<Failure>,
    /// Why the endpoint ended the link, and when.
    verdict: Option<(Failure, Instant)>,
    swept: bool,
    pub took_last_receive: bool,
    /// Whether what arrives is dropped.
    pub muted: bool,
    /// Whether the endpoint is owed no `Ended`.
    pub announced: bool,
}

impl Fate {
    /// Whether a failure seen now could still be the root cause.
    pub fn wants_cause(&self) -> bool {
        self.root.is_none()
    }

    /// Notes a failure. `true` if the endpoint must hear of it.
    pub fn fail(&mut self, failure: &Failure) -> bool {
        let first = self.root.is_none();
        self.root.get_or_insert_with(|| failure.clone());
        first && self.verdict.is_none()
    }

    /// Notes the endpoint's verdict. `true` the first time.
    pub fn end(&mut self, failure: &Failure, now: Instant) -> bool {
        let first = self.verdict.is_none();
        self.verdict.get_or_insert_with(|| (failure.clone(), now));
        first
    }

    pub fn is_ending(&self) -> bool {
        self.verdict.is_some()
    }

    pub fn step(&mut self, now: Instant) -> Step {
        let Some((_, since)) = self.verdict else { return Step::Wait };
        if !self.swept && (self.took_last_receive || now - since >= PATIENCE) {
            self.swept = true;
            self.verdict = self.verdict.take().map(|(failure, _)| (failure, now));
            Step::Sweep
        } else if now - since >= GIVE_UP {
            Step::GiveUp
        } else {
            Step::Wait
        }
    }

    /// What unfinished work reports. A card sees only that a peer went quiet, and the endpoint may
    /// know why; any other cause that the card saw is the better one.
    pub fn failure(&self) -> Option<&Failure> {
        let telling = self.root.as_ref().filter(|root| root.cause() != Cause::Unreachable);
        telling.or(self.verdict.as_ref().map(|(failure, _)| failure))
    }
}
