//! Epochs by post, start, complete and wait.
//!
//! A target cannot post to an origin again before it has had that origin's `Complete`. So one flag
//! for each pair and direction is a full account, and no post can count for the wrong epoch.

use super::access;
use super::call::Call;
use super::frames::Kind;
use super::state::Stall;
use crate::error::{Error, Result};
use crate::wire::Violation;

#[derive(Clone, Copy, Default)]
struct Pair {
    /// It has posted, and no `start` has used that up.
    posted: bool,
    /// It is a target of the open access epoch.
    reached: bool,
    /// It is an origin of the open exposure, and has yet to complete.
    awaited: bool,
}

pub(super) struct Pscw {
    pairs: Vec<Pair>,
    targets: Option<Vec<usize>>,
    /// The exposure's origins, less some that have completed.
    origins: Option<Vec<usize>>,
}

impl Pscw {
    pub fn new(size: usize) -> Self {
        Self { pairs: vec![Pair::default(); size], targets: None, origins: None }
    }

    #[inline]
    pub fn is_started(&self) -> bool {
        self.targets.is_some()
    }

    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.origins.is_some()
    }

    #[inline]
    pub fn reaches(&self, rank: usize) -> bool {
        self.pairs[rank].reached
    }

    /// Whether this rank has posted to `rank` and awaits its completion.
    pub fn awaits(&self, rank: usize) -> bool {
        self.pairs[rank].awaited
    }

    /// Whether `rank` has posted, and this rank has yet to complete.
    pub fn owes(&self, rank: usize) -> bool {
        self.pairs[rank].posted || self.pairs[rank].reached
    }

    pub fn on_post(&mut self, from: usize) -> Result<(), Violation> {
        let pair = &mut self.pairs[from];
        if std::mem::replace(&mut pair.posted, true) || pair.reached {
            return Err("it posted before its last exposure had ended");
        }
        Ok(())
    }

    pub fn on_complete(&mut self, from: usize) -> Result<(), Violation> {
        let awaited = std::mem::take(&mut self.pairs[from].awaited);
        if awaited { Ok(()) } else { Err("it completed an epoch that was not posted to it") }
    }

    /// An origin that the exposure still waits for. If there is none, the exposure is over.
    fn straggler(&mut self) -> Option<usize> {
        let origins = self.origins.as_mut()?;
        while origins.pop_if(|&mut rank| !self.pairs[rank].awaited).is_some() {}
        let straggler = origins.last().copied();
        self.origins.take_if(|origins| origins.is_empty());
        straggler
    }
}

fn checked(call: &mut Call<'_, '_>, ranks: &[usize]) -> Result<Vec<usize>> {
    call.window().fence.make_way()?;
    ranks.iter().try_for_each(|&rank| call.window().check_rank(rank))?;
    let mut ranks = ranks.to_vec();
    ranks.sort_unstable();
    match ranks.windows(2).find(|pair| pair[0] == pair[1]) {
        Some(pair) => Err(Error::invalid(format!("rank {} is named twice", pair[0]))),
        None => Ok(ranks),
    }
}

pub(super) fn post(call: &mut Call<'_, '_>, origins: &[usize]) -> Result<()> {
    if call.window().pscw.is_exposed() {
        return Err(Error::invalid("the last post has yet to be waited for"));
    }
    let sorted = checked(call, origins)?;
    call.window().pscw.origins = Some(sorted);
    origins.iter().for_each(|&rank| call.watch(rank));
    for &rank in origins {
        call.window().pscw.pairs[rank].awaited = true;
        call.send(rank, Kind::Post, 0, 0)?;
    }
    call.await_wire()
}

pub(super) fn start(call: &mut Call<'_, '_>, targets: &[usize]) -> Result<()> {
    if call.window().is_engaged() {
        return Err(Error::invalid("a lock or another started epoch is still open"));
    }
    let targets = checked(call, targets)?;
    for &rank in &targets {
        call.await_call(rank, |window| window.pscw.pairs[rank].posted)
            .inspect_err(|_| call.window().note_stall(Stall::Posts(targets.clone())))?;
        let window = call.window();
        let pair = &mut window.pscw.pairs[rank];
        (pair.posted, pair.reached) = (false, true);
        window.members[rank].frames.confirm_closed();
    }
    call.window().pscw.targets = Some(targets);
    Ok(())
}

pub(super) fn complete(call: &mut Call<'_, '_>) -> Result<()> {
    let targets = call.window().pscw.targets.take();
    for rank in targets.ok_or_else(|| Error::invalid("no epoch has been started"))? {
        call.await_work_at(rank)?;
        call.window().pscw.pairs[rank].reached = false;
        access::close_with(call, rank, (Kind::Complete, 0, 0))?;
    }
    call.await_wire()
}

fn check_exposed(call: &mut Call<'_, '_>) -> Result<()> {
    let exposed = call.window().pscw.is_exposed();
    if exposed { Ok(()) } else { Err(Error::invalid("nothing has been posted")) }
}

pub(super) fn wait(call: &mut Call<'_, '_>) -> Result<()> {
    check_exposed(call)?;
    while let Some(rank) = call.window().pscw.straggler() {
        call.await_call(rank, |window| !window.pscw.pairs[rank].awaited)?;
    }
    call.await_wire()
}

pub(super) fn test(call: &mut Call<'_, '_>) -> Result<bool> {
    check_exposed(call)?;
    call.engine.poll_until(|_| false);
    if !call.step().has_said_all() {
        return call.step().check().map(|()| false);
    }
    match call.window().pscw.straggler() {
        Some(rank) => call.step().need_call_by(rank).map(|()| false),
        None => Ok(true),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn posts_and_completions_out_of_turn_are_violations() {
        let mut pscw = Pscw::new(2);
        assert!(pscw.on_complete(1).is_err());
        assert!(pscw.on_post(1).is_ok());
        assert!(!pscw.pairs[0].posted);
        assert!(pscw.on_post(1).is_err());
        pscw.pairs[1].awaited = true;
        assert!(pscw.on_complete(1).is_ok());
        assert!(pscw.on_complete(1).is_err());
    }
}
