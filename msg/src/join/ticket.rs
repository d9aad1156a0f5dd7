//! Joining under `tautline run`, which listens on a local socket that has no file.
//!
//! A rank is told the socket's name rather than handed a descriptor, which wrappers often close.

use std::fmt;
use std::io;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tautline_driver::internal::process::allow_copies_below_peer;
use tautline_driver::internal::prove;
use tautline_driver::{Address, Secret};

use super::deadline::Deadline;
use super::visit::visit;
use super::wire::{Answer, Claim};
use super::{Environment, JoinError, Joining, check_place};
use crate::settings::Settings;

pub const VARIABLE: &str = "TAUTLINE_JOB";
/// It changes only if earlier releases must refuse the ticket. They ignore further fields.
const VERSION: u32 = 1;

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

    /// Where the launcher listens. Any user can see the name, which gives nothing away.
    pub fn address(&self) -> io::Result<SockAddr> {
        let name = prove(&self.secret(), "tautline launcher's socket, version 1", &[]).to_hex();
        SockAddr::unix(format!("\0tautline-run-{}", &name[..32]))
    }

    fn parse(text: &str) -> Option<Self> {
        let [version, rank, size, incarnation, key, ..] = text.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        version.parse().ok().filter(|version: &u32| *version == VERSION)?;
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
    let ticket = environment.text(VARIABLE).and_then(Ticket::parse).ok_or_else(|| {
        JoinError::Environment(format!(
            "{VARIABLE} holds no ticket of version {VERSION}; it was damaged, or comes from the \
             `tautline run` of a later release"
        ))
    })?;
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
            Ok((ask(&ticket, &claim, Deadline::after(timeout))?.outcome(size)?, None))
        }),
    })
}

/// A claim of this size is no wish to join: it asks that the job end with the claiming rank.
pub const END_JOB: u32 = 0;

pub fn end_job_on_exit(address: Address) -> Result<(), JoinError> {
    let Some(ticket) = Environment::of_process().text(VARIABLE).and_then(Ticket::parse) else {
        return Ok(());
    };
    let claim =
        Claim { rank: ticket.rank, size: END_JOB, incarnation: ticket.incarnation, address };
    ask(&ticket, &claim, Deadline::after(Duration::from_secs(10))).map(drop)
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
