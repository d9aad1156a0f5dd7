//! The examples of recovery, which check their own answers.

use crate::processes::Ranks;

#[path = "../../examples/solver.rs"]
mod solver;
#[path = "../../examples/workers.rs"]
mod workers;

fn with_deaths(size: u32, deaths: &[u32]) -> Ranks {
    deaths.iter().copied().fold(Ranks::new(size).respawn(deaths.len() as u32), Ranks::expect_death)
}

#[test]
fn the_master_gets_the_right_answer_while_its_workers_are_killed() {
    with_deaths(4, &[1, 1, 2, 2, 3, 3]).on_each_transport(|| workers::main().unwrap());
}

#[test]
fn the_solver_repairs_and_resumes() {
    with_deaths(4, &[1, 0, 1]).on_each_transport(|| solver::main().unwrap());
}
