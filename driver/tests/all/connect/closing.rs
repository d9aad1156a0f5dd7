//! A close without a deadline waits for a live peer, and ends when the peer dies or its host is
//! lost.

use std::thread::{JoinHandle, sleep, spawn};

use tautline_driver::Result;

use super::netns::{Netns, two_hosts};
use super::*;
use crate::support::Watchdog;
use crate::support::child::{self, Child};
use crate::support::confine::refuse;

const SECOND: Duration = Duration::from_secs(1);

/// Keeps the default close timeout, and makes the other timeouts as short as they can be.
fn short_timeouts(config: &mut Config) {
    config.transport = Some(Transport::Tcp);
    config.close_timeout = Config::default().close_timeout;
    (config.connect_timeout, config.host_timeout) = (10 * SHORT, 2 * SECOND);
    config.tcp.socket_buffer_bytes = Some(200 << 10);
}

/// Like [`short_timeouts`], with a receive buffer that cannot grow beyond 128 KiB.
fn small_buffers(config: &mut Config) {
    short_timeouts(config);
    config.tcp.socket_buffer_bytes = Some(64 << 10);
}

/// Completes more sends than the kernel of a peer with [`small_buffers`] takes, and leaves others
/// in flight. Returns the total number of messages sent.
fn fill(node: &mut Node, peer: Peer) -> u64 {
    (0..4).for_each(|_| node.send(peer, 60_000));
    node.flush();
    while node.try_send(peer, Lane::Data, 60_000) {}
    node.sent(peer)
}

/// Closes in a thread to which these system calls are refused.
fn close_without(node: Node, calls: &'static [libc::c_long]) -> JoinHandle<Result<()>> {
    spawn(move || {
        refuse(calls);
        node.endpoint.close(None)
    })
}

/// With `SIOCOUTQ`, with only `TCP_INFO` as in gVisor, and with neither.
const REFUSALS: [&[libc::c_long]; 3] =
    [&[], &[libc::SYS_ioctl], &[libc::SYS_ioctl, libc::SYS_getsockopt]];

#[test]
fn dropping_has_no_deadline_by_default() {
    assert_eq!(Instant::now().checked_add(Config::default().close_timeout), None);
}

#[test]
fn a_busy_peer_with_a_full_socket_gets_everything() {
    let _watchdog = Watchdog::start();
    for calls in REFUSALS {
        let (mut a, mut b) = (node(short_timeouts), node(small_buffers));
        let (to_b, to_a) = exchange(&mut a, &mut b);
        let sent = fill(&mut a, to_b);
        let closing = close_without(a, calls);
        // Input that the closing side never asked for must not cause a reset.
        b.try_send(to_a, Lane::Data, 1000);
        sleep(5 * SHORT);
        assert!(!closing.is_finished());
        assert_eq!((b.failure(to_a).cause(), b.check(to_a)), (Cause::Departed, sent));
        closing.join().unwrap().unwrap();
    }
}

#[test]
fn a_busy_peer_with_room_is_not_awaited_without_siocoutq() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = (node(short_timeouts), node(short_timeouts));
    let (to_b, to_a) = exchange(&mut a, &mut b);
    a.send(to_b, 1000);
    close_without(a, &[libc::SYS_ioctl]).join().unwrap().unwrap();
    assert_eq!((b.failure(to_a).cause(), b.check(to_a)), (Cause::Departed, 2));
}

#[test]
fn two_peers_that_close_at_once_with_full_sockets_both_finish() {
    let _watchdog = Watchdog::start();
    for calls in REFUSALS {
        let (mut a, mut b) = (node(short_timeouts), node(short_timeouts));
        let (to_b, to_a) = exchange(&mut a, &mut b);
        // Neither polls, since that would empty the other's socket.
        while a.try_send(to_b, Lane::Data, 60_000) | b.try_send(to_a, Lane::Data, 60_000) {}
        for closing in [a, b].map(|node| close_without(node, calls)) {
            // A send that was still in flight when its receiver left fails.
            if let Err(error) = closing.join().unwrap() {
                assert_eq!(error.failure().map(Failure::cause), Some(Cause::Departed), "{error}");
            }
        }
    }
}

