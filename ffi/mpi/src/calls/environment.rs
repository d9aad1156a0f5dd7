//! Versions, time and memory.

use rustix::time::{ClockId, Timespec, clock_getres, clock_gettime};

use super::info::hints;
use crate::prelude::*;
use crate::registration;

pub fn MPI_Get_version(version: Out<c_int>, subversion: Out<c_int>) -> Result {
    version.set(MPI_VERSION).and(subversion.set(MPI_SUBVERSION))
}

pub fn MPI_Abi_get_version(major: Out<c_int>, minor: Out<c_int>) -> Result {
    major.set(MPI_ABI_VERSION).and(minor.set(MPI_ABI_SUBVERSION))
}

pub fn MPI_Get_library_version(version: Out<u8>, resultlen: Out<c_int>) -> Result {
    let text = concat!("Tautline ", env!("CARGO_PKG_VERSION"));
    resultlen.set(version.set_text(text.as_bytes(), MPI_MAX_LIBRARY_VERSION_STRING)?)
}

pub fn MPI_Get_processor_name(name: Out<u8>, resultlen: Out<c_int>) -> Result {
    let system = rustix::system::uname();
    resultlen.set(name.set_text(system.nodename().to_bytes(), MPI_MAX_PROCESSOR_NAME)?)
}

fn seconds(time: Timespec) -> f64 {
    time.tv_sec as f64 + time.tv_nsec as f64 * 1e-9
}

pub fn MPI_Wtime() -> f64 {
    seconds(clock_gettime(ClockId::Monotonic))
}

pub fn MPI_Wtick() -> f64 {
    seconds(clock_getres(ClockId::Monotonic))
}

/// Does nothing. The call exists for profilers to override.
pub fn MPI_Pcontrol(_level: c_int) -> Result {
    Ok(())
}

pub fn MPI_Alloc_mem(size: MPI_Aint, info: MPI_Info, baseptr: Buf) -> Result {
    hints(info)?;
    let bytes = natural(size as i64, MPI_ERR_ARG)?;
    baseptr.as_pointer_out().set_with(|| registration::allocate(bytes).map(Buf::address))
}

pub fn MPI_Free_mem(base: Buf) -> Result {
    registration::free(base);
    Ok(())
}
