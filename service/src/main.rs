//! The `unstall` command: its command line, its HTTP service and its renderers. It never analyses; a renderer
//! reads the report alone.

mod cli;
mod files;
mod http;
mod recorder;
mod render;
mod store;

use std::process::ExitCode;

use clap::Parser;

/// The system allocator returns large blocks slowly and unevenly; this one keeps a replay's arrays for the next.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    match cli::Cli::parse().run() {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) => {
            cli::complain(&error);
            ExitCode::from(cli::Outcome::CouldNot as u8)
        }
    }
}
