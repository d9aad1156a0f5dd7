//! All state of one simulated network, and the step that moves it on.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::card;
use super::counters::Counters;
use super::events::{Event, EventId, EventQueue, Nanos, nanos};
use super::fault::{self, Fault, Triggers, When};
use super::noise::{Noise, NoiseFilter};
use super::process::Processes;
use super::queue_pair::QueuePair;
use super::settings::Settings;
use super::wire::{self, Cuts};
use crate::memory::{Access, KeyId, Span};
use crate::queue::completion_queue::Entry;
use crate::types::{Address, Config};

/// An event that waits for an endpoint to poll its host.
pub(super) enum HostEvent {
    /// A peer asks for the link whose near end is this queue pair.
    Hello(usize),
    /// The peer has accepted this queue pair's link.
    Welcome(usize),
    Entry(Entry),
}

/// The network's side of one endpoint.
#[derive(Default)]
pub(super) struct Node {
    pub greeting: u64,
    pub connect_timeout: Nanos,
    pub host_timeout: Nanos,
    pub listening: bool,
    pub died_at: Option<Nanos>,
    pub stalled_until: Nanos,
    pub queue_pairs: Vec<usize>,
    pub host_events: VecDeque<HostEvent>,
    /// The queue pairs that have something to poll.
    pub ready: VecDeque<usize>,
    /// What the card serves, and for lent memory the only queue pair on which it does.
    pub exposed: FxHashMap<KeyId, (Span, Access, Option<usize>)>,
    pub failing_registrations: u64,
    pub alarm: Option<EventId>,
    /// The process that waits on this endpoint.
    pub waiter: Option<usize>,
    pub frames: u64,
    /// The longest chain of frames that has reached this endpoint.
    pub depth: u32,
}

impl Node {
    pub fn has_work(&self) -> bool {
        !self.host_events.is_empty() || !self.ready.is_empty()
    }
}

pub(super) struct World {
    pub seed: u64,
    pub settings: Settings,
    random: fastrand::Rng,
    pub noise: NoiseFilter,
    /// The faults of a scenario, which the first run injects.
    pub planned_faults: Vec<(When, Fault)>,
    /// When a trial run of the shrinker is halted, by the real clock.
    pub deadline: Option<Instant>,
    /// The instant that stands for time 0.
    pub epoch: Instant,
    pub events: EventQueue,
    pub nodes: Vec<Node>,
    /// The address of each node.
    pub addresses: Vec<Address>,
    pub queue_pairs: Vec<QueuePair>,
    pub cuts: Cuts,
    pub triggers: Triggers,
    pub processes: Processes,
    pub counters: Counters,
}

