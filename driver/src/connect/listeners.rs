//! The sockets on which an endpoint listens.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use socket2::{Domain, Socket, Type};

use super::wire::Refusal;
use super::{channel, local};
use crate::os::poller::{Readiness, Watcher};
use crate::types::{EndpointId, Error, Result};

/// The key of the Unix listener.
pub(super) const UNIX: u32 = 0;
/// The kernel lowers it to `net.core.somaxconn`.
const BACKLOG: i32 = i32::MAX;
/// How long the listeners pause when a connection can be neither accepted nor refused.
const PAUSE: Duration = Duration::from_millis(100);
/// How many ports are tried, to find one that is free at every address.
const PORT_TRIES: usize = 32;

pub(super) struct Listeners {
    /// Indexed by key in the poller.
    sockets: Vec<Socket>,
    watcher: Watcher,
    /// A reserved descriptor. When no other is left, closing it makes room to accept a connection
    /// and refuse it.
    spare: Option<OwnedFd>,
    pub paused_until: Option<Instant>,
}

impl Listeners {
    /// Opens the listeners. Also returns the TCP port, which is 0 if `ips` is empty.
    pub fn open(
        id: &EndpointId,
        ips: &[IpAddr],
        port: u16,
        watcher: Watcher,
    ) -> Result<(Self, u16)> {
        let unix = listen_unix(id).map_err(|why| Error::os("listen on a Unix socket", why))?;
        let (tcp, port) = listen_tcp(ips, port).map_err(|why| {
            let destination =
                if port == 0 { "a free TCP port".into() } else { format!("TCP port {port}") };
            Error::os(format!("listen on {destination}"), why)
        })?;
        let sockets: Vec<_> = [unix].into_iter().chain(tcp).collect();
        for (socket, key) in sockets.iter().zip(UNIX..) {
            watcher.add(socket, key, Readiness::IN)?;
        }
        let spare = spare().map_err(|why| Error::os("set a descriptor aside", why))?;
        Ok((Self { sockets, watcher, spare: Some(spare), paused_until: None }, port))
    }

    /// Accepts the next connection. An error means that a connection waits, but this process has no
    /// room for it.
    pub fn accept(&self, key: u32) -> io::Result<Option<Socket>> {
        let Some(listener) = self.sockets.get(key as usize) else { return Ok(None) };
        match listener.accept4(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) {
            Ok((socket, _)) => Ok(Some(socket)),
            Err(why)
                if matches!(why.kind(), ErrorKind::WouldBlock | ErrorKind::ConnectionAborted) =>
            {
                Ok(None)
            }
            // The kernel reports a lack of descriptors even if no connection waits.
            Err(_) if !channel::is_ready(listener, rustix::event::PollFlags::IN) => Ok(None),
            Err(why) => Err(why),
        }
    }

    /// Refuses a connection that [`Listeners::accept`] failed on. If that fails too, pauses the
    /// listeners.
    pub fn shed(&mut self, key: u32) {
        self.spare = None;
        match self.accept(key) {
            Ok(Some(socket)) => {
                // If the send fails, the connector just sees the close.
                let _ = send(&socket, &Refusal::OutOfDescriptors.encode(), SendFlags::NOSIGNAL);
                channel::close(socket);
            }
            Ok(None) => {}
            Err(_) => self.pause_until(Some(Instant::now() + PAUSE)),
        }
        self.spare = spare().ok();
    }

    pub fn pause_until(&mut self, until: Option<Instant>) {
        self.paused_until = until;
        let interest = if until.is_some() { Readiness::empty() } else { Readiness::IN };
        for (socket, key) in self.sockets.iter().zip(UNIX..) {
            // This fails only for a descriptor that is not in the set.
            let _ = self.watcher.modify(socket, key, interest);
        }
    }

    /// Refuses connections from here on, even if a forked child holds copies of the sockets.
    pub fn close(&mut self) {
        self.spare = None;
        for socket in &self.sockets {
            self.watcher.remove(socket);
            // This cannot fail on a listening socket.
            let _ = socket.shutdown(Shutdown::Both);
        }
        // The shutdown resets waiting TCP connections. Waiting Unix connections must be closed one
        // by one.
        while let Ok(Some(socket)) = self.accept(UNIX) {
            channel::close(socket);
        }
        self.sockets.clear();
    }
}

/// Whether the endpoint with this id listens in this network namespace.
pub(super) fn listens_here(id: &EndpointId) -> bool {
    let connect = || new_socket(Domain::UNIX)?.connect(&local::socket_name(id)?);
    // A full backlog also proves that there is a listener.
    connect().err().is_none_or(|why| why.kind() == ErrorKind::WouldBlock)
}

/// The address that stands for all of this host's.
pub(super) fn any_address() -> IpAddr {
    match new_socket(Domain::IPV6) {
        Ok(_) => Ipv6Addr::UNSPECIFIED.into(),
        // This kernel has no IPv6, or a sandbox forbids it.
        Err(_) => Ipv4Addr::UNSPECIFIED.into(),
    }
}

pub(super) fn new_socket(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::STREAM.nonblocking(), None)?;
    if domain != Domain::UNIX {
        socket.set_tcp_nodelay(true)?;
    }
    Ok(socket)
}

fn spare() -> Result<OwnedFd, Errno> {
    eventfd(0, EventfdFlags::CLOEXEC)
}

fn listen_unix(id: &EndpointId) -> io::Result<Socket> {
    let socket = new_socket(Domain::UNIX)?;
    socket.bind(&local::socket_name(id)?)?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

fn listen_tcp(ips: &[IpAddr], port: u16) -> io::Result<(Vec<Socket>, u16)> {
    for _ in 1..if port == 0 { PORT_TRIES } else { 1 } {
        match listen_at(ips, port) {
            Err(why) if why.kind() == ErrorKind::AddrInUse => {}
            outcome => return outcome,
        }
    }
    listen_at(ips, port)
}

/// Listens on the same port at each address.
fn listen_at(ips: &[IpAddr], wanted_port: u16) -> io::Result<(Vec<Socket>, u16)> {
    let (mut sockets, mut port) = (Vec::new(), 0);
    for &ip in ips {
        let address = SocketAddr::new(ip, port.max(wanted_port));
        let socket = new_socket(Domain::for_address(address))?;
        // Let a replacement process take over a fixed port while its predecessor's connections
        // linger.
        socket.set_reuse_address(wanted_port != 0)?;
        if ip.is_ipv6() {
            socket.set_only_v6(false)?;
        }
        if !ip.is_unspecified() {
            // Allow an address that is still tentative, or whose interface is down. The option
            // covers IPv6 too. If it is refused and was needed, `bind` fails.
            let _ = socket.set_freebind_v4(true);
        }
        socket.bind(&address.into())?;
        socket.listen(BACKLOG)?;
        port = socket.local_addr()?.as_socket().map_or(0, |bound| bound.port());
        sockets.push(socket);
    }
    Ok((sockets, port))
}
