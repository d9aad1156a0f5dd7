//! What link credits cost per message, for both ends together.

use std::hint::black_box;

use criterion::Criterion;
use tautline_driver::{self as types, Lane};

#[path = "../../driver/src/queue/credit.rs"]
mod credit;

use credit::{Credits, Violation, Window};

const WINDOW: Window = Window::new(64, 8);

/// Delivers one message, and the credit update that it may trigger.
fn deliver(from: &mut Credits, to: &mut Credits) -> Result<(), Violation> {
    to.on_message(from.spend(black_box(Lane::Data)).expect("credit keeps coming back"))?;
    to.drain();
    to.take_update().map_or(Ok(()), |returned| from.on_update(returned))
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group(format!("credits/{} slots", WINDOW.slots()));
    for (name, replies) in [("returned in batches", false), ("returned on replies", true)] {
        group.bench_function(name, |bencher| {
            let (mut a, mut b) = (Credits::new(WINDOW), Credits::new(WINDOW));
            let (mut from, mut to) = (&mut a, &mut b);
            bencher.iter(|| {
                deliver(black_box(from), black_box(to)).map_err(Violation::words).unwrap();
                if replies {
                    std::mem::swap(&mut from, &mut to);
                }
            });
        });
    }
    group.bench_function("refused", |bencher| {
        let mut exhausted = Credits::new(WINDOW);
        while exhausted.spend(Lane::Data).is_some() {}
        bencher.iter(|| black_box(&mut exhausted).spend(Lane::Data));
    });
    group.finish();
    criterion.final_summary();
}
