use polars::prelude::{PolarsResult, col, lit};

use crate::account::Claim;
use crate::base::{MS, OpId, Row, Span, counted, distinct, grouped, is, rows, time};
use crate::diagnosis::{Anchor, Diagnosis, Example, Fault, IMPLICIT_SYNC, Method, Rule, View, Words, Worth};
use crate::report::Role;
use crate::timeline::Trigger;

pub(super) const RULE: Rule = Rule {
    id: "lazy-loading",
    family: IMPLICIT_SYNC,
    summary: "On its first launch a kernel starts only after the running ones, which may be waiting for it.",
    explanation: "CUDA loads a kernel when it is first launched, and loading waits for all running kernels, on every \
                  stream. If one of those waits for the new kernel, the program deadlocks, or stalls until a \
                  time-out. No saving is given, because the running kernel may only have run so long by waiting for \
                  the new one.",
    fix: "Load the kernel beforehand, with `cudaFuncGetAttributes` or a warm-up launch, or set \
          `CUDA_MODULE_LOADING=EAGER`.",
    ignore_when: "It happens once in a long run, and the running kernel does not depend on the new one.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

#[derive(Clone, Copy)]
struct Load {
    late: OpId,
    running: OpId,
    held: i64,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Until its own stream had drained, it could not have started anyway.
    let held = col("queued_in_window").clip_max(col("stream_idle")).alias("held");
    let late = (view.frames.held_back.clone())
        .filter(is(Trigger::KernelLoad))
        .select([col("op"), col("after"), held])
        .limit(1000)
        .filter(col("held").gt_eq(lit(MS)));
    let read = |row: &Row| Ok(Load { late: row.get("op")?, running: row.get("after")?, held: row.get("held")? });
    let loads = rows(late)?.iter().map(read).collect::<PolarsResult<Vec<_>>>()?;
    let timeline = view.timeline;
    let site = |load: &Load| timeline.ops[load.late].call.map(|call| timeline.calls[call].site);
    let alike = grouped(loads, |load| (site(load), timeline.op_name(load.running)));
    Ok(alike.iter().filter_map(|loads| diagnose(view, loads)).collect())
}

fn diagnose(&View { timeline, .. }: &View, loads: &[Load]) -> Option<Diagnosis> {
    let load @ Load { late, running, .. } = *loads.iter().max_by_key(|load| load.held)?;
    let call = timeline.ops[late].call?;
    let stretch =
        Span::new(timeline.calls[call].span.start.min(timeline.ops[running].span.start), timeline.end_of(late));
    let calls = distinct(loads.iter().filter_map(|load| timeline.ops[load.late].call));
    Some(Diagnosis {
        count: loads.len(),
        worth: Worth::Held(loads.iter().map(|load| load.held).sum()),
        claim: Claim {
            calls,
            ops: distinct(loads.iter().flat_map(|load| [load.late, load.running])),
            ..Claim::default()
        },
        example: Some(Example::of_op(timeline, late, stretch, Some((Anchor::CallStart(call), Anchor::OpEnd(running))))),
        ..Diagnosis::of(load)
    })
}

impl Fault for Load {
    fn tell(&self, &View { timeline, .. }: &View, claim: &Claim) -> Words {
        let [(late, on), (running, other)] =
            [self.late, self.running].map(|op| (timeline.op_name(op), timeline.stream_of(op)));
        let all = timeline.op_names(claim.calls.iter().filter_map(|&call| timeline.calls[call].op));
        Words::titled(format!("{late} could not load while {running} ran"))
            .because(format!("this was the first launch of {late}, on {on}, and it started {} late: just after {running} ended on {other}", time(self.held)))
            .because((claim.calls.len() > 1).then(|| format!("{} were as late: {all}", counted(claim.calls.len(), "first launch"))))
            .because(format!("loading a kernel waits for all running ones; if {running} waits for {late}, only a \
                              time-out ends that deadlock"))
            .assuming(&format!("{late} was meant to run beside {running}"))
            .naming("late", all)
            .naming("running", running)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    #[test]
    fn a_first_launch_waits_for_a_running_kernel() {
        check!(once(|t| t.on(1).launch("receive", 5000).on(2).call("cuLibraryGetKernel", 1).launch_after_all("post", 10)), @"
        slow, 5.0 ms
        warning[lazy-loading] ×1, held 5.0 ms
        ");
    }

    #[test]
    fn a_first_launch_behind_a_collective_only_waits_for_its_result() {
        let behind = |name| once(|t| t.on(1).launch(name, 5000).on(2).launch_after_all("update", 10)).diagnosis();
        assert!(
            behind("receive").contains("lazy-loading") && !behind("ncclDevKernel_AllReduce").contains("lazy-loading")
        );
    }

    #[test]
    fn a_first_launch_that_starts_at_once_is_fine() {
        check!(once(|t| t.on(1).launch("receive", 5000).on(2).call("cuLibraryGetKernel", 1).launch("post", 10)), @"healthy, 5.0 ms");
    }
}
