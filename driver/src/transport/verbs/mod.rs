//! The verbs back end: reliable-connected queue pairs that share their receive slots.
//!
//! The endpoint calls `backend`, which keeps a `qp_set`. Each `queue_pair` in that set has a
//! `send_queue`, its `transfers` and a `teardown`. All share the `receive_queue` and the
//! `completion_queue`. Two ends swap a `qp_info` to connect, and then exchange `frame`s.
//!
//! Nothing here orders memory by itself. The provider's post and poll calls hold the barriers that
//! each architecture needs, and bytes that a card wrote are read only after their completion.

mod backend;
mod completion_error;
mod completion_queue;
mod credit_limit;
mod device;
mod discovery;
mod events;
mod frame;
mod memlock_share;
mod network;
mod port;
mod post;
mod qp_info;
mod qp_set;
mod queue_pair;
mod range_index;
mod raw_qp;
mod receive_queue;
mod registration;
mod registry;
mod send_queue;
mod settings;
mod survey;
mod sys;
mod teardown;
#[cfg(test)]
mod tests;
mod transfers;
mod windows;

use std::sync::Arc;

use rustix::process::{Resource, getrlimit};

use self::backend::Verbs;
use self::credit_limit::CreditLimit;
use self::device::Device;
use self::frame::SLOT_BYTES;
use self::registration::Pinned;
pub(crate) use self::survey::survey;
use crate::os::poller::Watcher;
use crate::queue::queue_pair::Backend;
use crate::types::{Config, Error, Reach, Result, Transport};

pub(crate) fn open(config: &Config, watcher: Watcher) -> Result<Box<dyn Backend>> {
    // Nothing needs a card within one host, so libibverbs is not even loaded.
    if config.reach == Reach::Host && config.transport.is_none() {
        settings::check(&config.verbs)?;
        return Err(Error::unavailable(Transport::Verbs, "every peer is on this host"));
    }
    Ok(Box::new(Verbs::open(&config.verbs, watcher)?))
}

/// Fails if the memlock limit is too low for even one link. Some processes are exempt from the
/// limit, so this tries a registration before it fails.
fn check_memlock(device: &Arc<Device>) -> Result<()> {
    const LINK: CreditLimit = CreditLimit::FULL;
    const BYTES: usize =
        (LINK.slots() + receive_queue::SPARE_SLOTS) * SLOT_BYTES + LINK.bounce_bytes();
    if getrlimit(Resource::Memlock).current.is_some_and(|limit| limit < BYTES as u64) {
        Pinned::new(device, BYTES)?;
    }
    Ok(())
}
