//! The addresses that a port offers, and the order in which pairs of them are tried.

use std::net::Ipv6Addr;

use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::address_table::{best_partition_keys, gid_order};
use crate::transport::verbs::network::{Network, ip_of, roce};
use crate::transport::verbs::pairing::{Inventory, LostPort, Pair, fallback, pairs, why_no_pair};

pub fn infiniband(gid: &str) -> PortAddress {
    PortAddress {
        port_rank: 0,
        network: Network::InfiniBand,
        global: false,
        is_named: false,
        prefix_bits: 0,
        lid: 12,
        partition_key: 0xffff,
        rate_gbps: 200,
        gid: gid.parse::<Ipv6Addr>().unwrap().octets(),
    }
}

pub fn roce_v2(ip: &str, rate_gbps: u16) -> PortAddress {
    let (gid, prefix_bits) =
        if ip.contains('.') { (format!("::ffff:{ip}"), 24) } else { (ip.into(), 64) };
    let address = infiniband(&gid);
    PortAddress {
        network: roce("v2", address.gid),
        global: true,
        prefix_bits,
        rate_gbps,
        ..address
    }
}

/// The addresses of an endpoint that has one port for each.
pub fn ranked(addresses: impl IntoIterator<Item = PortAddress>) -> Vec<PortAddress> {
    (0..).zip(addresses).map(|(port_rank, address)| PortAddress { port_rank, ..address }).collect()
}

fn order(own: &[PortAddress], peer: &[PortAddress]) -> Vec<String> {
    pairs(own, peer).iter().map(|it| format!("{} {}", it.pair.own, it.pair.peer)).collect()
}

#[test]
fn a_named_gid_comes_first_and_then_those_that_routers_carry() {
    let v1 = PortAddress { network: Network::RoceV1, ..roce_v2("192.0.2.9", 100) };
    let rest = ["fe80::1", "169.254.0.1", "2001:db8::1", "192.0.2.1", "2001:db8:5::1"];
    let mut table = [&[v1][..], &rest.map(|ip| roce_v2(ip, 100))].concat();
    let worst_first = table.clone();
    let named = table[5];
    table.sort_by_key(|address| gid_order(address, (*address == named).then_some(0)));
    table.reverse();
    assert_eq!(table, worst_first, "{:?}", Vec::from_iter(table.iter().map(|it| ip_of(it.gid))));
}

#[test]
fn full_memberships_come_first_and_a_setting_picks_the_partition() {
    let table = || (0..).zip([0x7fff, 0, 0x8000, 0x0002, 0x8001]);
    assert_eq!(best_partition_keys(table(), None), [(4, 0x8001), (0, 0x7fff), (3, 0x0002)]);
    assert_eq!(best_partition_keys(table(), Some(0x8002)), [(3, 0x0002)]);
    assert_eq!(best_partition_keys(table(), Some(3)), []);
}

#[test]
fn both_ends_need_one_partition_and_one_full_member() {
    let member = |partition_key| PortAddress { partition_key, ..infiniband("fe80::1") };
    let shared = pairs(&[0x8001, 0x8002].map(member), &[0x8003, 0x0002].map(member));
    assert_eq!(
        Vec::from_iter(shared.iter().map(|it| it.pair)),
        [Pair { own: member(0x8002), peer: member(0x0002) }]
    );
    for (own, peer) in [(0x8001, 0x8002), (0x7fff, 0x7fff)] {
        let why = why_no_pair(&[member(own)], &[roce_v2("192.0.2.1", 100), member(peer)]);
        assert!(why.contains(&format!("partition keys {own:#06x} and {peer:#06x}")), "{why}");
    }
}

#[test]
fn infiniband_subnets_are_crossed_through_the_floating_lid_or_not_at_all() {
    let pair = |own, peer| Pair { own: infiniband(own), peer: infiniband(peer) };
    let route = |pair: Pair| pair.check().map(|()| (pair.destination_lid(), pair.is_global()));
    assert_eq!(route(pair("fe80::1", "fe80::2")), Ok((12, false)));
    assert_eq!(route(pair("fec0:0:a1:1::1", "fec0:0:a2:1::2")), Ok((12, false)));
    assert_eq!(route(pair("fec0:0:a1:1::1", "fec0:0:b2:2::2")), Ok((0xb2, true)));
    for (own, peer) in [("fec0:0:0:1::1", "fec0:0:b2:2::2"), ("fec0:0:a1:1::1", "fe80:0:b2:2::2")] {
        assert!(route(pair(own, peer)).unwrap_err().contains("floating LID"));
    }
}

