//! Messages that a receive has matched, but that no caller has been given.
//!
//! When such a receive is dropped or gives up, its message goes back among the unexpected ones, in
//! the order of arrival. The sender may have completed by then, so the data is kept here. A message
//! whose data is still arriving goes back at once too, and the receive that matches it waits.
//!
//! What is kept for a message is no more than the buffer that the caller had for it. Messages that
//! were too long for their buffers share [`MAX_SPILL_BYTES`].

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;
use tautline_driver::internal::heap::{self, Exhausted, Table};

use super::receive::{self, Incoming, Matched, Phase, Unexpected};
use crate::Status;
use crate::buffer::{Dst, Src};
use crate::error::{Error, ErrorKind, Result, out_of_memory};
use crate::matching::Label;
use crate::state::{CommId, Core, LastStep, Lookup, Owner, RequestId, State};
use crate::wire::{Channel, Refusal};

/// How much is held at once of messages that are fetched whole for receives whose buffers are too
/// short. The senders alone set those lengths, so they need a bound.
const MAX_SPILL_BYTES: u64 = 64 << 20;
/// How many such messages there can be, which keeps adding them up cheap.
const MAX_SPILLS: usize = 1024;

/// A whole message, in memory of the library's.
pub(crate) type Data = Arc<Vec<u8>>;

/// What a request that has ended knows of its message, beyond its outcome.
#[derive(Default)]
pub(crate) enum Receipt {
    /// It has matched none.
    #[default]
    None,
    /// All of it is at the start of the request's buffer.
    Stored {
        serial: u64,
        buffer: Src,
    },
    Failed(Box<Miss>),
}

/// A message whose receive has ended with an error.
pub(crate) struct Miss {
    label: Label,
    len: u64,
    /// All of it, if the buffer was merely too short.
    whole: Option<Data>,
}

impl Receipt {
    /// For a receive that has written `stored` of a message. `whole` gives all of it, if it can.
    #[inline(always)]
    pub(super) fn of(
        label: Label,
        len: u64,
        stored: Dst,
        whole: impl FnOnce() -> Option<Data>,
    ) -> Self {
        match stored.len() as u64 == len {
            true => Self::Stored { serial: label.serial, buffer: stored.as_src() },
            false => Self::failed(label, len, whole()),
        }
    }

    #[cold]
    pub fn failed(label: Label, len: u64, whole: Option<Data>) -> Self {
        // A death can end millions of receives at once, and must not exhaust the heap.
        heap::check(0).map_or(Self::None, |()| Self::Failed(Box::new(Miss { label, len, whole })))
    }
}

#[cold]
pub(crate) fn copy(data: &[u8]) -> Result<Data, Exhausted> {
    heap::check(data.len()).map(|()| Arc::new(data.to_vec()))
}

/// A message on its way back. Until it is detached, its receive's buffer must stay as it is.
pub(crate) struct Unread {
    context: u64,
    label: Label,
    len: u64,
    content: Content,
}

enum Content {
    InBuffer(Src),
    /// An error fails the next receive that matches it, so that a stream has no silent gap.
    Detached(Result<Data>),
}

impl Content {
    fn detach(self) -> Result<Data> {
        match self {
            Self::InBuffer(data) => copy(data.bytes()).map_err(out_of_memory),
            Self::Detached(content) => content,
        }
    }
}

impl Unread {
    /// The message of a request that has ended like this, in the communicator with this context id.
    pub fn of(context: u64, outcome: &Result<Status>, receipt: Receipt) -> Option<Self> {
        let (label, len, content) = match (receipt, outcome) {
            (Receipt::Stored { serial, buffer }, Ok(status)) => {
                let label = Label { source: status.source as u32, tag: status.tag, serial };
                (label, status.bytes as u64, Content::InBuffer(buffer.part(0, status.bytes)))
            }
            (Receipt::Failed(miss), Err(error)) => {
                let content = miss.whole.ok_or_else(|| match error.kind() {
                    ErrorKind::Truncated => too_long_to_keep(miss.len),
                    _ => error.clone(),
                });
                (miss.label, miss.len, Content::Detached(content))
            }
            _ => return None,
        };
        Some(Self { context, label, len, content })
    }

    pub fn detach(self) -> Self {
        Self { content: Content::Detached(self.content.detach()), ..self }
    }
}

fn too_long_to_keep(len: u64) -> Error {
    let why = format!(
        "a receive with too short a buffer had matched this message and was dropped, and its {len} \
         bytes were too many to keep"
    );
    Error::new(ErrorKind::Abandoned, why)
}

enum Kept {
    /// `waiter` is the last receive that has matched it, and may have given up since.
    Arriving {
        waiter: Option<RequestId>,
    },
    Here(Result<Data>),
}

