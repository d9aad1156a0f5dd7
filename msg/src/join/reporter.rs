//! Telling `tautline run` of failures, so that it knows a cause from its effects.
//!
//! A survivor can exit sooner than the rank whose failure it has seen. So it reports the failure
//! before its program hears of it, and the launcher reads all reports from one queue.

use std::io;

use bytemuck::bytes_of;
use rustix::net::SendFlags;
use socket2::{Domain, SockAddr, Socket, Type};
use tautline_driver::Secret;

use super::ticket::Ticket;
use super::wire::{Ending, Report};
use super::{Table, abort};

pub(crate) struct Reporter {
    launcher: SockAddr,
    secret: Secret,
    /// The incarnation that each rank had in the table, until its failure has been reported.
    unreported: Vec<Option<u32>>,
}

impl Reporter {
    pub(super) fn new(ticket: &Ticket, table: &Table) -> io::Result<Self> {
        let unreported = table.iter().map(|at| Some(at.as_ref()?.incarnation())).collect();
        Ok(Self { launcher: ticket.reports_address()?, secret: ticket.secret(), unreported })
    }

    /// Reports that a process of the job has failed. It neither blocks nor allocates.
    pub fn failed(&self, rank: u32, incarnation: u32) {
        // If the queue is full, it holds earlier failures. If the launcher is gone, nobody asks.
        let _ = self.send(Ending { rank, incarnation, aborts: None });
    }

    /// As [`Reporter::failed`], at most once, for the process that had `rank` when this one joined.
    pub fn failed_since_joining(&mut self, rank: usize) {
        if let Some(incarnation) = self.unreported.get_mut(rank).and_then(Option::take) {
            self.failed(rank as u32, incarnation);
        }
    }

    /// Waits for room in the queue only if the rank aborts.
    pub(super) fn send(&self, ending: Ending) -> io::Result<()> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        let mut flags = SendFlags::NOSIGNAL;
        if ending.aborts.is_some() {
            socket.set_write_timeout(Some(abort::TIMEOUT))?;
        } else {
            flags |= SendFlags::DONTWAIT;
        }
        let report = Report::new(ending, &self.secret);
        loop {
            match socket.send_to_with_flags(bytes_of(&report), &self.launcher, flags.bits() as i32)
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }
}
