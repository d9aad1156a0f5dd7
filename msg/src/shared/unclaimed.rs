//! The part of an outcome that goes back to the endpoint if the outcome is dropped unread.

use std::any::Any;

use crate::FailureEvent;
use crate::api::recovery;
use crate::engine::Engine;
use crate::error::Error;
use crate::p2p::unread::{self, Unread};

pub(super) enum Unclaimed {
    /// The error of a send, or of a request that did not start. Closing reports it.
    Error(Error),
    /// A receive's message. The next matching receive gets it.
    Message(Unread),
    /// The next call of [`Endpoint::poll_failure`](crate::Endpoint::poll_failure) gets it.
    Event(Box<FailureEvent>),
}

impl Unclaimed {
    /// The failure event in a closure's return value, if the value is such an event.
    pub fn of_value(value: &dyn Any) -> Option<Self> {
        let optional = || value.downcast_ref::<Option<FailureEvent>>()?.as_ref();
        let event = value.downcast_ref::<FailureEvent>().or_else(optional)?;
        Some(Self::Event(Box::new(event.clone())))
    }

    /// Copies a message out of the outcome's buffer, which is about to be dropped.
    pub fn into_owned(self) -> Self {
        match self {
            Self::Message(message) => Self::Message(message.detach()),
            other => other,
        }
    }

    /// Returns this to the endpoint. A message is matched again only after [`Engine::put_back`].
    pub fn put_back(self, engine: &mut Engine) {
        match self {
            Self::Error(error) => _ = engine.unheard.get_or_insert(error),
            Self::Message(message) => unread::add(&mut engine.core, message),
            Self::Event(event) => recovery::put_back_event(engine, *event),
        }
    }
}
