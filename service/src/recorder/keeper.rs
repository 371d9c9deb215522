//! Saves a recording when unstall itself is killed. A shell outside the process group waits on a pipe, and if that
//! closes without a word, starts unstall anew to pack the logs.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};

/// The hidden subcommand that it starts.
pub const COMMAND: &str = "rescue";

pub struct Keeper(Option<Child>);

impl Keeper {
    pub fn new(logs: &Path, target: &Path) -> Self {
        let start = || {
            let mut command = Command::new("sh");
            command.args(["-c", "trap '' HUP INT TERM USR1 USR2; read word || exec \"$@\"", "sh"]);
            command.args(crate::launcher::words()?).arg(COMMAND).arg(logs).arg(std::path::absolute(target)?);
            command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        Self(start().ok())
    }

    pub fn pid(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        _ = self.0.as_mut().and_then(|shell| shell.stdin.as_mut()).map(|input| input.write_all(b"done\n"));
    }
}
