//! Runs a step on several ranks in timed batches, with rank 0 deciding how many.

use std::time::{Duration, Instant};

use tautline::Comm;

use super::Result;
use super::floor::Line;

const TAG: u64 = 2;
const BATCHES: u32 = 15;

pub struct Timer<'e> {
    pub world: Comm<'e>,
    /// The ranks below this take part.
    ranks: usize,
    time: Duration,
    line: Option<Line>,
}

/// Medians over the batches, as rank 0 saw them.
pub struct Timing {
    pub step_ns: f64,
    /// A cache-line hand-over, measured after each batch: virtual CPUs move between caches.
    pub line_ns: Option<f64>,
}

pub fn quantile(samples: &mut [f64], share: f64) -> f64 {
    let index = ((samples.len() as f64 * share) as usize).min(samples.len() - 1);
    *samples.select_nth_unstable_by(index, f64::total_cmp).1
}

impl<'e> Timer<'e> {
    pub fn new(world: Comm<'e>, ranks: usize, time: Duration, line: Option<Line>) -> Self {
        Self { world, ranks, time, line }
    }

    /// `batch` takes a number of steps, and whether they count or only warm up.
    pub fn run(&mut self, mut batch: impl FnMut(u64, bool) -> Result<()>) -> Result<Timing> {
        let mut timed = |steps, counts| -> Result<Duration> {
            let start = Instant::now();
            batch(steps, counts).map(|()| start.elapsed())
        };
        timed(1, false)?;
        let mut steps = 1;
        while self.decide(timed(steps, false)? < self.time / BATCHES * 2 / 3)? {
            steps *= 2;
        }
        let (mut step_ns, mut line_ns, start) = (Vec::new(), Vec::new(), Instant::now());
        while step_ns.is_empty() || self.decide(start.elapsed() < self.time)? {
            step_ns.push(timed(steps, true)?.as_nanos() as f64 / steps as f64);
            line_ns.extend(self.line.as_mut().map(Line::measure).transpose()?);
        }
        let line_ns = (!line_ns.is_empty()).then(|| quantile(&mut line_ns, 0.5));
        Ok(Timing { step_ns: quantile(&mut step_ns, 0.5), line_ns })
    }

    /// Gives every rank the verdict of rank 0.
    fn decide(&self, verdict: bool) -> Result<bool> {
        let mut verdict = [u8::from(verdict)];
        if self.world.rank() == 0 {
            (1..self.ranks).try_for_each(|rank| self.world.send(rank, TAG, &verdict))?;
        } else {
            self.world.recv(0, TAG, &mut verdict)?;
        }
        Ok(verdict == [1])
    }
}
