//! The state of a send, of a receive, and of a message that waits for its receive.

use std::sync::Arc;

use smallvec::SmallVec;
use tautline_driver::Key;

use crate::matching::{Bytes, Label, Place};
use crate::types::*;

/// When a send is complete.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SendMode {
    /// Once the message is on the wire.
    Standard,
    /// Once a receive has also matched it.
    Synchronous,
}

pub(crate) struct Outgoing {
    pub to: ProcessId,
    pub to_rank: u32,
    /// The header of the send's eager frame, from which its other headers are made.
    pub header: FrameHeader,
    /// The pieces of the message. None is empty, unless it is the only one.
    pub pieces: SmallVec<[Src; 1]>,
    pub len: usize,
    pub mode: SendMode,
    /// Whether the caller waits for the send, and so has time to copy its data.
    pub is_blocking: bool,
    /// Whether a dead incarnation of the receiver may have seen the message.
    pub is_repeated: bool,
    pub phase: SendPhase,
}

pub(crate) enum SendPhase {
    /// The first frame waits for credit or for the link.
    Queued,
    /// The driver has the last frame, but has yet to put it on the wire.
    InFlight,
    RtsSent(RtsSent),
    Streaming(Stream),
    /// The send waits to be resent, and perhaps for driver work to end.
    Parked(InDriver),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum InDriver {
    No,
    Yes,
}

pub(crate) struct RtsSent {
    pub mode: RendezvousMode,
    /// The key with which the receiver reads the data.
    pub key: Option<Key>,
    pub is_withdrawn: bool,
    /// The error that the send ends with, unless its message gets through first.
    pub error: Option<Error>,
}

pub(crate) struct Stream {
    /// The receiver's id for its receive.
    pub receive: u64,
    pub wanted: usize,
    pub sent: usize,
    /// The index of the piece that the next byte is in, and that piece's offset in the message.
    pub piece: (usize, usize),
}

impl Outgoing {
    pub fn is_withdrawn(&self) -> bool {
        matches!(self.phase, SendPhase::RtsSent(RtsSent { is_withdrawn: true, .. }))
    }

    /// What would become of the message if the send failed now.
    pub fn delivery(&self) -> Delivery {
        match &self.phase {
            // An empty message is all in its RTS, whatever the mode.
            SendPhase::RtsSent(rts) if rts.mode == RendezvousMode::Stream && self.len > 0 => {
                Delivery::Undelivered
            }
            SendPhase::RtsSent(_) | SendPhase::InFlight => Delivery::Possibly,
            _ => Delivery::Undelivered,
        }
    }
}

/// A message that no receive has matched yet. `D` holds the data that came with it.
pub(crate) struct Arrival<D> {
    pub from: ProcessId,
    /// For an RTS, the sender's id for its send.
    pub send: Option<u64>,
    pub body: Body<D>,
}

/// Where the data of a message is.
pub(crate) enum Body<D> {
    Here(D),
    /// At the sender, which streams it after a CTS.
    Stream {
        len: u64,
    },
    /// At the sender, to be read with this key.
    Read(Key),
    /// Among the returned messages. Such a message spends no eager budget.
    Returned {
        serial: u64,
        len: u64,
    },
}

pub(crate) type Unexpected = Arrival<Bytes>;

impl<D: std::ops::Deref<Target = [u8]>> Arrival<D> {
    #[inline]
    pub fn len(&self) -> u64 {
        match &self.body {
            Body::Here(data) => data.len() as u64,
            Body::Stream { len } | Body::Returned { len, .. } => *len,
            Body::Read(key) => key.len(),
        }
    }

    /// The same message, with its data held in another way.
    #[inline]
    pub fn map<'a, E>(&'a self, convert: impl FnOnce(&'a [u8]) -> E) -> Arrival<E> {
        let body = match self.body {
            Body::Here(ref data) => Body::Here(convert(data)),
            Body::Stream { len } => Body::Stream { len },
            Body::Read(key) => Body::Read(key),
            Body::Returned { serial, len } => Body::Returned { serial, len },
        };
        Arrival { from: self.from, send: self.send, body }
    }
}

pub(crate) struct Incoming {
    pub into: Dst,
    pub phase: ReceivePhase,
}

pub(crate) enum ReceivePhase {
    /// The receive is in a matcher. `source` is `None` if it takes any.
    Posted { channel: Channel, place: Place, source: Option<(u32, ProcessId)> },
    /// A matched probe has taken the message and given no buffer yet, or the message has been
    /// returned and another request is still fetching its data.
    Claimed(Label, Unexpected),
    /// The read waits for credit.
    ReadQueued(Matched, Key),
    /// The driver has the read. If that has been cancelled, the receive ends with this error.
    Reading(Matched, Key, Option<Error>),
    /// This many bytes of the stream have come.
    Streaming(Matched, usize),
}

/// An RTS that a receive has matched.
#[derive(Clone, Copy)]
pub(crate) struct Matched {
    pub from: ProcessId,
    pub send: u64,
    pub label: Label,
    pub len: u64,
}

impl Incoming {
    /// The one process without which the receive cannot succeed.
    pub fn needs(&self) -> Option<ProcessId> {
        match &self.phase {
            ReceivePhase::Posted { source, .. } => source.map(|(_, process)| process),
            ReceivePhase::Claimed(_, message) => {
                matches!(message.body, Body::Stream { .. } | Body::Read(_)).then_some(message.from)
            }
            _ => self.fetching().map(|matched| matched.from),
        }
    }

