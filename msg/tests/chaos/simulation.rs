//! Runs the workload on a simulated network, one scenario for each seed.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::Write;
use std::panic::catch_unwind;
use std::sync::Once;
use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, Network, Scope, When};
use tautline::{Address, Comm, Delivery, Endpoint, Error, ErrorKind, Settings};

use crate::checkers::{self, Life, memory};
use crate::scenario::{Blow, Scenario, Strike, surroundings};
use crate::workload::{Verdict, Witness, Workload};
use crate::{redirected, variable};

/// No scenario has faults enough to excuse more.
const MOST_VERDICTS: u64 = 200;
const PATIENCE: Duration = Duration::from_secs(60);

/// A simulated job, under a launcher that may replace the processes that are killed.
pub struct Job {
    pub network: Network,
    settings: Settings,
    size: usize,
}

impl Job {
    pub fn new(seed: u64, random: &mut Rng, size: usize) -> Self {
        let (network, settings) = surroundings(seed, random);
        Self { network, settings, size }
    }

    pub fn number(&self, endpoint: &Endpoint) -> usize {
        self.network.number(&endpoint.address()).expect("it is on this network")
    }

    pub fn run(&self, respawns: bool, body: &dyn Fn(&Endpoint)) {
        let ranks = sim::job(&self.network, self.size, &self.settings).unwrap();
        let addresses = RefCell::new(ranks.iter().map(Endpoint::address).collect());
        let addresses = respawns.then_some(&addresses);
        let run = self.network.run(|scope| {
            for (rank, endpoint) in ranks.into_iter().enumerate() {
                self.supervise(scope, (rank, Some(endpoint)), addresses, body);
            }
        });
        run.unwrap_or_else(|halt| panic!("{halt}"));
    }

    fn supervise<'env>(
        &'env self,
        scope: &Scope<'env>,
        (rank, first): (usize, Option<Endpoint>),
        addresses: Option<&'env RefCell<Vec<Address>>>,
        body: &'env dyn Fn(&Endpoint),
    ) {
        let process = scope.spawn(move |_| {
            let replace = |table| sim::replacement(&self.network, table, rank, &self.settings);
            let endpoint = first.unwrap_or_else(|| addresses.map(replace).unwrap().unwrap());
            body(&endpoint);
            !self.network.is_gone(self.number(&endpoint))
        });
        if addresses.is_some() {
            scope.spawn(move |scope| {
                if process.join() != Some(true) {
                    self.supervise(scope, (rank, None), addresses, body);
                }
            });
        }
    }
}

struct Run<'a> {
    job: &'a Job,
    scenario: &'a Scenario,
    is_replay: bool,
    unarmed: RefCell<Vec<Strike>>,
    lives: RefCell<Vec<Life>>,
    /// The first processes that had been killed when a rank first got to the end.
    early_deaths: OnceCell<Vec<usize>>,
    /// Whether a stalled receiver has left a cancel without a verdict, which makes its rank revoke.
    is_undecided: Cell<bool>,
}

/// One process of a run.
struct Process<'a> {
    run: &'a Run<'a>,
    /// Its place in [`Run::lives`].
    place: usize,
    number: usize,
}

