//! Windows, on every route that an access can take.

use std::time::Duration;

use tautline::sim::{self, Network};
use tautline::{Comm, Endpoint, Transport};

use crate::support::everywhere::simulated;
use crate::support::processes::Ranks;

/// Runs a block with a zeroed window over a vector, and again with an allocated one.
macro_rules! with_each_kind {
    ($comm:expr, $element:ty, $len:expr, |$window:ident| $body:block) => {{
        let $window = $comm.create_window(vec![<$element>::default(); $len]).unwrap();
        $body
        $window.free().unwrap();
        let $window = $comm.allocate_window::<$element>($len).unwrap();
        $body
        $window.free().unwrap();
    }};
}

/// Makes a test of each scenario with its numbers of ranks, and one that runs them all on verbs.
macro_rules! scenarios {
    ($($name:ident: $sizes:expr,)+) => {
        mod on_every_route {
            $(#[test]
            fn $name() {
                crate::windows::on_every_route(&$sizes, super::$name);
            })+
        }

        #[test]
        #[ignore = "needs an RDMA device"]
        fn all_on_verbs() {
            $(for size in $sizes.into_iter().filter(|&size| size <= 3) {
                crate::windows::in_job(size, ("TAUTLINE_TRANSPORT", "verbs"), $name);
            })+
        }
    };
}
pub(crate) use scenarios;

mod atomics;
mod busy;
mod deadlines;
mod endings;
mod epochs;
mod examples;
mod panics;
mod passive;

/// The rank on which a scenario runs.
pub struct Rank<'e> {
    pub world: Comm<'e>,
    network: Option<&'e Network>,
}

impl Rank<'_> {
    /// Lets a little time pass with no call on the endpoint.
    pub fn sleep_briefly(&self) {
        let time = Duration::from_millis(1);
        self.network.map_or_else(|| std::thread::sleep(time), |network| network.sleep(time));
    }

    /// The transport of the link to a rank that this rank has talked to.
    pub fn transport(&self, rank: usize) -> Transport {
        self.world.path(rank).unwrap().unwrap().transport
    }

    /// Whether reads and writes should need no call by a rank that this one has talked to.
    pub fn is_one_sided(&self, rank: usize) -> bool {
        let path = self.world.path(rank).unwrap().unwrap();
        match path.transport {
            Transport::Sim => self.network.unwrap().seed() & 2 == 0,
            Transport::Shm => !path.fallback.is_some_and(|why| why.contains("double copy")),
            other => other == Transport::Verbs,
        }
    }
}

fn run(endpoint: Endpoint, network: Option<&Network>, body: impl Fn(&Rank<'_>)) {
    body(&Rank { world: endpoint.world(), network });
    endpoint.close().unwrap();
}

pub fn in_job(size: usize, (name, value): (&str, &str), body: impl Fn(&Rank<'_>)) {
    let ranks = Ranks::new(size as u32).env("TAUTLINE_TRANSPORT", "shm").env(name, value);
    ranks.run(|| run(tautline::init().unwrap(), None, body));
}

pub fn in_network(network: &Network, ranks: Vec<Endpoint>, body: impl Fn(&Rank<'_>)) {
    let outcome = network.run_each(ranks, |_, endpoint| run(endpoint, Some(network), &body));
    outcome.unwrap();
}

pub fn in_seeds(size: usize, seeds: u64, body: impl Fn(&Rank<'_>)) {
    for (network, settings) in (0..seeds).map(simulated) {
        in_network(&network, sim::job(&network, size, &settings).unwrap(), &body);
    }
}

/// Real processes get up to three ranks, and the simulation any number.
pub fn on_every_route(sizes: &[usize], body: fn(&Rank<'_>)) {
    for &size in sizes.iter().filter(|&&size| size <= 3) {
        in_job(size, ("TAUTLINE_SHM_SINGLE_COPY", "yes"), body);
        in_job(size, ("TAUTLINE_SHM_SINGLE_COPY", "no"), body);
        in_job(size, ("TAUTLINE_TRANSPORT", "tcp"), body);
    }
    sizes.iter().for_each(|&size| in_seeds(size, if size <= 3 { 8 } else { 4 }, body));
}
