//! The verbs back end: reliable-connected queue pairs on one shared receive queue.
//!
//! `backend` is what the endpoint calls. It keeps a `fabric` of `link`s, each with a `send_queue`,
//! its `transfers` and a `fate`, over one `pool` of receive slots and the `completions`. Two ends
//! swap a `card`, and then `frame`s.
//!
//! Nothing here orders memory by itself: the provider's post and poll calls hold the barriers that
//! each architecture needs, and bytes that a card wrote are read only after their completion.

mod allowance;
mod backend;
mod card;
mod completion_error;
mod completions;
mod device;
mod discovery;
mod events;
mod fabric;
mod fate;
mod frame;
mod network;
mod pool;
mod port;
mod queue_pair;
mod raw_qp;
mod registration;
mod registry;
mod send_queue;
mod settings;
mod survey;
mod sys;
#[cfg(test)]
mod tests;
mod transfers;

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use self::allowance::Allowance;
use self::backend::Verbs;
use self::device::Device;
use self::frame::SLOT_BYTES;
use self::registration::Pinned;
pub(crate) use self::survey::survey;
use crate::os::poller::Watcher;
use crate::queue::queue_pair::Backend;
use crate::types::{Config, Result};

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
