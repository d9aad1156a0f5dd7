//! The link from an endpoint to itself, so that no protocol needs a case of its own for that.

use std::collections::VecDeque;

use tautline_driver::{Header, Posted};

use crate::wire::Head;

pub(crate) const MAX_PAYLOAD_BYTES: usize = 32 << 10;
/// Frames are drained before any call returns, so this bounds only what a long message holds.
const MAX_FRAMES: usize = 4;

#[derive(Default)]
pub(crate) struct Mirror {
    frames: VecDeque<(Head, Vec<u8>)>,
    spare: Vec<Vec<u8>>,
}

impl Mirror {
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
        payload.clear();
        self.spare.push(payload);
    }
}
