//! Making links over a bootstrap socket, which then stays as the link's lifeline.
//!
//! This file is the event loop. `docs/handshake.md` describes the protocol.

mod attempt;
mod bargain;
mod channel;
mod dial;
mod handshake;
mod incoming;
mod lifelines;
mod listeners;
mod local;
mod paths;
mod switchboard;
mod timers;
mod wire;

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

#[cfg(any(test, fuzzing))]
pub(crate) use self::handshake::fuzzing;
use self::handshake::{Card, Credentials};
use self::incoming::{Incoming, Request};
use self::listeners::{Listeners, Scope};
use self::local::{Local, Nonces};
use self::switchboard::Switchboard;
use self::timers::{LONGEST, Timer};
use self::wire::{Message, Refusal};
use crate::link::host::{Farewell, Host, LinkTable, Sleep, Waker};
use crate::memory::KeyId;
use crate::os::interfaces;
use crate::os::poller::{FULL_BATCH, Poller, Readiness};
use crate::queue::completion_queue::Entry;
use crate::types::{Address, Config, Error, Finding, Peer, Reach, Result, Secret, Transport};

// Owners in the poller. The back ends count up from 0.
const TIMER: u32 = u32::MAX;
const WAKER: u32 = TIMER - 1;
const LISTENERS: u32 = TIMER - 2;
const INCOMING: u32 = TIMER - 3;
const DIALS: u32 = TIMER - 4;
const LIFELINES: u32 = TIMER - 5;

/// Well below the limit on silent connections, so that a burst does not push itself out.
const ACCEPTS_PER_POLL: usize = 32;
/// How many polls a handshake's next step is awaited eagerly: about one round trip's worth.
const EAGER_POLLS: u32 = 256;
/// Epoll's timeout counts milliseconds, so the timer ends a sleep that is shorter than this.
const FINE_SLEEP: Duration = Duration::from_millis(3);

struct Bootstrap {
    poller: Poller,
    listeners: Listeners,
    incoming: Incoming,
    switchboard: Switchboard,
    timer: Timer,
    alarm: Option<Instant>,
    wakeups: Arc<OwnedFd>,
    eager_polls: u32,
    /// Whether connections are being shed, and the caller has been told.
    is_shedding: bool,
}

pub(crate) fn open(
    config: &Config,
    secret: &Secret,
    poller: Poller,
    backends: &[crate::transport::AnyBackend],
) -> Result<Box<dyn Host>> {
    if config.connect_timeout.is_zero() || config.handshake_timeout.is_zero() {
        return Err(Error::invalid("the connect and handshake timeouts must be longer than zero"));
    }
    let transports = backends.iter().fold(0, |set, backend| set | wire::bit(backend.transport()));
    // An interface that is down now may be up by the time that a neighbour needs it.
    let loopback = listeners::loopback().unwrap_or(Ipv4Addr::LOCALHOST.into());
    let (ips, scope) = exposure(config, transports, loopback)?;
    let (host, mut nonces) = (local::host(), Nonces::new()?);
    let id = nonces.draw();
    let pidfd = local::pidfd_of(rustix::process::getpid()).ok();
    let (listeners, port) = Listeners::open(&id, &scope, config.port, poller.watcher(LISTENERS))?;
    let wakeups = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|why| Error::os("create an eventfd", why))?;
    poller.watcher(WAKER).add(&wakeups, 0, Readiness::IN)?;
    let card = Card { transports, greeting: config.greeting };
    let local = Local {
        address: Address { id, incarnation: config.incarnation, host, port, ips: ips.into() },
        credentials: Credentials { secret: secret.clone(), id, card },
        nonces,
        pidfd,
        loopback,
        connect_timeout: config.connect_timeout.min(LONGEST),
        handshake_timeout: config.handshake_timeout.min(LONGEST),
        host_timeout: config.host_timeout,
    };
    Ok(Box::new(Bootstrap {
        listeners,
        incoming: Incoming::new(poller.watcher(INCOMING)),
        switchboard: Switchboard::new(local, poller.watcher(DIALS), poller.watcher(LIFELINES)),
        timer: Timer::new(&poller.watcher(TIMER))?,
        alarm: None,
        wakeups: Arc::new(wakeups),
        eager_polls: 0,
        is_shedding: false,
        poller,
    }))
}

