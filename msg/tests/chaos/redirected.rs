//! Sends under the redirect policy, to receivers that are killed and replaced.

use std::cell::RefCell;
use std::time::Duration;

use fastrand::Rng;
use tautline::sim::{Fault, Scenario, When};
use tautline::{Any, Cause, Comm, Deadline, wait_all};

use crate::checkers::redirect::{self, Receipts};
use crate::job::{Job, job_size};
use crate::workload::{length, payload};

const MESSAGES: u64 = 8;

/// The ranks below `senders` send to all others.
#[derive(Clone, Copy, Debug)]
pub struct Setup {
    size: usize,
    senders: usize,
}

/// The operations are the numbers of the messages that each sender sends to each receiver.
pub fn random_run(seed: u64, random: &mut Rng) -> (Setup, Scenario<u64>) {
    let size = job_size(random);
    let senders = random.usize(1..size.min(3));
    let kills = (0..random.u8(1..=4)).map(|_| {
        // Endpoints from `size` on are replacements. The others have greeted their neighbours.
        let (victim, frames) = (random.usize(senders..size + 2), random.u64(..25));
        let greetings = if victim < size { 2 * u64::from(size.ilog2()) + 1 } else { 0 };
        (When::FrameFrom(victim, greetings + frames), Fault::Kill(victim))
    });
    (Setup { size, senders }, Scenario::new(seed, kills, 0..MESSAGES))
}

/// Returns a hash of all that happened.
pub fn play(Setup { size, senders }: Setup, scenario: &Scenario<u64>) -> u64 {
    let (job, seed, numbers) = (Job::new(scenario, size), scenario.seed, &scenario.operations);
    let content = |from: usize, to: usize, number: u64| {
        let salt = seed << 24 | ((from * size + to) as u64) << 8 | number;
        payload(length(&mut Rng::with_seed(salt), 20_000), salt)
    };
    let receipts = RefCell::new(Receipts::new());
    let deaths = RefCell::new(vec![0; size]);
    job.run(true, &|endpoint| {
        let comm = endpoint.redirecting(1, 0..size, Duration::from_secs(60)).unwrap();
        let (me, number) = (comm.rank(), job.number(endpoint));
        if me < senders {
            return send(&comm, senders, numbers, content);
        }
        deaths.borrow_mut()[me] = endpoint.incarnation();
        for from in 0..senders {
            let note = |tag| {
                let mut receipts = receipts.borrow_mut();
                receipts.entry((from, me)).or_default().push((endpoint.incarnation(), tag));
            };
            // Only a sender's departure shows that nothing more is to be repeated.
            let error = loop {
                match comm.recv_vec::<u8>(from, Any) {
                    Ok((data, status)) => {
                        assert!(data == content(from, me, status.tag), "{status:?} is damaged");
                        note(status.tag);
                    }
                    Err(error) => break error,
                }
            };
            let has_left = matches!(error.cause(), Some(Cause::Departed | Cause::Vanished));
            assert!(has_left || job.network.is_gone(number), "{error:?}");
        }
    });
    redirect::check(&receipts.take(), &deaths.take(), senders, numbers);
    job.network.counters().trace
}

fn send(
    comm: &Comm<'_>,
    senders: usize,
    numbers: &[u64],
    content: impl Fn(usize, usize, u64) -> Vec<u8>,
) {
    let mut sends = Vec::new();
    for &number in numbers {
        for to in senders..comm.size() {
            sends.push(comm.isend(to, number, content(comm.rank(), to, number)).unwrap());
        }
        comm.endpoint().progress();
    }
    for outcome in wait_all(&mut sends, Deadline::NEVER).unwrap() {
        outcome.expect("a redirected send sees no error");
    }
}
