//! JAX, and XLA beneath it.

use unstall_ingest::Shape;

use super::{Library, begins};
use crate::base::US;

pub(crate) const JAX: &Library = &Library {
    name: "JAX",
    packages: &["jax/", "jaxlib/"],
    binaries: &["xla_cuda_plugin", "libjax"],
    functions: &["xla::", "stream_executor::"],
    ranges: &["XlaModule", "TSL"],
    generates: |kernel| begins(&kernel.name, &["loop_", "input_", "gemm_"]) && kernel.name.contains("fusion"),
    longest_dispatch: 500 * US,
    advice: ADVICE,
    ..Library::UNKNOWN
};

/// Whether XLA's autotuner runs this kernel round those that it tries, as a part of compiling.
pub(crate) fn is_autotuning(kernel: &Shape) -> bool {
    begins(&kernel.name, &["RedzoneAllocatorKernel", "DelayKernel", "RepeatBufferKernel", "xla_fp_comparison"])
}

const EARLY: &str = "start the transfer a step early, with jax.device_put or copy_to_host_async()";
const ALLOCATOR: &str = "use XLA's own allocator: unset XLA_PYTHON_CLIENT_ALLOCATOR";

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("allocator-sync", "device|host", ALLOCATOR),
    ("slow-call", "allocation", ALLOCATOR),
    ("blocking-copy", "upload|download", EARLY),
    ("pageable-copy", "upload|download", EARLY),
    ("excess-sync", "runtime|driver", "remove block_until_ready() from the loop"),
    ("copy-round-trip", "", "keep the array on the GPU: use jax.numpy in place of NumPy between these operations"),
    ("exposed-communication", "",
     "let XLA overlap them (XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true), or shard so that less is sent"),
    ("input-stall", "input",
     "prepare the next batches in other threads or processes, and start each jax.device_put a step early"),
    ("late-compile", "",
     "run with JAX_LOG_COMPILES=1 to see what changed; pad inputs to a few fixed shapes, mask the padding, and run \
      each shape once in the warm-up"),
    ("launch-bound", "dispatch",
     "put the whole step under one jax.jit, the optimizer's update too; or the loop itself, with lax.scan. Python in \
      it runs only once, so pass state and random keys as arguments"),
    ("output-stall", "",
     "call copy_to_host_async(), and save or process the arrays in another thread, without donating them meanwhile; \
      for checkpoints there is Orbax's AsyncCheckpointer, with wait_until_finished() at the end"),
    ("scalar-readback", "value|loop",
     "keep the array instead of calling float(), print or np.asarray on it, and read it every N steps, or call \
      copy_to_host_async() and read it a step later"),
];
