//! Runs the workload on a simulated network, one scenario for each seed.

use std::cell::{Cell, OnceCell, RefCell};
use std::io::Write;
use std::sync::Once;
use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{self, Fault, Scenario, When};
use tautline::{Comm, Delivery, Endpoint, Error, ErrorKind};

use crate::checkers::{self, ProcessLog, memory};
use crate::job::Job;
use crate::plan::{Operation, Plan, Setup, random_run};
use crate::workload::{Decision, Observer, Work, Workload};
use crate::{redirected, variable};

/// No run has enough faults to need more decisions than this.
const MAX_DECISIONS: u64 = 200;
const TIMEOUT: Duration = Duration::from_secs(60);
/// A cancel waits 50 ms for its receiver. Network delays take up less than half of that.
const STALL_THAT_OUTLASTS_A_CANCEL: Duration = Duration::from_millis(25);

struct Run<'a> {
    job: &'a Job,
    plan: &'a Plan<'a>,
    narrates: bool,
    unarmed: RefCell<Vec<Operation>>,
    logs: RefCell<Vec<ProcessLog>>,
    /// The original processes that were dead when the first rank finished.
    early_deaths: OnceCell<Vec<usize>>,
    /// Whether a stalled receiver has left a cancel unanswered.
    has_unanswered_cancel: Cell<bool>,
}

/// One process of a run.
struct Process<'a> {
    run: &'a Run<'a>,
    /// Its place in [`Run::logs`].
    place: usize,
    number: usize,
}

impl Run<'_> {
    fn run_process(&self, endpoint: &Endpoint) {
        let (number, place) = (self.job.number(endpoint), self.logs.borrow().len());
        self.logs.borrow_mut().push(ProcessLog::new(endpoint, number));
        let process = Process { run: self, place, number };
        let outcome = self.plan.workload().run(endpoint, &process);
        process.narrate(format_args!("ends with {outcome:?}"));
        let mut events = Vec::new();
        if process.is_alive() && outcome.is_ok() && endpoint.incarnation() == 0 {
            let is_dead = |&rank: &usize| self.job.network.is_gone(rank) && !self.has_left(rank);
            let dead = (0..self.plan.setup.size).filter(is_dead);
            let dead = self.early_deaths.get_or_init(|| dead.collect());
            events = checkers::notice::await_events(endpoint, dead, TIMEOUT);
        }
        // A send across a cut ends only once the cut has healed or been noticed.
        let deadline = endpoint.now() + TIMEOUT;
        while outcome.is_ok()
            && !endpoint.pending_sends().is_empty()
            && endpoint.wait_for_progress(deadline)
        {}
        events.extend(std::iter::from_fn(|| endpoint.poll_failure()));
        if process.is_alive() {
            assert!(outcome.is_err() || endpoint.pending_sends().is_empty(), "a send never ended");
            let log = &mut self.logs.borrow_mut()[place];
            (log.events, log.outcome) = (events, Some(outcome));
        }
    }

    fn has_left(&self, rank: usize) -> bool {
        let logs = self.logs.borrow();
        logs.iter().any(|it| (it.rank, it.incarnation) == (rank, 0) && it.outcome.is_some())
    }

    /// Arms an operation if it is due after this many decisions, and returns whether it was.
    fn arm(&self, operation: &Operation, decisions: u64, comm: &Comm<'_>) -> bool {
        let network = &self.job.network;
        match *operation {
            Operation::Inject(after, steps, ref fault) if after <= decisions => {
                network.inject(When::Step(network.counters().steps + steps), fault.clone());
            }
            Operation::Heal(after, millis) if after <= decisions => {
                network.inject(When::After(Duration::from_millis(millis)), Fault::Heal);
            }
            Operation::Evict(after, distance) if after <= decisions && comm.size() > 1 => {
                let distance = 1 + distance % (comm.size() - 1);
                comm.evict((comm.rank() + distance) % comm.size()).unwrap();
            }
            _ => return false,
        }
        true
    }
}

impl Process<'_> {
    fn narrate(&self, what: std::fmt::Arguments<'_>) {
        if self.run.narrates && self.is_alive() {
            println!("{:?}, endpoint {}: {what}", self.run.job.network.elapsed(), self.number);
        }
    }

    /// The code of a killed process runs on, but what it sees does not count.
    fn is_alive(&self) -> bool {
        !self.run.job.network.is_gone(self.number)
    }
}

