//! An origin's records for one target: the batch that waits, and what the target has confirmed.

use tautline_core::{Result, Violation};

use super::frames::{Kind, Record, Signal};

/// Each count runs from the window's creation.
#[derive(Default)]
pub(crate) struct Records {
    /// The records that have not been sent yet.
    batch: Vec<u8>,
    made: u64,
    /// How many records the last `Flush` covered.
    flush_requested: u64,
    /// How many records the target is known to have applied.
    confirmed: u64,
    /// How many records belong to epochs that this rank has closed. No access may overtake them.
    closed: u64,
}

impl Records {
    #[inline]
    pub fn batch(&self) -> &[u8] {
        &self.batch
    }

    #[inline]
    pub(super) fn append(&mut self, record: Record, operand: &[u8]) {
        self.batch.extend_from_slice(bytemuck::bytes_of(&record));
        self.batch.extend_from_slice(operand);
    }

    #[inline]
    pub(super) fn count_one(&mut self) {
        self.made += 1;
    }

    #[inline]
    pub(super) fn on_batch_sent(&mut self) {
        self.batch.clear();
    }

    /// The `Flush` to send, unless every record is confirmed or covered by an earlier one.
    #[inline]
    pub fn request_flush(&mut self) -> Option<Signal> {
        (self.made > self.flush_requested.max(self.confirmed)).then(|| {
            self.flush_requested = self.made;
            Signal::new(Kind::Flush, 0, self.made)
        })
    }

    pub(super) fn on_flushed(&mut self, count: u64) -> Result<(), Violation> {
        if count > self.flush_requested {
            return Err("it confirmed a flush that was not asked for");
        }
        self.confirmed = self.confirmed.max(count);
        Ok(())
    }

    #[inline]
    pub fn are_confirmed(&self) -> bool {
        self.confirmed == self.made
    }

    /// Call this when the target has answered the newest record.
    pub fn confirm_all(&mut self) {
        self.confirmed = self.made;
    }

    #[inline]
    pub fn close_epoch(&mut self) {
        self.closed = self.made;
    }

    /// Call this when the target has done something that must follow the end of the closed epochs.
    pub fn confirm_closed_epochs(&mut self) {
        self.confirmed = self.confirmed.max(self.closed);
    }

    #[inline]
    pub fn are_closed_epochs_confirmed(&self) -> bool {
        self.confirmed >= self.closed
    }

    pub fn flush_covers_closed_epochs(&self) -> bool {
        self.flush_requested >= self.closed
    }
}
