//! A simulated job on a network with random settings.

use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Network, Scenario};
use tautline::{Endpoint, Settings};

use crate::simulated::run_respawning;

/// Settings for the network and for the ranks, often with the tightest limits.
fn random_settings(seed: u64) -> (sim::Settings, Settings) {
    let mut random = Rng::with_seed(seed.rotate_left(17));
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
    (network, settings)
}

/// A random size: mostly small, since most bugs need few ranks and a seed's cost grows faster than its size.
pub fn job_size(random: &mut Rng) -> usize {
    match random.u32(..500) {
        0 => random.usize(17..=64),
        1..25 => random.usize(7..=16),
        _ => random.usize(2..=6),
    }
}

/// A simulated job, under a launcher that may replace the processes that are killed.
pub struct Job {
    pub network: Network,
    pub settings: Settings,
    size: usize,
}

impl Job {
    pub fn new<Op>(scenario: &Scenario<Op>, size: usize) -> Self {
        let (network, settings) = random_settings(scenario.seed);
        Self { network: scenario.network(network), settings, size }
    }

    pub fn number(&self, endpoint: &Endpoint) -> usize {
        self.network.number(&endpoint.address()).expect("it is on this network")
    }

    pub fn run(&self, respawns: bool, body: &dyn Fn(&Endpoint)) {
        let ranks = sim::job(&self.network, self.size, &self.settings).unwrap();
        if respawns {
            return run_respawning(&self.network, &self.settings, ranks, body);
        }
        self.network.run_each(ranks, |_, endpoint| body(&endpoint)).unwrap();
    }
}
