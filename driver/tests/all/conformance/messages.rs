//! Messages arrive whole, once and in order.

use tautline_driver::{CONTROL_PAYLOAD_BYTES, ErrorKind, Lane, Operation, Posted};

use super::setup::Setup;
use crate::support::pattern;

pub fn every_size_arrives_whole_and_in_order(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    // Above two pages, test only every 251st size and the sizes near the limit.
    for len in (0..=max).filter(|len| *len <= 8256 || len % 251 == 0 || max - len <= 72) {
        pair.send(Lane::Data, len);
    }
    pair.settle();
}

pub fn gathered_parts_are_joined(setup: &Setup) {
    let mut pair = setup.pair();
    let (max, to_b) = (pair.link().max_payload_bytes, pair.to_b);
    let shapes: [&[usize]; 8] = [
        &[],
        &[0, 0, 0],
        &[1, 0, 2],
        &[7, 9, 17, 31],
        &[3; 100],
        &[1, max - 1],
        &[max - 1, 1],
        &[max / 3, 0, max / 3, max / 3],
    ];
    for (seed, shape) in (0..).zip(shapes) {
        let parts: Vec<_> = (0..).zip(shape).map(|(nth, &len)| pattern(seed + nth, len)).collect();
        let slices: Vec<&[u8]> = parts.iter().map(Vec::as_slice).collect();
        let header = [u64::MAX, seed, 0];
        while pair.a.endpoint.send(to_b, Lane::Data, header, &slices, None).unwrap()
            == Posted::NoCredit
        {
            pair.poll_all();
        }
        // The parts are the caller's again as soon as the post returns.
        let joined = parts.concat();
        parts.into_iter().for_each(|mut part| part.fill(0));
        while pair.b.log.inbox.is_empty() {
            pair.poll_all();
        }
        let message = pair.b.log.inbox.pop_front().unwrap();
        assert!(message.header == header && message.payload == joined, "parts of {shape:?}");
    }
}

pub fn oversize_is_refused_and_harms_nothing(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    for (lane, limit) in [(Lane::Data, max), (Lane::Control, CONTROL_PAYLOAD_BYTES)] {
        let parts: [&[u8]; 2] = [&vec![0; limit], &[0]];
        let error = pair.a.endpoint.send(pair.to_b, lane, [0; 3], &parts, Some(0)).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Limit(_)), "{error}");
        assert_eq!((error.peer(), error.operation()), (Some(pair.to_b), Some(Operation::Send)));
        pair.send(lane, limit);
    }
    pair.settle();
}

pub fn lanes_share_one_order(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    let mut random = crate::support::seeds::rng(1);
    for _ in 0..1000 {
        match random.u8(..8) {
            0 => pair.send(Lane::Data, random.usize(..=max)),
            1..4 => pair.send(Lane::Data, random.usize(..100)),
            _ => pair.send(Lane::Control, random.usize(..=CONTROL_PAYLOAD_BYTES)),
        }
    }
    pair.settle();
}

pub fn sends_without_a_token_arrive_and_report_nothing(setup: &Setup) {
    let mut pair = setup.pair();
    for number in 0..2000 {
        while pair.a.endpoint.send(pair.to_b, Lane::Data, [number; 3], &[], None).unwrap()
            == Posted::NoCredit
        {
            pair.poll_all();
        }
    }
    // The log panics on a completion with an unknown token.
    while pair.b.log.inbox.len() < 2000 {
        pair.poll_all();
    }
    assert!(pair.b.log.inbox.iter().map(|message| message.header[0]).eq(0..2000));
}

pub fn a_completed_send_needs_no_further_call(setup: &Setup) {
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    for len in [0, 8, 1000, max, 8, max, 0].repeat(8) {
        pair.send(Lane::Data, len);
        while !pair.a.log.in_flight.is_empty() {
            pair.poll_all();
        }
        pair.b.receive(pair.to_a, pair.a.sent(pair.to_b));
    }
    pair.settle();
}

pub fn a_completed_burst_needs_no_further_call(setup: &Setup) {
    let mut pair = setup.pair();
    for (count, len) in [(2, 8), (3, 0), (17, 8), (100, 64), (300, 1024)] {
        let mut due = 0;
        for _ in 0..count {
            pair.send(Lane::Data, len);
            if !pair.a.log.in_flight.contains(&pair.a.token) {
                due = pair.a.sent(pair.to_b);
            }
        }
        pair.b.receive(pair.to_a, due);
        while !pair.a.log.in_flight.is_empty() {
            pair.poll_all();
        }
        pair.b.receive(pair.to_a, pair.a.sent(pair.to_b));
    }
    pair.settle();
}

pub fn both_directions_flood_at_once(setup: &Setup) {
    const COUNT: u64 = 2000;
    let mut pair = setup.pair();
    let max = pair.link().max_payload_bytes;
    let flood = |node: &mut crate::support::Node, peer| {
        for nth in 1..COUNT as usize {
            node.send(peer, if nth % 16 == 0 { max } else { nth % 300 });
            node.check(peer);
        }
        node.receive(peer, COUNT);
        node.flush();
    };
    setup.together(|| flood(&mut pair.a, pair.to_b), || flood(&mut pair.b, pair.to_a));
    pair.settle();
}
