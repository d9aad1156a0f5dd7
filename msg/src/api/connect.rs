//! The calls that connect and accept.

#[cfg(test)]
mod tests;

use std::time::Instant;

use tautline_core::{CommId, Error, Issued, Result};
use tautline_driver::{Address, Reach, Secret};

use crate::api::comm::Comm;
use crate::api::endpoint::Endpoint;
use crate::api::engine::Borrowed;
use crate::api::open::Unjoined;
use crate::api::request::{Failed, Request};
use crate::api::values::Deadline;
use crate::buffer::Held;
use crate::services::connect::frames::CONNECTOR;
use crate::settings::Settings;

impl Endpoint {
    /// Opens a job of one rank, ignoring any launcher. It can [connect](Endpoint::connect) to and
    /// [accept](Endpoint::accept) endpoints that know `secret`.
    pub fn alone(settings: &Settings, secret: &Secret, reach: Reach) -> Result<Self> {
        let unjoined = Unjoined::open(settings, secret, reach)?;
        let address = unjoined.address().clone();
        unjoined.join(&[address])
    }

    /// Forms a communicator with the endpoint at `address`, once that endpoint accepts. The
    /// acceptor is rank 0 and this endpoint rank 1. Both must hold the same secret.
    ///
    /// When either side frees the communicator, the other receives the remaining messages and then
    /// sees [`Cause::Departed`](crate::Cause::Departed). A process from outside the job is
    /// forgotten when its last communicator is freed.
    ///
    /// ```
    /// use std::time::Duration;
    /// use tautline::{Endpoint, Reach, Secret, Settings};
    ///
    /// let open = || Endpoint::alone(&Settings::default(), &Secret::new("shared"), Reach::Host);
    /// let (server, client) = (open()?, open()?);
    /// let (address, patience) = (server.address(), Duration::from_secs(60));
    /// let client = std::thread::spawn(move || {
    ///     client.connect(&address, patience)?.send(0, 0, b"hello")?;
    ///     client.close()
    /// });
    /// let pair = server.accept(patience)?;
    /// assert_eq!(pair.recv_vec::<u8>(1, 0)?.0, b"hello");
    /// client.join().unwrap()?;
    /// # Ok::<(), tautline::Error>(())
    /// ```
    ///
    /// # Errors
    /// - [`RankFailed`](crate::ErrorKind::RankFailed): that endpoint is gone, cannot be reached or
    ///   has another secret.
    /// - [`Retry`](crate::ErrorKind::Retry): 1,024 other connectors are waiting for it.
    /// - [`Abandoned`](crate::ErrorKind::Abandoned): it is closing.
    /// - [`TimedOut`](crate::ErrorKind::TimedOut): the deadline has passed.
    pub fn connect(&self, address: &Address, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = self.resolve(deadline);
        let mut engine = self.engine();
        let connected = connect(&mut engine, address, deadline);
        engine.after_call();
        Comm::new(self, &engine, connected.map_err(|error| error.during("connect"))?)
    }

    /// Forms a communicator with the endpoint that has waited longest in [`Endpoint::connect`].
    ///
    /// A connector that gives up at this very moment is accepted, and then seen to depart.
    pub fn accept(&self, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = self.resolve(deadline);
        let comm = loop {
            if let Some(comm) = self.try_accept()? {
                break comm;
            }
            if !self.engine().wait_until(deadline, |it| it.services().connections.waiting() > 0) {
                return Err(Error::timed_out().during("accept"));
            }
        };
        // Send the `Welcome` now, since the caller may never call the library again.
        let mut engine = self.engine();
        let connector = engine.cx().comms()[comm.id()].members()[CONNECTOR as usize];
        engine.wait_until(deadline, |engine| !engine.cx().peers().has_queued_frames(connector));
        Ok(comm)
    }

    /// As [`Endpoint::accept`], but never blocks.
    pub fn try_accept(&self) -> Result<Option<Comm<'_>>> {
        let mut engine = self.engine();
        // Read what has arrived first, so that a connector that has given up is not accepted.
        engine.poll_until(|_| false);
        let (cx, services) = engine.parts();
        let accepted = services.connections.accept(cx).map_err(|error| error.during("accept"))?;
        let Some(comm) = accepted else { return Ok(None) };
        engine.after_call();
        Comm::new(self, &engine, comm).map(Some)
    }

    /// Starts a request that ends once a connector is waiting for [`Endpoint::try_accept`]. The
    /// request accepts nobody itself, so nothing is lost if it is dropped or cancelled.
    ///
    /// The request hands `token` back untouched. Pass `()`, or any buffer of the type that a
    /// [`CompletionQueue`](crate::CompletionQueue) holds.
    pub fn incoming<B: Held + 'static>(&self, token: B) -> Result<Request<'_, B>, Failed<B>> {
        Request::start(self, "accept", token, |engine, _| {
            let (cx, services) = engine.parts();
            Ok(Issued::Pending(services.connections.listen(cx, self.world_id())))
        })
    }
}

fn connect(
    engine: &mut Borrowed<'_>,
    address: &Address,
    deadline: Option<Instant>,
) -> Result<CommId> {
    loop {
        let (cx, services) = engine.parts();
        services.connections.start_connect(cx, address)?;
        engine.wait_until(deadline, |engine| {
            engine.services().connections.can_finish_connect(engine.cx())
        });
        let (cx, services) = engine.parts();
        if let Some(comm) = services.connections.finish_connect(cx)? {
            return Ok(comm);
        }
        if deadline.is_some_and(|deadline| engine.now() >= deadline) {
            return Err(Error::timed_out());
        }
    }
}
