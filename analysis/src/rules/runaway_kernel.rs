use polars::prelude::{DataType, PolarsResult, col, len, lit};
use unstall_ingest::Direction;

use super::rule::{Find, Rule, SPIN_AND_HANG};
use crate::candidate::{Candidate, Example, Worth};
use crate::frame::{Row, rows};
use crate::ids::{Id, OpId};
use crate::report::{Confidence, Role};
use crate::scope::Scope;
use crate::timeline::Op;
use crate::timeline::frames::{Frames, UNEVEN};
use crate::units::{MS, counted, number, time};

pub(super) const RULE: Rule = Rule {
    id: "runaway-kernel",
    family: SPIN_AND_HANG,
    summary: "One launch took far longer than the others of the same kernel and shape.",
    explanation: "With the same grid and block, a launch took a millisecond and ten times the median or more, and at \
                  most one launch in twenty did. Its arguments or its data made it loop longer. Time lost to other \
                  kernels running beside it is taken out first, and a launch with a larger grid is not compared.",
    fix: "Look at that launch's input: a loop bound, a convergence test that meets a NaN, a very uneven row.",
    ignore_when: "The launch really had that much more to do.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

const MIN_LAUNCHES: u32 = 5;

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

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let mut found = outliers(frames, 0.05)?;
    // Describing one takes a pass over the work, and only a few are reported.
    let held = |op: &OpId| scope.timeline.ops[*op].span.overlap(scope.window.span);
    found.sort_by_cached_key(|outliers| -outliers.ops.iter().map(held).sum::<i64>());
    Ok(found.into_iter().take(16).map(|outliers| describe(scope, outliers)).collect())
}

pub(super) fn describe(scope: &Scope, Outliers { ops, launches, median }: Outliers) -> Candidate {
    let timeline = &*scope.timeline;
    let op = ops.iter().copied().max_by_key(|&op| timeline.duration(op)).unwrap_or(ops[0]);
    let (name, Op { span, shape, .. }) = (timeline.op_name(op), timeline.ops[op]);
    let place = timeline.ops.iter().take(op.index()).filter(|other| other.shape == shape).count() + 1;
    let mut evidence = vec![format!(
        "launch {} of {}, at {}, took {}; the median with the same grid and block is {}",
        number(place as u64),
        number(launches as u64),
        time(span.start),
        time(span.length()),
        time(median)
    )];
    evidence.extend((ops.len() > 1).then(|| format!("{} are such outliers", counted(ops.len(), "launch"))));
    let mut during =
        timeline.ops.ids().starting_at(op).iter().take_while(|&other| timeline.ops[other].span.start < span.end);
    let migrates = during.any(|other| timeline.shape(other).direction == Direction::Migration);
    evidence.extend(
        migrates.then(|| "unified memory migrated while it ran, so it most likely waited for page faults".to_owned()),
    );
    Candidate {
        title: format!(
            "a launch of {name} took {} times as long as usual",
            number((span.length() / median.max(1)) as u64)
        ),
        evidence,
        fix: if migrates {
            "prefetch its data with cudaMemPrefetchAsync"
        } else {
            "look at that launch's arguments and data: a loop bound, or a convergence test that is not met"
        }
        .to_owned(),
        assumes: vec![
            "launches of one shape should do about the same work; this one may be an honest outlier".to_owned(),
        ],
        confidence: Confidence::Medium,
        count: ops.len(),
        worth: Worth::Held(
            ops.iter()
                .map(|&op| timeline.ops[op].span.overlap(scope.window.span))
                .sum::<i64>()
                .min(scope.window.length()),
        ),
        example: Some(Example::of_op(timeline, op, span, None)),
        ops,
        ..Candidate::default()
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
