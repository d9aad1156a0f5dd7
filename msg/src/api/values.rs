//! Small values that calls take and return.

use std::time::{Duration, Instant};

use super::engine::Engine;

/// Stands for any source or any tag in a receive or a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Any;

macro_rules! selector {
    ($(#[$doc:meta])* $name:ident($value:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(pub(super) Option<$value>);

        impl From<$value> for $name {
            #[inline]
            fn from(value: $value) -> Self {
                Self(Some(value))
            }
        }

        impl From<Any> for $name {
            #[inline]
            fn from(_: Any) -> Self {
                Self(None)
            }
        }
    };
}

selector! {
    /// Whom a receive listens to: a rank, or [`Any`].
    Source(usize)
}

selector! {
    /// Which tag a receive takes: any 64-bit value, or [`Any`].
    Tag(u64)
}

/// When a wait gives up: after a [`Duration`], at an [`Instant`], or [`Deadline::NEVER`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadline(When);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum When {
    Never,
    After(Duration),
    At(Instant),
}

impl Deadline {
    /// Waits for as long as it takes.
    pub const NEVER: Self = Self(When::Never);

    #[inline]
    pub(crate) fn resolve(self, engine: &Engine) -> Option<Instant> {
        match self.0 {
            When::Never => None,
            When::After(duration) => engine.now().checked_add(duration),
            When::At(instant) => Some(instant),
        }
    }
}

impl From<Duration> for Deadline {
    fn from(duration: Duration) -> Self {
        Self(When::After(duration))
    }
}

impl From<Instant> for Deadline {
    fn from(instant: Instant) -> Self {
        Self(When::At(instant))
    }
}

impl<T: Into<Self>> From<Option<T>> for Deadline {
    fn from(deadline: Option<T>) -> Self {
        deadline.map_or(Self::NEVER, Into::into)
    }
}
