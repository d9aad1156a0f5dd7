//! What is special about verbs, seen through the public interface. `scripts/test-verbs` runs it.

mod two_cables;

use std::process::Command;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};
use tautline_driver::{
    Access, Atomic, Cause, Config, Endpoint, ErrorKind, Event, Finding, Lane, MemoryKind, Peer,
    Posted, Reach, Result, Secret, Span, Transport, VerbsConfig, WorkStatus, survey,
};

use crate::support::child;
use crate::support::{EVENT_TIMEOUT, Node, Watchdog, contents, pattern, poll_all};

const VERBS: Option<Transport> = Some(Transport::Verbs);

fn config(transport: Option<Transport>, adjust: impl FnOnce(&mut VerbsConfig)) -> Config {
    let mut config = Config::default();
    config.transport = transport;
    if transport.is_none() {
        (config.reach, config.interfaces) = (Reach::Network, vec!["127.0.0.1".into()]);
    }
    config.close_timeout = Duration::from_millis(100);
    adjust(&mut config.verbs);
    config
}

fn open(config: &Config) -> Result<Node> {
    Endpoint::open(config, &Secret::new("verbs")).map(Node::new)
}

fn findings(config: &Config) -> Vec<Finding> {
    survey(config).into_iter().filter(|finding| finding.transport == Transport::Verbs).collect()
}

/// Returns two nodes, of which the first has sent the second a message, and the first's handle for
/// the second.
fn linked(first: &Config, second: &Config) -> (Node, Node, Peer) {
    let (mut a, mut b) = (open(first).unwrap(), open(second).unwrap());
    let to_b = a.peer(&b);
    while !a.try_send(to_b, Lane::Data, 8) {
        poll_all([&mut a, &mut b]);
    }
    while b.log.inbox.is_empty() || !a.log.in_flight.is_empty() {
        poll_all([&mut a, &mut b]);
    }
    (a, b, to_b)
}

/// Posts work, and waits for its outcome while the other node polls too.
fn run(
    node: &mut Node,
    other: &mut Node,
    work: impl Fn(&mut Endpoint, u64) -> Result<Posted>,
) -> Result<u64> {
    while node.post(&work)? == Posted::NoCredit {
        poll_all([node, other]);
    }
    while node.log.in_flight.contains(&node.token) {
        poll_all([node, other]);
    }
    node.log.outcomes.remove(&node.token).unwrap()
}

/// Memory that is not registered, and never freed.
fn plain(bytes: Vec<u8>) -> Span {
    let bytes = bytes.leak();
    // SAFETY: the bytes are leaked, and only the span knows of them.
    unsafe { Span::from_raw(bytes.as_mut_ptr(), bytes.len()) }
}

fn assert_invalid(adjust: impl FnOnce(&mut VerbsConfig), words: &str) {
    let config = config(None, adjust);
    let error = open(&config).err().expect(words);
    assert!(matches!(error.kind(), ErrorKind::Invalid(why) if why.contains(words)), "{error}");
    let finding = &findings(&config)[0];
    assert!(!finding.usable && finding.advice.is_some(), "{finding:?}");
}

