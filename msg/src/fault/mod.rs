//! Faults: noticing them, and spreading the news.
//!
//! `docs/faults.md` describes what callers see, and [`frames`] what goes on the wire.

mod chores;
mod events;
pub(crate) mod frames;
pub(crate) mod gossip;
mod linger;
pub(crate) mod notice;
pub(crate) mod revoke;
pub(crate) mod ring;
pub(crate) mod roster;
#[cfg(test)]
mod tests;
mod verdict;

use std::time::Instant;

pub use events::FailureEvent;
pub(crate) use frames::is_orderly;
use frames::{Fate, FaultKind};
use linger::Linger;
use notice::Notice;
use revoke::Revokes;
use tautline_driver::Failure;

use crate::courier::Courier;
use crate::protocol::{Heard, News};
use crate::state::{CommId, Core, ProcessId};
use crate::wire::{Head, Violation};
use crate::{Address, Cause};

#[derive(Default)]
pub(crate) struct Faults {
    pub notice: Notice,
    pub revokes: Revokes,
    linger: Linger,
}

impl Faults {
    /// Starts to watch this rank's neighbours in the job.
    pub fn start(
        core: &mut Core,
        courier: &mut Courier,
        world: CommId,
        addresses: &[Option<Address>],
    ) -> Self {
        let notice = Notice::start(core, courier, world, addresses);
        let (world, is_replacement) = (&mut core.contexts[world], notice.me().incarnation > 0);
        // The others' world has its predecessor in it, so nothing may be sent on its own.
        (world.revoked, world.detours) = (is_replacement, is_replacement);
        Self { notice, ..Self::default() }
    }

    /// Whether this rank's death would now be noticed, and no neighbour waits for it to call.
    pub fn is_watched(&self, core: &Core, courier: &Courier) -> bool {
        self.notice.has_told(core)
            && !self.notice.awaits_greetings()
            && courier.notes_in_flight == 0
    }

    /// What would go wrong if this rank left before one that computes has made a call.
    pub fn cost_of_leaving(&self, core: &Core) -> Option<&'static str> {
        if self.notice.awaits_greetings() {
            return Some("a rank that has made no call since it joined will see a crash");
        }
        self.revokes.any_unsent(core).then_some("a revoke has reached no other rank")
    }

    /// Why a link has ended. A process that is told of its expulsion may be the first to hang up.
    pub fn explain(&self, process: ProcessId, seen: Failure) -> Failure {
        match self.notice.roster.record(process).map(|record| record.fate) {
            Some(Fate::Failed(cause @ (Cause::Evicted | Cause::Protocol)))
                if seen.cause() == Cause::Unreachable =>
            {
                Failure::new(cause, "it has been given up")
            }
            _ => seen,
        }
    }

    pub fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        match head.kind.try_into()? {
            FaultKind::Revoke => return Ok(self.revokes.on_revoke(core, from, head)),
            FaultKind::Relayed => self.revokes.on_relayed(core, from, head),
            // A rank that has been given up has no say in who else has.
            _ if self.notice.roster.distrusts(from) => {}
            FaultKind::Fates => self.notice.on_fates(core, from, payload)?,
            FaultKind::Arrival => self.notice.on_arrival(core, from, head.subject, payload)?,
        }
        Ok(Heard::Handled)
    }

    pub fn on_news(
        &mut self,
        core: &mut Core,
        courier: &mut Courier,
        news: News,
        must_flush: impl Fn() -> bool,
    ) {
        self.notice.on_news(core, courier, news);
        self.revokes.on_news(core, news);
        match news {
            News::Closing => self.linger.begin(courier.driver.now()),
            News::Alarm(now) if self.linger.step(now) => {
                if self.linger.waits_for_news() {
                    self.revokes.ask_further(core);
                } else if !must_flush() && !self.revokes.any_unsent(core) {
                    linger::drop_unsent(core);
                }
            }
            _ => {}
        }
    }

    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        self.notice.advance(core, courier);
    }

    pub fn alarm(&self) -> Option<Instant> {
        [self.notice.alarm(), self.linger.alarm()].into_iter().flatten().min()
    }

    pub fn is_quiet(&self, core: &Core) -> bool {
        let has_news = !self.notice.has_told(core) || !self.revokes.is_quiet();
        !(has_news && self.linger.waits_for_news() || self.cost_of_leaving(core).is_some())
    }
}
