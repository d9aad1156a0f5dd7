//! Checks each incoming frame and hands it to its protocol.

use crate::p2p::{self, receive, receive::Arrived};
use crate::state::{Core, Lookup, ProcessId};
use crate::wire::{Head, Kind, Refusal, Violation};

/// Takes in a frame from a link. An error says how the sender broke the protocol.
#[inline]
pub(crate) fn accept(
    core: &mut Core,
    from: ProcessId,
    head: Head,
    payload: &[u8],
) -> Result<(), Violation> {
    match head.kind.try_into()? {
        Kind::Eager | Kind::Offer => {
            let message = Arrived::parse(from, head, payload)?;
            if let (Some(len), Some(link)) = (message.carried(), core.processes.link(from)) {
                link.budget.charge(len)?;
            }
            route_message(core, from, head, payload, message)
        }
        kind => route(core, from, kind, head, payload),
    }
}

#[inline]
fn route_message(
    core: &mut Core,
    from: ProcessId,
    head: Head,
    payload: &[u8],
    message: Arrived<&[u8]>,
) -> Result<(), Violation> {
    match core.contexts.look_up(head.subject) {
        Lookup::Known(comm) => {
            let context = &core.contexts[comm];
            if context.members.get(head.source as usize) != Some(&from) {
                return Err("it sent a message in another rank's name");
            }
            if !context.revoked {
                return receive::on_message(core, comm, head, &message);
            }
            receive::discard(core, message, Refusal::Revoked);
        }
        Lookup::Early => core.contexts.early.push((from, head, payload.to_vec())),
        Lookup::Freed => receive::discard(core, message, Refusal::Freed),
    }
    Ok(())
}

fn route(
    core: &mut Core,
    from: ProcessId,
    kind: Kind,
    head: Head,
    payload: &[u8],
) -> Result<(), Violation> {
    if kind.names_context() && matches!(core.contexts.look_up(head.subject), Lookup::Early) {
        core.contexts.early.push((from, head, payload.to_vec()));
        return Ok(());
    }
    match kind {
        Kind::Withdraw => {
            receive::on_withdraw(core, from, head.argument);
            Ok(())
        }
        _ => p2p::on_reply(core, from, kind, head, payload),
    }
}
