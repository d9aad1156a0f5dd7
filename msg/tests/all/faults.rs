//! Every survivor hears of a death, once, and nobody takes a departure for one.

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{Any, Cause, Deadline, Endpoint, ErrorKind, SendState, Waited};

use crate::support::everywhere::{in_sim, simulated};
use crate::support::processes::{Ranks, crash};
use crate::support::simulated::SECOND;

/// Runs a simulated job, and returns what each rank that was not killed has returned.
pub fn survivors<T>(
    seed: u64,
    size: usize,
    prepare: impl FnOnce(&Network),
    body: impl Fn(&Network, &Endpoint) -> T,
) -> Vec<Option<T>> {
    let (network, settings) = simulated(seed);
    let ranks = sim::job(&network, size, &settings).unwrap();
    prepare(&network);
    let run = network.run_each(ranks, |rank, endpoint| {
        let result = body(&network, &endpoint);
        let closed = endpoint.close();
        (!network.is_gone(rank) || closed.is_ok()).then_some(result)
    });
    run.unwrap().into_iter().map(Option::flatten).collect()
}

/// Runs a simulated job that starts with no fault injected.
pub fn simulate<T>(
    seed: u64,
    size: usize,
    body: impl Fn(&Network, &Endpoint) -> T,
) -> Vec<Option<T>> {
    survivors(seed, size, |_| {}, body)
}

/// The failures that are reported within `time`, sorted by rank.
fn failures(endpoint: &Endpoint, time: Duration) -> Vec<(usize, Cause)> {
    let deadline = endpoint.now() + time;
    let events = std::iter::from_fn(|| endpoint.wait_failure(deadline));
    let mut failures: Vec<_> = events.map(|event| (event.rank, event.cause)).collect();
    failures.sort_by_key(|&(rank, _)| rank);
    failures
}

#[test]
fn every_survivor_hears_of_each_death_once() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(2..40);
        let dead: Vec<_> = (0..size).filter(|_| random.u8(..3) == 0).collect();
        let kill = |network: &Network| {
            for &rank in &dead {
                let when = When::After(Duration::from_micros(random.u64(..300)));
                network.inject(when, Fault::Kill(rank));
            }
        };
        let heard = survivors(seed, size, kill, |_, endpoint| failures(endpoint, 5 * SECOND));
        let expected: Vec<_> = dead.iter().map(|&rank| (rank, Cause::Crashed)).collect();
        for rank in (0..size).filter(|rank| !dead.contains(rank)) {
            assert_eq!(heard[rank].as_ref(), Some(&expected), "seed {seed}, rank {rank}");
        }
    }
}

#[test]
fn the_last_rank_finds_deaths_that_no_survivor_saw() {
    let kill =
        |network: &Network| (1..24).for_each(|it| network.inject(When::Now, Fault::Kill(it)));
    let heard = survivors(0, 24, kill, |_, endpoint| failures(endpoint, 5 * SECOND));
    assert_eq!(heard[0], Some((1..24).map(|rank| (rank, Cause::Crashed)).collect()));
}

#[test]
fn a_real_death_reaches_ranks_that_never_talked_to_the_dead() {
    Ranks::new(8).expect_death(5).on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let world = endpoint.world();
        if world.rank() == 5 {
            world.send(4, 1, &[7u8]).unwrap();
            crash();
        }
        let event = endpoint.wait_failure(Deadline::NEVER).unwrap();
        assert_eq!((event.rank, event.incarnation, event.cause), (5, 0, Cause::Crashed));
        if world.rank() == 4 {
            assert_eq!(world.recv_vec::<u8>(5, 1).unwrap().0, [7]);
        }
        let error = world.recv::<u8>(Any, 0, &mut []).unwrap_err();
        assert_eq!((error.kind(), error.rank()), (ErrorKind::RankFailed, Some(5)));
        assert_eq!(world.send(5, 0, &[0u8]).unwrap_err().cause(), Some(Cause::Crashed));
        assert!(endpoint.poll_failure().is_none());
        endpoint.close().unwrap();
    });
}

/// Each rank leaves after the previous rank, and the last waits for a message from anybody.
fn leave_in_turn(endpoint: &Endpoint) {
    let world = endpoint.world();
    if world.rank() > 0 {
        let error = world.recv::<u8>(world.rank() - 1, 0, &mut []).unwrap_err();
        assert_eq!(error.cause(), Some(Cause::Departed));
    }
    if world.rank() + 1 == world.size() {
        assert_eq!(world.recv::<u8>(Any, 0, &mut []).unwrap_err().kind(), ErrorKind::RankFailed);
    }
    assert!(endpoint.poll_failure().is_none());
}

