//! The frames that ranks exchange. All numbers are little-endian.
//!
//! | Kind | Subject | Argument | Payload |
//! |---|---|---|---|
//! | `Eager` | context | tag | the message |
//! | `Rts` | context | tag | [`Rts`], then by `detail` nothing, the message or a key |
//! | `Withdraw` | context | send | |
//! | `Cts` | send | receive | how many bytes to send, as a `u64` |
//! | `Data` | receive | offset | a chunk of the message |
//! | `Fin`, `Refused` | send | | |
//! | `Abort` | receive | | |
//! | `Budget` | bytes | | |
//! | `Fates` | | | runs of ranks, each with a fate |
//! | `Arrival` | rank | | a replacement's address |
//!
//! Every other kind belongs to a service.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;
use tautline_driver::{Cause, Failure, Header, assert_layout};

use super::admission::OutOfMemory;
use super::error::OUT_OF_MEMORY;
use super::ids::{ProcessId, RequestId};

const _: () = assert!(cfg!(target_endian = "little"), "frames are cast, not converted");

/// Declares a byte-sized enum that is checked as it comes off the wire.
#[macro_export]
macro_rules! wire_enum {
    (
        $(#[$doc:meta])*
        $vis:vis enum $name:ident { $($(#[$item_doc:meta])* $item:ident = $code:literal,)+ }
    ) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        $vis enum $name { $($(#[$item_doc])* $item = $code,)+ }

        impl TryFrom<u8> for $name {
            type Error = &'static str;

            #[inline(always)]
            fn try_from(code: u8) -> Result<Self, Self::Error> {
                match code {
                    $($code => Ok(Self::$item),)+
                    _ => Err(concat!("it sent a frame with an unknown ", stringify!($name))),
                }
            }
        }
    };
}

wire_enum! {
    /// The frames of the core.
    pub(crate) enum Kind {
        /// A whole message, paid for from the sender's eager budget.
        Eager = 1,
        /// Request to send: the envelope of a message whose send waits for the match.
        Rts = 2,
        /// Takes an RTS back. No answer comes if the RTS has been matched.
        Withdraw = 3,
        /// Clear to send: asks for the message of an RTS as `Data`.
        Cts = 4,
        Data = 5,
        /// The receiver has the message of an RTS.
        Fin = 6,
        /// An RTS will never be matched. `detail` is a [`Refusal`].
        Refused = 7,
        /// The data of a matched message will not come after all.
        Abort = 8,
        /// Returns eager budget.
        Budget = 9,
        /// What has become of some ranks. An empty frame greets a watched peer.
        Fates = 96,
        /// A process has taken a rank. A replacement's first frame on a link names itself.
        Arrival = 97,
    }
}

wire_enum! {
    /// A communicator's two matching spaces.
    pub enum Channel {
        /// The caller's messages.
        User = 0,
        /// The messages of collectives.
        Library = 1,
    }
}

impl Channel {
    pub(crate) const ALL: &[Self] = &[Self::User, Self::Library];

    /// The bits of a tag by which a message finds its receive. In the others, a collective says
    /// which call its message belongs to, so that the receiver notices a mismatch.
    #[inline(always)]
    pub const fn matched_bits(self) -> u64 {
        match self {
            Self::User => u64::MAX,
            Self::Library => u64::MAX << 39,
        }
    }
}

wire_enum! {
    /// How the data of an RTS travels.
    pub(crate) enum RendezvousMode {
        /// As `Data` frames, after a CTS.
        Stream = 0,
        /// Inside the RTS, paid for like an eager message.
        Inline = 1,
        /// The receiver reads it, with the key in the RTS.
        Read = 2,
    }
}

wire_enum! {
    /// Why an RTS will never be matched.
    pub(crate) enum Refusal {
        Withdrawn = 0,
        Freed = 1,
        Revoked = 2,
        Closing = 3,
    }
}

/// The three words that the driver carries with each frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct FrameHeader {
    pub kind: u8,
    /// A message's [`Channel`].
    pub channel: u8,
    /// Its meaning depends on the kind.
    pub detail: u8,
    /// Zero.
    pub reserved: u8,
    /// The sender's rank in the communicator.
    pub source: u32,
    /// What the frame is about, such as a context id or a request.
    pub subject: u64,
    /// Its meaning depends on the kind.
    pub argument: u64,
}
assert_layout!(FrameHeader, 24, kind: 0, channel: 1, detail: 2, source: 4, subject: 8, argument: 16);

impl FrameHeader {
    /// A header whose other fields are zero.
    #[inline]
    pub fn new(kind: u8, subject: u64, argument: u64) -> Self {
        Self { kind, subject, argument, ..Self::zeroed() }
    }

    #[inline]
    pub fn with_detail(self, detail: u8) -> Self {
        Self { detail, ..self }
    }

    /// Packs the header in registers. A cast would load a word from narrow stores, and so wait
    /// for all earlier stores, the last message's cache miss among them.
    #[inline(always)]
    pub fn to_words(self) -> Header {
        let bytes = u32::from_le_bytes([self.kind, self.channel, self.detail, self.reserved]);
        [u64::from(self.source) << 32 | u64::from(bytes), self.subject, self.argument]
    }

    #[inline(always)]
    pub fn from_words([first, subject, argument]: Header) -> Self {
        let [kind, channel, detail, reserved] = (first as u32).to_le_bytes();
        Self { kind, channel, detail, reserved, source: (first >> 32) as u32, subject, argument }
    }
}

impl Kind {
    #[inline]
    pub fn header(self, subject: u64, argument: u64) -> FrameHeader {
        FrameHeader::new(self as u8, subject, argument)
    }
}

/// A frame that has arrived. Its payload is still in the driver.
#[derive(Clone, Copy)]
pub(crate) struct Frame<'a> {
    pub from: ProcessId,
    pub header: FrameHeader,
    pub payload: &'a [u8],
}

/// The start of an RTS's payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rts {
    /// The sender's id for the send.
    pub send: u64,
    pub len: u64,
}
assert_layout!(Rts, 16, send: 0, len: 8);

/// What each side tells the other while their link is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    /// How much unmatched eager data this side holds for each sender.
    pub budget_bytes: u32,
    /// How many requests this side can have open.
    pub max_requests: u32,
}
assert_layout!(Greeting, 8, budget_bytes: 0, max_requests: 4);

/// A frame of the library's own. Control frames to one process keep their order, and overtake
/// messages.
#[derive(Clone)]
pub struct ControlFrame {
    pub(crate) header: FrameHeader,
    pub(crate) payload: SmallVec<[u8; 16]>,
    /// A receive that ends once this frame is on the wire.
    pub(crate) ends: Option<RequestId>,
    pub(crate) at_close: AtClose,
}

/// What a closing endpoint does with a control frame that a busy peer gives no credit for.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum AtClose {
    Wait,
    WaitIfLinked,
    Drop,
}

impl ControlFrame {
    #[inline]
    pub fn new(header: FrameHeader) -> Self {
        Self { header, payload: SmallVec::new(), ends: None, at_close: AtClose::Wait }
    }

    /// A frame with a payload of at most 1 KiB, which every link takes.
    pub fn with_payload(header: FrameHeader, payload: &[u8]) -> Self {
        Self { payload: SmallVec::from_slice(payload), ..Self::new(header) }
    }

    /// The kind of [`ControlFrame::revoke`]. A service takes such frames in.
    pub const REVOKE: u8 = 98;

    /// The notice that the communicator with this context id has been revoked.
    pub fn revoke(context: u64, wants_answer: bool) -> Self {
        Self::new(FrameHeader::new(Self::REVOKE, context, wants_answer.into())).expendable()
    }

    /// Lets a closing endpoint drop the frame, since its departure tells the peer as much.
    pub fn expendable(self) -> Self {
        Self { at_close: AtClose::Drop, ..self }
    }

    /// Lets a closing endpoint drop the frame only if the link never came up. This suits a
    /// fragment, whose earlier fragments may have left on a link that is up.
    pub fn expendable_unless_linked(self) -> Self {
        Self { at_close: AtClose::WaitIfLinked, ..self }
    }
}

/// What became of a frame.
pub enum Dispatch {
    Handled,
    /// Its communicator is still being created here, so it must be dispatched again later.
    Early,
}

/// How a peer broke the protocol, in words that start with "it".
pub type Violation = &'static str;

/// Why this endpoint must cut a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Violation(Violation),
    /// There is no memory to keep what the peer has sent.
    OutOfMemory,
}

impl Rejection {
    pub fn failure(self) -> Failure {
        match self {
            Self::Violation(violation) => Failure::new(Cause::Protocol, violation),
            Self::OutOfMemory => Failure::new(Cause::LocalFault, OUT_OF_MEMORY),
        }
    }
}

impl From<Violation> for Rejection {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<OutOfMemory> for Rejection {
    fn from(OutOfMemory: OutOfMemory) -> Self {
        Self::OutOfMemory
    }
}

/// Splits a `T` off the front of a payload.
#[inline]
pub fn split<T: Pod>(payload: &[u8]) -> Result<(T, &[u8]), Violation> {
    let (front, rest) =
        payload.split_at_checked(size_of::<T>()).ok_or("it sent a frame that is cut short")?;
    Ok((bytemuck::pod_read_unaligned(front), rest))
}
