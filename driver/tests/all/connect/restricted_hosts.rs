//! If a host lacks a feature, the driver uses a fallback or fails at once with an error that names
//! it.

use rustix::process::{Resource, Rlimit, setrlimit};
use tautline_driver::{ErrorKind, MemoryKind, Reach, survey};

use super::netns::two_hosts;
use super::*;
use crate::support::Watchdog;
use crate::support::child::{self, Child};
use crate::support::confine::{become_nobody, refuse, refuse_if, restart_under};

/// Runs `case` in a thread that it may confine.
fn confined(case: impl FnOnce() + Send) {
    std::thread::scope(|scope| scope.spawn(case).join().unwrap());
}

fn is_usable(transport: Transport, config: &Config) -> bool {
    survey(config).iter().find(|finding| finding.transport == transport).unwrap().usable
}

fn transport_between(a: &mut Node, b: &mut Node) -> Transport {
    let (to_b, _) = exchange(a, b);
    a.endpoint.link(to_b).unwrap().transport
}

#[test]
fn what_no_endpoint_can_do_without_is_named_and_nothing_is_called_usable() {
    let _watchdog = Watchdog::start();
    for (call, words) in [
        (libc::SYS_epoll_create1, "create an epoll set"),
        (libc::SYS_epoll_pwait, "wait on an epoll set"),
        (libc::SYS_epoll_ctl, "watch a descriptor"),
        (libc::SYS_timerfd_create, "create a timer"),
        (libc::SYS_timerfd_settime, "set a timer"),
        (libc::SYS_eventfd2, "not permitted"),
        (libc::SYS_bind, "listen on a Unix socket"),
    ] {
        confined(|| {
            refuse(&[call]);
            let error = open("any", |_| {}).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
            assert!(!SHM_AND_TCP.iter().any(|&it| is_usable(it, &Config::default())), "{words}");
        });
    }
}

#[test]
fn a_refused_call_costs_one_transport_at_most() {
    let _watchdog = Watchdog::start();
    let cases: [(fn(), _); 6] = [
        (|| refuse(&[libc::SYS_memfd_create]), Transport::Tcp),
        (|| refuse_if(libc::SYS_fcntl, 1, libc::F_ADD_SEALS), Transport::Tcp),
        (|| refuse_if(libc::SYS_getsockopt, 2, libc::SO_PEERCRED), Transport::Tcp),
        (|| refuse_if(libc::SYS_setsockopt, 2, libc::IP_FREEBIND), Transport::Shm),
        (|| refuse_if(libc::SYS_socket, 0, libc::AF_NETLINK), Transport::Shm),
        (|| refuse_if(libc::SYS_socket, 0, libc::AF_INET6), Transport::Shm),
    ];
    for (confine, transport) in cases {
        confined(|| {
            confine();
            assert_eq!(transport_between(&mut node(|_| {}), &mut node(|_| {})), transport);
        });
    }
}

#[test]
fn a_forbidden_connection_fails_at_once() {
    let _watchdog = Watchdog::start();
    let (mut a, b) = (node(|config| config.connect_timeout = Duration::MAX), node(|_| {}));
    let address = b.endpoint.address().clone();
    confined(|| {
        refuse(&[libc::SYS_connect]);
        let peer = dial(&mut a, &address);
        assert_failure(&a.failure(peer), Cause::Unreachable, &["not permitted"]);
    });
}

#[test]
#[ignore = "needs root and iproute2"]
fn without_netlink_or_ipv6_a_host_publishes_the_addresses_that_it_is_given() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    confined(|| {
        refuse_if(libc::SYS_socket, 0, libc::AF_INET6);
        let mut a = here.node(|_| {});
        refuse_if(libc::SYS_socket, 0, libc::AF_NETLINK);
        let _guard = there.enter();
        let error = open("any", |config| config.reach = Reach::Network).err().unwrap().to_string();
        assert!(error.contains("TAUTLINE_INTERFACES"), "{error}");
        there.node(|config| config.interfaces = vec!["192.0.2.2".into()]).reach(&mut a);
    });
}