#[test]
fn settings_that_no_card_takes_are_invalid() {
    assert_invalid(|verbs| verbs.port = Some(0), "counted from 1");
    assert_invalid(|verbs| verbs.partition_key = Some(0x8000), "names no partition");
    assert_invalid(|verbs| verbs.service_level = 16, "service level is 16");
    assert_invalid(|verbs| verbs.mtu = Some(1500), "MTU is 1500");
    assert_invalid(|verbs| verbs.timeout = Duration::ZERO, "timeout");
    assert_invalid(|verbs| verbs.timeout = Duration::MAX, "timeout");
    assert_invalid(|verbs| verbs.retries = 7, "retry count is 7");
    assert_invalid(|verbs| verbs.queue_depth = 3, "queue depth is 3");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn settings_that_this_card_does_not_take_are_invalid() {
    assert_invalid(|verbs| verbs.device = Some("mlx9_9".into()), "to one of rxe0");
    assert_invalid(|verbs| verbs.port = Some(2), "last port is 1");
    assert_invalid(|verbs| verbs.gid_index = Some(200), "no GID 200");
    assert_invalid(|verbs| verbs.mtu = Some(4096), "above the port's 1024");
    assert_invalid(|verbs| verbs.queue_depth = u32::MAX, "queue depth");
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn the_survey_and_the_link_name_the_path_that_was_chosen() {
    let (chosen, finding) = (config(VERBS, |_| {}), &findings(&Config::default())[0]);
    let address = "RoCE v2 over IPv4, GID 1 (192.0.2.1), MTU 1024";
    assert!(finding.usable && finding.subject == "rxe0 port 1", "{finding:?}");
    assert_eq!(finding.detail, format!("{address}, emulated in software"));
    let by_hand = config(VERBS, |verbs| {
        (verbs.device, verbs.port, verbs.gid_index) = (Some("rxe0".into()), Some(1), Some(1));
    });
    let (a, _b, to_b) = linked(&chosen, &by_hand);
    assert_eq!(a.endpoint.link(to_b).unwrap().path, format!("rxe0 port 1, {address}"));
}

#[test]
#[ignore = "needs Soft-RoCE"]
fn ports_on_different_networks_are_not_linked() {
    let mut a = open(&config(VERBS, |verbs| verbs.gid_index = Some(1))).unwrap();
    let mut b = open(&config(VERBS, |verbs| verbs.gid_index = Some(0))).unwrap();
    let to_b = a.peer(&b);
    a.endpoint.connect(to_b).unwrap();
    while !a.log.failed.contains_key(&to_b) {
        poll_all([&mut a, &mut b]);
    }
    let failure = a.failure(to_b);
    assert!(failure.detail().contains("RoCE v2 over IPv6"), "{failure}");
}

#[test]
#[ignore = "needs an RDMA device"]
fn auto_takes_verbs_where_the_peer_has_nothing_better_and_else_falls_back() {
    for theirs in [Transport::Shm, Transport::Verbs, Transport::Tcp] {
        let (a, _b, to_b) = linked(&config(None, |_| {}), &config(Some(theirs), |_| {}));
        assert_eq!(a.endpoint.link(to_b).unwrap().transport, theirs);
    }
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_revoked_key_is_a_remote_access_error() {
    let _watchdog = Watchdog::start();
    let (mut a, mut b, to_b) = linked(&config(VERBS, |_| {}), &config(VERBS, |_| {}));
    let key = b.endpoint.export(plain(vec![0; 64]), Access::ReadWrite).unwrap();
    assert_eq!(b.endpoint.revoke(&key, 0).unwrap(), Posted::Done);
    let from = plain(vec![1; 64]);
    let error = run(&mut a, &mut b, |at, token| at.write(to_b, &key, 0, &from, token)).unwrap_err();
    assert_eq!(error.failure().unwrap().status(), Some(WorkStatus::RemoteAccess), "{error}");
    assert!(error.to_string().contains("write failed") && error.to_string().contains("status 10"));
}

#[test]
#[ignore = "needs an RDMA device"]
fn transfers_above_the_ports_limit_pass_through_the_shallowest_queue() {
    // Soft-RoCE takes 8 MiB at once, and a queue of four has room for two pieces.
    const LEN: usize = (24 << 20) + 4097;
    let _watchdog = Watchdog::start();
    let shallow = config(VERBS, |verbs| {
        (verbs.queue_depth, verbs.timeout) = (4, Duration::from_secs(8));
    });
    let (mut a, mut b, to_b) = linked(&shallow, &shallow);
    let (bytes, there) = (pattern(1, LEN), plain(vec![0; LEN]));
    let key = b.endpoint.export(there.clone(), Access::ReadWrite).unwrap();
    let (from, into) = (a.span(&bytes), plain(vec![0; LEN]));
    for (transfer, span) in [Endpoint::write, Endpoint::read].into_iter().zip([&from, &into]) {
        while a.post(|at, token| transfer(at, to_b, &key, 0, span, token)).unwrap()
            == Posted::NoCredit
        {
            a.wait();
        }
        while !a.log.in_flight.is_empty() {
            a.wait_for(EVENT_TIMEOUT);
        }
        a.flush();
    }
    assert!(contents(&there) == bytes && contents(&into) == bytes);
}

#[test]
#[ignore = "needs an RDMA device"]
fn the_loopback_and_a_peer_update_one_word_through_the_card() {
    let (mut a, mut b, to_b) = linked(&config(VERBS, |_| {}), &config(VERBS, |_| {}));
    let (word, itself) = (b.span(&[0; 8]), b.endpoint.loopback().unwrap().unwrap());
    let key = b.endpoint.export(word, Access::ReadWrite).unwrap();
    let swap = Atomic::CompareSwap { expected: 5, new: 1 << 40 };
    let earlier = [
        run(&mut a, &mut b, |at, token| at.atomic(to_b, &key, 0, Atomic::Add(5), token)),
        run(&mut b, &mut a, |at, token| at.atomic(itself, &key, 0, swap, token)),
        run(&mut a, &mut b, |at, token| at.atomic(to_b, &key, 0, Atomic::Add(0), token)),
    ];
    assert_eq!(earlier.map(Result::unwrap), [0, 5, 1 << 40]);
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_forked_child_leaves_registered_memory_where_the_card_has_it() {
    // A fork would hold the descriptors of other tests open.
    child::alone(|| {
        let (mut a, mut b, to_b) = linked(&config(VERBS, |_| {}), &config(VERBS, |_| {}));
        let (there, into) = (b.span(&[1; 1 << 16]), a.span(&[0; 1 << 16]));
        let key = b.endpoint.export(there.clone(), Access::Read).unwrap();
        // SAFETY: the child only sleeps and exits, which is safe after a fork.
        let forked = unsafe {
            match libc::fork() {
                0 => libc::_exit(libc::sleep(60) as i32),
                pid => rustix::process::Pid::from_raw(pid.max(0)).expect("cannot fork"),
            }
        };
        there.copy_from(0, &[2; 1 << 16]);
        let outcome = run(&mut a, &mut b, |at, token| at.read(to_b, &key, 0, &into, token));
        rustix::process::kill_process(forked, rustix::process::Signal::KILL).unwrap();
        assert!(outcome.is_ok() && contents(&into) == [2; 1 << 16]);
    });
}

/// Drops root's exemption from the memlock limit. Changing the user would do that too, but an open
/// device would then refuse the process.
fn obey_memlock() {
    let mut held = capabilities(None).unwrap();
    held.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, held).unwrap();
}

fn limit_memlock(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
}

#[test]
#[ignore = "needs an RDMA device"]
fn a_memlock_limit_that_allows_no_link_is_named_and_auto_passes_verbs_over() {
    child::alone(|| {
        obey_memlock();
        limit_memlock(64 << 10);
        let error = open(&config(VERBS, |_| {})).err().unwrap();
        assert!(matches!(error.kind(), ErrorKind::Memlock { limit_bytes: 65536, .. }), "{error}");
        let finding = &findings(&Config::default())[0];
        assert!(!finding.usable && finding.advice.as_ref().unwrap().contains("ulimit -l"));
        assert!(open(&config(None, |_| {})).unwrap().endpoint.loopback().unwrap().is_none());
    });
}

#[test]
#[ignore = "needs an RDMA device"]
fn memory_beyond_the_memlock_limit_is_refused_as_a_region_and_moved_by_software() {
    const LEN: usize = 2 << 20;
    child::alone(|| {
        obey_memlock();
        let (mut a, mut b, to_b) = linked(&config(VERBS, |_| {}), &config(VERBS, |_| {}));
        let (bytes, into) = (pattern(2, LEN), plain(vec![0; LEN]));
        let on_card = b.endpoint.export(plain(bytes.clone()), Access::Read).unwrap();
        limit_memlock(1 << 20);
        let error = a.endpoint.allocate(LEN, MemoryKind::Host).unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Memlock { .. }), "{error}");
        let off_card = b.endpoint.export(plain(bytes.clone()), Access::Read).unwrap();
        assert!(on_card.is_on_card() && !off_card.is_on_card());
        for key in [on_card, off_card] {
            into.copy_from(0, &vec![0; LEN]);
            run(&mut a, &mut b, |at, token| at.read(to_b, &key, 0, &into, token)).unwrap();
            assert!(contents(&into) == bytes);
        }
        let error = a.endpoint.loopback().unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Memlock { .. }), "{error}");
    });
}

