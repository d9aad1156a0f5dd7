//! Redirecting communicators, whose members are whichever processes hold certain ranks of the job.
//!
//! This file keeps their members up to date, and `parked.rs` repeats their sends.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tautline_core::{CommId, Error, FrameContext, Members, Result, ServiceContext, ServiceEvent};

use super::parked::ParkedSends;

#[derive(Default)]
pub(crate) struct Redirects {
    /// Each communicator, with the job rank of each of its members.
    comms: Vec<(CommId, Vec<u32>)>,
    sends: ParkedSends,
}

impl Redirects {
    /// Makes a redirecting communicator of the present holders of `job_ranks`.
    pub fn create(
        &mut self,
        cx: &mut FrameContext,
        name: u16,
        job_ranks: Vec<u32>,
        patience: Duration,
    ) -> Result<CommId> {
        let membership = cx.detector().membership();
        if !job_ranks.contains(&membership.me().rank) {
            return Err(Error::invalid("this rank is not among them"));
        }
        if BTreeSet::from_iter(&job_ranks).len() < job_ranks.len() {
            return Err(Error::invalid("a rank is named twice"));
        }
        let holders = job_ranks.iter().map(|&rank| membership.holder(rank).process);
        let members = Arc::new(Members::new(Vec::from_iter(holders)));
        let comm = cx.add_redirecting_comm(name, members)?;
        self.sends.add(comm, patience);
        self.comms.push((comm, job_ranks));
        Ok(comm)
    }

    pub(super) fn on_event(&mut self, cx: &mut FrameContext, event: ServiceEvent) {
        self.sends.on_event(cx, event);
        match event {
            ServiceEvent::Replaced(rank) => self.on_replaced(cx, rank),
            ServiceEvent::Destroyed(comm) => self.comms.retain(|&(other, _)| other != comm),
            _ => {}
        }
    }

    pub(super) fn advance(&mut self, cx: &mut ServiceContext) {
        self.sends.advance(cx);
    }

    pub(super) fn alarm(&self) -> Option<Instant> {
        self.sends.alarm()
    }

    /// Puts the new holder of a job rank into every communicator that has that rank.
    fn on_replaced(&mut self, cx: &mut FrameContext, job_rank: u32) {
        let holder = cx.detector().membership().holder(job_rank).process;
        for (comm, job_ranks) in &self.comms {
            // The event of a communicator's destruction may still be pending.
            if let Some(rank) = job_ranks.iter().position(|&it| it == job_rank)
                && let Some(lost) = cx.comms().get(*comm).map(|it| it.members()[rank])
                && lost != holder
            {
                cx.replace_member(*comm, rank as u32, holder);
                self.sends.on_replaced(cx, *comm, rank, lost);
            }
        }
    }
}
