//! The receiver's side.

use tautline_driver::Key;
use tautline_driver::cpu::TINY_BYTES;
use tautline_driver::internal::heap::{Exhausted, Table};

use super::status;
use super::unread::{self, Receipt};
use crate::Status;
use crate::buffer::Dst;
use crate::error::{Error, ErrorKind, Result};
use crate::matching::{Label, Matcher, Pattern, Place};
use crate::state::{
    Bytes, CommId, Core, LastStep, Note, Owner, Pool, ProcessId, Processes, Request, RequestId,
    State,
};
use crate::wire::{Carriage, Channel, Head, Kind, Offer, Refusal, Rejection, Violation, split};

/// A message that no receive has matched yet. `D` holds whatever data came with it.
pub(crate) struct Arrived<D> {
    pub(super) from: ProcessId,
    /// The sender's name for a send that waits for an answer.
    send: Option<u64>,
    body: Body<D>,
}

enum Body<D> {
    Here(D),
    Streamed {
        len: u64,
    },
    Lent(Key),
    /// It has gone back after a match, and [`unread`] has its data. It spends no budget.
    Returned {
        serial: u64,
        len: u64,
    },
}

pub(crate) type Unexpected = Arrived<Bytes>;

impl Unexpected {
    /// A message that has gone back. It needs no process but this one, which is `me`.
    pub(super) fn returned(me: ProcessId, Label { serial, .. }: Label, len: u64) -> Self {
        Self { from: me, send: None, body: Body::Returned { serial, len } }
    }
}

impl<D: std::ops::Deref<Target = [u8]>> Arrived<D> {
    #[inline]
    pub fn len(&self) -> u64 {
        match &self.body {
            Body::Here(data) => data.len() as u64,
            Body::Streamed { len } | Body::Returned { len, .. } => *len,
            Body::Lent(key) => key.len(),
        }
    }

    #[inline]
    fn try_map<'a, E, X>(
        &'a self,
        convert: impl FnOnce(&'a [u8]) -> Result<E, X>,
    ) -> Result<Arrived<E>, X> {
        let body = match &self.body {
            Body::Here(data) => Body::Here(convert(data)?),
            Body::Streamed { len } => Body::Streamed { len: *len },
            Body::Lent(key) => Body::Lent(*key),
            &Body::Returned { serial, len } => Body::Returned { serial, len },
        };
        Ok(Arrived { from: self.from, send: self.send, body })
    }

    #[inline]
    fn borrowed(&self) -> Arrived<&[u8]> {
        let Ok(borrowed) = self.try_map(Ok::<_, std::convert::Infallible>);
        borrowed
    }
}

impl<'a> Arrived<&'a [u8]> {
    /// Reads an `Eager` or `Offer` frame.
    #[inline(always)]
    pub fn parse(from: ProcessId, head: Head, payload: &'a [u8]) -> Result<Self, Violation> {
        if head.kind == Kind::Eager as u8 {
            return Ok(Self { from, send: None, body: Body::Here(payload) });
        }
        let (Offer { send, len }, rest) = split(payload)?;
        let body = match head.detail.try_into()? {
            Carriage::Inline => Body::Here(rest),
            Carriage::Streamed => Body::Streamed { len },
            Carriage::Lent => {
                Body::Lent(Key::from_bytes(rest).map_err(|_| "it offered a damaged key")?)
            }
        };
        let message = Self { from, send: Some(send), body };
        (message.len() == len).then_some(message).ok_or("its offer disagrees with itself")
    }

    /// How many bytes of eager budget it spends, if it spends any.
    #[inline]
    pub fn carried(&self) -> Option<usize> {
        if let Body::Here(data) = self.body { Some(data.len()) } else { None }
    }
}

pub(crate) struct Incoming {
    pub into: Dst,
    pub phase: Phase,
}

pub(crate) enum Phase {
    Posted {
        channel: Channel,
        place: Place,
        named: Option<(u32, ProcessId)>,
    },
    /// Taken by a matched probe and still without a buffer, or waiting for another request to fetch
    /// its data.
    Claimed(Label, Unexpected),
    /// Waits for the driver to take its read.
    ToPull(Matched, Key),
    /// With the error that it ends with, if its read has been cancelled.
    Pulling(Matched, Key, Option<Error>),
    Streaming(Matched, usize),
}

