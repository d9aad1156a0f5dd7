//! The system calls on a data socket. None blocks, and none raises SIGPIPE.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd};

use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendAncillaryBuffer, SendFlags, sockopt};

use super::frame::HEAD_BYTES;
use super::inbox::Room;
use crate::queue::queue_pair::join_parts;
use crate::types::{Cause, Failure};

/// How many bytes a read or write moved.
pub(super) type Moved = Result<usize, Errno>;

pub(super) const SEND_FLAGS: SendFlags = SendFlags::DONTWAIT.union(SendFlags::NOSIGNAL);

/// Up to this size, joining a frame on the stack is cheaper than the kernel's import of a vector.
const JOIN_BYTES: usize = 512;
const MAX_SLICES: usize = 32;
/// The window that the stream's handshake has promised already. With a smaller buffer the kernel
/// would drop segments, and the stream would stall on retransmission timeouts.
const MIN_RECEIVE_BYTES: usize = 64 << 10;
/// The state in which the peer has acknowledged the end of this side's stream.
const FIN_WAIT_2: u8 = 5;

pub(super) fn prepare(stream: &TcpStream, buffer_bytes: Option<usize>) -> io::Result<()> {
    stream.set_nonblocking(true)?;
    stream.set_nodelay(true)?;
    if let Some(bytes) = buffer_bytes {
        sockopt::set_socket_send_buffer_size(stream, bytes)?;
        sockopt::set_socket_recv_buffer_size(stream, bytes.max(MIN_RECEIVE_BYTES))?;
    }
    if let (Ok(here), Ok(there)) = (stream.local_addr(), stream.peer_addr())
        && here.ip() == there.ip()
    {
        // Nothing is congested within a host, and a default such as BBR would pace the stream
        // with timers. If this is refused, the link is merely slower.
        let _ = sockopt::set_tcp_congestion(stream, "reno");
    }
    Ok(())
}

#[inline]
pub(super) fn write(socket: BorrowedFd<'_>, bytes: &[u8]) -> Moved {
    net::send(socket, bytes, SEND_FLAGS)
}

/// Writes `queued` and then a frame of `len` payload bytes. Also returns how many bytes the kernel
/// was offered, which is not all of them if the frame has very many parts.
#[inline]
pub(super) fn write_frame(
    socket: BorrowedFd<'_>,
    queued: &[u8],
    head: &[u8; HEAD_BYTES],
    parts: &[&[u8]],
    len: usize,
) -> (Moved, usize) {
    if queued.is_empty() && HEAD_BYTES + len <= JOIN_BYTES {
        let mut joined = MaybeUninit::<[u8; JOIN_BYTES]>::uninit();
        let start = joined.as_mut_ptr().cast::<u8>();
        // SAFETY: the frame fits into the array. The slice covers only bytes that were written.
        let joined = unsafe {
            start.cast::<[u8; HEAD_BYTES]>().write(*head);
            let written = join_parts(parts, start.add(HEAD_BYTES), len);
            std::slice::from_raw_parts(start, HEAD_BYTES + written)
        };
        return (write(socket, joined), joined.len());
    }
    write_vectored(socket, queued, head, parts)
}

#[inline(never)]
fn write_vectored(
    socket: BorrowedFd<'_>,
    queued: &[u8],
    head: &[u8],
    parts: &[&[u8]],
) -> (Moved, usize) {
    let pieces = [queued, head].into_iter().chain(parts.iter().copied());
    let mut slices = [IoSlice::new(&[]); MAX_SLICES];
    let (mut count, mut offered) = (0, 0);
    for (slice, piece) in slices.iter_mut().zip(pieces.filter(|piece| !piece.is_empty())) {
        *slice = IoSlice::new(piece);
        (count, offered) = (count + 1, offered + piece.len());
    }
    let mut no_control = SendAncillaryBuffer::default();
    (net::sendmsg(socket, &slices[..count], &mut no_control, SEND_FLAGS), offered)
}

/// # Safety
/// Both parts of `room` may be written, and no reference to its spare part exists.
#[inline]
pub(super) unsafe fn read(socket: BorrowedFd<'_>, room: Room) -> Moved {
    if room.placed.is_empty() {
        // SAFETY: the caller's promise.
        let spare = unsafe { &mut *room.spare };
        return net::recv(socket, spare, RecvFlags::DONTWAIT).map(|(len, _)| len);
    }
    // Other threads may be using a place, so it must not become a reference.
    let vectors = [room.placed, room.spare]
        .map(|part| libc::iovec { iov_base: part.cast(), iov_len: part.len() });
    // SAFETY: the caller's promise.
    let len = unsafe { libc::readv(socket.as_raw_fd(), vectors.as_ptr(), 2) };
    usize::try_from(len).map_err(|_| errno_of(&io::Error::last_os_error()))
}

/// Whether the peer's kernel has acknowledged every byte that was written. Nothing may be written
/// afterwards. Where the kernel has no way to tell, the answer stays `false`, and the link ends
/// when the peer has read the goodbye and closes its end.
pub(super) fn is_acknowledged(stream: &TcpStream) -> bool {
    let mut unacknowledged: libc::c_int = 0;
    // SAFETY: on a socket this request is SIOCOUTQ, which stores one int.
    let status = unsafe { libc::ioctl(stream.as_raw_fd(), libc::TIOCOUTQ, &mut unacknowledged) };
    if status == 0 {
        return unacknowledged == 0;
    }
    // Sandboxes such as gVisor refuse the request. The end of the stream is acknowledged only after
    // all of its bytes, and the connection's state shows when it has been.
    let _ = stream.shutdown(Shutdown::Write);
    state(stream) == Some(FIN_WAIT_2)
}

/// The state of a connection, which is the first byte of `struct tcp_info`.
fn state(stream: &TcpStream) -> Option<u8> {
    let (mut state, mut len) = (0u8, 1);
    let (fd, out) = (stream.as_raw_fd(), (&raw mut state).cast());
    // SAFETY: `out` points to `len` writable bytes, and the kernel cuts its answer to that length.
    let status = unsafe { libc::getsockopt(fd, libc::SOL_TCP, libc::TCP_INFO, out, &mut len) };
    (status == 0).then_some(state)
}

pub(super) fn errno_of(error: &io::Error) -> Errno {
    Errno::from_io_error(error).unwrap_or(Errno::IO)
}

/// Turns an error on a data socket into the failure of its link.
#[cold]
pub(super) fn failure_of(errno: Errno) -> Failure {
    let cause = match errno {
        Errno::CONNRESET | Errno::PIPE => Cause::Crashed,
        Errno::TIMEDOUT
        | Errno::HOSTUNREACH
        | Errno::HOSTDOWN
        | Errno::NETUNREACH
        | Errno::NETDOWN
        | Errno::CONNREFUSED
        | Errno::CONNABORTED => Cause::Unreachable,
        _ => Cause::LocalFault,
    };
    Failure::new(cause, format!("its TCP stream failed: {errno}"))
}
