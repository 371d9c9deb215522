use polars::prelude::{DataType, PolarsResult, col, len, lit};

use crate::account::{Claim, Frames};
use crate::base::{Id, MIN_LAUNCHES, MS, OpId, Row, UNEVEN, counted, number, rows, time};
use crate::diagnosis::{Diagnosis, Example, Fault, Method, Rule, SPIN_AND_HANG, View, Words, Worth};
use crate::libraries::is_collective;
use crate::report::{Confidence, Role};
use crate::timeline::{Op, Timeline};

pub(super) const RULE: Rule = Rule {
    id: "runaway-kernel",
    family: SPIN_AND_HANG,
    summary: "One launch took far longer than the others of the same kernel and shape.",
    explanation: "A launch took at least 1 ms, and ten times the median of launches with the same grid and block. At \
                  most one launch in twenty may be that slow. Its arguments or its data made it loop longer. Time \
                  lost to other kernels running beside it is taken out first, and a launch with a larger grid is not \
                  compared.",
    fix: "Look at that launch's input: a loop bound, a convergence test that meets a NaN, a very uneven row.",
    ignore_when: "The launch really had that much more to do.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

pub(super) struct Outliers {
    pub ops: Vec<OpId>,
    launches: usize,
    median: i64,
}

/// The launches of each shape that took far longer than its median, if they are one or at most `rare` of all.
pub(super) fn outliers(frames: &Frames, rare: f64) -> PolarsResult<Vec<Outliers>> {
    let median = col("alone").median().over([col("shape")])?.cast(DataType::Int64).alias("median");
    let launches = col("alone").len().over([col("shape")])?.alias("launches");
    let is_outlier = col("alone").gt_eq(lit(MS)).and(col("alone").gt(col("median") * lit(UNEVEN)));
    let by_shape = (frames.uneven.clone())
        .with_columns([median, launches])
        .filter(is_outlier.and(col("in_window")).and(col("launches").gt_eq(lit(MIN_LAUNCHES))))
        .group_by_stable([col("shape")])
        .agg([col("op"), len().alias("outliers"), col("launches").first(), col("median").first()])
        .filter(col("outliers").eq(lit(1)).or(col("outliers").lt_eq(col("launches") * lit(rare))));
    let read = |shape: &Row| {
        Ok(Outliers { ops: shape.get("op")?, launches: shape.get("launches")?, median: shape.get("median")? })
    };
    rows(by_shape)?.iter().map(read).collect()
}

/// A collective's length is its peers' doing, and `spinning-kernel` judges that.
fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let found = outliers(&view.frames, 0.05)?.into_iter();
    let own = found.filter(|outliers| !is_collective(&view.timeline.shape(outliers.ops[0]).name));
    Ok(own.map(|outliers| diagnose(view, outliers.ops.clone(), outliers)).collect())
}

fn longest(timeline: &Timeline, ops: &[OpId]) -> OpId {
    ops.iter().copied().max_by_key(|&op| timeline.duration(op)).unwrap_or(ops[0])
}

pub(super) fn diagnose(view: &View, ops: Vec<OpId>, fault: impl Fault + 'static) -> Diagnosis {
    let (timeline, op) = (view.timeline, longest(view.timeline, &ops));
    let held: i64 = ops.iter().map(|&op| timeline.ops[op].span.overlap(view.window.span)).sum();
    Diagnosis {
        confidence: Confidence::Medium,
        worth: Worth::Held(held.min(view.window.length())),
        example: Some(Example::of_op(timeline, op, timeline.ops[op].span, None)),
        ..Diagnosis::of_work(view, ops, fault)
    }
}

impl Fault for Outliers {
    fn tell(&self, &View { timeline, .. }: &View, _: &Claim) -> Words {
        let op = longest(timeline, &self.ops);
        let (name, Op { span, shape, .. }) = (timeline.op_name(op), timeline.ops[op]);
        let place = timeline.ops.iter().take(op.index()).filter(|other| other.shape == shape).count() + 1;
        let [place, all, times] =
            [place as u64, self.launches as u64, (span.length() / self.median.max(1)) as u64].map(number);
        let [start, length, usual] = [span.start, span.length(), self.median].map(time);
        let migrates = timeline.migrations.overlap(span) > 0;
        Words::titled(format!("a launch of {name} took {times} times as long as usual"))
            .because(format!(
                "launch {place} of {all}, at {start}, took {length}; the median with the same grid and block is {usual}"
            ))
            .because((self.ops.len() > 1).then(|| format!("{} are such outliers", counted(self.ops.len(), "launch"))))
            .because(
                migrates.then(|| {
                    "unified memory migrated while it ran, so it most likely waited for page faults".to_owned()
                }),
            )
            .case(if migrates { "migration" } else { "" })
            .assuming("launches of one shape should do about the same work; this one may be an honest outlier")
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    #[test]
    fn one_launch_takes_fifty_times_as_long() {
        check!(rounds(20, |t, n| t.launch("step", if n == 12 { 5000 } else { 100 })), @"
        slow, 6.9 ms
        warning[runaway-kernel] ×1, held 5.0 ms
        ");
    }

    #[test]
    fn a_larger_grid_may_take_longer() {
        check!(rounds(20, |t, n| if n == 12 { t.launch_grid("step", 400, 5000) } else { t.launch("step", 100) }), @"healthy, 6.9 ms");
    }
}
