//! How fast pinned memory moves, in bytes a nanosecond.

use unstall_ingest::Device;

use crate::base::OpId;
use crate::timeline::Timeline;

/// What sixteen lanes carry of the PCIe generation that came with the GPU.
pub(crate) fn bus_rate(device: &Device) -> f64 {
    match device.compute_major {
        0..=7 => 12.0,
        8 => 25.0,
        _ => 55.0,
    }
}

/// The best that this trace shows in the direction of the copy `like`, else [`bus_rate`].
pub(crate) fn pinned_rate(timeline: &Timeline, like: OpId) -> f64 {
    let direction = timeline.shape(like).direction;
    let is_telling =
        timeline.shapes.map(|shape| shape.direction == direction && !shape.pageable && shape.bytes >= 1 << 20);
    let copies = timeline.ops.iter().filter(|op| is_telling[op.shape]);
    let best =
        copies.map(|op| timeline.shapes[op.shape].bytes as f64 / op.span.length().max(1) as f64).reduce(f64::max);
    best.unwrap_or(bus_rate(timeline.device(like)))
}
