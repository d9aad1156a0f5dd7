//! The launcher on hosts that refuse a system call, which a seccomp filter imitates.

use std::ops::ControlFlow;
use std::process::Command;
use std::time::Duration;

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use tautline::launch::Job;

use crate::ranks::{ROLE, assert_rings, assert_the_cause_gives_the_status, with_ranks};
use crate::support::{TAUTLINE, finish, script, tautline};

/// Runs `test` on a thread where the system call `call` fails with `error`, unless its second
/// argument is at least `enough`. Child processes inherit the filter.
fn refusing(call: libc::c_long, error: i32, enough: u32, test: impl FnOnce() + Send + 'static) {
    const SECOND_ARGUMENT: u32 = if cfg!(target_endian = "little") { 24 } else { 28 };
    let op = |code: u32, k, jt, jf| libc::sock_filter { code: code as u16, jt, jf, k };
    let mut filter = [
        op(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        op(BPF_JMP | BPF_JEQ, call as u32, 0, 3),
        op(BPF_LD | BPF_W | BPF_ABS, SECOND_ARGUMENT, 0, 0),
        op(BPF_JMP | BPF_JGE, enough, 1, 0),
        op(BPF_RET, libc::SECCOMP_RET_ERRNO | error as u32, 0, 0),
        op(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let confined = std::thread::spawn(move || {
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
        rustix::thread::set_no_new_privs(true).unwrap();
        // SAFETY: the program and its instructions outlive the call, which copies them.
        let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
        assert_eq!(set, 0);
        test();
    });
    confined.join().unwrap();
}

#[test]
fn without_pidfds_jobs_run_and_end_as_usual() {
    refusing(libc::SYS_pidfd_open, libc::ENOSYS, u32::MAX, || {
        assert_rings(&finish(with_ranks(&mut tautline("run -n 3"))), 1, 3);
        assert_the_cause_gives_the_status(tautline("run"), "crash");
        finish(with_ranks(&mut tautline("run --keep-going -n 3")).env(ROLE, "abort"))
            .assert(42, "");

        // `Job::run` does not catch `SIGCHLD` either, so it must poll.
        let mut job = Job::new(2);
        job.timeout = Some(Duration::from_secs(100));
        let command = |rank| {
            let mut command = Command::new("sh");
            command.args(["-c", ["exec sleep 300", "sleep 0.1; exit 7"][rank as usize]]);
            command
        };
        assert_eq!(job.run(command, |_| ControlFlow::Continue(())).unwrap().status(), 7);
    });
}

#[test]
fn a_fall_to_tcp_is_printed_once_for_all_the_ranks_of_a_host() {
    refusing(libc::SYS_memfd_create, libc::EPERM, u32::MAX, || {
        for (setting, lines) in [("auto", 1), ("no", 0)] {
            let mut command = tautline("run -n 4");
            command.arg(TAUTLINE).args("bench --time 1ms --sizes 8".split(' '));
            let finished = finish(command.env("TAUTLINE_PRINT_FALLBACK", setting));
            let said = finished.errors.matches("has fallen back to tcp").count();
            assert_eq!((finished.code, said), (Some(0), lines), "{finished:#?}");
        }
    });
}

/// The CPUs of each rank of a job of two.
fn bindings() -> Vec<String> {
    let job = finish(&mut script("-n 2", "grep Cpus_allowed_list /proc/self/status"));
    job.assert(0, "").lines.clone()
}

#[test]
fn ranks_are_bound_on_a_host_with_4096_possible_cpus() {
    let usual = bindings();
    refusing(libc::SYS_sched_getaffinity, libc::EINVAL, 4096 / 8, move || {
        assert_eq!(bindings(), usual)
    });
}

#[test]
fn where_binding_is_refused_ranks_run_unbound() {
    for call in [libc::SYS_sched_getaffinity, libc::SYS_sched_setaffinity] {
        refusing(call, libc::EPERM, u32::MAX, || {
            let bindings = bindings();
            assert_eq!(bindings[0], bindings[1]);
        });
    }
}

#[test]
#[ignore = "needs root, unshare and ip"]
fn a_coordinator_at_localhost_works_where_loopback_has_only_ipv6() {
    let text = r#"ip link set lo up && ip address del 127.0.0.1/8 dev lo &&
                  { RANK=1 "$0" "$@" & RANK=0 "$0" "$@" && wait $!; }"#;
    let mut command = Command::new("unshare");
    command.args(["--net", "sh", "-c", text]).env("WORLD_SIZE", "2");
    command.envs([("TAUTLINE_COORDINATOR", "localhost:7400"), ("TAUTLINE_SECRET", "ours")]);
    assert_rings(&finish(with_ranks(&mut command)), 1, 2);
}
