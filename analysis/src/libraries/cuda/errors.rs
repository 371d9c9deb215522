//! What CUDA's error codes mean, and what usually causes them. The runtime and the driver share the codes.

use unstall_ingest::Class;

use super::NOT_READY;

const SHAPE: &str =
    "check the launch's shape: at most 1024 threads a block, no empty grid, and shared memory within the limit";
const CRASH: &str = "a kernel crashed before this call, which only reports it; run under compute-sanitizer, or with \
                     CUDA_LAUNCH_BLOCKING=1, to find it";
const CAPTURE: &str = "move the call out of the captured region: a capture allows no sync, no allocation and no use \
                       of the default stream";
const DRIVER: &str = "update the driver, or build with a toolkit that is no newer than it";

/// The code, its name without `cudaError`, its meaning, and what to look at.
const ERRORS: &[(u32, &str, &str, &str)] = &[
    (1, "InvalidValue", "invalid value", "check its pointers, sizes and direction"),
    (2, "MemoryAllocation", "out of memory", "allocate less, or free what is no longer needed"),
    (
        3,
        "InitializationError",
        "CUDA could not be initialized",
        "the usual cause is a fork after CUDA was used: start workers with the spawn method, or fork first",
    ),
    (
        4,
        "CudartUnloading",
        "CUDA is shutting down",
        "stop this thread, or release this object, before the program exits",
    ),
    (9, "InvalidConfiguration", "invalid configuration", SHAPE),
    (12, "InvalidPitchValue", "invalid pitch", "the pitch must be at least the width, in bytes"),
    (
        13,
        "InvalidSymbol",
        "invalid symbol",
        "pass the __device__ variable itself, and compile for this GPU's architecture",
    ),
    (
        17,
        "InvalidDevicePointer",
        "invalid device pointer",
        "the pointer is not from this allocator, or was freed before",
    ),
    (
        21,
        "InvalidMemcpyDirection",
        "invalid direction",
        "pass cudaMemcpyDefault, or the direction that fits the pointers",
    ),
    (34, "StubLibrary", "libcuda is the toolkit's stub", "take the toolkit's stubs folder out of LD_LIBRARY_PATH"),
    (35, "InsufficientDriver", "the driver is too old", DRIVER),
    (46, "DevicesUnavailable", "the GPU is unavailable", "another process holds it in exclusive mode; see nvidia-smi"),
    (98, "InvalidDeviceFunction", "invalid device function", "compile for this GPU's architecture"),
    (100, "NoDevice", "no GPU", "check CUDA_VISIBLE_DEVICES, and that the container or the job was given a GPU"),
    (101, "InvalidDevice", "invalid device number", "devices count from 0 within CUDA_VISIBLE_DEVICES"),
    (200, "InvalidKernelImage", "invalid module", "rebuild the module, and clear the compiler's cache"),
    (
        201,
        "DeviceUninitialized",
        "no current context",
        "call cudaSetDevice, or make a context current, in this thread first",
    ),
    (208, "AlreadyMapped", "already mapped", "unmap each graphics resource before you map it again"),
    (209, "NoKernelImageForDevice", "no kernel image for this GPU", "compile for this GPU's architecture"),
    (211, "NotMapped", "not mapped", "unmap only what is mapped, and each resource only once"),
    (214, "ECCUncorrectable", "uncorrectable memory error", "the GPU's memory is faulty; see nvidia-smi -q -d ECC"),
    (217, "PeerAccessUnsupported", "no peer access between these GPUs", "ask cudaDeviceCanAccessPeer first"),
    (218, "InvalidPtx", "invalid PTX", "read the JIT compiler's log, and compile for this GPU's architecture"),
    (220, "NvlinkUncorrectable", "uncorrectable NVLink error", "the link is faulty; see nvidia-smi nvlink -e"),
    (222, "UnsupportedPtxVersion", "the PTX is newer than the driver", DRIVER),
    (304, "OperatingSystem", "a system call failed", "check the limits on locked memory and open files (ulimit)"),
    (400, "InvalidResourceHandle", "invalid handle", "the stream or event was destroyed, or belongs to another device"),
    (500, "SymbolNotFound", "no such symbol", "check the name, which C++ mangles unless it is extern \"C\""),
    (700, "IllegalAddress", "illegal address", CRASH),
    (
        701,
        "LaunchOutOfResources",
        "too many resources requested",
        "use smaller blocks, or fewer registers (__launch_bounds__)",
    ),
    (
        702,
        "LaunchTimeout",
        "launch timed out",
        "a watchdog stopped a kernel that ran too long, as it does on a GPU that drives a display: shorten the \
         kernel, or look for a loop in it that never ends",
    ),
    (
        709,
        "ContextIsDestroyed",
        "the context was destroyed",
        "cudaDeviceReset or cuCtxDestroy came before this call, perhaps in another thread or library",
    ),
    (
        710,
        "Assert",
        "device-side assert",
        "a kernel's assertion failed, usually on an index or a label that is out of range; run with \
         CUDA_LAUNCH_BLOCKING=1 to find it",
    ),
    (
        713,
        "HostMemoryNotRegistered",
        "the memory is not registered",
        "unregister only what cudaHostRegister was given, and only once",
    ),
    (714, "HardwareStackError", "stack error", CRASH),
    (715, "IllegalInstruction", "illegal instruction", CRASH),
    (716, "MisalignedAddress", "misaligned address", CRASH),
    (717, "InvalidAddressSpace", "invalid address space", CRASH),
    (718, "InvalidPc", "invalid program counter", CRASH),
    (719, "LaunchFailure", "kernel fault", CRASH),
    (
        720,
        "CooperativeLaunchTooLarge",
        "cooperative launch too large",
        "size the grid with cudaOccupancyMaxActiveBlocksPerMultiprocessor",
    ),
    (800, "NotPermitted", "not permitted", "the process lacks a permission, or a host function made a CUDA call"),
    (
        801,
        "NotSupported",
        "not supported",
        "this GPU, driver or platform lacks the feature; ask cudaDeviceGetAttribute first",
    ),
    (802, "SystemNotReady", "the system is not ready", "on a machine with NVSwitch, start the fabric manager"),
    (
        803,
        "SystemDriverMismatch",
        "driver mismatch",
        "the kernel module and libcuda differ; reboot after a driver update",
    ),
    (900, "StreamCaptureUnsupported", "not allowed during stream capture", CAPTURE),
    (901, "StreamCaptureInvalidated", "the capture had failed before", CAPTURE),
    (
        904,
        "StreamCaptureUnjoined",
        "a stream was not joined",
        "make the capturing stream wait for every stream that it forked",
    ),
    (906, "StreamCaptureImplicit", "the default stream was used during capture", CAPTURE),
    (910, "GraphExecUpdateFailure", "the graph could not be updated", "its topology changed; instantiate it anew"),
    (999, "Unknown", "unknown error", "look for an Xid message in dmesg"),
];

