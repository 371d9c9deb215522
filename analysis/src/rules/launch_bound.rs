mod loops;
mod parts;

use std::cmp::Reverse;

use polars::prelude::{PolarsResult, col, lit};
use rayon::prelude::*;
use unstall_ingest::{Class, Kind};

use crate::account::Claim;
use crate::base::{
    CallId, LONG_GAP, MIN_BURST, OpId, Row, SCATTERED_LAUNCHES, SiteId, Span, counted, distinct, grouped, number,
    percent, rows, share, time,
};
use crate::diagnosis::{Diagnosis, Example, Fault, Method, Rule, SERIALIZATION, Standing, View, Words, Worth};
use crate::libraries::{JAX, is_autograd, is_ddp, owner_of_wait};
use crate::replay::{Edit, Trim};
use crate::report::{Confidence, Role};
use crate::timeline::{Timeline, Trigger, bus_rate};
use parts::Part;

pub(super) const RULE: Rule = Rule {
    id: "launch-bound",
    family: SERIALIZATION,
    summary: "The GPU finishes kernels faster than the host can launch them.",
    explanation: "A launch costs the host a few microseconds, and a framework's dispatch tens. Kernels shorter than \
                  that leave the GPU idle between them. unstall looks for runs of eight or more launches, with no \
                  wait and no long pause among them, in which the GPU mostly had nothing queued. It has separate \
                  advice for a PyTorch optimizer that goes through its parameters one by one, and for many small \
                  copies. The saving is a range: from a program that a profiler has slowed 1.8 times (`unstall run` \
                  measures its own cost instead), to one with its kernels back to back. The finding is ranked by the \
                  lower end. It is ranked lower if the step has readbacks, which a CUDA graph cannot hold.",
    fix: "Issue fewer, larger pieces of work: a fused optimizer, one copy for many, `jax.jit`, or a CUDA graph.",
    ignore_when: "Shapes or control flow change from step to step.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find), Method::Rows(loops::find)],
};

struct Launches {
    part: Part,
    count: usize,
    launching: i64,
    running: i64,
    /// The share that is the backward pass.
    backward: f64,
    /// The ranges round most of them.
    site: SiteId,
    /// How many waits in a step rule a graph out.
    waits: usize,
    /// The library's function that makes most of them.
    owner: Option<String>,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let starved = || col("found_gpu_idle");
    let starving = (view.frames.bursts.clone())
        .filter(starved().gt_eq(lit(MIN_BURST)).and(starved().gt_eq(col("launches") / lit(3u32))))
        .select([col("first"), col("calls")]);
    let calls = |burst: &Row| Ok(view.timeline.calls_of_burst(burst.get("first")?, burst.get("calls")?));
    let bursts = rows(starving)?.par_iter().map(calls).collect::<PolarsResult<Vec<_>>>()?;
    let by_part = grouped(parts::split(view.timeline, &bursts), |&(part, _)| part);
    let of_part = |stretches: &Vec<(Part, &[CallId])>| {
        diagnose(view, stretches[0].0, &stretches.iter().map(|&(_, calls)| calls).collect::<Vec<_>>())
    };
    let mut found: Vec<Diagnosis> = by_part.par_iter().filter_map(of_part).collect();
    found.extend(scattered(view, &distinct(found.iter().flat_map(|found| &found.claim.calls).copied())));
    Ok(found)
}

/// Launches that take longer than their kernels, with so many waits among them that they form no bursts.
fn scattered(view: &View, in_bursts: &[CallId]) -> Option<Diagnosis> {
    let (timeline, cost) = (view.timeline, |call: &CallId| view.timeline.calls[*call].span.length());
    let is_tiny = |call: &CallId| {
        let outlasts = |op: OpId| {
            timeline.ops[op].cause == Trigger::Launch && (timeline.duration(op)..LONG_GAP).contains(&cost(call))
        };
        timeline.launched(*call).is_some_and(outlasts)
            && timeline.calls[*call].wait.is_none()
            && timeline.calls[*call].class != Class::GraphLaunch
            && timeline.pause_before(*call).is_some_and(|pause| pause.length() <= timeline.framework.longest_dispatch)
    };
    let calls: Vec<CallId> = view.window.calls.iter().filter(is_tiny).collect();
    let apart: i64 = calls.iter().filter(|call| in_bursts.binary_search(call).is_err()).map(cost).sum();
    (apart as f64 >= SCATTERED_LAUNCHES * view.window.length() as f64).then_some(())?;
    let (count, launching, shown) = (calls.len(), calls.iter().map(cost).sum(), *calls.get(calls.len() / 2)?);
    let running = calls.iter().filter_map(|&call| Some(timeline.duration(timeline.launched(call)?))).sum();
    let (site, graph) =
        (timeline.calls[shown].site, |back_to_back| vec![Edit::Graph { calls: calls.clone(), back_to_back }]);
    Some(Diagnosis {
        confidence: Confidence::Medium,
        count,
        worth: Worth::range(launching, graph(false), graph(true)),
        standing: Standing::Blocked,
        dispatch: launching,
        example: Some(Example::around(view, shown)),
        claim: Claim { calls, ..Claim::default() },
        ..Diagnosis::of(Launches {
            part: Part::Scattered,
            count,
            launching,
            running,
            backward: 0.0,
            site,
            waits: 0,
            owner: None,
        })
    })
}

