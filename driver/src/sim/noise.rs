//! The small faults that a network draws from its seed, and how they are recorded and replayed.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use rustc_hash::FxHashMap;

use super::events::nanos;

/// A run that draws more noise than this is not recorded, so that recording takes bounded memory.
const MAX_RECORDED: usize = 200_000;

/// A small fault that the network draws from its seed. Without any noise, everything takes
/// [`Settings::min_delay`](super::Settings::min_delay), leaves at once and arrives whole.
///
/// In a [`Scenario`](super::Scenario), each comes with a number that says which occasion it
/// strikes. `(3, Noise::InFlight(1))` strikes the fourth send or revocation of endpoint 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Noise {
    /// A packet or a piece of a transfer, from the first endpoint to the second, takes this much
    /// longer. A link keeps its order, so the wait falls on the last packet in transit.
    Delay(usize, usize, Duration),
    /// A process starts this much later.
    LateStart(Duration),
    /// The process that waits on this endpoint wakes up this much later.
    LateWakeup(usize, Duration),
    /// A send or revocation of this endpoint stays in flight.
    InFlight(usize),
    /// When the first endpoint dies, this many of its last packets to the second are lost.
    Loss(usize, usize, u64),
    /// A read or write by this endpoint is cut this many times, and lands piece by piece.
    Split(usize, u64),
    /// A read or write by this endpoint lands back to front.
    Backwards(usize),
}

impl Noise {
    fn amount(self) -> u64 {
        match self {
            Self::Delay(.., time) | Self::LateStart(time) | Self::LateWakeup(_, time) => {
                nanos(time)
            }
            Self::Loss(.., count) | Self::Split(_, count) => count,
            Self::InFlight(_) | Self::Backwards(_) => 1,
        }
    }

    fn with_amount(mut self, amount: u64) -> Self {
        match &mut self {
            Self::Delay(.., time) | Self::LateStart(time) | Self::LateWakeup(_, time) => {
                *time = Duration::from_nanos(amount);
            }
            Self::Loss(.., count) | Self::Split(_, count) => *count = amount,
            Self::InFlight(_) | Self::Backwards(_) => {}
        }
        self
    }
}

/// The noise that has struck in a run, in order. Clones share one list.
#[derive(Clone, Debug, Default)]
pub(super) struct Recording(Arc<Mutex<Vec<(u64, Noise)>>>);

impl Recording {
    fn push(&self, occasion: u64, noise: Noise) {
        let mut list = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if list.len() <= MAX_RECORDED {
            list.push((occasion, noise));
        }
    }

    /// Returns the list, or `None` if the run was too long to record.
    pub fn take(&self) -> Option<Vec<(u64, Noise)>> {
        let list = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        (list.len() <= MAX_RECORDED).then_some(list)
    }
}

/// Decides whether the noise that the network has drawn strikes.
#[derive(Default)]
pub(super) struct NoiseFilter {
    recording: Option<Recording>,
    /// In a replay, the amounts by site and occasion.
    replay: Option<FxHashMap<(Noise, u64), u64>>,
    /// How many occasions each site has had. Sites count separately, so that taking one operation
    /// out of a run leaves the noise on other links where it was.
    occasions: FxHashMap<Noise, u64>,
}

impl NoiseFilter {
    /// Replays `list` if there is one. Otherwise the drawn noise strikes, and goes into `recording`.
    pub fn new(list: Option<&[(u64, Noise)]>, recording: Option<Recording>) -> Self {
        let entry =
            |&(occasion, noise): &(u64, Noise)| ((noise.with_amount(0), occasion), noise.amount());
        let replay = list.map(|list| list.iter().map(entry).collect());
        Self { recording, replay, occasions: FxHashMap::default() }
    }

    /// Returns the amount that strikes at `site`, which is noise of amount 0.
    ///
    /// The caller draws `drawn` even in a replay. That keeps the generator in step, so a replay of
    /// a whole recording is the same run.
    pub fn amount(&mut self, site: Noise, drawn: u64) -> u64 {
        if self.replay.is_none() && self.recording.is_none() {
            return drawn;
        }
        let count = self.occasions.entry(site).or_default();
        let occasion = std::mem::replace(count, *count + 1);
        if let Some(amounts) = &self.replay {
            return amounts.get(&(site, occasion)).copied().unwrap_or(0);
        }
        if let Some(recording) = self.recording.as_ref().filter(|_| drawn > 0) {
            recording.push(occasion, site.with_amount(drawn));
        }
        drawn
    }
}
