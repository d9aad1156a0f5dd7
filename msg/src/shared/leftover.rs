//! What must not vanish with an outcome that nobody takes.

use std::any::Any;

use crate::FailureEvent;
use crate::api::recovery;
use crate::engine::Engine;
use crate::error::Error;
use crate::p2p::unread::{self, Unread};

pub(super) enum Leftover {
    /// The failure of a send, or a refusal to start. Closing reports it.
    Error(Error),
    /// A receive's message. The next matching receive gets it.
    Message(Unread),
    /// The next call of [`Endpoint::poll_failure`](crate::Endpoint::poll_failure) gets it.
    Event(Box<FailureEvent>),
}

impl Leftover {
    /// What a closure that gives this value has taken from the endpoint, as far as can be told.
    pub fn of_value(value: &dyn Any) -> Option<Self> {
        let optional = || value.downcast_ref::<Option<FailureEvent>>()?.as_ref();
        let event = value.downcast_ref::<FailureEvent>().or_else(optional)?;
        Some(Self::Event(Box::new(event.clone())))
    }

    /// Makes it independent of the outcome, whose buffer is about to be dropped.
    pub fn detach(self) -> Self {
        match self {
            Self::Message(message) => Self::Message(message.detach()),
            other => other,
        }
    }

    /// A message can be matched again only after [`Engine::put_back`].
    pub fn hand_to(self, engine: &mut Engine) {
        match self {
            Self::Error(error) => _ = engine.unheard.get_or_insert(error),
            Self::Message(message) => unread::add(&mut engine.core, message),
            Self::Event(event) => recovery::put_back_event(engine, *event),
        }
    }
}
