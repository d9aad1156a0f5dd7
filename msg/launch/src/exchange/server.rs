//! The server of the address exchange. It authenticates clients and holds them until its owner
//! replies. It never blocks on a client.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use socket2::Socket;
use tautline_driver::{Secret, log, peer_pid};

use super::wire::{Greeting, Nonce, Registration, ReplyBody, ReplyHeader, Request, random};
use crate::deadline::{Deadline, receive_now, send_now, wait_for_keys};

/// Connections are numbered in order of arrival, from 1.
pub type ClientId = u64;
const LISTENER: ClientId = 0;

/// Unauthenticated connections may outnumber the ranks by this many. Then the oldest is dropped.
const SPARE_CONNECTIONS: usize = 64;

pub struct Server {
    listener: Socket,
    epoll: OwnedFd,
    secret: Secret,
    max_unauthenticated: usize,
    last_id: ClientId,
    unauthenticated: BTreeMap<ClientId, Unauthenticated>,
    /// The authenticated clients that wait for a reply, oldest first.
    waiting: BTreeMap<ClientId, Waiting>,
    replying: BTreeMap<ClientId, Replying>,
}

struct Unauthenticated {
    socket: Socket,
    nonce: Nonce,
    request: Request,
    received: usize,
}

struct Waiting {
    socket: Socket,
    request: Request,
    registration: Registration,
    /// Known if the listener is a Unix socket.
    pid: Option<Pid>,
    deadline: Deadline,
}

struct Replying {
    socket: Socket,
    header: ReplyHeader,
    body: ReplyBody,
    sent: usize,
}

impl Server {
    /// Listens on a bound socket for a job of `size`.
    pub fn new(listener: Socket, secret: Secret, size: u32) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        listener.listen(i32::MAX)?;
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(&epoll, &listener, EventData::new_u64(LISTENER), EventFlags::IN)?;
        Ok(Self {
            listener,
            epoll,
            secret,
            max_unauthenticated: size as usize + SPARE_CONNECTIONS,
            last_id: LISTENER,
            unauthenticated: BTreeMap::new(),
            waiting: BTreeMap::new(),
            replying: BTreeMap::new(),
        })
    }

    /// Waits up to `timeout` for something to do, and does it.
    pub fn serve(&mut self, timeout: Duration) -> io::Result<()> {
        for id in wait_for_keys(&self.epoll, timeout)? {
            if id == LISTENER {
                self.accept()?;
            } else if let Some(client) = self.unauthenticated.remove(&id) {
                self.read_request(id, client);
            } else if let Some(client) = self.replying.remove(&id) {
                self.send_reply(id, client);
            } else if let Some(client) = self.waiting.remove(&id) {
                // A waiting client sends nothing more, so a readable socket means that it hung up.
                self.close(client.socket);
            }
        }
        Ok(())
    }

    /// Readable whenever [`Server::serve`] has something to do.
    pub fn descriptor(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }

    /// The clients that wait for a reply, oldest first, each with its process if that is known.
    pub fn waiting(&self) -> impl Iterator<Item = (ClientId, &Registration, Option<Pid>)> {
        self.waiting.iter().map(|(&id, client)| (id, &client.registration, client.pid))
    }

    /// How long until the first waiting client times out.
    pub fn next_timeout(&self) -> Duration {
        self.waiting
            .values()
            .map(|client| client.deadline)
            .min()
            .map_or(Duration::MAX, Deadline::left)
    }

    pub fn reply(&mut self, id: ClientId, body: &ReplyBody) {
        if let Some(Waiting { socket, request, .. }) = self.waiting.remove(&id) {
            let header = ReplyHeader::new(body, &request, &self.secret);
            self.send_reply(id, Replying { socket, header, body: body.clone(), sent: 0 });
        }
    }

    pub fn reply_to_all(&mut self, body: &ReplyBody) {
        while let Some(&id) = self.waiting.keys().next() {
            self.reply(id, body);
        }
    }

    /// Whether some reply has not yet been sent in full.
    pub fn is_sending(&self) -> bool {
        !self.replying.is_empty()
    }

    fn accept(&mut self) -> io::Result<()> {
        let socket = match self.listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                // Free a descriptor, so that the next attempt succeeds.
                return if self.drop_oldest_unauthenticated() { Ok(()) } else { Err(error) };
            }
            // Any other error concerns only one connection.
            Err(_) => return Ok(()),
        };
        if self.unauthenticated.len() >= self.max_unauthenticated {
            self.drop_oldest_unauthenticated();
        }
        let nonce = random()?;
        if send_now(&socket, bytes_of(&Greeting::new(nonce))).is_ok() {
            self.last_id += 1;
            epoll::add(&self.epoll, &socket, EventData::new_u64(self.last_id), EventFlags::IN)?;
            let client = Unauthenticated { socket, nonce, request: Request::zeroed(), received: 0 };
            self.unauthenticated.insert(self.last_id, client);
        }
        Ok(())
    }

    /// Returns whether there was a connection to drop. A real rank that is dropped connects again.
    fn drop_oldest_unauthenticated(&mut self) -> bool {
        self.unauthenticated.pop_first().map(|(_, client)| self.close(client.socket)).is_some()
    }

    fn read_request(&mut self, id: ClientId, mut client: Unauthenticated) {
        match receive_now(&client.socket, &mut bytes_of_mut(&mut client.request)[client.received..])
        {
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => return self.close(client.socket),
            Ok(read) => client.received += read,
        }
        if client.received < size_of::<Request>() {
            self.unauthenticated.insert(id, client);
            return;
        }
        let Unauthenticated { socket, nonce, request, .. } = client;
        if let Some((registration, timeout)) = request.verify(&nonce, &self.secret) {
            let (pid, deadline) = (peer_pid(&socket), Deadline::after(timeout));
            self.waiting.insert(id, Waiting { socket, request, registration, pid, deadline });
        } else {
            log!(debug, "turned away a connection that did not prove the job's secret");
            // This reply only improves the client's error message, so a failure is ignored.
            let _ = send_now(&socket, bytes_of(&ReplyHeader::wrong_secret()));
            self.close(socket);
        }
    }

    fn send_reply(&mut self, id: ClientId, mut client: Replying) {
        let watch =
            |socket| epoll::modify(&self.epoll, socket, EventData::new_u64(id), EventFlags::OUT);
        while client.sent < size_of::<ReplyHeader>() + client.body.bytes.len() {
            let rest = match client.sent.checked_sub(size_of::<ReplyHeader>()) {
                Some(sent) => &client.body.bytes[sent..],
                None => &bytes_of(&client.header)[client.sent..],
            };
            match send_now(&client.socket, rest) {
                Ok(sent) => client.sent += sent,
                Err(Errno::AGAIN) if watch(&client.socket).is_ok() => {
                    self.replying.insert(id, client);
                    return;
                }
                Err(_) => break,
            }
        }
        self.close(client.socket);
    }

    fn close(&self, socket: Socket) {
        // Closing is not enough: a child between fork and exec has a copy of the descriptor, which
        // would keep the socket in the epoll set.
        let _ = epoll::delete(&self.epoll, &socket);
    }
}
