//! Makes the creation of a communicator that fails on one rank fail on all of them.
//!
//! The ranks that succeed would wait for ever in the new communicator. So a rank that drops out of
//! a creation says so, and each rank that has made the communicator revokes it.

use tautline_core::{
    CommId, ControlFrame, Dispatch, Error, ErrorKind, FrameContext, FrameHeader, Lookup, Members,
    ProcessId, Service, ServiceContext, ServiceEvent, Violation, split,
};

use crate::services::collective::CommTable;

pub(crate) const DROPPED_OUT: u8 = 33;

/// Sets the tag of a creation among a subset apart from any sequence number.
const SUBSET_BIT: u64 = 1 << 63;

/// Names a creation before its members have agreed on a context id.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin {
    parent: u64,
    /// The sequence number of the creation's collective, or its tag with [`SUBSET_BIT`].
    call: u64,
}

#[derive(Clone, Copy)]
struct Dropout {
    process: ProcessId,
    origin: Origin,
    /// Tells the creation from earlier ones with the same tag, whose context ids are lower.
    proposal: u64,
}

/// A creation under way at this rank.
pub(crate) struct Creation {
    parent: CommId,
    /// What this rank tells the others if it fails.
    dropout: Dropout,
    /// Whether the creation fails before it sends anything, so that no rank can succeed.
    fails_everywhere: bool,
}

impl Creation {
    /// `sequence` is the parent's next sequence number. Only a creation among a subset has a `tag`.
    pub fn new(
        cx: &FrameContext,
        parent: CommId,
        (sequence, tag): (u64, Option<u64>),
        proposal: u64,
    ) -> Self {
        let context = &cx.comms()[parent];
        let call = tag.map_or(sequence, |tag| tag | SUBSET_BIT);
        let origin = Origin { parent: parent.context(), call };
        let dropout = Dropout { process: cx.peers().me(), origin, proposal };
        let fails_everywhere =
            context.is_revoked() || tag.is_none() && !context.failed().is_empty();
        Self { parent, dropout, fails_everywhere }
    }

    /// Tells the new communicator's `members` that this rank has failed to make it. If they are not
    /// known yet, tells all members of the parent.
    pub fn drop_out(self, cx: &mut FrameContext, members: Option<&Members>, error: &Error) {
        let Some(parent) = cx.comms().get(self.parent) else { return };
        let everyone = parent.members().clone();
        let dead = error.rank().filter(|_| error.kind() == ErrorKind::RankFailed);
        // No rank waits for ever in a communicator that has a dead member.
        let has_dead_member = dead.zip(members).is_some_and(|(dead, members)| {
            everyone.get(dead).is_some_and(|&dead| members.rank_of(dead).is_some())
        });
        if self.fails_everywhere || has_dead_member || parent.is_redirecting() {
            return;
        }
        let Dropout { process: me, origin: Origin { parent, call }, proposal } = self.dropout;
        let header = FrameHeader::new(DROPPED_OUT, parent, call);
        for &member in members.unwrap_or(&everyone).iter().filter(|&&member| member != me) {
            cx.queue(member, ControlFrame::with_payload(header, &proposal.to_le_bytes()));
        }
    }
}

#[derive(Default)]
struct Lineage {
    /// The creation that made this communicator.
    origin: Option<Origin>,
    /// Dropouts from the creation of its children, which this rank may have yet to make.
    dropouts: Vec<Dropout>,
}

#[derive(Default)]
pub(crate) struct Dropouts(CommTable<Lineage>);

impl Dropouts {
    /// Records where `child` came from, and revokes it if a member has dropped out already.
    pub fn on_created(&mut self, cx: &mut FrameContext, creation: Creation, child: CommId) {
        self.0.entry(child).origin = Some(creation.dropout.origin);
        for &dropout in self.0.get(creation.parent).into_iter().flat_map(|it| &it.dropouts) {
            self.revoke_if_affected(cx, child, dropout);
        }
    }

    fn revoke_if_affected(&self, cx: &mut FrameContext, comm: CommId, dropout: Dropout) {
        if self.0.get(comm).is_some_and(|it| it.origin == Some(dropout.origin))
            && comm.context() >= dropout.proposal
            && cx.comms()[comm].members().rank_of(dropout.process).is_some()
        {
            cx.mark_revoked(comm);
        }
    }
}

impl Service for Dropouts {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        process: ProcessId,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        let origin = Origin { parent: header.subject, call: header.argument };
        let dropout = Dropout { process, origin, proposal: split(payload)?.0 };
        match cx.comms().look_up(origin.parent) {
            Lookup::Early => return Ok(Dispatch::Early),
            Lookup::Freed => {}
            Lookup::Known(parent) => {
                // Keep a process's first dropout among all members, and its first among a subset.
                // Its later creations of the same sort succeed nowhere.
                let sort = |it: &Dropout| (it.process, it.origin.call & SUBSET_BIT);
                let dropouts = &mut self.0.entry(parent).dropouts;
                if dropouts.iter().all(|known| sort(known) != sort(&dropout)) {
                    dropouts.push(dropout);
                }
            }
        }
        for comm in cx.comms().ids() {
            self.revoke_if_affected(cx, comm, dropout);
        }
        Ok(Dispatch::Handled)
    }

    fn on_event(&mut self, _: &mut ServiceContext, event: ServiceEvent) {
        if let ServiceEvent::Destroyed(comm) = event {
            self.0.remove(comm);
        }
    }
}
