//! Shrinks a failing scenario by delta debugging.

use std::error::Error;
use std::fmt;
use std::time::{Duration, Instant};

use super::noise::Recording;
use super::scenario::Scenario;
use super::trial::{self, Symptom};

const DEFAULT_TIME: Duration = Duration::from_secs(20);
/// A trial is halted after this many times the duration of the first run, plus [`TRIAL_SLACK`].
/// Otherwise one trial that never ends would use up all the time.
const TRIAL_FACTOR: u32 = 10;
const TRIAL_SLACK: Duration = Duration::from_secs(2);

/// Runs `scenario`. If it fails, shrinks it for up to 20 seconds and returns the smallest scenario
/// found that fails in the same way.
///
/// `run` must take its network from [`Scenario::network`], start afresh each time, and accept any
/// subset of the faults and operations. It fails by returning an error, such as a
/// [`Halt`](super::Halt), or by panicking.
///
/// Two failures are the same if they come from the same source location and their first lines
/// agree, apart from numbers and anything after a `{` or `[`. Only the first run prints its panics:
/// shrinking installs a panic hook, which passes all other panics on to the previous hook.
///
/// ```
/// use tautline_driver::sim::{self, Scenario};
///
/// let shrunk = sim::check(Scenario::new(7, [], 0..100), |scenario| {
///     let has = |number| scenario.operations.contains(&number);
///     if has(13) && has(77) { Err("unlucky".into()) } else { Ok(()) }
/// });
/// assert_eq!(shrunk.unwrap_err().scenario().operations, [13, 77]);
/// ```
pub fn check<Op: Clone>(
    scenario: Scenario<Op>,
    run: impl FnMut(&Scenario<Op>) -> Result<(), Box<dyn Error>>,
) -> Result<(), Shrunk<Op>> {
    check_within(DEFAULT_TIME, scenario, run)
}

/// As [`check`], but shrinks for up to `time` by the real clock.
///
/// A trial is halted at that time if it is inside [`Network::run`](super::Network::run). Code that
/// loops without calling the network cannot be interrupted.
pub fn check_within<Op: Clone>(
    time: Duration,
    scenario: Scenario<Op>,
    mut run: impl FnMut(&Scenario<Op>) -> Result<(), Box<dyn Error>>,
) -> Result<(), Shrunk<Op>> {
    let began = Instant::now();
    let Some(symptom) = trial::run(|| run(&scenario)) else { return Ok(()) };
    let mut shrinker = Shrinker {
        run: &mut run,
        trial_time: began.elapsed() * TRIAL_FACTOR + TRIAL_SLACK,
        deadline: Instant::now().checked_add(time),
        best: scenario,
        symptom,
    };
    let outcome = shrinker.shrink().err().unwrap_or(Outcome::Minimal);
    Err(Shrunk { scenario: Box::new(shrinker.best), failure: shrinker.symptom.text, outcome })
}

/// A failure, and the smallest scenario found that causes it. It prints both.
#[derive(Clone)]
pub struct Shrunk<Op = ()> {
    scenario: Box<Scenario<Op>>,
    failure: String,
    outcome: Outcome,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    Minimal,
    OutOfTime,
    NotRepeatable,
}

impl<Op> Shrunk<Op> {
    /// The smallest scenario that was seen to fail.
    pub fn scenario(&self) -> &Scenario<Op> {
        &self.scenario
    }

    /// The error or panic message of that scenario.
    pub fn failure(&self) -> &str {
        &self.failure
    }

    /// Whether shrinking ran to its end, so that the failure needs every item that is left.
    pub fn is_minimal(&self) -> bool {
        self.outcome == Outcome::Minimal
    }
}

impl<Op: fmt::Debug> fmt::Display for Shrunk<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = match self.outcome {
            Outcome::Minimal => "A minimal scenario that fails in this way",
            Outcome::OutOfTime => "Shrinking ran out of time. The smallest scenario so far",
            Outcome::NotRepeatable => "A second run did not fail in this way. The whole scenario",
        };
        write!(f, "{}\n\n{heading}:\n\n{:?}\n", self.failure, self.scenario)
    }
}