#[test]
#[ignore = "needs the spare device of scripts/test-verbs"]
fn a_port_that_goes_down_is_announced_and_accuses_nobody() {
    let _watchdog = Watchdog::start();
    let [device, interface] = ["DEVICE", "INTERFACE"]
        .map(|what| std::env::var(format!("DRIVER_TEST_SPARE_{what}")).expect("no spare device"));
    let spare = config(VERBS, |verbs| verbs.device = Some(device.clone()));
    let switch = |node: &mut Node, state: &str| {
        let status = Command::new("ip").args(["link", "set", &interface, state]).status();
        assert!(status.unwrap().success());
        let deadline = node.endpoint.now() + EVENT_TIMEOUT;
        let notice = format!("{device} port 1: the port is {state}");
        loop {
            match node.endpoint.wait(Some(deadline)).expect(&notice) {
                Event::Notice(text) if text == notice => break,
                event => assert!(!matches!(event, Event::Failed(..)), "{event:?}"),
            }
        }
    };
    let (mut a, mut b, to_b) = linked(&spare, &spare);
    let (key, into) =
        (b.endpoint.export(plain(vec![0; 64]), Access::Read).unwrap(), a.span(&[0; 64]));
    switch(&mut a, "down");
    let finding = &findings(&spare)[0];
    assert!(!finding.usable && finding.detail == "it is down", "{finding:?}");
    assert!(matches!(open(&spare).err().unwrap().kind(), ErrorKind::Unavailable { .. }));
    let error = run(&mut a, &mut b, |at, token| at.read(to_b, &key, 0, &into, token)).unwrap_err();
    let failure = a.failure(to_b);
    assert!(failure.cause() == Cause::LocalFault && failure.status().is_some(), "{failure}");
    assert!(error.to_string().contains("port 1 is down"), "{error}");
    switch(&mut a, "up");
}

