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

pub fn MPI_Probe(from: Envelope, status: Out<MPI_Status>) -> Result {
    let comm = view(from.comm)?;
    status.report(match Pattern::new(&comm, from)?.0 {
        Some((source, tag)) => comm.probe(source, tag)?.into(),
        None => check_not_revoked(&comm).map(|()| MPI_Status::FROM_PROC_NULL)?,
    });
    Ok(())
}

pub fn MPI_Iprobe(from: Envelope, flag: Out<c_int>, status: Out<MPI_Status>) -> Result {
    flag.set(0)?;
    let comm = view(from.comm)?;
    let found = match Pattern::new(&comm, from)?.0 {
        Some((source, tag)) => comm.try_probe(source, tag)?.map(Into::into),
        None => check_not_revoked(&comm).map(|()| Some(MPI_Status::FROM_PROC_NULL))?,
    };
    flag.set(found.inspect(|&found| status.report(found)).is_some().into())
}

pub fn MPI_Mprobe(from: Envelope, message: Out<MPI_Message>, status: Out<MPI_Status>) -> Result {
    matched_probe(from, true, message, status).map(drop)
}

pub fn MPI_Improbe(
    from: Envelope,
    flag: Out<c_int>,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result {
    flag.set(0)?;
    flag.set(matched_probe(from, false, message, status)?.into())
}

fn matched_probe(
    from: Envelope,
    blocks: bool,
    message: Out<MPI_Message>,
    status: Out<MPI_Status>,
) -> Result<bool> {
    message.set(MPI_MESSAGE_NULL)?;
    let (view, owner) = (view(from.comm)?, Owner::of(from.comm)?);
    let Some((source, tag)) = Pattern::new(&view, from)?.0 else {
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

fn start_receive(data: Data, message: Out<MPI_Message>) -> Result<(Owner, State)> {
    let into = Memory::new(data, Use::Write)?;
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

pub fn MPI_Mrecv(data: Data, message: Out<MPI_Message>, status: Out<MPI_Status>) -> Result {
    let (owner, mut state) = start_receive(data, message)?;
    let completion = state.wait();
    request::unpack_detached();
    completion.report(status).map_err(|error| owner.attach(error))
}

pub fn MPI_Imrecv(data: Data, message: Out<MPI_Message>, request: Out<MPI_Request>) -> Result {
    let slot = request.check().and(request::slot())?;
    let (owner, state) = start_receive(data, message)?;
    request.set(slot.open(owner, state))
}
