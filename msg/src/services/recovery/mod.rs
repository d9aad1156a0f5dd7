//! Recovery from failures: agreement, repair, redirection, and finding ranks that hang.
//!
//! The core's failure detector says who has failed. `docs/faults.md` describes what callers see.

mod absence;
mod agreement;
mod dismissal;
mod fragments;
pub(crate) mod frames;
pub(crate) mod redirect;
mod repair;

use std::time::Instant;

use self::absence::{Answers, Inquiries};
pub(crate) use self::absence::{Question, questions_about};
use self::agreement::Agreements;
pub(crate) use self::agreement::{Ballot, Call, Output};
use self::fragments::Fragments;
pub(crate) use self::frames::Topic;
use self::frames::{Kind, REPAIRS};
use self::redirect::Redirects;
use self::repair::Repairs;
pub(crate) use self::repair::{Round, Vote};
use crate::courier::Courier;
use crate::fault::Faults;
use crate::protocol::{Heard, News};
use crate::services::collective::Collectives;
use crate::services::window::Windows;
use crate::state::{Core, Lookup, ProcessId};
use crate::wire::{Head, Violation};

/// Owns the parts of recovery, and routes frames and events to them.
#[derive(Default)]
pub(crate) struct Recovery {
    fragments: Fragments,
    agreements: Agreements,
    repairs: Repairs,
    redirects: Redirects,
    inquiries: Inquiries,
    answers: Answers,
}

impl Recovery {
    pub fn agreements(&mut self) -> &mut Agreements {
        &mut self.agreements
    }

    /// The repairs, with the agreements that they run on.
    pub fn repairs(&mut self) -> (&mut Repairs, &mut Agreements) {
        (&mut self.repairs, &mut self.agreements)
    }

    pub fn redirects(&mut self) -> &mut Redirects {
        &mut self.redirects
    }

    pub fn inquiries(&mut self) -> &mut Inquiries {
        &mut self.inquiries
    }

    pub fn answers(&mut self) -> &mut Answers {
        &mut self.answers
    }

    /// Whether closing must wait for the queued frames of recovery, even if a peer is busy.
    pub fn must_flush(&self) -> bool {
        self.agreements.any_has_caller()
    }

    /// Handles a frame. A question may be about a collective or a window.
    pub fn on_frame(
        &mut self,
        core: &mut Core,
        faults: &Faults,
        (collectives, windows): (&Collectives, &mut Windows),
        from: ProcessId,
        head: Head,
        payload: &[u8],
    ) -> Result<Heard, Violation> {
        match head.kind.try_into()? {
            Kind::Question => {
                let services = (collectives, windows, &self.agreements);
                self.answers.on_question(core, services, from, head)?;
            }
            Kind::Answer => self.inquiries.on_answer(core, from, head.argument != 0),
            // A rank that the job has given up has no vote.
            _ if faults.notice.roster.distrusts(from) => {}
            kind => return self.on_fragment(core, faults, kind, from, head, payload),
        }
        Ok(Heard::Handled)
    }

    fn on_fragment(
        &mut self,
        core: &mut Core,
        faults: &Faults,
        kind: Kind,
        from: ProcessId,
        head: Head,
        fragment: &[u8],
    ) -> Result<Heard, Violation> {
        let job_size = faults.notice.roster.size();
        let is_in_job = faults.notice.roster.record(from).is_some();
        let is_member = match core.contexts.look_up(head.subject) {
            _ if head.subject == REPAIRS => is_in_job,
            Lookup::Early => return Ok(Heard::Early),
            Lookup::Known(comm) => core.contexts[comm].members.rank_of(from).is_some(),
            Lookup::Freed => false,
        };
        // Even a job of one can be in a pair.
        let limit_bytes = Ballot::limit_bytes(job_size.max(2));
        let Some(bytes) = self.fragments.receive(from, head, fragment, limit_bytes)? else {
            return Ok(Heard::Handled);
        };
        if kind != Kind::Invitation {
            let message = agreement::Message::parse(kind, &bytes)?;
            let key = (head.subject, head.argument);
            self.agreements.on_message(core, faults, from, key, message, is_member)?;
        } else if is_in_job {
            self.repairs.on_invitation(job_size, head.argument, &bytes)?;
        } else {
            return Err("it sent an invitation from outside the job");
        }
        Ok(Heard::Handled)
    }

    pub fn on_news(&mut self, core: &mut Core, faults: &Faults, news: News) {
        self.agreements.on_news(core, news);
        self.inquiries.on_news(core, news);
        self.answers.on_news(core, news);
        if let News::Ended(process) | News::Dismissed(process) = news {
            self.fragments.forget(process);
        }
        if let News::Ended(_) = news {
            self.repairs.invite_next(core, faults);
        }
    }

    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier, faults: &mut Faults) {
        self.agreements.advance(core, courier, faults);
        self.redirects.advance(core, courier, faults);
        self.inquiries.advance(core, courier);
        self.answers.advance(core, courier);
        dismissal::advance(core, courier, faults, &self.agreements, &self.repairs);
    }

    pub fn cancel(&mut self, core: &mut Core, task: u32) {
        self.inquiries.cancel(core, task);
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.redirects.alarm().into_iter().chain(self.inquiries.alarm()).min()
    }
}
