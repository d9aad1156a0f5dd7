//! The set of queue pairs that are polled.
//!
//! Idle queue pairs are parked and cost nothing. The doorbell brings them back.

use super::doorbell::{BUCKETS, Doorbell, PollFlag};
use crate::queue::queue_pair::QueuePairId;
use crate::ring::sync::Fencing;

/// Polls between two sweeps for idle queue pairs. This many make the heavy fence negligible.
const POLLS_PER_SWEEP: u32 = 1 << 15;

/// What the poll set needs of a queue pair.
pub(crate) trait Pollable {
    /// The flag in which this end says whether it is parked.
    fn poll_flag(&self) -> &PollFlag;
    fn fencing(&self) -> Fencing;
    /// Returns credit. No record that was handed up may still be in use.
    fn return_credit(&mut self);
    /// Whether a poll would do anything. The peer notifies after whatever can make this true.
    fn has_work(&mut self) -> bool;
    /// Whether the queue pair has had traffic since the last sweep.
    fn active(&mut self) -> &mut bool;
}

struct Slot<L> {
    qp: Box<L>,
    parked: bool,
}

pub(crate) struct PollSet<L> {
    slots: Vec<Option<Slot<L>>>,
    polled: Vec<QueuePairId>,
    turn: usize,
    polls: u32,
}

impl<L: Pollable> PollSet<L> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), polled: Vec::new(), turn: 0, polls: 0 }
    }

    pub fn insert(&mut self, id: QueuePairId, qp: L) {
        if self.slots.len() <= id as usize {
            self.slots.resize_with(id as usize + 1, || None);
        }
        self.slots[id as usize] = Some(Slot { qp: Box::new(qp), parked: false });
        self.polled.push(id);
    }

    pub fn remove(&mut self, id: QueuePairId) {
        self.polled.retain(|&other| other != id);
        if let Some(slot) = self.slots.get_mut(id as usize) {
            *slot = None;
        }
    }

    #[inline]
    pub fn get(&self, id: QueuePairId) -> Option<&L> {
        self.slots.get(id as usize)?.as_ref().map(|slot| &*slot.qp)
    }

    #[inline]
    pub fn get_mut(&mut self, id: QueuePairId) -> Option<&mut L> {
        self.slots.get_mut(id as usize)?.as_mut().map(|slot| &mut *slot.qp)
    }

    pub fn iter(&self) -> impl Iterator<Item = &L> {
        self.slots.iter().flatten().map(|slot| &*slot.qp)
    }

    /// Puts a parked queue pair back among the polled ones.
    #[inline(never)]
    pub fn unpark(&mut self, id: QueuePairId) {
        if let Some(Some(slot)) = self.slots.get_mut(id as usize)
            && std::mem::take(&mut slot.parked)
        {
            slot.qp.poll_flag().resume();
            *slot.qp.active() = true;
            self.polled.push(id);
        }
    }

    /// Calls `ask` for each polled queue pair in turn, until one returns something.
    #[inline]
    pub fn poll<T>(
        &mut self,
        doorbell: &Doorbell,
        mut ask: impl FnMut(&mut L) -> Option<T>,
    ) -> Option<T> {
        let called = doorbell.answer();
        self.polls = self.polls.wrapping_add(1);
        if called != 0 {
            self.unpark_rung(called);
        }
        if self.polls.is_multiple_of(POLLS_PER_SWEEP) {
            self.sweep();
        }
        for _ in 0..self.polled.len() {
            self.turn = if self.turn + 1 >= self.polled.len() { 0 } else { self.turn + 1 };
            let found = ask(self.get_mut(self.polled[self.turn])?);
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// The queue pair that was polled last.
    #[inline(always)]
    pub fn current(&mut self) -> Option<&mut L> {
        self.get_mut(*self.polled.get(self.turn)?)
    }

    #[inline(always)]
    pub fn polled_count(&self) -> usize {
        self.polled.len()
    }

    /// Parks every queue pair, so that a peer that publishes anything must ring the doorbell.
    /// `false` if a queue pair has work.
    pub fn park_all(&mut self) -> bool {
        let busy = self
            .polled
            .iter()
            .any(|&id| self.slots[id as usize].as_mut().is_some_and(|slot| slot.qp.has_work()));
        if !busy {
            let all = std::mem::take(&mut self.polled);
            self.polled = self.park(all);
        }
        self.polled.is_empty()
    }

    /// Parks the queue pairs that have had no traffic since the last sweep.
    #[cold]
    pub fn sweep(&mut self) {
        if self.polled.len() > 1 {
            let slots = &mut self.slots;
            let is_idle = |id: &mut QueuePairId| {
                slots[*id as usize].as_mut().is_some_and(|slot| !std::mem::take(slot.qp.active()))
            };
            let idle = self.polled.extract_if(.., is_idle).collect();
            let busy = self.park(idle);
            self.polled.extend(busy);
        }
    }

    #[cold]
    fn unpark_rung(&mut self, mut called: u64) {
        while called != 0 {
            for id in (called.trailing_zeros()..self.slots.len() as u32).step_by(BUCKETS as usize) {
                if self.get(id).is_some_and(|qp| qp.poll_flag().has_rung()) {
                    self.unpark(id);
                }
            }
            called &= called - 1;
        }
    }

    /// Parks queue pairs that have been taken off the polled list. Returns those that must go back.
    fn park(&mut self, mut ids: Vec<QueuePairId>) -> Vec<QueuePairId> {
        if ids.is_empty() {
            return ids;
        }
        for &id in &ids {
            self.get_mut(id).into_iter().for_each(L::return_credit);
        }
        let qps = || ids.iter().filter_map(|&id| self.get(id));
        let asymmetric = qps().any(|qp| qp.fencing() == Fencing::Asymmetric);
        let fencing = if asymmetric { Fencing::Asymmetric } else { Fencing::Symmetric };
        let fenced = PollFlag::park(qps().map(L::poll_flag), fencing);
        ids.retain(|&id| {
            let Some(slot) = &mut self.slots[id as usize] else { return false };
            slot.parked = fenced && !slot.qp.has_work();
            if !slot.parked {
                slot.qp.poll_flag().resume();
            }
            !slot.parked
        });
        ids
    }
}
