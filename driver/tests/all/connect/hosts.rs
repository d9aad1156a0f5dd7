//! Links between hosts, with interfaces that lead nowhere and cables that get cut.

use std::net::IpAddr;

use tautline_driver::{Cause, Config, Lane, Reach, Transport};

use super::netns::{Netns, two_hosts};
use super::*;
use crate::support::Watchdog;

const SECOND: Duration = Duration::from_secs(1);

/// Three hosts. `there` has five addresses, and `here` can reach only 192.0.2.2. Of the others, one
/// drops all packets, one has no route, one belongs to a bystander too, and one is a container
/// bridge's that both hosts have.
fn hosts_with_bad_addresses() -> [Netns; 3] {
    let [here, there, bystander] = [(); 3].map(|()| Netns::new());
    here.add_veth(&there, "hole0", ["198.51.100.1/24", "198.51.100.2/24"]);
    there.drop_input("iifname hole0");
    there.add_veth(&bystander, "stub0", ["203.0.113.2/25", ""]);
    there.add_veth(&bystander, "twin0", ["203.0.113.130/25", ""]);
    here.add_veth(&bystander, "twin1", ["203.0.113.129/25", "203.0.113.130/25"]);
    here.add_veth(&there, "docker0", ["172.17.0.1/16", "172.17.0.1/16"]);
    here.add_veth(&there, "wire0", ["192.0.2.1/24", "192.0.2.2/24"]);
    [here, there, bystander]
}

fn published(node: &Node) -> Vec<String> {
    let blob = node.endpoint.address().to_bytes();
    let ips = blob[40..].as_chunks::<16>().0.iter();
    ips.map(|&ip| IpAddr::from(ip).to_canonical().to_string()).collect()
}

