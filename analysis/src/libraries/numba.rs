//! Numba's CUDA target.

use super::{Duty, Habit, Library};

pub(super) const NUMBA: &Library = &Library {
    name: "Numba",
    packages: &["numba/cuda/", "numba_cuda/"],
    generates: |kernel| kernel.full_name.contains("[abi:v") || kernel.full_name.starts_with("cudapy::"),
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

const DEVICE_ARRAYS: &str = "pass the kernels device arrays: call cuda.to_device once before the loop, and \
                             copy_to_host where the host needs the result";

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Compiles, is: "Numba compiling", signs: &[("numba", "Dispatcher.compile$"), ("numba", "_compile_for_args")],
        fixes: &[("late-compile", "define each kernel once, outside the loop, with cache=True, and call it with the \
                                   same types each time")] },
    Habit { duty: Duty::Unasked, is: "Numba copying a NumPy argument to the GPU and back at each launch", signs: &[("cuda/args.py", ""), ("cuda/dispatcher.py", "_prepare_args")],
        fixes: &[("copy-round-trip|blocking-copy|pageable-copy|allocator-sync|slow-call", DEVICE_ARRAYS)] },
];

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("copy-round-trip", "", DEVICE_ARRAYS),
    ("allocator-sync", "device|host", "make each cuda.device_array once, before the loop, and fill it with \
                                       copy_to_device"),
    ("blocking-copy", "upload|download", "copy from or into a cuda.pinned_array with stream=, and synchronize that \
                                          stream before the host touches the array"),
    ("pageable-copy", "upload|download", "make the host array once with cuda.pinned_array; with stream=, synchronize \
                                          before the host touches it"),
    ("excess-sync", "runtime|driver", "remove cuda.synchronize() from the loop; copy_to_host waits by itself"),
    ("launch-bound", "kernels|blocked", "join the kernels, or move the loop into one; each launch from Numba costs \
                                         tens of microseconds"),
    ("scalar-readback", "value|loop", "indexing a device array copies from the GPU: keep the value there, and read it \
                                       every N steps"),
];
