//! What a rank and its coordinator or `tautline run` say to each other, in little-endian.
//!
//! The host sends a [`Greeting`], the rank a [`Request`], and the host a [`Reply`] and its body.
//! The last two carry a proof of the secret that covers a fresh nonce from each side. Later, a
//! rank may send `tautline run` a [`Report`].

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};
use tautline_driver::assert_layout;
use tautline_driver::{Address, Secret};

use super::{JoinError, Table};

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;

const MAGIC: [u8; 4] = *b"TLJN";
/// Of this file's formats and of tickets. A build speaks no other.
pub const VERSION: u16 = 2;
const MAX_ADDRESS_BYTES: usize = 255;
const MAX_TEXT_BYTES: usize = 1024;

pub type Nonce = [u8; 16];
type Proof = [u8; 32];

/// The version is always at this offset, so that a rank can name one that it does not speak.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Greeting {
    magic: [u8; 4],
    /// The oldest and the newest, which are the same.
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
    patience_ms: u32,
    address_len: u8,
    address: [u8; MAX_ADDRESS_BYTES],
}
assert_layout!(Request, 320, nonce: 32, rank: 48, size: 52, incarnation: 56, patience_ms: 60, address_len: 64, address: 65);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Reply {
    proof: Proof,
    kind: u32,
    len: u32,
}
assert_layout!(Reply, 40, kind: 32, len: 36);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Report {
    proof: Proof,
    rank: u32,
    incarnation: u32,
    aborts: u32,
}
assert_layout!(Report, 44, rank: 32, incarnation: 36, aborts: 40);

const TABLE: u32 = 1;
const TIMED_OUT: u32 = 2;
const CONFLICT: u32 = 3;
const WRONG_SECRET: u32 = 4;

/// Who a rank says that it is.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub rank: u32,
    pub size: u32,
    pub incarnation: u32,
    pub address: Address,
}

/// A process that has failed or is about to, although it may not have exited yet.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ending {
    pub rank: u32,
    pub incarnation: u32,
    /// If its exit is to end the job: with which status.
    pub aborts: Option<u8>,
}

/// Why a launcher or a coordinator of another version is of no use.
pub fn other_version(theirs: impl std::fmt::Display) -> String {
    format!(
        "it joins with version {theirs}, and this program with version {VERSION}; use one release \
         of Tautline for the launcher and all ranks"
    )
}

impl Greeting {
    pub fn new(nonce: Nonce) -> Self {
        Self { magic: MAGIC, versions: [VERSION.to_le(); 2], nonce }
    }

    /// The version that the host speaks, unless it is no lobby at all.
    pub fn version(&self) -> Option<u16> {
        (self.magic == MAGIC).then(|| u16::from_le(self.versions[0]))
    }
}

impl Request {
    /// `patience` says when the rank would rather hear who is missing than wait on.
    pub fn new(claim: &Claim, patience: Duration, nonces: [Nonce; 2], secret: &Secret) -> Self {
        let address = claim.address.to_bytes();
        let mut request = Self {
            nonce: nonces[1],
            rank: claim.rank.to_le(),
            size: claim.size.to_le(),
            incarnation: claim.incarnation.to_le(),
            patience_ms: u32::try_from(patience.as_millis()).unwrap_or(u32::MAX).to_le(),
            address_len: address.len() as u8,
            ..Self::zeroed()
        };
        request.address[..address.len()].copy_from_slice(&address);
        request.proof = request.prove(&nonces[0], secret).into();
        request
    }

    /// The claim and the patience, if the sender knows the secret.
    pub fn open(&self, greeting: &Nonce, secret: &Secret) -> Option<(Claim, Duration)> {
        if self.prove(greeting, secret) != self.proof {
            return None;
        }
        let claim = Claim {
            rank: u32::from_le(self.rank),
            size: u32::from_le(self.size),
            incarnation: u32::from_le(self.incarnation),
            address: Address::from_bytes(&self.address[..self.address_len.into()]).ok()?,
        };
        Some((claim, Duration::from_millis(u32::from_le(self.patience_ms).into())))
    }

