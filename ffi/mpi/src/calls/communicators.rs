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

/// Makes a communicator from `parent`, and lets `fill_in` add its grid and attributes. After an
/// error, `newcomm` is null. `make` must check the call's other arguments, so that a call that is
/// refused for them uses up its turn.
pub fn derive(
    parent: MPI_Comm,
    newcomm: Out<MPI_Comm>,
    make: impl FnOnce(&Communicator) -> Result<Option<Comm<'static>>>,
    fill_in: impl FnOnce(&Communicator, &mut Communicator) -> Result,
) -> Result {
    derive_with(Comm::skip_collective, parent, newcomm, make, fill_in)
}

/// As [`derive`], with another way to use up the turn of a refused call.
pub fn derive_with(
    skip_turn: impl FnOnce(&Comm<'static>),
    parent: MPI_Comm,
    newcomm: Out<MPI_Comm>,
    make: impl FnOnce(&Communicator) -> Result<Option<Comm<'static>>>,
    fill_in: impl FnOnce(&Communicator, &mut Communicator) -> Result,
) -> Result {
    let nulled = newcomm.set(MPI_COMM_NULL);
    let parent = communicator::get(parent)?;
    let made = in_turn(parent.view, skip_turn, || {
        nulled.and_then(|()| COMMUNICATORS.reserve()).and_then(|()| make(&parent))
    });
    let Some(view) = made? else { return Ok(()) };
    let mut child = parent.child(view);
    // Reserve again, as a callback may have made a communicator of its own.
    if let Err(error) = fill_in(&parent, &mut child).and_then(|()| COMMUNICATORS.reserve()) {
        // The other members have the communicator. Revoke it, so that they do not wait for this
        // rank.
        let _ = view.revoke();
        return Err(error);
    }
    newcomm.set(child.publish()?)
}

pub fn nothing_to_fill_in(_: &Communicator, _: &mut Communicator) -> Result {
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
    derive(
        comm,
        newcomm,
        |parent| hints(info).and_then(|()| Ok(Some(parent.view.duplicate()?))),
        |parent, child| {
            child.grid = parent.grid.clone();
            child.attributes = parent.attributes.copy(comm.0)?;
            Ok(())
        },
    )
}

pub fn MPI_Comm_split(comm: MPI_Comm, color: c_int, key: c_int, newcomm: Out<MPI_Comm>) -> Result {
    let make = |parent: &Communicator| {
        let colour = (color != MPI_UNDEFINED).then(|| natural(color, MPI_ERR_ARG)).transpose()?;
        Ok(parent.view.split(colour.map(|colour| colour as u64), key.into())?)
    };
    derive(comm, newcomm, make, nothing_to_fill_in)
}

pub fn MPI_Comm_split_type(
    comm: MPI_Comm,
    split_type: c_int,
    key: c_int,
    info: MPI_Info,
    newcomm: Out<MPI_Comm>,
) -> Result {
    let make = |parent: &Communicator| {
        let resource = hint(info, b"mpi_hw_resource_type")?;
        let by_host = match split_type {
            MPI_COMM_TYPE_SHARED => true,
            MPI_COMM_TYPE_HW_GUIDED | MPI_COMM_TYPE_RESOURCE_GUIDED => {
                resource.as_deref() == Some(b"mpi_shared_memory")
            }
            MPI_UNDEFINED | MPI_COMM_TYPE_HW_UNGUIDED => false,
            _ => bail!(MPI_ERR_ARG, "{split_type} is no way to split"),
        };
        Ok(match by_host {
            true => Some(parent.view.split_by_host(key.into())?),
            // The standard asks for `MPI_COMM_NULL` if the library knows no such hardware resource.
            false => parent.view.split(None, key.into())?,
        })
    };
    derive(comm, newcomm, make, nothing_to_fill_in)
}

fn wrong_group(error: tautline::Error) -> Error {
    Error::from(error).or_class(MPI_ERR_GROUP)
}

pub fn MPI_Comm_create(comm: MPI_Comm, group: MPI_Group, newcomm: Out<MPI_Comm>) -> Result {
    let make = |parent: &Communicator| {
        let group = GROUPS.get(group)?;
        parent.view.create(&group).map_err(wrong_group)
    };
    derive(comm, newcomm, make, nothing_to_fill_in)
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
    derive_with(skip_turn, comm, newcomm, |parent| create(&parent.view), nothing_to_fill_in)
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
