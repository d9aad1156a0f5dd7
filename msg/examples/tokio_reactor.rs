//! Tokio's own reactor drives the endpoint, so the program has a single thread:
//! `tautline run -n 4 target/debug/examples/tokio_reactor`.

use tautline::{Pump, Turn};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[expect(deprecated, reason = "its successor is unsafe, for a hazard that an `OwnedFd` rules out")]
async fn drive(mut pump: Pump) -> Result<()> {
    let descriptor = AsyncFd::with_interest(pump.descriptor()?, Interest::READABLE)?;
    loop {
        match pump.turn() {
            Turn::Busy => tokio::task::yield_now().await,
            Turn::Idle => descriptor.readable().await?.clear_ready(),
            Turn::Closed => return Ok(()),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
pub(crate) async fn main() -> Result<()> {
    let (handle, pump) = tautline::init()?.share();
    let driving = tokio::spawn(drive(pump));

    let (rank, size) = (handle.world_rank(), handle.world_size());
    let (_, (heard, _)) = tokio::try_join!(
        handle.send((rank + 1) % size, 0, vec![rank]),
        handle.recv((rank + size - 1) % size, 0, vec![0usize]),
    )?;
    println!("rank {rank} heard from rank {}", heard[0]);

    handle.close().await?;
    driving.await?
}
