//! Waiting in virtual time. A process yields to the scheduler; any other caller runs events itself.

use std::collections::VecDeque;
use std::sync::MutexGuard;
use std::thread::{self, ThreadId};

use super::events::{Event, EventId, EventQueue, Nanos};
use super::fault;
use super::network::Network;
use super::world::World;

/// The virtual time that one poll takes, so that the clock moves on in any loop of calls.
const POLL_TIME: Nanos = 50;
/// The most time that one empty poll takes.
const MAX_POLL_TIME: Nanos = 10_000_000;
/// How long the code of a killed endpoint gets to end by itself.
const GRACE: Nanos = 1_000_000_000;

/// The process in which a run starts.
pub(super) const ROOT: usize = 0;

/// Why a process yields.
pub(super) enum Pause {
    Waiting,
    /// The process still waits on a killed endpoint, so the scheduler must unwind it.
    Dead,
}

pub(super) type Yielder = corosensei::Yielder<(), Pause>;

/// Points to a process's yielder, which lives on that process's stack.
#[derive(Clone, Copy)]
struct YielderPointer(*const Yielder);

// SAFETY: the pointer is followed only by the process itself, in `suspend`.
unsafe impl Send for YielderPointer {}

/// What a process waits for.
#[derive(Clone, Copy, Default)]
pub(super) enum Awaits {
    #[default]
    Time,
    Endpoint(usize),
    Process(usize),
}

#[derive(Default)]
pub(super) struct Slot {
    yielder_pointer: Option<YielderPointer>,
    timer: Option<EventId>,
    active_at: Nanos,
    joiner: Option<usize>,
    pub awaits: Awaits,
    pub ended: bool,
}

/// The processes of the present run.
#[derive(Default)]
pub(super) struct Processes {
    /// The thread that is in a run.
    pub thread: Option<ThreadId>,
    pub slots: Vec<Slot>,
    pub ready: VecDeque<usize>,
    pub running: Option<usize>,
    /// When a caller outside any run last had something to do.
    active_at: Nanos,
}

impl Processes {
    pub fn add(&mut self, at: Nanos, events: &mut EventQueue) -> usize {
        self.slots.push(Slot { active_at: at, ..Slot::default() });
        self.wake_by(self.slots.len() - 1, at, events);
        self.slots.len() - 1
    }

    /// # Safety
    /// The yielder is that of the coroutine which is resumed whenever `process` is `running`.
    pub unsafe fn enter(&mut self, process: usize, yielder: &Yielder) {
        self.slots[process].yielder_pointer = Some(YielderPointer(yielder));
    }

    pub fn end(&mut self, process: usize, events: &mut EventQueue) {
        let slot = &mut self.slots[process];
        (slot.ended, slot.yielder_pointer) = (true, None);
        events.cancel(slot.timer.take());
        if let Some(joiner) = slot.joiner {
            self.wake_by(joiner, events.now, events);
        }
    }

    /// Forgets the run.
    pub fn clear(&mut self, events: &mut EventQueue) {
        self.slots.iter().for_each(|slot| events.cancel(slot.timer));
        *self = Self { active_at: events.now, ..Self::default() };
    }

    /// Schedules a process to resume at `at`, unless it is scheduled earlier already.
    pub fn wake_by(&mut self, process: usize, at: Nanos, events: &mut EventQueue) {
        let slot = &mut self.slots[process];
        if !slot.ended && slot.timer.is_none_or(|timer| at < timer.at) {
            events.cancel(slot.timer);
            slot.timer = Some(events.at(at, Event::Wake(process)));
        }
    }

    pub fn make_ready(&mut self, process: usize) {
        self.slots[process].timer = None;
        self.ready.push_back(process);
    }

    /// When the caller last had something to do.
    pub fn active_at(&mut self) -> &mut Nanos {
        match self.running {
            Some(process) => &mut self.slots[process].active_at,
            None => &mut self.active_at,
        }
    }

    /// The calling process, if the caller is a process and can yield. An unwinding process cannot,
    /// because the others share its thread and would seem to be panicking too.
    fn caller(&self) -> Option<usize> {
        self.running.filter(|_| self.thread == Some(thread::current().id()) && !thread::panicking())
    }
}

type Guard<'a> = MutexGuard<'a, World>;

