//! Eager messages, which travel whole and ahead of their receive.
//!
//! Most small messages take only the functions here. They are flat and inlined, so that their
//! state stays in registers. Each leaves a message alone if anything about it is unusual, and the
//! general code then deals with that message.

use tautline_driver::cpu::TINY_BYTES;
use tautline_driver::{Lane, Message, Posted};

use crate::matching::{Bytes, Label, Matcher, Pattern, Place, Pool};
use crate::net::Net;
use crate::tables::*;
use crate::types::*;

type Messages = Matcher<RequestId, Unexpected>;

/// A sender whose unexpected messages cost this much is far ahead of their receives.
const AHEAD_BYTES: usize = 16 << 10;

/// The header of a whole message from the rank `source`.
#[inline(always)]
pub(super) fn header(comm: CommId, channel: Channel, source: u32, tag: u64) -> FrameHeader {
    FrameHeader { channel: channel as u8, source, ..Kind::Eager.header(comm.context(), tag) }
}

/// Posts a message that [`Link::is_eager`] allows, and pays for it.
#[inline(always)]
pub(super) fn post(
    net: &mut Net,
    link: &mut Link,
    header: FrameHeader,
    parts: &[&[u8]],
    id: RequestId,
) -> Posted {
    let len = parts.iter().map(|part| part.len()).sum();
    let posted = net.post(link.peer, Lane::Data, header, parts, Some(id.0));
    if posted != Posted::NoCredit {
        link.budget.pay(len);
        link.counters.count_sent(len);
    }
    posted
}

/// The sender of an eager message and its link, if that is the member which the header names.
#[inline(always)]
fn sender<'p>(
    peers: &'p mut Peers,
    comm: &Communicator,
    message: &Message,
) -> Option<(ProcessId, &'p mut Link)> {
    let header = FrameHeader::from_words(message.header);
    let from = *comm.members().get(header.source as usize)?;
    let link = peers.link_mut(from).filter(|link| link.peer == Some(message.peer))?;
    (header.kind == Kind::Eager as u8).then_some((from, link))
}

/// Receives the next message of a queue pair straight into `into`, if it is the one wanted. The
/// communicator must have no posted receive and no unexpected message on this channel.
#[inline(always)]
pub(super) fn receive_in_place(
    net: &mut Net,
    peers: &mut Peers,
    (id, comm): (CommId, &Communicator),
    (channel, pattern): (Channel, Pattern),
    into: Dst,
) -> Option<Status> {
    let (rank, (from, link), mut burst) = match pattern.source {
        Some(rank) => {
            let from = *comm.members().get(rank as usize)?;
            let link = peers.link_mut(from)?;
            let burst = net.driver_mut().burst(Some(link.peer?))?;
            (rank, (from, link), burst)
        }
        None => {
            let burst = net.driver_mut().burst(None)?;
            let message = burst.peek()?;
            (FrameHeader::from_words(message.header).source, sender(peers, comm, &message)?, burst)
        }
    };
    let [first, context, _] = header(id, channel, rank, 0).to_words();
    let status = burst.next_if(
        #[inline(always)]
        |Message { header: words @ [.., tag], payload, .. }| {
            let is_wanted = (words[0], words[1]) == (first, context)
                && pattern.tag.is_none_or(|wanted| wanted == tag & channel.matched_bits())
                && payload.len() <= into.len();
            is_wanted.then_some(())?;
            link.count_burst(link.budget.tally().with(payload.len())?);
            into.write(0, payload);
            Some(Status::new(rank, tag, payload.len()))
        },
    )?;
    burst.end();
    if link.budget.due().is_some() {
        peers.mark_ready(from);
    }
    Some(status)
}

/// Numbers the messages that arrive, and stores the data of those that no receive wants yet.
#[derive(Default)]
pub(crate) struct Eager {
    pub pool: Pool,
    arrivals: u64,
}

impl Eager {
    /// The label of a message that has just arrived.
    #[inline(always)]
    pub fn label(&mut self, source: u32, tag: u64) -> Label {
        self.arrivals += 1;
        Label { source, tag, serial: self.arrivals }
    }

    /// Checks that there is memory to keep an unexpected message with `len` bytes of data.
    #[inline(always)]
    pub fn admit(&mut self, matcher: &Messages, len: usize) -> Result<(), OutOfMemory> {
        matcher.admit_message()?;
        self.pool.admit(len)
    }

