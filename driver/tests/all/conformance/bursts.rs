//! Bursts read the same messages as polls do, and keep nothing else waiting.

use tautline_driver::{Armed, Cause, Failure, Lane};

use super::setup::{Pair, QUIET, Setup, join};
use crate::support::{pattern, poll_all};

/// Sends one message from `a`, and returns once a burst of `b` has seen it without taking it.
fn send_and_peek(pair: &mut Pair) {
    pair.settle();
    let number = pair.a.sent(pair.to_b);
    pair.send(Lane::Data, 100);
    loop {
        poll_all([&mut pair.a]);
        let Some(mut burst) = pair.b.endpoint.burst(Some(pair.to_a)) else { continue };
        let Some(message) = burst.peek() else { continue };
        assert_eq!((message.peer, message.header[0]), (pair.to_a, number));
        assert_eq!(message.payload, pattern(number, 100));
        assert_eq!(burst.next_if(|_| None::<()>), None);
        return burst.end();
    }
}

/// Has `b` take what it can by a burst, or else poll. Returns how many messages the burst took.
fn burst_or_poll(pair: &mut Pair, is_named: bool) -> usize {
    let count = pair.b.burst(is_named.then_some(pair.to_a));
    if count == 0 {
        poll_all([&mut pair.b, &mut pair.a]);
    }
    count
}

pub fn bursts_and_polls_take_every_message_in_order(setup: &Setup) {
    let mut pair = setup.pair();
    // This also makes short sends take their inline branch.
    pair.a.endpoint.take_over_poll_timer();
    let max = pair.link().max_payload_bytes;
    for is_named in [true, false] {
        let mut by_burst = 0;
        for len in [0, 8, 32, 33, 1000, 8, max, 8].repeat(50) {
            while !pair.a.try_send(pair.to_b, Lane::Data, len) {
                by_burst += burst_or_poll(&mut pair, is_named);
            }
        }
        while pair.b.check(pair.to_a) < pair.a.sent(pair.to_b) {
            by_burst += burst_or_poll(&mut pair, is_named);
        }
        assert!(by_burst > 0, "no burst took a message");
        pair.settle();
    }
}

pub fn a_message_that_a_burst_leaves_stays_for_the_next_poll(setup: &Setup) {
    let mut pair = setup.pair();
    send_and_peek(&mut pair);
    assert!(pair.b.poll());
    assert_eq!(pair.b.check(pair.to_a), pair.a.sent(pair.to_b));

    send_and_peek(&mut pair);
    assert_eq!(pair.b.endpoint.arm(), Armed::Busy);
    pair.settle();

    // A message that is taken stays taken, even if its burst is not ended.
    send_and_peek(&mut pair);
    assert_eq!(pair.b.endpoint.burst(Some(pair.to_a)).unwrap().next_if(|_| Some(())), Some(()));
    assert!(!pair.b.wait_for(QUIET));
}

pub fn a_burst_returns_credit_with_no_further_call(setup: &Setup) {
    let mut pair = setup.pair();
    send_and_peek(&mut pair);
    assert_eq!(pair.b.burst(Some(pair.to_a)), 1);
    // On a link with a single credit, this send needs the credit of that very message.
    pair.a.send(pair.to_b, 8);
    pair.settle();
}

pub fn a_burst_gives_way_to_other_peers_and_to_timers(setup: &Setup) {
    let (mut pair, mut modest) = (setup.pair(), setup.node());
    let (to_b, to_modest) = join(&mut modest, &mut pair.b);
    // The receiver polls only when it gets no burst, and the flood never lets it run dry.
    for round in 0.. {
        assert!(round < 200_000, "the modest peer or the alarm is never heard");
        for _ in 0..4 {
            pair.a.try_send(pair.to_b, Lane::Data, 512);
        }
        if round == 100 {
            let now = pair.b.endpoint.now();
            pair.b.endpoint.set_alarm(Some(now));
        }
        if round >= 100 && modest.sent(to_b) == 1 {
            modest.try_send(to_b, Lane::Data, 8);
        }
        pair.a.poll();
        modest.poll();
        burst_or_poll(&mut pair, true);
        if pair.b.check(to_modest) == 2 && pair.b.log.alarms == 1 {
            break;
        }
    }
    pair.settle();
}

pub fn a_burst_gives_way_to_the_completion_queue(setup: &Setup) {
    let (mut pair, mut other) = (setup.pair(), setup.node());
    let (_, to_other) = join(&mut other, &mut pair.b);
    send_and_peek(&mut pair);
    pair.b.endpoint.fence(to_other, Failure::new(Cause::Evicted, "test"));
    assert!(pair.b.endpoint.burst(Some(pair.to_a)).is_none());
    assert!(pair.b.poll() && pair.b.log.failed.contains_key(&to_other));
    assert_eq!(pair.b.burst(Some(pair.to_a)), 1);
}

pub fn eviction_drops_a_message_that_a_burst_has_seen(setup: &Setup) {
    let mut pair = setup.pair();
    send_and_peek(&mut pair);
    pair.b.endpoint.fence(pair.to_a, Failure::new(Cause::Evicted, "test"));
    pair.b.failure(pair.to_a);
    assert_eq!(pair.b.burst(None) + pair.b.burst(Some(pair.to_a)), 0);
    while pair.b.wait_for(QUIET) {}
    assert!(pair.b.log.inbox.is_empty());
}

pub fn an_owner_of_the_poll_timer_is_told_to_poll_after_a_pause(setup: &Setup) {
    let mut pair = setup.pair();
    pair.settle();
    pair.b.endpoint.take_over_poll_timer();
    for reads_clock in [true, false] {
        let (now, alarms) = (pair.b.endpoint.now(), pair.b.log.alarms);
        pair.b.endpoint.set_alarm(Some(now));
        setup.pause(QUIET);
        let endpoint = &mut pair.b.endpoint;
        if reads_clock {
            assert!(endpoint.read_clock());
        } else {
            // One of any two calls in a row reads the clock.
            assert!(endpoint.is_poll_due() || endpoint.is_poll_due());
        }
        assert!(pair.b.poll() && pair.b.log.alarms == alarms + 1);
    }
}

pub fn a_stream_has_chunks_that_the_link_takes(setup: &Setup) {
    let pair = setup.pair();
    for len in [0, 1, 100 << 10, 1 << 30] {
        let chunk_bytes = pair.a.endpoint.chunk_bytes(pair.to_b, len);
        assert!((1..=pair.link().max_payload_bytes).contains(&chunk_bytes));
    }
}
