//! What each rank runs, simulated or real: rounds of random work that checks its own results. An
//! agreement closes each round, and a recovery follows a round that fails.
//!
//! Ranks make the same choices by drawing them from equal generators, named `shared`.

mod collectives;
mod epochs;
mod messages;

use std::time::Duration;

use fastrand::Rng;
use tautline::{Comm, Endpoint, Error, ErrorKind, InPlace, Op, Result};

/// Bits of an agreement's flag. The others show whose votes were counted.
const WORKED: u64 = 1;
const MAY_STOP: u64 = 2;

#[derive(Clone, Copy, Debug)]
pub struct Workload {
    pub seed: u64,
    /// How many rounds must succeed.
    pub rounds: u64,
    pub longest_bytes: usize,
    /// How long a repair waits for replacements. Without it, ranks only shrink.
    pub timeout: Option<Duration>,
}

/// A kind of work, which the shrinker can take out of a run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Work {
    Messages,
    Collectives,
    Windows,
    Communicators,
    Revokes,
}

impl Work {
    pub const ALL: [Self; 5] =
        [Self::Messages, Self::Collectives, Self::Windows, Self::Communicators, Self::Revokes];
}

/// An outcome that must be the same at all ranks.
#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    Agreed { flag: u64, is_ok: bool },
    Acknowledged(Vec<usize>),
    Recovered { size: usize },
}

/// Hooks for the test that runs a rank, so that it can inject faults and compare ranks.
pub trait Observer {
    /// A round begins, after this many decisions.
    fn on_round(&self, decisions: u64, comm: &Comm<'_>);
    fn on_decision(&self, _number: u64, _decision: Decision) {}
    /// Work has failed, and no rank had planned to revoke it.
    fn on_error(&self, _error: &Error) {}
    fn may_stop(&self) -> bool {
        true
    }
    fn allows(&self, _work: Work) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Progress {
    decisions: u64,
    rounds: u64,
    last_flag: u64,
}

struct Rank<'a> {
    workload: Workload,
    observer: &'a dyn Observer,
    /// `None` in a replacement until it has caught up.
    progress: Option<Progress>,
    /// For the choices that are this rank's alone.
    own: Rng,
}

impl Workload {
    /// Returns the size of the last communicator, or why this process had to give up.
    pub fn run(mut self, endpoint: &Endpoint, observer: &dyn Observer) -> Result<usize> {
        let (world, is_first) = (endpoint.world(), endpoint.incarnation() == 0);
        let own = Rng::with_seed(!self.seed ^ ((world.rank() as u64) << 40));
        let progress = is_first.then(Progress::default);
        let mut rank = Rank { workload: self, observer, progress, own };
        let mut comm = if is_first { world } else { endpoint.repair(self.timeout)? };
        let mut is_repaired = !is_first;
        loop {
            let flag = rank.round(&comm, is_repaired)?;
            if flag == WORKED | MAY_STOP {
                return Ok(comm.size());
            }
            is_repaired = flag & WORKED == 0 && rank.workload.timeout.is_some();
            if flag & WORKED != 0 {
                continue;
            }
            let next = match self.timeout.map(|timeout| endpoint.repair(timeout)) {
                Some(Ok(whole)) => {
                    assert_eq!((whole.rank(), whole.size()), (world.rank(), world.size()));
                    whole
                }
                Some(Err(error)) if error.kind() == ErrorKind::Local => return Err(error),
                Some(Err(_)) | None => {
                    self.timeout = None;
                    rank.shrink(&comm)?
                }
            };
            rank.record(Decision::Recovered { size: next.size() });
            let old = std::mem::replace(&mut comm, next);
            if old.id() != world.id() {
                old.free()?;
            }
        }
    }
}

impl Rank<'_> {
    /// Returns [`WORKED`] and [`MAY_STOP`] as they were agreed.
    fn round(&mut self, comm: &Comm<'_>, is_repaired: bool) -> Result<u64> {
        if is_repaired {
            let caught_up = self.catch_up(comm);
            // A rank that is ahead may have begun the round, and revoked it as planned.
            let is_planned = caught_up.as_ref().is_err_and(|it| it.kind() == ErrorKind::Revoked);
            if !self.revoke_on_error(comm, caught_up, is_planned)? {
                return self.agree(comm, 0);
            }
        }
        let progress = self.progress.expect("it has caught up");
        self.observer.on_round(progress.decisions, comm);
        let mut shared = Rng::with_seed(self.workload.seed ^ (progress.decisions << 44));
        let mut child = None;
        if shared.u8(..3) == 0 && self.observer.allows(Work::Communicators) {
            let made = derive(comm, shared.fork()).map(|made| child = Some(made));
            // Creation can fail at some ranks only, which then have no communicator to revoke.
            let worked = self.revoke_on_error(comm, made, false)?;
            if self.agree(comm, worked.into())? & WORKED == 0 {
                child.map(Comm::free).transpose()?;
                return Ok(0);
            }
        }
        let current = child.unwrap_or(*comm);
        let revoker = (shared.u8(..8) == 0).then(|| shared.usize(..current.size()));
        let revoker = revoker.filter(|_| self.observer.allows(Work::Revokes));
        let revokes = revoker == Some(current.rank());
        let outcome = self.work(&current, shared, revokes);
        // A step may give the revoker nothing to do, and so not fail.
        let worked = self.revoke_on_error(&current, outcome, revoker.is_some())?;
        let worked = worked && !(revokes && current.is_revoked()?);
        let late = child.take_if(|_| self.own.bool());
        child.map(Comm::free).transpose()?;
        let may_stop = progress.rounds + 1 >= self.workload.rounds && self.observer.may_stop();
        let flag = self.agree(comm, u64::from(worked) * (WORKED | (u64::from(may_stop) << 1)))?;
        late.map(Comm::free).transpose()?;
        self.progress.iter_mut().for_each(|progress| progress.rounds += flag & WORKED);
        Ok(flag)
    }

