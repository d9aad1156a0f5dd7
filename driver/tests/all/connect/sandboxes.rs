//! A container's restrictions may cost speed, but nothing else. Each case confines two processes
//! separately.

use rustix::process::{Resource, Rlimit, setrlimit};
use tautline_driver::{
    Access, Cause, Config, Endpoint, Key, Lane, Peer, Posted, Result, Token, Transport, survey,
};

use super::{dial, node};
use crate::support::child::{self, Child};
use crate::support::confine::{become_nobody, refuse, restart_under};
use crate::support::{Node, Watchdog, contents, pattern};

const MESSAGES: u64 = 200;

struct Sandbox {
    confine: fn(),
    /// The transport whose links must report a fallback, and a word that the report must contain.
    fallback: Option<(Transport, &'static str)>,
    transfer_bytes: usize,
}

fn sandbox(confine: fn(), fallback: Option<(Transport, &'static str)>) -> Sandbox {
    Sandbox { confine, fallback, transfer_bytes: 8 << 20 }
}

impl Sandbox {
    fn just_works(&self) {
        let _watchdog = Watchdog::start();
        let Some(role) = child::role() else {
            for transport in ["auto", "tcp"] {
                let mut owner = Child::spawn(&format!("{transport} "));
                let mut user = Child::spawn(&format!("{transport} {}", owner.read_line()));
                assert_eq!(user.read_line(), "done");
                // The other side must notice this from inside its sandbox.
                drop(user.process.stdin.take());
                assert_eq!(owner.read_line(), "done");
            }
            return;
        };
        (self.confine)();
        let (transport, owner) = role.split_once(' ').unwrap();
        let demanded = (transport == "tcp").then_some(Transport::Tcp);
        let mut node = node(|config| config.transport = demanded);
        let peer = if owner.is_empty() {
            child::report(&node.endpoint.address().to_string());
            node.wait_until(|log| !log.connected.is_empty());
            *node.log.connected.iter().next().unwrap()
        } else {
            dial(&mut node, &owner.parse().unwrap())
        };
        for count in 1..=MESSAGES {
            node.send(peer, 5 * count as usize);
            node.receive(peer, count);
        }
        self.check_path(&node, peer, demanded.unwrap_or(Transport::Shm));
        if owner.is_empty() {
            self.lend(&mut node, peer)
        } else {
            self.borrow(&mut node, peer)
        }
        child::report("done");
        child::idle();
    }

    fn check_path(&self, node: &Node, peer: Peer, transport: Transport) {
        let link = node.endpoint.link(peer).unwrap();
        assert_eq!(link.transport, transport);
        let is_restricted = survey(&Config::default())
            .iter()
            .any(|finding| finding.transport == transport && !finding.usable);
        match (self.fallback.filter(|(on, _)| *on == transport), &link.fallback) {
            (Some((_, word)), Some(given)) => assert!(given.contains(word), "{link:?}"),
            (Some(_), None) => panic!("no fallback is named: {link:?}"),
            // The machine may forbid more than the test does.
            (None, given) => assert!(given.is_none() || is_restricted, "{link:?}"),
        }
    }

    fn lend(&self, node: &mut Node, peer: Peer) {
        let memory = node.span(&pattern(1, self.transfer_bytes));
        let key = node.endpoint.export(memory.clone(), Access::ReadWrite).unwrap().to_bytes();
        // The last numbered message has been checked by the time that this one comes.
        node.receive(peer, MESSAGES + 1);
        post(node, |at, token| at.send(peer, Lane::Data, [0; 3], &[key.as_ref()], Some(token)));
        node.receive(peer, MESSAGES + 2);
        assert!(contents(&memory) == pattern(2, self.transfer_bytes));
        assert_eq!(node.failure(peer).cause(), Cause::Crashed);
    }

    fn borrow(&self, node: &mut Node, peer: Peer) {
        node.send(peer, 0);
        node.wait_until(|log| !log.inbox.is_empty());
        let key = Key::from_bytes(&node.log.inbox.pop_front().unwrap().payload).unwrap();
        let into = node.span(&vec![0; self.transfer_bytes]);
        post(node, |at, token| at.read(peer, &key, 0, &into, token));
        assert!(contents(&into) == pattern(1, self.transfer_bytes));
        let from = node.span(&pattern(2, self.transfer_bytes));
        post(node, |at, token| at.write(peer, &key, 0, &from, token));
        node.send(peer, 0);
        node.flush();
    }
}

fn post(node: &mut Node, work: impl Fn(&mut Endpoint, Token) -> Result<Posted>) {
    while node.post(&work).unwrap() == Posted::NoCredit {
        node.wait();
    }
    node.flush();
}

#[test]
fn refused_io_uring() {
    let confine = || {
        refuse(&[libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register]);
    };
    sandbox(confine, Some((Transport::Tcp, "io_uring"))).just_works();
}

#[test]
fn refused_cross_process_copies() {
    let confine = || refuse(&[libc::SYS_process_vm_readv, libc::SYS_process_vm_writev]);
    sandbox(confine, Some((Transport::Shm, "process_vm"))).just_works();
}

#[test]
fn refused_membarrier() {
    sandbox(|| refuse(&[libc::SYS_membarrier]), Some((Transport::Shm, "membarrier"))).just_works();
}

#[test]
fn refused_pidfds() {
    sandbox(|| refuse(&[libc::SYS_pidfd_open]), Some((Transport::Shm, "pidfd_open"))).just_works();
}

#[test]
#[ignore = "needs root and unshare"]
fn separate_pid_namespaces() {
    let confine = || restart_under(&["unshare", "--pid", "--kill-child", "--mount-proc"]);
    sandbox(confine, Some((Transport::Shm, "pid namespace"))).just_works();
}

#[test]
#[ignore = "needs root and unshare"]
fn separate_user_namespaces() {
    let confine = || restart_under(&["unshare", "--user", "--map-root-user"]);
    sandbox(confine, Some((Transport::Shm, "process_vm"))).just_works();
}

#[test]
#[ignore = "needs root and unshare"]
fn a_64_mib_dev_shm() {
    const SCRIPT: &str = r#"mount -t tmpfs -o size=64m shm /dev/shm && exec "$@""#;
    let confine = || restart_under(&["unshare", "--mount", "sh", "-c", SCRIPT, "sh"]);
    Sandbox { transfer_bytes: 72 << 20, ..sandbox(confine, None) }.just_works();
}

#[test]
#[ignore = "needs root"]
fn a_user_who_is_not_root_with_a_64_kib_memlock_limit() {
    let confine = || {
        let limit = Some(64 << 10);
        setrlimit(Resource::Memlock, Rlimit { current: limit, maximum: limit }).unwrap();
        // The limit does not bind root.
        become_nobody();
    };
    sandbox(confine, None).just_works();
}
