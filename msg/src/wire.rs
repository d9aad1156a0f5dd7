//! The frames that ranks exchange. All numbers are little-endian.
//!
//! | Kind | Subject | Argument | Payload |
//! |---|---|---|---|
//! | `Eager` | context | tag | the message |
//! | `Offer` | context | tag | [`Offer`], then by `detail` nothing, the message or a key |
//! | `Withdraw` | context | send | |
//! | `Clear` | send | receive | how many bytes to send, as a `u64` |
//! | `Data` | receive | offset | part of the message |
//! | `Taken` | send | | |
//! | `Refused` | send | | |
//! | `Abort` | receive | | |
//! | `Budget` | bytes | | |
//! | `Ping` | | | |
//! | `Pong` | 1 while taking data from the other side, else 0 | | |

use bytemuck::{Pod, Zeroable};
use tautline_driver::assert_layout;
use tautline_driver::internal::heap::Exhausted;
use tautline_driver::{Cause, Failure, Header};

use crate::error::OUT_OF_MEMORY;

const _: () = assert!(cfg!(target_endian = "little"), "frames are cast, not converted");

/// A byte-sized enum that is checked as it comes off the wire.
macro_rules! wire_enum {
    ($(#[$doc:meta])* $name:ident { $($(#[$item_doc:meta])* $item:ident = $code:literal,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum $name { $($(#[$item_doc])* $item = $code,)+ }

        impl TryFrom<u8> for $name {
            type Error = $crate::wire::Violation;

            #[inline]
            fn try_from(code: u8) -> Result<Self, Self::Error> {
                match code {
                    $($code => Ok(Self::$item),)+
                    _ => Err(concat!("it sent a frame with an unknown ", stringify!($name))),
                }
            }
        }
    };
}

/// How a peer broke the protocol, as the end of a sentence about it.
pub(crate) type Violation = &'static str;

/// Why a link cannot go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejection {
    Violation(Violation),
    /// There is no memory to keep what has come, or what must go.
    Exhausted,
}

impl Rejection {
    pub fn failure(self) -> Failure {
        match self {
            Self::Violation(violation) => Failure::new(Cause::Protocol, violation),
            Self::Exhausted => Failure::new(Cause::LocalFault, OUT_OF_MEMORY),
        }
    }
}

impl From<Violation> for Rejection {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<Exhausted> for Rejection {
    fn from(Exhausted: Exhausted) -> Self {
        Self::Exhausted
    }
}

wire_enum! {
    /// What a frame is.
    Kind {
        /// A whole message, paid for from the sender's budget.
        Eager = 1,
        /// The envelope of a message whose send waits for the match.
        Offer = 2,
        /// Asks for an offer back. No answer comes if it has been matched.
        Withdraw = 3,
        /// Asks for an offered message as `Data`.
        Clear = 4,
        Data = 5,
        /// An offered message has been received.
        Taken = 6,
        /// An offer will never be matched; `detail` is a [`Refusal`].
        Refused = 7,
        /// A message that was matched will not come after all.
        Abort = 8,
        /// Returns eager budget.
        Budget = 9,
        /// From a rank that is closing: asks whether its peer calls the library.
        Ping = 10,
        Pong = 11,
    }
}

wire_enum! {
    /// Each communicator matches the caller's messages and the library's own apart.
    Channel {
        User = 0,
        Library = 1,
    }
}

impl Channel {
    pub const ALL: &[Self] = &[Self::User, Self::Library];

    /// The bits of a message's tag by which it finds its receive.
    #[inline(always)]
    pub const fn matched_bits(self) -> u64 {
        match self {
            Self::User => u64::MAX,
            Self::Library => u64::MAX << 39,
        }
    }
}

wire_enum! {
    /// How an offered message will travel.
    Carriage {
        /// As `Data`, after `Clear`.
        Streamed = 0,
        /// It is in the offer, paid for like an eager one.
        Inline = 1,
        /// The receiver reads it with the key in the offer.
        Lent = 2,
    }
}

wire_enum! {
    /// Why an offer will never be matched.
    Refusal {
        Withdrawn = 0,
        Freed = 1,
        Revoked = 2,
        Closing = 3,
    }
}

/// The three words of a driver message.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Head {
    pub kind: u8,
    pub channel: u8,
    pub detail: u8,
    pub reserved: u8,
    /// The sender's rank in the context.
    pub source: u32,
    pub subject: u64,
    pub argument: u64,
}
assert_layout!(Head, 24, kind: 0, channel: 1, detail: 2, source: 4, subject: 8, argument: 16);

impl Head {
    #[inline]
    pub fn new(kind: Kind, subject: u64, argument: u64) -> Self {
        Self { kind: kind as u8, subject, argument, ..Self::zeroed() }
    }

    /// That of a whole message from the rank `source`.
    #[inline(always)]
    pub fn eager(context: u64, channel: Channel, source: u32, tag: u64) -> Self {
        Self { channel: channel as u8, source, ..Self::new(Kind::Eager, context, tag) }
    }

    #[inline]
    pub fn with_detail(self, detail: u8) -> Self {
        Self { detail, ..self }
    }

    /// Built in registers: a wide load of narrow stores would wait for all earlier stores, and
    /// so for the cache miss of the last message.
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

/// The start of an offer's payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Offer {
    /// The sender's name for the send.
    pub send: u64,
    pub len: u64,
}
assert_layout!(Offer, 16, send: 0, len: 8);

/// What each side of a link tells the other as the link is made.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Greeting {
    /// How much unmatched eager data it holds for each sender.
    pub budget_bytes: u32,
    /// How many offers it can have open.
    pub max_requests: u32,
}
assert_layout!(Greeting, 8, budget_bytes: 0, max_requests: 4);

/// Splits a `T` off the front of a payload.
#[inline]
pub(crate) fn split<T: Pod>(payload: &[u8]) -> Result<(T, &[u8]), Violation> {
    let (front, rest) =
        payload.split_at_checked(size_of::<T>()).ok_or("it sent a frame that is cut short")?;
    Ok((bytemuck::pod_read_unaligned(front), rest))
}
