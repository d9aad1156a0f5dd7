//! The choice of ports for a link, what reaches the card, and the fall to TCP.

use std::time::Duration;

use tautline_driver::{Access, Atomic, Config, LinkInfo, Posted, Reach, Transport};
use tautline_verbs_tests::{Call, Card, Fabric, Gid, Model, Port};

use crate::rig::{config, open};
use crate::support::{Node, confine, contents, deliver, pattern, poll_all};

/// A host with one card for each port.
fn host<const N: usize>(fabric: &Fabric, ports: [Port; N]) -> [Card; N] {
    let (host, mut numbers) = (fabric.host(), 0..);
    host.enter();
    ports.map(|port| host.card(&format!("card{}", numbers.next().unwrap()), Model::full(), port))
}

fn roce(ip: &str, network: u32) -> Port {
    Port::ethernet(&[Gid::new(ip, network)])
}

fn infiniband(lid: u16, gids: &[&str], network: u32) -> Port {
    let gids = Vec::from_iter(gids.iter().map(|gid| Gid::new(gid, network)));
    Port { gids: Port::ethernet(&gids).gids, ..Port::infiniband(lid) }
}

/// Settings that choose between verbs and TCP. This thread can no longer make shared memory.
fn auto() -> Config {
    confine::refuse(&[libc::SYS_memfd_create]);
    let mut config = config();
    (config.transport, config.reach) = (None, Reach::Network);
    config.interfaces = vec!["127.0.0.1".into()];
    config
}

/// Links two nodes, and returns the link as each sees it.
fn link(a: &mut Node, b: &mut Node) -> [LinkInfo; 2] {
    deliver(a, b, 100);
    deliver(b, a, 100);
    let (to_b, to_a) = (a.peer(b), b.peer(a));
    [a.endpoint.link(to_b), b.endpoint.link(to_a)].map(|link| link.unwrap().clone())
}

/// Why two nodes cannot link.
fn refusal(a: &mut Node, b: &mut Node) -> String {
    let to_b = a.peer(b);
    a.endpoint.connect(to_b).unwrap();
    while !a.log.failed.contains_key(&to_b) {
        assert!(a.log.connected.is_empty());
        poll_all([a, b]);
    }
    a.failure(to_b).detail().into()
}

#[track_caller]
fn assert_falls_to_tcp(a: &mut Node, b: &mut Node, words: &str) {
    for (link, node) in link(a, b).iter().zip([a, b]) {
        assert_eq!(link.transport, Transport::Tcp);
        assert!(link.fallback.as_ref().unwrap().contains(words), "{link:?}");
        let is_told = |notice: &String| notice.contains("back to tcp") && notice.contains(words);
        assert!(node.log.notices.iter().any(is_told), "{:?}", node.log.notices);
    }
}

#[test]
fn a_neighbour_lookup_that_times_out_is_repeated_at_both_ends() {
    let fabric = Fabric::default();
    let [(a_card, mut a), (b_card, mut b)] =
        ["198.18.0.1", "198.18.0.2"].map(|ip| (host(&fabric, [roce(ip, 0)]), open(&auto())));
    [a_card, b_card].iter().for_each(|[card]| card.refuse(Call::MoveToRtr, libc::ETIMEDOUT, 3));
    assert!(link(&mut a, &mut b).iter().all(|link| link.transport == Transport::Verbs));
}

#[test]
fn a_lookup_is_repeated_for_the_link_itself_when_the_probe_is_remembered() {
    let fabric = Fabric::default();
    let ([a_card], mut a) = (host(&fabric, [roce("198.18.0.1", 0)]), open(&config()));
    let [b_card] = host(&fabric, [roce("198.18.0.2", 0)]);
    link(&mut a, &mut open(&config()));
    let probed = a_card.connections().len();
    [&a_card, &b_card].iter().for_each(|card| card.refuse(Call::MoveToRtr, libc::ETIMEDOUT, 2));
    link(&mut a, &mut open(&config()));
    assert_eq!((probed, a_card.connections().len()), (2, 3));
}

