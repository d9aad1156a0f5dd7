//! Arguments that always come together. The build script gathers them for the calls, unchecked.

use std::ffi::c_int;

use crate::abi::*;
use crate::pointer::{Buf, In};

/// Items of a datatype in a buffer.
#[derive(Clone, Copy)]
pub struct Data {
    pub buf: Buf,
    pub count: c_int,
    pub datatype: MPI_Datatype,
}

/// A buffer with a block for each rank, as a call such as `MPI_Gatherv` takes it.
#[derive(Clone, Copy)]
pub struct Spread {
    pub buf: Buf,
    pub counts: In<c_int>,
    pub displacements: In<c_int>,
}

/// Where a message goes, or which messages a receive or a probe matches.
#[derive(Clone, Copy)]
pub struct Envelope {
    pub rank: c_int,
    pub tag: c_int,
    pub comm: MPI_Comm,
}

/// Items of a datatype in a rank's part of a window.
#[derive(Clone, Copy)]
pub struct Place {
    pub rank: c_int,
    pub disp: MPI_Aint,
    pub count: c_int,
    pub datatype: MPI_Datatype,
}
