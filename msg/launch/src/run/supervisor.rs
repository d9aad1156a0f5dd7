//! The launcher's event loop: starts ranks, forwards signals, and acts on exits.
//!
//! A filter is a process of the job that reads a rank's output, such as `sed` in `program | sed`.
//! Filters get extra time at the end, so that no output is lost.

use std::collections::HashSet;
use std::ops::ControlFlow;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use rustix::event::PollFlags;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitOptions};

use super::exits::{ExitQueue, MAX_HOLD};
use super::job::{Action, Exit, Job, LaunchError, Outcome};
use super::placement::Placement;
use super::procfs::Process;
use super::registry::Registry;
use super::subreaper::Subreaper;
use crate::config::parse_flag;
use crate::deadline::{Deadline, wait_for, wait_for_keys};
use crate::exchange::ticket;
use crate::exchange::wire::MAX_SIZE;
use crate::sys::process::prepare_rank;
use crate::sys::signals::Caught;

/// How long processes that are asked to end may take, before they are killed.
const GRACE: Duration = Duration::from_secs(2);
/// How long a filter may leave its input unread while the job's own output is not blocked.
const FILTER_TIMEOUT: Duration = Duration::from_secs(10);
/// How often ranks are polled for their exit if there is neither a pidfd nor `SIGCHLD`.
const POLL_PERIOD: Duration = Duration::from_millis(10);
/// The epoll key of every descriptor other than a rank's pidfd.
const NOT_A_RANK: u64 = u64::MAX;

pub struct Supervisor<'a> {
    job: &'a Job,
    command: &'a mut dyn FnMut(u32) -> Command,
    on_exit: &'a mut dyn FnMut(&Exit) -> ControlFlow<()>,
    placement: Placement,
    registry: Registry,
    epoll: OwnedFd,
    /// The ranks started so far. An entry is `None` once its process is reaped.
    ranks: Vec<Option<Rank>>,
    exits: ExitQueue,
    /// Whether some rank's exit will not wake this thread.
    must_poll: bool,
    /// Whether a `SIGCHLD` may have been taken since the children were last reaped.
    must_reap: bool,
    respawns_left: u32,
    outcome: Outcome,
    /// The signal by which the job is being ended.
    stopping: Option<Signal>,
    /// The job's timeout, or the end of the grace period once the job is ending.
    deadline: Deadline,
    /// When to send the stop signal to the filters, which get it after the other processes.
    filters_due: Option<Deadline>,
    subreaper: Option<Subreaper>,
}

struct Rank {
    child: Child,
    /// `None` if the kernel has no pidfds, or a sandbox refuses them.
    pidfd: Option<OwnedFd>,
}

impl<'a> Supervisor<'a> {
    pub fn new(
        job: &'a Job,
        subreaper: Option<Subreaper>,
        command: &'a mut dyn FnMut(u32) -> Command,
        on_exit: &'a mut dyn FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Self, LaunchError> {
        raise_file_limit(job.size)?;
        let registry = Registry::open(job.size)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        let signals = subreaper.iter().map(Subreaper::descriptor);
        for source in signals.chain([registry.exchange_descriptor(), registry.reports_descriptor()])
        {
            epoll::add(&epoll, source, EventData::new_u64(NOT_A_RANK), EventFlags::IN)?;
        }
        Ok(Self {
            job,
            command,
            on_exit,
            placement: Placement::choose(job.size, job.bind),
            registry,
            epoll,
            ranks: Vec::new(),
            exits: ExitQueue::default(),
            must_poll: false,
            must_reap: false,
            respawns_left: job.respawns,
            outcome: Outcome::Success,
            stopping: None,
            deadline: Deadline::after(job.timeout.unwrap_or(Duration::MAX)),
            filters_due: None,
            subreaper,
        })
    }

    pub fn run(mut self) -> Result<Outcome, LaunchError> {
        while self.ranks.len() < self.job.size as usize && self.stopping.is_none() {
            let rank = self.start(self.ranks.len() as u32)?;
            self.ranks.push(Some(rank));
            self.step(Duration::ZERO)?;
        }
        while self.has_running_ranks() && !self.deadline.has_passed() {
            self.step(self.deadline.left())?;
        }
        if self.stopping.is_none() && self.has_running_ranks() {
            self.outcome = Outcome::TimedOut;
            self.stop(Signal::TERM, true);
        }
        self.wait_for_remaining()?;
        Ok(self.outcome)
    }

