//! Probes, and receiving what a matched probe has taken.

use tautline::Message;

use crate::communicator::view;
use crate::handler::Owner;
use crate::memory::{Memory, Use};
use crate::prelude::*;
use crate::request::{self, Completion, State};
use crate::table::Registry;
use crate::transfer::{Pattern, check_not_revoked};

pub static MESSAGES: Registry<MPI_Message, (Message<'static>, Owner)> = Registry::empty();

pub fn MPI_Probe(source: c_int, tag: c_int, comm: MPI_Comm, status: Out<MPI_Status>) -> Result {
    let comm = view(comm)?;
    status.report(match Pattern::new(&comm, source, tag)?.0 {
        Some((source, tag)) => comm.probe(source, tag)?.into(),
        None => check_not_revoked(&comm).map(|()| MPI_Status::FROM_PROC_NULL)?,
    });
    Ok(())
}

pub fn MPI_Iprobe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    status: Out<MPI_Status>,
) -> Result {
    flag.set(0)?;
    let comm = view(comm)?;
    let found = match Pattern::new(&comm, source, tag)?.0 {
        Some((source, tag)) => comm.try_probe(source, tag)?.map(Into::into),
        None => check_not_revoked(&comm).map(|()| Some(MPI_Status::FROM_PROC_NULL))?,
    };
    flag.set(found.inspect(|&found| status.report(found)).is_some().into())
}

pub fn MPI_Mprobe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    matched_probe((source, tag, comm), true, message, status).map(drop)
}

pub fn MPI_Improbe(
    source: c_int,
    tag: c_int,
    comm: MPI_Comm,
    flag: Out<c_int>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    flag.set(0)?;
    flag.set(matched_probe((source, tag, comm), false, message, status)?.into())
}

fn matched_probe(
    (source, tag, comm): (c_int, c_int, MPI_Comm),
    blocks: bool,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result<bool> {
    message.set(MPI_MESSAGE_NULL)?;
    let (view, owner) = (view(comm)?, Owner::of(comm)?);
    let Some((source, tag)) = Pattern::new(&view, source, tag)?.0 else {
        check_not_revoked(&view)?;
        status.report(MPI_Status::FROM_PROC_NULL);
        return message.set(MPI_MESSAGE_NO_PROC).map(|()| true);
    };
    MESSAGES.reserve()?;
    let probe =
        || if blocks { view.mprobe(source, tag).map(Some) } else { view.try_mprobe(source, tag) };
    let Some(found) = request::with_retry(probe)? else { return Ok(false) };
    status.report(found.status().into());
    message.set(MESSAGES.insert((found, owner))?).map(|()| true)
}

fn start_receive(into: Memory, message: Out<MPI_Message>) -> Result<(Owner, State)> {
    let started = match message.get()? {
        MPI_MESSAGE_NO_PROC => {
            (Owner::World, State::Completed(Completion::success(MPI_Status::FROM_PROC_NULL)))
        }
        handle => {
            let (matched, owner) = MESSAGES.remove(handle)?;
            (owner, State::Receive(matched.irecv(into.span().foreign())?, into.into_staging()))
        }
    };
    message.set(MPI_MESSAGE_NULL).map(|()| started)
}

pub fn MPI_Mrecv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    let (owner, mut state) =
        start_receive(Memory::new(buf, count, datatype, Use::Write)?, message)?;
    let completion = state.wait();
    request::unpack_detached();
    completion.report(status).map_err(|error| owner.attach(error))
}

pub fn MPI_Imrecv(
    buf: Buf,
    count: c_int,
    datatype: MPI_Datatype,
    message: Out<MPI_Message>,
    request: Out<MPI_Request>,
) -> Result {
    let slot = request.check().and(request::slot())?;
    let (owner, state) = start_receive(Memory::new(buf, count, datatype, Use::Write)?, message)?;
    request.set(slot.open(owner, state))
}
