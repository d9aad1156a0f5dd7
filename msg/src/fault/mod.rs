//! Faults: noticing them, recovering from them, and replacing the dead.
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

use crate::services::recovery::absence::{Answers, Inquiries};
pub(crate) use crate::services::recovery::absence::{QUESTION, on_question};
use crate::services::recovery::agreement::{Agreements, Ballot};
use crate::services::recovery::dismissal;
use crate::services::recovery::letters::Letters;
use crate::services::recovery::redirect::Redirects;
use crate::services::recovery::repair::{REPAIRS, Repairs};
pub use events::FailureEvent;
pub(crate) use frames::is_orderly;
use frames::{Fate, FaultKind};
use linger::Linger;
use notice::Notice;
use revoke::Revokes;
use tautline_driver::Failure;

use crate::courier::Courier;
use crate::protocol::{Heard, News, Protocol};
use crate::state::{CommId, Core, Lookup, ProcessId};
use crate::wire::{Head, Violation};
use crate::{Address, Cause};

#[derive(Default)]
pub(crate) struct Faults {
    pub notice: Notice,
    pub revokes: Revokes,
    pub letters: Letters,
    pub agreements: Agreements,
    pub repairs: Repairs,
    pub redirects: Redirects,
    pub inquiries: Inquiries,
    pub answers: Answers,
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
        let repairs = Repairs::new((!is_replacement).then(|| world.members.clone()));
        Self { notice, repairs, ..Self::default() }
    }

    /// Whether this rank's death would now be noticed, and no neighbour waits for it to call.
    pub fn is_watched(&self, core: &Core, courier: &Courier) -> bool {
        self.notice.has_told(core)
            && !self.notice.awaits_greetings()
            && courier.notes_in_flight == 0
    }

    /// Whether only a progress thread is in the library.
    pub fn program_computes(&self, core: &Core) -> bool {
        self.answers.program_computes(core)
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

    /// Takes in a frame of an agreement or an invitation.
    fn on_page(
        &mut self,
        core: &mut Core,
        (from, head, page): (ProcessId, Head, &[u8]),
    ) -> Result<Heard, Violation> {
        let (job_size, is_in_job) =
            (self.notice.roster.size(), self.notice.roster.record(from).is_some());
        let exists = match core.contexts.look_up(head.subject) {
            _ if head.subject == REPAIRS => is_in_job,
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Known(comm) => core.contexts[comm].members.rank_of(from).is_some(),
            Lookup::Freed => false,
        };
        let limit_bytes = Ballot::limit_bytes(job_size.max(2));
        match self.letters.receive(from, head, page, limit_bytes)? {
            None => {}
            Some(bytes) if head.kind != FaultKind::Invitation as u8 => {
                let letter = (from, head, &bytes[..]);
                self.agreements.on_letter((core, &self.notice.roster), letter, exists)?;
            }
            Some(bytes) if is_in_job => {
                self.repairs.on_invitation(job_size, head.argument, &bytes)?
            }
            Some(_) => return Err("it sent an invitation from outside the job"),
        }
        Ok(Heard::Handled)
    }
}

impl Protocol for Faults {
    fn on_frame(
        &mut self,
        core: &mut Core,
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        match head.kind.try_into()? {
            FaultKind::Revoke => return Ok(self.revokes.on_revoke(core, from, head)),
            FaultKind::Relayed => self.revokes.on_relayed(core, from, head),
            FaultKind::Question => unreachable!("`on_question` takes it"),
            FaultKind::Answer => self.inquiries.on_answer(core, from, head.argument != 0),
            // A rank that has been given up has no say in who else has.
            _ if self.notice.roster.distrusts(from) => {}
            FaultKind::Fates => self.notice.on_fates(core, from, payload)?,
            FaultKind::Arrival => self.notice.on_arrival(core, from, head.subject, payload)?,
            FaultKind::Vote
            | FaultKind::Decision
            | FaultKind::Held
            | FaultKind::Done
            | FaultKind::Invitation => return self.on_page(core, (from, head, payload)),
        }
        Ok(Heard::Handled)
    }

    fn on_news(&mut self, core: &mut Core, courier: &mut Courier, news: News) {
        self.notice.on_news(core, courier, news);
        self.revokes.on_news(core, news);
        self.agreements.on_news(core, news);
        self.inquiries.on_news(core, news);
        self.answers.on_news(core, news);
        match news {
            News::Ended(process) => {
                self.letters.forget(process);
                self.repairs.invite(core, self.notice.roster.rank);
            }
            News::Closing => self.linger.begin(courier.driver.now()),
            News::Alarm(now) if self.linger.step(now) => {
                if self.linger.waits_for_news() {
                    self.revokes.ask_further(core);
                } else if !self.agreements.any_has_caller() && !self.revokes.any_unsent(core) {
                    linger::drop_unsent(core);
                }
            }
            _ => {}
        }
    }

    fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        self.notice.advance(core, courier);
        self.agreements.advance(core, courier, &mut self.notice);
        self.redirects.advance(core, courier, &mut self.notice);
        self.inquiries.advance(core, courier);
        self.answers.advance(core, courier);
        dismissal::advance(self, core, courier);
    }

    fn cancel(&mut self, core: &mut Core, task: u32) {
        self.inquiries.cancel(core, task);
    }

    fn alarm(&self) -> Option<Instant> {
        [self.notice.alarm(), self.redirects.alarm, self.inquiries.alarm(), self.linger.alarm()]
            .into_iter()
            .flatten()
            .min()
    }

    fn is_quiet(&self, core: &Core) -> bool {
        let has_news = !self.notice.has_told(core) || !self.revokes.is_quiet();
        !(has_news && self.linger.waits_for_news() || self.cost_of_leaving(core).is_some())
    }
}
