//! The `tautline` command.

use std::process::ExitCode;

use clap::Parser;

mod bench;
mod info;
mod run;

/// Starts, measures and inspects Tautline jobs.
#[derive(Parser)]
#[command(name = "tautline", version)]
enum Cli {
    Run(run::Args),
    Bench(bench::Args),
    Info(info::Args),
}

fn main() -> ExitCode {
    match Cli::parse() {
        Cli::Run(args) => run::main(&args),
        Cli::Bench(args) => bench::main(&args),
        Cli::Info(args) => info::main(&args),
    }
}

/// Writes a line to standard error in one piece, which ranks' output cannot split.
fn complain(what: impl std::fmt::Display) {
    use std::io::Write;
    // If that is closed, the exit status still tells.
    let _ = std::io::stderr().write_all(format!("tautline: {what}\n").as_bytes());
}
