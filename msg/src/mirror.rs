//! The link from an endpoint to itself, so that no protocol needs a case of its own for that.

use std::collections::VecDeque;

use tautline_driver::internal::heap::{Exhausted, Table};
use tautline_driver::{Header, Posted};

use crate::wire::Head;

pub(crate) const MAX_PAYLOAD_BYTES: usize = 32 << 10;
/// Frames are drained before any call returns, so this bounds only what a long message holds.
const MAX_FRAMES: usize = 4;
/// Buffers up to this size are small needs, which are not checked for.
const SMALL_BYTES: usize = 4 << 10;

#[derive(Default)]
pub(crate) struct Mirror {
    frames: VecDeque<(Head, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
    /// Whether it has all the buffers that it can need, at their full size.
    is_grown: bool,
}

impl Mirror {
    /// Makes sure that a message of this length takes no large allocation.
    pub fn make_room(&mut self, len: usize) -> Result<(), Exhausted> {
        if len > SMALL_BYTES && !self.is_grown {
            // One more for the frame that is being read.
            self.spare.resize_with(MAX_FRAMES + 1, Vec::new);
            self.spare.iter_mut().try_for_each(|buffer| buffer.make_room(MAX_PAYLOAD_BYTES))?;
            self.is_grown = true;
        }
        Ok(())
    }

    pub fn send(&mut self, header: Header, parts: &[&[u8]]) -> Posted {
        if self.frames.len() == MAX_FRAMES {
            return Posted::NoCredit;
        }
        let mut payload = self.spare.pop().unwrap_or_default();
        parts.iter().for_each(|part| payload.extend_from_slice(part));
        self.frames.push_back((Head::from_words(header), payload));
        Posted::Done
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn receive(&mut self) -> Option<(Head, Vec<u8>)> {
        self.frames.pop_front()
    }

    pub fn recycle(&mut self, mut payload: Vec<u8>) {
        if !self.is_grown || payload.capacity() >= MAX_PAYLOAD_BYTES {
            payload.clear();
            self.spare.push(payload);
        }
    }
}
