//! A dump's GPUs, its time, and the meaning of its exceptions.

use super::sections::{Sections, Table};
use crate::{Cause, Device};

pub(super) const ASSERTION: u32 = 12;

/// The blocks and the KiB of shared memory that an SM holds, by compute capability. A dump has neither.
fn room(major: u32, minor: u32) -> (u32, u32) {
    match (major, minor) {
        (7, 5) => (16, 64),
        (..=7, _) => (32, 96),
        (8, 0) => (32, 164),
        (8, 7) => (16, 164),
        (8, 6) => (16, 100),
        (8 | 12, _) => (24, 100),
        _ => (32, 228),
    }
}

pub(super) fn devices(sections: &Sections) -> Result<Vec<Device>, Cause> {
    let (strings, mut devices) = (sections.strings()?, Vec::new());
    sections.each_row(Table::Devices, |row| {
        let name =
            strings.get(row.wide(0) as usize..).unwrap_or_default().iter().take(100).take_while(|&&byte| byte != 0);
        let (compute_major, minor) = (row.narrow(56), row.narrow(60));
        let (blocks_per_sm, kib) = room(compute_major, minor);
        devices.push(Device {
            id: row.narrow(24),
            name: String::from_utf8_lossy(&name.copied().collect::<Vec<_>>()).into_owned(),
            sms: row.narrow(36),
            warps_per_sm: row.narrow(40),
            blocks_per_sm,
            registers_per_sm: 64 << 10,
            shared_bytes_per_sm: kib << 10,
            copy_engines: 0,
            compute_major,
        });
    })?;
    Ok(devices)
}

/// Nanoseconds since 1970. Drivers before 565 do not say.
pub(super) fn taken_at(sections: &Sections) -> Result<Option<i64>, Cause> {
    let mut time = None;
    sections.each_row(Table::Meta, |row| time = Some(i64::from(row.narrow(28)) * 1_000_000_000))?;
    Ok(time.filter(|&time| time > 0))
}

/// The exception of an SM whose failed warp has already left it.
pub(super) fn loose_exception(sections: &Sections) -> Result<Option<&'static str>, Cause> {
    let mut found = None;
    sections.each_row(Table::Sms, |row| found = found.or(exception(row.narrow(8))))?;
    Ok(found)
}

/// A `CUDBGException_t`, in words that follow "crashed with".
pub(super) fn exception(code: u32) -> Option<&'static str> {
    Some(match code {
        0 | u32::MAX => return None,
        1 | 10 | 11 | 14 | 30 => "an illegal address",
        2 | 3 | 9 | 33 | 35 => "a stack overflow",
        4 | 25..=28 => "an illegal instruction",
        5 | 17 => "an address outside its shared or local memory",
        6 => "a misaligned address",
        7 => "an address in the wrong memory space",
        8 | 23 | 24 => "a jump to an invalid address",
        ASSERTION => "a failed assertion",
        18 | 34 => "an access to a block of its cluster that had left",
        19 => "an overwritten stack",
        _ => "a GPU exception",
    })
}
