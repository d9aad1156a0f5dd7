//! Ranks that are replaced hundreds of times, in a simulation. The others must forget the dead.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, Network, Scenario, When};
use tautline::{Any, Comm, Endpoint, ErrorKind, Likeness, Settings};

use crate::checkers::memory::live_bytes;
use crate::job::Job;
use crate::workload::{Observer, Workload};

const TIMEOUT: Duration = Duration::from_secs(60);
const SIZE: usize = 4;
/// The other ranks survive.
const VICTIM: usize = 2;

/// Runs a job in which the victim is killed whenever it returns from `body`, and replaced `deaths`
/// times. Returns the heap that each survivor holds at the end, apart from the network's own.
fn replace_repeatedly(deaths: u32, body: impl Fn(&Endpoint)) -> Vec<isize> {
    let (network, settings) = (Network::new(0, Default::default()), Settings::default());
    let ranks = sim::job(&network, SIZE, &settings).unwrap();
    let addresses = RefCell::new(ranks.iter().map(Endpoint::address).collect());
    let kill = |endpoint: &Endpoint| {
        network.inject(When::Now, Fault::Kill(network.number(&endpoint.address()).unwrap()));
    };
    let run = network.run_each(ranks, |rank, mut endpoint| {
        body(&endpoint);
        for _ in (0..deaths).filter(|_| rank == VICTIM) {
            kill(&endpoint);
            endpoint = sim::replacement(&network, &addresses, rank, &settings).unwrap();
            body(&endpoint);
        }
        // Let queued frames leave and timers fire before measuring.
        while endpoint.wait_failure(Duration::from_secs(1)).is_some() {}
        endpoint
    });
    let mut ranks = Vec::from_iter(run.unwrap().into_iter().flatten());
    ranks.iter().for_each(kill);
    ranks.remove(VICTIM);
    let bytes_held = |endpoint| {
        let before = live_bytes();
        drop(endpoint);
        before - live_bytes()
    };
    ranks.drain(..).map(bytes_held).collect()
}

fn check_level(body: impl Fn(&Endpoint, u32)) {
    let [early, late] = [100, 700].map(|deaths| replace_repeatedly(deaths, |it| body(it, deaths)));
    println!("bytes after 100 deaths: {early:?}; after 700: {late:?}");
    // A few queues may have grown in a burst. A leak of four bytes for each death would show.
    assert!(early.iter().zip(&late).all(|(early, late)| *early > 0 && late - early < 2048));
}

fn await_death(endpoint: &Endpoint, incarnation: u32) {
    let event = endpoint.wait_failure(TIMEOUT).unwrap();
    assert_eq!((event.rank, event.incarnation), (VICTIM, incarnation));
}

/// Returns only once every rank has had all its messages, so that the victim may die afterwards.
fn work(comm: &Comm<'_>) {
    comm.alltoall(&[0u8; SIZE], &mut [0; SIZE]).unwrap();
    comm.agree(&mut 0)
        .or_else(|it| if it.rank() == Some(VICTIM) { Ok(()) } else { Err(it) })
        .unwrap();
}

#[test]
fn the_heap_is_level_over_hundreds_of_repairs() {
    check_level(|endpoint, deaths| {
        if endpoint.incarnation() > 0 {
            return work(&endpoint.repair(TIMEOUT).unwrap());
        }
        work(&endpoint.world());
        for incarnation in (0..deaths).filter(|_| endpoint.world().rank() != VICTIM) {
            await_death(endpoint, incarnation);
            let comm = endpoint.repair(TIMEOUT).unwrap();
            work(&comm);
            comm.revoke().unwrap();
            comm.free().unwrap();
        }
    });
}

#[test]
fn the_heap_is_level_over_hundreds_of_redirections() {
    check_level(|endpoint, deaths| {
        let comm = endpoint.redirecting(0, 0..SIZE, TIMEOUT).unwrap();
        if comm.rank() == VICTIM {
            (1..SIZE).for_each(|_| _ = comm.recv(Any, 0, &mut [0u8]).unwrap());
            // Its answers arrive before it dies, so that no message is repeated.
            return assert!(endpoint.wait_failure(Duration::from_millis(10)).is_none());
        }
        for incarnation in 0..deaths {
            comm.send(VICTIM, 0, &[0u8]).unwrap();
            await_death(endpoint, incarnation);
        }
        comm.send(VICTIM, 0, &[0u8]).unwrap();
    });
}

