//! CUDA C++, with NVIDIA's libraries. Its advice serves wherever a framework has none of its own.

pub(crate) mod errors;

use super::Library;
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
    advice: ADVICE,
    ..Library::UNKNOWN
};

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("allocator-sync", "device",
     "allocate once outside the loop, or use cudaMallocAsync and cudaFreeAsync on the stream that uses the memory; \
      give Thrust a caching allocator"),
    ("allocator-sync", "host",
     "allocate the pinned buffers once outside the loop, and reuse each once its last copy has ended"),
    ("allocator-sync", "deadlock", "free the memory after {later} is issued, or use cudaFreeAsync"),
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
      less, as in half precision"),
    ("false-dependency", "",
     "run with CUDA_DEVICE_MAX_CONNECTIONS=32, or launch one kernel into each stream in turn"),
    ("gpu-idle", "", "profile the host code before that call ({native}), or overlap it with the GPU's work"),
    ("host-serialized-streams", "",
     "launch into all streams first and sync once after the loop; use cudaStreamWaitEvent where one needs another's \
      result"),
    ("input-stall", "in-model", "if it is the same each time, build and upload it once; else compute it on the GPU"),
    ("input-stall", "input",
     "prepare the next input in another thread while the GPU works, or make it on the GPU; if it is the same each \
      time, upload it once"),
    ("late-compile", "",
     "compile every variant before the loop, and keep the compiler's cache on disk; pad inputs to a few fixed sizes, \
      and mask the padding"),
    ("launch-blocking", "", "unset CUDA_LAUNCH_BLOCKING, in the shell, the job script and the program"),
    ("launch-bound", "copies", "gather the pieces in one pinned buffer, and copy that with one call"),
    ("launch-bound", "blocked",
     "first remove the {waits} in each step, as no CUDA graph can hold a wait; until then, fuse the kernels"),
    ("launch-bound", "kernels",
     "capture the sequence in a CUDA graph (cudaStreamBeginCapture) and launch that, or fuse the kernels"),
    ("lazy-loading", "",
     "load {late} before {running} is launched, with cudaFuncGetAttributes or a warm-up launch, or run with \
      CUDA_MODULE_LOADING=EAGER"),
    ("output-stall", "",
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
     "give each thread its own stream, or compile with --default-stream per-thread; add an event wherever one needs \
      another's results"),
    ("slow-call", "modules", "make the plan, the handle or the module once, before the loop, and reuse it"),
    ("slow-call", "graphs",
     "instantiate the graph once and launch it again; where only its parameters change, use cudaGraphExecUpdate"),
    ("slow-call", "pinning", "pin a few buffers once, before the loop, and reuse each once its last copy has ended"),
    ("slow-call", "pool",
     "raise the pool's release threshold: cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes)"),
    ("slow-call", "allocation",
     "allocate once, before the loop, or take the memory from a pool with cudaMallocAsync"),
    ("slow-call", "properties",
     "ask once, before the loop, and keep the answer; cudaDeviceGetAttribute is far cheaper than \
      cudaGetDeviceProperties"),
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
