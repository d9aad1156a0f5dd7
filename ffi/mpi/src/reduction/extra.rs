//! The predefined reductions on types that Tautline's own do not cover.

use tautline::Reduction;

use super::compound;
use crate::datatype::Predefined;
use crate::prelude::*;

pub fn find(op: MPI_Op, of: &Predefined) -> Option<Reduction> {
    let kernel = compound::packed(op, of)?;
    Some(Reduction::over_bytes(of.size(), move |left, right| kernel(right, left)).commutative())
}