#[test]
fn a_link_gives_a_remembered_path_three_lookups_and_then_has_it_probed_again() {
    for is_at_connector in [false, true] {
        let fabric = Fabric::default();
        let ([a_card], mut a) = (host(&fabric, [roce("198.18.0.1", 0)]), open(&config()));
        let [b_card] = host(&fabric, [roce("198.18.0.2", 0)]);
        link(&mut a, &mut open(&config()));
        let card = if is_at_connector { &a_card } else { &b_card };
        card.refuse(Call::MoveToRtr, libc::ETIMEDOUT, 3);
        if is_at_connector {
            a.log.connected.clear();
            let why = refusal(&mut a, &mut open(&config()));
            assert!(why.contains("find a path from card0 port 1 to 198.18.0.2"), "{why}");
        }
        link(&mut a, &mut open(&config()));
        assert_eq!(a_card.connections().len(), 4, "two probes and two links");
    }
}

#[test]
fn a_probe_that_cannot_be_made_is_tried_again() {
    let fabric = Fabric::default();
    let [(a_card, mut a), (b_card, mut b)] =
        [1, 2].map(|lid| (host(&fabric, [Port::infiniband(lid)]), open(&config())));
    [a_card, b_card].iter().for_each(|[card]| card.refuse(Call::CreateQp, libc::ENOMEM, 1));
    assert!(link(&mut a, &mut b).iter().all(|link| link.fallback.is_none()));
}

#[test]
fn the_only_pair_that_works_is_found_among_64() {
    let fabric = Fabric::default();
    fabric.skip_timeouts();
    let [mut a, mut b] = [10, 20].map(|first| {
        let port = |n| Port { is_cut: n < 7, ..Port::infiniband(first + n as u16) };
        host::<8>(&fabric, std::array::from_fn(port));
        open(&config())
    });
    assert!(link(&mut a, &mut b).iter().all(|link| link.path.starts_with("card7")));
}

#[test]
fn a_long_lookup_holds_up_no_other_link_and_outlasts_the_handshake_timeout() {
    let fabric = Fabric::default();
    let mut config = config();
    config.connect_timeout = Duration::from_secs(60);
    config.handshake_timeout = Duration::from_millis(100);
    let (_, mut a) = (host(&fabric, [roce("198.18.0.1", 0)]), open(&config));
    let ([slow_card], mut slow) = (host(&fabric, [roce("198.18.0.2", 0)]), open(&config));
    let (_, mut other) = (host(&fabric, [roce("198.18.0.3", 0)]), open(&config));
    slow_card.refuse(Call::MoveToRtr, libc::ETIMEDOUT, u32::MAX);
    let to_slow = a.peer(&slow);
    let dialled = a.endpoint.now();
    a.endpoint.connect(to_slow).unwrap();
    while slow_card.counts().live_queue_pairs == 0 {
        poll_all([&mut a, &mut slow]);
    }
    let (began, made) = (a.endpoint.now(), slow_card.counts().registrations);
    link(&mut a, &mut other);
    while a.endpoint.now() - began < 2 * config.handshake_timeout {
        poll_all([&mut a, &mut slow]);
    }
    // Each trial registers a buffer, and lasts two seconds unless its handshake is started again.
    let trials = slow_card.counts().registrations - made;
    assert!(trials <= (a.endpoint.now() - dialled).as_secs() / 2, "{trials} more trials");
    slow_card.refuse(Call::MoveToRtr, libc::ETIMEDOUT, 0);
    link(&mut a, &mut slow);
}

#[test]
fn a_neighbour_that_is_never_found_moves_the_link_to_tcp() {
    let fabric = Fabric::default();
    let mut config = auto();
    config.connect_timeout = Duration::from_millis(200);
    let (_, mut a) = (host(&fabric, [roce("198.18.0.1", 0)]), open(&config));
    let (_, mut b) = (host(&fabric, [roce("198.18.0.2", 1)]), open(&config));
    assert_falls_to_tcp(&mut a, &mut b, "from 198.18.0.1 to 198.18.0.2, the kernel finds no path");
}

#[test]
fn ports_that_only_look_connected_move_the_link_to_tcp() {
    let fabric = Fabric::default();
    fabric.skip_timeouts();
    let (_, mut a) = (host(&fabric, [infiniband(1, &["fe80::1"], 0)]), open(&auto()));
    let (_, mut b) = (host(&fabric, [infiniband(2, &["fe80::2"], 1)]), open(&auto()));
    assert_falls_to_tcp(
        &mut a,
        &mut b,
        "from LID 1 to LID 2, a packet of 4096 bytes gets no answer",
    );
}

