//! The wire format of the address exchange. All numbers are little-endian.
//!
//! The server sends a [`Greeting`], the client a [`Request`], and the server a [`ReplyHeader`] and
//! a [`ReplyBody`]. The request and the reply each prove the secret over a fresh nonce from both
//! sides. Later, a rank may send `tautline run` a [`Report`] of a failure.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use tautline_driver::{Address, Secret, assert_layout};

use crate::error::{JoinError, Result};

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;

const _: () = assert!(cfg!(target_endian = "little"), "messages are cast, not converted");

/// The most ranks that a job can have.
pub const MAX_SIZE: u32 = 1 << 20;

/// Each rank's address, or `None` for a rank that ended before it joined.
pub type AddressTable = Vec<Option<Address>>;

const MAGIC: [u8; 4] = *b"TLJN";
/// The version of these formats and of tickets. A build speaks only this version.
pub const VERSION: u16 = 2;
const MAX_ADDRESS_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 1024;

pub type Nonce = [u8; 16];
type Proof = [u8; 32];

/// The server's first message. Every version keeps `versions` at this offset, so that a client can
/// report a mismatch.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    magic: [u8; 4],
    /// The oldest and the newest version that the server speaks. They are always equal.
    versions: [u16; 2],
    pub nonce: Nonce,
}
assert_layout!(Greeting, 24, magic: 0, versions: 4, nonce: 8);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Request {
    proof: Proof,
    nonce: Nonce,
    rank: u32,
    size: u32,
    incarnation: u32,
    timeout_ms: u32,
    address_len: u8,
    address: [u8; MAX_ADDRESS_BYTES],
}
assert_layout!(Request, 320, nonce: 32, rank: 48, size: 52, incarnation: 56, timeout_ms: 60, address_len: 64, address: 65);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct ReplyHeader {
    proof: Proof,
    kind: u32,
    len: u32,
}
assert_layout!(ReplyHeader, 40, kind: 32, len: 36);

/// Names a process that has failed or is about to, although it may not have exited yet.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    proof: Proof,
    pub rank: u32,
    pub incarnation: u32,
    aborts: u32,
}
assert_layout!(Report, 44, rank: 32, incarnation: 36, aborts: 40);

const TABLE: u32 = 1;
const TIMED_OUT: u32 = 2;
const CONFLICT: u32 = 3;
const WRONG_SECRET: u32 = 4;

/// What a rank tells the server about itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Registration {
    pub rank: u32,
    pub size: u32,
    pub incarnation: u32,
    pub address: Address,
}

/// The error text for a launcher or coordinator of another version.
pub fn version_mismatch(theirs: u16) -> String {
    format!(
        "it joins with version {theirs}, and this program with version {VERSION}; use one release \
         of Tautline for the launcher and all ranks"
    )
}

/// Random bytes for a nonce or a secret.
pub fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

impl Greeting {
    pub fn new(nonce: Nonce) -> Self {
        Self { magic: MAGIC, versions: [VERSION; 2], nonce }
    }

    /// The server's version, or `None` if the sender is not a Tautline server.
    pub fn version(&self) -> Option<u16> {
        (self.magic == MAGIC).then_some(self.versions[0])
    }
}

impl Request {
    /// After `timeout`, the server should stop waiting and say which ranks are missing. `nonces`
    /// holds the server's nonce, then the client's.
    pub fn new(
        registration: &Registration,
        timeout: Duration,
        nonces: [Nonce; 2],
        secret: &Secret,
    ) -> Self {
        let address = registration.address.to_bytes();
        let mut request = Self {
            nonce: nonces[1],
            rank: registration.rank,
            size: registration.size,
            incarnation: registration.incarnation,
            timeout_ms: u32::try_from(timeout.as_millis()).unwrap_or(u32::MAX),
            address_len: address.len() as u8,
            ..Self::zeroed()
        };
        request.address[..address.len()].copy_from_slice(&address);
        request.proof = request.prove(&nonces[0], secret).into();
        request
    }

    /// Returns the registration and the timeout, if the sender knows the secret.
    pub fn verify(&self, greeting: &Nonce, secret: &Secret) -> Option<(Registration, Duration)> {
        if self.prove(greeting, secret) != self.proof {
            return None;
        }
        let Self { rank, size, incarnation, .. } = *self;
        let address = Address::from_bytes(&self.address[..self.address_len.into()]).ok()?;
        let registration = Registration { rank, size, incarnation, address };
        Some((registration, Duration::from_millis(self.timeout_ms.into())))
    }

    fn prove(&self, greeting: &Nonce, secret: &Secret) -> blake3::Hash {
        let message = [greeting, &bytes_of(self)[size_of::<Proof>()..]].concat();
        secret.prove("tautline join request, version 2", &message)
    }
}

