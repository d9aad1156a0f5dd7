use std::io::{Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::thread::{self, JoinHandle};

use socket2::{Domain, Socket, Type};

use super::*;
use crate::deadline::Deadline;
use crate::exchange::server::Server;
use crate::join::launchers::coordinator;

type Rank = JoinHandle<Result<AddressTable, JoinError>>;

/// A loopback address and a port that are reserved for one test.
struct Port {
    at: SocketAddr,
    reservation: Socket,
}

impl Port {
    fn new() -> Self {
        let [a, b] = random().unwrap();
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::new(127, a, b, 2), 0)).into()).unwrap();
        Self { at: socket.local_addr().unwrap().as_socket().unwrap(), reservation: socket }
    }

    fn start(&self, rank: u32, size: u32, more: &Variables<'static>) -> Rank {
        let texts = [self.at.to_string(), rank.to_string(), size.to_string()];
        let names = ["TAUTLINE_COORDINATOR", "JOB_COMPLETION_INDEX", "TAUTLINE_SIZE"];
        let variables: Vec<_> = names.into_iter().zip(texts.iter().map(String::as_str)).collect();
        start(&[&variables, more].concat())
    }

    fn connect(&self) -> TcpStream {
        let deadline = Deadline::after(Duration::from_secs(60));
        loop {
            match TcpStream::connect(self.at) {
                Ok(stream) => return stream,
                Err(error) => assert!(!deadline.has_passed(), "{error}"),
            }
            thread::yield_now();
        }
    }
}

fn start(variables: &Variables<'_>) -> Rank {
    let joining = detect_with(&[&[("TAUTLINE_SECRET", "ours")], variables].concat()).unwrap();
    assert!(joining.one_host);
    let mine = address(joining.rank);
    thread::spawn(move || Ok(joining.exchange(&mine)?.0))
}

#[track_caller]
fn assert_all_join(ranks: Vec<Rank>) {
    let expected = full_table(ranks.len() as u32);
    ranks.into_iter().for_each(|rank| assert_eq!(rank.join().unwrap().unwrap(), expected));
}

#[track_caller]
fn assert_all_say(ranks: impl IntoIterator<Item = Rank>, words: &str) {
    for rank in ranks {
        assert_says(rank.join().unwrap(), words);
    }
}

#[test]
fn ranks_start_in_any_order() {
    for seed in 0..5 {
        let (port, mut order) = (Port::new(), Vec::from_iter(0..12));
        fastrand::Rng::with_seed(seed).shuffle(&mut order);
        assert_all_join(order.into_iter().map(|rank| port.start(rank, 12, &[])).collect());
    }
}

#[test]
fn foreign_connections_do_not_disturb_joining() {
    let port = Port::new();
    let mut ranks = vec![port.start(0, 3, &[]), port.start(1, 3, &[])];
    // More connections than the server keeps.
    let mut silent: Vec<_> = (0..100).map(|_| port.connect()).collect();
    silent[0].read_to_end(&mut Vec::new()).unwrap();
    let mut browser = port.connect();
    browser.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    port.connect().write_all(&[0xff; 4096]).unwrap();
    let other_job = port.start(1, 3, &[("TAUTLINE_SECRET", "theirs")]);
    assert_all_say([other_job], "another TAUTLINE_SECRET");
    ranks.push(port.start(2, 3, &[]));
    assert_all_join(ranks);
}

#[test]
fn missing_ranks_are_named_to_whoever_gives_up_first() {
    let short_timeout: &Variables<'_> = &[("TAUTLINE_JOIN_TIMEOUT", "3s")];
    let ports = [Port::new(), Port::new(), Port::new()];
    let first = [ports[0].start(0, 4, short_timeout), ports[0].start(2, 4, &[])];
    let second = [ports[1].start(0, 3, &[]), ports[1].start(2, 3, short_timeout)];
    let third = [ports[2].start(1, 2, short_timeout)];
    assert_all_say(first, "ranks 1, 3 have not joined");
    assert_all_say(second, "rank 1 has not joined");
    assert_all_say(third, "rank 0 was not found at 127.");
}

#[test]
fn a_duplicate_rank_or_another_size_is_named_to_all() {
    let port = Port::new();
    assert_all_say(
        [0, 1, 1].map(|rank| port.start(rank, 3, &[])),
        "two processes claim to be rank 1",
    );
    let port = Port::new();
    let first = port.start(0, 2, &[]);
    drop(port.connect());
    assert_all_say([port.start(0, 2, &[]), first], "two processes claim to be rank 0");
    let port = Port::new();
    assert_all_say([port.start(0, 2, &[]), port.start(4, 5, &[])], "rank 4 expects a job of 5");
}

#[test]
fn a_port_that_something_else_holds_is_an_error_for_rank_0() {
    let port = Port::new();
    let _holder = TcpListener::bind(port.at).unwrap();
    assert_all_say([port.start(0, 2, &[("TAUTLINE_JOIN_TIMEOUT", "100ms")])], "in use");
}

