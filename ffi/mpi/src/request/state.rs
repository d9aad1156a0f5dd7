//! One operation, from its start to its end.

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
    Ended(Ending),
}

/// Any other operation that is under way. It owns the copies that it works on.
pub trait Task {
    /// Whether [`Task::finish`] would return at once.
    fn is_done(&mut self) -> bool;

    /// Waits for the end, and hands the results to the program.
    fn finish(self: Box<Self>) -> Result;
}

/// How a wait for an operation turned out.
#[derive(Clone)]
pub struct Ending {
    pub status: MPI_Status,
    pub error: Option<Error>,
}

impl Ending {
    #[inline]
    pub fn well(status: MPI_Status) -> Self {
        Self { status, error: None }
    }

    #[inline]
    pub fn received(result: tautline::Result<Status>, staging: Option<Box<Staging>>) -> Self {
        match result {
            Ok(status) => {
                if let Some(staging) = staging {
                    staging.deliver(status.bytes);
                }
                Self::well(status.into())
            }
            Err(error) => Self::of(error, staging),
        }
    }

    /// A cancellation is no error, and a truncated message still fills its buffer.
    #[cold]
    pub fn of(error: tautline::Error, staging: Option<Box<Staging>>) -> Self {
        let mut status = match error.status() {
            Some(stored) => Self::received(Ok(stored), staging).status,
            None => MPI_Status::EMPTY,
        };
        if error.kind() == ErrorKind::Cancelled {
            status.cancelled = 1;
            return Self::well(status);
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

    /// Whether the operation is in fact still open, after a wait for it was interrupted.
    pub fn is_interruption(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class() == MPIX_ERR_PROC_FAILED_PENDING)
    }
}

impl State {
    /// Whether [`State::wait`] would return at once. This makes no progress.
    #[inline]
    pub fn is_ready(&mut self) -> bool {
        match self {
            Self::Inactive | Self::Ended(_) => true,
            Self::Send(request, _) => request.is_done(),
            Self::Receive(request, _) => request.is_done() || request.is_interrupted(),
            Self::Task(task) => task.is_done(),
        }
    }

    /// Waits for the end and becomes inactive, unless a failure interrupts a wildcard receive.
    #[inline]
    pub fn wait(&mut self) -> Ending {
        match std::mem::replace(self, Self::Inactive) {
            Self::Inactive => Ending::well(MPI_Status::EMPTY),
            Self::Ended(ending) => ending,
            Self::Send(request, _copy) => match request.wait() {
                Ok(_) => Ending::well(MPI_Status::EMPTY),
                Err(failed) => Ending::of(failed.error, None),
            },
            Self::Receive(mut request, staging) => loop {
                request = match request.wait_until(Deadline::NEVER) {
                    Waited::Done(outcome) => {
                        let result = outcome.map(|(_, status)| status).map_err(Into::into);
                        break Ending::received(result, staging);
                    }
                    Waited::Pending(request) => request,
                    Waited::Interrupted(request, error) => {
                        *self = Self::Receive(request, staging);
                        let error = Error::from(error).with_class(MPIX_ERR_PROC_FAILED_PENDING);
                        break Ending { status: MPI_Status::EMPTY, error: Some(error) };
                    }
                }
            },
            Self::Task(task) => Ending { status: MPI_Status::EMPTY, error: task.finish().err() },
        }
    }

    /// The ending if it is ready, which a later wait still finds.
    pub fn peek(&mut self) -> Option<Ending> {
        let active = !matches!(self, Self::Inactive);
        let ending = self.is_ready().then(|| self.wait())?;
        if active && !ending.is_interruption() {
            *self = Self::Ended(ending.clone());
        }
        Some(ending)
    }

    /// Whether the endpoint counts it among its open requests.
    pub fn is_open(&self) -> bool {
        !matches!(self, Self::Inactive | Self::Ended(_))
    }
}
