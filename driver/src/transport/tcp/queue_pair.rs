//! One link's state, whichever engine serves it.

use std::net::{Shutdown, TcpStream};

use super::gathering::{Gathering, Prompting};
use super::inbox::Inbox;
use super::outbox::Outbox;
use super::socket;
use crate::os::poller::Readiness;
use crate::types::{Failure, Peer};

/// Where a link stands in being read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Input {
    /// Nothing is known to wait.
    Quiet,
    /// In the queue of sockets to read.
    Readable,
    /// Taking turns at handing frames up.
    Buffered,
    /// Nothing more is handed up.
    Over,
}

/// Where a link stands in being written. It only ever moves down this list.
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

pub(super) struct Link {
    pub peer: Peer,
    /// Tells this link from earlier ones with its number.
    pub serial: u32,
    pub stream: Option<TcpStream>,
    /// What the engine watches the socket for.
    pub watched: Readiness,

    pub input: Input,
    pub inbox: Inbox,
    /// Whether its input is not watched, because it is so hot or has ended.
    pub polled: bool,
    /// Whether the last read left bytes in the socket, as far as is known.
    pub has_more: bool,
    /// Set by every read that brings bytes.
    pub heard: bool,
    pub prompting: Prompting,

    pub output: Output,
    pub outbox: Outbox,
    /// The kernel's buffer was full, and has not been reported writable since.
    pub blocked: bool,
    /// Whether it is in the list of links to flush.
    pub dirty: bool,
    /// A send was refused, so credit is to be reported.
    pub starved: bool,
    /// The poll after which it was last written to.
    pub written_in: u64,
    /// How many frames followed the first since that poll.
    pub burst: u8,
    pub gathering: Gathering,

    /// Why the stream is dead. It is reported once all that had arrived has been handed up.
    pub fault: Option<Failure>,
    /// The endpoint has ended the link, and waits for its last message.
    pub ending: bool,
}

impl Link {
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
            prompting: Prompting::default(),
            output: Output::Unattached,
            outbox: Outbox::default(),
            blocked: false,
            dirty: false,
            starved: false,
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

    /// Whether the peer's kernel has the goodbye, and so all that went before.
    pub fn has_parted(&mut self) -> bool {
        if self.output == Output::Parting
            && self.has_said_goodbye()
            && self.stream.as_ref().is_some_and(socket::is_acknowledged)
        {
            self.output = Output::Parted;
        }
        self.output == Output::Parted
    }

    /// Unlike closing, this takes effect although a forked child holds the socket too.
    /// After `Both`, reads give what had arrived and then the end.
    pub fn shut_down(&self, how: Shutdown) {
        if let Some(stream) = &self.stream {
            // It fails only if the connection is gone already.
            let _ = stream.shutdown(how);
        }
    }
}
