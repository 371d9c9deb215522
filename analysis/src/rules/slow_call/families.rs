//! Calls that belong together, and what to do about each kind.

use crate::timeline::Framework::{self, CuPy, Jax, PyTorch};

pub(super) struct Family {
    /// What the calls' names begin with, after `cuda` or `cu`.
    prefixes: &'static [&'static str],
    /// What they do, after "the loop".
    pub does: &'static str,
    pub fix: &'static str,
    pub framework_fixes: &'static [(Framework, &'static str)],
}

pub(super) const MODULES: usize = 0;
pub(super) const GRAPHS: usize = 1;

/// The first that fits a name is its family.
pub(super) const FAMILIES: [Family; 9] = [
    Family {
        prefixes: &["ModuleLoad", "ModuleUnload", "LibraryLoad", "LibraryUnload", "Link"],
        does: "loads or unloads a module, as making a cuFFT plan or a run-time kernel does",
        fix: "make the plan, the handle or the module once, before the loop, and reuse it",
        framework_fixes: &[
            (
                PyTorch,
                "keep shapes the same, so that plans are found in their cache (torch.backends.cuda.cufft_plan_cache), \
                 and build extensions and kernels once",
            ),
            (
                CuPy,
                "create each RawKernel, RawModule and FFT plan once, and leave the plan cache on \
                 (cupy.fft.config.get_plan_cache)",
            ),
        ],
    },
    Family {
        prefixes: &["Graph", "StreamBeginCapture", "StreamEndCapture", "Launch", "Memcpy", "Memset"],
        does: "builds its CUDA graph anew",
        fix: "instantiate the graph once and launch it again; where only its parameters change, use \
              cudaGraphExecUpdate",
        framework_fixes: &[(
            PyTorch,
            "capture the graph once for each shape, keep it, and call replay() after copying new data into its input \
             tensors; clone the outputs that you keep",
        )],
    },
    Family {
        prefixes: &["HostAlloc", "MallocHost", "MemAllocHost", "MemHostAlloc", "HostRegister", "MemHostRegister"],
        does: "pins host memory",
        fix: "pin a few buffers once, before the loop, and reuse each once its last copy has ended",
        framework_fixes: &[(
            PyTorch,
            "reuse pinned buffers (torch.empty(..., pin_memory=True), then copy_) once their last copy has ended, and \
             do not hold on to pinned tensors, so that PyTorch can",
        )],
    },
    Family {
        prefixes: &[
            "MallocAsync",
            "MallocFromPool",
            "MemAllocAsync",
            "MemAllocFromPool",
            "FreeAsync",
            "MemFreeAsync",
            "MemPoolTrim",
        ],
        does: "takes memory from the system, as by default the pool gives it back at each sync",
        fix: "raise the pool's release threshold: cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, \
              &bytes)",
        framework_fixes: &[],
    },
    Family {
        prefixes: &[
            "Malloc",
            "MemAlloc",
            "MemCreate",
            "MemMap",
            "MemSetAccess",
            "MemAddress",
            "MemRelease",
            "ArrayCreate",
        ],
        does: "allocates more device memory",
        fix: "allocate once, before the loop, or take the memory from a pool with cudaMallocAsync",
        framework_fixes: &[
            (
                PyTorch,
                "the cache keeps growing: keep shapes the same or run the largest first, and do not hold on to each \
                 step's tensors",
            ),
            (Jax, "use XLA's own allocator: unset XLA_PYTHON_CLIENT_ALLOCATOR"),
        ],
    },
    Family {
        prefixes: &[
            "GetDeviceProperties",
            "DeviceGet",
            "GetDeviceCount",
            "DeviceTotalMem",
            "FuncGetAttribute",
            "Occupancy",
            "DriverGetVersion",
        ],
        does: "asks for properties that never change",
        fix: "ask once, before the loop, and keep the answer; cudaDeviceGetAttribute is far cheaper than \
              cudaGetDeviceProperties",
        framework_fixes: &[],
    },
    Family {
        prefixes: &["MemGetInfo"],
        does: "asks the driver how much memory is free",
        fix: "ask only every so many steps",
        framework_fixes: &[(
            PyTorch,
            "call torch.cuda.mem_get_info() only every so many steps, or use torch.cuda.memory_allocated(), which \
             does not ask the driver",
        )],
    },
    Family {
        prefixes: &["SetDevice", "CtxSetCurrent", "CtxPushCurrent", "CtxPopCurrent"],
        does: "selects the device again",
        fix: "select the device once in each thread, and again only when it changes",
        framework_fixes: &[],
    },
    Family {
        prefixes: &[
            "StreamCreate",
            "StreamDestroy",
            "EventCreate",
            "EventDestroy",
            "CreateTexture",
            "DestroyTexture",
            "Ipc",
        ],
        does: "creates or destroys streams, events or other handles",
        fix: "create them, and the library handles that own them, once before the loop, and reuse them",
        framework_fixes: &[],
    },
];

/// For a call of no known family.
pub(super) const OTHER: Family = Family {
    prefixes: &[],
    does: "makes this call",
    fix: "make the call once, before the loop, or less often",
    framework_fixes: &[],
};

/// A place in [`FAMILIES`].
pub(super) fn of(name: &str) -> Option<usize> {
    let name = crate::api::bare_name(name)?;
    FAMILIES.iter().position(|family| family.prefixes.iter().any(|prefix| name.starts_with(prefix)))
}
