//! The flags that say how a trace is read and which part is judged.

use std::path::{Path, PathBuf};
use std::sync::Once;

use anyhow::{Context, Result};
use unstall_analysis::{Analysis, Error, Report, Selection, Stop};
use unstall_ingest::{Converter, Ending};

use super::progress;
use crate::load::{Request, file_name};
use crate::messages::tell;
use crate::{memory, values};

/// The program itself needs a part of this, so a lower limit only refuses traces by their rows.
const LEAST_MEMORY: u64 = 128 << 20;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Reading")]
pub struct Input {
    /// Judge from the first GPU work to the last [default: the steady steps of the program's loop, if it has one]
    #[arg(long, conflicts_with_all = ["steps", "nvtx", "from", "to"])]
    pub whole: bool,
    /// Judge only these steps, such as 10..20 for the ten from step 10. The first step of the warm-up is step 0
    #[arg(long, value_name = "FROM..TO", value_parser = values::steps, conflicts_with_all = ["nvtx", "from", "to"])]
    pub steps: Option<Selection>,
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
    /// Use no more memory than this, such as 8GB [default: what the machine, the container or the job has]
    #[arg(long, value_name = "SIZE", value_parser = values::size)]
    pub max_memory: Option<u64>,
    /// How a recorded program ended, which its export does not hold.
    #[arg(skip)]
    pub ending: Option<Ending>,
    /// Set inside another program, which is stopped this way, and never ended for its memory.
    #[arg(skip)]
    pub guest: Option<Stop>,
}

impl Input {
    pub fn selection(&self) -> Selection {
        match (&self.nvtx, self.from, self.to) {
            (Some(name), ..) => Selection::Nvtx(name.clone()),
            (None, None, None) if self.whole => Selection::Work,
            (None, None, None) => self.steps.clone().unwrap_or(Selection::Steady),
            (None, from, to) => Selection::Between { from, to },
        }
    }

    /// The same flags, but the whole trace where they select nothing.
    pub fn or_whole(&self) -> Self {
        Self { whole: self.whole || self.steps.is_none(), ..self.clone() }
    }

    pub fn converter(&self) -> Converter {
        self.nsys.clone().map_or(Converter::OnPath, Converter::Given)
    }

    /// From now on, ends the process if it passes the limit for so many analyses at once.
    pub fn guard_memory(&self, analyses: usize) {
        static GUARD: Once = Once::new();
        GUARD.call_once(|| {
            // Past all that there is, the kernel would end it without a word.
            let most = memory::available() / 20 * 19;
            let limit = self.max_memory.map_or(most, |each| each.saturating_mul(analyses as u64).max(LEAST_MEMORY));
            memory::watch(limit, move || {
                let _swept = unstall_ingest::litter::sweep();
                tell(&format!(
                    "error: this needs more memory than the limit of {}; narrow the window with --from and --to or \
                     --nvtx, ask for less, or raise --max-memory",
                    unstall_analysis::units::bytes(limit)
                ));
                std::process::exit(2);
            });
        });
    }

    /// `name` is what the report calls the trace.
    pub fn request(&self, name: String, ignore: &[String]) -> Request {
        if self.guest.is_none() {
            self.guard_memory(1);
        }
        let mut request = Request {
            converter: self.converter(),
            max_memory: self.max_memory,
            read_sources: true,
            ending: self.ending,
            ..Request::default()
        };
        request.analysis.name = name;
        request.analysis.window = self.selection();
        request.analysis.ignore = ignore.to_vec();
        request.analysis.stop = self.guest.clone().unwrap_or_default();
        request
    }

    pub fn with_analysis<T>(&self, path: &Path, ask: impl FnOnce(&Analysis) -> Result<T, Error>) -> Result<T> {
        with_analysis(&self.request(file_name(path), &[]), path, ask)
    }

    pub fn analyze(&self, path: &Path, ignore: &[String]) -> Result<Report> {
        with_analysis(&self.request(file_name(path), ignore), path, Analysis::report)
    }
}

/// Reads a trace, sets its analysis up, and hands that over.
pub fn load<T>(request: &Request, path: &Path, then: impl FnOnce(Analysis) -> Result<T, Error>) -> Result<T> {
    progress::during("reading", |line| {
        let (shown, stop, mut options) = (line.downgrade(), request.analysis.stop.clone(), request.reading());
        options.progress = Some(Box::new(move |read, rows| {
            stop.check();
            shown
                .upgrade()
                .inspect(|line| line.set_message(format!("reading, {}%", 100 * read.min(rows) / rows.max(1))));
        }));
        let trace = request.open(path, &options)?;
        line.set_message(format!("analysing {} calls", unstall_analysis::units::number(trace.calls.len() as u64)));
        Analysis::new(trace, &request.analysis).and_then(then).with_context(|| path.display().to_string())
    })
}

pub fn with_analysis<T>(request: &Request, path: &Path, ask: impl FnOnce(&Analysis) -> Result<T, Error>) -> Result<T> {
    load(request, path, |analysis| ask(&analysis))
}
