mod edits;
mod families;

use std::cmp::Reverse;

use polars::prelude::{PolarsResult, Series, col, len, lit};

use super::rule::{Find, HOST_WORK, Rule};
use crate::candidate::{Candidate, Example, REPEATED, Worth};
use crate::frame::{Row, rows};
use crate::ids::{BookkeepingId, CallId, CallNameId, Id};
use crate::items::{distinct, grouped};
use crate::replay::{Edit, Trim};
use crate::report::Role;
use crate::scope::Scope;
use crate::timeline::frames::Frames;
use crate::units::{counted, list, percent, share, time};
use families::{FAMILIES, GRAPHS, MODULES, OTHER};

pub(super) const RULE: Rule = Rule {
    id: "slow-call",
    family: HOST_WORK,
    summary: "CUDA calls that should be made once, or be cheap, cost the loop its time.",
    explanation: "Device queries, plans, module loads, graph builds and pinning take from microseconds to many \
                  milliseconds, and issue no work. unstall adds up such calls by kind, the short ones too, and \
                  reports a kind that comes in three steps or more. It includes the time for which one of them holds \
                  up other threads' calls. Allocations that are freed again in the loop belong to `allocator-sync`.",
    fix: "Make the call once, before the loop, and keep its result.",
    ignore_when: "What the call sets up really differs in each step.",
    role: Role::Slowdown,
    find: Find::Whole(find),
};

/// Whether a call that issues nothing is of a kind whose meaning is known.
pub(crate) fn is_known(name: &str) -> bool {
    families::of(name).is_some() || name.contains("Profiler")
}

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    let timeline = &*scope.timeline;
    // Calls of no known family are each a kind of their own.
    let kind = |(name, text): (CallNameId, &String)| families::of(text).unwrap_or(FAMILIES.len() + name.index()) as u32;
    let kinds = Series::from_iter(timeline.call_names.entries().map(kind));
    // Without a loop to go by, start-up cannot be told apart, and that is where a program loads and allocates.
    let recurs = match scope.steps {
        Some(_) => col("step").drop_nulls().n_unique().gt_eq(lit(REPEATED as u32)),
        None => len().gt_eq(lit(20)).and(col("sets_up").sum().eq(lit(0))),
    };
    let by_kind = (frames.host_calls.clone())
        .filter(col("in_loop").and(col("is_freed_again").not()))
        .group_by_stable([lit(kinds).gather(col("name"), false).alias("kind")])
        .agg([col("call"), col("short_call"), col("time").sum(), recurs.alias("recurs")])
        .filter(col("recurs").and((col("time") * lit(50)).gt_eq(lit(scope.window.length()))));
    rows(by_kind)?.iter().map(|kind| describe(scope, kind)).collect()
}

fn describe(scope: &Scope, found: &Row) -> PolarsResult<Candidate> {
    let (timeline, kind): (_, usize) = (&*scope.timeline, found.get("kind")?);
    let (long, short): (Vec<CallId>, Vec<BookkeepingId>) = (found.get("call")?, found.get("short_call")?);
    let short = || short.iter().map(|&id| &timeline.bookkeeping[id]);
    let times = long.iter().map(|&call| (timeline.calls[call].name, timeline.calls[call].span.length()));
    let by_name = grouped(times.chain(short().map(|call| (call.name, call.length.into()))), |&(name, _)| name);
    let mut by_name: Vec<(i64, usize, &String)> = by_name
        .iter()
        .map(|calls| (calls.iter().map(|call| call.1).sum(), calls.len(), &timeline.call_names[calls[0].0]))
        .collect();
    by_name.sort_by_key(|&named| Reverse(named));
    let (spent, count, name) = by_name[0];
    let family = FAMILIES.get(kind).unwrap_or(&OTHER);
    let mut evidence = vec![format!(
        "the loop {}: {} to {name} take {} each, {} in all",
        family.does,
        counted(count, "call"),
        time(spent / count as i64),
        time(spent)
    )];
    let others = by_name[1..]
        .iter()
        .filter(|other| 20 * other.0 >= spent)
        .map(|(spent, _, name)| format!("{name} {}", time(*spent)));
    evidence.extend(
        Some(list(&others.collect::<Vec<_>>()))
            .filter(|others| !others.is_empty())
            .map(|others| format!("with them go {others}")),
    );

    let mut trims: Vec<Trim> = short().filter_map(|call| edits::shorter_pause(timeline, call)).collect();
    let victims: Vec<Trim> = long.iter().flat_map(|&call| edits::held_up(timeline, call)).collect();
    if let Some(victim) = victims.first() {
        evidence.push(format!(
            "it holds a lock meanwhile, it seems: {} of {} returned only with it, after {} in all",
            counted(victims.len(), "call"),
            timeline.thread_of(victim.call),
            time(victims.iter().map(|victim| victim.own).sum())
        ));
    }
    let mut calls = long.clone();
    if kind == MODULES {
        calls = distinct(long.iter().flat_map(|&load| edits::set_up_around(timeline, load)));
    }
    // What the host does between the calls that build a plan or a graph goes with them.
    let is_between =
        |&&call: &&CallId| timeline.calls[call].previous.is_some_and(|previous| calls.binary_search(&previous).is_ok());
    let between = calls.iter().filter(|_| matches!(kind, MODULES | GRAPHS)).filter(is_between);
    trims.extend(between.map(|&call| Trim { pause: i64::MAX, ..Trim::of(call) }));
    let shown = long.get(long.len() / 2).copied().or(trims.get(trims.len() / 2).map(|trim| trim.call));
    trims.extend(victims);
    Ok(Candidate {
        title: format!("{name} takes {} of the loop's time", percent(share(spent, scope.window.length()).min(1.0))),
        evidence,
        fix: scope.advice(family.fix, family.framework_fixes),
        assumes: vec!["what these calls give is the same each time, or can be kept".to_owned()],
        count,
        worth: Worth::Priced {
            size: found.get("time")?,
            edits: vec![Edit::Drop(calls.clone()), Edit::Trim(trims)],
            cautious: None,
            is_lower_bound: kind == MODULES,
        },
        example: shown.map(|call| Example::around(scope, call)),
        calls,
        ..Candidate::default()
    })
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// Without its queries the program takes as long as ten kernels of 1,000.
    #[test]
    fn a_device_query_comes_before_each_launch() {
        check!(rounds(10, |t, _| t.call("cudaGetDeviceProperties", 3000).launch("step", 1000)), @"
        slow, 28 ms
        warning[slow-call] ×9, saves 18 ms
        ");
    }

    /// Each round has 20 calls of 15, and a kernel of 100.
    #[test]
    fn short_calls_count_by_their_sum() {
        check!(rounds(50, |t, _| t.times(20, |t| t.call("cudaSetDevice", 15)).launch("step", 100)), @"
        slow, 15 ms
        warning[slow-call] ×980, saves 10 ms
        ");
    }

    #[test]
    fn one_query_before_the_loop_is_set_up() {
        check!(rounds(10, |t, n| t.when(n == 0, |t| t.call("cudaGetDeviceProperties", 3000)).launch("step", 1000)), @"healthy, 10 ms");
    }
}
