//! The calls that connect and accept.

#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::time::Instant;

use rustc_hash::FxBuildHasher;

use crate::courier::Begun;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Failed, Result, out_of_memory};
use crate::services::connect::{CONNECTOR, MAX_INVITATIONS, Refusal};
use crate::state::CommId;
use crate::{Address, Cause, Comm, Deadline, Endpoint, Held, Reach, Request};
use crate::{Secret, Settings, Unjoined};

impl Endpoint {
    /// A job of one, whatever started the process, that can [connect](Endpoint::connect) to and
    /// [accept](Endpoint::accept) endpoints that know `secret`.
    pub fn alone(settings: &Settings, secret: &Secret, reach: Reach) -> Result<Self> {
        let unjoined = Unjoined::open(settings, secret, reach)?;
        let address = unjoined.address().clone();
        unjoined.join(&[address])
    }

    /// Forms a communicator with the endpoint at `address`, once that has accepted. The acceptor
    /// is rank 0 and this endpoint rank 1. Both must hold the same secret.
    ///
    /// When either side frees it, the other sees [`Cause::Departed`] after the last message. A
    /// process from outside the job is forgotten with its last communicator.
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
    /// [`ErrorKind::RankFailed`] if that endpoint is gone, cannot be reached or has another secret,
    /// [`ErrorKind::Retry`] if 1,024 others are waiting for it, [`ErrorKind::Abandoned`] if it is
    /// closing, and [`ErrorKind::TimedOut`].
    pub fn connect(&self, address: &Address, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = deadline.into();
        let mut engine = self.engine();
        let deadline = deadline.resolve(&engine);
        let connected = connect(&mut engine, address, deadline);
        engine.after_call();
        Comm::new(self, &mut engine, connected.map_err(|error| error.during("connect"))?)
    }

    /// Forms a communicator with the endpoint that has waited longest in [`Endpoint::connect`].
    ///
    /// A connector that gives up at this very moment is accepted, and then seen to depart.
    pub fn accept(&self, deadline: impl Into<Deadline>) -> Result<Comm<'_>> {
        let deadline = deadline.into();
        let mut engine = self.engine();
        let deadline = deadline.resolve(&engine);
        let comm = loop {
            if let Some(comm) = accept(&mut engine)? {
                break comm;
            }
            let is_called = |engine: &mut Engine| !engine.protocols.pairing.invitations.is_empty();
            if !engine.wait_until(deadline, is_called) {
                return Err(Error::timed_out().during("accept"));
            }
        };
        // The caller may never call again, and the connector must not be left waiting.
        let connector = engine.core.contexts[comm].members[CONNECTOR as usize];
        engine.wait_until(deadline, |engine| {
            engine.core.processes.link(connector).is_none_or(|link| link.notes.is_empty())
        });
        Comm::new(self, &mut engine, comm)
    }

    /// As [`Endpoint::accept`], but never blocks.
    pub fn try_accept(&self) -> Result<Option<Comm<'_>>> {
        let mut engine = self.engine();
        accept(&mut engine)?.map(|comm| Comm::new(self, &mut engine, comm)).transpose()
    }

    /// A request that ends once a connector is waiting for [`Endpoint::try_accept`]. It accepts
    /// nobody itself, so nothing is lost if it is dropped or cancelled.
    ///
    /// It hands `token` back untouched. That is `()`, or any buffer of the type that a
    /// [`CompletionQueue`](crate::CompletionQueue) holds.
    pub fn incoming<B: Held + 'static>(&self, token: B) -> Result<Request<'_, B>, Failed<B>> {
        let world = self.world().id();
        Request::start(self, "accept", token, |engine, _| {
            Ok(Begun::Open(engine.protocols.pairing.look_out(&mut engine.core, world)))
        })
    }
}

fn accept(engine: &mut Borrowed<'_>) -> Result<Option<CommId>> {
    // Connectors that are known to have given up must not be accepted.
    engine.poll_until(|_| false);
    let Engine { core, protocols, .. } = &mut **engine;
    if protocols.pairing.invitations.is_empty() {
        return Ok(None);
    }
    // The connector goes on waiting, for a later call.
    core.contexts.make_room(2).map_err(|why| out_of_memory(why).during("accept"))?;
    let comm = protocols.pairing.accept(core);
    engine.after_call();
    Ok(comm)
}

/// As random as the address, and so the same in every replay of a simulation.
pub(super) fn first_series(engine: &Engine) -> u64 {
    FxBuildHasher.hash_one(engine.courier.driver.address().to_bytes())
}

fn connect(
    engine: &mut Borrowed<'_>,
    address: &Address,
    deadline: Option<Instant>,
) -> Result<CommId> {
    if engine.protocols.pairing.call.is_some() {
        return Err(Error::invalid("this endpoint is in the middle of another connect"));
    }
    engine.core.contexts.make_room(2).map_err(out_of_memory)?;
    let first_series = first_series(engine);
    loop {
        let Engine { core, courier, protocols, .. } = &mut **engine;
        let process = core.processes.meet(courier.driver.add_peer(address)?);
        protocols.pairing.invite(core, process, first_series);
        // A guest that this side is parting from has a failure, and its peer until that is over.
        let end = |engine: &Engine| {
            let process = &engine.core.processes[process];
            process.failure.clone().filter(|_| !process.is_guest || process.peer.is_none())
        };
        engine.wait_until(deadline, |engine| {
            engine.protocols.pairing.is_answered() || end(engine).is_some()
        });
        let (failure, is_guest) = (end(engine), engine.core.processes[process].is_guest);
        let Engine { core, protocols, .. } = &mut **engine;
        match (protocols.pairing.hang_up(core), failure) {
            (Some(Ok(comm)), _) => return Ok(comm),
            (Some(Err(Refusal::Taken)), _) => {}
            (Some(Err(Refusal::Full)), _) => {
                let why = format!("{MAX_INVITATIONS} others are waiting to be accepted there");
                return Err(Error::new(ErrorKind::Retry, why));
            }
            (Some(Err(Refusal::Closing)), _) => {
                return Err(Error::new(ErrorKind::Abandoned, "that endpoint is closing"));
            }
            // That was the end of an earlier link. An endpoint that has closed takes no new one.
            (None, Some(failure)) if is_guest && failure.cause() == Cause::Departed => {}
            (None, Some(failure)) => return Err(Error::of_failure(&failure)),
            (None, None) => return Err(Error::timed_out()),
        }
        if deadline.is_some_and(|deadline| engine.now() >= deadline) {
            return Err(Error::timed_out());
        }
    }
}
