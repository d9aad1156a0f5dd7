//! Blocking code under the scheduler.

use std::cell::Cell;
use std::time::Duration;

use tautline_driver::sim::{Fault, HaltKind, Network, Settings, When};
use tautline_driver::{Cause, Config};

use super::{SECOND, burst, mesh, network, pair};
use crate::support::Node;

#[test]
fn processes_borrow_sleep_spawn_and_return() {
    let (network, order) = (network(1), Cell::new(0));
    let stamp = |seconds, digit| {
        network.sleep(seconds * SECOND);
        order.set(order.get() * 10 + digit);
        digit
    };
    let sum = network.run(|scope| {
        let late = scope.spawn(|_| stamp(30, 1));
        let early =
            scope.spawn(|scope| stamp(10, 2) + scope.spawn(|_| stamp(10, 3)).join().unwrap());
        scope.spawn(|_| stamp(40, 4));
        late.join().unwrap() + early.join().unwrap()
    });
    assert_eq!((sum.unwrap(), order.get(), network.elapsed().as_secs()), (6, 2314, 40));
}

#[test]
fn a_loop_of_polls_lets_time_pass_cheaply() {
    let network = network(2);
    let ((mut a, to_b), _b) = pair(&network);
    network.inject(When::After(10 * SECOND), Fault::Kill(1));
    let run = network.run(|_| {
        while !a.log.failed.contains_key(&to_b) {
            a.poll();
        }
    });
    run.unwrap();
    assert!(network.elapsed() < 10 * SECOND + Duration::from_millis(1));
    assert!(network.counters().steps < 2000, "{:?}", network.counters());
}

#[test]
fn a_replacement_starts_in_the_middle_of_a_run() {
    let network = &network(3);
    let ((mut a, to_b), (mut b, to_a)) = pair(network);
    network.inject(When::Frame(5), Fault::Kill(1));
    let run = network.run(|scope| {
        let old = scope.spawn(move |_| b.failure(to_a).cause());
        burst(&mut a, to_b);
        assert_eq!(
            (a.failure(to_b).cause(), old.join()),
            (Cause::Crashed, Some(Cause::LocalFault))
        );

        let mut config = Config::default();
        config.incarnation = 1;
        let mut new = Node::new(network.endpoint(&config));
        let (to_new, to_a) = (a.peer(&new), new.peer(&a));
        scope.spawn(move |_| (0..50).for_each(|_| new.send(to_a, 10)));
        a.receive(to_new, 50);
        a.failure(to_new).cause()
    });
    assert_eq!(run.unwrap(), Cause::Departed);
}

#[test]
fn a_deadlock_names_the_seed_and_who_waits() {
    let network = network(1234);
    let run = network.run_each(mesh::<2>(&network), |_, (mut node, _)| {
        loop {
            let _ = node.endpoint.wait(None);
        }
    });
    let halt = run.unwrap_err();
    assert_eq!(halt.kind(), HaltKind::Deadlock);
    let report = halt.to_string();
    assert!(report.starts_with("seed 1234,"), "{report}");
    assert!(report.ends_with("process 1 waits on endpoint 0\n  process 2 waits on endpoint 1"));
    assert!(network.is_gone(0) && network.is_gone(1));
}

#[test]
fn an_endless_run_meets_a_limit() {
    let limits: [fn(&mut Settings); 2] =
        [|settings| settings.time_limit = SECOND, |settings| settings.step_limit = 1000];
    for (limit, words) in limits.into_iter().zip(["time limit", "step limit"]) {
        let mut settings = Settings::default();
        limit(&mut settings);
        let network = Network::new(4, settings);
        let mut endpoint = network.endpoint(&Config::default());
        let halt = network.run(|_| while endpoint.poll().is_none() {}).unwrap_err();
        assert!(halt.kind() == HaltKind::Limit && halt.to_string().contains(words), "{halt}");
    }
}

/// Waits for its link's end when dropped, as a guard over borrowed buffers would.
struct Guard<'a>(Node, tautline_driver::Peer, &'a Cell<u32>);

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        self.0.failure(self.1);
        self.2.set(self.2.get() + 1);
    }
}

#[test]
fn a_panic_unwinds_all_processes_though_their_destructors_wait() {
    let (network, dropped) = (network(5), Cell::new(0));
    let halt = network.run_each(mesh::<3>(&network), |me, (node, peers)| {
        let mut guard = Guard(node, peers[(me + 1) % 3].unwrap(), &dropped);
        burst(&mut guard.0, guard.1);
        network.sleep(if me == 1 { SECOND } else { 100 * SECOND });
        panic!("on purpose, by {me}");
    });
    let halt = halt.unwrap_err();
    assert_eq!((halt.kind(), dropped.get()), (HaltKind::Panic, 3));
    assert!(halt.to_string().contains("process 2 panicked: on purpose, by 1"), "{halt}");
    assert_eq!(network.run(|_| 7).unwrap(), 7);
}

#[test]
fn a_process_that_outlives_its_killed_endpoint_is_unwound() {
    let network = network(6);
    network.inject(When::After(SECOND), Fault::Kill(0));
    network.inject(When::After(SECOND), Fault::Kill(1));
    let results = network.run_each(mesh::<3>(&network), |me, (mut node, _)| {
        loop {
            match me {
                0 => drop(node.endpoint.poll()),
                1 => drop(node.endpoint.wait(None)),
                _ => return node.wait_until(|log| log.failed.len() == 2),
            }
        }
    });
    assert_eq!(results.unwrap(), [None, None, Some(())]);
}

#[test]
#[should_panic(expected = "seed 7: this wait would never end")]
fn a_hopeless_wait_outside_a_run_does_not_hang() {
    let _ = network(7).endpoint(&Config::default()).wait(None);
}

#[test]
fn hosts_are_equal_only_when_asked_for() {
    let (network, config) = (network(8), Config::default());
    let placed = [0, 0, 1].map(|host| network.endpoint_on(host, &config).address().host());
    let alone = [(); 2].map(|()| network.endpoint(&config).address().host());
    assert_eq!(placed, [0, 0, 1]);
    assert!(alone[0] != alone[1] && !placed.iter().any(|host| alone.contains(host)));
}

#[test]
fn thousands_of_endpoints_pass_a_barrier_in_logarithmic_depth() {
    const ROUNDS: usize = 12;
    const COUNT: usize = 1 << ROUNDS;
    let network = network(9);
    let endpoints: Vec<_> = (0..COUNT).map(|_| network.endpoint(&Config::default())).collect();
    let addresses: Vec<_> = endpoints.iter().map(|endpoint| endpoint.address().clone()).collect();
    let run = network.run_each(endpoints, |me, endpoint| {
        let mut node = Node::new(endpoint);
        for distance in (0..ROUNDS).map(|round| 1 << round) {
            let [to, from] = [me + distance, me + COUNT - distance]
                .map(|other| node.endpoint.add_peer(&addresses[other % COUNT]).unwrap());
            node.send(to, 8);
            node.receive(from, 1);
        }
        node.flush();
        node
    });
    let nodes = run.unwrap();
    network.check_credits().unwrap();
    let counters = network.counters();
    assert_eq!(counters.frames as usize, COUNT * ROUNDS);
    assert_eq!(counters.links as usize, COUNT * ROUNDS - COUNT / 2);
    // A chain can also run through a frame that arrived early, for a later round.
    assert!((ROUNDS..4 * ROUNDS).contains(&(counters.depth as usize)), "{counters:?}");
    network.run_each(nodes, |_, node| drop(node)).unwrap();
}
