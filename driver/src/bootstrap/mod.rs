//! Making links over a bootstrap socket, which then stays as the link's lifeline.

use crate::backend::Backend;
use crate::config::{Config, Secret};
use crate::error::{Error, Result};
use crate::host::Host;
use crate::os::poller::Poller;

pub(crate) fn open(
    _: &Config,
    _: &Secret,
    _: Poller,
    _: &[Box<dyn Backend>],
) -> Result<Box<dyn Host>> {
    Err(Error::invalid("not written yet"))
}
