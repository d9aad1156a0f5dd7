//! Starting ranks, and acting on their ends.

use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};
use tautline_driver::internal::process::prepare_rank;

use super::desk::Desk;
use super::family::{Family, Reaped, reap};
use super::placement::Placement;
use super::{Exit, Job, LaunchError, Outcome, Sequel};
use crate::join::deadline::Deadline;
use crate::join::{MAX_SIZE, ticket};

/// How long processes that are asked to end may take, before they are killed.
const GRACE: Duration = Duration::from_secs(2);
/// The epoll key of whatever is not a rank.
const OTHER: u64 = u64::MAX;

pub struct Supervisor<'a> {
    job: &'a Job,
    command: &'a mut dyn FnMut(u32) -> Command,
    observe: &'a mut dyn FnMut(&Exit) -> ControlFlow<()>,
    placement: Placement,
    desk: Desk,
    epoll: OwnedFd,
    /// Those started so far; `None` once reaped.
    ranks: Vec<Option<Rank>>,
    respawns_left: u32,
    outcome: Outcome,
    /// The signal by which the job is being ended.
    stopping: Option<Signal>,
    /// The job's timeout, or the end of the grace.
    deadline: Deadline,
    family: Option<Family>,
}

struct Rank {
    child: Child,
    pidfd: OwnedFd,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        job: &'a Job,
        family: Option<Family>,
        command: &'a mut dyn FnMut(u32) -> Command,
        observe: &'a mut dyn FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Self, LaunchError> {
        make_room(job.size)?;
        let (desk, epoll) = (Desk::open(job.size)?, epoll::create(epoll::CreateFlags::CLOEXEC)?);
        for source in family.iter().map(Family::as_fd).chain([desk.as_fd()]) {
            epoll::add(&epoll, source, EventData::new_u64(OTHER), EventFlags::IN)?;
        }
        Ok(Self {
            job,
            command,
            observe,
            placement: Placement::choose(job.size, job.bind)?,
            desk,
            epoll,
            ranks: Vec::new(),
            respawns_left: job.respawns,
            outcome: Outcome::Success,
            stopping: None,
            deadline: Deadline::after(job.timeout.unwrap_or(Duration::MAX)),
            family,
        })
    }

    pub fn run(mut self) -> Result<Outcome, LaunchError> {
        while self.ranks.len() < self.job.size as usize && self.stopping.is_none() {
            let rank = self.start(self.ranks.len() as u32)?;
            self.ranks.push(Some(rank));
            self.step(Duration::ZERO)?;
        }
        while self.ranks.iter().any(Option::is_some) && !self.deadline.has_passed() {
            self.step(self.deadline.left())?;
        }
        if self.stopping.is_none() {
            if self.ranks.iter().any(Option::is_some) {
                self.outcome = Outcome::TimedOut;
                self.stop(Signal::TERM, true);
            }
            // What the ranks left running, such as a filter on their output, may yet finish.
            self.deadline = Deadline::after(GRACE);
        }
        let mut timeout = Duration::ZERO;
        while self.step(timeout)? && !self.deadline.has_passed() {
            timeout = self.deadline.left();
        }
        Ok(self.outcome)
    }

    fn start(&mut self, rank: u32) -> Result<Rank, LaunchError> {
        let ticket = self.desk.ticket(rank);
        let mut command = (self.command)(rank);
        if !says_whether_crowded(&command) {
            command.env(CROWDED, if self.placement.crowded { "yes" } else { "no" });
        }
        command
            .env(ticket::VARIABLE, ticket.to_string())
            .env("TAUTLINE_RANK", rank.to_string())
            .env("TAUTLINE_SIZE", ticket.size.to_string())
            .env("TAUTLINE_INCARNATION", ticket.incarnation.to_string());
        if rank > 0 {
            command.stdin(Stdio::null());
        }
        prepare_rank(&mut command, self.placement.cpus(rank), !self.job.outlive);
        let mut child = command.spawn().map_err(|cause| LaunchError::Spawn {
            program: command.get_program().into(),
            rank,
            cause,
        })?;
        let pidfd = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty())
            .and_then(|pidfd| {
                let key = EventData::new_u64(rank.into());
                epoll::add(&self.epoll, &pidfd, key, EventFlags::IN).map(|()| pidfd)
            })
            .inspect_err(|_| put_down(&mut child))?;
        Ok(Rank { child, pidfd })
    }

    /// Waits up to `timeout` for news, and acts on it. Says whether any process is left.
    fn step(&mut self, timeout: Duration) -> Result<bool, LaunchError> {
        let patience = if self.stopping.is_none() { self.desk.patience() } else { Duration::MAX };
        let timeout = timeout.min(patience).min(Duration::from_secs(3600)).try_into().ok();
        let mut ready = Vec::with_capacity(256);
        match epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.heed_signals();
        // These come in the order of the exits, which tells a failure from those that it caused.
        for rank in ready.iter().map(|event| event.data.u64()).filter(|&key| key != OTHER) {
            if let Some(Rank { child, .. }) = &mut self.ranks[rank as usize]
                && let Some(status) = child.try_wait()?
            {
                self.ended(rank as u32, status)?;
            }
        }
        let has_children = self.family.is_some() && self.reap_family()?;
        if self.stopping.is_none() {
            self.desk.serve()?;
        }
        Ok(self.ranks.iter().any(Option::is_some)
            || has_children && self.family.as_ref().is_some_and(Family::has_members))
    }

    fn heed_signals(&mut self) {
        while let Some(caught) = self.family.as_ref().and_then(Family::next_request) {
            if self.stopping.is_none() {
                self.outcome = Outcome::Interrupted(caught.signal.as_raw());
                self.stop(caught.signal, !caught.typed);
            }
            if self.family.as_ref().is_some_and(Family::is_orphaned) {
                self.deadline = Deadline::after(Duration::ZERO);
            }
        }
    }

    /// Says whether any child is left.
    fn reap_family(&mut self) -> Result<bool, LaunchError> {
        loop {
            let (pid, status) = match reap() {
                Reaped::Child(pid, status) => (pid, status),
                Reaped::AllRunning => return Ok(true),
                Reaped::NoChildren => return Ok(false),
            };
            let is_it = |rank: &Rank| Pid::from_child(&rank.child) == pid;
            if let Some(rank) = self.ranks.iter().position(|rank| rank.as_ref().is_some_and(is_it))
            {
                self.ended(rank as u32, status)?;
            }
        }
    }

    fn ended(&mut self, rank: u32, status: ExitStatus) -> Result<(), LaunchError> {
        if let Some(Rank { pidfd, .. }) = self.ranks[rank as usize].take() {
            epoll::delete(&self.epoll, pidfd)?;
        }
        self.desk.vacate(rank);
        // Ctrl-C reaches the ranks too, and that is no failure of theirs.
        self.heed_signals();
        let sequel = match self.stopping {
            Some(signal) if self.is_expected(signal, status) => return Ok(()),
            Some(_) => Sequel::Ending,
            None if self.desk.aborting.contains(&rank) => Sequel::EndJob,
            None if status.success() => Sequel::Continue,
            None if self.respawns_left > 0 => Sequel::Respawn,
            None if self.job.keep_going => Sequel::Continue,
            None => Sequel::EndJob,
        };
        let exit = Exit { rank, incarnation: self.desk.ticket(rank).incarnation, status, sequel };
        let ends_job = (self.observe)(&exit).is_break() || sequel == Sequel::EndJob;
        if sequel == Sequel::Respawn && !ends_job {
            self.respawns_left -= 1;
            self.desk.expect_replacement(rank);
            self.ranks[rank as usize] = Some(self.start(rank)?);
            return Ok(());
        }
        if !status.success() && matches!(self.outcome, Outcome::Success) {
            self.outcome = Outcome::Failed(exit);
        }
        if ends_job && self.stopping.is_none() {
            self.stop(Signal::TERM, true);
        }
        Ok(())
    }

    /// Whether an exit may come of ending the job with `signal`. A crash that a peer noticed
    /// before the launcher did is still worth a line.
    fn is_expected(&self, signal: Signal, status: ExitStatus) -> bool {
        !matches!(self.outcome, Outcome::Failed(_))
            || status.signal().is_none_or(|cause| cause == signal.as_raw())
    }

    fn stop(&mut self, signal: Signal, send: bool) {
        self.stopping = Some(signal);
        self.deadline = Deadline::after(GRACE);
        // From now on, ranks that wait to join are left waiting.
        let _ = epoll::delete(&self.epoll, &self.desk);
        // A stopped process acts on a signal only once it runs again.
        for signal in send.then_some(signal).into_iter().chain([Signal::CONT]) {
            if !self.family.as_ref().is_some_and(|family| family.signal_all(signal)) {
                for rank in self.ranks.iter().flatten() {
                    let _ = process::pidfd_send_signal(&rank.pidfd, signal);
                }
            }
        }
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        // All at once, so that none lives to complain of the others.
        self.ranks.iter_mut().flatten().for_each(|rank| drop(rank.child.kill()));
        self.ranks.iter_mut().flatten().for_each(|rank| put_down(&mut rank.child));
    }
}

