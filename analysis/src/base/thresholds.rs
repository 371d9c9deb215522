//! The thresholds that are judgements, each with its reason. Facts of the hardware and limits on a report's size stand
//! beside the code that needs them.

use super::units::{MS, US};

// The verdict.

/// What a warning is worth at least. Under a twentieth, the replay's own error and the spread between runs are as large.
pub(crate) fn worth_a_warning(window: i64) -> i64 {
    MS.max(window / 20)
}
/// A GPU that idles for this share is host-bound. Well-fed eager programs idle for up to a tenth.
pub(crate) const HOST_BOUND: f64 = 0.15;
/// A window is a cold start if first uses alone would make it look host-bound.
pub(crate) fn is_cold(first_uses: i64, window: i64) -> bool {
    first_uses >= MS && first_uses as f64 >= HOST_BOUND * window as f64
}
/// On a GPU that is this busy, a readback that an algorithm needs is not worth a warning.
pub(crate) const BUSY_ENOUGH: f64 = 0.7;
/// A finding that is worth less than this share is not called the main cause: most of the time goes elsewhere.
pub(crate) const MAIN_CAUSE: f64 = 0.2;
/// A replay is believed within this share of the recording, which the bundled recordings all keep.
pub(crate) const FAITHFUL: f64 = 0.03;

// Prices.

/// Host-bound loops ran from 1.3 to 1.8 times as long under nsys as without it.
pub(crate) const PROFILERS_STRETCH: [f64; 2] = [1.3, 1.8];
/// The same for a recording of format 1, which does not say what it cost.
pub(crate) const RECORDERS_STRETCH: [f64; 2] = [1.15, 1.45];
/// A narrower claim on the same calls is the cause only if its fix saves this many times as much.
pub(crate) const OUTBIDS: i64 = 2;

/// A thread is the way to fix host work only if the GPU's work can hide this share of it.
pub(crate) const HIDDEN_ENOUGH: f64 = 0.85;

/// A setting that can cost precision must gain this share.
pub(crate) const WORTH_A_SETTING: f64 = 0.2;
/// A shorter matrix product is bound by its launch or by memory, and gains little from tensor cores.
pub(crate) const SMALLEST_PRODUCT: i64 = 30 * US;
/// Kernels that fill less of the GPU's block slots leave it nearly empty.
pub(crate) const NEARLY_EMPTY: f64 = 0.1;

// Faults.

/// What happens fewer times than this is part of a program's set-up or its end, and is needed.
pub(crate) const REPEATED: usize = 3;
/// A shorter pause between two calls is the thread's own work, and a framework's dispatch is no longer.
pub(crate) const LONG_GAP: i64 = 200 * US;
/// Reading a Python stack from outside takes up to a millisecond. A longer stay at a line that makes CUDA calls is
/// that line's own work.
pub(crate) const SURE_SAMPLE: i64 = 3 * MS;
/// A sync this soon before or after a copy is there for the copy's sake.
pub(crate) const STRAIGHT: i64 = 100 * US;
/// A download up to this size is a scalar or a handful of them.
pub(crate) const SCALAR_BYTES: u64 = 128;
/// A smaller upload is a constant or an index, and a short pause before it is the framework's dispatch.
pub(crate) const DATA_BYTES: i64 = 1024;
/// Any pause can happen to fall before a step's first upload. If it is rare, only so large an upload ties them together.
pub(crate) const BATCH_BYTES: i64 = 64 << 10;
/// From this size on, pageable memory's lower bandwidth matters even where the wait is meant or needed.
pub(crate) const BULK_BYTES: i64 = 256 << 10;
/// So many readbacks in a step come from a loop inside it.
pub(crate) const IN_A_LOOP: usize = 16;
/// So many uploads from one line in a step come from a loop over items, which a batch can replace if their kernels are
/// this short.
pub(crate) const ITEMS_A_STEP: usize = 8;
pub(crate) const TINY_KERNEL: i64 = 20 * US;
/// So many different grids after one readback are no coincidence: the value sizes the launch.
pub(crate) const VARIED_GRIDS: usize = 8;
/// Fewer launches in a row that find the GPU idle are the start of any step.
pub(crate) const MIN_BURST: u32 = 8;
/// Launches between waits are a fault of their own if their calls alone take this share of the window.
pub(crate) const SCATTERED_LAUNCHES: f64 = 0.25;
/// Copies, and kernels too, must take this share of a stream's time, or a second stream has nothing to hide.
pub(crate) const REAL_SHARE: f64 = 0.1;
/// Compiling takes this long or more. Loading a kernel that was compiled before takes less.
pub(crate) const COMPILATION: i64 = 50 * MS;
/// No operator takes this long to dispatch, unless its library must first make a handle or choose a kernel.
pub(crate) const SLOW_SET_UP: i64 = 2 * MS;
/// A kernel is uneven if one launch takes this many times as long as another. Caches and clocks explain far less.
pub(crate) const UNEVEN: i64 = 10;
/// With fewer launches of a shape, their median says nothing.
pub(crate) const MIN_LAUNCHES: u32 = 5;
/// The greatest probability that all of a kernel's releases are chance. A trace has hundreds of kernels to try.
pub(crate) const CHANCE: f64 = 1e-3;

/// Steps have slowed down if they take this many times as long. Host-bound ones vary by a quarter.
pub(crate) const SLOWDOWN: f64 = 1.3;
/// It takes so many steps on each side to tell, and in a job that is watched also this long.
pub(crate) const LASTING_STEPS: usize = 10;
pub(crate) const LASTING: i64 = 15_000 * MS;

// Progress.

/// A launch that stood for less may just have been running when the capture stopped.
pub(crate) const MIN_SILENCE: i64 = 250 * MS;
/// Nor is it a hang unless it stood so many times as long as the longest work that finished: of the same kernel, whose
/// data may vary, or of any.
pub(crate) const TIMES_OWN: i64 = 10;
pub(crate) const TIMES_ANY: i64 = 3;
/// A call with no kernel to explain it must stand for longer, and longer still if it can compile or pin memory.
pub(crate) const MIN_STUCK: i64 = 1000 * MS;
pub(crate) const MIN_SET_UP: i64 = 20_000 * MS;
/// A program that had left the GPU alone for less when it was ended was between two steps.
pub(crate) const MIN_ABSENCE: i64 = 500 * MS;
