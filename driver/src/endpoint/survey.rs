//! Finds out which transports work on this host.

use super::Endpoint;
use crate::transport;
use crate::types::{Config, Finding, Secret};

/// Tries every transport out. The first finding about each says whether it can be used at all.
pub fn survey(config: &Config) -> Vec<Finding> {
    let mut surveys = transport::survey(config);
    for findings in surveys.iter_mut().filter(|findings| findings[0].usable) {
        let transport = findings[0].transport;
        // A running job may hold the configured port, so take any free one.
        let config = Config { transport: Some(transport), port: 0, ..config.clone() };
        // A fixed secret is safe: the endpoint is dropped before anybody learns its address.
        if let Err(error) = Endpoint::open(&config, &Secret::new("survey")) {
            let advice = "allow what is refused, or correct the setting";
            findings.insert(0, Finding::fails(transport, "endpoint", error.to_string(), advice));
        }
    }
    surveys.concat()
}
