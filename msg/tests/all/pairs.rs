//! Connect and accept.

use std::time::Duration;

use tautline::sim::{self, Fault, Network, When};
use tautline::{Address, Any, Cancelled, Cause, Comm, CompletionQueue, Deadline, Endpoint};
use tautline::{ErrorKind, Reach, Secret, Settings, Transport};

use crate::support::everywhere::{everywhere, pattern, simulated};

const TIMEOUT: Duration = Duration::from_secs(120);
const BRIEF: Duration = Duration::from_millis(20);

fn alone(transport: Transport, secret: &str) -> Endpoint {
    let settings = Settings::default().transport(transport).crowded(true);
    Endpoint::alone(&settings, &Secret::new(secret), Reach::Host).unwrap()
}

/// Runs `count` jobs of one rank. `body` gets a job's number, its endpoint and all addresses.
fn separate_jobs_in_sim(count: usize, body: impl Fn(usize, &Endpoint, &[Address], &Network)) {
    for seed in 0..64 {
        let (network, settings) = simulated(seed);
        let jobs = (0..count).map(|_| sim::job(&network, 1, &settings).unwrap().remove(0));
        let endpoints: Vec<_> = jobs.collect();
        let addresses: Vec<_> = endpoints.iter().map(Endpoint::address).collect();
        let run = network.run_each(endpoints, |me, endpoint| {
            body(me, &endpoint, &addresses, &network);
        });
        run.unwrap();
    }
}

/// In simulations, and as threads on every real transport.
fn separate_jobs(count: usize, body: impl Fn(usize, &Endpoint, &[Address]) + Sync) {
    separate_jobs_in_sim(count, |me, endpoint, addresses, _| body(me, endpoint, addresses));
    for transport in [Transport::Shm, Transport::Tcp] {
        let endpoints: Vec<_> = (0..count).map(|_| alone(transport, "shared")).collect();
        let addresses: Vec<_> = endpoints.iter().map(Endpoint::address).collect();
        let (body, addresses) = (&body, &addresses);
        std::thread::scope(|scope| {
            for (me, endpoint) in endpoints.into_iter().enumerate() {
                scope.spawn(move || {
                    body(me, &endpoint, addresses);
                    endpoint.close().unwrap();
                });
            }
        });
    }
}

fn form_pair<'e>(endpoint: &'e Endpoint, accepts: bool, acceptor: &Address) -> Comm<'e> {
    let pair = if accepts { endpoint.accept(TIMEOUT) } else { endpoint.connect(acceptor, TIMEOUT) };
    let pair = pair.unwrap().within(TIMEOUT);
    assert_eq!((pair.rank(), pair.size()), (usize::from(!accepts), 2));
    pair
}

fn exchange(pair: &Comm<'_>, len: usize, salt: usize) {
    let (other, mut theirs) = (1 - pair.rank(), vec![0; len]);
    let mine = pattern(len, salt + pair.rank());
    pair.sendrecv((other, 0, &mine), (other, 0, &mut theirs)).unwrap();
    assert!(theirs == pattern(len, salt + other));
}

fn assert_departed(pair: &Comm<'_>) {
    let error = pair.recv::<u8>(1 - pair.rank(), Any, &mut []).unwrap_err();
    assert_eq!(error.cause(), Some(Cause::Departed), "{error}");
}

fn everyones_address(endpoint: &Endpoint) -> Vec<Address> {
    let (world, mine) = (endpoint.world(), endpoint.address().to_bytes());
    let mut all = vec![0u8; mine.len() * world.size()];
    world.allgather(&mine, &mut all).unwrap();
    all.chunks(mine.len()).map(|blob| Address::from_bytes(blob).unwrap()).collect()
}

#[test]
fn the_same_two_endpoints_disconnect_and_connect_again_in_either_role() {
    separate_jobs(2, |me, endpoint, addresses| {
        for round in 0..30 {
            let acceptor = round / 3 % 2;
            let pair = form_pair(endpoint, me == acceptor, &addresses[acceptor]);
            exchange(&pair, [8, 70_000][round % 2], round);
            pair.free().unwrap();
        }
    });
}

#[test]
fn a_client_returns_while_the_server_holds_its_old_communicators() {
    separate_jobs(2, |me, endpoint, addresses| {
        let mut held = Vec::new();
        for round in 0..10u64 {
            let pair = form_pair(endpoint, me == 0, &addresses[0]);
            if me == 0 {
                held.push(pair);
            } else {
                pair.send(0, 0, &[round]).unwrap();
                pair.free().unwrap();
            }
        }
        for (round, pair) in (0u64..).zip(held) {
            assert_eq!(pair.recv_vec::<u64>(1, 0).unwrap().0, [round]);
            assert_departed(&pair);
            pair.free().unwrap();
        }
    });
}

