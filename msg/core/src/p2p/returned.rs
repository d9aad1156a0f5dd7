//! Messages that a receive has matched, but that no caller has been given.
//!
//! When such a receive is dropped or gives up, its message is *returned*: it goes back among the
//! unexpected messages, in the order of arrival. The sender may have completed by then, so the data
//! is kept here. If the data is still arriving, a *fetcher* request goes on getting it, and the
//! next receive that matches the message waits for that.
//!
//! What is kept for a message is no more than the buffer that the caller had for it. Messages that
//! were too long for their buffers share [`MAX_SPILL_BYTES`].

use std::sync::{Arc, Weak};

use rustc_hash::FxHashMap;

use crate::matching::Label;
use crate::tables::*;
use crate::types::*;

/// The most that is held of messages that are fetched whole although the receive's buffer is too
/// short. The senders alone set those lengths, so they need a bound.
const MAX_SPILL_BYTES: u64 = 64 << 20;
/// The most such messages, which keeps adding their lengths up cheap.
const MAX_SPILLS: usize = 1024;

enum Kept {
    /// `waiter` is the last receive that has matched the message, and may have given up since.
    Arriving {
        waiter: Option<RequestId>,
    },
    Here(Result<Data>),
}

#[derive(Default)]
pub(crate) struct Returned {
    /// The data of the returned messages, by serial.
    kept: FxHashMap<u64, Kept>,
    /// Each fetcher's serial, and its buffer if that is the library's and takes the whole message.
    fetchers: FxHashMap<RequestId, (u64, Option<Data>)>,
    /// What has been fetched for buffers that were too short, for as long as anything holds it.
    spills: Vec<Weak<Vec<u8>>>,
    /// Maps the id of a cancelled receive, which its sender still uses, to the fetcher that took over.
    successors: FxHashMap<RequestId, RequestId>,
    /// The messages that have yet to go back into their matchers.
    due: Vec<(CommId, Label, Unexpected)>,
}

/// What stands for a returned message in a matcher. It needs no process but this one.
pub(super) fn placeholder(tables: &Tables, Label { serial, .. }: Label, len: u64) -> Unexpected {
    Arrival { from: tables.peers.me(), send: None, body: Body::Returned { serial, len } }
}

impl Returned {
    /// Returns the message of a receive that has ended.
    pub fn add(&mut self, tables: &Tables, message: ReturnedMessage) {
        let ReturnedMessage { context, label, len, .. } = message;
        if let Lookup::Known(comm) = tables.comms.look_up(context) {
            self.kept.insert(label.serial, Kept::Here(message.into_data()));
            self.add_unexpected(comm, label, placeholder(tables, label, len));
        }
    }

    /// Returns a message whose data the receive `id` is still getting. That receive becomes its
    /// fetcher.
    pub fn add_arriving(&mut self, tables: &Tables, comm: CommId, matched: Matched, id: RequestId) {
        let Matched { label, len, .. } = matched;
        self.kept.insert(label.serial, Kept::Arriving { waiter: None });
        self.fetchers.insert(id, (label.serial, None));
        self.add_unexpected(comm, label, placeholder(tables, label, len));
    }

    /// Returns a message as it came from its matcher.
    pub fn add_unexpected(&mut self, comm: CommId, label: Label, message: Unexpected) {
        self.due.push((comm, label, message));
    }

    #[inline]
    pub fn is_due(&self) -> bool {
        !self.due.is_empty()
    }

    /// The messages that must go back into their matchers, oldest first.
    pub fn take_due(&mut self) -> Vec<(CommId, Label, Unexpected)> {
        self.due.sort_unstable_by_key(|(_, label, _)| label.serial);
        std::mem::take(&mut self.due)
    }

    /// The data of a returned message that the receive `id` has matched. If that is still arriving,
    /// [`Returned::on_fetcher_ended`] names the receive later.
    pub fn collect(&mut self, id: RequestId, serial: u64) -> Option<Result<Data>> {
        match self.kept.remove(&serial)? {
            Kept::Here(data) => Some(data),
            Kept::Arriving { .. } => {
                self.kept.insert(serial, Kept::Arriving { waiter: Some(id) });
                None
            }
        }
    }

