//! Schedules the tries at a peer's addresses, and combines their errors into one failure. This file
//! does no I/O.

use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::os::interfaces::OVERRIDE;
use crate::types::{Cause, Failure};

/// The delay between the first tries of two successive addresses.
const STAGGER: Duration = Duration::from_millis(250);
const MIN_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(250);
/// An address gets this many tries even after the timeout, since the caller may have been too busy
/// to poll.
const MIN_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Destination {
    /// The peer's Unix socket.
    Unix,
    Ip(SocketAddr),
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unix => f.write_str("its Unix socket"),
            Self::Ip(address) => address.fmt(f),
        }
    }
}

/// Why one try at one address failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum PathError {
    /// The peer is alive but cannot link just now. The address is retried without limit.
    Busy,
    /// The error may be temporary. The address is retried until the timeout.
    Transient(String),
    /// This address does not lead to the peer.
    Unusable(String),
    /// Nothing listens there.
    Gone(String),
}

enum Stage {
    Due(Instant),
    Trying,
    Failed { why: String, is_gone: bool },
}

struct Path {
    destination: Destination,
    stage: Stage,
    /// When the current series of tries began.
    since: Option<Instant>,
    tries: u32,
    backoff: Duration,
}

/// A peer's addresses, best first.
pub(super) struct Paths {
    paths: Vec<Path>,
    timeout: Duration,
}

impl Paths {
    pub fn new(destinations: Vec<Destination>, timeout: Duration, now: Instant) -> Self {
        let path = |(destination, position)| {
            let stage = Stage::Due(now + STAGGER * position);
            Path { destination, stage, since: None, tries: 0, backoff: Duration::ZERO }
        };
        Self { paths: destinations.into_iter().zip(0..).map(path).collect(), timeout }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.due().map(|(at, _)| at).min()
    }

    /// Returns an address that is due, and marks it as being tried.
    pub fn start(&mut self, now: Instant) -> Option<(usize, Destination)> {
        let (_, index) = self.due().find(|&(at, _)| at <= now)?;
        let path = &mut self.paths[index];
        path.stage = Stage::Trying;
        path.since.get_or_insert(now);
        Some((index, path.destination))
    }

    /// Keeps only the address at which the peer has proved the secret. Its index becomes 0.
    pub fn keep_only(&mut self, index: usize) {
        self.paths = vec![self.paths.swap_remove(index)];
    }

    /// The address that [`Paths::keep_only`] has kept.
    pub fn kept(&self) -> Destination {
        self.paths[0].destination
    }

    pub fn record_error(&mut self, index: usize, error: PathError, now: Instant) {
        let path = &mut self.paths[index];
        let again = Stage::Due(now + path.backoff);
        path.backoff = (path.backoff * 2).clamp(MIN_BACKOFF, MAX_BACKOFF);
        path.tries += 1;
        let is_late = path.since.is_some_and(|since| now - since >= self.timeout);
        path.stage = match error {
            PathError::Busy => {
                (path.since, path.tries) = (None, 0);
                again
            }
            PathError::Transient(_) if !is_late || path.tries < MIN_TRIES => again,
            PathError::Transient(why) | PathError::Unusable(why) => {
                Stage::Failed { why, is_gone: false }
            }
            PathError::Gone(why) => Stage::Failed { why, is_gone: true },
        };
        // Start the next untried address now, since this one has had its answer.
        let is_untried = |path: &&mut Path| path.backoff.is_zero() && path.since.is_none();
        if let Some(Path { stage: Stage::Due(at), .. }) = self.paths.iter_mut().find(is_untried) {
            *at = now.min(*at);
        }
    }

    /// Moves the next try of a waiting address to `at`.
    pub fn reschedule(&mut self, index: usize, at: Instant) {
        if let Stage::Due(due) = &mut self.paths[index].stage {
            *due = at;
        }
    }

    /// Returns the dial's failure, once every address has failed.
    pub fn failure(&self) -> Option<Failure> {
        let (mut tried, mut any_gone) = (Vec::new(), false);
        for Path { destination, stage, .. } in &self.paths {
            let Stage::Failed { why, is_gone } = stage else { return None };
            tried.push(format!("{destination}: {why}"));
            any_gone |= is_gone;
        }
        let tried = format!("tried {}", tried.join("; "));
        let detail = match self.paths.first().map(|path| path.destination) {
            None => "it is on another host, and publishes no address for other hosts".into(),
            Some(Destination::Ip(_)) if !any_gone => {
                format!("{tried}; {OVERRIDE} chooses the addresses that a host publishes")
            }
            Some(_) => tried,
        };
        Some(Failure::new(if any_gone { Cause::Vanished } else { Cause::Unreachable }, detail))
    }

    fn due(&self) -> impl Iterator<Item = (Instant, usize)> {
        self.paths.iter().zip(0..).filter_map(|(path, index)| match path.stage {
            Stage::Due(at) => Some((at, index)),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn paths(count: u8, now: Instant) -> Paths {
        let destinations = (1..=count).map(|n| Destination::Ip(([192, 0, 2, n], 7).into()));
        Paths::new(destinations.collect(), TIMEOUT, now)
    }

    fn start(paths: &mut Paths, now: Instant) -> Option<usize> {
        paths.start(now).map(|(index, _)| index)
    }

    #[test]
    fn addresses_start_in_turn_or_after_an_answer() {
        let now = Instant::now();
        let paths = &mut paths(3, now);
        assert_eq!([start(paths, now), start(paths, now + STAGGER / 2)], [Some(0), None]);
        let now = now + STAGGER;
        assert_eq!([start(paths, now), start(paths, now)], [Some(1), None]);
        paths.record_error(1, PathError::Unusable("wrong".into()), now);
        assert_eq!(start(paths, now), Some(2));
    }

    #[test]
    fn a_peer_has_vanished_only_if_all_addresses_fail_and_one_refuses() {
        let now = Instant::now();
        for (first, cause) in [
            (PathError::Gone("first".into()), Cause::Vanished),
            (PathError::Unusable("first".into()), Cause::Unreachable),
        ] {
            let paths = &mut paths(2, now);
            for error in [first, PathError::Unusable("second".into())] {
                assert!(paths.failure().is_none());
                let index = start(paths, now).unwrap();
                paths.record_error(index, error, now);
            }
            let failure = paths.failure().unwrap();
            assert_eq!(failure.cause(), cause);
            assert!(failure.detail().contains("192.0.2.1:7: first; 192.0.2.2:7: second"));
        }
    }

    #[test]
    fn transient_errors_end_at_the_timeout_and_a_busy_peer_is_retried_forever() {
        for (error, ends) in
            [(PathError::Transient("no route".into()), true), (PathError::Busy, false)]
        {
            let began = Instant::now();
            let (paths, mut now, mut tries) = (&mut paths(1, began), began, 0);
            while let Some(due) = paths.next_due().filter(|&due| due < began + 3 * TIMEOUT) {
                (now, tries) = (due, tries + 1);
                assert_eq!(start(paths, now), Some(0));
                paths.record_error(0, error.clone(), now);
            }
            assert_eq!(paths.failure().is_some(), ends);
            assert!(now - began >= TIMEOUT && tries < 200, "{tries} tries");
        }
    }

    #[test]
    fn one_error_after_a_long_wait_is_retried() {
        let now = Instant::now();
        let paths = &mut paths(1, now);
        start(paths, now);
        paths.record_error(0, PathError::Transient("closed".into()), now + 9 * TIMEOUT);
        assert_eq!(start(paths, now + 9 * TIMEOUT), Some(0));
    }
}
