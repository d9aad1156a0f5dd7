//! Finding the launcher, and learning every rank's address through it.
//!
//! It takes two steps, because an endpoint needs the job's secret before it has an address:
//! [`detect`], and once the endpoint is open, [`Joining::exchange`].

use std::io;

use tautline_driver::internal::stdio;
use tautline_driver::{Address, Secret};

use crate::settings::{Launcher, Settings};

pub(crate) mod abort;
mod coordinator;
pub(crate) mod deadline;
mod environment;
mod error;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod lineage;
pub(crate) mod lobby;
mod pmi;
mod pmix;
mod reporter;
#[cfg(test)]
pub(crate) mod tests;
pub(crate) mod ticket;
mod visit;
pub(crate) mod wire;

use environment::Environment;
pub(crate) use error::JoinError;
use lineage::Place;
pub(crate) use reporter::Reporter;

/// The most ranks that a job can have.
pub const MAX_SIZE: u32 = 1 << 20;

/// Each rank's address, or `None` for one that ended before it joined.
pub(crate) type Table = Vec<Option<Address>>;

/// This process's place in its job.
pub(crate) struct Joining {
    pub rank: u32,
    pub size: u32,
    pub incarnation: u32,
    pub secret: Secret,
    /// Whether all ranks are known to be on this host.
    pub one_host: bool,
    pub launcher: &'static str,
    exchange: Exchange,
}

type Exchange = Box<dyn FnOnce(&Address) -> Result<(Table, Option<Session>), JoinError> + Send>;

/// What a rank keeps of its launcher after joining.
pub(crate) struct Session {
    /// To a launcher that takes an exit for a crash unless it is told first. Dropping this tells it.
    _connection: Option<Box<dyn Send>>,
    /// Under `tautline run`.
    pub reporter: Option<Reporter>,
}

impl Session {
    fn new(connection: impl Send + 'static) -> Self {
        Self { _connection: Some(Box::new(connection)), reporter: None }
    }

    fn reporting(reporter: Reporter) -> Self {
        Self { _connection: None, reporter: Some(reporter) }
    }
}

impl Joining {
    /// Publishes this rank's address and waits for those of all ranks.
    pub fn exchange(self, mine: &Address) -> Result<(Table, Option<Session>), JoinError> {
        let Self { launcher, rank, size, one_host, .. } = self;
        crate::log!(debug, launcher, rank, size, one_host, "exchanging addresses");
        (self.exchange)(mine)
    }
}

/// Finds out what started this process. A descendant of a rank is a job of one.
pub(crate) fn detect(settings: &Settings) -> Result<Joining, JoinError> {
    let environment = Environment::of_process();
    let launcher = environment.launcher(settings)?;
    let place = Place::of(launcher, settings, &environment);
    if place.map_or(Ok(false), |place| place.is_an_ancestors(launcher, &environment))? {
        crate::log!(debug, "running alone, since the launcher's variables are an ancestor's");
        return alone(settings);
    }
    if launcher != Launcher::Alone {
        // A job is ended by a signal, which would discard the lines that a rank has buffered.
        stdio::buffer_by_line();
    }
    let joining = detect_in(settings, &environment)?;
    let exchange = joining.exchange;
    let exchange =
        move |mine: &Address| exchange(mine).inspect(|_| place.into_iter().for_each(Place::take));
    Ok(Joining { exchange: Box::new(exchange), ..joining })
}

fn detect_in(settings: &Settings, environment: &Environment) -> Result<Joining, JoinError> {
    match environment.launcher(settings)? {
        Launcher::Run => ticket::join(settings, environment),
        Launcher::Pmi => pmi::join(settings, environment),
        Launcher::Pmix => pmix::join(settings),
        Launcher::Coordinator => coordinator::join(settings, environment),
        Launcher::Alone => alone(settings),
    }
}

fn alone(settings: &Settings) -> Result<Joining, JoinError> {
    let secret = match &settings.secret {
        Some(secret) => secret.clone(),
        None => Secret::new(random::<32>().map_err(JoinError::os("make a secret"))?),
    };
    Ok(Joining {
        rank: 0,
        size: 1,
        incarnation: 0,
        secret,
        one_host: true,
        launcher: "none",
        exchange: Box::new(|mine| Ok((vec![Some(mine.clone())], None))),
    })
}

fn check_place(rank: u32, size: u32) -> Result<(), JoinError> {
    let why = if size > MAX_SIZE {
        format!("a job can have at most {MAX_SIZE} ranks, not {size}")
    } else if rank >= size {
        format!("a job of {size} has no rank {rank}; ranks count from 0")
    } else {
        return Ok(());
    };
    Err(JoinError::Environment(why))
}

/// The table's entry for what `rank` has left with a launcher.
fn published(rank: u32, blob: &[u8]) -> Result<Option<Address>, JoinError> {
    let garbled = |why| JoinError::Launcher(format!("rank {rank}'s address is unusable: {why}"));
    Address::from_bytes(blob).map(Some).map_err(garbled)
}

pub(crate) fn random<const N: usize>() -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}
