//! Heat spreads round a ring. When a rank is killed, the job repairs itself and resumes from its
//! last checkpoint, which each rank keeps for itself and for the rank before it.
//!
//! ```sh
//! cargo build --release -p tautline --example solver
//! tautline run --respawn 3 -n 4 target/release/examples/solver
//! ```
//!
//! It outlives any deaths, unless two neighbours die before the next checkpoint.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tautline::{Comm, InPlace, Op, Result};

const CELLS: usize = 64;
const STEPS: u64 = 200;
const STEPS_PER_CHECKPOINT: u64 = 20;
const PATIENCE: Duration = Duration::from_secs(120);
/// The rank, incarnation and step of each death.
const DEATHS: [(usize, u32, u64); 3] = [(1, 0, 33), (0, 0, 95), (1, 1, 150)];

#[derive(Clone)]
struct Checkpoint {
    step: u64,
    own: Vec<f64>,
    /// The cells of the rank before this one.
    ward: Vec<f64>,
}

/// What each rank runs.
pub fn main() -> Result<()> {
    let endpoint = tautline::init()?;
    let mut comm = endpoint.world();
    let (rank, size) = (comm.rank(), comm.size());
    let start = |rank| Vec::from_iter((rank * CELLS..(rank + 1) * CELLS).map(initial));
    let mut saved = Some(Checkpoint { step: 0, own: start(rank), ward: start(sides(&comm).0) });
    if endpoint.incarnation() > 0 {
        (saved, comm) = (None, endpoint.repair(PATIENCE)?);
    }

    while saved.as_ref().is_none_or(|saved| saved.step < STEPS) {
        let next = restore(&comm, saved.as_ref()).and_then(|from| advance(&comm, from));
        if next.is_err() {
            comm.revoke()?; // Others may be waiting for this rank.
        }
        // Either all ranks take the new checkpoint, or all keep the old one.
        let mut all_have_it = u64::from(next.is_ok());
        if comm.agree(&mut all_have_it).is_ok() && all_have_it == 1 {
            saved = next.ok();
            continue;
        }
        let broken = std::mem::replace(&mut comm, endpoint.repair(PATIENCE)?);
        if broken.id() != endpoint.world().id() {
            broken.free()?;
        }
    }

    let mut serial = Vec::from_iter((0..size * CELLS).map(initial));
    for _ in 0..STEPS {
        serial = relax(serial[serial.len() - 1], &serial, serial[0]);
    }
    assert!(saved.is_some_and(|saved| saved.own == serial[rank * CELLS..][..CELLS]));
    println!("rank {rank} (incarnation {}) has the serial answer", endpoint.incarnation());
    endpoint.close()
}

fn initial(cell: usize) -> f64 {
    (cell * cell % 101) as f64
}

fn relax(before: f64, cells: &[f64], after: f64) -> Vec<f64> {
    let padded = [&[before], cells, &[after]].concat();
    padded.windows(3).map(|near| (near[0] + 2.0 * near[1] + near[2]) / 4.0).collect()
}

/// The ranks before and after this one.
fn sides(comm: &Comm<'_>) -> (usize, usize) {
    ((comm.rank() + comm.size() - 1) % comm.size(), (comm.rank() + 1) % comm.size())
}

/// The step and the cells to go on from. A replacement gets its cells from the rank after it.
fn restore(comm: &Comm<'_>, saved: Option<&Checkpoint>) -> Result<(u64, Vec<f64>)> {
    let mut state = [saved.map_or(0, |saved| saved.step), u64::from(saved.is_none())];
    comm.allreduce(InPlace, &mut state, Op::Max)?;
    let [step, anyone_is_new] = state;
    let mut cells = saved.map_or(vec![0.0; CELLS], |saved| saved.own.clone());
    if anyone_is_new == 1 {
        let ((before, after), mut copy) = (sides(comm), vec![0.0; CELLS]);
        let ward = saved.map_or(&[][..], |saved| &saved.ward);
        let status = comm.sendrecv((before, 0, ward), (after, 0, &mut copy))?;
        if saved.is_none() {
            assert!(status.bytes > 0, "both copies of a checkpoint are lost");
            cells = copy;
        }
    }
    Ok((step, cells))
}

fn advance(comm: &Comm<'_>, (first, mut own): (u64, Vec<f64>)) -> Result<Checkpoint> {
    let ((before, after), step) = (sides(comm), first + STEPS_PER_CHECKPOINT);
    for now in first..step {
        if DEATHS.contains(&(comm.rank(), comm.endpoint().incarnation(), now)) {
            kill_process(getpid(), Signal::KILL).expect("a process may kill itself");
        }
        let (mut left, mut right) = ([0.0], [0.0]);
        comm.sendrecv((after, 1, &own[CELLS - 1..]), (before, 1, &mut left))?;
        comm.sendrecv((before, 2, &own[..1]), (after, 2, &mut right))?;
        own = relax(left[0], &own, right[0]);
    }
    let mut ward = vec![0.0; CELLS];
    comm.sendrecv((after, 3, &own), (before, 3, &mut ward))?;
    Ok(Checkpoint { step, own, ward })
}
