//! Chooses which members to ask, and what.

use tautline_core::{CommId, FrameContext, FrameHeader, ProcessId, Result, ServiceContext};
use tautline_driver::{Lane, Posted};

use crate::services::collective::{Collectives, check_fixed_members};
use crate::services::recovery::agreement::Agreements;
use crate::services::recovery::frames::{Kind, Topic};

/// What to ask one member.
pub(crate) struct Question {
    pub(super) rank: u32,
    pub(super) process: ProcessId,
    pub(super) header: FrameHeader,
}

impl Question {
    /// `subject` is the context id, or the member's id for the window.
    pub fn new(
        (rank, process): (usize, ProcessId),
        subject: u64,
        (topic, argument): (Topic, u64),
    ) -> Self {
        let header = Kind::Question.header(subject, argument).with_detail(topic as u8);
        Self { rank: rank as u32, process, header }
    }
}

/// The questions about the collective or agreement in which this rank is stalled on `comm`.
pub(crate) fn questions_about(
    cx: &FrameContext,
    collectives: &Collectives,
    agreements: &Agreements,
    comm: CommId,
) -> Result<Vec<Question>> {
    let entry = cx.comms().live(comm)?;
    check_fixed_members(entry)?;
    let ask = |topic, is_wanted: &dyn Fn(u32) -> bool| {
        let members = entry.members().iter().copied().enumerate();
        let members = members.filter(|&(rank, _)| is_wanted(rank as u32));
        Ok(members.map(|member| Question::new(member, comm.context(), topic)).collect())
    };

    let open = collectives.oldest_open(comm);
    if let Some((number, collectives_before)) = agreements.oldest_open(comm.context())
        && open.is_none_or(|sequence| sequence >= collectives_before)
    {
        return ask((Topic::Agreements, number + 1), &|_| true);
    }
    let begun = collectives.next_sequence(comm);
    // The others do not wait for the rank that gave the operation up, so that rank is not asked.
    let given_up =
        collectives.given_up_at(comm).filter(|&(at, _)| open.is_none_or(|open| at <= open));
    let may_be_absent = |rank| given_up.is_none_or(|(_, by)| by != rank);
    if let Some((at, tag, ranks)) = collectives.last_subset(comm)
        && open.is_none()
        && given_up.map_or(at == begun, |(sequence, by)| sequence == at && ranks.contains(&by))
    {
        return ask((Topic::Subset, tag), &|rank| may_be_absent(rank) && ranks.contains(&rank));
    }
    let stalled = given_up.map(|(sequence, _)| sequence).or(open);
    // This rank cannot be stalled in a collective that it has not entered.
    let count = stalled.map_or(begun, |sequence| begun.min(sequence.saturating_add(1)));
    ask((Topic::Collectives, count), &may_be_absent)
}

/// Sends a frame only if the link is up and has credit. Starts to connect if there is no link.
pub(super) fn try_post(cx: &mut ServiceContext, to: ProcessId, header: FrameHeader) -> bool {
    cx.watch(to);
    cx.peers().is_linked(to) && cx.post_unowned(to, Lane::Control, header, &[]) != Posted::NoCredit
}
