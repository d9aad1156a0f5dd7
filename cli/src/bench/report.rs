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

/// The heading of a column in the table of messages, and how a row fills it.
type Column = (&'static str, fn(&MessageRow) -> String);

const COLUMNS: [Column; 10] = [
    ("median", |row| time(row.latency_median_ns)),
    ("p99", |row| time(row.latency_p99_ns)),
    ("line", |row| time(row.latency_line_ns)),
    ("each", |row| time(row.stream_message_ns)),
    ("line", |row| time(row.stream_line_ns)),
    ("msg/s", |row| format!("{:.0}", row.messages_per_second)),
    ("MB/s", |row| format!("{:.1}", row.bytes_per_second / 1e6)),
    ("each", |row| time(row.window_message_ns)),
    ("line", |row| time(row.window_line_ns)),
    ("memcpy", |row| time(row.memcpy_ns)),
];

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
            let limit = size(*eager_limit_bytes);
            writeln!(out, "path: {transport} ({description}), eager up to {limit}")?;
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
        let headings = COLUMNS.map(|(heading, _)| format!("{heading:>10}"));
        writeln!(out, "{:>8}{}", "size", headings.concat())?;
        for row in &self.messages {
            let cells = COLUMNS.map(|(_, cell)| format!("{:>10}", cell(row)));
            writeln!(out, "{:>8}{}", size(row.size_bytes), cells.concat())?;
        }
        writeln!(
            out,
            "\nFloors in the same run: line is a bare cache-line hand-over between the two ranks,"
        )?;
        writeln!(out, "and memcpy is one copy of the message.")
    }
}
