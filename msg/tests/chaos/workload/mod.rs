//! What each rank runs: rounds of random work that checks its own results, each closed by an
//! agreement, and a recovery after each that fails. It is the same in a simulation and in processes.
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
    pub patience: Option<Duration>,
}

/// What all ranks must be told alike.
#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Agreed { flag: u64, is_ok: bool },
    Acknowledged(Vec<usize>),
    Recovered { size: usize },
}

/// Whoever runs a rank, and judges what the rank cannot judge alone.
pub trait Witness {
    /// A round begins, after this many verdicts.
    fn begins(&self, verdicts: u64, comm: &Comm<'_>);
    fn told(&self, _number: u64, _verdict: Verdict) {}
    /// Work has failed, and no rank had planned to revoke it.
    fn suffers(&self, _error: &Error) {}
    fn may_stop(&self) -> bool {
        true
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Progress {
    verdicts: u64,
    rounds: u64,
    last_flag: u64,
}

struct Rank<'a> {
    workload: Workload,
    witness: &'a dyn Witness,
    /// `None` in a replacement that has yet to learn it.
    progress: Option<Progress>,
    /// For the choices that are this rank's alone.
    own: Rng,
}

impl Workload {
    /// Returns the size of the last communicator, or why this process had to give up.
    pub fn run(mut self, endpoint: &Endpoint, witness: &dyn Witness) -> Result<usize> {
        let (world, is_first) = (endpoint.world(), endpoint.incarnation() == 0);
        let own = Rng::with_seed(!self.seed ^ ((world.rank() as u64) << 40));
        let progress = is_first.then(Progress::default);
        let mut rank = Rank { workload: self, witness, progress, own };
        let mut comm = if is_first { world } else { endpoint.repair(self.patience)? };
        let mut is_mended = !is_first;
        loop {
            let flag = rank.round(&comm, is_mended)?;
            if flag == WORKED | MAY_STOP {
                return Ok(comm.size());
            }
            is_mended = flag & WORKED == 0 && rank.workload.patience.is_some();
            if flag & WORKED != 0 {
                continue;
            }
            let next = match self.patience.map(|patience| endpoint.repair(patience)) {
                Some(Ok(whole)) => {
                    assert_eq!((whole.rank(), whole.size()), (world.rank(), world.size()));
                    whole
                }
                Some(Err(error)) if error.kind() == ErrorKind::Local => return Err(error),
                Some(Err(_)) | None => {
                    self.patience = None;
                    rank.shrink(&comm)?
                }
            };
            rank.tell(Verdict::Recovered { size: next.size() });
            let old = std::mem::replace(&mut comm, next);
            if old.id() != world.id() {
                old.free()?;
            }
        }
    }
}

impl Rank<'_> {
    /// Returns [`WORKED`] and [`MAY_STOP`] as they were agreed.
    fn round(&mut self, comm: &Comm<'_>, is_mended: bool) -> Result<u64> {
        if is_mended {
            let caught_up = self.catch_up(comm);
            // A rank that is ahead may have begun the round, and revoked it as planned.
            let is_spoilt = caught_up.as_ref().is_err_and(|it| it.kind() == ErrorKind::Revoked);
            if !self.settle(comm, caught_up, is_spoilt)? {
                return self.agree(comm, 0);
            }
        }
        let progress = self.progress.expect("it has caught up");
        self.witness.begins(progress.verdicts, comm);
        let mut shared = Rng::with_seed(self.workload.seed ^ (progress.verdicts << 44));
        let mut child = None;
        if shared.u8(..3) == 0 {
            let made = derive(comm, shared.fork()).map(|made| child = Some(made));
            // Creation can fail at some ranks only, and those could not revoke the result.
            let worked = self.settle(comm, made, false)?;
            if self.agree(comm, worked.into())? & WORKED == 0 {
                child.map(Comm::free).transpose()?;
                return Ok(0);
            }
        }
        let stage = child.unwrap_or(*comm);
        let spoiler = (shared.u8(..8) == 0).then(|| shared.usize(..stage.size()));
        let spoils = spoiler == Some(stage.rank());
        let outcome = self.work(&stage, shared, spoils);
        // A step may give the spoiler nothing to do, and so not fail.
        let worked = self.settle(&stage, outcome, spoiler.is_some())?;
        let worked = worked && !(spoils && stage.is_revoked()?);
        let late = child.take_if(|_| self.own.bool());
        child.map(Comm::free).transpose()?;
        let may_stop = progress.rounds + 1 >= self.workload.rounds && self.witness.may_stop();
        let flag = self.agree(comm, u64::from(worked) * (WORKED | (u64::from(may_stop) << 1)))?;
        late.map(Comm::free).transpose()?;
        self.progress.iter_mut().for_each(|progress| progress.rounds += flag & WORKED);
        Ok(flag)
    }

    fn work(&mut self, comm: &Comm<'_>, mut shared: Rng, spoils: bool) -> Result<()> {
        let mut steps = [messages::exchange, collectives::one, collectives::one, epochs::one];
        shared.shuffle(&mut steps);
        let (count, spoilt) = (shared.usize(1..=2), self.own.usize(..2));
        for (number, step) in steps[..count].iter().enumerate() {
            if spoils && number == spoilt {
                comm.revoke()?;
            }
            step(comm, &mut shared.fork(), &mut self.own, self.workload.longest_bytes)?;
        }
        Ok(())
    }

    /// Tells replacements how far the job is, which all others must have counted alike.
    fn catch_up(&mut self, comm: &Comm<'_>) -> Result<()> {
        let Progress { verdicts, rounds, last_flag } = self.progress.unwrap_or_default();
        let mut highest = [verdicts, rounds, last_flag];
        comm.allreduce(InPlace, &mut highest, Op::Max)?;
        let [verdicts, rounds, last_flag] = highest;
        let theirs = Progress { verdicts, rounds, last_flag };
        assert_eq!(
            *self.progress.get_or_insert(theirs),
            theirs,
            "ranks were told different things"
        );
        Ok(())
    }

    /// Whether work went well. If not, nobody is left waiting for this rank.
    fn settle(&self, comm: &Comm<'_>, outcome: Result<()>, is_spoilt: bool) -> Result<bool> {
        let Err(error) = outcome else { return Ok(true) };
        use ErrorKind::{Abandoned, Local, RankFailed, Revoked};
        assert!(matches!(error.kind(), RankFailed | Revoked | Local | Abandoned), "{error:?}");
        if !is_spoilt {
            self.witness.suffers(&error);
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
        self.tell(Verdict::Agreed { flag, is_ok });
        Ok((flag, is_ok))
    }

    fn shrink<'e>(&mut self, comm: &Comm<'e>) -> Result<Comm<'e>> {
        // Acknowledging until an agreement succeeds gives all ranks the same failed set.
        while self.workload.seed.is_multiple_of(2) {
            let mut failed = comm.failed_ranks()?;
            comm.acknowledge_failed(failed.len())?;
            if self.vote(comm, 0)?.1 {
                failed.sort_unstable();
                self.tell(Verdict::Acknowledged(failed));
                break;
            }
        }
        let known = comm.failed_ranks()?.len();
        let smaller = comm.shrink()?;
        assert!(smaller.size() + known <= comm.size(), "a rank known to be dead was kept");
        Ok(smaller)
    }

    fn tell(&mut self, verdict: Verdict) {
        if let Some(progress) = &mut self.progress {
            self.witness.told(progress.verdicts, verdict);
            progress.verdicts += 1;
        }
    }
}

/// A vote with one bit cleared, by which it can be recognised.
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

/// Mostly short, and now and then near the longest.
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