    fn work(&mut self, comm: &Comm<'_>, mut shared: Rng, revokes: bool) -> Result<()> {
        let mut steps = [Work::Messages, Work::Collectives, Work::Collectives, Work::Windows];
        shared.shuffle(&mut steps);
        let (count, revoke_at) = (shared.usize(1..=2), self.own.usize(..2));
        for (number, &work) in steps[..count].iter().enumerate() {
            if revokes && number == revoke_at {
                comm.revoke()?;
            }
            let (mut shared, longest) = (shared.fork(), self.workload.longest_bytes);
            match work {
                _ if !self.observer.allows(work) => {}
                Work::Messages => messages::exchange(comm, &mut shared, &mut self.own, longest)?,
                Work::Collectives => collectives::one(comm, &mut shared, &mut self.own, longest)?,
                _ => epochs::one(comm, &mut shared, &mut self.own, longest)?,
            }
        }
        Ok(())
    }

    /// Tells replacements how far the job is, and checks that all other ranks agree on that.
    fn catch_up(&mut self, comm: &Comm<'_>) -> Result<()> {
        let Progress { decisions, rounds, last_flag } = self.progress.unwrap_or_default();
        let mut highest = [decisions, rounds, last_flag];
        comm.allreduce(InPlace, &mut highest, Op::Max)?;
        let [decisions, rounds, last_flag] = highest;
        let theirs = Progress { decisions, rounds, last_flag };
        assert_eq!(
            *self.progress.get_or_insert(theirs),
            theirs,
            "ranks were told different things"
        );
        Ok(())
    }

    /// Returns whether the work succeeded. If it failed, revokes, so that no rank waits for this one.
    fn revoke_on_error(
        &self,
        comm: &Comm<'_>,
        outcome: Result<()>,
        is_planned: bool,
    ) -> Result<bool> {
        let Err(error) = outcome else { return Ok(true) };
        use ErrorKind::{Abandoned, Local, RankFailed, Revoked};
        assert!(matches!(error.kind(), RankFailed | Revoked | Local | Abandoned), "{error:?}");
        if !is_planned {
            self.observer.on_error(&error);
        }
        comm.revoke().map(|()| false)
    }

