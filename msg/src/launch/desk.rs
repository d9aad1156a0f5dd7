//! The launcher's side of the address exchange, and of the ranks' reports.
//!
//! Ranks join in rounds, so that a script can run one program after another as the same job. A
//! round is complete once each rank has arrived or its process has ended. A replacement has missed
//! the round of its predecessor, and is told the latest addresses instead.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use rustix::process::Pid;
use socket2::{Domain, Socket, Type};
use tautline_driver::Address;

use crate::join::deadline::receive_now;
use crate::join::lobby::{GuestId, Lobby};
use crate::join::ticket::Ticket;
use crate::join::wire::{Answer, Claim, Ending, Report};
use crate::join::{Table, random};

/// More than a socket's queue holds. A stranger who keeps it full cannot hold the launcher up.
const MAX_REPORTS: usize = 1 << 16;

pub struct Desk {
    lobby: Lobby,
    reports: Socket,
    key: [u8; 32],
    seats: Vec<Seat>,
    latest: Table,
    has_had_round: bool,
}

#[derive(Clone, Copy)]
struct Seat {
    incarnation: u32,
    state: State,
    /// The process that last came to join as this rank. A wrapper may have started it.
    program: Option<Pid>,
    /// The status with which it has asked its exit to end the job.
    aborts: Option<u8>,
}

impl Seat {
    fn new(incarnation: u32, state: State) -> Self {
        Self { incarnation, state, program: None, aborts: None }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// Rounds wait for it.
    Expected,
    /// A replacement that has not joined yet.
    Replacing,
    Ended,
}

impl Desk {
    pub fn open(size: u32) -> io::Result<Self> {
        let ticket = Ticket { rank: 0, size, incarnation: 0, key: random()? };
        let listener = Socket::new(Domain::UNIX, Type::STREAM, None)?;
        listener.bind(&ticket.address()?)?;
        let reports = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        reports.bind(&ticket.reports_address()?)?;
        Ok(Self {
            lobby: Lobby::new(listener, ticket.secret(), size)?,
            reports,
            key: ticket.key,
            seats: vec![Seat::new(0, State::Expected); size as usize],
            latest: vec![None; size as usize],
            has_had_round: false,
        })
    }

    pub fn ticket(&self, rank: u32) -> Ticket {
        let incarnation = self.seats[rank as usize].incarnation;
        Ticket { rank, size: self.seats.len() as u32, incarnation, key: self.key }
    }

    pub fn vacate(&mut self, rank: u32) {
        self.seats[rank as usize].state = State::Ended;
    }

    pub fn expect_replacement(&mut self, rank: u32) {
        let seat = &mut self.seats[rank as usize];
        *seat = Seat::new(seat.incarnation + 1, State::Replacing);
    }

    /// The process that last came to join as `rank`, which may have ended since.
    pub fn program(&self, rank: u32) -> Option<Pid> {
        self.seats[rank as usize].program
    }

    /// The status with which `rank` has asked its exit to end the job.
    pub fn aborts(&self, rank: u32) -> Option<u8> {
        self.seats[rank as usize].aborts
    }

    /// Readable while there are reports to take.
    pub fn reports(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
    }

    /// The ranks that are reported to have failed and have not been vacated, in the order of the
    /// reports.
    pub fn take_reports(&mut self) -> Vec<u32> {
        let (secret, mut ranks) = (self.ticket(0).secret(), Vec::new());
        // The spare byte shows a datagram that is too long.
        let mut datagram = [0; size_of::<Report>() + 1];
        for _ in 0..MAX_REPORTS {
            let Ok(len) = receive_now(&self.reports, &mut datagram) else { break };
            if let Some(Ending { rank, incarnation, aborts }) =
                Report::open(&datagram[..len], &secret)
                && let Some(seat) = self.seats.get_mut(rank as usize)
                && seat.state != State::Ended
                && seat.incarnation == incarnation
            {
                seat.aborts = seat.aborts.or(aborts);
                ranks.push(rank);
            }
        }
        ranks
    }

    /// How long until [`Desk::serve`] is due even if the descriptor stays quiet.
    pub fn patience(&self) -> Duration {
        self.lobby.patience()
    }

    /// Answers every rank that can be answered. Never blocks. Gives the ranks of a round that has
    /// just become complete.
    pub fn serve(&mut self) -> io::Result<Vec<u32>> {
        self.lobby.serve(Duration::ZERO)?;
        let present = self.take_attendance();
        let in_state = |state| {
            let seats = self.seats.iter().zip(&present).zip(0..);
            seats
                .filter(move |((seat, _), _)| seat.state == state)
                .map(|((_, at), rank)| (rank, at))
        };
        let missing: Vec<u32> = in_state(State::Expected)
            .filter(|(_, at)| at.is_none())
            .map(|(rank, _)| rank)
            .collect();
        let [regulars, replacements] = [State::Expected, State::Replacing].map(|state| {
            in_state(state).filter_map(|(rank, at)| Some((rank, at.clone()?))).collect::<Vec<_>>()
        });

        let mut round = Vec::new();
        if missing.is_empty() {
            round.extend(regulars.iter().map(|&(rank, _)| rank));
            self.has_had_round = true;
            self.admit(&regulars, vec![None; self.seats.len()]);
        }
        if self.has_had_round {
            self.admit(&replacements, self.latest.clone());
        }
        if self.lobby.patience().is_zero() {
            self.lobby.answer_all(&Answer::missing(missing.into_iter()));
        }
        Ok(round)
    }

    /// Who waits as each rank. Those who have no right to are turned away.
    fn take_attendance(&mut self) -> Vec<Option<(GuestId, Address)>> {
        let mut present = vec![None; self.seats.len()];
        let mut refused = Vec::new();
        for (id, &Claim { rank, size, incarnation, ref address }) in self.lobby.waiting() {
            let seat = self.seats.get(rank as usize).filter(|_| size as usize == self.seats.len());
            match seat {
                None => refused.push((id, format!("this is no job of {size} with a rank {rank}"))),
                Some(seat) if seat.state == State::Ended || seat.incarnation != incarnation => {
                    refused.push((id, format!("the process started as rank {rank} has ended")));
                }
                Some(_) if present[rank as usize].is_some() => {
                    refused.push((id, format!("two processes claim to be rank {rank}")));
                }
                Some(_) => {
                    present[rank as usize] = Some((id, address.clone()));
                    self.seats[rank as usize].program = self.lobby.pid(id);
                }
            }
        }
        for (id, why) in refused {
            self.lobby.answer(id, &Answer::conflict(&why));
        }
        present
    }

    /// Answers `guests` with `table`, after adding their own addresses to it.
    fn admit(&mut self, guests: &[(u32, (GuestId, Address))], mut table: Table) {
        if guests.is_empty() {
            return;
        }
        for (rank, (_, address)) in guests {
            let rank = *rank as usize;
            table[rank] = Some(address.clone());
            self.latest[rank] = Some(address.clone());
            self.seats[rank].state = State::Expected;
        }
        let answer = Answer::table(&table);
        for &(_, (id, _)) in guests {
            self.lobby.answer(id, &answer);
        }
    }
}

impl AsFd for Desk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lobby.as_fd()
    }
}

#[cfg(test)]
mod tests;
