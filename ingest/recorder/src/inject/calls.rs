//! Writes a record as each call begins, and another as it returns.

use std::ffi::{c_char, c_void};
use std::sync::atomic::Ordering::{Acquire, Release};

use super::cupti::{self, Cupti, Handle, RESOURCE};
use super::recorder::{self, Local, Recorder};
use super::records::volume;
use super::signature::{self, Arguments, Kept, Memory, Signature, Waits};
use super::streams::{self, CREATED};
use super::sys::{self, read};
use super::{activity, native, python};
use crate::format::{NO_STREAM, Record, StreamKind};

/// An async copy that takes longer has waited. A native stack costs a tenth of this.
const SLOW_COPY_NS: u64 = 100_000;
/// A loop of queries that has lasted this long is written only so often, or it would push all else out of the ring.
const LONG_POLL_NS: u64 = 100_000_000;
const POLL_SPACING_NS: u64 = 1_000_000;
const NOT_READY: u32 = 600;
const NON_BLOCKING: u32 = 1;

/// `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    is_exit: u32,
    name: *const c_char,
    arguments: *const u8,
    status: *const u32,
    kernel: *const c_char,
    context: Handle,
    context_id: u32,
    scratch: *mut u64,
    correlation: u32,
}

/// `CUpti_ResourceData`.
#[repr(C)]
struct Resource {
    context: Handle,
    stream: Handle,
}

/// `cuStreamBatchMemOp_params`, and the start of each of its operations.
#[repr(C)]
struct Batch {
    stream: Handle,
    count: u32,
    operations: *const [u32; 12],
}

/// A batch that only writes cannot hold its stream.
///
/// # Safety
/// It is a call of `cuStreamBatchMemOp`.
unsafe fn batch_waits(call: &Call) -> bool {
    const WAITS: [u32; 2] = [1, 4];
    // SAFETY: the caller's promise, and the program's that it passes so many operations.
    unsafe {
        let batch = call.arguments.cast::<Batch>().as_ref().filter(|batch| !batch.operations.is_null());
        let operations =
            batch.map_or(&[][..], |batch| std::slice::from_raw_parts(batch.operations, batch.count as usize));
        operations.iter().any(|operation| WAITS.contains(&operation[0]))
    }
}

/// # Safety
/// Only CUPTI calls it.
pub unsafe extern "C" fn callback(_: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let (Some(cupti), Some(_)) = (cupti::get(), recorder::of_cuda()) else { return };
    recorder::with(|recorder, local| {
        if domain == RESOURCE {
            // SAFETY: this is what CUPTI passes for a stream that is created or is about to be destroyed.
            unsafe {
                let &Resource { context, stream } = &*data.cast();
                let kind = local.calls.creating.unwrap_or(StreamKind::Unknown);
                if id == CREATED {
                    streams::add(recorder, cupti, context, stream, kind)
                } else {
                    streams::remove(stream)
                }
            }
        } else if let Some(signature) = signature::get(domain, id) {
            // SAFETY: this is what CUPTI passes for a call.
            let call: &Call = unsafe { &*data.cast() };
            match signature.kept {
                // SAFETY: the signature says which call it is.
                Kept::IfItWaits if !unsafe { batch_waits(call) } => {}
                Kept::OnlyItsStack => _ = (call.is_exit == 0).then(|| python::stack(recorder, local)),
                _ => timed(recorder, cupti, local, signature, call),
            }
        }
    });
}

#[inline]
fn name_of(recorder: &Recorder, local: &mut Local, signature: &Signature) -> u32 {
    if signature.text.load(Acquire) == 0 {
        signature.text.store(local.text(recorder, signature.name.as_bytes()), Release);
    }
    signature.text.load(Acquire)
}

/// The call's stack, if that was not taken as it began.
fn late_stack(recorder: &Recorder, local: &mut Local) -> u32 {
    match local.calls.stack {
        0 => python::stack(recorder, local).unwrap_or_else(|| native::stack(recorder, local)),
        _ => 0,
    }
}

/// Adds up what the recorder's own code takes of some calls, so that the replay can take that out.
fn timed(recorder: &Recorder, cupti: &Cupti, local: &mut Local, signature: &Signature, call: &Call) {
    if call.is_exit == 0 && local.calls.depth == 0 && activity::is_on() {
        let is_often = signature.waits == Waits::Never || signature.waits == Waits::InALoop;
        local.calls.count = local.calls.count.wrapping_add(1);
        local.calls.spent = local.calls.count.is_multiple_of(if is_often { 61 } else { 7 }).then_some(0);
    }
    let began = local.calls.spent.map(|_| sys::now());
    if call.is_exit == 0 {
        enter(recorder, cupti, local, signature, call)
    } else {
        exit(recorder, local, signature, call)
    }
    let Some(spent) = local.calls.spent.take().zip(began).map(|(spent, began)| spent + sys::now() - began) else {
        return;
    };
    if local.calls.depth > 0 {
        local.calls.spent = Some(spent);
    } else if !local.calls.is_skipped {
        let name = name_of(recorder, local, signature);
        recorder.log.write(Record::Cost { name, nanoseconds: spent.min(u32::MAX.into()) as u32 }, &[]);
    }
}

