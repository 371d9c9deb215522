//! What each CUDA or HIP call does, by its name. The recorder, the readers and the analysis all go by this table.

macro_rules! classes {
    ($($(#[$doc:meta])* $class:ident $label:literal,)+) => {
        /// What a call does to its thread and its stream.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Class { $($(#[$doc])* $class,)+ }

        impl Class {
            pub fn label(self) -> &'static str {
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

/// Work on the host that a loop should not repeat.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Chore {
    Modules,
    /// With the launches and copies that are captured into one.
    Graphs,
    Pinning,
    /// Stream-ordered allocation.
    Pool,
    Allocation,
    Properties,
    FreeMemory,
    DeviceChoice,
    Handles,
}

/// What `unstall run` keeps of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keep {
    /// A callback on every call would double the cost: PyTorch asks for its device ten times a launch.
    Nothing,
    Call,
    /// It can wait, so its native stack is worth its price.
    Stack,
}

/// What a call's name begins with, after the API's prefix. The first row that fits holds.
const CALLS: &[(&[&str], Class, Option<Chore>, Keep)] = {
    use {Chore::*, Class::*};
    &[
        (&["DeviceSynchronize", "ThreadSynchronize", "CtxSynchronize"], DeviceSync, None, Keep::Stack),
        (&["ExecutionCtxSynchronize", "GreenCtxSynchronize"], DeviceSync, None, Keep::Stack),
        (&["StreamSynchronize"], StreamSync, None, Keep::Stack),
        (&["EventSynchronize"], EventSync, None, Keep::Stack),
        (&["StreamQuery", "EventQuery"], Query, None, Keep::Call),
        (&["EventRecord"], Record, None, Keep::Call),
        (&["StreamWaitEvent", "CtxWaitEvent", "GreenCtxWaitEvent"], WaitEvent, None, Keep::Call),
        (&["StreamWaitValue", "StreamBatchMemOp", "WaitExternalSemaphores"], WaitValue, None, Keep::Call),
        (&["StreamWriteValue", "SignalExternalSemaphores", "MemPrefetch"], Other, None, Keep::Call),
        (&["LaunchHostFunc", "StreamAddCallback"], HostFunction, None, Keep::Call),
        (&["Launch", "ModuleLaunch"], Launch, Some(Graphs), Keep::Call),
        (&["Memcpy"], Copy, Some(Graphs), Keep::Stack),
        (&["Memset"], Memset, Some(Graphs), Keep::Call),
        (&["GraphLaunch"], GraphLaunch, Some(Graphs), Keep::Call),
        (&["StreamBeginCapture"], BeginCapture, Some(Graphs), Keep::Call),
        (&["StreamEndCapture"], EndCapture, Some(Graphs), Keep::Call),
        (&["GraphInstantiate"], Other, Some(Graphs), Keep::Stack),
        (&["GraphCreate", "GraphDestroy", "GraphExecDestroy", "GraphExecUpdate"], Other, Some(Graphs), Keep::Call),
        (&["Graphics"], Other, None, Keep::Nothing),
        (&["Graph"], Other, Some(Graphs), Keep::Nothing),
        (&["MallocAsync", "MallocFromPool", "MemAllocAsync", "MemAllocFromPool"], Other, Some(Pool), Keep::Stack),
        (&["FreeAsync", "MemFreeAsync", "MemPoolTrim"], Other, Some(Pool), Keep::Stack),
        (&["MallocHost", "HostMalloc", "HostAlloc", "HostRegister"], HostAlloc, Some(Pinning), Keep::Stack),
        (&["MemAllocHost", "MemHostAlloc", "MemHostRegister"], HostAlloc, Some(Pinning), Keep::Stack),
        (&["FreeHost", "HostFree", "MemFreeHost", "HostUnregister", "MemHostUnregister"], HostFree, None, Keep::Stack),
        (&["Malloc", "MemAlloc"], Alloc, Some(Allocation), Keep::Stack),
        (&["ArrayCreate", "Array3DCreate", "MemCreate"], Alloc, Some(Allocation), Keep::Call),
        (&["MemMap", "MemSetAccess", "MemAddress", "MemRelease"], Other, Some(Allocation), Keep::Call),
        (&["Free", "MemFree", "ArrayDestroy"], Free, None, Keep::Stack),
        (&["MemUnmap"], Unmap, None, Keep::Call),
        (&["ModuleLoad", "ModuleUnload", "LibraryUnload"], Module, Some(Modules), Keep::Stack),
        (&["LibraryLoad"], Module, Some(Modules), Keep::Call),
        (&["DeviceReset"], Module, None, Keep::Stack),
        (&["Link"], Other, Some(Modules), Keep::Call),
        (&["LibraryGetKernelCount"], Other, None, Keep::Nothing),
        (&["LibraryGetKernel"], FindKernel, None, Keep::Call),
        (&["GetDeviceProperties"], Other, Some(Properties), Keep::Stack),
        (
            &["DeviceGet", "GetDeviceCount", "DeviceTotalMem", "DriverGetVersion"],
            Other,
            Some(Properties),
            Keep::Nothing,
        ),
        (&["FuncGetAttribute", "Occupancy"], Other, Some(Properties), Keep::Nothing),
        (&["MemGetInfo"], Other, Some(FreeMemory), Keep::Stack),
        (&["SetDevice", "CtxSetCurrent", "CtxPushCurrent", "CtxPopCurrent"], Other, Some(DeviceChoice), Keep::Nothing),
        (&["StreamCreate", "StreamDestroy", "GreenCtxStreamCreate"], Other, Some(Handles), Keep::Call),
        (&["EventCreate", "EventDestroy", "Ipc"], Other, Some(Handles), Keep::Call),
        (&["CreateTexture", "DestroyTexture"], Other, Some(Handles), Keep::Nothing),
    ]
};

fn look_up(name: &str) -> (Class, Option<Chore>, Keep) {
    let bare = ["cuda", "cu", "hipExt", "hip"].into_iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or("");
    match CALLS.iter().find(|(prefixes, ..)| prefixes.iter().any(|prefix| bare.starts_with(prefix))) {
        Some(&(_, Class::Copy, chore, keep)) if bare.contains("Async") => (Class::AsyncCopy, chore, keep),
        Some(&(_, class, chore, keep)) => (class, chore, keep),
        None => (Class::Other, None, Keep::Nothing),
    }
}

impl Chore {
    pub fn of(name: &str) -> Option<Self> {
        look_up(name).1
    }
}

impl Keep {
    pub fn of(name: &str) -> Self {
        look_up(name).2
    }
}

impl Class {
    pub const SYNCS: [Self; 3] = [Self::DeviceSync, Self::StreamSync, Self::EventSync];

    pub fn of(name: &str) -> Self {
        look_up(name).0
    }

    pub fn issues_work(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch | Self::Copy | Self::AsyncCopy | Self::Memset)
    }

    pub fn launches(self) -> bool {
        matches!(self, Self::Launch | Self::GraphLaunch)
    }

    pub fn is_sync(self) -> bool {
        Self::SYNCS.contains(&self)
    }

    /// It takes a place in a stream, but no time on the GPU.
    pub fn is_marker(self) -> bool {
        matches!(self, Self::Record | Self::WaitEvent | Self::HostFunction | Self::WaitValue)
    }

    /// It does nothing to the GPU.
    pub fn is_bookkeeping(self) -> bool {
        matches!(self, Self::Other | Self::FindKernel | Self::BeginCapture | Self::EndCapture)
    }

    pub fn is_allocator(self) -> bool {
        matches!(self, Self::Alloc | Self::HostAlloc | Self::Free | Self::HostFree | Self::Unmap)
    }
}

#[cfg(test)]
mod tests {
    use super::Class;

    #[test]
    fn runtime_driver_and_per_thread_names_agree() {
        for (names, class) in [
            (["cudaMemcpy", "cuMemcpyDtoH", "cudaMemcpyToSymbol_ptds"], Class::Copy),
            (["cudaMemcpy2DAsync", "cuMemcpyHtoDAsync", "cudaMemcpyAsync_ptsz"], Class::AsyncCopy),
            (["cudaLaunchKernelExC", "cuLaunchKernel", "cudaLaunchCooperativeKernel_ptsz"], Class::Launch),
            (["cudaDeviceSynchronize", "cuCtxSynchronize", "cudaExecutionCtxSynchronize"], Class::DeviceSync),
            (["cudaMallocAsync", "cuMemFreeAsync", "cudaFreeAsync_ptsz"], Class::Other),
        ] {
            assert_eq!(names.map(Class::of), [class; 3]);
        }
    }
}
