//! Test data that is cheap to make in an unoptimised build.

use std::sync::LazyLock;

use tautline_driver::Span;

/// A prime, so that data which is misplaced by a power of two never matches.
const PERIOD: usize = 65_521;

static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut noise = vec![0; PERIOD];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    noise
});

pub fn contents(span: &Span) -> Vec<u8> {
    let mut bytes = vec![0; span.len()];
    span.copy_to(0, &mut bytes);
    bytes
}

/// `len` bytes that depend on `seed`.
pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(len);
    let mut from = (seed.wrapping_mul(7919) % PERIOD as u64) as usize;
    while bytes.len() < len {
        bytes.extend_from_slice(&NOISE[from..PERIOD.min(from + len - bytes.len())]);
        from = 0;
    }
    bytes
}
