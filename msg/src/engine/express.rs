//! The way of most small messages: whole, on a link that is up, in a sound communicator.
//!
//! For each message, these functions do all that the general path would, or leave it alone.
//! They are flat, so that their state stays in registers.

use std::num::NonZeroU64;

use tautline_driver::cpu::TINY_BYTES;
use tautline_driver::{Lane, Message, Peer, Posted};

use super::Engine;
use crate::Status;
use crate::buffer::Dst;
use crate::matching::{Label, Pattern};
use crate::p2p::{self, receive};
use crate::state::{CommId, Context, Core, Link, Lookup, ProcessId, Processes, RequestId};
use crate::wire::{Channel, Head, Kind};

/// What stands for a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Holder {
    Handle,
    /// It may be forged, and so finds only a request that is marked.
    RawRequest,
}

/// The link of an eager message's sender, if that is the member that it claims to be.
#[inline(always)]
fn sender<'p>(
    processes: &'p mut Processes,
    context: &Context,
    heard: Peer,
    head: Head,
) -> Option<(ProcessId, &'p mut Link)> {
    let from = *context.members.get(head.source as usize)?;
    let (peer, link) = processes.neighbour(from)?;
    (head.kind == Kind::Eager as u8 && peer == heard).then_some((from, link))
}

impl Engine {
    /// Sends a message to a neighbour, if it is on the wire when this returns.
    #[inline(always)]
    pub fn send_directly(
        &mut self,
        comm: CommId,
        channel: Channel,
        to: usize,
        tag: u64,
        data: &[u8],
    ) -> Option<Status> {
        let context = self.core.contexts.sound(comm)?;
        let (peer, link) = self.core.processes.neighbour(*context.members.get(to)?)?;
        let head = Head::eager(comm.context(), channel, context.rank, tag);
        let driver = &mut self.courier.driver;
        let sent = if data.len() <= TINY_BYTES {
            send_on(driver, peer, link, head, data)
        } else {
            send_longer(driver, peer, link, head.to_words(), data)
        };
        self.eventful = true;
        sent.then(|| p2p::status(head.source, tag, data.len()))
    }

    /// Posts a receive, if it names a neighbour and no message is waiting.
    #[inline(always)]
    pub fn post_directly(
        &mut self,
        comm: CommId,
        pattern: Pattern,
        into: Dst,
        mark: Option<NonZeroU64>,
    ) -> Option<RequestId> {
        let core = &mut self.core;
        let context = core.contexts.sound(comm)?;
        let rank = pattern.source?;
        let from = *context.members.get(rank as usize)?;
        core.processes.link(from)?;
        let matcher = context.matcher(Channel::User);
        if matcher.oldest_message().is_some()
            || matcher.make_room_to_post().is_err()
            || self.courier.driver.is_poll_due()
        {
            return None;
        }
        let id = core.requests.spare_id()?;
        let place = matcher.post(pattern, id);
        let posted = || receive::posted(into, Channel::User, place, Some((rank, from)));
        core.requests.insert_spare(id, comm, posted).mark = mark;
        context.holds += 1;
        self.eventful = true;
        Some(id)
    }

    /// Receives with no request, if the message is here or comes at once and nothing is ahead.
    /// The call must go on to [`Engine::after_direct_call`].
    #[inline(always)]
    pub fn receive_directly(
        &mut self,
        comm: CommId,
        channel: Channel,
        pattern: Pattern,
        into: Dst,
    ) -> Option<Status> {
        self.has_read_clock = true;
        let Core { contexts, processes, pool, .. } = &mut self.core;
        let context = contexts.sound(comm)?;
        let matcher = context.matcher(channel);
        if matcher.oldest_message().is_some() {
            let taken = receive::take_kept_from(matcher, processes, pool, pattern, into);
            return taken.map(|(status, _)| status);
        }
        // Before the wait for the message, which hides its cost.
        self.courier.driver.read_clock();
        if matcher.has_receives() {
            return None;
        }
        let named = match pattern.source {
            Some(rank) => Some(processes[*context.members.get(rank as usize)?].peer?),
            None => None,
        };
        let mut streak = self.courier.driver.burst(named)?;
        let status = streak.next_if(
            #[inline(always)]
            |message| {
                let (head, data) = (Head::from_words(message.header), message.payload);
                // It goes straight to the caller, and so needs no place in the order of arrival.
                let label = Label { source: head.source, tag: head.argument, serial: 0 };
                let ours = head.subject == comm.context() && head.channel == channel as u8;
                if !ours
                    || !pattern.matches(label.masked(channel.matched_bits()))
                    || data.len() > into.len()
                {
                    return None;
                }
                let (from, link) = sender(processes, context, message.peer, head)?;
                let intake = link.intake().with(data.len())?;
                into.write(0, data);
                if link.settle(intake) {
                    processes.stir(from);
                }
                Some(p2p::status(label.source, label.tag, data.len()))
            },
        )?;
        streak.end();
        Some(status)
    }