/// What is known of a message whose data has yet to come.
#[derive(Clone, Copy)]
pub(crate) struct Matched {
    from: ProcessId,
    send: u64,
    pub(super) label: Label,
    pub(super) len: u64,
}

impl Incoming {
    /// The one process without which it cannot end well.
    pub fn needs(&self) -> Option<ProcessId> {
        match &self.phase {
            Phase::Posted { named, .. } => named.map(|(_, process)| process),
            Phase::Claimed(_, message) => {
                matches!(message.body, Body::Streamed { .. } | Body::Lent(_))
                    .then_some(message.from)
            }
            _ => self.fetching().map(|matched| matched.from),
        }
    }

    /// Its message, if that has been matched and the data is on the way.
    pub(super) fn fetching(&self) -> Option<Matched> {
        match self.phase {
            Phase::Posted { .. } | Phase::Claimed(..) => None,
            Phase::ToPull(matched, _)
            | Phase::Pulling(matched, ..)
            | Phase::Streaming(matched, _) => Some(matched),
        }
    }

    /// Whether it is unmatched and would take any source.
    #[inline]
    pub fn is_wildcard(&self) -> bool {
        matches!(self.phase, Phase::Posted { named: None, .. })
    }
}

/// Whether a request is a receive that is taking a matched message's data from a process.
pub(super) fn fetches_from(request: &Request, process: ProcessId) -> bool {
    matches!(&request.state, State::Receive(receive)
        if receive.fetching().is_some_and(|matched| matched.from == process))
}

#[inline(always)]
fn outcome(label: Label, len: u64, stored: usize) -> Result<Status> {
    let status = status(label.source, label.tag, stored);
    if len == stored as u64 { Ok(status) } else { Err(Error::truncated(status, len)) }
}

/// The state of a receive that has been put into a matcher.
#[inline(always)]
pub(crate) fn posted(
    into: Dst,
    channel: Channel,
    place: Place,
    named: Option<(u32, ProcessId)>,
) -> State {
    State::Receive(Incoming { into, phase: Phase::Posted { channel, place, named } })
}

/// Keeps an eager message for which the matcher has found no receive.
#[inline(always)]
pub(crate) fn keep_eager(
    matcher: &mut Matcher<RequestId, Unexpected>,
    pool: &mut Pool,
    from: ProcessId,
    label: Label,
    data: &[u8],
) -> Result<(), Exhausted> {
    matcher.make_room_to_keep()?;
    let kept = |bytes| Arrived { from, send: None, body: Body::Here(bytes) };
    if data.len() > TINY_BYTES {
        matcher.keep(label, kept(pool.copy(data)?));
        return Ok(());
    }
    matcher.keep_with(
        label,
        kept(Bytes::EMPTY),
        #[inline(always)]
        |kept| {
            if let Body::Here(bytes) = &mut kept.body {
                bytes.fill(data);
            }
        },
    );
    Ok(())
}

/// Makes sure that a message from this endpoint itself can be kept, since that link cannot be cut.
pub(crate) fn make_room_for_own(
    core: &mut Core,
    comm: CommId,
    channel: Channel,
    len: usize,
) -> Result<(), Exhausted> {
    core.contexts[comm].matcher(channel).make_room_to_keep()?;
    let Some(link) = core.processes.link(core.processes.me) else { return Ok(()) };
    link.offers.make_room(1)?;
    if link.is_eager(len) { core.pool.make_room(len) } else { Ok(()) }
}

/// Opens a request for a receive, which may have ended by the time this returns.
#[inline(never)]
pub(crate) fn start(
    core: &mut Core,
    comm: CommId,
    channel: Channel,
    pattern: Pattern,
    into: Dst,
    owner: Owner,
) -> Result<RequestId, Exhausted> {
    core.requests.make_room(&owner)?;
    let id = core.requests.next_id();
    let context = &mut core.contexts[comm];
    if let Some(place) = context.matcher(channel).find(pattern) {
        return Ok(start_kept(core, comm, channel, place, into, owner));
    }
    context.matcher(channel).make_room_to_post()?;
    let named = pattern.source.map(|rank| (rank, context.members[rank as usize]));
    let (place, revoked) = (context.matcher(channel).post(pattern, id), context.revoked);
    core.open_request_with(comm, owner, || posted(into, channel, place, named));
    if revoked {
        abort(core, id, &Error::revoked());
    } else if let Some((_, process)) = named {
        match &core.processes[process].failure {
            Some(failure) => abort(core, id, &Error::of_failure(failure)),
            None => core.processes.watch(process),
        }
    }
    Ok(id)
}

