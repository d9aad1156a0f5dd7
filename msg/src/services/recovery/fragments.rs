//! Splits a ballot into frames that fit the control lane, and reassembles it.

use rustc_hash::FxHashMap;
use tautline_core::{ControlFrame, FrameContext, FrameHeader, ProcessId, Result, Violation};
use tautline_driver::CONTROL_PAYLOAD_BYTES;

/// The `detail` of every fragment but the last.
const MORE: u8 = 1;
/// The most unfinished ballots from one sender. Its ballots interleave only when fragments are set
/// aside because their communicator does not exist yet.
const MAX_UNFINISHED: usize = 4;

/// A closing endpoint may drop these frames, but never only the later fragments of a ballot.
pub(super) fn send(cx: &mut FrameContext, to: ProcessId, header: FrameHeader, mut bytes: &[u8]) {
    let frame =
        |header, bytes| ControlFrame::with_payload(header, bytes).expendable_unless_linked();
    while bytes.len() > CONTROL_PAYLOAD_BYTES {
        let fragment;
        (fragment, bytes) = bytes.split_at(CONTROL_PAYLOAD_BYTES);
        cx.queue(to, frame(header.with_detail(MORE), fragment));
    }
    cx.queue(to, frame(header, bytes));
}

/// The unfinished ballots, by sender and then by series and number.
#[derive(Default)]
pub(super) struct Fragments(FxHashMap<ProcessId, FxHashMap<(u64, u64), Vec<u8>>>);

impl Fragments {
    /// Adds a fragment. Returns the ballot's bytes if that was the last one.
    pub fn receive(
        &mut self,
        from: ProcessId,
        header: FrameHeader,
        fragment: &[u8],
        limit_bytes: usize,
    ) -> Result<Option<Vec<u8>>, Violation> {
        let key = (header.subject, header.argument);
        let start = self.0.get_mut(&from).and_then(|unfinished| unfinished.remove(&key));
        let mut bytes = start.unwrap_or_default();
        bytes.extend_from_slice(fragment);
        if bytes.len() > limit_bytes {
            return Err("it sent a ballot that is too long for the job");
        }
        if header.detail != MORE {
            return Ok(Some(bytes));
        }
        let unfinished = self.0.entry(from).or_default();
        if unfinished.len() == MAX_UNFINISHED {
            return Err("it left too many ballots unfinished");
        }
        unfinished.insert(key, bytes);
        Ok(None)
    }

    pub fn forget(&mut self, from: ProcessId) {
        self.0.remove(&from);
    }
}
