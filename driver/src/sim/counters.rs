//! Counts what happens, and checks that no credit is made or lost.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::events::{Event, Nanos};
use super::network::Network;
use super::queue_pair::{QueuePair, WorkCompletion};
use super::wire::{Body, Packet};
use crate::types::Lane;

/// Totals for a whole network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Events so far: arrivals, timers and turns of processes.
    pub steps: u64,
    /// Messages posted, including those with which software serves reads and writes.
    pub frames: u64,
    /// Reads, writes and atomic updates given to cards.
    pub transfers: u64,
    /// Bytes of payloads and of transfers.
    pub bytes: u64,
    /// Links that were accepted.
    pub links: u64,
    /// The longest chain of frames in which each was posted after the one before was received,
    /// since [`Network::reset_depth`](super::Network::reset_depth).
    pub depth: u32,
    /// A hash of every step and its time. It is equal for equal runs.
    pub trace: u64,
}

/// What one endpoint has posted for another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// As [`Counters::frames`].
    pub frames: u64,
    /// As [`Counters::bytes`].
    pub bytes: u64,
}

impl Counters {
    pub(super) fn count_step(&mut self, now: Nanos, event: &Event) {
        let subject = match *event {
            Event::Arrival(number)
            | Event::Piece(number, _)
            | Event::HostTimeout(number)
            | Event::Revocation(number, _)
            | Event::Alarm(number)
            | Event::Wake(number) => number,
            Event::Fault(_) => 0,
        };
        let mut hasher = FxHasher::default();
        (self.trace, now, std::mem::discriminant(event), subject, self.bytes).hash(&mut hasher);
        self.trace = hasher.finish();
        self.steps += 1;
    }
}

impl Network {
    /// What the endpoint numbered `from` has posted for the one numbered `to`.
    pub fn traffic(&self, from: usize, to: usize) -> Traffic {
        let world = self.lock();
        let ids = world.nodes.get(from).into_iter().flat_map(|node| &node.queue_pairs);
        ids.map(|&id| &world.queue_pairs[id])
            .filter(|near| world.queue_pairs[near.remote].node == to)
            .fold(Traffic::default(), |sum, near| Traffic {
                frames: sum.frames + near.traffic.frames,
                bytes: sum.bytes + near.traffic.bytes,
            })
    }

    /// Checks, at any moment, that no live link has made or lost a credit. It looks at every link.
    #[doc(hidden)]
    pub fn check_credits(&self) -> Result<(), String> {
        let world = self.lock();
        // Every credit of a live link is with its sender, on a frame, with the receiver, or going back.
        for sender in &world.queue_pairs {
            let receiver = &world.queue_pairs[sender.remote];
            if !sender.is_alive() || !receiver.is_alive() {
                continue;
            }
            let (mut spender, mut taker) = (sender.credits.clone(), receiver.credits.clone());
            let unspent = std::iter::from_fn(|| spender.spend(Lane::Control)).count();
            let room = std::iter::from_fn(|| taker.on_message(0).ok()).count();
            let on_frames =
                under_way(sender, receiver).filter(|body| matches!(body, Body::Frame(_))).count();
            let returning: usize = under_way(receiver, sender)
                .map(|body| match body {
                    Body::Frame(data) => data.returned_credits as usize,
                    Body::Update(credits) => *credits as usize,
                    Body::Probe => 0,
                })
                .sum();
            if unspent + on_frames + returning != room {
                return Err(format!(
                    "seed {}: endpoint {} has room for {room} frames from endpoint {}, which has \
                 {unspent} credits, {on_frames} on frames and {returning} coming back",
                    world.seed, receiver.node, sender.node
                ));
            }
        }
        Ok(())
    }
}

/// The sends that `from` has posted and `to` has not yet polled.
fn under_way<'a>(from: &'a QueuePair, to: &'a QueuePair) -> impl Iterator<Item = &'a Body> {
    let sent =
        from.awaiting_doorbell.iter().chain(&from.in_transit).filter_map(|packet| match packet {
            Packet::Send { body, .. } => Some(body),
            _ => None,
        });
    sent.chain(to.completions.iter().filter_map(|entry| match entry {
        WorkCompletion::Received(body) => Some(body),
        _ => None,
    }))
}