/// The body of a reply. It is built and hashed once, however many ranks get it.
#[derive(Clone)]
pub struct ReplyBody {
    kind: u32,
    pub bytes: Arc<[u8]>,
    hash: blake3::Hash,
}

impl ReplyBody {
    fn new(kind: u32, bytes: &[u8]) -> Self {
        Self { kind, hash: blake3::hash(bytes), bytes: bytes.into() }
    }

    pub fn table(table: &AddressTable) -> Self {
        let mut body = Vec::new();
        for address in table {
            let blob = address.as_ref().map(Address::to_bytes).unwrap_or_default();
            body.push(blob.len() as u8);
            body.extend(blob);
        }
        Self::new(TABLE, &body)
    }

    pub fn missing(ranks: impl Iterator<Item = u32>) -> Self {
        const NAMED: usize = 16;
        let ranks: Vec<u32> = ranks.collect();
        let named: Vec<_> = ranks.iter().take(NAMED).map(u32::to_string).collect();
        let who = match ranks.len() {
            1 => format!("rank {} has", named[0]),
            ..=NAMED => format!("ranks {} have", named.join(", ")),
            all => format!("ranks {} and {} more have", named.join(", "), all - NAMED),
        };
        Self::new(TIMED_OUT, format!("{who} not joined").as_bytes())
    }

    pub fn conflict(why: &str) -> Self {
        Self::new(CONFLICT, why.as_bytes())
    }

    /// Returns the addresses of a job of `size`, or the error that the server sent instead.
    pub fn to_table(&self, size: u32) -> Result<AddressTable> {
        let text = || String::from_utf8_lossy(&self.bytes).into_owned();
        let malformed = || JoinError("the list of addresses is garbled".into());
        match self.kind {
            TABLE => read_table(&self.bytes, size).ok_or_else(malformed),
            TIMED_OUT => Err(JoinError::timed_out(&text())),
            _ => Err(JoinError(text())),
        }
    }
}

fn read_table(mut body: &[u8], size: u32) -> Option<AddressTable> {
    let mut table = Vec::new();
    for _ in 0..size {
        let len = *body.split_off_first()?;
        let blob = body.split_off(..usize::from(len))?;
        table.push(if len == 0 { None } else { Some(Address::from_bytes(blob).ok()?) });
    }
    body.is_empty().then_some(table)
}

impl ReplyHeader {
    pub fn new(body: &ReplyBody, to: &Request, secret: &Secret) -> Self {
        let proof = Self::prove(body, to, secret).into();
        Self { proof, kind: body.kind, len: body.bytes.len() as u32 }
    }

    /// The reply to a wrong secret. It carries no proof, which would help an attacker guess the
    /// secret.
    pub fn wrong_secret() -> Self {
        Self { kind: WRONG_SECRET, ..Self::zeroed() }
    }

    /// The length of the body, or `None` if that is more than a job of `size` can need.
    pub fn body_len(&self, size: u32) -> Option<u64> {
        let limit = u64::from(size) * (1 + MAX_ADDRESS_BYTES as u64) + MAX_TEXT_BYTES as u64;
        Some(self.len.into()).filter(|&len| len <= limit)
    }

    /// Returns the body that these bytes make, if the sender knows the secret.
    pub fn verify(&self, bytes: &[u8], to: &Request, secret: &Secret) -> Option<ReplyBody> {
        let body = ReplyBody::new(self.kind, bytes);
        (Self::prove(&body, to, secret) == self.proof).then_some(body)
    }

    fn prove(body: &ReplyBody, to: &Request, secret: &Secret) -> blake3::Hash {
        let message = [&to.proof[..], &body.kind.to_le_bytes(), body.hash.as_bytes()];
        secret.prove("tautline join reply, version 2", &message.concat())
    }
}

impl Report {
    pub fn new(rank: u32, incarnation: u32, abort_status: Option<u8>, secret: &Secret) -> Self {
        let aborts = abort_status.map_or(0, |status| u32::from(status) + 1);
        let unsigned = Self { rank, incarnation, aborts, ..Self::zeroed() };
        Self { proof: unsigned.prove(secret).into(), ..unsigned }
    }

    /// Decodes a datagram, if the sender knows the secret.
    pub fn verify(datagram: &[u8], secret: &Secret) -> Option<Self> {
        let report: Self = bytemuck::try_pod_read_unaligned(datagram).ok()?;
        (report.prove(secret) == report.proof).then_some(report)
    }

    /// Set if the rank is aborting the whole job: the status that the job should end with.
    pub fn abort_status(&self) -> Option<u8> {
        self.aborts.checked_sub(1).map(|status| status as u8)
    }

    fn prove(&self, secret: &Secret) -> blake3::Hash {
        secret.prove("tautline failure report, version 2", &bytes_of(self)[size_of::<Proof>()..])
    }
}