/// The same as `Display`, so that `unwrap` prints the scenario legibly.
impl<Op: fmt::Debug> fmt::Debug for Shrunk<Op> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl<Op: fmt::Debug> Error for Shrunk<Op> {}

type Run<'a, Op> = &'a mut dyn FnMut(&Scenario<Op>) -> Result<(), Box<dyn Error>>;

/// Picks one of a scenario's lists, if the scenario has it.
type List<Op, Item> = fn(&mut Scenario<Op>) -> Option<&mut Vec<Item>>;

struct Shrinker<'a, Op> {
    run: Run<'a, Op>,
    trial_time: Duration,
    deadline: Option<Instant>,
    /// The smallest scenario that has failed so far, and how it failed.
    best: Scenario<Op>,
    symptom: Symptom,
}

impl<Op: Clone> Shrinker<'_, Op> {
    /// An error says why shrinking stopped early.
    fn shrink(&mut self) -> Result<(), Outcome> {
        self.record_noise()?;
        // Taking an item out of one list can make items of another needless, so repeat.
        loop {
            let before = self.len();
            // Few failures need any noise, and the other lists shrink best without it.
            if self.best.noise.as_ref().is_some_and(|noise| !noise.is_empty()) {
                self.adopt_if_it_fails(self.best.clone().with_noise([]))?;
            }
            self.shrink_list(|scenario| Some(&mut scenario.faults))?;
            self.shrink_list(|scenario| Some(&mut scenario.operations))?;
            self.shrink_list(|scenario| scenario.noise.as_mut())?;
            if self.len() == before {
                return Ok(());
            }
        }
    }

    fn len(&self) -> usize {
        let Scenario { faults, operations, noise, .. } = &self.best;
        faults.len() + operations.len() + noise.as_ref().map_or(0, Vec::len)
    }

    /// Repeats the first run, to learn where it panics and to turn its random noise into a list.
    /// If that list does not replay the failure, the noise stays random.
    fn record_noise(&mut self) -> Result<(), Outcome> {
        let recording = Recording::default();
        let mut again = Scenario { recording: Some(recording.clone()), ..self.best.clone() };
        let symptom = self.trial(&mut again)?.filter(|symptom| symptom.reads_like(&self.symptom));
        self.symptom = symptom.ok_or(Outcome::NotRepeatable)?;
        if let (None, Some(noise)) = (&self.best.noise, recording.take()) {
            self.adopt_if_it_fails(self.best.clone().with_noise(noise))?;
        }
        Ok(())
    }

    /// Tries to take out the whole list, then each half, each quarter, and finally each item.
    fn shrink_list<Item>(&mut self, list: List<Op, Item>) -> Result<(), Outcome> {
        let len = |scenario: &mut Scenario<Op>| list(scenario).map_or(0, |items| items.len());
        let mut chunk = len(&mut self.best);
        while chunk > 0 {
            // From the back, since later items cannot have affected earlier ones.
            let mut end = len(&mut self.best);
            while end > 0 {
                let (start, mut candidate) = (end.saturating_sub(chunk), self.best.clone());
                list(&mut candidate).into_iter().for_each(|items| drop(items.drain(start..end)));
                self.adopt_if_it_fails(candidate)?;
                end = start;
            }
            chunk = if chunk == 1 { 0 } else { chunk.min(len(&mut self.best)).div_ceil(2) };
        }
        Ok(())
    }

    fn adopt_if_it_fails(&mut self, mut candidate: Scenario<Op>) -> Result<(), Outcome> {
        if let Some(symptom) = self.trial(&mut candidate)?.filter(|it| it.is_like(&self.symptom)) {
            (self.best, self.symptom) = (candidate, symptom);
        }
        Ok(())
    }

    fn trial(&mut self, candidate: &mut Scenario<Op>) -> Result<Option<Symptom>, Outcome> {
        let overall = self.deadline;
        let check_time = || match overall {
            Some(deadline) if Instant::now() >= deadline => Err(Outcome::OutOfTime),
            _ => Ok(()),
        };
        check_time()?;
        let own = Instant::now() + self.trial_time;
        candidate.deadline = Some(overall.map_or(own, |overall| overall.min(own)));
        let symptom = trial::run_quietly(|| (self.run)(candidate));
        candidate.deadline = None;
        check_time().map(|()| symptom)
    }
}
