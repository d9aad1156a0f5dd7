//! Learning of failures, and recovering from them.

use std::time::Duration;

use super::communicators::derive;
use super::windows::on_window;
use crate::prelude::*;

/// The failure of one process. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_failure {
    pub struct_bytes: usize,
    /// The world, or for a peer outside the job, the communicator that was formed with it.
    /// `TAUTLINE_NONE` if that communicator has been freed.
    pub comm: tautline_comm,
    /// The process's rank in `comm`. If this is the endpoint's own rank, the other ranks have
    /// declared it failed.
    pub rank: usize,
    /// How many earlier processes had held that rank.
    pub incarnation: u32,
    pub cause: tautline_cause,
    /// How many earlier failures were dropped because too many had not been collected. A failure is
    /// dropped only if its rank has failed again since, or its communicator has been freed.
    pub dropped_before: usize,
    /// The length of `address`, or 0 if the process ended before it joined.
    pub address_bytes: usize,
    pub address: [u8; TAUTLINE_MAX_BLOB_BYTES],
    /// How the failure was detected, in UTF-8 with a final NUL.
    pub detail: [c_char; 512],
}

// SAFETY: it holds only numbers, with no gap.
unsafe impl Tagged for tautline_failure {}

/// Takes the oldest failure that has not been reported, or gives `TAUTLINE_PENDING`. Every failure
/// in the job is reported once, at every rank. A rank that closes its endpoint has not failed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_wait_failure(
    endpoint: Ptr<tautline_endpoint>,
    timeout_ns: i64,
    failure: Out<tautline_failure>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        failure.set_tagged("failure", || {
            let event = if timeout_ns == 0 {
                endpoint.poll_failure()
            } else {
                endpoint.wait_failure(timeout(timeout_ns))
            };
            let event = event.ok_or(Error::pending("no further rank has failed"))?;
            let blob = event.address.map(|address| address.to_bytes()).unwrap_or_default();
            let mut address = [0; TAUTLINE_MAX_BLOB_BYTES];
            address[..blob.len()].copy_from_slice(&blob);
            Ok(tautline_failure {
                struct_bytes: 0,
                comm: state.objects.comm_handle(event.comm),
                rank: event.rank,
                incarnation: event.incarnation,
                cause: cause(event.cause),
                dropped_before: event.dropped_before,
                address_bytes: blob.len(),
                address,
                detail: text(&event.detail),
            })
        })
    })
}

/// Finds the ranks that hold up a collective or agreement: the oldest one that is open on this
/// rank, or else the one that timed out. It lists up to `capacity` ranks that have not confirmed
/// entering it, and `count` gets their full number. A rank that is waiting in the library, or is
/// gone, is never listed. The call gives `TAUTLINE_OK` once all ranks have confirmed, or at the
/// timeout.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_absent_ranks(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    timeout_ns: i64,
    ranks: Out<usize>,
    capacity: usize,
    count: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        list_ranks((ranks, capacity, count), || comm.absent_ranks(timeout(timeout_ns)))
    })
}

/// Starts a `tautline_comm_absent_ranks`. The buffer `flags` has a byte for each rank, which
/// becomes 1 if the rank is absent and 0 if not.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_iabsent_ranks(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    timeout_ns: i64,
    flags: Out<c_void>,
    bytes: usize,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let flags = flags.span(bytes, "flags")?.foreign();
        state.start(request, || comm.iabsent_ranks(timeout(timeout_ns), flags))
    })
}

/// As `tautline_comm_absent_ranks`, for a window's failed call or open exposure epoch. After a
/// failed lock, it lists the ranks that hold the lock, and those that make no calls and so may hold
/// it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_window_absent_ranks(
    endpoint: Ptr<tautline_endpoint>,
    window: tautline_window,
    timeout_ns: i64,
    ranks: Out<usize>,
    capacity: usize,
    count: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_window(endpoint, window, error, |window, _| {
        list_ranks((ranks, capacity, count), || window.absent_ranks(timeout(timeout_ns)))
    })
}

/// Checks the outputs, and then writes as many of the ranks as fit.
fn list_ranks(
    (ranks, capacity, count): (Out<usize>, usize, Out<usize>),
    find: impl FnOnce() -> tautline::Result<Vec<usize>>,
) -> Result {
    count.set("count", || {
        let (mut list, found) = (ranks.list(capacity, "ranks")?, find()?);
        list.fill(found.iter().copied());
        Ok(found.len())
    })
}

