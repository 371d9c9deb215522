//! The incidents' folders, and who is told of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};

use super::look::Findings;
use crate::messages::{describe, tell};
use crate::recorder::wait_until;
use crate::{files, report_files};

pub const RECORDING: &str = "recording.unstall";
/// A hook that takes longer goes on by itself.
const HOOK_TIME: Duration = Duration::from_secs(60);

pub struct Incidents {
    pub folder: PathBuf,
    pub most: usize,
    pub hook: Option<String>,
    pub server: Option<String>,
}

impl Incidents {
    /// With those of earlier runs, as a job that is restarted has the same folder.
    fn numbers(&self) -> Vec<u64> {
        let names = self.folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        let mut numbers: Vec<u64> =
            names.filter_map(|name| name.to_str()?.strip_prefix("incident-")?.parse().ok()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Writes the next folder, and returns its name. The first and the latest are kept.
    pub fn save(&self, found: &Findings) -> Result<String> {
        let numbers = self.numbers();
        let name = format!("incident-{}", numbers.last().map_or(1, |last| last.saturating_add(1)));
        let folder = self.folder.join(&name);
        files::create_folder(&folder)?;
        files::copy(&found.recording, &folder.join(RECORDING))
            .and_then(|()| found.write(&folder))
            .inspect_err(|_| _ = fs::remove_dir(&folder))?;
        for old in numbers.iter().skip(1).take((numbers.len() + 1).saturating_sub(self.most)) {
            // What a user has put there stays, and the folder with it.
            let old = self.folder.join(format!("incident-{old}"));
            _ = report_files::clear(&old);
            _ = fs::remove_file(old.join(RECORDING));
            _ = fs::remove_dir(old);
        }
        Ok(name)
    }

    fn run_hook(hook: &str, folder: &Path) -> Result<()> {
        let mut command = Command::new("sh");
        command.args(["-c", &format!("{hook} \"$@\""), "sh"]).arg(std::path::absolute(folder)?);
        let mut child =
            command.stdin(Stdio::null()).stdout(std::io::stderr()).spawn().context("cannot run --on-incident")?;
        // The thread that looks after the program may reap it first.
        wait_until(Some(HOOK_TIME), || !matches!(child.try_wait(), Ok(None)));
        Ok(())
    }

    pub fn announce(&self, name: &str, title: &str) {
        let folder = self.folder.join(name);
        let hooked = self.hook.iter().map(|hook| Self::run_hook(hook, &folder));
        let sent = self.server.iter().map(|server| {
            let address = crate::cli::upload::send(server, &folder.join(RECORDING), title)?;
            tell(&format!("unstall: sent it to {address}"));
            Ok(())
        });
        hooked.chain(sent).filter_map(Result::err).for_each(|error| tell(&format!("unstall: {}", describe(&error))));
    }
}
