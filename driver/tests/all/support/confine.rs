//! Takes rights away from a test, as a container would.

use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{DumpableBehavior, set_dumpable_behavior};

const LOAD: u32 = libc::BPF_LD | libc::BPF_W | libc::BPF_ABS;
const SKIP_UNLESS: u32 = libc::BPF_JMP | libc::BPF_JEQ;
const DENY: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;

/// Makes these system calls fail in this thread, as a container's seccomp profile does.
pub fn refuse(calls: &[libc::c_long]) {
    let mut filter = vec![op(LOAD, 0, 0)];
    for &call in calls {
        filter.extend([op(SKIP_UNLESS, call as u32, 1), op(libc::BPF_RET, DENY, 0)]);
    }
    install(filter);
}

/// As [`refuse`], for one call, and only if its argument number `index` is `value`.
pub fn refuse_if(call: libc::c_long, index: u32, value: libc::c_int) {
    let argument = std::mem::offset_of!(libc::seccomp_data, args) as u32 + 8 * index;
    install(vec![
        op(LOAD, 0, 0),
        op(SKIP_UNLESS, call as u32, 3),
        op(LOAD, argument, 0),
        op(SKIP_UNLESS, value as u32, 1),
        op(libc::BPF_RET, DENY, 0),
    ]);
}

fn op(code: u32, k: u32, jf: u8) -> libc::sock_filter {
    libc::sock_filter { code: code as u16, jt: 0, jf, k }
}

/// Installs a seccomp filter that allows every call that it does not deny.
fn install(mut filter: Vec<libc::sock_filter>) {
    filter.push(op(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    // SAFETY: the program and its instructions outlive the call, which copies them.
    let set = unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) };
    assert_eq!(set, 0);
}

pub fn become_nobody() {
    // SAFETY: neither call takes a pointer.
    assert_eq!(unsafe { (libc::setgid(65_534), libc::setuid(65_534)) }, (0, 0));
    // `setuid` clears this flag, which a process that the user had started would have.
    set_dumpable_behavior(DumpableBehavior::Dumpable).unwrap();
}

/// Restarts this process under a wrapper command, unless it already runs under one.
pub fn restart_under(wrapper: &[&str]) {
    const DONE: &str = "DRIVER_TEST_WRAPPED";
    if std::env::var_os(DONE).is_none() {
        let mut command = Command::new(wrapper[0]);
        panic!("{}", command.args(&wrapper[1..]).args(std::env::args_os()).env(DONE, "1").exec());
    }
}
