//! What a subcommand leaves behind: its standard output and its exit status.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use clap::ValueEnum;
use unstall_analysis::report::Status;
use unstall_ingest::Ending;

/// The exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Done,
    GateFailed,
    CouldNot,
    /// A recorded program did not come to a good end.
    Program(u8),
}

/// What the gates made of a run, and its verdict; of several, the worst.
#[derive(Clone, Copy)]
pub struct Judged {
    pub outcome: Outcome,
    pub status: Status,
}

/// As timeout(1) has it.
const TIMED_OUT: u8 = 124;

/// For `--help`.
pub const RUN_STATUSES: &str = "Exit status: the program's own if it failed; 128 plus the signal if the run was \
                                cancelled; 1 if a gate failed, or a CUDA error lost work; 124 if --timeout ended a \
                                program that hung or cannot be judged; 2 if nothing could be analysed; otherwise 0.";

impl Outcome {
    /// It is 0 only if the program came to a good end, or was running well when its time was up.
    pub fn of_run(ending: Ending, diagnosis: Result<Judged>) -> Result<Self> {
        let own = match ending {
            Ending::Exited(status @ 1..) => Some(status),
            Ending::Killed(signal) | Ending::Stopped(Some(signal)) => Some(128 + signal),
            _ => None,
        };
        if let Some(status) = own {
            _ = diagnosis.inspect_err(crate::messages::complain);
            return Ok(Self::Program(status as u8));
        }
        Ok(match diagnosis? {
            Judged { outcome: Self::Done, status: Status::Hung | Status::CannotTell }
                if ending == Ending::Stopped(None) =>
            {
                Self::Program(TIMED_OUT)
            }
            Judged { outcome: Self::Done, status: Status::Hung | Status::Failed } => Self::Program(1),
            Judged { outcome, .. } => outcome,
        })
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
