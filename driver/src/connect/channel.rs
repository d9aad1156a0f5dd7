//! Whole frames and their descriptors on one non-blocking bootstrap socket.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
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

use super::handshake::{Fault, Session};
use super::wire::{self, Message};
use crate::os::neighbour;
use crate::os::poller::{Readiness, Watcher};
use crate::queue::queue_pair::Neighbour;
use crate::types::{Error, Result, Transport};

/// A pidfd and a back end's four.
const MAX_FDS: usize = 5;

/// Why nothing more comes from a connection.
#[derive(Clone, Copy, Debug)]
pub(super) enum End {
    Closed,
    /// Over TCP: the other side died with input unread, or its kernel has given the connection up.
    Reset,
    /// The neighbour is gone, though a child of it may hold the socket open.
    Exited,
    /// The network gave up.
    Lost(Errno),
    Fault(Fault),
}

/// The descriptors that came with a frame.
#[derive(Default)]
pub(super) struct Passed {
    pub fds: Vec<OwnedFd>,
    /// Whether the kernel dropped some, for want of room in this process.
    pub is_cut_short: bool,
}

pub(super) struct Channel {
    /// `None` only once it has become a data stream.
    socket: Option<Socket>,
    /// `Some` exactly on a Unix socket.
    near: Option<Neighbour>,
    /// Why the two ends must not share memory, if they must not.
    why_not_shm: Option<&'static str>,
    /// Socket and pidfd are both watched under this key.
    watch: (Watcher, u32),
    frame: Vec<u8>,
    passed: Passed,
}

impl Channel {
    pub fn new(
        socket: Socket,
        is_near: bool,
        watcher: &Watcher,
        key: u32,
        interest: Readiness,
    ) -> Result<Self> {
        watcher.add(&socket, key, interest)?;
        let owner = is_near.then(|| neighbour::owner(&socket).ok());
        // Shared memory lets a neighbour change the key table and messages that are being read. A
        // process of the same user could do as much anyway.
        let why_not_shm = match &owner {
            None => Some("the peer is on another host"),
            Some(None) => Some("the peer's user is unknown, because SO_PEERCRED is refused"),
            Some(Some(owner)) => (!owner.is_same_user).then_some("the peer is another user's"),
        };
        let near = owner.map(|owner| Neighbour { pid: owner.and_then(|it| it.pid), pidfd: None });
        let (socket, watch) = (Some(socket), (watcher.clone(), key));
        Ok(Self { socket, near, why_not_shm, watch, frame: Vec::new(), passed: Passed::default() })
    }

    pub fn near(&self) -> Option<&Neighbour> {
        self.near.as_ref()
    }

