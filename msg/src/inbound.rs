//! Checks each incoming frame and hands it to its protocol.

use tautline_driver::internal::heap::{self, Table};

use crate::p2p::{self, receive, receive::Arrived};
use crate::protocol::{Family, Heard, Protocols};
use crate::state::{Core, Lookup, ProcessId};
use crate::wire::{Head, Kind, Refusal, Rejection};

/// Whether a frame is fresh from its link, or had been put aside as early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pass {
    First,
    Again,
}

/// Takes a frame in. After an error, nothing more may be taken from its sender.
#[inline(always)]
pub(crate) fn accept(
    core: &mut Core,
    protocols: &mut Protocols,
    (from, head, payload): (ProcessId, Head, &[u8]),
    pass: Pass,
) -> Result<(), Rejection> {
    let heard = if head.kind == Kind::Eager as u8 || head.kind == Kind::Offer as u8 {
        let message = Arrived::parse(from, head, payload)?;
        if let (Pass::First, Some(link)) = (pass, core.processes.link(from)) {
            link.counters.count_received(message.len());
            message.carried().map_or(Ok(()), |len| link.budget.charge(len))?;
        }
        on_message(core, from, head, message)?
    } else if let Some(family) = Family::of_kind(head.kind) {
        protocols.get(family).on_frame(core, from, head, payload)?
    } else if head.kind == Kind::Ping as u8 {
        p2p::ping::on_ping(core, from, protocols.recovery.answers().program_computes(core));
        Heard::Handled
    } else if head.kind == Kind::Withdraw as u8 {
        on_withdraw(core, from, head)
    } else {
        p2p::on_reply(core, from, head.kind.try_into()?, head, payload)?;
        Heard::Handled
    };
    if let Heard::Early = heard {
        core.contexts.early.make_room(1)?;
        heap::check_arrival(payload.len())?;
        core.contexts.early.push((from, head, payload.to_vec()));
    }
    Ok(())
}

#[inline(always)]
fn on_message(
    core: &mut Core,
    from: ProcessId,
    head: Head,
    message: Arrived<&[u8]>,
) -> Result<Heard, Rejection> {
    match core.contexts.look_up(head.subject) {
        Lookup::Known(comm) => {
            let context = &core.contexts[comm];
            if context.members.get(head.source as usize) != Some(&from) {
                if context.redirect.is_none() {
                    return Err("it sent a message in another rank's name".into());
                }
                // The last words of a process that has been replaced.
                receive::discard(core, message, Refusal::Withdrawn);
            } else if context.revoked {
                receive::discard(core, message, Refusal::Revoked);
            } else {
                receive::on_message(core, comm, head, &message)?;
            }
        }
        Lookup::Early => return Ok(Heard::Early),
        Lookup::Freed => receive::discard(core, message, Refusal::Freed),
    }
    Ok(Heard::Handled)
}

fn on_withdraw(core: &mut Core, from: ProcessId, head: Head) -> Heard {
    if let Lookup::Early = core.contexts.look_up(head.subject) {
        return Heard::Early;
    }
    receive::on_withdraw(core, from, head.argument);
    Heard::Handled
}
