//! The back end against bare sockets, which can do what no endpoint would.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::time::Instant;

use super::frame::{HEAD_BYTES, Head, KIND_GOODBYE, KIND_QUICK_ACK, MAX_PAYLOAD_BYTES};
use super::*;
use crate::os::poller::Poller;
use crate::queue::queue_pair::Nowhere;
use crate::types::{Cause, Lane};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A back end with one link, whose other end is `far`.
struct Rig {
    tcp: Box<dyn Backend>,
    poller: Poller,
    cq: CompletionQueue,
    /// The first header word of each frame that was handed up.
    numbers: Vec<u64>,
    qp: QueuePairId,
    far: TcpStream,
}

fn on_both_engines(case: impl Fn(Rig)) {
    for io_uring in [true, false] {
        let mut config = Config { host_timeout: Duration::from_millis(500), ..Config::default() };
        config.tcp.io_uring = io_uring;
        let poller = Poller::new().unwrap();
        let mut tcp = open(&config, poller.watcher(0)).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let far = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        far.set_read_timeout(Some(TIMEOUT)).unwrap();
        far.set_nodelay(true).unwrap();
        let (qp, _) = tcp.accept(peer(), None, Terms::default()).unwrap();
        let mut cq = CompletionQueue::new();
        tcp.attach(qp, listener.accept().unwrap().0, &mut cq);
        case(Rig { tcp, poller, cq, numbers: Vec::new(), qp, far });
    }
}

fn peer() -> Peer {
    Peer::numbered(0)
}

fn head(kind: u8, number: u64, len: usize) -> [u8; HEAD_BYTES] {
    Head { kind, header: [number, 0, 0], len }.encode()
}

impl Rig {
    fn send(&mut self, number: u64, payload: &[u8]) -> Posted {
        let (header, len, token) = ([number, 0, 0], payload.len(), Some(number));
        let frame = Frame { kind: 0, lane: Lane::Data, header, parts: &[payload], len, token };
        self.tcp.send(self.qp, &frame, &mut self.cq)
    }

    fn poll(&mut self) {
        let arrival = self.tcp.receive(&Nowhere, &mut self.cq);
        self.numbers.extend(arrival.map(|arrival| arrival.header[0]));
    }

    /// Polls, and sleeps whenever the back end allows it, so that a lost wakeup fails the test.
    #[track_caller]
    fn until<T>(&mut self, done: impl Fn(&mut Self) -> Option<T>) -> T {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            self.poll();
            let idle = self.tcp.arm(&mut self.cq);
            if let Some(outcome) = done(self) {
                return outcome;
            }
            self.poller.wait(Some(if idle { TIMEOUT } else { Duration::ZERO }));
            while let Some((_, key, readiness)) = self.poller.next() {
                self.tcp.ready(key, readiness, &mut self.cq);
            }
            assert!(Instant::now() < deadline, "stalled after {:?}", self.cq);
        }
    }

    #[track_caller]
    fn await_cause(&mut self) -> Cause {
        self.until(|rig| {
            rig.cq.iter().find_map(|report| match report {
                Entry::Broken(_, failure) => Some(failure.cause()),
                _ => None,
            })
        })
    }

    fn end(&mut self, how: Ending) {
        let failure = Failure::new(Cause::Evicted, "a test");
        self.tcp.end(self.qp, peer(), how, &failure, &mut self.cq);
    }

    #[track_caller]
    fn await_end(&mut self) {
        self.until(|rig| matches!(rig.cq.back(), Some(Entry::Ended(_))).then_some(()));
    }

    /// Closes the far end with a reset, as a process does that leaves input unread.
    fn reset(&mut self) {
        rustix::net::connect_unspec(&self.far).unwrap();
    }

    fn completed(&self) -> Vec<u64> {
        let token = |report: &Entry| match report {
            Entry::Finished(token, Ok(_)) => Some(*token),
            _ => None,
        };
        self.cq.iter().filter_map(token).collect()
    }
}

#[test]
fn a_malformed_frame_breaks_the_link_after_the_good_ones() {
    let malformed: [&[u8]; 5] = [
        b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n",
        &head(0, 0, MAX_PAYLOAD_BYTES + 1),
        &head(0, 0, u32::MAX as usize),
        &head(KIND_QUICK_ACK + 1, 0, 0),
        &head(KIND_GOODBYE, 0, 1),
    ];
    for bytes in malformed {
        on_both_engines(|mut rig| {
            rig.far.write_all(&[&head(0, 1, 0), bytes, &head(0, 2, 0)].concat()).unwrap();
            assert_eq!((rig.await_cause(), &rig.numbers[..]), (Cause::Protocol, &[1][..]));
            assert_eq!(rig.send(0, &[]), Posted::NoCredit);
        });
    }
}

