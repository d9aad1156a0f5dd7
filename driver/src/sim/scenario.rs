//! Everything that decides a run, as a value that can be shrunk and printed.

use std::fmt;
use std::time::{Duration, Instant};

use super::fault::{Fault, When};
use super::network::Network;
use super::noise::{Noise, NoiseFilter, Recording};
use super::settings::Settings;
use super::world::World;

/// The input of a simulated run: a seed, faults, and operations of the caller's own type `Op`.
///
/// It prints as the Rust expression that builds it. [`check`](super::check) runs it, and shrinks
/// it if it fails.
#[derive(Clone)]
pub struct Scenario<Op = ()> {
    /// The network's seed.
    pub seed: u64,
    /// The faults, which are injected when the network's first run starts.
    pub faults: Vec<(When, Fault)>,
    /// What the program does. The simulator only takes items out of this list and prints them.
    pub operations: Vec<Op>,
    /// The only noise that strikes, or `None` to draw noise from the seed.
    pub noise: Option<Vec<(u64, Noise)>>,
    /// While shrinking: where the network records its noise.
    pub(super) recording: Option<Recording>,
    /// While shrinking: when the network halts, by the real clock.
    pub(super) deadline: Option<Instant>,
}

impl<Op> Scenario<Op> {
    /// A scenario whose network draws its noise from `seed`.
    pub fn new(
        seed: u64,
        faults: impl IntoIterator<Item = (When, Fault)>,
        operations: impl IntoIterator<Item = Op>,
    ) -> Self {
        let (faults, operations) = (Vec::from_iter(faults), Vec::from_iter(operations));
        Self { seed, faults, operations, noise: None, recording: None, deadline: None }
    }

    /// Lets only this noise strike. With an empty list, no timing depends on the seed.
    #[must_use]
    pub fn with_noise(self, noise: impl IntoIterator<Item = (u64, Noise)>) -> Self {
        Self { noise: Some(Vec::from_iter(noise)), ..self }
    }

    /// Makes a network with this scenario's seed, faults and noise. Make only one in each run.
    pub fn network(&self, settings: Settings) -> Network {
        let mut world = World::new(self.seed, settings);
        (world.planned_faults, world.deadline) = (self.faults.clone(), self.deadline);
        world.noise = NoiseFilter::new(self.noise.as_deref(), self.recording.clone());
        Network::of(world)
    }
}

/// Operations are printed by their own `Debug`.
impl<Op: fmt::Debug> fmt::Debug for Scenario<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let faults = self.faults.iter().map(|(when, fault)| format!("({when}, {fault})"));
        let operations = self.operations.iter().map(|operation| format!("{operation:?}"));
        write!(f, "Scenario::new({}, {}, {})", self.seed, array(faults), array(operations))?;
        let Some(noise) = &self.noise else { return Ok(()) };
        let noise = noise.iter().map(|(occasion, noise)| format!("({occasion}, {noise})"));
        write!(f, ".with_noise({})", array(noise))
    }
}

/// An array expression with one item on each line.
fn array(items: impl Iterator<Item = String>) -> String {
    let lines: String = items.map(|item| format!("\n    {item},")).collect();
    if lines.is_empty() { "[]".into() } else { format!("[{lines}\n]") }
}

/// A Rust expression for `time`, in the largest unit that is exact.
fn duration(time: Duration) -> String {
    let units = [("secs", 1_000_000_000), ("millis", 1_000_000), ("micros", 1000)];
    let exact = units.into_iter().find(|&(_, nanos)| time.as_nanos().is_multiple_of(nanos));
    let (unit, nanos) = exact.unwrap_or(("nanos", 1));
    match u64::try_from(time.as_nanos() / nanos) {
        Ok(count) => format!("Duration::from_{unit}({count})"),
        Err(_) => format!("Duration::new({}, {})", time.as_secs(), time.subsec_nanos()),
    }
}

/// Prints the Rust expression.
impl fmt::Display for When {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::After(time) => write!(f, "When::After({})", duration(time)),
            _ => write!(f, "When::{self:?}"),
        }
    }
}

/// Prints the Rust expression.
impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stall(node, time) => write!(f, "Fault::Stall({node}, {})", duration(*time)),
            Self::Partition(side) => write!(f, "Fault::Partition(vec!{side:?})"),
            Self::Status(from, to, status) => {
                write!(f, "Fault::Status({from}, {to}, WorkStatus::{status:?})")
            }
            _ => write!(f, "Fault::{self:?}"),
        }
    }
}

/// Prints the Rust expression.
impl fmt::Display for Noise {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Delay(from, to, by) => write!(f, "Noise::Delay({from}, {to}, {})", duration(by)),
            Self::LateStart(by) => write!(f, "Noise::LateStart({})", duration(by)),
            Self::LateWakeup(node, by) => write!(f, "Noise::LateWakeup({node}, {})", duration(by)),
            _ => write!(f, "Noise::{self:?}"),
        }
    }
}
