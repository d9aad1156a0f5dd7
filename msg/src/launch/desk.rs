//! The launcher's side of the address exchange.
//!
//! Ranks join in rounds, so that a script can run one program after another as the same job. A
//! round is complete once each rank has arrived or its process has ended. A replacement has missed
//! the round of its predecessor, and is told the latest addresses instead.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use socket2::{Domain, Socket, Type};
use tautline_driver::Address;

use crate::join::lobby::{GuestId, Lobby};
use crate::join::ticket::{END_JOB, Ticket};
use crate::join::wire::{Answer, Claim};
use crate::join::{Table, random};

pub struct Desk {
    lobby: Lobby,
    key: [u8; 32],
    seats: Vec<Seat>,
    latest: Table,
    has_had_round: bool,
    /// The ranks that have asked for their exit to end the job.
    pub aborting: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Seat {
    incarnation: u32,
    state: State,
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
        Ok(Self {
            lobby: Lobby::new(listener, ticket.secret(), size)?,
            key: ticket.key,
            seats: vec![Seat { incarnation: 0, state: State::Expected }; size as usize],
            latest: vec![None; size as usize],
            has_had_round: false,
            aborting: Vec::new(),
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
        *seat = Seat { incarnation: seat.incarnation + 1, state: State::Replacing };
    }

    /// How long until [`Desk::serve`] is due even if the descriptor stays quiet.
    pub fn patience(&self) -> Duration {
        self.lobby.patience()
    }

    /// Answers every rank that can be answered. Never blocks.
    pub fn serve(&mut self) -> io::Result<()> {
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

        if missing.is_empty() {
            self.has_had_round = true;
            self.admit(&regulars, vec![None; self.seats.len()]);
        }
        if self.has_had_round {
            self.admit(&replacements, self.latest.clone());
        }
        if self.lobby.patience().is_zero() {
            self.lobby.answer_all(&Answer::missing(missing.into_iter()));
        }
        Ok(())
    }

    /// Who waits as each rank. Those who have no right to are turned away.
    fn take_attendance(&mut self) -> Vec<Option<(GuestId, Address)>> {
        let mut present = vec![None; self.seats.len()];
        let mut refused = Vec::new();
        for (id, &Claim { rank, size, incarnation, ref address }) in self.lobby.waiting() {
            let seat = self.seats.get(rank as usize).filter(|_| size as usize == self.seats.len());
            match seat {
                None if size == END_JOB => {
                    self.aborting.push(rank);
                    refused.push((id, String::new()));
                }
                None => refused.push((id, format!("this is no job of {size} with a rank {rank}"))),
                Some(seat) if seat.state == State::Ended || seat.incarnation != incarnation => {
                    refused.push((id, format!("the process started as rank {rank} has ended")));
                }
                Some(_) if present[rank as usize].is_some() => {
                    refused.push((id, format!("two processes claim to be rank {rank}")));
                }
                Some(_) => present[rank as usize] = Some((id, address.clone())),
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