/// A child that has become another user's cannot be killed, and is not waited for.
fn put_down(child: &mut Child) {
    let _ = child.kill().and_then(|()| child.wait());
}

const CROWDED: &str = "TAUTLINE_CROWDED";

/// What an outer launcher said about its own ranks does not count.
fn says_whether_crowded(command: &Command) -> bool {
    let inherited = std::env::var_os(ticket::VARIABLE).is_none()
        && crate::Settings::from_env().is_ok_and(|settings| settings.crowded.is_some());
    inherited || command.get_envs().any(|(name, _)| name == CROWDED)
}

/// Raises the limit on descriptors, which the ranks inherit, to suit a job of `size`.
fn make_room(size: u32) -> Result<(), LaunchError> {
    if !(1..=MAX_SIZE).contains(&size) {
        return Err(LaunchError::Size(format!("a job has 1 to {MAX_SIZE} ranks, not {size}")));
    }
    // The launcher has a pidfd and a socket for each rank. A rank has several for each link.
    let (needed, wanted) = (2 * u64::from(size) + 16, 8 * u64::from(size) + 1008);
    let Rlimit { current, maximum } = process::getrlimit(Resource::Nofile);
    let ceiling = maximum.unwrap_or(u64::MAX);
    if ceiling < needed {
        return Err(LaunchError::Size(format!(
            "{size} ranks need {needed} open files, above the limit of {ceiling} (`ulimit -Hn`)"
        )));
    }
    if current.is_some_and(|current| current < wanted) {
        let current = Some(wanted.min(ceiling));
        process::setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
    }
    Ok(())
}