    /// Returns the agreed [`WORKED`] and [`MAY_STOP`], or neither after a failure.
    fn agree(&mut self, comm: &Comm<'_>, bits: u64) -> Result<u64> {
        let (flag, is_ok) = self.vote(comm, bits)?;
        let all = (0..comm.size()).fold(!(WORKED | MAY_STOP), |all, rank| all & mark(rank));
        assert!(!is_ok || flag & !(WORKED | MAY_STOP) == all, "a vote is missing from {flag:x}");
        Ok(if is_ok { flag & (WORKED | MAY_STOP) } else { 0 })
    }

    fn vote(&mut self, comm: &Comm<'_>, bits: u64) -> Result<(u64, bool)> {
        let vote = mark(comm.rank()) | bits;
        let mut flag = vote;
        let outcome = if self.own.bool() {
            comm.agree(&mut flag)
        } else {
            let (buffer, outcome) = match comm.iagree(vec![vote])?.wait() {
                Ok((buffer, _)) => (buffer, Ok(())),
                Err(failed) => (failed.buffer, Err(failed.error)),
            };
            flag = buffer[0];
            outcome
        };
        let is_ok = match outcome {
            Err(error) if error.kind() != ErrorKind::RankFailed => return Err(error),
            outcome => outcome.is_ok(),
        };
        assert_eq!(flag & !vote, 0, "this rank's vote was not counted");
        self.progress.iter_mut().for_each(|progress| progress.last_flag = flag);
        self.record(Decision::Agreed { flag, is_ok });
        Ok((flag, is_ok))
    }

    fn shrink<'e>(&mut self, comm: &Comm<'e>) -> Result<Comm<'e>> {
        // Acknowledging until an agreement succeeds gives all ranks the same failed set.
        while self.workload.seed.is_multiple_of(2) {
            let mut failed = comm.failed_ranks()?;
            comm.acknowledge_failed(failed.len())?;
            if self.vote(comm, 0)?.1 {
                failed.sort_unstable();
                self.record(Decision::Acknowledged(failed));
                break;
            }
        }
        let known = comm.failed_ranks()?.len();
        let smaller = comm.shrink()?;
        assert!(smaller.size() + known <= comm.size(), "a rank known to be dead was kept");
        Ok(smaller)
    }

    fn record(&mut self, decision: Decision) {
        if let Some(progress) = &mut self.progress {
            self.observer.on_decision(progress.decisions, decision);
            progress.decisions += 1;
        }
    }
}

/// A vote with one bit cleared, which shows whose vote it is.
fn mark(rank: usize) -> u64 {
    !(WORKED | MAY_STOP | (4 << (rank % 62)))
}

fn derive<'e>(comm: &Comm<'e>, mut shared: Rng) -> Result<Comm<'e>> {
    if shared.bool() {
        return comm.duplicate();
    }
    let (colours, rank) = (shared.usize(1..=3), comm.rank());
    let child =
        comm.split(Some((rank % colours) as u64), -(rank as i64))?.expect("it has a colour");
    let size = (rank % colours..comm.size()).step_by(colours).len();
    assert_eq!((child.rank(), child.size()), (size - 1 - rank / colours, size));
    Ok(child)
}

/// A random length: mostly short, and now and then near the longest.
pub fn length(random: &mut Rng, longest: usize) -> usize {
    let limit = longest >> (2 * random.u32(..5));
    random.usize(..=limit)
}

/// Bytes that differ by position and by `salt`.
pub fn payload(len: usize, salt: u64) -> Vec<u8> {
    let mut bytes = vec![0; len];
    Rng::with_seed(salt).fill(&mut bytes);
    bytes
}
