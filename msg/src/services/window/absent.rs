//! Naming the members that hold an epoch up.

use super::Windows;
use super::api::Window;
use super::call::Call;
use super::raw::RawWindow;
use super::state::{Stall, WindowState};
use crate::api::recovery::find_absent;
use crate::error::Result;
use crate::services::recovery::{Question, Topic};
use crate::state::ProcessId;
use crate::{Deadline, Held};

impl<T: bytemuck::Pod, B: Held> Window<'_, T, B> {
    /// As [`Comm::absent_ranks`](crate::Comm::absent_ranks), for the call on this window that has
    /// failed, or for an exposure that is open. With neither, it asks about the latest fence.
    ///
    /// | It waited in | Named are |
    /// |---|---|
    /// | a fence | the ranks that have not entered it |
    /// | a start | the targets that have not posted |
    /// | an exposure | the origins that have not completed |
    /// | a flush or an unlock | the target, if it makes no call |
    /// | a lock | the ranks that hold that lock, or that make no call and so may hold it |
    pub fn absent_ranks(&self, deadline: impl Into<Deadline>) -> Result<Vec<usize>> {
        self.raw().absent_ranks(deadline)
    }
}

impl RawWindow<'_> {
    /// See [`Window::absent_ranks`].
    pub fn absent_ranks(&self, deadline: impl Into<Deadline>) -> Result<Vec<usize>> {
        let deadline = deadline.into();
        let mut engine = self.endpoint.engine();
        let mut call = Call::new(&mut engine, self.id)?;
        let (comm, questions) = (call.window().comm, questions(call.window()));
        find_absent(&mut engine, comm, questions, deadline)
    }
}

fn questions(window: &WindowState) -> Vec<Question> {
    let all = Vec::from_iter(0..window.members.len());
    let origins = Vec::from_iter(all.iter().copied().filter(|&rank| window.pscw.awaits(rank)));
    let (topic, ranks) = match window.stall.clone() {
        Some(Stall::Fence(number)) => ((Topic::Fences, number), all),
        Some(Stall::Posts(mut targets)) => {
            targets.retain(|&rank| !window.pscw.owes(rank));
            ((Topic::Post, 0), targets)
        }
        Some(Stall::Lock(target)) => ((Topic::Lock, target as u64), all),
        Some(Stall::Service(ranks)) => ((Topic::Service, 0), ranks),
        None if origins.is_empty() => ((Topic::Fences, window.fence.entered()), all),
        None => ((Topic::Complete, 0), origins),
    };
    let ask = |rank: usize| {
        let member = &window.members[rank];
        Question::new((rank, member.process), member.id, topic)
    };
    ranks.into_iter().map(ask).collect()
}

impl Windows {
    /// Answers a member's question. A program that has freed the window, or has been told that it
    /// is broken, has finished with every epoch.
    pub(crate) fn has_entered(
        &mut self,
        asker: ProcessId,
        id: u64,
        (topic, argument): (Topic, u64),
    ) -> bool {
        let window = self.table.find(id).filter(|it| !it.has_reported && !it.parting.released);
        let Some(window) = window else { return true };
        let Some(asker) = window.members.iter().position(|it| it.process == asker) else {
            return true;
        };
        match topic {
            Topic::Fences => window.fence.entered() >= argument,
            Topic::Post => window.pscw.awaits(asker),
            Topic::Complete => !window.pscw.owes(asker),
            Topic::Lock => {
                let target = argument as usize;
                window.check_rank(target).is_err() || window.locks.held(target).is_none()
            }
            _ => true,
        }
    }
}
