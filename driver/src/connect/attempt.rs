//! One outgoing connection, from the `connect` to the acceptor's proof.

use std::io;
use std::time::Instant;

use rustix::io::Errno;
use socket2::Domain;

use super::channel::{Channel, End, Line};
use super::handshake::{Card, Fault, Opening, Session};
use super::listeners;
use super::local::{self, Local};
use super::paths::{Place, Setback};
use super::wire::Refusal;
use crate::os::poller::{Readiness, Watcher};
use crate::types::{Cause, EndpointId, Error, Failure};

/// Why a connection is of no further use.
pub(super) enum Trouble {
    Setback(Setback),
    /// The acceptor timed the handshake out.
    Lapsed,
    /// No connection was made within the connect timeout.
    Unanswered(String),
    /// No other connection would fare better.
    Fatal(Failure),
}

impl Trouble {
    pub const LATER: Self = Self::Setback(Setback::Later);

    pub fn out_of_descriptors() -> Self {
        Error::os("take a neighbour's descriptors", Errno::MFILE).into()
    }

    pub fn out_of_turn() -> Self {
        Self::Fatal(Failure::new(Cause::Protocol, "it answered the handshake out of turn"))
    }

    /// Judges the sending of a request.
    pub fn of_request(sent: Result<(), Errno>) -> Result<(), Self> {
        match sent {
            // Why the acceptor hung up is there to be read.
            Ok(()) | Err(Errno::PIPE | Errno::CONNRESET) => Ok(()),
            // This user has too many descriptors on their way to busy neighbours.
            Err(Errno::TOOMANYREFS) => Err(Self::LATER),
            Err(why) => Err(Self::of_connect(why.into())),
        }
    }

    fn gone() -> Self {
        Self::Setback(Setback::Gone("its process has exited".into()))
    }

    fn of_connect(why: io::Error) -> Self {
        Self::Setback(match Errno::from_io_error(&why) {
            Some(Errno::CONNREFUSED) => Setback::Gone("nothing listens there".into()),
            // A Unix socket's backlog is full.
            Some(Errno::AGAIN) => Setback::Later,
            Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::NOBUFS) => {
                return Error::os("open a connection", why).into();
            }
            // A sandbox or a security policy forbids it, and will go on doing so.
            Some(Errno::AFNOSUPPORT | Errno::PERM) => Setback::Astray(why.to_string()),
            _ => Setback::Missed(why.to_string()),
        })
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Fatal(Failure::new(Cause::LocalFault, error.to_string()))
    }
}

impl From<End> for Trouble {
    fn from(end: End) -> Self {
        Self::Setback(match end {
            End::Closed | End::Reset => {
                Setback::Missed("it closes the connection without an answer".into())
            }
            End::Exited => return Self::gone(),
            End::Lost(why) => Setback::Astray(format!("its host stopped answering: {why}")),
            End::Fault(Fault::Refused(Refusal::TimedOut)) => return Self::Lapsed,
            End::Fault(Fault::Refused(Refusal::Crowded)) => Setback::Later,
            End::Fault(fault @ Fault::Refused(Refusal::OutOfDescriptors)) => {
                Setback::Missed(fault.to_string())
            }
            End::Fault(fault) => Setback::Astray(fault.to_string()),
        })
    }
}

/// What an attempt is for, and under which key it is watched.
pub(super) struct Aim<'a> {
    pub target: EndpointId,
    pub lapses: u8,
    /// A data stream must never time out, and has its lifeline to notice a lost host.
    pub keeps_alive: bool,
    pub watcher: &'a Watcher,
    pub key: u32,
}

pub(super) struct Attempt {
    pub place: Place,
    channel: Channel,
    opening: Opening,
    /// When to give up, until there is a connection. From then on only the acceptor does.
    pub connect_by: Option<Instant>,
}

impl Attempt {
    pub fn start(place: Place, aim: &Aim<'_>, local: &mut Local) -> Result<Self, Trouble> {
        let (domain, address) = match place {
            Place::Near => (Domain::UNIX, local::socket_name(&aim.target)),
            Place::Ip(address) => (Domain::for_address(address), Ok(address.into())),
        };
        let socket = listeners::new_socket(domain).map_err(Trouble::of_connect)?;
        match address.and_then(|address| socket.connect(&address)) {
            Err(why) if Errno::from_io_error(&why) != Some(Errno::INPROGRESS) => {
                return Err(Trouble::of_connect(why));
            }
            _ => {}
        }
        let is_near = place == Place::Near;
        let mut channel = Channel::new(socket, is_near, aim.watcher, aim.key, Readiness::OUT)?;
        // A forked child can keep a dead process's listener open, and would never answer.
        let pidfd = match channel.near().and_then(|near| near.pid).map(local::pidfd_of) {
            Some(Err(Errno::SRCH)) => return Err(Trouble::gone()),
            pidfd => pidfd.and_then(Result::ok),
        };
        channel.set_pidfd(pidfd)?;
        let opening = Opening::new(&local.credentials, aim.target, local.nonces.draw(), aim.lapses);
        Ok(Self {
            place,
            channel,
            opening,
            connect_by: Some(Instant::now() + local.connect_timeout),
        })
    }

    /// Does what can be done now. `Some` once the acceptor has proved itself.
    pub fn advance(
        &mut self,
        aim: &Aim<'_>,
        local: &Local,
    ) -> Result<Option<(Session, Card)>, Trouble> {
        if let Some(deadline) = self.connect_by {
            match self.channel.send(self.opening.hello(), &[]) {
                Err(Errno::AGAIN) if Instant::now() < deadline => return Ok(None),
                Err(Errno::AGAIN) => {
                    let why = format!("no answer in {:?}", local.connect_timeout);
                    return Err(Trouble::Unanswered(why));
                }
                sent => Trouble::of_request(sent)?,
            }
            self.connect_by = None;
            self.channel.rewatch(aim.watcher, aim.key)?;
            if aim.keeps_alive {
                self.channel.keep_alive(local.host_timeout)?;
            }
        }
        let Some((frame, mut passed)) = self.channel.receive()? else { return Ok(None) };
        let proved = self.opening.finish(&local.credentials, &frame).map_err(End::Fault)?;
        if passed.is_cut_short {
            return Err(Trouble::out_of_descriptors());
        }
        self.channel.set_pidfd(passed.fds.pop())?;
        Ok(Some(proved))
    }

    pub fn into_line(self, session: Session) -> Line {
        Line { channel: self.channel, session }
    }
}