impl Run<'_> {
    fn live(&self, endpoint: &Endpoint) {
        let (number, place) = (self.job.number(endpoint), self.lives.borrow().len());
        self.lives.borrow_mut().push(Life::new(endpoint, number));
        let process = Process { run: self, place, number };
        let outcome = self.scenario.workload.run(endpoint, &process);
        process.narrate(format_args!("ends with {outcome:?}"));
        let mut events = Vec::new();
        if process.is_alive() && outcome.is_ok() && endpoint.incarnation() == 0 {
            let is_dead = |&rank: &usize| self.job.network.is_gone(rank) && !self.has_left(rank);
            let dead = (0..self.scenario.size).filter(is_dead);
            let dead = self.early_deaths.get_or_init(|| dead.collect());
            events = checkers::notice::await_events(endpoint, dead, PATIENCE);
        }
        // A send across a cut ends only once that has healed or been noticed.
        let deadline = endpoint.now() + PATIENCE;
        while outcome.is_ok()
            && !endpoint.pending_sends().is_empty()
            && endpoint.wait_for_progress(deadline)
        {}
        events.extend(std::iter::from_fn(|| endpoint.poll_failure()));
        if process.is_alive() {
            assert!(outcome.is_err() || endpoint.pending_sends().is_empty(), "a send never ended");
            let life = &mut self.lives.borrow_mut()[place];
            (life.events, life.outcome) = (events, Some(outcome));
        }
    }

    fn has_left(&self, rank: usize) -> bool {
        let lives = self.lives.borrow();
        lives.iter().any(|it| (it.rank, it.incarnation) == (rank, 0) && it.outcome.is_some())
    }

    fn arm(&self, Strike { steps, blow, .. }: Strike, comm: &Comm<'_>) {
        let network = &self.job.network;
        let when = When::Step(network.counters().steps + steps);
        match blow {
            Blow::Fault(fault) => network.inject(when, fault),
            Blow::Cut(fault, heals) => {
                network.inject(when, fault);
                heals.into_iter().for_each(|time| network.inject(When::After(time), Fault::Heal));
            }
            Blow::Evict if comm.size() > 1 => {
                let distance = 1 + steps as usize % (comm.size() - 1);
                comm.evict((comm.rank() + distance) % comm.size()).unwrap();
            }
            Blow::Evict => {}
        }
    }
}

impl Process<'_> {
    fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.run.is_replay && self.is_alive() {
            println!("{:?}, endpoint {}: {what}", self.run.job.network.elapsed(), self.number);
        }
    }

    /// The code of a killed process runs on, but what it sees does not count.
    fn is_alive(&self) -> bool {
        !self.run.job.network.is_gone(self.number)
    }
}

impl Witness for Process<'_> {
    fn begins(&self, verdicts: u64, comm: &Comm<'_>) {
        assert!(verdicts < MOST_VERDICTS, "recovery goes on without end");
        let is_due = |strike: &mut Strike| strike.after_verdicts <= verdicts;
        let due = Vec::from_iter(self.run.unarmed.borrow_mut().extract_if(.., is_due));
        due.into_iter().for_each(|strike| self.run.arm(strike, comm));
        if comm.rank() == 0 {
            self.run.job.network.check_credits().unwrap();
        }
    }

    fn told(&self, number: u64, verdict: Verdict) {
        self.narrate(format_args!("verdict {number} is {verdict:x?}"));
        if self.is_alive() {
            self.run.lives.borrow_mut()[self.place].verdicts.push((number, verdict));
        }
    }

    fn suffers(&self, error: &Error) {
        self.narrate(format_args!("{error:?}"));
        let Run { job, scenario, is_undecided, .. } = self.run;
        if self.is_alive() && !scenario.breaks_links {
            let stalls = |strike: &Strike| matches!(strike.blow, Blow::Fault(Fault::Stall(..)));
            if (error.kind(), error.delivery()) == (ErrorKind::Abandoned, Some(Delivery::Possibly))
            {
                is_undecided.set(scenario.strikes.iter().any(stalls));
            }
            let has_cause =
                is_undecided.get() || (0..scenario.size).any(|first| job.network.is_gone(first));
            assert!(has_cause && error.kind() != ErrorKind::Local, "for no reason: {error:?}");
        }
    }
}

fn play(job: &Job, scenario: &Scenario, is_replay: bool) {
    let (lives, early_deaths, is_undecided) = Default::default();
    let unarmed = RefCell::new(scenario.strikes.clone());
    let run = Run { job, scenario, is_replay, unarmed, lives, early_deaths, is_undecided };
    job.run(scenario.workload.patience.is_some(), &|endpoint| run.live(endpoint));
    let (lives, early_deaths) = (run.lives.take(), run.early_deaths.get());
    checkers::agreement::check(scenario, &lives);
    checkers::notice::check(scenario, &lives, early_deaths.map_or(&[], |dead| dead));
    checkers::ending::check(scenario, &lives);
}

