//! The simulated transport, as one endpoint sees it.

use std::any::Any;
use std::sync::Arc;

use super::card;
use super::events::Event;
use super::fault::{self, Counter};
use super::network::Network;
use super::queue_pair::{Need, Phase, QueuePair, WorkCompletion};
use super::wire::{self, Body, FrameData};
use super::world::{Node, World};
use crate::memory::{Access, KeyId, Span};
use crate::os::poller::Readiness;
use crate::queue::completion_queue::{CompletionQueue, Entry};
use crate::queue::queue_pair::{
    Arrival, Backend, Ending, Frame, Neighbour, Placement, Plan, QueuePairId, Started, Terms, Work,
};
use crate::types::{
    Cause, Error, ErrorKind, Failure, Lane, LinkInfo, Peer, Posted, Result, Transport,
};

pub(super) struct SimBackend {
    network: Network,
    node: usize,
    inbox: Inbox,
    /// Queue pairs with sends that wait for the next poll.
    doorbells: Vec<usize>,
}

impl SimBackend {
    pub fn new(network: Network, node: usize) -> Self {
        Self { network, node, inbox: Inbox::default(), doorbells: Vec::new() }
    }
}

/// The frame that is being handed up.
#[derive(Default)]
struct Inbox {
    /// The queue pair of the last frame, and the receive slot that holds its payload.
    slot: Option<(usize, Vec<u8>)>,
    /// That frame, until it is consumed.
    front: Option<Arrival>,
}

impl Inbox {
    /// Frees the slot of the last frame and returns its credit, if that frame has been consumed.
    fn free_consumed(&mut self, world: &mut World, cq: &mut CompletionQueue) {
        let consumed = self.slot.take_if(|_| self.front.is_none());
        if let Some((id, _)) = consumed.filter(|&(id, _)| world.queue_pairs[id].is_alive()) {
            world.queue_pairs[id].free_receives += 1;
            world.queue_pairs[id].credits.drain();
            resume_posting(world, id, cq);
        }
    }

    /// Polls a queue pair. If it has a frame, that becomes the front.
    fn poll(&mut self, world: &mut World, id: usize, cq: &mut CompletionQueue) {
        world.note_activity();
        let data = next_frame(world, id, cq);
        resume_posting(world, id, cq);
        world.mark_ready(id);
        let (Some(data), Some(peer)) = (data, world.queue_pairs[id].peer) else { return };
        let FrameData { kind, header, payload, depth, .. } = data;
        let node = &mut world.nodes[world.queue_pairs[id].node];
        node.depth = node.depth.max(depth);
        world.counters.depth = world.counters.depth.max(node.depth);
        let (_, bytes) = self.slot.insert((id, payload));
        self.front =
            Some(Arrival { peer, kind, header, payload: bytes.as_ptr(), len: bytes.len() });
    }
}

/// Posts the credit updates and probes that waited for a slot, and reports new credit.
fn resume_posting(world: &mut World, id: usize, cq: &mut CompletionQueue) {
    while world.queue_pairs[id].has(Need::Slot) {
        let queue_pair = &mut world.queue_pairs[id];
        let update = queue_pair.credits.take_update().map(Body::Update);
        let Some(body) = update.or(queue_pair.needs_probe().then_some(Body::Probe)) else { break };
        let packet = queue_pair.post(body, None);
        wire::ring_doorbell(world, id);
        wire::transmit(world, id, packet);
    }
    let queue_pair = &mut world.queue_pairs[id];
    let drained = queue_pair.is_draining && queue_pair.is_drained();
    if drained || queue_pair.refused.is_some_and(|need| queue_pair.has(need)) {
        queue_pair.refused = None;
        queue_pair.is_draining &= !drained;
        cq.extend(queue_pair.peer.map(Entry::Credit));
    }
}

/// Polls a queue pair up to its next frame.
fn next_frame(world: &mut World, id: usize, cq: &mut CompletionQueue) -> Option<FrameData> {
    let queue_pair = &mut world.queue_pairs[id];
    while let Some(entry) = queue_pair.completions.pop_front() {
        let (checked, data) = match entry {
            // An ending link has dropped its credit updates, so its credits are not checked.
            WorkCompletion::Received(Body::Frame(data)) if queue_pair.phase == Phase::Ending => {
                return Some(data);
            }
            WorkCompletion::Received(Body::Frame(data)) => {
                (queue_pair.credits.on_message(data.returned_credits), Some(data))
            }
            WorkCompletion::Received(Body::Update(credits)) => {
                queue_pair.free_receives += 1;
                (queue_pair.credits.on_update(credits), None)
            }
            _ => {
                queue_pair.complete(&entry, cq);
                continue;
            }
        };
        if let Err(violation) = checked {
            wire::fail(world, id, Failure::new(Cause::Protocol, violation.words()));
            return None;
        }
        if data.is_some() {
            return data;
        }
    }
    if queue_pair.phase == Phase::Ending {
        close(queue_pair, cq);
    }
    None
}

