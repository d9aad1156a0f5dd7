//! What a rank holds of its launcher, before and after the address exchange.

use tautline_driver::{Address, Secret};

use super::reporter::Reporter;
use crate::error::{JoinError, Result};
use crate::exchange::wire::{AddressTable, MAX_SIZE};

/// A process that knows its place in a job, and has yet to exchange addresses.
pub struct Joining {
    /// This process's rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// How many processes had this rank before.
    pub incarnation: u32,
    /// The job's secret.
    pub secret: Secret,
    /// Whether all ranks are known to be on this host.
    pub one_host: bool,
    pub(super) exchange: Box<dyn FnOnce(&Address) -> Exchanged + Send>,
}

type Exchanged = Result<(AddressTable, Option<Session>)>;

impl Joining {
    /// Publishes this rank's address, and waits for the addresses of all ranks.
    pub fn exchange(self, mine: &Address) -> Exchanged {
        (self.exchange)(mine)
    }
}

/// What a rank keeps of its launcher after joining. Drop it when the endpoint has closed.
pub enum Session {
    /// A PMI or PMIx connection, which finalises when dropped. Those launchers take an exit without
    /// that for a crash.
    Connection(Box<dyn Send>),
    /// The reporter of failures to `tautline run`, until it is taken.
    Run(Option<Reporter>),
}

impl Session {
    /// Takes the reporter of failures, which only `tautline run` provides.
    pub fn take_reporter(&mut self) -> Option<Reporter> {
        if let Self::Run(reporter) = self { reporter.take() } else { None }
    }
}

pub(super) fn check_rank_and_size(rank: u32, size: u32) -> Result<()> {
    if size > MAX_SIZE {
        Err(JoinError(format!("a job can have at most {MAX_SIZE} ranks, not {size}")))
    } else if rank >= size {
        Err(JoinError(format!("a job of {size} has no rank {rank}; ranks count from 0")))
    } else {
        Ok(())
    }
}

/// Makes a table entry from the address that `rank` published through PMI or PMIx.
pub(super) fn parse_published(rank: u32, blob: &[u8]) -> Result<Option<Address>> {
    let unusable = |why| JoinError(format!("rank {rank}'s address is unusable: {why}"));
    Address::from_bytes(blob).map(Some).map_err(unusable)
}
