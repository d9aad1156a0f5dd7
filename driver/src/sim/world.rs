//! All state of one simulated network, and the step that moves it on.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use rustc_hash::FxHashMap;

use super::agenda::{Agenda, Due, Nanos, Ticket, nanos};
use super::audit::Counters;
use super::card;
use super::fault::{self, Triggers};
use super::process::Processes;
use super::queue_pair::QueuePair;
use super::settings::Settings;
use super::wire::{self, Cuts};
use crate::memory::{Access, KeyId, Span};
use crate::queue::completion_queue::Entry;
use crate::types::{Address, Config};

/// The lock is there because endpoints may move between threads. Nobody yields while holding it.
#[derive(Clone)]
pub(super) struct Shared(Arc<Mutex<World>>);

impl Shared {
    pub fn new(world: World) -> Self {
        Self(Arc::new(Mutex::new(world)))
    }

    /// Endpoints must still close after a panic, so poison is ignored.
    pub fn lock(&self) -> MutexGuard<'_, World> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What waits for an endpoint's host.
pub(super) enum Mail {
    /// A peer asks for the link whose near end is this queue pair.
    Hello(usize),
    /// The peer has accepted this queue pair's link.
    Welcome(usize),
    Entry(Entry),
}

/// The network's side of one endpoint.
pub(super) struct Node {
    pub address: Address,
    pub greeting: u64,
    pub connect_timeout: Nanos,
    pub host_timeout: Nanos,
    pub listening: bool,
    pub died_at: Option<Nanos>,
    pub stalled_until: Nanos,
    pub queue_pairs: Vec<usize>,
    pub mail: VecDeque<Mail>,
    /// Queue pairs with something to poll, in turn.
    pub ready: VecDeque<usize>,
    pub exposed: FxHashMap<KeyId, (Span, Access)>,
    pub failing_registrations: u64,
    pub alarm: Option<Ticket>,
    /// The process that is waiting on it.
    pub waiter: Option<usize>,
    pub frames: u64,
    /// The longest chain of frames that has reached it.
    pub depth: u32,
}

impl Node {
    pub fn has_work(&self) -> bool {
        !self.mail.is_empty() || !self.ready.is_empty()
    }
}

pub(super) struct World {
    pub seed: u64,
    pub settings: Settings,
    pub random: fastrand::Rng,
    /// The instant that stands for time 0.
    pub epoch: Instant,
    pub agenda: Agenda,
    pub nodes: Vec<Node>,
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
            epoch: Instant::now(),
            agenda: Agenda::default(),
            nodes: Vec::new(),
            queue_pairs: Vec::new(),
            cuts: Cuts::default(),
            triggers: Triggers::default(),
            processes: Processes::default(),
            counters: Counters::default(),
        }
    }

    pub fn add_node(&mut self, host: Option<u32>, config: &Config) -> usize {
        let number = self.nodes.len();
        let address = Address {
            id: bytemuck::cast([self.random.u64(..), number as u64]),
            incarnation: config.incarnation,
            host: host.map_or(1 << 32 | number as u64, u64::from),
            port: 0,
            ips: Arc::default(),
        };
        self.nodes.push(Node {
            address,
            greeting: config.greeting,
            connect_timeout: nanos(config.connect_timeout),
            host_timeout: nanos(config.host_timeout),
            listening: true,
            died_at: None,
            stalled_until: 0,
            queue_pairs: Vec::new(),
            mail: VecDeque::new(),
            ready: VecDeque::new(),
            exposed: FxHashMap::default(),
            failing_registrations: 0,
            alarm: None,
            waiter: None,
            frames: 0,
            depth: 0,
        });
        number
    }

    pub fn node_at(&self, address: &Address) -> Option<usize> {
        let [_, number]: [u64; 2] = bytemuck::cast(address.id);
        let number = usize::try_from(number).ok()?;
        (self.nodes.get(number)?.address.id == address.id).then_some(number)
    }

    /// A time to cross the network. Every order of magnitude in the range is likely.
    pub fn delay(&mut self) -> Nanos {
        let (min, max) = (nanos(self.settings.min_delay), nanos(self.settings.max_delay));
        let spread = (max - min) >> self.random.u32(..8);
        min + self.random.u64(..=spread)
    }

    pub fn after_delay(&mut self, due: Due) {
        let delay = self.delay();
        self.agenda.after(delay, due);
    }

    pub fn stays_in_flight(&mut self) -> bool {
        self.random.u8(..100) < self.settings.in_flight_percent
    }

    pub fn mail(&mut self, node: usize, mail: Mail) {
        self.nodes[node].mail.push_back(mail);
        self.rouse(node);
    }

    /// Has the queue pair's owner poll it, if there is a reason.
    pub fn list(&mut self, id: usize) {
        let queue_pair = &mut self.queue_pairs[id];
        if queue_pair.wants_polling() && !std::mem::replace(&mut queue_pair.listed, true) {
            let node = queue_pair.node;
            self.nodes[node].ready.push_back(id);
            self.rouse(node);
        }
    }

    /// Waking takes a while, so that a process often finds several things at once.
    pub fn rouse(&mut self, node: usize) {
        if let Some(process) = self.nodes[node].waiter.take() {
            let at = self.agenda.now + self.delay() / 4;
            self.processes.wake_by(process, at, &mut self.agenda);
        }
    }

    /// Does the next thing that is due, unless there is none up to `limit`.
    pub fn step(&mut self, limit: Nanos) -> bool {
        let Some(due) = self.agenda.next(limit) else { return false };
        self.counters.count_step(self.agenda.now, &due);
        match due {
            Due::Arrival(from) => wire::arrive(self, from),
            Due::Piece(id, work) => card::land(self, id, work),
            Due::Silence(id) => wire::time_out(self, id),
            Due::Concealment(node, key) => {
                self.nodes[node].exposed.remove(&key);
                self.mail(node, Mail::Entry(Entry::Concealed(key)));
            }
            Due::Alarm(node) => self.mail(node, Mail::Entry(Entry::Alarm)),
            Due::Wake(process) => self.processes.make_ready(process),
            Due::Fault(fault) => fault::apply(self, *fault),
        }
        fault::fire(self, fault::Meter::Steps);
        true
    }
}
