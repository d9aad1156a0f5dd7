//! `tautline info`: what works on this host, and what to do about the rest.

use std::io::{self, Write};
use std::process::ExitCode;

use serde_json::json;
use tautline::{Settings, SettingsError};
use tautline_driver::{Finding, Transport, survey};

use crate::output::{SCHEMA_VERSION, print_error};

/// Show which transports and devices are usable here, and why the others are not
#[derive(clap::Args)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<ExitCode, SettingsError> {
    let settings = Settings::from_env()?;
    let findings = survey(settings.driver_config());
    let transports: Vec<_> = findings.chunk_by(|a, b| a.transport == b.transport).collect();
    let required = settings.driver_config().transport;
    let print = if args.json { print_json } else { print_text };
    Ok(match print(&transports, required) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            print_error(format_args!("cannot write the report: {error}"));
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    })
}

fn print_text(transports: &[&[Finding]], required: Option<Transport>) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "tautline {}", env!("CARGO_PKG_VERSION"))?;
    if let Some(transport) = required {
        writeln!(out, "TAUTLINE_TRANSPORT allows only {transport}")?;
    }
    let subjects = transports.iter().copied().flatten().map(|finding| finding.subject.len());
    let width = subjects.max().unwrap_or(0);
    for findings in transports {
        let verdict = if findings[0].usable { "usable" } else { "not usable" };
        writeln!(out, "\n{}: {verdict}", findings[0].transport)?;
        for Finding { subject, usable, detail, advice, .. } in *findings {
            let answer = if *usable { "yes" } else { "no" };
            writeln!(out, "  {answer:3}  {subject:width$}  {detail}")?;
            if let Some(advice) = advice {
                writeln!(out, "       {:width$}  what to do: {advice}", "")?;
            }
        }
    }
    Ok(())
}

fn print_json(transports: &[&[Finding]], required: Option<Transport>) -> io::Result<()> {
    let finding = |finding: &Finding| {
        let Finding { subject, usable, detail, advice, .. } = finding;
        json!({ "subject": subject, "usable": usable, "detail": detail, "advice": advice })
    };
    let transport = |findings: &&[Finding]| {
        json!({
            "name": findings[0].transport.name(),
            "usable": findings[0].usable,
            "findings": findings.iter().map(finding).collect::<Vec<_>>(),
        })
    };
    let report = json!({
        "schema_version": SCHEMA_VERSION,
        "version": env!("CARGO_PKG_VERSION"),
        "transport": required.map_or("auto", Transport::name),
        "transports": transports.iter().map(transport).collect::<Vec<_>>(),
    });
    writeln!(io::stdout(), "{report:#}")
}
