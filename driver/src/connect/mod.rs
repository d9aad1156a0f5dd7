//! Makes links: dials a peer, proves the secret and chooses a transport. All of this happens on a
//! bootstrap socket, which then stays open as the link's lifeline.
//!
//! This file is the event loop. `manager.rs` decides which connection becomes a link. `dial.rs`
//! runs the outgoing connections, and `incoming.rs` the accepted ones. `docs/handshake.md`
//! describes the protocol.

mod attempt;
mod channel;
mod dial;
mod fallback;
mod handshake;
mod incoming;
mod lifelines;
mod listeners;
mod local;
mod manager;
mod negotiation;
mod paths;
mod timers;
mod wire;

use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{EventfdFlags, eventfd};

#[cfg(any(test, fuzzing))]
pub(crate) use self::handshake::fuzzing;
use self::handshake::{Capabilities, Credentials};
use self::incoming::Incoming;
use self::lifelines::Lifelines;
use self::listeners::Listeners;
use self::local::{Local, Nonces};
use self::manager::ConnectionManager;
use self::timers::{MAX_TIMEOUT, Timer};
use crate::link::host::{Farewell, Host, LinkTable, Sleep, Waker};
use crate::memory::KeyId;
use crate::os::interfaces;
use crate::os::poller::{FULL_BATCH, Poller, Readiness};
use crate::queue::completion_queue::Entry;
use crate::transport::probe::Prober;
use crate::types::{Address, Config, Error, Failure, Peer, Reach, Result, Secret, Transport};

// The owner ids of this module's descriptors in the poller. Back ends count up from 0.
const TIMER: u32 = u32::MAX;
const WAKER: u32 = TIMER - 1;
const LISTENERS: u32 = TIMER - 2;
const INCOMING: u32 = TIMER - 3;
const DIALS: u32 = TIMER - 4;
const LIFELINES: u32 = TIMER - 5;

/// This is well below the limit on silent connections, so a burst of connections cannot evict its
/// own first members.
const ACCEPTS_PER_POLL: usize = 32;
/// After each step of a handshake, the endpoint polls this host more often for this many polls.
/// That is about one round trip.
const EAGER_POLLS: u32 = 256;
/// Sleeps shorter than this use the timer, because epoll's timeout counts whole milliseconds.
const FINE_SLEEP: Duration = Duration::from_millis(3);

/// The [`Host`] of a real endpoint.
struct Bootstrap {
    poller: Poller,
    listeners: Listeners,
    incoming: Incoming,
    manager: ConnectionManager,
    timer: Timer,
    alarm: Option<Instant>,
    wakeups: Arc<OwnedFd>,
    eager_polls: u32,
    /// Whether connections are being refused for lack of descriptors. The user gets one notice each
    /// time that this starts.
    is_shedding: bool,
}

