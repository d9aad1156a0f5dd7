//! What a rank holds of its launcher, before and after the address exchange.

use tautline_driver::{Address, Secret, log};

use super::reporter::Reporter;
use crate::error::JoinError;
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
    /// The launcher's name, for the log.
    pub(super) launcher: &'static str,
    pub(super) exchange: Box<dyn FnOnce(&Address) -> Exchanged + Send>,
}

type Exchanged = Result<(AddressTable, Option<Session>), JoinError>;

impl Joining {
    /// Publishes this rank's address, and waits for the addresses of all ranks.
    pub fn exchange(self, mine: &Address) -> Exchanged {
        let Self { launcher, rank, size, one_host, .. } = self;
        log!(debug, launcher, rank, size, one_host, "exchanging addresses");
        (self.exchange)(mine)
    }

    /// Makes a successful exchange end by calling `hook`.
    pub(super) fn on_success(self, hook: impl FnOnce() + Send + 'static) -> Self {
        let exchange = self.exchange;
        Self { exchange: Box::new(|mine| exchange(mine).inspect(|_| hook())), ..self }
    }
}

/// What a rank keeps of its launcher after joining. Drop it when the endpoint has closed.
pub struct Session {
    /// A PMI or PMIx connection, which finalises when dropped. Those launchers take an exit without
    /// that for a crash.
    _connection: Option<Box<dyn Send>>,
    reporter: Option<Reporter>,
}

impl Session {
    pub(super) fn with_connection(connection: impl Send + 'static) -> Self {
        Self { _connection: Some(Box::new(connection)), reporter: None }
    }

    pub(super) fn with_reporter(reporter: Reporter) -> Self {
        Self { _connection: None, reporter: Some(reporter) }
    }

    /// Takes the reporter of failures, which only `tautline run` provides.
    pub fn take_reporter(&mut self) -> Option<Reporter> {
        self.reporter.take()
    }
}

pub(super) fn check_rank_and_size(rank: u32, size: u32) -> Result<(), JoinError> {
    let why = if size > MAX_SIZE {
        format!("a job can have at most {MAX_SIZE} ranks, not {size}")
    } else if rank >= size {
        format!("a job of {size} has no rank {rank}; ranks count from 0")
    } else {
        return Ok(());
    };
    Err(JoinError::Environment(why))
}

/// Makes a table entry from the address that `rank` published through PMI or PMIx.
pub(super) fn parse_published(rank: u32, blob: &[u8]) -> Result<Option<Address>, JoinError> {
    let unusable = |why| JoinError::Launcher(format!("rank {rank}'s address is unusable: {why}"));
    Address::from_bytes(blob).map(Some).map_err(unusable)
}
