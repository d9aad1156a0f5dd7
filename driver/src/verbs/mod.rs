//! The verbs back end: reliable-connected queue pairs on one shared receive queue.
//!
//! `backend` is what the endpoint calls. It keeps a `fabric` of `link`s, each with a `send_queue`,
//! its `transfers` and a `fate`, over one `pool` of receive slots and the `completions`.

mod backend;
mod completions;
mod device;
mod events;
mod fabric;
mod fate;
mod link;
mod pool;
mod port;
mod queue_pair;
mod registry;
mod send_queue;
mod settings;
mod survey;
mod sys;
#[cfg(test)]
mod tests;
mod transfers;
mod wire;

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use self::backend::Verbs;
use self::device::{Device, Pinned};
pub(crate) use self::survey::survey;
use self::wire::{Allowance, SLOT_BYTES};
use crate::backend::Backend;
use crate::config::Config;
use crate::error::Result;
use crate::os::poller::Watcher;

/// For a link whose ports speak the same, and may yet be on separate networks.
const NO_PATH: &str = "if the two ports cannot reach each other, choose others with \
                       TAUTLINE_VERBS_DEVICE, or set TAUTLINE_TRANSPORT=tcp";

pub(crate) fn open(config: &Config, watcher: Watcher) -> Result<Box<dyn Backend>> {
    Ok(Box::new(Verbs::open(&config.verbs, watcher)?))
}

/// Fails if the memlock limit rules out even one link. Some processes are exempt from the limit,
/// so a low one is put to the test.
fn check_memlock(device: &Arc<Device>) -> Result<()> {
    const LINK: Allowance = Allowance::FULL;
    const BYTES: usize = (LINK.slots() + pool::SPARE_SLOTS) * SLOT_BYTES + LINK.bounce_bytes();
    if getrlimit(Resource::Memlock).current.is_some_and(|limit| limit < BYTES as u64) {
        Pinned::new(device, BYTES)?;
    }
    Ok(())
}