pub(crate) fn open(
    config: &Config,
    secret: &Secret,
    poller: Poller,
    backends: &[crate::transport::AnyBackend],
    broken: Vec<(Transport, String)>,
) -> Result<Box<dyn Host>> {
    if config.connect_timeout.is_zero() || config.handshake_timeout.is_zero() {
        return Err(Error::invalid("the connect and handshake timeouts must be longer than zero"));
    }
    let transports = backends.iter().fold(0, |set, backend| set | wire::bit(backend.transport()));
    // If loopback is down now, it may be up by the time that a neighbour needs it.
    let loopback = interfaces::loopback().unwrap_or(Ipv4Addr::LOCALHOST.into());
    let (ips, served) = listening_plan(config, transports, loopback)?;
    let (host, mut nonces) = (local::host(), Nonces::new()?);
    let id = nonces.draw();
    let pidfd = local::pidfd_of(rustix::process::getpid()).ok();
    let (listeners, port) = Listeners::open(&id, &served, config.port, poller.watcher(LISTENERS))?;
    let wakeups = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
        .map_err(|why| Error::os("create an eventfd", why))?;
    poller.watcher(WAKER).add(&wakeups, 0, Readiness::IN)?;
    // A broken transport is announced too, so that a connector asks for it and learns the reason.
    let transports = broken.iter().fold(transports, |set, &(broken, _)| set | wire::bit(broken));
    let capabilities = Capabilities { transports, greeting: config.greeting };
    let mut config = config.clone();
    config.connect_timeout = config.connect_timeout.min(MAX_TIMEOUT);
    config.handshake_timeout = config.handshake_timeout.min(MAX_TIMEOUT);
    let local = Local {
        address: Address { id, incarnation: config.incarnation, host, port, ips: ips.into() },
        credentials: Credentials { secret: secret.clone(), id, capabilities },
        nonces,
        pidfd,
        loopback,
        own_ips: Vec::new(),
        dial_watcher: poller.watcher(DIALS),
        broken,
        prober: Prober::new(config.connect_timeout),
        config,
    };
    Ok(Box::new(Bootstrap {
        listeners,
        incoming: Incoming::new(poller.watcher(INCOMING)),
        manager: ConnectionManager::new(local, Lifelines::new(poller.watcher(LIFELINES))),
        timer: Timer::new(&poller.watcher(TIMER))?,
        alarm: None,
        wakeups: Arc::new(wakeups),
        eager_polls: 0,
        is_shedding: false,
        poller,
    }))
}

/// Returns the addresses to publish, and where to listen for TCP.
fn listening_plan(
    config: &Config,
    transports: u8,
    loopback: IpAddr,
) -> Result<(Vec<IpAddr>, Vec<IpAddr>)> {
    let has_tcp = transports & wire::bit(Transport::Tcp) != 0;
    let mut served = if has_tcp { vec![loopback] } else { Vec::new() };
    if config.reach == Reach::Host || transports == wire::bit(Transport::Shm) {
        return Ok((Vec::new(), served));
    }
    let ips = interfaces::published(&config.interfaces)?;
    if config.interfaces.is_empty() {
        return Ok((ips, vec![listeners::any_address()]));
    }
    served.retain(|ip| !ips.contains(ip));
    served.extend(&ips);
    Ok((ips, served))
}

impl Bootstrap {
    fn next_due(&self) -> Option<Instant> {
        let Self { incoming, manager, listeners, alarm, .. } = self;
        let sockets = [&incoming.deadlines, &manager.deadlines, &manager.lifelines.deadlines];
        sockets.iter().filter_map(|it| it.next()).chain(*alarm).chain(listeners.paused_until).min()
    }

    /// Waits once and handles the ready descriptors, the timer among them. Returns their number.
    fn poll_once(&mut self, sleep: Sleep, table: &mut LinkTable) -> usize {
        let mut due = self.next_due();
        let timeout = match sleep {
            Sleep::No => Some(Duration::ZERO),
            Sleep::Indefinitely => None,
            Sleep::Until(deadline) => match deadline.saturating_duration_since(Instant::now()) {
                left if left < FINE_SLEEP => {
                    due = due.into_iter().chain([deadline]).min();
                    None
                }
                // The kernel may oversleep by half a percent plus rounding, so wake early. `poll`
                // then sleeps again.
                left => Some((left - left / 128 - FINE_SLEEP / 2).min(Duration::from_secs(86_400))),
            },
        };
        self.timer.set(due);
        self.poller.wait(timeout);
        let (mut count, mut timer_fired) = (0, false);
        while let Some((owner, key, readiness)) = self.poller.next() {
            count += 1;
            match owner {
                TIMER => timer_fired = true,
                WAKER => {
                    if rustix::io::read(&self.wakeups, &mut [0; 8]).is_ok() {
                        table.cq.push_back(Entry::Woken);
                    }
                }
                LISTENERS => self.accept(key, table),
                INCOMING => self.serve(key as usize, table),
                DIALS => {
                    self.eager_polls = EAGER_POLLS;
                    self.manager.advance(key as usize, table);
                }
                LIFELINES => self.manager.read_lifeline(key as usize, table),
                _ => table.backends[owner as usize].ready(key, readiness, &mut table.cq),
            }
        }
        // A timer that has just been set to a past time may not have fired yet.
        let is_overdue = !timer_fired && due.is_some_and(|at| at <= Instant::now());
        if timer_fired || is_overdue {
            self.expire_timers(table);
        }
        count + usize::from(is_overdue)
    }

