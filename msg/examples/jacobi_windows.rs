//! Jacobi iteration on a strip of a grid for each rank, with halos put into the neighbours' windows.
//!
//! ```sh
//! cargo build --release -p tautline --example jacobi_windows
//! tautline run -n 4 target/release/examples/jacobi_windows
//! ```

mod jacobi;

use jacobi::{COLUMNS, STEPS, Strip};

/// What each rank runs.
pub fn main() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    let mut strip = Strip::new(world.rank(), world.size());
    let neighbours: Vec<_> = strip.neighbours().map(|(_, rank)| rank).collect();
    // One row for the halo of each side.
    let halos = world.allocate_window::<f64>(2 * COLUMNS)?;

    for _ in 0..STEPS {
        let exposure = halos.post(&neighbours)?;
        let epoch = halos.start(&neighbours)?;
        for (side, neighbour) in strip.neighbours() {
            epoch.put(neighbour, (1 - side) * COLUMNS, strip.edge(side))?;
        }
        epoch.close()?;
        exposure.wait()?;
        for (side, _) in strip.neighbours() {
            halos.read(side * COLUMNS, strip.halo(side))?;
        }
        strip.relax();
    }

    halos.free()?;
    strip.check(&world)?;
    endpoint.close()
}
