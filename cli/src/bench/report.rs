//! The results, as a table or as JSON.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde::Serialize;

use crate::output::SCHEMA_VERSION;

#[derive(Serialize)]
pub struct Report {
    schema_version: u32,
    version: &'static str,
    ranks: usize,
    verified: bool,
    pub path: Option<Path>,
    pub notes: BTreeSet<String>,
    pub messages: Vec<MessageRow>,
    pub operations: Vec<OperationRow>,
}

#[derive(Serialize)]
pub struct Path {
    transport: &'static str,
    description: String,
    fallback: Option<String>,
    eager_limit_bytes: usize,
}

#[derive(Serialize)]
pub struct MessageRow {
    pub size_bytes: usize,
    pub latency_median_ns: f64,
    pub latency_p99_ns: f64,
    /// The time of a bare cache-line transfer, measured alongside the latency.
    pub latency_line_ns: Option<f64>,
    /// The time per message of blocking sends and receives, back to back.
    pub stream_message_ns: f64,
    pub stream_line_ns: Option<f64>,
    /// The time per message of non-blocking calls, a window at a time. The rates follow from this.
    pub window_message_ns: f64,
    pub window_line_ns: Option<f64>,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
    pub memcpy_ns: f64,
}

#[derive(Serialize)]
pub struct OperationRow {
    pub name: &'static str,
    pub size_bytes: usize,
    pub time_ns: f64,
}

impl From<tautline::Path> for Path {
    fn from(path: tautline::Path) -> Self {
        let tautline::Path { transport, description, fallback, eager_limit_bytes, .. } = path;
        Self { transport: transport.name(), description, fallback, eager_limit_bytes }
    }
}

pub fn size(bytes: usize) -> String {
    let units = [(30, "GiB"), (20, "MiB"), (10, "KiB")];
    let unit = units.into_iter().find(|(shift, _)| bytes != 0 && bytes.is_multiple_of(1 << shift));
    unit.map_or(format!("{bytes} B"), |(shift, name)| format!("{} {name}", bytes >> shift))
}

fn time(ns: impl Into<Option<f64>>) -> String {
    match ns.into() {
        None => "-".into(),
        Some(ns @ ..1e4) => format!("{ns:.0} ns"),
        Some(ns @ ..1e6) => format!("{:.1} µs", ns / 1e3),
        Some(ns) => format!("{:.2} ms", ns / 1e6),
    }
}

impl Report {
    pub fn new(ranks: usize, verified: bool) -> Self {
        let (path, notes, messages, operations) = Default::default();
        let (schema_version, version) = (SCHEMA_VERSION, env!("CARGO_PKG_VERSION"));
        Self { schema_version, version, ranks, verified, path, notes, messages, operations }
    }

    pub fn print(&self, json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if json {
            serde_json::to_writer_pretty(&mut out, self)?;
            return writeln!(out);
        }
        if let Some(Path { transport, description, fallback, eager_limit_bytes }) = &self.path {
            writeln!(
                out,
                "path: {transport} ({description}), eager up to {}",
                size(*eager_limit_bytes)
            )?;
            writeln!(out, "fallback: {}", fallback.as_deref().unwrap_or("none"))?;
        }
        self.notes.iter().try_for_each(|note| writeln!(out, "note: {note}"))?;
        if self.verified {
            writeln!(out, "every byte was verified, which the times include")?;
        }
        self.print_messages(&mut out)?;
        if !self.operations.is_empty() {
            writeln!(out, "\n{:<12}{:>8}{:>10}", format!("{} ranks", self.ranks), "size", "time")?;
        }
        self.operations.iter().try_for_each(|row| {
            writeln!(out, "{:<12}{:>8}{:>10}", row.name, size(row.size_bytes), time(row.time_ns))
        })
    }

    fn print_messages(&self, out: &mut impl Write) -> io::Result<()> {
        let titles = (" one-way latency ", " stream ", " window of non-blocking messages ");
        writeln!(out, "\n{:8} {:-^29} {:-^19} {:-^49}", "", titles.0, titles.1, titles.2)?;
        let mut line = |cells: [&str; 11]| {
            write!(out, "{:>8}", cells[0])?;
            cells[1..].iter().try_for_each(|cell| write!(out, "{cell:>10}"))?;
            writeln!(out)
        };
        line([
            "size", "median", "p99", "line", "each", "line", "msg/s", "MB/s", "each", "line",
            "memcpy",
        ])?;
        for row in &self.messages {
            line([
                &size(row.size_bytes),
                &time(row.latency_median_ns),
                &time(row.latency_p99_ns),
                &time(row.latency_line_ns),
                &time(row.stream_message_ns),
                &time(row.stream_line_ns),
                &format!("{:.0}", row.messages_per_second),
                &format!("{:.1}", row.bytes_per_second / 1e6),
                &time(row.window_message_ns),
                &time(row.window_line_ns),
                &time(row.memcpy_ns),
            ])?;
        }
        writeln!(
            out,
            "\nFloors in the same run: line is a bare cache-line hand-over between the two ranks,"
        )?;
        writeln!(out, "and memcpy is one copy of the message.")
    }
}
