//! What the subcommands' output has in common.

use std::fmt::Display;
use std::io::{self, Write};

/// The version of all JSON output. It changes when a field is removed or changes its meaning, but
/// not when a field is added.
pub const SCHEMA_VERSION: u32 = 1;

/// Writes a line to standard error with one call, so that the ranks' output cannot split it.
pub fn print_error(message: impl Display) {
    // If standard error is closed, the exit status still shows the failure.
    let _ = io::stderr().write_all(format!("tautline: {message}\n").as_bytes());
}
