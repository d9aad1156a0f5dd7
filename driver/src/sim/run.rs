//! The scheduler: runs processes as coroutines until all have ended or none can go on.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::time::{Duration, Instant};

use corosensei::stack::DefaultStack;
use corosensei::{Coroutine, CoroutineResult};

use super::events::{Nanos, nanos};
use super::fault;
use super::network::Network;
use super::process::{self, Awaits, Pause, Yielder};
use super::world::World;

/// How many waiting processes a report lists.
const LISTED: usize = 16;

/// Why a run was cut short.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HaltKind {
    /// Every process waits, and nothing is due.
    Deadlock,
    /// The run reached its limit of time or steps, or got no memory for a stack.
    Limit,
    /// A process panicked.
    Panic,
}

/// A run that was cut short. It shows the seed, the virtual time, and who waits for what.
#[derive(Clone, thiserror::Error)]
#[error("{report}")]
pub struct Halt {
    kind: HaltKind,
    report: String,
}

impl Halt {
    /// Why the run was cut short.
    pub fn kind(&self) -> HaltKind {
        self.kind
    }

    fn new(world: &World, kind: HaltKind, what: impl fmt::Display) -> Self {
        let (now, steps) = (Duration::from_nanos(world.events.now), world.counters.steps);
        let mut report = format!("seed {}, at {now:?} and step {steps}: {what}", world.seed);
        let mut waiting = world.processes.slots.iter().enumerate().filter(|(_, slot)| !slot.ended);
        for (process, slot) in waiting.by_ref().take(LISTED) {
            report += &match slot.awaits {
                Awaits::Time => format!("\n  process {process} sleeps"),
                Awaits::Endpoint(node) => format!("\n  process {process} waits on endpoint {node}"),
                Awaits::Process(other) => format!("\n  process {process} joins process {other}"),
            };
        }
        if let more @ 1.. = waiting.count() {
            report += &format!("\n  and {more} more");
        }
        Self { kind, report }
    }
}

/// The same as `Display`, so that `unwrap` prints the report legibly.
impl fmt::Debug for Halt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.report)
    }
}

type Body<'env> = Box<dyn FnOnce(&Scope<'env>) + 'env>;

/// Starts processes within one [`Network::run`]. They may borrow whatever
/// outlives that call.
pub struct Scope<'env> {
    network: Network,
    /// Spawned processes that have no stack yet.
    unstarted: RefCell<Vec<Body<'env>>>,
}

impl std::fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<'env> Scope<'env> {
    /// Starts a process. Processes are numbered in order, from 0 for the run's own.
    pub fn spawn<T: 'env>(&self, body: impl FnOnce(&Self) -> T + 'env) -> Process<T> {
        let result = Rc::new(Cell::new(None));
        let slot = result.clone();
        self.unstarted.borrow_mut().push(Box::new(move |scope| slot.set(Some(body(scope)))));
        let world = &mut *self.network.lock();
        let start = world.events.now + world.start_delay();
        let number = world.processes.add(start, &mut world.events);
        Process { network: self.network.clone(), number, result }
    }
}

/// A process. Dropping this handle lets it run on.
pub struct Process<T> {
    network: Network,
    number: usize,
    /// The process shares this slot until it ends.
    result: Rc<Cell<Option<T>>>,
}

impl<T> fmt::Debug for Process<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Process({})", self.number)
    }
}

impl<T> Process<T> {
    /// Waits for the process to end. Returns `None` if the process was unwound, because it still
    /// waited on an endpoint a second after that endpoint was killed.
    pub fn join(self) -> Option<T> {
        if Rc::strong_count(&self.result) > 1 {
            process::join(&self.network, self.number);
        }
        self.result.take()
    }
}

/// The coroutines of a run. They borrow from the scope, and are dropped before it.
struct Scheduler<'a, 'env> {
    scope: &'a Scope<'env>,
    coroutines: Vec<Option<Coroutine<(), Pause, ()>>>,
    alive: usize,
    time_limit: Nanos,
    step_limit: u64,
}

