use polars::prelude::{PolarsResult, col, lit};
use unstall_ingest::Kind;

use crate::account::Claim;
use crate::base::{OpId, REPEATED, Row, counted, distinct, is_any, percent, rows};
use crate::diagnosis::{Diagnosis, Example, Fault, Method, Rule, SERIALIZATION, View, Words, Worth};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::fill;

pub(super) const RULE: Rule = Rule {
    id: "time-slicing",
    family: SERIALIZATION,
    summary: "Processes take turns on one GPU.",
    explanation: "Kernels of different processes never run side by side, however small they are: the GPU is \
                  time-sliced between them. unstall reports a GPU on which one process's kernels wait behind \
                  another's, or are stretched by them. The saving is that of letting them share the GPU, so it is \
                  small if each kernel fills it.",
    fix: "Give each process a GPU of its own, or run them under MPS.",
    ignore_when: "MPS is on already, which a trace does not show, or the sharing is meant.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

struct Turns {
    processes: usize,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    if distinct(view.timeline.streams.iter().map(|stream| stream.process)).len() < 2 {
        return Ok(Vec::new());
    }
    let held = col("op").filter(col("behind_other_process").or(col("alone").lt(col("duration") * lit(0.9))));
    let shared = (view.frames.work.clone())
        .filter(is_any([Kind::Kernel, Kind::Graph]))
        .group_by_stable([col("device")])
        .agg([col("process").n_unique(), held.clone(), held.len().alias("held"), col("duration").sum()])
        .filter(col("process").gt(lit(1)).and(col("held").gt_eq(lit(REPEATED as u32))));
    let diagnose = |gpu: &Row| {
        let ops: Vec<OpId> = gpu.get("op")?;
        Ok(Diagnosis {
            confidence: Confidence::Medium,
            worth: Worth::priced(gpu.get("duration")?, vec![Edit::ShareGpus]),
            example: view.timeline.ops[ops[ops.len() / 2]].call.map(|call| Example::around(view, call)),
            ..Diagnosis::of_work(view, ops, Turns { processes: gpu.get("process")? })
        })
    };
    // One setting decides for the whole machine, so the first such GPU stands for all.
    rows(shared)?.iter().take(1).map(diagnose).collect()
}

impl Fault for Turns {
    fn tell(&self, &View { timeline, .. }: &View, Claim { ops, .. }: &Claim) -> Words {
        let shown = ops[ops.len() / 2];
        let fills = |fill: f64| format!("; {} fills {} of it", timeline.op_name(shown), percent(fill));
        let room = fill(timeline.shape(shown), timeline.device(shown)).map(fills).unwrap_or_default();
        Words::titled(format!("{} processes take turns on one time-sliced GPU", self.processes))
            .because(format!("{} waited for another process's turn to end{room}", counted(ops.len(), "kernel")))
            .assuming("MPS is off, and the processes do not wait for each other")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once};

    /// Side by side, the twenty kernels would take half the time.
    #[test]
    fn small_kernels_of_two_processes_take_turns() {
        check!(once(|t| t.with_second_process().times(10, |t| t.thread(0).on(0).launch_after_all("a", 1000).thread(1).on(1).launch_after_all("b", 1000))), @"
        slow, 20 ms
        warning[time-slicing] ×19, saves 10 ms
        ");
    }

    #[test]
    fn processes_that_run_one_after_the_other_do_not() {
        check!(once(|t| t.with_second_process().times(10, |t| t.launch("a", 1000)).thread(1).on(1).host(20_000).times(10, |t| t.launch("b", 1000))), @"
        host-bound, 30 ms
        note[gpu-idle] ×1
        ");
    }
}
