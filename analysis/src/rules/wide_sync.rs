use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};

use super::group::Group;
use super::rule::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::Candidate;
use crate::frame::is;
use crate::replay::Edit;
use crate::report::Role;
use crate::timeline::Framework::PyTorch;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "wide-sync",
    family: EXPLICIT_SYNC,
    summary: "A device sync also waits for another stream's long work.",
    explanation: "`cudaDeviceSynchronize` waits for every stream, of every thread. If the host needs only the stream \
                  that it just used, the wait for the others is lost, and so is the overlap with them. A sync that \
                  joins several streams which the thread fed alike is not reported.",
    fix: "Wait for the one stream, or for an event.",
    ignore_when: "The host needs the results of all streams there.",
    role: Role::Slowdown,
    find: Find::Waits { query, describe },
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let syncs = waits.filter(is(Class::DeviceSync).and(col("followed")));
    // In a fork and join, the streams end at about the same time, and the sync is meant for them all.
    let for_others = col("blocked_by_others").gt(col("blocked") / lit(3));
    let often = for_others.cast(DataType::UInt32).sum().over([col("site")])?.gt_eq(lit(3));
    Ok(syncs.filter(often))
}

fn describe(group: &Group) -> Candidate {
    let timeline = group.timeline;
    let wide: Vec<_> = group.waits().filter(|wait| wait.blocked_by_others > 0).collect();
    let mut evidence = vec![group.story()];
    if let Some(own) = wide.iter().find_map(|wait| wait.own) {
        evidence.push(format!(
            "{} had drained, but {} waited {} more in all, for {}",
            timeline.stream_of(own),
            counted(wide.len(), "sync"),
            time(wide.iter().map(|wait| wait.blocked_by_others).sum()),
            timeline.op_names(wide.iter().filter_map(|wait| wait.awaited))
        ));
    }
    Candidate {
        title: format!("{} also waits for other streams", group.name()),
        evidence,
        fix: group.scope.advice(
            "use cudaStreamSynchronize on the stream whose result the host needs",
            &[(PyTorch, "call torch.cuda.current_stream().synchronize() in place of torch.cuda.synchronize()")],
        ),
        assumes: vec!["the host needs only the stream that it used last".to_owned()],
        worth: group.worth(vec![Edit::Narrow(group.calls())]),
        ..group.candidate()
    }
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
