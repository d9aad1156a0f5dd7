//! The ticket that `tautline run` gives each rank in an environment variable.
//!
//! The names of the launcher's abstract Unix sockets follow from the ticket. An inherited
//! descriptor would not do, because wrapper scripts often close those.

use std::fmt;

use socket2::SockAddr;
use tautline_driver::Secret;

use super::wire::{VERSION, version_mismatch};
use crate::error::{JoinError, Result};

pub const VARIABLE: &str = "TAUTLINE_JOB";

/// The purpose of the launcher's exchange server.
pub const EXCHANGE: &str = "run";
/// The purpose of the socket at which the launcher receives failure reports.
pub const REPORTS: &str = "reports";

/// All that a rank needs to join.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub rank: u32,
    pub size: u32,
    pub incarnation: u32,
    pub key: [u8; 32],
}

impl Ticket {
    pub fn secret(&self) -> Secret {
        Secret::new(self.key)
    }

    /// The address of the launcher's socket for [`EXCHANGE`] or [`REPORTS`]. Any user can list the
    /// name, so it is a hash that does not reveal the secret.
    pub fn address(&self, purpose: &str) -> SockAddr {
        let name = self.secret().prove("tautline launcher's socket, version 2", purpose.as_bytes());
        SockAddr::unix(format!("\0tautline-{purpose}-{}", &name.to_hex()[..32]))
            .expect("it is short")
    }

    pub fn parse(text: &str) -> Result<Self> {
        let (version, fields) = text.split_once(':').unwrap_or_default();
        let no_ticket = || JoinError(format!("{VARIABLE} holds no ticket from `tautline run`"));
        let version: u16 = version.parse().map_err(|_| no_ticket())?;
        if version != VERSION {
            let why = version_mismatch(version);
            return Err(JoinError(format!("{VARIABLE} is from another `tautline run`: {why}")));
        }
        Self::from_fields(fields).ok_or_else(no_ticket)
    }

    fn from_fields(text: &str) -> Option<Self> {
        let [rank, size, incarnation, key] = text.split(':').collect::<Vec<_>>()[..] else {
            return None;
        };
        Some(Self {
            rank: rank.parse().ok()?,
            size: size.parse().ok()?,
            incarnation: incarnation.parse().ok()?,
            key: hex::FromHex::from_hex(key).ok()?,
        })
    }
}

impl fmt::Display for Ticket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rank, size, incarnation, key } = self;
        write!(f, "{VERSION}:{rank}:{size}:{incarnation}:{}", hex::encode(key))
    }
}