    /// As [`Engine::after_call`], for a call that has done nothing but receive directly.
    #[inline(always)]
    pub fn after_direct_call(&mut self) {
        self.eventful = true;
        if !self.core.processes.stirred.is_empty() || self.courier.driver.is_poll_due() {
            self.after_rare_call();
        }
    }

    #[cold]
    fn after_rare_call(&mut self) {
        self.after_call();
    }

    /// Removes a request that has succeeded, and does nothing else.
    #[inline(always)]
    pub fn reap(&mut self, id: RequestId, holder: Holder) -> Option<Status> {
        let contexts = &mut self.core.contexts;
        self.core.requests.remove_succeeded(
            id,
            #[inline(always)]
            |request| {
                (holder == Holder::Handle || request.mark.is_some())
                    && contexts[request.comm].release_unless_freed()
            },
        )
    }

    /// Removes a request that has succeeded, or does so with the next run of messages.
    #[inline(always)]
    pub fn complete_quickly(&mut self, id: RequestId, holder: Holder) -> Option<Status> {
        if !self.core.requests.is_done(id) && self.is_settled() {
            self.read_clock();
            if self.take_streak() {
                self.flush();
            }
        }
        self.reap(id, holder)
    }

    /// Matches a run of messages from one neighbour. `false` if there was none.
    #[inline(never)]
    pub(super) fn take_streak(&mut self) -> bool {
        let taken = self.match_streak().is_some();
        if taken {
            self.eventful = true;
            self.settle();
        }
        taken
    }

    #[inline(always)]
    fn match_streak(&mut self) -> Option<()> {
        let core = &mut self.core;
        let mut streak = self.courier.driver.burst(None)?;
        let (peer, first) = streak.peek().map(|message| (message.peer, message.header))?;
        let head = Head::from_words(first);
        let Lookup::Known(comm) = core.contexts.look_up(head.subject) else { return None };
        let context = core.contexts.sound(comm).filter(|_| !core.closing)?;
        let (from, link) = sender(&mut core.processes, context, peer, head)?;
        let (matcher, mut intake) = (context.matcher(head.channel.try_into().ok()?), link.intake());
        while let Some(()) = streak.next_if(
            #[inline(always)]
            |Message { header, payload: data, .. }| {
                (header[0] == first[0] && header[1] == first[1]).then_some(())?;
                let mut more = intake.with(data.len())?;
                let label = core.returns.label(head.source, header[2]);
                match matcher.take_receive(label) {
                    Some(id) => core.requests.fill_posted(id, label, data),
                    None => {
                        receive::keep_eager(matcher, &mut core.pool, from, label, data).ok()?;
                        more.hold(data.len());
                    }
                }
                intake = more;
                Some(())
            },
        ) {
            // With no receive left, a look at the next line would only take it from its writer.
            if !matcher.has_receives() {
                break;
            }
        }
        (!intake.is_empty()).then_some(())?;
        streak.end();
        if link.settle(intake) {
            core.processes.stir(from);
        }
        Some(())
    }
}

#[inline(always)]
fn send_on(
    driver: &mut tautline_driver::Endpoint,
    peer: Peer,
    link: &mut Link,
    head: Head,
    data: &[u8],
) -> bool {
    let sent = link.envelopes.is_empty()
        && link.is_eager(data.len())
        // Elsewhere a send may stay in flight, and then needs a request.
        && driver.link(peer).is_some_and(|info| info.shares_memory)
        && !driver.is_poll_due()
        && matches!(driver.send(peer, Lane::Data, head.to_words(), &[data], None), Ok(Posted::Done));
    if sent {
        link.pay_for(data.len());
    }
    sent
}

#[inline(never)]
fn send_longer(
    driver: &mut tautline_driver::Endpoint,
    peer: Peer,
    link: &mut Link,
    head: tautline_driver::Header,
    data: &[u8],
) -> bool {
    send_on(driver, peer, link, Head::from_words(head), data)
}
