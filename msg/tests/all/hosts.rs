//! A job across hosts, which are network namespaces.

use tautline::{Deadline, Endpoint, Secret, Settings, Transport, wait_all};

use crate::support::everywhere::pattern;
use crate::support::programs::{Program, role};

const HOSTS: usize = 4;
const RANKS_PER_HOST: usize = 2;
const SIZE: usize = HOSTS * RANKS_PER_HOST;
const LENGTHS: [usize; 6] = [0, 1, 1025, 32_769, 300_000, 2_000_003];

fn rank(me: usize) {
    let settings = Settings::default().secret(Secret::new("of this job")).crowded(true);
    let settings = settings.coordinator("192.0.2.1", 7400, me, SIZE);
    let endpoint = Endpoint::join(&settings).unwrap();
    let (world, mut sends) = (endpoint.world(), Vec::new());
    let others = || (0..SIZE).filter(|&other| other != me);
    for to in others() {
        for (tag, len) in (0..).zip(LENGTHS) {
            sends.push(world.isend(to, tag, pattern(len, me * SIZE + to)).unwrap());
        }
    }
    for from in others() {
        for (tag, len) in (0..).zip(LENGTHS) {
            let (data, _) = world.recv_vec::<u8>(from, tag).unwrap();
            assert!(data == pattern(len, from * SIZE + me), "{len} bytes from {from} differ");
        }
        let is_near = from / RANKS_PER_HOST == me / RANKS_PER_HOST;
        let expected = if is_near { Transport::Shm } else { Transport::Tcp };
        assert_eq!(world.path(from).unwrap().unwrap().transport, expected);
    }
    assert!(wait_all(&mut sends, Deadline::NEVER).unwrap().iter().all(Result::is_ok));
    drop(sends);
    world.barrier().unwrap();
    endpoint.close().unwrap();
}

#[test]
#[ignore = "needs root and iproute2"]
fn four_hosts_of_two_ranks_mix_shared_memory_and_tcp() {
    match role().map(|role| role.parse()) {
        Some(Ok(me)) => rank(me),
        Some(Err(_)) => {
            let start = |rank: usize| {
                let host = format!("host{}", rank / RANKS_PER_HOST + 1);
                Program::start_under(&["ip", "netns", "exec", &host], &rank.to_string())
            };
            // The coordinator comes last.
            let ranks: Vec<_> = (0..SIZE).rev().map(start).collect();
            assert!(ranks.into_iter().all(|rank| rank.wait().success()));
        }
        None => {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/with-hosts");
            assert!(Program::start_under(&[script, &HOSTS.to_string()], "site").wait().success());
        }
    }
}
