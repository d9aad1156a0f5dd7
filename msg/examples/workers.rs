//! A master hands out tasks, and gets the right answer although its workers keep being killed.
//!
//! ```sh
//! cargo build --release -p tautline --example workers
//! tautline run --respawn 100 -n 4 target/release/examples/workers
//! ```
//!
//! Each worker kills its first two processes. Kill more of them by hand, if you are quick.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tautline::{Any, Comm, ErrorKind, Request, Result};

const MASTER: usize = 0;
const TASKS: u64 = 200;
const NUMBERS_PER_TASK: u64 = 500;
/// How many primes there are below `TASKS * NUMBERS_PER_TASK`.
const PRIMES: u64 = 9592;

/// What each rank runs.
pub fn main() -> Result<()> {
    let endpoint = tautline::init()?;
    // Sends on it follow a rank to its replacement.
    let comm = endpoint.redirecting(1, 0..endpoint.world().size(), Duration::from_secs(120))?;
    assert!(comm.size() > 1, "a master needs a worker: start at least two ranks");
    if comm.rank() == MASTER {
        let primes = direct(&comm)?;
        println!("there are {primes} primes below {}", TASKS * NUMBERS_PER_TASK);
        assert_eq!(primes, PRIMES);
    } else {
        work(&comm)?;
    }
    endpoint.close()
}

/// A task is an empty message, and its number is the tag, of the answer too.
fn direct(comm: &Comm<'_>) -> Result<u64> {
    let (mut tasks, mut primes) = (0..TASKS, 0);
    let mut held = vec![None; comm.size()];
    loop {
        for (worker, task) in held.iter_mut().enumerate().skip(1).filter(|(_, it)| it.is_none()) {
            *task = tasks.next();
            task.map(|task| comm.send::<u8>(worker, task, &[])).transpose()?;
        }
        if held.iter().all(Option::is_none) {
            return Ok(primes);
        }
        let mut count = [0u64];
        match comm.recv(Any, Any, &mut count) {
            // A task that was given out twice can be answered twice.
            Ok(status) if held[status.source] != Some(status.tag) => {}
            Ok(status) => (held[status.source], primes) = (None, primes + count[0]),
            Err(error) if error.kind() == ErrorKind::RankFailed => {
                // The library repeats what a dead worker had not received. What it had is ours to.
                let failed = comm.failed_ranks()?;
                comm.acknowledge_failed(failed.len())?;
                for worker in failed {
                    held[worker].map(|task| comm.send::<u8>(worker, task, &[])).transpose()?;
                }
            }
            Err(error) => return Err(error),
        }
    }
}

fn work(comm: &Comm<'_>) -> Result<()> {
    let is_prime = |n: &u64| *n > 1 && (2..=n.isqrt()).all(|divisor| !n.is_multiple_of(divisor));
    let mut answers = Vec::new();
    loop {
        let task = match comm.recv::<u8>(MASTER, Any, &mut []) {
            Ok(status) => status.tag,
            Err(error) if error.kind() == ErrorKind::RankFailed => break,
            Err(error) => return Err(error),
        };
        if comm.endpoint().incarnation() < 2 {
            kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        }
        let numbers = task * NUMBERS_PER_TASK..(task + 1) * NUMBERS_PER_TASK;
        let count = vec![numbers.filter(is_prime).count() as u64];
        // A blocking send could wait for a master that is itself sending to this rank.
        answers.retain(|answer: &Request<'_, _>| !answer.is_done());
        answers.push(comm.isend(MASTER, task, count)?);
    }
    // The master has left, so it does not miss an answer that it has not taken.
    answers.into_iter().for_each(|answer| drop(answer.wait()));
    Ok(())
}
