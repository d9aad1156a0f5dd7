//! A tree with any root in which every subtree is a range of ranks, so that reductions keep their
//! order and blocks need no rotating.

use std::ops::Range;

use smallvec::SmallVec;

use super::partial::Partial;
use crate::services::collective::blocks::Cuts;
use crate::services::collective::plan::{Piece, Plan};

/// One rank's view of the tree.
pub(super) struct Tree {
    parent: Option<usize>,
    /// The ranks of this rank's subtree.
    pub span: Range<usize>,
    /// Each child with its subtree. From last to first, each subtree adjoins the ranks so far.
    children: SmallVec<[(usize, Range<usize>); 16]>,
}

impl Tree {
    /// Cuts the ranks into `fan` ranges, recursively. The root leads each range that contains it.
    /// Any other range is led by its first rank.
    pub fn new(plan: &Plan, root: usize, fan: usize) -> Self {
        let (rank, mut range, mut leader) = (plan.shape.rank, 0..plan.shape.size, root);
        let mut tree = Self { parent: None, span: range.clone(), children: SmallVec::new() };
        while range.len() > 1 {
            let (start, end, width) = (range.start, range.end, range.len().div_ceil(fan));
            let part = |index: usize| start + index * width..end.min(start + (index + 1) * width);
            let (mine, parts) = ((rank - start) / width, range.len().div_ceil(width));
            range = part(mine);
            if rank == leader {
                let others = (0..mine).chain((mine + 1..parts).rev()).map(part);
                tree.children.extend(others.map(|part| (part.start, part)));
            } else if !range.contains(&leader) {
                if rank == range.start {
                    (tree.parent, tree.span) = (Some(leader), range.clone());
                }
                leader = range.start;
            }
        }
        tree
    }

    pub fn is_leaf(&self) -> bool {
        self.children.is_empty()
    }

    pub fn broadcast(&self, plan: &mut Plan, data: Piece) {
        if let Some(parent) = self.parent {
            plan.receive(parent, data);
            plan.await_receives();
        }
        self.children.iter().for_each(|(child, _)| plan.send(*child, data));
    }

    /// Only the root has a `result`.
    pub fn reduce(&self, plan: &mut Plan, input: Piece, result: Option<Piece>) {
        let mut partial = Partial::new(input, result);
        self.children.iter().rev().for_each(|(child, _)| partial.absorb(plan, *child));
        match self.parent {
            Some(parent) => plan.send(parent, partial.value()),
            None => partial.finish(plan),
        }
    }

    /// Gathers this subtree's blocks in `held`, which has this rank's own block already.
    pub fn gather(&self, plan: &mut Plan, cuts: &Cuts, held: Piece) {
        for (child, ranks) in self.children.iter().rev() {
            plan.receive(*child, self.blocks(cuts, held, ranks.clone()));
        }
        if let Some(parent) = self.parent {
            plan.await_receives();
            plan.send(parent, held);
        }
    }

    /// Receives this subtree's blocks in `held`, and sends each child its share.
    pub fn scatter(&self, plan: &mut Plan, cuts: &Cuts, held: Piece) {
        if let Some(parent) = self.parent {
            plan.receive(parent, held);
            plan.await_receives();
        }
        for (child, ranks) in &self.children {
            plan.send(*child, self.blocks(cuts, held, ranks.clone()));
        }
    }

    /// Scatters the root's `all`, and leaves this rank's block in `output`.
    pub fn distribute(&self, plan: &mut Plan, cuts: &Cuts, all: Piece, output: Piece) {
        let held = match self.parent {
            None => all,
            Some(_) if self.is_leaf() => output,
            Some(_) => plan.scratch(cuts.of(self.span.clone()).len()),
        };
        self.scatter(plan, cuts, held);
        let rank = plan.shape.rank;
        plan.copy(self.blocks(cuts, held, rank..rank + 1), output);
    }

    /// Where some ranks' blocks are among those of this subtree.
    pub fn blocks(&self, cuts: &Cuts, held: Piece, ranks: Range<usize>) -> Piece {
        let (bytes, base) = (cuts.of(ranks), cuts.start(self.span.start));
        held.part(bytes.start - base..bytes.end - base)
    }
}
