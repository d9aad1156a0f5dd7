//! Tells another rank whether this rank has entered an operation.

use rustc_hash::FxHashMap;

use super::question::try_post;
use crate::courier::Courier;
use crate::protocol::{Family, News};
use crate::services::collective::Collectives;
use crate::services::recovery::agreement::Agreements;
use crate::services::recovery::frames::{Kind, Topic};
use crate::services::window::Windows;
use crate::state::{CommId, Core, Lookup, ProcessId};
use crate::wire::{Head, Violation};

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
    pub fn set_has_waiters(&mut self, has_waiters: impl Fn() -> bool + Send + 'static) {
        self.has_waiters = Some(Box::new(has_waiters));
    }

    pub fn set_pump_idle(&mut self, is_idle: bool) {
        self.is_pump_idle = is_idle;
    }

    /// Whether the program is blocked in the library. It then waits for some other rank, and so is
    /// not the rank that hangs.
    fn program_waits(&self, core: &Core) -> bool {
        core.is_waiting && !self.is_pump_idle || self.has_waiters.as_ref().is_some_and(|it| it())
    }

    /// Whether only the pump of a shared endpoint is in the library.
    pub fn program_computes(&self, core: &Core) -> bool {
        self.has_waiters.is_some() && !core.closing && !self.program_waits(core)
    }

    #[cold]
    pub fn on_question(
        &mut self,
        core: &mut Core,
        (collectives, windows, agreements): (&Collectives, &mut Windows, &Agreements),
        from: ProcessId,
        head: Head,
    ) -> Result<(), Violation> {
        let Head { subject, argument, .. } = head;
        let mut in_comm =
            |has_entered: &dyn Fn(CommId) -> bool| match core.contexts.look_up(subject) {
                Lookup::Known(comm) => has_entered(comm),
                // This rank is in the call that creates the communicator, or has freed it.
                Lookup::Early | Lookup::Freed => true,
            };
        let has_entered = match head.detail.try_into()? {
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
        self.unsent.insert(from, has_entered || self.program_waits(core));
        core.schedule(Family::Fault);
        Ok(())
    }

    pub fn on_news(&mut self, core: &mut Core, news: News) {
        match news {
            News::Ended(process) => _ = self.unsent.remove(&process),
            News::Credit(process) if self.unsent.contains_key(&process) => {
                core.schedule(Family::Fault);
            }
            _ => {}
        }
    }

    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        self.unsent.retain(|&to, &mut confirms| {
            core.processes.get(to).is_some_and(|process| process.failure.is_none())
                && !try_post(core, courier, to, Kind::Answer.header(0, confirms.into()))
        });
    }
}
