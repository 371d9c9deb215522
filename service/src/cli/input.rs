//! The flags that say how a trace is read and which part is judged.

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use indicatif::{ProgressBar, ProgressStyle};
use unstall_analysis::{Report, Selection};
use unstall_ingest::{Converter, Part, Trace, printable};

use super::values;

/// A trace with fewer rows is done before a progress bar could be read.
const ROWS_WORTH_A_BAR: u64 = 2_000_000;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading")]
pub struct Input {
    /// Judge only the NVTX ranges of this name, from the first to the last
    #[arg(long, value_name = "NAME", conflicts_with_all = ["from", "to"])]
    pub nvtx: Option<String>,
    /// Judge from this time after the capture's start, such as 1.5s
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub from: Option<i64>,
    /// Judge up to this time
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    pub to: Option<i64>,
    /// The nsys program, which exports .nsys-rep and .qdrep files [default: the one on PATH]
    #[arg(long, value_name = "PATH")]
    pub nsys: Option<PathBuf>,
    /// Refuse a trace that needs more memory than this, such as 8GB [default: what the machine has]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_memory: Option<u64>,
}

/// The machine's memory, or its share for this container or job.
pub fn machine_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    Some(system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory))
        .filter(|&bytes| bytes > 0)
        .unwrap_or(u64::MAX)
}

pub fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy())
}

pub fn progress_bar(length: u64, template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(length).with_style(style.progress_chars("=> ")).with_finish(indicatif::ProgressFinish::AndClear)
}

impl Input {
    pub fn selection(&self) -> Selection {
        match (&self.nvtx, self.from, self.to) {
            (Some(name), ..) => Selection::Nvtx(name.clone()),
            (None, None, None) => Selection::Work,
            (None, from, to) => Selection::Between { from, to },
        }
    }

    pub fn converter(&self) -> Converter {
        self.nsys.clone().map_or(Converter::OnPath, Converter::Given)
    }

    pub fn options(&self) -> unstall_ingest::Options {
        let mut options = unstall_ingest::Options::default();
        options.converter = self.converter();
        options.max_memory = Some(self.max_memory.unwrap_or_else(machine_memory));
        options.part = match self.selection() {
            Selection::Nvtx(name) => Part::Range(name),
            Selection::Between { from, to } => Part::Between(from, to),
            _ => Part::All,
        };
        options
    }

    /// Reads a trace and works on it, with a progress bar on a terminal if it is large.
    pub fn with_trace<T>(
        &self,
        path: &Path,
        work: impl FnOnce(Trace) -> Result<T, unstall_analysis::Error>,
    ) -> Result<T> {
        let (bar, mut options) = (progress_bar(0, "{spinner} {msg} [{bar:40}] {percent}% {elapsed}"), self.options());
        if std::io::stderr().is_terminal() {
            let bar = bar.clone();
            options.progress = Some(Box::new(move |read, rows| {
                if rows >= ROWS_WORTH_A_BAR {
                    // Reading takes about half of the time.
                    bar.set_length(2 * rows);
                    bar.set_message("reading");
                    bar.set_position(read);
                }
            }));
        }
        let trace = unstall_ingest::open(path, &options)?;
        if bar.length() > Some(0) {
            bar.set_message("replaying");
            bar.enable_steady_tick(std::time::Duration::from_millis(120));
        }
        work(trace).with_context(|| path.display().to_string())
    }

    pub fn analysis(&self, name: String, ignore: &[String]) -> unstall_analysis::Options {
        let mut options = unstall_analysis::Options::default();
        (options.name, options.window, options.ignore) = (name, self.selection(), ignore.to_vec());
        options
    }

    pub fn analyze(&self, path: &Path, ignore: &[String]) -> Result<Report> {
        self.with_trace(path, |trace| unstall_analysis::analyze(trace, &self.analysis(file_name(path), ignore)))
    }
}
