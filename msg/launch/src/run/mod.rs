//! The launcher's side: starting and supervising the ranks of a job on this host. This is the
//! engine of `tautline run`.

use std::ops::ControlFlow;
use std::process::Command;

use self::job::{Exit, Job, LaunchError, Outcome};
use self::subreaper::Subreaper;
use self::supervisor::Supervisor;

mod exits;
pub mod job;
mod placement;
mod procfs;
mod registry;
mod subreaper;
mod supervisor;

impl Job {
    /// Runs the job. This works on any thread and beside other work, but supervises only the ranks
    /// and not their children.
    ///
    /// `command` is called each time a rank starts. `on_exit` is called for each exit that the
    /// launcher did not cause, and can end the job. It sees a failure before the exits that the
    /// failure caused.
    pub fn run(
        &self,
        mut command: impl FnMut(u32) -> Command,
        mut on_exit: impl FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Outcome, LaunchError> {
        Supervisor::new(self, None, &mut command, &mut on_exit)?.run()
    }

    /// Like [`Job::run`], but as the last work of a single-threaded process. This takes over the
    /// process's signals, and leaves no descendant behind even if the process is killed.
    ///
    /// The call forks, and returns in the child. The parent exits with the child's status.
    pub fn run_as_main(
        &self,
        mut command: impl FnMut(u32) -> Command,
        mut on_exit: impl FnMut(&Exit) -> ControlFlow<()>,
    ) -> Result<Outcome, LaunchError> {
        let subreaper = Subreaper::start(self.outlive)?;
        Supervisor::new(self, Some(subreaper), &mut command, &mut on_exit)?.run()
    }
}
