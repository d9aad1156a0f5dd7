//! Time and memory per item, at a usual size and at ten times that:
//! `cargo bench -p tautline-benches --bench limits [-- WORD...]`. Words choose cases by name.
//!
//! A ratio near 1 means linear growth, and one near 10 quadratic. The time is the CPU time of all
//! ranks, and the memory is what they hold on the heap with all items alive.

use std::alloc::System;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use tautline::sim::{self, Fault, Network, When};
use tautline::{Access, Comm, CompletionQueue, Deadline, Endpoint, Op, Reach, Result};
use tautline::{Secret, Settings, Unjoined, wait_all};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Each size is run this often, and its quickest run counts.
const RUNS: usize = if cfg!(debug_assertions) { 1 } else { 3 };

/// A name, the usual number of items, and a function that measures so many items.
type Case = (&'static str, usize, fn(usize) -> Cost);

const CASES: [Case; 13] = [
    ("ranks, at each rank", 100, ranks),
    ("MiB of one message", 16, |count| over_shm(count, message)),
    ("open receives", 10_000, |count| over_shm(count, receives)),
    ("open sends", 10_000, |count| over_shm(count, sends)),
    ("unexpected messages", 10_000, |count| over_shm(count, unexpected)),
    ("communicators", 1000, |count| over_shm(count, communicators)),
    ("windows", 1000, |count| over_shm(count, windows)),
    ("keys", 1000, |count| over_shm(count, keys)),
    ("completion queues", 1000, |count| over_shm(count, queues)),
    ("open agreements", 300, |count| simulated(count, |rank, _| agreements(rank))),
    ("receives at a revoke", 10_000, |count| simulated(count, |rank, _| revoke(rank))),
    ("revoked communicators", 300, |count| simulated(count, |rank, _| revokes(rank))),
    ("communicators at a death", 300, |count| simulated(count, death)),
];

fn main() {
    let (flags, words): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    // Under `cargo test` the cases only show that they work.
    let (runs, shrink) = if flags.iter().any(|it| it == "--bench") { (RUNS, 1) } else { (1, 16) };
    println!(
        "{:<26} {:>7} {:>10} {:>10} {:>6} {:>10} {:>10} {:>6}",
        "item", "usual", "ns each", "at 10x", "ratio", "bytes each", "at 10x", "ratio"
    );
    for (name, usual, run) in CASES {
        if !words.is_empty() && !words.iter().any(|word| name.contains(word)) {
            continue;
        }
        let [(ns, bytes), (more_ns, more_bytes)] = [1, 10].map(|times| {
            let count = times * usual / shrink;
            let cost = (0..runs).map(|_| run(count)).min_by_key(|cost| cost.time).unwrap();
            (cost.time.as_nanos() as f64 / count as f64, cost.bytes as f64 / count as f64)
        });
        println!(
            "{name:<26} {:>7} {ns:>10.0} {more_ns:>10.0} {:>6.2} {bytes:>10.0} {more_bytes:>10.0} \
             {:>6.2}",
            usual / shrink,
            more_ns / ns,
            more_bytes / bytes
        );
    }
}

#[derive(Clone, Copy)]
struct Cost {
    time: Duration,
    bytes: isize,
}

impl Cost {
    fn so_far() -> Self {
        let (time, heap) = (clock_gettime(ClockId::ProcessCPUTime), HEAP.stats());
        let bytes = heap.bytes_allocated as isize - heap.bytes_deallocated as isize;
        Self { time: time.try_into().unwrap(), bytes }
    }

    /// The cost since this measurement, with the memory that was held at `peak`.
    fn until_now(self, peak: Self) -> Self {
        Self { time: Self::so_far().time - self.time, bytes: peak.bytes - self.bytes }
    }
}

/// One of two ranks, and how many items it is to make.
struct Rank<'e> {
    endpoint: &'e Endpoint,
    world: Comm<'e>,
    other: usize,
    count: usize,
}

impl<'e> Rank<'e> {
    fn new(endpoint: &'e Endpoint, count: usize) -> Self {
        let world = endpoint.world();
        Self { endpoint, world, other: 1 - world.rank(), count }
    }

    /// Measures while both ranks are idle.
    fn look(&self) -> Result<Cost> {
        self.world.barrier()?;
        let cost = Cost::so_far();
        self.world.barrier().map(|()| cost)
    }

