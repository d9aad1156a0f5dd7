//! Lets the kernel gather a run of small writes into few segments.
//!
//! A blocking send must reach the kernel before it returns, and a segment of its own costs several
//! times as much as the system call. So a long run of such sends turns Nagle's algorithm on. The
//! kernel then holds bytes back until an acknowledgement comes, so these frames ask the reader to
//! acknowledge at once.

use std::net::TcpStream;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::frame::KIND_QUICK_ACK;
use crate::queue::queue_pair::{Frame, KIND_MESSAGE};

/// Gathering starts after this many frames in a row have each had a write of their own.
const RUN_TO_GATHER: u32 = 8;
/// Longer frames fill segments well enough by themselves.
const GATHERED_BYTES: usize = 8 << 10;
/// A run ends after this many polls without a write.
pub(super) const POLLS_TO_END: u64 = 4;
/// How long the reader pauses between reads of such a stream. Each read acknowledges, so nothing
/// would gather without a pause. The pause doubles as the run goes on.
const READ_PAUSE: RangeInclusive<Duration> = Duration::from_micros(8)..=Duration::from_micros(64);

/// The writer's side: turns Nagle's algorithm on and off.
#[derive(Default)]
pub(super) struct Gathering {
    run: u32,
    pub is_on: bool,
}

impl Gathering {
    /// Counts a frame that is about to be written or queued, and returns its kind on the wire.
    #[inline]
    pub fn count(&mut self, stream: &TcpStream, frame: &Frame<'_>, continues: bool) -> u8 {
        let counts = continues && frame.kind == KIND_MESSAGE && frame.len <= GATHERED_BYTES;
        self.run = if counts { self.run.saturating_add(1) } else { 0 };
        self.set(stream, self.run > RUN_TO_GATHER);
        // Ask one frame early. Otherwise the first frame that is held back would wait for a timer.
        if self.run >= RUN_TO_GATHER { KIND_QUICK_ACK } else { frame.kind }
    }

    /// Ends the count, because bytes have come from the peer and the next frame may be a reply.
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
            // This fails only for a dead socket, which the next read or write reports.
            let _ = stream.set_nodelay(!on);
        }
    }
}

/// The reader's side: acknowledges at once, and then pauses.
#[derive(Default)]
pub(super) struct QuickAck {
    /// Whether the kernel has been told to acknowledge all that has been read.
    has_acknowledged: bool,
    pause: Duration,
    paused_until: Option<Instant>,
}

impl QuickAck {
    #[inline]
    pub fn note_read(&mut self) {
        self.has_acknowledged = false;
    }

    /// Acknowledges a frame that asks for it. Returns the kind with which the frame was posted.
    #[inline]
    pub fn on_frame(&mut self, stream: Option<&TcpStream>, kind: u8) -> u8 {
        if kind != KIND_QUICK_ACK {
            self.resume();
            return kind;
        }
        if let (Some(stream), false) = (stream, std::mem::replace(&mut self.has_acknowledged, true))
        {
            self.acknowledge(stream);
        }
        KIND_MESSAGE
    }

    #[inline(never)]
    fn acknowledge(&mut self, stream: &TcpStream) {
        // If this fails, the kernel's own timer sends the acknowledgement.
        let _ = rustix::net::sockopt::set_tcp_quickack(stream, true);
        self.pause = (2 * self.pause).clamp(*READ_PAUSE.start(), *READ_PAUSE.end());
        self.paused_until = Some(Instant::now() + self.pause);
    }

    #[inline]
    pub fn is_paused(&mut self) -> bool {
        self.paused_until.take_if(|until| Instant::now() >= *until);
        self.paused_until.is_some()
    }

    /// Ends the pause, because the run is over, or this side has sent and may want an answer.
    #[inline]
    pub fn resume(&mut self) {
        (self.pause, self.paused_until) = (Duration::ZERO, None);
    }
}
