//! Choosing between the caches and main memory, as the way to another core.

use super::copy;

/// Below this, going round the caches never pays for its fence.
pub(crate) const BULK_BYTES: usize = 2 << 10;
/// Only here is there a way round the caches, and so a measure of distance.
const TRIALS: bool = cfg!(target_arch = "x86_64");
/// Copies between two trials, while they confirm the choice and while they do not.
const TRIAL_PERIODS: [u32; 2] = [256, 4];
/// The clock and the fence are too great a part of the time of a shorter copy.
const TELLING_BYTES: usize = 16 << 10;

/// Copies to memory that another processor will read, through the caches or round them.
///
/// Between cores that share no cache, main memory is often the faster way, by a factor of two or
/// more. A scheduler or hypervisor can change that at any time, so now and then both are timed.
pub(crate) struct CopyPolicy {
    /// From -2 to 1; the caches are used while it is negative.
    leaning: i8,
    until_trial: u32,
    /// How many long messages it still declines, where it loses, before one comes for a trial.
    to_decline: u32,
    /// The first half of a trial: what a KiB cost the usual way.
    usual_ns: u64,
    /// The least that a KiB of a long copy has cost. Noise and fresh pages only ever add.
    best_ns: Option<u64>,
}

impl CopyPolicy {
    pub fn new() -> Self {
        Self {
            leaning: -1,
            until_trial: TRIAL_PERIODS[1],
            to_decline: 0,
            usual_ns: 0,
            best_ns: None,
        }
    }

    #[inline(always)]
    pub fn bypasses_caches(&self) -> bool {
        self.leaning >= 0
    }

    /// Whether a long message should come this way, when it could go another that does not depend
    /// on distance. Where this way `loses`, that is only when a trial is due.
    pub fn wants_more(&mut self, loses: bool) -> bool {
        if loses && self.to_decline > 0 {
            self.to_decline -= 1;
            return false;
        }
        if loses {
            // Its copies come later, and the messages in between must not all follow it.
            (self.until_trial, self.to_decline) = (self.until_trial.min(2), TRIAL_PERIODS[0] / 4);
        }
        TRIALS
    }

    pub fn best_ns_per_kib(&self) -> Option<u64> {
        self.best_ns
    }

    /// A later store with `Release` publishes the bytes, whichever way they went.
    ///
    /// # Safety
    /// `len` bytes can be read at `from` and written at `to`, and the two do not overlap.
    #[inline(never)]
    pub unsafe fn copy(&mut self, from: *const u8, to: *mut u8, len: usize) {
        // SAFETY: the caller's promise.
        let go =
            |bypass| unsafe { if bypass { stream(from, to, len) } else { copy(from, to, len) } };
        let usual = self.bypasses_caches();
        self.until_trial -= u32::from(TRIALS);
        match self.until_trial {
            2.. => go(usual),
            1 => {
                self.usual_ns = Self::time_per_kib(len, || go(usual));
                if len >= TELLING_BYTES {
                    self.best_ns = Some(self.usual_ns.min(self.best_ns.unwrap_or(u64::MAX)));
                }
            }
            0 => self.judge(Self::time_per_kib(len, || go(!usual))),
        }
    }

    /// In nanoseconds.
    pub fn time_per_kib(len: usize, copy: impl FnOnce()) -> u64 {
        let began = std::time::Instant::now();
        copy();
        // SeqCst: pairs with nothing. It only waits for the stores, so that they are timed.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        began.elapsed().as_nanos() as u64 * 1024 / len.max(1) as u64
    }

    fn judge(&mut self, unusual_ns: u64) {
        let (cached_ns, bypassed_ns) = match self.bypasses_caches() {
            true => (unusual_ns, self.usual_ns),
            false => (self.usual_ns, unusual_ns),
        };
        // The reader's cost is not seen here, and is higher from memory if the two are near.
        let step = if 5 * bypassed_ns < 4 * cached_ns { 1 } else { -1 };
        self.leaning = (self.leaning + step).clamp(-2, 1);
        self.until_trial = TRIAL_PERIODS[usize::from(matches!(self.leaning, -1 | 0))];
        self.to_decline = self.until_trial / 4;
    }
}

