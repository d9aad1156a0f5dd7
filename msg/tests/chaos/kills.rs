//! The workload in real processes, which are killed at random moments and replaced.

use std::cell::Cell;
use std::time::Duration;

use tautline::Comm;

use crate::processes::{Ranks, crash, incarnation, rank};
use crate::variable;
use crate::workload::{Observer, Workload};

const SIZE: u32 = 4;
const KILLS_PER_JOB: u64 = 50;
const TIMEOUT: Duration = Duration::from_secs(170);

/// A generator that differs for each process of each job.
pub fn own_rng() -> fastrand::Rng {
    let process = u64::from(incarnation() << 8 | rank());
    fastrand::Rng::with_seed(variable("CHAOS_WORK").unwrap() ^ process)
}

/// Ends this process with `SIGKILL` soon, whatever it is doing by then.
fn start_kill_timer() {
    let random = &mut own_rng().fork();
    let longest = 16 << random.u32(..10);
    let delay = Duration::from_micros(random.u64(..longest));
    std::thread::spawn(move || {
        std::thread::sleep(delay);
        crash()
    });
}

/// How many more rounds a process sees begin before its kill timer starts, if it is to die.
struct Countdown(Option<Cell<i32>>);

impl Countdown {
    fn tick(&self) {
        if self.0.as_ref().is_some_and(|left| left.replace(left.get() - 1) == 0) {
            start_kill_timer();
        }
    }
}

impl Observer for Countdown {
    fn on_round(&self, _: u64, comm: &Comm<'_>) {
        assert_eq!(comm.size(), SIZE as usize, "a repair has failed");
        self.tick();
    }

    fn may_stop(&self) -> bool {
        self.0.is_none()
    }
}

fn run_with_kills(transport: &str, kills: u64) {
    for (job, so_far) in (0..).zip((0..kills).step_by(KILLS_PER_JOB as usize)) {
        // A repair needs one process that lives through it, so each job spares one rank.
        let victim = |kill: u64| (job + 2 + kill as u32 % (SIZE - 1)) % SIZE;
        let victims = Vec::from_iter((0..KILLS_PER_JOB.min(kills - so_far)).map(victim));
        let ranks = Ranks::new(SIZE).respawn(victims.len() as u32);
        let work = crate::seeds::rng(job.into()).u64(..);
        let ranks = ranks.env("TAUTLINE_TRANSPORT", transport).env("CHAOS_WORK", work);
        let ranks = ranks.watchdog(2 * TIMEOUT);
        victims.iter().copied().fold(ranks, Ranks::expect_death).run(|| {
            let deaths = victims.iter().filter(|&&victim| victim == rank()).count() as u32;
            let countdown =
                Countdown((incarnation() < deaths).then(|| Cell::new(own_rng().i32(0..20))));
            // Some replacements die while they join, and some in their first repair.
            if incarnation() > 0 {
                countdown.tick();
            }
            let endpoint = tautline::init().unwrap();
            countdown.tick();
            let (seed, timeout) = (variable("CHAOS_WORK").unwrap(), Some(TIMEOUT));
            let workload = Workload { seed, rounds: 3, longest_bytes: 200_000, timeout };
            assert_eq!(workload.run(&endpoint, &countdown).unwrap(), SIZE as usize);
            // Sends that were dropped with a failed round are reported here.
            drop(endpoint);
        });
    }
}

#[test]
fn random_kills_cause_no_hang_and_no_wrong_result_on_shm() {
    run_with_kills("shm", variable("CHAOS_KILLS").unwrap_or(20));
}

#[test]
fn random_kills_cause_no_hang_and_no_wrong_result_on_tcp() {
    run_with_kills("tcp", variable("CHAOS_KILLS").unwrap_or(20));
}

#[test]
#[ignore = "needs an RDMA device"]
fn random_kills_cause_no_hang_and_no_wrong_result_on_verbs() {
    run_with_kills("verbs", 20);
}
