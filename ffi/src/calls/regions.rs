//! Registered memory, and access to it by key.

use std::ops::Range;

use tautline::{Access, Key};

use crate::prelude::*;

/// A flag for exports: the key allows puts as well as gets.
pub const TAUTLINE_FLAG_WRITABLE: u32 = 1 << 6;
/// A flag for targets: once the access is done, the rank gets an empty message with `notify_tag`.
pub const TAUTLINE_FLAG_NOTIFY: u32 = 1 << 7;

/// A part of an exported region.
#[repr(C)]
pub struct tautline_range {
    pub offset: usize,
    pub bytes: usize,
}

/// The memory that a put or a get by key reaches. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_target {
    pub struct_bytes: usize,
    pub rank: usize,
    /// The key that the rank got from `tautline_region_export`.
    pub key: In<c_void>,
    pub key_bytes: usize,
    /// The ranges to access, in order. Their lengths add up to that of the buffer.
    pub ranges: In<tautline_range>,
    pub range_count: usize,
    pub notify_tag: u64,
    /// 0 or `TAUTLINE_FLAG_NOTIFY`.
    pub flags: u32,
    /// Zero.
    pub reserved: u32,
}

// SAFETY: it holds only numbers and checked pointers, with no gap.
unsafe impl Tagged for tautline_target {}

struct Target {
    rank: usize,
    key: Key,
    ranges: Vec<Range<usize>>,
    notify: Option<u64>,
}

impl Target {
    fn read(target: In<tautline_target>) -> Result<Self> {
        let target = target.tagged("target")?;
        check_flags(target.reserved, 0)?;
        let range = |range: &tautline_range| {
            let end = range.offset.checked_add(range.bytes);
            Ok(range.offset..end.ok_or_else(|| Error::invalid("a range ends beyond all memory"))?)
        };
        Ok(Self {
            rank: target.rank,
            key: Key::from_bytes(target.key.span(target.key_bytes, "key")?.bytes())?,
            ranges: heap::collect::<_, Error>(
                target.ranges.slice(target.range_count, "ranges")?.iter().map(range),
            )?,
            notify: has_flag(target.flags, TAUTLINE_FLAG_NOTIFY)?.then_some(target.notify_tag),
        })
    }
}

fn exported() -> Error {
    Error::invalid("the region is exported")
}

/// Allocates zeroed memory and registers it once. An RDMA card then needs no further registration
/// or copy for any buffer in it. The region lives until it is freed or the endpoint is closed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_region_allocate(
    endpoint: Ptr<tautline_endpoint>,
    bytes: usize,
    address: Out<*mut c_void>,
    region: Out<tautline_region>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.objects.regions.hand_out(region, "region", || {
            let (address, mut region) = (address.check("address")?, endpoint.allocate(bytes)?);
            address.write(region.as_mut_ptr().cast());
            Ok(Some(region))
        })
    })
}

/// Lets every rank that has the region's key access it. Writes the key to `blob`, and its length to
/// `bytes`. `flags` is 0 or `TAUTLINE_FLAG_WRITABLE`. Use messages to order your own accesses with
/// those of other ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_region_export(
    endpoint: Ptr<tautline_endpoint>,
    region: tautline_region,
    flags: u32,
    blob: Out<c_void>,
    capacity: usize,
    bytes: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.check_owned()?;
        let access =
            if has_flag(flags, TAUTLINE_FLAG_WRITABLE)? { Access::ReadWrite } else { Access::Read };
        let place = state.objects.regions.get_mut(region)?;
        let export =
            endpoint.export(place.take().ok_or_else(exported)?, access).map_err(|failed| {
                *place = Some(failed.buffer);
                failed.error
            })?;
        let written = blob.set_blob(capacity, bytes, &export.key().to_bytes());
        match written {
            Ok(()) => _ = state.borrowers.exports.insert(region, export),
            Err(_) => *place = Some(export.revoke()),
        }
        written
    })
}

/// Ends an export. Its key then gives `TAUTLINE_ERROR_DENIED`, except that an RDMA card refuses the
/// access by ending the link. If a rank on this host is stopped in the middle of a put, the call
/// waits for it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_region_revoke(
    endpoint: Ptr<tautline_endpoint>,
    region: tautline_region,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        let place = state.objects.regions.get_mut(region)?;
        let export = state.borrowers.exports.remove(&region);
        *place = Some(export.ok_or_else(|| Error::invalid("the region is not exported"))?.revoke());
        Ok(())
    })
}

/// Frees a region that no request or window uses, and ends its export.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_region_free(
    endpoint: Ptr<tautline_endpoint>,
    region: tautline_region,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        state.objects.regions.remove(region)?;
        state.borrowers.exports.remove(&region);
        Ok(())
    })
}

/// Starts to write to another rank's export. The request ends once the data has arrived, and cannot
/// be cancelled. `target` and all that it points to may be reused on return.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_iput(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    target: In<tautline_target>,
    data: In<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let (to, data) = (Target::read(target)?, data.span(bytes, "data")?.foreign());
        state.start(request, || comm.iput((to.rank, &to.key), &to.ranges, data, to.notify))
    })
}

/// Starts to read from another rank's export, as `tautline_comm_iput` writes.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_iget(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    target: In<tautline_target>,
    into: Out<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let (from, into) = (Target::read(target)?, into.span(bytes, "into")?.foreign());
        state.start(request, || comm.iget((from.rank, &from.key), &from.ranges, into, from.notify))
    })
}
