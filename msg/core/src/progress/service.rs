//! How the protocols above point-to-point messaging plug into progress.

use std::time::Instant;

use super::frame_context::FrameContext;
use super::service_context::ServiceContext;
use crate::tables::{Completion, Owner};
use crate::types::*;

/// A state machine that progress drives. No method blocks or runs the caller's code.
///
/// Progress holds one service, which may hand each call on to others by its [`ServiceId`].
pub trait Service {
    /// Takes in a frame whose kind is not one of the core's.
    fn on_frame(
        &mut self,
        _cx: &mut FrameContext,
        _from: ProcessId,
        _header: FrameHeader,
        _payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        Err("it sent a frame with an unknown Kind")
    }

    /// A send or receive that a task [owns](crate::Owner::Service) has ended.
    fn on_part_ended(&mut self, _cx: &mut ServiceContext, _task: Task, _outcome: Result<Status>) {}

    /// Driver work with a task's [token](Task::token) has ended.
    fn on_work_ended(&mut self, _cx: &mut ServiceContext, _task: Task, _outcome: Result<u64>) {}

    /// Takes in an event, after the failure detector has.
    fn on_event(&mut self, _cx: &mut ServiceContext, _event: ServiceEvent) {}

    /// Does the work for which a service was [scheduled](FrameContext::schedule).
    fn advance(&mut self, _cx: &mut ServiceContext, _service: ServiceId) {}

    /// The caller would like a task's request undone. This may be ignored.
    fn cancel(&mut self, _cx: &mut ServiceContext, _task: Task) {}

    /// When [`ServiceEvent::Alarm`] is next needed. Progress asks after events and after `advance`.
    fn alarm(&self) -> Option<Instant> {
        None
    }

    /// A request has ended that a completion queue owns, or whose handle was dropped.
    fn on_completion(&mut self, _owner: Owner, _completion: Completion) {}
}