/// Declares a hanging rank failed, at every rank. The rank cannot come back, but its process is not
/// killed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_evict(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    rank: usize,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| Ok(comm.evict(rank)?))
}

/// Revokes a communicator. At every rank, its open and future operations end with
/// `TAUTLINE_ERROR_REVOKED`, except agreements and shrinking. Only one rank needs to call this, and
/// the call does not wait.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_revoke(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| Ok(comm.revoke()?))
}

/// Says whether this rank knows that the communicator has been revoked.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_is_revoked(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    revoked: Out<bool>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| revoked.set("revoked", || Ok(comm.is_revoked()?)))
}

/// Lists up to `capacity` failed ranks, in the order in which this rank learned of them. `count`
/// gets their full number.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_failed_ranks(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    ranks: Out<usize>,
    capacity: usize,
    count: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        list_ranks((ranks, capacity, count), || comm.failed_ranks())
    })
}

/// Acknowledges the first `count` failed ranks, so that they no longer interrupt receives from any
/// source or fail agreements. `acknowledged` gets the total number of acknowledged ranks.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_acknowledge_failed(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    count: usize,
    acknowledged: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        acknowledged.set("acknowledged", || Ok(comm.acknowledge_failed(count)?))
    })
}

/// Replaces `flag` with the bitwise AND of all live ranks' flags. All ranks get the same flag and
/// result. The result is `TAUTLINE_ERROR_RANK_FAILED` if some rank had not acknowledged a failure,
/// and the flag is valid even then.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_agree(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    flag: Out<u64>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        Ok(comm.agree(bytemuck::from_bytes_mut(flag.one("flag")?.bytes_mut()))?)
    })
}

/// Starts a `tautline_comm_agree`, whose buffer is the flag. It cannot be cancelled.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_iagree(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    flag: Out<u64>,
    request: Out<tautline_request>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        let flag = flag.one("flag")?.foreign();
        state.borrowers.requests.reserve().inspect_err(|_| comm.forgo_agreement())?;
        state.start(request, || comm.iagree(flag))
    })
}

/// Makes a communicator of the surviving ranks. All survivors call it, and get the same
/// communicator.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_shrink(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, comm, made, error, tautline::Comm::forgo_agreement, |comm, _| {
        Ok(Some(comm.shrink()?))
    })
}

/// Gives the number of earlier processes that held this rank. If it is above 0, this process is a
/// replacement, and its world is revoked.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_incarnation(
    endpoint: Ptr<tautline_endpoint>,
    incarnation: Out<u32>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, _| incarnation.set("incarnation", || Ok(endpoint.incarnation())))
}

/// Waits until a rank of the job has a process that is not known to be gone, or gives
/// `TAUTLINE_PENDING`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_wait_replacement(
    endpoint: Ptr<tautline_endpoint>,
    rank: usize,
    timeout_ns: i64,
    incarnation: Out<u32>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, _| {
        let wait = |timeout| endpoint.wait_replacement(rank, timeout);
        let look = || wait(Some(Duration::ZERO)).map(Some);
        let why = "the rank has not been replaced";
        incarnation.set("incarnation", || within(timeout_ns, why, look, wait))
    })
}

/// Makes a communicator of the whole job, in which each dead rank has been replaced. All survivors
/// and replacements call it. The timeout limits the wait for replacements.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_repair(
    endpoint: Ptr<tautline_endpoint>,
    timeout_ns: i64,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        let repair = || Ok((endpoint.repair(timeout(timeout_ns))?.id(), None));
        state.objects.comms.hand_out(made, "made", repair)
    })
}

/// Makes a redirecting communicator of these ranks of the job. If a receiver dies, its unmatched
/// sends wait up to `patience_ns` for its replacement, and are sent again to that. Each member and
/// each replacement calls this with the same name and ranks. The call does not wait for the others.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_create_redirecting(
    endpoint: Ptr<tautline_endpoint>,
    name: u16,
    ranks: In<usize>,
    count: usize,
    patience_ns: i64,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        state.objects.comms.hand_out(made, "made", || {
            let ranks = ranks.slice(count, "ranks")?.iter().copied();
            let patience = timeout(patience_ns).unwrap_or(Duration::from_nanos(u64::MAX));
            Ok((endpoint.redirecting(name, ranks, patience)?.id(), None))
        })
    })
}
