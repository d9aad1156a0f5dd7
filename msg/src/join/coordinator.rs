//! Joining with no launcher: rank 0 listens at an address that all ranks know.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tautline_driver::Secret;

use super::deadline::Deadline;
use super::lobby::Lobby;
use super::visit::{is_refusal, visit};
use super::wire::{Answer, Claim};
use super::{Environment, JoinError, Joining, Table, check_place};
use crate::settings::Settings;
use crate::settings::values::host_and_port;

const RANKS: &[&str] = &["RANK", "JOB_COMPLETION_INDEX", "SLURM_PROCID"];
const SIZES: &[&str] = &["WORLD_SIZE", "SLURM_STEP_NUM_TASKS"];

/// `MASTER_PORT` belongs to PyTorch, and those just after it often to the next job.
const PAST_MASTER_PORT: RangeInclusive<u16> = 101..=104;
/// How long one address may take to connect and greet, before the next gets its turn.
const ATTEMPT: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Rank 0 listens on the first of `ports` that is free.
struct Meeting {
    host: String,
    ports: Vec<u16>,
    /// From [`joining_secret`].
    secret: Secret,
}

pub(super) fn join(settings: &Settings, environment: &Environment) -> Result<Joining, JoinError> {
    let unset = |what: &str| JoinError::Environment(format!("joining by coordinator needs {what}"));
    let given = |mine: Option<u32>, others, what| match mine {
        Some(number) => Ok(number),
        None => environment.number(others)?.ok_or_else(|| unset(what)),
    };
    let rank = given(settings.rank, RANKS, "this process's rank in TAUTLINE_RANK")?;
    let size = given(settings.size, SIZES, "the number of ranks in TAUTLINE_SIZE")?;
    check_place(rank, size)?;
    if size == 1 {
        return super::alone(settings);
    }
    let master = environment.text("MASTER_ADDR");
    let (host, ports, master_port) = match (&settings.coordinator, master) {
        (Some((_, 0)), _) => return Err(unset("a port other than 0")),
        (Some((host, port)), _) => (host.as_str(), vec![*port], None),
        (None, Some(host)) => {
            let port = environment.number(&["MASTER_PORT"])?.ok_or_else(|| unset("MASTER_PORT"))?;
            let all_here = environment.number(&["LOCAL_WORLD_SIZE"])? == Some(size);
            (if all_here { "localhost" } else { host }, ports_near(port), Some(port))
        }
        (None, None) => return Err(unset("rank 0's host and port in TAUTLINE_COORDINATOR")),
    };
    let secret = settings.secret.clone().ok_or_else(|| {
        unset("a secret: give all ranks one TAUTLINE_SECRET, such as from `openssl rand -hex 32`")
    })?;
    let host = host.trim_matches(['[', ']']);
    let host =
        if host.eq_ignore_ascii_case("localhost") { localhost().to_string() } else { host.into() };
    let meeting =
        Meeting { host, ports, secret: joining_secret(&secret, master_port, size, environment) };
    let timeout = settings.join_timeout;
    Ok(Joining {
        rank,
        size,
        incarnation: 0,
        secret,
        one_host: meeting.loopback().is_some(),
        launcher: "coordinator",
        exchange: Box::new(move |mine| {
            let claim = Claim { rank, size, incarnation: 0, address: mine.clone() };
            let deadline = Deadline::after(timeout);
            let answer = match rank {
                0 => meeting.host(&claim, deadline),
                _ => meeting.attend(&claim, deadline),
            };
            Ok((answer?.outcome(size)?, None))
        }),
    })
}

