//! Hands each call of the core to the service that it is for.

use std::time::Instant;

use tautline_core::{
    Completion, ControlFrame, Dispatch, FrameContext, FrameHeader, Owner, ProcessId, Result,
    Service, ServiceContext, ServiceEvent, ServiceId, Status, Task, Violation,
};

use super::close::{Linger, PING, PONG, Pings};
use super::collective::{self, Collectives};
use super::communicator::{self, Dropouts};
use super::connect::{self, Connections};
use super::failures::Failures;
use super::queues::CompletionQueues;
use super::recovery::{self, Recovery};
use super::revoke::{RELAYED, Revokes};
use super::window::{self, Windows};

/// The services of one endpoint. Each guards its own state. This only bundles them, so that they
/// can be borrowed separately.
#[derive(Default)]
pub(crate) struct Services {
    pub queues: CompletionQueues,
    pub failures: Failures,
    pub revokes: Revokes,
    pub linger: Linger,
    pub pings: Pings,
    pub collectives: Collectives,
    pub dropouts: Dropouts,
    pub windows: Windows,
    pub connections: Connections,
    pub recovery: Recovery,
}

impl Services {
    /// After a shutdown that left a writer behind, leaks the memory that it may still write.
    pub fn leak(&mut self, cx: &ServiceContext) {
        self.windows.leak(cx);
        self.collectives.leak();
    }

    #[inline]
    fn get(&mut self, service: ServiceId) -> &mut dyn Service {
        match service {
            collective::SERVICE => &mut self.collectives,
            window::SERVICE => &mut self.windows,
            connect::SERVICE => &mut self.connections,
            recovery::SERVICE => &mut self.recovery,
            _ => unreachable!("{service:?} has no tasks and is never scheduled"),
        }
    }
}

impl Service for Services {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        match header.kind {
            PING => {
                let computes = self.recovery.answers.program_computes(cx);
                Ok(Pings::on_ping(cx, from, computes))
            }
            PONG => self.pings.on_pong(from, header),
            communicator::DROPPED_OUT => self.dropouts.on_frame(cx, from, header, payload),
            32..64 => self.collectives.on_frame(cx, from, header, payload),
            64..96 => self.windows.on_frame(cx, from, header, payload),
            ControlFrame::REVOKE => Ok(self.revokes.on_revoke(cx, from, header)),
            RELAYED => Ok(self.revokes.on_relayed(cx, from, header)),
            // A rank that looks for absent ones may ask about a collective or a window.
            recovery::QUESTION => {
                let asked = (&self.collectives, &mut self.windows, &self.recovery.agreements);
                self.recovery.answers.on_question(cx, asked, from, header)
            }
            96..128 => self.recovery.on_frame(cx, from, header, payload),
            128..160 => self.connections.on_frame(cx, from, header, payload),
            _ => Err("it sent a frame with an unknown Kind"),
        }
    }

    fn on_part_ended(&mut self, cx: &mut ServiceContext, task: Task, outcome: Result<Status>) {
        self.get(task.service).on_part_ended(cx, task, outcome);
    }

    fn on_work_ended(&mut self, cx: &mut ServiceContext, task: Task, outcome: Result<u64>) {
        self.get(task.service).on_work_ended(cx, task, outcome);
    }

    fn on_event(&mut self, cx: &mut ServiceContext, event: ServiceEvent) {
        // A revoke goes first, so that other ranks hear of it before they hear of what it has failed.
        self.revokes.on_event(cx, event);
        self.failures.on_event(cx, event);
        if let ServiceEvent::Alarm(now) = event {
            let must_flush = self.recovery.agreements.any_has_caller();
            self.linger.on_alarm(cx, &mut self.revokes, now, must_flush);
        }
        self.collectives.on_event(cx, event);
        self.dropouts.on_event(cx, event);
        self.windows.on_event(cx, event);
        self.recovery.on_event(cx, event);
        self.connections.on_event(cx, event);
    }

    fn advance(&mut self, cx: &mut ServiceContext, service: ServiceId) {
        self.get(service).advance(cx, service);
        if service == recovery::SERVICE {
            self.recovery.dismiss(cx, &self.revokes);
        }
    }

    fn cancel(&mut self, cx: &mut ServiceContext, task: Task) {
        self.get(task.service).cancel(cx, task);
    }

    fn alarm(&self) -> Option<Instant> {
        let alarms = [self.collectives.alarm(), self.connections.alarm(), self.recovery.alarm()];
        alarms.into_iter().chain([self.windows.alarm(), self.linger.alarm()]).flatten().min()
    }

    #[inline]
    fn on_completion(&mut self, owner: Owner, completion: Completion) {
        self.queues.on_completion(owner, completion);
    }
}
