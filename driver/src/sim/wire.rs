//! Packets in transit, and the paths that can be cut under them.
//!
//! Every packet sets a random time for an arrival, and every arrival takes the link's oldest
//! packet. So delays are random, and order is kept.

use rustc_hash::{FxHashMap, FxHashSet};

use super::agenda::Due;
use super::queue_pair::{Phase, WorkCompletion};
use super::world::{Mail, World};
use crate::queue::completion_queue::Entry;
use crate::types::{Cause, Failure, Header, WorkStatus};

/// What failures call the simulated card.
const DEVICE: &str = "sim0";

pub(super) struct Parcel {
    pub kind: u8,
    pub header: Header,
    pub payload: Vec<u8>,
    pub returned_credits: u32,
    pub depth: u32,
}

pub(super) enum Body {
    Frame(Parcel),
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
        world.after_delay(Due::Arrival(from));
    }
}

/// Lets go what has been posted.
pub(super) fn ring(world: &mut World, id: usize) {
    for packet in std::mem::take(&mut world.queue_pairs[id].unrung) {
        transmit(world, id, packet);
    }
}

pub(super) fn arrive(world: &mut World, from: usize) {
    let (sender, node) = world.ends(from);
    let source = &mut world.queue_pairs[from];
    if world.cuts.block(sender, node) {
        source.held += 1;
        return;
    }
    let (Some(packet), id) = (source.in_transit.pop_front(), source.remote) else { return };
    let target = &mut world.queue_pairs[id];
    match packet {
        Packet::Hello if !world.nodes[node].listening => close(world, id, Cause::Vanished),
        Packet::Hello => {
            world.nodes[node].queue_pairs.push(id);
            world.mail(node, Mail::Hello(id));
        }
        Packet::Goodbye(_) if target.phase == Phase::Unclaimed => target.phase = Phase::Closed,
        _ if !target.is_alive() => {}
        Packet::Welcome => world.mail(node, Mail::Welcome(id)),
        Packet::Goodbye(cause) => {
            target.said_goodbye = true;
            fail(world, id, Failure::new(cause, evidence(cause)));
        }
        Packet::Acknowledge(number) => {
            target.completions.push_back(WorkCompletion::Sent(number));
            world.list(id);
        }
        Packet::Send { body, signal } => {
            if !matches!(body, Body::Probe) {
                let Some(left) = target.free_receives.checked_sub(1) else {
                    return fail_with(world, from, WorkStatus::ReceiverNotReady);
                };
                target.free_receives = left;
                target.completions.push_back(WorkCompletion::Received(body));
                world.list(id);
            }
            if let Some(number) = signal {
                transmit(world, id, Packet::Acknowledge(number));
            }
        }
    }
}

pub(super) fn evidence(cause: Cause) -> &'static str {
    match cause {
        Cause::Crashed => "its process was killed",
        Cause::Departed => "it closed the link",
        Cause::Vanished => "nothing listens at its address",
        Cause::LocalFault => "this endpoint was killed",
        _ => "it has cut this endpoint off",
    }
}

/// Ends a queue pair that never came up, and tells the other end why.
pub(super) fn close(world: &mut World, id: usize, cause: Cause) {
    transmit(world, id, Packet::Goodbye(cause));
    world.queue_pairs[id].phase = Phase::Closed;
    watch(world, id);
}

/// Puts a queue pair into the error state, which both ends get to know.
pub(super) fn fail(world: &mut World, id: usize, failure: Failure) {
    let queue_pair = &mut world.queue_pairs[id];
    let (true, Some(peer)) = (queue_pair.is_alive(), queue_pair.peer) else { return };
    queue_pair.broken = true;
    let node = queue_pair.node;
    world.mail(node, Mail::Entry(Entry::Broken(peer, failure)));
    transmit(world, id, Packet::Goodbye(Cause::Unreachable));
    watch(world, id);
}

pub(super) fn fail_with(world: &mut World, id: usize, status: WorkStatus) {
    fail(world, id, Failure::of_status(status, DEVICE));
}

/// Starts or stops a queue pair's wait for a sign of life, after a change to it or its path.
pub(super) fn watch(world: &mut World, id: usize) {
    let silent = world.queue_pairs[id].is_alive() && is_cut(world, id);
    let queue_pair = &mut world.queue_pairs[id];
    if !silent {
        world.agenda.cancel(queue_pair.silence.take());
    } else if queue_pair.silence.is_none() {
        let node = &world.nodes[queue_pair.node];
        let dialing = queue_pair.phase == Phase::Dialing;
        let timeout = if dialing { node.connect_timeout } else { node.host_timeout };
        queue_pair.silence = Some(world.agenda.after(timeout, Due::Silence(id)));
    }
}

pub(super) fn time_out(world: &mut World, id: usize) {
    fail(world, id, Failure::new(Cause::Unreachable, "its host has stopped answering"));
}

/// Sends again what the cuts had held up.
pub(super) fn retransmit(world: &mut World, id: usize) {
    for _ in 0..std::mem::take(&mut world.queue_pairs[id].held) {
        world.after_delay(Due::Arrival(id));
    }
}
