//! One operation, from its start to its completion.

use tautline::{Deadline, ErrorKind, Foreign, Request, Status, Waited};

use crate::handler::Owner;
use crate::memory::Staging;
use crate::prelude::*;

pub enum State {
    /// A persistent request between its runs.
    Inactive,
    Send(Request<'static, Foreign>, Option<Box<Staging>>),
    Receive(Request<'static, Foreign>, Option<Box<Staging>>),
    Task(Box<dyn Task>),
    Completed(Completion),
}

/// A running operation other than a send or a receive. It owns its packed copies.
pub trait Task {
    /// Whether [`Task::finish`] would return at once.
    fn is_done(&mut self) -> bool;

    /// Waits for completion, and writes the results to the program's buffers.
    fn finish(self: Box<Self>) -> Result;
}

/// The result of waiting for an operation.
#[derive(Clone)]
pub struct Completion {
    pub status: MPI_Status,
    pub error: Option<Error>,
}

impl Completion {
    #[inline]
    pub fn success(status: MPI_Status) -> Self {
        Self { status, error: None }
    }

    #[inline]
    pub fn received(result: tautline::Result<Status>, staging: Option<Box<Staging>>) -> Self {
        match result {
            Ok(status) => {
                if let Some(staging) = staging {
                    staging.deliver(status.bytes);
                }
                Self::success(status.into())
            }
            Err(error) => Self::failure(error, staging),
        }
    }

    /// Converts a failure. A cancellation counts as success, and a truncated message is still
    /// unpacked.
    #[cold]
    pub fn failure(error: tautline::Error, staging: Option<Box<Staging>>) -> Self {
        let mut status = match error.status() {
            Some(stored) => Self::received(Ok(stored), staging).status,
            None => MPI_Status::EMPTY,
        };
        if error.kind() == ErrorKind::Cancelled {
            status.cancelled = 1;
            return Self::success(status);
        }
        status.source = error.rank().map_or(status.source, |rank| rank as c_int);
        Self { status, error: Some(error.into()) }
    }

    #[inline]
    pub fn on(self, owner: &Owner) -> Self {
        Self { error: self.error.map(|error| owner.attach(error)), ..self }
    }

    #[inline]
    pub fn report(self, status: Out<MPI_Status>) -> Result {
        status.report(self.status);
        self.error.map_or(Ok(()), Err)
    }

    /// Whether a rank's failure interrupted the wait, and left the operation open.
    pub fn is_interruption(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class() == MPIX_ERR_PROC_FAILED_PENDING)
    }
}

impl State {
    /// Whether [`State::wait`] would return at once. This makes no progress.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        match self {
            Self::Inactive | Self::Completed(_) => true,
            Self::Send(request, _) => request.is_done(),
            Self::Receive(request, _) => request.is_done() || request.is_interrupted(),
            Self::Task(task) => task.is_done(),
        }
    }

    /// Waits for completion and becomes inactive. A receive from any source that is interrupted by
    /// a failure stays open instead.
    #[inline]
    pub fn wait(&mut self) -> Completion {
        match std::mem::replace(self, Self::Inactive) {
            Self::Inactive => Completion::success(MPI_Status::EMPTY),
            Self::Completed(completion) => completion,
            Self::Send(request, _copy) => match request.wait() {
                Ok(_) => Completion::success(MPI_Status::EMPTY),
                Err(failed) => Completion::failure(failed.error, None),
            },
            Self::Receive(mut request, staging) => loop {
                request = match request.wait_until(Deadline::NEVER) {
                    Waited::Done(outcome) => {
                        let result = outcome.map(|(_, status)| status).map_err(Into::into);
                        break Completion::received(result, staging);
                    }
                    Waited::Pending(request) => request,
                    Waited::Interrupted(request, error) => {
                        *self = Self::Receive(request, staging);
                        let error = Error::from(error).with_class(MPIX_ERR_PROC_FAILED_PENDING);
                        break Completion { status: MPI_Status::EMPTY, error: Some(error) };
                    }
                }
            },
            Self::Task(task) => {
                Completion { status: MPI_Status::EMPTY, error: task.finish().err() }
            }
        }
    }

    /// Returns the completion if there is one, and keeps it for a later wait.
    pub fn peek(&mut self) -> Option<Completion> {
        let active = !matches!(self, Self::Inactive);
        let completion = self.is_ready().then(|| self.wait())?;
        if active && !completion.is_interruption() {
            *self = Self::Completed(completion.clone());
        }
        Some(completion)
    }

    /// Whether the operation counts against the endpoint's limit on open requests.
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Inactive | Self::Completed(_))
    }
}