#[inline(never)]
fn start_kept(
    core: &mut Core,
    comm: CommId,
    channel: Channel,
    place: Place,
    into: Dst,
    owner: Owner,
) -> RequestId {
    let (label, message) = take_unexpected(core, comm, channel, place);
    let claimed = Incoming { into, phase: Phase::Claimed(label, message) };
    let id = core.open_request(comm, owner, State::Receive(claimed));
    redeem(core, id, into);
    id
}

/// The message that a receive would match now, or the error with which it could not wait for one.
pub(crate) fn probe(core: &mut Core, comm: CommId, pattern: Pattern) -> Result<Option<Place>> {
    let context = &mut core.contexts[comm];
    if let Some(place) = context.matcher(Channel::User).find(pattern) {
        return Ok(Some(place));
    }
    let trouble = match pattern.source.map(|rank| (rank as usize, context.members[rank as usize])) {
        _ if context.revoked => Some(Error::revoked()),
        None => context.wildcard_trouble(&core.processes),
        Some((rank, process)) => core.processes[process]
            .failure
            .as_ref()
            .map(|failure| Error::of_failure(failure).with_rank(rank)),
    };
    trouble.map_or(Ok(None), Err)
}

/// Receives with no request, if the message is an eager one that has been kept and that fits. Also
/// returns its serial.
#[inline(never)]
pub(crate) fn take_kept(
    core: &mut Core,
    comm: CommId,
    channel: Channel,
    pattern: Pattern,
    into: Dst,
) -> Option<(Status, u64)> {
    let matcher = core.contexts[comm].matcher(channel);
    take_kept_from(matcher, &mut core.processes, &mut core.pool, pattern, into)
}

/// As [`take_kept`], for inlining.
#[inline(always)]
pub(crate) fn take_kept_from(
    matcher: &mut Matcher<RequestId, Unexpected>,
    processes: &mut Processes,
    pool: &mut Pool,
    pattern: Pattern,
    into: Dst,
) -> Option<(Status, u64)> {
    let place = matcher.find(pattern)?;
    let (label, Arrived { from, send: None, body: Body::Here(data) }) = matcher.message(place)
    else {
        return None;
    };
    let (status, serial) = (status(label.source, label.tag, data.len()), label.serial);
    (data.len() <= into.len()).then_some(())?;
    into.write(0, data);
    processes.release_budget(*from, status.bytes);
    if let Bytes::Inline(..) = data {
        // It owns nothing, and this way it is not moved out first.
        std::mem::forget(matcher.take_message(place));
    } else {
        recycle_kept(matcher, pool, place);
    }
    Some((status, serial))
}

#[inline(never)]
fn recycle_kept(matcher: &mut Matcher<RequestId, Unexpected>, pool: &mut Pool, place: Place) {
    if let Body::Here(bytes) = matcher.take_message(place).1.body {
        pool.recycle(bytes);
    }
}

/// Takes an unexpected message out of matching, for a later [`redeem`].
pub(crate) fn claim(core: &mut Core, comm: CommId, place: Place) -> RequestId {
    let (label, message) = take_unexpected(core, comm, Channel::User, place);
    let claimed = Incoming { into: Dst::of::<u8>(&mut []), phase: Phase::Claimed(label, message) };
    core.open_request(comm, Owner::Caller, State::Receive(claimed))
}

/// Gives a claimed message its buffer. A claim that has failed meanwhile stays failed.
#[inline]
pub(crate) fn redeem(core: &mut Core, id: RequestId, into: Dst) {
    let Some(receive) = core.requests.receive(id) else { return };
    let Phase::Claimed(label, message) = &receive.phase else { return };
    let matched = Matched { from: message.from, send: 0, label: *label, len: message.len() };
    receive.into = into;
    if let Body::Returned { .. } = message.body {
        return deliver_returned(core, id, into, matched.label, matched.len);
    }
    if let Phase::Claimed(label, message) =
        std::mem::replace(&mut receive.phase, Phase::Streaming(matched, 0))
    {
        deliver(core, id, into, label, &message.borrowed());
        if let Body::Here(bytes) = message.body {
            core.pool.recycle(bytes);
        }
    }
}

