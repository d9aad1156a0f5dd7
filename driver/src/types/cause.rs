//! The causes for which a link can end.

use std::fmt;

/// Why a link ended. In each variant, "it" is the peer. Whatever the cause, that incarnation of the
/// peer is fenced off for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Cause {
    /// Its process ended without closing the endpoint.
    Crashed,
    /// It closed its endpoint, or this link, in good order.
    Departed,
    /// Nothing listens at its address: it crashed or departed before any link was made.
    Vanished,
    /// The path to it is down, or it has cut this endpoint off.
    Unreachable,
    /// It sent something that the protocol forbids.
    Protocol,
    /// A caller gave the peer up.
    Evicted,
    /// This endpoint's own device or resources failed. The peer may be healthy.
    LocalFault,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Crashed => "crashed",
            Self::Departed => "departed",
            Self::Vanished => "vanished",
            Self::Unreachable => "unreachable",
            Self::Protocol => "broke the protocol",
            Self::Evicted => "evicted",
            Self::LocalFault => "local fault",
        })
    }
}
