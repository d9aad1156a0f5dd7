//! Spreading the revocation of a communicator along its own ranks.
//!
//! Each member tells the members at a distance of a power of two, once, which makes it fast. A
//! relay round the ring makes it sure. A member that has died, left or freed the communicator
//! passes nothing on, so the member before it asks further ones until one takes the notice over.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use tautline_core::{
    CommId, ControlFrame, Dispatch, FrameContext, FrameHeader, Lookup, Members, Peers, ProcessId,
    ServiceEvent, ring,
};

/// The answer to a notice that asks for one. Its subject is the context id, and its argument says
/// whether the notice was taken over.
pub(crate) const RELAYED: u8 = 99;

/// How many destroyed communicators are remembered as revoked. This only saves relays some steps.
const REMEMBERED: usize = 64;

/// A notice on its way round the ring. It can outlive its communicator.
struct Relay {
    members: Arc<Members>,
    rank: u32,
    /// The rank whose answer is awaited.
    asked: u32,
}

impl Relay {
    fn of(cx: &FrameContext, comm: CommId) -> Self {
        let (members, rank) = (cx.comms()[comm].members().clone(), cx.comms()[comm].rank());
        Self { members, rank, asked: rank }
    }

    fn awaits(&self, process: ProcessId) -> bool {
        self.members[self.asked as usize] == process
    }

    /// The next live rank after the one that was asked, short of this rank.
    fn next(&self, peers: &Peers) -> Option<u32> {
        let onwards = ring::onwards(self.asked, self.members.len() as u32);
        let lives = |&rank: &u32| peers.failure(self.members[rank as usize]).is_none();
        onwards.take_while(|&rank| rank != self.rank).find(lives)
    }

    fn chords(&self) -> Vec<u32> {
        ring::chords(self.rank, self.members.len() as u32)
    }
}

/// The revocations that this rank spreads, by context id.
#[derive(Default)]
pub(crate) struct Revokes {
    /// The revoked communicators that still exist.
    spread: FxHashSet<u64>,
    /// The last revoked communicators that were destroyed.
    destroyed: VecDeque<u64>,
    relays: FxHashMap<u64, Relay>,
    /// The revocations that began here and may not have left yet, each with the members it goes to.
    own: Vec<(u64, Vec<ProcessId>)>,
}

impl Revokes {
    /// Begins a revocation at this rank.
    pub fn revoke(&mut self, cx: &mut FrameContext, comm: CommId) {
        if cx.comms()[comm].is_revoked() {
            return;
        }
        self.own.retain(|own| is_unsent(cx.peers(), own));
        let relay = Relay::of(cx, comm);
        let ranks = relay.chords().into_iter().chain(relay.next(cx.peers()));
        self.own.push((comm.context(), ranks.map(|rank| relay.members[rank as usize]).collect()));
        self.take_over(cx, comm);
    }

    fn take_over(&mut self, cx: &mut FrameContext, comm: CommId) {
        if !cx.comms()[comm].is_revoked() {
            cx.mark_revoked(comm);
            self.spread(cx, comm);
        }
    }

    fn spread(&mut self, cx: &mut FrameContext, comm: CommId) {
        if cx.comms().get(comm).is_none() || !self.spread.insert(comm.context()) {
            return;
        }
        let relay = Relay::of(cx, comm);
        let (members, mut chords) = (relay.members.clone(), relay.chords());
        if chords.len() + 1 < members.len() {
            chords.retain(|&other| other != (relay.rank + 1) % members.len() as u32);
            self.ask_next(cx, comm.context(), relay);
        }
        for rank in chords {
            cx.queue(members[rank as usize], ControlFrame::revoke(comm.context(), false));
        }
    }

    fn ask_next(&mut self, cx: &mut FrameContext, context: u64, relay: Relay) {
        if let Some(asked) = relay.next(cx.peers()) {
            cx.queue(relay.members[asked as usize], ControlFrame::revoke(context, true));
            self.relays.insert(context, Relay { asked, ..relay });
        }
    }

    /// Moves each relay past a member that is silent, for a rank that is closing. A member whose
    /// link has taken the notice passes it on in its next call.
    pub fn ask_further(&mut self, cx: &mut FrameContext) {
        for (context, relay) in std::mem::take(&mut self.relays) {
            self.ask_next(cx, context, Relay { members: relay.members.clone(), ..relay });
            if relay.members.iter().any(|&member| cx.peers().has_queued_frames(member)) {
                self.relays.entry(context).or_insert(relay);
            }
        }
    }

    pub fn on_revoke(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        FrameHeader { subject: context, argument: wants_answer, .. }: FrameHeader,
    ) -> Dispatch {
        let is_taken_over = match cx.comms().look_up(context) {
            Lookup::Early => return Dispatch::Early,
            Lookup::Known(comm) if cx.comms()[comm].members().rank_of(from).is_some() => {
                self.own.retain(|&(own, _)| own != context);
                self.take_over(cx, comm);
                true
            }
            Lookup::Known(_) => false,
            Lookup::Freed => self.destroyed.contains(&context),
        };
        if wants_answer != 0 {
            let answer = FrameHeader::new(RELAYED, context, is_taken_over.into());
            cx.queue(from, ControlFrame::new(answer).expendable());
        }
        Dispatch::Handled
    }

    pub fn on_relayed(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
    ) -> Dispatch {
        let (context, is_taken_over) = (header.subject, header.argument != 0);
        if self.relays.get(&context).is_some_and(|relay| relay.awaits(from))
            && let Some(relay) = self.relays.remove(&context).filter(|_| !is_taken_over)
        {
            self.ask_next(cx, context, relay);
        }
        Dispatch::Handled
    }

    pub fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        match event {
            ServiceEvent::Revoked(comm) => self.spread(cx, comm),
            ServiceEvent::Ended(process) => {
                let broken = Vec::from_iter(self.relays.extract_if(|_, it| it.awaits(process)));
                for (context, relay) in broken {
                    self.ask_next(cx, context, relay);
                }
            }
            // The dead rank may have taken the notice over, and not lived to pass it on.
            ServiceEvent::MemberFailed(comm)
                if self.spread.contains(&comm.context())
                    && cx.comms().get(comm).is_some_and(|it| it.members().len() > 2)
                    && !self.relays.contains_key(&comm.context()) =>
            {
                let relay = Relay::of(cx, comm);
                self.ask_next(cx, comm.context(), relay);
            }
            ServiceEvent::Destroyed(comm) if self.spread.remove(&comm.context()) => {
                self.destroyed.truncate(REMEMBERED - 1);
                self.destroyed.push_front(comm.context());
            }
            _ => {}
        }
    }

    /// Whether a revocation that began at this rank has yet to be sent to any member.
    pub fn is_any_unsent(&self, peers: &Peers) -> bool {
        self.own.iter().any(|own| is_unsent(peers, own))
    }

    /// The groups that a notice is still going round.
    pub fn groups(&self) -> impl Iterator<Item = &Arc<Members>> {
        self.relays.values().map(|relay| &relay.members)
    }
}

/// Whether a notice is still queued here for every live member that it goes to.
fn is_unsent(peers: &Peers, (context, members): &(u64, Vec<ProcessId>)) -> bool {
    let is_notice = |it: FrameHeader| (it.kind, it.subject) == (ControlFrame::REVOKE, *context);
    let mut queues = members.iter().filter_map(|&member| peers.queued_frames(member)).peekable();
    queues.peek().is_some() && queues.all(|mut headers| headers.any(is_notice))
}
