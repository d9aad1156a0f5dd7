//! The lifeline reports how a neighbour ended, despite forked children and full sockets.

use std::time::Duration;

use tautline_driver::{Access, Cause, MemoryKind, Transport};

use super::*;
use crate::support::Watchdog;
use crate::support::child::{self, Child};

/// Leaves a process that holds copies of all descriptors until standard input closes.
fn fork_a_holder() {
    // SAFETY: the new process makes only async-signal-safe calls, on its own stack.
    unsafe {
        let pid = libc::fork();
        assert!(pid >= 0);
        if pid == 0 {
            libc::read(0, [0u8].as_mut_ptr().cast(), 1);
            libc::_exit(0);
        }
    }
}

#[test]
fn a_forked_child_hides_neither_a_crash_nor_a_departure() {
    let _watchdog = Watchdog::start();
    if let Some(role) = child::role() {
        let (cause, parent) = role.split_once(' ').unwrap();
        let mut node = node(|_| {});
        let parent = dial(&mut node, &parent.parse().unwrap());
        node.send(parent, 8);
        node.receive(parent, 1);
        fork_a_holder();
        child::report(&node.endpoint.address().to_string());
        if cause == "departed" {
            // Close only after the waiting node has connected. Before that, it would just be
            // refused.
            node.receive(parent, 2);
            drop(node);
        }
        child::idle();
    }
    for (transport, cause) in
        SHM_AND_TCP.into_iter().flat_map(|it| [(it, Cause::Crashed), (it, Cause::Departed)])
    {
        let [mut linked, mut waiting, mut late] = [(); 3].map(|()| node_on(transport));
        let mut child = Child::spawn(&format!("{cause} {}", linked.endpoint.address()));
        let _keeps_the_holder = child.process.stdin.take();
        linked.wait_until(|log| !log.inbox.is_empty());
        let peer = linked.log.inbox[0].peer;
        linked.send(peer, 8);
        linked.flush();
        let address = child.read_line().parse().unwrap();
        let awaited = dial(&mut waiting, &address);
        if cause == Cause::Crashed {
            child.kill();
        } else {
            linked.send(peer, 8);
        }
        assert_eq!(linked.failure(peer).cause(), cause);
        // A child that is still polling may finish the handshake within the one call that dials.
        let seen = waiting.failure(awaited).cause();
        assert!(seen == Cause::Vanished || (seen, cause) == (Cause::Departed, Cause::Departed));
        let peer = dial(&mut late, &address);
        assert_eq!(late.failure(peer).cause(), Cause::Vanished);
    }
}

#[test]
fn a_farewell_survives_full_sockets_and_unread_input() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = (node_on(Transport::Shm), node_on(Transport::Shm));
    let (to_b, to_a) = exchange(&mut a, &mut b);
    for (node, peer) in [(&mut a, to_b), (&mut b, to_a)] {
        let memory = node.endpoint.allocate(4096, MemoryKind::Shareable).unwrap().into_span();
        let key = node.endpoint.export(memory, Access::ReadWrite).unwrap();
        let taken = (0..100_000).take_while(|_| node.endpoint.share(peer, &key).unwrap()).count();
        assert!((1..100_000).contains(&taken), "{taken}");
    }
    assert!(a.endpoint.part(to_b));
    assert_eq!(b.failure(to_a).cause(), Cause::Departed);
}

#[test]
fn no_wait_ends_before_its_deadline() {
    let _watchdog = Watchdog::start();
    let mut node = node(|config| config.spin = Duration::ZERO);
    for micros in [0, 1, 300, 1_499, 2_999, 3_001, 20_000] {
        let deadline = Instant::now() + Duration::from_micros(micros);
        assert!(node.endpoint.wait(Some(deadline)).is_none() && Instant::now() >= deadline);
    }
}
