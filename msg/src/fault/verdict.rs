//! Making a verdict on a process take effect at this endpoint.

use tautline_driver::{Failure, Lane, Peer, Posted};

use super::frames::{Run, is_orderly};
use super::gossip;
use super::roster::Record;
use crate::Cause;
use crate::courier::Courier;
use crate::protocol::News;
use crate::state::{Core, ProcessId};

/// Tells a process its own fate, if there is a link to it. `true` if that has yet to leave.
pub(crate) fn tell(core: &mut Core, courier: &mut Courier, record: &Record) -> bool {
    let verdict = gossip::fates(&[Run::of(record.rank, record.incarnation, record.fate)]);
    core.processes.link(record.process).is_some_and(|link| link.up)
        && courier.post_note(core, record.process, Lane::Control, &verdict) == Posted::InFlight
}

/// The driver hands up what had arrived from the process, and then reports its end.
pub(crate) fn fence(core: &Core, courier: &mut Courier, process: ProcessId, cause: Cause) {
    let detail =
        if cause == Cause::Evicted { "a caller gave it up" } else { "another rank says so" };
    if let Some(peer) = core.processes[process].peer {
        courier.driver.fence(peer, Failure::new(cause, detail));
    }
}

/// Fences off anew a process that had been forgotten. If it has made a link, nothing more that it
/// has sent is handed up.
pub(crate) fn turn_away(courier: &mut Courier, peer: Peer) {
    let cause = if courier.driver.link(peer).is_some() { Cause::Evicted } else { Cause::Crashed };
    courier.driver.fence(peer, Failure::new(cause, "it has been replaced"));
}

/// Makes a failed member of a process that had seemed to leave in good order.
pub(crate) fn revise(core: &mut Core, process: ProcessId, cause: Cause) {
    let failure = &mut core.processes[process].failure;
    if !failure.as_ref().is_some_and(|seen| is_orderly(seen.cause())) {
        return;
    }
    if !is_orderly(cause) {
        *failure = Some(Failure::new(cause, "it is gone, and did not leave in good order"));
    }
    for comm in core.contexts.ids() {
        let context = &mut core.contexts[comm];
        let rank = context.members.rank_of(process);
        if let Some(rank) = rank.filter(|rank| !context.failed.contains(rank)) {
            context.failed.push(rank);
            core.news.push_back(News::MemberFailed(comm));
        }
    }
}
