//! CUDA C++, with NVIDIA's libraries. Its advice serves wherever a framework has none of its own.

pub(crate) mod errors;

use super::habits::CODE;
use super::{Duty, Habit, Library};
use crate::base::US;

/// A query's answer while the work is still running.
pub(crate) const NOT_READY: u32 = 600;

/// Whether a kernel's name, or a text that begins with it, is that of an NCCL collective.
pub(crate) fn is_collective(name: &str) -> bool {
    name.starts_with("nccl")
}

pub(crate) const CUDA: &Library = &Library {
    name: "CUDA",
    binaries: &["libcu", "libnv", "libnccl", "libacc", "nvcuda", "cudart"],
    functions: &["thrust::", "cub::", "cuda::", "Kokkos::", "cublas", "cufft", "libcudart"],
    longest_dispatch: 20 * US,
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

const KEEP_HANDLE: &str =
    "create the handle or the generator once, before the loop, and give it a workspace that you keep";

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Unasked, is: "a Thrust vector being made or destroyed, which waits each time", signs: &[("", "::vector_base")],
        fixes: &[("allocator-sync|excess-sync", "declare the device_vectors once, before the loop; in each step, \
                                                 still give them the values that they must start with, by \
                                                 cudaMemsetAsync or cudaMemcpyAsync")] },
    Habit { duty: Duty::Unasked, is: "Thrust, which waits after each algorithm, and allocates for each vector and for temporary storage", signs: &[("", "thrust::")],
        fixes: &[
            ("allocator-sync", "declare the device_vectors once, before the loop, and pass the algorithms \
                                thrust::cuda::par(allocator), or par_nosync(allocator), with a caching allocator for \
                                their temporary storage"),
            ("excess-sync", "pass thrust::cuda::par_nosync as the algorithms' first argument, and sync once before the \
                             host reads a result"),
            ("scalar-readback", "this algorithm returns a value to the host; its counterpart in CUB, such as \
                                 cub::DeviceReduce or cub::DeviceSelect, leaves it on the GPU"),
        ] },
    Habit { duty: Duty::Unasked, is: "cuFFT making or destroying a plan", signs: &[("libcufft", "")],
        fixes: &[("allocator-sync|slow-call", "make the plan once for each size, before the loop, and destroy it after \
                                               the loop")] },
    Habit { duty: Duty::Unasked, is: "a library making or destroying its handle", signs: &[("libcublas", ""), ("libcudnn", ""), ("libcusparse", ""), ("libcusolver", ""), ("libcurand", "")],
        fixes: &[("allocator-sync|slow-call", KEEP_HANDLE)] },
    Habit { duty: Duty::Unasked, is: "a library making or destroying its handle",
        signs: &[(CODE, "cublasCreate"), (CODE, "cublasDestroy"), (CODE, "cudnnCreate("), (CODE, "cudnnDestroy("), (CODE, "cusparseDestroy("), (CODE, "cusolverDnDestroy("), (CODE, "curandDestroyGenerator")],
        fixes: &[("excess-sync", KEEP_HANDLE)] },
    Habit { duty: Duty::Unasked, is: "a query of the device, some of which take milliseconds", signs: &[("", "DeviceGetAttribute")],
        fixes: &[("host-work|input-stall", "ask once, before the loop, and keep the answer")] },
    Habit { duty: Duty::Compiles, is: "NVRTC compiling a kernel", signs: &[("libnvrtc", ""), ("libnvJitLink", "")], fixes: &[] },
    Habit { duty: Duty::Computes, is: "arithmetic on the CPU", signs: &[("/libm.", ""), ("/libm-", "")], fixes: &[] },
    Habit { duty: Duty::Unasked, is: "cuBLAS returning a result to the host", signs: &[("libcublas", "")],
        fixes: &[("scalar-readback", "call cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE), and pass it \
                                      device memory for every scalar, alpha and beta too")] },
    Habit { duty: Duty::Formats, is: "writing numbers as text", signs: &[("", "printf"), ("", "_M_insert"), ("", "std::num_put"), ("", "to_chars")], fixes: &[] },
];

