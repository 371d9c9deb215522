//! How a trace is read and analysed, whoever asks for it.

use std::path::Path;

use unstall_analysis::{Analysis, Selection};
use unstall_ingest::{Converter, Ending, Part, Trace, printable};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub analysis: unstall_analysis::Options,
    pub converter: Converter,
    /// By default, what the machine has.
    pub max_memory: Option<u64>,
    pub max_unpacked: Option<u64>,
    /// Only for a user's own files on their own machine.
    pub read_sources: bool,
    /// How the recorded program ended, where the trace cannot know.
    pub ending: Option<Ending>,
}

impl Request {
    /// `options` are those of [`Self::reading`], perhaps with a way to show progress.
    pub fn open(&self, path: &Path, options: &unstall_ingest::Options) -> Result<Trace, unstall_ingest::Error> {
        Analysis::warm_up();
        let mut trace = unstall_ingest::open(path, options)?;
        trace.capture.ending = self.ending.unwrap_or(trace.capture.ending);
        Ok(trace)
    }

    /// Options that read no more of a large trace than the analysis needs.
    pub fn reading(&self) -> unstall_ingest::Options {
        unstall_ingest::Options {
            converter: self.converter.clone(),
            max_memory: Some(self.max_memory.unwrap_or_else(crate::memory::available)),
            max_unpacked: self.max_unpacked,
            read_sources: self.read_sources,
            part: match &self.analysis.window {
                // A name as a report prints it may stand for many.
                Selection::Nvtx(name) if !name.contains(['#', '…', '>']) => Part::Range(name.clone()),
                &Selection::Between { from, to } => Part::Between(from, to),
                _ => Part::All,
            },
            ..Default::default()
        }
    }
}

pub fn file_name(path: &Path) -> String {
    printable(&path.file_name().unwrap_or(path.as_os_str()).to_string_lossy())
}
