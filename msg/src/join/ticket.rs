//! Joining under `tautline run`, which listens on a local socket that has no file.
//!
//! A rank is told the socket's name rather than handed a descriptor, which wrappers often close.

use std::fmt;
use std::io;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tautline_driver::Secret;
use tautline_driver::internal::process::allow_copies_below_peer;

use super::deadline::Deadline;
use super::visit::visit;
use super::wire::{Answer, Claim, Ending, VERSION, other_version};
use super::{Environment, JoinError, Joining, Reporter, Session, abort, check_place};
use crate::settings::Settings;

pub const VARIABLE: &str = "TAUTLINE_JOB";

/// All that a rank needs to join.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub rank: u32,
    pub size: u32,
    pub incarnation: u32,
    pub key: [u8; 32],
}

impl Ticket {
    pub fn secret(&self) -> Secret {
        Secret::new(self.key)
    }

    /// Where the launcher waits for ranks to join.
    pub fn address(&self) -> io::Result<SockAddr> {
        self.socket("run")
    }

    /// Where the launcher takes reports of failures.
    pub fn reports_address(&self) -> io::Result<SockAddr> {
        self.socket("reports")
    }

    /// Any user can see the name, which gives nothing away.
    fn socket(&self, purpose: &str) -> io::Result<SockAddr> {
        let name = self.secret().prove("tautline launcher's socket, version 2", purpose.as_bytes());
        SockAddr::unix(format!("\0tautline-{purpose}-{}", &name.to_hex()[..32]))
    }

    fn parse(text: &str) -> Result<Self, JoinError> {
        let (version, fields) = text.split_once(':').unwrap_or_default();
        let ticket = match version.parse::<u16>() {
            Ok(VERSION) => Self::from_fields(fields),
            Ok(other) => {
                let why = other_version(other);
                return Err(JoinError::Environment(format!(
                    "{VARIABLE} is from another `tautline run`: {why}"
                )));
            }
            Err(_) => None,
        };
        ticket.ok_or_else(|| {
            JoinError::Environment(format!("{VARIABLE} holds no ticket from `tautline run`"))
        })
    }

    fn from_fields(text: &str) -> Option<Self> {
        let [rank, size, incarnation, key] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            rank: rank.parse().ok()?,
            size: size.parse().ok()?,
            incarnation: incarnation.parse().ok()?,
            key: hex::FromHex::from_hex(key).ok()?,
        })
    }

    fn present(&self, claim: &Claim, deadline: Deadline) -> io::Result<Answer> {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // This bounds the wait for room in the listener's backlog.
        socket.set_write_timeout(Some(deadline.left().max(Duration::from_millis(1))))?;
        socket.connect(&self.address()?)?;
        allow_copies_below_peer(&socket);
        visit(socket, claim, &self.secret(), deadline, deadline)
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, size, incarnation, key } = self;
        write!(f, "{VERSION}:{rank}:{size}:{incarnation}:{}", hex::encode(key))
    }
}

pub(super) fn join(settings: &Settings, environment: &Environment) -> Result<Joining, JoinError> {
    let ticket = Ticket::parse(environment.text(VARIABLE).unwrap_or_default())?;
    let Ticket { rank, size, incarnation, .. } = ticket;
    check_place(rank, size)?;
    let timeout = settings.join_timeout;
    Ok(Joining {
        rank,
        size,
        incarnation,
        secret: ticket.secret(),
        one_host: true,
        launcher: "tautline run",
        exchange: Box::new(move |mine| {
            let claim = Claim { rank, size, incarnation, address: mine.clone() };
            let table = ask(&ticket, &claim, Deadline::after(timeout))?.outcome(size)?;
            let reporter =
                |table| Reporter::new(&ticket, table).map_err(JoinError::os("name a socket"));
            let (session, aborter) =
                (Session::reporting(reporter(&table)?), reporter(&Vec::new())?);
            abort::register(move |status| {
                aborter.send(Ending { rank, incarnation, aborts: Some(status as u8) })
            });
            Ok((table, Some(session)))
        }),
    })
}

fn ask(ticket: &Ticket, claim: &Claim, deadline: Deadline) -> Result<Answer, JoinError> {
    use io::ErrorKind::*;
    loop {
        let error = match ticket.present(claim, deadline) {
            Ok(answer) => return Ok(answer),
            Err(error) => error,
        };
        return Err(match error.kind() {
            // Either it was making room, or it has ended and the next try is refused.
            Interrupted | UnexpectedEof | ConnectionReset | BrokenPipe => continue,
            TimedOut | WouldBlock => JoinError::TimedOut("`tautline run` does not answer".into()),
            ConnectionRefused => JoinError::Launcher(
                "`tautline run` has ended, or is in another network namespace".into(),
            ),
            _ => JoinError::os("talk to `tautline run`")(error),
        });
    }
}
