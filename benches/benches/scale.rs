//! What many ranks and many peers cost: `cargo bench -p tautline-benches --bench scale`.

use std::ops::ControlFlow;
use std::process::Command;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tautline::launch::{CpuSet, Job, Outcome};
use tautline::sim::{self, Network};
use tautline::{Address, Comm, Endpoint, Reach, Result, Secret, Settings, Transport};

#[path = "../../msg/tests/footprint/measure.rs"]
mod measure;

const PROCESSES: u32 = 256;
const SIMULATED_RANKS: usize = 1024;
const IDLE_PEERS: usize = 100;
const TURNS: usize = 41;
const TIMEOUT: Duration = Duration::from_secs(300);
/// The argument that makes this program a rank of the ring.
const AS_RANK: &str = "--as-rank";

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == AS_RANK) {
        return pass_token(tautline::init()?);
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    println!("{PROCESSES} processes start, pass a token and exit: {:.2?}", ring_of_processes());
    println!("{SIMULATED_RANKS} simulated ranks do the same: {:.2?}", simulated_ring()?);
    println!("a peer never talked to: {} bytes", measure::bytes_per_silent_peer(4097));
    // Under `cargo test` the turns only show that they work.
    let is_timed = std::env::args().any(|argument| argument == "--bench");
    for (transport, round_trips) in [(Transport::Shm, 20_000), (Transport::Tcp, 2_000)] {
        let turns = latencies_ns(transport, if is_timed { round_trips } else { 10 })?;
        let [bare_ns, busy_ns] = [0, 1].map(|side| quartiles(turns.iter().map(|it| it[side]))[1]);
        let [low, ratio, high] = quartiles(turns.iter().map(|[bare, busy]| busy / bare));
        println!(
            "8 bytes one way over {transport}: {bare_ns:.0} ns alone, {busy_ns:.0} ns with \
             {IDLE_PEERS} idle peers; ratio {ratio:.3} (quartiles {low:.3} and {high:.3})"
        );
    }
    Ok(())
}

fn pass_token(endpoint: Endpoint) -> Result<()> {
    let (world, mut token) = (endpoint.world(), [1]);
    let (rank, size) = (world.rank(), world.size());
    if rank > 0 {
        world.recv(rank - 1, 0, &mut token)?;
        token[0] += 1;
    }
    world.send((rank + 1) % size, 0, &token)?;
    if rank == 0 {
        world.recv(size - 1, 0, &mut token)?;
        assert_eq!(token, [size]);
    }
    endpoint.close()
}

fn ring_of_processes() -> Duration {
    let (began, mut job) = (Instant::now(), Job::new(PROCESSES));
    job.timeout = Some(TIMEOUT);
    let command = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg(AS_RANK);
        command
    };
    let outcome = job.run(command, |_| ControlFlow::Continue(())).unwrap();
    assert!(matches!(outcome, Outcome::Success), "{outcome:?}");
    began.elapsed()
}

fn simulated_ring() -> Result<Duration> {
    let (began, network) = (Instant::now(), Network::new(1, Default::default()));
    let ranks = sim::job(&network, SIMULATED_RANKS, &Settings::default())?;
    network.run_each(ranks, |_, endpoint| pass_token(endpoint).unwrap()).unwrap();
    Ok(began.elapsed())
}

/// For each turn, the latency without idle peers and with them.
///
/// Two threads have two endpoints each, one bare and one with the idle peers, and use them in
/// turn. So both figures of a turn are measured under the same conditions.
fn latencies_ns(transport: Transport, round_trips: u32) -> Result<Vec<[f64; 2]>> {
    let settings = Settings::default().transport(transport);
    let open = || Endpoint::alone(&settings, &Secret::new("of this benchmark"), Reach::Host);
    let sides = [[open()?, open()?], [open()?, open()?]];
    let addresses = sides.each_ref().map(|side| side.each_ref().map(Endpoint::address));
    let idle = (0..IDLE_PEERS).map(|_| open()).collect::<Result<Vec<_>>>()?;
    std::thread::scope(|scope| {
        let (acceptor, mut side) = (&addresses[0], 0..);
        let [first, second] = sides.map(|endpoints| {
            let side = side.next().unwrap();
            scope.spawn(move || take_turns(side, &endpoints, acceptor, round_trips))
        });
        for peer in &idle {
            for [_, busy] in &addresses {
                peer.connect(busy, TIMEOUT)?;
            }
        }
        first.join().unwrap().and(second.join().unwrap())
    })
}

fn take_turns(
    side: usize,
    [bare, busy]: &[Endpoint; 2],
    acceptor: &[Address; 2],
    round_trips: u32,
) -> Result<Vec<[f64; 2]>> {
    for _ in 0..IDLE_PEERS {
        busy.accept(TIMEOUT)?;
    }
    let pairs = match side {
        0 => [bare.accept(TIMEOUT)?, busy.accept(TIMEOUT)?],
        _ => [bare.connect(&acceptor[0], TIMEOUT)?, busy.connect(&acceptor[1], TIMEOUT)?],
    };
    bind_to_cpu(side);
    let turn = |number: usize| {
        let mut latencies_ns = [0.0; 2];
        for which in [number % 2, 1 - number % 2] {
            ping_pong(&pairs[which], round_trips / 10)?;
            let time = ping_pong(&pairs[which], round_trips)?;
            latencies_ns[which] = time.as_nanos() as f64 / f64::from(2 * round_trips);
        }
        Ok(latencies_ns)
    };
    (0..TURNS).map(turn).collect()
}

fn ping_pong(pair: &Comm<'_>, round_trips: u32) -> Result<Duration> {
    let (began, other, mut word) = (Instant::now(), 1 - pair.rank(), [0u64]);
    for step in 0..2 * round_trips as usize {
        if step % 2 == pair.rank() {
            pair.send(other, 0, &word)?;
        } else {
            pair.recv(other, 0, &mut word)?;
        }
    }
    Ok(began.elapsed())
}

/// Binds this thread to the `nth` CPU that it may use, if there are that many.
fn bind_to_cpu(nth: usize) {
    if let Some(cpu) = CpuSet::allowed().unwrap().iter().nth(nth) {
        CpuSet::from_iter([cpu]).bind().unwrap();
    }
}

fn quartiles(samples: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut samples = Vec::from_iter(samples);
    samples.sort_by(f64::total_cmp);
    [1, 2, 3].map(|quarter| samples[(samples.len() - 1) * quarter / 4])
}
