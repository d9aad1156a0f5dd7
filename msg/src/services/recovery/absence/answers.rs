//! Telling another rank whether this one has entered an operation.

use rustc_hash::FxHashMap;

use super::{Topic, try_post};
use crate::courier::Courier;
use crate::engine::{Borrowed, Engine};
use crate::fault::frames::FaultKind;
use crate::protocol::{Family, News, Protocols};
use crate::state::{Context, Core, Lookup, ProcessId};
use crate::wire::{Head, Violation};

#[derive(Default)]
pub(crate) struct Answers {
    /// Whether this rank confirms, for each process that has yet to be told.
    unsent: FxHashMap<ProcessId, bool>,
    /// Whether the wait under way is a pump's sleep, which says nothing about the program.
    is_idle: bool,
    has_waiters: Option<Box<dyn Fn() -> bool + Send>>,
}

impl Answers {
    /// Whether the program waits in the library, and so is held up by another rank if at all.
    fn program_waits(&self, core: &Core) -> bool {
        core.is_waiting && !self.is_idle || self.has_waiters.as_ref().is_some_and(|it| it())
    }

    /// Whether the endpoint is shared, and the program neither waits for it nor closes it.
    pub fn program_computes(&self, core: &Core) -> bool {
        self.has_waiters.is_some() && !core.closing && !self.program_waits(core)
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
                && !try_post(core, courier, to, FaultKind::Answer.head(0, confirms.into()))
        });
    }
}

/// For a shared endpoint: `has_waiters` says whether the program waits for one of its operations.
pub(crate) fn count_waiters(engine: &mut Engine, has_waiters: impl Fn() -> bool + Send + 'static) {
    engine.protocols.faults.answers.has_waiters = Some(Box::new(has_waiters));
}

/// A pump's sleep in a simulation, until something has happened.
pub(crate) fn idle(engine: &mut Borrowed<'_>) {
    engine.protocols.faults.answers.is_idle = true;
    engine.wait_until(None, |engine| engine.eventful);
    engine.protocols.faults.answers.is_idle = false;
}

/// Takes in a question, whose answer may depend on any protocol.
#[cold]
pub(crate) fn on_question(
    core: &mut Core,
    protocols: &mut Protocols,
    from: ProcessId,
    head: Head,
) -> Result<(), Violation> {
    let Protocols { windows, faults, .. } = protocols;
    let Head { subject, argument, .. } = head;
    let mut in_comm = |has_entered: &dyn Fn(&Context) -> bool| match core.contexts.look_up(subject)
    {
        Lookup::Known(comm) => has_entered(&core.contexts[comm]),
        // It is inside the call that makes the communicator, or has finished with that.
        Lookup::Early | Lookup::Freed => true,
    };
    let has_entered = match head.detail.try_into()? {
        Topic::Collectives => in_comm(&|it| it.collectives.next_sequence() >= argument),
        Topic::Subset => in_comm(&|it| {
            it.collectives.last_subset.as_ref().is_some_and(|&(_, tag, _)| tag == argument)
        }),
        Topic::Agreements => in_comm(&|_| faults.agreements.entered(subject) >= argument),
        topic => windows.has_entered(from, subject, (topic, argument)),
    };
    let confirms = has_entered || faults.answers.program_waits(core);
    faults.answers.unsent.insert(from, confirms);
    core.schedule(Family::Fault);
    Ok(())
}