    /// Matches or keeps a burst of eager messages that share a sender, a communicator and a channel.
    /// `None` if it took none.
    #[inline(always)]
    pub fn match_burst(&mut self, net: &mut Net, tables: &mut Tables) -> Option<()> {
        let Tables { peers, comms, requests, .. } = tables;
        let mut burst = net.driver_mut().burst(None)?;
        let message = burst.peek()?;
        let (first, header) = (message.header, FrameHeader::from_words(message.header));
        let Lookup::Known(id) = comms.look_up(header.subject) else { return None };
        let comm = comms.plain(id)?;
        let (from, link) = sender(peers, comm, &message)?;
        let matcher = comm.matcher(header.channel.try_into().ok()?);
        let mut tally = link.budget.tally();
        while let Some(()) = burst.next_if(
            #[inline(always)]
            |Message { header: words, payload, .. }| {
                (words[0] == first[0] && words[1] == first[1]).then_some(())?;
                let mut next = tally.with(payload.len())?;
                let label = self.label(header.source, words[2]);
                match matcher.take_receive(label) {
                    Some(id) => store(requests, id, label, payload),
                    None => {
                        self.keep(matcher, from, label, payload).ok()?;
                        next.hold(payload.len());
                    }
                }
                tally = next;
                Some(())
            },
        ) {
            // Stop when no receive is posted. Reading the next slot would pull its cache line away
            // from the sender.
            if !matcher.has_receives() {
                break;
            }
        }
        (tally.messages > 0).then_some(())?;
        // Messages that a receive has passed over will be searched. Indexing them now uses idle
        // time, and keeps this rank off the cache lines that the sender is writing.
        if link.budget.held() > AHEAD_BYTES && matcher.has_receives() && burst.peek().is_none() {
            matcher.index_messages();
        }
        burst.end();
        link.count_burst(tally);
        if link.budget.due().is_some() {
            peers.mark_ready(from);
        }
        Some(())
    }

    #[inline(always)]
    fn keep(
        &mut self,
        matcher: &mut Messages,
        from: ProcessId,
        label: Label,
        data: &[u8],
    ) -> Result<(), OutOfMemory> {
        self.admit(matcher, data.len())?;
        let message = |bytes| Arrival { from, send: None, body: Body::Here(bytes) };
        if data.len() > TINY_BYTES {
            matcher.keep(label, message(self.pool.copy(data)));
            return Ok(());
        }
        matcher.keep_with(
            label,
            message(Bytes::EMPTY),
            #[inline(always)]
            |kept| {
                if let Body::Here(bytes) = &mut kept.body {
                    bytes.fill(data);
                }
            },
        );
        Ok(())
    }

    /// Receives the unexpected message at `place`, if it is eager and fits. Returns its status, its
    /// serial and its sender, whose budget the caller releases.
    #[inline(always)]
    pub fn take_kept(
        &mut self,
        matcher: &mut Messages,
        place: Place,
        into: Dst,
    ) -> Option<(Status, u64, ProcessId)> {
        let (label, Arrival { from, send: None, body: Body::Here(data) }) = matcher.message(place)
        else {
            return None;
        };
        (data.len() <= into.len()).then_some(())?;
        let taken = (Status::new(label.source, label.tag, data.len()), label.serial, *from);
        into.write(0, data);
        if let Bytes::Inline(..) = data {
            // The message owns nothing, and forgetting it saves moving it out of its node.
            std::mem::forget(matcher.take_message(place));
        } else {
            self.recycle(matcher, place);
        }
        Some(taken)
    }

    #[inline(never)]
    fn recycle(&mut self, matcher: &mut Messages, place: Place) {
        if let Body::Here(bytes) = matcher.take_message(place).1.body {
            self.pool.recycle(bytes);
        }
    }
}

/// Ends a receive that has just been taken from its matcher, with a whole message.
#[inline(always)]
pub(super) fn store(requests: &mut Requests, id: RequestId, label: Label, data: &[u8]) {
    let Label { source, tag, serial } = label;
    let stored = requests.finish_posted(
        id,
        #[inline(always)]
        |into| {
            (data.len() <= into.len()).then_some(())?;
            into.write(0, data);
            let receipt = Receipt::Stored { serial, buffer: into.as_src() };
            Some((Status::new(source, tag, data.len()), receipt))
        },
    );
    if stored.is_none() {
        // Passing a copy of the label keeps the original in registers.
        store_truncated(requests, id, Label { source, tag, serial }, data);
    }
}

#[cold]
fn store_truncated(requests: &mut Requests, id: RequestId, label: Label, data: &[u8]) {
    let into = requests.receive(id).expect("a posted receive is open").into;
    requests.finish(id, copy_out(label, data, into));
}

/// Copies as much of a message as fits, and returns the outcome and receipt of its receive.
#[inline(always)]
pub(super) fn copy_out(label: Label, data: &[u8], into: Dst) -> Outcome {
    let stored = into.part(0, data.len().min(into.len()));
    stored.write(0, &data[..stored.len()]);
    Receipt::of(label, data.len() as u64, stored, || Some(data.to_vec().into()))
}