/// At which address neighbours would reach an endpoint over TCP.
pub(crate) fn survey_loopback() -> Finding {
    let (tcp, subject) = (Transport::Tcp, "loopback");
    match listeners::loopback() {
        Ok(ip) => Finding::works(tcp, subject, ip.to_string()),
        Err(why) => Finding::fails(tcp, subject, why.to_string(), "bring the interface `lo` up"),
    }
}

/// At which addresses other hosts would reach an endpoint.
pub(crate) fn survey_interfaces(config: &Config) -> Finding {
    let (tcp, subject) = (Transport::Tcp, "interfaces");
    let advice = format!("bring one up, or correct {}", interfaces::OVERRIDE);
    match interfaces::published(&config.interfaces) {
        Ok(ips) if ips.is_empty() => Finding::fails(tcp, subject, "none leads out", advice),
        Ok(ips) => Finding::works(
            tcp,
            subject,
            Vec::from_iter(ips.iter().map(IpAddr::to_string)).join(" "),
        ),
        Err(error) => Finding::fails(tcp, subject, error.to_string(), advice),
    }
}

/// The addresses to publish, and where to listen for TCP.
fn exposure(config: &Config, transports: u8, loopback: IpAddr) -> Result<(Vec<IpAddr>, Scope)> {
    let has_tcp = transports & wire::bit(Transport::Tcp) != 0;
    let mut served = if has_tcp { vec![loopback] } else { Vec::new() };
    if config.reach == Reach::Host || transports == wire::bit(Transport::Shm) {
        return Ok((Vec::new(), Scope::Only(served)));
    }
    let ips = interfaces::published(&config.interfaces)?;
    if config.interfaces.is_empty() {
        return Ok((ips, Scope::Everywhere));
    }
    served.retain(|ip| !ips.contains(ip));
    served.extend(&ips);
    Ok((ips, Scope::Only(served)))
}

impl Bootstrap {
    fn next_due(&self) -> Option<Instant> {
        let handshakes =
            [&self.incoming.deadlines, &self.switchboard.deadlines].map(|all| all.next());
        handshakes.into_iter().chain([self.alarm, self.listeners.resting_until()]).flatten().min()
    }

    /// Waits once and serves what is ready. Returns how many descriptors were.
    fn turn(&mut self, sleep: Sleep, table: &mut LinkTable) -> usize {
        let mut due = self.next_due();
        let timeout = match sleep {
            Sleep::No => Some(Duration::ZERO),
            Sleep::Indefinitely => None,
            Sleep::Until(deadline) => match deadline.saturating_duration_since(Instant::now()) {
                left if left < FINE_SLEEP => {
                    due = due.into_iter().chain([deadline]).min();
                    None
                }
                // The kernel rounds up and adds up to half a percent, so stop short and go on.
                left => Some((left - left / 128 - FINE_SLEEP / 2).min(Duration::from_secs(86_400))),
            },
        };
        self.timer.set(due);
        self.poller.wait(timeout);
        let (mut count, mut has_rung) = (0, false);
        while let Some((owner, key, readiness)) = self.poller.next() {
            count += 1;
            match owner {
                TIMER => has_rung = true,
                WAKER => {
                    if rustix::io::read(&self.wakeups, &mut [0; 8]).is_ok() {
                        table.cq.push_back(Entry::Woken);
                    }
                }
                LISTENERS => self.accept(key, table),
                INCOMING => self.serve(key as usize, table),
                DIALS => {
                    self.eager_polls = EAGER_POLLS;
                    self.switchboard.advance(key as usize, table);
                }
                LIFELINES => self.switchboard.listen(key as usize, table),
                _ => table.backends[owner as usize].ready(key, readiness, &mut table.cq),
            }
        }
        if has_rung {
            self.ring(table);
        }
        count
    }

