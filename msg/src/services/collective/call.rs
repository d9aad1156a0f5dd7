//! The arguments of a collective call, and what they mean for its plan.

use bytemuck::Pod;
use tautline_core::{CommId, Communicator, Dst, Error, Result, Src};

use super::element::{ElementType, Types};
use super::kind::Kind;
use super::mismatch::mix;
use super::op::{Datatype, Op};
use super::plan::{Area, Piece, Plan, Shape};
use super::reduction::{Order, Reducer};

/// The arguments of a collective, except for its buffers.
pub(crate) struct Arguments<'a> {
    pub comm: CommId,
    pub kind: Kind<'a>,
    pub reducer: Option<Reducer>,
    pub subset: Option<Subset>,
    /// What a buffer of bytes holds, if a layer above has said so.
    pub byte_types: Types,
    pub blocking: bool,
}

/// Some ranks of a communicator that run a collective without the others.
pub(crate) struct Subset {
    pub ranks: Box<[u32]>,
    /// This rank's place in `ranks`.
    pub index: usize,
    pub tag: u64,
}

/// The buffers of a collective.
pub(crate) struct Memory {
    /// `None` for a collective in place.
    input: Option<Src>,
    pub(super) output: Dst,
    item_bytes: usize,
    item: ElementType,
}

impl Memory {
    #[inline]
    pub fn of<T: Pod>(input: Option<Src>, output: Dst) -> Self {
        Self { input, output, item_bytes: size_of::<T>(), item: ElementType::of::<T>() }
    }

    #[inline(always)]
    pub(super) fn input(&self) -> Src {
        self.input.unwrap_or(self.output.as_src())
    }
}

/// Calls with equal keys have the same plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct PlanKey {
    comm: CommId,
    /// `None` for a barrier.
    allreduce: Option<(Op, Datatype)>,
    in_place: bool,
    input_bytes: usize,
    output_bytes: usize,
    item_bytes: usize,
}

impl Arguments<'_> {
    /// Only barriers and built-in allreduces have a key. Programs repeat those, and they are so
    /// short that planning them again would show.
    #[inline(always)]
    pub(super) fn plan_key(&self, memory: &Memory) -> Option<PlanKey> {
        let allreduce = match (self.kind, &self.reducer) {
            (Kind::Barrier, _) => None,
            (Kind::Allreduce, &Some(Reducer::BuiltIn(op, datatype))) => Some((op, datatype)),
            _ => return None,
        };
        Some(PlanKey {
            comm: self.comm,
            allreduce,
            in_place: memory.input.is_none(),
            input_bytes: memory.input().len(),
            output_bytes: memory.output.len(),
            item_bytes: memory.item_bytes,
        })
    }

    /// Checks the arguments, and fills in the plan.
    #[inline]
    pub(super) fn plan(&self, plan: &mut Plan, memory: &Memory, shape: Shape) -> Result<()> {
        plan.reset(shape);
        plan.signature = self.kind.signature(self.reducer.as_ref());
        plan.types = self.types(memory, shape.rank);
        plan.lengths = match self.kind {
            Kind::Allgather | Kind::Alltoall => shape.output.len as u64,
            Kind::Gatherv(..) | Kind::Scatterv(..) | Kind::Alltoallv { .. } => 0,
            _ => shape.input.len as u64,
        };
        self.kind.plan(plan)?;
        if let Some(subset) = &self.subset {
            plan.translate_ranks(&subset.ranks);
        }
        if let Some(Reducer::Custom(_)) = self.reducer {
            let lengths = mix(plan.lengths, shape.element_bytes as u64);
            plan.lengths = mix(lengths, plan.types.operation.into());
        }
        Ok(())
    }

    /// Checks the reduction and the root.
    #[inline]
    pub(super) fn shape(
        &self,
        memory: &Memory,
        on: &Communicator,
        one_host: bool,
    ) -> Result<Shape> {
        let output = Piece::whole(Area::Output, memory.output.len());
        let input = memory.input.map_or(output, |input| Piece::whole(Area::Input, input.len()));
        let (element_bytes, order) = match &self.reducer {
            Some(reducer) => reducer.check()?,
            None => (memory.item_bytes, Order::default()),
        };
        if element_bytes != memory.item_bytes && !input.len.is_multiple_of(element_bytes) {
            return Err(Error::invalid(format!(
                "{} bytes are not a whole number of the reduction's elements of {element_bytes}",
                input.len
            )));
        }
        let (rank, size) = match &self.subset {
            Some(subset) => (subset.index, subset.ranks.len()),
            None => (on.rank() as usize, on.members().len()),
        };
        let (.., root) = self.kind.describe();
        if root >= size {
            let why = format!("there is no rank {root} in a communicator of {size}");
            return Err(Error::invalid(why));
        }
        Ok(Shape { rank, size, input, output, element_bytes, order, one_host })
    }

    /// The types of what `rank` contributes and gets. Data that it only forwards counts as bytes.
    #[inline]
    fn types(&self, memory: &Memory, rank: usize) -> Types {
        let mut types = match memory.item {
            // The call's signature has the type already.
            _ if matches!(self.reducer, Some(Reducer::BuiltIn(..))) => Types::default(),
            ElementType::BYTES => self.byte_types,
            item => Types::both(item),
        };
        match self.kind {
            Kind::Broadcast(root) | Kind::Scatter(root) if rank != root => {
                types.sent = ElementType::BYTES;
            }
            Kind::Gather(root) if rank != root => types.expected = ElementType::BYTES,
            _ => {}
        }
        types
    }
}
