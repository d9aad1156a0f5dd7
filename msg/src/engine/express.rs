//! The way of most small messages: whole, expected, and from the neighbour that sent the last.
//!
//! Anything else is left where it is, for the general path. So these functions must do for such a
//! message just what [`crate::inbound`] would.

use tautline_driver::Message;

use super::Engine;
use crate::Status;
use crate::buffer::Dst;
use crate::matching::{Label, Pattern};
use crate::p2p::{self, receive};
use crate::state::{CommId, Context, Lookup, ProcessId, Processes, RequestId};
use crate::wire::{Channel, Head, Kind};

/// How often a wait looks at that neighbour before it looks everywhere: about a microsecond.
const ATTEMPTS: u32 = 1024;

/// The sender of an eager message, if it is the member that it claims to be.
#[inline(always)]
fn sender(processes: &Processes, context: &Context, message: &Message<'_>) -> Option<ProcessId> {
    let head = Head::from_words(message.header);
    let from = *context.members.get(head.source as usize)?;
    let genuine = processes[from].peer == Some(message.peer);
    (head.kind == Kind::Eager as u8 && genuine && !context.revoked).then_some(from)
}

impl Engine {
    /// Delivers a run of messages to their posted receives. `false` if there was none.
    #[inline(never)]
    pub(super) fn take_expected(&mut self) -> bool {
        let delivered = self.deliver_streak().is_some();
        if delivered {
            self.eventful = true;
            self.settle();
        }
        delivered
    }

    #[inline(always)]
    fn deliver_streak(&mut self) -> Option<()> {
        let core = &mut self.core;
        let mut streak = self.courier.driver.streak()?;
        let mut message = streak.peek(ATTEMPTS)?;
        let (first, head) = (message.header, Head::from_words(message.header));
        let Lookup::Known(comm) = core.contexts.look_up(head.subject) else { return None };
        let context = &mut core.contexts[comm];
        let from = sender(&core.processes, context, &message)?;
        let (matcher, link) =
            (context.matcher(head.channel.try_into().ok()?), core.processes.link(from)?);
        let mut delivered = None;
        while link.budget.admits(message.payload.len()) {
            let (label, data) =
                (Label { source: head.source, tag: message.header[2] }, message.payload);
            let Some(id) = matcher.take_receive(label) else { break };
            link.budget.pass(data.len());
            link.counters.count_received(data.len() as u64);
            core.requests.fill_posted(id, label, data);
            streak.consume();
            delivered = Some(());
            // With no receive left, a look at the next line would only take it from its writer.
            let next = if matcher.has_receives() { streak.peek(1) } else { None };
            let Some(next) =
                next.filter(|next| (next.header[0], next.header[1]) == (first[0], first[1]))
            else {
                break;
            };
            message = next;
        }
        if link.budget.due().is_some() {
            core.processes.stir(from);
        }
        delivered
    }

    /// Removes a request that has succeeded, or does so with the next run of messages.
    #[inline(always)]
    pub fn complete_quickly(&mut self, id: RequestId) -> Option<Status> {
        if !self.core.requests.is_done(id) && self.is_settled() && self.take_expected() {
            self.flush();
        }
        let (comm, status) = self.core.requests.remove_succeeded(id)?;
        // The last request of a freed communicator leaves its offers to be answered.
        if self.core.release(comm) {
            self.after_call();
        }
        Some(status)
    }

    /// Receives with no request, if the message is here or comes at once and nothing is ahead.
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        comm: CommId,
        channel: Channel,
        pattern: Pattern,
        into: Dst,
    ) -> Option<Status> {
        let context = &mut self.core.contexts[comm];
        let matcher = context.matcher(channel);
        if matcher.oldest_message().is_some() {
            return receive::take_kept(&mut self.core, comm, channel, pattern, into);
        }
        let mut streak = self.courier.driver.streak().filter(|_| !matcher.has_receives())?;
        let message = streak.peek(ATTEMPTS)?;
        let (head, data) = (Head::from_words(message.header), message.payload);
        let label = Label { source: head.source, tag: head.argument };
        let ours = head.subject == comm.context() && head.channel == channel as u8;
        if !ours || !pattern.matches(label) || data.len() > into.len() {
            return None;
        }
        let from = sender(&self.core.processes, context, &message)?;
        let link = self.core.processes.link(from).filter(|link| link.budget.admits(data.len()))?;
        link.budget.pass(data.len());
        link.counters.count_received(data.len() as u64);
        into.write(0, data);
        let status = p2p::status(label.source, label.tag, data.len());
        streak.consume();
        if link.budget.due().is_some() {
            self.core.processes.stir(from);
        }
        Some(status)
    }
}
