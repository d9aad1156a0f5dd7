//! `tautline bench`: measures this host, or whatever hosts a launcher has put the ranks on.

mod floor;
mod messages;
mod operations;
mod report;
mod statistics;
mod timer;

use std::process::{Command, ExitCode};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tautline::launch::Job;
use tautline::{Endpoint, ErrorKind, Settings, SettingsError};

use self::floor::CacheLinePair;
use self::report::Report;
use self::timer::Timer;
use crate::output::print_error;

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const MAX_SIZE_BYTES: usize = 16 << 30;

/// Measure latency, message rate and bandwidth
///
/// Alone, it starts two ranks on this host. Under a launcher, it measures messages between ranks 0
/// and 1, and collectives and one-sided access over all ranks.
#[derive(clap::Args)]
pub struct Args {
    /// Message sizes, such as 8,4k,1MiB
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = size,
          default_value = "8,64,256,1k,4k,16k,64k,256k,1m,4m")]
    sizes: Vec<usize>,
    /// auto, shm, tcp or verbs [default: TAUTLINE_TRANSPORT, or auto]
    #[arg(long, value_name = "NAME")]
    transport: Option<String>,
    /// Check every byte that arrives; the times then include that
    #[arg(long)]
    verify: bool,
    /// How long to measure each figure
    #[arg(long, value_name = "TIME", value_parser = time, default_value = "250ms")]
    time: Duration,
    /// Leave out collectives and one-sided access
    #[arg(long)]
    messages_only: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn size(text: &str) -> Result<usize, String> {
    tautline::parse_size(text.trim(), ..=MAX_SIZE_BYTES)
        .ok_or("a size is at most 16 GiB, written like 8, 4k or 1MiB".into())
}

fn time(text: &str) -> Result<Duration, String> {
    tautline::parse_time(text.trim())
        .ok_or("a time is at most a year, written like 10ms or 2s".into())
}

pub fn main(args: &Args) -> Result<ExitCode, SettingsError> {
    let mut settings = Settings::from_env()?.printing_by_default();
    if let Some(transport) = &args.transport {
        settings.set("TAUTLINE_TRANSPORT", transport)?;
    }
    Ok(run(args, &settings).unwrap_or_else(|error| {
        // A setting that only the card could refuse is still a bad setting.
        let kind = error.downcast_ref().map(tautline::Error::kind);
        print_error(error);
        ExitCode::from(if kind == Some(ErrorKind::Invalid) { 2 } else { 1 })
    }))
}

fn run(args: &Args, settings: &Settings) -> Result<ExitCode> {
    let endpoint = Endpoint::join(settings)?;
    if endpoint.world().size() == 1 {
        endpoint.close()?;
        let program = std::env::current_exe()?;
        return Ok(crate::run::launch(&Job::new(2), |_| {
            let mut command = Command::new(&program);
            // Override the launcher. If the ranks were jobs of one too, each would start two more.
            command.args(std::env::args_os().skip(1)).env("TAUTLINE_LAUNCHER", "run");
            command
        }));
    }
    let report = measure(&endpoint, args)?;
    let is_reporter = endpoint.world().rank() == 0;
    endpoint.close()?;
    if is_reporter {
        report.print(args.json)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn measure(endpoint: &Endpoint, args: &Args) -> Result<Report> {
    let world = endpoint.world();
    let operations = if args.messages_only { &[] } else { &operations::ALL[..] };
    let steps = (args.sizes.len() + operations.len()) as u64;
    // The bar is drawn only on a terminal.
    let progress = if world.rank() == 0 { ProgressBar::new(steps) } else { ProgressBar::hidden() };
    progress.set_style(ProgressStyle::with_template("{bar:24} {pos}/{len} {msg}")?);

    let Args { time, verify, .. } = *args;
    let mut report = Report::new(world.size(), verify);
    if world.rank() < 2 {
        let line = CacheLinePair::connect(world)?;
        let mut timer = Timer { world, ranks: 2, time, verify, line };
        for &bytes in &args.sizes {
            progress.set_message(format!("messages of {}", report::size(bytes)));
            report.messages.push(messages::measure(&mut timer, bytes, &mut report.notes)?);
            progress.inc(1);
        }
        report.path = world.path(1)?.map(Into::into);
    }
    let mut timer = Timer { world, ranks: world.size(), time, verify, line: None };
    for operation in operations {
        progress.set_message(operation.name);
        report.operations.push(operations::measure(&mut timer, operation)?);
        progress.inc(1);
    }
    progress.finish_and_clear();
    Ok(report)
}
