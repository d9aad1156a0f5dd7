//! One address of a port, as peers learn it. Numbers are little-endian.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

use bytemuck::{Pod, Zeroable};

use super::network::{Network, ip_of};

/// The bit of a partition key that marks a full member. The other bits name the partition.
pub(super) const FULL_MEMBER: u16 = 0x8000;
pub(super) const DEFAULT_PARTITION_KEY: u16 = 0xffff;
/// How an InfiniBand GID starts if a router may have put a floating LID into it.
const SITE_LOCAL: [u8; 4] = [0xfe, 0xc0, 0, 0];

/// A GID and a partition key of one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct PortAddress {
    /// The port's place among its endpoint's ports. The first one holds the exported memory.
    pub port_rank: u8,
    pub network: Network,
    /// Whether packets need a global route header even within one subnet.
    pub global: bool,
    /// Whether `Config::interfaces` names this address.
    pub is_named: bool,
    /// The length of the IP subnet's prefix, on RoCE.
    pub prefix_bits: u8,
    pub lid: u16,
    pub partition_key: u16,
    /// The port's speed, or 0 if software emulates it.
    pub rate_gbps: u16,
    pub gid: [u8; 16],
}

/// A [`PortAddress`] as bytes. All zeros stand for no address.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct WireAddress {
    port_rank: u8,
    network: u8,
    global: u8,
    is_named: u8,
    prefix_bits: u8,
    reserved: u8,
    lid: u16,
    partition_key: u16,
    rate_gbps: u16,
    gid: [u8; 16],
}
crate::assert_layout!(WireAddress, 28, port_rank: 0, network: 1, global: 2, is_named: 3, prefix_bits: 4, lid: 6, partition_key: 8, rate_gbps: 10, gid: 12);

impl PortAddress {
    pub fn encode(self) -> WireAddress {
        WireAddress {
            port_rank: self.port_rank,
            network: self.network as u8,
            global: self.global.into(),
            is_named: self.is_named.into(),
            prefix_bits: self.prefix_bits,
            reserved: 0,
            lid: self.lid.to_le(),
            partition_key: self.partition_key.to_le(),
            rate_gbps: self.rate_gbps.to_le(),
            gid: self.gid,
        }
    }

    pub fn decode(wire: WireAddress) -> Option<Self> {
        Some(Self {
            port_rank: wire.port_rank,
            network: Network::ALL.into_iter().find(|&network| network as u8 == wire.network)?,
            global: wire.global != 0,
            is_named: wire.is_named != 0,
            prefix_bits: wire.prefix_bits,
            lid: u16::from_le(wire.lid),
            partition_key: u16::from_le(wire.partition_key),
            rate_gbps: u16::from_le(wire.rate_gbps),
            gid: wire.gid,
        })
    }

    /// Whether the keys of the owner's exported memory are valid on this port.
    pub fn holds_exports(&self) -> bool {
        self.port_rank == 0
    }

    /// Whether this is a RoCE address that no router carries. Every interface has one, even if
    /// nobody has set it up for use.
    pub fn is_link_local(&self) -> bool {
        match ip_of(self.gid) {
            _ if self.network == Network::InfiniBand => false,
            IpAddr::V4(ip) => ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_unicast_link_local(),
        }
    }

    /// The GID without the bits that tell the ports of one subnet apart.
    pub fn subnet(&self) -> [u8; 16] {
        let address_bits: u32 = match self.network {
            Network::InfiniBand => return self.subnet_prefix().octets(),
            _ if ip_of(self.gid).is_ipv4() => 32,
            _ => 128,
        };
        let mask = u128::MAX.checked_shl(address_bits.saturating_sub(self.prefix_bits.into()));
        (u128::from_be_bytes(self.gid) & mask.unwrap_or(0)).to_be_bytes()
    }

    /// The prefix of the InfiniBand subnet, without any floating LID.
    pub fn subnet_prefix(&self) -> Ipv6Addr {
        let mut prefix = self.gid;
        prefix[8..].fill(0);
        if self.gid[..4] == SITE_LOCAL {
            prefix[4..6].fill(0);
        }
        prefix.into()
    }
}

/// The floating LID (FLID) in an InfiniBand GID, at which other subnets reach the port's router.
pub(super) fn floating_lid(gid: [u8; 16]) -> Option<u16> {
    Some(u16::from_be_bytes([gid[4], gid[5]])).filter(|&lid| lid != 0 && gid[..4] == SITE_LOCAL)
}

impl fmt::Display for PortAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.network {
            Network::InfiniBand => write!(f, "LID {}", self.lid),
            _ => ip_of(self.gid).fmt(f),
        }
    }
}
