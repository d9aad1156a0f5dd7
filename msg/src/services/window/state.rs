//! What an endpoint knows of one window and its members.

use std::sync::atomic::AtomicU64;

use tautline_driver::{Key, Span};

use super::access::{self, Frames};
use super::atomics::{Domain, Fetch};
use super::carrier::{Purpose, blame, cut_short};
use super::fence::Fence;
use super::frames::{Kind, Reason};
use super::locks::Locks;
use super::pscw::Pscw;
use super::table::WindowId;
use super::teardown::Parting;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::News;
use crate::state::{CommId, Core, Note, ProcessId};
use crate::{Cause, p2p};

/// Some of one member's memory.
#[derive(Clone, Default)]
pub(super) struct Memory {
    pub key: Option<Key>,
    /// Set if this process can reach it with loads and stores.
    pub mapped: Option<Span>,
}

pub(super) struct Member {
    pub process: ProcessId,
    /// Its id for the window, or 0 while that is unknown.
    pub id: u64,
    pub len: usize,
    pub data: Memory,
    /// Where its lock words are, in the domains that have them.
    pub control: Memory,
    pub control_offset: usize,
    pub frames: Frames,
    /// Driver work on its memory that has yet to end.
    pub work: usize,
    pub left: Option<Reason>,
    /// See [`WindowState::awaits_cause`].
    pub has_failed_work: bool,
}

/// What a call was waiting for when it failed.
#[derive(Clone)]
pub(super) enum Stall {
    Fence(u64),
    Posts(Vec<usize>),
    Lock(usize),
    /// These members had to serve frames.
    Service(Vec<usize>),
}

pub(super) struct WindowState {
    pub id: WindowId,
    /// The communicator that it was made from, on which it has a hold.
    pub comm: CommId,
    pub rank: usize,
    pub members: Vec<Member>,
    pub domain: Domain,
    /// Members that have records which are unsent or unconfirmed.
    pub touched: Vec<usize>,
    /// Members whose `Flushed` may still wait for credit here. See [`super::access::on_flush`].
    pub owed: Vec<usize>,
    /// The sum of the members' work.
    pub work: usize,
    /// Frames that the driver has yet to put on the wire.
    pub unsent: usize,
    /// Why no call but `free` works any more.
    pub broken: Option<Error>,
    /// What the first call that failed was waiting for.
    pub stall: Option<Stall>,
    /// Whether a call has told the program that the window is broken.
    pub has_reported: bool,
    pub fence: Fence,
    pub pscw: Pscw,
    pub locks: Locks,
    pub fetch: Fetch,
    pub parting: Parting,
}

impl WindowState {
    pub fn new(id: WindowId, comm: CommId, core: &mut Core) -> Self {
        let context = &mut core.contexts[comm];
        context.holds += 1;
        let member = |&process| {
            let (id, len, data, control, control_offset, frames, work, left) = Default::default();
            Member {
                process,
                id,
                len,
                data,
                control,
                control_offset,
                frames,
                work,
                left,
                has_failed_work: false,
            }
        };
        let (rank, size) = (context.rank as usize, context.members.len());
        let (touched, owed, work, unsent, broken, fetch, parting) = Default::default();
        Self {
            id,
            comm,
            rank,
            members: context.members.iter().map(member).collect(),
            domain: Domain::Software,
            fence: Fence::new(rank, size),
            pscw: Pscw::new(size),
            locks: Locks::new(size),
            touched,
            owed,
            work,
            unsent,
            broken,
            stall: None,
            has_reported: false,
            fetch,
            parting,
        }
    }

    /// Checks a rank that the caller has named.
    #[inline]
    pub fn check_rank(&self, rank: usize) -> Result<()> {
        let size = self.members.len();
        if rank < size {
            return Ok(());
        }
        Err(Error::invalid(format!("there is no rank {rank} in a window of {size}")))
    }

    /// This rank's memory.
    #[inline]
    pub fn own(&self) -> Option<&Span> {
        self.members[self.rank].data.mapped.as_ref()
    }

    /// One of a member's lock words, if it is the CPU that updates them.
    #[inline]
    pub fn cpu_word(&self, rank: usize, at: usize) -> Option<&AtomicU64> {
        let member = &self.members[rank];
        let memory = member.control.mapped.as_ref().filter(|_| self.domain == Domain::Cpu)?;
        Some(memory.word(member.control_offset + at))
    }

    /// Whether peers may still reach its memory.
    #[inline]
    pub fn is_reachable(&self) -> bool {
        self.parting.revoking.is_none()
    }

    /// Whether a lock or a started epoch is open, whose end others may be waiting for.
    pub fn is_engaged(&self) -> bool {
        self.locks.any_held() || self.pscw.is_started()
    }

    /// Checks that a fence may begin.
    #[inline]
    pub fn check_idle(&self) -> Result<()> {
        if self.is_engaged() || self.pscw.is_exposed() {
            return Err(Error::invalid("a lock, or an epoch by post or start, is still open"));
        }
        Ok(())
    }

