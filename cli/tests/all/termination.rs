//! How a job ends, and what signals and the ranks' children do to it.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::ranks::{
    ROLE, assert_children_run_alone, assert_rings, assert_the_cause_gives_the_status, with_ranks,
};
use crate::support::{
    Running, TAUTLINE, await_state, finish, free_address, script, shell, tautline, terminal,
};

#[test]
fn the_child_of_a_coordinators_rank_is_a_job_of_one() {
    let address = free_address(6);
    let [first, second] = ["0", "1"].map(|rank| {
        let mut command = Command::new("env");
        command.envs([("TAUTLINE_COORDINATOR", &*address), ("TAUTLINE_SECRET", "ours")]);
        command.envs([("WORLD_SIZE", "2"), ("RANK", rank), (ROLE, "parent")]);
        Running::start(with_ranks(&mut command).stdin(Stdio::null()))
    });
    assert_children_run_alone(&first.finish());
    second.finish().assert(0, "");
}

#[test]
fn each_program_of_a_script_is_a_rank_although_the_last_one_had_children() {
    let mut command = script("-n 2", &format!(r#"{ROLE}=parent "$0" "$@" && "$0" "$@""#));
    let job = finish(with_ranks(&mut command));
    assert_children_run_alone(&job);
    assert_rings(&job, 1, 2);
}

#[test]
fn the_status_is_the_first_failures_even_if_a_survivor_exits_sooner() {
    for (options, role) in [("run", "crash"), ("run", "leave"), ("run --keep-going", "crash")] {
        for transport in ["shm", "tcp"] {
            let mut command = tautline(options);
            command.env("TAUTLINE_TRANSPORT", transport);
            assert_the_cause_gives_the_status(command, role);
        }
    }
}

#[test]
fn a_wrapper_does_not_hide_the_status_of_an_abort() {
    let mut command = script("--keep-going -n 2", r#""$0" "$@"; true"#);
    finish(with_ranks(&mut command).env(ROLE, "abort")).assert(42, "rank 1 exited with status 42");
}

#[test]
fn a_rank_that_has_left_and_fails_later_on_its_own_is_not_the_first() {
    let text = r#""$0" "$@"; [ $TAUTLINE_RANK = 1 ] && echo pid $$ && exit 7; read _; exit 42"#;
    let mut command = script("--keep-going -n 2", text);
    let mut job = Running::start(with_ranks(&mut command).stdin(Stdio::piped()));
    await_state(&job.after("pid"), None);
    job.child.stdin = None;
    job.finish().assert(7, "");
}

#[test]
fn user_signals_reach_the_program_and_spare_its_wrapper() {
    for text in [r#"exec "$0" "$@""#, r#"trap : EXIT; "$0" "$@"; exit 9"#] {
        let mut command = script("-n 2", text);
        let job = Running::start(with_ranks(&mut command).env(ROLE, "catch"));
        let _ = [job.after("ready"), job.after("ready")];
        for signal in [Signal::USR1, Signal::USR2] {
            job.signal(signal);
            let caught = [job.after("caught"), job.after("caught")];
            assert_eq!(caught.map(|it| it.parse()), [Ok(signal.as_raw()), Ok(signal.as_raw())]);
        }
        job.signal(Signal::TERM);
        assert_eq!(job.finish().assert(143, "").errors, "");
    }
}

#[test]
fn a_script_that_handles_signals_gets_them_all() {
    let names = ["USR1", "USR2", "TSTP", "CONT"];
    let traps = names.map(|name| format!("trap 'echo caught {name}' {name}; ")).concat();
    for options in ["-n 2", "--outlive -n 2"] {
        let job = Running::start(&mut script(
            options,
            &format!("{traps}echo ready; while :; do sleep 0.01; done"),
        ));
        let _ = [job.after("ready"), job.after("ready")];
        for (name, signal) in
            names.into_iter().zip([Signal::USR1, Signal::USR2, Signal::TSTP, Signal::CONT])
        {
            job.signal(signal);
            assert_eq!([job.after("caught"), job.after("caught")], [name, name]);
        }
        job.signal(Signal::TERM);
        job.finish().assert(143, "");
    }
}

#[test]
fn sigtstp_stops_the_whole_job_until_sigcont() {
    for options in ["-n 2", "--outlive -n 2"] {
        let job = Running::start(&mut script(options, "sleep 300 & echo pids $$ $!; wait"));
        let pids = format!("{} {} {}", job.after("pids"), job.after("pids"), job.child.id());
        for (signal, state) in [(Signal::CONT, 'S'), (Signal::TSTP, 'T'), (Signal::CONT, 'S')] {
            job.signal(signal);
            pids.split(' ').for_each(|pid| await_state(pid, Some(state)));
        }
        job.signal(Signal::TERM);
        job.finish().assert(143, "");
    }
}

#[test]
fn ctrl_z_gives_the_terminal_back_to_the_shell_and_fg_goes_on() {
    let (mut keyboard, terminal) = terminal();
    let text = r#"set -m; $0 run -n 1 sh -c 'echo ready; read word; echo got $word'
                  echo stopped with $?; fg >&2"#;
    let mut command = Command::new("setsid");
    // Bash controls jobs through its standard error.
    command.args([
        "--wait",
        "--ctty",
        "bash",
        "-c",
        r#"exec bash -c "$1" $0 2>&0"#,
        TAUTLINE,
        text,
    ]);
    let job = Running::start(command.stdin(terminal));
    job.after("ready");
    keyboard.write_all(b"\x1a").unwrap();
    assert_eq!(job.after("stopped with"), (128 + libc::SIGTSTP).to_string());
    keyboard.write_all(b"hello\n").unwrap();
    assert_eq!(job.finish().assert(0, "").lines, ["got hello"]);
}

#[test]
fn a_filter_writes_out_what_it_holds_when_the_job_is_ended() {
    let text = "exec 3>&1; (echo step 1; echo ready >&3; exec sleep 300) | (echo ready; exec sort)";
    let job = Running::start(&mut script("-n 1", text));
    let _ = [job.after("ready"), job.after("ready")];
    job.signal(Signal::TERM);
    assert_eq!(job.finish().assert(143, "").lines, ["step 1"]);
}

#[test]
fn a_filter_that_does_not_end_with_its_input_is_still_asked_to() {
    let text = "true | (trap 'echo tidy; exit' TERM; echo ready; while :; do sleep 0.01; done)";
    let job = Running::start(&mut script("-n 1", text));
    job.after("ready");
    job.signal(Signal::TERM);
    assert_eq!(job.finish().assert(143, "").lines, ["tidy"]);
}

#[test]
fn a_slow_filter_is_waited_for_after_the_ranks_have_exited() {
    let job = finish(&mut shell("$0 run -n 1 bash -c 'echo result > >(sleep 3; cat)'"));
    assert_eq!(job.assert(0, "").lines, ["result"]);
}

#[test]
fn a_leftover_that_never_reads_its_input_does_not_keep_the_launcher() {
    finish(&mut script("-n 1", "echo unread | sleep 300 &")).assert(0, "");
}

#[test]
fn a_child_under_another_launcher_is_refused_at_once() {
    let mut command = script("-n 1", r#"exec "$0" "$@""#);
    finish(with_ranks(&mut command).env(ROLE, "nest")).assert(0, "set TAUTLINE_LAUNCHER");
}
