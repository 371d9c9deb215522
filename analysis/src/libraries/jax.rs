//! JAX, and XLA beneath it.

use unstall_ingest::Shape;

use super::habits::RANGE;
use super::{Duty, Habit, Library, begins};
use crate::base::US;

pub(crate) const JAX: &Library = &Library {
    name: "JAX",
    packages: &["jax/", "jaxlib/"],
    binaries: &["xla_cuda_plugin", "libjax"],
    functions: &["xla::", "stream_executor::"],
    ranges: &["XlaModule", "TSL"],
    generates: |kernel| begins(&kernel.name, &["loop_", "input_", "gemm_"]) && kernel.name.contains("fusion"),
    longest_dispatch: 500 * US,
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

/// Whether XLA's autotuner runs this kernel round those that it tries, as a part of compiling.
pub(crate) fn is_autotuning(kernel: &Shape) -> bool {
    begins(&kernel.name, &["RedzoneAllocatorKernel", "DelayKernel", "RepeatBufferKernel", "xla_fp_comparison"])
}

const EARLY: &str = "start the transfer a step early, with jax.device_put or copy_to_host_async()";
const NO_CALLBACK: &str = "in place of a callback such as jax.debug.print, return the value from the jitted function, \
                           and print it every N steps; one whose result the step needs must be written with jax.numpy";
const ALLOCATOR: &str = "use XLA's own allocator: unset XLA_PYTHON_CLIENT_ALLOCATOR";

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Compiles, is: "JAX tracing and compiling", fixes: &[],
        signs: &[("jax/_src/compiler.py", ""), ("jax/_src/interpreters/mlir.py", "lower"), ("jax/_src/pjit.py", "_create_pjit_jaxpr"), ("jax/_src/interpreters/partial_eval.py", "trace_to_jaxpr")] },
    Habit { duty: Duty::Unasked, is: "JAX checking each result for NaN", signs: &[("jax/_src/dispatch.py", "check_special")],
        fixes: &[("*", "turn jax_debug_nans and jax_debug_infs off")] },
    Habit { duty: Duty::Unasked, is: "a callback to the host, as jax.debug.print and jax.pure_callback make",
        signs: &[("jax/_src/debugging.py", "callback"), ("jax/_src/callback.py", ""), (RANGE, "_callback,hlo_op="), (RANGE, "debug_print,hlo_op=")],
        fixes: &[("*", NO_CALLBACK)] },
    Habit { duty: Duty::Saves, is: "Orbax saving a checkpoint", signs: &[("orbax/checkpoint/", "save")],
        fixes: &[("thread|beside", "save with an AsyncCheckpointer, and call its wait_until_finished() at the end")] },
];

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("allocator-sync", "device|host", ALLOCATOR),
    ("slow-call", "allocation", ALLOCATOR),
    ("blocking-copy", "upload|download", EARLY),
    ("pageable-copy", "upload|download", EARLY),
    ("excess-sync", "driver", "remove block_until_ready() from the loop"),
    ("excess-sync", "runtime", NO_CALLBACK),
    ("scalar-readback", "callback", NO_CALLBACK),
    ("copy-round-trip", "", "keep the array on the GPU: use jax.numpy in place of NumPy between these operations"),
    ("exposed-communication", "",
     "shard so that less is sent, as along the batch in place of an axis that a product sums over; or let XLA overlap \
      them, with XLA_FLAGS=--xla_gpu_enable_latency_hiding_scheduler=true, which JAX 0.11 does by itself on Hopper"),
    ("slow-kernels", "tf32", "leave jax_default_matmul_precision at its default, and take precision=\"highest\" off \
                              the products"),
    ("slow-kernels", "half", "cast the products' inputs to jnp.bfloat16, and pass preferred_element_type=jnp.float32"),
    ("input-stall", "input|ahead",
     "prepare the next batches in other threads or processes, and start each jax.device_put a step early"),
    ("late-compile", "",
     "run with JAX_EXPLAIN_CACHE_MISSES=1 to see what changed. If a shape did, pad inputs to a few fixed shapes and \
      mask the padding; if a static argument did, take it out of static_argnums; and call jax.jit once, outside the \
      loop"),
    ("launch-bound", "dispatch|blocked",
     "put the whole step under one jax.jit, the optimizer's update too; or the loop itself, with lax.scan. Python in \
      it runs only once, so pass state and random keys as arguments, and branch with jnp.where or lax.cond"),
    ("host-work", "on-gpu", "write it with jax.numpy, inside the step's jax.jit, and read only the final result"),
    ("output-stall", "thread",
     "call copy_to_host_async(), and save or process the arrays in another thread, without donating them meanwhile; \
      for checkpoints there is Orbax's AsyncCheckpointer, with wait_until_finished() at the end"),
    ("scalar-readback", "value|loop",
     "keep the array instead of calling float(), np.asarray, print or jax.debug.print on it, and read it every N steps, or call \
      copy_to_host_async() and read it a step later"),
];
