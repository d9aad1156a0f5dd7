//! Terms, and the steps by which a link comes up.

use std::time::Duration;

use super::pairs;
use super::rig::{End, peer};
use crate::queue::queue_pair::Backend;
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::credit_limit::CreditLimit;
use crate::transport::verbs::qp_info::QpInfo;
use crate::transport::verbs::settings::timeout_code;
use crate::types::{Lane, Posted, VerbsConfig};

fn infiniband(address: &str) -> QpInfo {
    QpInfo {
        address: pairs::infiniband(address),
        to: None,
        atomics: true,
        read_depth: 16,
        queue_pair: 77,
        first_packet: 1234,
        mtu_bytes: 4096,
        max_transfer_bytes: 1 << 30,
        credit_limit: CreditLimit::FULL,
    }
}

#[test]
fn timeouts_are_rounded_up_and_never_infinite() {
    let codes =
        [1, 67_108, 67_109, 500_000].map(|micros| timeout_code(Duration::from_micros(micros)));
    assert_eq!(codes, [1, 14, 15, 17]);
}

#[test]
fn ends_agree_on_the_lesser_and_use_atomics_only_on_the_peers_first_port() {
    let own = infiniband("fe80::1");
    let credit_limit = CreditLimit::after(1000);
    let weak = QpInfo { mtu_bytes: 1024, atomics: false, credit_limit, ..infiniband("fe80::2") };
    assert_eq!(weak.agreed_with(&own), weak);
    assert_eq!(own.agreed_with(&weak), QpInfo { address: own.address, ..weak });
    let second = QpInfo { address: PortAddress { port_rank: 1, ..own.address }, ..own };
    assert!(own.agreed_with(&second).atomics && !second.agreed_with(&own).atomics);
}

#[test]
fn damaged_terms_are_refused() {
    let card = QpInfo { to: Some(pairs::infiniband("fe80::2")), ..infiniband("fe80::1") };
    let read = |terms| QpInfo::from_terms(&terms);
    let (mut longer, mut shorter) = (card.to_terms(), card.to_terms());
    longer.bytes.push(9);
    shorter.bytes.pop();
    assert_eq!(read(card.to_terms()).unwrap(), card);
    let greedy = QpInfo { credit_limit: CreditLimit { data: 9999, reserve: 0 }, ..card };
    for terms in [longer, shorter, greedy.to_terms(), QpInfo { mtu_bytes: 0, ..card }.to_terms()] {
        assert!(read(terms).unwrap_err().to_string().contains("damaged"));
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_acceptor_has_no_credit_until_the_connector_is_ready() {
    let (mut a, mut b) = (End::new(&VerbsConfig::default()), End::new(&VerbsConfig::default()));
    let (here, offer) = a.verbs.offer(peer(), None).unwrap();
    let (there, answer) = b.verbs.accept(peer(), None, offer).unwrap();
    b.poll();
    assert_eq!(b.send(there, Lane::Control, &[], None), Posted::NoCredit);
    a.verbs.confirm(here, answer).unwrap();
    b.poll_until(|b| b.send(there, Lane::Control, &[], None) == Posted::Done);
    a.poll_until(|a| a.received == 1);
    assert_eq!(b.received, 0);
}

#[test]
#[ignore = "needs an RDMA device"]
fn links_that_never_came_up_vanish_without_a_word() {
    let (mut a, mut b) = (End::new(&VerbsConfig::default()), End::new(&VerbsConfig::default()));
    let (here, offer) = a.verbs.offer(peer(), None).unwrap();
    let (there, _) = b.verbs.accept(peer(), None, offer).unwrap();
    for (end, qp) in [(&mut a, here), (&mut b, there)] {
        end.verbs.abandon(qp);
        end.poll_until(|end| end.verbs.qp_set.members.is_empty());
        assert!(end.ended == 0 && end.broken.is_none());
    }
}