fn enter(recorder: &Recorder, cupti: &Cupti, local: &mut Local, signature: &Signature, call: &Call) {
    local.calls.depth += 1;
    if local.calls.depth == 1 {
        let (time, is_query) = (sys::now(), signature.waits == Waits::InALoop);
        let run = local.calls.queries.take().filter(|_| is_query);
        let is_skipped = |(began, last): (u64, u64)| time - began > LONG_POLL_NS && time - last < POLL_SPACING_NS;
        local.calls.is_skipped = run.is_some_and(is_skipped);
        if local.calls.is_skipped {
            return (local.calls.queries, local.calls.since) = (run, time);
        }
        local.calls.queries = is_query.then(|| (run.map_or(time, |(began, _)| began), time));
        let is_repeated_query = run.is_some();
        // Without GPU times, a stack for each launch would be half of the recorder's cost.
        let wants_python = activity::is_on() || matches!(signature.waits, Waits::Often | Waits::InALoop);
        let stack =
            wants_python.then(|| python::stack(recorder, local)).flatten().unwrap_or_else(|| match signature.waits {
                _ if is_repeated_query => local.calls.stack,
                Waits::Often | Waits::InALoop => native::stack(recorder, local),
                Waits::Never | Waits::IfSlow => 0,
            });
        (local.calls.since, local.calls.stack) = (time, stack);
        let name = name_of(recorder, local, signature);
        recorder.log.write(Record::Enter { tid: local.tid, time, name, correlation: call.correlation, stack }, &[]);
    }
    if let Some(arguments) = signature.arguments.filter(|_| !local.calls.is_skipped) {
        aim(recorder, cupti, local, arguments, signature.per_thread, call);
    }
}

fn aim(recorder: &Recorder, cupti: &Cupti, local: &mut Local, arguments: Arguments, per_thread: bool, call: &Call) {
    // SAFETY: the offsets are those of this function's arguments, and the handles are CUPTI's own.
    unsafe {
        let base =
            if arguments.is_indirect && !call.arguments.is_null() { read(call.arguments, 0) } else { call.arguments };
        if base.is_null() {
            return;
        }
        if let Some(offset) = arguments.flags {
            let is_free = read::<u32>(base, offset) & NON_BLOCKING != 0;
            local.calls.creating = Some(if is_free { StreamKind::NonBlocking } else { StreamKind::Blocking });
            return;
        }
        let (tid, correlation, context) = (local.tid, call.correlation, call.context_id);
        let handle = arguments.stream.map(|offset| read(base, offset)).or(arguments.on_default.then_some(0));
        let defaults = &mut local.default_streams;
        let number = |handle| streams::number((recorder, cupti), defaults, (call.context, context), handle, per_thread);
        let (stream, event) =
            (handle.map_or(NO_STREAM, number), arguments.event.map_or(0, |offset| read(base, offset)));
        recorder.log.write(*local.calls.aim.insert(Record::Aim { tid, correlation, context, stream, event }), &[]);
        if let Some(offset) = arguments.shape {
            let [blocks, threads] = read::<[[u32; 3]; 2]>(base, offset).map(volume);
            let (known, name) = (local.texts(), local.text(recorder, sys::bytes(call.kernel)));
            // A stack for every launch would cost too much, but one for each kernel gives its line in a hang or a crash.
            if local.texts() != known {
                local.calls.origin = late_stack(recorder, local);
                recorder.log.write(Record::Origin { name, stack: local.calls.origin.max(local.calls.stack) }, &[]);
            }
            recorder.log.write(Record::Launch { tid, name, blocks, threads: threads as u32 }, &[]);
        }
    }
}

fn exit(recorder: &Recorder, local: &mut Local, signature: &Signature, call: &Call) {
    local.calls.creating = None;
    // The call that started CUDA, and so the recorder, has no beginning.
    let Some(depth) = local.calls.depth.checked_sub(1) else { return };
    local.calls.depth = depth;
    // SAFETY: every recorded call returns a 32-bit code.
    let status = unsafe { call.status.as_ref() }.copied().unwrap_or(0);
    if let Some(memory) = signature.memory.filter(|_| !call.arguments.is_null()) {
        // SAFETY: the signature says which arguments the call has, and it has written the address if it succeeded.
        let (address, bytes) = unsafe {
            match memory {
                Memory::Takes if status == 0 => (read(read(call.arguments, 0), 0), read(call.arguments, 8)),
                Memory::Takes => (0, read(call.arguments, 8)),
                Memory::Frees => (read(call.arguments, 0), 0),
            }
        };
        recorder.log.write(Record::Memory { tid: local.tid, address, bytes }, &[]);
    }
    if depth == 0 {
        let has_waited = signature.waits == Waits::IfSlow && sys::now() - local.calls.since > SLOW_COPY_NS;
        let stack = if has_waited { late_stack(recorder, local) } else { std::mem::take(&mut local.calls.origin) };
        if status != NOT_READY {
            local.calls.queries = local.calls.queries.map(|(_, last)| (last, last));
        }
        if local.calls.is_skipped {
            let (Some(Record::Aim { tid, context, stream, event, .. }), false) = (local.calls.aim, status == NOT_READY)
            else {
                return;
            };
            let (time, correlation, name) = (local.calls.since, call.correlation, name_of(recorder, local, signature));
            recorder.log.write(Record::Enter { tid, time, name, correlation, stack: local.calls.stack }, &[]);
            recorder.log.write(Record::Aim { tid, correlation, context, stream, event }, &[]);
        }
        recorder.log.write(Record::Exit { tid: local.tid, time: sys::now(), status, stack }, &[]);
    }
}