    fn expire_timers(&mut self, table: &mut LinkTable) {
        let now = Instant::now();
        for key in self.incoming.deadlines.due(now) {
            // Read first: the frame may have arrived in time while this endpoint was busy.
            self.serve(key, table);
            self.incoming.expire(key, now);
        }
        for key in self.manager.deadlines.due(now) {
            self.manager.advance(key, table);
        }
        for key in self.manager.lifelines.deadlines.due(now) {
            self.manager.read_lifeline(key, table);
        }
        if self.listeners.paused_until.is_some_and(|until| until <= now) {
            self.listeners.pause_until(None);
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
                    let is_unix = listener == listeners::UNIX;
                    if let Some(key) = self.incoming.add(socket, is_unix, &self.manager.local) {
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
        self.incoming.serve(key, &mut self.manager, table);
    }
}

impl Host for Bootstrap {
    fn address(&self) -> &Address {
        &self.manager.local.address
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn dial(&mut self, peer: Peer, table: &mut LinkTable) {
        self.eager_polls = EAGER_POLLS;
        self.manager.dial(peer, table);
    }

    fn is_busy(&self) -> bool {
        self.eager_polls > 0 && (self.manager.is_dialing() || self.incoming.expects_request())
    }

    fn poll(&mut self, sleep: Sleep, table: &mut LinkTable) {
        self.eager_polls = self.eager_polls.saturating_sub(1);
        let mut count = self.poll_once(sleep, table);
        while count == 0 && matches!(sleep, Sleep::Until(_)) {
            count = self.poll_once(sleep, table);
        }
        // The endpoint relies on one poll to find every farewell that has arrived, so go on while
        // the batches are full.
        for _ in 0..=4 * self.manager.lifelines.len() / FULL_BATCH {
            if count >= FULL_BATCH {
                count = self.poll_once(Sleep::No, table);
            }
        }
        // The caller may sleep on the descriptor next, so the timer must be current.
        self.timer.set(self.next_due());
    }

    fn hang_up(&mut self, peer: Peer, farewell: Farewell, table: &mut LinkTable) {
        self.manager.hang_up(peer, farewell, table);
    }

    fn check_for_crash(&mut self, peer: Peer, failure: &Failure) -> bool {
        self.manager.lifelines.check_for_crash(peer, failure)
    }

    fn stop_listening(&mut self) {
        self.listeners.close();
        self.incoming = Incoming::new(self.poller.watcher(INCOMING));
    }

    fn share(&mut self, peer: Peer, id: KeyId, memory: BorrowedFd<'_>) -> Result<bool> {
        self.manager.lifelines.share(peer, id, memory)
    }

    fn collect_shared(&mut self, peer: Peer, table: &mut LinkTable) {
        // If this read finds the link ended, the lifeline keeps the failure for the next poll.
        self.manager.lifelines.read(peer.index(), &mut table.cq);
    }

    fn set_alarm(&mut self, at: Option<Instant>) {
        self.alarm = at;
    }

    fn waker(&self) -> Waker {
        let wakeups = self.wakeups.clone();
        // The write fails only if the eventfd's counter is full, and then a wake-up is pending
        // anyway.
        Waker(Arc::new(move || _ = rustix::io::write(&wakeups, &1u64.to_ne_bytes())))
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        Some(self.poller.as_fd())
    }
}
