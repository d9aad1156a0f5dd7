//! The kinds of RDMA network.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};

/// The protocol of a port. Only ports with the same protocol can be linked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Network {
    RoceV1 = 1,
    RoceV2Ipv6,
    RoceV2Ipv4,
    InfiniBand,
}

impl Network {
    pub const ALL: [Self; 4] = [Self::RoceV1, Self::RoceV2Ipv6, Self::RoceV2Ipv4, Self::InfiniBand];
}

impl fmt::Display for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RoceV1 => "RoCE v1",
            Self::RoceV2Ipv6 => "RoCE v2 over IPv6",
            Self::RoceV2Ipv4 => "RoCE v2 over IPv4",
            Self::InfiniBand => "InfiniBand",
        })
    }
}

pub(super) fn ip_of(gid: [u8; 16]) -> IpAddr {
    Ipv6Addr::from(gid).to_canonical()
}

/// The network of a GID whose type sysfs gives as `kind`.
pub(super) fn roce(kind: &str, gid: [u8; 16]) -> Network {
    match ip_of(gid) {
        _ if !kind.contains("v2") => Network::RoceV1,
        IpAddr::V4(_) => Network::RoceV2Ipv4,
        IpAddr::V6(_) => Network::RoceV2Ipv6,
    }
}
