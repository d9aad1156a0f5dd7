//! Cards that do no I/O, for tests and fuzzers. They panic if a state machine misuses a slot.

use std::time::Duration;

use super::cards::{Cards, Role};
use super::message::{Fault, SLOTS};
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::credit_limit::CreditLimit;
use crate::transport::verbs::pairing::{Inventory, Pair};
use crate::transport::verbs::qp_info::QpInfo;
use crate::types::Result;

#[derive(Default)]
pub(super) struct FakeCards {
    pub inventory: Inventory,
    /// What the next calls of `open` fail with.
    pub faults: Vec<Fault>,
    pub opened: usize,
    resting: [Option<PortAddress>; SLOTS],
    running: Vec<(u8, Pair)>,
    finished: Vec<(u8, Result<QpInfo, Fault>)>,
}

pub(super) fn info(address: PortAddress) -> QpInfo {
    QpInfo {
        address,
        to: None,
        atomics: true,
        read_depth: 16,
        queue_pair: 77,
        first_packet: 1,
        mtu_bytes: 1024,
        max_transfer_bytes: 1 << 30,
        credit_limit: CreditLimit::LEAST,
    }
}

impl FakeCards {
    pub fn new(addresses: &[PortAddress]) -> Self {
        Self { inventory: Inventory { addresses: addresses.into(), lost: None }, ..Self::default() }
    }

    /// Ends the running roles for which there is an `outcome`.
    pub fn finish(&mut self, mut outcome: impl FnMut(Pair) -> Option<Result<(), Fault>>) {
        self.running.retain(|&(slot, pair)| {
            let Some(outcome) = outcome(pair) else { return true };
            self.finished.push((slot, outcome.map(|()| info(pair.own))));
            false
        });
    }

    fn assert_unused(&self, slot: u8) {
        assert!(self.running.iter().all(|it| it.0 != slot), "slot {slot} is running");
        assert!(self.finished.iter().all(|it| it.0 != slot), "slot {slot} has a result");
    }
}

impl Cards for FakeCards {
    fn inventory(&mut self) -> Result<Inventory> {
        Ok(self.inventory.clone())
    }

    fn open(&mut self, slot: u8, at: PortAddress) -> Result<QpInfo, Fault> {
        self.close(slot);
        self.faults.pop().map_or(Ok(()), Err)?;
        self.opened += 1;
        Ok(info(*self.resting[usize::from(slot)].insert(at)))
    }

    fn start(&mut self, slot: u8, _: Role, peer: QpInfo, _: Duration) -> Result<(), Fault> {
        let own = self.resting[usize::from(slot)].take().expect("the slot is open");
        self.running.push((slot, Pair { own, peer: peer.address }));
        Ok(())
    }

    fn finished(&mut self) -> Vec<(u8, Result<QpInfo, Fault>)> {
        std::mem::take(&mut self.finished)
    }

    fn close(&mut self, slot: u8) {
        self.assert_unused(slot);
        self.resting[usize::from(slot)] = None;
    }
}
