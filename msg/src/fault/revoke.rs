//! Revoking a communicator, and spreading that along its own ranks.
//!
//! Each member tells those at a power of two, once, which is what makes it fast. What makes it sure
//! is a relay round the ring: a member that has died, left or freed the communicator passes nothing
//! on, so the one before it goes on asking further ones until one takes the notice over.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::frames::FaultKind;
use super::ring;
use crate::error::Error;
use crate::p2p;
use crate::protocol::{Heard, News};
use crate::state::{CommId, Context, Core, Lookup, Members, Note, ProcessId};
use crate::wire::{Channel, Head, Refusal};

/// How many freed communicators are remembered as revoked. It only saves relays some steps.
const REMEMBERED: usize = 64;

/// Makes a communicator revoked at this rank. The news has it spread.
pub(crate) fn mark(core: &mut Core, comm: CommId) {
    let context = &mut core.contexts[comm];
    context.detours = true;
    if std::mem::replace(&mut context.revoked, true) {
        return;
    }
    // The protocols must hear this before they hear of their parts' ends.
    core.news.push_back(News::Revoked(comm));
    // Finding its requests takes a look at all others, and without a hold it has none.
    if core.contexts[comm].holds > 0 {
        let error = Error::revoked();
        core.for_requests(|request| request.comm == comm, |core, id| p2p::abort(core, id, &error));
    }
    p2p::purge(core, comm, Channel::ALL, Refusal::Revoked);
}

/// Outlives its communicator.
struct Relay {
    members: Arc<Members>,
    rank: u32,
    /// The rank whose answer is awaited.
    asked: u32,
}

#[derive(Default)]
pub(crate) struct Revokes {
    /// By context id: those that have been spread and still exist, and the last that do not.
    spread: FxHashSet<u64>,
    freed: VecDeque<u64>,
    relays: FxHashMap<u64, Relay>,
    /// Those that began at this rank and may not have left it yet, each with the members told.
    own: Vec<(u64, Vec<ProcessId>)>,
}

impl Revokes {
    /// For the rank at which it begins.
    pub fn revoke(&mut self, core: &mut Core, comm: CommId) {
        if core.contexts[comm].revoked {
            return;
        }
        self.own.retain(|own| is_unsent(core, own));
        let Context { members, rank, .. } = &core.contexts[comm];
        let lives = |&it: &ProcessId| core.processes[it].failure.is_none();
        let member = |rank: u32| members[rank as usize];
        let others = ring::onwards(*rank, members.len() as u32).take_while(|it| it != rank);
        let next = others.map(member).find(lives);
        let chords = ring::chords(*rank, members.len() as u32).into_iter().map(member);
        self.own.push((comm.context(), chords.chain(next).collect()));
        self.take_over(core, comm);
    }

    fn take_over(&mut self, core: &mut Core, comm: CommId) {
        if !core.contexts[comm].revoked {
            mark(core, comm);
            self.spread(core, comm);
        }
    }

    /// Whether one that began at this rank has yet to be sent to any member.
    pub fn any_unsent(&self, core: &Core) -> bool {
        self.own.iter().any(|own| is_unsent(core, own))
    }

    fn spread(&mut self, core: &mut Core, comm: CommId) {
        let Some(context) = core.contexts.get_mut(comm) else { return };
        if !self.spread.insert(comm.context()) {
            return;
        }
        let (members, rank, size) =
            (context.members.clone(), context.rank, context.members.len() as u32);
        let mut chords = ring::chords(rank, size);
        if chords.len() as u32 + 1 < size {
            chords.retain(|&other| other != (rank + 1) % size);
            self.ask_next(
                core,
                comm.context(),
                Relay { members: members.clone(), rank, asked: rank },
            );
        }
        chords.into_iter().for_each(|other| tell(core, members[other as usize], comm));
    }

    fn ask_next(&mut self, core: &mut Core, context: u64, relay: Relay) {
        let onwards = ring::onwards(relay.asked, relay.members.len() as u32);
        let lives = |&rank: &u32| core.processes[relay.members[rank as usize]].failure.is_none();
        if let Some(asked) = onwards.take_while(|&rank| rank != relay.rank).find(lives) {
            let question = Note::new(FaultKind::Revoke.head(context, 1));
            core.processes.note(relay.members[asked as usize], question);
            self.relays.insert(context, Relay { asked, ..relay });
        }
    }

