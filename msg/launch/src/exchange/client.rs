//! The client of the address exchange: one rank's conversation with a [server](super::server).

use std::io::{self, Read, Write};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use socket2::Socket;
use tautline_driver::Secret;

use super::wire::{
    Greeting, Registration, ReplyBody, ReplyHeader, Request, VERSION, random, version_mismatch,
};
use crate::deadline::{Deadline, TimedSocket};

/// How long past its deadline a client waits for the reply that names the missing ranks.
const REPLY_GRACE: Duration = Duration::from_secs(2);

/// Registers with the server on `socket`, and waits for its reply. Sends nothing unless the
/// server's greeting arrives by `greeting_deadline`.
pub fn register(
    socket: Socket,
    registration: &Registration,
    secret: &Secret,
    greeting_deadline: Deadline,
    deadline: Deadline,
) -> io::Result<ReplyBody> {
    let not_tautline = || io::Error::other("what listens there is no Tautline job");
    let mut stream = TimedSocket::new(socket, greeting_deadline);
    let greeting: Greeting = read(&mut stream)?;
    let version = greeting.version().ok_or_else(not_tautline)?;
    if version != VERSION {
        return Err(refusal(version_mismatch(version)));
    }
    stream.set_deadline(Deadline::after(deadline.left() + REPLY_GRACE));
    let request =
        Request::new(registration, deadline.left(), [greeting.nonce(), random()?], secret);
    stream.write_all(bytes_of(&request))?;

    let header: ReplyHeader = read(&mut stream)?;
    let len = header.body_len(registration.size).ok_or_else(not_tautline)?;
    let mut body = Vec::new();
    if stream.take(len).read_to_end(&mut body)? as u64 != len {
        return Err(hung_up());
    }
    header
        .verify(&body, &request, secret)
        .ok_or_else(|| refusal("it has another TAUTLINE_SECRET, or is of another job".into()))
}

/// Whether [`register`] failed because the server will never accept this rank. A firewall's
/// `EACCES` has the same kind, but does not count.
pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn refusal(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
}

fn read<T: Pod>(stream: &mut TimedSocket) -> io::Result<T> {
    let mut value = T::zeroed();
    match stream.read_exact(bytes_of_mut(&mut value)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(hung_up()),
        result => result.map(|()| value),
    }
}

fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")
}
