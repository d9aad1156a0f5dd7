//! What a search and a responder tell each other. Numbers are little-endian.

use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of};

use crate::transport::verbs::address::{PortAddress, WireAddress};
use crate::transport::verbs::pairing::LostPort;
use crate::transport::verbs::qp_info::QpInfo;
use crate::types::Error;

/// The most addresses that an endpoint tells a peer. They fit one frame of the bootstrap socket.
pub(super) const MAX_ADDRESSES: usize = 32;
/// The most trials that run at once on one connection.
pub(super) const SLOTS: usize = 16;
/// The longest that one step of a trial waits. This covers a repeated neighbour lookup.
pub(super) const MAX_PATIENCE: Duration = Duration::from_secs(2);
const MAX_REASON_BYTES: usize = 400;

const ASK: u8 = 1;
const ADDRESSES: u8 = 2;
const TRY: u8 = 3;
const READY: u8 = 4;
const SILENT: u8 = 5;
const REFUSED: u8 = 6;
const BUSY: u8 = 7;
const LOST_PORT: u8 = 8;

/// The peer sent a probe message that is damaged or out of turn.
#[derive(Debug)]
pub(crate) struct BadProbe;

/// Why a trial has carried no packet.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    /// The neighbour was not found, or the packet got no answer. Only this is a fact about the path.
    Silent(String),
    /// One end could not run the trial, for lack of memory for example.
    Refused(String),
    /// One end runs as many trials as it may.
    Busy,
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Refused(error.to_string())
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Head {
    kind: u8,
    slot: u8,
    rate_gbps: u16,
    patience_ms: u32,
}
crate::assert_layout!(Head, 8, kind: 0, slot: 1, rate_gbps: 2, patience_ms: 4);

/// A `slot` names a trial. The connector may use it again once that trial has ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Message {
    /// Asks for the acceptor's addresses.
    Ask,
    /// Comes before the addresses, if the acceptor has such a port.
    LostPort(LostPort),
    Addresses(Vec<PortAddress>),
    /// Asks the acceptor to connect a queue pair at the address `from.to`.
    Try {
        slot: u8,
        patience: Duration,
        from: QpInfo,
    },
    /// The acceptor's queue pair is ready for the packet.
    Ready {
        slot: u8,
        from: QpInfo,
    },
    Failed {
        slot: u8,
        fault: Fault,
    },
}

impl Message {
    pub fn encode(&self) -> Vec<u8> {
        let mut head = Head::zeroed();
        let reason = |why: &str| why.bytes().take(MAX_REASON_BYTES).collect();
        let body;
        (head.kind, head.slot, body) = match self {
            Self::Ask => (ASK, 0, Vec::new()),
            Self::LostPort(LostPort { rate_gbps, why }) => {
                head.rate_gbps = rate_gbps.to_le();
                (LOST_PORT, 0, reason(why))
            }
            Self::Addresses(all) => {
                let all: Vec<_> = all.iter().map(|address| address.encode()).collect();
                (ADDRESSES, 0, bytemuck::cast_slice(&all).to_vec())
            }
            Self::Try { slot, patience, from } => {
                head.patience_ms = u32::try_from(patience.as_nanos().div_ceil(1_000_000))
                    .unwrap_or(u32::MAX)
                    .to_le();
                (TRY, *slot, from.to_terms().bytes)
            }
            Self::Ready { slot, from } => (READY, *slot, from.to_terms().bytes),
            Self::Failed { slot, fault: Fault::Silent(why) } => (SILENT, *slot, reason(why)),
            Self::Failed { slot, fault: Fault::Refused(why) } => (REFUSED, *slot, reason(why)),
            Self::Failed { slot, fault: Fault::Busy } => (BUSY, *slot, Vec::new()),
        };
        [bytes_of(&head), &body].concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (head, body) = bytes.split_at_checked(size_of::<Head>())?;
        let Head { kind, slot, rate_gbps, patience_ms } = bytemuck::pod_read_unaligned(head);
        let patience = Duration::from_millis(u32::from_le(patience_ms).into());
        let why = || String::from_utf8_lossy(body).replace(char::is_control, " ");
        Some(match kind {
            _ if usize::from(slot) >= SLOTS => return None,
            ASK => Self::Ask,
            ADDRESSES if body.len() <= MAX_ADDRESSES * size_of::<WireAddress>() => {
                let one =
                    |bytes| PortAddress::decode(bytemuck::try_pod_read_unaligned(bytes).ok()?);
                Self::Addresses(
                    body.chunks(size_of::<WireAddress>()).map(one).collect::<Option<_>>()?,
                )
            }
            TRY => Self::Try { slot, patience, from: QpInfo::decode(body)? },
            READY => Self::Ready { slot, from: QpInfo::decode(body)? },
            SILENT => Self::Failed { slot, fault: Fault::Silent(why()) },
            REFUSED => Self::Failed { slot, fault: Fault::Refused(why()) },
            BUSY => Self::Failed { slot, fault: Fault::Busy },
            LOST_PORT => {
                Self::LostPort(LostPort { rate_gbps: u16::from_le(rate_gbps), why: why() })
            }
            _ => return None,
        })
    }
}