#[derive(Default)]
pub(crate) struct Returns {
    /// How many messages have arrived.
    arrivals: u64,
    /// The data of those that have gone back, by their serial.
    kept: FxHashMap<u64, Kept>,
    /// The requests that fetch what is still arriving, each with its message's serial, and with its
    /// buffer if that is the library's and takes all of the message.
    fetchers: FxHashMap<RequestId, (u64, Option<Data>)>,
    /// What has been fetched for buffers that were too short, while anything holds it.
    spills: Vec<Weak<Vec<u8>>>,
    /// The fetcher of each stream whose sender still names the receive that asked for it.
    successors: FxHashMap<RequestId, RequestId>,
    /// Those that go back at the next [`put_back`].
    due: Vec<(CommId, Label, Unexpected)>,
    /// Whether one has been dropped for want of memory.
    pub has_lost_any: bool,
}

impl Returns {
    /// The label of a message that has just arrived.
    #[inline(always)]
    pub fn label(&mut self, source: u32, tag: u64) -> Label {
        self.arrivals += 1;
        Label { source, tag, serial: self.arrivals }
    }

    /// Whether [`put_back`] has anything to do or to report.
    #[inline]
    pub fn is_due(&self) -> bool {
        !self.due.is_empty() || self.has_lost_any
    }

    /// The request that takes the frames of a stream in which the sender names `id`.
    #[inline]
    pub(super) fn successor(&self, id: RequestId) -> RequestId {
        if self.successors.is_empty() { id } else { *self.successors.get(&id).unwrap_or(&id) }
    }

    pub(super) fn succeed(&mut self, id: RequestId, fetcher: RequestId) {
        self.successors.insert(id, fetcher);
    }

    pub(super) fn forget(&mut self, serial: u64) {
        self.kept.remove(&serial);
    }

    fn make_room(&mut self) -> Result<(), Exhausted> {
        self.kept.make_room(1).and_then(|()| self.fetchers.make_room(1))
    }
}

/// Takes the message from a request that has ended.
pub(crate) fn take(core: &mut Core, id: RequestId) -> Option<Unread> {
    let request = core.requests.get_mut(id)?;
    let (State::Done(outcome, receipt) | State::Concluding(outcome, LastStep::Answer(receipt))) =
        &mut request.state
    else {
        return None;
    };
    Unread::of(request.comm.context(), outcome, std::mem::take(receipt))
}

/// Sends back whatever message a request has matched, since nobody will take its outcome. Its
/// buffer must stay readable until it has ended. Call [`put_back`] afterwards.
pub(crate) fn reclaim(core: &mut Core, id: RequestId) {
    if core.returns.fetchers.contains_key(&id) {
        return;
    }
    if let Some(message) = take(core, id) {
        return add(core, message);
    }
    let Some(comm) = core.requests.get(id).map(|request| request.comm) else { return };
    let Some(receive) = core.requests.receive(id) else { return };
    match receive.fetching() {
        Some(matched) => hold_place(core, comm, matched.label, matched.len, id),
        None => receive::withdraw(core, id),
    }
}

/// Sends a message back. Call [`put_back`] afterwards.
pub(crate) fn add(core: &mut Core, Unread { context, label, len, content }: Unread) {
    let Lookup::Known(comm) = core.contexts.look_up(context) else { return };
    if core.returns.make_room().is_err() {
        core.returns.has_lost_any = true;
        return;
    }
    core.returns.kept.insert(label.serial, Kept::Here(content.detach()));
    add_unexpected(core, comm, label, Unexpected::returned(core.processes.me, label, len));
}

/// Sends back a message whose data `fetcher` is still getting.
fn hold_place(core: &mut Core, comm: CommId, label: Label, len: u64, fetcher: RequestId) {
    if core.returns.make_room().is_err() {
        core.returns.has_lost_any = true;
        return;
    }
    core.returns.kept.insert(label.serial, Kept::Arriving { waiter: None });
    core.returns.fetchers.insert(fetcher, (label.serial, None));
    add_unexpected(core, comm, label, Unexpected::returned(core.processes.me, label, len));
}

pub(super) fn add_unexpected(core: &mut Core, comm: CommId, label: Label, message: Unexpected) {
    match core.returns.due.make_room(1) {
        Ok(()) => core.returns.due.push((comm, label, message)),
        Err(Exhausted) => {
            core.returns.has_lost_any = true;
            receive::discard(core, message, Refusal::Withdrawn);
        }
    }
}

/// Lets the messages that have been sent back be matched again. The oldest goes first, since a
/// receive may be waiting.
pub(crate) fn put_back(core: &mut Core) {
    let mut due = std::mem::take(&mut core.returns.due);
    due.sort_unstable_by_key(|(_, label, _)| label.serial);
    for (comm, label, message) in due {
        let refusal = match core.contexts.get_mut(comm) {
            None => Refusal::Freed,
            Some(context) if context.revoked => Refusal::Revoked,
            Some(context) => match context.matcher(Channel::User).take_receive(label) {
                Some(id) => {
                    receive::assign(core, id, label, message);
                    continue;
                }
                None if context.freed => Refusal::Freed,
                None if core.closing => Refusal::Closing,
                None => {
                    core.returns.has_lost_any |= !receive::keep_again(core, comm, label, message);
                    continue;
                }
            },
        };
        receive::discard(core, message, refusal);
    }
}