fn only(interfaces: &[&str]) -> impl FnOnce(&mut Config) {
    |config| config.interfaces = interfaces.iter().map(|&word| word.into()).collect()
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_one_interface_that_works_is_found() {
    let _watchdog = Watchdog::start();
    let [here, there, _bystander] = hosts_with_bad_addresses();
    // No attempt ever times out, so the dial succeeds only if it tries addresses in parallel.
    let mut a = here.node(|config| config.connect_timeout = Duration::MAX);
    let mut b = there.node(|_| {});
    assert_eq!(published(&b.node).len(), 5);
    assert_eq!(published(&b.node)[4], "172.17.0.1");
    a.reach(&mut b);
    b.reach(&mut a);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_error_lists_what_was_tried() {
    let _watchdog = Watchdog::start();
    let [here, there, bystander] = hosts_with_bad_addresses();
    let mut a = here.node(|config| config.connect_timeout = SECOND);
    let mut b = there.node(only(&["hole0", "stub0", "twin0", "docker0"]));
    let port = loopback(b.node.endpoint.address()).port();
    let mut twin = bystander.node(|config| config.port = port);
    let peer = a.dial(&b);
    while a.node.log.failed.is_empty() {
        a.inside(|node| node.wait_for(SHORT));
        b.inside(Node::poll);
        twin.inside(Node::poll);
    }
    let words = [
        &format!("198.51.100.2:{port}: no answer in 1s"),
        &format!("203.0.113.2:{port}: Network is unreachable"),
        &format!("203.0.113.130:{port}: another endpoint listens there"),
        &format!("172.17.0.1:{port}: this host has that address too"),
        "TAUTLINE_INTERFACES",
    ];
    assert_failure(&a.node.failure(peer), Cause::Unreachable, &words);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_override_limits_what_is_published_and_served() {
    let _watchdog = Watchdog::start();
    let [here, there, _bystander] = hosts_with_bad_addresses();
    for word in ["wire0", "192.0.2.2", "192.0.2.0/24"] {
        let mut b = there.node(only(&[word]));
        assert_eq!(published(&b.node), ["192.0.2.2"]);
        let served = b.inside(|node| listening(node.endpoint.address()));
        assert_eq!(served, [proc_format([127, 0, 0, 1]), proc_format([192, 0, 2, 2])]);
        here.node(|_| {}).reach(&mut b);
    }
    let _guard = there.enter();
    let opened = open("any", |config| {
        config.reach = Reach::Network;
        only(&["wire9"])(config);
    });
    let error = opened.err().unwrap().to_string();
    assert!(error.contains("wire9") && error.contains("wire0 192.0.2.2"), "{error}");
}

#[test]
#[ignore = "needs root and iproute2"]
fn ipv6_alone_will_do() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["2001:db8::1/64", "2001:db8::2/64"]);
    for interfaces in [&[][..], &["2001:db8::/32"]] {
        let (mut a, mut b) = (here.node(|_| {}), there.node(only(interfaces)));
        assert_eq!(published(&b.node), ["2001:db8::2"]);
        a.reach(&mut b);
        b.reach(&mut a);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_far_peer_that_is_gone_private_or_on_shm_alone_says_so() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut a = here.node(|_| {});
    let gone = there.node(|_| {}).node.endpoint.address().clone();
    let failure = a.inside(|node| {
        let peer = dial(node, &gone);
        node.failure(peer)
    });
    assert_failure(&failure, Cause::Vanished, &["192.0.2.2"]);
    let failure = a.fail_to_reach(&mut there.node(|config| config.reach = Reach::Host));
    assert_failure(&failure, Cause::Unreachable, &["publishes no address"]);
    let mut a = here.node(|config| config.transport = Some(Transport::Shm));
    let failure = a.fail_to_reach(&mut there.node(|_| {}));
    assert_failure(&failure, Cause::Unreachable, &["shm: the peer is on another host"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn one_wait_serves_a_neighbour_on_shm_and_another_host_on_tcp() {
    const ROUNDS: u64 = 50;
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut hub = here.node(|config| config.spin = Duration::ZERO);
    let mut near = here.node(|_| {});
    let mut far = there.node(|config| config.transport = Some(Transport::Tcp));
    let peers = [hub.dial(&near), hub.dial(&far)];
    let address = &hub.node.endpoint.address().clone();
    std::thread::scope(|scope| {
        for spoke in [&mut near, &mut far] {
            let echo = move |node: &mut Node| {
                let hub = node.endpoint.add_peer(address).unwrap();
                for round in 1..=ROUNDS {
                    node.receive(hub, round);
                    node.send(hub, 1000);
                }
                node.flush();
            };
            scope.spawn(move || spoke.inside(echo));
        }
        hub.inside(|node| {
            for (round, peer) in (1..=ROUNDS).flat_map(|round| peers.map(|peer| (round, peer))) {
                node.send(peer, 1000);
                node.receive(peer, round);
            }
        });
    });
    let transports = peers.map(|peer| hub.node.endpoint.link(peer).unwrap().transport);
    assert_eq!(transports, SHM_AND_TCP);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_lost_host_is_noticed_and_a_stopped_peer_is_not() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let timeout = Config::default().host_timeout;
    let on_tcp = |config: &mut Config| config.transport = Some(Transport::Tcp);
    let mut a = here.node(on_tcp);
    let [mut dialed, mut dialing, never_called] = [(); 3].map(|()| there.node(on_tcp));
    dialing.reach(&mut a);
    let peers = [a.reach(&mut dialed), a.reach(&mut dialing), a.dial(&never_called)];

    // A peer that makes no call looks like a stopped process.
    a.inside(|node| {
        let max = node.endpoint.link(peers[0]).unwrap().max_payload_bytes;
        while node.try_send(peers[0], Lane::Data, max) || node.wait_for(SHORT) {}
        serve(node, timeout * 2 + SECOND);
    });
    assert!(a.node.log.failed.is_empty(), "{:?}", a.node.log.failed);

    there.drop_input("iifname wire0");
    here.drop_input("iifname wire0");
    // The kernel's timers decide, so a slow test can only see more failures, never fewer.
    a.inside(|node| serve(node, timeout));
    for peer in peers {
        let error = a.node.endpoint.connect(peer).unwrap_err();
        assert_failure(error.failure().unwrap(), Cause::Unreachable, &["stopped answering"]);
    }
    let to_a = dialed.node.peer(&a.node);
    assert_eq!(dialed.node.failure(to_a).cause(), Cause::Unreachable);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_one_way_cut_is_a_crash_for_neither_side() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut a = here.node(|config| config.host_timeout = Duration::MAX);
    let mut b = there.node(|config| config.host_timeout = 2 * SECOND);
    // A kernel with unacknowledged bytes drops a connection without a reset. The connector has
    // none, so `b` connects.
    let (to_a, to_b) = (b.reach(&mut a), a.reach(&mut b));
    there.drop_input("iifname wire0");
    // The kernel of `b` resets the lifeline while `b` makes no call, so no farewell comes first.
    assert_eq!(a.node.failure(to_b).cause(), Cause::Unreachable);
    assert_eq!(b.node.failure(to_a).cause(), Cause::Unreachable);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_eviction_whose_farewell_is_overtaken_is_no_crash() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let on_tcp = |config: &mut Config| config.transport = Some(Transport::Tcp);
    let (mut a, mut b) = (here.node(on_tcp), there.node(on_tcp));
    let (to_b, to_a) = (a.reach(&mut b), b.reach(&mut a));
    // This drops the farewell, which has a payload, but not the data stream's FIN.
    there.drop_input("iifname wire0 ip length > 80");
    a.inside(|node| node.endpoint.fence(to_b, Failure::new(Cause::Evicted, "a test")));
    assert_eq!(b.inside(|node| node.failure(to_a)).cause(), Cause::Unreachable);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_backlog_is_no_death() {
    let _watchdog = Watchdog::start();
    let netns = Netns::new();
    let _guard = netns.enter();
    std::fs::write("/proc/sys/net/core/somaxconn", "1").unwrap();
    let mut busy = node(|_| {});
    let mut callers = [(); 6].map(|()| node(|config| config.connect_timeout = SHORT));
    for caller in &mut callers {
        dial(caller, busy.endpoint.address());
        serve(caller, 3 * SHORT);
    }
    for caller in callers.iter_mut().rev() {
        exchange(caller, &mut busy);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn neighbours_need_no_network_at_all() {
    let _watchdog = Watchdog::start();
    let netns = Netns::new();
    netns.run("ip link set lo down");
    netns.run("ip address flush dev lo");
    netns.node(|config| config.reach = Reach::Host).reach(&mut netns.node(|_| {}));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_tcp_backlog_only_delays_a_data_stream() {
    let _watchdog = Watchdog::start();
    let netns = Netns::new();
    let _guard = netns.enter();
    std::fs::write("/proc/sys/net/core/somaxconn", "1").unwrap();
    let mut busy = node_on(Transport::Tcp);
    let mut caller = node(|config| config.connect_timeout = SHORT);
    let (to_busy, to_caller) = (dial(&mut caller, busy.endpoint.address()), busy.peer(&caller));
    while !busy.log.connected.contains(&to_caller) {
        caller.wait_for(SHORT);
        busy.wait_for(SHORT);
    }
    let listener = loopback(busy.endpoint.address());
    let _crowd = [(); 2].map(|()| std::net::TcpStream::connect(listener).unwrap());
    serve(&mut caller, 5 * SHORT);
    assert!(caller.log.connected.contains(&to_busy) && caller.log.failed.is_empty());
    exchange(&mut caller, &mut busy);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_loopback_with_only_ipv6_carries_tcp() {
    let _watchdog = Watchdog::start();
    let (here, _there) = two_hosts(["2001:db8::1/64", "2001:db8::2/64"]);
    here.run("ip -4 address flush dev lo");
    for (reach, interfaces) in
        [(Reach::Host, &[][..]), (Reach::Network, &[]), (Reach::Network, &["wire0"])]
    {
        let [mut a, mut b] = [(); 2].map(|()| {
            here.node(|config| {
                (config.transport, config.reach) = (Some(Transport::Tcp), reach);
                only(interfaces)(config);
            })
        });
        a.reach(&mut b);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_host_with_the_same_number_is_still_reached_over_the_network() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let (mut a, mut b) = (here.node(|_| {}), there.node(|_| {}));
    // As in two clones of a running virtual machine.
    let mut blob = b.node.endpoint.address().to_bytes();
    blob[8..16].copy_from_slice(&a.node.endpoint.address().host().to_le_bytes());
    a.inside(|node| dial(node, &Address::from_bytes(&blob).unwrap()));
    a.reach(&mut b);
}
