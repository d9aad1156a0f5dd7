//! What must hold of a whole run. The workload checks order, loss and results as it goes, and the
//! network ends a run that hangs.

pub mod agreement;
pub mod budget;
pub mod ending;
pub mod memory;
pub mod notice;
pub mod redirect;

use tautline::{Endpoint, FailureEvent, Result};

use crate::workload::Decision;

/// What one process saw while it lived.
#[derive(Debug)]
pub struct ProcessLog {
    /// The number of its endpoint on the network.
    pub number: usize,
    pub rank: usize,
    pub incarnation: u32,
    /// Each decision, with its sequence number in the job.
    pub decisions: Vec<(u64, Decision)>,
    pub events: Vec<FailureEvent>,
    /// What the workload returned, or `None` if the process was killed.
    pub outcome: Option<Result<usize>>,
}

impl ProcessLog {
    pub fn new(endpoint: &Endpoint, number: usize) -> Self {
        let (rank, incarnation) = (endpoint.world().rank(), endpoint.incarnation());
        Self { number, rank, incarnation, decisions: Vec::new(), events: Vec::new(), outcome: None }
    }

    /// The size of its last communicator, if it got to the end.
    fn finished_among(&self) -> Option<usize> {
        self.outcome.as_ref()?.as_ref().ok().copied()
    }

    fn is_subject_of(&self, event: &FailureEvent) -> bool {
        (event.rank, event.incarnation) == (self.rank, self.incarnation)
    }
}
