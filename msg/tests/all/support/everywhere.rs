//! Runs one body as a job under many simulated networks, and on every real transport.

use tautline::sim::{self, Network};
use tautline::{Endpoint, Settings};

use super::processes::Ranks;

/// A network and settings that follow from the seed. Odd seeds get the tightest limits.
pub fn simulated(seed: u64) -> (Network, Settings) {
    let (mut network, mut settings) = (sim::Settings::default(), Settings::default());
    network.card = has_cards(seed);
    if has_one_credit(seed) {
        (network.data_credits, network.control_credits) = (1, 1);
        network.max_payload_bytes = 1024;
        settings = settings.eager_budget_bytes(4096);
    }
    (Network::new(super::seeds::seed(seed), network), settings)
}

pub fn has_one_credit(seed: u64) -> bool {
    seed & 1 == 1
}

pub fn has_cards(seed: u64) -> bool {
    seed & 2 == 0
}

pub fn in_sim(size: usize, seeds: u64, body: impl Fn(&Endpoint)) {
    for seed in 0..seeds {
        let (network, settings) = simulated(seed);
        let ranks = sim::job(&network, size, &settings).unwrap();
        let run = network.run_each(ranks, |_, endpoint| {
            body(&endpoint);
            endpoint.close().unwrap();
        });
        run.unwrap();
    }
}

pub fn in_processes(size: usize, body: impl Fn(&Endpoint)) {
    Ranks::new(size as u32).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        body(&endpoint);
        endpoint.close().unwrap();
    });
}

pub fn everywhere(size: usize, body: impl Fn(&Endpoint)) {
    // First, since each process runs the test from its start.
    in_processes(size, &body);
    in_sim(size, 8, &body);
}

/// Bytes that differ by position and by `salt`.
pub fn pattern(len: usize, salt: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..251).map(|at| (at + salt * 7) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(period.len()));
    bytes.truncate(len);
    bytes
}
