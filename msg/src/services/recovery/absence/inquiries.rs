//! Asking the members until all have confirmed or the deadline has passed.

use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use tautline_driver::Header;

use super::{Question, try_post};
use crate::Status;
use crate::buffer::Dst;
use crate::courier::Courier;
use crate::error::Error;
use crate::protocol::{Family, News};
use crate::state::{CommId, Core, Owner, ProcessId, RequestId, State};

/// The pause between two rounds of questions doubles from the first of these to the second.
const PAUSES: (Duration, Duration) = (Duration::from_micros(100), Duration::from_millis(20));

struct Inquiry {
    request: RequestId,
    /// A byte for each rank.
    flags: Dst,
    unconfirmed: FxHashMap<ProcessId, Question>,
    deadline: Option<Instant>,
    next_round: Instant,
    pause: Duration,
    /// Whether the deadline has been put off, which happens once at most.
    is_extended: bool,
}

#[derive(Default)]
pub(crate) struct Inquiries {
    /// By their task numbers.
    open: FxHashMap<u32, Inquiry>,
    started: u32,
    /// The processes that owe an answer, each with its question. That serves any inquiry with the
    /// same one, since the one that asked may have ended.
    asked: FxHashMap<ProcessId, Header>,
}

impl Inquiries {
    /// Opens a request, which ends with a 1 in `flags` for each rank that has not confirmed.
    pub fn start(
        &mut self,
        core: &mut Core,
        (comm, flags): (CommId, Dst),
        mut questions: Vec<Question>,
        (now, deadline): (Instant, Option<Instant>),
    ) -> RequestId {
        let me = core.processes.me;
        questions.retain(|it| it.process != me && core.processes[it.process].failure.is_none());
        let unconfirmed = questions.into_iter().map(|it| (it.process, it)).collect();
        // The highest number is that of the agreements.
        self.started = (self.started + 1) % u32::MAX;
        let task = State::Task(Family::Fault, self.started);
        let request = core.open_request(comm, Owner::Caller, task);
        let (next_round, pause, is_extended) = (now, PAUSES.0, false);
        let inquiry =
            Inquiry { request, flags, unconfirmed, deadline, next_round, pause, is_extended };
        self.open.insert(self.started, inquiry);
        core.schedule(Family::Fault);
        request
    }

    pub fn on_answer(&mut self, core: &mut Core, from: ProcessId, confirms: bool) {
        let Some(asked) = self.asked.remove(&from).filter(|_| confirms) else { return };
        for inquiry in self.open.values_mut() {
            if inquiry.unconfirmed.get(&from).is_some_and(|it| it.head.to_words() == asked) {
                inquiry.unconfirmed.remove(&from);
                core.schedule(Family::Fault);
            }
        }
    }

    pub fn on_news(&mut self, core: &mut Core, news: News) {
        match news {
            // A rank that is gone is reported as that.
            News::Ended(process) => {
                self.asked.remove(&process);
                self.open.values_mut().for_each(|it| _ = it.unconfirmed.remove(&process));
            }
            News::Closing => {
                std::mem::take(&mut self.open).into_values().for_each(|it| it.cancel(core));
            }
            News::Alarm(_) => {}
            _ => return,
        }
        if !self.open.is_empty() {
            core.schedule(Family::Fault);
        }
    }

    pub fn advance(&mut self, core: &mut Core, courier: &mut Courier) {
        if self.open.is_empty() {
            return;
        }
        let now = courier.driver.now();
        for (_, inquiry) in self.open.extract_if(|_, inquiry| inquiry.is_over(now)) {
            inquiry.finish(core);
        }
        for inquiry in self.open.values_mut().filter(|it| it.next_round <= now) {
            for (&process, question) in &inquiry.unconfirmed {
                if !self.asked.contains_key(&process)
                    && try_post(core, courier, process, question.head)
                {
                    self.asked.insert(process, question.head.to_words());
                }
            }
            inquiry.next_round = now + inquiry.pause;
            inquiry.pause = PAUSES.1.min(2 * inquiry.pause);
        }
    }

    pub fn cancel(&mut self, core: &mut Core, number: u32) {
        self.open.remove(&number).into_iter().for_each(|inquiry| inquiry.cancel(core));
    }

    pub fn alarm(&self) -> Option<Instant> {
        self.open.values().flat_map(|it| it.deadline.into_iter().chain([it.next_round])).min()
    }
}

impl Inquiry {
    fn is_over(&mut self, now: Instant) -> bool {
        let is_late = self.deadline.is_some_and(|deadline| deadline <= now);
        // This rank has missed a round, so members may have had no question, or unread answers.
        if is_late && now > self.next_round + PAUSES.1 && !self.is_extended {
            (self.deadline, self.pause, self.is_extended) = (Some(now + PAUSES.1), PAUSES.0, true);
            return self.unconfirmed.is_empty();
        }
        is_late || self.unconfirmed.is_empty()
    }

    fn finish(mut self, core: &mut Core) {
        let flags = self.flags.bytes_mut();
        flags.fill(0);
        self.unconfirmed.values().for_each(|question| flags[question.rank as usize] = 1);
        core.requests.finish(self.request, Ok(Status::default()));
    }

    fn cancel(self, core: &mut Core) {
        core.requests.finish(self.request, Err(Error::cancelled().during("finding absent ranks")));
    }
}
