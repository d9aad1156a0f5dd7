//! The bytes on a bootstrap socket: a [`Head`], then a body. All numbers are little-endian.

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::link::host::Farewell;
use crate::memory::KeyId;
use crate::types::{Address, EndpointId, Transport};

/// The wire version. It covers everything on a link, from the hello to the messaging layer's
/// frames.
pub(super) const VERSION: u16 = 2;

pub(super) const HEAD_BYTES: usize = size_of::<Head>();
pub(super) const PROOF_BYTES: usize = blake3::OUT_LEN;
/// The longest body, its proof included.
pub(super) const MAX_BODY_BYTES: usize = 1024;
const MAX_TERMS_BYTES: usize = 256;
const MAX_REASON_BYTES: usize = 768;
const MAX_FALLBACK_BYTES: usize = 512;
const MAGIC: [u8; 4] = *b"TAUT";

pub(super) const HELLO: u16 = 1;
pub(super) const CHALLENGE: u16 = 2;
pub(super) const REFUSAL: u16 = 3;
const OFFER: u16 = 4;
const ACCEPT: u16 = 5;
const DECLINE: u16 = 6;
const CROSSED: u16 = 7;
const FENCED: u16 = 8;
const ATTACH: u16 = 9;
const ATTACHED: u16 = 10;
const SHARE: u16 = 11;
const DEPARTING: u16 = 12;
const CUT_OFF: u16 = 13;
const PROBE: u16 = 14;

pub(super) type Nonce = [u8; 16];
/// Identifies the link that a data stream belongs to.
pub(super) type Binding = [u8; 16];

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    magic: [u8; 4],
    kind: u16,
    body_bytes: u16,
}
crate::assert_layout!(Head, 8, magic: 0, kind: 4, body_bytes: 6);

/// The connector's first frame. Every version must keep `version` as the first field.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Hello {
    pub version: u16,
    /// How often this dial has been timed out.
    pub timeouts: u8,
    pub reserved: [u8; 5],
    pub target: EndpointId,
    pub nonce: Nonce,
}
crate::assert_layout!(Hello, 40, version: 0, timeouts: 2, target: 8, nonce: 24);

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Challenge {
    pub transports: u8,
    pub reserved: [u8; 7],
    pub greeting: u64,
    pub nonce: Nonce,
}
crate::assert_layout!(Challenge, 32, transports: 0, greeting: 8, nonce: 16);

/// The fixed part of an offer. The address, the fallback and the terms follow.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct OfferBody {
    greeting: u64,
    address_bytes: u16,
    transport: u8,
    has_pidfd: u8,
    fallback_bytes: u16,
    reserved: [u8; 2],
}
crate::assert_layout!(OfferBody, 16, greeting: 0, address_bytes: 8, transport: 10, has_pidfd: 11, fallback_bytes: 12);

/// A transport's bit in a set of transports.
pub(super) fn bit(transport: Transport) -> u8 {
    match transport {
        Transport::Shm => 1,
        Transport::Verbs => 2,
        Transport::Tcp => 4,
        Transport::Sim => 0,
    }
}

/// Builds a frame. Its length includes `trailer_bytes`, which the caller appends.
pub(super) fn frame(kind: u16, parts: &[&[u8]], trailer_bytes: usize) -> Vec<u8> {
    let body = parts.concat();
    let body_bytes = ((body.len() + trailer_bytes) as u16).to_le();
    [bytes_of(&Head { magic: MAGIC, kind: kind.to_le(), body_bytes }), &body].concat()
}

/// Returns how many bytes the frame that begins with `start` still lacks, or `None` if no valid
/// frame begins so.
pub(super) fn missing(start: &[u8]) -> Option<usize> {
    let Some((head, body)) = take::<Head>(start) else {
        return start.iter().zip(MAGIC).all(|(a, b)| *a == b).then(|| HEAD_BYTES - start.len());
    };
    let body_bytes = usize::from(u16::from_le(head.body_bytes));
    body_bytes
        .checked_sub(body.len())
        .filter(|_| head.magic == MAGIC && body_bytes <= MAX_BODY_BYTES)
}

/// Returns the kind and body, if `frame` is exactly one frame.
pub(super) fn split(frame: &[u8]) -> Option<(u16, &[u8])> {
    let (head, body) = take::<Head>(frame)?;
    (missing(frame) == Some(0)).then_some((u16::from_le(head.kind), body))
}

pub(super) fn take<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    let (fixed, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::pod_read_unaligned(fixed), rest))
}

/// Decodes a body that is exactly one `T`.
pub(super) fn exactly<T: Pod>(body: &[u8]) -> Option<T> {
    bytemuck::try_pod_read_unaligned(body).ok()
}

/// Why an acceptor drops a connection. A refusal carries no proof, so it never counts as evidence
/// that the peer is dead.
///
/// Its body is three `u16`s: the reason, and then the acceptor's version twice. That is the same in
/// every version, so that any connector can report why it was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Refusal {
    #[error("it timed the handshake out")]
    TimedOut,
    #[error("it has too many handshakes under way")]
    Crowded,
    #[error("it has run out of descriptors; raise its `ulimit -n`")]
    OutOfDescriptors,
    #[error("the endpoint there has another secret")]
    OtherSecret,
    #[error("another endpoint listens there")]
    OtherEndpoint,
    /// Holds the acceptor's version.
    #[error(
        "it speaks wire version {0}, and this endpoint version {VERSION}; \
         use the same release of Tautline on both sides"
    )]
    OtherVersion(u16),
}

