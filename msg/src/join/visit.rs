//! A rank's side of the conversation with a [lobby](super::lobby).

use std::io::{self, Read, Write};
use std::time::Duration;

use bytemuck::{Pod, bytes_of, bytes_of_mut};
use socket2::Socket;
use tautline_driver::Secret;

use super::deadline::{Deadline, Timed};
use super::wire::{Answer, Claim, Greeting, Reply, Request, VERSION, other_version};

/// How long after a rank's deadline the news of who is missing may arrive.
const LAST_WORD: Duration = Duration::from_secs(2);

/// Says nothing unless a lobby greets by `greeted_by`. See also [`is_refusal`].
pub fn visit(
    socket: Socket,
    claim: &Claim,
    secret: &Secret,
    greeted_by: Deadline,
    deadline: Deadline,
) -> io::Result<Answer> {
    let stranger = || io::Error::other("what listens there is no Tautline job");
    let mut stream = Timed { socket, deadline: greeted_by };
    let greeting: Greeting = read(&mut stream)?;
    let version = greeting.version().ok_or_else(stranger)?;
    if version != VERSION {
        return Err(refusal(other_version(version)));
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
    let answer = reply.open(&body, &request, secret);
    answer.ok_or_else(|| refusal("it has another TAUTLINE_SECRET, or is of another job".into()))
}

/// Whether a lobby will never take this rank, as opposed to a firewall that stops the connection.
pub fn is_refusal(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::PermissionDenied && error.raw_os_error().is_none()
}

fn refusal(why: String) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, why)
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