    fn ring(&mut self, table: &mut LinkTable) {
        let now = Instant::now();
        for key in self.incoming.deadlines.due(now) {
            // It may be this endpoint that was slow.
            self.serve(key, table);
            if self.incoming.deadlines.is_due(key, now) {
                self.incoming.turn_away(key, Some(Refusal::TimedOut));
            }
        }
        for key in self.switchboard.deadlines.due(now) {
            self.switchboard.advance(key, table);
        }
        if self.listeners.resting_until().is_some_and(|until| until <= now) {
            self.listeners.rest_until(None);
        }
        if self.alarm.take_if(|at| *at <= now).is_some() {
            table.cq.push_back(Entry::Alarm);
        }
    }

    fn accept(&mut self, listener: u32, table: &mut LinkTable) {
        for _ in 0..ACCEPTS_PER_POLL {
            match self.listeners.accept(listener) {
                Ok(None) => return,
                Ok(Some(socket)) => {
                    self.is_shedding = false;
                    let is_near = listener == listeners::NEAR;
                    if let Some(key) = self.incoming.add(socket, is_near, &self.switchboard.local) {
                        self.serve(key, table);
                    }
                }
                Err(_) if self.incoming.make_room() => {}
                Err(why) => {
                    if !std::mem::replace(&mut self.is_shedding, true) {
                        let error = Error::os("take a connection", why);
                        table.cq.push_back(Entry::Notice(error.to_string()));
                    }
                    return self.listeners.shed(listener);
                }
            }
        }
    }

    fn serve(&mut self, key: usize, table: &mut LinkTable) {
        self.eager_polls = EAGER_POLLS;
        let Some(request) = self.incoming.serve(key, &mut self.switchboard.local) else { return };
        let Request { line, message, passed, patience } = request;
        match message {
            Message::Offer(offer) => {
                if let Some(line) = self.switchboard.consider(line, offer, passed, table) {
                    self.incoming.keep(line, patience);
                }
            }
            Message::Attach { from, binding } => {
                self.switchboard.attach(line, &from, &binding, table)
            }
            _ => crate::log!(debug, "a connector spoke out of turn and is dropped"),
        }
    }
}

impl Host for Bootstrap {
    fn address(&self) -> &Address {
        &self.switchboard.local.address
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn dial(&mut self, peer: Peer, table: &mut LinkTable) {
        self.eager_polls = EAGER_POLLS;
        self.switchboard.dial(peer, table);
    }

    fn is_busy(&self) -> bool {
        self.eager_polls > 0 && (self.switchboard.is_dialing() || self.incoming.expects_member())
    }

    fn poll(&mut self, sleep: Sleep, table: &mut LinkTable) {
        self.eager_polls = self.eager_polls.saturating_sub(1);
        let mut count = self.turn(sleep, table);
        while count == 0 && matches!(sleep, Sleep::Until(_)) {
            count = self.turn(sleep, table);
        }
        // The endpoint counts on one poll to find every farewell that has arrived.
        for _ in 0..=4 * self.switchboard.lifelines.len() / FULL_BATCH {
            if count >= FULL_BATCH {
                count = self.turn(Sleep::No, table);
            }
        }
        // The caller may sleep on the descriptor next.
        self.timer.set(self.next_due());
    }

    fn hang_up(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable) {
        self.switchboard.hang_up(peer, farewell, table);
    }

    fn stop_listening(&mut self, _: &mut LinkTable) {
        self.listeners.close();
        self.incoming.clear();
    }

    fn share(&mut self, peer: Peer, id: KeyId, memory: BorrowedFd<'_>) -> Result<bool> {
        self.switchboard.lifelines.share(peer, id, memory)
    }

    fn collect_shared(&mut self, peer: Peer, table: &mut LinkTable) {
        // An end that is read here stays with the lifeline, for the next poll to report.
        self.switchboard.lifelines.read(peer.index(), &mut table.cq);
    }

    fn set_alarm(&mut self, at: Option<Instant>) {
        self.alarm = at;
    }

    fn waker(&self) -> Waker {
        let wakeups = self.wakeups.clone();
        // It fails only if the count is full, and then the endpoint is awake.
        Waker(Arc::new(move || _ = rustix::io::write(&wakeups, &1u64.to_ne_bytes())))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }
}
