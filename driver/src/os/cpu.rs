//! Copies that are tuned for short messages and for memory that another core reads.

/// The longest length that [`copy`] copies inline. Callers use the same limit for their own
/// short-message paths.
pub const TINY_BYTES: usize = 32;
/// Longer copies are cut into slices of this size. Above it, `memcpy` uses a string instruction,
/// which some processors run very slowly on cache lines that another core holds.
const SLICE_BYTES: usize = 2 << 10;

/// Copies like [`std::ptr::copy_nonoverlapping`], but faster for up to [`TINY_BYTES`] and for cache
/// lines that another core holds.
///
/// # Safety
/// `len` bytes can be read at `from` and written at `to`. The ranges are equal or disjoint.
#[inline(always)]
pub unsafe fn copy(from: *const u8, to: *mut u8, len: usize) {
    /// Covers one to two `T`s' worth of bytes with two moves that may overlap.
    #[inline(always)]
    unsafe fn ends<T>(from: *const u8, to: *mut u8, len: usize) {
        let last = len - size_of::<T>();
        // SAFETY: both moves lie within `len` bytes, and read before either writes.
        unsafe {
            let read = |at| from.add(at).cast::<std::mem::MaybeUninit<T>>().read_unaligned();
            for (at, bytes) in [(0, read(0)), (last, read(last))] {
                to.add(at).cast::<std::mem::MaybeUninit<T>>().write_unaligned(bytes);
            }
        }
    }

    // SAFETY: the caller's promise; each `T` is no longer than `len`.
    unsafe {
        match len {
            8..=16 => ends::<u64>(from, to, len),
            17..=TINY_BYTES => ends::<[u64; 2]>(from, to, len),
            4..=7 => ends::<u32>(from, to, len),
            0 => {}
            SLICE_BYTES.. => copy_in_slices(from, to, len),
            _ => to.copy_from(from, len),
        }
    }
}

/// # Safety
/// As for [`copy`].
#[inline(never)]
unsafe fn copy_in_slices(from: *const u8, to: *mut u8, len: usize) {
    for at in (0..len).step_by(SLICE_BYTES) {
        // SAFETY: the caller's promise.
        unsafe { to.add(at).copy_from(from.add(at), SLICE_BYTES.min(len - at)) };
    }
}

macro_rules! prefetch {
    ($(#[$doc:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub(crate) fn $name(line: *const u8) {
            // SAFETY: a prefetch has no effect that a program can see, and never faults.
            #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!($x86, in(reg) line, options(nostack, readonly, preserves_flags));
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!($arm, in(reg) line, options(nostack, readonly, preserves_flags));
            }
            let _ = line;
        }
    };
}

prefetch! {
    /// Asks for a cache line that is about to be written. Any address will do.
    prefetch_for_writing, "prefetchw [{}]", "prfm pstl1keep, [{}]"
}

prefetch! {
    /// Asks for a cache line that is about to be read. Any address will do.
    prefetch_for_reading, "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
}

/// Returns a number that changes every few milliseconds. On x86-64 this needs no call and no store.
/// Either would slow a stream of small messages between distant cores by a third.
#[inline(always)]
pub(crate) fn coarse_time() -> u64 {
    #[cfg(target_arch = "x86_64")]
    {
        // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
        let cycles = unsafe { std::arch::x86_64::_rdtsc() };
        cycles >> 23
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        let now = rustix::time::clock_gettime(rustix::time::ClockId::MonotonicCoarse);
        (now.tv_sec as u64) << 32 | now.tv_nsec as u64
    }
}
