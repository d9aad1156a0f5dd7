//! A new process takes a dead one's rank: by repair, and under the redirect policy.

use std::cell::RefCell;
use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{
    Any, Cause, Comm, Deadline, Delivery, Endpoint, ErrorKind, Reach, Secret, SendState, Settings,
    Unjoined, wait_all,
};

use crate::faults::{simulate, survivors};
use crate::recovery::sum;
use crate::support::everywhere::{pattern, simulated};
use crate::support::processes::{Ranks, crash};
use crate::support::simulated::{SECOND, run_respawning};

/// Runs a simulated job whose killed ranks are replaced. `inject` adds the faults.
fn respawning(
    seed: u64,
    size: usize,
    inject: impl FnOnce(&Network),
    body: &dyn Fn(&Network, &Endpoint),
) {
    let (network, settings) = simulated(seed);
    let ranks = sim::job(&network, size, &settings).unwrap();
    inject(&network);
    run_respawning(&network, &settings, ranks, &|endpoint| body(&network, endpoint));
}

fn die(network: &Network, endpoint: &Endpoint) {
    network.inject(When::Now, Fault::Kill(network.number(&endpoint.address()).unwrap()));
}

/// Sums the ranks until every rank has done so with no death, repairing whenever that fails.
fn work_and_repair(endpoint: &Endpoint, before_work: impl Fn()) -> tautline::Result<()> {
    let mut comm = endpoint.world();
    let (rank, size) = (comm.rank(), comm.size());
    if endpoint.incarnation() > 0 {
        assert_eq!(comm.send(0, 0, &[0u8]).unwrap_err().kind(), ErrorKind::Revoked);
        assert_eq!(comm.shrink().unwrap_err().kind(), ErrorKind::Invalid);
        comm = endpoint.repair(100 * SECOND)?;
    }
    loop {
        assert_eq!((comm.rank(), comm.size()), (rank, size));
        before_work();
        let total = sum(&comm, rank);
        assert!(total.as_ref().map_or(true, |&total| total as usize == size * (size - 1) / 2));
        let mut flag = u64::from(total.is_ok());
        if total.is_err() {
            comm.revoke()?;
        }
        if comm.agree(&mut flag).is_ok() && flag == 1 {
            return Ok(());
        }
        comm = endpoint.repair(100 * SECOND)?;
    }
}

#[test]
fn a_respawned_rank_is_repaired_into_its_old_place() {
    let ranks = [2, 2, 0].into_iter().fold(Ranks::new(5).respawn(3), Ranks::expect_death);
    ranks.on_each_transport(|| {
        let endpoint = tautline::init().unwrap();
        let me = (endpoint.world().rank(), endpoint.incarnation());
        let dies = || {
            if [(2, 0), (2, 1), (0, 0)].contains(&me) {
                crash()
            }
        };
        work_and_repair(&endpoint, dies).unwrap();
        assert_eq!(endpoint.wait_replacement(me.0, Deadline::NEVER).unwrap(), me.1);
        endpoint.close().unwrap();
    });
}

#[test]
fn repair_outlasts_deaths_of_survivors_and_replacements() {
    for seed in 0..120 {
        let mut random = fastrand::Rng::with_seed(seed);
        let size = random.usize(3..9);
        // Endpoints are numbered in order, so those from `size` are replacements.
        let spared = random.usize(..size);
        let mut victims = Vec::from_iter((0..size + 3).filter(|&it| it != spared));
        victims.retain(|&it| it == (spared + 1) % size || random.u8(..3) == 0);
        let inject = |network: &Network| {
            for &victim in &victims {
                let frames = if victim == (spared + 1) % size { 0 } else { random.u64(..40) };
                let so_far = (0..size).map(|to| network.traffic(victim, to).frames).sum::<u64>();
                network.inject(When::FrameFrom(victim, so_far + frames), Fault::Kill(victim));
            }
        };
        let finished = RefCell::new(Vec::new());
        respawning(seed, size, inject, &|network, endpoint| {
            let outcome = work_and_repair(endpoint, || {});
            if !network.is_gone(network.number(&endpoint.address()).unwrap()) {
                // If a rank dies after the last agreement, its replacement finds no job.
                assert!(outcome.is_ok() || endpoint.incarnation() > 0, "{outcome:?}");
                finished.borrow_mut().extend(outcome.ok().map(|()| endpoint.world().rank()));
            }
        });
        assert!(finished.borrow().contains(&spared), "seed {seed}");
    }
}

#[test]
fn without_a_replacement_all_time_out_and_can_shrink() {
    let kill = |network: &Network| network.inject(When::Now, Fault::Kill(1));
    survivors(0, 5, kill, |network, endpoint| {
        let world = endpoint.world();
        if world.rank() != 1 {
            let error = endpoint.repair((1 + world.rank() as u32) * SECOND).unwrap_err();
            assert_eq!((error.kind(), error.rank()), (ErrorKind::TimedOut, Some(1)));
            assert!(network.elapsed() < 6 * SECOND);
            let error = endpoint.wait_replacement(1, SECOND).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::TimedOut);
            assert_eq!(sum(&world.shrink().unwrap(), 1).unwrap(), 4);
        }
    });
}

