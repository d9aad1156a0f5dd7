//! Which addresses of two endpoints may reach each other, and in what order to try them.

use std::cmp::Reverse;
use std::fmt;
use std::net::UdpSocket;

use ipnet::IpNet;
use rustc_hash::FxHashMap;

use super::address::{FULL_MEMBER, PortAddress, floating_lid};
use super::network::{Network, ip_of};

/// The ports of one endpoint.
#[derive(Clone, Default)]
pub(super) struct Inventory {
    /// Best first.
    pub addresses: Vec<PortAddress>,
    /// The fastest port that cannot be used.
    pub lost: Option<LostPort>,
}

/// A port that is down, or cannot be opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct LostPort {
    /// 0 if the speed is not known.
    pub rate_gbps: u16,
    pub why: String,
}

/// An address of this endpoint, and one of the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pair {
    pub own: PortAddress,
    pub peer: PortAddress,
}

/// A pair that is worth a try.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ranking {
    pub pair: Pair,
    /// Lower is better, and pairs of one class are equally good. The own port's rank breaks ties,
    /// since it says which card is nearest.
    pub class: (usize, u8),
    /// Whether the pair crosses a router to join the two ends' exports, although a pair that is as
    /// fast lies within one subnet.
    pub is_detour: bool,
}

/// What lies between two addresses, likeliest to work first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "from {} to {}", self.own, self.peer)
    }
}

/// Whether the user has named other RoCE addresses of this host, and not this one.
pub(super) fn is_passed_over(address: &PortAddress, any_is_named: bool) -> bool {
    any_is_named && !address.is_named && address.network != Network::InfiniBand
}

fn all_pairs(own: &[PortAddress], peer: &[PortAddress]) -> impl Iterator<Item = Pair> {
    own.iter().flat_map(move |&own| peer.iter().map(move |&peer| Pair { own, peer }))
}

fn any_is_named(addresses: &[PortAddress]) -> bool {
    addresses.iter().any(|address| address.is_named)
}

/// The pairs that are worth a try, in the order in which to try them. Each list has its
/// owner's best address first.
pub(super) fn pairs(own: &[PortAddress], peer: &[PortAddress]) -> Vec<Ranking> {
    let named = [own, peer].map(any_is_named);
    let mut turns = FxHashMap::default();
    let with_order = |pair: Pair| {
        let distance = pair.distance();
        let quality = (
            u8::from(is_passed_over(&pair.own, named[0]))
                + u8::from(is_passed_over(&pair.peer, named[1])),
            pair.own.is_link_local() || pair.peer.is_link_local(),
            distance == Distance::NoRoute,
            Reverse(pair.rate_gbps()),
            pair.own.network == Network::RoceV1,
        );
        let lacks_exports = !(pair.own.holds_exports() && pair.peer.holds_exports());
        let grade = (quality, lacks_exports, distance);
        // Within a grade the own ports take turns, so that a dead one does not hold up the others.
        let turn = turns.entry((grade, pair.own.port_rank)).and_modify(|turn| *turn += 1);
        (grade, *turn.or_insert(0), pair)
    };
    let mut all =
        Vec::from_iter(all_pairs(own, peer).filter(|pair| pair.check().is_ok()).map(with_order));
    // The sort is stable, so each side's own order breaks ties.
    all.sort_by_key(|&(grade, turn, _)| (grade, turn));
    let ranking = |&(grade @ (quality, lacks_exports, distance), _, pair)| Ranking {
        pair,
        class: (all.partition_point(|other| other.0 < grade), pair.own.port_rank),
        is_detour: (lacks_exports, distance) == (false, Distance::Routed)
            && all.iter().any(|other| other.0 == (quality, true, Distance::SameSubnet)),
    };
    all.iter().map(ranking).collect()
}

/// Why [`pairs`] has found none.
pub(super) fn why_no_pair(own: &[PortAddress], peer: &[PortAddress]) -> String {
    // Two ports on one kind of network have the most telling reason.
    let closest = all_pairs(own, peer).min_by_key(|pair| pair.own.network != pair.peer.network);
    closest.and_then(|pair| pair.check().err()).unwrap_or("no port is up".into())
}

/// Why the `chosen` pair is slower than the two ends' cards allow, or is not the one that the user
/// has named. `failed` has the better pairs, each with the reason why it carried no packet.
pub(super) fn fallback(
    chosen: Pair,
    failed: impl Iterator<Item = (Pair, String)>,
    own: &Inventory,
    peer: &Inventory,
) -> Option<String> {
    let unfit = all_pairs(&own.addresses, &peer.addresses)
        .filter_map(|pair| Some((pair, pair.check().err()?)));
    let of_pair = |(pair, why): (Pair, String)| {
        let is_faster =
            pair.own.network == pair.peer.network && pair.rate_gbps() > chosen.rate_gbps();
        let is_named = is_passed_over(&chosen.own, pair.own.is_named)
            || is_passed_over(&chosen.peer, pair.peer.is_named);
        let what = if is_named { "a named interface" } else { "a faster port" };
        (is_faster || is_named).then(|| format!("{what} is of no use: {pair}, {why}"))
    };
    let of_end = |(end, used, other, name): (&Inventory, PortAddress, &Inventory, &str)| {
        let LostPort { rate_gbps, why } = end.lost.as_ref()?;
        let rates = other.addresses.iter().map(|address| address.rate_gbps);
        let other_gbps = rates.chain(other.lost.as_ref().map(|lost| lost.rate_gbps)).max()?;
        (*rate_gbps > used.rate_gbps && other_gbps > chosen.rate_gbps())
            .then(|| format!("a faster port is of no use: {why} (at the {name} end)"))
    };
    let ends = [(own, chosen.own, peer, "connecting"), (peer, chosen.peer, own, "accepting")];
    failed.chain(unfit).find_map(of_pair).or_else(|| ends.into_iter().find_map(of_end))
}
