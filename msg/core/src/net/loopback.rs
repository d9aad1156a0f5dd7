//! The link from an endpoint to itself. With it, no protocol needs a case for its own rank.

use std::collections::VecDeque;

use tautline_driver::Posted;

use crate::types::FrameHeader;

pub(super) const MAX_PAYLOAD_BYTES: usize = 32 << 10;
/// Every call drains the loopback, so this bounds only what one long message holds at a time.
const MAX_FRAMES: usize = 4;

#[derive(Default)]
pub(crate) struct Loopback {
    frames: VecDeque<(FrameHeader, Vec<u8>)>,
    idle: Vec<Vec<u8>>,
}

impl Loopback {
    pub(super) fn send(&mut self, header: FrameHeader, parts: &[&[u8]]) -> Posted {
        if self.frames.len() == MAX_FRAMES {
            return Posted::NoCredit;
        }
        let mut payload = self.idle.pop().unwrap_or_default();
        parts.iter().for_each(|part| payload.extend_from_slice(part));
        self.frames.push_back((header, payload));
        Posted::Done
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }

    pub fn receive(&mut self) -> Option<(FrameHeader, Vec<u8>)> {
        self.frames.pop_front()
    }

    /// Takes back the buffer of a frame that has been handled.
    pub fn recycle(&mut self, mut payload: Vec<u8>) {
        payload.clear();
        self.idle.push(payload);
    }
}
