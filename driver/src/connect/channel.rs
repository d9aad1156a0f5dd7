//! Sends and receives whole frames, with their descriptors, on a non-blocking bootstrap socket.

use std::io::{IoSlice, IoSliceMut};
use std::mem::{MaybeUninit, take};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use socket2::{Socket, TcpKeepalive};

use super::handshake::{FrameError, Session};
use super::wire::{self, Message};
use crate::os::neighbour;
use crate::os::poller::{Readiness, Watcher};
use crate::queue::queue_pair::Neighbour;
use crate::types::{Error, Result, Transport};

/// The most descriptors in one frame: a pidfd, and four for a back end.
const MAX_FDS: usize = 5;

/// Why a connection delivers no more frames.
#[derive(Clone, Copy, Debug)]
pub(super) enum Disconnect {
    Closed,
    /// TCP only: the peer died with input unread, or its kernel dropped the connection.
    Reset,
    /// The neighbour's process has exited, though a child of it may hold the socket open.
    Exited,
    /// The socket reported another error, such as a keepalive timeout.
    Lost(Errno),
    BadFrame(FrameError),
}

/// The descriptors that came with a frame.
#[derive(Default)]
pub(super) struct ReceivedFds {
    pub fds: Vec<OwnedFd>,
    /// Whether the kernel dropped descriptors because this process has no room for more.
    pub is_truncated: bool,
}

pub(super) struct Channel {
    /// `None` only after `into_stream` has taken the socket.
    socket: Option<Socket>,
    /// The process at the other end of a Unix socket. `None` over TCP.
    pub neighbour: Option<Neighbour>,
    /// The reason, if the two ends must not share memory.
    why_not_shm: Option<&'static str>,
    /// The socket and the pidfd are both watched under this key.
    watch: (Watcher, u32),
    frame: Vec<u8>,
    received: ReceivedFds,
}

impl Channel {
    pub fn new(
        socket: Socket,
        is_unix: bool,
        watcher: &Watcher,
        key: u32,
        interest: Readiness,
    ) -> Result<Self> {
        watcher.add(&socket, key, interest)?;
        let owner = is_unix.then(|| neighbour::owner(&socket).ok());
        // Shared memory lets a neighbour change the key table, and messages that are being read. So
        // allow it only for the same user, who could do as much anyway.
        let why_not_shm = match &owner {
            None => Some("the peer is on another host"),
            Some(None) => Some("the peer's user is unknown, because SO_PEERCRED is refused"),
            Some(Some(owner)) => (!owner.is_same_user).then_some("the peer is another user's"),
        };
        let neighbour =
            owner.map(|owner| Neighbour { pid: owner.and_then(|it| it.pid), pidfd: None });
        let (socket, watch) = (Some(socket), (watcher.clone(), key));
        let (frame, received) = Default::default();
        Ok(Self { socket, neighbour, why_not_shm, watch, frame, received })
    }