#[test]
fn what_a_dead_process_had_sent_can_be_received_many_replacements_later() {
    const DEATHS: u32 = 20;
    replace_repeatedly(DEATHS, |endpoint| {
        let comm = endpoint.redirecting(0, 0..SIZE, TIMEOUT).unwrap();
        if comm.rank() == VICTIM {
            let send = comm.isend(0, 0, vec![endpoint.incarnation()]).unwrap();
            comm.send(0, 1, &[0u8]).unwrap();
            return std::mem::forget(send);
        } else if comm.rank() != 0 {
            return (0..DEATHS).for_each(|_| _ = endpoint.wait_failure(Duration::from_secs(1)));
        }
        let mut claimed = Vec::new();
        for incarnation in 0..=DEATHS {
            comm.recv(VICTIM, 1, &mut [0u8]).unwrap();
            claimed.extend((incarnation < DEATHS / 2).then(|| comm.mprobe(VICTIM, 0).unwrap()));
            if incarnation < DEATHS {
                await_death(endpoint, incarnation);
                endpoint.wait_replacement(VICTIM, TIMEOUT).unwrap();
            }
        }
        let mut claimed = claimed.into_iter();
        for incarnation in 0..=DEATHS {
            let mut sender = [u32::MAX];
            match claimed.next() {
                Some(message) => message.recv(&mut sender).unwrap(),
                None => comm.recv(Any, 0, &mut sender).unwrap(),
            };
            assert_eq!(sender, [incarnation]);
        }
    });
}

#[test]
fn a_group_tells_forgotten_processes_from_those_that_came_after() {
    const DEATHS: u32 = 12;
    replace_repeatedly(DEATHS, |endpoint| {
        if endpoint.incarnation() > 0 {
            return work(&endpoint.repair(TIMEOUT).unwrap());
        }
        work(&endpoint.world());
        let mut groups = vec![endpoint.world().group().unwrap()];
        for incarnation in (0..DEATHS).filter(|_| endpoint.world().rank() != VICTIM) {
            await_death(endpoint, incarnation);
            let comm = endpoint.repair(TIMEOUT).unwrap();
            let new = comm.group().unwrap();
            for old in &groups {
                assert_eq!(old.compare(&new).unwrap(), Likeness::Unequal);
                assert_eq!(old.translate(VICTIM, &new).unwrap(), None);
                assert_eq!(old.translate(VICTIM, old).unwrap(), Some(VICTIM));
                assert_eq!(old.union(&new).unwrap().size(), SIZE + 1);
                assert_eq!(comm.create_among(old, 0).unwrap_err().kind(), ErrorKind::Invalid);
            }
            groups.push(new);
            work(&comm);
            comm.free().unwrap();
        }
    });
}

/// Kills its process some steps after the process starts, or after its first round begins.
struct KillTimer<'a> {
    job: &'a Job,
    endpoint: &'a Endpoint,
    steps: Cell<Option<u64>>,
    is_victim: bool,
}

impl KillTimer<'_> {
    fn start(&self) {
        if let Some(steps) = self.steps.take() {
            let when = When::Step(self.job.network.counters().steps + steps);
            self.job.network.inject(when, Fault::Kill(self.job.number(self.endpoint)));
        }
    }
}

impl Observer for KillTimer<'_> {
    fn on_round(&self, _: u64, _: &Comm<'_>) {
        self.start();
    }

    fn may_stop(&self) -> bool {
        !self.is_victim
    }
}

#[test]
fn work_goes_on_through_deaths_at_any_step_and_none_is_reported_twice() {
    const DEATHS_EACH: u32 = 12;
    for seed in (0..crate::variable("TURNOVER_SEEDS").unwrap_or(20)).map(crate::seeds::seed) {
        let mut random = Rng::with_seed(seed);
        let size = random.usize(3..=7);
        let job = Job::new(&Scenario::<()>::new(seed, [], []), size);
        let survivors = random.usize(1..size);
        let workload = Workload { seed, rounds: 2, longest_bytes: 5000, timeout: Some(TIMEOUT) };
        let random = RefCell::new(random);
        job.run(true, &|endpoint| {
            let (rank, incarnation) = (endpoint.world().rank(), endpoint.incarnation());
            let is_victim = rank >= survivors && incarnation < DEATHS_EACH;
            let steps = Cell::new(is_victim.then(|| random.borrow_mut().u64(..size as u64 * 200)));
            let timer = KillTimer { job: &job, endpoint, steps, is_victim };
            if incarnation > 0 && random.borrow_mut().bool() {
                timer.start();
            }
            let outcome = workload.run(endpoint, &timer);
            if !is_victim {
                assert_eq!(outcome.unwrap(), size);
                let mut reported = BTreeSet::new();
                while let Some(event) = endpoint.poll_failure() {
                    assert!(reported.insert((event.rank, event.incarnation)), "again: {event}");
                }
            }
        });
    }
}