    pub fn forget(&mut self, serial: u64) {
        self.kept.remove(&serial);
    }

    /// Opens a fetcher for the whole message of the receive `id`, whose buffer is too short. The
    /// message may yet be returned, and go to a receive with a longer buffer.
    pub fn spill(
        &mut self,
        tables: &mut Tables,
        (id, matched): (RequestId, Matched),
        phase: ReceivePhase,
    ) -> Option<RequestId> {
        self.spills.retain(|spill| spill.strong_count() > 0);
        let held: usize = self.spills.iter().filter_map(Weak::upgrade).map(|it| it.len()).sum();
        let fits = matched.len <= MAX_SPILL_BYTES - held as u64 && self.spills.len() < MAX_SPILLS;
        fits.then_some(())?;
        let (fetcher, _) = self.open_fetcher(tables, (id, matched), matched.len as usize, phase)?;
        self.spills.extend(self.fetchers[&fetcher].1.as_ref().map(Arc::downgrade));
        Some(fetcher)
    }

    /// Opens a fetcher that takes over from the receive `id`, with `bytes` of the library's memory
    /// as its buffer. Returns the fetcher and that buffer, unless there is no memory.
    pub fn open_fetcher(
        &mut self,
        tables: &mut Tables,
        (id, Matched { label: Label { serial, .. }, len, .. }): (RequestId, Matched),
        bytes: usize,
        phase: ReceivePhase,
    ) -> Option<(RequestId, Dst)> {
        let comm = tables.requests.get(id)?.comm;
        admit(bytes).ok()?;
        let Storage { bytes: data, buffer: into, retained } = Storage::allocate(bytes)?;
        let receive = || State::Receive(Incoming { into, phase });
        let fetcher = tables.open_request(comm, Owner::Dropped, receive);
        tables.requests.retain(fetcher, retained);
        self.fetchers.insert(fetcher, (serial, (bytes as u64 == len).then_some(data)));
        if self.fetchers.remove(&id).is_none() {
            self.kept.insert(serial, Kept::Arriving { waiter: None });
        }
        Some((fetcher, into))
    }

    #[inline]
    pub fn is_fetcher(&self, id: RequestId) -> bool {
        !self.fetchers.is_empty() && self.fetchers.contains_key(&id)
    }

    /// Sends the rest of a stream to a fetcher, although its frames name the receive `id`.
    pub fn divert(&mut self, id: RequestId, fetcher: RequestId) {
        self.successors.insert(id, fetcher);
    }

    /// The request that takes the frames of a stream which name `id`.
    #[inline]
    pub fn successor(&self, id: RequestId) -> RequestId {
        if self.successors.is_empty() { id } else { *self.successors.get(&id).unwrap_or(&id) }
    }

    /// Keeps what a fetcher has got, while its buffer is still there. Returns the receive that has
    /// been waiting for the data.
    #[cold]
    pub fn on_fetcher_ended(&mut self, id: RequestId, end: &mut Outcome) -> Option<RequestId> {
        let (outcome, receipt) = (&end.0, std::mem::take(&mut end.1));
        let (serial, whole) = self.fetchers.remove(&id)?;
        self.successors.retain(|_, fetcher| *fetcher != id);
        // The message may have been dropped with its communicator.
        let kept = self.kept.get_mut(&serial)?;
        let data = match (whole, ReturnedMessage::of(0, outcome, receipt)) {
            (Some(whole), _) if outcome.is_ok() => Ok(whole),
            (_, Some(message)) => message.into_data(),
            (_, None) => Err(outcome.clone().err().unwrap_or_else(Error::cancelled)),
        };
        match std::mem::replace(kept, Kept::Here(data)) {
            Kept::Arriving { waiter } => waiter,
            Kept::Here(_) => None,
        }
    }
}
