//! The snippets that are not whole programs, each in the surroundings that its page describes.
#![allow(
    unused_variables,
    unused_assignments,
    reason = "a snippet stops before it uses its result"
)]

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::*;

type Ran = std::result::Result<(), Box<dyn std::error::Error>>;

macro_rules! snippet {
    ($name:literal) => {
        include!(concat!(env!("OUT_DIR"), "/snippets/", $name))
    };
}

/// Runs a simulated job, and says for each rank whether it got through.
fn job(size: usize, fault: Option<Fault>, body: impl Fn(&Endpoint) -> Ran) -> Vec<bool> {
    let network = Network::new(1, Default::default());
    let ranks = sim::job(&network, size, &Settings::default()).unwrap();
    fault
        .into_iter()
        .for_each(|fault| network.inject(When::After(Duration::from_millis(10)), fault));
    let ends = network.run_each(ranks, |rank, endpoint| {
        body(&endpoint).inspect_err(|error| println!("rank {rank}: {error}")).is_ok()
    });
    ends.unwrap().into_iter().map(|end| end == Some(true)).collect()
}

#[test]
fn collectives() {
    let body = |endpoint: &Endpoint| {
        snippet!("collectives_1");
        Ok(())
    };
    assert_eq!(job(6, None, body), [true; 6]);
}

#[test]
fn only_the_larger_side_of_a_partition_goes_on() {
    let body = |endpoint: &Endpoint| {
        let world = endpoint.world();
        endpoint.wait_failure(Deadline::NEVER);
        snippet!("faults_2");
        Ok(())
    };
    assert_eq!(job(5, Some(Fault::Partition(vec![0, 1])), body), [false, false, true, true, true]);
}

#[test]
fn a_rank_that_hangs_is_found_and_evicted() {
    let body = |endpoint: &Endpoint| {
        let (mut comm, parts, mut sums) = (endpoint.world(), [1.0], [0.0]);
        if comm.rank() == 1 {
            // The stall strikes during this wait.
            endpoint.wait_failure(Duration::from_secs(1));
        }
        snippet!("faults_3");
        assert_eq!(comm.size(), 2);
        Ok(())
    };
    let hang = Fault::Stall(1, Duration::from_secs(200));
    assert_eq!(job(3, Some(hang), body), [true, false, true]);
}

#[test]
fn survivors_shrink_and_finish_their_step() {
    let step = |comm: &Comm<'_>| (0..1000).try_for_each(|_| comm.barrier());
    let body = |endpoint: &Endpoint| {
        snippet!("faults_1");
        Ok(())
    };
    assert_eq!(job(3, Some(Fault::Kill(1)), body), [true, false, true]);
}

#[test]
fn repair() {
    let body = |endpoint: &Endpoint| {
        let patience = Duration::from_secs(30);
        snippet!("faults_5");
        Ok(())
    };
    assert_eq!(job(1, None, body), [true]);
}

#[test]
fn redirect() {
    const TASK: u64 = 3;
    let (worker, task) = (1, [7u32]);
    let body = |endpoint: &Endpoint| {
        if endpoint.world().rank() == worker {
            let comm = endpoint.redirecting(1, 0..2, Duration::ZERO)?;
            assert_eq!(comm.recv_vec::<u32>(0, TASK)?.0, task);
        } else {
            snippet!("faults_6");
        }
        Ok(())
    };
    assert_eq!(job(2, None, body), [true; 2]);
}

#[test]
fn keys_and_windows() {
    const KEY: u64 = 1;
    const READY: u64 = 2;
    let body = |endpoint: &Endpoint| {
        let world = endpoint.world();
        match world.rank() {
            0 => snippet!("windows_2"),
            _ => snippet!("windows_3"),
        }
        snippet!("windows_1");
        Ok(())
    };
    assert_eq!(job(2, None, body), [true; 2]);
}

#[test]
fn limits() -> Ran {
    snippet!("limits_1");
    Ok(())
}

#[test]
fn settings() -> Ran {
    snippet!("settings_1");
    Ok(())
}

#[test]
fn simulation() -> Ran {
    snippet!("simulation_1");
    Ok(())
}

// These would listen for other hosts, so they are only compiled.

const _: fn(Settings, Secret, Vec<Address>, usize) -> Ran =
    |settings, secret, mut addresses, rank| {
        snippet!("faults_4");
        Ok(())
    };

const _: fn(String) -> Ran = |address| {
    snippet!("services_1");
    Ok(())
};

const _: fn(Secret) -> Ran = |secret| {
    let my_allgather = |blob| vec![blob];
    snippet!("clusters_1");
    Ok(())
};
