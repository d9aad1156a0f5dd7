//! This endpoint's identity, on its host and in its handshakes.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;

use rustix::process::{self, Pid, PidfdFlags};
use socket2::SockAddr;

use super::handshake::Credentials;
use super::wire::Nonce;
use crate::os::interfaces;
use crate::os::poller::Watcher;
use crate::transport::probe::Prober;
use crate::types::{Address, Config, EndpointId, Error, Result, Transport};

/// What all of an endpoint's handshakes have in common.
pub(super) struct Local {
    pub address: Address,
    pub credentials: Credentials,
    pub nonces: Nonces,
    /// This process's pidfd, or `None` if the kernel refuses pidfds.
    pub pidfd: Option<OwnedFd>,
    /// The address at which neighbours connect their data streams.
    pub loopback: IpAddr,
    /// This host's addresses. They are looked up at the first dial to a peer that publishes any.
    pub own_ips: Vec<IpAddr>,
    /// Its connect and handshake timeouts are safe to add to any `Instant`.
    pub config: Config,
    /// Watches the descriptors of each dial, under [`crate::Peer::index`].
    pub dial_watcher: Watcher,
    /// The transports that this host has but could not open, and why.
    pub broken: Vec<(Transport, String)>,
    pub prober: Prober,
}

impl Local {
    /// Why this host's transport could not be opened, if it has that transport.
    pub fn why_broken(&self, transport: Transport) -> Option<&str> {
        self.broken.iter().find(|(broken, _)| *broken == transport).map(|(_, why)| &**why)
    }

    /// Returns the pidfd if the connection can carry it, which only a Unix socket can.
    pub fn pidfd_for(&self, is_unix: bool) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().filter(|_| is_unix).map(AsFd::as_fd)
    }
}

/// A source of unpredictable values that never repeat. Drawing a value cannot fail.
pub(super) struct Nonces(blake3::OutputReader);

impl Nonces {
    pub fn new() -> Result<Self> {
        let mut seed = [0; 32];
        getrandom::fill(&mut seed).map_err(|why| Error::os("get random bytes", why))?;
        Ok(Self(blake3::Hasher::new_keyed(&seed).finalize_xof()))
    }

    pub fn draw(&mut self) -> Nonce {
        let mut nonce = Nonce::default();
        self.0.fill(&mut nonce);
        nonce
    }
}

/// Returns an id for this kernel and network namespace, which is the scope of abstract socket
/// names.
pub(super) fn host() -> u64 {
    // A container may lack either file, or cover it with an empty one.
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id").ok().filter(|id| !id.is_empty());
    let network = std::fs::metadata("/proc/thread-self/ns/net").ok().map(|file| file.ino());
    let mut hasher = blake3::Hasher::new();
    hasher.update(boot.as_deref().unwrap_or(rustix::system::uname().nodename().to_bytes()));
    hasher.update(&network.unwrap_or(0).to_le_bytes());
    if boot.is_none() || network.is_none() {
        // Two hosts may have the same name. If they can reach each other, their addresses differ.
        hasher.update(format!("{:?}", interfaces::own_ips()).as_bytes());
    }
    let hash = hasher.finalize();
    let [host, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
    host
}

/// The abstract name at which an endpoint's neighbours find it.
pub(super) fn socket_name(id: &EndpointId) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0tautline-{}", hex::encode(id)))
}

pub(super) fn pidfd_of(pid: Pid) -> rustix::io::Result<OwnedFd> {
    process::pidfd_open(pid, PidfdFlags::empty())
}