fn close(queue_pair: &mut QueuePair, cq: &mut CompletionQueue) {
    queue_pair.phase = Phase::Closed;
    queue_pair.completions = Default::default();
    cq.extend(queue_pair.peer.map(Entry::Ended));
}

fn registration_fails(node: &mut Node) -> bool {
    let fails = node.failing_registrations > 0;
    node.failing_registrations -= u64::from(fails);
    fails
}

fn no_terms<T>() -> Result<T> {
    Err(Error::invalid("simulated links are made by their network alone"))
}

impl Backend for SimBackend {
    fn transport(&self) -> Transport {
        Transport::Sim
    }

    fn offer(&mut self, _: Peer, _: Option<&Neighbour>) -> Result<(QueuePairId, Terms)> {
        no_terms()
    }

    fn accept(&mut self, _: Peer, _: Option<&Neighbour>, _: Terms) -> Result<(QueuePairId, Terms)> {
        no_terms()
    }

    fn confirm(&mut self, _: QueuePairId, _: Terms) -> Result<()> {
        no_terms()
    }

    fn abandon(&mut self, _: QueuePairId) {}

    fn loopback(&mut self, peer: Peer) -> Option<Result<QueuePairId>> {
        let world = &mut *self.network.lock();
        world.settings.card.then(|| {
            let id = world.queue_pairs.len();
            let mut queue_pair = QueuePair::new(self.node, id, &world.settings);
            (queue_pair.peer, queue_pair.phase) = (Some(peer), Phase::Up);
            world.queue_pairs.push(queue_pair);
            world.nodes[self.node].queue_pairs.push(id);
            if world.nodes[self.node].died_at.is_some() {
                wire::fail(world, id, wire::failure(Cause::LocalFault));
            }
            Ok(id as QueuePairId)
        })
    }

    fn info(&self, _: QueuePairId) -> LinkInfo {
        let settings = &self.network.lock().settings;
        LinkInfo {
            transport: Transport::Sim,
            max_payload_bytes: settings.max_payload_bytes as usize,
            one_sided: settings.card,
            atomics: settings.card,
            shares_memory: false,
            denial_ends_link: settings.card,
            greeting: 0,
            path: "simulated".into(),
            fallback: None,
        }
    }

    fn send(&mut self, link: QueuePairId, frame: &Frame<'_>, _: &mut CompletionQueue) -> Posted {
        let (world, id) = (&mut *self.network.lock(), link as usize);
        let queue_pair = &mut world.queue_pairs[id];
        let need = if frame.lane == Lane::Data { Need::DataCredit } else { Need::ControlCredit };
        let spent = queue_pair.admits(need).then(|| queue_pair.credits.spend(frame.lane));
        let Some(returned_credits) = spent.flatten() else { return Posted::NoCredit };
        let data = FrameData {
            kind: frame.kind,
            header: frame.header,
            payload: frame.parts.concat(),
            returned_credits,
            depth: world.nodes[self.node].depth + 1,
        };
        queue_pair.traffic.frames += 1;
        queue_pair.traffic.bytes += frame.len as u64;
        let first = queue_pair.awaiting_doorbell.is_empty();
        let in_flight = !first || world.stays_in_flight(self.node);
        let queue_pair = &mut world.queue_pairs[id];
        let packet = queue_pair.post(Body::Frame(data), frame.token.filter(|_| in_flight));
        if in_flight {
            queue_pair.awaiting_doorbell.push(packet);
            self.doorbells.extend(first.then_some(id));
        } else {
            wire::transmit(world, id, packet);
        }
        world.note_activity();
        world.counters.bytes += frame.len as u64;
        world.counters.frames += 1;
        world.nodes[self.node].frames += 1;
        fault::fire(world, Counter::Frames);
        fault::fire(world, Counter::FramesFrom(self.node));
        if in_flight { Posted::InFlight } else { Posted::Done }
    }