#[test]
fn freeing_loses_no_completed_send_and_ends_the_link() {
    separate_jobs(2, |me, endpoint, addresses| {
        let pair = form_pair(endpoint, me == 0, &addresses[0]);
        for tag in 0..300 {
            let message = pattern(900, tag as usize);
            match me {
                0 => pair.send(1, tag, &message).unwrap(),
                _ => assert!(pair.recv_vec::<u8>(0, tag).unwrap().0 == message),
            }
        }
        if me == 1 {
            assert_departed(&pair);
            // The peer is still alive, so only its freeing of the pair can end the link.
            while pair.ssend::<u8>(0, 0, &[]).unwrap_err().cause().is_none() {}
        }
        pair.free().unwrap();
        exchange(&form_pair(endpoint, me == 0, &addresses[0]), 8, 0);
    });
}

#[test]
fn a_pair_that_is_freed_with_sends_under_way_delivers_them_all() {
    let lens = || [8, 200_000, 900, 5000].into_iter().cycle().take(40).enumerate();
    separate_jobs(2, |me, endpoint, addresses| {
        let pair = form_pair(endpoint, me == 0, &addresses[0]);
        if me == 0 {
            lens().for_each(|(salt, len)| drop(pair.isend(1, 0, pattern(len, salt)).unwrap()));
        } else {
            for (salt, len) in lens() {
                assert!(pair.recv_vec::<u8>(0, 0).unwrap().0 == pattern(len, salt));
            }
            assert_departed(&pair);
        }
        pair.free().unwrap();
    });
}

#[test]
fn ranks_of_one_job_form_several_pairs_that_end_one_by_one() {
    everywhere(3, |endpoint| {
        let (world, addresses) = (endpoint.world(), everyones_address(endpoint));
        if world.rank() != 1 {
            let pairs = [0, 2, 2].map(|at| form_pair(endpoint, world.rank() == at, &addresses[at]));
            for (salt, pair) in pairs.iter().enumerate() {
                pair.send(1 - pair.rank(), 7, &[salt]).unwrap();
            }
            for (salt, pair) in pairs.into_iter().enumerate().rev() {
                assert_eq!(pair.recv_vec::<usize>(1 - pair.rank(), 7).unwrap().0, [salt]);
                exchange(&pair, 70_000, salt);
                if world.rank() == 0 {
                    assert_departed(&pair);
                    assert_eq!(pair.probe(Any, Any).unwrap_err().cause(), Some(Cause::Departed));
                }
                pair.free().unwrap();
            }
        }
        world.barrier().unwrap();
    });
}

#[test]
fn ranks_of_two_jobs_make_communicators_within_and_across_them() {
    for seed in 0..32 {
        let (network, settings) = simulated(seed);
        let ranks = [(); 2].map(|()| sim::job(&network, 2, &settings).unwrap());
        let addresses: Vec<_> = ranks.iter().flatten().map(Endpoint::address).collect();
        let run = network.run_each(ranks.into_iter().flatten(), |me, endpoint| {
            let pair = form_pair(&endpoint, me < 2, &addresses[me % 2]);
            let mut comms = Vec::new();
            for _ in 0..3 {
                comms.push(endpoint.world().duplicate().unwrap());
                comms.push(pair.duplicate().unwrap());
            }
            exchange(&pair, 8, 0);
            // Its duplicates keep the link.
            pair.free().unwrap();
            comms.iter().enumerate().for_each(|(salt, comm)| exchange(comm, 5000, salt));
            comms.into_iter().for_each(|comm| comm.free().unwrap());
            endpoint.world().barrier().unwrap();
        });
        run.unwrap();
    }
}

#[test]
fn a_crash_touches_no_other_communicator() {
    for seed in 0..32 {
        let (network, settings) = simulated(seed);
        let jobs = [2, 1, 1].map(|size| sim::job(&network, size, &settings).unwrap());
        let address = jobs[0][1].address();
        let run = network.run_each(jobs.into_iter().flatten(), |me, endpoint| {
            match me {
                0 => {}
                1 => {
                    let pairs = [(); 2].map(|()| form_pair(&endpoint, true, &address));
                    let heard = pairs.map(|pair| pair.recv::<u8>(Any, 0, &mut []));
                    let mut causes = heard.map(|heard| heard.err().and_then(|error| error.cause()));
                    causes.sort_by_key(Option::is_some);
                    assert_eq!(causes, [None, Some(Cause::Crashed)]);
                }
                2 => return form_pair(&endpoint, false, &address).ssend::<u8>(0, 0, &[]).unwrap(),
                _ => {
                    form_pair(&endpoint, false, &address);
                    return network.inject(When::Now, Fault::Kill(me));
                }
            }
            let world = endpoint.world();
            world.sendrecv::<u8, u8>((1 - me, 0, &[]), (Any, 0, &mut [])).unwrap();
            world.barrier().unwrap();
        });
        run.unwrap();
    }
}

