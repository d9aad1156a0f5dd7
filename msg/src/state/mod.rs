//! The tables that every protocol works on. Nothing here does any I/O.

mod budget;
mod contexts;
mod counters;
mod group;
mod outbox;
mod pool;
mod processes;
mod requests;

pub(crate) use budget::Budget;
pub use contexts::CommId;
pub(crate) use contexts::{Context, Contexts, Lookup, Series};
pub use counters::Counters;
pub(crate) use group::Members;
pub(crate) use outbox::{Link, Note};
pub(crate) use pool::{Bytes, Pool};
pub(crate) use processes::{ProcessId, Processes};
pub(crate) use requests::{LastStep, Owner, Request, RequestId, Requests, State};

use crate::error::{Error, ErrorKind};
use crate::p2p;
use crate::protocol::{Family, News};
use crate::wire::{Channel, Refusal};

pub(crate) struct Core {
    pub processes: Processes,
    pub contexts: Contexts,
    pub requests: Requests,
    pub pool: Pool,
    pub returns: p2p::unread::Returns,
    /// Keys of sends that conclude once the driver has revoked them.
    pub to_unlend: Vec<(RequestId, tautline_driver::Key)>,
    /// Receives whose read the driver is to cancel, each with the process that it reads from.
    pub to_cancel: Vec<(RequestId, ProcessId)>,
    /// Once set, the caller's messages are no longer kept for later receives.
    pub closing: bool,
    /// Whether the event at hand was taken in by a call that blocks, rather than by one that polls.
    pub is_waiting: bool,
    pub news: std::collections::VecDeque<News>,
    /// A bit for each family of protocols that wants to advance.
    pub scheduled: u8,
    /// Under `tautline run`, which must hear of a failure before the caller does.
    pub launcher: Option<tautline_launch::Reporter>,
}

impl Core {
    pub fn new(processes: Processes, contexts: Contexts, max_requests: u32) -> Self {
        let (pool, returns, to_unlend, to_cancel, closing, is_waiting, news, scheduled) =
            Default::default();
        let requests = Requests::new(max_requests);
        Self {
            processes,
            contexts,
            requests,
            pool,
            returns,
            to_unlend,
            to_cancel,
            closing,
            is_waiting,
            news,
            scheduled,
            launcher: None,
        }
    }

    /// Has a protocol advance before the present call returns.
    #[inline]
    pub fn schedule(&mut self, family: Family) {
        self.scheduled |= 1 << family as u8;
    }

    /// Gives up one hold on a communicator. The last one on a freed communicator destroys it, and says so.
    #[inline]
    pub fn release(&mut self, comm: CommId) -> bool {
        let context = &mut self.contexts[comm];
        context.holds -= 1;
        let last = context.freed && context.holds == 0;
        if last {
            self.destroy(comm);
        }
        last
    }

    #[cold]
    fn destroy(&mut self, comm: CommId) {
        p2p::purge(self, comm, Channel::ALL, Refusal::Freed);
        self.contexts.remove(comm);
        self.news.push_back(News::Destroyed(comm));
    }

    /// Records the end of a process whose last message has been handled, and fails what needs it.
    #[cold]
    pub fn end_process(&mut self, process: ProcessId, failure: tautline_driver::Failure) {
        let (error, cause) = (Error::of_failure(&failure), failure.cause());
        self.processes[process].failure = Some(failure);
        self.news.push_back(News::Ended(process));
        self.requests.error_count += 1;
        for comm in self.contexts.ids() {
            let context = &mut self.contexts[comm];
            if context
                .members
                .rank_of(process)
                .is_some_and(|rank| context.member_ended(rank, cause))
            {
                self.news.push_back(News::MemberFailed(comm));
            }
        }
        p2p::on_failure(self, process, &error);
    }

    /// Counts a request's error against the rank that it names.
    #[cold]
    pub fn count_error(&mut self, comm: CommId, error: &Error) {
        if error.kind() == ErrorKind::Cancelled {
            return;
        }
        crate::log!(debug, %error, "a request has failed");
        let process = error.peer().and_then(|rank| self.contexts[comm].members.get(rank));
        if let Some(&process) = process {
            self.processes.counters_mut(process).errors += 1;
            if let (ErrorKind::RankFailed, Some(launcher)) = (error.kind(), &mut self.launcher) {
                launcher.failed_since_joining(process.index());
            }
        }
    }

    /// Does something to each request that has yet to end and is `wanted`.
    pub fn for_requests(
        &mut self,
        wanted: impl Fn(&Request) -> bool,
        mut act: impl FnMut(&mut Self, RequestId),
    ) {
        let mut cursor = 0;
        let wanted = |request: &Request| request.is_unfinished() && wanted(request);
        while let Some(id) = self.requests.next_wanted(&mut cursor, wanted) {
            act(self, id);
        }
    }

    /// Opens a request, which keeps its communicator alive until it is removed.
    #[inline(always)]
    pub fn open_request(&mut self, comm: CommId, owner: Owner, state: State) -> RequestId {
        self.open_request_with(comm, owner, || state)
    }

    /// As [`Core::open_request`], with the state built in place.
    #[inline(always)]
    pub fn open_request_with(
        &mut self,
        comm: CommId,
        owner: Owner,
        state: impl FnOnce() -> State,
    ) -> RequestId {
        self.contexts[comm].holds += 1;
        self.requests.insert(comm, owner, state)
    }
}
