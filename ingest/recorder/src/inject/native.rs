//! Native stacks, as addresses within binaries. `unstall run` looks their names up afterwards.

use std::ffi::{c_int, c_void};
use std::hash::Hasher;

use super::recorder::{Local, Quick, Recorder};
use super::sys::{self, Binary};
use crate::format::Record;

const MOST_FRAMES: usize = 40;

// The standard library links the unwinder already.
#[allow(improper_ctypes, reason = "the vector is only passed back to the callback")]
unsafe extern "C" {
    safe fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, &mut Vec<usize>) -> c_int,
        found: &mut Vec<usize>,
    ) -> c_int;
    fn _Unwind_GetIP(frame: *mut c_void) -> usize;
}

extern "C" fn visit(frame: *mut c_void, found: &mut Vec<usize>) -> c_int {
    const END: c_int = 5;
    // SAFETY: the unwinder has just passed this frame. A return address lies just after its call.
    found.extend(unsafe { _Unwind_GetIP(frame) }.checked_sub(1));
    if found.len() < MOST_FRAMES { 0 } else { END }
}

/// The path of the binary that holds an address, and the address within it.
fn locate(known: &mut Vec<Binary>, address: usize) -> Option<(Vec<u8>, u32)> {
    let holds = |binary: &Binary| binary.code.contains(&address);
    if !known.iter().any(holds) {
        *known = sys::binaries();
    }
    let binary = known.iter().find(|binary| holds(binary))?;
    // The loader has no name for the program itself.
    let path =
        if binary.path.as_os_str().is_empty() { std::env::current_exe() } else { std::path::absolute(&binary.path) };
    Some((path.ok()?.into_os_string().into_encoded_bytes(), (address - binary.base) as u32))
}

pub fn stack(recorder: &Recorder, local: &mut Local) -> u32 {
    let (mut addresses, mut hash) = (Vec::with_capacity(MOST_FRAMES), Quick::default());
    _Unwind_Backtrace(visit, &mut addresses);
    addresses.iter().for_each(|&address| hash.write_u64(address as u64));
    let describe = |local: &mut Local| {
        let frame = |&address: &usize| {
            let (path, address) = locate(&mut local.binaries, address)?;
            Some([local.text(recorder, &path), address])
        };
        addresses.iter().filter_map(frame).flatten().collect()
    };
    local.stack(recorder, hash.finish(), |id| Record::NativeStack { id }, describe)
}