/// The other codes, up to CUDA 13, whose names say enough.
const NAMES: &str = "\
    5=ProfilerDisabled 6=ProfilerNotInitialized 7=ProfilerAlreadyStarted 8=ProfilerAlreadyStopped \
    10=VersionTranslation 16=InvalidHostPointer 18=InvalidTexture 19=InvalidTextureBinding \
    20=InvalidChannelDescriptor 22=AddressOfConstant 23=TextureFetchFailed 24=TextureNotBound \
    25=SynchronizationError 26=InvalidFilterSetting 27=InvalidNormSetting 28=MixedDeviceExecution \
    31=NotYetImplemented 32=MemoryValueTooLarge 36=CallRequiresNewerDriver 37=InvalidSurface \
    43=DuplicateVariableName 44=DuplicateTextureName 45=DuplicateSurfaceName 49=IncompatibleDriverContext \
    52=MissingConfiguration 53=PriorLaunchFailure 65=LaunchMaxDepthExceeded 66=LaunchFileScopedTex \
    67=LaunchFileScopedSurf 68=SyncDepthExceeded 69=LaunchPendingCountExceeded 102=DeviceNotLicensed \
    103=SoftwareValidityNotEstablished 127=StartupFailure 205=MapBufferObjectFailed 206=UnmapBufferObjectFailed \
    207=ArrayIsMapped 210=AlreadyAcquired 212=NotMappedAsArray 213=NotMappedAsPointer 215=UnsupportedLimit \
    216=DeviceAlreadyInUse 219=InvalidGraphicsContext 221=JitCompilerNotFound 223=JitCompilationDisabled \
    224=UnsupportedExecAffinity 225=UnsupportedDevSideSync 226=Contained 227=InsufficientLoaderVersion \
    300=InvalidSource 301=FileNotFound 302=SharedObjectSymbolNotFound 303=SharedObjectInitFailed 401=IllegalState \
    402=LossyQuery 600=NotReady 703=LaunchIncompatibleTexturing 704=PeerAccessAlreadyEnabled \
    705=PeerAccessNotEnabled 708=SetOnActiveProcess 711=TooManyPeers 712=HostMemoryAlreadyRegistered \
    721=TensorMemoryLeak 804=CompatNotSupportedOnDevice 805=MpsConnectionFailed 806=MpsRpcFailure \
    807=MpsServerNotReady 808=MpsMaxClientsReached 809=MpsMaxConnectionsReached 810=MpsClientTerminated \
    811=CdpNotSupported 812=CdpVersionMismatch 902=StreamCaptureMerge 903=StreamCaptureUnmatched \
    905=StreamCaptureIsolation 907=CapturedEvent 908=StreamCaptureWrongThread 909=Timeout 911=ExternalDevice \
    912=InvalidClusterSize 913=FunctionNotLoaded 914=InvalidResourceType 915=InvalidResourceConfiguration \
    917=StreamDetached 918=GraphRecaptureFailure 919=FabricNotReady";

