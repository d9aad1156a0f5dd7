//! When to try which of a peer's addresses, and what their answers add up to. It does no I/O.

use std::fmt;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::os::interfaces::OVERRIDE;
use crate::types::{Cause, Failure};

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

#[cfg(test)]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(10);

    fn paths(count: u8, now: Instant) -> Paths {
        Paths::new((1..=count).map(|n| Place::Ip(([192, 0, 2, n], 7).into())), TIMEOUT, now)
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
        paths.set_back(1, Setback::Astray("wrong".into()), now);
        assert_eq!(start(paths, now), Some(2));
    }

    #[test]
    fn only_a_refusal_shows_a_death_and_only_in_the_end() {
        let now = Instant::now();
        for (first, cause) in [
            (Setback::Gone("first".into()), Cause::Vanished),
            (Setback::Astray("first".into()), Cause::Unreachable),
        ] {
            let paths = &mut paths(2, now);
            for setback in [first, Setback::Astray("second".into())] {
                assert!(paths.failure().is_none());
                let index = start(paths, now).unwrap();
                paths.set_back(index, setback, now);
            }
            let failure = paths.failure().unwrap();
            assert_eq!(failure.cause(), cause);
            assert!(failure.detail().contains("192.0.2.1:7: first; 192.0.2.2:7: second"));
        }
    }

    #[test]
    fn misses_end_at_the_timeout_and_a_live_peer_never_does() {
        for (setback, ends) in [(Setback::Missed("no route".into()), true), (Setback::Later, false)]
        {
            let began = Instant::now();
            let (paths, mut now, mut tries) = (&mut paths(1, began), began, 0);
            while let Some(due) = paths.next_due().filter(|&due| due < began + 3 * TIMEOUT) {
                (now, tries) = (due, tries + 1);
                assert_eq!(start(paths, now), Some(0));
                paths.set_back(0, setback.clone(), now);
            }
            assert_eq!(paths.failure().is_some(), ends);
            assert!(now - began >= TIMEOUT && tries < 200, "{tries} tries");
        }
    }

    #[test]
    fn one_miss_after_a_long_wait_is_no_verdict() {
        let now = Instant::now();
        let paths = &mut paths(1, now);
        start(paths, now);
        paths.set_back(0, Setback::Missed("closed".into()), now + 9 * TIMEOUT);
        assert_eq!(start(paths, now + 9 * TIMEOUT), Some(0));
    }
}
