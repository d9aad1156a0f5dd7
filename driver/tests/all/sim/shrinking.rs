//! A scenario that fails is shrunk to its cause.

use std::cell::Cell;
use std::error::Error;
use std::time::{Duration, Instant};

use tautline_driver::sim::{self, Counters, Fault, Noise, Scenario, Settings, When};
use tautline_driver::{Config, Lane, WorkStatus};

use super::SECOND;
use crate::support::Node;

const MILLISECOND: Duration = Duration::from_millis(1);
const NODES: usize = 3;

/// A message from the first endpoint to the second.
type Message = (usize, usize);

/// Sends one message each millisecond. Returns the source and destination of each arrival.
fn exchange(scenario: &Scenario<Message>) -> Result<(Vec<Message>, Counters), Box<dyn Error>> {
    let network = scenario.network(Settings::default());
    let mut nodes = [(); NODES].map(|()| Node::new(network.endpoint(&Config::default())));
    let addresses = nodes.each_ref().map(|node| node.endpoint.address().clone());
    let arrivals = network.run_each(&mut nodes, |me, node| {
        let peers = addresses.each_ref().map(|address| node.endpoint.add_peer(address).ok());
        peers.iter().flatten().for_each(|&peer| _ = node.endpoint.connect(peer));
        while node.wait_for(MILLISECOND) {}
        for &(_, to) in scenario.operations.iter().filter(|&&(from, _)| from == me) {
            let _ = node.post_numbered(peers[to].unwrap(), Lane::Data, 8);
            while node.wait_for(MILLISECOND) {}
        }
        while node.wait_for(SECOND) {}
        let source = |peer| peers.iter().position(|&it| it == Some(peer)).unwrap();
        Vec::from_iter(node.log.inbox.iter().map(|message| (source(message.peer), me)))
    })?;
    Ok((arrivals.into_iter().flatten().flatten().collect(), network.counters()))
}

fn all_pairs(times: usize) -> Vec<Message> {
    [(0, 1), (0, 2), (1, 0), (1, 2), (2, 0), (2, 1)].repeat(times)
}

#[test]
fn a_planted_fault_is_found_among_harmless_ones() {
    let planted = (When::Now, Fault::CutOneWay(2, 1));
    let harmless =
        |step: u64| (When::Step(20 * step), Fault::Stall(step as usize % NODES, MILLISECOND));
    let mut faults = Vec::from_iter((0..12).map(harmless));
    faults.insert(7, planted.clone());
    let run = |scenario: &Scenario<Message>| {
        let (sent, arrived) = (&scenario.operations, exchange(scenario)?.0);
        match sent.contains(&(2, 1)) && !arrived.contains(&(2, 1)) {
            true => Err("a message was lost".into()),
            false => Ok(()),
        }
    };
    let shrunk = sim::check(Scenario::new(5, faults, all_pairs(4)), run).unwrap_err();
    let Scenario { faults, operations, noise, .. } = shrunk.scenario().clone();
    assert_eq!((faults, operations, noise), (vec![planted], vec![(2, 1)], Some(vec![])));
    assert!(shrunk.is_minimal() && run(shrunk.scenario()).is_err());
}

/// The planted bug is that endpoint 0 relies on the order in which two messages usually arrive.
#[test]
fn a_race_is_shrunk_to_the_one_delay_that_decides_it() {
    let mut unusual = exchange(&Scenario::new(0, [], [(1, 0), (2, 0)]).with_noise([])).unwrap().0;
    unusual.reverse();
    let run = |scenario: &Scenario<Message>| {
        assert!(exchange(scenario)?.0 != unusual, "overtaken");
        Ok(())
    };
    let races = (0..8).map(|seed| sim::check(Scenario::new(seed, [], [(1, 0), (2, 0)]), run));
    let races = Vec::from_iter(races.filter_map(Result::err));
    assert!(!races.is_empty());
    for shrunk in races {
        assert_eq!(shrunk.scenario().noise.as_ref().map(Vec::len), Some(1), "{shrunk}");
    }
}

