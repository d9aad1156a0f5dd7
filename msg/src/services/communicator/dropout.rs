//! A creation that fails on some members only leaves the others with a communicator in which they
//! would wait for ever. So a rank that drops out says so, and whoever has made it revokes it.

use crate::error::{Error, ErrorKind};
use crate::fault::revoke;
use crate::protocol::Heard;
use crate::state::{CommId, Core, Lookup, Members, Note, ProcessId};
use crate::wire::{Head, Violation, split};

/// The kind of the frame, which is among those of [`crate::services::collective`].
pub(crate) const DROPPED_OUT: u8 = 33;

/// Sets the tag of a creation among a subset apart from any sequence number.
const AMONG: u64 = 1 << 63;

/// Names a creation in a way that its members share before it has an outcome.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Origin {
    parent: u64,
    step: u64,
}

#[derive(Clone, Copy)]
struct Dropout {
    process: ProcessId,
    origin: Origin,
    /// Tells it from earlier creations with the same tag, whose ids are lower.
    proposal: u64,
}

/// What each communicator remembers of creations.
#[derive(Default)]
pub(crate) struct Lineage {
    origin: Option<Origin>,
    /// From its children, which this rank may have yet to make.
    dropouts: Vec<Dropout>,
}

/// A creation under way at this rank.
pub(crate) struct Attempt {
    parent: CommId,
    own: Dropout,
    /// Whether it fails before it sends anything, and so can succeed nowhere.
    is_doomed: bool,
}

impl Attempt {
    /// `tag` is that of a creation among a subset.
    pub fn new(core: &Core, parent: CommId, tag: Option<u64>, proposal: u64) -> Self {
        let context = &core.contexts[parent];
        let step = tag.map_or(context.collectives.next_sequence(), |tag| tag | AMONG);
        let origin = Origin { parent: parent.context(), step };
        let own = Dropout { process: core.processes.me, origin, proposal };
        let is_doomed = context.revoked || tag.is_none() && !context.failed.is_empty();
        Self { parent, own, is_doomed }
    }

    pub fn succeeded(self, core: &mut Core, child: CommId) {
        core.contexts[child].collectives.lineage.origin = Some(self.own.origin);
        let parent = core.contexts.get_mut(self.parent);
        let dropouts = parent.map(|parent| parent.collectives.lineage.dropouts.clone());
        dropouts.into_iter().flatten().for_each(|dropout| dropout.spoil(core, child));
    }

    /// `members` is `None` if they were still unknown.
    pub fn failed(self, core: &mut Core, members: Option<&Members>, error: &Error) {
        let Some(parent) = core.contexts.get_mut(self.parent) else { return };
        let everyone = parent.members.clone();
        let dead = error.rank().filter(|_| error.kind() == ErrorKind::RankFailed);
        // A communicator with a dead member tells of that by itself.
        let has_lost_one = dead.zip(members).is_some_and(|(dead, members)| {
            everyone.get(dead).is_some_and(|&dead| members.rank_of(dead).is_some())
        });
        if self.is_doomed || has_lost_one || parent.redirect.is_some() {
            return;
        }
        let Dropout { process: me, origin: Origin { parent, step }, proposal } = self.own;
        let head = Head {
            kind: DROPPED_OUT,
            subject: parent,
            argument: step,
            ..bytemuck::Zeroable::zeroed()
        };
        for &member in members.unwrap_or(&everyone).iter().filter(|&&member| member != me) {
            core.processes.note(member, Note::with_payload(head, &proposal.to_le_bytes()));
        }
    }
}

impl Dropout {
    fn spoil(self, core: &mut Core, comm: CommId) {
        let context = &core.contexts[comm];
        if context.collectives.lineage.origin == Some(self.origin)
            && comm.context() >= self.proposal
            && context.members.rank_of(self.process).is_some()
        {
            revoke::mark(core, comm);
        }
    }
}

pub(crate) fn on_dropped_out(
    core: &mut Core,
    process: ProcessId,
    head: Head,
    payload: &[u8],
) -> Result<Heard, Violation> {
    let origin = Origin { parent: head.subject, step: head.argument };
    let dropout = Dropout { process, origin, proposal: split(payload)?.0 };
    match core.contexts.look_up(origin.parent) {
        Lookup::Early => return Ok(Heard::Early),
        Lookup::Freed => {}
        Lookup::Known(parent) => {
            // After a rank's first failure of either sort, its later ones can succeed nowhere.
            let sort = |it: &Dropout| (it.process, it.origin.step & AMONG);
            let dropouts = &mut core.contexts[parent].collectives.lineage.dropouts;
            if dropouts.iter().all(|known| sort(known) != sort(&dropout)) {
                dropouts.push(dropout);
            }
        }
    }
    core.contexts.ids().into_iter().for_each(|comm| dropout.spoil(core, comm));
    Ok(Heard::Handled)
}
