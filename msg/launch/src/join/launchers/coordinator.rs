//! Joining with no launcher: rank 0 listens at an address that all ranks know.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tautline_driver::Secret;

use super::alone;
use crate::config::{JoinConfig, parse_host_and_port};
use crate::deadline::{Deadline, TimedSocket};
use crate::error::{JoinError, Result};
use crate::exchange::client::{self, is_refusal};
use crate::exchange::server::Server;
use crate::exchange::wire::{AddressTable, Registration, ReplyBody};
use crate::join::environment::Environment;
use crate::join::session::{Joining, check_rank_and_size};

const RANKS: &[&str] = &["RANK", "JOB_COMPLETION_INDEX", "SLURM_PROCID"];
const SIZES: &[&str] = &["WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// Rank 0 tries the ports at these offsets from `MASTER_PORT`. That port is PyTorch's, and the next
/// few often belong to other jobs.
const MASTER_PORT_OFFSETS: RangeInclusive<u16> = 101..=104;
/// How long one address may take to connect and greet before the next address is tried.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_BACKOFF: Duration = Duration::from_millis(500);

/// One rank's attempt to meet the others. Rank 0 listens on the first of `ports` that is free.
struct Meeting {
    host: String,
    ports: Vec<u16>,
    /// From [`exchange_secret`].
    secret: Secret,
    own: Registration,
    deadline: Deadline,
}

pub fn join(config: &JoinConfig, environment: &Environment) -> Result<Joining> {
    let unset = |what: &str| JoinError(format!("joining by coordinator needs {what}"));
    let given = |mine: Option<u32>, others, what| match mine {
        Some(number) => Ok(number),
        None => environment.number(others)?.ok_or_else(|| unset(what)),
    };
    let rank = given(config.rank, RANKS, "this process's rank in TAUTLINE_RANK")?;
    let size = given(config.size, SIZES, "the number of ranks in TAUTLINE_SIZE")?;
    check_rank_and_size(rank, size)?;
    if size == 1 {
        return alone::join(config);
    }
    let master = environment.text("MASTER_ADDR");
    let (host, ports, master_port) = match (&config.coordinator, master) {
        (Some((_, 0)), _) => return Err(unset("a port other than 0")),
        (Some((host, port)), _) => (host.as_str(), vec![*port], None),
        (None, Some(host)) => {
            let port = environment.number(&["MASTER_PORT"])?.ok_or_else(|| unset("MASTER_PORT"))?;
            let all_here = environment.number(&["LOCAL_WORLD_SIZE"])? == Some(size);
            (if all_here { "localhost" } else { host }, ports_near(port), Some(port))
        }
        (None, None) => return Err(unset("rank 0's host and port in TAUTLINE_COORDINATOR")),
    };
    let secret = config.secret.clone().ok_or_else(|| {
        unset("a secret: give all ranks one TAUTLINE_SECRET, such as from `openssl rand -hex 32`")
    })?;
    let host = host.trim_matches(['[', ']']);
    let host =
        if host.eq_ignore_ascii_case("localhost") { localhost().to_string() } else { host.into() };
    let meeting_secret = exchange_secret(&secret, master_port, size, environment);
    let timeout = config.timeout;
    Ok(Joining {
        rank,
        size,
        incarnation: 0,
        secret,
        one_host: loopback(&host).is_some(),
        exchange: Box::new(move |mine| {
            let own = Registration { rank, size, incarnation: 0, address: mine.clone() };
            let deadline = Deadline::after(timeout);
            let meeting = Meeting { host, ports, secret: meeting_secret, own, deadline };
            let reply = if rank == 0 { meeting.serve() } else { meeting.register() }?;
            Ok((reply.to_table(size)?, None))
        }),
    })
}

/// The variables from which [`join`] takes the rank and the job. Returns `None` if the program set
/// different values in code.
pub fn variables_in_use(
    config: &JoinConfig,
    environment: &Environment,
) -> Option<Vec<&'static str>> {
    let [coordinator, rank] = ["TAUTLINE_COORDINATOR", "TAUTLINE_RANK"];
    let is_from_environment = config.coordinator
        == environment.text(coordinator).and_then(parse_host_and_port)
        && config.rank == environment.number(&[rank]).ok()?;
    let others = [coordinator, rank, "TAUTLINE_SIZE", "MASTER_ADDR", "MASTER_PORT"];
    is_from_environment.then(|| [RANKS, SIZES, &others].concat())
}

