//! A partial result, which takes in peers' results in rank order with as few copies as possible.

use crate::services::collective::plan::{Piece, Plan};
use crate::services::collective::reduction::Order;

pub(super) struct Partial {
    /// Where the result so far is.
    value: Piece,
    /// Where the final result belongs. Only this and `spare` may be written.
    target: Option<Piece>,
    spare: Option<Piece>,
}

impl Partial {
    /// `value` is never written, unless it is `target`.
    #[inline]
    pub fn new(value: Piece, target: Option<Piece>) -> Self {
        Self { value, target, spare: None }
    }

    /// Receives a peer's result and combines it. The peer's ranks must adjoin those covered so far.
    #[inline]
    pub fn absorb(&mut self, plan: &mut Plan, peer: usize) {
        let writable = [self.target, self.spare].contains(&Some(self.value));
        let ours_is_left = match plan.shape.order {
            Order::Symmetric => !writable,
            _ => plan.shape.rank < peer,
        };
        let into_spare = self.target == Some(self.value) || !(writable || ours_is_left);
        let len = self.value.len;
        let theirs = if into_spare { &mut self.spare } else { &mut self.target };
        let theirs = *theirs.get_or_insert_with(|| plan.scratch(len));
        plan.receive(peer, theirs);
        if !writable && !ours_is_left {
            let target = *self.target.get_or_insert_with(|| plan.scratch(len));
            plan.copy(std::mem::replace(&mut self.value, target), target);
        }
        // A send of the value may be open, and this or the next step overwrites it.
        plan.await_all();
        if ours_is_left {
            plan.reduce(std::mem::replace(&mut self.value, theirs), theirs);
        } else {
            plan.reduce(theirs, self.value);
        }
    }

    /// Copies the result to where it belongs.
    #[inline]
    pub fn finish(&self, plan: &mut Plan) {
        if let Some(target) = self.target {
            plan.copy(self.value, target);
        }
    }

    #[inline]
    pub fn value(&self) -> Piece {
        self.value
    }
}