/// The variables that [`join`] takes a place from, unless the settings give another in code.
pub(super) fn variables_in_use(
    settings: &Settings,
    environment: &Environment,
) -> Option<Vec<&'static str>> {
    let [coordinator, rank] = ["TAUTLINE_COORDINATOR", "TAUTLINE_RANK"];
    let is_from_environment = settings.coordinator
        == environment.text(coordinator).and_then(host_and_port)
        && settings.rank == environment.number(&[rank]).ok()?;
    let others = [coordinator, rank, "TAUTLINE_SIZE", "MASTER_ADDR", "MASTER_PORT"];
    is_from_environment.then(|| [RANKS, SIZES, &others].concat())
}

/// Binds the job's identity into the secret, so that jobs which share one cannot join each other.
///
/// The identity has only what is the same at every rank. A host has many names, the port of
/// `TAUTLINE_COORDINATOR` may be forwarded, and torchrun counts restarts on each host apart.
pub(super) fn joining_secret(
    secret: &Secret,
    master_port: Option<u16>,
    size: u32,
    environment: &Environment,
) -> Secret {
    let text = |name| environment.text(name).unwrap_or_default();
    let master_port = master_port.map(|port| port.to_string()).unwrap_or_default();
    // A job of another size may be made of several steps, or of several Slurm jobs.
    let is_one_step = text("SLURM_STEP_NUM_TASKS").parse() == Ok(size);
    let [job, step] =
        ["SLURM_JOB_ID", "SLURM_STEP_ID"].map(|name| if is_one_step { text(name) } else { "" });
    let identity = [&master_port, text("TORCHELASTIC_RUN_ID"), job, step].join("\0");
    Secret::new(secret.prove("tautline job identity, version 2", identity.as_bytes()).as_bytes())
}

/// The loopback address that this host has. Nothing is sent to find that out.
fn localhost() -> IpAddr {
    let works =
        |&ip: &IpAddr| UdpSocket::bind((ip, 0)).and_then(|it| it.connect(it.local_addr()?)).is_ok();
    let both = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    both.into_iter().find(works).unwrap_or(both[0])
}

fn ports_near(master: u16) -> Vec<u16> {
    PAST_MASTER_PORT.map(|step| master.checked_add(step).unwrap_or_else(|| master - step)).collect()
}

impl Meeting {
    /// Names do not count: many a host resolves its own to loopback, while others reach it by that.
    fn loopback(&self) -> Option<IpAddr> {
        self.host.parse().ok().filter(|ip: &IpAddr| ip.to_canonical().is_loopback())
    }

    fn place(&self) -> String {
        let ports: Vec<_> = self.ports.iter().map(u16::to_string).collect();
        format!("{} port {}", self.host, ports.join(" or "))
    }

    fn host(&self, claim: &Claim, deadline: Deadline) -> Result<Answer, JoinError> {
        let failed = |error| JoinError::os(&format!("listen as rank 0 at {}", self.place()))(error);
        for &port in &self.ports {
            match self.open(port, claim.size) {
                Ok(lobby) => {
                    let doing = "gather the ranks, which takes a descriptor for each";
                    return gather(lobby, claim, deadline).map_err(JoinError::os(doing));
                }
                Err(error) if error.kind() != io::ErrorKind::AddrInUse => {
                    return Err(failed(error));
                }
                Err(_) => {}
            }
            // If another rank 0 with this job's identity has the port, it tells everyone so.
            let here = SocketAddr::new(self.loopback().unwrap_or_else(localhost), port);
            if let Ok(answer) = self.try_one(here, claim, deadline) {
                return Ok(answer);
            }
        }
        Err(failed(io::ErrorKind::AddrInUse.into()))
    }

    fn open(&self, port: u16, size: u32) -> io::Result<Lobby> {
        let bind = |ip: IpAddr| {
            let address = SocketAddr::new(ip, port);
            let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
            socket.set_reuse_address(true)?;
            if ip.is_ipv6() {
                socket.set_only_v6(false)?;
            }
            socket.bind(&address.into()).map(|()| socket)
        };
        // The others may know this host by an address that it does not have, as behind NAT.
        let listener = match self.loopback() {
            Some(ip) => bind(ip),
            None => bind(Ipv6Addr::UNSPECIFIED.into()).or_else(|error| match error.kind() {
                io::ErrorKind::AddrInUse => Err(error),
                _ => bind(Ipv4Addr::UNSPECIFIED.into()),
            }),
        };
        Lobby::new(listener?, self.secret.clone(), size)
    }

