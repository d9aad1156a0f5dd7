//! `tautline run`, with programs that never call Tautline.

use std::io::Write;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Running, TAUTLINE, await_state, finish, script, shell, tautline, terminal};

/// A script that starts a child, an orphan in a session of its own, and a child that ignores
/// signals.
const STUBBORN_CHILDREN: &str = "sleep 300 & (setsid sleep 300 &); (trap '' INT TERM HUP; echo up $PPID; exec sleep 300) & wait";

/// Returns the job, and the id of the process that supervises its ranks.
fn start_stubborn_job() -> (Running, Pid) {
    let job = Running::start(&mut script("-n 2", STUBBORN_CHILDREN));
    let [_, parent] = [job.after("up"), job.after("up")];
    (job, Pid::from_raw(parent.parse().unwrap()).unwrap())
}

#[test]
fn each_rank_is_told_its_place_and_gets_its_arguments_as_typed() {
    let mut command = script("-n 3", r#"echo "$TAUTLINE_RANK/$TAUTLINE_SIZE $0|$1|$2""#);
    let job = finish(command.args(["--keep-going", "-n", "a $b"]));
    assert_eq!(
        job.assert(0, "").lines,
        [0, 1, 2].map(|rank| format!("{rank}/3 --keep-going|-n|a $b"))
    );
    assert_eq!(job.errors, "");
}

#[test]
fn the_first_failure_ends_the_job_with_its_status_and_one_line() {
    let job = finish(&mut script("-n 3", "[ $TAUTLINE_RANK = 2 ] && exit 7; sleep 300"));
    assert_eq!(job.assert(7, "").errors, "tautline: rank 2 exited with status 7; ending the job\n");
    let job = finish(&mut script("-n 2", "[ $TAUTLINE_RANK = 1 ] && kill -9 $$; sleep 300"));
    job.assert(137, "rank 1 was killed by signal 9 (SIGKILL)");
}

#[test]
fn with_keep_going_the_others_finish() {
    let text = "[ $TAUTLINE_RANK = 1 ] && echo pid $$ && exit 3; read word; echo $word";
    let mut job = Running::start(script("--keep-going -n 2", text).stdin(Stdio::piped()));
    await_state(&job.after("pid"), None);
    writeln!(job.child.stdin.take().unwrap(), "alive").unwrap();
    assert_eq!(job.finish().assert(3, "rank 1 exited with status 3\n").lines, ["alive"]);
}

#[test]
fn respawns_are_counted_over_the_whole_job() {
    let text = "echo $TAUTLINE_RANK.$TAUTLINE_INCARNATION; [ $TAUTLINE_INCARNATION = 2 ]";
    let job = finish(&mut script("--respawn 4 -n 2", text));
    job.assert(0, "rank 1 (incarnation 1) exited with status 1; starting it again");
    assert_eq!(job.lines, ["0.0", "0.1", "0.2", "1.0", "1.1", "1.2"]);
    finish(&mut script("--respawn 3 -n 2", text)).assert(1, "ending the job");
}

#[test]
fn a_job_that_cannot_start_says_why() {
    finish(&mut tautline("run -n 2 /no/such/program")).assert(127, "\"/no/such/program\"");
    finish(&mut tautline("run -n 2 /dev/null")).assert(126, "Permission denied");
    finish(&mut tautline("run -n 0 true")).assert(2, "--ranks");
    finish(&mut tautline("run -n 4000000000 true")).assert(2, "1..=1048576");
    finish(&mut shell("ulimit -n 64; $0 run -n 100 true")).assert(125, "ulimit -Hn");
}

#[test]
fn a_signalled_or_killed_launcher_leaves_no_process() {
    for (signal, code) in
        [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)]
    {
        let (job, _) = start_stubborn_job();
        job.signal(signal);
        let job = job.finish();
        assert_eq!((job.code, &*job.errors), (code, ""));
    }
    let (job, supervisor) = start_stubborn_job();
    kill_process(supervisor, Signal::KILL).unwrap();
    job.finish().assert(137, "");
}

