//! The real transports, and how an endpoint opens them.

mod dispatch;
mod shm;
pub(crate) mod tcp;
mod verbs;

pub(crate) use self::dispatch::{AnyBackend, Cursor};
use crate::os::poller::{Poller, Watcher};
use crate::types::{Config, Error, ErrorKind, Finding, Result, Transport};

/// What each transport finds on this host. A transport's first finding says whether it is usable.
pub(crate) fn survey(config: &Config) -> [Vec<Finding>; 3] {
    [shm::survey(config), verbs::survey(config), tcp::survey(config)]
}

/// Opens what `config` allows, best first. Back end `i` watches its descriptors as owner `i`.
pub(crate) fn open(config: &Config, poller: &Poller) -> Result<Vec<AnyBackend>> {
    let mut backends = Vec::new();
    let mut last_refusal = None;
    for transport in config.transport.as_ref().map_or(&Transport::REAL[..], std::slice::from_ref) {
        match open_one(*transport, config, poller.watcher(backends.len() as u32)) {
            Ok(backend) => backends.push(backend),
            // Skip only a transport that the host lacks. The caller must fix a wrong setting.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid(_)) => {
                return Err(error);
            }
            Err(error) => {
                crate::log!(debug, %transport, %error, "transport passed over");
                last_refusal = Some(error);
            }
        }
    }
    match last_refusal {
        Some(error) if backends.is_empty() => Err(error),
        _ => Ok(backends),
    }
}

fn open_one(transport: Transport, config: &Config, watcher: Watcher) -> Result<AnyBackend> {
    match transport {
        Transport::Shm => shm::open(config, watcher).map(AnyBackend::Shm),
        Transport::Verbs => verbs::open(config, watcher).map(AnyBackend::Other),
        Transport::Tcp => tcp::open(config, watcher).map(AnyBackend::Other),
        Transport::Sim => Err(Error::invalid("simulated endpoints come from a `sim::Network`")),
    }
}
