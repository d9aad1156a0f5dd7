//! `tautline run`: starts ranks on this host.

use std::ffi::OsString;
use std::ops::ControlFlow;
use std::process::{Command, ExitCode};

use tautline::launch::{Exit, Job, MAX_SIZE};

use crate::output::print_error;

/// Start the ranks of a job on this host
///
/// The first rank that fails ends the job, and its status becomes that of this command. Standard
/// input goes to rank 0.
#[derive(clap::Args)]
pub struct Args {
    /// How many ranks to start
    #[arg(short = 'n', long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_SIZE)))]
    ranks: u32,
    /// Let the other ranks carry on when one fails
    #[arg(long)]
    keep_going: bool,
    /// Restart a rank that fails, up to N times for the whole job
    #[arg(long, value_name = "N", default_value_t = 0)]
    respawn: u32,
    /// Let each rank use all CPUs, instead of binding it to a share of them
    #[arg(long)]
    no_bind: bool,
    /// Let the ranks carry on if this command is killed outright
    #[arg(long)]
    outlive: bool,
    /// The program and its arguments
    #[arg(value_name = "PROGRAM", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(args: &Args) -> ExitCode {
    let mut job = Job::new(args.ranks);
    job.keep_going = args.keep_going;
    job.respawns = args.respawn;
    job.bind = !args.no_bind;
    job.outlive = args.outlive;
    launch(&job, |_| {
        let mut command = Command::new(&args.command[0]);
        command.args(&args.command[1..]);
        command
    })
}

/// Runs a job as this process's last work, and prints a line for each failure. The process must
/// still be single-threaded.
pub fn launch(job: &Job, command: impl FnMut(u32) -> Command) -> ExitCode {
    let report = |exit: &Exit| {
        if !exit.status.success() {
            print_error(exit);
        }
        ControlFlow::Continue(())
    };
    ExitCode::from(match job.run_as_main(command, report) {
        Ok(outcome) => outcome.status(),
        Err(error) => {
            print_error(&error);
            error.status()
        }
    })
}
