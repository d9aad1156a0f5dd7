//! Fuzzes what a peer says about its ports, and what sysfs says about this host's.

use std::time::Duration;

use super::message::Message;
use crate::fuzzing::input::{Input, Result, damaged};
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::address_table::default_traffic_class;
use crate::transport::verbs::credit_limit::CreditLimit;
use crate::transport::verbs::locality::numbers;
use crate::transport::verbs::network::Network;
use crate::transport::verbs::pairing::{MAX_PAIRS, pairs};
use crate::transport::verbs::qp_info::QpInfo;

/// A link-local address, for which no route is looked up.
fn address(input: &mut Input<'_>) -> Result<PortAddress> {
    let mut gid = [0; 16];
    (gid[0], gid[1], gid[15]) = (0xfe, 0x80, input.arbitrary()?);
    Ok(PortAddress {
        port_rank: input.arbitrary()?,
        network: *input.choose(&Network::ALL)?,
        global: input.arbitrary()?,
        is_named: input.arbitrary()?,
        prefix_bits: input.arbitrary()?,
        lid: input.arbitrary()?,
        partition_key: *input.choose(&[0xffff, 0x7fff, 0x8001])?,
        rate_gbps: input.arbitrary()?,
        gid,
    })
}

/// A message that decodes survives being encoded again, and its addresses can be paired.
pub fn message(input: &mut Input<'_>) -> Result<bool> {
    let own = address(input)?;
    let from = QpInfo {
        address: address(input)?,
        to: Some(own),
        atomics: true,
        read_depth: 16,
        queue_pair: 77,
        first_packet: 1,
        mtu_bytes: 1024,
        max_transfer_bytes: 1 << 30,
        credit_limit: CreditLimit::LEAST,
    };
    let good = match input.int_in_range(0..=4)? {
        0 => Message::Ask,
        1 => Message::Addresses(vec![from.address, address(input)?]),
        2 => Message::Try { pair: 1, patience: Duration::from_secs(1), from },
        3 => Message::Ready { pair: 15, from },
        _ => Message::Failed { pair: 0, why: "no path".into() },
    };
    let Some(message) = Message::decode(&damaged(input, good.encode())?) else { return Ok(false) };
    match &message {
        // A long reason is cut.
        Message::Failed { why, .. } => assert!(!why.contains(char::is_control)),
        _ => assert_eq!(Message::decode(&message.encode()).as_ref(), Some(&message)),
    }
    if let Message::Addresses(peer) = message
        && let Ok(pairs) = pairs(&[own], &peer)
    {
        assert!(pairs.len() <= MAX_PAIRS && pairs.iter().all(|pair| pair.check().is_ok()));
    }
    Ok(true)
}

/// No text in a list of CPUs or in a port's traffic class causes a panic.
pub fn sysfs(input: &mut Input<'_>) -> Result<bool> {
    let mut text = |good: &str| Ok(String::from_utf8_lossy(&damaged(input, good)?).into_owned());
    let (list, class) = (text("0-3,8\n")?, text("Global tclass=96\n")?);
    Ok((numbers(&list).take(6).count() == 5) & (default_traffic_class(&class) == 96))
}
