//! The number of each stream. CUPTI is never asked about a handle that a program passes, which may be stale.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, RwLock};

use super::cupti::{Cupti, Handle};
use super::recorder::{Map, Recorder};
use crate::format::{NO_STREAM, Record, StreamKind};

/// CUPTI's callbacks for a stream's life.
pub const CREATED: u32 = 3;
pub const DESTROYED: u32 = 4;

const LEGACY: Handle = 1;
const PER_THREAD: Handle = 2;

static HAS_ANY: AtomicBool = AtomicBool::new(false);
static NUMBERS: LazyLock<RwLock<Map<Handle, u32>>> = LazyLock::new(RwLock::default);

/// Asks for a stream's number, and writes its record.
///
/// # Safety
/// The context is alive, and so is the stream, unless it is a default one.
unsafe fn declare(recorder: &Recorder, cupti: &Cupti, context: Handle, stream: Handle, kind: StreamKind) -> u32 {
    HAS_ANY.store(true, Relaxed);
    let (mut id, mut context_id, mut device) = (NO_STREAM, 0, 0);
    // SAFETY: the caller's promise.
    let has_failed = unsafe {
        (cupti.stream_id)(context, stream, (stream == PER_THREAD).into(), &mut id) != 0
            || (cupti.context_id)(context, &mut context_id) != 0
            || (cupti.device_id)(context, &mut device) != 0
    };
    if !has_failed {
        recorder.log.write(Record::Stream { id, context: context_id, device, kind: kind as u32 }, &[]);
    }
    id
}

/// # Safety
/// CUPTI has just announced the stream.
pub unsafe fn add(recorder: &Recorder, cupti: &Cupti, context: Handle, stream: Handle, kind: StreamKind) {
    // SAFETY: the caller's promise.
    let id = unsafe { declare(recorder, cupti, context, stream, kind) };
    NUMBERS.write().iter_mut().for_each(|numbers| _ = numbers.insert(stream, id));
}

pub fn exist() -> bool {
    HAS_ANY.load(Relaxed)
}

pub fn remove(stream: Handle) {
    NUMBERS.write().iter_mut().for_each(|numbers| _ = numbers.remove(&stream));
}

/// `defaults` are the calling thread's.
///
/// # Safety
/// `context` is the one that CUPTI gave to the running callback, with its number.
pub unsafe fn number(
    (recorder, cupti): (&Recorder, &Cupti),
    defaults: &mut Map<(u32, Handle), u32>,
    (context, context_id): (Handle, u32),
    stream: Handle,
    per_thread: bool,
) -> u32 {
    let (stream, kind) = match stream {
        _ if context == 0 => return NO_STREAM,
        0 if per_thread => (PER_THREAD, StreamKind::Blocking),
        0 | LEGACY => (LEGACY, StreamKind::Default),
        PER_THREAD => (PER_THREAD, StreamKind::Blocking),
        _ => return NUMBERS.read().ok().and_then(|numbers| numbers.get(&stream).copied()).unwrap_or(NO_STREAM),
    };
    if let Some(&id) = defaults.get(&(context_id, stream)) {
        return id;
    }
    // SAFETY: the caller's promise.
    let id = unsafe { declare(recorder, cupti, context, stream, kind) };
    // A thread's own stream does not exist before its first use.
    defaults.extend((id != NO_STREAM).then_some(((context_id, stream), id)));
    id
}