#[test]
fn ranks_that_leave_in_turn_fail_only_what_names_them() {
    Ranks::new(24).on_each_transport(|| leave_in_turn(&tautline::init().unwrap()));
    for (seed, size) in [(0, 2), (1, 3), (2, 21), (3, 40), (4, 256)] {
        simulate(seed, size, |_, endpoint| leave_in_turn(endpoint));
    }
}

#[test]
#[ignore = "needs half a minute of processor time in a debug build"]
fn large_jobs_leave_in_turn() {
    Ranks::new(256).run(|| leave_in_turn(&tautline::init().unwrap()));
    simulate(0, 1024, |_, endpoint| leave_in_turn(endpoint));
}

#[test]
fn ranks_that_leave_at_random_times_see_no_failure() {
    for seed in 0..8 {
        let heard = simulate(seed, 33, |network, endpoint| {
            let mut random = fastrand::Rng::with_seed(seed << 8 | endpoint.world().rank() as u64);
            let mut time = || Duration::from_micros(random.u64(..10u64.pow(seed as u32)));
            network.sleep(time());
            let heard = failures(endpoint, time());
            network.sleep(time());
            heard
        });
        assert!(heard.iter().all(|heard| heard == &Some(vec![])), "seed {seed}: {heard:?}");
    }
}

#[test]
fn a_rank_that_computes_holds_up_no_close_and_is_not_suspected() {
    let closed_at = simulate(1, 9, |network, endpoint| {
        let rank = endpoint.world().rank() as u32;
        if rank == 0 {
            network.sleep(100 * SECOND);
        }
        assert_eq!(failures(endpoint, rank * SECOND), []);
        if rank == 8 {
            let error = endpoint.world().recv::<u8>(7, 0, &mut []).unwrap_err();
            assert_eq!(error.cause(), Some(Cause::Departed));
        }
        network.elapsed()
    });
    assert!(closed_at[8].unwrap() < 9 * SECOND);
}

#[test]
fn closing_ranks_pass_a_death_on() {
    // Rank 0 does not watch rank 5. The ranks that do watch it close with no other call.
    let kill = |network: &Network| network.inject(When::Now, Fault::Kill(5));
    for seed in 0..4 {
        let heard = survivors(seed, 16, kill, |network, endpoint| {
            network.sleep(SECOND);
            (endpoint.world().rank() == 0).then(|| failures(endpoint, SECOND))
        });
        assert!(heard[0].as_ref().unwrap().as_ref().unwrap().contains(&(5, Cause::Crashed)));
    }
}

#[test]
fn each_side_of_a_partition_gives_the_other_up() {
    let split = |network: &Network| {
        network.inject(When::Now, Fault::Partition(vec![0, 1, 2]));
        network.inject(When::After(200 * SECOND), Fault::Heal);
    };
    let heard = survivors(0, 12, split, |_, endpoint| failures(endpoint, 300 * SECOND));
    for (rank, heard) in heard.into_iter().enumerate() {
        let others = if rank < 3 { 3..12 } else { 0..3 };
        assert_eq!(heard, Some(others.map(|other| (other, Cause::Unreachable)).collect()));
    }
}

#[test]
fn a_broken_link_expels_at_most_its_ends() {
    for seed in 0..16 {
        let cut = |network: &Network| network.inject(When::Now, Fault::Cut(3, 4));
        let heard = survivors(seed, 14, cut, |_, endpoint| failures(endpoint, 20 * SECOND));
        let first_list = heard[0].clone().unwrap();
        assert!(!first_list.is_empty() && first_list.iter().all(|(rank, _)| [3, 4].contains(rank)));
        for rank in (0..14).filter(|rank| ![3, 4].contains(rank)) {
            assert_eq!(heard[rank].as_ref(), Some(&first_list), "seed {seed}, rank {rank}");
        }
    }
}

/// Rank 0 evicts rank 1, which calls `hang` meanwhile.
fn evict_rank_1(endpoint: &Endpoint, hang: impl FnOnce()) {
    let world = endpoint.world();
    if world.rank() == 1 {
        assert_eq!(failures(endpoint, SECOND / 1000), []);
        hang();
        while endpoint.wait_failure(Deadline::NEVER).unwrap().rank != 1 {}
        assert!(world.recv::<u8>(2, 0, &mut []).unwrap_err().cause().is_some());
        return assert!(endpoint.poll_failure().is_none());
    }
    if world.rank() == 0 {
        let send = world.issend(1, 9, vec![0u8; 3]).unwrap();
        let Waited::Pending(send) = send.wait_until(SECOND / 20) else { panic!("it was matched") };
        let [pending] = endpoint.pending_sends()[..] else { panic!("one send is open") };
        assert_eq!((pending.to, pending.tag, pending.bytes), (1, 9, 3));
        assert_eq!(pending.state, SendState::AwaitingMatch);
        assert_eq!(world.evict(0).unwrap_err().kind(), ErrorKind::Invalid);
        world.evict(1).unwrap();
        assert_eq!(send.wait().unwrap_err().error.cause(), Some(Cause::Evicted));
    }
    assert_eq!(endpoint.wait_failure(Deadline::NEVER).unwrap().rank, 1);
    assert_eq!(failures(endpoint, SECOND / 5), []);
}

