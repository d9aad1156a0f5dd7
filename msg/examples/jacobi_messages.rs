//! Jacobi iteration on a strip of a grid for each rank, with halos exchanged by messages.
//!
//! ```sh
//! cargo build --release -p tautline --example jacobi_messages
//! tautline run -n 4 target/release/examples/jacobi_messages
//! ```

mod jacobi;

use jacobi::{COLUMNS, STEPS, Strip};

/// What each rank runs.
pub fn main() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    let mut strip = Strip::new(world.rank(), world.size());

    for _ in 0..STEPS {
        let mut receives = Vec::new();
        for (side, neighbour) in strip.neighbours() {
            receives.push((side, world.irecv(neighbour, 0, vec![0.0; COLUMNS])?));
        }
        for (side, neighbour) in strip.neighbours() {
            world.send(neighbour, 0, strip.edge(side))?;
        }
        for (side, receive) in receives {
            strip.halo(side).copy_from_slice(&receive.wait()?.0);
        }
        strip.relax();
    }

    strip.check(&world)?;
    endpoint.close()
}
