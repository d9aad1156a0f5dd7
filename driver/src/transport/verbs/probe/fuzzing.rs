//! Fuzzes what a peer says about its ports, and what sysfs says about this host's.

use std::time::{Duration, Instant};

use super::fake_cards::{FakeCards, info};
use super::message::{Fault, Message};
use super::paths::Paths;
use super::responder::Responder;
use super::search::{Search, SearchStep};
use crate::fuzzing::input::{Input, Result, damaged};
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::address_table::default_traffic_class;
use crate::transport::verbs::locality::Topology;
use crate::transport::verbs::network::Network;
use crate::transport::verbs::pairing::LostPort;
use crate::transport::verbs::port::parse_rate_gbps;
use crate::transport::verbs::qp_info::QpInfo;

/// A link-local address, for which no route is looked up.
fn address(input: &mut Input<'_>) -> Result<PortAddress> {
    let mut gid = [0; 16];
    (gid[0], gid[1], gid[15]) = (0xfe, 0x80, input.arbitrary()?);
    Ok(PortAddress {
        port_rank: input.int_in_range(0..=2)?,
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

fn fault(input: &mut Input<'_>) -> Result<Fault> {
    let faults = [Fault::Silent("no path".into()), Fault::Refused("no memory".into()), Fault::Busy];
    input.choose(&faults).cloned()
}

fn any_message(input: &mut Input<'_>) -> Result<Message> {
    let from = QpInfo { to: Some(address(input)?), ..info(address(input)?) };
    let slot = *input.choose(&[0, 0, 1, 15])?;
    Ok(match input.int_in_range(0..=5)? {
        0 => Message::Ask,
        1 => Message::LostPort(LostPort { rate_gbps: input.arbitrary()?, why: "down".into() }),
        2 => Message::Addresses(vec![from.address, address(input)?]),
        3 => Message::Try { slot, patience: Duration::from_secs(1), from },
        4 => Message::Ready { slot, from },
        _ => Message::Failed { slot, fault: fault(input)? },
    })
}

/// A message that decodes survives being encoded again.
pub fn message(input: &mut Input<'_>) -> Result<bool> {
    let good = any_message(input)?.encode();
    let Some(message) = Message::decode(&damaged(input, good)?) else { return Ok(false) };
    match &message {
        // A long reason is cut.
        Message::Failed { fault: Fault::Silent(why) | Fault::Refused(why), .. }
        | Message::LostPort(LostPort { why, .. }) => assert!(!why.contains(char::is_control)),
        _ => assert_eq!(Message::decode(&message.encode()).as_ref(), Some(&message)),
    }
    Ok(true)
}

/// Usually returns a message as it is. Otherwise damages, repeats, drops or replaces it.
fn tampered(input: &mut Input<'_>, message: Vec<u8>) -> Result<Vec<Vec<u8>>> {
    Ok(match input.int_in_range(0..=23)? {
        20 => vec![damaged(input, message)?],
        21 => vec![message.clone(), message],
        22 => vec![],
        23 => vec![any_message(input)?.encode()],
        _ => vec![message],
    })
}

/// Whatever a search and a responder hear from each other, neither panics or misuses a slot, and a
/// pair that is chosen is a fit one with an own address.
pub fn conversation(input: &mut Input<'_>) -> Result<bool> {
    let mut host = || (0..3).map(|_| address(input)).collect::<Result<Vec<_>>>();
    let mut cards = [FakeCards::new(&host()?), FakeCards::new(&host()?)];
    let mut search = Search::new(cards[0].inventory.clone(), Duration::from_secs(10));
    let (mut responder, mut paths, mut now) =
        (Responder::default(), Paths::default(), Instant::now());
    for _ in 0..64 {
        now += Duration::from_millis(*input.choose(&[0, 20, 300, 3000])?);
        for cards in &mut cards {
            let outcome = input.choose(&[None, Some(true), Some(true), Some(false)])?;
            let fault = fault(input)?;
            cards.finish(|_| outcome.map(|works| if works { Ok(()) } else { Err(fault.clone()) }));
        }
        let [own, peer] = &mut cards;
        let requests = match search.poll(now, &mut paths, own) {
            SearchStep::Send(request) => tampered(input, request)?,
            SearchStep::Wait => Vec::new(),
            SearchStep::Done(result) => {
                let pair = result.ok().map(|choice| choice.pair);
                let addresses = &own.inventory.addresses;
                assert!(pair.is_none_or(|it| it.check().is_ok() && addresses.contains(&it.own)));
                return Ok(pair.is_some());
            }
        };
        if requests.iter().any(|request| responder.handle(request, peer).is_err()) {
            return Ok(false);
        }
        for answer in responder.answers(peer) {
            let answers = tampered(input, answer)?;
            if answers.iter().any(|answer| search.handle(answer, now, &mut paths, own).is_err()) {
                return Ok(false);
            }
        }
    }
    Ok(false)
}

/// No text in a file of sysfs causes a panic.
pub fn sysfs(input: &mut Input<'_>) -> Result<bool> {
    let mut text = |good: &str| Ok(String::from_utf8_lossy(&damaged(input, good)?).into_owned());
    let (online, cpus, distances) = (text("0-1\n")?, text("0-3,8\n")?, text("10 21\n")?);
    let read = |file: String| match &*file {
        "online" => online.clone(),
        "node0/cpulist" => cpus.clone(),
        "node0/distance" => distances.clone(),
        _ => String::new(),
    };
    let distance = Topology::parse(read, |cpu| cpu == 8).distance_to(&text("1\n")?);
    let class = default_traffic_class(&text("Global tclass=96\n")?);
    let rate_gbps = parse_rate_gbps(&text("2.5 Gb/sec (1X SDR)\n")?);
    assert!(rate_gbps.is_finite() && rate_gbps >= 0.0);
    Ok(distance == 21 && (class == 96 || rate_gbps == 2.5))
}