const NOT_YOURS: &str =
    "these waits are {owner}'s own, and not yours to remove: call it less often, or on more data at a time";

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("slowdown", "place",
     "find what changed for {row}: its data, something in it that grows, or a disk or a server that it reads"),
    ("slowdown", "host",
     "look for what slows the whole host: another process on its cores, swapping, or a list or a cache that grows"),
    ("slowdown", "kernels",
     "check whether the shapes grew; if not, look at the GPU's clocks and at its other processes, with nvidia-smi"),
    ("slowdown", "collective",
     "a collective waits for the slowest rank, or for the network: compare all ranks with `unstall merge`"),
    ("allocator-sync", "device",
     "allocate once outside the loop, or use cudaMallocAsync and cudaFreeAsync on the stream that uses the memory, and \
      raise the pool's cudaMemPoolAttrReleaseThreshold; give Thrust a caching allocator"),
    ("allocator-sync", "host",
     "allocate the pinned buffers once outside the loop, and reuse each once its last copy has ended"),
    ("allocator-sync", "deadlock",
     "free the memory after {later} is issued, or take it from cudaMallocAsync and free it with cudaFreeAsync"),
    ("blocking-copy", "memset", "use cudaMemsetAsync"),
    ("blocking-copy", "upload|download",
     "{change} with pinned memory (cudaMallocHost), and sync only where the host touches it"),
    ("copy-round-trip", "",
     "keep the data in device memory between the kernels, and copy it once at each end; with OpenACC or OpenMP, add a \
      data region; with Numba, pass cuda.to_device arrays"),
    ("cross-thread-sync", "",
     "remove the sync before the signal; if the other thread's kernels need the result, record an event and use \
      cudaStreamWaitEvent"),
    ("default-stream-barrier", "",
     "pass that work a stream, or create the other streams with cudaStreamCreateWithFlags(cudaStreamNonBlocking); add \
      an event wherever one needs another's results"),
    ("excess-sync", "runtime",
     "remove these syncs and keep one where the host reads a result; if the results then change, look for a race or \
      for a failed call (check cudaGetLastError after each launch)"),
    ("excess-sync", "driver",
     "remove these syncs and keep one where the host reads a result; with OpenACC or OpenMP, add async or nowait \
      clauses, and a wait before the host uses the data"),
    ("exposed-communication", "",
     "put the collectives on a stream of their own, tied by events, and compute something else meanwhile, or send \
      less, as in half precision, if 3 decimal digits and sums up to 65,504 are enough"),
    ("false-dependency", "",
     "run with CUDA_DEVICE_MAX_CONNECTIONS=32, or launch one kernel into each stream in turn"),
    ("gpu-idle", "", "profile the host code before that call ({native}), or overlap it with the GPU's work"),
    ("host-serialized-streams", "",
     "launch into all streams first and sync once after the loop; use cudaStreamWaitEvent where one needs another's \
      result"),
    ("input-stall", "in-model", "if it is the same each time, build and upload it once; else compute it on the GPU"),
    ("input-stall", "input|ahead",
     "prepare the next input in another thread while the GPU works, or make it on the GPU; if it is the same each \
      time, upload it once"),
    ("late-compile", "",
     "compile every variant before the loop, and keep the compiler's cache on disk; pad inputs to a few fixed sizes, \
      and mask the padding"),
    ("launch-blocking", "", "unset CUDA_LAUNCH_BLOCKING, in the shell, the job script and the program"),
    ("launch-bound", "copies", "gather the pieces in one pinned buffer, and copy that with one call"),
    ("launch-bound", "blocked",
     "first remove the {waits} in each step, as no CUDA graph can hold a wait; until then, fuse the kernels"),
    ("launch-bound", "library",
     "{owner} waits for the GPU among its launches, so no CUDA graph can hold it: call it less often, or on more data \
      at a time"),
    ("launch-bound", "kernels",
     "capture the sequence in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse the kernels"),
    ("lazy-loading", "",
     "load {late} before {running} is launched, with cudaFuncGetAttributes or a warm-up launch, or run with \
      CUDA_MODULE_LOADING=EAGER"),
    ("host-work", "on-gpu", "do it in a kernel, and copy only its result to the host"),
    ("host-work", "rarer", "do it only {often}, and skip the copies that feed it as well"),
    ("host-work", "futile",
     "another thread would help little: only a part of this work fits beside the rest of the step"),
    ("host-work", "binary", "write the numbers as they are, with one fwrite, in a format's binary form; change what \
                             reads the file to match"),
    ("host-work", "cheaper", "take it out of the loop if it gives the same each time, or make it cheaper, as on the \
                              GPU; the saving is that of all its time"),
    ("host-work", "its-loop", "this runs inside the library's own loop, which is not yours to rewrite: look for an option \
                               that skips it, or for a callback or data of yours that makes it slow; the saving is \
                               that of all its time"),
    ("host-work", "beside", "do it in another thread, or straight after the next step's launches, so that the GPU \
                             works meanwhile"),
    ("input-stall", "workers", "prepare the input ahead, in {workers} more threads or processes"),
    ("gpu-idle", "sampled", "no one function is worth a warning; give each step more work for the GPU, as with larger \
                             batches"),
    ("gpu-idle", "unseen", "the samples missed these pauses: record for longer, and with kernel.perf_event_paranoid at 1, \
                            without which system calls and page faults are not sampled"),
    ("slow-kernels", "tf32", "call cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH) once"),
    ("slow-kernels", "half", "keep the matrices in half precision, and multiply them with cublasGemmEx; __half \
                              holds only sizes between 0.0001 and 65,504"),
    ("slow-kernels", "layout", "store the images and the filters with their channels last, once, and describe both to \
                                cuDNN as CUDNN_TENSOR_NHWC; its results then have that order too"),
    ("gil-contention", "", "let {holder} block where it has nothing to do (queue.get(), Event.wait() or a sleep), and \
                            move what it computes to another process"),
    ("gc-pause", "explicit", "take gc.collect() out of the loop, or call it every thousand steps"),
    ("gc-pause", "automatic", "call gc.freeze() once the data and the model are loaded, and \
                               gc.set_threshold(1_000_000); cycles are then freed later, so watch the memory"),
    ("launch-bound", "batch", "give one batch the work of all rounds of the loop {loop}, with one upload and one \
                               readback"),
    ("blocking-copy", "library", NOT_YOURS),
    ("pageable-copy", "library", NOT_YOURS),
    ("scalar-readback", "library", NOT_YOURS),
    ("excess-sync", "library", NOT_YOURS),
    ("output-stall", "thread",
     "copy into pinned buffers with cudaMemcpyAsync, and let another thread wait for an event and then write or \
      process them; reuse a buffer only when that thread is done with it"),
    ("page-migration", "",
     "call cudaMemPrefetchAsync before the kernel and before the host reads; better still, do the host's part on the \
      GPU, so that the pages stay"),
    ("pageable-copy", "upload|download",
     "allocate the host buffer once with cudaMallocHost, or pin it with cudaHostRegister; the copy then returns before \
      it is done, so sync before the host reads or overwrites the buffer"),
    ("polling", "",
     "remove the loop: do the next step's host work first, and order other streams with cudaStreamWaitEvent; keep one \
      wait where the host reads a result"),
    ("runaway-kernel", "",
     "look at that launch's arguments and data: a loop bound, or a convergence test that is not met"),
    ("runaway-kernel", "migration", "prefetch its data with cudaMemPrefetchAsync"),
    ("scalar-readback", "value|loop|mask",
     "keep the value on the device, or copy it with cudaMemcpyAsync into pinned memory and read it a step later, after \
      cudaEventSynchronize on an event behind the copy; inside a library, use cuBLAS's device pointer mode, or CUB in \
      place of a Thrust reduction"),
    ("single-stream", "copies",
     "spread the chunks over three or four streams, or give uploads and downloads streams of their own, tied by \
      events"),
    ("single-stream", "threads",
     "give each thread its own stream, or, if they use the default stream, compile with --default-stream per-thread; \
      add an event wherever one needs another's results"),
    ("slow-call", "modules", "make the plan, the handle or the module once, before the loop, and reuse it"),
    ("slow-call", "graphs",
     "instantiate the graph once and launch it again; where only its parameters change, use cudaGraphExecUpdate"),
    ("slow-call", "pinning", "pin a few buffers once, before the loop, and reuse each once its last copy has ended"),
    ("slow-call", "pool",
     "raise the pool's release threshold: cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes)"),
    ("slow-call", "allocation",
     "allocate once, before the loop, or take the memory from a pool with cudaMallocAsync, and raise the pool's \
      cudaMemPoolAttrReleaseThreshold"),
    ("slow-call", "properties", "ask once, before the loop, and keep the answer"),
    ("slow-call", "free-memory", "ask only every so many steps"),
    ("slow-call", "device", "select the device once in each thread, and again only when it changes"),
    ("slow-call", "handles",
     "create them, and the library handles that own them, once before the loop, and reuse them"),
    ("slow-call", "", "make the call once, before the loop, or less often"),
    ("spinning-kernel", "peer",
     "the fault is on the rank that arrives last: analyse all ranks' traces together to find it, and even out the \
      work"),
    ("spinning-kernel", "host",
     "launch the kernel once the data is there, or make its stream wait with cuStreamWaitValue32; if it is persistent \
      by design, ignore this"),
    ("spinning-kernel", "work",
     "record an event after the work that it waits for and use cudaStreamWaitEvent, so that no SM spins and no \
      deadlock can arise"),
    ("time-slicing", "",
     "give each process its own GPU (cudaSetDevice by its local rank, or CUDA_VISIBLE_DEVICES), or let them share it \
      under MPS (nvidia-cuda-mps-control -d)"),
    ("wide-sync", "", "use cudaStreamSynchronize on the stream whose result the host needs"),
];
