//! The frames of connect and accept. The subject of each is the connector's proposal.
//!
//! | Kind | From | Argument | Detail |
//! |---|---|---|---|
//! | `Invite` | the connector | | |
//! | `Welcome` | the acceptor | the acceptor's proposal | |
//! | `Refuse` | the acceptor | | a [`Refusal`] |
//! | `Leave` | either side | | |

use bytemuck::Zeroable;

use crate::state::{Core, Note, ProcessId, Series};
use crate::wire::{Head, Violation};

/// The ranks of the two sides in their communicator.
pub(crate) const ACCEPTOR: u32 = 0;
pub(crate) const CONNECTOR: u32 = 1;

const BAD_PROPOSAL: Violation = "it proposed a context id that it cannot have";

wire_enum! {
    Kind {
        Invite = 128,
        Welcome = 129,
        Refuse = 130,
        /// The sender has freed the communicator, or has given up connecting.
        Leave = 131,
    }
}

wire_enum! {
    /// Why an invitation will never be accepted.
    Refusal {
        /// The acceptor uses that series with another endpoint.
        Taken = 0,
        /// Too many invitations are waiting.
        Full = 1,
        Closing = 2,
    }
}

/// Identifies one connect, and later the pair that it formed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Invitation {
    pub peer: ProcessId,
    /// The connector's proposal for the context id.
    pub proposal: u64,
    pub series: Series,
}

impl Invitation {
    /// The invitation that a frame refers to.
    pub fn of_frame(peer: ProcessId, head: Head) -> Result<Self, Violation> {
        let proposal = head.subject;
        let series = Series::of(proposal).filter(|series| series.admits(CONNECTOR, proposal));
        Ok(Self { peer, proposal, series: series.ok_or(BAD_PROPOSAL)? })
    }

    /// The acceptor's proposal in a `Welcome`.
    pub fn acceptor_proposal(self, head: Head) -> Result<u64, Violation> {
        self.series.admits(ACCEPTOR, head.argument).then_some(head.argument).ok_or(BAD_PROPOSAL)
    }

    pub fn send(self, core: &mut Core, kind: Kind, argument: u64) {
        core.processes.note(self.peer, Note::new(self.header(kind, argument)));
    }

    pub fn refuse(self, core: &mut Core, why: Refusal) {
        let head = self.header(Kind::Refuse, 0).with_detail(why as u8);
        core.processes.note(self.peer, Note::new(head));
    }

    /// Takes the `Invite` back if it is still queued, and sends `Leave` if not.
    pub fn withdraw(self, core: &mut Core) {
        let is_invite = |note: &Note| {
            (note.head.kind, note.head.subject) == (Kind::Invite as u8, self.proposal)
        };
        let notes = core.processes.link(self.peer).map(|link| &mut link.notes);
        if notes.and_then(|notes| notes.remove(notes.iter().position(is_invite)?)).is_none() {
            self.send(core, Kind::Leave, 0);
        }
    }

    fn header(self, kind: Kind, argument: u64) -> Head {
        Head { kind: kind as u8, subject: self.proposal, argument, ..Head::zeroed() }
    }
}
