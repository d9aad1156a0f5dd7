//! Naming the members that hold a collective or an agreement up.

use crate::api::block_on;
use crate::buffer::{BufferMut, Dst, Seal};
use crate::courier::Begun;
use crate::engine::{Borrowed, Engine};
use crate::error::{Error, Failed, Result};
use crate::services::recovery::{Question, Topic};
use crate::state::{CommId, RequestId};
use crate::{Comm, Deadline, Request};

const OPERATION: &str = "finding absent ranks";

/// # Finding a rank that hangs
impl<'e> Comm<'e> {
    /// The ranks, in order, that have not confirmed entering the collective or agreement in which
    /// this rank is stalled. That is the oldest one that is open here, or else the collective that
    /// was given up, or else the latest. The other ranks need not call this.
    ///
    /// A rank confirms from any call once it has entered that operation. One that waits in the
    /// library always confirms, whatever it waits for. So a rank is named if it makes no call until
    /// the deadline, or only polls and has not entered. A rank that is gone is not named.
    ///
    /// It returns as soon as all have confirmed, and at the deadline at the latest.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # let endpoint = tautline::init()?;
    /// # let world = endpoint.world();
    /// if world.within(Duration::from_secs(60)).barrier().is_err() {
    ///     for rank in world.absent_ranks(Duration::from_secs(5))? {
    ///         world.evict(rank)?;
    ///     }
    /// }
    /// # Ok::<(), tautline::Error>(())
    /// ```
    pub fn absent_ranks(&self, deadline: impl Into<Deadline>) -> Result<Vec<usize>> {
        let deadline = deadline.into();
        let mut engine = self.endpoint.engine();
        let questions = questions(&mut engine, self.id).map_err(|it| it.during(OPERATION))?;
        find_absent(&mut engine, self.id, questions, deadline)
    }

    /// Starts a [`Comm::absent_ranks`]. `flags` has a byte for each rank, which becomes 1 if the
    /// rank is absent and 0 if not. The questions go out while this endpoint makes progress.
    pub fn iabsent_ranks<B: BufferMut<Item = u8>>(
        &self,
        deadline: impl Into<Deadline>,
        flags: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let deadline = deadline.into();
        Request::start(self.endpoint, OPERATION, flags, |engine, flags| {
            let (flags, size) = (flags.dst(Seal), self.size());
            if flags.len() != size {
                let why = format!("the flags must have {size} bytes, not {}", flags.len());
                return Err(Error::invalid(why));
            }
            let questions = questions(engine, self.id)?;
            Ok(Begun::Open(start(engine, (self.id, flags), questions, deadline)))
        })
    }
}

/// Asks members of a communicator, and returns the ranks that have not confirmed.
pub(crate) fn find_absent(
    engine: &mut Borrowed<'_>,
    comm: CommId,
    questions: Vec<Question>,
    deadline: Deadline,
) -> Result<Vec<usize>> {
    let mut flags = vec![0u8; engine.core.contexts[comm].members.len()];
    let id = start(engine, (comm, Dst::of(&mut flags)), questions, deadline);
    block_on(engine, id, None)?;
    Ok((0..flags.len()).filter(|&rank| flags[rank] != 0).collect())
}

fn start(
    engine: &mut Engine,
    into: (CommId, Dst),
    questions: Vec<Question>,
    deadline: Deadline,
) -> RequestId {
    let times = (engine.now(), deadline.resolve(engine));
    engine.protocols.faults.inquiries.start(&mut engine.core, into, questions, times)
}

/// Chooses the stalled operation, and the members to ask about it.
fn questions(engine: &mut Engine, comm: CommId) -> Result<Vec<Question>> {
    let Engine { core, protocols, .. } = engine;
    let context = &*core.contexts.live(comm)?;
    context.check_fixed_members()?;
    let ask = |topic, is_wanted: &dyn Fn(u32) -> bool| {
        let members = context.members.iter().copied().enumerate();
        let members = members.filter(|&(rank, _)| is_wanted(rank as u32));
        Ok(members.map(|member| Question::new(member, comm.context(), topic)).collect())
    };

    let open = protocols.collectives.oldest_open(comm);
    if let Some((number, collectives_before)) =
        protocols.faults.agreements.oldest_open(comm.context())
        && open.is_none_or(|sequence| sequence >= collectives_before)
    {
        return ask((Topic::Agreements, number + 1), &|_| true);
    }
    let (record, begun) = (&context.collectives, context.collectives.next_sequence());
    // A rank that has given the operation up is not what the others wait for.
    let given_up = record.given_up_at().filter(|&(at, _)| open.is_none_or(|open| at <= open));
    let may_be_absent = |rank| given_up.is_none_or(|(_, by)| by != rank);
    if let Some((at, tag, ranks)) = &record.last_subset
        && open.is_none()
        && given_up.map_or(*at == begun, |(sequence, by)| sequence == *at && ranks.contains(&by))
    {
        return ask((Topic::Subset, *tag), &|rank| may_be_absent(rank) && ranks.contains(&rank));
    }
    let stalled = given_up.map(|(sequence, _)| sequence).or(open);
    // What this rank has yet to enter itself, it cannot be stalled in.
    let count = stalled.map_or(begun, |sequence| begun.min(sequence.saturating_add(1)));
    ask((Topic::Collectives, count), &may_be_absent)
}
