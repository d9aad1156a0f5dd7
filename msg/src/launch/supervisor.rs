//! Starting ranks, and acting on their ends.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};
use tautline_driver::internal::process::prepare_rank;
use tautline_driver::internal::signals::Caught;

use super::desk::Desk;
use super::exits::{Exits, HOLD};
use super::family::{Family, Reaped, reap};
use super::placement::Placement;
use super::tree::Process;
use super::{Exit, Job, LaunchError, Outcome, Sequel};
use crate::join::deadline::Deadline;
use crate::join::{MAX_SIZE, ticket};

/// How long processes that are asked to end may take, before they are killed.
const GRACE: Duration = Duration::from_secs(2);
/// How long a filter may leave its input unread, while nothing holds the job's output up.
const FILTER_PATIENCE: Duration = Duration::from_secs(10);
/// How often ranks are asked whether they have exited, if neither a pidfd nor a signal tells.
const POLL_PERIOD: Duration = Duration::from_millis(10);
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
    exits: Exits,
    /// Whether some rank's exit will not wake this thread.
    must_poll: bool,
    /// Whether a `SIGCHLD` may have been taken since the children were last reaped.
    must_reap: bool,
    respawns_left: u32,
    outcome: Outcome,
    /// The signal by which the job is being ended.
    stopping: Option<Signal>,
    /// The job's timeout, or the end of the grace.
    deadline: Deadline,
    /// When the filters on the ranks' output get the signal that the others have had.
    filters_due: Option<Deadline>,
    family: Option<Family>,
}

struct Rank {
    child: Child,
    /// `None` where the kernel has none, or a sandbox refuses it.
    pidfd: Option<OwnedFd>,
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
        for source in family.iter().map(Family::as_fd).chain([desk.as_fd(), desk.reports()]) {
            epoll::add(&epoll, source, EventData::new_u64(OTHER), EventFlags::IN)?;
        }
        Ok(Self {
            job,
            command,
            observe,
            placement: Placement::choose(job.size, job.bind),
            desk,
            epoll,
            ranks: Vec::new(),
            exits: Exits::default(),
            must_poll: false,
            must_reap: false,
            respawns_left: job.respawns,
            outcome: Outcome::Success,
            stopping: None,
            deadline: Deadline::after(job.timeout.unwrap_or(Duration::MAX)),
            filters_due: None,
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
        if self.stopping.is_none() && self.ranks.iter().any(Option::is_some) {
            self.outcome = Outcome::TimedOut;
            self.stop(Signal::TERM, true);
        }
        self.await_the_rest()?;
        Ok(self.outcome)
    }

    /// Gives what is still running its grace. Unless the job is being ended, that begins only once
    /// the filters on the ranks' output have read it all.
    fn await_the_rest(&mut self) -> Result<(), LaunchError> {
        if self.stopping.is_none() {
            self.deadline = Deadline::after(GRACE);
        }
        let (mut timeout, mut unread) = (Duration::ZERO, 0);
        let mut stuck = Deadline::after(FILTER_PATIENCE);
        while self.step(timeout)? {
            timeout = self.deadline.left();
            if self.stopping.is_none() {
                let left = self.members().iter().map(Process::last_unread_bytes).sum();
                let before = std::mem::replace(&mut unread, left);
                if left != before || is_output_full() {
                    stuck = Deadline::after(FILTER_PATIENCE);
                }
                if left.max(before) > 0 && !stuck.has_passed() {
                    (self.deadline, timeout) = (Deadline::after(GRACE), GRACE / 4);
                }
            }
            if self.deadline.has_passed() {
                break;
            }
        }
        Ok(())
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
        let child = command.spawn().map_err(|cause| LaunchError::Spawn {
            program: command.get_program().into(),
            rank,
            cause,
        })?;
        // Pidfds become ready in the order of the exits, which `wait` does not keep.
        let key = EventData::new_u64(rank.into());
        let pidfd = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).ok();
        let pidfd =
            pidfd.filter(|pidfd| epoll::add(&self.epoll, pidfd, key, EventFlags::IN).is_ok());
        self.must_poll |= pidfd.is_none() && self.family.is_none();
        Ok(Rank { child, pidfd })
    }

