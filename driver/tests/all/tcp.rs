//! What is particular to TCP: many links, threads, confinement and the cost of a message.

use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::epoll;
use rustix::process::{Pid, Resource, Rlimit, Uid, WaitOptions, waitpid};
use tautline_driver::{
    Access, Armed, Cause, Config, Endpoint, Event, Lane, Peer, Posted, Secret, Transport,
};

use crate::support::child::alone;
use crate::support::confine::refuse;
use crate::support::{
    EVENT_TIMEOUT, Node, Watchdog, allocations, contents, deliver, pattern, poll_all,
};

fn node(adjust: impl FnOnce(&mut Config)) -> Node {
    let mut config = Config::default();
    config.transport = Some(Transport::Tcp);
    config.close_timeout = Duration::from_millis(100);
    adjust(&mut config);
    Node::new(Endpoint::open(&config, &Secret::new("tcp")).unwrap())
}

fn pair(adjust: impl Fn(&mut Config)) -> (Node, Node) {
    let (mut a, mut b) = (node(&adjust), node(&adjust));
    deliver(&mut a, &mut b, 0);
    deliver(&mut b, &mut a, 0);
    (a, b)
}

fn fallback(from: &mut Node, to: &Node) -> Option<String> {
    let peer = from.peer(to);
    from.endpoint.link(peer).unwrap().fallback.clone()
}

/// A hub exchanges messages with a changing few of its spokes, and sometimes with all at once.
/// Links thus keep turning active and idle, and displace each other with frames half read.
fn star(spokes: usize, adjust: impl Fn(&mut Config)) {
    let _watchdog = Watchdog::start();
    let mut hub = node(&adjust);
    let mut spokes: Vec<(Node, Peer, Peer)> = (0..spokes)
        .map(|_| {
            let mut spoke = node(|config| config.tcp.io_uring = false);
            deliver(&mut spoke, &mut hub, 0);
            let names = (spoke.peer(&hub), hub.peer(&spoke));
            (spoke, names.0, names.1)
        })
        .collect();
    let mut random = crate::support::seeds::rng(7);
    for round in 0..60 {
        random.shuffle(&mut spokes);
        let count = if round % 20 == 19 { spokes.len() } else { random.usize(1..=6) };
        let active = &mut spokes[..count];
        for _ in 0..4 {
            for (spoke, to_hub, from_hub) in active.iter_mut() {
                let mut len = || [8, 8, 3000, 70_000][random.usize(..4)];
                spoke.try_send(*to_hub, Lane::Data, len());
                hub.try_send(*from_hub, Lane::Data, len());
            }
            hub.poll();
        }
        for (spoke, to_hub, from_hub) in active {
            while hub.check(*from_hub) < spoke.sent(*to_hub)
                || spoke.check(*to_hub) < hub.sent(*from_hub)
            {
                poll_all([&mut hub, spoke]);
            }
        }
        match round % 3 {
            0 => (0..10_000).for_each(|_| _ = hub.poll()),
            1 => _ = hub.wait_for(Duration::from_millis(1)),
            _ => {}
        }
    }
    hub.flush();
    assert!(hub.log.failed.is_empty(), "{:?}", hub.log.failed);
}

#[test]
fn many_links_turn_active_and_idle_on_io_uring() {
    // More than one submission queue holds.
    star(70, |_| {});
}

#[test]
fn many_links_turn_active_and_idle_on_plain_sockets() {
    star(12, |config| config.tcp.io_uring = false);
}

#[test]
fn many_links_share_one_receive_buffer() {
    star(12, |config| config.tcp.receive_buffers = 1);
}

#[test]
fn short_writes_keep_many_streams_whole() {
    star(8, |config| config.tcp.socket_buffer_bytes = Some(1));
}

#[test]
fn a_large_write_lands_in_place_between_small_messages() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = pair(|config| config.tcp.socket_buffer_bytes = Some(32 << 10));
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    let bytes = pattern(1, (3 << 20) + 5);
    let (source, target) = (a.span(&bytes), b.span(&vec![0; bytes.len()]));
    let key = b.endpoint.export(target.clone(), Access::ReadWrite).unwrap();
    let posted = a.post(|at, token| at.write(to_b, &key, 0, &source, token));
    assert_eq!(posted.unwrap(), Posted::InFlight);
    let write = a.token;
    for rounds in 0.. {
        if !a.log.in_flight.contains(&write) {
            break;
        }
        if rounds % 8 == 0 {
            a.try_send(to_b, Lane::Control, 100);
        }
        poll_all([&mut a, &mut b]);
    }
    deliver(&mut a, &mut b, 8);
    a.flush();
    assert!(contents(&target) == bytes && b.check(to_a) == a.sent(to_b));
}

