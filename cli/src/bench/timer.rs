//! Runs a step on several ranks in timed batches. Rank 0 decides the size and number of batches.

use std::time::{Duration, Instant};

use tautline::Comm;

use super::Result;
use super::floor::CacheLinePair;
use super::statistics::quantile;

const TAG: u64 = 2;
const BATCHES: u32 = 15;

pub struct Timer<'e> {
    pub world: Comm<'e>,
    /// How many ranks take part, counting from rank 0.
    pub ranks: usize,
    pub time: Duration,
    /// Whether the steps check their data.
    pub verify: bool,
    pub line: Option<CacheLinePair>,
}

/// Medians over the batches, as rank 0 saw them.
pub struct Timing {
    pub step_ns: f64,
    /// The time of a cache-line transfer. It is measured after every batch, because it changes when
    /// a virtual CPU moves to another core.
    pub line_ns: Option<f64>,
}

impl Timer<'_> {
    /// Doubles the batch size until a batch is long enough, and then times batches until time is
    /// up. `batch` gets the number of steps, and whether they are measured or only a warm-up.
    pub fn run(&mut self, mut batch: impl FnMut(u64, bool) -> Result<()>) -> Result<Timing> {
        let mut timed = |steps, is_measured| -> Result<Duration> {
            let start = Instant::now();
            batch(steps, is_measured).map(|()| start.elapsed())
        };
        timed(1, false)?;
        let mut steps = 1;
        while self.follow_rank_0(timed(steps, false)? < self.time / BATCHES * 2 / 3)? {
            steps *= 2;
        }
        let (mut step_ns, mut line_ns, start) = (Vec::new(), Vec::new(), Instant::now());
        while step_ns.is_empty() || self.follow_rank_0(start.elapsed() < self.time)? {
            step_ns.push(timed(steps, true)?.as_nanos() as f64 / steps as f64);
            line_ns.extend(self.line.as_mut().map(CacheLinePair::measure).transpose()?);
        }
        let line_ns = (!line_ns.is_empty()).then(|| quantile(&mut line_ns, 0.5));
        Ok(Timing { step_ns: quantile(&mut step_ns, 0.5), line_ns })
    }

    /// Returns rank 0's `decision` at every rank.
    fn follow_rank_0(&self, decision: bool) -> Result<bool> {
        let mut decision = [u8::from(decision)];
        if self.world.rank() == 0 {
            (1..self.ranks).try_for_each(|rank| self.world.send(rank, TAG, &decision))?;
        } else {
            self.world.recv(0, TAG, &mut decision)?;
        }
        Ok(decision == [1])
    }
}