    fn prove(&self, greeting: &Nonce, secret: &Secret) -> blake3::Hash {
        let message = [greeting, &bytes_of(self)[size_of::<Proof>()..]].concat();
        secret.prove("tautline join request, version 2", &message)
    }
}

/// The body of a reply, which is built and hashed once however many ranks get it.
#[derive(Clone)]
pub struct Answer {
    kind: u32,
    pub body: Arc<[u8]>,
    digest: blake3::Hash,
}

impl Answer {
    fn new(kind: u32, body: &[u8]) -> Self {
        Self { kind, digest: blake3::hash(body), body: body.into() }
    }

    pub fn table(table: &Table) -> Self {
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

    /// What the answer means to a rank in a job of `size`.
    pub fn outcome(&self, size: u32) -> Result<Table, JoinError> {
        let text = || String::from_utf8_lossy(&self.body).into_owned();
        let garbled = || JoinError::Launcher("the list of addresses is garbled".into());
        match self.kind {
            TABLE => read_table(&self.body, size).ok_or_else(garbled),
            TIMED_OUT => Err(JoinError::TimedOut(text())),
            _ => Err(JoinError::Conflict(text())),
        }
    }
}

pub(super) fn read_table(mut body: &[u8], size: u32) -> Option<Table> {
    let mut table = Vec::new();
    for _ in 0..size {
        let len = *body.split_off_first()?;
        let blob = body.split_off(..usize::from(len))?;
        table.push(if len == 0 { None } else { Some(Address::from_bytes(blob).ok()?) });
    }
    body.is_empty().then_some(table)
}

impl Reply {
    pub fn new(answer: &Answer, to: &Request, secret: &Secret) -> Self {
        let proof = Self::prove(answer, to, secret).into();
        Self { proof, kind: answer.kind.to_le(), len: (answer.body.len() as u32).to_le() }
    }

    /// It has no proof, which would only help a stranger to guess the secret.
    pub fn wrong_secret() -> Self {
        Self { kind: WRONG_SECRET.to_le(), ..Self::zeroed() }
    }

    /// The length of the body, unless it is more than a job of `size` can need.
    pub fn body_len(&self, size: u32) -> Option<u64> {
        let limit = u64::from(size) * (1 + MAX_ADDRESS_BYTES as u64) + MAX_TEXT_BYTES as u64;
        Some(u32::from_le(self.len).into()).filter(|&len| len <= limit)
    }

    /// The answer, if the sender knows the secret.
    pub fn open(&self, body: &[u8], to: &Request, secret: &Secret) -> Option<Answer> {
        let answer = Answer::new(u32::from_le(self.kind), body);
        (Self::prove(&answer, to, secret) == self.proof).then_some(answer)
    }

    fn prove(answer: &Answer, to: &Request, secret: &Secret) -> blake3::Hash {
        let message = [&to.proof[..], &answer.kind.to_le_bytes(), answer.digest.as_bytes()];
        secret.prove("tautline join reply, version 2", &message.concat())
    }
}

impl Report {
    pub fn new(ending: Ending, secret: &Secret) -> Self {
        let [rank, incarnation, aborts] = [
            ending.rank,
            ending.incarnation,
            ending.aborts.map_or(0, |status| u32::from(status) + 1),
        ]
        .map(u32::to_le);
        let unproven = Self { rank, incarnation, aborts, ..Self::zeroed() };
        Self { proof: unproven.prove(secret).into(), ..unproven }
    }

    /// What a datagram reports, if the sender knows the secret.
    pub fn open(datagram: &[u8], secret: &Secret) -> Option<Ending> {
        let report: Self = bytemuck::try_pod_read_unaligned(datagram).ok()?;
        (report.prove(secret) == report.proof).then(|| Ending {
            rank: u32::from_le(report.rank),
            incarnation: u32::from_le(report.incarnation),
            aborts: u32::from_le(report.aborts).checked_sub(1).map(|status| status as u8),
        })
    }

    fn prove(&self, secret: &Secret) -> blake3::Hash {
        secret.prove("tautline failure report, version 2", &bytes_of(self)[size_of::<Proof>()..])
    }
}
