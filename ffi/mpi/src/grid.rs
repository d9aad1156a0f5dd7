//! The arithmetic of Cartesian topologies. Ranks are in row-major order.

use crate::prelude::*;

#[derive(Clone, Copy)]
pub struct Axis {
    pub length: c_int,
    pub periodic: bool,
}

#[derive(Clone)]
pub struct Grid {
    axes: Vec<Axis>,
}

impl Axis {
    /// Wraps a coordinate into the axis. Returns `None` if it is outside an axis that is not
    /// periodic.
    pub fn wrap(self, coordinate: i64) -> Option<c_int> {
        let wrapped = coordinate.rem_euclid(self.length.into());
        (self.periodic || wrapped == coordinate).then_some(wrapped as c_int)
    }
}

impl Grid {
    /// Makes a grid, which must have at most `ranks` points.
    pub fn new(lengths: &[c_int], periods: &[c_int], ranks: usize) -> Result<Self> {
        ensure!(lengths.iter().all(|&n| n > 0), MPI_ERR_DIMS, "{lengths:?} are not all positive");
        let axis = |(&length, &period)| Axis { length, periodic: period != 0 };
        let grid = Self { axes: lengths.iter().zip(periods).map(axis).collect() };
        let fits = grid.size() <= ranks;
        ensure!(fits, MPI_ERR_ARG, "a grid of {lengths:?} needs more than {ranks} ranks");
        Ok(grid)
    }

    /// The sub-grid through `coordinates` that keeps the dimensions for which `remains` is not 0.
    /// Also returns a number that tells it from the other sub-grids.
    pub fn sub_grid(&self, coordinates: &[c_int], remains: &[c_int]) -> (Self, u64) {
        let (mut kept, mut number) = (Vec::new(), 0);
        for ((&axis, at), &remains) in self.axes.iter().zip(coordinates).zip(remains) {
            match remains {
                0 => number = number * axis.length + at,
                _ => kept.push(axis),
            }
        }
        (Self { axes: kept }, number as u64)
    }

    pub fn size(&self) -> usize {
        self.axes.iter().fold(1, |size, axis| size.saturating_mul(axis.length as usize))
    }

    pub fn coordinates(&self, rank: usize) -> Vec<c_int> {
        let (mut coordinates, mut rest) = (vec![0; self.axes.len()], rank as c_int);
        for (coordinate, axis) in coordinates.iter_mut().zip(&self.axes).rev() {
            (*coordinate, rest) = (rest % axis.length, rest / axis.length);
        }
        coordinates
    }

    pub fn rank(&self, coordinates: &[c_int]) -> Option<c_int> {
        let mut axes = self.axes.iter().zip(coordinates);
        axes.try_fold(0, |rank, (axis, &at)| Some(rank * axis.length + axis.wrap(at.into())?))
    }

    pub fn axes(&self) -> &[Axis] {
        &self.axes
    }
}

/// `count` factors of `product`, largest first, with the least difference between first and last.
pub fn balanced_factors(product: usize, count: usize) -> Vec<usize> {
    let small = (1..=product.isqrt()).filter(|&divisor| product.is_multiple_of(divisor));
    let mut divisors: Vec<_> = small.flat_map(|divisor| [divisor, product / divisor]).collect();
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = Vec::new();
    // An `int` has at most as many factors above 1 as it has bits.
    search(&divisors, product, count.min(c_int::BITS as usize), &mut Vec::new(), &mut best);
    best.resize(count, 1);
    best
}

fn search(
    divisors: &[usize],
    rest: usize,
    left: usize,
    chosen: &mut Vec<usize>,
    best: &mut Vec<usize>,
) {
    let spread = |factors: &[usize]| Some(factors.first()? - factors.last()?);
    if spread(best).is_some_and(|least| spread(chosen) >= Some(least)) {
        return;
    }
    if left == 0 {
        return best.clone_from(chosen);
    }
    for (index, &factor) in divisors.iter().enumerate() {
        // The factors that follow are no larger, and must make up the rest.
        if rest.is_multiple_of(factor) && factor.saturating_pow(left as u32) >= rest {
            chosen.push(factor);
            search(&divisors[..=index], rest / factor, left - 1, chosen, best);
            chosen.pop();
        }
    }
}
