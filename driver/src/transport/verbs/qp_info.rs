//! What two queue pairs tell each other in order to connect. Numbers are little-endian.

use bytemuck::{Pod, Zeroable};

use super::credit_limit::CreditLimit;
use super::frame::MAX_FRAME_BYTES;
use super::network::Network;
use super::port::Port;
use crate::queue::queue_pair::Terms;
use crate::types::{Error, Result, Transport};

/// A queue pair's address, and what it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QpInfo {
    pub network: Network,
    pub global: bool,
    pub atomics: bool,
    /// How many reads and atomic updates the queue pair serves at once.
    pub read_depth: u8,
    pub lid: u16,
    pub gid: [u8; 16],
    pub queue_pair: u32,
    pub first_packet: u32,
    pub mtu_bytes: u32,
    pub max_transfer_bytes: u32,
    pub credit_limit: CreditLimit,
}

/// A [`QpInfo`] as bytes.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Wire {
    network: u8,
    global: u8,
    atomics: u8,
    read_depth: u8,
    reserved: [u8; 2],
    lid: u16,
    queue_pair: u32,
    first_packet: u32,
    gid: [u8; 16],
    mtu_bytes: u32,
    max_transfer_bytes: u32,
    data: u16,
    reserve: u16,
}
crate::assert_layout!(Wire, 44, network: 0, global: 1, atomics: 2, read_depth: 3, lid: 6, queue_pair: 8, first_packet: 12, gid: 16, mtu_bytes: 32, max_transfer_bytes: 36, data: 40, reserve: 42);

const MAX_READ_DEPTH: i32 = 16;
/// Queue pair and packet numbers have 24 bits.
const NUMBER_LIMIT: u32 = 1 << 24;

impl QpInfo {
    pub fn new(port: &Port, queue_pair: u32, credit_limit: CreditLimit) -> Self {
        Self {
            network: port.network,
            global: port.global,
            atomics: port.device.has_atomics(),
            read_depth: port.device.limits.max_qp_rd_atom.clamp(1, MAX_READ_DEPTH) as u8,
            lid: port.lid,
            gid: port.gid,
            queue_pair,
            // Random, so that packets for an earlier holder of the number are out of sequence.
            first_packet: fastrand::u32(..NUMBER_LIMIT),
            mtu_bytes: port.mtu_bytes,
            max_transfer_bytes: port.max_transfer_bytes,
            credit_limit,
        }
    }

    pub fn to_terms(self) -> Terms {
        let wire = Wire {
            network: self.network as u8,
            global: self.global.into(),
            atomics: self.atomics.into(),
            read_depth: self.read_depth,
            reserved: [0; 2],
            lid: self.lid.to_le(),
            queue_pair: self.queue_pair.to_le(),
            first_packet: self.first_packet.to_le(),
            gid: self.gid,
            mtu_bytes: self.mtu_bytes.to_le(),
            max_transfer_bytes: self.max_transfer_bytes.to_le(),
            data: self.credit_limit.data.to_le(),
            reserve: self.credit_limit.reserve.to_le(),
        };
        Terms { bytes: bytemuck::bytes_of(&wire).into(), fds: Vec::new() }
    }

    /// Reads a peer's terms, and refuses one that is not on `network`.
    pub fn from_terms(terms: &Terms, network: Network) -> Result<Self> {
        let refuse = |why: String| Error::unavailable(Transport::Verbs, why);
        let info = Self::decode(&terms.bytes).filter(Self::is_valid);
        match info.ok_or_else(|| refuse("the peer's terms are cut off or damaged".into()))? {
            info if info.network == network => Ok(info),
            Self { network: theirs, .. } => Err(refuse(format!(
                "the peer is on {theirs} and this endpoint on {network}; set the device, port \
                 and GID index so that they match"
            ))),
        }
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let wire: Wire = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        let network = Network::ALL.into_iter().find(|&network| network as u8 == wire.network);
        Some(Self {
            network: network?,
            global: wire.global != 0,
            atomics: wire.atomics != 0,
            read_depth: wire.read_depth,
            lid: u16::from_le(wire.lid),
            gid: wire.gid,
            queue_pair: u32::from_le(wire.queue_pair),
            first_packet: u32::from_le(wire.first_packet),
            mtu_bytes: u32::from_le(wire.mtu_bytes),
            max_transfer_bytes: u32::from_le(wire.max_transfer_bytes),
            credit_limit: CreditLimit {
                data: u16::from_le(wire.data),
                reserve: u16::from_le(wire.reserve),
            },
        })
    }

    fn is_valid(&self) -> bool {
        self.queue_pair.max(self.first_packet) < NUMBER_LIMIT
            && self.read_depth > 0
            && self.mtu_bytes.is_power_of_two()
            && (256..=4096).contains(&self.mtu_bytes)
            && self.max_transfer_bytes as usize >= MAX_FRAME_BYTES
            && self.credit_limit.is_known()
    }

    /// The peer's information, cut down to what both ends can do.
    pub fn agreed_with(self, own: &Self) -> Self {
        Self {
            // The first half of an InfiniBand GID names the subnet, beyond which LIDs mean nothing.
            global: self.global || own.global || self.gid[..8] != own.gid[..8],
            atomics: self.atomics && own.atomics,
            mtu_bytes: self.mtu_bytes.min(own.mtu_bytes),
            max_transfer_bytes: self.max_transfer_bytes.min(own.max_transfer_bytes),
            credit_limit: self.credit_limit.min(own.credit_limit),
            ..self
        }
    }
}
