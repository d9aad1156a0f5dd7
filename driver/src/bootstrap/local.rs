//! Who this endpoint is, on this host and in its handshakes.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use rustix::process::{self, Pid, PidfdFlags};
use socket2::SockAddr;

use super::handshake::Credentials;
use super::wire::Nonce;
use crate::address::{Address, EndpointId};
use crate::error::{Error, Result};

/// What all of an endpoint's handshakes have in common.
pub(super) struct Local {
    pub address: Address,
    pub credentials: Credentials,
    pub nonces: Nonces,
    /// `None` where pidfds are refused.
    pub pidfd: Option<OwnedFd>,
    pub connect_timeout: Duration,
    pub handshake_timeout: Duration,
    pub host_timeout: Duration,
}

impl Local {
    /// The pidfd, if this connection can carry it.
    pub fn pidfd_for(&self, is_near: bool) -> Option<BorrowedFd<'_>> {
        self.pidfd.as_ref().filter(|_| is_near).map(AsFd::as_fd)
    }
}

/// Unpredictable values that never repeat. Drawing one cannot fail.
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

/// A number that is equal exactly where abstract socket names mean the same.
pub(super) fn host() -> Result<u64> {
    const BOOT: &str = "/proc/sys/kernel/random/boot_id";
    const NETWORK: &str = "/proc/thread-self/ns/net";
    let boot = std::fs::read(BOOT).map_err(|why| Error::os(format!("read {BOOT}"), why))?;
    let network =
        std::fs::metadata(NETWORK).map_err(|why| Error::os(format!("inspect {NETWORK}"), why))?;
    let hash = blake3::Hasher::new().update(&boot).update(&network.ino().to_le_bytes()).finalize();
    let [host, ..]: [u64; 4] = bytemuck::cast(*hash.as_bytes());
    Ok(host)
}

/// The abstract name at which an endpoint's neighbours find it.
pub(super) fn socket_name(id: &EndpointId) -> io::Result<SockAddr> {
    SockAddr::unix(format!("\0tautline-{}", hex::encode(id)))
}

pub(super) fn pidfd_of(pid: Pid) -> rustix::io::Result<OwnedFd> {
    process::pidfd_open(pid, PidfdFlags::empty())
}
