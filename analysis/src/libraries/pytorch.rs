//! PyTorch.

use unstall_ingest::Shape;

use super::{Library, begins};

pub(crate) const PYTORCH: &Library = &Library {
    name: "PyTorch",
    packages: &["torch/"],
    binaries: &["libtorch", "libc10"],
    functions: &["at::", "c10::", "torch::"],
    threads: &["pt_"],
    ranges: &["aten::"],
    advice: ADVICE,
    ..Library::UNKNOWN
};

/// Whether a thread of this name runs the backward pass.
pub(crate) fn is_autograd(thread: &str) -> bool {
    thread.starts_with("pt_autograd")
}

/// `nonzero` counts with one of CUB's reductions, and then selects with these.
pub(crate) fn selects_by_mask(kernel: &Shape) -> bool {
    begins(&kernel.name, &["DeviceCompact", "DeviceSelect", "write_indices"])
}

/// These two go by the ranges round a call.
pub(crate) fn is_in_optimizer(path: &str) -> bool {
    ["optimizer.step", "torch.optim."].iter().any(|name| path.to_lowercase().contains(name))
}

pub(crate) fn is_ddp(path: &str) -> bool {
    path.contains("DistributedDataParallel") || path.contains("ddp.reducer")
}

/// Adam, RMSprop and Adagrad all end each parameter's update with `addcdiv`.
pub(crate) fn updates_one_parameter(kernel: &Shape, in_optimizer: bool) -> bool {
    !kernel.name.starts_with("multi_tensor_apply") && (in_optimizer || kernel.full_name.contains("addcdiv"))
}

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("allocator-sync", "device|host",
     "take torch.cuda.empty_cache() out of the loop; if there is none, the allocator is running out of memory: use \
      smaller batches or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    ("blocking-copy", "download",
     "copy into a pinned tensor with non_blocking=True instead of calling .cpu(), and wait for an event or a later \
      sync before you read it; or collect the tensors on the GPU"),
    ("blocking-copy", "upload",
     "pass non_blocking=True to .to() and .cuda(), with pinned memory (DataLoader(pin_memory=True)) that you do not \
      overwrite before the next sync; build torch.tensor(..., device=...) constants and index lists once, outside the \
      loop"),
    ("copy-round-trip", "",
     "keep the tensor on the GPU: remove the .cpu() or .numpy() and the .cuda() between these operations"),
    ("cross-thread-sync", "",
     "remove the synchronize() before the signal; if the other thread needs the result, hand it a torch.cuda.Event for \
      wait_event, and call record_stream on the tensor"),
    ("default-stream-barrier", "",
     "an extension created blocking streams: create them non-blocking, or use torch.cuda.Stream, and launch on the \
      current stream; add wait_stream wherever one needs another's results"),
    ("excess-sync", "runtime|driver",
     "remove torch.cuda.synchronize() from the loop; to time steps, record pairs of \
      torch.cuda.Event(enable_timing=True), and read them after one sync at the end"),
    ("exposed-communication", "",
     "overlap them with compute (smaller DDP buckets, FSDP prefetching, async_op=True with wait() before the result is \
      used), or send less (bf16_compress_hook, which costs precision; no_sync while accumulating)"),
    ("gpu-idle", "", "profile the Python there ({python})"),
    ("host-serialized-streams", "",
     "queue the work on all streams first and synchronize once afterwards; where one needs another's tensor, use \
      wait_stream, and record_stream on that tensor"),
    ("input-stall", "in-model",
     "if it is the same each time, build it once (register_buffer, with persistent=False so that checkpoints still \
      load); else create it on the GPU, with device="),
    ("input-stall", "input",
     "prepare it ahead, in a DataLoader with more num_workers (and persistent_workers=True; an IterableDataset must \
      split its data among them), or make it on the GPU; if it is the same each time, build it once"),
    ("late-compile", "",
     "run with TORCH_LOGS=recompiles to see what changed; pad inputs to a few fixed shapes (and mask the padding) or \
      pass dynamic=True, and run each shape once in the warm-up"),
    ("launch-bound", "optimizer",
     "create the optimizer with fused=True, or with foreach=True if it has no fused form"),
    ("launch-bound", "ddp",
     "pass it gradient_as_bucket_view=True, and forward_sync_buffers=False (before PyTorch 2.13, \
      broadcast_buffers=False) if each rank may keep its own buffers"),
    ("launch-bound", "copies", "torch.stack or torch.cat the pieces first, and move them with one .to()"),
    ("launch-bound", "blocked",
     "first remove the {waits} in each step, as no CUDA graph can hold a wait; until then, use larger batches, or \
      torch.compile, which fuses the kernels between them"),
    ("launch-bound", "kernels",
     "replay the step as a CUDA graph, with torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph; that needs \
      fixed shapes, so a decode loop needs a static KV cache. Each replay overwrites its outputs, so clone those that \
      you keep. Or use larger batches"),
    ("lazy-loading", "",
     "run one warm-up step before the work that has to overlap, or run with CUDA_MODULE_LOADING=EAGER"),
    ("output-stall", "",
     "copy into pinned tensors with non_blocking=True and record a torch.cuda.Event; let another thread call its \
      synchronize() before it saves or processes them, and reuse a tensor only after that. For checkpoints there is \
      torch.distributed.checkpoint.async_save; wait for its future before the next save and at the end"),
    ("pageable-copy", "upload",
     "pin the host tensor (DataLoader(pin_memory=True), or torch.empty(..., pin_memory=True)) and copy with \
      non_blocking=True; wait for the copy before you overwrite that tensor"),
    ("pageable-copy", "download",
     "copy into a pinned tensor (torch.empty(..., pin_memory=True)) with non_blocking=True, and wait for it before the \
      host reads it: record a torch.cuda.Event, and call its synchronize()"),
    ("polling", "",
     "remove the loop around query(): do the next step's host work first, and order other streams with wait_event; \
      keep one wait where the host reads a result"),
    ("scalar-readback", "mask",
     "x[mask], nonzero() and torch.where(mask) must read the count back: keep the shape fixed, with torch.where(mask, \
      a, b) or masked_fill (for a mean, divide by mask.sum()); or sort once and read all the counts together"),
    ("scalar-readback", "loop",
     "a Python loop calls .item(), float() or `if` on one tensor after another: compute on the whole tensor or on \
      torch.stack of them, and read once, if at all"),
    ("scalar-readback", "value",
     "for .item(), float() or `if` on a tensor: keep it on the GPU (accumulate loss.detach()) and read it every N \
      steps"),
    ("single-stream", "copies",
     "prefetch the next batch on a second torch.cuda.Stream; before you use it, call wait_stream on the current \
      stream, and record_stream(current stream) on each tensor, or its memory is reused too early"),
    ("single-stream", "threads",
     "run each thread's work under `with torch.cuda.stream(torch.cuda.Stream())`; a tensor that passes between streams \
      needs wait_stream before its use, and record_stream"),
    ("slow-call", "modules",
     "keep shapes the same, so that plans are found in their cache (torch.backends.cuda.cufft_plan_cache), and build \
      extensions and kernels once"),
    ("slow-call", "graphs",
     "capture the graph once for each shape, keep it, and call replay() after copying new data into its input tensors; \
      clone the outputs that you keep"),
    ("slow-call", "pinning",
     "reuse pinned buffers (torch.empty(..., pin_memory=True), then copy_) once their last copy has ended, and do not \
      hold on to pinned tensors, so that PyTorch can"),
    ("slow-call", "allocation",
     "the cache keeps growing: keep shapes the same or run the largest first, and do not hold on to each step's \
      tensors"),
    ("slow-call", "free-memory",
     "call torch.cuda.mem_get_info() only every so many steps, or use torch.cuda.memory_allocated(), which does not \
      ask the driver"),
    ("wide-sync", "", "call torch.cuda.current_stream().synchronize() in place of torch.cuda.synchronize()"),
];