impl Refusal {
    pub fn encode(self) -> Vec<u8> {
        let (reason, version): (u16, u16) = match self {
            Self::TimedOut => (1, 0),
            Self::Crowded => (2, 0),
            Self::OutOfDescriptors => (3, 0),
            Self::OtherSecret => (4, 0),
            Self::OtherEndpoint => (5, 0),
            Self::OtherVersion(version) => (7, version),
        };
        frame(REFUSAL, &[bytes_of(&[reason, version, version].map(u16::to_le))], 0)
    }

    pub fn decode(body: &[u8]) -> Option<Self> {
        let [reason, version, _] = exactly::<[u16; 3]>(body)?.map(u16::from_le);
        Some(match reason {
            1 => Self::TimedOut,
            2 => Self::Crowded,
            3 => Self::OutOfDescriptors,
            4 => Self::OtherSecret,
            5 => Self::OtherEndpoint,
            7 => Self::OtherVersion(version),
            _ => return None,
        })
    }
}

/// The connector's proposal of a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Offer {
    pub from: Address,
    pub greeting: u64,
    /// A [`bit`].
    pub transport: u8,
    /// Whether the first descriptor is the connector's pidfd. The rest belong to the terms.
    pub has_pidfd: bool,
    /// Which faster ways have failed, and why. Empty if none has.
    pub fallback: String,
    pub terms: Vec<u8>,
}

/// The frames after the challenge. Each carries a proof.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// A step in the search for two RDMA ports that reach each other, in either direction.
    Probe(Vec<u8>),
    Offer(Offer),
    Accept(Vec<u8>),
    /// Rejects the offered transport, and gives the reason.
    Decline(String),
    /// Another connection makes, or has made, the link.
    Crossed,
    /// The acceptor has cut the connector off, or knows no link for its data stream.
    Fenced,
    /// Asks to make this connection the data stream of a TCP link.
    Attach {
        from: EndpointId,
        binding: Binding,
    },
    /// Confirms an `Attach`. All later bytes belong to the data stream.
    Attached,
    /// Passes the descriptor of this key's memory to a neighbour.
    Share(KeyId),
    Farewell(Farewell),
}

impl Message {
    /// Encodes the frame, without its proof.
    pub fn encode(&self) -> Vec<u8> {
        let frame = |kind, parts: &[&[u8]]| frame(kind, parts, PROOF_BYTES);
        match self {
            Self::Offer(offer) => {
                let address = offer.from.to_bytes();
                let fallback = cut(&offer.fallback, MAX_FALLBACK_BYTES);
                let fixed = OfferBody {
                    greeting: offer.greeting.to_le(),
                    address_bytes: (address.len() as u16).to_le(),
                    transport: offer.transport,
                    has_pidfd: offer.has_pidfd.into(),
                    fallback_bytes: (fallback.len() as u16).to_le(),
                    reserved: [0; 2],
                };
                frame(OFFER, &[bytes_of(&fixed), &address, fallback, &offer.terms])
            }
            Self::Probe(body) => frame(PROBE, &[body]),
            Self::Accept(terms) => frame(ACCEPT, &[terms]),
            Self::Decline(why) => frame(DECLINE, &[cut(why, MAX_REASON_BYTES)]),
            Self::Crossed => frame(CROSSED, &[]),
            Self::Fenced => frame(FENCED, &[]),
            Self::Attach { from, binding } => frame(ATTACH, &[from, binding]),
            Self::Attached => frame(ATTACHED, &[]),
            Self::Share(id) => frame(SHARE, &[&id.0.to_le_bytes()]),
            Self::Farewell(Farewell::Departing) => frame(DEPARTING, &[]),
            Self::Farewell(Farewell::CutOff) => frame(CUT_OFF, &[]),
        }
    }

    /// Reads a body without its proof.
    pub fn decode(kind: u16, body: &[u8]) -> Option<Self> {
        let terms = |bytes: &[u8]| (bytes.len() <= MAX_TERMS_BYTES).then(|| bytes.to_vec());
        Some(match kind {
            OFFER => {
                let (fixed, rest) = take::<OfferBody>(body)?;
                let (from, rest) =
                    rest.split_at_checked(u16::from_le(fixed.address_bytes).into())?;
                let (fallback, rest) =
                    rest.split_at_checked(u16::from_le(fixed.fallback_bytes).into())?;
                Self::Offer(Offer {
                    from: Address::from_bytes(from).ok()?,
                    greeting: u64::from_le(fixed.greeting),
                    transport: fixed.transport,
                    has_pidfd: fixed.has_pidfd != 0,
                    fallback: printable(fallback),
                    terms: terms(rest)?,
                })
            }
            ACCEPT => Self::Accept(terms(body)?),
            DECLINE => Self::Decline(printable(body)),
            PROBE => Self::Probe(body.to_vec()),
            CROSSED => Self::Crossed,
            FENCED => Self::Fenced,
            ATTACH => {
                let [from, binding]: [[u8; 16]; 2] = exactly(body)?;
                Self::Attach { from, binding }
            }
            ATTACHED => Self::Attached,
            SHARE => Self::Share(KeyId(u64::from_le(exactly(body)?))),
            DEPARTING => Self::Farewell(Farewell::Departing),
            CUT_OFF => Self::Farewell(Farewell::CutOff),
            _ => return None,
        })
    }
}

fn cut(text: &str, most_bytes: usize) -> &[u8] {
    &text.as_bytes()[..text.len().min(most_bytes)]
}

/// A peer's words, made safe for a terminal.
fn printable(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).replace(char::is_control, " ")
}
