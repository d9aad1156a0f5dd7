//! The one seed from which the randomised tests draw.
//!
//! It is 0 unless `TEST_SEED` gives another, so `cargo test` tries the same cases on every run.
//! `TEST_SEED=$RANDOM cargo test` tries fresh ones. Processes that a test starts inherit it.
#![allow(dead_code, reason = "several test binaries include this file, and each uses a part")]

use proptest::test_runner::{Config, RngSeed};

thread_local!(static OF_THE_RUN: u32 = read_and_print());

/// The test harness shows what a test printed only if the test fails.
fn read_and_print() -> u32 {
    let text = std::env::var_os("TEST_SEED").unwrap_or("0".into());
    let seed = text.to_str().and_then(|text| text.parse().ok());
    let seed = seed.unwrap_or_else(|| panic!("TEST_SEED takes a 32-bit number, not {text:?}"));
    eprintln!("seeded with TEST_SEED={seed}");
    seed
}

/// The seed of a test's case `number`. The run's seed changes only the upper half, so the low bits
/// can still choose what kind of case it is.
pub fn seed(number: u64) -> u64 {
    number ^ u64::from(OF_THE_RUN.with(|&seed| seed)) << 32
}

/// A generator for a test's case `number`.
pub fn rng(number: u64) -> fastrand::Rng {
    fastrand::Rng::with_seed(seed(number))
}

/// The configuration of a property test that tries so many cases.
pub fn cases(cases: u32) -> Config {
    let rng_seed = RngSeed::Fixed(seed(1));
    Config { cases, rng_seed, failure_persistence: None, ..Config::default() }
}
