use polars::prelude::{DataType, PolarsResult, col, lit};
use unstall_ingest::Direction;

use super::{Find, Rule, SPIN_AND_HANG};
use crate::candidate::{Candidate, Example, Worth};
use crate::intervals::overlap;
use crate::report::Confidence;
use crate::scope::{Scope, grouped, indexes};
use crate::units::{MS, counted, number, time};

pub(super) const RULE: Rule = Rule {
    id: "runaway-kernel",
    family: SPIN_AND_HANG,
    summary: "One launch took far longer than the others of the same kernel and shape.",
    explanation: "With the same grid and block, a launch took a millisecond and ten times the median or more, and at \
        most one launch in twenty did. Its arguments or its data made it loop longer. Time lost to other kernels \
        running beside it is taken out first, and a launch with a larger grid is not compared.",
    fix: "Look at that launch's input: a loop bound, a convergence test that meets a NaN, a very uneven row.",
    ignore_when: "The launch really had that much more to do.",
    find: Find::Whole(find),
};

const FACTOR: i64 = 10;
const MIN_LAUNCHES: u32 = 5;

pub(super) struct Outliers {
    pub ops: Vec<u32>,
    launches: u32,
    median: i64,
}

/// The launches of each shape that took far longer than its median, if they are one or at most `rare` of all.
pub(super) fn outliers(scope: &Scope, rare: f64) -> PolarsResult<Vec<Outliers>> {
    let timeline = scope.timeline;
    let shapes = &timeline.trace.work.shape;
    // Most traces have no long kernel with a far shorter twin, and are spared the medians.
    let mut longest = vec![0; timeline.trace.shapes.len()];
    (timeline.long_kernels.shape.iter().zip(timeline.long_kernels.duration.iter()))
        .for_each(|(&shape, &time)| longest[shape as usize] = time.max(longest[shape as usize]));
    if !shapes.iter().zip(timeline.links.alone.iter()).any(|(&shape, &time)| time < longest[shape as usize] / FACTOR) {
        return Ok(Vec::new());
    }
    let median = col("alone").median().over([col("shape")])?.cast(DataType::Int64).alias("median");
    let launches = col("alone").len().over([col("shape")])?.alias("launches");
    let is_outlier = col("alone")
        .gt_eq(lit(MS))
        .and(col("alone").gt(col("median") * lit(FACTOR)))
        .and(col("launches").gt_eq(lit(MIN_LAUNCHES)));
    let query = timeline.work_frame().with_columns([median, launches]).filter(is_outlier.and(scope.runs_in_window()));
    let found = query.select([col("op"), col("median"), col("launches")]).collect()?;
    let (ops, launches) = (indexes(&found, "op")?, indexes(&found, "launches")?);
    let medians: Vec<i64> = found.column("median")?.i64()?.into_no_null_iter().collect();
    let rows = (0..ops.len() as u32).filter(|&row| longest[shapes[ops[row as usize] as usize] as usize] > 0);
    let by_shape = grouped(rows, |row| shapes[ops[row as usize] as usize]).into_iter().map(|rows| Outliers {
        launches: launches[rows[0] as usize],
        median: medians[rows[0] as usize],
        ops: rows.into_iter().map(|row| ops[row as usize]).collect(),
    });
    Ok(by_shape.filter(|found| found.ops.len() as f64 <= (rare * f64::from(found.launches)).max(1.0)).collect())
}

fn find(scope: &Scope) -> PolarsResult<Vec<Candidate>> {
    Ok(outliers(scope, 0.05)?.into_iter().map(|outliers| describe(scope, outliers)).collect())
}

pub(super) fn describe(scope: &Scope, Outliers { ops, launches, median }: Outliers) -> Candidate {
    let timeline = scope.timeline;
    let op = ops.iter().copied().max_by_key(|&op| timeline.duration(op)).unwrap_or(ops[0]);
    let (name, span, shapes) = (timeline.op_name(op), timeline.op_span(op), &timeline.trace.work.shape);
    let place = shapes[..op as usize].iter().filter(|&&shape| shape == shapes[op as usize]).count() + 1;
    let mut evidence = vec![format!(
        "launch {} of {}, at {}, took {}; the median with the same grid and block is {}",
        number(place as u64),
        number(launches.into()),
        time(span.0),
        time(span.1 - span.0),
        time(median)
    )];
    evidence.extend((ops.len() > 1).then(|| format!("{} are such outliers", counted(ops.len(), "launch"))));
    let mut during = (op..shapes.len() as u32).take_while(|&other| timeline.op_span(other).0 < span.1);
    let migrates = during.any(|other| timeline.shape(other).direction == Direction::Migration);
    evidence.extend(
        migrates.then(|| "unified memory migrated while it ran, so it most likely waited for page faults".to_owned()),
    );
    Candidate {
        title: format!(
            "a launch of {name} took {} times as long as usual",
            number(((span.1 - span.0) / median.max(1)) as u64)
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
                .map(|&op| overlap(timeline.op_span(op), scope.window.span()))
                .sum::<i64>()
                .min(scope.window.length()),
        ),
        example: Some(Example::of_op(timeline, op, span, None)),
        ops,
        ..Candidate::default()
    }
}