/// Mixes the job's identity into the secret, so that two jobs with one secret cannot join each
/// other.
///
/// The identity holds only values that are equal at every rank. That rules out the host (it has
/// many names), the port of `TAUTLINE_COORDINATOR` (it may be forwarded), and torchrun's restart
/// count (each host counts its own).
pub fn exchange_secret(
    secret: &Secret,
    master_port: Option<u16>,
    size: u32,
    environment: &Environment,
) -> Secret {
    let text = |name| environment.text(name).unwrap_or_default();
    let master_port = master_port.map(|port| port.to_string()).unwrap_or_default();
    // Slurm's ids count only if the job is exactly one step. Otherwise the job may span several
    // steps or Slurm jobs.
    let is_one_step = text("SLURM_STEP_NUM_TASKS").parse() == Ok(size);
    let [job, step] =
        ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| if is_one_step { text(name) } else { "" });
    let identity = [&master_port, text("TORCHELASTIC_RUN_ID"), job, step].join("\0");
    Secret::new(secret.prove("tautline job identity, version 2", identity.as_bytes()).as_bytes())
}

/// The loopback address that works on this host, IPv4 or IPv6. The test sends no packet.
fn localhost() -> IpAddr {
    let works =
        |&ip: &IpAddr| UdpSocket::bind((ip, 0)).and_then(|it| it.connect(it.local_addr()?)).is_ok();
    let both = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    both.into_iter().find(works).unwrap_or(both[0])
}

fn ports_near(master: u16) -> Vec<u16> {
    MASTER_PORT_OFFSETS
        .map(|step| master.checked_add(step).unwrap_or_else(|| master - step))
        .collect()
}

/// The host's address, if it is a literal loopback address. Names are not resolved: many hosts
/// resolve their own name to loopback, although other hosts reach them by that name.
fn loopback(host: &str) -> Option<IpAddr> {
    host.parse().ok().filter(|ip: &IpAddr| ip.to_canonical().is_loopback())
}

impl Meeting {
    fn describe(&self) -> String {
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        format!("{} port {}", self.host, ports.join(" or "))
    }

