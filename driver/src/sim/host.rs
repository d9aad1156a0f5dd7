//! The host of a simulated endpoint: its clock, its sleep, and the set-up of its links.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::events::{Event, Nanos, nanos};
use super::network::Network;
use super::queue_pair::{Phase, QueuePair};
use super::wire::{self, Packet};
use super::world::{HostEvent, World};
use super::{fault, process};
use crate::link::host::{Farewell, Host, LinkTable, Sleep, Waker};
use crate::link::peer::State;
use crate::queue::completion_queue::Entry;
use crate::queue::queue_pair::{QueuePairId, Route};
use crate::types::{Address, Cause, Peer};

pub(super) struct SimHost {
    network: Network,
    node: usize,
    address: Address,
    epoch: Instant,
    links: Links,
}

/// The queue pairs of the peers that are dialing or up.
#[derive(Default)]
struct Links {
    own: FxHashMap<Peer, usize>,
    /// Requests that crossed a dial of this endpoint and lost. They are refused once that dial ends.
    crossed: FxHashMap<Peer, usize>,
    /// Requests that wait until their peer's previous link has ended.
    deferred: Vec<(Peer, usize)>,
}

impl SimHost {
    pub fn new(network: Network, node: usize) -> Self {
        let world = network.lock();
        let (address, epoch) = (world.addresses[node].clone(), world.epoch);
        drop(world);
        Self { network, node, address, epoch, links: Links::default() }
    }

    fn nanos_at(&self, time: Instant) -> Nanos {
        nanos(time.saturating_duration_since(self.epoch))
    }
}

impl Links {
    /// Answers a request for a link. Returns the peer if the link is now up.
    fn accept(&mut self, world: &mut World, id: usize, table: &mut LinkTable) -> Option<Peer> {
        let (node, connector) = world.ends(id);
        if world.queue_pairs[id].phase != Phase::Unclaimed {
            return None;
        }
        if !world.nodes[node].listening {
            wire::close(world, id, Cause::Vanished);
            return None;
        }
        if table.peers.is_barred(&world.addresses[connector].id) {
            wire::close(world, id, Cause::Unreachable);
            return None;
        }
        let peer = table.peers.add(&world.addresses[connector]);
        let dial = self.own.get(&peer).copied();
        let dialing = dial.is_some_and(|dial| world.queue_pairs[dial].is_alive());
        match table.peers.get(peer)?.state {
            State::Idle => {}
            // When two requests cross, the request of the older endpoint wins.
            State::Dialing if dialing && node < connector => {
                self.refuse_crossed(world, peer, Cause::Unreachable);
                self.crossed.insert(peer, id);
                return None;
            }
            State::Dialing if dialing => wire::close(world, dial?, Cause::Unreachable),
            State::Up(_) | State::Ending(..) => {
                self.deferred.push((peer, id));
                return None;
            }
            _ => {
                wire::close(world, id, Cause::Unreachable);
                return None;
            }
        }
        self.own.insert(peer, id);
        world.queue_pairs[id].peer = Some(peer);
        world.counters.links += 1;
        wire::transmit(world, id, Packet::Welcome);
        Some(peer)
    }

    /// Retries the deferred requests whose peer's previous link has ended.
    fn retry_deferred(&mut self, world: &mut World, node: usize, table: &LinkTable) {
        let is_due = |&mut (peer, _): &mut (Peer, usize)| {
            let state = table.peers.get(peer).map(|entry| &entry.state);
            !matches!(state, Some(State::Up(_) | State::Ending(..)))
        };
        for (_, id) in self.deferred.extract_if(.., is_due) {
            world.notify(node, HostEvent::Hello(id));
        }
    }

    /// Handles the answer to this endpoint's request. Returns the peer if the link is now up.
    fn confirm(&mut self, world: &mut World, id: usize) -> Option<Peer> {
        let near = &world.queue_pairs[id];
        let peer = near.peer.filter(|_| near.phase == Phase::Dialing)?;
        self.refuse_crossed(world, peer, Cause::Unreachable);
        Some(peer)
    }

    fn refuse_crossed(&mut self, world: &mut World, peer: Peer, cause: Cause) {
        if let Some(crossed) = self.crossed.remove(&peer) {
            wire::close(world, crossed, cause);
        }
    }
}

impl Host for SimHost {
    fn address(&self) -> &Address {
        &self.address
    }

