//! Tells another rank whether this rank has entered an operation.

use rustc_hash::FxHashMap;
use tautline_core::{
    CommId, Dispatch, FrameContext, FrameHeader, Lookup, ProcessId, Result, ServiceContext,
    ServiceEvent, Violation,
};

use super::question::try_post;
use crate::services::collective::Collectives;
use crate::services::recovery::agreement::Agreements;
use crate::services::recovery::frames::{Kind, SERVICE, Topic};
use crate::services::window::Windows;

#[derive(Default)]
pub(crate) struct Answers {
    /// The answers that wait for credit, by asker. `true` confirms.
    unsent: FxHashMap<ProcessId, bool>,
    /// Whether the present wait is only a pump's sleep, and not a wait of the program.
    is_pump_idle: bool,
    /// On a shared endpoint: says whether any thread or task waits for an operation.
    has_waiters: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Answers {
    /// Notes that a pump now makes the calls, so that only `has_waiters` shows a program's waits.
    pub fn set_shared(&mut self, has_waiters: Box<dyn Fn() -> bool + Send>) {
        self.has_waiters = Some(has_waiters);
    }

    pub fn set_pump_idle(&mut self, is_idle: bool) {
        self.is_pump_idle = is_idle;
    }

    /// Whether the program is blocked in the library. It then waits for some other rank, and so is
    /// not the rank that hangs.
    fn program_waits(&self, cx: &FrameContext) -> bool {
        cx.is_blocking() && !self.is_pump_idle || self.has_waiters.as_ref().is_some_and(|it| it())
    }

    /// Whether only the pump of a shared endpoint is in the library.
    pub fn program_computes(&self, cx: &FrameContext) -> bool {
        self.has_waiters.is_some() && !cx.is_closing() && !self.program_waits(cx)
    }

    #[cold]
    pub fn on_question(
        &mut self,
        cx: &mut FrameContext,
        (collectives, windows, agreements): (&Collectives, &mut Windows, &Agreements),
        from: ProcessId,
        header: FrameHeader,
    ) -> Result<Dispatch, Violation> {
        let FrameHeader { subject, argument, .. } = header;
        let in_comm = |has_entered: &dyn Fn(CommId) -> bool| match cx.comms().look_up(subject) {
            Lookup::Known(comm) => has_entered(comm),
            // This rank is in the call that creates the communicator, or has freed it.
            Lookup::Early | Lookup::Freed => true,
        };
        let has_entered = match header.detail.try_into()? {
            Topic::Collectives => in_comm(&|it| collectives.next_sequence(it) >= argument),
            Topic::Subset => in_comm(&|it| {
                collectives.last_subset(it).is_some_and(|(_, tag, _)| tag == argument)
            }),
            Topic::Agreements => in_comm(&|_| agreements.entered(subject) >= argument),
            Topic::Fences => windows.has_entered_fences(from, subject, argument),
            Topic::Post => windows.has_posted_to(from, subject),
            Topic::Complete => windows.has_completed_to(from, subject),
            Topic::Lock => windows.holds_no_lock_on(from, subject, argument),
            Topic::Service => true,
        };
        self.unsent.insert(from, has_entered || self.program_waits(cx));
        cx.schedule(SERVICE);
        Ok(Dispatch::Handled)
    }

    pub fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        match event {
            ServiceEvent::Ended(process) => _ = self.unsent.remove(&process),
            ServiceEvent::Connected(process) | ServiceEvent::Credit(process)
                if self.unsent.contains_key(&process) =>
            {
                cx.schedule(SERVICE);
            }
            _ => {}
        }
    }

    pub fn advance(&mut self, cx: &mut ServiceContext) {
        self.unsent.retain(|&to, &mut confirms| {
            cx.peers().is_alive(to) && !try_post(cx, to, Kind::Answer.header(0, confirms.into()))
        });
    }
}
