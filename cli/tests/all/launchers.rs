//! Ranks that call Tautline, under each launcher. They are this binary, running one of its tests.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Signal, getpid, kill_process};

use crate::endings;
use crate::manual::launcher_options;
use crate::running::{Finished, Running, finish, tautline};

#[path = "../../../msg/examples/ring.rs"]
mod ring;

/// The arguments that make this binary a rank.
pub const AS_A_RANK: [&str; 4] = ["launchers::rank", "--exact", "--nocapture", "--quiet"];
pub const ROLE: &str = "TAUTLINE_TEST_ROLE";

/// With no role and no launcher, this is a ring of one.
#[test]
fn rank() {
    match std::env::var(ROLE).as_deref() {
        Ok("survive") => survive(),
        Ok("replace") => replace(),
        Ok(how @ ("crash" | "leave")) => endings::desert(how == "crash"),
        Ok("abort") => endings::abort(),
        Ok("catch") => endings::catch_signals(),
        Ok("nest") => endings::start_a_child_under_another_launcher(),
        Ok("parent") => endings::start_children(),
        _ => ring::main(),
    }
    .unwrap_or_else(|error| panic!("{error}"));
}

/// Rank 1 dies when rank 0 has read a line, or earlier. Rank 0 reports what it learns.
fn survive() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    if world.rank() == 1 {
        world.recv(0, 0, &mut [0_u8])?;
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    println!("joined");
    std::io::stdin().read_line(&mut String::new()).unwrap();
    let lost = world.send(1, 0, &[0_u8]).and_then(|()| world.recv(1, 0, &mut [0_u8]));
    println!("lost: {}", lost.unwrap_err());
    Ok(())
}

/// Rank 1 dies once. Rank 0 stays until its input ends.
fn replace() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    match (endpoint.world().rank(), endpoint.address().incarnation()) {
        (0, _) => drop(std::io::stdin().read_line(&mut String::new())),
        (_, 0) => kill_process(getpid(), Signal::KILL).unwrap(),
        (rank, incarnation) => println!("replaced {rank}.{incarnation}"),
    }
    Ok(())
}

pub fn with_ranks(launcher: &mut Command) -> &mut Command {
    launcher.arg(std::env::current_exe().unwrap());
    launcher.args(AS_A_RANK)
}

fn ring_under(launcher: &mut Command) -> Finished {
    finish(with_ranks(launcher).stdin(Stdio::null()))
}

#[track_caller]
pub fn assert_rings(job: &Finished, rings: usize, size: usize) {
    let came_back = format!("after {size} hops");
    let count = job.assert(0, "").lines.iter().filter(|line| line.contains(&came_back)).count();
    assert_eq!(count, rings, "{job:#?}");
}

#[track_caller]
fn assert_rings_on_each_transport(launcher: impl Fn() -> Command) {
    for transport in ["shm", "tcp"] {
        assert_rings(&ring_under(launcher().env("TAUTLINE_TRANSPORT", transport)), 1, 4);
    }
    endings::assert_children_run_alone(&ring_under(launcher().env(ROLE, "parent")));
}

#[test]
fn tautline_run() {
    assert_rings_on_each_transport(|| tautline("run -n 4"));
}

#[test]
fn tautline_run_with_256_ranks() {
    assert_rings(&ring_under(&mut tautline("run -n 256")), 1, 256);
}

#[test]
fn a_script_can_run_one_job_after_another() {
    let script = r#""$0" "$@" && "$0" "$@""#;
    assert_rings(&ring_under(tautline("run -n 3 sh -c").arg(script)), 2, 3);
}