#[test]
fn nobody_waits_to_repair_a_rank_that_has_left() {
    simulate(0, 4, |_, endpoint| {
        if endpoint.world().rank() != 1 {
            assert_eq!(
                endpoint.repair(Deadline::NEVER).unwrap_err().cause(),
                Some(Cause::Departed)
            );
        }
    });
}

const SIZES: [usize; 7] = [0, 8, 5000, 300_000, 1, 70_000, 900];

fn pair(endpoint: &Endpoint) -> Comm<'_> {
    endpoint.redirecting(7, [0, 2], 100 * SECOND).unwrap()
}

/// Rank 0 sends to rank 2, whose first two incarnations each receive one message and die.
fn send_across_deaths(endpoint: &Endpoint, die: impl Fn()) {
    let (world, incarnation) = (endpoint.world(), endpoint.incarnation() as usize);
    if world.rank() == 1 {
        return;
    }
    let comm = pair(endpoint);
    if world.rank() == 0 {
        let stale = world.issend(2, 0, vec![0u8]).unwrap();
        let send = |(tag, len)| comm.isend(1, tag as u64, pattern(len, tag)).unwrap();
        let mut sends = Vec::from_iter(SIZES.into_iter().enumerate().map(send));
        assert_eq!(stale.wait().unwrap_err().error.kind(), ErrorKind::RankFailed);
        comm.send(1, 99, &[1u8]).unwrap();
        assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
        let events = std::iter::from_fn(|| endpoint.poll_failure());
        assert_eq!(Vec::from_iter(events.map(|it| (it.rank, it.incarnation))), [(2, 0), (2, 1)]);
        return;
    }
    for (tag, len) in SIZES.into_iter().enumerate().skip(incarnation) {
        let (data, status) = comm.recv_vec::<u8>(0, Any).unwrap();
        assert!(status.tag == tag as u64 && data == pattern(len, tag), "{status:?}");
        if incarnation < 2 {
            comm.probe(0, 6).unwrap();
            return die();
        }
    }
    assert_eq!(comm.recv_vec::<u8>(Any, Any).unwrap().1.tag, 99);
}

#[test]
fn redirected_sends_reach_the_replacement_in_order_and_once() {
    let ranks = Ranks::new(3).respawn(2).expect_death(2).expect_death(2);
    ranks.on_each_transport(|| send_across_deaths(&tautline::init().unwrap(), || crash()));
    for seed in 0..16 {
        respawning(seed, 3, |_| {}, &|network, endpoint| {
            send_across_deaths(endpoint, || {
                network.sleep(SECOND / 100);
                die(network, endpoint);
            });
        });
    }
}

#[test]
fn a_death_at_any_step_keeps_order_and_fails_no_redirected_send() {
    for seed in 0..160 {
        let inject = |network: &Network| {
            let frames = network.counters().frames + fastrand::Rng::with_seed(seed).u64(1..40);
            network.inject(When::Frame(frames), Fault::Kill(2));
        };
        respawning(seed, 3, inject, &|_, endpoint| {
            let rank = endpoint.world().rank();
            if rank == 0 {
                let comm = pair(endpoint);
                let send = |tag: usize| comm.isend(1, tag as u64, pattern(tag % 3 * 4000, tag));
                let mut sends = Vec::from_iter((0..9).map(|tag| send(tag).unwrap()));
                assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
            } else if rank == 2 {
                let (comm, mut last) = (pair(endpoint), None);
                while let Ok((data, status)) = comm.recv_vec::<u8>(0, Any) {
                    let tag = status.tag as usize;
                    assert!(last.replace(tag) < Some(tag) && data == pattern(tag % 3 * 4000, tag));
                }
            }
        });
    }
}

#[test]
fn redirected_sends_fail_when_no_replacement_comes() {
    simulate(0, 2, |network, endpoint| {
        let comm = endpoint.redirecting(0, 0..2, 3 * SECOND).unwrap();
        if comm.rank() == 1 {
            comm.probe(0, 0).unwrap();
            return die(network, endpoint);
        }
        let seen = comm.isend(1, 0, vec![1u8]).unwrap();
        assert!(endpoint.wait_failure(Deadline::NEVER).is_some());
        assert_eq!(endpoint.pending_sends()[0].state, SendState::AwaitingReplacement);
        let error = comm.within(SECOND).send(1, 0, &[2u8]).unwrap_err();
        assert_eq!(
            (error.kind(), error.delivery()),
            (ErrorKind::TimedOut, Some(Delivery::Undelivered))
        );
        let error = seen.wait().unwrap_err().error;
        assert_eq!(
            (error.cause(), error.delivery()),
            (Some(Cause::Crashed), Some(Delivery::Possibly))
        );
        assert_eq!(comm.send(1, 0, &[3u8]).unwrap_err().kind(), ErrorKind::RankFailed);
        assert_eq!(network.elapsed().as_secs(), 3);
    });
}

