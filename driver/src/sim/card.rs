//! One-sided work as a card does it: late, in pieces, and with no call by the target.

use std::sync::atomic::Ordering;

use super::events::Event;
use super::queue_pair::WorkCompletion;
use super::wire;
use super::world::World;
use crate::memory::{Access, Span};
use crate::queue::queue_pair::{Action, Work};
use crate::types::{Atomic, WorkStatus};

const MAX_PIECES: usize = 4;
/// How often work on a cut path is tried again before the peer counts as unreachable.
const RETRIES: u64 = 16;

pub(super) struct Transfer {
    pub serial: u64,
    pub work: Work,
    /// The value that an atomic update found.
    pub earlier: u64,
    left: usize,
    piece_len: usize,
    /// A card promises no order of bytes, so half of all transfers land back to front.
    backwards: bool,
}

pub(super) fn start(world: &mut World, id: usize, work: Work) {
    world.counters.transfers += 1;
    let (serial, len) = (world.counters.transfers, work.action.len());
    let whole = matches!(work.action, Action::Atomic(_));
    let node = world.queue_pairs[id].node;
    let piece_len = if whole { len } else { len.div_ceil(world.pieces(node, MAX_PIECES)) };
    let backwards = world.lands_backwards(node);
    let transfer = Transfer { serial, work, earlier: 0, left: len, piece_len, backwards };
    world.queue_pairs[id].transfers.push(transfer);
    world.after_delay(Event::Piece(id, serial));
}

/// Moves one piece or, after the last, completes the work.
pub(super) fn land(world: &mut World, id: usize, serial: u64) {
    let near = &world.queue_pairs[id];
    let far = &world.queue_pairs[near.remote];
    let index = near.transfers.iter().position(|transfer| transfer.serial == serial);
    let (true, Some(index)) = (near.is_alive(), index) else { return };
    if wire::is_cut(world, id) {
        let pause = world.nodes[near.node].host_timeout / RETRIES + 1;
        world.events.after(pause, Event::Piece(id, serial));
        return;
    }
    if near.transfers[index].left == 0 {
        world.queue_pairs[id].completions.push_back(WorkCompletion::Transferred(serial));
        return world.mark_ready(id);
    }
    // The far end's goodbye is on its way, and will flush this transfer.
    if !far.is_alive() {
        return;
    }
    let (exposed, far_id) = (&world.nodes[far.node].exposed, near.remote);
    let transfer = &mut world.queue_pairs[id].transfers[index];
    // The key is looked up for every piece, since it may be revoked between any two.
    let moved = match exposed.get(&transfer.work.key.id) {
        Some((memory, access, only)) if only.is_none_or(|only| only == far_id) => {
            transfer.move_piece(memory, *access)
        }
        _ => Err(WorkStatus::RemoteAccess),
    };
    match moved {
        Ok(len) => {
            world.queue_pairs[id].traffic.bytes += len as u64;
            world.counters.bytes += len as u64;
            world.after_delay(Event::Piece(id, serial));
        }
        Err(status) => wire::fail_with(world, id, status),
    }
}

impl Transfer {
    fn move_piece(&mut self, remote: &Span, access: Access) -> Result<usize, WorkStatus> {
        let Work { action, offset, .. } = &self.work;
        let permitted = access == Access::ReadWrite || matches!(action, Action::Read(_));
        if !permitted || offset + action.len() as u64 > remote.len() as u64 {
            return Err(WorkStatus::RemoteAccess);
        }
        let (offset, len) = (*offset as usize, self.piece_len.min(self.left));
        let at = if self.backwards { self.left - len } else { action.len() - self.left };
        let copy = |from: &Span, from_at, to: &Span, to_at| {
            let mut piece = vec![0; len];
            from.copy_to(from_at, &mut piece);
            to.copy_from(to_at, &piece);
        };
        match action {
            Action::Read(into) => copy(remote, offset + at, into, at),
            Action::Write(from) => copy(from, at, remote, offset + at),
            Action::Atomic(_) if !(remote.as_ptr().addr() + offset).is_multiple_of(8) => {
                return Err(WorkStatus::RemoteInvalidRequest);
            }
            Action::Atomic(update) => {
                let word = remote.word(offset);
                // Relaxed: the world's lock orders every access by a card.
                self.earlier = word.load(Ordering::Relaxed);
                let new = match *update {
                    Atomic::Add(amount) => self.earlier.wrapping_add(amount),
                    Atomic::CompareSwap { expected, new } if expected == self.earlier => new,
                    Atomic::CompareSwap { .. } => self.earlier,
                };
                word.store(new, Ordering::Relaxed);
            }
        }
        self.left -= len;
        Ok(len)
    }
}
