//! Switches on the callbacks of the calls that are recorded, and knows where their arguments are.
//!
//! A runtime call gives the name that the user knows, and the driver call inside it gives the stream, the event and the kernel.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU32;

use super::activity;
use super::cupti::{Cupti, DRIVER, RESOURCE, RUNTIME};
use super::streams::{CREATED, DESTROYED};
use super::sys;
use crate::calls::{Class, Keep};

/// CUPTI numbers each domain's calls from 1, and has fewer than this.
const MOST_CALLS: u32 = 2048;

/// Where a driver call's arguments say what it is for. Each offset is within CUPTI's struct of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Arguments {
    pub stream: Option<usize>,
    pub event: Option<usize>,
    /// Of three grid sides, and then three block sides.
    pub shape: Option<usize>,
    /// Of the flags of a new stream.
    pub flags: Option<usize>,
    /// The offsets are within a struct to which the first argument points.
    pub is_indirect: bool,
    /// It names no stream, and uses the default one.
    pub on_default: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waits {
    Never,
    Often,
    /// A query: a loop of them does.
    InALoop,
    /// An async copy does if its memory is pageable.
    IfSlow,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kept {
    Always,
    /// A batch of memory operations.
    IfItWaits,
    /// Profilers ask such questions as they start, and the Python stack then gives them away.
    OnlyItsStack,
}

#[derive(Debug)]
pub struct Signature {
    /// Without its version.
    pub name: String,
    /// The number of that text in the log, or 0 until it is written.
    pub text: AtomicU32,
    pub kept: Kept,
    pub waits: Waits,
    /// The null stream means the thread's own.
    pub per_thread: bool,
    pub arguments: Option<Arguments>,
    pub memory: Option<Memory>,
}

/// The first argument of one that takes is where the address goes, and the second the size. That of a free is the address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Memory {
    Takes,
    Frees,
}

fn arguments(bare: &str) -> Option<Arguments> {
    let none = Arguments::default();
    let stream = |offset: usize| Arguments { stream: Some(offset), ..none };
    let begins = |prefix: &str| bare.starts_with(prefix);
    Some(match bare {
        "LaunchKernel" | "LaunchCooperativeKernel" => Arguments { shape: Some(8), ..stream(40) },
        "LaunchKernelEx" => Arguments { shape: Some(0), is_indirect: true, ..stream(32) },
        "GraphLaunch" | "Memcpy2DAsync" | "Memcpy3DAsync" | "Memcpy3DPeerAsync" => stream(8),
        "MemcpyAsync" | "MemcpyHtoDAsync" | "MemcpyDtoHAsync" | "MemcpyDtoDAsync" => stream(24),
        "MemsetD8Async" | "MemsetD16Async" | "MemsetD32Async" => stream(24),
        "MemcpyPeerAsync" | "MemsetD2D8Async" | "MemsetD2D16Async" | "MemsetD2D32Async" => stream(40),
        "StreamSynchronize" | "StreamQuery" | "LaunchHostFunc" | "StreamAddCallback" => stream(0),
        "StreamWaitValue32" | "StreamWaitValue64" | "StreamBeginCapture" | "StreamEndCapture" => stream(0),
        "StreamBatchMemOp" => stream(0),
        "WaitExternalSemaphoresAsync" => stream(24),
        "StreamWaitEvent" => Arguments { event: Some(8), ..stream(0) },
        "EventRecord" | "EventRecordWithFlags" => Arguments { event: Some(0), ..stream(8) },
        "EventSynchronize" | "EventQuery" => Arguments { event: Some(0), ..none },
        "StreamCreate" | "StreamCreateWithPriority" => Arguments { flags: Some(8), ..none },
        "GreenCtxStreamCreate" => Arguments { flags: Some(16), ..none },
        "CtxSynchronize" => none,
        _ if begins("Memcpy") || begins("Memset") => Arguments { on_default: !bare.contains("Async"), ..none },
        _ => return None,
    })
}

