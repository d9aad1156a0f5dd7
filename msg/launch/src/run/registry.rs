//! The launcher's record of each rank. It serves the address exchange and receives failure reports.
//!
//! Ranks join in rounds, so that a script can run several programs in turn as the same job. A round
//! is complete once every rank has registered or ended. A replacement has missed its predecessor's
//! round, so it gets the latest addresses at once.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Pid;
use socket2::{Domain, Socket, Type};
use tautline_driver::Address;

use crate::deadline::receive_now;
use crate::exchange::server::{ClientId, Server};
use crate::exchange::ticket::{EXCHANGE, REPORTS, Ticket};
use crate::exchange::wire::{AddressTable, Registration, ReplyBody, Report, random};

/// The most reports that one call reads. It exceeds a socket's queue, and yet stops a sender that
/// keeps the queue full from stalling the launcher.
const MAX_REPORTS: usize = 1 << 16;

pub struct Registry {
    server: Server,
    reports: Socket,
    key: [u8; 32],
    slots: Vec<Slot>,
    /// The latest address of each rank.
    latest: AddressTable,
    has_had_round: bool,
}

/// What is known of the process that holds a rank.
#[derive(Clone, Copy, Default)]
struct Slot {
    incarnation: u32,
    state: State,
    program: Option<Pid>,
    abort_status: Option<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    /// Rounds wait for this rank.
    #[default]
    Expected,
    /// A replacement that has not joined yet.
    Replacing,
    Ended,
}

/// The valid clients that wait for the address table, and their addresses, by rank.
type Arrivals = BTreeMap<u32, (ClientId, Address)>;

impl Registry {
    pub fn open(size: u32) -> io::Result<Self> {
        let ticket = Ticket { rank: 0, size, incarnation: 0, key: random()? };
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listener.bind(&ticket.address(EXCHANGE))?;
        let reports = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        reports.bind(&ticket.address(REPORTS))?;
        Ok(Self {
            server: Server::new(listener, ticket.secret(), size)?,
            reports,
            key: ticket.key,
            slots: vec![Slot::default(); size as usize],
            latest: vec![None; size as usize],
            has_had_round: false,
        })
    }

    pub fn ticket(&self, rank: u32) -> Ticket {
        let incarnation = self.slots[rank as usize].incarnation;
        Ticket { rank, size: self.slots.len() as u32, incarnation, key: self.key }
    }

    /// Readable whenever [`Registry::serve`] has something to do.
    pub fn exchange_descriptor(&self) -> BorrowedFd<'_> {
        self.server.descriptor()
    }

    /// Readable while there are reports to take.
    pub fn reports_descriptor(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    /// How long until the first rank that waits to join times out.
    pub fn next_timeout(&self) -> Duration {
        self.server.next_timeout()
    }

    /// The last process that registered as this rank. It may be the child of a wrapper script, and
    /// may have ended since.
    pub fn program(&self, rank: u32) -> Option<Pid> {
        self.slots[rank as usize].program
    }

    /// If the rank has asked to abort the job, the status that the job should end with.
    pub fn abort_status(&self, rank: u32) -> Option<u8> {
        self.slots[rank as usize].abort_status
    }

    pub fn mark_ended(&mut self, rank: u32) {
        self.slots[rank as usize].state = State::Ended;
    }

    pub fn expect_replacement(&mut self, rank: u32) {
        let slot = &mut self.slots[rank as usize];
        *slot =
            Slot { incarnation: slot.incarnation + 1, state: State::Replacing, ..Slot::default() };
    }

    /// Returns the ranks that were reported as failed and have not ended yet, in the order of the
    /// reports.
    pub fn take_reports(&mut self) -> Vec<u32> {
        let (secret, mut ranks) = (self.ticket(0).secret(), Vec::new());
        // The extra byte reveals a datagram that is too long.
        let mut datagram = [0; size_of::<Report>() + 1];
        for _ in 0..MAX_REPORTS {
            let Ok(len) = receive_now(&self.reports, &mut datagram) else { break };
            if let Some(report) = Report::verify(&datagram[..len], &secret)
                && let Some(slot) = self.slots.get_mut(report.rank as usize)
                && slot.state != State::Ended
                && slot.incarnation == report.incarnation
            {
                slot.abort_status = slot.abort_status.or(report.abort_status());
                ranks.push(report.rank);
            }
        }
        ranks
    }

    /// Replies to every rank that can have a reply, without blocking. If that completes a round,
    /// returns the round's ranks.
    pub fn serve(&mut self) -> io::Result<Vec<u32>> {
        self.server.serve(Duration::ZERO)?;
        let arrivals = self.validate_clients();
        let is_expected = |rank: &u32| self.slots[*rank as usize].state == State::Expected;
        let expected = (0..self.slots.len() as u32).filter(is_expected);
        let missing = Vec::from_iter(expected.filter(|rank| !arrivals.contains_key(rank)));
        let (members, replacements) = arrivals.into_iter().partition(|(rank, _)| is_expected(rank));

        let mut round = Vec::new();
        if missing.is_empty() {
            self.has_had_round = true;
            self.send_table(&members, vec![None; self.slots.len()]);
            round.extend(members.keys());
        }
        if self.has_had_round {
            self.send_table(&replacements, self.latest.clone());
        }
        if self.server.next_timeout().is_zero() {
            self.server.reply_to_all(&ReplyBody::missing(missing.into_iter()));
        }
        Ok(round)
    }

    /// Returns the client that waits as each rank, and rejects stale and conflicting clients.
    fn validate_clients(&mut self) -> Arrivals {
        let (mut arrivals, mut rejected) = (Arrivals::new(), Vec::new());
        let job_size = self.slots.len();
        for (id, registration, pid) in self.server.waiting() {
            let Registration { rank, size, incarnation, ref address } = *registration;
            let why = match self.slots.get_mut(rank as usize).filter(|_| size as usize == job_size)
            {
                None => format!("this is no job of {size} with a rank {rank}"),
                Some(slot) if slot.state == State::Ended || slot.incarnation != incarnation => {
                    format!("the process started as rank {rank} has ended")
                }
                Some(_) if arrivals.contains_key(&rank) => {
                    format!("two processes claim to be rank {rank}")
                }
                Some(slot) => {
                    arrivals.insert(rank, (id, address.clone()));
                    slot.program = pid;
                    continue;
                }
            };
            rejected.push((id, why));
        }
        for (id, why) in rejected {
            self.server.reply(id, &ReplyBody::conflict(&why));
        }
        arrivals
    }

    /// Adds the addresses of `arrivals` to `table`, and sends the result to each of them.
    fn send_table(&mut self, arrivals: &Arrivals, mut table: AddressTable) {
        if arrivals.is_empty() {
            return;
        }
        for (&rank, (_, address)) in arrivals {
            table[rank as usize] = Some(address.clone());
            self.latest[rank as usize] = Some(address.clone());
            self.slots[rank as usize].state = State::Expected;
        }
        let body = ReplyBody::table(&table);
        arrivals.values().for_each(|&(id, _)| self.server.reply(id, &body));
    }
}

#[cfg(test)]
mod tests;
