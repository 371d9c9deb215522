//! The command that starts unstall anew.

use std::ffi::OsString;
use std::io;
use std::sync::OnceLock;

/// Set where this process is an interpreter.
pub static INTERPRETER: OnceLock<Vec<OsString>> = OnceLock::new();

pub fn words() -> io::Result<Vec<OsString>> {
    INTERPRETER.get().cloned().map_or_else(|| Ok(vec![std::env::current_exe()?.into()]), Ok)
}
