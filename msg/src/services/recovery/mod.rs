//! Recovery from failures: agreement, repair, redirection, and finding ranks that hang.
//!
//! The core's failure detector says who has failed. `docs/faults.md` describes what callers see.

mod absence;
mod agreement;
mod dismissal;
mod fragments;
pub(crate) mod frames;
mod redirect;
mod repair;

use std::time::Instant;

use tautline_core::{
    Dispatch, FrameContext, FrameHeader, Lookup, ProcessId, Result, Service, ServiceContext,
    ServiceEvent, ServiceId, Task, Violation,
};

use self::absence::{Answers, Inquiries};
pub(crate) use self::absence::{Question, questions_about};
use self::agreement::Agreements;
pub(crate) use self::agreement::{Ballot, Call, Output};
use self::fragments::Fragments;
use self::frames::{Kind, REPAIRS};
pub(crate) use self::frames::{QUESTION, SERVICE, Topic};
use self::redirect::Redirects;
use self::repair::Repairs;
pub(crate) use self::repair::awaits_replacement;
use crate::services::revoke::Revokes;

/// Routes frames and events to the parts of recovery. Each part guards its own state, and is a
/// public field so that the parts can be borrowed separately.
#[derive(Default)]
pub(crate) struct Recovery {
    pub agreements: Agreements,
    pub repairs: Repairs,
    pub redirects: Redirects,
    pub inquiries: Inquiries,
    pub answers: Answers,
    fragments: Fragments,
    is_dismissal_due: bool,
}

impl Recovery {
    /// Dismisses the replaced processes that nothing refers to, if that is due.
    pub fn dismiss(&mut self, cx: &mut ServiceContext, revokes: &Revokes) {
        // Pending events may still need the record of a process, to report its failure.
        if self.is_dismissal_due && cx.has_events() {
            cx.schedule(SERVICE);
        } else if std::mem::take(&mut self.is_dismissal_due) {
            dismissal::dismiss_unneeded(cx, &self.agreements, &self.repairs, revokes);
        }
    }

    fn on_fragment(
        &mut self,
        cx: &mut FrameContext,
        kind: Kind,
        from: ProcessId,
        header: FrameHeader,
        fragment: &[u8],
    ) -> Result<Dispatch, Violation> {
        let job_size = cx.detector().membership().size();
        let is_in_job = cx.detector().membership().member(from).is_some();
        let is_member = match cx.comms().look_up(header.subject) {
            _ if header.subject == REPAIRS => is_in_job,
            Lookup::Early => return Ok(Dispatch::Early),
            Lookup::Known(comm) => cx.comms()[comm].members().rank_of(from).is_some(),
            Lookup::Freed => false,
        };
        // Even a job of one can be in a pair.
        let limit_bytes = Ballot::limit_bytes(job_size.max(2));
        let Some(bytes) = self.fragments.receive(from, header, fragment, limit_bytes)? else {
            return Ok(Dispatch::Handled);
        };
        if kind != Kind::Invitation {
            let message = agreement::Message::parse(kind, &bytes)?;
            let key = (header.subject, header.argument);
            self.agreements.on_message(cx, from, key, message, is_member)?;
        } else if is_in_job {
            self.repairs.on_invitation(job_size, header.argument, &bytes)?;
        } else {
            return Err("it sent an invitation from outside the job");
        }
        Ok(Dispatch::Handled)
    }
}

impl Service for Recovery {
    fn on_frame(
        &mut self,
        cx: &mut FrameContext,
        from: ProcessId,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Dispatch, Violation> {
        match header.kind.try_into()? {
            Kind::Question => unreachable!("questions go to `Answers::on_question`"),
            Kind::Answer => self.inquiries.on_answer(cx, from, header.argument != 0),
            // A rank that the job has given up has no vote.
            _ if cx.detector().membership().has_given_up(from) => {}
            kind => return self.on_fragment(cx, kind, from, header, payload),
        }
        Ok(Dispatch::Handled)
    }

    fn on_event(&mut self, cx: &mut ServiceContext, event: ServiceEvent) {
        self.agreements.on_event(cx, event);
        self.inquiries.on_event(cx, event);
        self.answers.on_event(cx, event);
        self.redirects.on_event(cx, event);
        match event {
            ServiceEvent::Ended(process) => {
                self.fragments.forget(process);
                self.repairs.invite_next(cx);
            }
            ServiceEvent::Dismissed(process) => self.fragments.forget(process),
            ServiceEvent::MembershipChanged => {
                self.is_dismissal_due = true;
                cx.schedule(SERVICE);
            }
            _ => {}
        }
    }

    fn advance(&mut self, cx: &mut ServiceContext, _: ServiceId) {
        self.agreements.advance(cx);
        self.inquiries.advance(cx);
        self.answers.advance(cx);
        self.redirects.advance(cx);
    }

    fn cancel(&mut self, cx: &mut ServiceContext, task: Task) {
        self.inquiries.cancel(cx, task.number);
    }

    fn alarm(&self) -> Option<Instant> {
        self.inquiries.alarm().into_iter().chain(self.redirects.alarm()).min()
    }
}
