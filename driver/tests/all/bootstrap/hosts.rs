//! Links between hosts, with interfaces that lead nowhere and cables that get cut.

use std::net::IpAddr;

use tautline_driver::{Cause, Config, Lane, Reach, Transport};

use super::site::Site;
use super::*;
use crate::support::Watchdog;

const SECOND: Duration = Duration::from_secs(1);

fn cabled(addresses: [&str; 2]) -> (Site, Site) {
    let (here, there) = (Site::new(), Site::new());
    here.cable(&there, "wire0", addresses);
    (here, there)
}

/// `there` has five addresses, of which only 192.0.2.2 can be reached from `here`. Before it come
/// a black hole, one with no route and a bystander's; a container bridge has the same on both.
fn maze() -> [Site; 3] {
    let [here, there, bystander] = [(); 3].map(|()| Site::new());
    here.cable(&there, "hole0", ["198.51.100.1/24", "198.51.100.2/24"]);
    there.drop_input("iifname hole0");
    there.cable(&bystander, "stub0", ["203.0.113.2/25", ""]);
    there.cable(&bystander, "twin0", ["203.0.113.130/25", ""]);
    here.cable(&bystander, "twin1", ["203.0.113.129/25", "203.0.113.130/25"]);
    here.cable(&there, "docker0", ["172.17.0.1/16", "172.17.0.1/16"]);
    here.cable(&there, "wire0", ["192.0.2.1/24", "192.0.2.2/24"]);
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
    let [here, there, _bystander] = maze();
    // No address is ever given up on, so only trying them side by side can succeed.
    let mut a = here.resident(|config| config.connect_timeout = Duration::MAX);
    let mut b = there.resident(|_| {});
    assert_eq!(published(&b.node).len(), 5);
    assert_eq!(published(&b.node)[4], "172.17.0.1");
    a.reach(&mut b);
    b.reach(&mut a);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn the_error_lists_what_was_tried() {
    let _watchdog = Watchdog::start();
    let [here, there, bystander] = maze();
    let mut a = here.resident(|config| config.connect_timeout = SECOND);
    let mut b = there.resident(only(&["hole0", "stub0", "twin0", "docker0"]));
    let port = loopback(b.node.endpoint.address()).port();
    let mut twin = bystander.resident(|config| config.port = port);
    let peer = a.dial(&b);
    while a.node.log.failed.is_empty() {
        a.at_home(|node| node.wait_for(BRIEF));
        b.at_home(Node::poll);
        twin.at_home(Node::poll);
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
    let [here, there, _bystander] = maze();
    for word in ["wire0", "192.0.2.2", "192.0.2.0/24"] {
        let mut b = there.resident(only(&[word]));
        assert_eq!(published(&b.node), ["192.0.2.2"]);
        let served = b.at_home(|node| listening(node.endpoint.address()));
        assert_eq!(served, [spelled([127, 0, 0, 1]), spelled([192, 0, 2, 2])]);
        here.resident(|_| {}).reach(&mut b);
    }
    let _visit = there.visit();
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
    let (here, there) = cabled(["2001:db8::1/64", "2001:db8::2/64"]);
    for interfaces in [&[][..], &["2001:db8::/32"]] {
        let (mut a, mut b) = (here.resident(|_| {}), there.resident(only(interfaces)));
        assert_eq!(published(&b.node), ["2001:db8::2"]);
        a.reach(&mut b);
        b.reach(&mut a);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_far_peer_that_is_gone_private_or_on_shm_alone_says_so() {
    let _watchdog = Watchdog::start();
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut a = here.resident(|_| {});
    let gone = there.resident(|_| {}).node.endpoint.address().clone();
    let failure = a.at_home(|node| {
        let peer = dial(node, &gone);
        node.failure(peer)
    });
    assert_failure(&failure, Cause::Vanished, &["192.0.2.2"]);
    let failure = a.fail_to_reach(&mut there.resident(|config| config.reach = Reach::Host));
    assert_failure(&failure, Cause::Unreachable, &["publishes no address"]);
    let mut a = here.resident(|config| config.transport = Some(Transport::Shm));
    let failure = a.fail_to_reach(&mut there.resident(|_| {}));
    assert_failure(&failure, Cause::Unreachable, &["shm: the peer is on another host"]);
}

#[test]
#[ignore = "needs root and iproute2"]
fn one_wait_serves_a_neighbour_on_shm_and_another_host_on_tcp() {
    const ROUNDS: u64 = 50;
    let _watchdog = Watchdog::start();
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut hub = here.resident(|config| config.spin = Duration::ZERO);
    let mut near = here.resident(|_| {});
    let mut far = there.resident(|config| config.transport = Some(Transport::Tcp));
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
            scope.spawn(move || spoke.at_home(echo));
        }
        hub.at_home(|node| {
            for (round, peer) in (1..=ROUNDS).flat_map(|round| peers.map(|peer| (round, peer))) {
                node.send(peer, 1000);
                node.receive(peer, round);
            }
        });
    });
    let transports = peers.map(|peer| hub.node.endpoint.link(peer).unwrap().transport);
    assert_eq!(transports, BOTH);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn a_lost_host_is_noticed_and_a_stopped_peer_is_not() {
    let _watchdog = Watchdog::start();
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let timeout = Config::default().host_timeout;
    let on_tcp = |config: &mut Config| config.transport = Some(Transport::Tcp);
    let mut a = here.resident(on_tcp);
    let [mut dialed, mut dialing, never_called] = [(); 3].map(|()| there.resident(on_tcp));
    dialing.reach(&mut a);
    let peers = [a.reach(&mut dialed), a.reach(&mut dialing), a.dial(&never_called)];

    // To the network, a peer that makes no call is one that is stopped.
    a.at_home(|node| {
        let max = node.endpoint.link(peers[0]).unwrap().max_payload_bytes;
        while node.offer(peers[0], Lane::Data, max) || node.wait_for(BRIEF) {}
        serve(node, timeout * 2 + SECOND);
    });
    assert!(a.node.log.failed.is_empty(), "{:?}", a.node.log.failed);

    there.drop_input("iifname wire0");
    here.drop_input("iifname wire0");
    // The kernel's timers decide, so a slow test can only see more failures, never fewer.
    a.at_home(|node| serve(node, timeout));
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
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let mut a = here.resident(|config| config.host_timeout = Duration::MAX);
    let mut b = there.resident(|config| config.host_timeout = 2 * SECOND);
    // A kernel gives up without a reset while it has bytes unacknowledged. A connector has none.
    let (to_a, to_b) = (b.reach(&mut a), a.reach(&mut b));
    there.drop_input("iifname wire0");
    // Its kernel resets the lifeline while `b` makes no call, so no farewell explains that.
    assert_eq!(a.node.failure(to_b).cause(), Cause::Unreachable);
    assert_eq!(b.node.failure(to_a).cause(), Cause::Unreachable);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn an_eviction_whose_farewell_is_overtaken_is_no_crash() {
    let _watchdog = Watchdog::start();
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let on_tcp = |config: &mut Config| config.transport = Some(Transport::Tcp);
    let (mut a, mut b) = (here.resident(on_tcp), there.resident(on_tcp));
    let (to_b, to_a) = (a.reach(&mut b), b.reach(&mut a));
    // The farewell has bytes, and the end of the data stream has none.
    there.drop_input("iifname wire0 ip length > 80");
    a.at_home(|node| node.endpoint.fence(to_b, Failure::new(Cause::Evicted, "a test")));
    assert_eq!(b.at_home(|node| node.failure(to_a)).cause(), Cause::Unreachable);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_backlog_is_no_death() {
    let _watchdog = Watchdog::start();
    let site = Site::new();
    let _visit = site.visit();
    std::fs::write("/proc/sys/net/core/somaxconn", "1").unwrap();
    let mut busy = node(|_| {});
    let mut callers = [(); 6].map(|()| node(|config| config.connect_timeout = BRIEF));
    for caller in &mut callers {
        dial(caller, busy.endpoint.address());
        serve(caller, 3 * BRIEF);
    }
    for caller in callers.iter_mut().rev() {
        converse(caller, &mut busy);
    }
}

#[test]
#[ignore = "needs root and iproute2"]
fn neighbours_need_no_network_at_all() {
    let _watchdog = Watchdog::start();
    let site = Site::new();
    site.run("ip link set lo down");
    site.run("ip address flush dev lo");
    site.resident(|config| config.reach = Reach::Host).reach(&mut site.resident(|_| {}));
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_full_tcp_backlog_only_delays_a_data_stream() {
    let _watchdog = Watchdog::start();
    let site = Site::new();
    let _visit = site.visit();
    std::fs::write("/proc/sys/net/core/somaxconn", "1").unwrap();
    let mut busy = node_on(Transport::Tcp);
    let mut caller = node(|config| config.connect_timeout = BRIEF);
    let (to_busy, to_caller) = (dial(&mut caller, busy.endpoint.address()), busy.peer(&caller));
    while !busy.log.connected.contains(&to_caller) {
        caller.wait_for(BRIEF);
        busy.wait_for(BRIEF);
    }
    let door = loopback(busy.endpoint.address());
    let _crowd = [(); 2].map(|()| std::net::TcpStream::connect(door).unwrap());
    serve(&mut caller, 5 * BRIEF);
    assert!(caller.log.connected.contains(&to_busy) && caller.log.failed.is_empty());
    converse(&mut caller, &mut busy);
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_loopback_with_only_ipv6_carries_tcp() {
    let _watchdog = Watchdog::start();
    let (here, _there) = cabled(["2001:db8::1/64", "2001:db8::2/64"]);
    here.run("ip -4 address flush dev lo");
    for (reach, interfaces) in
        [(Reach::Host, &[][..]), (Reach::Network, &[]), (Reach::Network, &["wire0"])]
    {
        let [mut a, mut b] = [(); 2].map(|()| {
            here.resident(|config| {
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
    let (here, there) = cabled(["192.0.2.1/24", "192.0.2.2/24"]);
    let (mut a, mut b) = (here.resident(|_| {}), there.resident(|_| {}));
    // As in two clones of a running virtual machine.
    let mut blob = b.node.endpoint.address().to_bytes();
    blob[8..16].copy_from_slice(&a.node.endpoint.address().host().to_le_bytes());
    a.at_home(|node| dial(node, &Address::from_bytes(&blob).unwrap()));
    a.reach(&mut b);
}
