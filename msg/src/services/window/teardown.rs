//! The end of a window, which takes its memory away only once nobody will reach for it.
//!
//! `free` makes a fence. A rank whose window is broken or dropped cannot: it ends its work and says
//! `Left` to all. The memory of a dropped window serves on until each member has said the same or
//! has ended. That of a broken one is taken away at once, since software and shared memory refuse
//! a revoked key without harm. A card answers one by ending the link, so the members that a card
//! may link are still waited for.

use std::time::Duration;

use tautline_driver::Transport;

use super::call::Call;
use super::carrier::{Carrier, Client, Purpose};
use super::fence::{self, Then};
use super::frames::{Kind, Reason};
use super::state::{Member, WindowState};
use super::table::{Table, WindowId};
use crate::Deadline;
use crate::courier::Courier;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::Family;
use crate::state::{Core, Note, ProcessId};
use crate::wire::{Head, Violation, split};

/// How long a rank that has left stays to get that said. A peer that is in the library takes it in
/// sooner, and one that is not must delay nobody.
const FAREWELL: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Parting {
    /// Whether the memory is the caller's, who gets it back.
    pub is_callers: bool,
    /// The caller has freed or dropped it.
    pub released: bool,
    /// No member will touch this rank's memory, whatever each has said.
    pub agreed: bool,
    /// Whom this rank has said `Left` to, once it has begun to.
    told: Vec<bool>,
    /// How many keys the driver has yet to revoke, once that has begun.
    pub revoking: Option<usize>,
    /// The memory of a window that was dropped.
    _keepsake: Option<Box<dyn Send>>,
}

impl Parting {
    pub fn on_revoked(&mut self) {
        self.revoking = self.revoking.map(|keys| keys - 1);
    }
}

fn left(reason: Reason, (rank, id): (u32, u64), (their_rank, their_id): (u32, u64)) -> Note {
    let head = Kind::Left.head(rank as usize, their_id, id).with_detail(reason as u8);
    Note::with_payload(head, bytemuck::bytes_of(&their_rank))
}

pub(super) fn on_left(
    window: &mut WindowState,
    from: usize,
    head: Head,
    payload: &[u8],
) -> Result<(), Violation> {
    let reason = Reason::try_from(head.detail)?;
    if split::<u32>(payload)?.0 as usize != window.rank {
        return Err("it mistook this rank's place in a window");
    }
    let member = &mut window.members[from];
    member.left.get_or_insert(reason);
    member.id = head.argument;
    match reason {
        Reason::Revoked => window.fail(Error::revoked()),
        Reason::Abandoned => {
            window.fail(Error::new(
                ErrorKind::Abandoned,
                format!("rank {from} has given the window up"),
            ));
        }
        Reason::Done | Reason::Failure | Reason::Freed => {}
    }
    Ok(())
}

/// Drops a frame for a window that is gone. One that says `Left` waits for the same.
pub(super) fn answer_for_the_freed(
    core: &mut Core,
    from: ProcessId,
    kind: Kind,
    head: Head,
    payload: &[u8],
) -> Result<(), Violation> {
    if kind == Kind::Left && Reason::try_from(head.detail)? != Reason::Freed {
        let (ours, theirs) = ((split(payload)?.0, head.subject), (head.source, head.argument));
        core.processes.note(from, left(Reason::Freed, ours, theirs));
    }
    Ok(())
}

/// Those who wait for this rank by name will see it depart, but not those who wait for its lock.
pub(super) fn on_closing(window: &mut WindowState) {
    if window.is_engaged() {
        abandon(window);
    }
}

pub(super) fn abandon(window: &mut WindowState) {
    window.fail(Error::new(ErrorKind::Abandoned, "the window was given up with an epoch open"));
}