#[test]
fn a_card_that_cannot_be_opened_is_a_fall_whichever_end_has_it() {
    let fabric = Fabric::default();
    host(&fabric, [Port::infiniband(1)])[0].refuse(Call::Open, libc::EACCES, u32::MAX);
    let [mut broken, mut also_broken] = [(); 2].map(|()| open(&auto()));
    let (_, mut sound) = (host(&fabric, [Port::infiniband(2)]), open(&auto()));
    assert_falls_to_tcp(&mut broken, &mut sound, "card0: cannot open it");
    assert_falls_to_tcp(&mut sound, &mut also_broken, "card0: cannot open it");
}

#[test]
fn a_host_without_a_card_has_not_fallen_from_verbs() {
    // A card that the kernel lists and the stand-in does not would count as broken.
    if std::fs::read_dir("/sys/class/infiniband").is_ok_and(|mut cards| cards.next().is_some()) {
        return;
    }
    let fabric = Fabric::default();
    let (_, mut first, mut second) = (host(&fabric, []), open(&auto()), open(&auto()));
    let (_, mut with_card) = (host(&fabric, [Port::infiniband(1)]), open(&auto()));
    for link in [link(&mut first, &mut with_card), link(&mut with_card, &mut second)].concat() {
        assert!(!link.fallback.as_ref().unwrap().contains("verbs"), "{link:?}");
    }
}

#[test]
fn a_faster_pair_that_carries_nothing_gives_way_to_the_next_and_is_named() {
    let fabric = Fabric::default();
    fabric.skip_timeouts();
    let [mut a, mut b] = [1, 2].map(|lid| {
        let cut = Port { is_cut: true, ..Port::infiniband(lid) };
        let [fast, _] = host(&fabric, [cut, roce(&format!("198.18.0.{lid}"), 0)]);
        fast.write_sysfs("ports/1/rate", "400 Gb/sec (4X NDR)");
        open(&config())
    });
    for (link, node) in link(&mut a, &mut b).iter().zip([&a, &b]) {
        assert!(link.path.starts_with("card1 port 1, RoCE v2"), "{link:?}");
        assert!(link.fallback.as_ref().unwrap().contains("from LID 1 to LID 2"), "{link:?}");
        assert_eq!(node.log.notices.len(), 1);
    }
}

#[test]
fn a_faster_card_that_is_down_or_cannot_be_opened_is_named_whichever_end_has_it() {
    let fabric = Fabric::default();
    let mut lids = 1..;
    let mut node = |is_up, can_open, rates: [u16; 2]| {
        let ports =
            [is_up, true].map(|is_up| Port { is_up, ..Port::infiniband(lids.next().unwrap()) });
        let cards = host(&fabric, ports);
        for (card, rate) in cards.iter().zip(rates) {
            card.write_sysfs("ports/1/rate", &format!("{rate} Gb/sec"));
        }
        cards[0].refuse(Call::Open, libc::EACCES, if can_open { 0 } else { u32::MAX });
        open(&config())
    };
    let mut sound = node(true, true, [400, 100]);
    for link in link(&mut node(false, true, [400, 100]), &mut sound) {
        assert!(link.fallback.unwrap().contains("card0 port 1: it is down (at the connecting"));
    }
    for link in link(&mut sound, &mut node(true, false, [400, 100])) {
        assert!(link.fallback.unwrap().contains("card0: cannot open it"));
    }
    // A port without a cable may show 40 Gb/s, whatever it can do.
    for rates in [[100, 100], [40, 25]] {
        assert_eq!(link(&mut node(false, true, rates), &mut sound)[0].fallback, None);
    }
}

#[test]
fn a_named_vlan_that_carries_nothing_is_a_fallback() {
    let fabric = Fabric::default();
    let [mut a, mut b] = [1, 2].map(|n| {
        let gids = [Gid::new(&format!("198.18.0.{n}"), 0), Gid::new(&format!("198.18.5.{n}"), n)];
        host(&fabric, [Port::ethernet(&gids)]);
        let mut config = config();
        config.interfaces = vec!["198.18.5.0/24".into()];
        config.connect_timeout = Duration::from_secs(2);
        open(&config)
    });
    for link in link(&mut a, &mut b) {
        let why = link.fallback.unwrap();
        assert!(why.starts_with("a named interface is of no use: from 198.18.5.1"), "{why}");
    }
}