#[test]
fn a_connect_that_timed_out_is_never_accepted_later() {
    separate_jobs(2, |me, endpoint, addresses| {
        let first = form_pair(endpoint, me == 0, &addresses[0]);
        if me == 1 {
            for timeout in [Duration::ZERO, BRIEF] {
                let error = endpoint.connect(&addresses[0], timeout).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::TimedOut);
            }
        }
        exchange(&first, 8, 0);
        if me == 0 {
            assert_eq!(endpoint.accept(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        }
        exchange(&first, 8, 1);
        exchange(&form_pair(endpoint, me == 0, &addresses[0]), 8, 2);
    });
}

#[test]
fn a_timeout_at_any_moment_leaves_no_acceptor_waiting() {
    separate_jobs_in_sim(2, |me, endpoint, addresses, _| {
        if me == 0 {
            while let Ok(pair) = endpoint.accept(Duration::from_secs(1)) {
                assert_departed(&pair);
                pair.free().unwrap();
            }
            return;
        }
        let mut timeout = Duration::from_nanos(100);
        while let Err(error) = endpoint.connect(&addresses[0], timeout).map(Comm::free) {
            assert_eq!(error.kind(), ErrorKind::TimedOut, "{error}");
            timeout += timeout / 4;
        }
    });
}

#[test]
fn one_queue_waits_for_connectors_and_messages() {
    separate_jobs(4, |me, endpoint, addresses| {
        if me != 0 {
            return form_pair(endpoint, false, &addresses[0]).ssend(0, 0, &[me]).unwrap();
        }
        let (mut queue, mut heard) = (CompletionQueue::new(endpoint), Vec::new());
        queue.push(endpoint.incoming(Vec::<usize>::new()).unwrap(), 0);
        while heard.len() < 3 {
            let (value, outcome) = queue.wait(endpoint, TIMEOUT).next().unwrap();
            heard.extend(outcome.unwrap().0);
            if value == 0 {
                let pair = endpoint.try_accept().unwrap().unwrap();
                queue.push(pair.irecv(1, 0, vec![0]).unwrap(), 1);
                queue.push(endpoint.incoming(Vec::new()).unwrap(), 0);
            }
        }
        heard.sort_unstable();
        assert_eq!(heard, [1, 2, 3]);
        assert!(matches!(endpoint.incoming(()).unwrap().cancel(), Cancelled::Won(())));
    });
}

#[test]
fn an_endpoint_that_closes_ends_the_connects_that_wait_for_it() {
    separate_jobs(2, |me, endpoint, addresses| {
        if me == 0 {
            endpoint.incoming(()).unwrap().wait().unwrap();
            return;
        }
        let error = endpoint.connect(&addresses[0], Deadline::NEVER).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Abandoned, "{error}");
    });
}

#[test]
fn a_connect_that_cannot_succeed_says_why() {
    for transport in [Transport::Shm, Transport::Tcp] {
        let (client, server) = (alone(transport, "one"), alone(transport, "another"));
        let address = server.address();
        assert_eq!(
            client.connect(&client.address(), TIMEOUT).unwrap_err().kind(),
            ErrorKind::Invalid
        );
        let connecting = std::thread::spawn(move || {
            let error = client.connect(&address, TIMEOUT).unwrap_err();
            assert!(error.to_string().contains("secret"), "{error}");
            client
        });
        while !connecting.is_finished() {
            assert_eq!(server.accept(BRIEF).unwrap_err().kind(), ErrorKind::TimedOut);
        }
        let (client, address) = (connecting.join().unwrap(), server.address());
        server.close().unwrap();
        assert_eq!(client.connect(&address, TIMEOUT).unwrap_err().cause(), Some(Cause::Vanished));
    }
}

#[test]
fn a_window_may_be_the_last_thing_that_needs_a_dead_external_peer() {
    separate_jobs_in_sim(2, |me, endpoint, addresses, network| {
        let pair = form_pair(endpoint, me == 0, &addresses[0]);
        let window = pair.create_window(vec![7u64]).unwrap();
        pair.free().unwrap();
        network.sleep(BRIEF);
        if me == 1 {
            return network.inject(When::Now, Fault::Kill(1));
        }
        let failed = window.free().unwrap_err();
        assert_eq!((failed.error.kind(), failed.buffer), (ErrorKind::RankFailed, vec![7]));
    });
}
