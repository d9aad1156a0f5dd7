//! Reports failures to `tautline run`, so that the launcher can tell a cause from its effects.
//!
//! A survivor can exit before the rank whose failure it saw. The survivor therefore reports the
//! failure before its program learns of it, and the launcher reads all reports from one queue.

use std::io;

use bytemuck::bytes_of;
use socket2::{Domain, SockAddr, Socket, Type};
use tautline_driver::{Address, Secret};

use super::abort;
use crate::exchange::ticket::{REPORTS, Ticket};
use crate::exchange::wire::Report;

/// Sends failure reports to `tautline run`.
pub struct Reporter {
    launcher: SockAddr,
    secret: Secret,
    /// Each rank's incarnation when this process joined, or `None` once its failure was reported.
    unreported: Vec<Option<u32>>,
}

impl Reporter {
    pub(super) fn new(ticket: &Ticket, table: &[Option<Address>]) -> Self {
        let unreported = table.iter().map(|at| Some(at.as_ref()?.incarnation())).collect();
        Self { launcher: ticket.address(REPORTS), secret: ticket.secret(), unreported }
    }

    /// Reports that a process of the job has failed. It neither blocks nor allocates.
    pub fn failed(&self, rank: u32, incarnation: u32) {
        // Errors are ignored. A full queue already holds earlier failures, and a launcher that is
        // gone needs no report.
        let _ = self.send(rank, incarnation, None);
    }

    /// Reports, at most once, the failure of the process that held `rank` when this process joined.
    pub fn failed_since_joining(&mut self, rank: usize) {
        if let Some(incarnation) = self.unreported.get_mut(rank).and_then(Option::take) {
            self.failed(rank as u32, incarnation);
        }
    }

    /// Sends a report. Only an abort waits for room in the launcher's queue.
    pub(super) fn send(
        &self,
        rank: u32,
        incarnation: u32,
        abort_status: Option<u8>,
    ) -> io::Result<()> {
        let socket = Socket::new(Domain::UNIX, Type::DGRAM, None)?;
        socket.set_write_timeout(Some(abort::TIMEOUT))?;
        socket.set_nonblocking(abort_status.is_none())?;
        let report = Report::new(rank, incarnation, abort_status, &self.secret);
        loop {
            match socket.send_to_with_flags(bytes_of(&report), &self.launcher, libc::MSG_NOSIGNAL) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(drop),
            }
        }
    }
}
