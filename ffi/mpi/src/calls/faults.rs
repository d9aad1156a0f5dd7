//! The fault-tolerance calls of `mpi-ext.h`.

use tautline::{Comm, ErrorKind};

use super::communicators::derive;
use super::groups::publish_group;
use crate::communicator::{in_turn, view};
use crate::handler::Owner;
use crate::prelude::*;
use crate::request::{self};

pub fn MPIX_Comm_revoke(comm: MPI_Comm) -> Result {
    Ok(view(comm)?.revoke()?)
}

pub fn MPIX_Comm_is_revoked(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    flag.set(view(comm)?.is_revoked()?.into())
}

pub fn MPIX_Comm_get_failed(comm: MPI_Comm, failed: Out<MPI_Group>) -> Result {
    let comm = view(comm)?;
    publish_group(comm.group()?.include(&comm.failed_ranks()?), failed)
}

pub fn MPIX_Comm_ack_failed(comm: MPI_Comm, num_to_ack: c_int, num_acked: Out<c_int>) -> Result {
    let (comm, count) = (view(comm)?, natural(num_to_ack, MPI_ERR_ARG)?);
    // A program may poll with this call alone.
    comm.endpoint().progress();
    num_acked.set_with(|| Ok(comm.acknowledge_failed(count)? as c_int))
}

pub fn MPIX_Comm_failure_ack(comm: MPI_Comm) -> Result {
    let comm = view(comm)?;
    comm.acknowledge_failed(comm.failed_ranks()?.len())?;
    Ok(())
}

pub fn MPIX_Comm_failure_get_acked(comm: MPI_Comm, failed: Out<MPI_Group>) -> Result {
    let comm = view(comm)?;
    let acknowledged = &comm.failed_ranks()?[..comm.acknowledge_failed(0)?];
    publish_group(comm.group()?.include(acknowledged), failed)
}

pub fn MPIX_Comm_agree(comm: MPI_Comm, flag: Out<c_int>) -> Result {
    let view = view(comm)?;
    in_turn(view, Comm::forgo_agreement, || {
        let mut bits = flag.get()? as u64;
        let outcome = request::with_retry(|| view.agree(&mut bits));
        flag.set(bits as c_int).and(outcome)
    })
}

pub fn MPIX_Comm_iagree(comm: MPI_Comm, flag: Out<c_int>, request: Out<MPI_Request>) -> Result {
    let view = view(comm)?;
    let start = || {
        let (bits, slot, owner) = (flag.get()? as u64, request::slot()?, Owner::of(comm)?);
        let request = request::with_retry(|| view.iagree(vec![bits]))?;
        let state = request::task(request, move |outcome| match outcome {
            Ok((bits, _)) => flag.set(bits[0] as c_int),
            Err(failed) if failed.error.kind() == ErrorKind::RankFailed => {
                flag.set(failed.buffer[0] as c_int).and(Err(failed.into()))
            }
            Err(failed) => Err(failed.into()),
        });
        Ok(slot.open(owner, state))
    };
    in_turn(view, Comm::forgo_agreement, || request.set_with(start))
}

pub fn MPIX_Comm_shrink(comm: MPI_Comm, newcomm: Out<MPI_Comm>) -> Result {
    derive(comm, newcomm, Comm::forgo_agreement, |parent| {
        Ok(Some(parent.child(request::with_retry(|| parent.view().shrink())?, None)))
    })
}
