//! The rules. Each file holds one, and reads as what it is, why it matters, its query, and its fix.

mod allocator_sync;
mod blocking_copy;
mod copy_round_trip;
mod cross_thread_sync;
mod default_stream_barrier;
mod excess_sync;
mod exposed_communication;
mod failed_call;
mod false_dependency;
mod gpu_idle;
mod group;
mod host_serialized_streams;
mod hung_call;
mod hung_kernel;
mod incomplete_capture;
mod input_stall;
mod late_compile;
mod late_rank;
mod launch_blocking;
mod launch_bound;
mod lazy_loading;
mod output_stall;
mod page_migration;
mod pageable_copy;
mod pauses;
mod polling;
mod rule;
mod runaway_kernel;
mod scalar_readback;
mod single_stream;
mod slow_call;
mod spinning_kernel;
mod spots;
mod stuck;
mod time_slicing;
mod wide_sync;

pub(crate) use exposed_communication::measure as measure_communication;
pub(crate) use group::Group;
pub(crate) use rule::Find;
pub use rule::Rule;
pub(crate) use slow_call::is_known;

pub(crate) const EXPOSED_COMMUNICATION: &str = exposed_communication::RULE.id;
pub(crate) const LATE_RANK: &str = late_rank::RULE.id;

/// Whether one change removes a rule's finding at all its sites, so that they are not separate faults.
pub(crate) fn has_one_fix(rule: &str) -> bool {
    [launch_bound::RULE.id, launch_blocking::RULE.id, late_compile::RULE.id, gpu_idle::RULE.id].contains(&rule)
}

/// Every rule. Where two claim the same calls or kernels, the earlier is preferred.
pub fn rules() -> &'static [Rule] {
    const RULES: &[Rule] = &[
        late_compile::RULE,
        slow_call::RULE,
        copy_round_trip::RULE,
        page_migration::RULE,
        input_stall::RULE,
        output_stall::RULE,
        scalar_readback::RULE,
        pageable_copy::RULE,
        blocking_copy::RULE,
        allocator_sync::RULE,
        lazy_loading::RULE,
        launch_blocking::RULE,
        polling::RULE,
        cross_thread_sync::RULE,
        host_serialized_streams::RULE,
        wide_sync::RULE,
        excess_sync::RULE,
        default_stream_barrier::RULE,
        single_stream::RULE,
        false_dependency::RULE,
        exposed_communication::RULE,
        time_slicing::RULE,
        launch_bound::RULE,
        gpu_idle::RULE,
        hung_kernel::RULE,
        hung_call::RULE,
        late_rank::RULE,
        spinning_kernel::RULE,
        runaway_kernel::RULE,
        failed_call::RULE,
        incomplete_capture::RULE,
    ];
    RULES
}
