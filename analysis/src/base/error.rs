//! Why a question about a trace has no answer.

use polars::error::PolarsError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "it holds {count} ranks, and the limit is {limit} ranks in one file; record each rank into a file of its own, and analyse their folder"
    )]
    TooManyRanks { count: usize, limit: usize },
    #[error("the trace has no NVTX range \"{name}\"; {known}")]
    NoSuchRange { name: String, known: String },
    #[error("the window is empty: {0}")]
    EmptyWindow(String),
    #[error("the trace has no regular loop, so it has no steps to select; use --nvtx, or --from and --to")]
    NoSteps,
    #[error("the window holds no GPU work to replay")]
    NothingToReplay,
    #[error("there is no `{rule}` finding with a fix to replay; {known}")]
    NoSuchFix { rule: String, known: String },
    #[error("the trace has no kernel \"{name}\"; it has {known}")]
    NoSuchKernel { name: String, known: String },
    #[error("{}", .0.to_string().lines().next().unwrap_or_default())]
    Query(#[from] PolarsError),
}
