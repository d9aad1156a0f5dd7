//! Endpoints in event loops, behind handles and under observation.

mod epoll;
mod examples;
mod futures;
mod handles;
mod observing;

use tautline::{Handle, Reach, Secret, Settings, Unjoined};

/// A whole job in this process.
fn job<const SIZE: usize>(settings: &Settings) -> [tautline::Endpoint; SIZE] {
    let secret = Secret::new("embedding");
    let ranks = [(); SIZE].map(|()| Unjoined::open(settings, &secret, Reach::Host).unwrap());
    let addresses = ranks.each_ref().map(|rank| rank.address().clone());
    ranks.map(|rank| rank.join(&addresses).unwrap())
}

fn spawned(endpoint: tautline::Endpoint) -> Handle {
    let (handle, pump) = endpoint.share();
    pump.spawn().unwrap();
    handle
}

/// Runs a test that has its whole job in one process, on each transport and under a watchdog.
fn watched(body: impl Fn(Settings)) {
    let ranks = crate::support::processes::Ranks::new(1);
    ranks.on_each_transport(|| body(Settings::from_env().unwrap()));
}
