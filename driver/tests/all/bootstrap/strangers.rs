//! Whatever does not prove the secret is dropped, and harms nothing.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};
use tautline_driver::{Address, Cause, Transport};

use super::*;
use crate::support::{Watchdog, pattern};

fn doors(node: &Node) -> [SockAddr; 2] {
    [socket_name(node.endpoint.address()), loopback(node.endpoint.address()).into()]
}

fn knock(door: &SockAddr, words: &[u8]) -> Socket {
    let mut socket = Socket::new(door.domain(), Type::STREAM, None).unwrap();
    socket.connect(door).unwrap();
    socket.write_all(words).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

fn is_dropped(mut socket: &Socket) -> bool {
    !socket.read_to_end(&mut Vec::new()).is_err_and(|why| why.kind() == ErrorKind::WouldBlock)
}

#[track_caller]
fn see_dropped(node: &mut Node, socket: &Socket) {
    while !is_dropped(socket) {
        turn([node]);
    }
}

/// No stranger has become a peer, and a member still does.
#[track_caller]
fn assert_unharmed(mut node: Node) {
    assert!(node.log.connected.is_empty() && node.log.failed.is_empty());
    let (_, member) = converse(&mut super::node(|_| {}), &mut node);
    assert_eq!(member.index(), 0);
}

fn patient() -> Node {
    node(|config| config.handshake_timeout = Duration::MAX)
}

#[test]
fn a_silent_connection_is_timed_out_by_a_sleeping_endpoint() {
    let _watchdog = Watchdog::start();
    let mut node = node(|config| config.handshake_timeout = BRIEF);
    let sockets = doors(&node).map(|door| [knock(&door, b""), knock(&door, b"TAUT\x01")]);
    let waker = node.endpoint.waker();
    let watcher = std::thread::spawn(move || {
        for socket in sockets.as_flattened() {
            socket.set_nonblocking(false).unwrap();
            assert!(is_dropped(socket));
        }
        waker.wake();
    });
    node.wait_until(|log| log.wakes == 1);
    watcher.join().unwrap();
    assert_unharmed(node);
}

#[test]
fn http_and_other_garbage_is_dropped_without_waiting() {
    let _watchdog = Watchdog::start();
    let mut node = patient();
    let unproved_hello = [&b"TAUT\x01\0\x48\0\x02"[..], &[0; 0x47]].concat();
    let garbage: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"\n",
        b"TAUT\x01\0\xff\xff",
        b"TAUT\x04\0\0\0",
        &unproved_hello,
        &pattern(1, 20_000),
    ];
    for door in doors(&node) {
        garbage.iter().for_each(|words| see_dropped(&mut node, &knock(&door, words)));
        drop(knock(&door, &unproved_hello[..20]));
    }
    assert_unharmed(node);
}

#[test]
fn a_crowd_of_silent_connections_loses_its_oldest_and_no_member() {
    let _watchdog = Watchdog::start();
    let (mut member, mut node) = (node(|_| {}), patient());
    dial(&mut member, node.endpoint.address());
    let [door, _] = doors(&node);
    let crowd = [(); 140].map(|()| (knock(&door, b""), node.wait_for(Duration::ZERO)).0);
    see_dropped(&mut node, &crowd[11]);
    assert_eq!(crowd.iter().map(is_dropped).position(|is_dropped| !is_dropped), Some(12));
    converse(&mut member, &mut node);
}

#[test]
fn another_jobs_endpoint_is_told_so() {
    let _watchdog = Watchdog::start();
    let (mut outsider, mut node) = (open("another job", |_| {}).unwrap(), patient());
    let failure = rebuff(&mut outsider, &node.endpoint.address().clone(), &mut node);
    assert_failure(&failure, Cause::Unreachable, &["another secret"]);
    assert_unharmed(node);
}

#[test]
fn a_stranger_at_a_peers_address_is_no_proof_of_death() {
    let _watchdog = Watchdog::start();
    let answers: [(&[u8], _); 2] =
        [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "not Tautline's"), (b"", "without an answer")];
    for (answer, words) in answers {
        // A name that no endpoint has, and that no other test's fork can have kept bound.
        let mut blob = node(|_| {}).endpoint.address().to_bytes();
        blob[16] ^= 1;
        let address = Address::from_bytes(&blob).unwrap();
        let squatter =
            Socket::new(socket2::Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        squatter.bind(&socket_name(&address)).and_then(|()| squatter.listen(8)).unwrap();
        let mut node = node(|config| config.connect_timeout = BRIEF);
        let peer = dial(&mut node, &address);
        while node.log.failed.is_empty() {
            if let Ok((mut socket, _)) = squatter.accept() {
                socket.write_all(answer).unwrap();
            }
            turn([&mut node]);
        }
        assert_failure(&node.failure(peer), Cause::Unreachable, &[words]);
    }
}

#[test]
fn a_job_on_one_host_listens_on_loopback_at_most() {
    assert_eq!(listening(node(|_| {}).endpoint.address()), [spelled([127, 0, 0, 1])]);
    assert_eq!(loopback(node_on(Transport::Shm).endpoint.address()).port(), 0);
}
