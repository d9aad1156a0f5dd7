//! Raw buffers for the slices that a blocking call has borrowed.
//!
//! Each function keeps the borrow while `call` runs. `call` must end every request to which it has
//! given the buffer before it returns or unwinds, as `api::block_on` does.

use bytemuck::Pod;
use smallvec::SmallVec;
use tautline_core::{Dst, Error, Result, Src};

#[inline(always)]
pub(crate) fn borrow<T: Pod, R>(data: &[T], call: impl FnOnce(Src) -> R) -> R {
    // SAFETY: the borrow lasts until `call` has ended its requests. Plain data has no padding.
    call(unsafe { Src::new(std::slice::from_raw_parts(data.as_ptr().cast(), size_of_val(data))) })
}

#[inline(always)]
pub(crate) fn borrow_mut<T: Pod, R>(data: &mut [T], call: impl FnOnce(Dst) -> R) -> R {
    // SAFETY: the unique borrow lasts until `call` has ended its requests. Any bytes are plain data.
    call(unsafe { Dst::new(data.as_mut_ptr().cast(), size_of_val(data)) })
}

pub(crate) fn borrow_all<R>(parts: &[&[u8]], call: impl FnOnce(&[Src]) -> Result<R>) -> Result<R> {
    let mut pieces = SmallVec::<[Src; 4]>::new();
    pieces.try_reserve_exact(parts.len()).map_err(|_| Error::out_of_memory())?;
    // SAFETY: the borrows last until `call` has ended its requests.
    pieces.extend(parts.iter().map(|part| unsafe { Src::new(part) }));
    call(&pieces)
}
