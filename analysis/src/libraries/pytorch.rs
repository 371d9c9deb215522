//! PyTorch.

use unstall_ingest::Shape;

use super::habits::{CODE, RANGE};
use super::{Duty, Habit, Library};

pub(crate) const PYTORCH: &Library = &Library {
    name: "PyTorch",
    packages: &["torch/"],
    binaries: &["libtorch", "libc10"],
    functions: &["at::", "c10::", "torch::"],
    threads: &["pt_"],
    ranges: &["aten::"],
    // `nonzero` counts with one of CUB's reductions.
    selects: &["DeviceCompact", "DeviceSelect", "write_indices"],
    habits: HABITS,
    advice: ADVICE,
    ..Library::UNKNOWN
};

/// Whether a thread of this name runs the backward pass.
pub(crate) fn is_autograd(thread: &str) -> bool {
    thread.starts_with("pt_autograd")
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

pub(crate) const NO_ANOMALIES: &str =
    "turn it off: torch.autograd.set_detect_anomaly(False), or detect_anomaly=False in Lightning";

pub(crate) const NO_BENCHMARK: &str =
    "set torch.backends.cudnn.benchmark = False, or pad the inputs to a few fixed shapes";
const DISTRIBUTE: &str = "use DistributedDataParallel in place of DataParallel, with one process for each GPU, as \
                          torchrun starts them; give each its own part of the data, with a DistributedSampler, and keep \
                          the batch of all together as large as it is now";

/// It launches from a thread for each GPU, which no CUDA graph can hold.
pub(super) const DATA_PARALLEL: &Library = &Library {
    name: "DataParallel",
    packages: &["torch/nn/parallel/parallel_apply.py"],
    advice: &[("launch-bound", "kernels|blocked|library|copies", DISTRIBUTE), ("gil-contention", "", DISTRIBUTE)],
    ..Library::UNKNOWN
};

pub(crate) const DDP: &Library = &Library {
    name: "DistributedDataParallel",
    packages: &["torch/nn/parallel/distributed.py"],
    ranges: &["DistributedDataParallel"],
    ..Library::UNKNOWN
};

#[rustfmt::skip]
const HABITS: &[Habit] = &[
    Habit { duty: Duty::Compiles, is: "torch.compile compiling", fixes: &[],
        signs: &[("torch/_dynamo/convert_frame.py", ""), ("torch/_inductor/compile_fx.py", ""), ("torch/_inductor/async_compile.py", ""), (RANGE, "dynamo_timed")] },
    Habit { duty: Duty::Compiles, is: "Triton compiling", signs: &[("triton/compiler/", "compile")],
        fixes: &[("late-compile", "take the sizes that vary out of the kernel's tl.constexpr arguments, and list them \
                                   in do_not_specialize")] },
    Habit { duty: Duty::Tunes, is: "Triton's autotuner timing each configuration (do_bench) for a new key", signs: &[("triton/runtime/autotuner.py", "_bench"), ("triton/testing.py", "do_bench")],
        fixes: &[("*", "take the size that varies out of the key of triton.autotune, or round it up to a power of two \
                        there; cache_results=True keeps the choices between runs")] },
    Habit { duty: Duty::Unasked, is: "cuDNN timing its algorithms for each new input shape, as \
                                      torch.backends.cudnn.benchmark asks",
        signs: &[("torch/nn/modules/conv.py", ""), (RANGE, "aten::conv"), (RANGE, "aten::cudnn_convolution")],
        fixes: &[("late-compile|allocator-sync|excess-sync|host-serialized-streams", NO_BENCHMARK)] },
    Habit { duty: Duty::Unasked, is: "cuDNN building an attention plan for each new sequence length", signs: &[(RANGE, "before cudnn_generated_fort_native_sdpa")],
        fixes: &[("host-work|late-compile", "call torch.backends.cuda.enable_cudnn_sdp(False), so that attention takes \
                                             a kernel which needs no plan; or pad to a few fixed lengths, and mask the \
                                             padding")] },
    Habit { duty: Duty::Unasked, is: "cuDNN choosing a plan for each new input shape", signs: &[("torch/nn/modules/conv.py", "_conv_forward")],
        fixes: &[("host-work", "pad the inputs to a few fixed shapes, and set torch.backends.cudnn.benchmark = False \
                                unless they are that few")] },
    Habit { duty: Duty::Unasked, is: "autograd's anomaly detection, which keeps a stack for each operator", signs: &[("torch/fx/traceback.py", "format_stack")],
        fixes: &[("*", NO_ANOMALIES)] },
    Habit { duty: Duty::Unasked, is: "most likely autograd's anomaly detection, which tests each gradient for NaN",
        signs: &[(RANGE, "autograd's thread"), (RANGE, "autograd::engine::evaluate_function")], fixes: &[("loop", NO_ANOMALIES)] },
    Habit { duty: Duty::Unasked, is: "formatting a GPU tensor, as print, an f-string or a log call does", signs: &[("torch/_tensor_str.py", ""), ("torch/_tensor.py", "__format__"), ("torch/_tensor.py", "__repr__")],
        fixes: &[("*", "take the tensor out of the print or f-string, or format it only every N steps; an f-string is \
                        built even if its log level is off")] },
    Habit { duty: Duty::Unasked, is: "the optimizer reading its step counts, which lie on the GPU, as after \
                                      load_state_dict with map_location",
        signs: &[("torch/optim/optimizer.py", "_get_value")],
        fixes: &[("scalar-readback", "create the optimizer with fused=True or capturable=True, or load its state with \
                                      map_location=\"cpu\"")] },
    Habit { duty: Duty::Unasked, is: "torch.distributions checking its arguments on the host", signs: &[("torch/distributions/distribution.py", "__init__"), ("torch/distributions/distribution.py", "_validate_sample")],
        fixes: &[("scalar-readback|host-work", "pass validate_args=False, or call \
                                                torch.distributions.Distribution.set_default_validate_args(False)")] },
    Habit { duty: Duty::Unasked, is: "GradScaler asking whether a gradient overflowed", signs: &[("amp/grad_scaler.py", "")],
        fixes: &[("scalar-readback", "create the optimizer with fused=True, which makes that test on the GPU, and do \
                                      not call get_scale() in every step; with bfloat16 no scaler is needed")] },
    Habit { duty: Duty::Unasked, is: "clip_grad_norm_ testing the norm on the host", signs: &[("torch/nn/utils/clip_grad.py", "")],
        fixes: &[("scalar-readback", "leave error_if_nonfinite at False")] },
    Habit { duty: Duty::Unasked, is: "batch normalisation reading its count of batches, which it does for momentum=None", signs: &[("torch/nn/modules/batchnorm.py", "forward")],
        fixes: &[("scalar-readback", "give it a momentum, such as the default 0.1; its running statistics then weigh \
                                      recent batches more")] },
    Habit { duty: Duty::Unasked, is: "torch.linalg checking on the host whether the factorisation failed",
        signs: &[(RANGE, "aten::linalg_cholesky"), (RANGE, "aten::linalg_inv"), (RANGE, "aten::linalg_solve"), (RANGE, "aten::inverse"), (RANGE, "aten::linalg_lu_factor"),
                 (CODE, "torch.linalg.cholesky("), (CODE, "torch.linalg.inv("), (CODE, "torch.linalg.solve("), (CODE, "torch.inverse("), (CODE, "torch.linalg.lu_factor(")],
        fixes: &[("scalar-readback", "call its _ex form, such as torch.linalg.cholesky_ex, and test the info that it \
                                      returns every N steps")] },
    Habit { duty: Duty::Unasked, is: "repeat_interleave reading the size of its result", signs: &[(RANGE, "aten::repeat_interleave"), (CODE, "repeat_interleave(")],
        fixes: &[("scalar-readback", "pass it output_size")] },
    Habit { duty: Duty::Unasked, is: "one_hot looking for the largest class", signs: &[(RANGE, "aten::one_hot"), (CODE, "one_hot(")], fixes: &[("scalar-readback", "pass it num_classes")] },
    Habit { duty: Duty::Unasked, is: "DistributedDataParallel searching for unused parameters", signs: &[(RANGE, "search_unused_parameters"), ("nn/parallel/distributed.py", "_post_forward")],
        fixes: &[("host-work", "pass find_unused_parameters=False if every parameter gets a gradient, or \
                                static_graph=True if the same ones never do")] },
    Habit { duty: Duty::Unasked, is: "DataParallel copying the model to each GPU in every step", signs: &[("nn/parallel/replicate.py", "")],
        fixes: &[("*", DISTRIBUTE)] },
    Habit { duty: Duty::Unasked, is: "torchmetrics checking its arguments on the host", signs: &[("torchmetrics/", "_tensor_validation")],
        fixes: &[("scalar-readback|host-work", "create the metric with validate_args=False")] },
    Habit { duty: Duty::Unasked, is: "the DataLoader starting its workers anew", signs: &[("torch/utils/data/dataloader.py", "_get_iterator"), ("torch/utils/data/dataloader.py", "_shutdown_workers")],
        fixes: &[("host-work|input-stall", "pass persistent_workers=True to the DataLoader")] },
    Habit { duty: Duty::Saves, is: "saving a checkpoint", signs: &[("torch/serialization.py", "save$"), ("torch/distributed/checkpoint/", "save")], fixes: &[] },
    Habit { duty: Duty::Loads, is: "the data loader", fixes: &[],
        signs: &[("torch/utils/data/dataloader.py", "__next__"), ("torch/utils/data/_utils/", ""), (RANGE, "DataLoader")] },
    Habit { duty: Duty::Decides, is: "an adaptive solver choosing its next step", signs: &[("torchdiffeq/", ""), ("torchode/", ""), ("torchsde/", ""), ("torch/optim/lbfgs.py", "")],
        fixes: &[("scalar-readback|blocking-copy|library", "the solver must read its error back, so give each of its steps more \
                                                    work, with a larger batch; a method with fixed steps reads none, \
                                                    but has no error control")] },
    Habit { duty: Duty::AwaitsPeer, is: "a wait for the job's other ranks", signs: &[("torch/distributed/", "")], fixes: &[] },
    Habit { duty: Duty::Backward, is: "the backward pass", signs: &[("torch/autograd/__init__.py", "backward$"), ("torch/autograd/__init__.py", "grad$")], fixes: &[] },
    Habit { duty: Duty::Computes, is: "an operator on CPU tensors", signs: &[(RANGE, "aten::")],
        fixes: &[("on-gpu", "give that operator GPU tensors, or create its result there, with device=")] },
];

#[rustfmt::skip]
const ADVICE: &[(&str, &str, &str)] = &[
    ("allocator-sync", "device|host",
     "take torch.cuda.empty_cache() out of the loop; if there is none, the allocator is running out of memory: use \
      smaller batches or PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True"),
    ("blocking-copy", "download",
     "in place of .cpu() or a plain copy_, copy into a pinned tensor with non_blocking=True, and wait for an event or a \
      later sync before you read it; or collect the tensors on the GPU"),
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
    ("failed-call", "growth", "something keeps each step's tensors, most often with their graph: add up loss.detach() \
                               or loss.item() and not the loss, and evaluate under torch.no_grad()"),
    ("slow-kernels", "tf32", "call torch.set_float32_matmul_precision(\"high\") once, at the start"),
    ("slow-kernels", "half", "run the forward pass under torch.autocast(\"cuda\", torch.bfloat16); before Ampere take \
                              float16, with a GradScaler"),
    ("slow-kernels", "attention", "call torch.nn.functional.scaled_dot_product_attention, with is_causal=True in place \
                                   of a causal mask; in transformers, pass attn_implementation=\"sdpa\""),
    ("slow-kernels", "optimizer", "create the optimizer with fused=True"),
    ("slow-kernels", "layout", "convert the model and its inputs with .to(memory_format=torch.channels_last), and use \
                                reshape where view then fails"),
    ("slow-kernels", "", "torch.compile fuses such kernels"),
    ("gpu-idle", "", "profile the Python there ({python})"),
    ("host-serialized-streams", "",
     "queue the work on all streams first and synchronize once afterwards; where one needs another's tensor, use \
      wait_stream, and record_stream on that tensor"),
    ("input-stall", "in-model",
     "if it is the same each time, build it once (register_buffer, with persistent=False so that checkpoints still \
      load); else create it on the GPU, with device="),
    ("input-stall", "input", "prepare it ahead, in a DataLoader with more num_workers (and persistent_workers=True; an \
                              IterableDataset must split its data among them), or make it on the GPU; if it is the \
                              same each time, build it once"),
    ("input-stall", "ahead", "make it on the GPU, with device=; if it is the same each time, build it once; else move \
                              that code into a Dataset, which a DataLoader can run ahead in other processes"),
    ("input-stall", "workers", "raise num_workers of the DataLoader by {workers}, and pass persistent_workers=True; an \
                                IterableDataset must split its data among them"),
    ("host-work", "on-gpu", "compute it on the GPU, with tensors and torch's own functions, and read only the final \
                             result"),
    ("launch-bound", "batch", "stack the inputs of the loop {loop}, and make one call for the whole batch"),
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
     "first remove the {waits} in each step, as no CUDA graph can hold a wait; until then, use torch.compile, \
      which fuses the kernels between them, or larger batches (in training, tune the learning rate again)"),
    ("launch-bound", "kernels",
     "replay the step as a CUDA graph, with torch.compile(mode=\"reduce-overhead\") or torch.cuda.graph; that needs \
      fixed shapes, so a decode loop needs a static KV cache. Each replay overwrites its outputs, so clone those that \
      you keep. Or use larger batches (in training, tune the learning rate again)"),
    ("lazy-loading", "",
     "run each operation once before the work that has to overlap, as a warm-up step does, or run with \
      CUDA_MODULE_LOADING=EAGER"),
    ("output-stall", "thread",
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
     "call torch.cuda.mem_get_info() only every so many steps"),
    ("wide-sync", "", "call torch.cuda.current_stream().synchronize() in place of torch.cuda.synchronize()"),
];
