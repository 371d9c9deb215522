//! How to record with `torch.profiler`.

use crate::Advice;

const RUN: &str = "`unstall run -- PROGRAM`";
const NSYS: &str = "nsys, as `unstall record --stacks -- PROGRAM` does";
const STACKS: &str = "torch.profiler.profile(with_stack=True)";

pub(super) const ADVICE: Advice = Advice {
    record_again: "record again with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])",
    stop_first: "leave the `with torch.profiler.profile(...)` block before the program ends",
    let_workers_exit: "profile each process by itself",
    newer_profiler: "record again with ProfilerActivity.CUDA among the activities, a recent PyTorch that suits the \
                     driver, and no other profiler running",
    export_again: "record again, with torch.cuda.synchronize() first and last in the profiled block, and let \
                   export_chrome_trace finish",
    record_graphs: "record with a newer PyTorch, and capture the graphs after the profiler has started once",
    launch_stack: STACKS,
    native_stacks: RUN,
    python_stacks: STACKS,
    native_samples: NSYS,
    python_samples: STACKS,
    ranges: "ProfilerActivity.CPU among the activities, and torch.profiler.record_function",
    graph_nodes: "record with a newer PyTorch",
    gpu_size: "record on an NVIDIA GPU, with a newer PyTorch",
    sync_targets: "torch.profiler.profile(experimental_config=torch.profiler.\
                   _ExperimentalConfig(enable_cuda_sync_events=True))",
    names_functions: true,
    never_recorded: Some((
        "return codes, stream flags and unfinished work, so failed calls, polling, fences of the default stream and \
         hangs could not be checked",
        "record with `unstall run -- PROGRAM`",
    )),
};
