//! Finding the ranks that hold up a collective or an agreement.

use tautline_core::{CommId, Dst, Error, Issued, RequestId, Result};

use crate::api::comm::Comm;
use crate::api::engine::{Borrowed, Engine, block_on};
use crate::api::request::{Failed, Request};
use crate::api::values::Deadline;
use crate::buffer::{BufferMut, Seal, borrow_mut};
use crate::services::recovery::{Question, questions_about};

const OPERATION: &str = "finding absent ranks";

/// # Finding a rank that hangs
impl<'e> Comm<'e> {
    /// Lists, in order, the ranks that have not entered the collective or agreement in which this
    /// rank is stalled. Only this rank needs to call it.
    ///
    /// The stalled operation is the oldest one that is open here. If none is open, it is the
    /// collective that was given up, or else the latest.
    ///
    /// Each rank is asked to confirm. A rank that has entered the operation confirms from any call,
    /// and so does a rank that is blocked in the library for any reason. So a rank is listed if it
    /// makes no call until the deadline, or only polls and has not entered. A rank that is gone is
    /// not listed.
    ///
    /// The call returns as soon as all ranks have confirmed, or else at the deadline.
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
        let mut engine = self.endpoint().engine();
        let questions = questions(&engine, self.id()).map_err(|it| it.during(OPERATION))?;
        find_absent(&mut engine, self.id(), questions, deadline)
    }

    /// Starts a [`Comm::absent_ranks`]. `flags` has a byte for each rank, which becomes 1 if the
    /// rank is absent and 0 if not. The questions go out while this endpoint makes progress.
    pub fn iabsent_ranks<B: BufferMut<Item = u8>>(
        &self,
        deadline: impl Into<Deadline>,
        flags: B,
    ) -> Result<Request<'e, B>, Failed<B>> {
        let deadline = deadline.into();
        Request::start(self.endpoint(), OPERATION, flags, |engine, flags| {
            let (flags, size) = (flags.dst(Seal), self.size());
            if flags.len() != size {
                let why = format!("the flags must have {size} bytes, not {}", flags.len());
                return Err(Error::invalid(why));
            }
            let questions = questions(engine, self.id())?;
            Ok(Issued::Pending(start(engine, (self.id(), flags), questions, deadline)))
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
    let mut flags = vec![0u8; engine.cx().comms()[comm].members().len()];
    borrow_mut(&mut flags, |flags| {
        let id = start(engine, (comm, flags), questions, deadline);
        block_on(engine, id, None)
    })?;
    Ok((0..flags.len()).filter(|&rank| flags[rank] != 0).collect())
}

fn start(
    engine: &mut Engine,
    into: (CommId, Dst),
    questions: Vec<Question>,
    deadline: Deadline,
) -> RequestId {
    let deadline = deadline.resolve(engine);
    let (cx, services) = engine.parts();
    services.recovery.inquiries.start(cx, into, questions, deadline)
}

fn questions(engine: &Engine, comm: CommId) -> Result<Vec<Question>> {
    let services = engine.services();
    questions_about(engine.cx(), &services.collectives, &services.recovery.agreements, comm)
}