    /// For a rank that is closing: goes on past members that are silent. One whose link has taken
    /// the notice passes it on when it next calls.
    pub fn ask_further(&mut self, core: &mut Core) {
        for (context, relay) in std::mem::take(&mut self.relays) {
            let (members, rank, asked) = (relay.members.clone(), relay.rank, relay.asked);
            self.ask_next(core, context, relay);
            let is_unsent = |&it: &ProcessId| {
                core.processes[it].link.as_ref().is_some_and(|link| !link.notes.is_empty())
            };
            if members.iter().any(is_unsent) {
                self.relays.entry(context).or_insert(Relay { members, rank, asked });
            }
        }
    }

    pub fn on_revoke(&mut self, core: &mut Core, from: ProcessId, head: Head) -> Heard {
        let is_taken_over = match core.contexts.look_up(head.subject) {
            Lookup::Early => return Heard::Early,
            Lookup::Known(comm) if core.contexts[comm].members.rank_of(from).is_some() => {
                self.own.retain(|&(context, _)| context != head.subject);
                self.take_over(core, comm);
                true
            }
            Lookup::Known(_) => false,
            Lookup::Freed => self.freed.contains(&head.subject),
        };
        if head.argument != 0 {
            let answer = FaultKind::Relayed.head(head.subject, is_taken_over.into());
            core.processes.note(from, Note::new(answer));
        }
        Heard::Handled
    }

    pub fn on_relayed(&mut self, core: &mut Core, from: ProcessId, head: Head) {
        if self.relays.get(&head.subject).is_some_and(|relay| relay.awaits(from))
            && let Some(relay) = self.relays.remove(&head.subject).filter(|_| head.argument == 0)
        {
            self.ask_next(core, head.subject, relay);
        }
    }

    pub fn on_news(&mut self, core: &mut Core, news: News) {
        match news {
            News::Revoked(comm) => self.spread(core, comm),
            News::Ended(process) => {
                let broken = Vec::from_iter(self.relays.extract_if(|_, it| it.awaits(process)));
                broken.into_iter().for_each(|(context, it)| self.ask_next(core, context, it));
            }
            // The dead rank may have taken the notice over, and not lived to pass it on.
            News::MemberFailed(comm) if self.spread.contains(&comm.context()) => {
                if let Some(context) = core.contexts.get_mut(comm)
                    && context.members.len() > 2
                    && !self.relays.contains_key(&comm.context())
                {
                    let (members, rank) = (context.members.clone(), context.rank);
                    self.ask_next(core, comm.context(), Relay { members, rank, asked: rank });
                }
            }
            News::Destroyed(comm) if self.spread.remove(&comm.context()) => {
                self.freed.truncate(REMEMBERED - 1);
                self.freed.push_front(comm.context());
            }
            _ => {}
        }
    }

    /// The groups that a notice is still going round.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<Members>> {
        self.relays.values().map(|relay| &relay.members)
    }

    pub fn is_quiet(&self) -> bool {
        self.relays.is_empty()
    }
}

impl Relay {
    fn awaits(&self, process: ProcessId) -> bool {
        self.members[self.asked as usize] == process
    }
}

/// Whether a notice still waits here for each live member that has been told.
fn is_unsent(core: &Core, (context, told): &(u64, Vec<ProcessId>)) -> bool {
    let is_notice =
        |note: &Note| (note.head.kind, note.head.subject) == (FaultKind::Revoke as u8, *context);
    let mut links = told.iter().filter_map(|&it| core.processes.get(it)?.link.as_ref()).peekable();
    links.peek().is_some() && links.all(|link| link.notes.iter().any(is_notice))
}

/// Sends a member the notice, and asks for no answer.
pub(crate) fn tell(core: &mut Core, member: ProcessId, comm: CommId) {
    core.processes.note(member, Note::new(FaultKind::Revoke.head(comm.context(), 0)));
}
