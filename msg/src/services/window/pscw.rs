//! The state of epochs by post, start, complete and wait (PSCW).
//!
//! A target cannot post to an origin again before it has that origin's `Complete`. So one flag for
//! each member and direction is enough, and no post can count for the wrong epoch.

use tautline_core::{Error, Result, Violation};

#[derive(Clone, Copy, Default)]
struct MemberFlags {
    /// The member has posted to this rank, and no `start` has used that post yet.
    has_posted: bool,
    /// The member is a target of the open access epoch.
    is_target: bool,
    /// The member is an origin of the open exposure, and has not completed yet.
    is_origin: bool,
}

pub(crate) struct Pscw {
    members: Vec<MemberFlags>,
    /// The targets of the open access epoch.
    targets: Option<Vec<usize>>,
    /// The origins of the open exposure. Some that have completed may have been removed.
    origins: Option<Vec<usize>>,
}

impl Pscw {
    pub(super) fn new(size: usize) -> Self {
        Self { members: vec![MemberFlags::default(); size], targets: None, origins: None }
    }

    #[inline]
    pub(super) fn is_started(&self) -> bool {
        self.targets.is_some()
    }

    #[inline]
    pub fn is_exposed(&self) -> bool {
        self.origins.is_some()
    }

    pub fn check_exposed(&self) -> Result<()> {
        if self.is_exposed() { Ok(()) } else { Err(Error::invalid("nothing has been posted")) }
    }

    #[inline]
    pub(super) fn is_target(&self, rank: usize) -> bool {
        self.members[rank].is_target
    }

    pub fn has_posted(&self, rank: usize) -> bool {
        self.members[rank].has_posted
    }

    /// Whether this rank has posted to `rank`, and `rank` has not completed yet.
    pub fn awaits_complete_from(&self, rank: usize) -> bool {
        self.members[rank].is_origin
    }

    /// Whether `rank` has posted to this rank, and this rank has not completed yet.
    pub(super) fn owes_complete_to(&self, rank: usize) -> bool {
        self.members[rank].has_posted || self.members[rank].is_target
    }

    pub fn open_exposure(&mut self, origins: Vec<usize>) {
        self.origins = Some(origins);
    }

    /// Call this before `Post` is sent to `origin`.
    pub fn post_to(&mut self, origin: usize) {
        self.members[origin].is_origin = true;
    }

    /// An origin that has not completed yet. If there is none, this closes the exposure.
    pub fn next_incomplete_origin(&mut self) -> Option<usize> {
        let origins = self.origins.as_mut()?;
        while origins.pop_if(|&mut rank| !self.members[rank].is_origin).is_some() {}
        let incomplete = origins.last().copied();
        self.origins.take_if(|origins| origins.is_empty());
        incomplete
    }

    /// Uses up a target's post.
    pub fn start_on(&mut self, target: usize) {
        let member = &mut self.members[target];
        (member.has_posted, member.is_target) = (false, true);
    }

    pub fn open_access(&mut self, targets: Vec<usize>) {
        self.targets = Some(targets);
    }

    /// Returns the targets, each of which must get a `Complete`.
    pub fn close_access(&mut self) -> Result<Vec<usize>> {
        self.targets.take().ok_or_else(|| Error::invalid("no epoch has been started"))
    }

    /// Call this before `Complete` is sent to `target`.
    pub fn complete_on(&mut self, target: usize) {
        self.members[target].is_target = false;
    }

    pub(super) fn on_post(&mut self, from: usize) -> Result<(), Violation> {
        let member = &mut self.members[from];
        if std::mem::replace(&mut member.has_posted, true) || member.is_target {
            return Err("it posted before its last exposure had ended");
        }
        Ok(())
    }

    pub(super) fn on_complete(&mut self, from: usize) -> Result<(), Violation> {
        let was_origin = std::mem::take(&mut self.members[from].is_origin);
        if was_origin { Ok(()) } else { Err("it completed an epoch that was not posted to it") }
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
        assert!(!pscw.has_posted(0));
        assert!(pscw.on_post(1).is_err());
        pscw.post_to(1);
        assert!(pscw.on_complete(1).is_ok());
        assert!(pscw.on_complete(1).is_err());
    }
}
