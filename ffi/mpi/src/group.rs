//! The table of groups, and checking a rank.

use tautline::Group;

use crate::prelude::*;
use crate::table::Registry;

pub static GROUPS: Registry<MPI_Group, Group> = Registry::empty();

pub fn define_predefined() {
    GROUPS.borrow_mut().define(MPI_GROUP_EMPTY, Group::empty());
}

/// Checks a rank of a group of `size`. Returns `None` for `MPI_PROC_NULL`.
#[inline]
pub fn peer(size: usize, rank: c_int) -> Result<Option<usize>> {
    #[cold]
    fn absent(size: usize, rank: c_int) -> Error {
        Error::new(MPI_ERR_RANK, format!("there is no rank {rank} in a group of {size}"))
    }
    match rank {
        _ if (rank as usize) < size => Ok(Some(rank as usize)),
        MPI_PROC_NULL => Ok(None),
        _ => Err(absent(size, rank)),
    }
}
