//! Packets in transit, and the paths that can be cut under them.
//!
//! Each packet schedules an arrival at a random time, and each arrival delivers the link's oldest
//! packet. So delays are random, but order is kept.

use rustc_hash::{FxHashMap, FxHashSet};

use super::events::Event;
use super::queue_pair::{Phase, WorkCompletion};
use super::world::{HostEvent, World};
use crate::queue::completion_queue::Entry;
use crate::types::{Cause, Failure, Header, WorkStatus};

/// The name of the simulated card in error messages.
const DEVICE: &str = "sim0";

pub(super) struct FrameData {
    pub kind: u8,
    pub header: Header,
    pub payload: Vec<u8>,
    pub returned_credits: u32,
    pub depth: u32,
}

pub(super) enum Body {
    Frame(FrameData),
    /// Returns credits.
    Update(u32),
    /// Takes no receive slot, like a write of no bytes.
    Probe,
}

pub(super) enum Packet {
    Hello,
    Welcome,
    Goodbye(Cause),
    Send { body: Body, signal: Option<u64> },
    Acknowledge(u64),
}

#[derive(Default)]
pub(super) struct Cuts {
    pub one_way: FxHashSet<(usize, usize)>,
    /// The side of each endpoint that a partition has split off.
    pub sides: FxHashMap<usize, u64>,
    pub partitions: u64,
}

impl Cuts {
    fn block(&self, from: usize, to: usize) -> bool {
        self.one_way.contains(&(from, to)) || self.sides.get(&from) != self.sides.get(&to)
    }
}

/// Whether a round trip from this queue pair is impossible.
pub(super) fn is_cut(world: &World, id: usize) -> bool {
    let (near, far) = world.ends(id);
    world.cuts.block(near, far) || world.cuts.block(far, near)
}

pub(super) fn transmit(world: &mut World, from: usize, packet: Packet) {
    let queue_pair = &mut world.queue_pairs[from];
    if !queue_pair.said_goodbye {
        queue_pair.said_goodbye = matches!(packet, Packet::Goodbye(_));
        queue_pair.in_transit.push_back(packet);
        world.after_delay(Event::Arrival(from));
    }
}

/// Transmits the packets that were waiting for the doorbell.
pub(super) fn ring_doorbell(world: &mut World, id: usize) {
    for packet in std::mem::take(&mut world.queue_pairs[id].awaiting_doorbell) {
        transmit(world, id, packet);
    }
}

pub(super) fn arrive(world: &mut World, from: usize) {
    let (sender, node) = world.ends(from);
    let source = &mut world.queue_pairs[from];
    if world.cuts.block(sender, node) {
        source.blocked += 1;
        return;
    }
    let (Some(packet), id) = (source.in_transit.pop_front(), source.remote) else { return };
    let target = &mut world.queue_pairs[id];
    match packet {
        Packet::Hello if !world.nodes[node].listening => close(world, id, Cause::Vanished),
        Packet::Hello => {
            world.nodes[node].queue_pairs.push(id);
            world.notify(node, HostEvent::Hello(id));
        }
        Packet::Goodbye(_) if target.phase == Phase::Unclaimed => target.phase = Phase::Closed,
        _ if !target.is_alive() => {}
        Packet::Welcome => world.notify(node, HostEvent::Welcome(id)),
        Packet::Goodbye(cause) => {
            target.said_goodbye = true;
            fail(world, id, failure(cause));
        }
        Packet::Acknowledge(number) => {
            target.completions.push_back(WorkCompletion::Sent(number));
            world.mark_ready(id);
        }
        Packet::Send { body, signal } => {
            if !matches!(body, Body::Probe) {
                let Some(left) = target.free_receives.checked_sub(1) else {
                    return fail_with(world, from, WorkStatus::ReceiverNotReady);
                };
                target.free_receives = left;
                target.completions.push_back(WorkCompletion::Received(body));
                world.mark_ready(id);
            }
            if let Some(number) = signal {
                transmit(world, id, Packet::Acknowledge(number));
            }
        }
    }
}

pub(super) fn failure(cause: Cause) -> Failure {
    let detail = match cause {
        Cause::Crashed => "its process was killed",
        Cause::Departed => "it closed the link",
        Cause::Vanished => "nothing listens at its address",
        Cause::LocalFault => "this endpoint was killed",
        _ => "it has cut this endpoint off",
    };
    Failure::new(cause, detail)
}

/// Ends a queue pair that never came up, and tells the other end why.
pub(super) fn close(world: &mut World, id: usize, cause: Cause) {
    transmit(world, id, Packet::Goodbye(cause));
    world.queue_pairs[id].phase = Phase::Closed;
    update_host_timer(world, id);
}

/// Puts a queue pair into the error state, and tells both ends.
pub(super) fn fail(world: &mut World, id: usize, failure: Failure) {
    let queue_pair = &mut world.queue_pairs[id];
    let (true, Some(peer)) = (queue_pair.is_alive(), queue_pair.peer) else { return };
    queue_pair.broken = true;
    let node = queue_pair.node;
    world.notify(node, HostEvent::Entry(Entry::Broken(peer, failure)));
    transmit(world, id, Packet::Goodbye(Cause::Unreachable));
    update_host_timer(world, id);
}

pub(super) fn fail_with(world: &mut World, id: usize, status: WorkStatus) {
    fail(world, id, Failure::of_status(status, DEVICE));
}

/// Starts a queue pair's host timeout if its path is cut, and stops the timeout otherwise.
pub(super) fn update_host_timer(world: &mut World, id: usize) {
    let is_unreachable = world.queue_pairs[id].is_alive() && is_cut(world, id);
    let queue_pair = &mut world.queue_pairs[id];
    if !is_unreachable {
        world.events.cancel(queue_pair.host_timer.take());
    } else if queue_pair.host_timer.is_none() {
        let node = &world.nodes[queue_pair.node];
        let dialing = queue_pair.phase == Phase::Dialing;
        let timeout = if dialing { node.connect_timeout } else { node.host_timeout };
        queue_pair.host_timer = Some(world.events.after(timeout, Event::HostTimeout(id)));
    }
}

pub(super) fn time_out(world: &mut World, id: usize) {
    fail(world, id, Failure::new(Cause::Unreachable, "its host has stopped answering"));
}

/// Schedules again the arrivals that a cut had blocked.
pub(super) fn retransmit(world: &mut World, id: usize) {
    for _ in 0..std::mem::take(&mut world.queue_pairs[id].blocked) {
        world.after_delay(Event::Arrival(id));
    }
}