#[test]
fn a_fast_port_with_only_a_link_local_address_loses_to_a_usable_one() {
    let fabric = Fabric::default();
    let [mut a, mut b] = [1, 2].map(|n| {
        let ports = [roce(&format!("fe80::{n}"), 0), roce(&format!("198.18.0.{n}"), 0)];
        host(&fabric, ports)[0].write_sysfs("ports/1/rate", "400 Gb/sec (4X NDR)");
        open(&config())
    });
    for link in link(&mut a, &mut b) {
        assert!(link.path.starts_with("card1") && link.fallback.is_none(), "{link:?}");
    }
}

#[test]
fn the_interfaces_of_one_end_steer_both_to_a_vlans_gid() {
    let fabric = Fabric::default();
    let [mut a, mut b] = [(1, vec![]), (2, vec!["198.18.5.0/24".into()])].map(|(n, interfaces)| {
        let gids = [0, 5].map(|vlan| Gid::new(&format!("198.18.{vlan}.{n}"), vlan));
        host(&fabric, [Port::ethernet(&gids)]);
        let mut config = config();
        config.interfaces = interfaces;
        open(&config)
    });
    for link in link(&mut a, &mut b) {
        assert!(link.path.contains("GID 1 (198.18.5."), "{link:?}");
    }
}

#[test]
fn each_link_takes_its_own_port_and_reaches_exported_and_lent_memory() {
    const LEN: usize = 64 << 10;
    let fabric = Fabric::default();
    let cards = host(&fabric, [roce("198.18.0.1", 0), roce("198.18.1.1", 1)]);
    let mut owner = open(&config());
    let (bytes, memory) = (pattern(1, LEN), owner.span(&pattern(1, LEN)));
    let exported = owner.endpoint.export(memory.clone(), Access::ReadWrite).unwrap();
    assert_eq!(cards[1].counts().registrations, 0, "an unused port costs nothing");
    for rail in [0, 1] {
        let ([card], mut peer) =
            (host(&fabric, [roce(&format!("198.18.{rail}.2"), rail)]), open(&config()));
        let [here, there] = link(&mut peer, &mut owner);
        assert!(there.path.starts_with(&format!("card{rail}")), "{there:?}");
        assert_eq!([here.one_sided, here.atomics, here.fallback.is_none()], [rail == 0; 3]);
        let (to_owner, to_peer) = (peer.peer(&owner), owner.peer(&peer));
        let lent = owner.endpoint.lend(to_peer, memory.clone()).unwrap();
        deliver(&mut owner, &mut peer, 0);
        for (key, is_direct) in [(exported, rail == 0), (lent, true)] {
            let (into, reads) = (peer.span(&[0; LEN]), card.counts().reads);
            let posted = peer.post(|at, token| at.read(to_owner, &key, 0, &into, token));
            assert_ne!(posted.unwrap(), Posted::NoCredit);
            while !peer.log.in_flight.is_empty() {
                poll_all([&mut peer, &mut owner]);
            }
            assert!(contents(&into) == bytes && (card.counts().reads > reads) == is_direct);
        }
        if rail == 1 {
            assert!(peer.endpoint.atomic(to_owner, &exported, 0, Atomic::Add(1), 0).is_err());
        }
    }
}

#[test]
fn the_endpoints_of_a_host_spread_over_its_cards() {
    let fabric = Fabric::default();
    host(&fabric, [1, 2].map(Port::infiniband));
    let [mut a, mut b] = [(); 2].map(|()| open(&config()));
    let [here, there] = link(&mut a, &mut b);
    assert!(
        here.path.starts_with("card0") && there.path.starts_with("card1"),
        "{here:?} {there:?}"
    );
    assert!(here.atomics && there.atomics);
}

#[test]
fn the_second_port_of_a_card_is_used_too() {
    let fabric = Fabric::default();
    host(&fabric, [Port::infiniband(1)])[0].set_port(2, roce("198.18.0.1", 0));
    let mut a = open(&config());
    let (_, mut b) = (host(&fabric, [roce("198.18.0.2", 0)]), open(&config()));
    assert!(link(&mut a, &mut b)[0].path.starts_with("card0 port 2"));
}

