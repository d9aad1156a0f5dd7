//! Turns a seed into a job and a list of operations.

use std::fmt;
use std::time::Duration;

use fastrand::Rng;
use tautline::WorkStatus;
use tautline::sim::{Fault, Scenario};

use crate::job::job_size;
use crate::workload::{Work, Workload};

/// An item that the shrinker can take out of a run.
///
/// The first number of a fault counts decisions: the fault is armed by the first round that begins
/// after so many. That keeps faults within the work and its recovery, however long those take.
#[derive(Clone)]
pub enum Operation {
    /// The workload may do this kind of work.
    Allow(Work),
    /// The fault strikes this many steps of the network after it is armed.
    Inject(u64, u64, Fault),
    /// All cuts end this many milliseconds after it is armed.
    Heal(u64, u64),
    /// The rank that arms it evicts the rank at about this distance.
    Evict(u64, usize),
}

/// Prints a Rust expression, so that a shrunk scenario can be pasted into `regressions.rs`.
impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Allow(work) => write!(f, "Allow(Work::{work:?})"),
            Self::Inject(after, steps, fault) => write!(f, "Inject({after}, {steps}, {fault})"),
            Self::Heal(after, millis) => write!(f, "Heal({after}, {millis})"),
            Self::Evict(after, distance) => write!(f, "Evict({after}, {distance})"),
        }
    }
}

/// The part of a run that shrinking leaves as it is.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    pub size: usize,
    /// How long a repair waits for replacements. Without it, ranks only shrink.
    pub repair_timeout: Option<Duration>,
    /// Whether live ranks may lose each other.
    pub breaks_links: bool,
}

/// All that the checkers know of a run beforehand.
pub struct Plan<'a> {
    pub setup: Setup,
    pub scenario: &'a Scenario<Operation>,
}

impl Plan<'_> {
    pub fn workload(&self) -> Workload {
        let (seed, timeout) = (self.scenario.seed, self.setup.repair_timeout);
        Workload { seed, rounds: 2, longest_bytes: 10_000, timeout }
    }

    fn faults(&self) -> impl Iterator<Item = &Fault> {
        let armed = self.scenario.operations.iter().filter_map(|operation| match operation {
            Operation::Inject(.., fault) => Some(fault),
            _ => None,
        });
        armed.chain(self.scenario.faults.iter().map(|(_, fault)| fault))
    }

    pub fn kills(&self, endpoint: usize) -> bool {
        self.faults().any(|fault| *fault == Fault::Kill(endpoint))
    }

    /// The total length of all stalls.
    pub fn stall_time(&self) -> Duration {
        let time =
            |fault: &Fault| if let Fault::Stall(_, time) = *fault { Some(time) } else { None };
        self.faults().filter_map(time).sum()
    }
}

pub fn random_run(seed: u64, random: &mut Rng) -> (Setup, Scenario<Operation>) {
    let size = job_size(random);
    let repair_timeout = (random.u8(..3) == 0).then_some(Duration::from_secs(20));
    let breaks_links = random.u8(..5) < 2;
    // A repair needs one process that lives through it.
    let spared = random.usize(..size);
    // Endpoints from `size` on are replacements.
    let endpoints = if repair_timeout.is_some() { size + 1 } else { size };
    let (mut operations, mut after) = (Vec::from(Work::ALL.map(Operation::Allow)), 0);
    for _ in 0..1 + seed % 4 + size as u64 / 8 {
        // Faults often come together, so that later ones meet the recovery from the first.
        after += u64::from(random.u8(..4) == 0);
        let span = (size as u64 * 300) >> random.u32(..3);
        let one = (spared + random.usize(1..endpoints)) % endpoints;
        let other = (one + random.usize(1..size)) % size;
        let kind = random.u8(..if breaks_links { 14 } else { 6 });
        let fault = match kind {
            0..4 => Fault::Kill(one),
            4..6 => Fault::Stall(other, Duration::from_micros(1 << random.u32(6..25))),
            6 | 7 => Fault::Cut(one, other),
            8 => Fault::CutOneWay(one, other),
            9 | 10 => {
                Fault::Partition((0..size).filter(|&it| it == one || random.u8(..3) == 0).collect())
            }
            11 | 12 => Fault::Status(one, other, *random.choice(WorkStatus::ALL).unwrap()),
            _ => {
                operations.push(Operation::Evict(after, random.usize(..size)));
                continue;
            }
        };
        operations.push(Operation::Inject(after, random.u64(..span), fault));
        if (6..=10).contains(&kind) && random.u8(..3) > 0 {
            operations.push(Operation::Heal(after, random.u64(..12_000)));
        }
    }
    (Setup { size, repair_timeout, breaks_links }, Scenario::new(seed, [], operations))
}
