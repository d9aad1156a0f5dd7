//! Computing on window memory where it lies, although a peer may write it meanwhile.

use tautline_driver::Span;

/// Computes new bytes from the old ones and an operand. No address may depend on the bytes.
type Kernel<'a> = &'a dyn Fn(&mut [u8], &[u8]);

/// Runs `kernel` on `len` bytes of `memory`. No other update of those bytes may run meanwhile.
pub(crate) fn update_in_place(
    memory: &Span,
    (offset, len): (usize, usize),
    operand: &[u8],
    kernel: Kernel<'_>,
) {
    static APPLY: unsafe fn(Kernel<'_>, *mut u8, usize, &[u8]) = |kernel, start, len, operand| {
        // SAFETY: see the call below.
        kernel(unsafe { std::slice::from_raw_parts_mut(start, len) }, operand);
    };
    assert!(memory.is_writable() && offset <= memory.len() && len <= memory.len() - offset);
    let start = memory.as_ptr().wrapping_add(offset);
    // A C program's operand may lie in the window.
    let (from, to) = (operand.as_ptr().addr(), start.addr());
    let copy = (from < to + len && to < from + operand.len()).then(|| operand.to_vec());
    // SAFETY: the range is in the span, which is writable, and the operand does not overlap it.
    // Only a peer's put can touch the range meanwhile. As in the span's own copies, the volatile
    // read hides from the compiler which function runs, and no kernel's addresses depend on the
    // bytes. So such a race can spoil the elements' values, and nothing else.
    unsafe {
        (&raw const APPLY).read_volatile()(kernel, start, len, copy.as_deref().unwrap_or(operand))
    }
}
