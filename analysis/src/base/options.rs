//! What to analyse.

/// The stretch of a trace to judge.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Selection {
    /// From the first GPU work to the last.
    #[default]
    Work,
    /// From the first NVTX range of this name to the end of the last, and of the work issued in them.
    Nvtx(String),
    /// Nanoseconds from the capture's start.
    Between { from: Option<i64>, to: Option<i64> },
    /// The steady steps of the program's loop; if it has none, as [`Self::Work`].
    Steady,
    /// The steps from one number up to, but not including, another. They count from 0, with the warm-up.
    Steps { from: Option<usize>, to: Option<usize> },
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// What the report calls the trace.
    pub name: String,
    pub window: Selection,
    /// Rules whose findings are left out.
    pub ignore: Vec<String>,
    pub stop: super::Stop,
}
