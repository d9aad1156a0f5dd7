//! The ring in real segments, at the shapes that endpoints use.

use std::collections::VecDeque;

use proptest::prelude::*;

use crate::ring::spsc::{Consumer, LINE_BYTES, Producer, Shape};
use crate::transport::shm::segment::{Lines, Segment};
use crate::types::{CONTROL_PAYLOAD_BYTES, Lane};

const SMALLEST_BYTES: usize = 16 << 10;

/// A ring, and the records that it should hold.
struct Checked {
    producer: Producer<Lines>,
    consumer: Consumer<Lines>,
    expected: VecDeque<(u64, Vec<u8>)>,
    /// The position of the next record.
    head: u64,
    segment: Segment,
}

impl Checked {
    fn new(ring_bytes: usize) -> Self {
        let (segment, _) = Segment::create(Shape::of(ring_bytes)).unwrap();
        // SAFETY: both views of the one ring live beside the segment.
        let ([writing, _], [reading, _]) = unsafe { (segment.rings(), segment.rings()) };
        Self {
            producer: Producer::new(writing, segment.shape),
            consumer: Consumer::new(reading, segment.shape),
            expected: VecDeque::new(),
            head: 0,
            segment,
        }
    }

    /// Fills each line of the payload with the flag that the consumer expects there one lap later.
    fn push(&mut self, lane: Lane, len: usize) -> bool {
        let mut payload = Vec::with_capacity(len + LINE_BYTES);
        let mut next = self.head + 1;
        while payload.len() < len {
            let flag = (1 << 31 | (next + self.segment.shape.lines)) << 32;
            payload.extend_from_slice(bytemuck::bytes_of(&[flag; LINE_BYTES / 8]));
            next += 1;
        }
        payload.truncate(len);
        let (front, back) = payload.split_at(len / 3);
        let pushed = self.producer.push(lane, 3, [self.head, 1, 2], &[front, &[], back], len);
        if pushed {
            self.expected.push_back((self.head, payload));
            self.head = if len <= 32 { self.head + 1 } else { next };
        }
        pushed
    }

    fn pop(&mut self) -> bool {
        let found = self.consumer.front().unwrap().map(|record| {
            assert!(!self.consumer.is_overspent(record.len));
            self.consumer.skip(record.len);
            // SAFETY: the record has not been given back.
            let payload = unsafe { std::slice::from_raw_parts(record.payload, record.len) };
            (record.kind, record.header, payload.to_vec())
        });
        assert_eq!(found, self.expected.pop_front().map(|(at, bytes)| (3, [at, 1, 2], bytes)));
        self.consumer.return_credit();
        found.is_some()
    }

    fn drain(&mut self) {
        while self.pop() {}
    }
}

#[test]
fn every_size_arrives_whole_and_leaves_no_false_flag() {
    let mut ring = Checked::new(SMALLEST_BYTES);
    for len in 0..=ring.segment.shape.max_payload_bytes {
        assert!(ring.push(Lane::Data, len));
        ring.drain();
    }
}

#[test]
fn the_largest_record_fits_at_every_line_of_a_drained_ring() {
    let mut ring = Checked::new(SMALLEST_BYTES);
    let Shape { lines, max_payload_bytes, .. } = ring.segment.shape;
    for line in 0..lines {
        while ring.head % lines != line {
            assert!(ring.push(Lane::Data, 0));
            ring.drain();
        }
        assert!(ring.push(Lane::Data, max_payload_bytes));
        ring.drain();
    }
}

#[test]
fn every_shape_has_room_for_its_reserve_a_batch_and_its_largest_record() {
    for shape in (14..=26).map(|bits| Shape::of(1 << bits)) {
        assert!(shape.reserve_lines + shape.batch_lines + shape.slack_lines() <= shape.lines);
        assert!((1 << 10..1 << 24).contains(&shape.max_payload_bytes));
    }
}

#[test]
fn a_ring_full_of_data_takes_control_and_announces_credit_once() {
    let mut ring = Checked::new(SMALLEST_BYTES);
    while ring.push(Lane::Data, 0) {}
    for _ in 0..4 {
        assert!(ring.push(Lane::Control, CONTROL_PAYLOAD_BYTES));
    }
    assert!(!ring.producer.take_regained_credit());
    ring.drain();
    assert!(ring.producer.take_regained_credit() && !ring.producer.take_regained_credit());
}

proptest! {
    #![proptest_config(crate::fuzzing::seeds::cases(64))]

    #[test]
    fn any_traffic_arrives_in_order_and_credit_always_follows_a_refusal(
        ring_bits in 14..=18u32,
        // A length in thousandths of the lane's limit, whether it is control, and pops to follow.
        steps in prop::collection::vec(
            (prop_oneof![0..=4usize, 0..=1000usize], any::<bool>(), 0..5usize),
            0..300,
        ),
    ) {
        let mut ring = Checked::new(1 << ring_bits);
        for (share, control, pops) in steps {
            let lane = if control { Lane::Control } else { Lane::Data };
            let limit = if control { CONTROL_PAYLOAD_BYTES } else { ring.segment.shape.max_payload_bytes };
            let len = limit * share / 1000;
            if !ring.push(lane, len) {
                while !ring.producer.take_regained_credit() {
                    prop_assert!(ring.pop(), "a drained ring has no room");
                }
                prop_assert!(ring.push(lane, len));
            }
            for _ in 2..pops {
                ring.pop();
            }
            prop_assert!(!ring.producer.is_over_returned());
        }
        ring.drain();
    }
}