#[test]
fn ranks_may_clean_up_even_if_they_were_stopped() {
    let text =
        "trap 'echo tidy; exit' TERM; (kill -STOP $$; echo stopped) & while :; do sleep 1; done";
    let job = Running::start(&mut script("-n 1", text));
    job.after("stopped");
    job.signal(Signal::TERM);
    assert_eq!(job.finish().assert(143, "").lines, ["tidy"]);
}

#[test]
fn what_ranks_leave_running_ends_with_the_job() {
    finish(&mut script("-n 2", "setsid sleep 300 &")).assert(0, "");
}

#[test]
fn a_filter_that_the_shell_made_a_child_of_the_launcher_is_spared() {
    for options in ["", "--outlive"] {
        let job = finish(&mut shell(&format!("exec $0 run {options} -n 2 echo hi > >(wc -l)")));
        assert_eq!(job.assert(0, "").lines, ["2"]);
    }
}

#[test]
fn only_rank_0_reads_standard_input() {
    let job = finish(&mut shell("echo hi | $0 run -n 3 sh -c 'echo $TAUTLINE_RANK:$(cat)'"));
    assert_eq!(job.assert(0, "").lines, ["0:hi", "1:", "2:"]);
}

#[test]
fn on_a_terminal_rank_0_reads_it_and_ctrl_c_ends_the_job() {
    let (mut keyboard, terminal) = terminal();
    let text = "[ -t 0 ] && read word && echo got $word; exec sleep 300";
    let mut command = Command::new("setsid");
    command.args([
        "--wait",
        "--ctty",
        TAUTLINE,
        "run",
        "--respawn",
        "9",
        "-n",
        "2",
        "sh",
        "-c",
        text,
    ]);
    let job = Running::start(command.stdin(terminal));
    keyboard.write_all(b"hello\n").unwrap();
    assert_eq!(job.after("got"), "hello");
    keyboard.write_all(b"\x03").unwrap();
    assert_eq!(job.finish().assert(130, "").errors, "");
}

#[test]
fn ranks_share_all_cpus_out_if_they_fit_and_are_told_if_they_do_not() {
    let text = "echo $TAUTLINE_CROWDED $(grep Cpus_allowed_list /proc/self/status)";
    let cpus = std::thread::available_parallelism().unwrap().get();
    let lines =
        |options: String| finish(script(&options, text).env_remove("TAUTLINE_CROWDED")).lines;
    let all = finish(shell(text).env_remove("TAUTLINE_CROWDED")).lines.remove(0);

    assert_eq!(lines("-n 1".into()), [format!("no {all}")]);
    let mut bound = lines(format!("-n {cpus}"));
    bound.dedup();
    assert!(bound.len() == cpus && bound.iter().all(|line| line.starts_with("no ")), "{bound:?}");
    assert_eq!(lines(format!("--no-bind -n {cpus}")), vec![format!("no {all}"); cpus]);
    assert_eq!(lines(format!("-n {}", cpus + 1)), vec![format!("yes {all}"); cpus + 1]);
    let twice = bound.iter().flat_map(|line| vec![line.replacen("no", "yes", 1); 2]);
    assert_eq!(lines(format!("-n {}", 2 * cpus)), Vec::from_iter(twice));

    let last = all.rsplit(|c: char| !c.is_ascii_digit()).next().unwrap();
    let confined = format!("TAUTLINE_CROWDED=on taskset -c {last} $0 run -n 1 sh -c '{text}'");
    assert_eq!(finish(&mut shell(&confined)).lines, [format!("on Cpus_allowed_list: {last}")]);
}

#[test]
fn the_descriptor_limit_is_raised() {
    let job = finish(&mut shell("ulimit -Sn 20; $0 run -n 30 sh -c 'ulimit -Sn'"));
    assert!(job.assert(0, "").lines[29].parse::<u32>().unwrap() > 200);
}

#[test]
fn signals_that_were_ignored_do_not_confuse_it_and_none_is_left_blocked() {
    let text = "trap '' CHLD HUP; exec $0 run --outlive -n 1 sh -c 'kill -HUP $PPID; exit 5'";
    finish(&mut shell(text)).assert(5, "rank 0 exited");
    let job = finish(&mut tautline("run -n 1 grep SigBlk /proc/self/status"));
    assert_eq!(job.lines, ["SigBlk:\t0000000000000000"]);
}