    /// Rank 0's part: listens, and gathers the other ranks.
    fn serve(&self) -> Result<ReplyBody> {
        let failed =
            |error| JoinError::os(&format!("listen as rank 0 at {}", self.describe()))(error);
        for &port in &self.ports {
            match self.listen(port) {
                Ok(server) => {
                    let doing = "gather the ranks, which takes a descriptor for each";
                    return self.gather(server).map_err(JoinError::os(doing));
                }
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    return Err(failed(error));
                }
                Err(_) => {}
            }
            // The port may belong to a second rank 0 of this job. Register with it, so that it
            // reports the conflict to every rank.
            let here = SocketAddr::new(loopback(&self.host).unwrap_or_else(localhost), port);
            if let Ok(reply) = self.try_address(here) {
                return Ok(reply);
            }
        }
        Err(failed(io::ErrorKind::AddrInUse.into()))
    }

    fn listen(&self, port: u16) -> io::Result<Server> {
        let bind = |ip: IpAddr| {
            let address = SocketAddr::new(ip, port);
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            if ip.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.bind(&address.into()).map(|()| socket)
        };
        // Bind to all addresses. Behind NAT, other ranks use an address that this host does not
        // have.
        let listener = match loopback(&self.host) {
            Some(ip) => bind(ip),
            None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                io::ErrorKind::AddrInUse => Err(error),
                _ => bind(Ipv4Addr::UNSPECIFIED.into()),
            }),
        };
        Server::new(listener?, self.secret.clone(), self.own.size)
    }

    /// Every other rank's part: connects to rank 0, and retries until the deadline.
    fn register(&self) -> Result<ReplyBody> {
        let mut backoff = Duration::from_millis(5);
        loop {
            let error = match self.try_each_address() {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };
            if is_refusal(&error) && self.ports.len() == 1 {
                let place = self.describe();
                let why = format!("the coordinator at {place} is of no use: {error}");
                return Err(JoinError(why));
            }
            std::thread::sleep(backoff.min(self.deadline.left()));
            if self.deadline.has_passed() {
                let why = format!("rank 0 was not found at {}: {error}", self.describe());
                return Err(JoinError::timed_out(&why));
            }
            backoff = MAX_BACKOFF.min(backoff * 2);
        }
    }

    /// Tries every address and port once, and returns the most informative error if all fail. The
    /// name is resolved each time, because a pod's name appears only once the pod runs.
    fn try_each_address(&self) -> io::Result<ReplyBody> {
        let addresses: Vec<_> = (self.host.as_str(), 0).to_socket_addrs()?.collect();
        let mut best_error = io::Error::from(io::ErrorKind::ConnectionRefused);
        for &port in &self.ports {
            for mut address in addresses.iter().copied() {
                address.set_port(port);
                match self.try_address(address) {
                    Ok(reply) => return Ok(reply),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                    Err(_) if is_refusal(&best_error) => {}
                    Err(error) => best_error = error,
                }
            }
        }
        Err(best_error)
    }

    fn try_address(&self, at: SocketAddr) -> io::Result<ReplyBody> {
        let deadline = Deadline::after(ATTEMPT_TIMEOUT).min(self.deadline);
        let socket = Socket::new(Domain::for_address(at), Type::STREAM, None)?;
        // Connecting to a closed local port can, by chance, connect the socket to itself.
        // `SO_REUSEADDR` lets rank 0 bind the port even then.
        socket.set_reuse_address(true)?;
        socket.connect_timeout(&at.into(), deadline.left().max(Duration::from_millis(1)))?;
        let stream = TimedSocket { socket: socket.into(), deadline };
        client::register(stream, &self.own, &self.secret, self.deadline)
    }

    /// Serves until all ranks have registered, a conflict shows or time runs out. Every rank gets
    /// the same reply.
    fn gather(&self, mut server: Server) -> io::Result<ReplyBody> {
        let reply = loop {
            let timeout = server.next_timeout().min(self.deadline.left());
            match self.build_table(&server) {
                Err(why) => break ReplyBody::conflict(&why),
                Ok(table) if table.iter().all(Option::is_some) => break ReplyBody::table(&table),
                Ok(table) if timeout.is_zero() => {
                    let ranks = 0..self.own.size;
                    break ReplyBody::missing(ranks.filter(|&rank| table[rank as usize].is_none()));
                }
                Ok(_) => server.serve(timeout)?,
            }
        };
        server.reply_to_all(&reply);
        let deadline = self.deadline.max(Deadline::after(ATTEMPT_TIMEOUT));
        while server.is_sending() && !deadline.has_passed() {
            server.serve(deadline.left())?;
        }
        Ok(reply)
    }

    /// The addresses of the ranks that have registered, or the conflict among them.
    fn build_table(&self, server: &Server) -> Result<AddressTable, String> {
        let ours = self.own.size;
        let mut table = vec![None; ours as usize];
        let others = server.waiting().map(|(_, registration, _)| registration);
        for &Registration { rank, size, ref address, .. } in others.chain([&self.own]) {
            if size != ours || rank >= size {
                return Err(format!(
                    "rank {rank} expects a job of {size}, but rank 0 one of {ours}"
                ));
            }
            if table[rank as usize].replace(address.clone()).is_some() {
                return Err(format!("two processes claim to be rank {rank}"));
            }
        }
        Ok(table)
    }
}
