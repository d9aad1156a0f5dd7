//! Whole jobs on a simulated network, in one thread and replayable from a seed.
//!
//! ```
//! use tautline::sim::{self, Network};
//!
//! let network = Network::new(7, Default::default());
//! let ranks = sim::job(&network, 3, &Default::default())?;
//! let heard = network.run_each(ranks, |_, endpoint| {
//!     let (world, mut from) = (endpoint.world(), [0usize]);
//!     let next = (world.rank() + 1) % world.size();
//!     world.sendrecv((next, 0, &[world.rank()]), (tautline::Any, 0, &mut from)).unwrap();
//!     from[0]
//! });
//! assert_eq!(heard.unwrap(), [Some(2), Some(0), Some(1)]);
//! # Ok::<(), tautline::Error>(())
//! ```

use std::cell::RefCell;

pub use tautline_driver::sim::{
    Counters, Fault, Halt, HaltKind, Network, Noise, Process, Scenario, Scope, Settings, Shrunk,
    Traffic, When, check, check_within,
};

use crate::{Address, Endpoint, Error, Result, Unjoined};

/// An endpoint on the network, alone on its host, that has yet to join a job.
pub fn open(network: &Network, settings: &crate::Settings) -> Result<Unjoined> {
    Unjoined::with_driver(settings, 1, |config| Ok(network.endpoint(config)))
}

/// The endpoints of a job of `size` ranks, each alone on its host, as [`crate::init`] would
/// return them.
pub fn job(network: &Network, size: usize, settings: &crate::Settings) -> Result<Vec<Endpoint>> {
    crate::api::check_size(size)?;
    let open = |_| Unjoined::with_driver(settings, size, |config| Ok(network.endpoint(config)));
    let ranks = (0..size).map(open).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<_> = ranks.iter().map(|rank| Some(rank.address().clone())).collect();
    let assemble = |(rank, each): (usize, Unjoined)| each.assemble(rank, &addresses, None);
    let ranks = ranks.into_iter().enumerate().map(assemble).collect::<Result<Vec<_>>>()?;
    let mut unmet = Vec::from_iter(&ranks);
    while !unmet.is_empty() {
        unmet.retain(|endpoint| !endpoint.engine().poll_until(|engine| engine.is_watched()));
    }
    Ok(ranks)
}

/// The endpoint of a replacement for `rank`, alone on a new host, as [`crate::init`] would return
/// it. `addresses` has the latest [`Endpoint::address`] of every rank, and is brought up to date.
///
/// It waits until another rank has answered, so call it in a process of its own.
pub fn replacement(
    network: &Network,
    addresses: &RefCell<Vec<Address>>,
    rank: usize,
    settings: &crate::Settings,
) -> Result<Endpoint> {
    let mut table = addresses.borrow_mut();
    let (size, no_rank) = (table.len(), || Error::invalid(format!("the job has no rank {rank}")));
    let seat = table.get_mut(rank).ok_or_else(no_rank)?;
    let settings = crate::api::succeeding(settings, seat)?;
    let unjoined = Unjoined::with_driver(&settings, size, |config| Ok(network.endpoint(config)))?;
    *seat = unjoined.address().clone();
    let endpoint = unjoined.join(&table)?;
    drop(table);
    endpoint.await_watchers(&settings);
    Ok(endpoint)
}
