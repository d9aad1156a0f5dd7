//! What one match costs when many entries that do not match are queued before it.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};
use tautline_core::{Label, Matcher, Pattern};

const DEPTHS: [u64; 4] = [0, 100, 10_000, 1_000_000];
const WANTED: Label = Label { source: 1, tag: u64::MAX, serial: 0 };

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for (name, source) in [("named source", Some(WANTED.source)), ("any source", None)] {
        let mut group = criterion.benchmark_group(format!("matching/{name}"));
        let pattern = Pattern { source, tag: Some(WANTED.tag) };
        for depth in DEPTHS {
            let mut matcher = Matcher::<u64, u64>::masked(u64::MAX);
            (0..depth).for_each(|tag| _ = matcher.post(Pattern { source, tag: Some(tag) }, tag));
            group.bench_function(BenchmarkId::new("posted first", depth), |bencher| {
                bencher.iter(|| {
                    matcher.post(black_box(pattern), 0);
                    matcher.take_receive(black_box(WANTED)).unwrap()
                });
            });

            let mut matcher = Matcher::<u64, u64>::masked(u64::MAX);
            (0..depth).for_each(|tag| _ = matcher.keep(Label { tag, ..WANTED }, tag));
            group.bench_function(BenchmarkId::new("arrived first", depth), |bencher| {
                bencher.iter(|| {
                    matcher.keep(black_box(WANTED), 0);
                    let place = matcher.find(black_box(pattern)).unwrap();
                    matcher.take_message(place)
                });
            });
            let oldest = matcher.oldest_message().map(|place| matcher.message(place).1);
            assert_eq!(oldest, (depth > 0).then_some(0), "the queue has kept its depth");
        }
        group.finish();
    }
    criterion.final_summary();
}