    /// How long until there is something to do even if no descriptor becomes ready.
    fn patience(&self) -> Duration {
        let patience = match self.stopping {
            None => self.desk.patience(),
            Some(_) => self.filters_due.map_or(Duration::MAX, Deadline::left),
        };
        let patience = patience.min(self.exits.patience());
        if self.must_poll { patience.min(POLL_PERIOD) } else { patience }
    }

    /// Waits up to `timeout` for news, and acts on it. Says whether any process is left.
    fn step(&mut self, timeout: Duration) -> Result<bool, LaunchError> {
        let timeout = if std::mem::take(&mut self.must_reap) { Duration::ZERO } else { timeout };
        let timeout = timeout.min(self.patience()).min(Duration::from_secs(3600)).try_into().ok();
        let mut ready = Vec::with_capacity(256);
        match epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        self.heed_signals();
        let mut reaped = Vec::new();
        let polled = 0..if self.must_poll { self.ranks.len() as u64 } else { 0 };
        for rank in
            ready.iter().map(|event| event.data.u64()).filter(|&key| key != OTHER).chain(polled)
        {
            if let Some(Rank { child, .. }) = &mut self.ranks[rank as usize]
                && let Some(status) = child.try_wait()?
            {
                self.release(rank as u32)?;
                reaped.push((rank as u32, status));
            }
        }
        let has_children = self.family.is_some() && self.reap_family(&mut reaped)?;
        // Whatever caused these exits was reported before them, so the reports are read after.
        self.desk.take_reports().into_iter().for_each(|rank| self.exits.expect(rank));
        self.settle(reaped)?;
        if self.stopping.is_none() {
            // A script that has gone on to its next program has got over the last one's failure.
            self.desk.serve()?.into_iter().for_each(|rank| self.exits.forget(rank));
        }
        if let Some(signal) = self.stopping
            && self.filters_due.take_if(|due| due.has_passed()).is_some()
        {
            send(self.filters_and_others().0, signal);
        }
        Ok(self.ranks.iter().any(Option::is_some)
            || has_children && self.family.as_ref().is_some_and(Family::has_members))
    }

    fn heed_signals(&mut self) {
        while let Some(caught) = self.family.as_ref().and_then(Family::next_signal) {
            match caught.signal {
                Signal::USR1 | Signal::USR2 => send(self.programs(&self.members()), caught.signal),
                Signal::TSTP => self.suspend(&caught),
                Signal::CONT => self.resume(),
                signal if self.stopping.is_none() => {
                    self.outcome = Outcome::Interrupted(signal.as_raw());
                    self.stop(signal, !caught.typed);
                }
                _ => {}
            }
            if self.family.as_ref().is_some_and(Family::is_orphaned) {
                self.deadline = Deadline::after(Duration::ZERO);
            }
        }
    }

    /// Adds the ranks that have exited to `reaped`. Says whether any child is left.
    fn reap_family(&mut self, reaped: &mut Vec<(u32, ExitStatus)>) -> Result<bool, LaunchError> {
        loop {
            let (pid, status) = match reap() {
                Reaped::Child(pid, status) => (pid, status),
                Reaped::AllRunning => return Ok(true),
                Reaped::NoChildren => return Ok(false),
            };
            let rank = self.started().find(|&(_, started)| started == pid);
            if let Some((rank, _)) = rank {
                self.release(rank)?;
                reaped.push((rank, status));
            }
        }
    }

    /// Lets go of a rank's process, which has been reaped.
    fn release(&mut self, rank: u32) -> Result<(), LaunchError> {
        if let Some(Rank { pidfd: Some(pidfd), .. }) = self.ranks[rank as usize].take() {
            epoll::delete(&self.epoll, pidfd)?;
        }
        Ok(())
    }

    /// Acts on the exits that are due, of these and of those that were held.
    fn settle(&mut self, reaped: Vec<(u32, ExitStatus)>) -> Result<(), LaunchError> {
        for (rank, status) in reaped {
            self.desk.vacate(rank);
            let aborts = self.desk.aborts(rank);
            // A wrapper may have hidden the status with which its program aborted.
            let status = aborts.map_or(status, |code| ExitStatus::from_raw(i32::from(code) << 8));
            if status.success() && aborts.is_none() {
                self.exits.forget(rank);
                self.ended(rank, status)?;
            } else {
                self.exits.push(rank, status);
            }
        }
        while let Some((rank, status)) =
            self.exits.pop(if self.stopping.is_none() { HOLD } else { Duration::ZERO })
        {
            self.ended(rank, status)?;
        }
        Ok(())
    }

