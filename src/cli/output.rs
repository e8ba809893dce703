//! Writes to standard output without panicking.

use std::io::{ErrorKind, Write};

use anyhow::{Context, Result};

/// Like `println!`, but returns a `Result`. See [`write_line`].
macro_rules! print_line {
    ($($arguments:tt)*) => {
        $crate::cli::output::write_line(&format!($($arguments)*))
    };
}
pub(super) use print_line;

/// Ignores a closed pipe, as in `payonce openapi | head -1`, so that the command finishes with its own exit code.
/// Returns any other error, such as a full disk.
pub fn write_line(line: &str) -> Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write to standard output"),
    }
}
