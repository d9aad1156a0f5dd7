//! Moving a few bytes, where a call to `memcpy` or a cache miss is most of the cost.

/// As [`std::ptr::copy`], but inline up to 32 bytes.
///
/// # Safety
/// `len` bytes can be read at `from` and written at `to`.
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
            17..=32 => ends::<[u64; 2]>(from, to, len),
            4..=7 => ends::<u32>(from, to, len),
            0 => {}
            _ => to.copy_from(from, len),
        }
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
