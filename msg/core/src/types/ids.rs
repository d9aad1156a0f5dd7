//! Names for processes, communicators, requests and services.

use std::num::NonZeroU32;

use tautline_driver::Token;

/// One incarnation of a process. The job's first incarnations have their rank as index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProcessId {
    pub(crate) index: u32,
    pub(crate) generation: NonZeroU32,
}

impl ProcessId {
    /// A small number for indexing tables. It is reused once the process has been forgotten.
    pub fn index(self) -> usize {
        self.index as usize
    }
}

/// Names a communicator without borrowing its endpoint. `Endpoint::comm` takes it back.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct CommId {
    pub(crate) slot: u32,
    /// Tells the ids of different endpoints apart.
    pub(crate) issuer: u32,
    pub(crate) context: u64,
}

#[doc(hidden)]
impl CommId {
    /// The context id, which names the communicator on the wire and is the same at all members.
    pub fn context(self) -> u64 {
        self.context
    }

    /// A small number for indexing tables. It is reused once the communicator is destroyed.
    pub fn index(self) -> usize {
        self.slot as usize
    }
}

/// Names a request: a generation above an index. It is also the token of the request's driver
/// work, and its name on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestId(pub u64);

/// Names a service, by a number from 1 to 7.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ServiceId(pub u8);

impl ServiceId {
    pub(crate) const MAX: u8 = 7;

    #[inline]
    pub const fn task(self, number: u32) -> Task {
        Task { service: self, number }
    }
}

/// A piece of a service's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub service: ServiceId,
    /// That service's own number for it.
    pub number: u32,
}

impl Task {
    /// The token for driver work of this task. No request has an index this high.
    #[inline]
    pub fn token(self) -> Token {
        u64::from(self.number) << 32 | u64::from(u32::MAX - u32::from(self.service.0))
    }

    #[inline]
    pub(crate) fn of_token(token: Token) -> Option<Self> {
        let service = u8::try_from(u32::MAX - token as u32).ok()?;
        let is_service = (1..=ServiceId::MAX).contains(&service);
        is_service.then_some(ServiceId(service).task((token >> 32) as u32))
    }
}
