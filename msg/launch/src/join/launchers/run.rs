//! Joining under `tautline run`.

use std::io;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tautline_driver::peer_pid;

use crate::config::JoinConfig;
use crate::deadline::{Deadline, TimedSocket};
use crate::error::{JoinError, Result};
use crate::exchange::client;
use crate::exchange::ticket::{self, Ticket};
use crate::exchange::wire::{Registration, ReplyBody};
use crate::join::abort;
use crate::join::environment::Environment;
use crate::join::reporter::Reporter;
use crate::join::session::{Joining, Session, check_rank_and_size};
use crate::sys::process::allow_ptrace_from;

pub fn join(config: &JoinConfig, environment: &Environment) -> Result<Joining> {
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
        exchange: Box::new(move |mine| {
            let registration = Registration { rank, size, incarnation, address: mine.clone() };
            let reply = register(&ticket, &registration, Deadline::after(timeout))?;
            let table = reply.to_table(size)?;
            let (reporter, for_abort) =
                (Reporter::new(&ticket, &table), Reporter::new(&ticket, &[]));
            abort::register(move |status| for_abort.send(rank, incarnation, Some(status as u8)));
            Ok((table, Some(Session::Run(Some(reporter)))))
        }),
    })
}

fn register(ticket: &Ticket, registration: &Registration, deadline: Deadline) -> Result<ReplyBody> {
    use io::ErrorKind::*;
    let attempt = || {
        let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        // The write timeout also limits how long `connect` waits for room in the backlog.
        socket.set_write_timeout(Some(deadline.left().max(Duration::from_millis(1))))?;
        socket.connect(&ticket.address(ticket::EXCHANGE))?;
        // A fork does not inherit this permission, so a rank behind a wrapper grants it again.
        peer_pid(&socket).into_iter().for_each(allow_ptrace_from);
        let stream = TimedSocket { socket: socket.into(), deadline };
        client::register(stream, registration, &ticket.secret(), deadline)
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
            TimedOut | WouldBlock => JoinError::timed_out("`tautline run` does not answer"),
            ConnectionRefused => {
                JoinError("`tautline run` has ended, or is in another network namespace".into())
            }
            _ => JoinError::os("talk to `tautline run`")(error),
        });
    }
}