#[test]
fn a_file_size_limit_gives_another_transport_or_an_error_that_names_it() {
    child::alone(|| {
        let limit = |bytes| {
            setrlimit(Resource::Fsize, Rlimit { current: Some(bytes), maximum: Some(bytes) })
                .unwrap();
        };
        let names_it = |error: tautline_driver::Error| {
            assert!(matches!(error.kind(), ErrorKind::Limit(why) if why.contains("ulimit -f")));
        };
        // The key table and the usual rings fit, but not the largest rings, nor a larger region.
        limit(4 << 20);
        let mut large = Config::default();
        large.shm.ring_bytes = 64 << 20;
        let mut a = node(|config| config.shm = large.shm.clone());
        let mut b = node(|_| {});
        dial(&mut a, b.endpoint.address());
        while b.log.connected.is_empty() {
            poll_all([&mut a, &mut b]);
        }
        assert_ne!(transport_between(&mut a, &mut b), Transport::Shm);
        assert!(
            is_usable(Transport::Shm, &Config::default()) && !is_usable(Transport::Shm, &large)
        );
        a.endpoint.allocate(4 << 20, MemoryKind::Shareable).unwrap();
        names_it(a.endpoint.allocate((4 << 20) + 1, MemoryKind::Shareable).unwrap_err());

        limit(1 << 20);
        assert_ne!(transport_between(&mut node(|_| {}), &mut b), Transport::Shm);
        names_it(open("any", |config| config.transport = Some(Transport::Shm)).err().unwrap());
    });
}

/// Links with a child that `confine` has changed, with each side as the connector. Returns the
/// transports.
fn link_with_child(confine: fn()) -> [Transport; 2] {
    if let Some(parent) = child::role() {
        confine();
        let mut node = node(|_| {});
        child::report(&node.endpoint.address().to_string());
        if let Ok(parent) = parent.parse() {
            dial(&mut node, &parent);
        }
        node.wait_until(|log| !log.inbox.is_empty());
        node.send(node.log.inbox[0].peer, 100);
        node.flush();
        child::idle();
    }
    [true, false].map(|child_dials| {
        let mut node = node(|_| {});
        let role = if child_dials { node.endpoint.address().to_string() } else { String::new() };
        let mut child = Child::spawn(&role);
        let peer = node.endpoint.add_peer(&child.read_line().parse().unwrap()).unwrap();
        node.wait_until(|log| !child_dials || log.connected.contains(&peer));
        node.send(peer, 100);
        node.receive(peer, 1);
        let transport = node.endpoint.link(peer).unwrap().transport;
        child.kill();
        assert_eq!(node.failure(peer).cause(), Cause::Crashed);
        transport
    })
}

#[test]
#[ignore = "needs root"]
fn another_user_with_the_secret_links_without_shared_memory() {
    let _watchdog = Watchdog::start();
    assert!(!link_with_child(become_nobody).contains(&Transport::Shm));
}

#[test]
#[ignore = "needs root and unshare"]
fn a_neighbour_that_sees_no_proc_links_through_shared_memory() {
    const SCRIPT: &str = r#"mount -t tmpfs none /proc && exec "$@""#;
    let _watchdog = Watchdog::start();
    let confine = || restart_under(&["unshare", "--mount", "sh", "-c", SCRIPT, "sh"]);
    assert_eq!(link_with_child(confine), [Transport::Shm; 2]);
}

#[test]
#[ignore = "needs root, iproute2 and unshare"]
fn without_a_boot_id_hosts_are_still_told_apart() {
    const SCRIPT: &str = r#"mount -t tmpfs none /proc/sys/kernel/random && exec "$@""#;
    child::alone(|| {
        restart_under(&["unshare", "--mount", "sh", "-c", SCRIPT, "sh"]);
        let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
        let [mut a, mut near, mut far] = [&here, &here, &there].map(|netns| netns.node(|_| {}));
        let [own, nears, fars] = [&a, &near, &far].map(|it| it.node.endpoint.address().host());
        assert!(own == nears && own != fars);
        let peers = [a.reach(&mut near), a.reach(&mut far)];
        assert_eq!(peers.map(|peer| a.node.endpoint.link(peer).unwrap().transport), SHM_AND_TCP);
    });
}
