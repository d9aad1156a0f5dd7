//! Turns a bad work completion into the failure of its link.
//!
//! Polling checks the status of every completion. `types/status.rs` gives each bad status its cause
//! and its words, and this file adds what the port knows. The failure then ends the link, and
//! becomes the error of all its unfinished work.

use super::port::{NO_PATH, Port};
use super::ranking::Ranked;
use crate::types::{Cause, Failure, WorkStatus};

/// The failure that a bad status stands for. `has_heard` says whether the peer's card has ever
/// answered on this queue pair.
pub(super) fn to_failure(port: &Port, status: WorkStatus, has_heard: bool) -> Failure {
    let mut failure = Failure::of_status(status, &port.to_string());
    if status == WorkStatus::RetriesExceeded && !has_heard {
        failure = failure.with_advice(NO_PATH);
    }
    // Do not blame the peer for its silence while the local port is down.
    if failure.cause() != Cause::Protocol && !port.is_up() {
        failure = failure.made_local(format!("{port} is down (status {})", status.code()));
    }
    failure
}

/// Whether the status of a receive means that the peer's frame was larger than the slot.
pub(super) fn is_oversize(port: &Port, status: WorkStatus) -> bool {
    status == WorkStatus::LocalLength
        || (status == WorkStatus::LocalQueuePair && port.is_emulated())
}