impl Network {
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
        let scope = Scope { network: self.clone(), unstarted: RefCell::default() };
        let mut world = self.lock();
        assert!(world.processes.thread.is_none(), "this network is already in a run");
        world.processes.thread = Some(std::thread::current().id());
        for (when, fault) in std::mem::take(&mut world.planned_faults) {
            fault::inject(&mut world, when, fault);
        }
        let mut scheduler = Scheduler {
            scope: &scope,
            coroutines: Vec::new(),
            alive: 0,
            time_limit: world.events.now.saturating_add(nanos(world.settings.time_limit)),
            step_limit: world.counters.steps.saturating_add(world.settings.step_limit),
        };
        drop(world);
        let root = scope.spawn(root);
        scheduler.run()?;
        Ok(root.result.take().expect("the root is unwound only by a halt"))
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
}

impl Scheduler<'_, '_> {
    fn run(&mut self) -> Result<(), Halt> {
        loop {
            self.give_stacks()?;
            if self.alive == 0 {
                return Ok(());
            }
            let process = self.next()?;
            self.resume(process)?;
        }
    }

    fn give_stacks(&mut self) -> Result<(), Halt> {
        let scope = self.scope;
        for body in scope.unstarted.take() {
            let stack_bytes = scope.network.lock().settings.stack_bytes;
            let stack = DefaultStack::new(stack_bytes).map_err(|why| {
                let what = format!("cannot map a stack of {stack_bytes} bytes: {why}");
                Halt::new(&scope.network.lock(), HaltKind::Limit, what)
            })?;
            let process = self.coroutines.len();
            let start = move |yielder: &Yielder, ()| {
                // SAFETY: this coroutine is stored under that number, where `resume` looks.
                unsafe { scope.network.lock().processes.enter(process, yielder) };
                body(scope);
            };
            // SAFETY: the scheduler's drop ends every coroutine, and the scope outlives it.
            self.coroutines.push(Some(unsafe { Coroutine::with_stack_unchecked(stack, start) }));
            self.alive += 1;
        }
        Ok(())
    }

    /// Runs events until a process is ready, and returns that process.
    fn next(&mut self) -> Result<usize, Halt> {
        let world = &mut *self.scope.network.lock();
        loop {
            if let Some(process) = world.processes.ready.pop_front() {
                if world.processes.slots[process].ended {
                    continue;
                }
                world.processes.running = Some(process);
                return Ok(process);
            }
            let (kind, what) = if world.counters.steps >= self.step_limit {
                (HaltKind::Limit, "the step limit is reached")
            } else if world.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
                (HaltKind::Limit, "this trial of the shrinker takes too long")
            } else if world.step(self.time_limit) {
                continue;
            } else if world.events.is_empty() {
                (HaltKind::Deadlock, "deadlock")
            } else {
                (HaltKind::Limit, "nothing more is due within the time limit")
            };
            return Err(Halt::new(world, kind, what));
        }
    }

    fn resume(&mut self, process: usize) -> Result<(), Halt> {
        let coroutine = self.coroutines[process].as_mut().expect("it has not ended");
        let waits = catch_unwind(AssertUnwindSafe(|| {
            if matches!(coroutine.resume(()), CoroutineResult::Yield(Pause::Dead)) {
                coroutine.force_unwind();
            }
            !coroutine.done()
        }));
        let world = &mut *self.scope.network.lock();
        world.processes.running = None;
        if !matches!(waits, Ok(true)) {
            world.processes.end(process, &mut world.events);
            self.coroutines[process] = None;
            self.alive -= 1;
        }
        waits.map(drop).map_err(|panic| {
            let what = format!("process {process} panicked: {}", panic_message(&*panic));
            Halt::new(world, HaltKind::Panic, what)
        })
    }
}

pub(super) fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("(no message)")
}

impl Drop for Scheduler<'_, '_> {
    fn drop(&mut self) {
        let network = &self.scope.network;
        if self.alive > 0 {
            // With every endpoint dead, no destructor waits for a peer.
            let world = &mut *network.lock();
            (0..world.nodes.len()).for_each(|node| fault::kill(world, node));
        }
        for mut coroutine in self.coroutines.drain(..).flatten() {
            // Ignore further panics, so that the caller gets the original halt.
            let _ = catch_unwind(AssertUnwindSafe(|| coroutine.force_unwind()));
        }
        drop(self.scope.unstarted.take());
        let world = &mut *network.lock();
        world.processes.clear(&mut world.events);
        world.nodes.iter_mut().for_each(|node| node.waiter = None);
    }
}