/// As one copy, many pieces take only the time of their bytes.
fn fixed_costs(timeline: &Timeline, part: Part, nodes: &[CallId]) -> Vec<Trim> {
    let trim = |&call: &CallId| {
        let op = timeline.calls[call].op.filter(|&op| timeline.shape(op).kind == Kind::Copy)?;
        let transfer = timeline.shape(op).bytes as f64 / bus_rate(timeline.device(op));
        Some(Trim { work: timeline.duration(op) - transfer as i64, ..Trim::of(call) })
    };
    nodes.iter().filter(|_| part == Part::Copies).filter_map(trim).collect()
}

fn diagnose(view: &View, part: Part, runs: &[&[CallId]]) -> Option<Diagnosis> {
    let timeline = view.timeline;
    let typical = runs.iter().skip(runs.len() / 2).take(100).max_by_key(|run| run.len())?;
    let ops = runs.iter().copied().flatten().filter_map(|&call| timeline.calls[call].op);
    let (nodes, (count, running)) = rayon::join(
        || distinct(runs.iter().map(|run| &run[1..]).collect::<Vec<_>>().concat()),
        || ops.fold((0, 0), |(count, sum), op| (count + 1, sum + timeline.duration(op))),
    );
    let span =
        |run: &[CallId]| Span::new(timeline.calls[run[0]].span.start, timeline.calls[run[run.len() - 1]].span.end);
    let launching: i64 = runs.iter().map(|run| span(run).length()).sum();
    let sampled = || nodes.iter().copied().step_by(nodes.len().div_ceil(10_000) | 1);
    let mut sites = grouped(sampled(), |&call| timeline.calls[call].site);
    sites.sort_by_key(|calls| Reverse(calls.len()));

    let sites: Vec<SiteId> = sites.iter().map(|calls| timeline.calls[calls[0]].site).collect();
    let backward = sampled().filter(|&call| is_autograd(&timeline.threads[timeline.calls[call].thread].name)).count();
    let backward = share(backward as i64, sampled().count() as i64);
    let shown = &typical[typical.len().saturating_sub(24) / 2..][..typical.len().min(24)];
    let waits =
        if part == Part::Rest && timeline.framework != JAX { parts::waits_inside_a_step(view) } else { Vec::new() };
    let owners =
        grouped(waits.iter().map(|&call| owner_of_wait(timeline.frames(timeline.any_stack(call)))), Clone::clone);
    let (waits, owner) = (waits.len(), owners.into_iter().max_by_key(Vec::len).and_then(|mut same| same.pop()?));
    let graph = |back_to_back: bool| Edit::Graph { calls: nodes.clone(), back_to_back };
    let edits = vec![Edit::Trim(fixed_costs(timeline, part, &nodes)), graph(true)];
    let fault = Launches { part, count, launching, running, backward, site: sites[0], waits, owner };
    (count > 0).then(|| Diagnosis {
        confidence: Confidence::Medium,
        count,
        sites,
        worth: Worth::range(launching - running, vec![graph(part == Part::Copies)], edits),
        standing: if waits > 0 { Standing::Blocked } else { Standing::Usual },
        dispatch: launching,
        example: Some(Example::of_call(shown[0], span(shown))),
        claim: Claim { calls: nodes.clone(), ..Claim::default() },
        ..Diagnosis::of(fault)
    })
}

impl Fault for Launches {
    fn tell(&self, &View { timeline, .. }: &View, _: &Claim) -> Words {
        let (case, title) = match self.part {
            Part::Optimizer => ("optimizer", "the optimizer launches small kernels for one parameter after another"),
            Part::Copies if self.backward > 0.5 || is_ddp(timeline.places[self.site].path()) => {
                ("ddp", "DistributedDataParallel copies buffers and gradients one by one")
            }
            Part::Copies => ("copies", "many small copies cost more in calls than in transfer"),
            Part::Scattered => ("blocked", "tiny kernels cost more to launch than to run"),
            Part::Rest if timeline.framework == JAX => ("dispatch", "JAX dispatches operations one by one"),
            Part::Rest => {
                let case =
                    if self.waits == 0 { "kernels" } else { self.owner.as_ref().map_or("blocked", |_| "library") };
                (case, "the GPU drains faster than the host launches")
            }
        };
        let many = counted(self.count, if self.part == Part::Copies { "copy" } else { "launch" });
        let [period, each] = [self.launching, self.running].map(|all| time(all / self.count as i64));
        let waits = format!("{} readbacks or blocking copies", number(self.waits as u64));
        let same =
            "the sequence and its shapes are the same each time, and the host does nothing else between the launches";
        Words::titled(title)
            .because(format!(
                "{many} take the host {period} each on average, and their work takes {each} each, so the GPU waits for the \
                 next"
            ))
            .because((self.backward >= 0.1).then(|| format!("{} of them are the backward pass", percent(self.backward))))
            .case(case)
            .naming("owner", self.owner.clone().unwrap_or_default())
            .naming("waits", match self.waits {
                0 => "waits",
                1 => "readback or blocking copy",
                _ => &waits,
            })
            .assuming_if(timeline.capture.own_costs.is_empty(), "the profiler inflates this part, as it makes each launch slower; the range's lower end allows \
                       for that",
            )
            .assuming_if(self.part == Part::Rest, same)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    /// 500 launches take 10 each, and their kernels 2.
    #[test]
    fn kernels_are_shorter_than_their_launches() {
        check!(rounds(500, |t, _| t.launch("step", 2)), @"
        slow, 5.0 ms
        warning[launch-bound] ×500, saves 4.0 ms
        ");
    }

    #[test]
    fn kernels_that_outlast_their_launches_keep_the_gpu_busy() {
        check!(rounds(500, |t, _| t.launch("step", 12)), @"healthy, 6.0 ms");
    }
}