#[test]
#[cfg_attr(feature = "verbs", ignore = "this build links libibverbs")]
fn libibverbs_is_loaded_only_by_an_endpoint_that_may_need_it() {
    if std::env::var_os("DRIVER_TEST_FRESH_PROCESS").is_none() {
        return run_alone(&[("DRIVER_TEST_FRESH_PROCESS", "1".as_ref())]);
    }
    let is_loaded = || std::fs::read_to_string("/proc/self/maps").unwrap().contains("libibverbs");
    let _within_the_host = open(&Config::default()).unwrap();
    assert!(!is_loaded());
    let _between_hosts = open(&config(None, |_| {})).unwrap();
    assert!(is_loaded(), "is libibverbs1 installed?");
}

/// Runs the present test again, in a process of its own.
fn run_alone(variables: &[(&str, &std::ffi::OsStr)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([&child::test_name(), "--exact"]).envs(variables.iter().copied());
    let output = String::from_utf8(command.output().unwrap().stdout).unwrap();
    assert!(output.contains("1 passed"), "{output}");
}

#[test]
#[cfg_attr(feature = "verbs", ignore = "this build links libibverbs")]
fn a_library_that_cannot_be_loaded_is_named_and_passed_over() {
    if std::env::var_os("DRIVER_TEST_NO_LIBRARY").is_some() {
        let error = open(&config(VERBS, |_| {})).err().unwrap();
        assert!(matches!(error.kind(), ErrorKind::Unavailable { .. }), "{error}");
        assert!(error.to_string().contains("libibverbs.so.1 cannot be loaded"), "{error}");
        return drop(open(&config(None, |_| {})).unwrap());
    }
    // The loader gives up at the first file of that name, and this one is empty.
    let folder = std::env::temp_dir().join(format!("tautline-no-library-{}", std::process::id()));
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(folder.join("libibverbs.so.1"), "").unwrap();
    run_alone(&[("LD_LIBRARY_PATH", folder.as_ref()), ("DRIVER_TEST_NO_LIBRARY", "1".as_ref())]);
    std::fs::remove_dir_all(folder).unwrap();
}
