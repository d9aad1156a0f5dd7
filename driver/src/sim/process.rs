//! Waiting in virtual time. A process yields to the scheduler; any other caller moves the world on.

use std::collections::VecDeque;
use std::sync::MutexGuard;
use std::thread::{self, ThreadId};

use super::agenda::{Agenda, Due, Nanos, Ticket};
use super::fault;
use super::world::{Shared, World};

/// What one turn costs, so that no loop of calls stops the clock.
const TURN: Nanos = 50;
/// The most time that one empty poll takes.
const MAX_NAP: Nanos = 10_000_000;
/// How long the code of a killed endpoint gets to end by itself.
const GRACE: Nanos = 1_000_000_000;

/// The process in which a run starts.
pub(super) const ROOT: usize = 0;

/// Why a process gives its turn up.
pub(super) enum Pause {
    Waiting,
    /// It would go on waiting on a killed endpoint, and is to be unwound.
    Dead,
}

pub(super) type Yielder = corosensei::Yielder<(), Pause>;

/// Where a process's yielder is, on its own stack.
#[derive(Clone, Copy)]
struct Exit(*const Yielder);

// SAFETY: the pointer is followed only by the process itself, in `suspend`.
unsafe impl Send for Exit {}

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
    exit: Option<Exit>,
    timer: Option<Ticket>,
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
    /// As in a slot, for callers outside any run.
    active_at: Nanos,
}

impl Processes {
    pub fn add(&mut self, at: Nanos, agenda: &mut Agenda) -> usize {
        self.slots.push(Slot { active_at: at, ..Slot::default() });
        self.wake_by(self.slots.len() - 1, at, agenda);
        self.slots.len() - 1
    }

    /// # Safety
    /// The yielder is that of the coroutine which is resumed whenever `process` is `running`.
    pub unsafe fn enter(&mut self, process: usize, yielder: &Yielder) {
        self.slots[process].exit = Some(Exit(yielder));
    }

    pub fn end(&mut self, process: usize, agenda: &mut Agenda) {
        let slot = &mut self.slots[process];
        (slot.ended, slot.exit) = (true, None);
        agenda.cancel(slot.timer.take());
        if let Some(joiner) = slot.joiner {
            self.wake_by(joiner, agenda.now, agenda);
        }
    }

    /// Forgets the run.
    pub fn clear(&mut self, agenda: &mut Agenda) {
        self.slots.iter().for_each(|slot| agenda.cancel(slot.timer));
        *self = Self { active_at: agenda.now, ..Self::default() };
    }

    /// Has a process resume at `at`, unless it would sooner.
    pub fn wake_by(&mut self, process: usize, at: Nanos, agenda: &mut Agenda) {
        let slot = &mut self.slots[process];
        if !slot.ended && slot.timer.is_none_or(|timer| at < timer.at) {
            agenda.cancel(slot.timer);
            slot.timer = Some(agenda.at(at, Due::Wake(process)));
        }
    }

    pub fn make_ready(&mut self, process: usize) {
        self.slots[process].timer = None;
        self.ready.push_back(process);
    }

    /// Notes that the caller has something to do, so that its next empty polls are short.
    pub fn note_activity(&mut self, now: Nanos) {
        *self.active_at() = now;
    }

    fn active_at(&mut self) -> &mut Nanos {
        match self.running {
            Some(process) => &mut self.slots[process].active_at,
            None => &mut self.active_at,
        }
    }

    /// The process that is calling, if it is one and can yield. One that unwinds cannot, since all
    /// others would seem to be panicking too.
    fn caller(&self) -> Option<usize> {
        self.running.filter(|_| self.thread == Some(thread::current().id()) && !thread::panicking())
    }
}

type Guard<'a> = MutexGuard<'a, World>;

/// Yields from the calling process, which `caller` has named.
fn suspend<'a>(shared: &'a Shared, world: Guard<'a>, process: usize, pause: Pause) -> Guard<'a> {
    let Exit(yielder) = world.processes.slots[process].exit.expect("it has been entered");
    drop(world);
    // SAFETY: this thread is running that process, so the yielder is alive and is our own.
    unsafe { &*yielder }.suspend(pause);
    shared.lock()
}

/// Lets time pass up to `until`, or less once `node` has something for its owner.
fn pass<'a>(
    shared: &'a Shared,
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
            Some(until) => world.agenda.now = world.agenda.now.max(until),
            None => panic!("seed {}: this wait would never end, as nothing is due", world.seed),
        }
        return guard;
    };
    if let Some(until) = until {
        world.processes.wake_by(process, until, &mut world.agenda);
    }
    if let Some(node) = node {
        world.nodes[node].waiter = Some(process);
        world.processes.slots[process].awaits = Awaits::Endpoint(node);
    }
    let mut world = suspend(shared, guard, process, Pause::Waiting);
    if let Some(node) = node {
        world.nodes[node].waiter = None;
    }
    world
}

/// Waits on an endpoint, as far as its being killed or stalled allows.
fn attend<'a>(
    shared: &'a Shared,
    mut world: Guard<'a>,
    node: usize,
    busy: bool,
    mut until: Option<Nanos>,
) -> Guard<'a> {
    if world.processes.running.is_some() && thread::panicking() {
        fault::kill(&mut world, node);
    }
    let now = world.agenda.now;
    if busy || world.nodes[node].has_work() {
        world = pass(shared, world, None, Some(now + TURN));
    } else {
        if let Some(died_at) = world.nodes[node].died_at
            && let Some(process) = world.processes.caller().filter(|&process| process != ROOT)
        {
            if now >= died_at + GRACE {
                world = suspend(shared, world, process, Pause::Dead);
            }
            until = Some(until.unwrap_or(Nanos::MAX).min(died_at + GRACE));
        }
        world = pass(shared, world, Some(node), until);
    }
    while world.nodes[node].stalled_until > world.agenda.now {
        let until = world.nodes[node].stalled_until;
        world = pass(shared, world, None, Some(until));
    }
    world
}

/// A poll that must not block. The longer its caller has found nothing, the longer it takes, so
/// that a loop of polls gets through seconds of virtual time in hundreds of steps.
pub(super) fn take_turn(shared: &Shared, node: usize, busy: bool) {
    let mut world = shared.lock();
    let now = world.agenda.now;
    let nap = (now.saturating_sub(*world.processes.active_at()) / 8).clamp(TURN, MAX_NAP);
    let mut world = attend(shared, world, node, busy, Some(now + nap));
    if busy || world.nodes[node].has_work() {
        note_activity(&mut world);
    }
}

pub(super) fn wait(shared: &Shared, node: usize, until: Option<Nanos>) {
    note_activity(&mut attend(shared, shared.lock(), node, false, until));
}

pub(super) fn sleep(shared: &Shared, time: Nanos) {
    let mut world = shared.lock();
    let until = world.agenda.now.saturating_add(time);
    if let Some(process) = world.processes.caller() {
        world.processes.slots[process].awaits = Awaits::Time;
    }
    note_activity(&mut pass(shared, world, None, Some(until)));
}

/// Waits until a process of the present run has ended.
pub(super) fn join(shared: &Shared, other: usize) {
    let mut world = shared.lock();
    let Some(process) = world.processes.caller() else { return };
    world.processes.slots[other].joiner = Some(process);
    world.processes.slots[process].awaits = Awaits::Process(other);
    while !world.processes.slots[other].ended {
        world = suspend(shared, world, process, Pause::Waiting);
    }
    note_activity(&mut world);
}

fn note_activity(world: &mut World) {
    world.processes.note_activity(world.agenda.now);
}
