use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Class;

use crate::base::{REPEATED, counted, is, time};
use crate::diagnosis::{Diagnosis, EXPLICIT_SYNC, Method, Rule, Waits, Words};
use crate::replay::Edit;
use crate::report::Role;

pub(super) const RULE: Rule = Rule {
    id: "wide-sync",
    family: EXPLICIT_SYNC,
    summary: "A device sync also waits for another stream's long work.",
    explanation: "`cudaDeviceSynchronize` waits for every stream, of every thread. If the host needs only the stream \
                  that it just used, the wait for the others is lost, and so is the overlap with them. A sync is not \
                  reported if the thread gave similar work to all the streams that it waits for, or none at all since its \
                  last one.",
    fix: "Wait for the one stream, or for an event.",
    ignore_when: "The host needs the results of all streams there.",
    role: Role::Slowdown,
    methods: &[Method::Waits(query, diagnose)],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = waits.filter(is(Class::DeviceSync).and(col("followed")).and(col("wakes").not()));
    Ok(syncs.filter(col("for_others").cast(DataType::UInt32).sum().over([col("site")])?.gt_eq(lit(REPEATED as u32))))
}

fn diagnose(waits: &Waits) -> Diagnosis {
    Diagnosis { worth: waits.worth(vec![Edit::Narrow(waits.calls())]), ..waits.diagnosis(tell) }
}

fn tell(waits: &Waits) -> Words {
    let (timeline, wide) = (waits.timeline, waits.iter().filter(|wait| wait.blocked_by_others > 0));
    let more = wide.clone().find_map(|wait| wait.own).map(|own| {
        let (syncs, longer) =
            (counted(wide.clone().count(), "sync"), time(wide.clone().map(|wait| wait.blocked_by_others).sum()));
        let others = timeline.op_names(wide.clone().filter_map(|wait| wait.awaited));
        format!("{} had drained, but {syncs} waited {longer} more in all, for {others}", timeline.stream_of(own))
    });
    Words::titled(format!("{} also waits for other streams", waits.name()))
        .because(waits.story())
        .because(more)
        .assuming("the host needs only the stream that it used last")
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Each round lasts 3,000 and then 1,000, which could run side by side.
    #[test]
    fn a_device_sync_waits_for_a_background_kernel() {
        check!(rounds(5, |t, _| t.on(2).launch("background", 3000).on(1).launch("step", 100).drain("cudaDeviceSynchronize").launch("rest", 1000).sync()), @"
        slow, 20 ms
        warning[wide-sync] ×5, saves 5.1 ms
        warning[host-serialized-streams] ×4, saves 4.0 ms
        ");
    }

    #[test]
    fn a_sync_that_joins_equal_streams_is_meant_for_both() {
        check!(rounds(5, |t, _| t.on(2).launch("left", 1000).on(1).launch("right", 1000).drain("cudaDeviceSynchronize")), @"healthy, 5.1 ms");
    }
}
