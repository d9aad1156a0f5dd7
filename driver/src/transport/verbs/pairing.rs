//! Which addresses of two endpoints may reach each other, and in what order to try them.

use std::cmp::Reverse;
use std::net::UdpSocket;

use ipnet::IpNet;

use super::address::{FULL_MEMBER, PortAddress, floating_lid};
use super::network::{Network, ip_of};

/// The most pairs that are tried for one link.
pub(super) const MAX_PAIRS: usize = 16;

/// An address of this endpoint, and one of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    pub own: PortAddress,
    pub peer: PortAddress,
}

/// What lies between two addresses, likeliest to work first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    SameSubnet,
    Routed,
    /// The kernel has no route, but may still find the peer on the port's own link.
    NoRoute,
}

impl Pair {
    /// Says why no packet can pass, if the addresses alone show that.
    pub fn check(&self) -> Result<(), String> {
        let Self { own, peer } = self;
        let keys = (own.partition_key, peer.partition_key);
        if own.network != peer.network {
            Err(format!("one port is on {} and the other on {}", own.network, peer.network))
        } else if (keys.0 ^ keys.1) & !FULL_MEMBER != 0 || (keys.0 | keys.1) & FULL_MEMBER == 0 {
            Err(format!(
                "partition keys {:#06x} and {:#06x} do not match: they must name one partition, \
                 and one must be a full member",
                keys.0, keys.1
            ))
        } else if self.crosses_infiniband_subnets()
            && floating_lid(own.gid).and(floating_lid(peer.gid)).is_none()
        {
            Err(format!(
                "the ports are on InfiniBand subnets {} and {}, and routing between them needs a \
                 floating LID (FLID) in both GIDs",
                own.subnet_prefix(),
                peer.subnet_prefix()
            ))
        } else {
            Ok(())
        }
    }

    /// The LID to send to. The peer's own LID means nothing outside its subnet.
    pub fn destination_lid(&self) -> u16 {
        let router = floating_lid(self.peer.gid).filter(|_| self.crosses_infiniband_subnets());
        router.unwrap_or(self.peer.lid)
    }

    /// Whether packets carry a global route header.
    pub fn is_global(&self) -> bool {
        self.own.global || self.peer.global || self.crosses_infiniband_subnets()
    }

    pub fn rate_gbps(&self) -> u16 {
        self.own.rate_gbps.min(self.peer.rate_gbps)
    }

    fn crosses_infiniband_subnets(&self) -> bool {
        self.own.network == Network::InfiniBand
            && self.own.subnet_prefix() != self.peer.subnet_prefix()
    }

    fn distance(&self) -> Distance {
        let (own, peer) = (ip_of(self.own.gid), ip_of(self.peer.gid));
        let shares_subnet =
            IpNet::new(own, self.own.prefix_bits).is_ok_and(|it| it.contains(&peer));
        // Connecting a datagram socket looks up the route, and sends nothing.
        let lacks_route =
            || UdpSocket::bind((own, 0)).is_ok_and(|it| it.connect((peer, 1)).is_err());
        match self.own.network {
            Network::InfiniBand if self.crosses_infiniband_subnets() => Distance::Routed,
            Network::InfiniBand => Distance::SameSubnet,
            _ if shares_subnet => Distance::SameSubnet,
            Network::RoceV1 => Distance::NoRoute,
            _ if self.own.is_link_local() || self.peer.is_link_local() || lacks_route() => {
                Distance::NoRoute
            }
            _ => Distance::Routed,
        }
    }
}

/// Whether the user has named other RoCE addresses of this host, and not this one.
pub(super) fn is_passed_over(address: &PortAddress, any_is_named: bool) -> bool {
    any_is_named && !address.is_named && address.network != Network::InfiniBand
}

/// The pairs that are worth a try, best first, or why there is none. Each list has its owner's
/// best address first.
pub(super) fn pairs(own: &[PortAddress], peer: &[PortAddress]) -> Result<Vec<Pair>, String> {
    let all = own.iter().flat_map(|&own| peer.iter().map(move |&peer| Pair { own, peer }));
    let mut pairs: Vec<_> = all.clone().filter(|pair| pair.check().is_ok()).collect();
    if pairs.is_empty() {
        // Two ports on one kind of network have the most telling reason.
        let closest = all.min_by_key(|pair| pair.own.network != pair.peer.network);
        return Err(closest.and_then(|pair| pair.check().err()).unwrap_or("no port is up".into()));
    }
    let named = [own, peer].map(|list| list.iter().any(|address| address.is_named));
    // The sort is stable, so each side's own order breaks ties, and the connector's comes first.
    pairs.sort_by_cached_key(|pair| {
        let distance = pair.distance();
        (
            u8::from(is_passed_over(&pair.own, named[0]))
                + u8::from(is_passed_over(&pair.peer, named[1])),
            pair.own.is_link_local() || pair.peer.is_link_local(),
            distance == Distance::NoRoute,
            Reverse(pair.rate_gbps()),
            pair.own.network == Network::RoceV1,
            distance,
        )
    });
    pairs.truncate(MAX_PAIRS);
    Ok(pairs)
}
