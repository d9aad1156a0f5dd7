//! Making, comparing and freeing communicators.

use tautline::Comm;

use super::groups::likeness;
use super::info::{hint, hints};
use crate::communicator::{self, COMMUNICATORS, Communicator, in_turn, view};
use crate::group::GROUPS;
use crate::handler::Owner;
use crate::prelude::*;
use crate::request;
use crate::table::is_predefined;

/// Makes a communicator from `parent`. After an error, `newcomm` is null. `make` must check the
/// call's other arguments, so that `skip_turn` uses up the turn of a call that is refused for them.
pub fn derive(
    parent: MPI_Comm,
    newcomm: Out<MPI_Comm>,
    skip_turn: impl FnOnce(&Comm<'static>),
    make: impl FnOnce(&Communicator) -> Result<Option<Communicator>>,
) -> Result {
    let nulled = newcomm.set(MPI_COMM_NULL);
    let parent = communicator::get(parent)?;
    let child = in_turn(*parent.view(), skip_turn, || {
        nulled.and_then(|()| COMMUNICATORS.reserve()).and_then(|()| make(&parent))
    })?;
    child.map_or(Ok(()), |child| newcomm.set(child.publish()?))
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

/// The parent is always null, as Tautline has no `MPI_Comm_spawn`.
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
    MPI_Comm_dup_with_info(comm, MPI_INFO_NULL, newcomm)
}

pub fn MPI_Comm_dup_with_info(comm: MPI_Comm, info: MPI_Info, newcomm: Out<MPI_Comm>) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        hints(info)?;
        let mut child = parent.child(parent.view().duplicate()?, parent.grid().cloned());
        let copied = parent.attributes.copy(comm.0).map(|copies| child.attributes = copies);
        // Reserve again, as a callback may have made a communicator of its own.
        if let Err(error) = copied.and_then(|()| COMMUNICATORS.reserve()) {
            // The other members have the communicator. Revoke it, so that they do not wait for this
            // rank.
            let _ = child.view().revoke();
            return Err(error.after_turn());
        }
        Ok(Some(child))
    })
}

pub fn MPI_Comm_split(comm: MPI_Comm, color: c_int, key: c_int, newcomm: Out<MPI_Comm>) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        let colour = (color != MPI_UNDEFINED).then(|| natural(color, MPI_ERR_ARG)).transpose()?;
        let made = parent.view().split(colour.map(|colour| colour as u64), key.into())?;
        Ok(made.map(|view| parent.child(view, None)))
    })
}

pub fn MPI_Comm_split_type(
    comm: MPI_Comm,
    split_type: c_int,
    key: c_int,
    info: MPI_Info,
    newcomm: Out<MPI_Comm>,
) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        let resource = hint(info, b"mpi_hw_resource_type")?;
        let by_host = match split_type {
            MPI_COMM_TYPE_SHARED => true,
            MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
                resource.as_deref() == Some(b"mpi_shared_memory")
            }
            MPI_UNDEFINED | MPI_COMM_TYPE_HW_UNGUIDED => false,
            _ => bail!(MPI_ERR_ARG, "{split_type} is no way to split"),
        };
        let made = match by_host {
            true => Some(parent.view().split_by_host(key.into())?),
            // The standard asks for `MPI_COMM_NULL` if the library knows no such hardware resource.
            false => parent.view().split(None, key.into())?,
        };
        Ok(made.map(|view| parent.child(view, None)))
    })
}

fn wrong_group(error: tautline::Error) -> Error {
    Error::from(error).or_class(MPI_ERR_GROUP)
}

pub fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: Out<MPI_Comm>) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        let made = parent.view().create(&GROUPS.get(group)?).map_err(wrong_group)?;
        Ok(made.map(|view| parent.child(view, None)))
    })
}

pub fn MPI_Comm_create_group(
    comm: MPI_Comm,
    group: MPI_Group,
    tag: c_int,
    newcomm: Out<MPI_Comm>,
) -> Result {
    let create = |parent: &Comm<'static>| {
        let (group, tag) = (GROUPS.get(group)?, natural(tag, MPI_ERR_TAG)? as u64);
        group.rank().map(|_| parent.create_among(&group, tag)).transpose().map_err(wrong_group)
    };
    // This call has no turn among the parent's collectives to skip. So a rank that refuses it still
    // takes part, and then revokes the result.
    let skip_turn = |parent: &Comm<'static>| {
        if let Ok(Some(unwanted)) = create(parent) {
            let _ = unwanted.revoke().and_then(|()| unwanted.free());
        }
    };
    derive(comm, newcomm, skip_turn, |parent| {
        Ok(create(parent.view())?.map(|view| parent.child(view, None)))
    })
}

pub fn MPI_Comm_free(comm: Out<MPI_Comm>) -> Result {
    let handle = comm.get()?;
    let found = communicator::get(handle)?;
    let cleared = if is_predefined(handle) { Ok(()) } else { found.attributes.clear(handle.0) };
    let removed = cleared
        .and_then(|()| request::promote_raw_on(handle))
        .and_then(|()| COMMUNICATORS.remove(handle));
    removed.map_err(|error| Owner::Comm(found).attach(error))?;
    comm.set(MPI_COMM_NULL)
}