/// Takes a window that is broken or released as far as it can go.
pub(super) fn advance(
    table: &mut Table,
    carrier: &mut Carrier,
    core: &mut Core,
    courier: &mut Courier,
    slot: usize,
) {
    let window = &mut table[slot];
    if window.broken.is_some() && window.work > 0 {
        carrier.withdraw(courier, |client| matches!(client, Client::Window(own, _) if own == slot));
    }
    if window.work > 0 {
        return;
    }
    if window.is_reachable() {
        say_left(window, core);
        let own = &window.members[window.rank];
        let keys = [own.data.key, own.control.key.filter(|&key| Some(key) != own.data.key)];
        let is_on_card = keys.iter().flatten().any(|key| key.is_on_card());
        let gone = |(rank, member): (usize, &Member)| {
            let process = &core.processes[member.process];
            let link = || process.peer.and_then(|peer| courier.driver.link(peer));
            let may_use_card = || {
                is_on_card && link().is_none_or(|it| it.one_sided && it.transport != Transport::Shm)
            };
            rank == window.rank
                || member.left.is_some()
                || process.failure.is_some()
                || window.broken.is_some() && !may_use_card()
        };
        let alone = window.parting.agreed || window.members.iter().enumerate().all(gone);
        if !(window.parting.released && alone) {
            return;
        }
        window.parting.revoking = Some(keys.iter().flatten().count());
        for key in keys.iter().flatten() {
            carrier.revoke(core, courier, key, Client::Window(slot, Purpose::Revoke));
        }
    }
    if window.parting.revoking == Some(0) && window.unsent == 0 {
        table.remove(slot, core);
    }
}

fn say_left(window: &mut WindowState, core: &mut Core) {
    let reason = match window.broken.as_ref().map(Error::kind) {
        _ if window.parting.agreed => Reason::Freed,
        None => Reason::Done,
        Some(ErrorKind::RankFailed) => Reason::Failure,
        Some(ErrorKind::Revoked) => Reason::Revoked,
        Some(_) => Reason::Abandoned,
    };
    window.parting.told.resize(window.members.len(), false);
    for (rank, member) in window.members.iter().enumerate() {
        let waits = reason != Reason::Freed || member.left.is_some();
        if waits
            && member.id != 0
            && rank != window.rank
            && !std::mem::replace(&mut window.parting.told[rank], true)
        {
            let (ours, theirs) = ((window.rank as u32, window.id.wire), (rank as u32, member.id));
            core.processes.note(member.process, left(reason, ours, theirs));
        }
    }
}

/// Frees a window whatever the outcome, and returns once nothing can touch its memory.
pub(super) fn free(engine: &mut Borrowed<'_>, id: WindowId, deadline: Deadline) -> Result<()> {
    if let Err(error) = Call::new(engine, id) {
        // It may have been let go of through another handle, and still be within a peer's reach.
        engine.wait_until(None, |engine| {
            let window = engine.protocols.windows.table.find(id.wire);
            window.is_none_or(|window| window.id != id || is_out_of_use(window))
        });
        return Err(error);
    }
    let outcome = Call::new(engine, id)?.within(deadline).run(|call| fence::run(call, Then::Free));
    let mut call = Call::new(engine, id)?;
    match outcome {
        Ok(()) => call.window().parting.agreed = true,
        Err(_) => abandon(call.window()),
    }
    dismantle(&mut call);
    outcome
}

/// Whether nothing can touch the caller's memory through a window that it has released.
fn is_out_of_use(window: &WindowState) -> bool {
    let Parting { revoking, is_callers, .. } = window.parting;
    revoking == Some(0) || !is_callers && window.broken.is_some() && window.work == 0
}

/// Releases a window, and waits until nothing can touch the caller's memory.
pub(super) fn dismantle(call: &mut Call<'_, '_>) {
    let window = call.window();
    window.parting.released = true;
    let id = window.id;
    let waiting = window.members.iter().filter(|_| !window.parting.agreed);
    let waiting: Vec<_> = waiting.map(|member| member.process).collect();
    call.stir();
    call.engine.wait_until(None, |engine| {
        engine.protocols.windows.table.find(id.wire).is_none_or(|window| is_out_of_use(window))
    });
    if !waiting.is_empty() {
        let end = call.engine.now() + FAREWELL;
        call.engine.wait_until(Some(end), |engine| {
            // A member from outside the job may be forgotten together with the window.
            let link = |&member| engine.core.processes.get(member)?.link.as_ref();
            waiting.iter().filter_map(link).all(|link| link.notes.is_empty())
        });
    }
}

/// Releases a window without waiting. `retain` lives until nothing can touch the memory.
pub(super) fn release(engine: &mut Engine, id: WindowId, retain: Option<Box<dyn Send>>) {
    let table = &mut engine.protocols.windows.table;
    let Some(window) = table.find(id.wire) else { return };
    let unsent = window.touched.iter().any(|&rank| !window.members[rank].frames.batch.is_empty());
    if window.is_engaged() || unsent {
        abandon(window);
    }
    (window.parting.released, window.parting._keepsake) = (true, retain);
    table.stir(id.slot());
    engine.core.schedule(Family::Window);
    engine.after_call();
}
