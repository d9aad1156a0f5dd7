//! The caller's handle on a simulated network.

use std::fmt;
use std::time::Duration;

use super::backend::SimBackend;
use super::counters::{self, Counters, Traffic};
use super::events::nanos;
use super::fault::{self, Fault, When};
use super::host::SimHost;
use super::process;
use super::run::{self, Halt, Process, Scope};
use super::settings::Settings;
use super::world::{Shared, World};
use crate::endpoint::Endpoint;
use crate::transport::AnyBackend;
use crate::types::{Address, Config};

/// A simulated network. Clones are handles on the same network.
///
/// Outside [`Network::run`], an endpoint that polls or waits moves the clock on by itself. There, a
/// wait with no deadline panics if nothing could ever end it.
#[derive(Clone)]
pub struct Network {
    world: Shared,
}

impl Network {
    /// A network without endpoints, all of whose choices follow from `seed`.
    pub fn new(seed: u64, settings: Settings) -> Self {
        Self::of(World::new(seed, settings))
    }

    pub(super) fn of(world: World) -> Self {
        Self { world: Shared::new(world) }
    }

    /// The seed that replays this network.
    pub fn seed(&self) -> u64 {
        self.world.lock().seed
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
        let node = self.world.lock().add_node(host, config);
        let backend = AnyBackend::Other(Box::new(SimBackend::new(self.world.clone(), node)));
        let host = Box::new(SimHost::new(self.world.clone(), node));
        // A seed must replay a run exactly, keys included.
        let key_seed = blake3::hash(bytemuck::bytes_of(&[self.seed(), node as u64])).into();
        Endpoint::assemble(config, host, vec![backend], key_seed)
    }

    /// The number of the endpoint at `address`, if it belongs to this network. Endpoints are
    /// counted from 0 in the order in which they were made.
    pub fn number(&self, address: &Address) -> Option<usize> {
        self.world.lock().node_at(address)
    }

    /// Runs `root` as a process, and those that it spawns, until all have ended.
    ///
    /// After a [`Halt`], every endpoint has been killed and every process unwound. An endpoint that
    /// is polled while its process unwinds is killed too, even if the panic is then caught.
    ///
    /// # Panics
    /// If this network is already in a run.
    pub fn run<'env, T: 'env>(
        &self,
        root: impl FnOnce(&Scope<'env>) -> T + 'env,
    ) -> Result<T, Halt> {
        run::run(&self.world, root)
    }

    /// Runs one process for each item, such as an endpoint, and gives `body` its index and the
    /// item. Returns what [`Process::join`] does for each.
    pub fn run_each<I, T>(
        &self,
        items: impl IntoIterator<Item = I>,
        body: impl Fn(usize, I) -> T,
    ) -> Result<Vec<Option<T>>, Halt> {
        let (items, body) = (Vec::from_iter(items), &body);
        let processes: Vec<_> = self.run(|scope| {
            let spawn = |(index, item)| scope.spawn(move |_| body(index, item));
            items.into_iter().enumerate().map(spawn).collect()
        })?;
        Ok(processes.into_iter().map(Process::join).collect())
    }

    /// Lets virtual time pass, with no call on any of the caller's endpoints.
    pub fn sleep(&self, time: Duration) {
        process::sleep(&self.world, nanos(time));
    }

    /// The virtual time since the network was made.
    pub fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.world.lock().events.now)
    }

    /// Makes a fault strike, now or later. A process may call this too.
    pub fn inject(&self, when: When, fault: Fault) {
        fault::inject(&mut self.world.lock(), when, fault);
    }

    /// Whether the endpoint with this number has been killed or dropped.
    pub fn is_gone(&self, endpoint: usize) -> bool {
        self.world.lock().nodes.get(endpoint).is_some_and(|node| node.died_at.is_some())
    }

    /// The totals so far.
    pub fn counters(&self) -> Counters {
        self.world.lock().counters
    }

    /// What the endpoint numbered `from` has posted for the one numbered `to`.
    pub fn traffic(&self, from: usize, to: usize) -> Traffic {
        counters::traffic(&self.world.lock(), from, to)
    }

    /// Resets [`Counters::depth`] to 0. Call it while no frame is under way.
    pub fn reset_depth(&self) {
        let mut world = self.world.lock();
        world.counters.depth = 0;
        world.nodes.iter_mut().for_each(|node| node.depth = 0);
    }

    /// Checks, at any moment, that no live link has made or lost a credit. It looks at every link.
    #[doc(hidden)]
    pub fn check_credits(&self) -> Result<(), String> {
        counters::check_credits(&self.world.lock())
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Network(seed {}, at {:?})", self.seed(), self.elapsed())
    }
}
