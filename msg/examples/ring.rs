//! Passes a token once round all ranks: a first check of a launcher and a network.
//!
//! ```sh
//! cargo build --release -p tautline --example ring
//! tautline run -n 4 target/release/examples/ring
//! ```

/// What each rank runs.
pub fn main() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    let (rank, size) = (world.rank(), world.size());
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);

    let mut hops = [0_u64];
    if rank == 0 {
        world.sendrecv((next, 0, &[1_u64]), (previous, 0, &mut hops))?;
        println!("the token came back after {} hops", hops[0]);
    } else {
        world.recv(previous, 0, &mut hops)?;
        world.send(next, 0, &[hops[0] + 1])?;
    }
    endpoint.close()
}
