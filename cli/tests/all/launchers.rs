//! Jobs of ranks that call Tautline, under each launcher.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::manual::launcher_options;
use crate::ranks::{ROLE, assert_children_run_alone, assert_rings, with_ranks};
use crate::support::{Finished, Running, finish, peer, tautline};

fn ring_under(launcher: &mut Command) -> Finished {
    finish(with_ranks(launcher).stdin(Stdio::null()))
}

#[track_caller]
fn assert_rings_on_each_transport(launcher: impl Fn() -> Command) {
    for transport in ["shm", "tcp"] {
        assert_rings(&ring_under(launcher().env("TAUTLINE_TRANSPORT", transport)), 1, 4);
    }
    assert_children_run_alone(&ring_under(launcher().env(ROLE, "parent")));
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
    // When Slurm should kill the survivor, the survivor sleeps a minute to give Slurm time.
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
