//! The fault-tolerance calls of `mpi-ext.h`.

use tautline::{Comm, ErrorKind, Request};

use super::communicators::{derive_with, nothing_to_fill_in};
use super::groups::publish_group;
use crate::communicator::{Communicator, in_turn, view};
use crate::handler::Owner;
use crate::prelude::*;
use crate::request::{self, State, Task};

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

struct Agreement {
    request: Request<'static, Vec<u64>>,
    flag: Out<c_int>,
}

impl Task for Agreement {
    fn is_done(&mut self) -> bool {
        self.request.is_done()
    }

    fn finish(self: Box<Self>) -> Result {
        match self.request.wait() {
            Ok((bits, _)) => self.flag.set(bits[0] as c_int),
            Err(failed) if failed.error.kind() == ErrorKind::RankFailed => {
                self.flag.set(failed.buffer[0] as c_int).and(Err(failed.into()))
            }
            Err(failed) => Err(failed.into()),
        }
    }
}

pub fn MPIX_Comm_iagree(comm: MPI_Comm, flag: Out<c_int>, request: Out<MPI_Request>) -> Result {
    let view = view(comm)?;
    let start = || {
        let (bits, slot, owner) = (flag.get()? as u64, request::slot()?, Owner::of(comm)?);
        let request = request::with_retry(|| view.iagree(vec![bits]))?;
        Ok(slot.open(owner, State::Task(Box::new(Agreement { request, flag }))))
    };
    in_turn(view, Comm::forgo_agreement, || request.set_with(start))
}

pub fn MPIX_Comm_shrink(comm: MPI_Comm, newcomm: Out<MPI_Comm>) -> Result {
    let make = |parent: &Communicator| request::with_retry(|| parent.view.shrink()).map(Some);
    derive_with(Comm::forgo_agreement, comm, newcomm, make, nothing_to_fill_in)
}