    fn progress(&mut self, _: &dyn Placement, cq: &mut CompletionQueue) -> Option<QueuePairId> {
        let world = &mut *self.network.lock();
        self.doorbells.drain(..).for_each(|id| wire::ring_doorbell(world, id));
        self.inbox.free_consumed(world, cq);
        while self.inbox.front.is_none() {
            let id = world.nodes[self.node].ready.pop_front()?;
            world.queue_pairs[id].is_ready = false;
            self.inbox.poll(world, id, cq);
        }
        self.inbox.slot.as_ref().map(|&(id, _)| id as QueuePairId)
    }

    fn peek(&self, _: QueuePairId) -> Option<Arrival> {
        self.inbox.front
    }

    fn consume(&mut self, _: QueuePairId, _: usize) {
        self.inbox.front = None;
    }

    fn release(&mut self, link: QueuePairId, cq: &mut CompletionQueue) {
        let (world, id) = (&mut *self.network.lock(), link as usize);
        self.inbox.free_consumed(world, cq);
        let next = world.queue_pairs[id].completions.front();
        if self.inbox.front.is_none()
            && matches!(next, Some(WorkCompletion::Received(Body::Frame(_))))
        {
            self.inbox.poll(world, id, cq);
        }
    }

    fn plan(&mut self, _: QueuePairId, _: &Span, is_blocking: bool) -> Plan {
        if is_blocking && !self.network.lock().settings.card { Plan::Stream } else { Plan::Read }
    }

    fn start(&mut self, link: QueuePairId, work: &Work, _: &mut CompletionQueue) -> Started {
        let (world, id) = (&mut *self.network.lock(), link as usize);
        if !world.settings.card || !work.key.is_on_card() {
            return Started::Indirect;
        }
        if !world.queue_pairs[id].admits(Need::Slot) {
            return Started::Posted(Posted::NoCredit);
        }
        world.note_activity();
        card::start(world, id, work.clone());
        Started::Posted(Posted::InFlight)
    }

    fn register(&mut self, memory: &Span) -> Result<Option<Arc<dyn Any + Send + Sync>>> {
        if registration_fails(&mut self.network.lock().nodes[self.node]) {
            let wanted_bytes = memory.len() as u64;
            return Err(ErrorKind::Memlock { wanted_bytes, limit_bytes: 0 }.into());
        }
        Ok(None)
    }

    fn expose(
        &mut self,
        id: KeyId,
        memory: &Span,
        access: Access,
        only: Option<QueuePairId>,
        _: &mut CompletionQueue,
    ) -> Option<u32> {
        let world = &mut *self.network.lock();
        let node = &mut world.nodes[self.node];
        (world.settings.card && !registration_fails(node)).then(|| {
            node.exposed.insert(id, (memory.clone(), access, only.map(|qp| qp as usize)));
            id.0 as u32
        })
    }

    fn conceal(&mut self, id: KeyId, _: &mut CompletionQueue) -> Posted {
        let world = &mut *self.network.lock();
        if world.nodes[self.node].exposed.contains_key(&id) && world.stays_in_flight(self.node) {
            world.after_delay(Event::Revocation(self.node, id));
            return Posted::InFlight;
        }
        world.nodes[self.node].exposed.remove(&id);
        Posted::Done
    }

    fn end(
        &mut self,
        link: QueuePairId,
        peer: Peer,
        how: Ending,
        failure: &Failure,
        cq: &mut CompletionQueue,
    ) {
        let (world, id) = (&mut *self.network.lock(), link as usize);
        let queue_pair = &mut world.queue_pairs[id];
        if queue_pair.phase == Phase::Closed {
            return;
        }
        queue_pair.flush(peer, failure, cq);
        queue_pair.phase = Phase::Ending;
        if how == Ending::Cut {
            self.inbox.front.take_if(|front| front.peer == peer);
            close(queue_pair, cq);
        }
        wire::update_host_timer(world, id);
        world.mark_ready(id);
    }

    fn drained(&mut self, link: QueuePairId, cq: &mut CompletionQueue) -> bool {
        let (world, id) = (&mut *self.network.lock(), link as usize);
        let drained = world.queue_pairs[id].is_drained();
        if !drained {
            world.queue_pairs[id].is_draining = true;
            wire::ring_doorbell(world, id);
            resume_posting(world, id, cq);
        }
        drained
    }

    fn arm(&mut self, cq: &mut CompletionQueue) -> bool {
        let world = &mut *self.network.lock();
        self.doorbells.drain(..).for_each(|id| wire::ring_doorbell(world, id));
        self.inbox.free_consumed(world, cq);
        self.inbox.front.is_none() && !world.nodes[self.node].has_work()
    }

    fn ready(&mut self, _: u32, _: Readiness, _: &mut CompletionQueue) {}
}