#[test]
fn a_wildcard_is_interrupted_once_however_fast_the_replacement() {
    respawning(0, 3, |_| {}, &|network, endpoint| {
        let comm = endpoint.redirecting(0, 0..3, SECOND).unwrap();
        match (comm.rank(), endpoint.incarnation()) {
            (0, _) => {
                assert_eq!(endpoint.wait_failure(Deadline::NEVER).unwrap().rank, 1);
                assert_eq!(endpoint.wait_replacement(1, Deadline::NEVER).unwrap(), 1);
                assert_eq!(comm.recv::<u8>(Any, 1, &mut []).unwrap_err().rank(), Some(1));
                assert_eq!(comm.acknowledge_failed(3).unwrap(), 1);
                assert_eq!(comm.failed_ranks().unwrap(), []);
                assert_eq!(comm.recv::<u8>(Any, 0, &mut []).unwrap().source, 1);
            }
            (1, 0) => die(network, endpoint),
            (1, _) => comm.send::<u8>(0, 0, &[]).unwrap(),
            _ => {}
        }
    });
}

#[test]
fn redirecting_refuses_what_it_cannot_do() {
    simulate(0, 2, |_, endpoint| {
        let other = 1 - endpoint.world().rank();
        let comm = endpoint.redirecting(1, 0..2, SECOND).unwrap();
        let errors = [
            endpoint.redirecting(1, 0..2, SECOND).err(),
            endpoint.redirecting(2, 0.., SECOND).err(),
            endpoint.redirecting(2, [other], SECOND).err(),
            endpoint.redirecting(2, [0, 1, 0], SECOND).err(),
            comm.barrier().err(),
            comm.duplicate().err(),
            comm.agree(&mut 0).err(),
        ];
        assert_eq!(errors.map(|error| error.unwrap().kind()), [ErrorKind::Invalid; 7]);
    });
}

#[test]
fn an_embedder_replaces_a_hung_rank_at_a_new_address() {
    let (settings, secret) = (Settings::default().crowded(true), Secret::new("shared"));
    let [first, hung] = [(); 2].map(|()| Unjoined::open(&settings, &secret, Reach::Host).unwrap());
    let mut addresses = [first.address().clone(), hung.address().clone()];
    let (first, hung) = (first.join(&addresses).unwrap(), hung.join(&addresses).unwrap());
    let new = Unjoined::open_replacement(&settings, &secret, Reach::Host, &addresses[1]).unwrap();
    addresses[1] = new.address().clone();
    let new = new.join(&addresses).unwrap();
    std::thread::scope(|scope| {
        for endpoint in [first, new] {
            scope.spawn(move || {
                if endpoint.incarnation() == 0 {
                    assert_eq!(endpoint.wait_failure(100 * SECOND).unwrap().rank, 1);
                }
                let comm = endpoint.repair(Duration::from_secs(100)).unwrap();
                assert_eq!(sum(&comm.within(100 * SECOND), comm.rank() + 1).unwrap(), 3);
            });
        }
    });
    assert!(hung.world().within(100 * SECOND).ssend(0, 0, &[0u8]).unwrap_err().cause().is_some());
}

#[test]
#[ignore = "needs an RDMA device"]
fn sends_are_redirected_on_verbs() {
    let ranks = Ranks::new(3).respawn(2).expect_death(2).expect_death(2);
    let ranks = ranks.env("TAUTLINE_TRANSPORT", "verbs");
    ranks.run(|| send_across_deaths(&tautline::init().unwrap(), || crash()));
}

#[test]
fn nothing_that_was_meant_for_a_dead_process_reaches_its_replacement() {
    for seed in 0..16 {
        let kill = |network: &Network| network.inject(When::After(SECOND), Fault::Kill(1));
        respawning(seed, 2, kill, &|network, endpoint| {
            let world = endpoint.world();
            if (world.rank(), endpoint.incarnation()) == (1, 0) {
                return network.sleep(2 * SECOND);
            }
            let lens = if world.rank() == 0 { &[8, 9000, 8, 9000][..] } else { &[] };
            let send = |&len| world.issend(1, 0, pattern(len, 0)).unwrap();
            let mut stale = Vec::from_iter(lens.iter().map(send));
            if world.rank() == 0 {
                endpoint.wait_failure(Deadline::NEVER).unwrap();
            }
            let comm = endpoint.repair(Deadline::NEVER).unwrap();
            stale.extend(lens.iter().map(send));
            assert!(wait_all(&mut stale, Deadline::NEVER).unwrap().iter().all(Result::is_err));
            if comm.rank() == 0 {
                return comm.ssend(1, 0, b"fresh").unwrap();
            }
            assert_eq!(comm.recv_vec::<u8>(Any, Any).unwrap().0, b"fresh");
            assert_eq!(comm.counters(0).unwrap().messages_received, 1);
        });
    }
}
