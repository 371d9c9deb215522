//! What a subcommand leaves behind: its standard output and its exit status.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::ValueEnum;

/// The exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    GateFailed,
    CouldNot,
    /// The status of a recorded program that failed.
    Program(u8),
}

impl Outcome {
    /// The status of a recorded program that failed comes before any other.
    pub fn of_run(failure: Option<u8>, diagnosis: Result<Self>) -> Result<Self> {
        let Some(status) = failure else { return diagnosis };
        _ = diagnosis.inspect_err(crate::messages::complain);
        Ok(Self::Program(status))
    }

    pub fn status(self) -> u8 {
        match self {
            Self::Done => 0,
            Self::GateFailed => 1,
            Self::CouldNot => 2,
            Self::Program(status) => status,
        }
    }
}

#[derive(Clone, Copy, Default, ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
    Markdown,
}

/// Writes to standard output, with colours only on a terminal. A reader that has gone, as `head` does, is no error.
pub fn print_with(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<Outcome> {
    let mut out = BufWriter::new(anstream::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("could not write the output"))
        }
        _ => Ok(Outcome::Done),
    }
}

pub fn print(text: &str) -> Result<Outcome> {
    print_with(|out| out.write_all(text.as_bytes()))
}