    /// Returns the reason, if a link over this connection must not use `transport`.
    pub fn rules_out(&self, transport: Transport) -> Option<&'static str> {
        self.why_not_shm.filter(|_| transport == Transport::Shm)
    }

    /// Watches for input, under a new owner or key.
    pub fn rewatch(&mut self, watcher: &Watcher, key: u32) -> Result<()> {
        watcher.modify(self.socket(), key, Readiness::IN)?;
        self.watch = (watcher.clone(), key);
        self.pidfd().map_or(Ok(()), |pidfd| watcher.modify(pidfd, key, Readiness::IN))
    }

    /// Replaces the pidfd that reports the neighbour's exit.
    pub fn set_pidfd(&mut self, pidfd: Option<OwnedFd>) -> Result<()> {
        let (Some(neighbour), (watcher, key)) = (&mut self.neighbour, &self.watch) else {
            return Ok(());
        };
        if let Some(old) = neighbour.pidfd.take() {
            watcher.remove(old);
        }
        if let Some(pidfd) = pidfd {
            watcher.add(&pidfd, *key, Readiness::IN)?;
            neighbour.pidfd = Some(Arc::new(pidfd));
        }
        Ok(())
    }

    /// Makes the kernel end a TCP connection once the other host has been silent for `timeout`. The
    /// other kernel answers the probes, even if the peer's process is busy or stopped.
    pub fn keep_alive(&self, timeout: Duration) -> Result<()> {
        if self.neighbour.is_some() {
            return Ok(());
        }
        let period = Duration::from_secs((timeout.as_secs() / 8).clamp(1, 3600));
        let probes = TcpKeepalive::new().with_time(period).with_interval(period);
        // Shorten the limit, because the kernel checks it only once a period and its timers run a
        // little late.
        let limit = timeout.saturating_sub(period * 3 / 2).clamp(period, period * 16);
        let socket = self.socket();
        (socket.set_tcp_keepalive(&probes).and_then(|()| socket.set_tcp_user_timeout(Some(limit))))
            .map_err(|why| Error::os("turn keepalives on", why))
    }

    /// Sends all of a frame or, on a Unix socket, none of it.
    pub fn send(&self, frame: &[u8], fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() && !control.push(SendAncillaryMessage::ScmRights(fds)) {
            return Err(Errno::MSGSIZE);
        }
        let frame_parts = [IoSlice::new(frame)];
        let sent = net::sendmsg(self.socket(), &frame_parts, &mut control, SendFlags::NOSIGNAL)?;
        // A bootstrap socket never holds more than two frames, so a short write means that the
        // kernel is out of memory.
        if sent == frame.len() { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    /// Returns the next frame once all of it has arrived. Never reads past the frame, since the
    /// socket may become a data stream.
    pub fn receive(&mut self) -> Result<Option<(Vec<u8>, ReceivedFds)>, Disconnect> {
        let mut has_exited = false;
        loop {
            let missing =
                wire::missing(&self.frame).ok_or(Disconnect::BadFrame(FrameError::Malformed))?;
            if missing == 0 {
                return Ok(Some((take(&mut self.frame), take(&mut self.received))));
            }
            match self.read(missing) {
                Err(Errno::CONNRESET) if self.neighbour.is_none() => return Err(Disconnect::Reset),
                Ok(0) | Err(Errno::CONNRESET | Errno::PIPE) => return Err(Disconnect::Closed),
                Ok(_) => {}
                Err(Errno::AGAIN) if has_exited => return Err(Disconnect::Exited),
                // The neighbour may have sent a last frame just before it exited, so read again.
                Err(Errno::AGAIN) if self.pidfd().is_some_and(|fd| is_ready(fd, PollFlags::IN)) => {
                    has_exited = true;
                }
                Err(Errno::AGAIN) => return Ok(None),
                Err(why) => return Err(Disconnect::Lost(why)),
            }
        }
    }

    /// Whether there is more to read, or the other side has hung up.
    pub fn has_input(&self) -> bool {
        is_ready(self.socket(), PollFlags::IN)
    }

    /// Whether the send buffer is mostly free. On a Unix socket, at most a quarter is then in use.
    pub fn has_send_room(&self) -> bool {
        is_ready(self.socket(), PollFlags::OUT)
    }

    /// Shuts down reading. The socket then stays readable, so every poll reports it.
    pub fn stop_reading(&self) {
        // This fails only on a connection that has ended, which is readable anyway.
        let _ = self.socket().shutdown(Shutdown::Read);
    }

    pub fn into_stream(mut self) -> TcpStream {
        self.watch.0.remove(self.socket());
        self.socket.take().expect("only this takes the socket").into()
    }

    fn read(&mut self, most: usize) -> Result<usize, Errno> {
        let mut bytes = [0; wire::MAX_BODY_BYTES];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FDS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let into = &mut [IoSliceMut::new(&mut bytes[..most])];
        let got = net::recvmsg(self.socket(), into, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        self.frame.extend(&bytes[..got.bytes]);
        self.received.is_truncated |= got.flags.contains(ReturnFlags::CTRUNC);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.received.fds.extend(fds);
                self.received.fds.truncate(MAX_FDS);
            }
        }
        Ok(got.bytes)
    }

    fn socket(&self) -> &Socket {
        self.socket.as_ref().expect("`into_stream` consumes the channel")
    }

    fn pidfd(&self) -> Option<&OwnedFd> {
        self.neighbour.as_ref()?.pidfd.as_deref()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        if let Some(pidfd) = self.pidfd() {
            self.watch.0.remove(pidfd);
        }
        if let Some(socket) = self.socket.take() {
            self.watch.0.remove(&socket);
            close(socket);
        }
    }
}

/// Closes a connection, even if a forked child holds a copy. What was sent still arrives.
pub(super) fn close(socket: Socket) {
    // Drain the input first. Unread input would turn the close into a reset, which discards
    // unacknowledged bytes. Both calls fail only on a connection that has already ended.
    let _ = socket.recv(&mut [MaybeUninit::uninit(); 4 * wire::MAX_BODY_BYTES]);
    let _ = socket.shutdown(Shutdown::Both);
}

pub(super) fn is_ready(fd: impl AsFd, flags: PollFlags) -> bool {
    let fds = &mut [PollFd::new(&fd, flags)];
    rustix::io::retry_on_intr(|| rustix::event::poll(fds, Some(&Timespec::default()))) == Ok(1)
}

/// An authenticated connection: each frame carries a proof of the secret.
pub(super) struct Connection {
    pub channel: Channel,
    pub session: Session,
}

impl Connection {
    pub fn send(&mut self, message: &Message, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        self.channel.send(&self.session.seal(message), fds)?;
        self.session.count_sent();
        Ok(())
    }

    /// Sends a last message and closes. If the send fails, the peer just sees the close.
    pub fn close_with(mut self, message: &Message) {
        let _ = self.send(message, &[]);
    }

    pub fn receive(&mut self) -> Result<Option<(Message, ReceivedFds)>, Disconnect> {
        let Some((frame, received)) = self.channel.receive()? else { return Ok(None) };
        Ok(Some((self.session.open(&frame).map_err(Disconnect::BadFrame)?, received)))
    }
}