#[cold]
fn deliver_returned(core: &mut Core, id: RequestId, into: Dst, label: Label, len: u64) {
    match unread::collect(core, id, label.serial) {
        None => {}
        Some(Ok(data)) => {
            let stored = into.part(0, data.len().min(into.len()));
            stored.write(0, &data[..stored.len()]);
            let receipt = Receipt::of(label, len, stored, || Some(data));
            core.requests.finish_receive(id, outcome(label, len, stored.len()), receipt);
        }
        Some(Err(error)) => {
            let error = error.during("receive").with_peer(label.source as usize);
            core.requests.finish_receive(id, Err(error), Receipt::failed(label, len, None));
        }
    }
}

/// Gives a message that has gone back to a receive that has just been taken from its matcher.
pub(super) fn assign(core: &mut Core, id: RequestId, label: Label, message: Unexpected) {
    let receive = core.requests.receive(id).expect("a posted receive is open");
    receive.phase = Phase::Claimed(label, message);
    let into = receive.into;
    redeem(core, id, into);
}

/// Keeps a message that has gone back, and that no receive wants yet. `false` if there was no
/// memory, and it has been dropped.
pub(super) fn keep_again(core: &mut Core, comm: CommId, label: Label, message: Unexpected) -> bool {
    let matcher = core.contexts[comm].matcher(Channel::User);
    let mut offer = message.send.and_then(|send| Some((send, core.processes.link(message.from)?)));
    let room = offer.as_mut().map_or(Ok(()), |(_, link)| link.offers.make_room(1));
    if room.and_then(|()| matcher.make_room_to_keep()).is_err() {
        discard(core, message, Refusal::Withdrawn);
        return false;
    }
    let place = matcher.put_back(label, message);
    if let Some((send, link)) = offer {
        link.offers.insert(send, (comm, Channel::User, place));
    }
    true
}

#[inline]
pub(super) fn take_unexpected(
    core: &mut Core,
    comm: CommId,
    channel: Channel,
    place: Place,
) -> (Label, Unexpected) {
    let (label, message) = core.contexts[comm].matcher(channel).take_message(place);
    if let Some(send) = message.send
        && let Some(link) = core.processes.link(message.from)
    {
        link.offers.remove(&send);
    }
    (label, message)
}

/// Matches a message that has just come in, or keeps it.
#[inline(always)]
pub(crate) fn on_message(
    core: &mut Core,
    comm: CommId,
    head: Head,
    message: &Arrived<&[u8]>,
) -> Result<(), Rejection> {
    let (channel, label) =
        (head.channel.try_into()?, core.returns.label(head.source, head.argument));
    let context = &mut core.contexts[comm];
    if let Some(id) = context.matcher(channel).take_receive(label) {
        let into = core.requests.receive(id).expect("a posted receive is open").into;
        deliver(core, id, into, label, message);
        return Ok(());
    }
    // No receive can be posted any more, and the sender may be what keeps the communicator alive.
    if (core.closing || context.freed) && channel == Channel::User {
        let why = if core.closing { Refusal::Closing } else { Refusal::Freed };
        discard(core, message.borrowed(), why);
        return Ok(());
    }
    let matcher = context.matcher(channel);
    let link = core.processes.link(message.from);
    let mut offer = message.send.zip(link);
    if let Some((send, link)) = &mut offer {
        if link.offers.len() >= link.max_offers || link.offers.contains_key(send) {
            return Err("it repeated an offer, or has more open than its own limit allows".into());
        }
        link.offers.make_room(1)?;
    }
    matcher.make_room_to_keep()?;
    let place = matcher.keep(label, message.try_map(|data| core.pool.copy(data))?);
    if let Some((send, link)) = offer {
        link.offers.insert(send, (comm, channel, place));
    }
    Ok(())
}