#[test]
fn ports_on_different_networks_make_no_pair() {
    let (own, peer) = ([infiniband("fe80::1")], [roce_v2("192.0.2.1", 100)]);
    assert!(pairs(&own, &peer).is_empty());
    let why = why_no_pair(&own, &peer);
    assert_eq!(why, "one port is on InfiniBand and the other on RoCE v2 over IPv4");
}

#[test]
fn pairs_are_tried_by_speed_and_then_by_subnet_and_link_local_ones_last() {
    let own = [roce_v2("fe80::1", 800), roce_v2("198.18.0.1", 400), roce_v2("198.18.9.1", 25)];
    let peer = [
        roce_v2("fe80::2", 800),
        roce_v2("198.18.9.2", 25),
        roce_v2("198.18.1.2", 400),
        roce_v2("198.18.0.2", 400),
    ];
    let order = order(&own, &peer);
    assert_eq!(
        order[..3],
        ["198.18.0.1 198.18.0.2", "198.18.0.1 198.18.1.2", "198.18.9.1 198.18.9.2"]
    );
    assert_eq!(order[6..], ["fe80::1 fe80::2"]);
}

#[test]
fn an_address_that_either_end_has_named_is_tried_first() {
    let own = [roce_v2("198.18.0.1", 400), roce_v2("198.18.5.1", 100)];
    let peer =
        [roce_v2("198.18.0.2", 400), PortAddress { is_named: true, ..roce_v2("198.18.5.2", 100) }];
    assert_eq!(order(&own, &peer)[0], "198.18.5.1 198.18.5.2");
    assert_eq!(order(&peer, &own)[0], "198.18.5.2 198.18.5.1");
}

#[test]
fn the_own_ports_take_turns_and_no_pair_is_left_out() {
    let host = |first: u16| {
        ranked((first..first + 8).map(|lid| PortAddress { lid, ..infiniband("fe80::1") }))
    };
    let order = order(&host(10), &host(20));
    assert_eq!((order.len(), &*order[0]), (64, "LID 10 LID 20"));
    assert!(
        order[1..9].iter().zip(10..).all(|(pair, lid)| pair.starts_with(&format!("LID {lid}")))
    );
}

#[test]
fn the_ports_that_hold_exports_come_before_those_of_one_subnet_but_not_before_faster_ones() {
    let own = ranked([roce_v2("198.18.0.1", 400), roce_v2("198.18.1.1", 400)]);
    let peer = |rate| ranked([roce_v2("198.18.1.2", rate), roce_v2("198.18.0.2", 400)]);
    assert_eq!(order(&own, &peer(400))[..2], ["198.18.0.1 198.18.1.2", "198.18.0.1 198.18.0.2"]);
    assert!(pairs(&own, &peer(400))[0].is_detour);
    assert_eq!(order(&own, &peer(100))[0], "198.18.0.1 198.18.0.2");
}

/// Why the best fit pair of two endpoints is a fallback, if each has lost a port of that speed.
fn fallback_of(own: &[PortAddress], peer: &[PortAddress], lost_gbps: [u16; 2]) -> Option<String> {
    let inventory = |addresses: &[_], rate_gbps| Inventory {
        addresses: addresses.into(),
        lost: Some(LostPort { rate_gbps, why: "it is down".into() }),
    };
    let ends = (inventory(own, lost_gbps[0]), inventory(peer, lost_gbps[1]));
    fallback(pairs(own, peer)[0].pair, std::iter::empty(), &ends.0, &ends.1)
}

#[test]
fn a_faster_pair_in_another_partition_or_subnet_is_a_fallback() {
    let beside_roce = |address| ranked([address, roce_v2("198.18.0.1", 25)]);
    let own = beside_roce(infiniband("fe80::1"));
    let stranger = PortAddress { partition_key: 0x8001, ..infiniband("fe80::2") };
    for (peer, words) in [(stranger, "partition keys"), (infiniband("fec0::2"), "floating LID")] {
        let why = fallback_of(&own, &beside_roce(peer), [0, 0]).unwrap();
        assert!(why.starts_with("a faster port") && why.contains(words), "{why}");
    }
    assert_eq!(fallback_of(&own, &beside_roce(roce_v2("2001:db8::1", 400)), [0, 0]), None);
}

#[test]
fn a_lost_port_is_a_fallback_only_if_the_link_could_have_been_faster() {
    let (slow, fast) = ([roce_v2("198.18.0.1", 100)], [roce_v2("198.18.0.2", 400)]);
    let why = fallback_of(&fast, &slow, [0, 400]).unwrap();
    assert_eq!(why, "a faster port is of no use: it is down (at the accepting end)");
    assert!(fallback_of(&slow, &slow, [400, 400]).is_some());
    assert_eq!(fallback_of(&slow, &slow, [400, 0]), None);
    assert_eq!(fallback_of(&slow, &fast, [100, 400]), None);
}