#[test]
fn recorded_noise_replays_the_run_exactly() {
    for seed in 0..8 {
        let scenario = Scenario::new(seed, [(When::Frame(9), Fault::Kill(1))], all_pairs(3));
        let mut runs = Vec::new();
        // The first run is repeated to record it, and the third run replays that.
        let _ = sim::check(scenario, |scenario| {
            if runs.len() < 3 {
                runs.push((exchange(scenario)?, scenario.noise.is_some()));
            }
            Err("on purpose".into())
        });
        assert!(runs[0].0 == runs[2].0 && runs[2].1, "seed {seed}");
    }
}

#[test]
fn shrinking_does_not_drift_to_another_failure() {
    // Both panics have the same message, and both are reported by the same `?`.
    let run = |scenario: &Scenario<u8>| {
        let has = |number| scenario.operations.contains(&number);
        scenario.network(Settings::default()).run(|_| {
            assert!(!(has(2) && has(5)), "on purpose");
            assert!(has(7), "on purpose");
        })?;
        Ok(())
    };
    let shrunk = sim::check(Scenario::new(0, [], 0..9), run).unwrap_err();
    assert_eq!(shrunk.scenario().operations, [2, 5]);
}

#[test]
fn a_trial_that_never_ends_is_halted_when_the_time_is_up() {
    let mut settings = Settings::default();
    (settings.step_limit, settings.time_limit) = (u64::MAX, Duration::MAX);
    let began = Instant::now();
    let shrunk = sim::check_within(50 * MILLISECOND, Scenario::new(0, [], 0..4), |scenario| {
        let network = scenario.network(settings.clone());
        network.run(|_| {
            while scenario.operations.len() < 4 {
                network.sleep(MILLISECOND);
            }
        })?;
        Err("on purpose".into())
    });
    let shrunk = shrunk.unwrap_err();
    assert!(!shrunk.is_minimal() && shrunk.scenario().operations.len() == 4, "{shrunk}");
    assert!(began.elapsed() < 60 * SECOND);
}

#[test]
fn a_failure_that_does_not_repeat_is_reported_whole() {
    let is_first = Cell::new(true);
    let run = |_: &Scenario<u8>| if is_first.take() { Err("once".into()) } else { Ok(()) };
    let shrunk = sim::check(Scenario::new(0, [], 0..4), run).unwrap_err();
    assert_eq!((shrunk.failure(), shrunk.scenario().operations.len()), ("once", 4));
    assert!(!shrunk.is_minimal());
}

#[test]
fn only_the_first_run_prints_its_panic() {
    const CHILD: &str = "TEST_PRINTS_PANICS";
    if std::env::var_os(CHILD).is_some() {
        let _ = sim::check(Scenario::new(0, [], 0..50), |_| panic!("in a trial"));
        panic!("afterwards");
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    child.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]).env(CHILD, "");
    let output = String::from_utf8(child.output().unwrap().stderr).unwrap();
    assert_eq!(
        ["in a trial", "afterwards"].map(|it| output.matches(it).count()),
        [1, 1],
        "{output}"
    );
}

#[test]
fn a_scenario_prints_as_the_expression_that_builds_it() {
    macro_rules! check {
        ($scenario:expr) => {
            let bare = |text: &str| text.replace([' ', '\n'], "").replace(",]", "]");
            assert_eq!(bare(&format!("{:?}", $scenario)), bare(stringify!($scenario)));
        };
    }
    check!(
        Scenario::new(
            7,
            [
                (When::After(Duration::from_millis(1500)), Fault::Stall(1, Duration::from_secs(2))),
                (When::FrameFrom(0, 3), Fault::Partition(vec![0, 2])),
                (When::Now, Fault::Status(0, 1, WorkStatus::RemoteAccess))
            ],
            [Some(1), None]
        )
        .with_noise([(4, Noise::Delay(0, 1, Duration::from_nanos(1234))), (0, Noise::InFlight(1))])
    );
}
