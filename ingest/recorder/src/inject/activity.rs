//! The GPU's times, which CUPTI writes into buffers that the recorder lends it.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::cupti::{self, Activity, Cupti, Handle};
use super::recorder::{self, Local, Recorder};
use super::records::{self, COPY, KERNEL, MEMSET, PEER_COPY};
use super::sys;
use crate::format::{Record, Trouble};

const BUFFER: Layout = Layout::new::<[u64; 8 << 10]>();

/// A buffer that CUPTI has.
struct Lent {
    address: usize,
    /// How many of its records are in the log already.
    written: usize,
}

static LENT: Mutex<Vec<Lent>> = Mutex::new(Vec::new());

/// When the timing was switched on, or 0.
static SINCE: AtomicU64 = AtomicU64::new(0);
/// The log says that it has no times.
static IS_PUT_OFF: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn is_on() -> bool {
    SINCE.load(Relaxed) != 0
}

pub fn put_off(recorder: &Recorder) {
    IS_PUT_OFF.store(true, Relaxed);
    recorder.log.write(Record::Timed { since: Record::NEVER }, &[]);
}

/// A late timing counts once some work has ended under it. Until then a launch from before it may hold the GPU.
fn note_ended(recorder: &Recorder, (start, end): (u64, u64)) {
    let since = SINCE.load(Relaxed);
    if (1..=start).contains(&since) && end != 0 && IS_PUT_OFF.swap(false, Relaxed) {
        recorder.log.write(Record::Timed { since }, &[]);
    }
}

extern "C" fn clock() -> u64 {
    sys::now()
}

/// CUPTI's records of its own overhead are left off: they cost about 5% of a host-bound step.
pub fn enable(recorder: &Recorder, cupti: &Cupti) {
    let needed =
        [(cupti.register_clock)(clock), (cupti.register_buffers)(lend, take_back), (cupti.enable_activity)(KERNEL)];
    if let Some(error) = needed.into_iter().find(|&result| result != 0) {
        recorder.complain(Trouble::CuptiRefused, &cupti.explain(error));
    }
    for kind in [COPY, MEMSET, PEER_COPY] {
        (cupti.enable_activity)(kind);
    }
    SINCE.store(sys::now(), Relaxed);
}

extern "C" fn lend(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    // SAFETY: the layout is not empty.
    (*buffer, *size, *most_records) = (unsafe { alloc_zeroed(BUFFER) }, BUFFER.size(), 0);
    let new = || (!buffer.is_null()).then_some(Lent { address: *buffer as usize, written: 0 });
    LENT.lock().iter_mut().for_each(|lent| lent.extend(new()));
}

/// # Safety
/// Only CUPTI calls it.
unsafe extern "C" fn take_back(context: Handle, stream: u32, buffer: *mut u8, _: usize, used: usize) {
    // A profiler inside the program may have lent it.
    let ours = LENT.lock().ok().and_then(|mut lent| lent.extract_if(.., |lent| lent.address == buffer as usize).next());
    // SAFETY: CUPTI has filled so much of the buffer, and is done with it.
    unsafe {
        recorder::with(|recorder, local| {
            let (cupti, mut dropped) = (cupti::get()?, 0);
            write(recorder, local, each(cupti, buffer, used).skip(ours.as_ref().map_or(0, |lent| lent.written)));
            (cupti.dropped)(context, stream, &mut dropped);
            (dropped > 0).then(|| recorder.complain(Trouble::Dropped, b""))
        });
        if ours.is_some() {
            dealloc(buffer, BUFFER);
        }
    }
}

/// Writes the finished work in the buffers that CUPTI keeps: it returns one only when all its work has ended, which in
/// a hang is never. Says whether that was all that they hold.
pub fn peek(cupti: &Cupti) -> bool {
    let now = sys::now();
    // A time that CUPTI has yet to convert from the GPU's clock lies far in the future.
    write_kept(cupti, |(start, end)| 0 < start && start <= end && end <= now)
}

/// Writes all that those buffers hold. It is for a process in which CUPTI is blocked for good, and so is still.
pub fn salvage(cupti: &Cupti) {
    write_kept(cupti, |_| true);
}

fn write_kept(cupti: &Cupti, is_ready: impl Fn((u64, u64)) -> bool) -> bool {
    let Ok(mut lent) = LENT.lock() else { return false };
    // SAFETY: the lock keeps the buffer alive, and the zeros after its last record end the walk.
    let of_one = |recorder: &Recorder, local: &mut Local, buffer: &mut Lent| unsafe {
        let mut rest = each(cupti, buffer.address as *mut u8, BUFFER.size()).skip(buffer.written).peekable();
        let ready = std::iter::from_fn(|| rest.next_if(|&activity| records::times(activity).is_none_or(&is_ready)));
        buffer.written += write(recorder, local, ready);
        rest.peek().is_none()
    };
    recorder::with(|recorder, local| lent.iter_mut().map(|buffer| of_one(recorder, local, buffer)).min() != Some(false))
        .unwrap_or(false)
}

/// # Safety
/// The buffer holds CUPTI's records, and then zeros, up to `used`.
unsafe fn each(cupti: &Cupti, buffer: *mut u8, used: usize) -> impl Iterator<Item = *const Activity> {
    let mut activity = std::ptr::null();
    // SAFETY: the caller's promise.
    std::iter::from_fn(move || unsafe {
        ((cupti.next_record)(buffer, used, &mut activity) == 0 && (*activity).kind != 0).then_some(activity)
    })
}

/// Returns how many there were.
///
/// # Safety
/// They are CUPTI's records.
unsafe fn write(recorder: &Recorder, local: &mut Local, all: impl Iterator<Item = *const Activity>) -> usize {
    // SAFETY: the caller's promise.
    let converted = all.map(|activity| unsafe {
        records::times(activity).into_iter().for_each(|times| note_ended(recorder, times));
        records::convert(recorder, local, activity)
    });
    converted.inspect(|record| record.iter().for_each(|&record| recorder.log.write(record, &[]))).count()
}
