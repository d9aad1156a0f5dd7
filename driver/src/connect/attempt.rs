//! One outgoing connection, from `connect` until the acceptor has proved the secret.

use std::io;
use std::time::Instant;

use rustix::io::Errno;
use socket2::Domain;

use super::channel::{Channel, Disconnect};
use super::handshake::{Capabilities, FrameError, HelloSent, Session};
use super::listeners;
use super::local::{self, Local};
use super::paths::{Destination, PathError};
use super::wire::Refusal;
use crate::os::poller::Readiness;
use crate::types::{Cause, EndpointId, Error, Failure};

/// Why an outgoing connection failed.
pub(super) enum AttemptError {
    /// This address failed. Another address, or another try, may work.
    Path(PathError),
    /// The acceptor timed the handshake out.
    HandshakeTimedOut,
    /// No connection was made within the connect timeout.
    ConnectTimedOut(String),
    /// The whole dial has failed.
    Fatal(Failure),
}

impl AttemptError {
    pub const BUSY: Self = Self::Path(PathError::Busy);

    pub fn out_of_descriptors() -> Self {
        Error::os("take a neighbour's descriptors", Errno::MFILE).into()
    }

    pub fn unexpected_frame() -> Self {
        Self::Fatal(Failure::new(Cause::Protocol, "it answered the handshake out of turn"))
    }

    /// Interprets the result of sending a request.
    pub fn of_request(sent: Result<(), Errno>) -> Result<(), Self> {
        match sent {
            // If the acceptor hung up, the next read finds its reason.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            // This user has too many descriptors in flight to neighbours that have not read them
            // yet.
            Err(Errno::TOOMANYREFS) => Err(Self::BUSY),
            Err(why) => Err(Self::of_connect(why.into())),
        }
    }

    fn gone() -> Self {
        Self::Path(PathError::Gone("its process has exited".into()))
    }

    fn of_connect(why: io::Error) -> Self {
        Self::Path(match Errno::from_io_error(&why) {
            Some(Errno::CONNREFUSED) => PathError::Gone("nothing listens there".into()),
            // A Unix socket's backlog is full.
            Some(Errno::AGAIN) => PathError::Busy,
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS) => {
                return Error::os("open a connection", why).into();
            }
            // A sandbox or a security policy forbids the connection, so a retry is useless.
            Some(Errno::AFNOSUPPORT | Errno::PERM) => PathError::Unusable(why.to_string()),
            _ => PathError::Transient(why.to_string()),
        })
    }
}

impl From<Error> for AttemptError {
    fn from(error: Error) -> Self {
        Self::Fatal(Failure::new(Cause::LocalFault, error.to_string()))
    }
}

impl From<Disconnect> for AttemptError {
    fn from(end: Disconnect) -> Self {
        Self::Path(match end {
            Disconnect::Closed | Disconnect::Reset => {
                PathError::Transient("it closes the connection without an answer".into())
            }
            Disconnect::Exited => return Self::gone(),
            Disconnect::Lost(why) => {
                PathError::Unusable(format!("its host stopped answering: {why}"))
            }
            Disconnect::BadFrame(FrameError::Refused(Refusal::TimedOut)) => {
                return Self::HandshakeTimedOut;
            }
            Disconnect::BadFrame(FrameError::Refused(Refusal::Crowded)) => PathError::Busy,
            Disconnect::BadFrame(error @ FrameError::Refused(Refusal::OutOfDescriptors)) => {
                PathError::Transient(error.to_string())
            }
            Disconnect::BadFrame(error) => PathError::Unusable(error.to_string()),
        })
    }
}

pub(super) struct Attempt {
    pub channel: Channel,
    hello_sent: HelloSent,
    /// The deadline for connecting. It is `None` once connected; from then on only the acceptor can
    /// time out.
    pub connect_by: Option<Instant>,
}

impl Attempt {
    /// Connects to `target`, which has timed this dial out `timeouts` times. The socket is watched
    /// under `key`.
    pub fn start(
        destination: Destination,
        target: EndpointId,
        timeouts: u8,
        key: u32,
        local: &mut Local,
    ) -> Result<Self, AttemptError> {
        let (domain, address) = match destination {
            Destination::Unix => (Domain::UNIX, local::socket_name(&target)),
            Destination::Ip(address) => (Domain::for_address(address), Ok(address.into())),
        };
        let socket = listeners::new_socket(domain).map_err(AttemptError::of_connect)?;
        match address.and_then(|address| socket.connect(&address)) {
            Err(why) if Errno::from_io_error(&why) != Some(Errno::INPROGRESS) => {
                return Err(AttemptError::of_connect(why));
            }
            _ => {}
        }
        let is_unix = destination == Destination::Unix;
        let mut channel = Channel::new(socket, is_unix, &local.dial_watcher, key, Readiness::OUT)?;
        // Watch the listener's process too. A forked child can keep a dead process's listener open,
        // and would never answer.
        let pid = channel.neighbour.as_ref().and_then(|neighbour| neighbour.pid);
        match pid.map(local::pidfd_of) {
            Some(Err(Errno::SRCH)) => return Err(AttemptError::gone()),
            pidfd => channel.set_pidfd(pidfd.and_then(Result::ok))?,
        }
        let hello_sent = HelloSent::new(&local.credentials, target, local.nonces.draw(), timeouts);
        let connect_by = Some(Instant::now() + local.config.connect_timeout);
        Ok(Self { channel, hello_sent, connect_by })
    }

    /// Sends the hello and reads the challenge, without blocking. Returns `Some` once the acceptor
    /// has proved the secret. `keeps_alive` turns TCP keepalives on.
    pub fn advance(
        &mut self,
        key: u32,
        keeps_alive: bool,
        local: &Local,
    ) -> Result<Option<(Session, Capabilities)>, AttemptError> {
        if let Some(deadline) = self.connect_by {
            match self.channel.send(self.hello_sent.hello(), &[]) {
                Err(Errno::AGAIN) if Instant::now() < deadline => return Ok(None),
                Err(Errno::AGAIN) => {
                    let why = format!("no answer in {:?}", local.config.connect_timeout);
                    return Err(AttemptError::ConnectTimedOut(why));
                }
                sent => AttemptError::of_request(sent)?,
            }
            self.connect_by = None;
            self.channel.rewatch(&local.dial_watcher, key)?;
            if keeps_alive {
                self.channel.keep_alive(local.config.host_timeout)?;
            }
        }
        let Some((frame, mut received)) = self.channel.receive()? else { return Ok(None) };
        let proved =
            self.hello_sent.finish(&local.credentials, &frame).map_err(Disconnect::BadFrame)?;
        if received.is_truncated {
            return Err(AttemptError::out_of_descriptors());
        }
        self.channel.set_pidfd(received.fds.pop())?;
        Ok(Some(proved))
    }
}
