use polars::prelude::{PolarsResult, col, len, lit};
use unstall_ingest::{Direction, Kind};

use crate::account::Claim;
use crate::base::{OpId, REPEATED, bytes, counted, is, rows, time};
use crate::diagnosis::{Diagnosis, Fault, HOST_WORK, Method, Rule, View, Words, Worth};
use crate::replay::{Edit, Trim};
use crate::report::Role;
use crate::timeline::bus_rate;

pub(super) const RULE: Rule = Rule {
    id: "page-migration",
    family: HOST_WORK,
    summary: "Managed memory migrates on demand, round after round.",
    explanation: "When the host and the GPU take turns on memory from `cudaMallocManaged`, each side faults its pages \
                  in a few at a time, far below the speed of the bus. unstall reports three or more kernels that run \
                  while pages migrate. The saving is a range: from prefetching the pages at the speed of a pinned \
                  copy, to not moving them.",
    fix: "Prefetch with `cudaMemPrefetchAsync` in both directions, or move the host's part to the GPU.",
    ignore_when: "The data does not fit on the GPU, and which pages are needed cannot be known ahead.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

struct Migrations {
    size: u64,
    /// The time that kernels lose, and that the host does.
    faulting: i64,
    waiting: i64,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    if view.timeline.migrations.is_empty() {
        return Ok(Vec::new());
    }
    // Pages that a prefetch moves beside a kernel hold it up for little of its time.
    let faulting = (view.frames.work.clone())
        .filter(is(Kind::Kernel).and((col("migrating") * lit(5)).gt(col("duration"))))
        .group_by_stable([col("process")])
        .agg([col("op"), len().alias("kernels")])
        .filter(col("kernels").gt_eq(lit(REPEATED as u32)));
    rows(faulting)?.iter().map(|process| Ok(diagnose(view, process.get("op")?))).collect()
}

fn diagnose(view: &View, kernels: Vec<OpId>) -> Diagnosis {
    let (timeline, migrations) = (view.timeline, &view.timeline.migrations);
    let process = timeline.stream(kernels[0]).process;
    let pages = timeline.ops_in(view.window.span).filter(|&op| timeline.shape(op).direction == Direction::Migration);
    let size: u64 = pages.map(|op| timeline.shape(op).bytes).sum();
    let on_gpu = kernels.iter().filter_map(|&op| {
        Some(Trim { work: migrations.overlap(timeline.ops[op].span), ..Trim::of(timeline.ops[op].call?) })
    });
    let own = view.window.calls.iter().filter(|&call| timeline.process(call) == process);
    let on_host =
        own.filter_map(|call| Some(Trim { pause: migrations.overlap(timeline.pause_before(call)?), ..Trim::of(call) }));
    let trims: Vec<Trim> = on_gpu.chain(on_host.filter(|trim| trim.pause > 0)).collect();
    let (faulting, waiting): (i64, i64) =
        (trims.iter().map(|trim| trim.work).sum(), trims.iter().map(|trim| trim.pause).sum());
    let prefetching: f64 = size as f64 / bus_rate(timeline.device(kernels[0]));
    let part = |time: i64| (time as f64 * (1.0 - prefetching / (faulting + waiting).max(1) as f64).max(0.0)) as i64;
    let prefetched =
        trims.iter().map(|trim| Trim { work: part(trim.work), pause: part(trim.pause), ..*trim }).collect();

    Diagnosis {
        worth: Worth::range(faulting + waiting, vec![Edit::Trim(prefetched)], vec![Edit::Trim(trims)]),
        ..Diagnosis::of_work(view, kernels, Migrations { size, faulting, waiting })
    }
}

impl Fault for Migrations {
    fn tell(&self, view: &View, claim: &Claim) -> Words {
        let (launches, names) = (counted(claim.ops.len(), "launch"), view.timeline.op_names(claim.ops.clone()));
        let [faulting, waiting] = [self.faulting, self.waiting].map(time);
        Words::titled("managed memory migrates on demand, round after round")
            .because(format!(
                "{} migrate; {launches} of {names} spend {faulting} with pages on the move",
                bytes(self.size)
            ))
            .because((self.waiting > 0).then(|| {
                format!("between them the host spends {waiting} so, which shows that it uses the same memory")
            }))
            .assuming("a kernel or a thread mostly waits while its pages move")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Each kernel works for 1,000, and each side then faults for 2,000.
    #[test]
    fn both_sides_fault_the_same_pages_in() {
        check!(rounds(10, |t, _| t.launch("step", 3000).migrate(1 << 20, 2000).sync().migrate(1 << 20, 2000).host(2000)), @"
        slow, 50 ms
        warning[page-migration] ×10, saves 36 ms
        ");
    }

    #[test]
    fn pages_that_move_once_are_set_up() {
        check!(rounds(10, |t, n| if n == 0 { t.launch("step", 3000).migrate(1 << 20, 2000) } else { t.launch("step", 1000) }), @"healthy, 12 ms");
    }
}