    fn ended(&mut self, rank: u32, status: ExitStatus) -> Result<(), LaunchError> {
        // Ctrl-C reaches the ranks too, and that is no failure of theirs.
        self.heed_signals();
        self.must_reap = true;
        let sequel = match self.stopping {
            Some(signal) if self.is_expected(signal, status) => return Ok(()),
            Some(_) => Sequel::Ending,
            None if self.desk.aborts(rank).is_some() => Sequel::EndJob,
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

    /// Begins to end the job. `must_send` is false if the terminal has sent the signal to all.
    fn stop(&mut self, signal: Signal, must_send: bool) {
        self.stopping = Some(signal);
        self.deadline = Deadline::after(GRACE);
        // From now on, ranks that wait to join are left waiting.
        let _ = epoll::delete(&self.epoll, &self.desk);
        if must_send {
            // A filter that is left to reach the end of its input writes out the lines that it holds.
            send(self.filters_and_others().1, signal);
            self.filters_due = Some(Deadline::after(GRACE / 2));
        }
        // A stopped process acts on a signal only once it runs again.
        self.resume();
    }

    fn suspend(&self, caught: &Caught) {
        let Some(family) = &self.family else { return };
        let stops = family.stops_with_job(caught);
        if !caught.typed {
            let members = family.members_to_suspend();
            for member in &members {
                // The kernel drops an unhandled `SIGTSTP` in a group that no shell looks after.
                let exposed = member.is_exposed_to(Signal::TSTP);
                send([member.pid], if exposed { Signal::STOP } else { Signal::TSTP });
            }
            if members.is_empty() {
                send(self.or_ranks(&members), Signal::TSTP);
            }
        }
        if stops {
            family.suspend();
        }
    }

    fn resume(&self) {
        send(self.or_ranks(&self.members()), Signal::CONT);
    }

    /// The processes that were started as ranks and have not been reaped.
    fn started(&self) -> impl Iterator<Item = (u32, Pid)> {
        (0..)
            .zip(&self.ranks)
            .filter_map(|(rank, it)| Some((rank, Pid::from_child(&it.as_ref()?.child))))
    }

    /// Every process of the job, or none if they cannot be listed.
    fn members(&self) -> Vec<Process> {
        self.family.as_ref().map(Family::members).unwrap_or_default()
    }

    /// The ids of `members`, or of the ranks if the members could not be listed.
    fn or_ranks(&self, members: &[Process]) -> Vec<Pid> {
        match members {
            [] => self.started().map(|(_, pid)| pid).collect(),
            _ => members.iter().map(|member| member.pid).collect(),
        }
    }

    /// For each rank, the process that has joined if it still runs, and else the one that was
    /// started. A signal that is meant for the program would kill most wrappers.
    fn programs(&self, members: &[Process]) -> Vec<Pid> {
        let members: HashSet<_> = members.iter().map(|member| member.pid).collect();
        let program = |rank| self.desk.program(rank).filter(|pid| members.contains(pid));
        self.started().map(|(rank, started)| program(rank).unwrap_or(started)).collect()
    }

    fn filters_and_others(&self) -> (Vec<Pid>, Vec<Pid>) {
        let members = self.members();
        let ranks: HashSet<_> =
            self.started().map(|(_, pid)| pid).chain(self.programs(&members)).collect();
        let filters = members.iter().filter(|it| !ranks.contains(&it.pid) && it.is_filter());
        let filters: HashSet<_> = filters.map(|it| it.pid).collect();
        self.or_ranks(&members).into_iter().partition(|pid| filters.contains(pid))
    }
}

/// Whether the reader of the job's output, such as a pager, keeps its writers waiting.
fn is_output_full() -> bool {
    let output = std::io::stdout();
    poll(&mut [PollFd::new(&output, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

/// A process that has just ended, or has become another user's, is passed over.
fn send(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        let _ = process::kill_process(pid, signal);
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