/// Returns a hash of all that happened.
fn simulate(seed: u64) -> u64 {
    let mut random = Rng::with_seed(seed);
    if random.u8(..10) == 0 {
        return redirected::simulate(seed, &mut random);
    }
    let scenario = Scenario::new(seed, &mut random);
    let is_replay = variable("CHAOS_SEED").is_some();
    if is_replay {
        println!("{scenario:?}");
    }
    memory::bounded(scenario.size, || {
        let job = Job::new(seed, &mut random, scenario.size);
        play(&job, &scenario, is_replay);
        job.network.counters().trace
    })
}

thread_local!(static SEED: Cell<Option<u64>> = const { Cell::new(None) });

/// Names the seed as a panic begins, past the harness's capture: a rank that hangs even while it
/// is unwound aborts the whole process.
fn name_seeds_in_panics() {
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if let Some(seed) = SEED.take() {
            let line = format!("replay with CHAOS_SEED={seed}\n");
            std::io::stderr().write_all(line.as_bytes()).unwrap();
        }
        usual(panic);
    }));
}

fn survive(seeds: impl IntoIterator<Item = u64>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(name_seeds_in_panics);
    let (mut count, mut failed) = (0, Vec::new());
    for seed in seeds {
        count += 1;
        SEED.set(Some(seed));
        if catch_unwind(|| simulate(seed)).is_err() {
            failed.push(seed);
        }
        if failed.len() == 10 {
            break;
        }
    }
    SEED.set(None);
    assert!(failed.is_empty(), "of {count} seeds, these failed: {failed:?}");
    println!("{count} seeds passed");
}

#[test]
fn random_work_survives_random_faults() {
    match variable("CHAOS_SEED") {
        Some(seed) => survive([seed]),
        None => survive((0..variable("CHAOS_SEEDS").unwrap_or(300)).map(crate::seeds::seed)),
    }
}

#[test]
fn seeds_that_once_failed_pass() {
    // The work ended while a revoked send still waited across a cut.
    survive([70_816]);
    // Two stalls in a row outlasted a repair.
    survive([94_131]);
    // A message overtook one that a revoke had withdrawn.
    survive([3435, 20_230]);
    // An agreement passed over a live rank, which then hung or got another outcome.
    survive([470, 1363, 2184, 2318, 3047, 4554, 5139, 20_444]);
    // A decision reached a rank before it had entered the agreement, and was dropped.
    survive([367, 19_266]);
}

#[test]
fn a_seed_replays_exactly() {
    (0..20).for_each(|seed| assert_eq!(simulate(seed), simulate(seed), "seed {seed}"));
}

/// Notes the heap's size as each round begins.
struct Gauge<'a>(&'a RefCell<Vec<isize>>);

impl Witness for Gauge<'_> {
    fn begins(&self, _: u64, comm: &Comm<'_>) {
        if comm.rank() == 0 {
            self.0.borrow_mut().push(memory::live_bytes());
        }
    }
}

#[test]
fn endless_work_and_recovery_leak_neither_memory_nor_eager_budget() {
    for seed in 0..4 {
        let patience = (seed % 2 == 1).then_some(PATIENCE);
        let workload = Workload { seed, rounds: 1000, longest_bytes: 1500, patience };
        let mut job = Job::new(seed, &mut Rng::with_seed(seed), 4);
        job.settings = job.settings.eager_budget_bytes(4096);
        let sizes = RefCell::new(Vec::with_capacity(4000));
        job.run(false, &|endpoint| {
            workload.run(endpoint, &Gauge(&sizes)).unwrap();
            checkers::budget::check(endpoint);
        });
        memory::check_level(&sizes.take());
    }
}
