//! Sends the batches of records that wait, so that no access depends on a flush of its target.
//!
//! A run of small puts and updates shares frames. The run ends when a batch fills, or when the
//! caller waits, polls or makes another kind of call on a window. Then every batch is sent.

use tautline_driver::Posted;

use super::frames::{Kind, lane_for};
use super::table::Table;
use crate::courier::{Courier, NOTE};
use crate::state::Core;

#[derive(Default)]
pub(super) struct Batches {
    /// The window's wire id and the target of each batch that may have records.
    waiting: Vec<(u64, usize)>,
    /// Whether the present call has added a record.
    run_continues: bool,
}

impl Batches {
    #[inline]
    pub fn on_first_record(&mut self, window: u64, rank: usize) {
        self.waiting.push((window, rank));
    }

    #[inline]
    pub fn continue_run(&mut self) {
        self.run_continues = true;
    }

    /// Whether the call that is ending has added a record.
    #[inline]
    pub fn take_run_continues(&mut self) -> bool {
        std::mem::take(&mut self.run_continues)
    }

    /// Forgets a batch that has left with a signal. Only the newest entry is checked, because a
    /// stale entry does no harm.
    #[inline]
    pub fn on_sent(&mut self, window: u64, rank: usize) {
        self.waiting.pop_if(|newest| *newest == (window, rank));
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Sends each batch whose link has credit.
    #[inline(never)]
    pub fn send(&mut self, table: &mut Table, core: &Core, courier: &mut Courier) {
        self.waiting.retain(|&(id, rank)| {
            // A rank that has left a window must not touch the window again.
            let window = table.find(id).filter(|it| !it.is_broken() && !it.teardown.is_released);
            let Some(window) = window else { return false };
            let member = &mut window.members[rank];
            let (batch, process) = (member.records.batch(), &core.processes[member.process]);
            if batch.is_empty() || process.failure.is_some() {
                return false;
            }
            let header = Kind::Records.header(window.rank, member.id, 0);
            match courier.post(process.peer, lane_for(batch), header, &[batch], Some(NOTE)) {
                Posted::NoCredit => return true,
                posted => courier.notes_in_flight += usize::from(posted == Posted::InFlight),
            }
            member.records.on_batch_sent();
            false
        });
        // A batch that stayed for lack of credit may have been listed twice.
        self.waiting.sort_unstable();
        self.waiting.dedup();
    }
}
