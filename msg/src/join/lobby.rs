//! Where ranks wait for their answer. It never blocks on one of them, and keeps strangers out.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Zeroable, bytes_of, bytes_of_mut};
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use rustix::process::Pid;
use socket2::Socket;
use tautline_driver::Secret;
use tautline_driver::internal::process::peer_of;

use super::deadline::{Deadline, receive_now, send_now};
use super::wire::{Answer, Claim, Greeting, Nonce, Reply, Request};

/// Connections are numbered in order of arrival, from 1.
pub type GuestId = u64;
const LISTENER: GuestId = 0;

/// How many more connections than ranks may be unproven before the oldest is dropped.
const SPARE_CONNECTIONS: usize = 64;

pub struct Lobby {
    listener: Socket,
    epoll: OwnedFd,
    secret: Secret,
    max_unproven: usize,
    last_id: GuestId,
    unproven: BTreeMap<GuestId, Unproven>,
    waiting: BTreeMap<GuestId, Waiting>,
    leaving: BTreeMap<GuestId, Leaving>,
}

struct Unproven {
    socket: Socket,
    nonce: Nonce,
    request: Request,
    received: usize,
}

struct Waiting {
    socket: Socket,
    request: Request,
    claim: Claim,
    pid: Option<Pid>,
    deadline: Deadline,
}

struct Leaving {
    socket: Socket,
    reply: Reply,
    body: Arc<[u8]>,
    sent: usize,
}

impl Lobby {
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
            max_unproven: size as usize + SPARE_CONNECTIONS,
            last_id: LISTENER,
            unproven: BTreeMap::new(),
            waiting: BTreeMap::new(),
            leaving: BTreeMap::new(),
        })
    }

    /// Waits up to `timeout` for something to do, and does it.
    pub fn serve(&mut self, timeout: Duration) -> io::Result<()> {
        let mut ready = Vec::with_capacity(256);
        let timeout = timeout.min(Duration::from_secs(3600)).try_into().ok();
        match epoll::wait(&self.epoll, spare_capacity(&mut ready), timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        for id in ready.iter().map(|event| event.data.u64()) {
            if id == LISTENER {
                self.admit()?;
            } else if let Some(guest) = self.unproven.remove(&id) {
                self.listen_to(id, guest);
            } else if let Some(guest) = self.leaving.remove(&id) {
                self.see_off(id, guest);
            } else if let Some(guest) = self.waiting.remove(&id) {
                // A rank has nothing more to say, so it has hung up.
                self.close(guest.socket);
            }
        }
        Ok(())
    }

    /// The ranks that have proved the secret and wait for an answer, oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = (GuestId, &Claim)> {
        self.waiting.iter().map(|(&id, guest)| (id, &guest.claim))
    }

    /// The process of a rank that waits, if the listener is a Unix socket.
    pub fn pid(&self, id: GuestId) -> Option<Pid> {
        self.waiting.get(&id)?.pid
    }

    /// How long until the first rank that waits gives up.
    pub fn patience(&self) -> Duration {
        self.waiting
            .values()
            .map(|guest| guest.deadline)
            .min()
            .map_or(Duration::MAX, Deadline::left)
    }

    pub fn answer(&mut self, id: GuestId, answer: &Answer) {
        if let Some(Waiting { socket, request, .. }) = self.waiting.remove(&id) {
            let reply = Reply::new(answer, &request, &self.secret);
            self.see_off(id, Leaving { socket, reply, body: answer.body.clone(), sent: 0 });
        }
    }

    pub fn answer_all(&mut self, answer: &Answer) {
        while let Some(&id) = self.waiting.keys().next() {
            self.answer(id, answer);
        }
    }

    /// Whether some answer has not yet been sent in full.
    pub fn is_sending(&self) -> bool {
        !self.leaving.is_empty()
    }

    fn admit(&mut self) -> io::Result<()> {
        let socket = match self.listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) => {
                let full =
                    matches!(Errno::from_io_error(&error), Some(Errno::MFILE | Errno::NFILE));
                // Any other error concerns that one connection.
                return if !full || self.drop_oldest_unproven() { Ok(()) } else { Err(error) };
            }
        };
        if self.unproven.len() >= self.max_unproven {
            self.drop_oldest_unproven();
        }
        let nonce = super::random()?;
        if send_now(&socket, bytes_of(&Greeting::new(nonce))).is_ok() {
            self.last_id += 1;
            epoll::add(&self.epoll, &socket, EventData::new_u64(self.last_id), EventFlags::IN)?;
            let guest = Unproven { socket, nonce, request: Request::zeroed(), received: 0 };
            self.unproven.insert(self.last_id, guest);
        }
        Ok(())
    }

    /// If that was a rank, it tries again.
    fn drop_oldest_unproven(&mut self) -> bool {
        self.unproven.pop_first().map(|(_, guest)| self.close(guest.socket)).is_some()
    }

    fn listen_to(&mut self, id: GuestId, mut guest: Unproven) {
        match receive_now(&guest.socket, &mut bytes_of_mut(&mut guest.request)[guest.received..]) {
            Err(Errno::AGAIN) => {}
            Ok(0) | Err(_) => return self.close(guest.socket),
            Ok(read) => guest.received += read,
        }
        if guest.received < size_of::<Request>() {
            self.unproven.insert(id, guest);
            return;
        }
        let Unproven { socket, nonce, request, .. } = guest;
        if let Some((claim, patience)) = request.open(&nonce, &self.secret) {
            let (pid, deadline) = (peer_of(&socket), Deadline::after(patience));
            self.waiting.insert(id, Waiting { socket, request, claim, pid, deadline });
        } else {
            crate::log!(debug, "turned away a connection that did not prove the job's secret");
            // A courtesy, which may fail.
            let _ = send_now(&socket, bytes_of(&Reply::wrong_secret()));
            self.close(socket);
        }
    }

    fn see_off(&mut self, id: GuestId, mut guest: Leaving) {
        let watch =
            |socket| epoll::modify(&self.epoll, socket, EventData::new_u64(id), EventFlags::OUT);
        while guest.sent < size_of::<Reply>() + guest.body.len() {
            let rest = match guest.sent.checked_sub(size_of::<Reply>()) {
                Some(sent) => &guest.body[sent..],
                None => &bytes_of(&guest.reply)[guest.sent..],
            };
            match send_now(&guest.socket, rest) {
                Ok(sent) => guest.sent += sent,
                Err(Errno::AGAIN) if watch(&guest.socket).is_ok() => {
                    self.leaving.insert(id, guest);
                    return;
                }
                Err(_) => break,
            }
        }
        self.close(guest.socket);
    }

    fn close(&self, socket: Socket) {
        // A copy in a child that is being started would keep the socket in the set.
        let _ = epoll::delete(&self.epoll, &socket);
    }
}

/// Readable whenever [`Lobby::serve`] has something to do.
impl AsFd for Lobby {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.as_fd()
    }
}
