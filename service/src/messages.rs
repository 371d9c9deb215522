//! Messages on standard error, and errors as one line.

use std::io::{self, Write};

use unstall_ingest::printable;

/// One line on standard error.
pub fn tell(text: &str) {
    _ = writeln!(io::stderr(), "{}", printable(text));
}

/// An error and its causes as one line. A cause that the line already holds is not repeated.
pub fn describe(error: &anyhow::Error) -> String {
    let line = error
        .chain()
        .map(ToString::to_string)
        .reduce(|line, cause| if line.contains(&cause) { line } else { format!("{line}: {cause}") });
    printable(&line.unwrap_or_default())
}

pub fn complain(error: &anyhow::Error) {
    tell(&format!("error: {}", describe(error)));
}
