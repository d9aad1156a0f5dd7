//! Sends the batches of records that wait, so that no access depends on a flush of its target.
//!
//! A run of small puts and updates shares frames. The run ends when a batch fills, or when the
//! caller waits, polls or makes another kind of call on a window. Then every batch is sent.

use tautline_core::ServiceContext;
use tautline_driver::Posted;

use super::frames::{Kind, lane_for};
use super::table::Table;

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
    pub fn send(&mut self, table: &mut Table, cx: &mut ServiceContext) {
        self.waiting.retain(|&(id, rank)| {
            // A rank that has left a window must not touch the window again.
            let window =
                table.find(id).filter(|it| !it.is_broken() && !it.teardown().is_released());
            let Some(window) = window else { return false };
            let own_rank = window.rank();
            let member = &mut window.members_mut()[rank];
            let batch = member.records.batch();
            if batch.is_empty() || cx.peers().failure(member.process).is_some() {
                return false;
            }
            let header = Kind::Records.header(own_rank, member.id, 0);
            if cx.post_unowned(member.process, lane_for(batch), header, batch) == Posted::NoCredit {
                return true;
            }
            member.records.on_batch_sent();
            false
        });
        // A batch that stayed for lack of credit may have been listed twice.
        self.waiting.sort_unstable();
        self.waiting.dedup();
    }
}
