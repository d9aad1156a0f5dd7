//! A rank's side of the conversation with a [lobby](super::lobby).

use std::io::{self, Read, Write};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use socket2::Socket;
use tautline_driver::Secret;

use super::deadline::{Deadline, Timed};
use super::wire::{Answer, Claim, Greeting, MAGIC, Reply, Request};

/// How long after a rank's deadline the news of who is missing may arrive.
const LAST_WORD: Duration = Duration::from_secs(2);

/// Says nothing unless a lobby greets by `greeted_by`. The error is of kind `PermissionDenied` if
/// the lobby has another secret.
pub fn visit(
    socket: Socket,
    claim: &Claim,
    secret: &Secret,
    greeted_by: Deadline,
    deadline: Deadline,
) -> io::Result<Answer> {
    let stranger = || io::Error::other("what listens there is not this version of Tautline");
    let mut stream = Timed { socket, deadline: greeted_by };
    let greeting: Greeting = read(&mut stream)?;
    if greeting.magic != MAGIC {
        return Err(stranger());
    }
    stream.deadline = Deadline::after(deadline.left() + LAST_WORD);
    let request = Request::new(claim, deadline.left(), [greeting.nonce, super::random()?], secret);
    stream.write_all(bytes_of(&request))?;

    let reply: Reply = read(&mut stream)?;
    let len = reply.body_len(claim.size).ok_or_else(stranger)?;
    let mut body = Vec::new();
    if stream.take(len).read_to_end(&mut body)? as u64 != len {
        return Err(hung_up());
    }
    let refused = || io::Error::new(io::ErrorKind::PermissionDenied, "it has another secret");
    reply.open(&body, &request, secret).ok_or_else(refused)
}

fn read<T: Pod>(stream: &mut Timed) -> io::Result<T> {
    let mut value = T::zeroed();
    match stream.read_exact(bytes_of_mut(&mut value)) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(hung_up()),
        result => result.map(|()| value),
    }
}

fn hung_up() -> io::Error {
    io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up")
}