#[test]
fn a_rank_that_exits_before_joining_hangs_nobody() {
    let mut command = tautline("run -n 2 sh -c");
    command.arg(r#"[ $TAUTLINE_RANK = 1 ] || exec "$0" "$@""#).env(ROLE, "survive");
    let job = ring_under(&mut command);
    assert!(
        job.assert(0, "").lines.iter().any(|line| line.contains("before it joined")),
        "{job:#?}"
    );
}

#[test]
fn a_death_is_noticed_with_the_launcher_gone() {
    let mut command = tautline("run --outlive -n 2");
    let mut job =
        Running::start(with_ranks(&mut command).env(ROLE, "survive").stdin(Stdio::piped()));
    let mut input = job.child.stdin.take().unwrap();
    job.after("joined");
    job.signal(Signal::KILL);
    job.child.wait().unwrap();
    writeln!(input).unwrap();
    assert!(job.after("lost:").contains("rank 1"));
    assert_eq!(job.finish().errors, "");
}

#[test]
fn a_replacement_joins_without_the_others_help() {
    let mut command = tautline("run --respawn 1 -n 2");
    let mut job =
        Running::start(with_ranks(&mut command).env(ROLE, "replace").stdin(Stdio::piped()));
    assert_eq!(job.after("replaced"), "1.1");
    job.child.stdin = None;
    job.finish().assert(0, "starting it again");
}

fn srun(options: &[&str]) -> Command {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-slurm"));
    command.arg("srun").args(options);
    command
}

#[test]
#[ignore = "needs root and Slurm; see scripts/with-slurm"]
fn slurm_with_pmi2() {
    assert_rings_on_each_transport(|| srun(&launcher_options("--mpi=pmi2")));
}

#[test]
#[ignore = "needs root, Slurm and libpmix; see scripts/with-slurm"]
fn slurm_with_pmix() {
    assert_rings_on_each_transport(|| srun(&launcher_options("--mpi=pmix")));
}

#[test]
#[ignore = "needs root and Slurm; see scripts/with-slurm"]
fn slurm_with_no_interface_is_an_error() {
    ring_under(&mut srun(&["-n", "4", "--mpi=none"])).assert(101, "srun --mpi=pmi2");
}

#[test]
#[ignore = "needs root, Slurm and libpmix; see scripts/with-slurm"]
fn slurm_lets_survivors_carry_on_only_with_pmi2() {
    let survivor_finishes = |options: &[&str], script: &str| {
        let mut command = srun(options);
        command.args(["-n", "2", "sh", "-c", script]).env(ROLE, "survive");
        let job = ring_under(&mut command);
        assert!(job.code != Some(0) && job.errors.contains("task 1"), "{job:#?}");
        job.lines.contains(&"finished".into())
    };
    // Where Slurm is expected to end the survivor, the survivor gives it a minute for that.
    let script = |seconds| {
        format!(
            r#"[ $SLURM_PROCID = 1 ] && exec "$0" "$@"; "$0" "$@" && sleep {seconds} && echo finished"#
        )
    };
    assert!(survivor_finishes(&["--mpi=pmi2"], &script(1)));
    assert!(!survivor_finishes(&["--mpi=pmi2", "--kill-on-bad-exit=1"], &script(60)));
    assert!(!survivor_finishes(&["--mpi=pmix", "--kill-on-bad-exit=0"], &script(60)));
}

#[test]
#[ignore = "needs root and Slurm; see scripts/with-slurm"]
fn an_abort_ends_a_slurm_step_whose_survivors_would_carry_on() {
    let job = ring_under(srun(&["-n", "2", "--mpi=pmi2"]).env(ROLE, "abort"));
    assert!(matches!(job.code, Some(42 | 137)), "{job:#?}");
}

/// A file that `scripts/install-peers` has installed.
pub fn peer(path: &str) -> PathBuf {
    let default = || std::env::home_dir().unwrap().join(".cache/mpi-peers");
    std::env::var_os("MPI_PEERS").map_or_else(default, PathBuf::from).join(path)
}

#[test]
#[ignore = "needs MPICH; see scripts/install-peers"]
fn hydra() {
    for mode in [None, Some("-pmi-port")] {
        assert_rings_on_each_transport(|| {
            let mut command = Command::new(peer("mpich/bin/mpiexec"));
            command.args(mode).args(["-iface", "lo"]).args(launcher_options("mpiexec"));
            command
        });
    }
    let mut command = Command::new(peer("mpich/bin/mpiexec"));
    ring_under(command.args(["-iface", "lo", "-n", "2"]).env(ROLE, "abort")).assert(42, "");
}

#[test]
#[ignore = "needs Open MPI; see scripts/install-peers"]
fn open_mpi() {
    let mpirun = || {
        let mut command = Command::new(peer("openmpi/bin/mpirun"));
        command.args(["--allow-run-as-root", "--oversubscribe"]).args(launcher_options("mpirun"));
        command.env("TAUTLINE_PMIX_LIBRARY", peer("openmpi/lib/libpmix.so.2"));
        command
    };
    assert_rings_on_each_transport(mpirun);
    ring_under(mpirun().env(ROLE, "abort")).assert(42, "");
}
