//! Chooses whether a long copy into a ring goes through the caches or bypasses them.

use crate::os::cpu::copy;

/// Shorter copies always use the caches, since a bypass would not repay its fence.
pub(crate) const BULK_BYTES: usize = 2 << 10;
/// Whether both ways are timed. Only x86-64 has the stores that bypass the caches.
const TRIALS: bool = cfg!(target_arch = "x86_64");
/// Copies between two trials: first while the trials confirm the choice, then while they do not.
const TRIAL_PERIODS: [u32; 2] = [256, 4];
/// Shorter copies do not count for `best_ns`, since the clock and the fence distort their time.
const MEASURED_BYTES: usize = 16 << 10;

/// Copies to memory that another processor will read.
///
/// Between cores that share no cache, bypassing the caches is often twice as fast. A scheduler or
/// hypervisor can move a process at any time, so now and then a trial times both ways.
pub(crate) struct CopyPolicy {
    /// From -2 to 1. Each trial moves the score by one, and the caches are used while it is
    /// negative.
    bypass_score: i8,
    until_trial: u32,
    /// How many more large messages [`CopyPolicy::wants_more`] declines before the next trial.
    to_decline: u32,
    /// The first half of a trial: what a KiB cost on the way that is in use.
    usual_ns: u64,
    /// The lowest cost of a KiB so far. Noise and page faults can only add to a cost.
    best_ns: Option<u64>,
}

impl CopyPolicy {
    pub fn new() -> Self {
        Self {
            bypass_score: -1,
            until_trial: TRIAL_PERIODS[1],
            to_decline: 0,
            usual_ns: 0,
            best_ns: None,
        }
    }

    #[inline(always)]
    pub fn bypasses_caches(&self) -> bool {
        self.bypass_score >= 0
    }

    /// Whether a large message should use the ring instead of the kernel's copy. If the ring
    /// `loses`, it gets only the messages that its trials need.
    pub fn wants_more(&mut self, loses: bool) -> bool {
        if loses && self.to_decline > 0 {
            self.to_decline -= 1;
            return false;
        }
        if loses {
            // The trial's copies come later. Decline the messages in between.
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
                if len >= MEASURED_BYTES {
                    self.best_ns = Some(self.usual_ns.min(self.best_ns.unwrap_or(u64::MAX)));
                }
            }
            0 => self.record_trial(Self::time_per_kib(len, || go(!usual))),
        }
    }

    /// Times a copy of `len` bytes, and returns the nanoseconds for each KiB.
    pub fn time_per_kib(len: usize, copy: impl FnOnce()) -> u64 {
        let began = std::time::Instant::now();
        copy();
        // SeqCst: pairs with nothing. It only waits for the stores, so that they are timed.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        began.elapsed().as_nanos() as u64 * 1024 / len.max(1) as u64
    }

    fn record_trial(&mut self, unusual_ns: u64) {
        let (cached_ns, bypassed_ns) = match self.bypasses_caches() {
            true => (unusual_ns, self.usual_ns),
            false => (self.usual_ns, unusual_ns),
        };
        // Bypassing must win by a fifth, because it also makes the reader's copy slower, which is
        // not timed here.
        let step = if 5 * bypassed_ns < 4 * cached_ns { 1 } else { -1 };
        self.bypass_score = (self.bypass_score + step).clamp(-2, 1);
        self.until_trial = TRIAL_PERIODS[usize::from(matches!(self.bypass_score, -1 | 0))];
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
    // fence orders the streaming stores before any later store.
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

/// Never called, since no trial is ever due on other processors.
#[cfg(not(target_arch = "x86_64"))]
use std::ptr::copy_nonoverlapping as stream;

#[cfg(test)]
mod tests {
    #[test]
    fn either_way_copies_just_its_bytes_at_any_alignment() {
        let from: Vec<u8> = (1..=251).cycle().take(3 * super::BULK_BYTES).collect();
        for (bypass_score, offset) in
            [-2, 1].into_iter().flat_map(|each| [each; 66].into_iter().zip(0..))
        {
            for len in [super::BULK_BYTES, super::BULK_BYTES + 1, 2 * super::BULK_BYTES + 63] {
                let mut into = vec![0; from.len()];
                let mut copy_policy =
                    super::CopyPolicy { bypass_score, ..super::CopyPolicy::new() };
                // SAFETY: both vectors are long enough.
                unsafe { copy_policy.copy(from[1..].as_ptr(), into[offset..].as_mut_ptr(), len) };
                assert_eq!(into[offset..][..len], from[1..][..len]);
                assert_eq!(into.iter().filter(|&&byte| byte != 0).count(), len);
            }
        }
    }

    #[test]
    fn two_trials_change_the_way_and_one_does_not() {
        let mut copy_policy = super::CopyPolicy { bypass_score: -2, ..super::CopyPolicy::new() };
        let mut trial = |usual_ns, unusual_ns| {
            copy_policy.usual_ns = usual_ns;
            copy_policy.record_trial(unusual_ns);
            copy_policy.bypasses_caches()
        };
        let ways =
            [(300, 100), (40, 100), (300, 100), (300, 100), (100, 300), (100, 40), (100, 40)];
        let expected = [false, false, false, true, true, true, false];
        assert_eq!(ways.map(|(usual, unusual)| trial(usual, unusual)), expected);
    }

    #[test]
    fn only_long_copies_tell_the_cost_and_the_best_one_stays() {
        let (from, mut into) = (vec![1; super::MEASURED_BYTES], vec![0; super::MEASURED_BYTES]);
        let mut trial = |best_ns, len| {
            let mut copy_policy =
                super::CopyPolicy { until_trial: 2, best_ns, ..super::CopyPolicy::new() };
            // SAFETY: both vectors are long enough.
            unsafe { copy_policy.copy(from.as_ptr(), into.as_mut_ptr(), len) };
            copy_policy.best_ns_per_kib()
        };
        assert_eq!(trial(None, super::BULK_BYTES), None);
        assert_eq!(trial(None, super::MEASURED_BYTES).is_some(), super::TRIALS);
        assert_eq!(trial(Some(0), super::MEASURED_BYTES), Some(0));
    }

    #[test]
    fn a_way_that_loses_still_gets_a_trial_now_and_then() {
        let mut copy_policy = super::CopyPolicy::new();
        let wanted = Vec::from_iter((0..140).filter(|_| copy_policy.wants_more(true)));
        assert_eq!(wanted, if super::TRIALS { vec![0, 65, 130] } else { vec![] });
    }
}