#[inline(always)]
fn deliver(core: &mut Core, id: RequestId, into: Dst, label: Label, message: &Arrived<&[u8]>) {
    let (from, len) = (message.from, message.len());
    let stored = into.part(0, len.min(into.len() as u64) as usize);
    let Body::Here(data) = message.body else {
        let send = message.send.expect("a message whose data is elsewhere is an offer");
        return fetch(core, id, stored, Matched { from, send, label, len }, &message.body);
    };
    stored.write(0, &data[..stored.len()]);
    core.processes.release_budget(from, data.len());
    let (outcome, receipt) = (
        outcome(label, len, stored.len()),
        Receipt::of(label, len, stored, || unread::copy(data).ok()),
    );
    match message.send {
        None => core.requests.finish_receive(id, outcome, receipt),
        Some(send) => {
            log_match(label, len);
            answer(core, id, Matched { from, send, label, len }, outcome, receipt);
        }
    }
}

fn log_match(Label { source, tag, .. }: Label, len: u64) {
    crate::log!(trace, source, tag, len, "an offer is matched");
}

/// Has the data of an offer come, as much as fits `into`.
fn fetch(core: &mut Core, id: RequestId, into: Dst, matched: Matched, body: &Body<&[u8]>) {
    let Matched { label, len, .. } = matched;
    log_match(label, len);
    let phase = || match body {
        Body::Lent(key) => Phase::ToPull(matched, *key),
        _ => Phase::Streaming(matched, 0),
    };
    let is_short = (into.len() as u64) < len && is_callers(core, id);
    let fetcher = is_short.then(|| unread::spill(core, id, matched, phase()));
    let Some(receive) = core.requests.receive(id) else { return };
    receive.into = into;
    if let Some(fetcher) = fetcher.flatten() {
        receive.phase = Phase::Claimed(label, Unexpected::returned(core.processes.me, label, len));
        redeem(core, id, into);
        ask_for_data(core, fetcher);
    } else if into.len() == 0 {
        answer(core, id, matched, outcome(label, len, 0), Receipt::of(label, len, into, || None));
    } else {
        receive.phase = phase();
        ask_for_data(core, id);
    }
}

/// Whether a receive is the caller's, and not a part of a protocol's work.
fn is_callers(core: &Core, id: RequestId) -> bool {
    core.requests.get(id).is_some_and(|request| !matches!(request.owner, Owner::Protocol(..)))
}

/// Starts the read or the stream of a receive that is about to fetch its message.
fn ask_for_data(core: &mut Core, id: RequestId) {
    let Some(receive) = core.requests.receive(id) else { return };
    let Some(matched) = receive.fetching() else { return };
    match core.processes.stir(matched.from) {
        // If the link is doomed instead, its end fails the receive.
        Some(link) if matches!(receive.phase, Phase::ToPull(..)) => {
            link.queue(|link| &mut link.pulls, id);
        }
        Some(link) => {
            let wanted = (receive.into.len() as u64).to_le_bytes();
            link.queue_note(Note::with_payload(
                Head::new(Kind::Clear, matched.send, id.0),
                &wanted,
            ));
        }
        None => {
            let failure = core.processes[matched.from].failure.as_ref();
            failure.map(Error::of_failure).into_iter().for_each(|error| abort(core, id, &error));
        }
    }
}

/// Tells the sender that its message is here, and ends the receive once that is on the wire: the
/// caller may never call again, and the sender must not be left waiting.
fn answer(
    core: &mut Core,
    id: RequestId,
    matched: Matched,
    outcome: Result<Status>,
    receipt: Receipt,
) {
    let note = Note { concludes: Some(id), ..Note::new(Head::new(Kind::Taken, matched.send, 0)) };
    match core.processes.stir(matched.from).is_some_and(|link| link.queue_note(note)) {
        true => core.requests.settle(id, outcome, LastStep::Answer(receipt)),
        false => core.requests.finish_receive(id, outcome, receipt),
    }
}

fn refusal(send: u64, why: Refusal) -> Head {
    Head::new(Kind::Refused, send, 0).with_detail(why as u8)
}

/// Drops a message that will never be received.
pub(crate) fn discard<D: std::ops::Deref<Target = [u8]>>(
    core: &mut Core,
    message: Arrived<D>,
    why: Refusal,
) {
    match &message.body {
        Body::Here(data) => core.processes.release_budget(message.from, data.len()),
        Body::Returned { serial, .. } => core.returns.forget(*serial),
        Body::Streamed { .. } | Body::Lent(_) => {}
    }
    if let Some(send) = message.send {
        core.processes.note(message.from, Note::new(refusal(send, why)));
    }
}

