//! Endpoints in event loops, behind handles and under observation.

mod closing;
mod dropping;
mod epoll;
mod examples;
mod futures;
mod handles;
mod observing;
mod panics;
mod refusals;

use std::time::Duration;

use tautline::{Handle, Operation, Pump, Reach, Secret, Settings, Turn, Unjoined, sim};

use crate::support::everywhere::simulated;

const LARGE: usize = 300_001;

fn alone(settings: &Settings) -> (Handle, Pump) {
    sim::job(&simulated(0).0, 1, settings).unwrap().remove(0).share()
}

fn turn_until_idle(pump: &mut Pump) {
    while pump.turn() == Turn::Busy {}
}

#[track_caller]
fn ended<T>(mut operation: Operation<T>) -> T {
    operation.wait_timeout(Duration::ZERO).expect("it is still open")
}

/// Turns a pump until an operation has ended, letting a simulated network's time pass.
fn turn_until<T>(pump: &mut Pump, network: Option<&sim::Network>, operation: Operation<T>) -> T {
    let began = std::time::Instant::now();
    while !operation.is_done() {
        assert!(began.elapsed() < Duration::from_secs(60), "the operation does not end");
        step(pump, network);
    }
    ended(operation)
}

fn step(pump: &mut Pump, network: Option<&sim::Network>) {
    _ = pump.turn();
    network.map_or_else(std::thread::yield_now, |it| it.sleep(Duration::from_micros(2)));
}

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
fn on_each_transport(body: impl Fn(Settings)) {
    let ranks = crate::support::processes::Ranks::new(1);
    ranks.on_each_transport(|| body(Settings::from_env().unwrap()));
}
