//! Joining through PMI-1, the line protocol of Hydra and of `srun --mpi=pmi2`.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use socket2::Socket;
use tautline_driver::{Secret, log};

use crate::config::JoinConfig;
use crate::deadline::{Deadline, TimedSocket, send_now};
use crate::error::{JoinError, Result};
use crate::exchange::wire::random;
use crate::join::abort;
use crate::join::environment::Environment;
use crate::join::session::{Joining, Session, check_rank_and_size, parse_published};
use crate::sys::inherited::adopt_socket;

const MAX_LINE_BYTES: u64 = 4096;
const SECRET_KEY: &str = "tautline-secret";

struct Client {
    stream: BufReader<TimedSocket>,
    timeout: Duration,
    /// The name of the job's key-value space.
    kvs_name: String,
    /// Whether dropping the client finalises. After a failed join it must not, so that the launcher
    /// ends the job.
    joined: bool,
}

/// A line of `key=value` pairs.
struct Line(String);

impl Line {
    fn field(&self, key: &str) -> Option<&str> {
        self.0.split_whitespace().find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn succeeded(&self) -> bool {
        self.field("rc").is_none_or(|code| code == "0")
    }

    fn unexpected(&self) -> JoinError {
        JoinError(format!("the launcher's PMI server answered {:?}", self.0.trim_end()))
    }
}

pub fn join(config: &JoinConfig, environment: &Environment) -> Result<Joining> {
    let (mut client, rank, size) = connect(environment, config.timeout)?;
    check_rank_and_size(rank, size)?;
    client.call("init pmi_version=1 pmi_subversion=1", "response_to_init").map_err(|error| {
        JoinError(format!("{error}; only one program of each rank can join through PMI"))
    })?;
    let line = client.call("get_my_kvsname", "my_kvsname")?;
    client.kvs_name = line.field("kvsname").ok_or_else(|| line.unexpected())?.into();

    let mapping = client.look_up("PMI_process_mapping")?;
    let one_host = size == 1 || mapping.field("value").is_some_and(maps_to_one_host);
    if rank == 0 {
        client.put(SECRET_KEY, &random::<32>().map_err(JoinError::os("make a secret"))?)?;
    }
    client.barrier()?;
    Ok(Joining {
        rank,
        size,
        incarnation: 0,
        secret: Secret::new(client.get(SECRET_KEY)?),
        one_host,
        exchange: Box::new(move |mine| {
            let key = |rank| format!("tautline-address-{rank}");
            client.put(&key(rank), &mine.to_bytes())?;
            client.barrier()?;
            let table = (0..size).map(|rank| parse_published(rank, &client.get(&key(rank))?));
            let table = table.collect::<Result<_>>()?;
            // Aborting works for as long as the session lasts.
            let socket = Arc::downgrade(&client.stream.get_ref().socket);
            abort::register(move |status| {
                if let Some(socket) = socket.upgrade() {
                    send_now(&socket, format!("cmd=abort exitcode={status}\n").as_bytes())?;
                }
                Ok(())
            });
            client.joined = true;
            Ok((table, Some(Session::Connection(Box::new(client)))))
        }),
    })
}

/// Connects to the PMI server. Returns the client, the rank and the job's size.
fn connect(environment: &Environment, timeout: Duration) -> Result<(Client, u32, u32)> {
    let unset = |name| JoinError(format!("joining through PMI needs {name}"));
    let number = |name| environment.number::<u32>(&[name])?.ok_or_else(|| unset(name));
    if let Some(descriptor) = environment.number(&["PMI_FD"])? {
        let socket = adopt_socket(descriptor).map_err(|why| {
            JoinError(format!(
                "descriptor {descriptor}, which PMI_FD names, cannot be used: {why}; a wrapper \
                 must leave it open, and a process can join through it only once"
            ))
        })?;
        return Ok((Client::new(socket.into(), timeout), number("PMI_RANK")?, number("PMI_SIZE")?));
    }
    let (server, id) =
        (environment.text("PMI_PORT").ok_or_else(|| unset("PMI_FD"))?, number("PMI_ID")?);
    let socket =
        dial(server, timeout).map_err(JoinError::os(&format!("reach PMI_PORT {server}")))?;
    let mut client = Client::new(socket, timeout);
    client.call(&format!("initack pmiid={id}"), "initack")?;
    let mut read_setting = |key| {
        let line = client.receive("set")?;
        line.field(key).and_then(|text| text.parse().ok()).ok_or_else(|| line.unexpected())
    };
    let (size, rank, _) = (read_setting("size")?, read_setting("rank")?, read_setting("debug")?);
    Ok((client, rank, size))
}

fn dial(server: &str, timeout: Duration) -> io::Result<Socket> {
    let mut result = Err(io::ErrorKind::NotFound.into());
    for address in server.to_socket_addrs()? {
        result = result.or_else(|_| TcpStream::connect_timeout(&address, timeout));
    }
    result.map(Socket::from)
}

/// A mapping is `(vector,(first host,hosts,ranks on each),...)`.
pub fn maps_to_one_host(mapping: &str) -> bool {
    let blocks = mapping.strip_prefix("(vector,(").and_then(|rest| rest.strip_suffix("))"));
    blocks.is_some_and(|blocks| blocks.split("),(").all(|block| block.starts_with("0,1,")))
}

impl Client {
    fn new(socket: Socket, timeout: Duration) -> Self {
        let socket = TimedSocket { socket: socket.into(), deadline: Deadline::after(timeout) };
        Self { stream: BufReader::new(socket), timeout, kvs_name: String::new(), joined: false }
    }