#[test]
fn closing_ends_when_the_busy_peer_dies() {
    let _watchdog = Watchdog::start();
    if let Some(parent) = child::role() {
        let mut node = node(small_buffers);
        let parent = dial(&mut node, &parent.parse().unwrap());
        node.send(parent, 8);
        node.flush();
        child::idle();
    }
    for calls in REFUSALS {
        let mut node = node(short_timeouts);
        let mut child = Child::spawn(&node.endpoint.address().to_string());
        node.wait_until(|log| !log.inbox.is_empty());
        let peer = node.log.inbox[0].peer;
        fill(&mut node, peer);
        let closing = close_without(node, calls);
        sleep(SHORT);
        assert!(!closing.is_finished());
        child.kill();
        if let Err(error) = closing.join().unwrap() {
            assert_eq!(error.failure().map(Failure::cause), Some(Cause::Crashed), "{error}");
        }
    }
}

/// Two hosts whose kernels drop stalled connections within seconds instead of minutes.
fn hosts_with_short_tcp_timeouts() -> [Netns; 2] {
    let hosts = [Netns::new(), Netns::new()];
    hosts[0].add_veth(&hosts[1], "wire0", ["192.0.2.1/24", "192.0.2.2/24"]);
    for netns in &hosts {
        let _guard = netns.enter();
        for (name, value) in [("retries2", "4"), ("orphan_retries", "1"), ("fin_timeout", "1")] {
            std::fs::write(format!("/proc/sys/net/ipv4/tcp_{name}"), value).unwrap();
        }
    }
    hosts
}

#[test]
#[ignore = "needs root and iproute2"]
fn a_far_peer_that_is_busy_past_every_timeout_gets_everything() {
    let _watchdog = Watchdog::start();
    let [here, there] = hosts_with_short_tcp_timeouts();
    let mut busy = there.node(small_buffers);
    let [mut waiting, mut gone, mut dialing] = [(); 3].map(|()| here.node(short_timeouts));
    let [to_waiting, to_gone] = [&mut waiting, &mut gone].map(|other| busy.reach(other));
    let (full, roomy) = (waiting.node.peer(&busy.node), gone.node.peer(&busy.node));

    // One sender has to wait, one can leave at once, and one has had no answer to its hello.
    let sent = fill(&mut waiting.node, full);
    let closing = close_without(waiting.node, &[]);
    (0..10).for_each(|_| gone.node.send(roomy, 1000));
    gone.node.endpoint.close(None).unwrap();
    dialing.dial(&busy);
    dialing.inside(|node| serve(node, 6 * SECOND));
    assert!(!closing.is_finished());

    // The closed sender's kernel has dropped its sockets, and answers these sends with a reset.
    for _ in 0..3 {
        let _ = busy.node.endpoint.send(to_gone, Lane::Data, [0; 3], &[&[0; 20_000]], None);
    }
    for (peer, sent) in [(to_waiting, sent), (to_gone, 10)] {
        let cause = busy.inside(|node| node.failure(peer)).cause();
        assert_eq!((cause, busy.node.check(peer)), (Cause::Departed, sent));
    }
    closing.join().unwrap().unwrap();
    dialing.reach(&mut busy);
}

#[test]
#[ignore = "needs root, iproute2 and nftables"]
fn closing_ends_when_the_busy_peers_host_is_lost() {
    let _watchdog = Watchdog::start();
    let (here, there) = two_hosts(["192.0.2.1/24", "192.0.2.2/24"]);
    let (mut a, mut b) = (here.node(short_timeouts), there.node(small_buffers));
    let to_b = a.reach(&mut b);
    fill(&mut a.node, to_b);
    let closing = close_without(a.node, &[]);
    sleep(SHORT);
    assert!(!closing.is_finished());
    [&here, &there].iter().for_each(|netns| netns.drop_input("iifname wire0"));
    if let Err(error) = closing.join().unwrap() {
        assert_eq!(error.failure().map(Failure::cause), Some(Cause::Unreachable), "{error}");
    }
}
