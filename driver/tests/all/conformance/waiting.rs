//! Waiting uses no CPU, and no wakeup is lost.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, epoll};
use rustix::time::{ClockId, clock_gettime};
use tautline_driver::{Armed, Lane, Peer};

use super::setup::{QUIET, Setup, fill};
use crate::support::{EVENT_TIMEOUT, Node};

const TIMEOUT: Timespec = Timespec { tv_sec: EVENT_TIMEOUT.as_secs() as _, tv_nsec: 0 };

pub fn a_wait_ends_at_its_deadline(setup: &Setup) {
    let mut pair = setup.pair();
    while pair.a.wait_for(QUIET) {}
    for time in [Duration::ZERO, Duration::from_micros(50), Duration::from_millis(20)] {
        let deadline = pair.a.endpoint.now() + time;
        assert!(pair.a.endpoint.wait(Some(deadline)).is_none());
        assert!(pair.a.endpoint.now() >= deadline);
    }
}

pub fn an_alarm_fires_once(setup: &Setup) {
    let mut node = setup.node();
    let at = node.endpoint.now() + QUIET / 4;
    node.endpoint.set_alarm(Some(at + 2 * EVENT_TIMEOUT));
    node.endpoint.set_alarm(Some(at));
    node.wait();
    assert!(node.log.alarms == 1 && node.endpoint.now() >= at);
    assert!(!node.wait_for(QUIET));

    node.endpoint.set_alarm(Some(at));
    node.wait();
    assert_eq!(node.log.alarms, 2, "a time in the past is due at once");

    node.endpoint.set_alarm(Some(node.endpoint.now() + QUIET / 4));
    node.endpoint.set_alarm(None);
    assert!(!node.wait_for(QUIET));
}

pub fn a_waker_ends_a_wait(setup: &Setup) {
    let mut node = setup.node();
    let waker = node.endpoint.waker();
    waker.wake();
    node.wait();
    let wake_later = || {
        setup.pause(QUIET / 4);
        waker.wake();
    };
    setup.together(wake_later, || node.wait());
    assert!(node.log.wakes == 2 && !node.wait_for(QUIET));
    drop(node);
    waker.wake();
}

type Sleep = Box<dyn FnMut(&mut Node)>;

/// Connects, then exchanges single messages, and bursts that use up the credit. Both sides sleep
/// without spinning, and pause at random to vary the races.
fn ping_pong(setup: &Setup, make_sleep: fn(&Node) -> Sleep) {
    let [mut a, mut b] = [(); 2].map(|()| setup.node_with(|config| config.spin = Duration::ZERO));
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    let play = |node: &mut Node, peer: Peer, side: u64| {
        let mut sleep = make_sleep(node);
        let mut random = crate::support::seeds::rng(side);
        let mut expected = 0;
        for round in 0..400 {
            let (count, len) = if round % 101 == 100 { (600, 1024) } else { (1, 8) };
            if random.u8(..4) == 0 {
                setup.pause(Duration::from_micros(random.u64(..200)));
            }
            if round % 2 == side {
                for _ in 0..count {
                    while !node.try_send(peer, Lane::Data, len) {
                        while !node.log.credited.contains(&peer) {
                            sleep(node);
                        }
                    }
                }
            } else {
                expected += count;
            }
            while node.check(peer) < expected || !node.log.in_flight.is_empty() {
                sleep(node);
            }
        }
        node.flush();
    };
    setup.together(|| play(&mut a, to_b, 0), || play(&mut b, to_a, 1));
}

pub fn sleepers_miss_no_message_or_credit(setup: &Setup) {
    ping_pong(setup, |_| Box::new(|node| node.wait()));
}

/// Whether the descriptor becomes readable in time.
fn readable(node: &Node, timeout: &Timespec) -> bool {
    let descriptor = node.endpoint.descriptor().unwrap();
    let mut watched = [PollFd::new(&descriptor, PollFlags::IN)];
    rustix::io::retry_on_intr(|| rustix::event::poll(&mut watched, Some(timeout))).unwrap() == 1
}

fn sleep_in_poll(node: &mut Node) {
    if !node.poll() && node.endpoint.arm() == Armed::Idle {
        assert!(readable(node, &TIMEOUT), "a wakeup was lost");
    }
}

pub fn poll_on_the_descriptor_misses_nothing(setup: &Setup) {
    ping_pong(setup, |_| Box::new(sleep_in_poll));
}

pub fn edge_triggered_epoll_misses_nothing(setup: &Setup) {
    ping_pong(setup, |node| {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let flags = epoll::EventFlags::IN | epoll::EventFlags::ET;
        let data = epoll::EventData::new_u64(0);
        epoll::add(&set, node.endpoint.descriptor().unwrap(), data, flags).unwrap();
        Box::new(move |node| {
            if !node.poll() && node.endpoint.arm() == Armed::Idle {
                let mut events = [epoll::Event { flags, data }];
                let wait = || epoll::wait(&set, &mut events, Some(&TIMEOUT));
                assert_eq!(rustix::io::retry_on_intr(wait), Ok(1), "a wakeup was lost");
            }
        })
    });
}

pub fn the_descriptor_reports_alarms_wakers_and_deaths(setup: &Setup) {
    let mut node = setup.node();
    let mut victim = setup.victim(&mut node, |_, _| Vec::new());
    let settle = |node: &mut Node| {
        let quiet = Timespec::try_from(QUIET).unwrap();
        let idle = (0..1000)
            .any(|_| !node.poll() && node.endpoint.arm() == Armed::Idle && !readable(node, &quiet));
        assert!(idle, "the descriptor of an idle endpoint stays readable");
    };
    node.endpoint.set_alarm(Some(node.endpoint.now() + QUIET));
    while node.log.alarms == 0 {
        sleep_in_poll(&mut node);
    }
    let waker = node.endpoint.waker();
    settle(&mut node);
    waker.wake();
    assert!(readable(&node, &TIMEOUT));
    settle(&mut node);
    assert_eq!(node.log.wakes, 1);
    setup.kill(&mut victim);
    assert!(readable(&node, &TIMEOUT));
    while node.log.failed.is_empty() {
        sleep_in_poll(&mut node);
    }
    settle(&mut node);
}

pub fn sleeping_uses_no_cpu(setup: &Setup) {
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    for state in ["idle", "without credit"] {
        while pair.a.wait_for(QUIET) {}
        let before = cpu_time();
        pair.a.wait_for(5 * QUIET);
        let used = cpu_time() - before;
        assert!(used < QUIET / 2, "{state}, a wait of {:?} used {used:?} of CPU", 5 * QUIET);
        fill(&mut pair.a, pair.to_b, Lane::Data, max);
    }
}
