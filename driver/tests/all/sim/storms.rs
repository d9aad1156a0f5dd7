//! Random traffic under random faults.

use std::time::Duration;

use fastrand::Rng;
use tautline_driver::sim::{self, Counters, Fault, Scenario, Settings, When};
use tautline_driver::{Access, Config, Key, Lane, Peer, Posted, WorkStatus};

use super::SECOND;
use crate::support::{Node, pattern};

const TABLE_BYTES: usize = 5000;

/// What endpoint `from` posts for endpoint `to`: a read of its table, or a message of `len` bytes.
#[derive(Clone, Copy, Debug)]
struct Post {
    from: usize,
    to: usize,
    is_read: bool,
    is_control: bool,
    len: usize,
}

fn random_fault(random: &mut Rng, count: usize) -> Fault {
    let (one, other) = (random.usize(..count), random.usize(..count));
    match random.u8(..8) {
        0 => Fault::Kill(one),
        1 => Fault::Stall(one, Duration::from_millis(random.u64(..8000))),
        2 => Fault::Partition((0..count).filter(|_| random.bool()).collect()),
        3 => Fault::Cut(one, other),
        4 => Fault::CutOneWay(one, other),
        5 => Fault::Status(one, other, *random.choice(WorkStatus::ALL).unwrap()),
        _ => Fault::Heal,
    }
}

/// The settings and the number of endpoints for a seed.
fn setup(seed: u64) -> (Settings, usize) {
    let (mut random, mut settings) = (Rng::with_seed(!seed), Settings::default());
    (settings.data_credits, settings.control_credits) = (random.u16(1..6), random.u16(1..3));
    (settings.queue_depth, settings.card) = (random.u16(1..8), random.bool());
    settings.in_flight_percent = random.u8(..60);
    (settings, random.usize(2..6))
}

fn random_scenario(seed: u64) -> Scenario<Post> {
    let (mut random, count) = (Rng::with_seed(seed), setup(seed).1);
    let mut faults =
        Vec::from_iter((0..random.usize(..4)).map(|_| {
            (When::Step(random.u64(..300 * count as u64)), random_fault(&mut random, count))
        }));
    faults.push((When::After(Duration::from_millis(random.u64(1..12_000))), Fault::Heal));
    let posts = (0..count).cycle().take(30 * count).map(|from| Post {
        from,
        to: (from + random.usize(1..count)) % count,
        is_read: random.u8(..8) == 0,
        is_control: random.bool(),
        len: random.usize(..=256),
    });
    Scenario::new(seed, faults, posts)
}

/// Posts once, and again after each `Credit` event, until the post is taken or the link ends.
fn post(node: &mut Node, peer: Peer, key: &Key, table: &[u8], post: Post) {
    let (lane, len) = (if post.is_control { Lane::Control } else { Lane::Data }, post.len);
    let into = post.is_read.then(|| node.span(&[0; TABLE_BYTES]));
    loop {
        node.log.credited.remove(&peer);
        let posted = match &into {
            Some(into) => node.post(|at, token| at.read(peer, key, 0, into, token)),
            None => node.post_numbered(peer, lane, len),
        };
        match posted {
            Ok(Posted::NoCredit) => node
                .wait_until(|log| log.credited.contains(&peer) || log.failed.contains_key(&peer)),
            Ok(_) => break,
            Err(error) => return assert!(error.failure().is_some(), "{error}"),
        }
    }
    if let Some(into) = into {
        let token = node.token;
        node.wait_until(|log| !log.in_flight.contains(&token));
        let bytes = into.into_region().unwrap();
        assert!(node.log.outcomes[&token].is_err() || *bytes == *table);
    }
}

/// Checks order, loss, completions and credits, and that everything ends.
fn storm(scenario: &Scenario<Post>) -> (Counters, Duration) {
    let (seed, (settings, count)) = (scenario.seed, setup(scenario.seed));
    let network = scenario.network(settings);
    let has_faults = scenario.faults.iter().any(|(_, fault)| *fault != Fault::Heal);
    let mut nodes: Vec<_> =
        (0..count).map(|_| Node::new(network.endpoint(&Config::default()))).collect();
    let table = pattern(seed, TABLE_BYTES);
    let directory: Vec<_> = (nodes.iter_mut())
        .map(|node| {
            let memory = node.span(&table);
            (node.endpoint.address().clone(), node.endpoint.export(memory, Access::Read).unwrap())
        })
        .collect();

    let results = network.run_each(&mut nodes, |me, node| {
        for &operation in scenario.operations.iter().filter(|post| post.from == me) {
            let (address, key) = &directory[operation.to];
            let peer = node.endpoint.add_peer(address).unwrap();
            post(node, peer, key, &table, operation);
            network.check_credits().unwrap();
        }
        while network.elapsed() < 120 * SECOND && !network.is_gone(me) {
            node.wait_for(20 * SECOND);
        }
    });
    results.unwrap();
    network.check_credits().unwrap();

    for (from, to) in (0..count).flat_map(|from| (0..count).map(move |to| (from, to))) {
        let Ok([sender, receiver]) = nodes.get_disjoint_mut([from, to]) else { continue };
        let (peer, source) = (sender.peer(receiver), receiver.peer(sender));
        let (sent, received) = (sender.sent(peer), receiver.check(source));
        let failed = sender.log.failed.contains_key(&peer);
        assert!(received <= sent && (has_faults || !failed), "seed {seed}");
        if !network.is_gone(from) {
            assert!(sender.log.in_flight.is_empty(), "seed {seed}: work never completed");
            assert!(failed || received == sent || network.is_gone(to), "seed {seed}: a loss");
        }
    }
    (network.counters(), network.elapsed())
}

#[test]
fn links_keep_order_and_lose_nothing_under_random_faults() {
    let seeds = std::env::var("DRIVER_TEST_SEEDS").map_or(300, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let run = |scenario: &Scenario<Post>| {
            storm(scenario);
            Ok(())
        };
        sim::check(random_scenario(crate::support::seeds::seed(seed)), run).unwrap();
    }
}

#[test]
fn a_seed_replays_its_run() {
    let traces: std::collections::HashSet<u64> = (0..20)
        .map(|seed| {
            let first = storm(&random_scenario(seed));
            assert_eq!(
                first,
                std::thread::spawn(move || storm(&random_scenario(seed))).join().unwrap()
            );
            first.0.trace
        })
        .collect();
    assert_eq!(traces.len(), 20);
}
