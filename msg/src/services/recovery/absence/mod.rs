//! Finding the members that have not entered a stalled operation.
//!
//! The rank that wants to know asks each member, and asks again until that confirms or the deadline
//! passes. A member answers from the counts that it keeps anyway, so operations pay nothing.
//!
//! A process has at most one unanswered question from this one, and no frame is ever queued for a
//! link. So a silent member costs no memory, loses no credit, and holds up no close.

mod answers;
mod inquiries;

pub(crate) use answers::Answers;
pub(crate) use answers::{count_waiters, idle, on_question};
pub(crate) use inquiries::Inquiries;
use tautline_driver::{Lane, Posted};

use crate::courier::Courier;
use crate::fault::frames::FaultKind;
use crate::state::{Core, Note, ProcessId};
use crate::wire::Head;

/// The kind of frame that [`on_question`] takes.
pub(crate) const QUESTION: u8 = FaultKind::Question as u8;

wire_enum! {
    /// What a member is asked. The first three are about a communicator, the rest about a window.
    Topic {
        /// Whether it has entered this many collectives.
        Collectives = 0,
        /// Whether its latest collective among a subset had this tag.
        Subset = 1,
        /// Whether it has entered this many agreements.
        Agreements = 2,
        /// Whether it has entered this many fences.
        Fences = 3,
        /// Whether it has posted to the asker.
        Post = 4,
        /// Whether it has completed the epoch that the asker has posted.
        Complete = 5,
        /// Whether it is without a lock on this rank.
        Lock = 6,
        /// Only whether it serves frames.
        Service = 7,
    }
}

/// What to ask one member.
pub(crate) struct Question {
    rank: u32,
    process: ProcessId,
    head: Head,
}

impl Question {
    /// `subject` is the context id, or the member's id for the window.
    pub fn new(
        (rank, process): (usize, ProcessId),
        subject: u64,
        (topic, argument): (Topic, u64),
    ) -> Self {
        let head = FaultKind::Question.head(subject, argument).with_detail(topic as u8);
        Self { rank: rank as u32, process, head }
    }
}

/// Sends a frame if the link is up and has credit, and has the link made if there is none.
fn try_post(core: &mut Core, courier: &mut Courier, to: ProcessId, head: Head) -> bool {
    core.processes.watch(to);
    core.processes.link(to).is_some_and(|link| link.up)
        && courier.post_note(core, to, Lane::Control, &Note::new(head)) != Posted::NoCredit
}
