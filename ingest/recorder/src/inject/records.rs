//! CUPTI's records of GPU work, as far as all versions from CUDA 11.8 to 13 lay them out alike.

use std::ffi::c_char;

use super::cupti::Activity;
use super::recorder::{Local, Recorder};
use super::sys;
use crate::format::Record;

pub const COPY: u32 = 1;
pub const MEMSET: u32 = 2;
pub const KERNEL: u32 = 10;
pub const PEER_COPY: u32 = 22;

/// `CUpti_ActivityKernel8` and its successors.
#[repr(C)]
struct Kernel {
    kind: u32,
    cache: u8,
    shared_memory: u8,
    registers: u16,
    partitioned_cache: [u32; 2],
    start: u64,
    end: u64,
    completed: u64,
    device: u32,
    context: u32,
    stream: u32,
    grid: [u32; 3],
    block: [u32; 3],
    static_shared_bytes: u32,
    dynamic_shared_bytes: u32,
    local_bytes: [u32; 2],
    correlation: u32,
    grid_id: i64,
    name: *const c_char,
    reserved: usize,
    queued: u64,
    submitted: u64,
    launch_type: u8,
}

/// `CUpti_ActivityMemcpy5` and `CUpti_ActivityMemset4`. `CUpti_ActivityMemcpyPtoP4` has four words in `peers`.
#[repr(C)]
struct Transfer<const PEERS: usize = 0> {
    kind: u32,
    /// A copy's kind, source, destination and flags, or a memset's value.
    detail: [u8; 4],
    bytes: u64,
    start: u64,
    end: u64,
    device: u32,
    context: u32,
    stream: u32,
    peers: [u32; PEERS],
    correlation: u32,
}

pub fn volume(sides: [u32; 3]) -> u64 {
    sides.into_iter().fold(1, |product, side| product.saturating_mul(side.into()))
}

/// When its work ran. None for a kind that is not recorded.
///
/// # Safety
/// It is one of CUPTI's records.
pub unsafe fn times(activity: *const Activity) -> Option<(u64, u64)> {
    // SAFETY: the caller's promise, and the kind says which struct it is.
    unsafe {
        match (*activity).kind {
            KERNEL => activity.cast::<Kernel>().as_ref().map(|kernel| (kernel.start, kernel.end)),
            COPY | PEER_COPY | MEMSET => activity.cast::<Transfer>().as_ref().map(|work| (work.start, work.end)),
            _ => None,
        }
    }
}

/// # Safety
/// It is one of CUPTI's records.
pub unsafe fn convert(recorder: &Recorder, local: &mut Local, activity: *const Activity) -> Option<Record> {
    const COOPERATIVE: [u8; 2] = [1, 2];
    // SAFETY: the caller's promise, and the kind says which struct it is.
    unsafe {
        let (kind, (start, end)) = ((*activity).kind, times(activity)?);
        if kind == KERNEL {
            let kernel = &*activity.cast::<Kernel>();
            return Some(Record::Kernel {
                start,
                end,
                stream: kernel.stream,
                correlation: kernel.correlation,
                name: local.text(recorder, sys::bytes(kernel.name)),
                blocks: volume(kernel.grid),
                threads: volume(kernel.block) as u32,
                registers: kernel.registers.into(),
                shared_bytes: kernel.static_shared_bytes.saturating_add(kernel.dynamic_shared_bytes),
                cooperative: COOPERATIVE.contains(&kernel.launch_type).into(),
            });
        }
        let &Transfer::<0> { detail: [copy, source, destination, _], bytes, stream, correlation, .. } =
            &*activity.cast();
        let correlation = if kind == PEER_COPY { (*activity.cast::<Transfer<4>>()).correlation } else { correlation };
        let kinds = u32::from_le_bytes([copy, source, destination, 0]);
        Some(match kind {
            MEMSET => Record::Memset { start, end, stream, correlation, bytes },
            _ => Record::Copy { start, end, stream, correlation, bytes, kinds },
        })
    }
}
