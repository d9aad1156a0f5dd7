//! Handshakes with endpoints that are busy, dialing too, closing or out of descriptors.

use std::fs::File;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Resource, Rlimit, setrlimit};
use tautline_driver::{Cause, Failure, Lane, Transport};

use super::*;
use crate::support::Watchdog;
use crate::support::child::{self, Child};
use crate::support::confine::refuse;

/// More than the steps that a link and its data stream take.
const STEPS: u32 = 10;

/// Does all that a node can do without its peers.
fn step(node: &mut Node) {
    while node.wait_for(Duration::ZERO) {}
}

/// Lets two nodes take turns, `first` first.
fn alternate(first: &mut Node, second: &mut Node, steps: u32) {
    (0..steps).for_each(|n| step(if n % 2 == 0 { first } else { second }));
}

fn node_with_short_timeouts(transport: Transport) -> Node {
    node(|config| {
        config.transport = Some(transport);
        (config.handshake_timeout, config.connect_timeout) = (SHORT, 4 * SHORT);
    })
}

#[test]
fn either_side_may_be_busy_past_the_timeouts_at_any_step() {
    let _watchdog = Watchdog::start();
    for (transport, steps) in
        SHM_AND_TCP.into_iter().flat_map(|it| (0..7).map(move |steps| (it, steps)))
    {
        for is_connector_busy in [true, false] {
            let (mut a, mut b) =
                (node_with_short_timeouts(transport), node_with_short_timeouts(transport));
            dial(&mut a, b.endpoint.address());
            alternate(&mut b, &mut a, steps);
            serve(if is_connector_busy { &mut b } else { &mut a }, 5 * SHORT);
            exchange(&mut a, &mut b);
        }
    }
}

#[test]
fn a_connector_that_is_always_too_slow_still_connects() {
    let _watchdog = Watchdog::start();
    for transport in SHM_AND_TCP {
        let (mut a, mut b) =
            (node_with_short_timeouts(transport), node_with_short_timeouts(transport));
        let to_b = a.peer(&b);
        while !a.try_send(to_b, Lane::Data, 8) {
            serve(&mut b, 3 * SHORT);
            step(&mut a);
        }
        exchange(&mut a, &mut b);
    }
}

#[test]
fn dials_that_cross_in_any_order_make_one_link() {
    let _watchdog = Watchdog::start();
    for (seed, transport) in (0..120).zip(SHM_AND_TCP.into_iter().cycle()) {
        let mut random = crate::support::seeds::rng(seed);
        let (mut a, mut b) = (node_on(transport), node_on(transport));
        dial(&mut a, b.endpoint.address());
        alternate(&mut b, &mut a, random.u32(0..3));
        dial(&mut b, a.endpoint.address());
        (0..STEPS).for_each(|_| step(if random.bool() { &mut a } else { &mut b }));
        exchange(&mut a, &mut b);
        alternate(&mut a, &mut b, STEPS);
        assert!(a.log.failed.is_empty() && b.log.failed.is_empty(), "seed {seed}");
    }
}

#[test]
fn closing_at_any_step_is_neither_a_crash_nor_a_hang() {
    let _watchdog = Watchdog::start();
    // Ids are random, so each case runs several times to meet both winners of a crossing.
    for (case, transport) in (0..STEPS * 16).zip(SHM_AND_TCP.into_iter().cycle()) {
        let (steps, is_crossed, connector_closes) = (case / 16, case & 2 == 0, case & 4 == 0);
        // The survivor's kernel may delay its acknowledgement of the last frame by 40 ms.
        let [mut a, mut b] = [(); 2].map(|()| {
            node(|config| {
                (config.transport, config.close_timeout) =
                    (Some(transport), Duration::from_secs(60))
            })
        });
        dial(&mut a, b.endpoint.address());
        if is_crossed {
            dial(&mut b, a.endpoint.address());
        }
        alternate(&mut b, &mut a, steps);
        let (closer, mut survivor) = if connector_closes { (a, b) } else { (b, a) };
        let address = closer.endpoint.address().clone();
        drop(closer);
        let peer = dial(&mut survivor, &address);
        let failure = survivor.failure(peer);
        let cause =
            if survivor.log.connected.is_empty() { Cause::Vanished } else { Cause::Departed };
        assert_eq!(failure.cause(), cause, "case {case}: {failure}");
    }
}

#[test]
fn an_acceptance_that_is_read_after_the_acceptor_has_gone_still_gives_its_messages() {
    let _watchdog = Watchdog::start();
    for transport in SHM_AND_TCP {
        let (mut a, mut b) = (node_on(transport), node_on(transport));
        let (to_b, to_a) = (dial(&mut a, b.endpoint.address()), b.peer(&a));
        loop {
            step(&mut b);
            if b.log.connected.contains(&to_a) && b.try_send(to_a, Lane::Data, 100) {
                break;
            }
            step(&mut a);
        }
        b.flush();
        drop(b);
        a.failure(to_b);
        assert_eq!(a.check(to_b), 1);
    }
}