#[test]
fn the_first_poll_after_a_pause_reads_a_socket_that_nothing_watches() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b) = pair(|_| {});
    let (to_b, to_a) = (a.peer(&b), b.peer(&a));
    for _ in 0..100 {
        a.send(to_b, 8);
        a.flush();
        while b.check(to_a) < a.sent(to_b) {
            b.poll();
        }
    }
    a.send(to_b, 8);
    a.flush();
    // Several ticks of the coarse clock.
    std::thread::sleep(Duration::from_millis(40));
    assert!(b.poll() && b.check(to_a) == a.sent(to_b));
}

/// The endpoint is armed by one thread and woken in another.
#[test]
fn an_endpoint_armed_by_another_thread_wakes() {
    let _watchdog = Watchdog::start();
    for that_thread_exits in [true, false] {
        let (mut a, mut b) = std::thread::spawn(|| pair(|_| {})).join().unwrap();
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        for _ in 0..32 {
            let (hand_over, handed) = std::sync::mpsc::channel();
            let (release, released) = std::sync::mpsc::channel::<()>();
            let mut thread = Some(std::thread::spawn(move || {
                // Enough idle polls to have this thread use the ring.
                (0..100).for_each(|_| _ = b.poll());
                while b.poll() || b.endpoint.arm() == Armed::Busy {}
                hand_over.send(b).unwrap();
                if !that_thread_exits {
                    released.recv().unwrap_err();
                }
            }));
            b = handed.recv().unwrap();
            if let Some(thread) = thread.take_if(|_| that_thread_exits) {
                thread.join().unwrap();
            }
            a.send(to_b, 8);
            a.flush();
            let descriptor = b.endpoint.descriptor().unwrap();
            let mut watched =
                [rustix::event::PollFd::new(&descriptor, rustix::event::PollFlags::IN)];
            let timeout = EVENT_TIMEOUT.try_into().unwrap();
            let wait = || rustix::event::poll(&mut watched, Some(&timeout));
            assert_eq!(rustix::io::retry_on_intr(wait), Ok(1), "a wakeup was lost");
            b.receive(to_a, a.sent(to_b));
            drop(release);
        }
        let mut c = node(|_| {});
        deliver(&mut b, &mut c, 8);
        assert_eq!(fallback(&mut b, &c), fallback(&mut c, &b), "moving cost it its engine");
    }
}

#[test]
fn closing_with_unread_input_loses_nothing_to_a_peer_that_is_not_polling() {
    let _watchdog = Watchdog::start();
    for io_uring in [true, false] {
        let (mut a, mut b) = pair(|config| config.tcp.io_uring = io_uring);
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        (0..20).for_each(|_| a.send(to_b, 1000));
        a.flush();
        b.send(to_a, 1000);
        let (sent, deadline) = (a.sent(to_b), a.endpoint.now() + EVENT_TIMEOUT);
        a.endpoint.close(Some(deadline)).unwrap();
        // These sends get a reset from the closed end, unless the departure is noticed first.
        for _ in 0..3 {
            let _refused_or_not = b.endpoint.send(to_a, Lane::Data, [0; 3], &[&[0; 20_000]], None);
        }
        assert_eq!(b.failure(to_a).cause(), Cause::Departed);
        assert_eq!(b.check(to_a), sent);
    }
}

#[test]
fn a_link_says_why_it_has_no_ring() {
    let _watchdog = Watchdog::start();
    let (mut a, b) = pair(|config| config.tcp.io_uring = false);
    assert_eq!(fallback(&mut a, &b).unwrap(), "io_uring is switched off");
}

#[test]
#[ignore = "needs io_uring"]
fn a_thread_gets_one_ring_for_its_first_link_and_closes_it_as_it_ends() {
    alone(|| {
        let rings = || {
            let files = std::fs::read_dir("/proc/self/fd").unwrap();
            let targets = files.filter_map(|file| std::fs::read_link(file.unwrap().path()).ok());
            targets.filter(|target| target.ends_with("anon_inode:[io_uring]")).count()
        };
        let (mut a, mut b) = pair(|config| config.transport = None);
        assert_eq!(rings(), 0, "shared memory carries this link");
        let mut c = node(|_| {});
        assert_eq!(rings(), 0);
        deliver(&mut a, &mut c, 8);
        deliver(&mut b, &mut c, 8);
        assert_eq!((rings(), fallback(&mut c, &a)), (1, None));
        std::thread::spawn(move || {
            let _pair = pair(|_| {});
            assert_eq!(rings(), 2);
        })
        .join()
        .unwrap();
        assert_eq!(rings(), 1);
    });
}