impl Signature {
    /// None for a call that is not recorded.
    fn of(full: &str, domain: u32) -> Option<Self> {
        let is_version = |part: &&str| part.strip_prefix('v').is_some_and(|digits| digits.parse::<u32>().is_ok());
        let parts: Vec<&str> = full.split('_').filter(|part| !part.is_empty() && !is_version(part)).collect();
        let bare = parts.first()?.strip_prefix(if domain == RUNTIME { "cuda" } else { "cu" })?;
        let kept = match bare {
            "StreamBatchMemOp" => Kept::IfItWaits,
            "RuntimeGetVersion" | "DeviceGetCount" => Kept::OnlyItsStack,
            _ => Kept::Always,
        };
        let waits = match (Class::of(parts[0]), Keep::of(parts[0])) {
            (Class::Query, _) => Waits::InALoop,
            (Class::AsyncCopy, _) => Waits::IfSlow,
            (_, Keep::Stack) => Waits::Often,
            (_, Keep::Nothing) if kept != Kept::OnlyItsStack => return None,
            _ => Waits::Never,
        };
        let arguments = arguments(bare).filter(|_| domain == DRIVER);
        let memory = match bare {
            "MemAlloc" | "MemAllocAsync" | "MemAllocFromPoolAsync" | "MemCreate" => Some(Memory::Takes),
            "MemFree" | "MemFreeAsync" | "MemRelease" => Some(Memory::Frees),
            _ => None,
        };
        Some(Self {
            memory: memory.filter(|_| domain == DRIVER),
            name: parts.join("_"),
            text: 0.into(),
            kept,
            waits,
            per_thread: parts.len() > 1,
            arguments,
        })
    }
}

/// The driver's, then the runtime's, each by CUPTI's number.
static SIGNATURES: OnceLock<[Vec<Option<Signature>>; 2]> = OnceLock::new();

pub fn get(domain: u32, id: u32) -> Option<&'static Signature> {
    SIGNATURES.get()?.get(domain.wrapping_sub(DRIVER) as usize)?.get(id as usize)?.as_ref()
}

pub fn enable(cupti: &Cupti) {
    let signature = |domain: u32, id: u32| {
        let mut name = std::ptr::null();
        ((cupti.callback_name)(domain, id, &mut name) == 0).then_some(())?;
        // SAFETY: CUPTI gives a static string.
        Signature::of(str::from_utf8(unsafe { sys::bytes(name) }).ok()?, domain)
    };
    SIGNATURES
        .get_or_init(|| [DRIVER, RUNTIME].map(|domain| (0..MOST_CALLS).map(|id| signature(domain, id)).collect()));
    let calls = [DRIVER, RUNTIME].into_iter().flat_map(|domain| (0..MOST_CALLS).map(move |id| (domain, id)));
    // Without GPU times, the driver's half of a launch or a copy has all that is needed.
    let is_spared = |domain: u32, name: &str| !activity::is_on() && domain == RUNTIME && Class::of(name).issues_work();
    let wanted = calls.filter(|&(domain, id)| get(domain, id).is_some_and(|call| !is_spared(domain, &call.name)));
    for (domain, id) in wanted.chain([CREATED, DESTROYED].map(|id| (RESOURCE, id))) {
        (cupti.enable_callback)(1, cupti.subscriber, domain, id);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_what_is_recorded_of_a_call() {
        let copy = Signature::of("cuMemcpyDtoHAsync_v2_ptsz", DRIVER).unwrap();
        assert_eq!((copy.name.as_str(), copy.waits, copy.per_thread), ("cuMemcpyDtoHAsync_ptsz", Waits::IfSlow, true));
        assert_eq!(copy.arguments.unwrap().stream, Some(24));
        let launch = Signature::of("__cudaLaunchKernel_v13000", RUNTIME).unwrap();
        assert_eq!((launch.name.as_str(), launch.per_thread, launch.arguments), ("cudaLaunchKernel", false, None));
        assert!(Signature::of("cudaGetDevice_v3020", RUNTIME).is_none());
    }
}