#[test]
fn an_end_that_no_lifeline_explains_is_a_broken_path() {
    on_both_engines(|mut rig| {
        rig.far.write_all(&[&head(0, 1, 0)[..], &head(0, 2, 9), b"half"].concat()).unwrap();
        rig.far.shutdown(Shutdown::Write).unwrap();
        assert_eq!((rig.await_cause(), &rig.numbers[..]), (Cause::Unreachable, &[1][..]));
    });
}

#[test]
fn an_end_without_a_goodbye_sleeps_until_the_lifeline_explains_it() {
    for how in [Ending::Departed, Ending::Drain] {
        on_both_engines(|mut rig| {
            rig.far.write_all(&head(0, 1, 0)).unwrap();
            rig.far.shutdown(Shutdown::Write).unwrap();
            rig.until(|rig| rig.numbers.first().copied());
            // No timer is served here, so the wait cannot time out, however long this takes.
            while rig.tcp.is_costly_to_poll() {
                rig.poll();
            }
            assert!(rig.tcp.arm(&mut rig.cq) && rig.cq.is_empty(), "{:?}", rig.cq);
            rig.poller.wait(Some(Duration::ZERO));
            while let Some((_, key, _)) = rig.poller.next() {
                assert_eq!(key, TIMER_KEY, "the dead socket would keep a sleeper awake");
            }
            rig.end(how);
            assert!(matches!(rig.cq.make_contiguous(), [Entry::Ended(_)]));
        });
    }
}

#[test]
fn polls_count_as_costly_only_while_a_link_is_read_directly() {
    on_both_engines(|mut rig| {
        assert!(!rig.tcp.is_costly_to_poll());
        rig.far.write_all(&head(0, 1, 0)).unwrap();
        rig.until(|rig| rig.numbers.first().copied());
        assert!(rig.tcp.is_costly_to_poll());
        (0..3000).for_each(|_| rig.poll());
        assert!(!rig.tcp.is_costly_to_poll());
    });
}

#[test]
fn a_failed_write_leaves_the_cause_to_what_had_arrived() {
    for (last, cause) in [(KIND_GOODBYE, Cause::Departed), (0, Cause::Unreachable)] {
        on_both_engines(|mut rig| {
            rig.far.write_all(&[head(0, 1, 0), head(last, 2, 0)].concat()).unwrap();
            rig.reset();
            while rig.send(0, &[0; 20_000]) != Posted::NoCredit {}
            assert_eq!(rig.await_cause(), cause);
            assert_eq!(rig.numbers, if last == 0 { &[1, 2][..] } else { &[1] });
        });
    }
}

#[test]
fn a_burst_is_one_flush_and_starts_with_a_direct_write_unless_the_last_was_long() {
    on_both_engines(|mut rig| {
        for (count, direct) in [(8, true), (64, true), (64, false), (8, false), (8, true)] {
            assert_eq!(rig.send(0, &[]), if direct { Posted::Done } else { Posted::InFlight });
            assert!((1..count).all(|number| rig.send(number, &[]) == Posted::InFlight));
            assert_eq!(rig.completed(), []);
            rig.poll();
            assert_eq!(rig.completed(), Vec::from_iter(u64::from(direct)..count));
            let mut bytes = vec![0; count as usize * HEAD_BYTES];
            rig.far.read_exact(&mut bytes).unwrap();
            assert_eq!(bytes, Vec::from_iter((0..count).flat_map(|number| head(0, number, 0))));
            rig.cq.clear();
        }
    });
}

#[test]
fn a_link_drains_only_once_the_peers_kernel_has_it_all() {
    on_both_engines(|mut rig| {
        let payload = vec![7; MAX_PAYLOAD_BYTES];
        let sent =
            (0..).take_while(|&number| rig.send(number, &payload) != Posted::NoCredit).count();
        assert!(!rig.tcp.drained(rig.qp, &mut rig.cq));
        // The far end reads, but neither answers nor closes.
        let mut far = rig.far.try_clone().unwrap();
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            far.read_to_end(&mut bytes).map(|_| bytes)
        });
        rig.until(|rig| rig.tcp.drained(rig.qp, &mut rig.cq).then_some(()));
        rig.end(Ending::Cut);
        let bytes = reader.join().unwrap().unwrap();
        assert_eq!(bytes.len(), sent * (HEAD_BYTES + MAX_PAYLOAD_BYTES) + HEAD_BYTES);
        assert!(bytes.ends_with(&head(KIND_GOODBYE, 0, 0)));
    });
}

#[test]
fn a_peer_that_closes_after_our_goodbye_has_not_crashed() {
    on_both_engines(|mut rig| {
        rig.tcp.drained(rig.qp, &mut rig.cq);
        rig.far.read_exact(&mut [0; HEAD_BYTES]).unwrap();
        rig.reset();
        assert_eq!(rig.await_cause(), Cause::Departed);
    });
}

