//! The workload for a long time, on shared memory and TCP at once, while two ranks are killed again
//! and again. What the other three hold must stay flat.

use std::cell::RefCell;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tautline::{Comm, Endpoint, Settings, Transport};

use crate::checkers::memory::{live_blocks, live_bytes};
use crate::kills::own_rng;
use crate::processes::{Ranks, crash, incarnation, rank};
use crate::variable;
use crate::workload::{Decision, Observer, Workload};

const SIZE: u32 = 5;
const VICTIMS: [u32; 2] = [3, 4];
const TCP_ONLY: [u32; 2] = [2, 4];
const TIMEOUT: Duration = Duration::from_secs(300);
const SAMPLES: u32 = 400;
/// Ranks rest together after this many decisions, so that most kills still strike in traffic.
const BURST: u64 = 16;

/// What is sampled, how, and by how much its median may rise from the second quarter to the last.
type Gauge = (&'static str, fn() -> i64, i64);

const GAUGES: [Gauge; 5] = [
    ("resident KiB", resident_kib, 4096),
    ("heap KiB", || live_bytes() as i64 >> 10, 1536),
    // Pools and scratch grow in a few large steps, whose slack would hide a small loss at each kill.
    ("heap blocks", || live_blocks() as i64, 96),
    ("mappings", || read("maps").lines().count() as i64, 8),
    ("descriptors", || std::fs::read_dir("/proc/self/fd").unwrap().count() as i64, 4),
];

fn read(name: &str) -> String {
    std::fs::read_to_string(format!("/proc/self/{name}")).unwrap()
}

fn resident_kib() -> i64 {
    let pages: i64 = read("statm").split(' ').nth(1).unwrap().parse().unwrap();
    pages * rustix::param::page_size() as i64 / 1024
}

/// Processes of one host share the monotonic clock.
fn time(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap()
}

#[derive(Default)]
struct Monitor {
    start: Duration,
    length: Duration,
    /// When this process starts its kill timer.
    kill_at: Option<Duration>,
    /// The share of one core that the whole job aims at.
    load_percent: Option<u64>,
    /// The burst in which this process last rested, and the time and CPU time after that.
    rested: (u64, Duration, Duration),
    samples: Vec<[i64; GAUGES.len()]>,
    /// For each rank: the messages exchanged in all, and with its present process.
    messages: [(u64, u64); SIZE as usize],
    rounds: u64,
    agreements_in_round: u32,
    communicators: u64,
}

impl Monitor {
    fn age(&self) -> Duration {
        time(ClockId::Monotonic) - self.start
    }

    fn rest(&mut self, burst: u64) {
        let (last_burst, then, used) = self.rested;
        let Some(percent) = self.load_percent.filter(|_| burst != last_burst) else { return };
        let due = (time(ClockId::ProcessCPUTime) - used) * 100 * SIZE / percent as u32;
        std::thread::sleep((then + due).saturating_sub(self.age()));
        self.rested = (burst, self.age(), time(ClockId::ProcessCPUTime));
    }

    fn check_flat(&self) {
        let messages: u64 = self.messages.iter().map(|(all, _)| all).sum();
        let Self { rounds, communicators, .. } = self;
        let mut report = format!(
            "rank {} after {:.0?}: {rounds} rounds, {messages} messages, {communicators} communicators",
            rank(),
            self.age()
        );
        let mut is_flat = true;
        for (gauge, (name, _, slack)) in GAUGES.iter().enumerate() {
            let medians = [0, 1, 2, 3].map(|quarter| {
                let [from, to] = [quarter, quarter + 1].map(|at| at * self.samples.len() / 4);
                let mut values = Vec::from_iter(self.samples[from..to].iter().map(|it| it[gauge]));
                *values.select_nth_unstable((to - from) / 2).1
            });
            report += &format!("\n  rank {} {name}, by quarter: {medians:?}", rank());
            is_flat &= medians[3] - medians[1] <= *slack;
        }
        assert!(is_flat, "something grows at {report}");
        println!("{report}");
    }
}

impl Observer for RefCell<Monitor> {
    fn on_round(&self, decisions: u64, comm: &Comm<'_>) {
        assert_eq!(comm.size(), SIZE as usize, "a repair has failed");
        // Unread failure events would pile up and look like a leak.
        while comm.endpoint().poll_failure().is_some() {}
        let monitor = &mut *self.borrow_mut();
        monitor.rest(decisions / BURST);
        let age = monitor.age();
        if monitor.kill_at.is_some_and(|kill_at| kill_at <= age) {
            monitor.kill_at = Some(Duration::MAX);
            std::thread::spawn(|| {
                std::thread::sleep(Duration::from_micros(own_rng().fork().u64(..20_000)));
                crash()
            });
        }
        (monitor.rounds, monitor.agreements_in_round) = (monitor.rounds + 1, 0);
        for (rank, (all, present)) in monitor.messages.iter_mut().enumerate() {
            let counters = comm.counters(rank).unwrap();
            let count = counters.messages_sent + counters.messages_received;
            *all += count.checked_sub(std::mem::replace(present, count)).unwrap_or(count);
        }
        let is_due = age >= monitor.length / SAMPLES * monitor.samples.len() as u32;
        if is_due && monitor.kill_at.is_none() {
            monitor.samples.push(GAUGES.map(|(_, gauge, _)| gauge()));
        }
    }

    /// A round has a second agreement if it has made a communicator, and a recovery makes one.
    fn on_decision(&self, _: u64, decision: Decision) {
        let monitor = &mut *self.borrow_mut();
        let is_recovery = matches!(decision, Decision::Recovered { .. });
        monitor.agreements_in_round += if is_recovery { 2 } else { 1 };
        monitor.communicators += u64::from(is_recovery || monitor.agreements_in_round == 2);
    }

    fn may_stop(&self) -> bool {
        let monitor = self.borrow();
        monitor.kill_at.is_none() && monitor.age() >= monitor.length
    }
}

#[test]
fn memory_and_descriptors_stay_flat_through_traffic_and_kills() {
    let length = Duration::from_secs(variable("SOAK_SECONDS").unwrap_or(8));
    let deaths_each = length.as_secs().max(16) as u32;
    let victims = VICTIMS.repeat(deaths_each as usize);
    let ranks = Ranks::new(SIZE).respawn(victims.len() as u32).watchdog(2 * (length + TIMEOUT));
    let ranks = ranks.env("SOAK_START_MS", time(ClockId::Monotonic).as_millis());
    let ranks = ranks.env("CHAOS_WORK", crate::seeds::rng(0).u64(..));
    let report = victims.iter().copied().fold(ranks, Ranks::expect_death).try_run(|| {
        let is_victim = VICTIMS.contains(&rank());
        let share = (f64::from(incarnation()) + own_rng().f64()) / f64::from(deaths_each);
        let monitor = RefCell::new(Monitor {
            start: Duration::from_millis(variable("SOAK_START_MS").unwrap()),
            length,
            kill_at: (is_victim && incarnation() < deaths_each).then(|| length.mul_f64(share)),
            load_percent: variable("SOAK_LOAD_PERCENT"),
            samples: Vec::with_capacity(4 * SAMPLES as usize),
            ..Monitor::default()
        });
        let mut settings = Settings::from_env().unwrap();
        if TCP_ONLY.contains(&rank()) {
            settings = settings.transport(Transport::Tcp);
        }
        let endpoint = Endpoint::join(&settings).unwrap();
        let (seed, timeout) = (variable("CHAOS_WORK").unwrap(), Some(TIMEOUT));
        let workload = Workload { seed, rounds: 100, longest_bytes: 70_000, timeout };
        assert_eq!(workload.run(&endpoint, &monitor).unwrap(), SIZE as usize);
        if !is_victim {
            monitor.borrow().check_flat();
        }
    });
    let report = report.expect("it is the only job").unwrap_or_else(|why| panic!("{why}"));
    println!("{} kills\n{report}", victims.len());
}
