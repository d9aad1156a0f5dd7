//! Asks the members until all have confirmed or the deadline has passed.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tautline_core::{
    CommId, Dst, Error, FrameContext, ProcessId, RequestId, ServiceContext, ServiceEvent, Status,
};
use tautline_driver::Header;

use super::question::{Question, try_post};
use crate::services::recovery::agreement;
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
    open: FxHashMap<u32, Inquiry>,
    last_task: u32,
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
        // The numbers wrap around below that of the agreements.
        self.last_task = (self.last_task + 1) % agreement::TASK;
        let task = SERVICE.task(self.last_task);
        let request = cx.open_request(comm, task);
        let (next_round, pause, is_extended) = (cx.now(), MIN_PAUSE, false);
        let inquiry =
            Inquiry { request, flags, unconfirmed, deadline, next_round, pause, is_extended };
        self.open.insert(self.last_task, inquiry);
        cx.schedule(SERVICE);
        request
    }

    pub fn on_answer(&mut self, cx: &mut FrameContext, from: ProcessId, confirms: bool) {
        let Some(asked) = self.asked.remove(&from).filter(|_| confirms) else { return };
        for inquiry in self.open.values_mut() {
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
                self.open.values_mut().for_each(|it| _ = it.unconfirmed.remove(&process));
            }
            ServiceEvent::Closing => {
                std::mem::take(&mut self.open).into_values().for_each(|it| it.cancel(cx));
            }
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
        for (_, inquiry) in self.open.extract_if(|_, inquiry| inquiry.is_over(now)) {
            inquiry.finish(cx);
        }
        for inquiry in self.open.values_mut().filter(|it| it.next_round <= now) {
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
        self.open.remove(&number).into_iter().for_each(|inquiry| inquiry.cancel(cx));
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.open.values().flat_map(|it| it.deadline.into_iter().chain([it.next_round])).min()
    }
}

impl Inquiry {
    fn is_over(&mut self, now: Instant) -> bool {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= now);
        // If this rank was away for a round, questions may be unsent or answers unread. Allow one
        // more round, so that no member is blamed for that.
        if is_late && now > self.next_round + MAX_PAUSE && !self.is_extended {
            (self.deadline, self.pause, self.is_extended) =
                (Some(now + MAX_PAUSE), MIN_PAUSE, true);
            return self.unconfirmed.is_empty();
        }
        is_late || self.unconfirmed.is_empty()
    }

    fn finish(mut self, cx: &mut FrameContext) {
        let flags = self.flags.bytes_mut();
        flags.fill(0);
        self.unconfirmed.values().for_each(|question| flags[question.rank as usize] = 1);
        cx.finish(self.request, Ok(Status::default()));
    }

    fn cancel(self, cx: &mut FrameContext) {
        cx.finish(self.request, Err(Error::cancelled().during("finding absent ranks")));
    }
}
