//! Sends and receives: checking their envelopes, and starting them.

use tautline::raw::SendMode;
use tautline::{Any, Comm, ErrorKind, Source, Tag};

use crate::group::peer;
use crate::memory::Memory;
use crate::prelude::*;
use crate::request::{self, Completion, State};

/// A revoked communicator fails even an operation with `MPI_PROC_NULL`.
#[inline(never)]
pub fn check_not_revoked(comm: &Comm<'_>) -> Result {
    ensure!(!comm.is_revoked()?, MPIX_ERR_REVOKED, "the communicator has been revoked");
    Ok(())
}

/// How a send to `MPI_PROC_NULL` or a receive from it ends.
fn with_proc_null(comm: &Comm<'_>, status: MPI_Status) -> Completion {
    Completion { status, error: check_not_revoked(comm).err() }
}

/// Where a message goes.
#[derive(Clone, Copy)]
pub struct Destination {
    rank: Option<usize>,
    tag: u64,
}

/// The source and tag that a receive matches, or `None` for `MPI_PROC_NULL`.
#[derive(Clone, Copy)]
pub struct Pattern(pub Option<(Source, Tag)>);

impl Destination {
    #[inline]
    pub fn new(comm: &Comm<'_>, Envelope { rank, tag, .. }: Envelope) -> Result<Self> {
        Ok(Self { rank: peer(comm.size(), rank)?, tag: natural(tag, MPI_ERR_TAG)? as u64 })
    }

    #[inline]
    pub fn send(self, comm: &Comm<'_>, data: &Memory, mode: SendMode) -> Result {
        match (self.rank, mode) {
            (None, _) => check_not_revoked(comm)?,
            (Some(to), SendMode::Standard) => comm.send(to, self.tag, data.span().bytes())?,
            (Some(to), SendMode::Synchronous) => comm.ssend(to, self.tag, data.span().bytes())?,
        }
        Ok(())
    }

    /// Sends and receives at once. If the send fails, no message is received.
    #[inline]
    pub fn exchange(
        self,
        comm: &Comm<'_>,
        data: &Memory,
        from: Pattern,
        into: Memory,
    ) -> Result<Completion> {
        let (Some(to), Some((source, tag))) = (self.rank, from.0) else {
            return self.send(comm, data, SendMode::Standard).map(|()| from.receive(comm, into));
        };
        let (sent, span) = ((to, self.tag, data.span().bytes()), into.span());
        let received =
            request::with_retry(|| match comm.sendrecv(sent, (source, tag, span.bytes_mut())) {
                Err(error) if error.kind() == ErrorKind::Retry => Err(error),
                received => Ok(received),
            })?;
        Ok(Completion::received(received, into.into_staging()))
    }

    /// Starts a send. Returns `None` if it has already succeeded.
    #[inline]
    pub fn start(
        self,
        comm: &Comm<'static>,
        data: Memory,
        mode: SendMode,
    ) -> Result<Option<State>> {
        let Some(to) = self.rank else {
            let completion = with_proc_null(comm, MPI_Status::EMPTY);
            return Ok(completion.error.is_some().then_some(State::Completed(completion)));
        };
        let request = request::with_retry(|| match mode {
            SendMode::Standard => comm.isend(to, self.tag, data.span().foreign()),
            SendMode::Synchronous => comm.issend(to, self.tag, data.span().foreign()),
        })?;
        if request.is_done() {
            let failure =
                request.wait().err().map(|failed| Completion::failure(failed.error, None));
            return Ok(failure.map(State::Completed));
        }
        Ok(Some(State::Send(request, data.into_staging())))
    }
}

impl Pattern {
    #[inline]
    pub fn new(comm: &Comm<'_>, Envelope { rank, tag, .. }: Envelope) -> Result<Self> {
        let tag = match tag {
            MPI_ANY_TAG => Any.into(),
            _ => (natural(tag, MPI_ERR_TAG)? as u64).into(),
        };
        let source = match rank {
            MPI_ANY_SOURCE => Some(Any.into()),
            _ => peer(comm.size(), rank)?.map(Source::from),
        };
        Ok(Self(source.map(|source| (source, tag))))
    }

    #[inline]
    pub fn receive(self, comm: &Comm<'_>, into: Memory) -> Completion {
        let Some((source, tag)) = self.0 else {
            return with_proc_null(comm, MPI_Status::FROM_PROC_NULL);
        };
        Completion::received(comm.recv(source, tag, into.span().bytes_mut()), into.into_staging())
    }

    #[inline]
    pub fn start(self, comm: &Comm<'static>, into: Memory) -> Result<State> {
        let Some((source, tag)) = self.0 else {
            return Ok(State::Completed(with_proc_null(comm, MPI_Status::FROM_PROC_NULL)));
        };
        let request = request::with_retry(|| comm.irecv(source, tag, into.span().foreign()))?;
        Ok(State::Receive(request, into.into_staging()))
    }
}
