//! Which profiler made a trace, and what to tell its user about recording.

/// The profiler that recorded a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Source {
    /// Nsight Systems.
    #[default]
    Nsight,
    /// `torch.profiler`.
    TorchProfiler,
    /// `unstall run`.
    Recorder,
    /// A GPU core dump, which shows one moment and has no times.
    CoreDump,
}

/// How to get what a trace lacks, in the terms of its profiler.
pub struct Advice {
    /// When CUDA was not traced at all.
    pub record_again: &'static str,
    /// When the program's end cost its records.
    pub stop_first: &'static str,
    /// When some processes lost their records, and others did not.
    pub let_workers_exit: &'static str,
    /// When the GPU rows were lost, or the profiler reported an error.
    pub newer_profiler: &'static str,
    /// When rows are missing from the file, or damaged.
    pub export_again: &'static str,
    /// When the work of graph launches is missing.
    pub record_graphs: &'static str,
    /// What to record with, to get each of these.
    pub launch_stack: &'static str,
    pub native_stacks: &'static str,
    pub python_stacks: &'static str,
    pub native_samples: &'static str,
    pub python_samples: &'static str,
    pub ranges: &'static str,
    pub graph_nodes: &'static str,
    pub gpu_size: &'static str,
    pub sync_targets: &'static str,
    /// Whether a Python frame's line is where its function starts.
    pub names_functions: bool,
    /// What this profiler never records and so cannot be checked, and what does record it.
    pub never_recorded: Option<(&'static str, &'static str)>,
}
