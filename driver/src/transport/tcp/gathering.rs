//! Letting the kernel gather a run of small writes into few segments.
//!
//! A blocking send must reach the kernel before it returns, and a segment of its own costs several
//! times the system call. So a long run of them turns Nagle's algorithm on. What the kernel then
//! holds back waits for an acknowledgement, which these frames ask the reader to send at once.

use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::frame::KIND_PROMPT;
use crate::queue::queue_pair::{Frame, KIND_MESSAGE};

/// Frames in a row that each got a write of their own, after which the kernel gathers them.
const RUN_TO_GATHER: u32 = 8;
/// Longer frames fill segments well enough by themselves.
const GATHERED_BYTES: usize = 8 << 10;
/// A run ends after this many polls without a write.
pub(super) const POLLS_TO_END: u64 = 4;
/// How long the reader leaves such a stream alone: reading is what acknowledges, so one that kept up
/// would let nothing gather. It doubles as the run goes on, and so stays small beside the run.
const REST: RangeInclusive<Duration> = Duration::from_micros(8)..=Duration::from_micros(64);

/// The writer's side.
#[derive(Default)]
pub(super) struct Gathering {
    run: u32,
    is_on: bool,
}

impl Gathering {
    /// Counts a frame that is about to be written or queued, and gives its kind on the wire.
    #[inline]
    pub fn count(&mut self, stream: &TcpStream, frame: &Frame<'_>, continues: bool) -> u8 {
        let counts = continues && frame.kind == KIND_MESSAGE && frame.len <= GATHERED_BYTES;
        self.run = if counts { self.run.saturating_add(1) } else { 0 };
        self.set(stream, self.run > RUN_TO_GATHER);
        // The last frame that is not held back asks too, or the first that is would wait for a timer.
        if self.run >= RUN_TO_GATHER { KIND_PROMPT } else { frame.kind }
    }

    pub fn is_on(&self) -> bool {
        self.is_on
    }

    /// Notes that the peer has spoken, so the next frame may be a reply.
    #[inline]
    pub fn interrupt(&mut self) {
        self.run = 0;
    }

    /// Ends the run, and sends what the kernel holds back.
    pub fn end(&mut self, stream: &TcpStream) {
        self.run = 0;
        self.set(stream, false);
    }

    #[inline]
    fn set(&mut self, stream: &TcpStream, on: bool) {
        if std::mem::replace(&mut self.is_on, on) != on {
            // It fails only for a dead socket, which the next read or write reports.
            let _ = stream.set_nodelay(!on);
        }
    }
}

/// The reader's side.
#[derive(Default)]
pub(super) struct Prompting {
    /// Whether the kernel has been told to acknowledge all that has been read.
    prompted: bool,
    rest: Duration,
    resting_until: Option<Instant>,
}

impl Prompting {
    #[inline]
    pub fn note_read(&mut self) {
        self.prompted = false;
    }

    /// Acts on a frame's kind on the wire, and gives its own.
    #[inline]
    pub fn hear(&mut self, stream: Option<&TcpStream>, kind: u8) -> u8 {
        if kind != KIND_PROMPT {
            self.stop_resting();
            return kind;
        }
        if let (Some(stream), false) = (stream, std::mem::replace(&mut self.prompted, true)) {
            self.acknowledge(stream);
        }
        KIND_MESSAGE
    }

    #[inline(never)]
    fn acknowledge(&mut self, stream: &TcpStream) {
        // If this fails, the kernel's own timer sends the acknowledgement.
        let _ = rustix::net::sockopt::set_tcp_quickack(stream, true);
        self.rest = (2 * self.rest).clamp(*REST.start(), *REST.end());
        self.resting_until = Some(Instant::now() + self.rest);
    }

    #[inline]
    pub fn is_resting(&mut self) -> bool {
        self.resting_until.take_if(|until| Instant::now() >= *until);
        self.resting_until.is_some()
    }

    /// For when the run is over, or this side speaks and may want an answer.
    #[inline]
    pub fn stop_resting(&mut self) {
        (self.rest, self.resting_until) = (Duration::ZERO, None);
    }
}
