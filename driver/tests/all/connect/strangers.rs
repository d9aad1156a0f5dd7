//! A connection that does not prove the secret is dropped, and does no harm.

use std::io::{ErrorKind, Read, Write};
use std::time::Duration;

use socket2::{SockAddr, Socket, Type};
use tautline_driver::{Address, Cause, Transport};

use super::*;
use crate::support::{Watchdog, pattern};

fn listeners(node: &Node) -> [SockAddr; 2] {
    [socket_name(node.endpoint.address()), loopback(node.endpoint.address()).into()]
}

fn connect_and_write(listener: &SockAddr, words: &[u8]) -> Socket {
    let mut socket = Socket::new(listener.domain(), Type::STREAM, None).unwrap();
    socket.connect(listener).unwrap();
    socket.write_all(words).unwrap();
    socket.set_nonblocking(true).unwrap();
    socket
}

fn is_dropped(mut socket: &Socket) -> bool {
    !socket.read_to_end(&mut Vec::new()).is_err_and(|why| why.kind() == ErrorKind::WouldBlock)
}

#[track_caller]
fn poll_until_dropped(node: &mut Node, socket: &Socket) {
    while !is_dropped(socket) {
        poll_all([node]);
    }
}

/// Checks that no stranger has become a peer, and that a member of the job still can.
#[track_caller]
fn assert_unharmed(mut node: Node) {
    assert!(node.log.connected.is_empty() && node.log.failed.is_empty());
    let (_, member) = exchange(&mut super::node(|_| {}), &mut node);
    assert_eq!(member.index(), 0);
}

fn node_without_timeout() -> Node {
    node(|config| config.handshake_timeout = Duration::MAX)
}

#[test]
fn a_silent_connection_is_timed_out_by_a_sleeping_endpoint() {
    let _watchdog = Watchdog::start();
    let mut node = node(|config| config.handshake_timeout = SHORT);
    let sockets = listeners(&node).map(|listener| {
        [connect_and_write(&listener, b""), connect_and_write(&listener, b"TAUT\x01")]
    });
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
    let mut node = node_without_timeout();
    let unproved_hello = [&b"TAUT\x01\0\x48\0\x02"[..], &[0; 0x47]].concat();
    let garbage: [&[u8]; 6] = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"\n",
        b"TAUT\x01\0\xff\xff",
        b"TAUT\x04\0\0\0",
        &unproved_hello,
        &pattern(1, 20_000),
    ];
    for listener in listeners(&node) {
        garbage
            .iter()
            .for_each(|words| poll_until_dropped(&mut node, &connect_and_write(&listener, words)));
        drop(connect_and_write(&listener, &unproved_hello[..20]));
    }
    assert_unharmed(node);
}

#[test]
fn a_crowd_of_silent_connections_loses_its_oldest_and_no_member() {
    let _watchdog = Watchdog::start();
    let (mut member, mut node) = (node(|_| {}), node_without_timeout());
    dial(&mut member, node.endpoint.address());
    let [listener, _] = listeners(&node);
    let crowd =
        [(); 140].map(|()| (connect_and_write(&listener, b""), node.wait_for(Duration::ZERO)).0);
    poll_until_dropped(&mut node, &crowd[11]);
    assert_eq!(crowd.iter().map(is_dropped).position(|is_dropped| !is_dropped), Some(12));
    exchange(&mut member, &mut node);
}

#[test]
fn another_jobs_endpoint_is_told_so() {
    let _watchdog = Watchdog::start();
    let (mut outsider, mut node) = (open("another job", |_| {}).unwrap(), node_without_timeout());
    let failure = failed_dial(&mut outsider, &node.endpoint.address().clone(), &mut node);
    assert_failure(&failure, Cause::Unreachable, &["another secret"]);
    assert_unharmed(node);
}

#[test]
fn a_stranger_at_a_peers_address_is_no_proof_of_death() {
    let _watchdog = Watchdog::start();
    let answers: [(&[u8], _); 2] =
        [(b"HTTP/1.1 400 Bad Request\r\n\r\n", "not Tautline's"), (b"", "without an answer")];
    for (answer, words) in answers {
        // Make a socket name that no endpoint has, so that no fork of another test can hold it.
        let mut blob = node(|_| {}).endpoint.address().to_bytes();
        blob[16] ^= 1;
        let address = Address::from_bytes(&blob).unwrap();
        let stranger =
            Socket::new(socket2::Domain::UNIX, Type::STREAM.nonblocking(), None).unwrap();
        stranger.bind(&socket_name(&address)).and_then(|()| stranger.listen(8)).unwrap();
        let mut node = node(|config| config.connect_timeout = SHORT);
        let peer = dial(&mut node, &address);
        while node.log.failed.is_empty() {
            if let Ok((mut socket, _)) = stranger.accept() {
                socket.write_all(answer).unwrap();
            }
            poll_all([&mut node]);
        }
        assert_failure(&node.failure(peer), Cause::Unreachable, &[words]);
    }
}

#[test]
fn a_job_on_one_host_listens_on_loopback_at_most() {
    assert_eq!(listening(node(|_| {}).endpoint.address()), [proc_format([127, 0, 0, 1])]);
    assert_eq!(loopback(node_on(Transport::Shm).endpoint.address()).port(), 0);
}
