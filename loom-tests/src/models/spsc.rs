//! Records and credits, between a producer and a consumer that both spin.

use loom::thread;

use super::bounded;
use crate::ring_storage::{LoomStorage, ring};
use crate::spsc::{Consumer, LINE_BYTES, Producer, Shape};
use crate::types::Lane::{self, Control, Data};

/// A ring that a reserve, a batch and the largest record fill exactly.
pub fn tiny(batch_lines: u64) -> Shape {
    let bytes = 4 * LINE_BYTES;
    let max_payload_bytes = if batch_lines == 1 { LINE_BYTES } else { 0 };
    Shape { reserve_lines: 1, batch_lines, max_payload_bytes, ..Shape::of(bytes) }
}

#[derive(Clone, Copy)]
struct Sent {
    position: u64,
    len: usize,
}

impl Sent {
    /// The payload repeats the flag that the consumer expects on that line one lap later, so stale
    /// payload could pass for a record.
    fn payload(self) -> Vec<u8> {
        let flag = (1 << 31 | (self.position + 1 + tiny(1).lines)) << 32;
        flag.to_ne_bytes().into_iter().cycle().take(self.len).collect()
    }

    fn push(self, producer: &mut Producer<LoomStorage>, lane: Lane) -> bool {
        producer.push(lane, 7, [self.position; 3], &[&self.payload()], self.len)
    }

    fn expect(self, consumer: &mut Consumer<LoomStorage>) {
        let record = loop {
            match consumer.front().expect("no record is oversized") {
                Some(record) => break record,
                None => thread::yield_now(),
            }
        };
        // SAFETY: the record has not been given back.
        let payload = unsafe { std::slice::from_raw_parts(record.payload, record.len) };
        assert_eq!((record.kind, record.header), (7, [self.position; 3]));
        assert_eq!(payload, self.payload());
        assert!(!consumer.is_overspent(record.len));
        consumer.skip(record.len);
        consumer.return_credit();
    }
}

/// Sends payloads of these lengths. After a refusal, the producer retries only once it has regained
/// credit.
fn stream(shape: Shape, lens: &'static [usize]) {
    bounded(2, move || {
        let records = lens.iter().scan(0, |next, &len| {
            let position = *next;
            *next += 1 + (len / LINE_BYTES) as u64;
            Some(Sent { position, len })
        });
        let (mut producer, mut consumer) = ring(shape);
        let expected = records.clone();
        let receiving = thread::spawn(move || {
            expected.for_each(|record| record.expect(&mut consumer));
            assert!(consumer.peek().is_none(), "a record that nobody sent");
        });
        for record in records {
            if !record.push(&mut producer, Data) {
                while !producer.take_regained_credit() {
                    thread::yield_now();
                }
                assert!(!producer.is_over_returned());
                assert!(record.push(&mut producer, Data), "the credit was not enough");
            }
        }
        receiving.join().unwrap();
    });
}

#[test]
fn small_records_arrive_in_order_over_more_than_a_lap() {
    stream(tiny(1), &[8, 0, 32, 8, 8]);
}

#[test]
fn a_record_at_the_end_runs_into_the_slack() {
    stream(tiny(1), &[8, 64, 64, 8]);
}

#[test]
fn stale_payload_never_passes_for_a_flag() {
    stream(tiny(1), &[64, 64, 8, 8]);
}

#[test]
fn a_blocked_producer_gets_credit_in_batches() {
    stream(tiny(2), &[0; 6]);
}

#[test]
fn data_leaves_the_reserve_to_control() {
    bounded(3, || {
        let (mut producer, mut consumer) = ring(tiny(1));
        let at = |position| Sent { position, len: 0 };
        let receiving = thread::spawn(move || {
            at(0).expect(&mut consumer);
            consumer
        });
        let mut sent = 0;
        while at(sent).push(&mut producer, Data) {
            sent += 1;
        }
        assert!(at(sent).push(&mut producer, Control), "data has used the reserve up");
        let mut consumer = receiving.join().unwrap();
        (1..=sent).for_each(|position| at(position).expect(&mut consumer));
    });
}
