//! Pings, which tell a peer that computes from a peer that has no use for this rank's sends.
//!
//! Closing waits for the first kind as long as it takes. The second kind calls the library, and may
//! itself be waiting for this rank to leave.

use rustc_hash::FxHashMap;
use tautline_core::{ControlFrame, Dispatch, FrameContext, FrameHeader, ProcessId, Violation};

/// From a rank that is closing: asks whether the peer is busy.
pub(crate) const PING: u8 = 10;
/// The answer. Its subject is 1 if the peer is busy, and else 0.
pub(crate) const PONG: u8 = 11;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Answer {
    Awaited,
    Busy,
    Idle,
}

/// What has come of the last ping to each process.
#[derive(Default)]
pub(crate) struct Pings(FxHashMap<ProcessId, Answer>);

impl Pings {
    /// Whether a process has ended, or has answered the last ping as idle. Sends the next ping,
    /// unless one is unanswered.
    pub fn is_idle(&mut self, cx: &mut FrameContext, process: ProcessId) -> bool {
        let last = self.0.insert(process, Answer::Awaited);
        if last != Some(Answer::Awaited) {
            cx.queue(process, ControlFrame::new(FrameHeader::new(PING, 0, 0)));
        }
        last == Some(Answer::Idle) || !cx.peers().is_alive(process)
    }

    /// Answers a ping. This rank is busy if its program computes, or if it is fetching a message
    /// from the process that asks.
    pub fn on_ping(cx: &mut FrameContext, from: ProcessId, program_computes: bool) -> Dispatch {
        let is_fetching = cx.requests().running().any(|(_, it)| it.fetches_from() == Some(from));
        let is_busy = program_computes || is_fetching;
        cx.queue(from, ControlFrame::new(FrameHeader::new(PONG, is_busy.into(), 0)));
        Dispatch::Handled
    }

    pub fn on_pong(&mut self, from: ProcessId, header: FrameHeader) -> Result<Dispatch, Violation> {
        let answer = self.0.get_mut(&from).filter(|answer| **answer == Answer::Awaited);
        *answer.ok_or("it answered a ping that was not sent")? =
            if header.subject == 0 { Answer::Idle } else { Answer::Busy };
        Ok(Dispatch::Handled)
    }
}
