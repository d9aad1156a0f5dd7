//! Checks a [`VerbsConfig`], as far as that needs no device.

use std::time::Duration;

use super::address::FULL_MEMBER;
use crate::types::{Error, Result, VerbsConfig};

const MIN_QUEUE_DEPTH: u32 = 4;
/// Seven would mean "for ever" on Soft-RoCE.
const MAX_RETRIES: u8 = 6;

pub(super) fn check(config: &VerbsConfig) -> Result<()> {
    let &VerbsConfig { port, service_level, mtu, timeout, retries, queue_depth, .. } = config;
    let why = if port == Some(0) {
        "port is 0, but ports are counted from 1".into()
    } else if let Some(key) = config.partition_key.filter(|key| key & !FULL_MEMBER == 0) {
        format!("partition key is {key:#06x}, which names no partition")
    } else if service_level > 15 {
        format!("service level is {service_level}, but must be 0 to 15")
    } else if let Some(mtu) = mtu.filter(|mtu| ![256, 512, 1024, 2048, 4096].contains(mtu)) {
        format!("MTU is {mtu}, but must be 256, 512, 1024, 2048 or 4096")
    } else if timeout.is_zero() || timeout > timeout_of(31) {
        format!("timeout is {timeout:?}, but must be above 0 and at most {:.0?}", timeout_of(31))
    } else if retries > MAX_RETRIES {
        format!("retry count is {retries}, but must be 0 to {MAX_RETRIES}")
    } else if queue_depth < MIN_QUEUE_DEPTH {
        format!("queue depth is {queue_depth}, but must be at least {MIN_QUEUE_DEPTH}")
    } else {
        return Ok(());
    };
    Err(Error::invalid(format!("the verbs {why}")))
}

/// The shortest of a card's timeouts that is no shorter than `timeout`. Code 0 would never expire.
pub(super) fn timeout_code(timeout: Duration) -> u8 {
    (1..31).find(|&code| timeout_of(code) >= timeout).unwrap_or(31)
}

fn timeout_of(code: u8) -> Duration {
    Duration::from_nanos(4096 << code)
}
