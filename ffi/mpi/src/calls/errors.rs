//! Error codes and handlers.

use crate::attribute::Kind;
use crate::handler::{self, Subject};
use crate::prelude::*;
use crate::{communicator, error_code, window};

pub fn MPI_Error_class(errorcode: c_int, errorclass: Out<c_int>) -> Result {
    errorclass.set(error_code::class(errorcode)?)
}

pub fn MPI_Error_string(errorcode: c_int, string: Out<u8>, resultlen: Out<c_int>) -> Result {
    resultlen.set(string.set_text(&error_code::text(errorcode)?, MPI_MAX_ERROR_STRING)?)
}

pub fn MPI_Add_error_class(errorclass: Out<c_int>) -> Result {
    errorclass.set_with(|| error_code::add(None))
}

pub fn MPI_Add_error_code(errorclass: c_int, errorcode: Out<c_int>) -> Result {
    error_code::class(errorclass)?;
    errorcode.set_with(|| error_code::add(Some(errorclass)))
}

pub fn MPI_Add_error_string(errorcode: c_int, string: In<u8>) -> Result {
    error_code::set_text(errorcode, string.text_within(MPI_MAX_ERROR_STRING)?)
}

pub fn MPI_Comm_create_errhandler(
    function: Callback<MPI_Comm_errhandler_function>,
    errhandler: Out<MPI_Errhandler>,
) -> Result {
    errhandler.set_with(|| handler::create(Kind::Comm, function))
}

pub fn MPI_Win_create_errhandler(
    function: Callback<MPI_Win_errhandler_function>,
    errhandler: Out<MPI_Errhandler>,
) -> Result {
    errhandler.set_with(|| handler::create(Kind::Win, function))
}

pub fn MPI_Errhandler_free(errhandler: Out<MPI_Errhandler>) -> Result {
    handler::kind_of(errhandler.get()?)?;
    errhandler.set(MPI_ERRHANDLER_NULL)
}

pub fn MPI_Comm_set_errhandler(comm: MPI_Comm, errhandler: MPI_Errhandler) -> Result {
    communicator::get(comm)?.handler.set(handler::check(errhandler, Kind::Comm)?);
    handler::choose_fallback();
    Ok(())
}

pub fn MPI_Win_set_errhandler(win: MPI_Win, errhandler: MPI_Errhandler) -> Result {
    window::get(win)?.handler.set(handler::check(errhandler, Kind::Win)?);
    Ok(())
}

pub fn MPI_Comm_get_errhandler(comm: MPI_Comm, errhandler: Out<MPI_Errhandler>) -> Result {
    errhandler.set(communicator::get(comm)?.handler.get())
}

pub fn MPI_Win_get_errhandler(win: MPI_Win, errhandler: Out<MPI_Errhandler>) -> Result {
    errhandler.set(window::get(win)?.handler.get())
}

pub fn MPI_Comm_call_errhandler(comm: MPI_Comm, errorcode: c_int) -> Result {
    communicator::get(comm)?;
    call("MPI_Comm_call_errhandler", Subject::Comm(comm), errorcode)
}

pub fn MPI_Win_call_errhandler(win: MPI_Win, errorcode: c_int) -> Result {
    window::get(win)?;
    call("MPI_Win_call_errhandler", Subject::Win(win), errorcode)
}

fn call(name: &str, subject: Subject, code: c_int) -> Result {
    handler::raise(name, subject, Error::new(code, "the program raised an error")).map(drop)
}
