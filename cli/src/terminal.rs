//! The standard streams: messages, and the width to fit.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use jemalloc_profile::internal::report::printable;
use terminal_size::{Height, Width};

/// Whether a path stands for standard input or output.
pub fn is_dash(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn warn(message: impl Display) {
    // There is nowhere else to report that standard error is closed.
    let _ = writeln!(io::stderr(), "jeheap: {}", printable(&message.to_string()));
}

/// The width to fit: `COLUMNS`, or else the terminal's. A pipe or a file gets whole names.
pub fn width() -> Option<usize> {
    width_of(terminal_size::terminal_size_of(io::stdout()))
}

/// Like [`width`], for another stream, whose terminal has this size.
pub fn width_of(terminal: Option<(Width, Height)>) -> Option<usize> {
    let given = std::env::var("COLUMNS")
        .ok()
        .and_then(|text| text.parse().ok());
    (given.or(terminal.map(|(Width(columns), _)| columns.into()))).filter(|&width| width > 0)
}