    fn attend(&self, claim: &Claim, deadline: Deadline) -> Result<Answer, JoinError> {
        let mut pause = Duration::from_millis(5);
        loop {
            let error = match self.try_each(claim, deadline) {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            if is_refusal(&error) && self.ports.len() == 1 {
                let place = self.place();
                let why = format!("the coordinator at {place} is of no use: {error}");
                return Err(JoinError::Conflict(why));
            }
            std::thread::sleep(pause.min(deadline.left()));
            if deadline.has_passed() {
                let why = format!("rank 0 was not found at {}: {error}", self.place());
                return Err(JoinError::TimedOut(why));
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Resolves the name afresh, since a pod's appears only once it runs. Of several errors, it
    /// gives the one that says most.
    fn try_each(&self, claim: &Claim, deadline: Deadline) -> io::Result<Answer> {
        let addresses: Vec<_> = (self.host.as_str(), 0).to_socket_addrs()?.collect();
        let mut telling = io::Error::from(io::ErrorKind::ConnectionRefused);
        for &port in &self.ports {
            for mut address in addresses.iter().copied() {
                address.set_port(port);
                match self.try_one(address, claim, deadline) {
                    Ok(answer) => return Ok(answer),
                    Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => {}
                    Err(_) if is_refusal(&telling) => {}
                    Err(error) => telling = error,
                }
            }
        }
        Err(telling)
    }

    fn try_one(&self, at: SocketAddr, claim: &Claim, deadline: Deadline) -> io::Result<Answer> {
        let greeted_by = Deadline::after(ATTEMPT).min(deadline);
        let socket = Socket::new(Domain::for_address(at), Type::STREAM, None)?;
        // Trying a local port at which nobody listens can, by chance, connect a socket to itself.
        // Such a one must not keep rank 0 from binding.
        socket.set_reuse_address(true)?;
        socket.connect_timeout(&at.into(), greeted_by.left().max(Duration::from_millis(1)))?;
        visit(socket, claim, &self.secret, greeted_by, deadline)
    }
}

/// Waits until the job is complete or cannot be, and gives every rank the same answer.
fn gather(mut lobby: Lobby, own: &Claim, deadline: Deadline) -> io::Result<Answer> {
    let answer = loop {
        let table = match seat(own, lobby.waiting().map(|(_, claim)| claim)) {
            Ok(table) => table,
            Err(why) => break Answer::conflict(&why),
        };
        let patience = lobby.patience().min(deadline.left());
        if table.iter().all(Option::is_some) {
            break Answer::table(&table);
        } else if patience.is_zero() {
            break Answer::missing((0..own.size).filter(|&rank| table[rank as usize].is_none()));
        }
        lobby.serve(patience)?;
    };
    lobby.answer_all(&answer);
    let deadline = deadline.max(Deadline::after(ATTEMPT));
    while lobby.is_sending() && !deadline.has_passed() {
        lobby.serve(deadline.left())?;
    }
    Ok(answer)
}

fn seat<'a>(own: &'a Claim, others: impl Iterator<Item = &'a Claim>) -> Result<Table, String> {
    let mut table = vec![None; own.size as usize];
    for Claim { rank, size, address, .. } in others.chain([own]) {
        let seat =
            table.get_mut(*rank as usize).filter(|_| *size == own.size).ok_or_else(|| {
                format!("rank {rank} expects a job of {size}, but rank 0 one of {}", own.size)
            })?;
        if seat.replace(address.clone()).is_some() {
            return Err(format!("two processes claim to be rank {rank}"));
        }
    }
    Ok(table)
}
