//! Tasks share one endpoint through a progress thread, with `select!` and a timeout:
//! `tautline run -n 4 target/debug/examples/tokio_select`.

use std::time::Duration;

use tautline::{Any, Handle};
use tokio::time::{interval, sleep, timeout};

const REPORT: u64 = 0;

#[tokio::main]
pub(crate) async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (handle, pump) = tautline::init()?.share();
    pump.spawn()?;

    let worker = tokio::spawn(work(handle.clone()));
    if handle.world_rank() == 0 {
        timeout(Duration::from_secs(60), collect(&handle)).await??;
    }
    worker.await??;
    handle.start((), |comm, ()| comm.ibarrier())?.await?;
    Ok(handle.close().await?)
}

async fn work(handle: Handle) -> tautline::Result<()> {
    let rank = handle.world_rank() as u64;
    sleep(Duration::from_millis(30 * rank)).await;
    handle.send(0, REPORT, vec![rank * rank]).await?;
    Ok(())
}

async fn collect(handle: &Handle) -> tautline::Result<()> {
    let mut ticks = interval(Duration::from_millis(50));
    for left in (1..=handle.world_size()).rev() {
        // Awaited by `&mut`, the receive outlives each tick, and so loses no message.
        let mut receive = handle.irecv(Any, REPORT, vec![0u64])?;
        let (report, status) = loop {
            tokio::select! {
                outcome = &mut receive => break outcome?,
                _ = ticks.tick() => println!("waiting for {left} more"),
            }
        };
        println!("rank {} reports {}", status.source, report[0]);
    }
    Ok(())
}
