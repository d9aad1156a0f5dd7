//! Random work under random faults, simulated and real. `docs/testing.md` says how to run more of
//! it, and how to replay a failure.

mod checkers;
mod examples;
mod exhaustion;
mod job;
mod kills;
mod plan;
#[path = "../all/support/processes.rs"]
mod processes;
mod redirected;
mod regressions;
#[path = "../../src/fuzzing/seeds.rs"]
mod seeds;
#[path = "../all/support/simulated.rs"]
mod simulated;
mod simulation;
mod soak;
mod turnover;
mod workload;

/// The number in an environment variable, if that is set.
fn variable(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} takes a number, not {text:?}")))
}