#[test]
fn under_torchrun_master_port_is_left_alone_and_a_taken_port_passed_over() {
    // These fixed ports are below the ephemeral range, on an address that only this test uses.
    let ip = Port::new().at.ip();
    let [store, taken] = [29500, 29601].map(|port| TcpListener::bind((ip, port)).unwrap());
    thread::spawn(move || taken.incoming().for_each(drop));
    let ip = ip.to_string();
    let job = [("MASTER_ADDR", &*ip), ("MASTER_PORT", "29500"), ("WORLD_SIZE", "3")];
    assert_all_join(
        ["2", "0", "1"].map(|rank| start(&[&job[..], &[("RANK", rank)]].concat())).into(),
    );
    store.set_nonblocking(true).unwrap();
    assert!(store.accept().is_err());
}

/// Starts a rank of a job of two under torchrun, whose address has the given number.
fn start_under_torchrun(ip: IpAddr, rank: &str, number: u32, job: &Variables<'_>) -> Rank {
    let ip = ip.to_string();
    let common = [("TAUTLINE_SECRET", "ours"), ("MASTER_ADDR", &ip), ("MASTER_PORT", "29500")];
    let joining = detect_with(&[&common[..], &[("WORLD_SIZE", "2"), ("RANK", rank)], job].concat());
    thread::spawn(move || Ok(joining?.exchange(&address(number))?.0))
}

#[test]
fn a_rank_passes_over_the_coordinator_of_another_job_with_its_secret() {
    let step =
        |job, step| [("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_JOB_ID", job), ("SLURM_STEP_ID", step)];
    let pairs: [(&Variables<'_>, &Variables<'_>, u16); 4] = [
        (&[], &[("MASTER_PORT", "29501")], 29602),
        (&[("TORCHELASTIC_RUN_ID", "a")], &[("TORCHELASTIC_RUN_ID", "b")], 29601),
        (&step("7", "0"), &step("8", "0"), 29601),
        (&step("7", "0"), &step("7", "1"), 29601),
    ];
    for (ours, theirs, their_port) in pairs {
        let mut port = Port::new();
        port.at.set_port(their_port);
        let ip = port.at.ip();
        let their_host = start_under_torchrun(ip, "0", 10, theirs);
        drop(port.connect());
        let short_timeout = [ours, &[("TAUTLINE_JOIN_TIMEOUT", "300ms")]].concat();
        assert_all_say([start_under_torchrun(ip, "1", 1, &short_timeout)], "rank 0 was not found");
        assert_all_join(vec![
            start_under_torchrun(ip, "1", 1, ours),
            start_under_torchrun(ip, "0", 0, ours),
        ]);
        for rank in [start_under_torchrun(ip, "1", 11, theirs), their_host] {
            assert_eq!(rank.join().unwrap().unwrap(), [10, 11].map(|it| Some(address(it))));
        }
    }
}

#[test]
fn what_may_differ_between_the_ranks_of_one_job_is_no_part_of_its_identity() {
    let ip = Port::new().at.ip();
    let respelt = format!("::ffff:{ip}");
    let [first, second] = ["0", "1"].map(|it| {
        [("TORCHELASTIC_RESTART_COUNT", it), ("SLURM_STEP_NUM_TASKS", "1"), ("SLURM_JOB_ID", it)]
    });
    let second = [&second[..], &[("MASTER_ADDR", &respelt), ("MASTER_PORT", "029500")]].concat();
    assert_all_join(vec![
        start_under_torchrun(ip, "0", 0, &first),
        start_under_torchrun(ip, "1", 1, &second),
    ]);
}

#[test]
fn two_jobs_that_nothing_tells_apart_are_refused() {
    let ip = Port::new().at.ip();
    assert_all_say(
        [0, 10].map(|number| start_under_torchrun(ip, "0", number, &[])),
        "two processes claim to be rank 0",
    );
}

#[test]
fn a_host_name_does_not_mean_one_host() {
    let one_host = |host, more: &Variables<'_>| {
        let job =
            [("RANK", "1"), ("WORLD_SIZE", "2"), ("MASTER_PORT", "1"), ("TAUTLINE_SECRET", "s")];
        detect_with(&[&job[..], &[("MASTER_ADDR", host)], more].concat()).unwrap().one_host
    };
    assert!(one_host("LocalHost", &[]) && one_host("[::1]", &[]));
    assert!(!one_host("node0", &[]) && !one_host("192.0.2.1", &[("LOCAL_WORLD_SIZE", "1")]));
    let in_code = coordinator_config("[::1]", 1, 1, 2);
    assert!(detect(&in_code).unwrap().one_host);
    assert!(one_host("node0", &[("LOCAL_WORLD_SIZE", "2")]));
}

#[test]
fn a_table_larger_than_the_socket_buffers_arrives_whole() {
    const SIZE: u32 = 50_000;
    let (port, no_variables) = (Port::new(), Environment::from_iter([("", ""); 0]));
    let secret = coordinator::exchange_secret(&Secret::new("ours"), None, SIZE, &no_variables);
    let listener = port.reservation.try_clone().unwrap();
    listener.set_send_buffer_size(64 << 10).unwrap();
    let mut server = Server::new(listener, secret, SIZE).unwrap();
    let rank = port.start(1, SIZE, &[]);
    while !rank.is_finished() {
        server.serve(Duration::from_millis(10)).unwrap();
        if server.waiting().next().is_some() {
            server.reply_to_all(&ReplyBody::table(&full_table(SIZE)));
        }
    }
    assert!(rank.join().unwrap().unwrap() == full_table(SIZE));
}
