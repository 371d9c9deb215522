//! Tells whether a signal was sent to unstall alone, or to its whole process group, as Ctrl-C is. The kernel does not
//! say, and a program that gets a signal twice often takes the second as "do not save". So an idle process stands in
//! the group, and dies of whatever the program gets too.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

/// A scheduler signals a job's processes one after another.
const SPREAD: Duration = Duration::from_millis(30);

pub struct Witness(Option<Child>);

impl Witness {
    pub fn new() -> Self {
        let mut command = Command::new("sh");
        command
            .args(["-c", "ulimit -c 0; exec cat"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        Self(command.spawn().ok())
    }

    pub fn pid(&self) -> Option<u32> {
        self.0.as_ref().map(Child::id)
    }

    /// A process with a signal pending dies before it can echo anything.
    pub fn has_died(&mut self) -> bool {
        std::thread::sleep(SPREAD);
        let Some(Child { stdin: Some(input), stdout: Some(output), .. }) = &mut self.0 else { return false };
        input.write_all(b"?").and_then(|()| output.read_exact(&mut [0])).is_err()
    }
}
