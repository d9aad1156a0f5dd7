//! How soon failures are noticed, and what recovery costs:
//! `cargo bench -p tautline-benches --bench faults -- [PART]...`
//!
//! | Part | What it shows |
//! |---|---|
//! | `kill` | from a process's exit to its notice on the same host |
//! | `simulated` | frames and depth of revoke and agree among 4,096 ranks |
//! | `busy` | a rank that computes or is stopped for a minute is not declared dead |
//! | `cut-off` | from a host's silence to its notice; needs root and iproute2 |
//!
//! With none named, the first two run.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open};
use tautline::sim::{self, Fault, Network, When};
use tautline::{
    Address, Cause, Endpoint, Reach, Result, Secret, SendState, Settings, Unjoined, wait_all,
};

const TRANSPORTS: [&str; 2] = ["shm", "tcp"];
const TIMEOUT: Duration = Duration::from_secs(120);
const MINUTE: Duration = Duration::from_secs(60);
/// A flood that overfills any ring or socket.
const MESSAGES: usize = 32_768;
const MESSAGE_BYTES: usize = 1024;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let mut parts = Vec::from_iter(arguments.iter().map(String::as_str));
    match parts[..] {
        ["--as-peer", transport, host_timeout, work] => return peer(transport, host_timeout, work),
        ["--as-site", host_timeout] => return site(host_timeout),
        ["--as-watcher", host_timeout] => return notice_cut(host_timeout),
        _ => {}
    }
    // Under `cargo test` the parts only show that they work.
    let (kills, ranks) = if parts.contains(&"--bench") { (101, 4096) } else { (3, 64) };
    parts.retain(|part| !part.starts_with('-'));
    let is_wanted = |part, by_default| parts.contains(&part) || by_default && parts.is_empty();
    if is_wanted("kill", true) {
        TRANSPORTS.into_iter().try_for_each(|transport| notice_kills(transport, kills))?;
    }
    if is_wanted("simulated", true) {
        count_frames(ranks)?;
    }
    if is_wanted("busy", false) {
        std::thread::scope(|scope| {
            for transport in TRANSPORTS {
                for work in ["computes", "is stopped"] {
                    scope.spawn(move || tolerate_busy_peer(transport, work).unwrap());
                }
            }
        });
    }
    if is_wanted("cut-off", false) {
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-hosts");
        for host_timeout in ["default", "2s"] {
            run(this_program(&[script, "2"]).args(["--as-site", host_timeout]));
        }
    }
    Ok(())
}

