//! Which real transports exist here, and opening them.

pub(crate) mod shm;
pub(crate) mod tcp;
#[cfg(any(feature = "verbs", feature = "verbs-dlopen"))]
mod verbs;

use crate::endpoint::Endpoint;
use crate::os::poller::{Poller, Watcher};
use crate::queue::queue_pair::Backend;
use crate::types::{Config, Error, Finding, Result, Secret, Transport};

/// Tries every transport out. The first finding about each says whether it can be used at all.
pub fn survey(config: &Config) -> Vec<Finding> {
    let mut surveys = [
        crate::transport::shm::survey(config),
        verbs::survey(config),
        crate::transport::tcp::survey(config),
    ];
    for findings in surveys.iter_mut().filter(|findings| findings[0].usable) {
        let transport = findings[0].transport;
        // A job that is running may hold the configured port.
        let config = Config { transport: Some(transport), port: 0, ..config.clone() };
        // The endpoint is dropped before anybody can know its address.
        if let Err(error) = Endpoint::open(&config, &Secret::new("survey")) {
            let advice = "allow what is refused, or correct the setting";
            findings.insert(0, Finding::fails(transport, "endpoint", error.to_string(), advice));
        }
    }
    surveys.concat()
}

/// An open back end. Shared memory stands apart so that its small-message path can be inlined.
pub(crate) enum AnyBackend {
    Shm(Box<crate::transport::shm::Shm>),
    Other(Box<dyn Backend>),
}

impl std::ops::Deref for AnyBackend {
    type Target = dyn Backend;

    #[inline]
    fn deref(&self) -> &Self::Target {
        match self {
            Self::Shm(shm) => &**shm,
            Self::Other(other) => &**other,
        }
    }
}

impl std::ops::DerefMut for AnyBackend {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        match self {
            Self::Shm(shm) => &mut **shm,
            Self::Other(other) => &mut **other,
        }
    }
}

/// Opens what `config` allows, best first. Back end `i` watches its descriptors as owner `i`.
pub(crate) fn open(config: &Config, poller: &Poller) -> Result<Vec<AnyBackend>> {
    let mut backends = Vec::new();
    let mut last_refusal = None;
    for transport in config.transport.as_ref().map_or(&Transport::REAL[..], std::slice::from_ref) {
        match open_one(*transport, config, poller.watcher(backends.len() as u32)) {
            Ok(backend) => backends.push(backend),
            // A wrong setting is the caller's to fix; only what the host lacks is passed over.
            Err(error) if matches!(error.kind(), crate::ErrorKind::Invalid(_)) => {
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
        Transport::Shm => crate::transport::shm::open(config, watcher).map(AnyBackend::Shm),
        Transport::Verbs => verbs::open(config, watcher).map(AnyBackend::Other),
        Transport::Tcp => crate::transport::tcp::open(config, watcher).map(AnyBackend::Other),
        Transport::Sim => Err(Error::invalid("simulated endpoints come from a `sim::Network`")),
    }
}

#[cfg(not(any(feature = "verbs", feature = "verbs-dlopen")))]
mod verbs {
    use super::{Backend, Config, Error, Finding, Result, Transport, Watcher};

    const WHY: &str = "this build has no RDMA support";
    const ADVICE: &str = "build with `--features verbs` or `--features verbs-dlopen`";

    pub fn open(_: &Config, _: Watcher) -> Result<Box<dyn Backend>> {
        Err(Error::unavailable(Transport::Verbs, format!("{WHY}; {ADVICE}")))
    }

    pub fn survey(_: &Config) -> Vec<Finding> {
        vec![Finding::fails(Transport::Verbs, "RDMA", WHY, ADVICE)]
    }
}
