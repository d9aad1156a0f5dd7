//! What the core tells the services.

use std::time::Instant;

use super::ids::{CommId, ProcessId, RequestId};

/// Something that the failure detector and every service hear of, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServiceEvent {
    /// The link to a process has come up.
    Connected(ProcessId),
    /// A link that refused a post may have credit again.
    Credit(ProcessId),
    /// A process's end has been recorded, for the process and in its communicators.
    Ended(ProcessId),
    /// A process counts as failed, which the caller should hear of. This comes once for each.
    Failed(ProcessId),
    /// A request of the caller's has failed for want of this process.
    RequestFailed(ProcessId),
    /// A send of a redirecting communicator waits to be [resent](crate::FrameContext::resend), or
    /// the driver has let go of such a send. A send that `is_new` has just been started.
    SendParked {
        id: RequestId,
        is_new: bool,
    },
    /// A communicator's list of failed ranks has grown. It may have been destroyed since.
    MemberFailed(CommId),
    /// An operation has failed for want of a process that left in good order. Other ranks may now
    /// wait for this one in vain, so that process must count as failed everywhere.
    Missed(ProcessId),
    /// A process of the job has arrived or ended.
    MembershipChanged,
    /// This rank of the job has a new holder.
    Replaced(u32),
    /// A process that has ended and been replaced has left the job, and is now an external peer.
    Dismissed(ProcessId),
    /// A communicator has been revoked. It may have been destroyed since.
    Revoked(CommId),
    /// A communicator is gone from the table.
    Destroyed(CommId),
    Closing,
    /// An alarm is due, and this is the time.
    Alarm(Instant),
}
