//! What the probes of one connection ask of this host's cards.

use std::any::Any;
use std::time::Duration;

use super::message::{Fault, MAX_ADDRESSES, SLOTS};
use super::queue_pair::ProbeQp;
use super::threads::{Steps, Threads};
use crate::os::poller::Watcher;
use crate::queue::queue_pair::Backend;
use crate::transport::AnyBackend;
use crate::transport::verbs::address::PortAddress;
use crate::transport::verbs::backend::Verbs;
use crate::transport::verbs::pairing::{Inventory, LostPort};
use crate::transport::verbs::path::Path;
use crate::transport::verbs::qp_info::QpInfo;
use crate::transport::verbs::ranking::Ranked;
use crate::types::{Error, Result, Transport};

#[derive(Clone, Copy)]
pub(super) enum Role {
    Send,
    Receive,
}

/// All the I/O of a search or a responder, so that tests and fuzzers can run them without a card.
pub(super) trait Cards {
    /// Fails if no port can take a link.
    fn inventory(&mut self) -> Result<Inventory>;

    /// Makes a queue pair at one of this endpoint's addresses, in place of any in that slot.
    fn open(&mut self, slot: u8, at: PortAddress) -> Result<QpInfo, Fault>;

    /// Connects an open slot's queue pair and plays its role, in the background. After
    /// [`Fault::Busy`] the slot is still open.
    fn start(
        &mut self,
        slot: u8,
        role: Role,
        peer: QpInfo,
        patience: Duration,
    ) -> Result<(), Fault>;

    /// The slots whose role has ended since the last call.
    fn finished(&mut self) -> Vec<(u8, Result<QpInfo, Fault>)>;

    fn close(&mut self, slot: u8);
}

/// The queue pairs of one connection's probes.
pub(super) struct Slots {
    steps: Steps<(u8, Result<ProbeQp, Fault>)>,
    /// Those that no thread holds.
    resting: [Option<ProbeQp>; SLOTS],
}

impl Slots {
    /// When a role ends, `key` becomes ready in the watcher.
    pub fn new(watcher: &Watcher, key: u32) -> Result<Self> {
        Ok(Self { steps: Steps::new(watcher, key)?, resting: Default::default() })
    }

    pub fn on<'a>(
        &'a mut self,
        threads: &'a mut Threads,
        backends: &'a mut [AnyBackend],
    ) -> impl Cards {
        RealCards { slots: self, threads, backends }
    }
}

struct RealCards<'a> {
    slots: &'a mut Slots,
    threads: &'a mut Threads,
    backends: &'a mut [AnyBackend],
}

impl Cards for RealCards<'_> {
    /// The addresses are each port's best, then each one's second best, and so on.
    fn inventory(&mut self) -> Result<Inventory> {
        let (mut all, mut lost, mut first_error) = (Vec::new(), Vec::new(), None);
        for (_, verbs) in ports(self.backends) {
            let rate_gbps = verbs.port.best_address().rate_gbps;
            lost.extend(verbs.port.lost_sibling.clone());
            match verbs.usable_port() {
                Ok(port) => all.extend(port.addresses().enumerate()),
                Err(error) => {
                    lost.push(LostPort { rate_gbps, why: error.to_string() });
                    first_error.get_or_insert(error);
                }
            }
        }
        if all.is_empty() {
            return Err(
                first_error.unwrap_or(Error::unavailable(Transport::Verbs, "no port is open"))
            );
        }
        all.sort_by_key(|&(place, _)| place);
        let addresses = all.into_iter().map(|(_, address)| address).take(MAX_ADDRESSES).collect();
        Ok(Inventory { addresses, lost: lost.into_iter().max_by_key(|port| port.rate_gbps) })
    }

    fn open(&mut self, slot: u8, at: PortAddress) -> Result<QpInfo, Fault> {
        self.close(slot);
        if self.threads.are_all_busy() {
            return Err(Fault::Busy);
        }
        let probe = ProbeQp::new(owner_of(&at, self.backends)?.1.usable_port()?, at)?;
        Ok(self.slots.resting[usize::from(slot)].insert(probe).info)
    }

    fn start(
        &mut self,
        slot: u8,
        role: Role,
        peer: QpInfo,
        patience: Duration,
    ) -> Result<(), Fault> {
        if self.threads.are_all_busy() {
            return Err(Fault::Busy);
        }
        let probe = self.slots.resting[usize::from(slot)].take().expect("the slot is open");
        let (_, verbs) = owner_of(&probe.info.address, self.backends)?;
        let path = Path::new(&verbs.port, &verbs.config, probe.info, peer)?;
        Ok(self.slots.steps.start(self.threads, move |cancellation| {
            let played = match role {
                Role::Send => probe.send(&path, patience, cancellation),
                Role::Receive => probe.receive(&path, patience, cancellation),
            };
            (slot, played.map(|()| probe))
        })?)
    }

    fn finished(&mut self) -> Vec<(u8, Result<QpInfo, Fault>)> {
        let Slots { steps, resting } = &mut *self.slots;
        // A receiver's card can acknowledge the packet only while its queue pair lives.
        let keep = |(slot, outcome): (u8, Result<ProbeQp, Fault>)| {
            (slot, outcome.map(|probe| resting[usize::from(slot)].insert(probe).info))
        };
        steps.finished().into_iter().map(keep).collect()
    }

    fn close(&mut self, slot: u8) {
        self.slots.resting[usize::from(slot)] = None;
    }
}

/// The verbs back ends with their indexes, best port first.
fn ports(backends: &mut [AnyBackend]) -> impl Iterator<Item = (usize, &mut Verbs)> {
    backends.iter_mut().enumerate().filter_map(|(index, backend)| {
        let backend: &mut dyn Backend = &mut **backend;
        Some((index, (backend as &mut dyn Any).downcast_mut()?))
    })
}

pub(super) fn owner_of<'a>(
    address: &PortAddress,
    backends: &'a mut [AnyBackend],
) -> Result<(usize, &'a mut Verbs)> {
    let missing = || Error::unavailable(Transport::Verbs, format!("no port has {address}"));
    ports(backends).nth(address.port_rank.into()).ok_or_else(missing)
}
