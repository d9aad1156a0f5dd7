//! The shared-memory ring by itself: in one thread, and between two that spin.

use std::hint::{black_box, spin_loop};
use std::sync::atomic::AtomicU64;
use std::thread;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use tautline_driver::{self as types, Lane, ShmConfig};

#[path = "../../driver/src/ring/spsc.rs"]
#[expect(dead_code, reason = "only the driver uses all of it")]
mod spsc;
#[path = "../../driver/src/ring"]
mod ring {
    pub use std::sync::atomic as sync;
    pub mod copy_policy;
}
#[path = "../../driver/src/os"]
mod os {
    #[expect(dead_code, reason = "the ring needs only its copy")]
    pub mod cpu;
}

use spsc::{Consumer, LINE_BYTES, Producer, Shape, Storage};

const PAYLOAD_BYTES: [usize; 4] = [8, 256, 4 << 10, 32 << 10];

/// Two cache lines, since processors fetch lines in pairs.
#[derive(Default)]
#[repr(align(128))]
struct Pair([AtomicU64; 2 * LINE_BYTES / 8]);

/// A ring's memory on the heap, laid out as in a segment.
struct Memory {
    shape: Shape,
    returned: Pair,
    pairs: Vec<Pair>,
}

impl Memory {
    fn new() -> Self {
        let shape = Shape::of(ShmConfig::default().ring_bytes);
        let pairs = (0..(shape.lines + shape.slack_lines()).div_ceil(2)).map(|_| Pair::default());
        Self { shape, returned: Pair::default(), pairs: pairs.collect() }
    }

    fn ends(&self) -> (Producer<&Self>, Consumer<&Self>) {
        (Producer::new(self, self.shape), Consumer::new(self, self.shape))
    }
}

// SAFETY: `pairs` covers the shape's lines and slack, and atomics may be written through `&`.
unsafe impl Storage for &Memory {
    fn flag(&self, line: u64) -> &AtomicU64 {
        // SAFETY: the ring asks only for lines of its shape.
        unsafe { AtomicU64::from_ptr(self.for_writing(line, 1).cast()) }
    }

    fn returned(&self) -> &AtomicU64 {
        &self.returned.0[0]
    }

    fn for_writing(&self, line: u64, _: u64) -> *mut u8 {
        self.pairs.as_ptr().cast::<u8>().cast_mut().wrapping_add(line as usize * LINE_BYTES)
    }

    fn for_reading(&self, line: u64, lines: u64) -> *const u8 {
        self.for_writing(line, lines)
    }
}

fn send(producer: &mut Producer<&Memory>, payload: &[u8]) {
    while !producer.push(Lane::Data, 0, [1, 2, 3], &[payload], payload.len()) {
        while !producer.take_regained_credit() {
            spin_loop();
        }
    }
}

fn receive(consumer: &mut Consumer<&Memory>, into: &mut [u8]) {
    let record = loop {
        match consumer.front().expect("no record is oversized") {
            Some(record) => break record,
            None => spin_loop(),
        }
    };
    // SAFETY: the record has not been given back.
    into.copy_from_slice(unsafe { std::slice::from_raw_parts(record.payload, record.len) });
    black_box((record.kind, record.header, into));
    debug_assert!(!consumer.is_overspent(record.len));
    consumer.skip(record.len);
    consumer.return_credit();
}

/// Receives as a link does when messages go back and forth.
fn receive_reply(
    consumer: &mut Consumer<&Memory>,
    producer: &mut Producer<&Memory>,
    into: &mut [u8],
) {
    let record = loop {
        if let Some(record) = consumer.look(0) {
            break record;
        }
    };
    producer.expect_reply(record.len);
    // SAFETY: the record has not been given back.
    into.copy_from_slice(unsafe { std::slice::from_raw_parts(record.payload, record.len) });
    consumer.skip(record.len);
    producer.end_run();
    consumer.return_credit();
}

/// Times `count` steps, after a first step that touches the pages and waits for the other thread.
fn time(count: u64, mut step: impl FnMut()) -> Duration {
    step();
    let began = Instant::now();
    (0..count).for_each(|_| step());
    began.elapsed()
}

fn same_thread(len: usize, count: u64) -> Duration {
    let (memory, mut buffer) = (Memory::new(), vec![1; len]);
    let (mut producer, mut consumer) = memory.ends();
    time(count, || {
        send(&mut producer, &buffer);
        receive(&mut consumer, &mut buffer);
    })
}

fn stream(len: usize, count: u64) -> Duration {
    let (memory, payload, mut buffer) = (Memory::new(), vec![1; len], vec![0; len]);
    let (mut producer, mut consumer) = memory.ends();
    thread::scope(|scope| {
        scope.spawn(move || (0..=count).for_each(|_| send(&mut producer, &payload)));
        time(count, || receive(&mut consumer, &mut buffer))
    })
}

/// Half a round trip.
fn one_way(len: usize, count: u64) -> Duration {
    let (there, back, mut buffer) = (Memory::new(), Memory::new(), vec![1; len]);
    let ((mut ping, mut pinged), (mut pong, mut ponged)) = (there.ends(), back.ends());
    thread::scope(|scope| {
        scope.spawn(move || {
            let mut buffer = vec![0; len];
            for _ in 0..=count {
                receive_reply(&mut pinged, &mut pong, &mut buffer);
                send(&mut pong, &buffer);
            }
        });
        time(count, || {
            send(&mut ping, &buffer);
            receive_reply(&mut ponged, &mut ping, &mut buffer);
        }) / 2
    })
}

fn measure(criterion: &mut Criterion, name: &str, run: fn(usize, u64) -> Duration) {
    let mut group = criterion.benchmark_group(name);
    for len in PAYLOAD_BYTES {
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |bencher| {
            bencher.iter_custom(|count| run(len, count));
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    measure(&mut criterion, "ring/same thread", same_thread);
    measure(&mut criterion, "ring/two threads, stream", stream);
    measure(&mut criterion, "ring/two threads, one way", one_way);
    criterion.final_summary();
}
