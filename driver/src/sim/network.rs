//! The caller's handle on a simulated network.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::backend::SimBackend;
use super::counters::Counters;
use super::events::nanos;
use super::fault::{self, Fault, When};
use super::host::SimHost;
use super::process;
use super::settings::Settings;
use super::world::World;
use crate::endpoint::Endpoint;
use crate::transport::AnyBackend;
use crate::types::{Address, Config};

/// A simulated network. Clones are handles on the same network.
///
/// Outside [`Network::run`], an endpoint that polls or waits moves the clock on by itself. There, a
/// wait with no deadline panics if nothing could ever end it.
#[derive(Clone)]
pub struct Network {
    /// Locked, since endpoints may move between threads. No process yields with the lock held.
    world: Arc<Mutex<World>>,
}

impl Network {
    /// A network without endpoints, all of whose choices follow from `seed`.
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self::of(World::new(seed, settings))
    }

    pub(super) fn of(world: World) -> Self {
        Self { world: Arc::new(Mutex::new(world)) }
    }

    /// Endpoints must still close after a panic, so poison is ignored.
    pub(super) fn lock(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The seed that replays this network.
    pub fn seed(&self) -> u64 {
        self.lock().seed
    }

    /// A new endpoint, alone on its host. From `config` it takes only the incarnation, the
    /// greeting and the timeouts for connecting, hosts and closing.
    pub fn endpoint(&self, config: &Config) -> Endpoint {
        self.open(None, config)
    }

    /// A new endpoint whose [`Address::host`] is `host`.
    pub fn endpoint_on(&self, host: u32, config: &Config) -> Endpoint {
        self.open(Some(host), config)
    }

    fn open(&self, host: Option<u32>, config: &Config) -> Endpoint {
        let node = self.lock().add_node(host, config);
        let backend = AnyBackend::Other(Box::new(SimBackend::new(self.clone(), node)));
        let host = Box::new(SimHost::new(self.clone(), node));
        // A seed must replay a run exactly, keys included.
        let key_seed = blake3::hash(bytemuck::bytes_of(&[self.seed(), node as u64])).into();
        Endpoint::assemble(config, host, vec![backend], key_seed)
    }

    /// The number of the endpoint at `address`, if it belongs to this network. Endpoints are
    /// counted from 0 in the order in which they were made.
    pub fn number(&self, address: &Address) -> Option<usize> {
        self.lock().node_at(address)
    }

    /// Lets virtual time pass, with no call on any of the caller's endpoints.
    pub fn sleep(&self, time: Duration) {
        process::sleep(self, nanos(time));
    }

    /// The virtual time since the network was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.lock().events.now)
    }

    /// Makes a fault strike, now or later. A process may call this too.
    pub fn inject(&self, when: When, fault: Fault) {
        fault::inject(&mut self.lock(), when, fault);
    }

    /// Whether the endpoint with this number has been killed or dropped.
    pub fn is_gone(&self, endpoint: usize) -> bool {
        self.lock().nodes.get(endpoint).is_some_and(|node| node.died_at.is_some())
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        self.lock().counters
    }

    /// Resets [`Counters::depth`] to 0. Call it while no frame is under way.
    pub fn reset_depth(&self) {
        let mut world = self.lock();
        world.counters.depth = 0;
        world.nodes.iter_mut().for_each(|node| node.depth = 0);
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Network(seed {}, at {:?})", self.seed(), self.elapsed())
    }
}
