//! The GPU's times, which CUPTI writes into buffers that the recorder lends it.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::sync::Mutex;

use super::calls::volume;
use super::cupti::{self, Cupti, Handle};
use super::recorder::{self, Local, Recorder};
use super::sys::{self, read};
use crate::format::{Record, Trouble};

const COPY: u32 = 1;
const MEMSET: u32 = 2;
const KERNEL: u32 = 10;
const PEER_COPY: u32 = 22;

/// CUPTI returns a buffer only when all its work has ended, so a killed process loses a few buffers of times.
const BUFFER: Layout = Layout::new::<[u64; 8 << 10]>();

/// The addresses of the buffers that CUPTI has.
static LENT: Mutex<Vec<usize>> = Mutex::new(Vec::new());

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
}

extern "C" fn lend(buffer: &mut *mut u8, size: &mut usize, most_records: &mut usize) {
    // SAFETY: the layout is not empty.
    (*buffer, *size, *most_records) = (unsafe { alloc_zeroed(BUFFER) }, BUFFER.size(), 0);
    LENT.lock().iter_mut().for_each(|lent| lent.extend(Some(*buffer as usize).filter(|&address| address != 0)));
}

/// # Safety
/// Only CUPTI calls it.
unsafe extern "C" fn take_back(context: Handle, stream: u32, buffer: *mut u8, _: usize, used: usize) {
    let place =
        |lent: &mut Vec<usize>| lent.iter().position(|&address| address == buffer as usize).map(|at| lent.remove(at));
    // A profiler inside the program may have lent it.
    let is_ours = LENT.lock().is_ok_and(|mut lent| place(&mut lent).is_some());
    // SAFETY: CUPTI has filled so much of the buffer, and is done with it.
    unsafe {
        recorder::with(|recorder, local| {
            let (cupti, mut dropped) = (cupti::get()?, 0);
            write_all(recorder, cupti, local, buffer, used);
            (cupti.dropped)(context, stream, &mut dropped);
            (dropped > 0).then(|| recorder.complain(Trouble::Dropped, b""))
        });
        if is_ours {
            dealloc(buffer, BUFFER);
        }
    }
}

/// Writes what the buffers hold so far. It is for a process in which CUPTI is blocked for good, and so is still.
pub fn salvage(cupti: &Cupti) {
    let Ok(lent) = LENT.lock() else { return };
    for &buffer in lent.iter() {
        // SAFETY: the lock keeps the buffer alive, and the zeros after its last record end the walk.
        recorder::with(|recorder, local| unsafe {
            write_all(recorder, cupti, local, buffer as *mut u8, BUFFER.size())
        });
    }
}

/// # Safety
/// The buffer holds CUPTI's records, and then zeros, up to `used`.
unsafe fn write_all(recorder: &Recorder, cupti: &Cupti, local: &mut Local, buffer: *mut u8, used: usize) {
    let mut activity = std::ptr::null();
    // SAFETY: the caller's promise.
    unsafe {
        while (cupti.next_record)(buffer, used, &mut activity) == 0 && read::<u32>(activity, 0) != 0 {
            convert(recorder, local, activity).into_iter().for_each(|record| recorder.log.write(record, &[]));
        }
    }
}

/// # Safety
/// It is one of CUPTI's records. The offsets are those that every version of each has in common.
unsafe fn convert(recorder: &Recorder, local: &mut Local, activity: *const u8) -> Option<Record> {
    // SAFETY: the caller's promise.
    unsafe {
        let (narrow, wide) = (|at: usize| read::<u32>(activity, at), |at: usize| read::<u64>(activity, at));
        Some(match narrow(0) {
            KERNEL => Record::Kernel {
                start: wide(16),
                end: wide(24),
                stream: narrow(48),
                correlation: narrow(92),
                name: local.text(recorder, sys::bytes(read(activity, 104))),
                blocks: volume(read(activity, 52)),
                threads: volume(read(activity, 64)) as u32,
                registers: read::<u16>(activity, 6).into(),
                shared_bytes: narrow(76).saturating_add(narrow(80)),
                cooperative: matches!(read::<u8>(activity, 136), 1 | 2).into(),
            },
            kind @ (COPY | PEER_COPY) => {
                let correlation = narrow(if kind == COPY { 44 } else { 60 });
                let kinds = narrow(4) & 0xff_ffff;
                Record::Copy { start: wide(16), end: wide(24), stream: narrow(40), correlation, bytes: wide(8), kinds }
            }
            MEMSET => Record::Memset {
                start: wide(16),
                end: wide(24),
                stream: narrow(40),
                correlation: narrow(44),
                bytes: wide(8),
            },
            _ => return None,
        })
    }
}
