//! Collectives and one-sided access, over all ranks.

use tautline::{Lock, Op};

use super::Result;
use super::report::OperationRow;
use super::timer::Timer;

type Measure = fn(&mut Timer<'_>, usize, Check) -> Result<f64>;

/// One row of the report.
pub struct Operation {
    pub name: &'static str,
    bytes: usize,
    measure: Measure,
}

pub const ALL: [Operation; 10] = [
    Operation { name: "barrier", bytes: 0, measure: barrier },
    Operation { name: "broadcast", bytes: 8, measure: broadcast },
    Operation { name: "broadcast", bytes: 1 << 20, measure: broadcast },
    Operation { name: "allreduce", bytes: 8, measure: allreduce },
    Operation { name: "allreduce", bytes: 1 << 20, measure: allreduce },
    Operation { name: "put_fence", bytes: 8, measure: put_fence },
    Operation { name: "put_flush", bytes: 8, measure: put_flush },
    Operation { name: "put_flush", bytes: 1 << 20, measure: put_flush },
    Operation { name: "get", bytes: 8, measure: get },
    Operation { name: "fetch_add", bytes: 8, measure: fetch_add },
];

pub fn measure(timer: &mut Timer<'_>, operation: &Operation) -> Result<OperationRow> {
    let &Operation { name, bytes, measure } = operation;
    timer.world.barrier()?;
    let time_ns = measure(timer, bytes / 8, Check { name, verify: timer.verify })?;
    Ok(OperationRow { name, size_bytes: bytes, time_ns })
}

/// With `--verify`, gives each step different data and checks the result.
#[derive(Clone, Copy)]
struct Check {
    name: &'static str,
    verify: bool,
}

impl Check {
    fn fill(self, words: &mut [u64], first: u64) {
        if self.verify {
            words.iter_mut().zip(first..).for_each(|(word, value)| *word = value);
        }
    }

    fn expect(self, words: &[u64], first: u64) -> Result<()> {
        if self.verify && !words.iter().zip(first..).all(|(&word, value)| word == value) {
            return Err(format!("{} gave a wrong result", self.name).into());
        }
        Ok(())
    }
}

/// Returns the nanoseconds that one step takes. `step` gets its number, counting from 1.
fn time(timer: &mut Timer<'_>, mut step: impl FnMut(u64) -> Result<()>) -> Result<f64> {
    let mut numbers = 1..;
    let batch = |steps, _| numbers.by_ref().take(steps as usize).try_for_each(&mut step);
    Ok(timer.run(batch)?.step_ns)
}

fn barrier(timer: &mut Timer<'_>, _: usize, _: Check) -> Result<f64> {
    let world = timer.world;
    time(timer, |_| Ok(world.barrier()?))
}

/// The root rotates, because a fixed root could run ahead of the other ranks.
fn broadcast(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    let (world, mut data) = (timer.world, vec![1; words]);
    time(timer, |step| {
        let root = step as usize % world.size();
        if world.rank() == root {
            check.fill(&mut data, step);
        }
        world.broadcast(root, &mut data)?;
        check.expect(&data, step)
    })
}

fn allreduce(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    let (world, mut input, mut output) = (timer.world, vec![1; words], vec![1; words]);
    time(timer, |step| {
        check.fill(&mut input, step + world.rank() as u64);
        world.allreduce(&input[..], &mut output, Op::Max)?;
        check.expect(&output, step + world.size() as u64 - 1)
    })
}

/// Rank 0 puts into a window over rank 1's own buffer, alternating between its two halves.
fn put_fence(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    let (world, mut data) = (timer.world, vec![1; words]);
    let window = world.create_window(vec![0u64; 2 * words]).map_err(tautline::Error::from)?;
    let epoch = window.fence()?;
    let time_ns = time(timer, |step| {
        let half = step as usize % 2 * words;
        if world.rank() == 0 {
            check.fill(&mut data, step);
            epoch.put(1, half, &data)?;
        }
        epoch.fence()?;
        if world.rank() == 1 && check.verify {
            window.read(half, &mut data)?;
            check.expect(&data, step)?;
        }
        Ok(())
    })?;
    epoch.close()?;
    window.free().map_err(tautline::Error::from)?;
    Ok(time_ns)
}

type Locked<'a> = tautline::Epoch<'a, u64, tautline::Locked>;

/// Times `step` at rank 0, under a lock on rank 1's part of an allocated window. The window starts
/// out holding 0, 1, 2 and so on. Rank 1 waits in the library meanwhile.
fn under_lock(
    timer: &mut Timer<'_>,
    words: usize,
    mut step: impl FnMut(&Locked<'_>, u64) -> Result<()>,
) -> Result<f64> {
    let window = timer.world.allocate_window::<u64>(words)?;
    window.write(0, &(0..words as u64).collect::<Vec<_>>())?;
    timer.world.barrier()?;
    let epoch = (timer.world.rank() == 0).then(|| window.lock(1, Lock::Shared)).transpose()?;
    let time_ns = time(timer, |number| epoch.as_ref().map_or(Ok(()), |epoch| step(epoch, number)))?;
    epoch.map_or(Ok(()), Locked::close)?;
    window.free().map_err(tautline::Error::from)?;
    Ok(time_ns)
}

fn put_flush(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    let mut data = vec![1; words];
    under_lock(timer, words, |epoch, step| {
        check.fill(&mut data, step);
        epoch.put(1, 0, &data)?;
        epoch.flush()?;
        if check.verify {
            data.fill(0);
            epoch.get(1, 0, &mut data)?;
        }
        check.expect(&data, step)
    })
}

fn get(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    let mut data = vec![1; words];
    under_lock(timer, words, |epoch, step| {
        check.fill(&mut data, step);
        epoch.get(1, 0, &mut data)?;
        check.expect(&data, 0)
    })
}

fn fetch_add(timer: &mut Timer<'_>, words: usize, check: Check) -> Result<f64> {
    under_lock(timer, words, |epoch, step| {
        check.expect(&[epoch.fetch_and_op(1, 0, 1, Op::Sum)?], step - 1)
    })
}
