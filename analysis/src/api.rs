//! What each CUDA or HIP call does, by its name: the one table of API semantics.

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident $label:literal,)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Class { $($(#[$doc])* $class,)+ }

        impl Class {
            pub(crate) fn label(self) -> &'static str {
                match self { $(Self::$class => $label,)+ }
            }
        }
    };
}

classes! {
    Other "other",
    Launch "launch",
    GraphLaunch "graph launch",
    Copy "copy",
    AsyncCopy "async copy",
    Memset "memset",
    DeviceSync "device sync",
    StreamSync "stream sync",
    EventSync "event sync",
    Query "query",
    /// A run of queries that ended when the work did.
    Poll "poll",
    /// Not a call: a thread waited for a copy through a host function and a condition variable.
    OutsideWait "wait outside CUDA",
    Record "event record",
    WaitEvent "stream wait",
    HostFunction "host function",
    /// It makes a stream wait until a word of memory has some value, or another API signals a semaphore.
    WaitValue "value wait",
    Alloc "allocation",
    HostAlloc "host allocation",
    Free "free",
    HostFree "host free",
    /// Gives back part of a range of virtual memory. It does not wait, so callers sync first.
    Unmap "unmap",
    /// Loads or unloads a module, which may drain the device.
    Module "module load",
    /// The runtime looks a kernel up just before its first launch.
    FindKernel "kernel lookup",
    BeginCapture "begin capture",
    EndCapture "end capture",
    /// Not a call: it stands for the missing launch of recorded work.
    Unrecorded "unrecorded launch",
}

impl Class {
    pub(crate) const SYNCS: [Self; 3] = [Self::DeviceSync, Self::StreamSync, Self::EventSync];

    pub(crate) fn of(name: &str) -> Self {
        let Some(name) = bare_name(name) else { return Self::Other };
        let is_async = name.contains("Async");
        match name {
            "DeviceSynchronize" | "ThreadSynchronize" => Self::DeviceSync,
            _ if name.ends_with("CtxSynchronize") => Self::DeviceSync,
            "StreamSynchronize" => Self::StreamSync,
            "EventSynchronize" => Self::EventSync,
            "StreamQuery" | "EventQuery" => Self::Query,
            "EventRecord" | "EventRecordWithFlags" => Self::Record,
            "StreamWaitEvent" | "CtxWaitEvent" | "GreenCtxWaitEvent" => Self::WaitEvent,
            "GraphLaunch" => Self::GraphLaunch,
            "StreamEndCapture" => Self::EndCapture,
            "LibraryGetKernel" => Self::FindKernel,
            "Free" | "MemFree" | "FreeArray" | "ArrayDestroy" | "FreeMipmappedArray" => Self::Free,
            "FreeHost" | "HostFree" | "MemFreeHost" | "HostUnregister" | "MemHostUnregister" => Self::HostFree,
            "MallocHost" | "HostMalloc" | "HostAlloc" | "MemAllocHost" | "MemHostAlloc" | "HostRegister"
            | "MemHostRegister" => Self::HostAlloc,
            "ArrayCreate" | "Array3DCreate" | "MemCreate" => Self::Alloc,
            "MemUnmap" => Self::Unmap,
            "StreamBatchMemOp" => Self::WaitValue,
            _ if name.starts_with("StreamWaitValue") || name.starts_with("WaitExternalSemaphores") => Self::WaitValue,
            "ModuleUnload" | "LibraryUnload" | "DeviceReset" => Self::Module,
            _ if name.starts_with("LaunchHostFunc") || name == "StreamAddCallback" => Self::HostFunction,
            _ if name.starts_with("Launch") || name.starts_with("ModuleLaunch") => Self::Launch,
            _ if name.starts_with("StreamBeginCapture") => Self::BeginCapture,
            _ if name.starts_with("Memcpy") && is_async => Self::AsyncCopy,
            _ if name.starts_with("Memcpy") => Self::Copy,
            _ if name.starts_with("Memset") => Self::Memset,
            _ if name.starts_with("ModuleLoad") || name.starts_with("LibraryLoad") => Self::Module,
            _ if (name.starts_with("Malloc") || name.starts_with("MemAlloc")) && !is_async => Self::Alloc,
            _ => Self::Other,
        }
    }

    pub(crate) fn issues_work(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch | Self::Copy | Self::AsyncCopy | Self::Memset)
    }

    pub(crate) fn launches(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch)
    }

    pub(crate) fn is_sync(self) -> bool {
        Self::SYNCS.contains(&self)
    }

    /// It takes a place in a stream, but no time on the GPU.
    pub(crate) fn is_marker(self) -> bool {
        matches!(self, Self::Record | Self::WaitEvent | Self::HostFunction | Self::WaitValue)
    }

    /// It does nothing to the GPU.
    pub(crate) fn is_bookkeeping(self) -> bool {
        matches!(self, Self::Other | Self::FindKernel | Self::BeginCapture | Self::EndCapture)
    }

    pub(crate) fn is_allocator(self) -> bool {
        matches!(self, Self::Alloc | Self::HostAlloc | Self::Free | Self::HostFree | Self::Unmap)
    }
}

/// A call's name without the API's prefix, and without the suffix for per-thread default streams.
pub(crate) fn bare_name(name: &str) -> Option<&str> {
    let name = name.trim_end_matches("_ptsz").trim_end_matches("_ptds");
    ["cuda", "cu", "hipExt", "hip"].into_iter().find_map(|prefix| name.strip_prefix(prefix))
}

/// Whether a kernel's name, or a text that begins with it, is that of an NCCL collective.
pub(crate) fn is_collective(name: &str) -> bool {
    name.starts_with("nccl")
}

/// A query's answer while the work is still running.
pub(crate) const NOT_READY: u32 = 600;

#[cfg(test)]
mod tests {
    use super::Class;

    #[test]
    fn runtime_driver_and_per_thread_names_agree() {
        for (names, class) in [
            (["cudaMemcpy", "cuMemcpyDtoH", "cudaMemcpyToSymbol_ptds"], Class::Copy),
            (["cudaMemcpy2DAsync", "cuMemcpyHtoDAsync", "cudaMemcpyAsync_ptsz"], Class::AsyncCopy),
            (["cudaLaunchKernelExC", "cuLaunchKernel", "cudaLaunchCooperativeKernel_ptsz"], Class::Launch),
            (["cudaDeviceSynchronize", "cuCtxSynchronize", "cudaThreadSynchronize"], Class::DeviceSync),
            (["cudaMallocAsync", "cuMemFreeAsync", "cudaFreeAsync_ptsz"], Class::Other),
        ] {
            assert_eq!(names.map(Class::of), [class; 3]);
        }
    }
}
