//! Looks at a recording while it is being made.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use unstall_analysis::views::pulse::{LONG_ENOUGH, Pulse, Slowdown};
use unstall_analysis::{Analysis, Options, Report, Selection};
use unstall_ingest::{Ending, Trace};

use crate::recorder::inject::Logs;
use crate::report_files;

/// A look begins with so many bytes of events, and takes more until it has so many steps.
const FIRST_BYTES: u64 = 2 << 20;
const ENOUGH_STEPS: usize = 24;
/// So many bytes are taken at most only to see a longer time.
const BYTES_FOR_TIME: u64 = 8 << 20;
/// Looks take at most one part in so many of a core.
const SPARING: u32 = 12;

fn read(recording: &Path) -> Result<Trace> {
    Ok(unstall_ingest::open(recording, &unstall_ingest::Options::default())?)
}

fn options(name: &str) -> Options {
    Options { name: name.to_owned(), window: Selection::Steady, ..Options::default() }
}

pub struct Findings {
    pub recording: PathBuf,
    pub report: Report,
    analysis: Analysis,
}

impl Findings {
    /// Of all that the logs hold.
    pub fn of_logs(logs: &Logs, name: &str, ending: Ending) -> Result<Self> {
        let recording = logs.snapshot(ending, u64::MAX)?;
        let analysis = Analysis::new(read(&recording)?, &options(name))?;
        Ok(Self { recording, report: analysis.report()?, analysis })
    }

    pub fn of_slowdown(recording: PathBuf, name: &str, slowdown: Slowdown) -> Result<Self> {
        let analysis = Analysis::of_slowdown(read(&recording)?, &options(name), slowdown)?;
        Ok(Self { recording, report: analysis.report()?, analysis })
    }

    /// So many launches may have shared a silence between them, and none need have taken more than its part.
    pub fn sharers(&self) -> u32 {
        self.analysis.untried_launches().max(1) as u32
    }

    /// With what `unstall merge` needs.
    pub fn write(&self, folder: &Path) -> Result<()> {
        report_files::write(
            folder,
            &self.report,
            || self.analysis.explorer(&self.report),
            Some(&self.analysis.ledgers()?),
        )
    }
}

/// Counts a program's steps.
pub struct Counter {
    pub pulse: Pulse,
    period: Duration,
    next: Instant,
    bytes: u64,
    /// The latest look did not reach back to the start.
    pub is_cut: bool,
}

impl Counter {
    pub fn every(period: Duration) -> Self {
        Self { pulse: Pulse::default(), period, next: Instant::now() + period, bytes: FIRST_BYTES, is_cut: false }
    }

    /// One whose look takes all that the logs hold.
    pub fn of_all() -> Self {
        Self { bytes: u64::MAX, ..Self::every(Duration::ZERO) }
    }

    pub fn is_due(&self) -> bool {
        Instant::now() >= self.next
    }

    /// Returns a slowdown that has lasted, with the recording that shows it.
    pub fn look(&mut self, logs: &Logs) -> Result<Option<(PathBuf, Slowdown)>> {
        let began = Instant::now();
        self.next = began + self.period;
        let recording = logs.snapshot(Ending::Stopped(None), self.bytes)?;
        let trace = read(&recording)?;
        self.is_cut = trace.capture.kept_from.is_some();
        let slowdown = Analysis::new(trace, &options(""))?.look(&mut self.pulse);
        let is_brief = self.pulse.steady_ns < LONG_ENOUGH && self.bytes < BYTES_FOR_TIME;
        if self.is_cut && (self.pulse.steady < ENOUGH_STEPS || is_brief) {
            self.bytes = self.bytes.saturating_mul(4);
        }
        self.next = began + self.period.max(SPARING * began.elapsed());
        Ok(slowdown.map(|slowdown| (recording, slowdown)))
    }
}
