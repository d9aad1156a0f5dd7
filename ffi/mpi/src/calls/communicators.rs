//! Making, comparing and freeing communicators.

use tautline::Comm;

use super::groups::{GROUPS, likeness};
use super::info::hints;
use crate::communicator::{self, COMMUNICATORS, Communicator, view};
use crate::prelude::*;
use crate::table::is_predefined;

/// Makes a communicator from `parent`, for the ranks that get one. An error leaves it null.
pub fn derive(
    parent: MPI_Comm,
    newcomm: Out<MPI_Comm>,
    make: impl FnOnce(&Communicator) -> Result<Option<Comm<'static>>>,
    furnish: impl FnOnce(&Communicator, &mut Communicator) -> Result,
) -> Result {
    let parent = communicator::get(parent)?;
    newcomm.set(MPI_COMM_NULL)?;
    COMMUNICATORS.reserve()?;
    let Some(view) = make(&parent)? else { return Ok(()) };
    let mut child = parent.child(view);
    furnish(&parent, &mut child)?;
    newcomm.set(child.publish()?)
}

pub fn bare(_: &Communicator, _: &mut Communicator) -> Result {
    Ok(())
}

#[inline]
pub fn MPI_Comm_rank(comm: MPI_Comm, rank: Out<c_int>) -> Result {
    rank.set(view(comm)?.rank() as c_int)
}

#[inline]
pub fn MPI_Comm_size(comm: MPI_Comm, size: Out<c_int>) -> Result {
    size.set(view(comm)?.size() as c_int)
}

pub fn MPI_Comm_test_inter(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    view(comm).and_then(|_| flag.set(0))
}

/// No job is spawned by another.
pub fn MPI_Comm_get_parent(parent: Out<MPI_Comm>) -> Result {
    parent.set(MPI_COMM_NULL)
}

pub fn MPI_Comm_compare(comm1: MPI_Comm, comm2: MPI_Comm, result: Out<c_int>) -> Result {
    result.set(match likeness(&view(comm1)?.group()?, &view(comm2)?.group()?)? {
        MPI_IDENT if comm1 != comm2 => MPI_CONGRUENT,
        likeness => likeness,
    })
}

pub fn MPI_Comm_dup(comm: MPI_Comm, newcomm: Out<MPI_Comm>) -> Result {
    derive(
        comm,
        newcomm,
        |parent| Ok(Some(parent.view.duplicate()?)),
        |parent, child| {
            child.grid = parent.grid.clone();
            child.attributes = parent.attributes.copy(comm.0)?;
            Ok(())
        },
    )
}

pub fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, newcomm: Out<MPI_Comm>) -> Result {
    hints(info).and_then(|()| MPI_Comm_dup(comm, newcomm))
}

pub fn MPI_Comm_split(comm: MPI_Comm, color: c_int, key: c_int, newcomm: Out<MPI_Comm>) -> Result {
    let colour = (color != MPI_UNDEFINED).then(|| natural(color, MPI_ERR_ARG)).transpose()?;
    let colour = colour.map(|colour| colour as u64);
    derive(comm, newcomm, |parent| Ok(parent.view.split(colour, key.into())?), bare)
}

pub fn MPI_Comm_split_type(
    comm: MPI_Comm,
    split_type: c_int,
    key: c_int,
    info: MPI_Info,
    newcomm: Out<MPI_Comm>,
) -> Result {
    hints(info)?;
    match split_type {
        MPI_COMM_TYPE_SHARED => {
            derive(comm, newcomm, |parent| Ok(Some(parent.view.split_by_host(key.into())?)), bare)
        }
        // The standard's answer where no finer part of the hardware is known.
        MPI_UNDEFINED | MPI_COMM_TYPE_HW_UNGUIDED..=MPI_COMM_TYPE_RESOURCE_GUIDED => {
            MPI_Comm_split(comm, MPI_UNDEFINED, key, newcomm)
        }
        _ => bail!(MPI_ERR_ARG, "{split_type} is no way to split"),
    }
}

fn wrong_group(error: tautline::Error) -> Error {
    Error::from(error).or_class(MPI_ERR_GROUP)
}

pub fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: Out<MPI_Comm>) -> Result {
    let group = GROUPS.get(group)?;
    derive(comm, newcomm, |parent| parent.view.create(&group).map_err(wrong_group), bare)
}

pub fn MPI_Comm_create_group(
    comm: MPI_Comm,
    group: MPI_Group,
    tag: c_int,
    newcomm: Out<MPI_Comm>,
) -> Result {
    let (group, tag) = (GROUPS.get(group)?, natural(tag, MPI_ERR_TAG)? as u64);
    let make = |parent: &Communicator| {
        group.rank().map(|_| parent.view.create_among(&group, tag)).transpose().map_err(wrong_group)
    };
    derive(comm, newcomm, make, bare)
}

pub fn MPI_Comm_free(comm: Out<MPI_Comm>) -> Result {
    let handle = comm.get()?;
    let found = communicator::get(handle)?;
    let cleared = if is_predefined(handle) { Ok(()) } else { found.attributes.clear(handle.0) };
    let removed = cleared
        .and_then(|()| crate::request::outlive(handle))
        .and_then(|()| COMMUNICATORS.remove(handle));
    removed.map_err(|error| error.on(crate::handler::Owner::Comm(found)))?;
    comm.set(MPI_COMM_NULL)
}
