//! CuPy.

use super::{Duty, Habit, Library};

pub(crate) const CUPY: &Library = &Library {
    name: "CuPy",
    packages: &["cupy/", "cupyx/", "cupy_backends/"],
    generates: |kernel| kernel.name.starts_with("cupy_"),
    selects: &["cupy_getitem_mask", "cupy_nonzero_kernel"],
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

const UPLOAD: &str = "upload from a pinned host array (cupyx.empty_pinned) with cupy.asarray, and wait for an event \
                      before you overwrite that array";
const DOWNLOAD: &str = "copy with .get(out=pinned, blocking=False) into a pinned host array (cupyx.empty_pinned), and \
                        wait for an event before the host reads it";

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Compiles, is: "CuPy compiling a kernel", signs: &[("cupy/cuda/compiler.py", "")],
        fixes: &[("late-compile|slow-call", "pass what varies to the kernel as an argument, and not in its source \
                                             text")] },
    Habit { duty: Duty::Decides, is: "an iterative solver testing for convergence", signs: &[("cupyx/scipy/sparse/linalg/", "")],
        fixes: &[("scalar-readback|library", "the solver must read its residual back; a preconditioner (M=) or a better first guess \
                                      (x0=) cuts its iterations")] },
];

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("blocking-copy", "upload", UPLOAD),
    ("pageable-copy", "upload", UPLOAD),
    ("blocking-copy", "download", DOWNLOAD),
    ("pageable-copy", "download", DOWNLOAD),
    ("excess-sync", "runtime|driver", "remove synchronize() from the loop"),
    ("allocator-sync", "device|host", "keep CuPy's memory pool on, and take free_all_blocks() out of the loop"),
    ("copy-round-trip", "",
     "pass CuPy arrays from one stage to the next, and call cp.asarray and cp.asnumpy only at the ends"),
    ("default-stream-barrier", "",
     "create the streams with cupy.cuda.Stream(non_blocking=True); add wait_event wherever one needs another's \
      results"),
    ("launch-bound", "kernels",
     "fuse the operations with cupy.fuse, or capture them with Stream.begin_capture and keep the arrays that they use \
      alive"),
    ("host-serialized-streams", "",
     "queue the work on all streams first and synchronize once afterwards; add wait_event wherever one needs \
      another's results"),
    ("slow-kernels", "tf32", "run with CUPY_TF32=1"),
    ("slow-kernels", "half",
     "keep the matrices in cupy.float16, if their values and products lie between 0.0001 and 65,504 in size"),
    ("scalar-readback", "mask",
     "x[mask] and nonzero() must read the count back: keep the shape fixed, with cupy.where(mask, a, b) (for a mean, \
      divide by mask.sum())"),
    ("host-work", "on-gpu", "keep the array on the GPU, and call the function of the same name in cupy or cupyx.scipy"),
    ("output-stall", "thread",
     "copy with .get(out=pinned, blocking=False), and let another thread wait for an event and then write or process \
      it; reuse the array only after that"),
    ("scalar-readback", "value|loop",
     "keep the result as a CuPy array instead of calling float(), .get() or `if` on it, and test it every N \
      iterations"),
    ("slow-call", "modules",
     "create each RawKernel, RawModule and FFT plan once, and leave the plan cache on \
      (cupy.fft.config.get_plan_cache)"),
];
