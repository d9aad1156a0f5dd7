//! The launcher's record of each rank. It serves the address exchange and receives failure reports.
//!
//! Ranks join in rounds, so that a script can run several programs in turn as the same job. A round
//! is complete once every rank has registered or ended. A replacement has missed its predecessor's
//! round, so it gets the latest addresses at once.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Pid;
use socket2::{Domain, Socket, Type};
use tautline_driver::Address;

use crate::deadline::receive_now;
use crate::exchange::server::{ClientId, Server};
use crate::exchange::ticket::Ticket;
use crate::exchange::wire::{AddressTable, FailedRank, Registration, ReplyBody, Report, random};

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

#[derive(Clone, Copy)]
struct Slot {
    incarnation: u32,
    state: State,
    /// The last process that registered as this rank. It may be the child of a wrapper script.
    program: Option<Pid>,
    /// Set if the rank has asked to abort the job: the status that the job should end with.
    abort_status: Option<u8>,
}

impl Slot {
    fn new(incarnation: u32, state: State) -> Self {
        Self { incarnation, state, program: None, abort_status: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Rounds wait for this rank.
    Expected,
    /// A replacement that has not joined yet.
    Replacing,
    Ended,
}

/// A valid client that waits for the address table.
#[derive(Clone)]
struct Arrival {
    rank: u32,
    client: ClientId,
    address: Address,
}

impl Registry {
    pub fn open(size: u32) -> io::Result<Self> {
        let ticket = Ticket { rank: 0, size, incarnation: 0, key: random()? };
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listener.bind(&ticket.address()?)?;
        let reports = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        reports.bind(&ticket.reports_address()?)?;
        Ok(Self {
            server: Server::new(listener, ticket.secret(), size)?,
            reports,
            key: ticket.key,
            slots: vec![Slot::new(0, State::Expected); size as usize],
            latest: vec![None; size as usize],
            has_had_round: false,
        })
    }

    pub fn ticket(&self, rank: u32) -> Ticket {
        let incarnation = self.slots[rank as usize].incarnation;
        Ticket { rank, size: self.slots.len() as u32, incarnation, key: self.key }
    }

    pub fn mark_ended(&mut self, rank: u32) {
        self.slots[rank as usize].state = State::Ended;
    }

    pub fn expect_replacement(&mut self, rank: u32) {
        let slot = &mut self.slots[rank as usize];
        *slot = Slot::new(slot.incarnation + 1, State::Replacing);
    }

    /// The last process that registered as `rank`. It may have ended since.
    pub fn program(&self, rank: u32) -> Option<Pid> {
        self.slots[rank as usize].program
    }

    /// The status with which `rank` has asked to abort the job, if it has.
    pub fn abort_status(&self, rank: u32) -> Option<u8> {
        self.slots[rank as usize].abort_status
    }

    /// Readable while there are reports to take.
    pub fn reports(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    /// Returns the ranks that were reported as failed and have not ended yet, in the order of the
    /// reports.
    pub fn take_reports(&mut self) -> Vec<u32> {
        let (secret, mut ranks) = (self.ticket(0).secret(), Vec::new());
        // The extra byte reveals a datagram that is too long.
        let mut datagram = [0; size_of::<Report>() + 1];
        for _ in 0..MAX_REPORTS {
            let Ok(len) = receive_now(&self.reports, &mut datagram) else { break };
            if let Some(FailedRank { rank, incarnation, abort_status }) =
                Report::verify(&datagram[..len], &secret)
                && let Some(slot) = self.slots.get_mut(rank as usize)
                && slot.state != State::Ended
                && slot.incarnation == incarnation
            {
                slot.abort_status = slot.abort_status.or(abort_status);
                ranks.push(rank);
            }
        }
        ranks
    }

    /// How long until [`Registry::serve`] must be called even if the descriptor is not readable.
    pub fn next_timeout(&self) -> Duration {
        self.server.next_timeout()
    }

    /// Replies to every rank that can have a reply, without blocking. If that completes a round,
    /// returns the round's ranks.
    pub fn serve(&mut self) -> io::Result<Vec<u32>> {
        self.server.serve(Duration::ZERO)?;
        let (mut missing, mut expected, mut replacements) = (Vec::new(), Vec::new(), Vec::new());
        for (rank, arrival) in (0..).zip(self.validate_clients()) {
            match (self.slots[rank as usize].state, arrival) {
                (State::Expected, None) => missing.push(rank),
                (State::Expected, Some(arrival)) => expected.push(arrival),
                (State::Replacing, Some(arrival)) => replacements.push(arrival),
                _ => {}
            }
        }

        let mut round = Vec::new();
        if missing.is_empty() {
            round.extend(expected.iter().map(|arrival| arrival.rank));
            self.has_had_round = true;
            self.send_table(&expected, vec![None; self.slots.len()]);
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
    fn validate_clients(&mut self) -> Vec<Option<Arrival>> {
        let mut arrivals = vec![None; self.slots.len()];
        let mut rejected = Vec::new();
        for (client, &Registration { rank, size, incarnation, ref address }) in
            self.server.waiting()
        {
            let slot = self.slots.get(rank as usize).filter(|_| size as usize == self.slots.len());
            let why = match slot {
                None => format!("this is no job of {size} with a rank {rank}"),
                Some(slot) if slot.state == State::Ended || slot.incarnation != incarnation => {
                    format!("the process started as rank {rank} has ended")
                }
                Some(_) if arrivals[rank as usize].is_some() => {
                    format!("two processes claim to be rank {rank}")
                }
                Some(_) => {
                    arrivals[rank as usize] =
                        Some(Arrival { rank, client, address: address.clone() });
                    self.slots[rank as usize].program = self.server.pid(client);
                    continue;
                }
            };
            rejected.push((client, why));
        }
        for (client, why) in rejected {
            self.server.reply(client, &ReplyBody::conflict(&why));
        }
        arrivals
    }

    /// Adds the addresses of `arrivals` to `table`, and sends the result to each of them.
    fn send_table(&mut self, arrivals: &[Arrival], mut table: AddressTable) {
        if arrivals.is_empty() {
            return;
        }
        for Arrival { rank, address, .. } in arrivals {
            let rank = *rank as usize;
            table[rank] = Some(address.clone());
            self.latest[rank] = Some(address.clone());
            self.slots[rank].state = State::Expected;
        }
        let body = ReplyBody::table(&table);
        for arrival in arrivals {
            self.server.reply(arrival.client, &body);
        }
    }
}

impl AsFd for Registry {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.server.as_fd()
    }
}

#[cfg(test)]
mod tests;
