//! Simulated jobs that more than one test binary uses.

use std::cell::RefCell;
use std::time::Duration;

use tautline::sim::{self, Network, Scenario, Scope};
use tautline::{Address, Endpoint, Settings};

pub const SECOND: Duration = Duration::from_secs(1);

/// A job on a network without noise, where only the test's own sleeps decide the order of events.
pub fn quiet_job(size: usize, settings: sim::Settings) -> (Network, Vec<Endpoint>) {
    let network = Scenario::<()>::new(0, [], []).with_noise([]).network(settings);
    let ranks = sim::job(&network, size, &Settings::default()).unwrap();
    (network, ranks)
}

/// Answers the other ranks for a while.
pub fn serve_for(endpoint: &Endpoint, time: Duration) {
    let until = endpoint.now() + time;
    while endpoint.wait_for_progress(until) {}
}

/// Runs `body` on each rank, under a launcher that replaces every process that is killed.
pub fn run_respawning(
    network: &Network,
    settings: &Settings,
    ranks: Vec<Endpoint>,
    body: &dyn Fn(&Endpoint),
) {
    let addresses = RefCell::new(ranks.iter().map(Endpoint::address).collect());
    let launcher = Launcher { network, settings, addresses, body };
    let run = network.run(|scope| {
        for (rank, endpoint) in ranks.into_iter().enumerate() {
            launcher.supervise(scope, rank, Some(endpoint));
        }
    });
    run.unwrap();
}

struct Launcher<'a> {
    network: &'a Network,
    settings: &'a Settings,
    addresses: RefCell<Vec<Address>>,
    body: &'a dyn Fn(&Endpoint),
}

impl Launcher<'_> {
    fn supervise<'env>(&'env self, scope: &Scope<'env>, rank: usize, first: Option<Endpoint>) {
        let Self { network, settings, addresses, body } = self;
        let process = scope.spawn(move |_| {
            let endpoint = first
                .unwrap_or_else(|| sim::replacement(network, addresses, rank, settings).unwrap());
            body(&endpoint);
            !network.is_gone(network.number(&endpoint.address()).unwrap())
        });
        scope.spawn(move |scope| {
            if process.join() != Some(true) {
                self.supervise(scope, rank, None);
            }
        });
    }
}
