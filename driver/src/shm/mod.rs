//! The shm back end.

use crate::backend::Backend;
use crate::config::{Config, Transport};
use crate::error::{Error, Result};
use crate::os::poller::Watcher;
use crate::transports::Finding;

pub(crate) fn open(_: &Config, _: Watcher) -> Result<Box<dyn Backend>> {
    Err(Error::unavailable(Transport::Shm, "not written yet"))
}

pub(crate) fn survey(_: &Config) -> Vec<Finding> {
    Vec::new()
}
