//! A reduction in the making, which keeps rank order with as few copies as it can.

use crate::services::collective::plan::{Order, Piece, Plan};

pub(super) struct Partial {
    /// Where the result so far is.
    pub value: Piece,
    /// The two places that may be written. The result belongs in the first.
    home: Option<Piece>,
    spare: Option<Piece>,
}

impl Partial {
    /// `value` is never written, unless it is `home`.
    #[inline]
    pub fn new(value: Piece, home: Option<Piece>) -> Self {
        Self { value, home, spare: None }
    }

    /// Receives a peer's result, which covers ranks next to those covered so far, and combines it.
    #[inline]
    pub fn absorb(&mut self, plan: &mut Plan, peer: usize) {
        let writable = [self.home, self.spare].contains(&Some(self.value));
        let ours_is_left = match plan.shape.order {
            Order::Symmetric => !writable,
            _ => plan.shape.rank < peer,
        };
        let at_home = self.home == Some(self.value) || !(writable || ours_is_left);
        let len = self.value.len;
        let theirs = if at_home { &mut self.spare } else { &mut self.home };
        let theirs = *theirs.get_or_insert_with(|| plan.scratch(len));
        plan.receive(peer, theirs);
        if !writable && !ours_is_left {
            let home = *self.home.get_or_insert_with(|| plan.scratch(len));
            plan.copy(std::mem::replace(&mut self.value, home), home);
        }
        // A send of the value may be open, and this or the next step overwrites it.
        plan.await_all();
        if ours_is_left {
            plan.reduce(std::mem::replace(&mut self.value, theirs), theirs);
        } else {
            plan.reduce(theirs, self.value);
        }
    }

    /// Brings the result home.
    #[inline]
    pub fn finish(&self, plan: &mut Plan) {
        if let Some(home) = self.home {
            plan.copy(self.value, home);
        }
    }
}
