//! Joining under `tautline run`.

use std::io;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::config::JoinConfig;
use crate::deadline::Deadline;
use crate::error::JoinError;
use crate::exchange::client;
use crate::exchange::ticket::{self, Ticket};
use crate::exchange::wire::{FailedRank, Registration, ReplyBody};
use crate::join::abort;
use crate::join::environment::Environment;
use crate::join::reporter::Reporter;
use crate::join::session::{Joining, Session, check_rank_and_size};
use crate::sys::process::allow_ptrace_from_peer;

pub fn join(config: &JoinConfig, environment: &Environment) -> Result<Joining, JoinError> {
    let ticket = Ticket::parse(environment.text(ticket::VARIABLE).unwrap_or_default())?;
    let Ticket { rank, size, incarnation, .. } = ticket;
    check_rank_and_size(rank, size)?;
    let timeout = config.timeout;
    Ok(Joining {
        rank,
        size,
        incarnation,
        secret: ticket.secret(),
        one_host: true,
        launcher: "tautline run",
        exchange: Box::new(move |mine| {
            let registration = Registration { rank, size, incarnation, address: mine.clone() };
            let reply = register(&ticket, &registration, Deadline::after(timeout))?;
            let table = reply.to_table(size)?;
            let reporter =
                |table| Reporter::new(&ticket, table).map_err(JoinError::os("name a socket"));
            let (session, for_abort) = (Session::with_reporter(reporter(&table)?), reporter(&[])?);
            abort::register(move |status| {
                for_abort.send(FailedRank { rank, incarnation, abort_status: Some(status as u8) })
            });
            Ok((table, Some(session)))
        }),
    })
}

fn register(
    ticket: &Ticket,
    registration: &Registration,
    deadline: Deadline,
) -> Result<ReplyBody, JoinError> {
    use io::ErrorKind::*;
    let attempt = || {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // The write timeout also limits how long `connect` waits for room in the backlog.
        socket.set_write_timeout(Some(deadline.left().max(Duration::from_millis(1))))?;
        socket.connect(&ticket.address()?)?;
        allow_ptrace_from_peer(&socket);
        client::register(socket, registration, &ticket.secret(), deadline, deadline)
    };
    loop {
        let error = match attempt() {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        return Err(match error.kind() {
            // The server dropped the connection to make room, so try again. If the launcher has
            // ended instead, the next attempt is refused.
            Interrupted | UnexpectedEof | ConnectionReset | BrokenPipe => continue,
            TimedOut | WouldBlock => JoinError::TimedOut("`tautline run` does not answer".into()),
            ConnectionRefused => JoinError::Launcher(
                "`tautline run` has ended, or is in another network namespace".into(),
            ),
            _ => JoinError::os("talk to `tautline run`")(error),
        });
    }
}
