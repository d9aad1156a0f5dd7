//! Finding the members that hold an epoch up.

use tautline_core::Result;

use super::call::Call;
use crate::api::recovery::find_absent;
use crate::api::values::Deadline;
use crate::services::recovery::{Question, Topic};
use crate::services::window::Stall;

pub(super) fn absent_ranks(mut call: Call<'_, '_>, deadline: Deadline) -> Result<Vec<usize>> {
    let window = call.window();
    let all = Vec::from_iter(0..window.size());
    let (topic, ranks) = match window.stall() {
        Stall::Fence(number) => ((Topic::Fences, number), all),
        Stall::Posts(targets) => ((Topic::Post, 0), targets),
        Stall::Completes(origins) => ((Topic::Complete, 0), origins),
        Stall::Lock(target) => ((Topic::Lock, target as u64), all),
        Stall::Progress(ranks) => ((Topic::Service, 0), ranks),
    };
    let question = |rank| {
        let (process, id) = window.address_of(rank);
        Question::new((rank, process), id, topic)
    };
    let (comm, questions) = (window.comm(), ranks.into_iter().map(question).collect());
    find_absent(call.engine, comm, questions, deadline)
}
