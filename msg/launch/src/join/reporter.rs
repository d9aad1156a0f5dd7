//! Reports failures to `tautline run`, so that the launcher can tell a cause from its effects.
//!
//! A survivor can exit before the rank whose failure it saw. The survivor therefore reports the
//! failure before its program learns of it, and the launcher reads all reports from one queue.

use std::io;

use bytemuck::bytes_of;
use rustix::net::SendFlags;
use socket2::{Domain, SockAddr, Socket, Type};
use tautline_driver::{Address, Secret};

use super::abort;
use crate::exchange::ticket::Ticket;
use crate::exchange::wire::{FailedRank, Report};

/// Sends failure reports to `tautline run`.
pub struct Reporter {
    launcher: SockAddr,
    secret: Secret,
    /// Each rank's incarnation when this process joined, or `None` once its failure was reported.
    unreported: Vec<Option<u32>>,
}

impl Reporter {
    pub(super) fn new(ticket: &Ticket, table: &[Option<Address>]) -> io::Result<Self> {
        let unreported = table.iter().map(|at| Some(at.as_ref()?.incarnation())).collect();
        Ok(Self { launcher: ticket.reports_address()?, secret: ticket.secret(), unreported })
    }

    /// Reports that a process of the job has failed. It neither blocks nor allocates.
    pub fn failed(&self, rank: u32, incarnation: u32) {
        // Errors are ignored. A full queue already holds earlier failures, and a launcher that is
        // gone needs no report.
        let _ = self.send(FailedRank { rank, incarnation, abort_status: None });
    }

    /// Reports, at most once, the failure of the process that held `rank` when this process joined.
    pub fn failed_since_joining(&mut self, rank: usize) {
        if let Some(incarnation) = self.unreported.get_mut(rank).and_then(Option::take) {
            self.failed(rank as u32, incarnation);
        }
    }

    /// Sends a report. Only an abort waits for room in the launcher's queue.
    pub(super) fn send(&self, failed: FailedRank) -> io::Result<()> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        let mut flags = SendFlags::NOSIGNAL;
        if failed.abort_status.is_some() {
            socket.set_write_timeout(Some(abort::TIMEOUT))?;
        } else {
            flags |= SendFlags::DONTWAIT;
        }
        let report = Report::new(failed, &self.secret);
        loop {
            match socket.send_to_with_flags(bytes_of(&report), &self.launcher, flags.bits() as i32)
            {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }
}
