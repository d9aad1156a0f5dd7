//! What the Jacobi examples share: heat spreading over a plate whose edges are held fixed.

use tautline::{Comm, Op};

pub const COLUMNS: usize = 32;
pub const STEPS: usize = 50;
const ROWS_PER_RANK: usize = 6;

/// Some rows of the plate, between two rows of halo. Side 0 is the top, and side 1 the bottom.
pub struct Strip {
    rank: usize,
    size: usize,
    rows: Vec<[f64; COLUMNS]>,
}

fn initial_rows(first: usize, count: usize) -> Vec<[f64; COLUMNS]> {
    let row = |row| std::array::from_fn(|column| ((row * 7 + column * 13) % 100) as f64);
    (first..first + count + 2).map(row).collect()
}

fn relax(rows: &mut [[f64; COLUMNS]]) {
    let old = rows.to_vec();
    for (new, old) in rows[1..].iter_mut().zip(old.windows(3)) {
        for at in 1..COLUMNS - 1 {
            new[at] = (old[0][at] + old[2][at] + old[1][at - 1] + old[1][at + 1]) / 4.0;
        }
    }
}

impl Strip {
    pub fn new(rank: usize, size: usize) -> Self {
        Self { rank, size, rows: initial_rows(rank * ROWS_PER_RANK, ROWS_PER_RANK) }
    }

    /// Each side that has a neighbour, and that neighbour's rank.
    pub fn neighbours(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let above = self.rank.checked_sub(1).map(|rank| (0, rank));
        above.into_iter().chain((self.rank + 1 < self.size).then_some((1, self.rank + 1)))
    }

    /// The row that the neighbour on this side needs.
    pub fn edge(&self, side: usize) -> &[f64] {
        &self.rows[[1, ROWS_PER_RANK][side]]
    }

    /// Where that neighbour's row goes.
    pub fn halo(&mut self, side: usize) -> &mut [f64] {
        &mut self.rows[[0, ROWS_PER_RANK + 1][side]]
    }

    pub fn relax(&mut self) {
        relax(&mut self.rows);
    }

    /// Solves the whole plate alone, and panics unless all strips have the very same values.
    pub fn check(&self, world: &Comm<'_>) -> tautline::Result<()> {
        let mut serial = initial_rows(0, self.size * ROWS_PER_RANK);
        (0..STEPS).for_each(|_| relax(&mut serial));
        let expected = &serial[self.rank * ROWS_PER_RANK + 1..][..ROWS_PER_RANK];
        let mut wrong = [0];
        world.allreduce(
            &[u32::from(self.rows[1..=ROWS_PER_RANK] != *expected)],
            &mut wrong,
            Op::Sum,
        )?;
        assert_eq!(wrong, [0], "this many strips differ from the serial answer");
        if self.rank == 0 {
            println!("{STEPS} steps on {} ranks match the serial answer", self.size);
        }
        Ok(())
    }
}
