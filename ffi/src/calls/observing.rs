//! Counters, paths and pending sends.

use tautline::SendState;

use crate::prelude::*;

/// Counts the traffic between this endpoint and one process. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_counters {
    pub struct_bytes: usize,
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub messages_received: u64,
    pub bytes_received: u64,
    /// How often a send found no credit on the link.
    pub credit_stalls: u64,
    /// Small messages that had to wait for their receive, as the eager budget was spent.
    pub budget_stalls: u64,
    /// How much of the peer's eager budget its unmatched messages hold now.
    pub unexpected_bytes: u64,
    /// Requests that have ended with an error that names the peer.
    pub errors: u64,
}

// SAFETY: it holds only numbers, with no gap.
unsafe impl Tagged for tautline_counters {}

/// How messages reach another rank. Its texts are UTF-8 with a final NUL. Size-tagged.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct tautline_path {
    pub struct_bytes: usize,
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit_bytes: usize,
    /// "shm", "verbs" or "tcp".
    pub transport: [c_char; 16],
    pub description: [c_char; 256],
    /// Why the transport's fastest path is not in use, or empty if it is.
    pub fallback: [c_char; 256],
}

// SAFETY: it holds only numbers, with no gap.
unsafe impl Tagged for tautline_path {}

/// What a pending send is waiting for: one of the `TAUTLINE_SEND_` values.
pub type tautline_send_state = u32;

/// The send waits for its link to be made, which needs a call by the receiver.
pub const TAUTLINE_SEND_CONNECTING: u32 = 1;
/// The send waits for credit on the link.
pub const TAUTLINE_SEND_AWAITING_CREDIT: u32 = 2;
/// The send waits for the receiver's answer.
pub const TAUTLINE_SEND_AWAITING_MATCH: u32 = 3;
/// The send's data is being transferred.
pub const TAUTLINE_SEND_TRANSFERRING: u32 = 4;
/// The send waits for its receiver to be replaced.
pub const TAUTLINE_SEND_AWAITING_REPLACEMENT: u32 = 5;

/// A send that has not completed.
#[repr(C)]
pub struct tautline_pending_send {
    /// The send's communicator, or `TAUTLINE_NONE` if that has been freed.
    pub comm: tautline_comm,
    pub to: usize,
    pub tag: u64,
    pub bytes: usize,
    pub state: tautline_send_state,
    /// For later versions.
    pub reserved: u32,
}

/// Reads the counters of the process that has this rank.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_counters(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    rank: usize,
    counters: Out<tautline_counters>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        counters.set_tagged("counters", || {
            let now = comm.counters(rank)?;
            Ok(tautline_counters {
                struct_bytes: 0,
                messages_sent: now.messages_sent,
                bytes_sent: now.bytes_sent,
                messages_received: now.messages_received,
                bytes_received: now.bytes_received,
                credit_stalls: now.credit_stalls,
                budget_stalls: now.budget_stalls,
                unexpected_bytes: now.unexpected_bytes,
                errors: now.errors,
            })
        })
    })
}

/// Describes the link to a rank, or gives `TAUTLINE_PENDING` if none is up. A rank never has a link
/// to itself.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_path(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    rank: usize,
    path: Out<tautline_path>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| {
        path.set_tagged("path", || {
            let path = comm.path(rank)?.ok_or(Error::pending("no link to that rank is up"))?;
            Ok(tautline_path {
                struct_bytes: 0,
                eager_limit_bytes: path.eager_limit_bytes,
                transport: text(path.transport.name()),
                description: text(&path.description),
                fallback: text(&path.fallback.unwrap_or_default()),
            })
        })
    })
}

/// Lists up to `capacity` sends that have not completed. `count` gets their full number.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_endpoint_pending_sends(
    endpoint: Ptr<tautline_endpoint>,
    sends: Out<tautline_pending_send>,
    capacity: usize,
    count: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |endpoint, state| {
        count.set("count", || {
            let pending = endpoint.pending_sends();
            sends.list(capacity, "sends")?.fill(pending.iter().map(|send| tautline_pending_send {
                comm: state.objects.comm_handle(send.comm),
                to: send.to,
                tag: send.tag,
                bytes: send.bytes,
                state: match send.state {
                    SendState::Connecting => TAUTLINE_SEND_CONNECTING,
                    SendState::AwaitingCredit => TAUTLINE_SEND_AWAITING_CREDIT,
                    SendState::AwaitingMatch => TAUTLINE_SEND_AWAITING_MATCH,
                    SendState::AwaitingReplacement => TAUTLINE_SEND_AWAITING_REPLACEMENT,
                    _ => TAUTLINE_SEND_TRANSFERRING,
                },
                reserved: 0,
            }));
            Ok(pending.len())
        })
    })
}