/// The data of a message that has gone back, which the receive `id` has now matched. If it is still
/// arriving, [`receive::redeem`] is called again once it is here.
pub(super) fn collect(core: &mut Core, id: RequestId, serial: u64) -> Option<Result<Data>> {
    match core.returns.kept.remove(&serial)? {
        Kept::Here(content) => Some(content),
        Kept::Arriving { .. } => {
            core.returns.kept.insert(serial, Kept::Arriving { waiter: Some(id) });
            None
        }
    }
}

/// Opens a request that fetches all of a message for the receive `id`, whose buffer is too short,
/// since the message may yet go back to one with a longer buffer.
pub(super) fn spill(
    core: &mut Core,
    id: RequestId,
    matched: Matched,
    phase: Phase,
) -> Option<RequestId> {
    let spills = &mut core.returns.spills;
    spills.retain(|spill| spill.strong_count() > 0);
    let held: usize = spills.iter().filter_map(Weak::upgrade).map(|spill| spill.len()).sum();
    (matched.len <= MAX_SPILL_BYTES - held as u64 && spills.len() < MAX_SPILLS).then_some(())?;
    let (fetcher, _) = open_fetcher(core, id, matched, matched.len as usize, phase)?;
    let Returns { fetchers, spills, .. } = &mut core.returns;
    spills.extend(fetchers[&fetcher].1.as_ref().map(Arc::downgrade));
    Some(fetcher)
}

/// Opens a request that takes over fetching `bytes` of a message from the receive `id`, into memory
/// of the library's. Returns it with that memory, and leaves both requests' phases to the caller.
pub(super) fn open_fetcher(
    core: &mut Core,
    id: RequestId,
    Matched { label: Label { serial, .. }, len, .. }: Matched,
    bytes: usize,
    phase: Phase,
) -> Option<(RequestId, Dst)> {
    let comm = core.requests.get(id)?.comm;
    heap::check(bytes).and_then(|()| core.returns.make_room()).ok()?;
    let mut memory = bytemuck::try_zeroed_vec::<u8>(bytes).ok()?;
    let into = Dst::of(&mut memory);
    // Nothing reads it until the fetcher has ended.
    let memory = Arc::new(memory);
    let owner = Owner::Orphan { _buffer: Some(Box::new(memory.clone())) };
    core.requests.make_room(&owner).ok()?;
    let fetcher = core.open_request(comm, owner, State::Receive(Incoming { into, phase }));
    core.returns.fetchers.insert(fetcher, (serial, (bytes as u64 == len).then_some(memory)));
    if core.returns.fetchers.remove(&id).is_none() {
        core.returns.kept.insert(serial, Kept::Arriving { waiter: None });
    }
    Some((fetcher, into))
}

/// Whether a receive's message has gone back already, so that it only fetches the data.
pub(crate) fn is_fetcher(core: &Core, id: RequestId) -> bool {
    core.returns.fetchers.contains_key(&id)
}

/// Takes in the end of a request, while its buffer is still there. If it has fetched the data of a
/// message that has gone back, this takes its receipt.
#[inline(always)]
pub(crate) fn on_ended(
    core: &mut Core,
    id: RequestId,
    outcome: &Result<Status>,
    receipt: &mut Receipt,
) {
    if !core.returns.fetchers.is_empty() {
        on_fetched(core, id, outcome, receipt);
    }
}

#[cold]
fn on_fetched(core: &mut Core, id: RequestId, outcome: &Result<Status>, receipt: &mut Receipt) {
    let Some((serial, memory)) = core.returns.fetchers.remove(&id) else { return };
    core.returns.successors.retain(|_, fetcher| *fetcher != id);
    let fetched = Unread::of(0, outcome, std::mem::take(receipt));
    // The message may have been dropped with its communicator.
    let Some(kept) = core.returns.kept.get_mut(&serial) else { return };
    let content = match (memory.filter(|_| outcome.is_ok()), fetched) {
        (Some(whole), _) => Ok(whole),
        (None, Some(message)) => message.content.detach(),
        (None, None) => Err(outcome.clone().err().unwrap_or_else(|| out_of_memory(Exhausted))),
    };
    if let Kept::Arriving { waiter: Some(waiter) } = std::mem::replace(kept, Kept::Here(content))
        && let Some(into) = core.requests.receive(waiter).map(|receive| receive.into)
    {
        receive::redeem(core, waiter, into);
    }
}
