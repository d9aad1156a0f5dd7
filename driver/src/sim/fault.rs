//! The faults that a caller can inject, and when they strike.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::events::{Event, nanos};
use super::queue_pair::Phase;
use super::wire::{self, Packet};
use super::world::World;
use crate::types::{Cause, WorkStatus};

/// A fault. Endpoints are named by their numbers, counted from 0 in the order in which they were made.
/// A number that no endpoint has when the fault strikes affects nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The endpoint's process dies. The last of what it sent may be lost, and its peers see
    /// [`Cause::Crashed`]. For its own code, every link and every new dial fails with
    /// [`Cause::LocalFault`], and nothing that it does reaches anyone.
    Kill(usize),
    /// The endpoint's process stops for this long. Its card and its host go on answering.
    Stall(usize, Duration),
    /// Nothing passes between these endpoints and all others.
    Partition(Vec<usize>),
    /// Nothing passes between these two endpoints.
    Cut(usize, usize),
    /// Nothing passes from the first endpoint to the second.
    CutOneWay(usize, usize),
    /// All partitions and cuts end. A link whose cut was shorter than
    /// [`Config::host_timeout`](crate::Config::host_timeout) loses nothing.
    Heal,
    /// The first endpoint's link to the second, if there is one, meets a bad completion.
    Status(usize, usize, WorkStatus),
    /// This many of the endpoint's next registrations fail: allocating or registering memory gives
    /// an error, and exporting or lending it gives a key that only software serves.
    FailRegistrations(usize, u64),
}

/// When a fault strikes. A count that has already been reached means now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum When {
    /// Before the call returns.
    Now,
    /// After this much more virtual time.
    After(Duration),
    /// As [`Counters::steps`](super::Counters::steps) reaches this count.
    Step(u64),
    /// As [`Counters::frames`](super::Counters::frames) reaches this count.
    Frame(u64),
    /// As the endpoint with this number has posted this many frames.
    FrameFrom(usize, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Counter {
    Steps,
    Frames,
    FramesFrom(usize),
}

/// The faults that wait for a counter to reach a value.
pub(super) type Triggers = FxHashMap<(Counter, u64), Vec<Fault>>;

fn read(world: &World, counter: Counter) -> u64 {
    match counter {
        Counter::Steps => world.counters.steps,
        Counter::Frames => world.counters.frames,
        Counter::FramesFrom(node) => world.nodes.get(node).map_or(0, |node| node.frames),
    }
}

pub(super) fn inject(world: &mut World, when: When, fault: Fault) {
    let (counter, count) = match when {
        When::Now => return apply(world, fault),
        When::After(time) => {
            world.events.after(nanos(time), Event::Fault(Box::new(fault)));
            return;
        }
        When::Step(count) => (Counter::Steps, count),
        When::Frame(count) => (Counter::Frames, count),
        When::FrameFrom(node, count) => (Counter::FramesFrom(node), count),
    };
    if read(world, counter) >= count {
        return apply(world, fault);
    }
    world.triggers.entry((counter, count)).or_default().push(fault);
}

/// Applies the faults that wait for the counter's new value. Call it after each increment.
pub(super) fn fire(world: &mut World, counter: Counter) {
    if !world.triggers.is_empty() {
        let count = read(world, counter);
        for fault in world.triggers.remove(&(counter, count)).unwrap_or_default() {
            apply(world, fault);
        }
    }
}

pub(super) fn apply(world: &mut World, fault: Fault) {
    match fault {
        Fault::Kill(node)
        | Fault::Stall(node, _)
        | Fault::Status(node, ..)
        | Fault::FailRegistrations(node, _)
            if node >= world.nodes.len() => {}
        Fault::Kill(node) => kill(world, node),
        Fault::Stall(node, time) => {
            let until = &mut world.nodes[node].stalled_until;
            *until = world.events.now.saturating_add(nanos(time)).max(*until);
        }
        Fault::Status(node, peer, status) => {
            for id in world.nodes[node].queue_pairs.clone() {
                let near = &world.queue_pairs[id];
                if near.phase == Phase::Up && world.queue_pairs[near.remote].node == peer {
                    wire::fail_with(world, id, status);
                }
            }
        }
        Fault::FailRegistrations(node, count) => world.nodes[node].failing_registrations = count,
        Fault::Partition(nodes) => {
            world.cuts.partitions += 1;
            let side = world.cuts.partitions;
            world.cuts.sides.extend(nodes.into_iter().map(|node| (node, side)));
            paths_changed(world);
        }
        Fault::Cut(one, other) => {
            world.cuts.one_way.extend([(one, other), (other, one)]);
            paths_changed(world);
        }
        Fault::CutOneWay(from, to) => {
            world.cuts.one_way.insert((from, to));
            paths_changed(world);
        }
        Fault::Heal => {
            world.cuts = Default::default();
            paths_changed(world);
        }
    }
}

fn paths_changed(world: &mut World) {
    for id in 0..world.queue_pairs.len() {
        wire::update_host_timer(world, id);
        wire::retransmit(world, id);
    }
}

pub(super) fn kill(world: &mut World, number: usize) {
    let node = &mut world.nodes[number];
    if node.died_at.is_some() {
        return;
    }
    (node.died_at, node.listening) = (Some(world.events.now), false);
    for id in node.queue_pairs.clone() {
        let queue_pair = &mut world.queue_pairs[id];
        queue_pair.completions.clear();
        if queue_pair.phase == Phase::Unclaimed {
            wire::close(world, id, Cause::Vanished);
        } else if queue_pair.is_alive() {
            let survivors = world.surviving_packets(id);
            world.queue_pairs[id].in_transit.truncate(survivors);
            wire::transmit(world, id, Packet::Goodbye(Cause::Crashed));
            wire::fail(world, id, wire::failure(Cause::LocalFault));
        }
    }
    world.wake_waiter(number);
}
