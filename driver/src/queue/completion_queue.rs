//! The endpoint's completion queue: everything but messages comes up through here.
//!
//! A transport never calls the layers above it. It appends an [`Entry`], and the endpoint later
//! turns that into an event. A bad completion arrives here as a `Failure`, which
//! `transport/verbs/completion_error.rs` makes from a card's status, and `transport/tcp/socket.rs`
//! from a socket's error. [`Entry::lost`] then gives each piece of unfinished work its error.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use crate::memory::KeyId;
use crate::types::{Error, ErrorKind, Failure, Operation, Peer, Result, Token};

/// Entries in the order in which they happened.
pub(crate) type CompletionQueue = VecDeque<Entry>;

/// One thing that a back end or the host tells the endpoint.
#[derive(Debug)]
pub(crate) enum Entry {
    /// From the host: a link is up.
    Connected(Peer),
    /// A post was refused on this link, and a retry may now succeed.
    Credit(Peer),
    /// Work that was in flight has ended. Each piece of work with a token gets exactly one.
    Finished(Token, Result<u64>),
    /// The link cannot go on. The endpoint answers with `Backend::end`. Repeats are harmless.
    Broken(Peer, Failure),
    /// The answer to `Backend::end`: the link's last message has been handed up.
    Ended(Peer),
    /// The answer to `Backend::conceal`, if that could not finish at once.
    Concealed(KeyId),
    /// From the host: memory that a neighbour has passed for mapping.
    Shared(Peer, KeyId, OwnedFd),
    Notice(String),
    Alarm,
    Woken,
}

impl Entry {
    /// The bad completion of work whose link has failed.
    pub fn lost(peer: Peer, operation: Operation, token: Token, failure: &Failure) -> Self {
        Self::Finished(token, Err(Error::on(peer, operation, ErrorKind::Link(failure.clone()))))
    }
}