#[test]
fn an_evicted_rank_fails_everywhere_and_takes_nobody_with_it() {
    Ranks::new(7).on_each_transport(|| evict_rank_1(&tautline::init().unwrap(), || {}));
    for seed in 0..16 {
        let hang = |network: &Network| network.sleep(SECOND / 10 * (seed as u32 / 4));
        simulate(seed, 13, |network, endpoint| evict_rank_1(endpoint, || hang(network)));
    }
}

#[test]
fn pending_sends_say_what_they_wait_for() {
    simulate(0, 8, |network, endpoint| {
        let world = endpoint.world();
        if world.rank() != 0 {
            network.sleep(SECOND);
            return drop(failures(endpoint, SECOND));
        }
        let sends = Vec::from_iter((0..20).map(|tag| world.isend(1, tag, vec![0u8]).unwrap()));
        let unlinked = world.isend(3, 0, vec![0u8]).unwrap();
        assert_eq!(failures(endpoint, SECOND / 2), []);
        let mut states =
            Vec::from_iter(endpoint.pending_sends().iter().map(|it| (it.to, it.state)));
        states.sort_by_key(|&(to, _)| to);
        states.dedup();
        assert_eq!(states, [(1, SendState::AwaitingCredit), (3, SendState::Connecting)]);
        sends.into_iter().chain([unlinked]).for_each(|send| drop(send.wait().unwrap()));
        assert_eq!(endpoint.pending_sends(), []);
    });
}

#[test]
fn a_neighbour_that_makes_its_first_call_late_sees_no_crash() {
    for deadline in [Deadline::NEVER, SECOND.into()] {
        let (network, settings) = simulated(0);
        let ranks = [(); 2].map(|()| sim::open(&network, &settings).unwrap());
        let addresses = ranks.each_ref().map(|rank| rank.address().clone());
        let ranks = Vec::from(ranks.map(|rank| rank.join(&addresses).unwrap()));
        let run =
            network.run_each(ranks, |rank, endpoint| match (rank, deadline == Deadline::NEVER) {
                (0, true) => endpoint.close().unwrap(),
                (0, false) => {
                    let error = endpoint.close_by(deadline).unwrap_err();
                    assert!(error.to_string().contains("will see a crash"), "{error}");
                }
                (_, is_awaited) => {
                    network.sleep(100 * SECOND);
                    let error = endpoint.world().recv::<u8>(0, 0, &mut []).unwrap_err();
                    assert!(!is_awaited || error.cause() == Some(Cause::Departed), "{error}");
                }
            });
        run.unwrap();
    }
}

/// Uses the endpoint as it is converted, and then panics.
struct PanickingDeadline<'e>(&'e Endpoint);

impl From<PanickingDeadline<'_>> for Deadline {
    fn from(deadline: PanickingDeadline<'_>) -> Self {
        deadline.0.progress();
        std::panic::resume_unwind(Box::new("on purpose"))
    }
}

#[test]
fn a_panic_in_an_argument_begins_nothing() {
    in_sim(2, 1, |endpoint| {
        let (world, deadline) = (endpoint.world(), || PanickingDeadline(endpoint));
        let window = world.allocate_window::<u8>(1).unwrap();
        let ranks = || (0..2).inspect(|&rank| _ = (rank == 1).then(|| Deadline::from(deadline())));
        let calls: [&dyn Fn(); 9] = [
            &|| drop(endpoint.wait_failure(deadline())),
            &|| drop(endpoint.wait_replacement(0, deadline())),
            &|| drop(endpoint.repair(deadline())),
            &|| drop(endpoint.redirecting(1, ranks(), SECOND)),
            &|| drop(endpoint.connect(&endpoint.address(), deadline())),
            &|| drop(endpoint.accept(deadline())),
            &|| drop(world.absent_ranks(deadline())),
            &|| drop(world.iabsent_ranks(deadline(), vec![0; 2])),
            &|| drop(window.absent_ranks(deadline())),
        ];
        for call in calls {
            let panic = std::panic::catch_unwind(std::panic::AssertUnwindSafe(call)).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        }
        window.free().unwrap();
        endpoint.redirecting(1, 0..2, SECOND).unwrap();
        endpoint.repair(SECOND).unwrap().barrier().unwrap();
    });
}