pub(crate) fn on_withdraw(core: &mut Core, from: ProcessId, send: u64) {
    let offer = core.processes.link(from).and_then(|link| link.offers.get(&send).copied());
    if let Some((comm, channel, place)) = offer {
        let (_, message) = take_unexpected(core, comm, channel, place);
        discard(core, message, Refusal::Withdrawn);
    }
}

/// The stream that a peer's frame names. A stale name finds nothing, as a receive can end early.
fn stream(
    core: &mut Core,
    from: ProcessId,
    id: RequestId,
) -> Result<Option<(Dst, Matched, &mut usize)>, Violation> {
    match core.requests.receive(id) {
        None => Ok(None),
        Some(Incoming { into, phase: Phase::Streaming(matched, received) })
            if matched.from == from =>
        {
            Ok(Some((*into, *matched, received)))
        }
        Some(_) => Err("it sent data that no receive asked for"),
    }
}

pub(super) fn on_data(
    core: &mut Core,
    from: ProcessId,
    id: RequestId,
    offset: u64,
    data: &[u8],
) -> Result<(), Violation> {
    let id = core.returns.successor(id);
    let Some((into, matched, received)) = stream(core, from, id)? else { return Ok(()) };
    if offset != *received as u64 || data.len() > into.len() - *received {
        return Err("it sent data out of order or past the end");
    }
    into.write(*received, data);
    *received += data.len();
    if *received == into.len() {
        let Matched { label, len, .. } = matched;
        let receipt = Receipt::of(label, len, into, || None);
        core.requests.finish_receive(id, outcome(label, len, into.len()), receipt);
    }
    Ok(())
}

fn given_up() -> Error {
    Error::new(ErrorKind::Abandoned, "the sender gave the message up")
}

pub(super) fn on_abort(core: &mut Core, from: ProcessId, id: RequestId) -> Result<(), Violation> {
    let id = core.returns.successor(id);
    if stream(core, from, id)?.is_some() {
        abort(core, id, &given_up());
    }
    Ok(())
}

pub(crate) fn on_pulled(core: &mut Core, id: RequestId, pulled: Result<()>) {
    let Some(Incoming { into, phase: Phase::Pulling(matched, key, doom) }) =
        core.requests.receive(id)
    else {
        return;
    };
    let (into, key, matched @ Matched { label, len, .. }) = (*into, *key, *matched);
    match (pulled, doom.take()) {
        (Ok(()), doom) => {
            let receipt = Receipt::of(label, len, into, || None);
            answer(core, id, matched, outcome(label, len, into.len()), receipt);
            if doom.is_some() {
                core.requests.conclude_unanswered(id);
            }
        }
        (Err(_), Some(doom)) if doom.kind() == ErrorKind::Cancelled => {
            hand_over(core, id, matched, Phase::ToPull(matched, key));
        }
        (Err(_), Some(doom)) => fail(core, id, &doom),
        (Err(error), None) if error.kind() == ErrorKind::Denied => fail(core, id, &given_up()),
        (Err(error), None) => fail(core, id, &error),
    }
}

pub(super) fn cancel(core: &mut Core, id: RequestId) {
    withdraw(core, id);
    unread::put_back(core);
}

/// Ends a receive as cancelled, unless it is fetching. A message that it has claimed is sent back.
pub(crate) fn withdraw(core: &mut Core, id: RequestId) {
    let Some(request) = core.requests.get_mut(id) else { return };
    match &request.state {
        State::Receive(Incoming { phase: Phase::Posted { .. }, .. }) => {
            fail(core, id, &Error::cancelled());
        }
        State::Receive(Incoming { phase: Phase::Claimed(..), .. }) => {
            let (comm, state) =
                (request.comm, std::mem::replace(&mut request.state, State::Vacant));
            if let State::Receive(Incoming { phase: Phase::Claimed(label, message), .. }) = state {
                end_cancelled(core, id, label);
                unread::add_unexpected(core, comm, label, message);
            }
        }
        _ => {}
    }
}

fn end_cancelled(core: &mut Core, id: RequestId, label: Label) {
    let error = Error::cancelled().during("receive").with_peer(label.source as usize);
    core.requests.finish(id, Err(error));
}