    pub fn reply(&self, core: &mut Core, rank: usize, kind: Kind, argument: u64, payload: &[u8]) {
        let Member { process, id, .. } = self.members[rank];
        core.processes
            .note(process, Note::with_payload(kind.head(self.rank, id, argument), payload));
    }

    /// Breaks the window for good. The first cause stays.
    #[cold]
    pub fn fail(&mut self, error: Error) {
        self.broken.get_or_insert(error);
    }

    /// Remembers what the call that is failing has waited for.
    #[cold]
    pub fn note_stall(&mut self, stall: Stall) {
        if self.broken.is_some() && !self.has_reported {
            self.stall.get_or_insert(stall);
        }
    }

    /// As [`WindowState::note_stall`], for a caller that knows better than the wait that failed.
    #[cold]
    pub fn replace_stall(&mut self, stall: Stall) {
        if self.broken.is_some() && !self.has_reported {
            self.stall = Some(stall);
        }
    }

    /// Breaks the window for want of a member whose process has ended.
    #[cold]
    pub fn miss(&mut self, core: &mut Core, rank: usize) {
        let process = self.members[rank].process;
        let Some(failure) = &core.processes[process].failure else { return };
        self.fail(blame(Error::of_failure(failure), rank));
        if matches!(failure.cause(), Cause::Departed | Cause::Vanished) {
            core.news.push_back(News::Missed(process));
        }
    }

    /// Breaks the window if its communicator is revoked or has lost a member.
    pub fn check_communicator(&mut self, core: &mut Core) {
        let context = &core.contexts[self.comm];
        if context.revoked {
            self.broken = Some(Error::revoked());
        } else if self.broken.is_none() {
            let failed = context.failed.iter().map(|&rank| rank as usize);
            if let Some(rank) = failed.min_by_key(|&rank| !self.is_lost(core, rank)) {
                self.miss(core, rank);
            }
        }
    }

    /// Whether a member's process has ended, and that is the cause to report. One that has closed
    /// after it saw another fail is innocent, and the news of that other failure is on its way.
    #[inline]
    pub fn is_lost(&self, core: &Core, rank: usize) -> bool {
        let member = &self.members[rank];
        core.processes[member.process].failure.as_ref().is_some_and(|failure| {
            failure.cause() != Cause::Departed || member.left != Some(Reason::Failure)
        })
    }

    pub fn on_ended(&mut self, core: &mut Core, process: ProcessId) {
        let is_it = |member: &Member| member.has_failed_work && member.process == process;
        if let Some(rank) = self.members.iter().position(is_it)
            && self.broken.is_none()
            && self.is_lost(core, rank)
        {
            self.miss(core, rank);
        }
    }

    /// Whether work that has failed must wait for the window to break. Its link can end before the
    /// last frames on it are read, and a member refuses it only after leaving a broken window or
    /// closing. Either way the true cause is still to come, and is the error that the caller needs.
    #[inline]
    pub fn awaits_cause(&mut self, core: &Core, purpose: Purpose, outcome: &Result<u64>) -> bool {
        let (Purpose::Access { rank, .. } | Purpose::Word { rank, .. }, Err(error)) =
            (purpose, outcome)
        else {
            return false;
        };
        let awaits = matches!(error.kind(), ErrorKind::Denied | ErrorKind::RankFailed)
            && rank != self.rank
            && self.broken.is_none()
            && !self.is_lost(core, rank);
        self.members[rank].has_failed_work |= awaits;
        awaits
    }

    pub fn on_work_ended(&mut self, core: &mut Core, purpose: Purpose, outcome: Result<u64>) {
        let rank = match purpose {
            // A frame is lost only with its link, whose failure is reported by itself.
            Purpose::Frame => return self.unsent -= 1,
            Purpose::Revoke => return self.parting.on_revoked(),
            Purpose::Access { rank, .. } | Purpose::Word { rank, .. } => rank,
        };
        self.work -= 1;
        self.members[rank].work -= 1;
        let outcome = outcome.map_err(|error| self.on_work_failed(core, rank, purpose, error));
        if let Purpose::Access { request, bytes, is_put, .. } = purpose {
            let outcome = outcome.map(|_| p2p::status(rank as u32, 0, bytes));
            let operation = if is_put { "put" } else { "get" };
            core.requests.finish(request, outcome.map_err(|error| error.during(operation)));
        } else if let Purpose::Word { index, .. } = purpose {
            self.fetch.on_word(index, outcome.unwrap_or(0));
        }
    }

    /// Breaks the window, unless the caller has cancelled the work. Returns the error to report.
    #[cold]
    fn on_work_failed(
        &mut self,
        core: &mut Core,
        rank: usize,
        purpose: Purpose,
        error: Error,
    ) -> Error {
        if self.broken.is_none() && error.kind() == ErrorKind::Cancelled {
            if !matches!(purpose, Purpose::Access { is_put: true, .. }) {
                return error.without_delivery();
            }
            if error.delivery().is_some() {
                return error;
            }
            // What has been sent of the put must not land after its epoch.
            access::count_unconfirmed(self, rank);
            return cut_short();
        }
        if self.broken.is_none() {
            self.miss(core, rank);
        }
        self.broken.get_or_insert(error).clone()
    }
}
