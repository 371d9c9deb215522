//! The rules. Each file holds one: its page, its query, the edit that its fix amounts to, and its words.

mod allocator_sync;
mod blocking_copy;
mod copy_round_trip;
mod cross_thread_sync;
mod default_stream_barrier;
mod excess_sync;
mod exposed_communication;
mod false_dependency;
mod gc_pause;
mod gil_contention;
mod gpu_idle;
mod host_serialized_streams;
mod host_work;
mod input_stall;
mod late_compile;
mod launch_blocking;
mod launch_bound;
mod lazy_loading;
mod output_stall;
mod page_migration;
mod pageable_copy;
mod polling;
mod runaway_kernel;
mod scalar_readback;
mod single_stream;
mod slow_call;
mod slow_kernels;
mod slowdown;
mod spinning_kernel;
mod time_slicing;
mod wide_sync;

use crate::diagnosis::Rule;

/// Without GPU times, all that can be told is that the steps have changed.
pub(crate) fn needs_times(id: &str) -> bool {
    id != slowdown::RULE.id
}

/// Their order decides nothing.
pub(crate) const RULES: &[Rule] = &[
    allocator_sync::RULE,
    blocking_copy::RULE,
    copy_round_trip::RULE,
    cross_thread_sync::RULE,
    default_stream_barrier::RULE,
    excess_sync::RULE,
    exposed_communication::RULE,
    false_dependency::RULE,
    gc_pause::RULE,
    gil_contention::RULE,
    gpu_idle::RULE,
    host_serialized_streams::RULE,
    host_work::RULE,
    input_stall::RULE,
    late_compile::RULE,
    launch_blocking::RULE,
    launch_bound::RULE,
    lazy_loading::RULE,
    output_stall::RULE,
    page_migration::RULE,
    pageable_copy::RULE,
    polling::RULE,
    runaway_kernel::RULE,
    scalar_readback::RULE,
    single_stream::RULE,
    slow_call::RULE,
    slow_kernels::RULE,
    slowdown::RULE,
    spinning_kernel::RULE,
    time_slicing::RULE,
    wide_sync::RULE,
];

pub(crate) const EXPOSED_COMMUNICATION: &str = exposed_communication::RULE.id;

/// Whether one change removes a rule's finding at all its sites, so that they are not separate faults.
pub(crate) fn has_one_fix(rule: &str) -> bool {
    [
        launch_bound::RULE.id,
        launch_blocking::RULE.id,
        late_compile::RULE.id,
        gc_pause::RULE.id,
        slow_kernels::RULE.id,
        gpu_idle::RULE.id,
    ]
    .contains(&rule)
}

/// Whether a rule's fix is to move something out of a loop. In a cold start, libraries do the same to set themselves up.
pub(crate) fn presumes_a_loop(rule: &str) -> bool {
    [allocator_sync::RULE.id, slow_call::RULE.id, input_stall::RULE.id].contains(&rule)
}

/// Whether a rule's saving rests on measurements elsewhere, and its fix may cost precision. That is the user's choice, so
/// it is not added to other savings, and fails no gate.
pub fn is_estimate(rule: &str) -> bool {
    rule == slow_kernels::RULE.id
}
