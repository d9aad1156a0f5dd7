//! Making and freeing communicators.

use tautline::Comm;

use crate::objects::Objects;
use crate::prelude::*;

/// Runs a call that makes a communicator from another. If there is no room for the handle,
/// `skip_turn` uses up the call's turn.
pub fn derive(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
    skip_turn: fn(&Comm<'static>),
    make: impl FnOnce(Comm<'static>, &Objects) -> Result<Option<Comm<'static>>>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, state| {
        made.set("made", || {
            state.objects.comms.reserve().inspect_err(|_| skip_turn(&comm))?;
            let made = make(comm, &state.objects)?;
            made.map_or(Ok(TAUTLINE_NONE), |made| {
                state.objects.comms.insert(|| Ok((made.id(), None)))
            })
        })
    })
}

/// Gives this process's rank, counted from 0.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_rank(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    rank: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| rank.set("rank", || Ok(comm.rank())))
}

/// Gives the number of ranks, including failed ones.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_size(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    size: Out<usize>,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |comm, _| size.set("size", || Ok(comm.size())))
}

/// Sets the timeout of the communicator's blocking sends, receives and collectives. They return
/// `TAUTLINE_ERROR_TIMED_OUT` when it expires. A new communicator has `TAUTLINE_FOREVER`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_set_timeout(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    timeout_ns: i64,
    error: Out<tautline_error>,
) -> tautline_result {
    on(endpoint, error, |_, state| {
        state.objects.comms.get_mut(comm)?.1 = timeout(timeout_ns);
        Ok(())
    })
}

/// Makes a communicator of the same ranks, whose messages never match the original's. Every rank
/// calls it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_duplicate(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, comm, made, error, Comm::skip_collective, |comm, _| {
        Ok(Some(comm.duplicate()?))
    })
}

/// Makes a communicator of the ranks that give the same colour, ordered by `key` and then by rank.
/// Every rank calls it. A rank whose colour is negative gets `TAUTLINE_NONE`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_split(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    colour: i64,
    key: i64,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, comm, made, error, Comm::skip_collective, |comm, _| {
        Ok(comm.split(colour.try_into().ok(), key)?)
    })
}

/// Makes a communicator of the ranks on this host, ordered by `key` and then by rank. Every rank
/// calls it.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_split_by_host(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    key: i64,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, comm, made, error, Comm::skip_collective, |comm, _| {
        Ok(Some(comm.split_by_host(key)?))
    })
}

/// Makes a communicator of a group. Every rank calls it, and ranks outside the group get
/// `TAUTLINE_NONE`.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_create(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    group: tautline_group,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    derive(endpoint, comm, made, error, Comm::skip_collective, |comm, objects| {
        Ok(comm.create(objects.groups.get(group)?)?)
    })
}

/// As `tautline_comm_create`, but only the group's members call it, all with the same tag.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_create_among(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    group: tautline_group,
    tag: u64,
    made: Out<tautline_comm>,
    error: Out<tautline_error>,
) -> tautline_result {
    let has_no_turn = |_: &Comm<'static>| ();
    derive(endpoint, comm, made, error, has_no_turn, |comm, objects| {
        Ok(Some(comm.create_among(objects.groups.get(group)?, tag)?))
    })
}

/// Frees a communicator on this rank, without waiting for other ranks. Open requests finish as
/// usual. The world cannot be freed.
#[unsafe(no_mangle)]
pub extern "C" fn tautline_comm_free(
    endpoint: Ptr<tautline_endpoint>,
    comm: tautline_comm,
    error: Out<tautline_error>,
) -> tautline_result {
    on_comm(endpoint, comm, error, |view, state| {
        view.free()?;
        state.objects.comms.remove(comm).map(drop)
    })
}
