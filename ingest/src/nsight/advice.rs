//! How to record with Nsight Systems.

use crate::Advice;

pub(super) const ADVICE: Advice = Advice {
    record_again: "record again with `unstall record -- PROGRAM` (nsys profile -t cuda,nvtx)",
    stop_first: "stop the capture before the program: `unstall record --timeout 30s -- PROGRAM`, or nsys profile \
                 --duration; with CPU samples (--stacks) even a call that is stuck shows",
    let_workers_exit: "record again, and let each worker end normally or call cudaProfilerStop first: one that is \
                       killed, or leaves by _exit, never hands its records over",
    newer_profiler: "record again with an nsys at least as new as the driver",
    export_again: "export the whole report again with `nsys export --type sqlite`",
    record_graphs: "record with a newer nsys, or with --cuda-graph-trace=node",
    launch_stack: "`unstall run`",
    native_stacks: "`unstall run`, or nsys profile --cudabacktrace=all:0",
    python_stacks: "`unstall run`, or `unstall record --stacks`",
    native_samples: "nsys profile --sample=process-tree",
    python_samples: "nsys profile --python-sampling=true",
    ranges: "nvtxRangePush in C++, or torch.cuda.nvtx.range, with nsys profile -t cuda,nvtx",
    graph_nodes: "nsys profile --cuda-graph-trace=node",
    gpu_size: "record and export with a newer nsys",
    sync_targets: "record with a newer nsys, and export the whole report",
    names_functions: false,
    never_recorded: None,
};
