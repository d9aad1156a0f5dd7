//! What a search and a responder tell each other. Numbers are little-endian.

use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};

use super::MAX_ADDRESSES;
use crate::transport::verbs::address::{PortAddress, WireAddress};
use crate::transport::verbs::pairing::MAX_PAIRS;
use crate::transport::verbs::qp_info::QpInfo;

const MAX_REASON_BYTES: usize = 400;

const ASK: u8 = 1;
const ADDRESSES: u8 = 2;
const TRY: u8 = 3;
const READY: u8 = 4;
const FAILED: u8 = 5;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    kind: u8,
    pair: u8,
    reserved: [u8; 2],
    patience_ms: u32,
}
crate::assert_layout!(Head, 8, kind: 0, pair: 1, patience_ms: 4);

/// `pair` numbers the tries of one search.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// Asks for the acceptor's addresses.
    Ask,
    Addresses(Vec<PortAddress>),
    /// Asks the acceptor to connect a queue pair at the address `from.to`.
    Try {
        pair: u8,
        patience: Duration,
        from: QpInfo,
    },
    /// The acceptor's queue pair is ready for the packet.
    Ready {
        pair: u8,
        from: QpInfo,
    },
    Failed {
        pair: u8,
        why: String,
    },
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let (kind, pair, patience, body) = match self {
            Self::Ask => (ASK, 0, Duration::ZERO, Vec::new()),
            Self::Addresses(all) => {
                let all: Vec<_> = all.iter().map(|address| address.encode()).collect();
                (ADDRESSES, 0, Duration::ZERO, bytemuck::cast_slice(&all).to_vec())
            }
            Self::Try { pair, patience, from } => (TRY, *pair, *patience, from.to_terms().bytes),
            Self::Ready { pair, from } => (READY, *pair, Duration::ZERO, from.to_terms().bytes),
            Self::Failed { pair, why } => {
                (FAILED, *pair, Duration::ZERO, why.bytes().take(MAX_REASON_BYTES).collect())
            }
        };
        let patience_ms = u32::try_from(patience.as_millis()).unwrap_or(u32::MAX).to_le();
        [bytes_of(&Head { kind, pair, reserved: [0; 2], patience_ms }), &body].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, body) = bytes.split_at_checked(size_of::<Head>())?;
        let Head { kind, pair, patience_ms, .. } = bytemuck::pod_read_unaligned(head);
        let patience = Duration::from_millis(u32::from_le(patience_ms).into());
        Some(match kind {
            _ if usize::from(pair) >= MAX_PAIRS => return None,
            ASK => Self::Ask,
            ADDRESSES if body.len() <= MAX_ADDRESSES * size_of::<WireAddress>() => {
                let one =
                    |bytes| PortAddress::decode(bytemuck::try_pod_read_unaligned(bytes).ok()?);
                Self::Addresses(
                    body.chunks(size_of::<WireAddress>()).map(one).collect::<Option<_>>()?,
                )
            }
            TRY => Self::Try { pair, patience, from: QpInfo::decode(body)? },
            READY => Self::Ready { pair, from: QpInfo::decode(body)? },
            FAILED => {
                let why = String::from_utf8_lossy(body).replace(char::is_control, " ");
                Self::Failed { pair, why }
            }
            _ => return None,
        })
    }
}
