//! The example server outlives any number of clients, each a process of its own.

use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use tautline::{Address, Deadline, Endpoint, ErrorKind, Reach, Secret, Settings};

use crate::support::processes::crash;
use crate::support::programs::{Program, role};

#[path = "../../examples/server.rs"]
mod server;
#[path = "../../examples/server_client.rs"]
mod server_client;

const SECRET: &str = "of this service";

fn start(role: &str, transport: &str, address: &str) -> Program {
    let variables = [
        ("SECRET", SECRET),
        ("SERVER", address),
        ("TAUTLINE_TRANSPORT", transport),
        ("TAUTLINE_INTERFACES", "127.0.0.1"),
        ("TAUTLINE_CROWDED", "yes"),
    ];
    Program::start_with(&[], &variables, role)
}

fn open(settings: &Settings) -> Endpoint {
    Endpoint::alone(settings, &Secret::new(SECRET), Reach::Host).unwrap()
}

/// The number of client behaviours. The last three are crashes.
const BEHAVIOURS: u64 = 7;

fn client(number: u64) {
    if number.is_multiple_of(BEHAVIOURS) {
        return server_client::main().unwrap();
    }
    let endpoint = open(&Settings::from_env().unwrap());
    let address: &Address = &std::env::var("SERVER").unwrap().parse().unwrap();
    let connect = || endpoint.connect(address, Deadline::NEVER).unwrap();
    let many = vec![number; server::MAX_NUMBERS];
    match number % BEHAVIOURS {
        1 => {
            for _ in 0..2 {
                let sum = server_client::ask(&endpoint, address, &many).unwrap();
                assert_eq!(sum, number * many.len() as u64);
            }
        }
        2 => connect().send(0, 0, &[number]).unwrap(),
        3 => {
            let hasty = endpoint.connect(address, Duration::from_micros(number % 3000));
            assert!(hasty.err().is_none_or(|error| error.kind() == ErrorKind::TimedOut));
        }
        4 => {
            connect();
            crash();
        }
        5 => {
            let _sending = connect().isend(0, 0, many).unwrap();
            crash();
        }
        _ => {
            let pair = connect();
            (0..50).for_each(|tag| pair.send(0, tag, &[number; 64]).unwrap());
            crash();
        }
    }
    endpoint.close().unwrap();
}

fn descriptors(server: &Program) -> usize {
    std::fs::read_dir(format!("/proc/{}/fd", server.id())).unwrap().count()
}

/// The server's resident memory, without mapped files.
fn memory_kib(server: &Program) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.id())).unwrap();
    let lines = status.lines().filter(|it| it.starts_with("RssAnon") || it.starts_with("RssShmem"));
    lines.map(|line| line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap()).sum()
}

/// The server must stay as it was after the first fifth of the clients, give or take `slack_kib`.
fn serve_in_turn(clients: u64, slack_kib: usize) {
    if let Some(role) = role() {
        let serve = |_| {
            // SAFETY: it only sets a timer.
            unsafe { libc::alarm(300 + clients as u32) };
            server::main().unwrap();
        };
        return role.parse().map_or_else(serve, client);
    }
    for transport in ["shm", "tcp"] {
        let mut server = start("server", transport, "");
        let address = server.line();
        // One client stays throughout, and notices nothing of the others.
        let resident = open(&Settings::default().crowded(true));
        let pair = resident.connect(&address.parse().unwrap(), Duration::from_secs(180)).unwrap();
        let ask = || {
            let (pair, mut sum) = (pair.within(Duration::from_secs(180)), [0u64]);
            pair.sendrecv((0, 0, &[40u64, 2]), (0, 0, &mut sum)).unwrap();
            assert_eq!(sum, [42]);
        };
        ask();
        let descriptors_at_rest = descriptors(&server);
        let memory_kib_after = |numbers: std::ops::Range<u64>| {
            for number in numbers {
                let mut client = start(&number.to_string(), transport, &address);
                if number.is_multiple_of(BEHAVIOURS) {
                    assert_eq!(client.line(), "5050");
                }
                let (status, crashes) = (client.wait(), number % BEHAVIOURS >= 4);
                let is_as_meant =
                    if crashes { status.signal() == Some(9) } else { status.success() };
                assert!(is_as_meant, "client {number} over {transport}: {status}");
            }
            let began = Instant::now();
            ask();
            while descriptors(&server) > descriptors_at_rest {
                assert!(began.elapsed().as_secs() < 60, "descriptors leak over {transport}");
                ask();
            }
            memory_kib(&server)
        };
        let (warm, last) =
            (memory_kib_after(0..clients / 5), memory_kib_after(clients / 5..clients));
        println!("{transport}: {descriptors_at_rest} descriptors; {warm} KiB, then {last} KiB");
        assert!(last <= warm + slack_kib, "{warm} KiB grew to {last} KiB over {transport}");
    }
}

#[test]
fn a_server_stays_flat_under_clients_that_come_go_and_crash() {
    serve_in_turn(140, 1024);
}

#[test]
#[ignore = "takes minutes"]
fn a_server_stays_flat_under_ten_thousand_clients() {
    serve_in_turn(10_000, 512);
}
