//! The times of the window's steps, and what the slowest have that the usual one lacks.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::base::{MS, Span};
use crate::ranking::Scope;
use crate::report::{PortionKind, Share, ShareGroup, SlowStep, Steps};
use crate::steps::all_work;
use crate::timeline::Timeline;

/// The most step times that a report lists.
const TIMES: usize = 300;
const SLOWEST: usize = 3;

pub(super) fn describe(scope: &Scope) -> Option<Steps> {
    let (found, steps) = (scope.steps.as_ref()?, scope.window.steps.clone());
    let time = |step: usize| found.span(step).length();
    let mut by_time: Vec<usize> = steps.clone().collect();
    by_time.sort_by_key(|&step| time(step));
    let (&usual, span) = (by_time.get(by_time.len() / 2)?, found.span_of(steps.clone()));
    let work = all_work(&scope.timeline).unwrap_or(span);
    let is_slow = |&&step: &&usize| time(step) >= time(usual) * 3 / 2 && time(step) - time(usual) >= MS / 2;
    let slow = |&step: &usize| SlowStep {
        number: step as u64,
        from_ns: found.span(step).start,
        time_ns: time(step),
        extra: extras(scope, found.span(step), found.span(usual)),
    };
    let kernels = || {
        let (timeline, span) = (&*scope.timeline, found.span(usual));
        let own =
            timeline.ops_in(span).filter(move |&op| timeline.ops[op].span.end <= span.end && timeline.computes(op));
        own.map(|op| timeline.shape(op).blocks.saturating_mul(timeline.shape(op).threads.into()))
    };
    let per_time = steps.len().div_ceil(TIMES);
    let times: Vec<i64> = steps.clone().map(time).collect();
    Some(Steps {
        count: steps.len() as u64,
        median_ns: time(usual),
        p95_ns: time(by_time[(by_time.len() * 95).div_ceil(100) - 1]),
        mean_ns: span.length() / steps.len() as i64,
        first: steps.start as u64,
        total: found.len() as u64,
        warm_up: found.warm_up as u64,
        range: found.range.clone(),
        before_ns: (span.start - work.start).max(0),
        after_ns: (work.end - span.end).max(0),
        kernel_ns: kernel_time(&scope.timeline, found.span(usual)),
        kernels: kernels().count() as u64,
        threads: kernels().fold(0, u64::saturating_add),
        times_ns: times.chunks(per_time).filter_map(|chunk| chunk.iter().copied().max()).collect(),
        steps_per_time: per_time as u64,
        slow: by_time.iter().filter(is_slow).count() as u64,
        slowest: by_time.iter().rev().take(SLOWEST).filter(is_slow).map(slow).collect(),
    })
}

fn kernel_time(timeline: &Timeline, step: Span) -> i64 {
    timeline.ops_in(step).filter(|&op| timeline.computes(op)).map(|op| timeline.ops[op].span.overlap(step)).sum()
}

/// A step's rows of the account, by name.
fn parts(Scope { account, timeline, .. }: &Scope, step: Span) -> BTreeMap<(ShareGroup, String), i64> {
    let mut parts = BTreeMap::new();
    for row in account.within(step) {
        let key = match (row.cause.kind(), account.call(row)) {
            (PortionKind::Kernel, _) => (ShareGroup::Kernel, account.name(row)),
            (PortionKind::Copy, _) => (ShareGroup::Copy, account.name(row)),
            (PortionKind::Host, Some(call)) => (ShareGroup::Host, format!("host code {}", timeline.whereabouts(call))),
            (PortionKind::Call | PortionKind::Wait, _) => (ShareGroup::Host, format!("calls to {}", account.name(row))),
            _ => (ShareGroup::Idle, "gaps between GPU work".to_owned()),
        };
        *parts.entry(key).or_default() += account.mean(row.span.length());
    }
    parts
}

/// The parts that each make up a tenth or more of the difference, largest first.
fn extras(scope: &Scope, slow: Span, usual: Span) -> Vec<Share> {
    let usual_parts = parts(scope, usual);
    let extra = |(key, time): ((ShareGroup, String), i64)| {
        let time_ns = time - usual_parts.get(&key).copied().unwrap_or(0);
        Share { group: key.0, label: key.1, time_ns }
    };
    let mut extras: Vec<Share> = parts(scope, slow).into_iter().map(extra).filter(|extra| extra.time_ns > 0).collect();
    let total = |group: ShareGroup| extras.iter().filter(|extra| extra.group == group).map(|extra| extra.time_ns).sum();
    let kernels =
        Share { group: ShareGroup::Kernel, label: "many more kernels".to_owned(), time_ns: total(ShareGroup::Kernel) };
    let matters = |extra: &Share| 10 * extra.time_ns >= slow.length() - usual.length();
    extras.retain(matters);
    if extras.iter().all(|extra| extra.group != ShareGroup::Kernel) {
        extras.extend(Some(kernels).filter(matters));
    }
    extras.sort_by_key(|extra| Reverse(extra.time_ns));
    extras.truncate(3);
    extras
}
