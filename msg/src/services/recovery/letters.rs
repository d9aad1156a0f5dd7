//! Carries values of any length as a series of notes that each fit the control lane.

use rustc_hash::FxHashMap;
use tautline_driver::CONTROL_PAYLOAD_BYTES;

use crate::state::{Core, Note, ProcessId};
use crate::wire::{Head, Violation};

/// In a head's `detail`: the letter goes on in a further frame.
const MORE: u8 = 1;
/// A sender's letters do not mix, except with one that was put aside as early.
const MAX_UNFINISHED: usize = 4;

pub(crate) fn send(core: &mut Core, to: ProcessId, head: Head, mut bytes: &[u8]) {
    while bytes.len() > CONTROL_PAYLOAD_BYTES {
        let page;
        (page, bytes) = bytes.split_at(CONTROL_PAYLOAD_BYTES);
        core.processes.note(to, Note::with_payload(head.with_detail(MORE), page));
    }
    core.processes.note(to, Note::with_payload(head, bytes));
}

/// The letters of which only the start has come, by sender, subject and argument.
#[derive(Default)]
pub(crate) struct Letters(FxHashMap<ProcessId, FxHashMap<(u64, u64), Vec<u8>>>);

impl Letters {
    /// Takes in a frame, and returns the letter if that was its end.
    pub fn receive(
        &mut self,
        from: ProcessId,
        head: Head,
        page: &[u8],
        limit_bytes: usize,
    ) -> Result<Option<Vec<u8>>, Violation> {
        let key = (head.subject, head.argument);
        let start = self.0.get_mut(&from).and_then(|unfinished| unfinished.remove(&key));
        let mut bytes = start.unwrap_or_default();
        bytes.extend_from_slice(page);
        if bytes.len() > limit_bytes {
            return Err("it sent a ballot that is too long for the job");
        }
        if head.detail != MORE {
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
