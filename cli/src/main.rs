//! The `tautline` command.

use std::process::ExitCode;

use clap::Parser;

mod bench;
mod info;
mod run;

/// Of all JSON output. Fields may be added under it; it changes if one goes or changes its meaning.
const SCHEMA_VERSION: u32 = 1;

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
    // A bad setting is a mistake of usage, like a bad option.
    status.unwrap_or_else(|error: tautline::SettingsError| {
        complain(error);
        ExitCode::from(2)
    })
}

/// Writes a line to standard error in one piece, which ranks' output cannot split.
fn complain(what: impl std::fmt::Display) {
    use std::io::Write;
    // If that is closed, the exit status still tells.
    let _ = std::io::stderr().write_all(format!("tautline: {what}\n").as_bytes());
}
