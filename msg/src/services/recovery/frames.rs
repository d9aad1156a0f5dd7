//! The frames of recovery.
//!
//! | Kind | Subject | Argument | Payload |
//! |---|---|---|---|
//! | `Vote`, `Decision`, `Held` | series | number | a fragment of a ballot |
//! | `Done` | series | number | |
//! | `Invitation` | series | number | a fragment of a ballot |
//! | `Question` | context or window | depends on the [`Topic`] in `detail` | |
//! | `Answer` | | 1 to confirm | |
//!
//! The agreements of one communicator form a *series*, which is named by the context id.

use tautline_core::{FrameHeader, ServiceId, wire_enum};

pub(crate) const SERVICE: ServiceId = ServiceId(3);

/// The kind of frame that needs the other services for its answer.
pub(crate) const QUESTION: u8 = Kind::Question as u8;

/// The series of the job's repairs. No communicator has this context id.
pub(super) const REPAIRS: u64 = 0;

wire_enum! {
    pub(crate) enum Kind {
        Vote = 100,
        Decision = 101,
        Held = 102,
        Done = 103,
        /// Brings a replacement into the repair group.
        Invitation = 104,
        /// Asks whether a member has entered an operation.
        Question = 105,
        Answer = 106,
    }
}

impl Kind {
    pub fn header(self, subject: u64, argument: u64) -> FrameHeader {
        FrameHeader::new(self as u8, subject, argument)
    }
}

wire_enum! {
    /// What a member is asked. The first three are about a communicator, the rest about a window.
    pub(crate) enum Topic {
        /// Has it entered this many collectives?
        Collectives = 0,
        /// Did its latest collective among a subset have this tag?
        Subset = 1,
        /// Has it entered this many agreements?
        Agreements = 2,
        /// Has it entered this many fences?
        Fences = 3,
        /// Has it posted to the asker?
        Post = 4,
        /// Has it completed the epoch that the asker posted?
        Complete = 5,
        /// Does it hold no lock on this rank?
        Lock = 6,
        /// Does it handle frames at all?
        Service = 7,
    }
}
