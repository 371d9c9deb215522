//! What to analyse.

/// The stretch of a trace to judge.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub enum Selection {
    /// From the first GPU work to the last.
    #[default]
    Work,
    /// From the first NVTX range of this name to the end of the last, and of the work issued in them.
    Nvtx(String),
    /// Nanoseconds from the capture's start.
    Between { from: Option<i64>, to: Option<i64> },
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Options {
    /// What the report calls the trace.
    pub name: String,
    pub window: Selection,
    /// Rules whose findings are left out.
    pub ignore: Vec<String>,
}