impl World {
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self {
            seed,
            settings: settings.within_bounds(),
            random: fastrand::Rng::with_seed(seed),
            noise: NoiseFilter::default(),
            planned_faults: Vec::new(),
            deadline: None,
            epoch: Instant::now(),
            events: EventQueue::default(),
            nodes: Vec::new(),
            addresses: Vec::new(),
            queue_pairs: Vec::new(),
            cuts: Cuts::default(),
            triggers: Triggers::default(),
            processes: Processes::default(),
            counters: Counters::default(),
        }
    }

    pub fn add_node(&mut self, host: Option<u32>, config: &Config) -> usize {
        let number = self.nodes.len();
        self.addresses.push(Address {
            id: bytemuck::cast([self.random.u64(..), number as u64]),
            incarnation: config.incarnation,
            host: host.map_or(1 << 32 | number as u64, u64::from),
            port: 0,
            ips: Arc::default(),
        });
        self.nodes.push(Node {
            greeting: config.greeting,
            connect_timeout: nanos(config.connect_timeout),
            host_timeout: nanos(config.host_timeout),
            listening: true,
            ..Node::default()
        });
        number
    }

    pub fn node_at(&self, address: &Address) -> Option<usize> {
        let [_, number]: [u64; 2] = bytemuck::cast(address.id);
        let number = usize::try_from(number).ok()?;
        (self.addresses.get(number)?.id == address.id).then_some(number)
    }

    /// Draws a time to cross the network, divided by `divisor`. Every order of magnitude in the
    /// range is likely.
    fn delay(&mut self, site: Noise, divisor: u64) -> Nanos {
        let (min, max) = (nanos(self.settings.min_delay), nanos(self.settings.max_delay));
        let spread = (max - min) >> self.random.u32(..8);
        let (least, drawn) = (min / divisor, (min + self.random.u64(..=spread)) / divisor);
        least + self.noise.amount(site, drawn - least)
    }

    pub fn start_delay(&mut self) -> Nanos {
        self.delay(Noise::LateStart(Duration::ZERO), 1)
    }

    /// The endpoints at the near and the far end of a queue pair.
    pub fn ends(&self, id: usize) -> (usize, usize) {
        let near = &self.queue_pairs[id];
        (near.node, self.queue_pairs[near.remote].node)
    }

    /// Schedules the work of a card or a link after a random delay.
    pub fn after_delay(&mut self, event: Event) {
        let (from, to) = match event {
            Event::Arrival(id) | Event::Piece(id, _) => self.ends(id),
            Event::Revocation(node, _) => (node, node),
            _ => unreachable!("timers have no random delay"),
        };
        let delay = self.delay(Noise::Delay(from, to, Duration::ZERO), 1);
        self.events.after(delay, event);
    }

    pub fn stays_in_flight(&mut self, node: usize) -> bool {
        let drawn = self.random.u8(..100) < self.settings.in_flight_percent;
        self.noise.amount(Noise::InFlight(node), drawn.into()) > 0
    }

    /// Draws how many of a dying queue pair's packets in transit still arrive.
    pub fn surviving_packets(&mut self, id: usize) -> usize {
        let ((from, to), all) = (self.ends(id), self.queue_pairs[id].in_transit.len());
        let drawn = all - self.random.usize(..=all);
        all.saturating_sub(self.noise.amount(Noise::Loss(from, to, 0), drawn as u64) as usize)
    }

    /// Draws into how many pieces a transfer is split.
    pub fn pieces(&mut self, node: usize, most: usize) -> usize {
        let drawn = self.random.usize(1..=most) - 1;
        (self.noise.amount(Noise::Split(node, 0), drawn as u64) as usize).saturating_add(1)
    }

    pub fn lands_backwards(&mut self, node: usize) -> bool {
        let drawn = self.random.bool();
        self.noise.amount(Noise::Backwards(node), drawn.into()) > 0
    }

    /// Notes that the caller has something to do, so that its next empty polls are short.
    pub fn note_activity(&mut self) {
        *self.processes.active_at() = self.events.now;
    }

    pub fn notify(&mut self, node: usize, host_event: HostEvent) {
        self.nodes[node].host_events.push_back(host_event);
        self.wake_waiter(node);
    }

    /// Adds a queue pair to its endpoint's ready list, if it has something to poll.
    pub fn mark_ready(&mut self, id: usize) {
        let queue_pair = &mut self.queue_pairs[id];
        if queue_pair.wants_polling() && !std::mem::replace(&mut queue_pair.is_ready, true) {
            let node = queue_pair.node;
            self.nodes[node].ready.push_back(id);
            self.wake_waiter(node);
        }
    }

    /// Wakes the process that waits on an endpoint. That takes a while, so the process often finds
    /// several events at once.
    pub fn wake_waiter(&mut self, node: usize) {
        if let Some(process) = self.nodes[node].waiter.take() {
            let at = self.events.now + self.delay(Noise::LateWakeup(node, Duration::ZERO), 4);
            self.processes.wake_by(process, at, &mut self.events);
        }
    }

    /// Runs the next event. Returns `false` if none is due by `limit`.
    pub fn step(&mut self, limit: Nanos) -> bool {
        let Some(event) = self.events.next(limit) else { return false };
        self.counters.count_step(self.events.now, &event);
        match event {
            Event::Arrival(from) => wire::arrive(self, from),
            Event::Piece(id, work) => card::land(self, id, work),
            Event::HostTimeout(id) => wire::time_out(self, id),
            Event::Revocation(node, key) => {
                self.nodes[node].exposed.remove(&key);
                self.notify(node, HostEvent::Entry(Entry::Concealed(key)));
            }
            Event::Alarm(node) => self.notify(node, HostEvent::Entry(Entry::Alarm)),
            Event::Wake(process) => self.processes.make_ready(process),
            Event::Fault(fault) => fault::apply(self, *fault),
        }
        fault::fire(self, fault::Counter::Steps);
        true
    }
}
