//! The `tautline` command.

use std::process::ExitCode;

use clap::Parser;

// Each module imports only those above it.

// What the subcommands' output has in common.
mod output;
// `tautline run`.
mod run;
// `tautline info`.
mod info;
// `tautline bench`.
mod bench;

/// Starts, measures and inspects Tautline jobs.
#[derive(Parser)]
#[command(name = "tautline", version)]
enum Cli {
    Run(run::Args),
    Bench(bench::Args),
    Info(info::Args),
}

fn main() -> ExitCode {
    let status = match Cli::parse() {
        Cli::Run(args) => Ok(run::main(&args)),
        Cli::Bench(args) => bench::main(&args),
        Cli::Info(args) => info::main(&args),
    };
    // A bad setting is a usage error, so it gets the same status as a bad option.
    status.unwrap_or_else(|error: tautline::SettingsError| {
        output::print_error(error);
        ExitCode::from(2)
    })
}
