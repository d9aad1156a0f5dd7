//! The part of an outcome that goes back to the endpoint if the outcome is dropped unread.

use std::any::Any;

use tautline_core::{Error, ReturnedMessage};

use crate::api::Engine;
use crate::services::failures::FailureEvent;

pub(super) enum Unclaimed {
    /// The error of a send, or of a request that did not start. Closing reports it.
    Error(Error),
    /// A receive's message. The next matching receive gets it.
    Message(ReturnedMessage),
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

    /// Returns this to the endpoint. A message is matched again only after `Progress::put_back`.
    pub fn put_back(self, engine: &mut Engine) {
        match self {
            Self::Error(error) => engine.completions().report_at_close(error),
            Self::Message(message) => engine.return_message(message),
            Self::Event(event) => {
                engine.parts().1.failures.put_back(*event);
                engine.note_change();
            }
        }
    }
}