    /// Why a link over this connection must not use `transport`, if it must not.
    pub fn rules_out(&self, transport: Transport) -> Option<&'static str> {
        self.why_not_shm.filter(|_| transport == Transport::Shm)
    }

    /// Watches for input, under a new owner or key.
    pub fn rewatch(&mut self, watcher: &Watcher, key: u32) -> Result<()> {
        watcher.modify(self.socket(), key, Readiness::IN)?;
        self.watch = (watcher.clone(), key);
        self.pidfd().map_or(Ok(()), |pidfd| watcher.modify(pidfd, key, Readiness::IN))
    }

    /// Replaces what tells of a neighbour's exit.
    pub fn set_pidfd(&mut self, pidfd: Option<OwnedFd>) -> Result<()> {
        let (Some(near), (watcher, key)) = (&mut self.near, &self.watch) else { return Ok(()) };
        if let Some(old) = near.pidfd.take() {
            watcher.remove(old);
        }
        if let Some(pidfd) = pidfd {
            watcher.add(&pidfd, *key, Readiness::IN)?;
            near.pidfd = Some(Arc::new(pidfd));
        }
        Ok(())
    }

    /// Has the kernel end a TCP connection once the other host has been silent for `timeout`.
    /// That host's kernel answers the probes, whatever its process does.
    pub fn keep_alive(&self, timeout: Duration) -> Result<()> {
        if self.near.is_some() {
            return Ok(());
        }
        let period = Duration::from_secs((timeout.as_secs() / 8).clamp(1, 3600));
        let probes = TcpKeepalive::new().with_time(period).with_interval(period);
        // The kernel looks at this limit only once a period, and its timers run a little late.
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
        // A TCP socket never holds more than a frame or two, so only a lack of memory cuts one.
        if sent == frame.len() { Ok(()) } else { Err(Errno::NOBUFS) }
    }

    /// The next frame, once it is whole. No byte beyond it is read.
    pub fn receive(&mut self) -> Result<Option<(Vec<u8>, Passed)>, End> {
        let mut has_exited = false;
        loop {
            let missing = wire::missing(&self.frame).ok_or(End::Fault(Fault::Malformed))?;
            if missing == 0 {
                return Ok(Some((
                    std::mem::take(&mut self.frame),
                    std::mem::take(&mut self.passed),
                )));
            }
            match self.read(missing) {
                Err(Errno::CONNRESET) if self.near.is_none() => return Err(End::Reset),
                Ok(0) | Err(Errno::CONNRESET | Errno::PIPE) => return Err(End::Closed),
                Ok(_) => {}
                Err(Errno::AGAIN) if has_exited => return Err(End::Exited),
                // Its last words may have come between the read and this look, so read again.
                Err(Errno::AGAIN) if self.pidfd().is_some_and(|fd| is_ready(fd, PollFlags::IN)) => {
                    has_exited = true;
                }
                Err(Errno::AGAIN) => return Ok(None),
                Err(why) => return Err(End::Lost(why)),
            }
        }
    }

    /// Whether there is more to read, or the other side has hung up.
    pub fn has_input(&self) -> bool {
        is_ready(self.socket(), PollFlags::IN)
    }

    /// Whether at most a part of the send buffer is taken: a quarter, on a Unix socket.
    pub fn is_roomy(&self) -> bool {
        is_ready(self.socket(), PollFlags::OUT)
    }

    /// Takes no more input, which keeps the socket ready for as long as it is watched.
    pub fn stop_reading(&self) {
        // It fails only on a connection that has ended, and is ready for that reason.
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
        self.passed.is_cut_short |= got.flags.contains(ReturnFlags::CTRUNC);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                self.passed.fds.extend(fds);
                self.passed.fds.truncate(MAX_FDS);
            }
        }
        Ok(got.bytes)
    }

    fn socket(&self) -> &Socket {
        self.socket.as_ref().expect("`into_stream` consumes the channel")
    }

    fn pidfd(&self) -> Option<&OwnedFd> {
        self.near.as_ref()?.pidfd.as_deref()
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

/// Ends a connection so that what was sent still arrives, even if a forked child holds a copy.
pub(super) fn close(socket: Socket) {
    // Unread input would turn the close into a reset, which gives up on unacknowledged bytes.
    // Both calls fail only on a connection that has nothing left to save.
    let _ = socket.recv(&mut [MaybeUninit::uninit(); 4 * wire::MAX_BODY_BYTES]);
    let _ = socket.shutdown(Shutdown::Both);
}

pub(super) fn is_ready(fd: impl AsFd, flags: PollFlags) -> bool {
    let fds = &mut [PollFd::new(&fd, flags)];
    rustix::io::retry_on_intr(|| rustix::event::poll(fds, Some(&Timespec::default()))) == Ok(1)
}

/// A connection whose frames carry proofs.
pub(super) struct Line {
    pub channel: Channel,
    pub session: Session,
}

impl Line {
    pub fn send(&mut self, message: &Message, fds: &[BorrowedFd<'_>]) -> Result<(), Errno> {
        self.channel.send(&self.session.seal(message), fds)?;
        self.session.count_sent();
        Ok(())
    }

    /// Says one last thing and hangs up. Whoever misses it sees the connection close.
    pub fn end_with(mut self, message: &Message) {
        let _ = self.send(message, &[]);
    }

    pub fn receive(&mut self) -> Result<Option<(Message, Passed)>, End> {
        let Some((frame, passed)) = self.channel.receive()? else { return Ok(None) };
        Ok(Some((self.session.open(&frame).map_err(End::Fault)?, passed)))
    }
}
