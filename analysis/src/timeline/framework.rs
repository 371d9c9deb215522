//! What a program is written in, so that advice comes in its terms.

use unstall_ingest::Shape;

use super::{LONG_GAP, Timeline};
use crate::units::US;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Framework {
    #[default]
    Cuda,
    PyTorch,
    Jax,
    CuPy,
}

/// Whether XLA's autotuner runs this kernel round those that it tries, as a part of compiling.
pub(crate) fn is_autotuning(shape: &Shape) -> bool {
    let checks = ["RedzoneAllocatorKernel", "DelayKernel", "RepeatBufferKernel", "xla_fp_comparison"];
    checks.iter().any(|name| shape.name.starts_with(name))
}

impl Framework {
    /// By the prefixes that each library gives its threads, ranges and kernels.
    pub(super) fn detect(timeline: &Timeline) -> Self {
        let has_kernel = |prefix: &str| {
            timeline.shapes.iter().any(|shape| shape.full_name.trim_start_matches("void ").starts_with(prefix))
        };
        let has_range = |prefix: &str| timeline.range_names.iter().any(|name| name.text.starts_with(prefix));
        let is_xla = |name: &str| {
            ["loop_", "input_", "gemm_"].iter().any(|kind| name.starts_with(kind)) && name.contains("fusion")
        };
        let has_fusions = timeline.shapes.iter().any(|shape| is_xla(&shape.name));
        if has_kernel("at::")
            || has_range("aten::")
            || timeline.threads.iter().any(|thread| thread.name.starts_with("pt_"))
        {
            Self::PyTorch
        } else if has_range("XlaModule") || timeline.range_names.iter().any(|name| name.domain == "TSL") || has_fusions
        {
            Self::Jax
        } else if has_kernel("cupy_") {
            Self::CuPy
        } else {
            Self::Cuda
        }
    }

    /// A pause up to this long between two launches is the cost of making them, and not the program's own work.
    pub(crate) fn longest_dispatch(self) -> i64 {
        match self {
            Self::Cuda => 20 * US,
            Self::PyTorch | Self::CuPy => LONG_GAP,
            Self::Jax => 500 * US,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Cuda => "CUDA",
            Self::PyTorch => "PyTorch",
            Self::Jax => "JAX",
            Self::CuPy => "CuPy",
        }
    }
}