/// A command that starts this program through `wrapper`.
fn this_program(wrapper: &[&str]) -> Command {
    let mut command = Command::new("env");
    command.args(wrapper).arg(std::env::current_exe().unwrap());
    command
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

/// Joins a job of two, whose ranks swap addresses through pipes.
fn join(
    (rank, transport, host_timeout): (usize, &str, &str),
    (mut from, mut to): (impl Read, impl Write),
) -> Result<Endpoint> {
    let mut settings = Settings::default().eager_budget_bytes(1 << 30);
    settings.set("TAUTLINE_TRANSPORT", transport).unwrap();
    let mut reach = Reach::Host;
    if host_timeout != "none" {
        reach = Reach::Network;
    }
    if !["none", "default"].contains(&host_timeout) {
        settings.set("TAUTLINE_HOST_TIMEOUT", host_timeout).unwrap();
    }
    let unjoined = Unjoined::open(&settings, &Secret::new("of this benchmark"), reach)?;
    let (own, mut len) = (unjoined.address().to_bytes(), [0; size_of::<usize>()]);
    to.write_all(&[&own.len().to_ne_bytes(), &own[..]].concat()).and(to.flush()).unwrap();
    from.read_exact(&mut len).unwrap();
    let mut theirs = vec![0; usize::from_ne_bytes(len)];
    from.read_exact(&mut theirs).unwrap();
    let mut addresses = [unjoined.address().clone(), Address::from_bytes(&theirs).unwrap()];
    addresses.rotate_left(rank);
    let endpoint = unjoined.join(&addresses)?;
    endpoint.world().within(TIMEOUT).barrier()?;
    Ok(endpoint)
}

/// Rank 1, in a process that is killed when this is dropped.
struct Peer(Child);

impl Peer {
    /// Starts rank 1: on another host if there is a host timeout, else here. Also returns rank 0.
    fn start(transport: &str, host_timeout: &str, work: &str) -> Result<(Endpoint, Self)> {
        let mut command = this_program(if host_timeout == "none" {
            &[]
        } else {
            &["ip", "netns", "exec", "host2"]
        });
        command.args(["--as-peer", transport, host_timeout, work]);
        let mut peer = Self(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
        let pipes = peer.0.stdout.take().zip(peer.0.stdin.take()).unwrap();
        Ok((join((0, transport, host_timeout), pipes)?, peer))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

fn peer(transport: &str, host_timeout: &str, work: &str) -> Result<()> {
    let endpoint = join((1, transport, host_timeout), (std::io::stdin(), std::io::stdout()))?;
    let (world, began) = (endpoint.world().within(MINUTE + TIMEOUT), Instant::now());
    if work == "waits" {
        endpoint.wait_failure(TIMEOUT);
        return Ok(());
    }
    while work == "computes" && began.elapsed() < MINUTE + Duration::from_secs(5) {}
    for number in 0..MESSAGES {
        assert!(world.recv_vec::<u8>(0, 0)?.0 == [number as u8; MESSAGE_BYTES]);
    }
    world.barrier()?;
    endpoint.close()
}

/// Each kill is timed twice at once: by a rank that sleeps in the library, and by a thread that
/// sleeps on a pidfd, which is the soonest that the kernel tells of an exit.
fn notice_kills(transport: &str, kills: usize) -> Result<()> {
    let mut samples_us = Vec::new();
    for _ in 0..kills {
        let (endpoint, peer) = Peer::start(transport, "none", "waits")?;
        let pidfd = pidfd_open(Pid::from_child(&peer.0), PidfdFlags::empty()).unwrap();
        std::thread::scope(|scope| {
            let bare = scope.spawn(|| {
                std::thread::sleep(Duration::from_millis(20));
                let killed = Instant::now();
                peer.signal(Signal::KILL);
                poll(&mut [PollFd::new(&pidfd, PollFlags::IN)], None).unwrap();
                (killed, Instant::now())
            });
            let (event, noticed) = (endpoint.wait_failure(TIMEOUT), Instant::now());
            assert_eq!(event.map(|event| event.cause), Some(Cause::Crashed));
            let (killed, exited) = bare.join().unwrap();
            let [exit_us, notice_us] = [exited, noticed].map(|at| (at - killed).as_micros() as i64);
            samples_us.push([exit_us, notice_us, notice_us - exit_us]);
        });
    }
    let [exit, notice, lag] = [0, 1, 2].map(|column| {
        let mut sorted = Vec::from_iter(samples_us.iter().map(|sample| sample[column]));
        sorted.sort_unstable();
        format!("{} us (at most {})", sorted[kills / 2], sorted[kills - 1])
    });
    println!(
        "{transport}, medians of {kills} kills: a bare pidfd wakes after {exit}, the library after \
         {notice}; from exit to notice {lag}"
    );
    Ok(())
}

fn tolerate_busy_peer(transport: &str, work: &str) -> Result<()> {
    let (endpoint, peer) = Peer::start(transport, "none", work)?;
    let world = endpoint.world();
    if work == "is stopped" {
        peer.signal(Signal::STOP);
    }
    let send = |number| world.isend(1, 0, vec![number as u8; MESSAGE_BYTES]).unwrap();
    let mut sends = Vec::from_iter((0..MESSAGES).map(send));
    let event = endpoint.wait_failure(MINUTE);
    assert!(event.is_none(), "{transport}: a rank that {work} was declared dead: {event:?}");
    let pending = endpoint.pending_sends();
    let held = pending.iter().filter(|send| send.state == SendState::AwaitingCredit).count();
    assert!(held > 0, "the buffers were not full");
    peer.signal(Signal::CONT);
    assert!(wait_all(&mut sends, TIMEOUT)?.iter().all(Result::is_ok));
    world.barrier()?;
    println!(
        "{transport}: a rank that {work} for {MINUTE:?} with {held} of {MESSAGES} sends held back \
         is not declared dead, and then gets them all"
    );
    Ok(())
}

/// Runs in the switch's namespace, which the watching rank enters to disconnect a port.
fn site(host_timeout: &str) -> Result<()> {
    run(this_program(&["ip", "netns", "exec", "host1"]).args(["--as-watcher", host_timeout]));
    Ok(())
}

fn notice_cut(host_timeout: &str) -> Result<()> {
    let (endpoint, _peer) = Peer::start("tcp", host_timeout, "waits")?;
    assert!(endpoint.wait_failure(Duration::from_secs(3)).is_none());
    let site = std::os::unix::process::parent_id().to_string();
    let cut = ["--net", "--target", &site, "ip", "link", "set", "port2", "nomaster"];
    run(Command::new("nsenter").args(cut));
    let began = Instant::now();
    assert_eq!(endpoint.wait_failure(TIMEOUT).map(|event| event.cause), Some(Cause::Unreachable));
    println!("host timeout {host_timeout}: a host cut off is noticed in {:.2?}", began.elapsed());
    Ok(())
}

/// Each step has a virtual second to itself, so that its frames can be counted separately.
fn count_frames(size: usize) -> Result<()> {
    const STEPS: [&str; 4] = ["revoke", "agree", "news of rank 0's death", "agree without it"];
    let (network, second) = (Network::new(1, Default::default()), Duration::from_secs(1));
    let ranks = sim::job(&network, size, &Settings::default())?;
    let (start, network) = (ranks[0].now(), &network);
    let play = move |endpoint: Endpoint| {
        let world = endpoint.world();
        for step in 0..=STEPS.len() as u32 {
            while endpoint.wait_failure(start + (step + 1) * second).is_some() {}
            match (step, world.rank()) {
                (0, 0) => world.revoke().unwrap(),
                (1, _) => assert!(world.is_revoked().unwrap() && world.agree(&mut 1).is_ok()),
                (2, 0) => return network.inject(When::Now, Fault::Kill(0)),
                (3, _) => assert_eq!(world.agree(&mut 1).unwrap_err().rank(), Some(0)),
                _ => {}
            }
        }
    };
    let run = network.run(|scope| {
        ranks.into_iter().for_each(|endpoint| drop(scope.spawn(move |_| play(endpoint))));
        network.sleep(second * 9 / 10);
        for step in STEPS {
            network.reset_depth();
            let before = network.counters().frames;
            network.sleep(second);
            let (frames, depth) = (network.counters().frames - before, network.counters().depth);
            println!("{step} among {size} simulated ranks: {frames} frames, depth {depth}");
        }
    });
    run.unwrap();
    Ok(())
}
