//! The programs that the tests run as ranks. Each is this test binary, running the test [`rank`].

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::{Signal, getpid, kill_process};

use crate::support::{Finished, Running, TAUTLINE, await_state};

#[path = "../../../msg/examples/ring.rs"]
mod ring;

/// The arguments that make this binary a rank.
pub const AS_A_RANK: [&str; 4] = ["ranks::rank", "--exact", "--nocapture", "--quiet"];
pub const ROLE: &str = "TAUTLINE_TEST_ROLE";

/// Runs the program that [`ROLE`] names. As an ordinary test, with no role, it is a ring of one.
#[test]
fn rank() {
    match std::env::var(ROLE).as_deref() {
        Ok("survive") => survive(),
        Ok("replace") => replace(),
        Ok(how @ ("crash" | "leave")) => exit_early(how == "crash"),
        Ok("abort") => abort(),
        Ok("catch") => catch_signals(),
        Ok("nest") => start_a_child_under_another_launcher(),
        Ok("parent") => start_children(),
        _ => ring::main(),
    }
    .unwrap_or_else(|error| panic!("{error}"));
}

/// Rank 1 dies once rank 0 has read a line of input, unless it is dead already. Rank 0 prints the
/// error that it gets.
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

/// Rank 0 crashes or leaves while the other ranks wait for it, which makes them fail.
fn exit_early(crashes: bool) -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let world = endpoint.world();
    world.barrier()?;
    if world.rank() > 0 {
        world.recv(0, 0, &mut [0_u8])?;
    } else if crashes {
        kill_process(getpid(), Signal::KILL).unwrap();
    }
    Ok(())
}

/// Rank 1 aborts, and the others would never end.
fn abort() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let _ = endpoint.world().barrier();
    if endpoint.world().rank() == 1 {
        tautline::launch::abort_job(42).unwrap();
        std::process::exit(42);
    }
    loop {
        std::thread::park();
    }
}

/// Prints the number of each user signal that arrives, until the job is ended.
fn catch_signals() -> tautline::Result<()> {
    extern "C" fn name(signal: libc::c_int) {
        let line = [&b"caught "[..], &[b'0' + signal as u8 / 10, b'0' + signal as u8 % 10], b"\n"];
        let _ = rustix::io::writev(std::io::stdout(), &line.map(std::io::IoSlice::new));
    }
    let _endpoint = tautline::init()?;
    println!("catching");
    for signal in [libc::SIGUSR1, libc::SIGUSR2] {
        // SAFETY: the handler makes one system call, through a handle that is already set up.
        unsafe { libc::signal(signal, name as extern "C" fn(_) as libc::sighandler_t) };
    }
    println!("ready");
    loop {
        std::thread::park();
    }
}

/// Rank 0 runs the ring four times: as its child, as an orphan, under a launcher, and after
/// closing.
fn start_children() -> tautline::Result<()> {
    let endpoint = tautline::init()?;
    let is_parent = endpoint.world().rank() == 0;
    let run = |script| {
        let mut command = Command::new("sh");
        with_ranks(command.args(["-c", script])).env_remove(ROLE).env("LAUNCHER", TAUTLINE);
        // Reading to the end of the output waits for an orphan too.
        let output = command.stderr(Stdio::inherit()).output().unwrap();
        std::io::stdout().write_all(&output.stdout).unwrap();
    };
    if is_parent {
        run(r#"exec "$0" "$@""#);
        run(
            r#"(while [ -e /proc/$$ ] && ! grep -q ') Z' /proc/$$/stat; do :; done 2>&-; exec "$0" "$@") &"#,
        );
        run(r#""$LAUNCHER" run -n 3 "$0" "$@""#);
    }
    endpoint.world().barrier()?;
    endpoint.close()?;
    if is_parent {
        run(r#""$0" "$@""#);
    }
    Ok(())
}

/// Starts a child that has both this rank's variables and those of another launcher.
fn start_a_child_under_another_launcher() -> tautline::Result<()> {
    let _endpoint = tautline::init()?;
    let mut command = Command::new("env");
    with_ranks(command.args(["PMIX_RANK=0", "PMIX_NAMESPACE=inner"])).env_remove(ROLE);
    assert!(!command.status().unwrap().success());
    Ok(())
}

/// Appends the rank program to a launcher's command line.
pub fn with_ranks(launcher: &mut Command) -> &mut Command {
    launcher.arg(std::env::current_exe().unwrap());
    launcher.args(AS_A_RANK)
}

/// Checks that the job succeeded, and that `rings` rings of `size` ranks each ran in it.
#[track_caller]
pub fn assert_rings(job: &Finished, rings: usize, size: usize) {
    let came_back = format!("after {size} hops");
    let count = job.assert(0, "").lines.iter().filter(|line| line.contains(&came_back)).count();
    assert_eq!(count, rings, "{job:#?}");
}

#[track_caller]
pub fn assert_children_run_alone(job: &Finished) {
    assert_rings(job, 3, 1);
    assert_rings(job, 1, 3);
}

/// The wrapper of rank 0 exits only when the survivor has exited and been reaped.
pub fn assert_the_cause_gives_the_status(mut command: Command, role: &str) {
    let text =
        r#"[ $TAUTLINE_RANK = 1 ] && echo pid $$ && exec "$0" "$@"; "$0" "$@"; read _; exit 42"#;
    with_ranks(command.args(["-n", "2", "sh", "-c", text])).env(ROLE, role);
    let mut job = Running::start(command.stdin(Stdio::piped()));
    await_state(&job.after("pid"), None);
    job.child.stdin = None;
    job.finish().assert(42, "rank 0 exited with status 42");
}
