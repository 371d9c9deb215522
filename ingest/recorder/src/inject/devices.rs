//! The GPUs' names and sizes. The driver must not be called from a callback, so the recorder's own thread asks.

use std::ffi::c_int;
use std::hash::Hasher;

use super::recorder::{Quick, Recorder};
use super::sys::Library;
use crate::format::Record;

/// Writes a record for each GPU. None until the driver has started.
pub fn describe(recorder: &Recorder) -> Option<()> {
    let driver = Library::open("libcuda.so.1".as_ref())?;
    // SAFETY: each type is that of the driver's header.
    let (count, attribute, name, uuid) = unsafe {
        (
            driver.symbol::<extern "C" fn(&mut c_int) -> u32>(c"cuDeviceGetCount")?,
            driver.symbol::<extern "C" fn(&mut u32, c_int, c_int) -> u32>(c"cuDeviceGetAttribute")?,
            driver.symbol::<extern "C" fn(&mut [u8; 128], c_int, c_int) -> u32>(c"cuDeviceGetName")?,
            driver.symbol::<extern "C" fn(&mut [u8; 16], c_int) -> u32>(c"cuDeviceGetUuid_v2")?,
        )
    };
    let mut devices = 0;
    (count(&mut devices) == 0).then_some(())?;
    for device in 0..devices {
        let ask = |which: c_int| {
            let mut value = 0;
            attribute(&mut value, which, device);
            value
        };
        let (mut model, mut id, mut hash) = ([0; 128], [0; 16], Quick::default());
        name(&mut model, 128, device);
        uuid(&mut id, device);
        hash.write(&id);
        let record = Record::Device {
            ordinal: device as u32,
            identity: hash.finish() as u32,
            sms: ask(16),
            threads_per_sm: ask(39),
            blocks_per_sm: ask(106),
            registers_per_sm: ask(82),
            shared_bytes_per_sm: ask(81),
            copy_engines: ask(40),
            compute_major: ask(75),
        };
        recorder.log.write(record, model.split(|&byte| byte == 0).next().unwrap_or_default());
    }
    Some(())
}