impl Observer for Process<'_> {
    fn on_round(&self, decisions: u64, comm: &Comm<'_>) {
        assert!(decisions < MAX_DECISIONS, "recovery goes on without end");
        // An eviction lets other processes run, so the list must not stay borrowed.
        let mut unarmed = self.run.unarmed.take();
        unarmed.retain(|operation| !self.run.arm(operation, decisions, comm));
        self.run.unarmed.replace(unarmed);
        if comm.rank() == 0 {
            self.run.job.network.check_credits().unwrap();
        }
    }

    fn on_decision(&self, number: u64, decision: Decision) {
        self.narrate(format_args!("decision {number} is {decision:x?}"));
        if self.is_alive() {
            self.run.logs.borrow_mut()[self.place].decisions.push((number, decision));
        }
    }

    /// While links hold, an error needs a cause: a death, or a cancel that got no answer.
    fn on_error(&self, error: &Error) {
        self.narrate(format_args!("{error:?}"));
        let Run { job, plan, has_unanswered_cancel, .. } = self.run;
        if self.is_alive() && !plan.setup.breaks_links {
            // The contract lets a cancel end as "possibly delivered" if its receiver makes no call.
            // The workload then revokes, which fails the other ranks too.
            if (error.kind(), error.delivery()) == (ErrorKind::Abandoned, Some(Delivery::Possibly))
            {
                has_unanswered_cancel.set(plan.stall_time() >= STALL_THAT_OUTLASTS_A_CANCEL);
            }
            let has_cause = has_unanswered_cancel.get()
                || (0..plan.setup.size).any(|first| job.network.is_gone(first));
            assert!(has_cause && error.kind() != ErrorKind::Local, "for no reason: {error:?}");
        }
    }

    fn allows(&self, work: Work) -> bool {
        let operations = &self.run.plan.scenario.operations;
        operations.iter().any(|it| matches!(*it, Operation::Allow(allowed) if allowed == work))
    }
}

/// Runs the workload and all checkers. Returns a hash of all that happened.
pub fn play(setup: Setup, scenario: &Scenario<Operation>, narrates: bool) -> u64 {
    memory::bounded(setup.size, || {
        let (job, plan) = (&Job::new(scenario, setup.size), &Plan { setup, scenario });
        let (logs, early_deaths, has_unanswered_cancel) = Default::default();
        let unarmed = RefCell::new(scenario.operations.clone());
        let run = Run { job, plan, narrates, unarmed, logs, early_deaths, has_unanswered_cancel };
        job.run(setup.repair_timeout.is_some(), &|endpoint| run.run_process(endpoint));
        let (logs, early_deaths) = (run.logs.take(), run.early_deaths.get());
        checkers::agreement::check(setup, &logs);
        checkers::notice::check(plan, &logs, early_deaths.map_or(&[], |dead| dead));
        checkers::ending::check(plan, &logs);
        job.network.counters().trace
    })
}

/// Returns a hash of all that happened, or panics with the shrunk scenario.
fn simulate(seed: u64) -> u64 {
    let (mut random, mut trace) = (Rng::with_seed(seed), 0);
    if random.u8(..10) == 0 {
        let (setup, scenario) = redirected::random_run(seed, &mut random);
        let run = |scenario: &Scenario<u64>| {
            trace = redirected::play(setup, scenario);
            Ok(())
        };
        sim::check(scenario, run).unwrap_or_else(|shrunk| panic!("{shrunk}\nwith {setup:?}"));
    } else {
        let (setup, scenario) = random_run(seed, &mut random);
        let mut narrates = variable("CHAOS_SEED").is_some();
        let run = |scenario: &Scenario<Operation>| {
            trace = play(setup, scenario, std::mem::take(&mut narrates));
            Ok(())
        };
        sim::check(scenario, run).unwrap_or_else(|shrunk| panic!("{shrunk}\nwith {setup:?}"));
    }
    trace
}

thread_local!(static SEED: Cell<Option<u64>> = const { Cell::new(None) });

/// Prints the seed as a panic begins, bypassing the harness's capture. Captured output would be lost
/// if a rank hung while it was unwound, because that aborts the process.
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

fn check_seeds(seeds: impl IntoIterator<Item = u64>) {
    static HOOK: Once = Once::new();
    HOOK.call_once(name_seeds_in_panics);
    for seed in seeds {
        SEED.set(Some(seed));
        simulate(seed);
    }
    SEED.set(None);
}

#[test]
fn random_work_survives_random_faults() {
    match variable("CHAOS_SEED") {
        Some(seed) => check_seeds([seed]),
        None => check_seeds((0..variable("CHAOS_SEEDS").unwrap_or(300)).map(crate::seeds::seed)),
    }
}

#[test]
fn a_seed_replays_exactly() {
    (0..20).for_each(|seed| assert_eq!(simulate(seed), simulate(seed), "seed {seed}"));
}

/// Notes the heap's size as each round begins.
struct Gauge<'a>(&'a RefCell<Vec<isize>>);

impl Observer for Gauge<'_> {
    fn on_round(&self, _: u64, comm: &Comm<'_>) {
        if comm.rank() == 0 {
            self.0.borrow_mut().push(memory::live_bytes());
        }
    }
}

#[test]
fn endless_work_and_recovery_leak_neither_memory_nor_eager_budget() {
    for seed in 0..4 {
        let timeout = (seed % 2 == 1).then_some(TIMEOUT);
        let workload = Workload { seed, rounds: 1000, longest_bytes: 1500, timeout };
        let mut job = Job::new(&Scenario::<()>::new(seed, [], []), 4);
        job.settings = job.settings.eager_budget_bytes(4096);
        let sizes = RefCell::new(Vec::with_capacity(4000));
        job.run(false, &|endpoint| {
            workload.run(endpoint, &Gauge(&sizes)).unwrap();
            checkers::budget::check(endpoint);
        });
        memory::check_level(&sizes.take());
    }
}
