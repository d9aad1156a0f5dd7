//! Sends the records that wait in batches, so that no access depends on a flush of its target.
//!
//! A run of small puts and updates shares frames. The run ends when a batch fills, or when the
//! caller waits, polls or makes another call on a window. Then every batch goes.

use tautline_driver::Posted;

use super::Windows;
use super::frames::{Kind, lane_for};
use crate::courier::{Courier, NOTE};
use crate::state::Core;

#[derive(Default)]
pub(super) struct Batches {
    /// The window's id and the target of each batch that may have records.
    waiting: Vec<(u64, usize)>,
    /// Whether the present call has continued the run.
    pub is_filling: bool,
}

impl Batches {
    /// Notes that a batch has its first record.
    #[inline]
    pub fn on_begun(&mut self, window: u64, rank: usize) {
        self.waiting.push((window, rank));
    }

    /// Notes that a batch has left with another frame. Only the newest is worth looking for.
    #[inline]
    pub fn on_sent(&mut self, window: u64, rank: usize) {
        self.waiting.pop_if(|newest| *newest == (window, rank));
    }
}

impl Windows {
    /// Sends each batch whose link has credit. The engine calls this before it waits or polls.
    #[inline(always)]
    pub fn send_batches(&mut self, core: &Core, courier: &mut Courier) {
        if !self.batches.waiting.is_empty() {
            self.send_waiting_batches(core, courier);
        }
    }

    #[inline(never)]
    fn send_waiting_batches(&mut self, core: &Core, courier: &mut Courier) {
        self.batches.waiting.retain(|&(id, rank)| {
            // A rank that has left a window must not touch it again.
            let window = self.table.find(id);
            let Some(window) = window.filter(|it| it.broken.is_none() && !it.parting.released)
            else {
                return false;
            };
            let member = &mut window.members[rank];
            let (batch, process) = (&mut member.frames.batch, &core.processes[member.process]);
            if batch.is_empty() || process.failure.is_some() {
                return false;
            }
            let head = Kind::Records.head(window.rank, member.id, 0);
            match courier.post(process.peer, lane_for(batch), head, &[batch], Some(NOTE)) {
                Posted::NoCredit => return true,
                posted => courier.notes_in_flight += usize::from(posted == Posted::InFlight),
            }
            batch.clear();
            false
        });
        // A batch that stayed for want of credit may be listed again later.
        self.batches.waiting.sort_unstable();
        self.batches.waiting.dedup();
    }
}
