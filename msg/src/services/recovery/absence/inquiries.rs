//! Asks the members until all have confirmed or the deadline has passed.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use slab::Slab;
use tautline_core::{
    CommId, Dst, Error, FrameContext, ProcessId, RequestId, ServiceContext, ServiceEvent, Status,
};
use tautline_driver::Header;

use super::question::{Question, try_post};
use crate::services::recovery::frames::SERVICE;

/// The pause between two rounds of questions doubles each time, within these bounds.
const MIN_PAUSE: Duration = Duration::from_micros(100);
const MAX_PAUSE: Duration = Duration::from_millis(20);

struct Inquiry {
    request: RequestId,
    /// The caller's buffer, with a byte for each rank.
    flags: Dst,
    unconfirmed: FxHashMap<ProcessId, Question>,
    deadline: Option<Instant>,
    next_round: Instant,
    pause: Duration,
    /// Whether the deadline has been extended, which happens at most once.
    is_extended: bool,
}

#[derive(Default)]
pub(crate) struct Inquiries {
    /// The open inquiries, by task number.
    open: Slab<Inquiry>,
    /// The unanswered question to each process. The answer counts for every inquiry with the same
    /// question, since the inquiry that asked may have ended.
    asked: FxHashMap<ProcessId, Header>,
}

impl Inquiries {
    /// Opens a request, which ends with a 1 in `flags` for each rank that has not confirmed.
    pub fn start(
        &mut self,
        cx: &mut ServiceContext,
        (comm, flags): (CommId, Dst),
        mut questions: Vec<Question>,
        deadline: Option<Instant>,
    ) -> RequestId {
        let me = cx.peers().me();
        questions.retain(|it| it.process != me && cx.peers().failure(it.process).is_none());
        let unconfirmed = questions.into_iter().map(|it| (it.process, it)).collect();
        let request = cx.open_request(comm, SERVICE.task(self.open.vacant_key() as u32));
        let (next_round, pause, is_extended) = (cx.now(), MIN_PAUSE, false);
        let inquiry =
            Inquiry { request, flags, unconfirmed, deadline, next_round, pause, is_extended };
        self.open.insert(inquiry);
        cx.schedule(SERVICE);
        request
    }

    pub fn on_answer(&mut self, cx: &mut FrameContext, from: ProcessId, confirms: bool) {
        let Some(asked) = self.asked.remove(&from).filter(|_| confirms) else { return };
        for (_, inquiry) in &mut self.open {
            if inquiry.unconfirmed.get(&from).is_some_and(|it| it.header.to_words() == asked) {
                inquiry.unconfirmed.remove(&from);
                cx.schedule(SERVICE);
            }
        }
    }

    pub fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        match event {
            // A rank that is gone counts as failed or departed, not as absent.
            ServiceEvent::Ended(process) => {
                self.asked.remove(&process);
                self.open.iter_mut().for_each(|(_, it)| _ = it.unconfirmed.remove(&process));
            }
            ServiceEvent::Closing => self.open.drain().for_each(|it| it.cancel(cx)),
            ServiceEvent::Alarm(_) => {}
            _ => return,
        }
        if !self.open.is_empty() {
            cx.schedule(SERVICE);
        }
    }

    pub fn advance(&mut self, cx: &mut ServiceContext) {
        if self.open.is_empty() {
            return;
        }
        let now = cx.now();
        self.open.retain(|_, inquiry| !inquiry.try_finish(cx, now));
        for (_, inquiry) in self.open.iter_mut().filter(|(_, it)| it.next_round <= now) {
            for (&process, question) in &inquiry.unconfirmed {
                if !self.asked.contains_key(&process) && try_post(cx, process, question.header) {
                    self.asked.insert(process, question.header.to_words());
                }
            }
            inquiry.next_round = now + inquiry.pause;
            inquiry.pause = MAX_PAUSE.min(2 * inquiry.pause);
        }
    }

    pub fn cancel(&mut self, cx: &mut FrameContext, number: u32) {
        self.open.try_remove(number as usize).into_iter().for_each(|inquiry| inquiry.cancel(cx));
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.open.iter().flat_map(|(_, it)| it.deadline.into_iter().chain([it.next_round])).min()
    }
}

impl Inquiry {
    /// Ends the request, if all have confirmed or the time is up.
    fn try_finish(&mut self, cx: &mut FrameContext, now: Instant) -> bool {
        let mut is_late = self.deadline.is_some_and(|deadline| deadline <= now);
        // If this rank was away for a round, questions may be unsent or answers unread. Allow one
        // more round, so that no member is blamed for that.
        if is_late && now > self.next_round + MAX_PAUSE && !self.is_extended {
            (self.deadline, self.pause, self.is_extended) =
                (Some(now + MAX_PAUSE), MIN_PAUSE, true);
            is_late = false;
        }
        if !is_late && !self.unconfirmed.is_empty() {
            return false;
        }
        let flags = self.flags.bytes_mut();
        flags.fill(0);
        self.unconfirmed.values().for_each(|question| flags[question.rank as usize] = 1);
        cx.finish(self.request, Ok(Status::default()));
        true
    }

    fn cancel(self, cx: &mut FrameContext) {
        cx.finish(self.request, Err(Error::cancelled().during("finding absent ranks")));
    }
}