/// An error's name and meaning, and its usual cause.
pub(crate) fn explain(status: u32, class: Class) -> (String, &'static str) {
    match ERRORS.iter().find(|error| error.0 == status) {
        Some((_, name, meaning, advice)) => {
            (format!("cudaError{name}: {meaning}"), if status == 1 && class.launches() { SHAPE } else { advice })
        }
        None => {
            let name = NAMES.split(' ').find_map(|entry| entry.strip_prefix(&format!("{status}=")));
            let name = name.map_or("see cudaGetErrorString".to_owned(), |name| format!("cudaError{name}"));
            (name, "look it up under cudaError in the CUDA Runtime API's reference")
        }
    }
}

/// Whether a return value is an error. Work that is not ready is an answer. Peer access that is already on or off
/// (704, 705) and memory that is already registered (712) are what the caller wanted.
pub(crate) fn is_error(status: u32) -> bool {
    !matches!(status, 0 | NOT_READY | 704 | 705 | 712)
}

/// After these, every later call of the process fails in the same way.
pub(crate) fn is_sticky(status: u32) -> bool {
    matches!(status, 214 | 220 | 226 | 721 | 700 | 702 | 710 | 714..=719)
}

/// The runtime unloading and a destroyed context are harmless while a program exits.
pub(crate) fn comes_at_exit(status: u32) -> bool {
    matches!(status, 4 | 709)
}

/// Libraries ask whether a pointer, a symbol, a context or a feature exists, and take an error for "no". For a kind of
/// memory there is no question to ask, so they try to get some.
pub(crate) fn is_probe(name: &str, status: u32) -> bool {
    let has = |words: &[&str]| words.iter().any(|word| name.contains(word));
    let asks = has(&["Get", "Query", "Can", "Occupancy", "Attribute", "ExecUpdate"]);
    let tries = has(&["MemCreate", "ShareableHandle", "Multicast", "MemPool", "MemAdvise", "EnablePeerAccess"]);
    asks && matches!(status, 1 | 98 | 201 | 209 | 500 | 801 | 910) || tries && matches!(status, 217 | 800 | 801)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_has_one_name() {
        let name = |status| explain(status, Class::Other).0;
        assert_eq!([208, 211].map(name), ["cudaErrorAlreadyMapped: already mapped", "cudaErrorNotMapped: not mapped"]);
        assert_eq!([5, 912].map(name), ["cudaErrorProfilerDisabled", "cudaErrorInvalidClusterSize"]);
        assert!(ERRORS.iter().all(|error| !NAMES.split(' ').any(|entry| entry.starts_with(&format!("{}=", error.0)))));
    }
}
