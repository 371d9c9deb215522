//! How much of a GPU a kernel takes.

use unstall_ingest::{Device, Kind, Shape};

/// Resident warps at which an SM's arithmetic units are saturated: four for each of its four schedulers.
const SATURATING_WARPS: f64 = 16.0;

/// How many blocks of this shape the GPU holds at once, if the export describes the GPU.
pub(crate) fn resident_blocks(shape: &Shape, device: &Device) -> Option<u64> {
    if shape.kind != Kind::Kernel || device.sms == 0 || device.warps_per_sm == 0 || shape.threads == 0 {
        return None;
    }
    let warps = u64::from(shape.threads.div_ceil(32));
    let (reserved, unit) = if device.compute_major >= 8 { (1024, 128) } else { (0, 256) };
    let warp_registers = u64::from(32 * shape.registers).next_multiple_of(256);
    let shared = (u64::from(shape.shared_bytes) + reserved).next_multiple_of(unit);
    let limits = [
        Some(device.blocks_per_sm.into()),
        Some(u64::from(device.warps_per_sm) / warps),
        u64::from(device.registers_per_sm / 4)
            .checked_div(warp_registers)
            .map(|per_scheduler| 4 * per_scheduler / warps),
        u64::from(device.shared_bytes_per_sm).checked_div(shared),
    ];
    let per_sm = limits.into_iter().flatten().filter(|&limit| limit > 0).min().unwrap_or(1);
    Some(per_sm * u64::from(device.sms))
}

/// The share of the GPU's block slots that a kernel fills.
pub(crate) fn fill(shape: &Shape, device: &Device) -> Option<f64> {
    resident_blocks(shape, device).map(|resident| (shape.blocks as f64 / resident as f64).min(1.0))
}

/// A kernel's claim on a GPU, in parts of [`Load::FULL`]. Whole numbers keep running sums exact.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Load {
    /// Block slots. No further kernel starts while they are all taken.
    pub slots: u32,
    /// Throughput. Kernels slow down once they ask for more than all of it.
    pub demand: u32,
}

impl Load {
    pub(crate) const FULL: u32 = 1 << 16;

    /// What is unknown, such as a whole graph, is taken to fill the GPU, so that nothing overlaps for free.
    pub(crate) fn of(shape: &Shape, device: &Device) -> Self {
        let Some(fill) = fill(shape, device) else { return Self { slots: Self::FULL, demand: Self::FULL } };
        let warps = shape.blocks as f64 * f64::from(shape.threads.div_ceil(32));
        let demand = fill.max(warps / (SATURATING_WARPS * f64::from(device.sms))).min(1.0);
        let parts = |share: f64| (share * f64::from(Self::FULL)).ceil() as u32;
        Self { slots: parts(fill), demand: parts(demand) }
    }
}