    fn put(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let request =
            format!("put kvsname={} key={key} value={}", self.kvs_name, hex::encode(value));
        self.call(&request, "put_result").map(drop)
    }

    fn barrier(&mut self) -> Result<()> {
        self.call("barrier_in", "barrier_out").map(drop)
    }

    fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        let line = self.look_up(key)?;
        let value = line.field("value").filter(|_| line.succeeded());
        value.and_then(|value| hex::decode(value).ok()).ok_or_else(|| line.unexpected())
    }

    fn look_up(&mut self, key: &str) -> Result<Line> {
        self.ask(&format!("get kvsname={} key={key}", self.kvs_name), "get_result")
    }

    /// Like [`Client::ask`], but a reply that reports a failure is an error.
    fn call(&mut self, request: &str, reply: &str) -> Result<Line> {
        let line = self.ask(request, reply)?;
        if line.succeeded() { Ok(line) } else { Err(line.unexpected()) }
    }

    /// Sends a request, and reads its reply.
    fn ask(&mut self, request: &str, reply: &str) -> Result<Line> {
        let stream = self.stream.get_mut();
        stream.deadline = Deadline::after(self.timeout);
        // Write the request in one call, because Slurm takes each read for one request.
        let sent = stream.write_all(format!("cmd={request}\n").as_bytes());
        sent.map_err(JoinError::os("write to the launcher's PMI server"))?;
        self.receive(reply)
    }

    fn receive(&mut self, reply: &str) -> Result<Line> {
        let mut line = Line(String::new());
        match (&mut self.stream).take(MAX_LINE_BYTES).read_line(&mut line.0) {
            Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                Err(JoinError::timed_out(&match reply {
                    "barrier_out" => "not every rank has reached the PMI barrier".into(),
                    _ => format!("the launcher's PMI server sent no {reply}"),
                }))
            }
            Err(error) => Err(JoinError::os("read from the launcher's PMI server")(error)),
            Ok(0) => Err(JoinError("the launcher's PMI server hung up".into())),
            Ok(_) if line.0.ends_with('\n') && line.field("cmd") == Some(reply) => Ok(line),
            Ok(_) => Err(line.unexpected()),
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        if self.joined
            && let Err(error) = self.call("finalize", "finalize_ack")
        {
            log!(warn, %error, "the launcher may take this rank's exit for a crash");
        }
    }
}