    /// The cost of making the items and freeing them again.
    fn measure<T>(
        &self,
        make: impl FnOnce() -> Result<T>,
        end: impl FnOnce(T) -> Result<()>,
    ) -> Result<Cost> {
        let start = self.look()?;
        let items = make()?;
        let peak = self.look()?;
        end(items)?;
        self.world.barrier()?;
        Ok(start.until_now(peak))
    }

    fn each<T, E>(&self, make: impl FnMut(u64) -> Result<T, E>) -> Result<Vec<T>, E> {
        (0..self.count as u64).map(make).collect()
    }

    /// Goes from the newest item to the oldest, the worst order for a search from the front.
    fn tags_backwards(&self) -> impl Iterator<Item = u64> {
        (0..self.count as u64).rev()
    }

    fn duplicates(&self) -> Result<Vec<Comm<'e>>> {
        self.each(|_| self.world.duplicate())
    }
}

fn over_shm(count: usize, body: fn(&Rank<'_>) -> Result<Cost>) -> Cost {
    // Ranks that yield at once spend no time spinning.
    let settings = Settings::default().eager_budget_bytes(1 << 30).crowded(true);
    let secret = Secret::new("of this benchmark");
    let ranks = [(); 2].map(|()| Unjoined::open(&settings, &secret, Reach::Host).unwrap());
    let addresses = ranks.each_ref().map(|rank| rank.address().clone());
    std::thread::scope(|scope| {
        let run = |rank: Unjoined| body(&Rank::new(&rank.join(&addresses)?, count));
        let threads = ranks.map(|rank| scope.spawn(move || run(rank)));
        threads.map(|thread| thread.join().unwrap().unwrap())[0]
    })
}

fn simulated(count: usize, body: fn(&Rank<'_>, &Network) -> Result<Cost>) -> Cost {
    // Many empty polls in a row let much virtual time pass.
    let mut settings = sim::Settings::default();
    settings.time_limit = Duration::from_secs(100_000);
    let network = Network::new(1, settings);
    let ranks = sim::job(&network, 2, &Settings::default()).unwrap();
    let costs = network.run_each(ranks, |_, endpoint| body(&Rank::new(&endpoint, count), &network));
    costs.unwrap().remove(0).unwrap().unwrap()
}

/// Joining, an allreduce, an agreement and closing. Every rank is told of every other, so the cost
/// is that of one rank.
fn ranks(count: usize) -> Cost {
    let (start, network) = (Cost::so_far(), Network::new(1, Default::default()));
    let ranks = sim::job(&network, count, &Settings::default()).unwrap();
    let peak = Cost::so_far();
    let run = network.run_each(ranks, |_, endpoint| {
        endpoint.world().allreduce(&[1], &mut [0], Op::Sum).unwrap();
        endpoint.world().agree(&mut 1).unwrap();
        endpoint.close().unwrap();
    });
    run.unwrap();
    let Cost { time, bytes } = start.until_now(peak);
    Cost { time: time / count as u32, bytes: bytes / count as isize }
}

fn message(rank: &Rank<'_>) -> Result<Cost> {
    let mut data = vec![1u8; rank.count << 20];
    if rank.other == 1 {
        let start = || Ok(rank.world.isend(1, 0, data)?);
        let mut kept = None;
        // Freeing the buffer is no part of the cost.
        return rank.measure(start, |send| Ok(send.wait().map(|sent| kept = Some(sent))?));
    }
    rank.measure(|| rank.world.probe(0, 0), |_| rank.world.recv(0, 0, &mut data).map(drop))
}

fn receives(rank: &Rank<'_>) -> Result<Cost> {
    let post = || Ok(rank.each(|tag| rank.world.irecv(rank.other, tag, vec![0u64]))?);
    rank.measure(post, |mut receives| {
        rank.tags_backwards().try_for_each(|tag| rank.world.send(rank.other, tag, &[tag]))?;
        wait_all(&mut receives, Deadline::NEVER).map(drop)
    })
}

fn receive_backwards(rank: &Rank<'_>) -> Result<()> {
    rank.tags_backwards().try_for_each(|tag| rank.world.recv(rank.other, tag, &mut [tag]).map(drop))
}

fn sends(rank: &Rank<'_>) -> Result<Cost> {
    let offer = || Ok(rank.each(|tag| rank.world.issend(rank.other, tag, vec![tag]))?);
    rank.measure(offer, |mut sends| {
        receive_backwards(rank)?;
        wait_all(&mut sends, Deadline::NEVER).map(drop)
    })
}

fn unexpected(rank: &Rank<'_>) -> Result<Cost> {
    let send = || rank.each(|tag| rank.world.send(rank.other, tag, &[tag]));
    rank.measure(send, |_| receive_backwards(rank))
}

fn communicators(rank: &Rank<'_>) -> Result<Cost> {
    rank.measure(|| rank.duplicates(), |comms| comms.into_iter().try_for_each(Comm::free))
}

fn windows(rank: &Rank<'_>) -> Result<Cost> {
    let create = || Ok(rank.each(|_| rank.world.create_window(vec![0u64]))?);
    rank.measure(create, |windows| {
        windows.into_iter().try_for_each(|window| {
            window.fence()?.put(rank.other, 0, &[1])?;
            Ok(window.free().map(drop)?)
        })
    })
}

fn keys(rank: &Rank<'_>) -> Result<Cost> {
    let mut memory = rank.endpoint.allocate(8 * rank.count)?;
    let export = |_| rank.endpoint.export(memory.split_off(memory.len() - 8), Access::Read);
    rank.measure(
        || Ok(rank.each(export)?),
        |exports| {
            exports.into_iter().rev().try_for_each(|export| {
                let own = (rank.world.rank(), &export.key());
                rank.world.get(own, &[0..4, 4..8], &mut [0u64], None)?;
                export.revoke();
                Ok(())
            })
        },
    )
}

/// An event loop that sleeps between two messages, each for a queue of its own.
fn queues(rank: &Rank<'_>) -> Result<Cost> {
    let (endpoint, me) = (rank.endpoint, rank.world.rank());
    let open = |tag| {
        let mut queue = CompletionQueue::new(endpoint);
        queue.push(rank.world.irecv(me, tag, vec![0u64])?, tag);
        Ok((tag, queue))
    };
    rank.measure(
        || rank.each(open),
        |mut queues| {
            queues.iter_mut().try_for_each(|(tag, queue)| {
                rank.world.send(me, *tag, &[*tag])?;
                assert_eq!(queue.wait(endpoint, Deadline::NEVER).count(), 1);
                let _ = [endpoint.arm(), endpoint.arm()];
                Ok(())
            })
        },
    )
}

fn agreements(rank: &Rank<'_>) -> Result<Cost> {
    let comms = rank.duplicates()?;
    let agree = || Ok(rank.each(|index| comms[index as usize].iagree(vec![1u64]))?);
    rank.measure(agree, |mut open| wait_all(&mut open, Deadline::NEVER).map(drop))
}

fn revoke(rank: &Rank<'_>) -> Result<Cost> {
    let comm = rank.world.duplicate()?;
    let post = || Ok(rank.each(|tag| comm.irecv(rank.other, tag, vec![0u64]))?);
    rank.measure(post, |mut receives| {
        comm.revoke()?;
        wait_all(&mut receives, Deadline::NEVER).map(drop)
    })
}

/// Each communicator has a window.
fn revokes(rank: &Rank<'_>) -> Result<Cost> {
    let comms = rank.duplicates()?;
    let windows = rank.each(|index| comms[index as usize].create_window(vec![0u64]))?;
    let revoke = || comms.iter().try_for_each(Comm::revoke);
    rank.measure(revoke, |()| {
        windows.into_iter().for_each(|window| assert!(window.free().is_err()));
        Ok(())
    })
}

/// Each communicator has a window, and a receive in a queue.
fn death(rank: &Rank<'_>, network: &Network) -> Result<Cost> {
    let before = rank.look()?;
    let (comms, mut queue) = (rank.duplicates()?, CompletionQueue::new(rank.endpoint));
    let windows = rank.each(|index| comms[index as usize].create_window(vec![0u64]))?;
    for comm in &comms {
        queue.push(comm.irecv(tautline::Any, 0, vec![0u64])?, 0);
    }
    // A death frees about as much as it takes, so the memory is counted from before the items.
    let start = Cost { bytes: before.bytes, ..rank.look()? };
    if rank.other == 0 {
        network.sleep(Duration::from_secs(1));
        return Ok(start);
    }
    network.inject(When::Now, Fault::Kill(1));
    while !queue.is_empty() {
        queue.wait(rank.endpoint, Deadline::NEVER).for_each(|(_, end)| assert!(end.is_err()));
    }
    let peak = Cost::so_far();
    windows.into_iter().for_each(|window| assert!(window.free().is_err()));
    Ok(start.until_now(peak))
}
