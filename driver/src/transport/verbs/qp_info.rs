//! What two queue pairs tell each other in order to connect. Numbers are little-endian.

use bytemuck::{Pod, Zeroable};

use super::address::{PortAddress, WireAddress};
use super::credit_limit::CreditLimit;
use super::frame::MAX_FRAME_BYTES;
use super::port::Port;
use super::ranking::Ranked;
use crate::queue::queue_pair::Terms;
use crate::types::{Error, Result, Transport};

/// A queue pair's address, and what it can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct QpInfo {
    pub address: PortAddress,
    /// In an offer, the acceptor's address that the connector has chosen.
    pub to: Option<PortAddress>,
    pub atomics: bool,
    /// How many reads and atomic updates the queue pair serves at once.
    pub read_depth: u8,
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
    address: WireAddress,
    to: WireAddress,
    atomics: u8,
    read_depth: u8,
    reserved: [u8; 2],
    queue_pair: u32,
    first_packet: u32,
    mtu_bytes: u32,
    max_transfer_bytes: u32,
    data: u16,
    reserve: u16,
}
crate::assert_layout!(Wire, 80, address: 0, to: 28, atomics: 56, read_depth: 57, queue_pair: 60, first_packet: 64, mtu_bytes: 68, max_transfer_bytes: 72, data: 76, reserve: 78);

const MAX_READ_DEPTH: i32 = 16;
/// Queue pair and packet numbers have 24 bits.
const NUMBER_LIMIT: u32 = 1 << 24;

impl QpInfo {
    pub fn new(port: &Port, queue_pair: u32, credit_limit: CreditLimit) -> Self {
        Self {
            address: port.best_address(),
            to: None,
            atomics: port.device.has_atomics(),
            read_depth: port.device.limits.max_qp_rd_atom.clamp(1, MAX_READ_DEPTH) as u8,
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
            address: self.address.encode(),
            to: self.to.map_or(WireAddress::zeroed(), PortAddress::encode),
            atomics: self.atomics.into(),
            read_depth: self.read_depth,
            reserved: [0; 2],
            queue_pair: self.queue_pair.to_le(),
            first_packet: self.first_packet.to_le(),
            mtu_bytes: self.mtu_bytes.to_le(),
            max_transfer_bytes: self.max_transfer_bytes.to_le(),
            data: self.credit_limit.data.to_le(),
            reserve: self.credit_limit.reserve.to_le(),
        };
        Terms { bytes: bytemuck::bytes_of(&wire).into(), fds: Vec::new() }
    }

    pub fn from_terms(terms: &Terms) -> Result<Self> {
        let why = "the peer's terms are cut off or damaged";
        Self::decode(&terms.bytes).ok_or_else(|| Error::unavailable(Transport::Verbs, why))
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let wire: Wire = bytemuck::try_pod_read_unaligned(bytes).ok()?;
        Some(Self {
            address: PortAddress::decode(wire.address)?,
            to: PortAddress::decode(wire.to),
            atomics: wire.atomics != 0,
            read_depth: wire.read_depth,
            queue_pair: u32::from_le(wire.queue_pair),
            first_packet: u32::from_le(wire.first_packet),
            mtu_bytes: u32::from_le(wire.mtu_bytes),
            max_transfer_bytes: u32::from_le(wire.max_transfer_bytes),
            credit_limit: CreditLimit {
                data: u16::from_le(wire.data),
                reserve: u16::from_le(wire.reserve),
            },
        })
        .filter(Self::is_valid)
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
            atomics: self.atomics && own.atomics && self.address.holds_exports(),
            mtu_bytes: self.mtu_bytes.min(own.mtu_bytes),
            max_transfer_bytes: self.max_transfer_bytes.min(own.max_transfer_bytes),
            credit_limit: self.credit_limit.min(own.credit_limit),
            ..self
        }
    }
}
