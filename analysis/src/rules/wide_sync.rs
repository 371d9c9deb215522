use polars::prelude::{DataType, LazyFrame, PolarsResult, col, lit};

use super::{EXPLICIT_SYNC, Find, Rule};
use crate::api::Class;
use crate::candidate::{Candidate, Group};
use crate::replay::Edit;
use crate::scope::{Scope, class_in, is};
use crate::timeline::Framework::PyTorch;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "wide-sync",
    family: EXPLICIT_SYNC,
    summary: "A device sync also waits for another stream's long work.",
    explanation: "`cudaDeviceSynchronize` waits for every stream, of every thread. If the host needs only the stream \
        that it just used, the wait for the others is lost, and so is the overlap with them. A sync that joins \
        several streams which the thread fed alike is not reported.",
    fix: "Wait for the one stream, or for an event.",
    ignore_when: "The host needs the results of all streams there.",
    find: Find::Waits { query, describe },
};

fn query(scope: &Scope) -> PolarsResult<LazyFrame> {
    let syncs = scope.waits().filter(class_in(&[Class::DeviceSync]).and(is("followed")));
    // In a fork and join, the streams end at about the same time, and the sync is meant for them all.
    let for_others = col("blocked_by_others").gt(col("blocked") / lit(3));
    let often = for_others.cast(DataType::UInt32).sum().over([col("site")])?.gt_eq(lit(3));
    Ok(syncs.filter(often))
}

fn describe(group: &Group) -> Candidate {
    let timeline = group.timeline;
    let extra = |&row: &u32| timeline.waits.blocked_by_others[row as usize];
    let wide: Vec<_> =
        group.rows.iter().filter(|row| extra(row) > 0).map(|&row| timeline.blockings[row as usize]).collect();
    let mut evidence = vec![group.story()];
    if let Some(example) = wide.iter().find(|wait| wait.own != unstall_ingest::NONE) {
        evidence.push(format!(
            "{} had drained, but {} waited {} more in all, for {}",
            timeline.stream_of(example.own),
            counted(wide.len(), "sync"),
            time(group.rows.iter().map(extra).sum()),
            timeline.op_names(wide.iter().map(|wait| wait.awaited))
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
