//! Cartesian topologies. Ranks are never reordered.

use tautline::Comm;

use super::communicators::derive;
use super::statuses::or_undefined;
use crate::communicator::{self, view};
use crate::grid::{Grid, balanced_factors};
use crate::group::peer;
use crate::prelude::*;

/// The limit keeps grids small. No job has enough ranks for this many dimensions of length 2.
const MAX_DIMENSIONS: c_int = 1024;

fn dimensions(ndims: c_int) -> Result<usize> {
    ensure!(
        ndims <= MAX_DIMENSIONS,
        MPI_ERR_DIMS,
        "a grid has at most {MAX_DIMENSIONS} dimensions"
    );
    natural(ndims, MPI_ERR_DIMS)
}

/// A communicator's grid, and this rank's coordinates in it.
fn grid_of(comm: MPI_Comm) -> Result<(Grid, Vec<c_int>)> {
    let comm = communicator::get(comm)?;
    let Some(grid) = comm.grid() else {
        bail!(MPI_ERR_TOPOLOGY, "the communicator has no Cartesian topology");
    };
    Ok((grid.clone(), grid.coordinates(comm.view().rank())))
}

/// Makes a grid for `comm`. Also returns this rank, if the grid includes it.
fn lay_out(
    comm: MPI_Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
) -> Result<(Grid, Option<usize>)> {
    let (view, ndims) = (view(comm)?, dimensions(ndims)?);
    let grid = Grid::new(dims.slice(ndims)?, periods.slice(ndims)?, view.size())?;
    let rank = Some(view.rank()).filter(|&rank| rank < grid.size());
    Ok((grid, rank))
}

fn check_room(maxdims: c_int, grid: &Grid) -> Result {
    let ndims = grid.axes().len();
    ensure!(maxdims >= ndims as c_int, MPI_ERR_ARG, "{maxdims} entries cannot hold {ndims}");
    Ok(())
}

pub fn MPI_Dims_create(nnodes: c_int, ndims: c_int, dims: Out<c_int>) -> Result {
    let dims = dims.slice(dimensions(ndims)?)?;
    let mut rest = natural(nnodes, MPI_ERR_ARG)?;
    for &fixed in dims.iter().filter(|&&length| length != 0) {
        let divides = rest.is_multiple_of(natural(fixed, MPI_ERR_DIMS)?);
        ensure!(divides, MPI_ERR_DIMS, "{dims:?} cannot be completed to a grid of {nnodes}");
        rest /= fixed as usize;
    }
    let free = dims.iter().filter(|&&length| length == 0).count();
    let possible = rest == 1 || rest > 0 && free > 0;
    ensure!(possible, MPI_ERR_DIMS, "{dims:?} cannot be completed to a grid of {nnodes}");
    let lengths = dims.iter_mut().filter(|length| **length == 0);
    lengths
        .zip(balanced_factors(rest, free))
        .for_each(|(length, factor)| *length = factor as c_int);
    Ok(())
}

pub fn MPI_Cart_create(
    comm: MPI_Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
    _reorder: c_int,
    newcomm: Out<MPI_Comm>,
) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        let (grid, rank) = lay_out(comm, ndims, dims, periods)?;
        Ok(parent.view().split(rank.map(|_| 0), 0)?.map(|view| parent.child(view, Some(grid))))
    })
}

pub fn MPI_Cart_map(
    comm: MPI_Comm,
    ndims: c_int,
    dims: In<c_int>,
    periods: In<c_int>,
    newrank: Out<c_int>,
) -> Result {
    newrank.set(or_undefined(lay_out(comm, ndims, dims, periods)?.1))
}

pub fn MPI_Cart_sub(comm: MPI_Comm, remain_dims: In<c_int>, newcomm: Out<MPI_Comm>) -> Result {
    derive(comm, newcomm, Comm::skip_collective, |parent| {
        let (grid, coordinates) = grid_of(comm)?;
        let (part, colour) = grid.sub_grid(&coordinates, remain_dims.slice(coordinates.len())?);
        Ok(parent.view().split(Some(colour), 0)?.map(|view| parent.child(view, Some(part))))
    })
}

pub fn MPI_Topo_test(comm: MPI_Comm, status: Out<c_int>) -> Result {
    status.set(if communicator::get(comm)?.grid().is_some() { MPI_CART } else { MPI_UNDEFINED })
}

pub fn MPI_Cartdim_get(comm: MPI_Comm, ndims: Out<c_int>) -> Result {
    ndims.set(grid_of(comm)?.1.len() as c_int)
}

pub fn MPI_Cart_get(
    comm: MPI_Comm,
    maxdims: c_int,
    dims: Out<c_int>,
    periods: Out<c_int>,
    coords: Out<c_int>,
) -> Result {
    let (grid, coordinates) = grid_of(comm)?;
    check_room(maxdims, &grid)?;
    dims.set_all(grid.axes().iter().map(|axis| axis.length))?;
    periods.set_all(grid.axes().iter().map(|axis| axis.periodic.into()))?;
    coords.set_all(coordinates)
}

pub fn MPI_Cart_rank(comm: MPI_Comm, coords: In<c_int>, rank: Out<c_int>) -> Result {
    let (grid, _) = grid_of(comm)?;
    let coords = coords.slice(grid.axes().len())?;
    let Some(found) = grid.rank(coords) else {
        bail!(MPI_ERR_ARG, "{coords:?} lies outside the grid")
    };
    rank.set(found)
}

pub fn MPI_Cart_coords(comm: MPI_Comm, rank: c_int, maxdims: c_int, coords: Out<c_int>) -> Result {
    let (grid, _) = grid_of(comm)?;
    check_room(maxdims, &grid)?;
    let Some(rank) = peer(grid.size(), rank)? else {
        bail!(MPI_ERR_RANK, "MPI_PROC_NULL is nowhere")
    };
    coords.set_all(grid.coordinates(rank))
}

pub fn MPI_Cart_shift(
    comm: MPI_Comm,
    direction: c_int,
    disp: c_int,
    source: Out<c_int>,
    dest: Out<c_int>,
) -> Result {
    let (grid, here) = grid_of(comm)?;
    let index = direction as usize;
    ensure!(index < here.len(), MPI_ERR_ARG, "the grid has no dimension {direction}");
    let neighbour = |distance: i64| {
        let mut there = here.clone();
        there[index] = grid.axes()[index].wrap(i64::from(here[index]) + distance)?;
        grid.rank(&there)
    };
    source.set(neighbour(-i64::from(disp)).unwrap_or(MPI_PROC_NULL))?;
    dest.set(neighbour(disp.into()).unwrap_or(MPI_PROC_NULL))
}
