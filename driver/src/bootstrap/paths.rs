//! When to try which of a peer's addresses, and what their answers add up to. It does no I/O.

use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::interfaces::OVERRIDE;
use crate::error::{Cause, Failure};

/// The head start that each address has on the next.
const STAGGER: Duration = Duration::from_millis(250);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);
/// An address gets this many tries however late they come, since the caller may have been busy.
const MIN_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// The peer's Unix socket.
    Near,
    Ip(SocketAddr),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Near => f.write_str("its Unix socket"),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// Why one try at one address came to nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Setback {
    /// The peer lives and cannot be linked just now. This is tried again without end.
    Later,
    /// This may pass, and is tried again until the timeout.
    Missed(String),
    /// This address does not lead to the peer.
    Astray(String),
    /// Nothing listens there.
    Gone(String),
}

enum Stage {
    Due(Instant),
    Trying,
    Spent { why: String, is_gone: bool },
}

struct Path {
    place: Place,
    stage: Stage,
    /// When the present run of misses began.
    since: Option<Instant>,
    misses: u32,
    pause: Duration,
}

/// A peer's addresses, best first.
pub(super) struct Paths {
    paths: Vec<Path>,
    timeout: Duration,
}

impl Paths {
    pub fn new(places: impl IntoIterator<Item = Place>, timeout: Duration, now: Instant) -> Self {
        let path = |(place, turn)| {
            let stage = Stage::Due(now + STAGGER * turn);
            Path { place, stage, since: None, misses: 0, pause: Duration::ZERO }
        };
        Self { paths: places.into_iter().zip(0..).map(path).collect(), timeout }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due().map(|(at, _)| at).min()
    }

    /// An address whose turn has come, which now counts as being tried.
    pub fn start(&mut self, now: Instant) -> Option<(usize, Place)> {
        let (_, index) = self.due().find(|&(at, _)| at <= now)?;
        let path = &mut self.paths[index];
        path.stage = Stage::Trying;
        path.since.get_or_insert(now);
        Some((index, path.place))
    }

    /// Forgets all addresses but the one at which the peer has proved itself, which becomes 0.
    pub fn settle_on(&mut self, index: usize) {
        self.paths = vec![self.paths.swap_remove(index)];
    }

    pub fn set_back(&mut self, index: usize, setback: Setback, now: Instant) {
        let path = &mut self.paths[index];
        let again = Stage::Due(now + path.pause);
        path.pause = (path.pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        path.misses += 1;
        let is_late = path.since.is_some_and(|since| now - since >= self.timeout);
        path.stage = match setback {
            Setback::Later => {
                (path.since, path.misses) = (None, 0);
                again
            }
            Setback::Missed(_) if !is_late || path.misses < MIN_TRIES => again,
            Setback::Missed(why) | Setback::Astray(why) => Stage::Spent { why, is_gone: false },
            Setback::Gone(why) => Stage::Spent { why, is_gone: true },
        };
        // The next address need not wait for one that has had its answer.
        let is_untried = |path: &&mut Path| path.pause.is_zero() && path.since.is_none();
        if let Some(Path { stage: Stage::Due(at), .. }) = self.paths.iter_mut().find(is_untried) {
            *at = now.min(*at);
        }
    }

    /// Makes an address that awaits its next try due at `at` instead.
    pub fn reschedule(&mut self, index: usize, at: Instant) {
        if let Stage::Due(due) = &mut self.paths[index].stage {
            *due = at;
        }
    }

    /// The verdict, once every address is spent.
    pub fn failure(&self) -> Option<Failure> {
        let (mut tried, mut any_gone) = (Vec::new(), false);
        for Path { place, stage, .. } in &self.paths {
            let Stage::Spent { why, is_gone } = stage else { return None };
            tried.push(format!("{place}: {why}"));
            any_gone |= is_gone;
        }
        let tried = tried.join("; ");
        Some(match self.paths.first().map(|path| path.place) {
            None => Failure::new(
                Cause::Unreachable,
                "it is on another host, and publishes no address for other hosts",
            ),
            Some(_) if any_gone => Failure::new(Cause::Vanished, format!("tried {tried}")),
            Some(Place::Near) => Failure::new(Cause::Unreachable, format!("tried {tried}")),
            Some(Place::Ip(_)) => Failure::new(
                Cause::Unreachable,
                format!("tried {tried}; {OVERRIDE} chooses the addresses that a host publishes"),
            ),
        })
    }

    fn due(&self) -> impl Iterator<Item = (Instant, usize)> {
        self.paths.iter().zip(0..).filter_map(|(path, index)| match path.stage {
            Stage::Due(at) => Some((at, index)),
            _ => None,
        })
    }
}