/// Yields to the scheduler. `process` must come from [`Processes::caller`].
fn suspend<'a>(network: &'a Network, world: Guard<'a>, process: usize, pause: Pause) -> Guard<'a> {
    let YielderPointer(yielder) =
        world.processes.slots[process].yielder_pointer.expect("it has been entered");
    drop(world);
    // SAFETY: this thread is running that process, so the yielder is alive and belongs to this stack.
    unsafe { &*yielder }.suspend(pause);
    network.lock()
}

/// Lets time pass up to `until`, or until endpoint `node` has something to poll.
fn let_time_pass<'a>(
    network: &'a Network,
    mut guard: Guard<'a>,
    node: Option<usize>,
    until: Option<Nanos>,
) -> Guard<'a> {
    let world = &mut *guard;
    let Some(process) = world.processes.caller() else {
        let has_work = |world: &World| node.is_some_and(|node| world.nodes[node].has_work());
        while !has_work(world) && world.step(until.unwrap_or(Nanos::MAX)) {}
        match until {
            _ if has_work(world) => {}
            Some(until) => world.events.now = world.events.now.max(until),
            None => panic!("seed {}: this wait would never end, as nothing is due", world.seed),
        }
        return guard;
    };
    if let Some(until) = until {
        world.processes.wake_by(process, until, &mut world.events);
    }
    if let Some(node) = node {
        world.nodes[node].waiter = Some(process);
        world.processes.slots[process].awaits = Awaits::Endpoint(node);
    }
    let mut world = suspend(network, guard, process, Pause::Waiting);
    if let Some(node) = node {
        world.nodes[node].waiter = None;
    }
    world
}

/// Waits on an endpoint. A stall makes the wait longer, and a kill ends it after a grace period.
fn wait_on_endpoint<'a>(
    network: &'a Network,
    mut world: Guard<'a>,
    node: usize,
    busy: bool,
    mut until: Option<Nanos>,
) -> Guard<'a> {
    if world.processes.running.is_some() && thread::panicking() {
        fault::kill(&mut world, node);
    }
    let now = world.events.now;
    if busy || world.nodes[node].has_work() {
        world = let_time_pass(network, world, None, Some(now + POLL_TIME));
    } else {
        if let Some(died_at) = world.nodes[node].died_at
            && let Some(process) = world.processes.caller().filter(|&process| process != ROOT)
        {
            if now >= died_at + GRACE {
                world = suspend(network, world, process, Pause::Dead);
            }
            until = Some(until.unwrap_or(Nanos::MAX).min(died_at + GRACE));
        }
        world = let_time_pass(network, world, Some(node), until);
    }
    while world.nodes[node].stalled_until > world.events.now {
        let until = world.nodes[node].stalled_until;
        world = let_time_pass(network, world, None, Some(until));
    }
    world
}

/// A poll that must not block. The longer its caller has found nothing, the longer it takes, so
/// that a loop of polls gets through seconds of virtual time in hundreds of steps.
pub(super) fn take_turn(network: &Network, node: usize, busy: bool) {
    let mut world = network.lock();
    let now = world.events.now;
    let poll_time =
        (now.saturating_sub(*world.processes.active_at()) / 8).clamp(POLL_TIME, MAX_POLL_TIME);
    let mut world = wait_on_endpoint(network, world, node, busy, Some(now + poll_time));
    if busy || world.nodes[node].has_work() {
        world.note_activity();
    }
}

pub(super) fn wait(network: &Network, node: usize, until: Option<Nanos>) {
    wait_on_endpoint(network, network.lock(), node, false, until).note_activity();
}

pub(super) fn sleep(network: &Network, time: Nanos) {
    let mut world = network.lock();
    let until = world.events.now.saturating_add(time);
    if let Some(process) = world.processes.caller() {
        world.processes.slots[process].awaits = Awaits::Time;
    }
    let_time_pass(network, world, None, Some(until)).note_activity();
}

/// Waits until a process of the present run has ended.
pub(super) fn join(network: &Network, other: usize) {
    let mut world = network.lock();
    let Some(process) = world.processes.caller() else { return };
    world.processes.slots[other].joiner = Some(process);
    world.processes.slots[process].awaits = Awaits::Process(other);
    while !world.processes.slots[other].ended {
        world = suspend(network, world, process, Pause::Waiting);
    }
    world.note_activity();
}