#[test]
fn an_acceptance_that_is_read_after_a_crash_still_gives_its_messages() {
    let _watchdog = Watchdog::start();
    if child::role().is_some() {
        let mut node = node_on(Transport::Shm);
        child::report(&node.endpoint.address().to_string());
        node.wait_until(|log| !log.connected.is_empty());
        node.send(*node.log.connected.iter().next().unwrap(), 100);
        child::report("sent");
        child::idle();
    }
    let (mut child, mut node) = (Child::spawn(""), node_on(Transport::Shm));
    let peer = dial(&mut node, &child.read_line().parse().unwrap());
    // Answer the challenge, unless `dial` has already done so.
    serve_once(&mut node);
    assert_eq!(child.read_line(), "sent");
    child.kill();
    assert_eq!((node.failure(peer).cause(), node.check(peer)), (Cause::Crashed, 1));
}

/// Waits until the descriptor is readable, and then looks at the bootstrap sockets once.
fn serve_once(node: &mut Node) {
    let descriptor = node.endpoint.descriptor().unwrap();
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], None).unwrap();
    let _ = node.endpoint.arm();
}

#[test]
fn a_fenced_incarnation_is_refused() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = (node(|_| {}), node(|_| {}));
    let to_a = b.peer(&a);
    b.endpoint.fence(to_a, Failure::new(Cause::Evicted, "by the test"));
    let address = b.endpoint.address().clone();
    for _ in 0..2 {
        assert_failure(&failed_dial(&mut a, &address, &mut b), Cause::Unreachable, &["cut this"]);
        let to_b = a.peer(&b);
        a.endpoint.remove_peer(to_b);
    }
    assert!(b.log.connected.is_empty());
}

#[test]
fn no_common_transport_gives_every_reason_and_leaves_no_peer() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = (node_on(Transport::Tcp), node_on(Transport::Shm));
    let failure = failed_dial(&mut a, &b.endpoint.address().clone(), &mut b);
    assert_failure(&failure, Cause::Unreachable, &["tcp: the peer has only shm"]);
    assert_eq!(exchange(&mut node(|_| {}), &mut b).1.index(), 0);
}

#[test]
fn a_transport_that_fails_gives_way_to_the_next_or_names_its_cause() {
    let _watchdog = Watchdog::start();
    // Shared memory is made with the first call, and checked with the second.
    for (call, cause, words) in [
        (libc::SYS_memfd_create, Cause::LocalFault, "shm: cannot"),
        (libc::SYS_fcntl, Cause::Unreachable, "shm: the accepting end declined: cannot"),
    ] {
        let (mut any, mut strict, mut b) = (node(|_| {}), node_on(Transport::Shm), node(|_| {}));
        let (address, waker) = (b.endpoint.address().clone(), b.endpoint.waker());
        let acceptor = std::thread::spawn(move || {
            if cause == Cause::Unreachable {
                refuse(&[call]);
            }
            b.wait_until(|log| log.wakes == 1);
            b.log.connected.len()
        });
        let connector = std::thread::spawn(move || {
            if cause == Cause::LocalFault {
                refuse(&[call]);
            }
            let peer = dial(&mut strict, &address);
            assert_failure(&strict.failure(peer), cause, &[words, "not permitted"]);
            let peer = dial(&mut any, &address);
            any.wait_until(|log| log.connected.contains(&peer));
            assert_ne!(any.endpoint.link(peer).unwrap().transport, Transport::Shm);
        });
        connector.join().unwrap();
        waker.wake();
        assert_eq!(acceptor.join().unwrap(), 1);
    }
}

#[test]
fn running_out_of_descriptors_at_any_step_is_an_error_and_passes() {
    child::alone(|| {
        setrlimit(Resource::Nofile, Rlimit { current: Some(128), maximum: Some(128) }).unwrap();
        let mut causes = Vec::new();
        for (transport, left) in
            SHM_AND_TCP.into_iter().flat_map(|it| (0..16).map(move |left| (it, left)))
        {
            let (mut a, mut b) =
                (node_with_short_timeouts(transport), node_with_short_timeouts(transport));
            let mut files: Vec<_> = std::iter::from_fn(|| File::open("/dev/null").ok()).collect();
            files.truncate(files.len() - left);
            let to_b = a.peer(&b);
            while a.endpoint.connect(to_b).is_ok() && b.log.inbox.is_empty() {
                let _ = a.endpoint.send(to_b, Lane::Data, [0, 0, !0], &[], None);
                poll_all([&mut a, &mut b]);
            }
            causes.push(b.log.inbox.is_empty().then(|| a.failure(to_b).cause()));
            drop(files);
            let to_a = b.peer(&a);
            b.endpoint.remove_peer(to_a);
            b.log.inbox.clear();
            exchange(&mut node_with_short_timeouts(transport), &mut b);
        }
        let is_expected = |cause| matches!(cause, Cause::LocalFault | Cause::Unreachable);
        assert!(causes.iter().flatten().copied().all(is_expected), "{causes:?}");
        assert_eq!((causes[0], causes[15], causes[31]), (Some(Cause::LocalFault), None, None));
    });
}

#[test]
fn a_link_that_has_ended_holds_no_descriptor() {
    child::alone(|| {
        for transport in SHM_AND_TCP {
            let mut server = node_on(transport);
            let counts = [(); 20].map(|()| {
                let (_, client) = exchange(&mut node_on(transport), &mut server);
                server.failure(client);
                server.endpoint.remove_peer(client);
                step(&mut server);
                std::fs::read_dir("/proc/self/fd").unwrap().count()
            });
            assert_eq!(counts, [counts[0]; 20]);
        }
    });
}