    /// Waits a grace period for the processes that remain. After a normal end, that period starts
    /// only once the filters have read all of the ranks' output.
    fn wait_for_remaining(&mut self) -> Result<(), LaunchError> {
        if self.stopping.is_none() {
            self.deadline = Deadline::after(GRACE);
        }
        let (mut timeout, mut unread) = (Duration::ZERO, 0);
        let mut stuck = Deadline::after(FILTER_TIMEOUT);
        while self.step(timeout)? {
            timeout = self.deadline.left();
            if self.stopping.is_none() {
                let left = self.members().iter().map(Process::unread_bytes_after_eof).sum();
                let before = std::mem::replace(&mut unread, left);
                if left != before || is_output_full() {
                    stuck = Deadline::after(FILTER_TIMEOUT);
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
        let ticket = self.registry.ticket(rank);
        let mut command = (self.command)(rank);
        if !user_set_crowded(&command) {
            command.env(CROWDED, if self.placement.is_crowded() { "yes" } else { "no" });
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
        self.must_poll |= pidfd.is_none() && self.subreaper.is_none();
        Ok(Rank { child, pidfd })
    }

    /// How long until there is something to do even if no descriptor becomes ready.
    fn next_timeout(&self) -> Duration {
        let next_timeout = match self.stopping {
            None => self.registry.next_timeout(),
            Some(_) => self.filters_due.map_or(Duration::MAX, Deadline::left),
        };
        let next_timeout = next_timeout.min(self.exits.next_timeout());
        if self.must_poll { next_timeout.min(POLL_PERIOD) } else { next_timeout }
    }

    /// Waits up to `timeout` for events, and handles them. Returns whether any process is left.
    fn step(&mut self, timeout: Duration) -> Result<bool, LaunchError> {
        let timeout = if std::mem::take(&mut self.must_reap) { Duration::ZERO } else { timeout };
        let ready = wait_for_keys(&self.epoll, timeout.min(self.next_timeout()))?;
        self.handle_signals();
        let mut reaped = Vec::new();
        let polled = 0..if self.must_poll { self.ranks.len() as u64 } else { 0 };
        for rank in ready.into_iter().filter(|&key| key != NOT_A_RANK).chain(polled) {
            if let Some(Rank { child, .. }) = &mut self.ranks[rank as usize]
                && let Some(status) = child.try_wait()?
            {
                self.release(rank as u32)?;
                reaped.push((rank as u32, status));
            }
        }
        let has_children = self.subreaper.is_some() && self.reap_children(&mut reaped)?;
        // Read the reports after reaping. The cause of an exit is reported before the exit, so no
        // cause is missed.
        self.registry.take_reports().into_iter().for_each(|rank| self.exits.expect(rank));
        self.handle_exits(reaped)?;
        if self.stopping.is_none() {
            // A rank that joins a new round is running its script's next program, so no exit will
            // follow its last failure.
            self.registry.serve()?.into_iter().for_each(|rank| self.exits.forget(rank));
        }
        if let Some(signal) = self.stopping
            && self.filters_due.take_if(|due| due.has_passed()).is_some()
        {
            send_signal(self.filters_and_others().0, signal);
        }
        Ok(self.has_running_ranks()
            || has_children && self.subreaper.as_ref().is_some_and(Subreaper::has_members))
    }

    fn handle_signals(&mut self) {
        while let Some(caught) = self.subreaper.as_ref().and_then(Subreaper::next_signal) {
            match caught.signal {
                Signal::USR1 | Signal::USR2 => {
                    send_signal(self.programs(&self.members()), caught.signal)
                }
                Signal::TSTP => self.suspend(&caught),
                Signal::CONT => self.resume(),
                signal if self.stopping.is_none() => {
                    self.outcome = Outcome::Interrupted(signal.as_raw());
                    self.stop(signal, !caught.from_terminal);
                }
                _ => {}
            }
            if self.subreaper.as_ref().is_some_and(Subreaper::is_orphaned) {
                self.deadline = Deadline::after(Duration::ZERO);
            }
        }
    }

    /// Reaps every child that has exited, and adds the ranks among them to `reaped`. Returns
    /// whether any child is left.
    fn reap_children(&mut self, reaped: &mut Vec<(u32, ExitStatus)>) -> Result<bool, LaunchError> {
        // With `NOHANG`, waiting fails only if there are no children.
        while let Ok(exited) = process::wait(WaitOptions::NOHANG) {
            let Some((pid, status)) = exited else { return Ok(true) };
            let rank = self.started().find(|&(_, started)| started == pid);
            if let Some((rank, _)) = rank {
                self.release(rank)?;
                reaped.push((rank, ExitStatus::from_raw(status.as_raw())));
            }
        }
        Ok(false)
    }

    /// Forgets a rank's process after it has been reaped.
    fn release(&mut self, rank: u32) -> Result<(), LaunchError> {
        if let Some(Rank { pidfd: Some(pidfd), .. }) = self.ranks[rank as usize].take() {
            epoll::delete(&self.epoll, pidfd)?;
        }
        Ok(())
    }

    /// Queues the exits in `reaped`, and handles every exit that need not be held any longer.
    fn handle_exits(&mut self, reaped: Vec<(u32, ExitStatus)>) -> Result<(), LaunchError> {
        for (rank, status) in reaped {
            self.registry.mark_ended(rank);
            let abort_status = self.registry.abort_status(rank);
            // A wrapper may have hidden the status with which its program aborted.
            let status =
                abort_status.map_or(status, |code| ExitStatus::from_raw(i32::from(code) << 8));
            if status.success() && abort_status.is_none() {
                self.exits.forget(rank);
                self.handle_exit(rank, status)?;
            } else {
                self.exits.push(rank, status);
            }
        }
        while let Some((rank, status)) =
            self.exits.pop(if self.stopping.is_none() { MAX_HOLD } else { Duration::ZERO })
        {
            self.handle_exit(rank, status)?;
        }
        Ok(())
    }

    fn handle_exit(&mut self, rank: u32, status: ExitStatus) -> Result<(), LaunchError> {
        // Check for signals first. Ctrl-C reaches the ranks too, and must not count as their
        // failure.
        self.handle_signals();
        self.must_reap = true;
        let incarnation = self.registry.ticket(rank).incarnation;
        let action = match self.stopping {
            Some(signal) if self.is_caused_by_stop(signal, status) => return Ok(()),
            Some(_) => Action::AlreadyEnding,
            None if self.registry.abort_status(rank).is_some() => Action::EndJob,
            None if status.success() => Action::Continue,
            None if self.respawns_left > 0 => Action::Respawn,
            None if self.job.keep_going => Action::Continue,
            None => Action::EndJob,
        };
        let exit = Exit { rank, incarnation, status, action };
        let ends_job = (self.on_exit)(&exit).is_break() || action == Action::EndJob;
        if action == Action::Respawn && !ends_job {
            self.respawns_left -= 1;
            self.registry.expect_replacement(rank);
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

    /// Whether ending the job with `signal` explains an exit. Any other exit is still reported: it
    /// may be a crash that a peer noticed before the launcher did.
    fn is_caused_by_stop(&self, signal: Signal, status: ExitStatus) -> bool {
        !matches!(self.outcome, Outcome::Failed(_))
            || status.signal().is_none_or(|cause| cause == signal.as_raw())
    }

    /// Begins to end the job. `must_send` is false if the terminal already sent the signal to all.
    fn stop(&mut self, signal: Signal, must_send: bool) {
        self.stopping = Some(signal);
        self.deadline = Deadline::after(GRACE);
        // Stop serving the address exchange. Ranks that wait to join are left waiting.
        let _ = epoll::delete(&self.epoll, self.registry.exchange_descriptor());
        if must_send {
            // Signal the filters later, so that they can reach the end of their input and flush
            // their output.
            send_signal(self.filters_and_others().1, signal);
            self.filters_due = Some(Deadline::after(GRACE / 2));
        }
        // A stopped process acts on a signal only once it runs again.
        self.resume();
    }

    fn suspend(&self, caught: &Caught) {
        let Some(subreaper) = &self.subreaper else { return };
        let stops = subreaper.stops_with_job(caught);
        if !caught.from_terminal {
            let members = subreaper.members_to_suspend();
            for member in &members {
                // Send `SIGSTOP` in place of an unhandled `SIGTSTP`, which the kernel drops in an
                // orphaned process group.
                let is_unhandled = member.takes_default_action(Signal::TSTP);
                send_signal([member.pid], if is_unhandled { Signal::STOP } else { Signal::TSTP });
            }
            if members.is_empty() {
                send_signal(self.pids_or_ranks(&members), Signal::TSTP);
            }
        }
        if stops {
            subreaper.suspend();
        }
    }

    fn resume(&self) {
        send_signal(self.pids_or_ranks(&self.members()), Signal::CONT);
    }

    fn has_running_ranks(&self) -> bool {
        self.ranks.iter().any(Option::is_some)
    }

    /// The processes that were started as ranks and have not been reaped.
    fn started(&self) -> impl Iterator<Item = (u32, Pid)> {
        (0..)
            .zip(&self.ranks)
            .filter_map(|(rank, it)| Some((rank, Pid::from_child(&it.as_ref()?.child))))
    }

    /// Every process of the job, or none if they cannot be listed.
    fn members(&self) -> Vec<Process> {
        self.subreaper.as_ref().map(Subreaper::members).unwrap_or_default()
    }

    /// The ids of `members`, or of the ranks if the members could not be listed.
    fn pids_or_ranks(&self, members: &[Process]) -> Vec<Pid> {
        match members {
            [] => self.started().map(|(_, pid)| pid).collect(),
            _ => members.iter().map(|member| member.pid).collect(),
        }
    }

    /// For each rank, the process that joined if it still runs, or else the process that was
    /// started. `SIGUSR1` and `SIGUSR2` go to these, because they would kill most wrapper scripts.
    fn programs(&self, members: &[Process]) -> Vec<Pid> {
        let members: HashSet<_> = members.iter().map(|member| member.pid).collect();
        let program = |rank| self.registry.program(rank).filter(|pid| members.contains(pid));
        self.started().map(|(rank, started)| program(rank).unwrap_or(started)).collect()
    }

    fn filters_and_others(&self) -> (Vec<Pid>, Vec<Pid>) {
        let members = self.members();
        let ranks: HashSet<_> =
            self.started().map(|(_, pid)| pid).chain(self.programs(&members)).collect();
        let filters = members.iter().filter(|it| !ranks.contains(&it.pid) && it.is_filter());
        let filters: HashSet<_> = filters.map(|it| it.pid).collect();
        self.pids_or_ranks(&members).into_iter().partition(|pid| filters.contains(pid))
    }
}

/// Whether the reader of the job's output, such as a pager, keeps its writers waiting.
fn is_output_full() -> bool {
    wait_for(std::io::stdout(), PollFlags::OUT, Duration::ZERO) == Ok(PollFlags::empty())
}

/// Ignores errors: a process may just have ended, or may now belong to another user.
fn send_signal(processes: impl IntoIterator<Item = Pid>, signal: Signal) {
    for pid in processes {
        let _ = process::kill_process(pid, signal);
    }
}

impl Drop for Supervisor<'_> {
    fn drop(&mut self) {
        // Kill all ranks before waiting for any, so that none has time to report the others'
        // deaths.
        self.ranks.iter_mut().flatten().for_each(|rank| drop(rank.child.kill()));
        for Rank { child, .. } in self.ranks.iter_mut().flatten() {
            // Do not wait for a child that cannot be killed because it now belongs to another user.
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

const CROWDED: &str = "TAUTLINE_CROWDED";

/// Whether the user has set `TAUTLINE_CROWDED`. A value inherited from an outer `tautline run` does
/// not count, because it describes the outer job.
fn user_set_crowded(command: &Command) -> bool {
    let inherited = std::env::var_os(ticket::VARIABLE).is_none()
        && std::env::var(CROWDED).is_ok_and(|text| parse_flag(text.trim()).is_some());
    inherited || command.get_envs().any(|(name, _)| name == CROWDED)
}

/// Raises the limit on descriptors, which the ranks inherit, to suit a job of `size`.
fn raise_file_limit(size: u32) -> Result<(), LaunchError> {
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
