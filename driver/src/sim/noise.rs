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
    /// Separates the kind and place, as noise of amount 0, from the amount.
    fn site_and_amount(self) -> (Self, u64) {
        let amount = match self {
            Self::Delay(.., time) | Self::LateStart(time) | Self::LateWakeup(_, time) => {
                nanos(time)
            }
            Self::Loss(.., count) | Self::Split(_, count) => count,
            Self::InFlight(_) | Self::Backwards(_) => 1,
        };
        (self.with_amount(0), amount)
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
    mode: Mode,
    /// How many occasions each site has had. Sites count separately, so that taking one operation
    /// out of a run leaves the noise on other links where it was.
    occasions: FxHashMap<Noise, u64>,
}

#[derive(Default)]
enum Mode {
    #[default]
    Random,
    Record(Recording),
    /// The amounts, by site and occasion.
    Replay(FxHashMap<(Noise, u64), u64>),
}

impl NoiseFilter {
    pub fn recording(recording: Recording) -> Self {
        Self { mode: Mode::Record(recording), ..Self::default() }
    }

    pub fn replaying(list: &[(u64, Noise)]) -> Self {
        let amounts = list.iter().map(|&(occasion, noise)| {
            let (site, amount) = noise.site_and_amount();
            ((site, occasion), amount)
        });
        Self { mode: Mode::Replay(amounts.collect()), ..Self::default() }
    }

    /// Returns the amount that strikes at `site`, which is noise of amount 0.
    ///
    /// The caller draws `drawn` even in a replay. That keeps the generator in step, so a replay of
    /// a whole recording is the same run.
    pub fn amount(&mut self, site: Noise, drawn: u64) -> u64 {
        let mut next_occasion = || {
            let count = self.occasions.entry(site).or_default();
            std::mem::replace(count, *count + 1)
        };
        match &self.mode {
            Mode::Random => drawn,
            Mode::Record(recording) => {
                let occasion = next_occasion();
                if drawn > 0 {
                    recording.push(occasion, site.with_amount(drawn));
                }
                drawn
            }
            Mode::Replay(amounts) => amounts.get(&(site, next_occasion())).copied().unwrap_or(0),
        }
    }
}
