//! The arguments and results of posts, and the events that a poll returns.

use crate::types::{Failure, Peer, Result, Transport};

/// Three words that travel with every message. The driver gives them no meaning.
pub type Header = [u64; 3];

/// The caller's id for a piece of work. It comes back in the work's [`Completion`].
pub type Token = u64;

/// The largest payload of a message on [`Lane::Control`]. Every link takes this much.
pub const CONTROL_PAYLOAD_BYTES: usize = 256;

/// Which credits a message may spend. Both lanes of a link share one order of delivery.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lane {
    /// Ordinary messages. They cannot spend the credits that are reserved for control messages.
    Data,
    /// Small messages that may also spend the reserved credits.
    Control,
}

/// The answer to a post.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a post may have taken nothing"]
pub enum Posted {
    /// The work is finished. For a send, the message is on its way and needs no further call.
    Done,
    /// The work was taken, and a [`Completion`] follows.
    InFlight,
    /// Nothing was taken. [`Event::Credit`] or [`Event::Failed`] follows.
    NoCredit,
}

/// A received message, still in its receive slot.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// Who sent it.
    pub peer: Peer,
    /// The sender's three words.
    pub header: Header,
    /// The sender's parts, joined.
    pub payload: &'a [u8],
}

/// The end of work that was in flight.
#[derive(Debug)]
#[must_use = "a completion may carry an error"]
pub struct Completion {
    pub(crate) token: Token,
    pub(crate) outcome: Result<u64>,
}

impl Completion {
    /// The token that the work was posted with.
    pub fn token(&self) -> Token {
        self.token
    }

    /// Returns the outcome. On success, the value is the word's earlier value for an atomic update,
    /// and 0 for other work.
    pub fn check(self) -> Result<u64> {
        self.outcome
    }
}

/// Something that happened at an endpoint.
#[derive(Debug)]
#[must_use = "an event may carry a message or an error"]
#[non_exhaustive]
pub enum Event<'a> {
    /// A message arrived. Its slot goes back to the sender at the next poll.
    Message(Message<'a>),
    /// Work that was in flight has ended, and the driver no longer touches its memory.
    Completed(Completion),
    /// A link came up, whichever side asked for it. This event precedes the peer's first message.
    Connected(Peer),
    /// A post that got [`Posted::NoCredit`] is worth trying again.
    Credit(Peer),
    /// A link has ended, after the last message that had arrived on it. Each piece of work that
    /// was in flight on it still gets its own completion, before or after this.
    Failed(Peer, Failure),
    /// Something happened that ends no link by itself: a port went down, say, or a link fell to a
    /// slower transport.
    Notice(String),
    /// The time set with [`crate::Endpoint::set_alarm`] has come.
    Alarm,
    /// A [`crate::Waker`] was used.
    Woken,
}

/// What a link that is up can do.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LinkInfo {
    /// The transport that carries the link.
    pub transport: Transport,
    /// The largest payload of one message: at least 1 KiB.
    pub max_payload_bytes: usize,
    /// Whether reads and writes need no call from the peer.
    pub one_sided: bool,
    /// Whether [`crate::Endpoint::atomic`] works.
    pub atomics: bool,
    /// Whether [`crate::Endpoint::share`] and [`crate::Endpoint::map`] work.
    pub shares_memory: bool,
    /// Whether using a revoked key ends the link, as an RDMA card does. Otherwise only that read
    /// or write fails.
    pub denial_ends_link: bool,
    /// The peer's [`crate::Config::greeting`].
    pub greeting: u64,
    /// The path in words, such as `mlx5_0 port 1, RoCE v2`.
    pub path: String,
    /// Why the link has fallen to a slower transport, or is not on its transport's fastest path.
    pub fallback: Option<String>,
}

/// An atomic update of an aligned 64-bit word, done by the peer's card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic {
    /// Adds, wrapping around.
    Add(u64),
    /// Stores `new` if the word equals `expected`.
    CompareSwap {
        /// The value that the word must have.
        expected: u64,
        /// The value to store.
        new: u64,
    },
}