/// Copies whole lines without bringing them into a cache. The contract is [`CopyPolicy::copy`]'s.
#[cfg(target_arch = "x86_64")]
unsafe fn stream(from: *const u8, to: *mut u8, len: usize) {
    use std::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};

    let start = to.align_offset(64).min(len);
    let end = len - (len - start) % 64;
    // SAFETY: the three ranges make up `len` bytes, and the middle one is aligned at `to`. The
    // fence orders those stores before any later one, as all other stores are.
    unsafe {
        copy(from, to, start);
        copy(from.add(end), to.add(end), len - end);
        for line in (start..end).step_by(64) {
            let (from, to) = (from.add(line).cast::<__m128i>(), to.add(line).cast::<__m128i>());
            (0..4).for_each(|at| _mm_stream_si128(to.add(at), _mm_loadu_si128(from.add(at))));
        }
        _mm_sfence();
    }
}

/// No trial is ever due here, so this is not reached.
#[cfg(not(target_arch = "x86_64"))]
use std::ptr::copy_nonoverlapping as stream;

#[cfg(test)]
mod tests {
    #[test]
    fn either_way_copies_just_its_bytes_at_any_alignment() {
        let from: Vec<u8> = (1..=251).cycle().take(3 * super::BULK_BYTES).collect();
        for (leaning, offset) in
            [-2, 1].into_iter().flat_map(|each| [each; 66].into_iter().zip(0..))
        {
            for len in [super::BULK_BYTES, super::BULK_BYTES + 1, 2 * super::BULK_BYTES + 63] {
                let mut into = vec![0; from.len()];
                let mut copy_policy = super::CopyPolicy { leaning, ..super::CopyPolicy::new() };
                // SAFETY: both vectors are long enough.
                unsafe { copy_policy.copy(from[1..].as_ptr(), into[offset..].as_mut_ptr(), len) };
                assert_eq!(into[offset..][..len], from[1..][..len]);
                assert_eq!(into.iter().filter(|&&byte| byte != 0).count(), len);
            }
        }
    }

    #[test]
    fn two_trials_change_the_way_and_one_does_not() {
        let mut copy_policy = super::CopyPolicy { leaning: -2, ..super::CopyPolicy::new() };
        let mut trial = |usual_ns, unusual_ns| {
            copy_policy.usual_ns = usual_ns;
            copy_policy.judge(unusual_ns);
            copy_policy.bypasses_caches()
        };
        let ways =
            [(300, 100), (40, 100), (300, 100), (300, 100), (100, 300), (100, 40), (100, 40)];
        let expected = [false, false, false, true, true, true, false];
        assert_eq!(ways.map(|(usual, unusual)| trial(usual, unusual)), expected);
    }

    #[test]
    fn only_long_copies_tell_the_cost_and_the_best_one_stays() {
        let (from, mut into) = (vec![1; super::TELLING_BYTES], vec![0; super::TELLING_BYTES]);
        let mut trial = |best_ns, len| {
            let mut copy_policy =
                super::CopyPolicy { until_trial: 2, best_ns, ..super::CopyPolicy::new() };
            // SAFETY: both vectors are long enough.
            unsafe { copy_policy.copy(from.as_ptr(), into.as_mut_ptr(), len) };
            copy_policy.best_ns_per_kib()
        };
        assert_eq!(trial(None, super::BULK_BYTES), None);
        assert_eq!(trial(None, super::TELLING_BYTES).is_some(), super::TRIALS);
        assert_eq!(trial(Some(0), super::TELLING_BYTES), Some(0));
    }

    #[test]
    fn a_way_that_loses_still_gets_a_trial_now_and_then() {
        let mut copy_policy = super::CopyPolicy::new();
        let wanted = Vec::from_iter((0..140).filter(|_| copy_policy.wants_more(true)));
        assert_eq!(wanted, if super::TRIALS { vec![0, 65, 130] } else { vec![] });
    }
}
