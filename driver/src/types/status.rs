//! The statuses of bad work completions, and the cause of link failure that each stands for.

use std::fmt;

use crate::types::Cause;

macro_rules! statuses {
    ($($name:ident = $code:literal, $cause:ident, $what:literal, $hint:literal;)*) => {
        /// A bad `ibv_wc_status`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum WorkStatus {
            $(#[doc = concat!("Status ", $code, ": ", $what, ".")] $name,)*
            /// A status that this release does not know. A later one may give it a name.
            Unknown(u32),
        }

        impl WorkStatus {
            /// Every status that has a name.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            /// Checks a completion's status: only 0 is good.
            #[inline(always)]
            pub(crate) fn check(code: u32) -> Result<(), Self> {
                if code == 0 { Ok(()) } else { Err(Self::of_code(code)) }
            }

            #[cold]
            fn of_code(code: u32) -> Self {
                match code {
                    $($code => Self::$name,)*
                    other => Self::Unknown(other),
                }
            }

            /// The number that libibverbs gives it.
            pub fn code(self) -> u32 {
                match self {
                    $(Self::$name => $code,)*
                    Self::Unknown(code) => code,
                }
            }

            /// The cause that is reported for a link that fails with this status.
            pub fn cause(self) -> Cause {
                match self {
                    $(Self::$name => Cause::$cause,)*
                    Self::Unknown(_) => Cause::LocalFault,
                }
            }

            fn words(self) -> (&'static str, &'static str) {
                match self {
                    $(Self::$name => ($what, $hint),)*
                    Self::Unknown(_) => ("unknown error", "see the kernel log"),
                }
            }
        }
    };
}

statuses! {
    LocalLength = 1, LocalFault, "local length error", "a message exceeded its buffer or the port's limit";
    LocalQueuePair = 2, LocalFault, "local queue pair error", "the card refused a work request";
    LocalEeContext = 3, LocalFault, "local EE context error", "the card misreported the queue pair's type";
    LocalProtection = 4, LocalFault, "local protection error", "a buffer is not registered for this use";
    Flushed = 5, Unreachable, "work request flushed", "the queue pair had already failed";
    WindowBind = 6, LocalFault, "memory window bind error", "the card refused the binding";
    BadResponse = 7, Protocol, "bad response", "the peer's card answered out of turn";
    LocalAccess = 8, Protocol, "local access error", "the peer wrote where it may not";
    RemoteInvalidRequest = 9, Protocol, "remote invalid request", "the peer's card does not allow this operation or size";
    RemoteAccess = 10, Protocol, "remote access error", "the key is wrong or revoked, or lacks the range or the right";
    RemoteOperation = 11, Unreachable, "remote operation error", "the peer's card could not finish it";
    RetriesExceeded = 12, Unreachable, "retries exceeded", "the peer or the path to it is down";
    ReceiverNotReady = 13, Protocol, "receiver-not-ready retries exceeded", "the peer granted credit for which it posted no receive";
    LocalRdDomain = 14, LocalFault, "local RD domain violation", "the card misreported the queue pair's type";
    RemoteInvalidRdRequest = 15, Protocol, "remote invalid RD request", "the peer's queue pair has another type";
    RemoteAborted = 16, Unreachable, "remote abort", "the peer's card gave the operation up";
    InvalidEeNumber = 17, LocalFault, "invalid EE context number", "the card misreported the queue pair's type";
    InvalidEeState = 18, LocalFault, "invalid EE context state", "the card misreported the queue pair's type";
    Fatal = 19, LocalFault, "fatal error", "the local card failed, see the kernel log";
    ResponseTimeout = 20, Unreachable, "response timeout", "the peer or the path to it is down";
    General = 21, LocalFault, "general error", "see the kernel log";
    TagMatching = 22, LocalFault, "tag matching error", "the card misreported the receive queue's type";
    TagMatchingRendezvous = 23, LocalFault, "tag matching rendezvous incomplete", "the card misreported the receive queue's type";
}

impl WorkStatus {
    /// Whether the peer's card answered, and refused. It does that too while the kernel takes a dead
    /// process's keys and queues apart, so such a status does not show that the peer is at fault.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(
            self,
            Self::BadResponse
                | Self::RemoteInvalidRequest
                | Self::RemoteAccess
                | Self::RemoteOperation
                | Self::ReceiverNotReady
                | Self::RemoteAborted
        )
    }
}

impl fmt::Display for WorkStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (what, hint) = self.words();
        write!(f, "{what} (status {}); {hint}", self.code())
    }
}