    fn now(&self) -> Instant {
        self.epoch + Duration::from_nanos(self.network.lock().events.now)
    }

    fn is_virtual(&self) -> bool {
        true
    }

    fn dial(&mut self, peer: Peer, table: &mut LinkTable) {
        let world = &mut *self.network.lock();
        let target = table.peers.get(peer).and_then(|entry| world.node_at(&entry.address));
        let killed = world.nodes[self.node].died_at.is_some();
        let (Some(target), false) = (target, killed) else {
            let cause = if killed { Cause::LocalFault } else { Cause::Vanished };
            return table.cq.push_back(Entry::Broken(peer, wire::failure(cause)));
        };
        let id = world.queue_pairs.len();
        let mut near = QueuePair::new(self.node, id + 1, &world.settings);
        (near.peer, near.phase) = (Some(peer), Phase::Dialing);
        world.queue_pairs.extend([near, QueuePair::new(target, id, &world.settings)]);
        world.nodes[self.node].queue_pairs.push(id);
        self.links.own.insert(peer, id);
        world.note_activity();
        wire::transmit(world, id, Packet::Hello);
        wire::update_host_timer(world, id);
    }

    fn is_busy(&self) -> bool {
        false
    }

    fn poll(&mut self, sleep: Sleep, table: &mut LinkTable) {
        self.links.retry_deferred(&mut self.network.lock(), self.node, table);
        match sleep {
            Sleep::No => process::take_turn(&self.network, self.node, !table.cq.is_empty()),
            Sleep::Until(time) => {
                process::wait(&self.network, self.node, Some(self.nanos_at(time)))
            }
            Sleep::Indefinitely => process::wait(&self.network, self.node, None),
        }
        let mut world = self.network.lock();
        while let Some(host_event) = world.nodes[self.node].host_events.pop_front() {
            let (id, peer) = match host_event {
                HostEvent::Hello(id) => (id, self.links.accept(&mut world, id, table)),
                HostEvent::Welcome(id) => (id, self.links.confirm(&mut world, id)),
                HostEvent::Entry(report) => {
                    table.cq.push_back(report);
                    continue;
                }
            };
            let Some(peer) = peer else { continue };
            world.queue_pairs[id].phase = Phase::Up;
            wire::update_host_timer(&mut world, id);
            world.mark_ready(id);
            let greeting = world.nodes[world.ends(id).1].greeting;
            // The back end takes the lock to describe the link.
            drop(world);
            table.link_up(peer, Route { backend: 0, qp: id as QueuePairId }, greeting);
            world = self.network.lock();
        }
    }

    fn hang_up(&mut self, peer: Peer, farewell: Farewell, _: &mut LinkTable) {
        let world = &mut *self.network.lock();
        let cause = match farewell {
            Farewell::Departing => Cause::Departed,
            Farewell::CutOff => Cause::Unreachable,
        };
        self.links.refuse_crossed(world, peer, cause);
        match self.links.own.remove(&peer) {
            Some(id) if world.queue_pairs[id].phase == Phase::Up => {
                wire::transmit(world, id, Packet::Goodbye(cause));
            }
            Some(id) => wire::close(world, id, cause),
            None => {}
        }
    }

    fn stop_listening(&mut self) {
        let world = &mut *self.network.lock();
        world.nodes[self.node].listening = false;
        for (_, id) in self.links.deferred.drain(..) {
            world.notify(self.node, HostEvent::Hello(id));
        }
    }

    fn set_alarm(&mut self, at: Option<Instant>) {
        let at = at.map(|at| self.nanos_at(at));
        let World { events, nodes, .. } = &mut *self.network.lock();
        let node = &mut nodes[self.node];
        events.cancel(node.alarm.take());
        node.host_events.retain(|host_event| !matches!(host_event, HostEvent::Entry(Entry::Alarm)));
        node.alarm = at.map(|at| events.at(at, Event::Alarm(self.node)));
    }

    fn waker(&self) -> Waker {
        let (network, node) = (self.network.clone(), self.node);
        Waker(Arc::new(move || network.lock().notify(node, HostEvent::Entry(Entry::Woken))))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

impl Drop for SimHost {
    fn drop(&mut self) {
        self.set_alarm(None);
        let world = &mut *self.network.lock();
        fault::kill(world, self.node);
        let node = &mut world.nodes[self.node];
        (node.host_events, node.ready, node.exposed) = Default::default();
    }
}