#[test]
fn both_ends_use_the_partition_that_they_share() {
    let fabric = Fabric::default();
    let member = |lid, pkeys, partition_key| {
        let [card] = host(&fabric, [Port { pkeys, ..Port::infiniband(lid) }]);
        let mut config = config();
        config.verbs.partition_key = partition_key;
        (card, open(&config))
    };
    let (a_card, mut a) = member(1, [0x7fff, 0x8001, 0x8002, 0], None);
    let (b_card, mut b) = member(2, [0x7fff, 0x8003, 0, 0x0002], None);
    assert!(link(&mut a, &mut b)[0].path.contains("partition key 0x8002"));
    assert_eq!([a_card, b_card].map(|card| card.connections().pop().unwrap().pkey_index), [2, 3]);
    let (_, mut c) = member(3, [0x8001, 0x8004, 0, 0], Some(4));
    let why = refusal(&mut c, &mut a);
    assert!(why.contains("partition keys 0x8004 and 0x8001 do not match"), "{why}");
}

#[test]
fn settings_reach_the_card() {
    let (fabric, mut set) = (Fabric::default(), config());
    let verbs = &mut set.verbs;
    (verbs.traffic_class, verbs.service_level, verbs.mtu) = (104, 3, Some(512));
    (verbs.timeout, verbs.retries, verbs.queue_depth) = (Duration::from_secs(1), 4, 1000);
    let ([a_card], mut a) = (host(&fabric, [roce("198.18.0.1", 0)]), open(&set));
    let ([b_card], mut b) = (host(&fabric, [roce("198.18.0.2", 0)]), open(&config()));
    link(&mut a, &mut b);
    let [here, there] = [a_card, b_card].map(|card| card.connections().pop().unwrap());
    assert_eq!((here.traffic_class, here.service_level, here.max_reads), (104, 3, 16));
    assert_eq!((here.timeout, here.retries, here.send_depth), (18, 4, 1000));
    assert_eq!([here.mtu_bytes, there.mtu_bytes], [512; 2]);
}

#[test]
fn the_traffic_class_is_the_setting_or_the_ports_own_or_106() {
    let (rule, global) =
        ("dst_ip=192.0.2.1,tclass=8", "Global tclass=160\ndst_ip=192.0.2.1,tclass=8");
    for (setting, file, class) in
        [(None, "", 106), (None, rule, 106), (None, global, 160), (Some(0), global, 0)]
    {
        let fabric = Fabric::default();
        let [card] = host(&fabric, [roce("198.18.0.1", 0)]);
        card.write_sysfs("tc/1/traffic_class", file);
        let mut config = config();
        config.verbs.traffic_class = setting.unwrap_or(config.verbs.traffic_class);
        link(&mut open(&config), &mut open(&config));
        assert_eq!(
            Vec::from_iter(card.connections().iter().map(|it| it.traffic_class)),
            [class; 4]
        );
    }
}

#[test]
fn infiniband_subnets_are_crossed_through_the_router_or_refused() {
    let fabric = Fabric::default();
    let [mut a, mut b] = [(1, 0xa1), (2, 0xb2)].map(|(subnet, router_lid)| {
        let gids = [
            format!("fec0:0:0:{subnet}::{subnet}"),
            format!("fec0:0:{router_lid:x}:{subnet}::{subnet}"),
        ];
        host(&fabric, [Port { router_lid, ..infiniband(7, &[&gids[0], &gids[1]], 0) }]);
        open(&config())
    });
    link(&mut a, &mut b);
    let (_, mut unrouted) =
        (host(&fabric, [infiniband(7, &["fec0:0:0:3::3"], 0)]), open(&config()));
    let why = refusal(&mut unrouted, &mut a);
    assert!(why.contains("subnets fec0:0:0:3:: and fec0:0:0:1::") && why.contains("FLID"), "{why}");
}

#[test]
fn ordering_is_relaxed_unless_peers_may_write_or_the_setting_forbids_it() {
    for is_relaxed in [true, false] {
        let fabric = Fabric::default();
        let [card] = host(&fabric, [Port::infiniband(1)]);
        let mut config = config();
        config.verbs.relaxed_ordering &= is_relaxed;
        let mut node = open(&config);
        link(&mut node, &mut open(&config));
        let memory = node.span(&[0; 64]);
        let before = card.counts();
        assert_eq!(before.relaxed_registrations, if is_relaxed { before.registrations } else { 0 });
        assert!(node.endpoint.export(memory, Access::ReadWrite).unwrap().is_on_card());
        assert_eq!(card.counts().relaxed_registrations, before.relaxed_registrations);
    }
}
