//! The state of a TCP queue pair, which the reader and the writer work on.

use std::net::{Shutdown, TcpStream};

use super::gathering::{Gathering, QuickAck};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::socket;
use crate::os::poller::Readiness;
use crate::types::{Failure, Peer};

/// The state of a queue pair's incoming direction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// No bytes are known to be waiting.
    Quiet,
    /// The socket is in the queue of sockets to read.
    Readable,
    /// Bytes have been read, and the queue pair takes its turn at handing frames up.
    Buffered,
    /// Nothing more is handed up.
    Over,
}

/// The state of a queue pair's outgoing direction. It only ever moves down this list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Output {
    Unattached,
    Open,
    /// The goodbye is queued or written.
    Parting,
    /// The peer's kernel has acknowledged the goodbye.
    Parted,
    /// Nothing more is written.
    Over,
}

pub(super) struct QueuePair {
    pub peer: Peer,
    /// Tells this queue pair from earlier ones with the same number.
    pub serial: u32,
    pub stream: Option<TcpStream>,
    /// What the engine watches the socket for.
    pub watched: Readiness,

    pub input: Input,
    pub inbox: Inbox,
    /// Whether the engine leaves the input unwatched, because every poll reads it or it has ended.
    pub polled: bool,
    /// Whether the last read left bytes in the socket, as far as is known.
    pub has_more: bool,
    /// Set by every read that brings bytes.
    pub heard: bool,
    pub quick_ack: QuickAck,

    pub output: Output,
    pub outbox: Outbox,
    /// The kernel's buffer was full, and has not been reported writable since.
    pub blocked: bool,
    /// Whether the queue pair is in the list of those to flush.
    pub dirty: bool,
    /// A send was refused, so credit is to be reported.
    pub awaits_credit: bool,
    /// The number of the last poll before the latest send.
    pub written_in: u64,
    /// How many frames have been sent since that poll, not counting the first.
    pub burst: u8,
    pub gathering: Gathering,

    /// Why the stream is dead. The failure is reported once all that had arrived has been handed
    /// up.
    pub fault: Option<Failure>,
    /// The endpoint has ended the link, and waits for its last message.
    pub ending: bool,
}

impl QueuePair {
    pub fn new(peer: Peer, serial: u32) -> Self {
        Self {
            peer,
            serial,
            stream: None,
            watched: Readiness::empty(),
            input: Input::Quiet,
            inbox: Inbox::default(),
            polled: false,
            has_more: false,
            heard: false,
            quick_ack: QuickAck::default(),
            output: Output::Unattached,
            outbox: Outbox::default(),
            blocked: false,
            dirty: false,
            awaits_credit: false,
            written_in: 0,
            burst: 0,
            gathering: Gathering::default(),
            fault: None,
            ending: false,
        }
    }

    /// What the engine should watch the socket for.
    #[inline]
    pub fn wanted_readiness(&self) -> Readiness {
        let mut wanted = Readiness::empty();
        wanted.set(Readiness::IN, !self.polled);
        wanted.set(Readiness::OUT, self.blocked);
        wanted
    }

    /// Whether the goodbye has left this process.
    pub fn has_said_goodbye(&self) -> bool {
        matches!(self.output, Output::Parting | Output::Parted) && self.outbox.bytes().is_empty()
    }

    /// Whether the peer's kernel has acknowledged the goodbye, and with it every earlier byte.
    pub fn has_parted(&mut self) -> bool {
        if self.output == Output::Parting
            && self.has_said_goodbye()
            && self.stream.as_ref().is_some_and(socket::is_acknowledged)
        {
            self.output = Output::Parted;
        }
        self.output == Output::Parted
    }

    /// Shuts the socket down. Unlike a close, this works even if a forked child holds the socket
    /// too. After `Both`, reads return what had arrived and then the end of the stream.
    pub fn shut_down(&self, how: Shutdown) {
        if let Some(stream) = &self.stream {
            // This fails only if the connection is gone already.
            let _ = stream.shutdown(how);
        }
    }
}
