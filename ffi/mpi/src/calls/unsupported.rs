//! Calls that well-known benchmarks link without making.

use crate::prelude::*;

pub fn MPI_Dist_graph_neighbors(
    _: MPI_Comm,
    _: c_int,
    _: Out<c_int>,
    _: Out<c_int>,
    _: c_int,
    _: Out<c_int>,
    _: Out<c_int>,
) -> Result {
    bail!(MPI_ERR_UNSUPPORTED_OPERATION, "Tautline has no graph topologies")
}

pub fn MPI_Win_create_dynamic(_: MPI_Info, _: MPI_Comm, _: Out<MPI_Win>) -> Result {
    bail!(MPI_ERR_UNSUPPORTED_OPERATION, "Tautline has no dynamic windows")
}

pub fn MPI_Win_attach(_: MPI_Win, _: Buf, _: MPI_Aint) -> Result {
    bail!(MPI_ERR_UNSUPPORTED_OPERATION, "Tautline has no dynamic windows")
}
