//! The real transports, and how an endpoint opens them.

mod dispatch;
mod shm;
pub(crate) mod tcp;
mod verbs;

pub(crate) use self::dispatch::{AnyBackend, Cursor};
pub(crate) use self::verbs::probe;
use crate::os::poller::Poller;
use crate::types::{Config, Error, ErrorKind, Finding, Result, Transport};

/// What each transport finds on this host. A transport's first finding says whether it is usable.
pub(crate) fn survey(config: &Config) -> [Vec<Finding>; 3] {
    [shm::survey(config), verbs::survey(config), tcp::survey(config)]
}

/// What [`open`] has found.
pub(crate) struct Opened {
    pub backends: Vec<AnyBackend>,
    /// The transports that this host has but could not open, and why. A link that would have used
    /// one of them has fallen back.
    pub broken: Vec<(Transport, String)>,
}

/// Opens what `config` allows, best first. Back end `i` watches its descriptors as owner `i`.
pub(crate) fn open(config: &Config, poller: &Poller) -> Result<Opened> {
    let (mut backends, mut broken) = (Vec::new(), Vec::new());
    let mut last_refusal = None;
    for transport in config.transport.as_ref().map_or(&Transport::REAL[..], std::slice::from_ref) {
        match open_one(*transport, config, poller, backends.len()) {
            Ok(opened) => backends.extend(opened),
            // Skip only a transport that the host lacks. The caller must fix a wrong setting.
            Err(error) if matches!(error.kind(), ErrorKind::Invalid(_)) => {
                return Err(error);
            }
            Err(error) => {
                crate::log!(debug, %transport, %error, "transport passed over");
                let is_fall = match transport {
                    Transport::Verbs => !verbs::is_absent(config),
                    // Nothing is slower than TCP.
                    other => *other != Transport::Tcp,
                };
                broken.extend(is_fall.then(|| (*transport, error.to_string())));
                last_refusal = Some(error);
            }
        }
    }
    match last_refusal {
        Some(error) if backends.is_empty() => Err(error),
        _ => Ok(Opened { backends, broken }),
    }
}

/// Opens a transport's back ends, the first of which gets the index `first`.
fn open_one(
    transport: Transport,
    config: &Config,
    poller: &Poller,
    first: usize,
) -> Result<Vec<AnyBackend>> {
    let watcher = |index| poller.watcher((first + index) as u32);
    match transport {
        Transport::Shm => Ok(vec![AnyBackend::Shm(Box::new(shm::Shm::new(config, watcher(0))?))]),
        Transport::Verbs => {
            let ports = verbs::open(config, watcher)?.into_iter();
            Ok(ports.map(|port| AnyBackend::Other(Box::new(port))).collect())
        }
        Transport::Tcp => Ok(vec![AnyBackend::Other(tcp::open(config, watcher(0))?)]),
        Transport::Sim => Err(Error::invalid("simulated endpoints come from a `sim::Network`")),
    }
}