    /// The RTS whose data is on its way to this receive.
    pub fn fetching(&self) -> Option<Matched> {
        match self.phase {
            ReceivePhase::Posted { .. } | ReceivePhase::Claimed(..) => None,
            ReceivePhase::ReadQueued(matched, _)
            | ReceivePhase::Reading(matched, ..)
            | ReceivePhase::Streaming(matched, _) => Some(matched),
        }
    }

    /// Whether the receive is unmatched and takes any source.
    #[inline]
    pub fn is_wildcard(&self) -> bool {
        matches!(self.phase, ReceivePhase::Posted { source: None, .. })
    }
}

/// How a request has ended, and what it knows of its message.
pub(crate) type Outcome = (Result<Status>, Receipt);

/// A whole message, in memory of the library's.
pub(crate) type Data = Arc<Vec<u8>>;

/// What a receive that has ended knows of its message, so that the message can be returned to
/// matching if nobody takes the outcome.
#[derive(Default)]
pub(crate) enum Receipt {
    #[default]
    None,
    /// The whole message is in this buffer.
    Stored { serial: u64, buffer: Src },
    /// The receive failed. It has the whole message only if its buffer was too short.
    Failed(Box<(Label, u64, Option<Data>)>),
}

impl Receipt {
    #[cold]
    pub fn failed(label: Label, len: u64, whole: Option<Data>) -> Self {
        Self::Failed(Box::new((label, len, whole)))
    }

    /// The outcome and receipt of a receive that has written `stored` of a message of `len` bytes.
    /// `whole` gives the whole of a truncated message, if it can.
    #[inline(always)]
    pub fn of(
        label: Label,
        len: u64,
        stored: Dst,
        whole: impl FnOnce() -> Option<Data>,
    ) -> Outcome {
        let status = Status::new(label.source, label.tag, stored.len());
        if stored.len() as u64 == len {
            return (Ok(status), Self::Stored { serial: label.serial, buffer: stored.as_src() });
        }
        (Err(Error::truncated(status, len)), Self::failed(label, len, whole()))
    }
}

/// How a request has ended.
pub struct Completion {
    pub outcome: Result<Status>,
    pub(crate) context: u64,
    pub(crate) receipt: Receipt,
}

impl Completion {
    /// The completion of an operation that needed no request.
    pub fn done(status: Status) -> Self {
        Self { outcome: Ok(status), context: 0, receipt: Receipt::None }
    }

    /// Takes a receive's message, in case nobody takes the outcome.
    pub fn take_message(&mut self) -> Option<ReturnedMessage> {
        ReturnedMessage::of(self.context, &self.outcome, std::mem::take(&mut self.receipt))
    }
}

/// A message that a receive has matched and no caller has been given. Until the message is
/// [detached](ReturnedMessage::detach), the receive's buffer must stay as it is.
pub struct ReturnedMessage {
    pub(crate) context: u64,
    pub(crate) label: Label,
    pub(crate) len: u64,
    content: Content,
}

enum Content {
    InBuffer(Src),
    /// An error fails the next receive that matches, so that the messages have no silent gap.
    Detached(Result<Data>),
}

impl ReturnedMessage {
    /// The message of a request that has ended like this, in the communicator with this context id.
    pub(crate) fn of(context: u64, outcome: &Result<Status>, receipt: Receipt) -> Option<Self> {
        let (label, len, content) = match (receipt, outcome) {
            (Receipt::Stored { serial, buffer }, Ok(status)) => {
                let label = Label { source: status.source as u32, tag: status.tag, serial };
                (label, status.bytes as u64, Content::InBuffer(buffer.part(0, status.bytes)))
            }
            (Receipt::Failed(failed), Err(error)) => {
                let (label, len, whole) = *failed;
                let content = whole.ok_or_else(|| match error.kind() {
                    ErrorKind::Truncated => too_long_to_keep(len),
                    _ => error.clone(),
                });
                (label, len, Content::Detached(content))
            }
            _ => return None,
        };
        Some(Self { context, label, len, content })
    }

    /// Copies the data out of the receive's buffer.
    pub fn detach(self) -> Self {
        let Self { context, label, len, .. } = self;
        Self { context, label, len, content: Content::Detached(self.into_data()) }
    }

    pub(crate) fn into_data(self) -> Result<Data> {
        match self.content {
            Content::InBuffer(buffer) => {
                let mut data = Vec::new();
                data.try_reserve_exact(buffer.len()).map_err(|_| Error::out_of_memory())?;
                data.extend_from_slice(buffer.bytes());
                Ok(Arc::new(data))
            }
            Content::Detached(data) => data,
        }
    }
}

fn too_long_to_keep(len: u64) -> Error {
    let why = format!(
        "a receive with too short a buffer had matched this message and was dropped, and its {len} \
         bytes were too many to keep"
    );
    Error::new(ErrorKind::Abandoned, why)
}