#[test]
#[ignore = "needs io_uring"]
fn the_callers_own_wait_is_not_interrupted_after_a_close_or_a_move() {
    alone(|| {
        let set = epoll::create(epoll::CreateFlags::CLOEXEC).unwrap();
        let wait = || {
            // The kernel tears a ring down well within this time.
            let timeout = Duration::from_millis(200).try_into().unwrap();
            let mut events = Vec::with_capacity(1);
            assert_eq!(epoll::wait(&set, spare_capacity(&mut events), Some(&timeout)), Ok(0));
        };
        let (mut a, b) = pair(|_| {});
        assert_eq!(fallback(&mut a, &b), None);
        drop((a, b));
        wait();
        tautline_driver::survey(&Config::default());
        wait();
        let (mut a, mut b) = pair(|_| {});
        let moved = std::thread::spawn(move || {
            (0..100).for_each(|_| _ = b.poll());
            deliver(&mut a, &mut b, 8);
        });
        wait();
        moved.join().unwrap();
        wait();
    });
}

#[test]
#[ignore = "needs io_uring"]
fn a_forked_child_makes_a_ring_of_its_own() {
    alone(|| {
        let (mut a, mut b) = pair(|_| {});
        // SAFETY: the other threads are blocked, and hold no lock that the new process takes.
        let child = unsafe { libc::fork() };
        if child == 0 {
            let has_ring = std::panic::catch_unwind(|| {
                let (mut c, d) = pair(|_| {});
                fallback(&mut c, &d).is_none()
            });
            // SAFETY: this ends the process without dropping its parent's endpoints.
            unsafe { libc::_exit((!has_ring.unwrap_or(false)).into()) };
        }
        let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!(status.exit_status(), Some(0));
        deliver(&mut a, &mut b, 8);
    });
}

#[test]
fn refused_io_uring_just_works() {
    alone(|| {
        let (mut early_a, mut early_b) = pair(|_| {});
        for call in [libc::SYS_io_uring_enter, libc::SYS_io_uring_setup] {
            refuse(&[call]);
            let (mut a, mut b) = pair(|_| {});
            deliver(&mut a, &mut b, 200_000);
            assert!(fallback(&mut a, &b).unwrap().starts_with("io_uring "));
            // These had their rings already.
            for _ in 0..2 {
                deliver(&mut early_a, &mut early_b, 200_000);
                (0..100).for_each(|_| _ = early_b.poll());
            }
        }
        let findings = tautline_driver::survey(&Config::default());
        let ring = findings.iter().find(|finding| finding.subject == "io_uring").unwrap();
        assert!(!ring.usable && ring.detail.contains("refused"), "{ring:?}");
    });
}

#[test]
fn a_small_memlock_limit_just_works() {
    alone(|| {
        let limit = Some(64 << 10);
        rustix::process::setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit })
            .unwrap();
        if rustix::process::geteuid().is_root() {
            // Root is exempt from the limit. Where it cannot become nobody, it was never exempt.
            let _ = rustix::thread::set_thread_uid(Uid::from_raw(65_534));
        }
        // More rings than fit, where the kernel counts them.
        let all_linked = std::sync::Barrier::new(16);
        let work = || {
            let (mut a, mut b) = pair(|_| {});
            all_linked.wait();
            deliver(&mut a, &mut b, 200_000);
        };
        std::thread::scope(|scope| (0..16).for_each(|_| _ = scope.spawn(work)));
    });
}

#[test]
fn small_messages_allocate_nothing() {
    let _watchdog = Watchdog::start();
    let burst = |from: &mut Endpoint, peer, to: &mut Endpoint, count| {
        let mut in_flight = 0;
        for token in 0..count {
            let posted = from.send(peer, Lane::Data, [0; 3], &[&[1; 8]], Some(token)).unwrap();
            assert_ne!(posted, Posted::NoCredit);
            in_flight += u64::from(posted == Posted::InFlight);
        }
        let mut awaited = count;
        while in_flight + awaited > 0 {
            in_flight -= u64::from(matches!(from.poll(), Some(Event::Completed(_))));
            awaited -= u64::from(matches!(to.poll(), Some(Event::Message(_))));
        }
    };
    for io_uring in [true, false] {
        let (mut a, mut b) = pair(|config| config.tcp.io_uring = io_uring);
        let (to_b, to_a) = (a.peer(&b), b.peer(&a));
        let mut rounds = |count| {
            let before = allocations();
            for _ in 0..count {
                burst(&mut a.endpoint, to_b, &mut b.endpoint, 64);
                burst(&mut b.endpoint, to_a, &mut a.endpoint, 1);
                let _ = (a.endpoint.arm(), b.endpoint.arm());
            }
            allocations() - before
        };
        rounds(50);
        assert_eq!(rounds(200), 0);
    }
}
