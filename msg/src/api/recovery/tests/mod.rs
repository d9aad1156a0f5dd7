//! Tests that forge the frames of the failure detector and of recovery.

mod dismissal;
mod frames;

use tautline_core::{ControlFrame, FrameHeader};

/// The detector's frame kinds, from `docs/wire-format.md`.
const FATES: u8 = 96;
const ARRIVAL: u8 = 97;
const REVOKE: u8 = 98;
const RELAYED: u8 = 99;

fn frame(kind: u8, subject: u64, argument: u64, payload: &[u8]) -> ControlFrame {
    ControlFrame::with_payload(FrameHeader::new(kind, subject, argument), payload)
}