#[test]
fn draining_hands_up_what_had_arrived_and_waits_for_no_end() {
    on_both_engines(|mut rig| {
        rig.far.write_all(&[head(0, 1, 0), head(0, 2, 0), head(0, 3, 50)].concat()).unwrap();
        rig.until(|rig| rig.numbers.first().copied());
        rig.end(Ending::Drain);
        rig.await_end();
        assert_eq!(rig.numbers, [1, 2]);
    });
}

#[test]
fn a_departed_peer_is_read_to_its_end_but_not_for_ever() {
    for goodbye in [&head(KIND_GOODBYE, 0, 0)[..], &[]] {
        on_both_engines(|mut rig| {
            rig.end(Ending::Departed);
            rig.poll();
            assert!(rig.cq.is_empty());
            rig.far.write_all(&[&head(0, 1, 0), goodbye].concat()).unwrap();
            rig.await_end();
            assert_eq!(rig.numbers, [1]);
        });
    }
}

#[test]
fn an_ended_link_fails_what_was_queued_and_ends_once() {
    on_both_engines(|mut rig| {
        assert_eq!([rig.send(0, &[]), rig.send(1, &[])], [Posted::Done, Posted::InFlight]);
        for how in [Ending::Drain, Ending::Cut, Ending::Cut] {
            rig.end(how);
        }
        rig.poll();
        let cq = rig.cq.make_contiguous();
        assert!(matches!(cq, [Entry::Finished(1, Err(_)), Entry::Ended(_)]), "{cq:?}");
    });
}

#[test]
fn a_socket_that_turns_hot_and_cold_keeps_its_order() {
    on_both_engines(|mut rig| {
        let mut random = crate::fuzzing::seeds::rng(1);
        for round in 0..200 {
            // Each round leaves half a head behind, to be finished in the link's next state.
            let (this, next) = (head(0, round, 0), head(0, round + 1, 0));
            let from = if round == 0 { 0 } else { 16 };
            rig.far.write_all(&[&this[from..], &next[..16]].concat()).unwrap();
            rig.until(|rig| (rig.numbers.last() == Some(&round)).then_some(()));
            for _ in 0..[0, 100, 3000][random.usize(..3)] {
                rig.poll();
            }
        }
        assert_eq!(rig.numbers, Vec::from_iter(0..200));
    });
}

#[test]
fn wrong_settings_are_named() {
    let refusal = |adjust: fn(&mut Config)| {
        let mut config = Config::default();
        adjust(&mut config);
        open(&config, Poller::new().unwrap().watcher(0)).err().unwrap().to_string()
    };
    assert!(refusal(|config| config.tcp.receive_buffers = 0).contains("receive_buffers"));
    assert!(refusal(|config| config.tcp.socket_buffer_bytes = Some(0)).contains("socket_buffer"));
}

/// Sends as a blocking caller does. Returns the kinds of the frames that arrive with no further
/// call.
fn send_one_by_one(rig: &mut Rig, count: u64) -> Vec<u8> {
    for number in 0..count {
        if rig.send(number, &[]) == Posted::InFlight {
            rig.poll();
        }
    }
    let next = |number| {
        let mut bytes = [0; HEAD_BYTES];
        rig.far.read_exact(&mut bytes).unwrap();
        let head = Head::decode(&bytes).unwrap();
        assert_eq!(head.header[0], number);
        head.kind
    };
    (0..count).map(next).collect()
}

#[test]
fn a_long_run_of_lone_writes_asks_for_acknowledgements_and_arrives_with_no_further_call() {
    on_both_engines(|mut rig| {
        let kinds = send_one_by_one(&mut rig, 100);
        assert_eq!((&kinds[..7], &kinds[8..]), (&[0; 7][..], &[KIND_QUICK_ACK; 92][..]));
        // Waiting ends the run, so a request after it is not held back.
        assert!(rig.tcp.arm(&mut rig.cq));
        assert_eq!(send_one_by_one(&mut rig, 3), [0; 3]);
    });
}

#[test]
fn frames_that_ask_for_acknowledgements_are_handed_up_as_messages() {
    on_both_engines(|mut rig| {
        for number in 0..50 {
            rig.far.write_all(&head(KIND_QUICK_ACK, number, 0)).unwrap();
            let arrival = std::iter::repeat_with(|| rig.tcp.receive(&Nowhere, &mut rig.cq));
            let began = Instant::now();
            let arrival = arrival.take_while(|_| began.elapsed() < TIMEOUT).flatten().next();
            assert_eq!(arrival.map(|it| (it.kind, it.header[0])), Some((0, number)));
        }
    });
}
