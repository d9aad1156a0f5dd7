//! The frames of connect and accept. The subject of each is the connector's proposal.
//!
//! | Kind | From | Argument | Detail |
//! |---|---|---|---|
//! | `Invite` | the connector | | |
//! | `Welcome` | the acceptor | the acceptor's proposal | |
//! | `Refuse` | the acceptor | | a [`Refusal`] |
//! | `Leave` | either side | | |

use tautline_core::{
    ControlFrame, FrameContext, FrameHeader, ProcessId, Result, Series, ServiceId, Violation,
    wire_enum,
};

pub(crate) const SERVICE: ServiceId = ServiceId(4);

/// The ranks of the two sides in their communicator.
pub(crate) const ACCEPTOR: u32 = 0;
pub(crate) const CONNECTOR: u32 = 1;

const BAD_PROPOSAL: Violation = "it proposed a context id that it cannot have";

wire_enum! {
    pub(crate) enum Kind {
        Invite = 128,
        Welcome = 129,
        Refuse = 130,
        /// The sender has freed the communicator, or has given up connecting.
        Leave = 131,
    }
}

wire_enum! {
    /// Why an invitation will never be accepted.
    pub(crate) enum Refusal {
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
    pub fn of_frame(peer: ProcessId, header: FrameHeader) -> Result<Self, Violation> {
        let proposal = header.subject;
        let series = Series::of(proposal).filter(|series| series.admits(CONNECTOR, proposal));
        Ok(Self { peer, proposal, series: series.ok_or(BAD_PROPOSAL)? })
    }

    /// The acceptor's proposal in a `Welcome`.
    pub fn acceptor_proposal(self, header: FrameHeader) -> Result<u64, Violation> {
        self.series.admits(ACCEPTOR, header.argument).then_some(header.argument).ok_or(BAD_PROPOSAL)
    }

    pub fn send(self, cx: &mut FrameContext, kind: Kind, argument: u64) {
        cx.queue(self.peer, ControlFrame::new(self.header(kind, argument)));
    }

    pub fn refuse(self, cx: &mut FrameContext, why: Refusal) {
        let header = self.header(Kind::Refuse, 0).with_detail(why as u8);
        cx.queue(self.peer, ControlFrame::new(header));
    }

    /// Takes the `Invite` back if it is still queued, and sends `Leave` if not.
    pub fn withdraw(self, cx: &mut FrameContext) {
        let is_invite =
            |it: FrameHeader| (it.kind, it.subject) == (Kind::Invite as u8, self.proposal);
        if !cx.unqueue(self.peer, is_invite) {
            self.send(cx, Kind::Leave, 0);
        }
    }

    fn header(self, kind: Kind, argument: u64) -> FrameHeader {
        FrameHeader::new(kind as u8, self.proposal, argument)
    }
}
