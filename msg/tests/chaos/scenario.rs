//! All that follows from a seed: the job, its network, and what goes wrong.

use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, Network};
use tautline::{Settings, WorkStatus};

use crate::workload::Workload;

#[derive(Clone, Debug)]
pub enum Blow {
    Fault(Fault),
    /// A cut, and perhaps the time until it heals.
    Cut(Fault, Option<Duration>),
    /// One live rank gives another up.
    Evict,
}

#[derive(Clone, Debug)]
pub struct Strike {
    /// It is armed by the first round that begins after this many verdicts,
    pub after_verdicts: u64,
    /// and comes this many steps of the network later.
    pub steps: u64,
    pub blow: Blow,
}

#[derive(Debug)]
pub struct Scenario {
    pub size: usize,
    pub workload: Workload,
    pub strikes: Vec<Strike>,
    /// Whether ranks that live may lose each other.
    pub breaks_links: bool,
}

/// A network and settings, often with the tightest limits.
pub fn surroundings(seed: u64, random: &mut Rng) -> (Network, Settings) {
    let mut network = sim::Settings::default();
    network.card = random.bool();
    network.data_credits = [1, 2, 8][random.usize(..3)];
    network.control_credits = random.u16(1..=2);
    network.queue_depth = [1, 8][random.usize(..2)];
    network.max_payload_bytes = [1024, 4096][random.usize(..2)];
    network.in_flight_percent = [0, 10, 60][random.usize(..3)];
    network.max_delay = Duration::from_micros([5, 100, 2000][random.usize(..3)]);
    (network.stack_bytes, network.step_limit) = (256 << 10, 20_000_000);
    let mut settings = Settings::default();
    if random.bool() {
        settings = settings.eager_budget_bytes(4096);
    }
    (Network::new(seed, network), settings)
}

/// Mostly small, since most bugs need few ranks and a seed's cost grows faster than its size.
pub fn job_size(random: &mut Rng) -> usize {
    match random.u32(..500) {
        0 => random.usize(17..=64),
        1..25 => random.usize(7..=16),
        _ => random.usize(2..=6),
    }
}

impl Scenario {
    pub fn kills(&self, endpoint: usize) -> bool {
        self.strikes
            .iter()
            .any(|it| matches!(it.blow, Blow::Fault(Fault::Kill(at)) if at == endpoint))
    }

    pub fn new(seed: u64, random: &mut Rng) -> Self {
        let size = job_size(random);
        let patience = (random.u8(..3) == 0).then_some(Duration::from_secs(20));
        let workload = Workload { seed, rounds: 2, longest_bytes: 10_000, patience };
        let breaks_links = random.u8(..5) < 2;
        // A repair needs one process that lives through it.
        let spared = random.usize(..size);
        let mut after_verdicts = 0;
        let strike = |_| {
            // Strikes often come together, so that later ones meet the recovery from the first.
            after_verdicts += u64::from(random.u8(..4) == 0);
            let span = (size as u64 * 300) >> random.u32(..3);
            // Endpoints from `size` on are replacements.
            let endpoints = if patience.is_some() { size + 1 } else { size };
            let one = (spared + random.usize(1..endpoints)) % endpoints;
            let other = (one + random.usize(1..size)) % size;
            let time = Duration::from_micros(1 << random.u32(6..25));
            let heals = (random.u8(..3) > 0).then(|| Duration::from_millis(random.u64(..12_000)));
            let blow = match random.u8(..if breaks_links { 14 } else { 6 }) {
                0..4 => Blow::Fault(Fault::Kill(one)),
                4..6 => Blow::Fault(Fault::Stall(other, time)),
                6 | 7 => Blow::Cut(Fault::Cut(one, other), heals),
                8 => Blow::Cut(Fault::CutOneWay(one, other), heals),
                9 | 10 => {
                    let side = (0..size).filter(|&it| it == one || random.u8(..3) == 0);
                    Blow::Cut(Fault::Partition(side.collect()), heals)
                }
                11 | 12 => {
                    let status = WorkStatus::ALL[random.usize(..WorkStatus::ALL.len())];
                    Blow::Fault(Fault::Status(one, other, status))
                }
                _ => Blow::Evict,
            };
            Strike { after_verdicts, steps: random.u64(..span), blow }
        };
        let strikes = (0..1 + seed % 4 + size as u64 / 8).map(strike).collect();
        Self { size, workload, strikes, breaks_links }
    }
}
