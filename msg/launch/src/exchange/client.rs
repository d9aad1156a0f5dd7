//! The client of the address exchange: one rank's conversation with a [server](super::server).

use std::io::{self, Read, Write};
use std::time::Duration;

use bytemuck::{bytes_of, pod_read_unaligned};
use tautline_driver::Secret;

use super::wire::{
    Greeting, Registration, ReplyBody, ReplyHeader, Request, VERSION, random, version_mismatch,
};
use crate::deadline::{Deadline, TimedSocket};

/// How long past its deadline a client waits for the reply that names the missing ranks.
const REPLY_GRACE: Duration = Duration::from_secs(2);

/// Registers with the server on `stream`, and waits for its reply until `deadline`. Sends nothing
/// unless the server's greeting arrives by the stream's own deadline.
pub fn register(
    mut stream: TimedSocket,
    registration: &Registration,
    secret: &Secret,
    deadline: Deadline,
) -> io::Result<ReplyBody> {
    let not_tautline = || io::Error::other("what listens there is no Tautline job");
    let greeting: Greeting = pod_read_unaligned(&read(&mut stream, size_of::<Greeting>())?);
    let version = greeting.version().ok_or_else(not_tautline)?;
    if version != VERSION {
        return Err(refusal(version_mismatch(version)));
    }
    stream.deadline = Deadline::after(deadline.left() + REPLY_GRACE);
    let request = Request::new(registration, deadline.left(), [greeting.nonce, random()?], secret);
    stream.write_all(bytes_of(&request))?;

    let header: ReplyHeader = pod_read_unaligned(&read(&mut stream, size_of::<ReplyHeader>())?);
    let len = header.body_len(registration.size).ok_or_else(not_tautline)?;
    header
        .verify(&read(&mut stream, len as usize)?, &request, secret)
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

/// Reads exactly `len` bytes. It takes memory only for those that arrive.
fn read(stream: &mut TimedSocket, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if stream.take(len as u64).read_to_end(&mut bytes)? < len {
        return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up"));
    }
    Ok(bytes)
}