fn stalled() -> Error {
    let why = "it was cancelled while its message was arriving, and the sender did not go on";
    Error::new(ErrorKind::Abandoned, why)
}

/// Ends a cancelled receive whose message is still arriving. That of a caller has had no effect.
pub(super) fn give_up(core: &mut Core, id: RequestId) {
    if core.closing || !is_callers(core, id) {
        return abort(core, id, &stalled());
    }
    match core.requests.receive(id).map(|receive| &receive.phase) {
        Some(&Phase::ToPull(matched, key)) => {
            hand_over(core, id, matched, Phase::ToPull(matched, key))
        }
        Some(&Phase::Streaming(matched, received)) => {
            hand_over(core, id, matched, Phase::Streaming(matched, received));
        }
        // The read is stopped first, and is handed over once the driver has let go of the buffer.
        Some(Phase::Pulling(..)) => abort(core, id, &Error::cancelled()),
        _ => {}
    }
}

/// Ends a receive as cancelled, and sends its message back. Another request goes on from `phase`,
/// and fetches the message into memory of the library's.
fn hand_over(core: &mut Core, id: RequestId, matched: Matched, phase: Phase) {
    let Some(Request { comm, state: State::Receive(Incoming { into, .. }), .. }) =
        core.requests.get(id)
    else {
        return;
    };
    let (comm, into, Matched { label, len, .. }) = (*comm, *into, matched);
    let received = if let Phase::Streaming(_, received) = phase { Some(received) } else { None };
    let has_gone_back = unread::is_fetcher(core, id);
    let Some((fetcher, memory)) = unread::open_fetcher(core, id, matched, into.len(), phase) else {
        return fail(core, id, &stalled());
    };
    end_cancelled(core, id, label);
    match received {
        Some(received) => {
            memory.write(0, into.part(0, received).as_src().bytes());
            core.returns.succeed(id, fetcher);
        }
        None => ask_for_data(core, fetcher),
    }
    if !has_gone_back {
        let message = Unexpected::returned(core.processes.me, label, len);
        unread::add_unexpected(core, comm, label, message);
        unread::put_back(core);
    }
}

pub(super) fn abort(core: &mut Core, id: RequestId, error: &Error) {
    match core.requests.receive(id).map(|receive| &mut receive.phase) {
        // A read in flight has the buffer, so its completion ends the request.
        Some(Phase::Pulling(matched, _, doom @ None)) => {
            *doom = Some(error.clone());
            core.to_cancel.push((id, matched.from));
        }
        // A revoke or a failure overrides a cancel, whose message would go back.
        Some(Phase::Pulling(_, _, Some(doom))) if doom.kind() == ErrorKind::Cancelled => {
            *doom = error.clone();
        }
        Some(Phase::Pulling(..)) | None => {}
        Some(_) => fail(core, id, error),
    }
}

/// Ends an open receive whose buffer the driver does not have, and tells the sender if one waits.
fn fail(core: &mut Core, id: RequestId, error: &Error) {
    let Some(request) = core.requests.get_mut(id) else { return };
    let comm = request.comm;
    let State::Receive(receive) = std::mem::replace(&mut request.state, State::Vacant) else {
        return;
    };
    let why =
        if error.kind() == ErrorKind::Revoked { Refusal::Revoked } else { Refusal::Withdrawn };
    let mut receipt = Receipt::None;
    let source = match receive.phase {
        Phase::Posted { channel, place, named } => {
            core.contexts[comm].matcher(channel).unpost(place);
            named.map(|(rank, _)| rank)
        }
        Phase::Claimed(label, message) => {
            receipt = Receipt::failed(label, message.len(), None);
            discard(core, message, why);
            Some(label.source)
        }
        Phase::ToPull(matched, _) | Phase::Pulling(matched, ..) | Phase::Streaming(matched, _) => {
            receipt = Receipt::failed(matched.label, matched.len, None);
            core.processes.note(matched.from, Note::new(refusal(matched.send, why)));
            Some(matched.label.source)
        }
    };
    let error =
        source.into_iter().fold(error.clone(), |error, rank| error.with_peer(rank as usize));
    core.requests.finish_receive(id, Err(error.during("receive")), receipt);
}
