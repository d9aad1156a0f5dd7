//! Initialising, finalising and aborting.

use tautline::{Endpoint, ErrorKind, Settings};

use super::probes::MESSAGES;
use crate::prelude::*;
use crate::process::{self, InitInfo, Scope};
use crate::{communicator, datatype, group, handler, registration, request, runtime, window};

fn init(thread_level: c_int) -> Result {
    ensure!(process::init_info().is_none(), MPI_ERR_OTHER, "MPI can be initialised only once");
    let join = || Endpoint::join(&Settings::from_env()?.printing_by_default());
    let joined = join().map_err(|error| Error::from(error).with_class(MPI_ERR_OTHER))?;
    joined.set_close_awaits_writers();
    joined.set_cancel_awaits_peer();
    runtime::set_endpoint(joined);
    let world = runtime::endpoint()?.world();
    datatype::define_predefined();
    group::define_predefined();
    communicator::define_predefined(world)?;
    let main_thread = std::thread::current().id();
    process::set_initialized(InitInfo { thread_level, main_thread, rank: world.rank() });
    Ok(())
}

pub fn MPI_Init(_argc: Out<c_int>, _argv: Out<Out<Out<u8>>>) -> Result {
    init(MPI_THREAD_SINGLE)
}

pub fn MPI_Init_thread(
    _argc: Out<c_int>,
    _argv: Out<Out<Out<u8>>>,
    required: c_int,
    provided: Out<c_int>,
) -> Result {
    let levels = [MPI_THREAD_SINGLE, MPI_THREAD_FUNNELED];
    let level =
        levels.into_iter().find(|&level| level >= required).unwrap_or(MPI_THREAD_SERIALIZED);
    provided.set_with(|| init(level).map(|()| level))
}

pub fn MPI_Finalize() -> Result {
    for comm in [MPI_COMM_SELF, MPI_COMM_WORLD] {
        communicator::get(comm)?.attributes.clear(comm.0)?;
    }
    // Wait until every live rank is here, or has called an agree or a shrink instead. A barrier
    // would fail after a death or a revoke, which must not fail this call.
    let _ = runtime::endpoint()?.world().agree_to_leave();
    request::abandon_all();
    registration::forget_all();
    MESSAGES.clear();
    window::WINDOWS.clear();
    let drop_borrowers = || {
        communicator::forget_all();
        handler::choose_fallback();
        datatype::DATATYPES.clear();
    };
    // SAFETY: requests, messages, windows and communicators are all that borrows the endpoint.
    let closed = unsafe { runtime::take_endpoint(drop_borrowers) }.map(|endpoint| endpoint.close());
    process::set_finalized();
    // Only messages that nobody receives can be left, so a correct program has lost nothing.
    if let Some(Err(error)) = closed
        && !matches!(error.kind(), ErrorKind::RankFailed | ErrorKind::Revoked)
    {
        process::print_error(&format!("MPI_Finalize: {error}"));
    }
    Ok(())
}

pub fn MPI_Abort(comm: MPI_Comm, errorcode: c_int) -> Result {
    let scope = if comm == MPI_COMM_SELF { Scope::Process } else { Scope::Job };
    process::abort(&format!("MPI_Abort was called with code {errorcode}"), errorcode, scope)
}

pub fn MPI_Initialized(flag: Out<c_int>) -> Result {
    flag.set(process::init_info().is_some().into())
}

pub fn MPI_Finalized(flag: Out<c_int>) -> Result {
    flag.set(process::is_finalized().into())
}

pub fn MPI_Query_thread(provided: Out<c_int>) -> Result {
    provided.set(runtime::init_info()?.thread_level)
}

pub fn MPI_Is_thread_main(flag: Out<c_int>) -> Result {
    flag.set((runtime::init_info()?.main_thread == std::thread::current().id()).into())
}
