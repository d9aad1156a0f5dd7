//! What shared memory can do on this host.

use rustix::process::{PidfdFlags, getpid, pidfd_open};

use super::cross::CrossMemory;
use super::terms::Local;
use crate::queue::queue_pair::Neighbour;
use crate::ring::sync::{AtomicU64, Fencing};
use crate::types::{Config, Finding, Transport::Shm};

const ADVICE: &str = "allow memfd_create and its seals, raise `ulimit -f`, or use tcp";

pub(crate) fn survey(config: &Config) -> Vec<Finding> {
    let rings = match Local::new(config).and_then(|local| local.create_segment(0)) {
        Ok(_) => {
            Finding::works(Shm, "rings", format!("{} KiB each way", config.shm.ring_bytes >> 10))
        }
        Err(why) => Finding::fails(Shm, "rings", why.to_string(), ADVICE),
    };
    let fences = match Fencing::available() {
        Fencing::Asymmetric => Finding::works(Shm, "membarrier", "senders need no fence"),
        Fencing::Symmetric => Finding::fails(
            Shm,
            "membarrier",
            "refused, so every message costs a fence",
            "allow the membarrier system call",
        ),
    };
    vec![rings, single_copy(config), fences]
}

fn single_copy(config: &Config) -> Finding {
    let fails = |why: &str, advice| {
        Finding::fails(
            Shm,
            "single copy",
            format!("{why}, so large messages are copied twice"),
            advice,
        )
    };
    if !config.shm.single_copy {
        return fails("switched off", "switch it on in the settings");
    }
    let cookie = AtomicU64::new(1);
    let pidfd = pidfd_open(getpid(), PidfdFlags::empty()).ok().map(Into::into);
    if let Err(why) =
        CrossMemory::probe(&Neighbour { pid: Some(getpid()), pidfd }, cookie.as_ptr() as u64, 1)
    {
        return fails(&why, "allow process_vm_readv, process_vm_writev and pidfd_open");
    }
    // A process may always reach itself, so Yama has to be asked.
    match std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").as_deref().map(str::trim) {
        Ok("1") => {
            Finding::works(Shm, "single copy", "under `tautline run` only (Yama ptrace_scope is 1)")
        }
        Ok("2" | "3") => {
            fails("Yama forbids it", "set the sysctl kernel.yama.ptrace_scope to 0 or 1")
        }
        _ => Finding::works(Shm, "single copy", "process_vm_readv and process_vm_writev"),
    }
}
