mod edits;

use std::cmp::Reverse;

use polars::prelude::{PolarsResult, Series, col, len, lit};
use unstall_ingest::Chore;

use crate::account::Claim;
use crate::base::{
    BookkeepingId, CallId, CallNameId, Coded, PauseId, REPEATED, Row, counted, distinct, grouped, list, percent, rows,
    share, time,
};
use crate::diagnosis::{Culprit, Diagnosis, Example, Fault, HOST_WORK, Method, Pauses, Rule, View, Words, Worth};
use crate::replay::{Edit, Trim};
use crate::report::Role;
use crate::timeline::Pause;

pub(super) const RULE: Rule = Rule {
    id: "slow-call",
    family: HOST_WORK,
    summary: "CUDA calls that should be made once, or be cheap, cost the loop its time.",
    explanation: "Device queries, plans, module loads, graph builds and pinning take from microseconds to many \
                  milliseconds, and issue no work. unstall adds up such calls by kind, the short ones too, and \
                  reports a kind that comes in three steps or more, and not only in the first fifth. It includes the \
                  time for which one of them holds up other threads' calls, the syncs in which a memory pool shrinks, \
                  and the upload of each new graph. Allocations that are freed again in the loop belong to \
                  `allocator-sync`.",
    fix: "Make the call once, before the loop, and keep its result.",
    ignore_when: "What the call sets up really differs in each step.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

struct Repeated {
    chore: Option<Chore>,
    /// Each name's time and count, from the most time.
    by_name: Vec<(i64, usize, CallNameId)>,
    /// Other threads' calls that it held up.
    victims: Vec<Trim>,
    /// What it adds to a pool's syncs, or to a graph's launches.
    in_others: i64,
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    // Calls of no known chore are each a kind of their own.
    let kind = |(name, text): (CallNameId, &String)| Chore::of(text).map_or(name.code(), |chore| !(chore as u32));
    let kinds = Series::from_iter(view.timeline.call_names.entries().map(kind));
    // Without a loop to go by, start-up cannot be told apart, and that is where a program loads and allocates.
    let recurs = match view.steps {
        // What ends within the first fifth of the steps, as a cache that fills, is still the warm-up.
        Some(_) => (col("step").drop_nulls().n_unique().gt_eq(lit(REPEATED as u32)))
            .and(col("step").max().gt_eq(lit((view.window.steps.start + view.window.steps.len() / 5) as u32))),
        None => len().gt_eq(lit(20)).and(col("sets_up").sum().eq(lit(0))),
    };
    let by_kind = (view.frames.host_calls.clone())
        .filter(col("in_loop").and(col("is_freed_again").not()))
        .group_by_stable([lit(kinds).gather(col("name"), false).alias("kind")])
        .agg([col("call"), col("short_call"), col("time").sum(), recurs.alias("recurs")])
        .filter(col("recurs").and((col("time") * lit(50)).gt_eq(lit(view.window.length()))));
    rows(by_kind)?.iter().map(|kind| diagnose(view, kind)).collect()
}

fn diagnose(view: &View, found: &Row) -> PolarsResult<Diagnosis> {
    let (timeline, long, short): (_, Vec<CallId>, Vec<BookkeepingId>) =
        (view.timeline, found.get("call")?, found.get("short_call")?);
    let short = || short.iter().map(|&id| &timeline.bookkeeping[id]);
    let times = long.iter().map(|&call| (timeline.calls[call].name, timeline.calls[call].span.length()));
    let groups = grouped(times.chain(short().map(|call| (call.name, call.length.into()))), |&(name, _)| name);
    let mut by_name: Vec<(i64, usize, CallNameId)> =
        groups.iter().map(|calls| (calls.iter().map(|call| call.1).sum(), calls.len(), calls[0].0)).collect();
    by_name.sort_by_key(|&named| Reverse(named));
    let chore = Chore::of(&timeline.call_names[by_name[0].2]);

    let mut trims: Vec<Trim> = short().filter_map(|call| edits::shorter_pause(timeline, call)).collect();
    // Short calls have no rows of their own, so they are shown as the pauses that they fill.
    let ends = distinct(trims.iter().map(|trim| trim.call));
    let is_filled = |pause: &Pause| ends.binary_search(&pause.call).is_ok() && timeline.is_bookkeeping(pause);
    let pauses: Vec<_> =
        view.account.pauses.entries().filter(|(_, pause)| is_filled(pause)).map(|(id, _)| id).collect();
    let culprit = caller(view, &long, &pauses);
    let victims: Vec<Trim> = long.iter().flat_map(|&call| edits::held_up(timeline, call)).collect();
    let loads = chore == Some(Chore::Modules);
    let calls =
        if loads { distinct(long.iter().flat_map(|&load| edits::set_up_around(timeline, load))) } else { long.clone() };
    // What the host does between the calls that build a plan or a graph goes with them.
    let is_between =
        |&&call: &&CallId| timeline.calls[call].previous.is_some_and(|previous| calls.binary_search(&previous).is_ok());
    let between = calls.iter().filter(|_| loads || chore == Some(Chore::Graphs)).filter(is_between);
    trims.extend(between.map(|&call| Trim { pause: i64::MAX, ..Trim::of(call) }));
    let heaviest = long[long.len() / 2..].iter().find(|&&call| timeline.calls[call].name == by_name[0].2);
    let shown = heaviest.copied().or(trims.get(trims.len() / 2).map(|trim| trim.call));
    let shortened: Vec<Trim> = match chore {
        Some(Chore::Pool) => edits::trimmings(view).collect(),
        Some(Chore::Graphs) => {
            trims.extend(edits::capturing(timeline, &short().collect::<Vec<_>>()));
            long.iter().filter_map(|&call| edits::upload(timeline, call)).collect()
        }
        _ => Vec::new(),
    };
    trims.extend(victims.iter().chain(&shortened));
    let (size, edits) = (found.get("time")?, vec![Edit::Drop(calls.clone()), Edit::Trim(trims)]);
    let mut claim = Claim { pauses, ..Claim::of_calls(timeline, calls) };
    claim.add(Claim { calls: shortened.iter().map(|trim| trim.call).collect(), ..Claim::default() });
    Ok(Diagnosis {
        count: by_name[0].1,
        worth: Worth::Priced { size, edits, cautious: None, is_lower_bound: loads },
        example: shown.map(|call| Example::around(view, call)),
        claim,
        stack: culprit.as_ref().and_then(|culprit| culprit.stack),
        place: culprit.map(|culprit| culprit.place),
        ..Diagnosis::of(Repeated { chore, by_name, victims, in_others: shortened.iter().map(|trim| trim.own).sum() })
    })
}

/// Short calls have no stacks, so their line is the one that was sampled meanwhile.
fn caller(view: &View, long: &[CallId], pauses: &[PauseId]) -> Option<Culprit> {
    let has_line = |&call: &CallId| view.timeline.places[view.timeline.calls[call].site].source().is_some();
    (!pauses.is_empty() && !long.iter().any(has_line)).then_some(())?;
    Pauses::new(view, pauses.to_vec()).culprit().filter(|culprit| culprit.place.source().is_some())
}

impl Fault for Repeated {
    fn tell(&self, &View { timeline, window, .. }: &View, _: &Claim) -> Words {
        let (case, does) = match self.chore {
            Some(Chore::Modules) => {
                ("modules", "loads or unloads a module, as making a cuFFT plan or a run-time kernel does")
            }
            Some(Chore::Graphs) => ("graphs", "builds its CUDA graph anew"),
            Some(Chore::Pinning) => ("pinning", "pins host memory"),
            Some(Chore::Pool) => {
                ("pool", "takes memory from the system, as by default the pool gives it back at each sync")
            }
            Some(Chore::Allocation) => ("allocation", "allocates more device memory"),
            Some(Chore::Properties) => ("properties", "asks for properties that never change"),
            Some(Chore::FreeMemory) => ("free-memory", "asks the driver how much memory is free"),
            Some(Chore::DeviceChoice) => ("device", "selects the device again"),
            Some(Chore::Handles) => ("handles", "creates or destroys streams, events or other handles"),
            None => ("", "makes this call"),
        };
        let ((spent, count, name), names) = (self.by_name[0], &timeline.call_names);
        let (name, calls, each) = (&names[name], counted(count, "call"), time(spent / count as i64));
        let others = self.by_name[1..].iter().filter(|other| 20 * other.0 >= spent);
        let others: Vec<String> = others.map(|&(spent, _, name)| format!("{} {}", names[name], time(spent))).collect();
        Words::titled(format!("{name} takes {} of the loop's time", percent(share(spent, window.length()).min(1.0))))
            .because(format!("the loop {does}: {calls} to {name} take {each} each, {} in all", time(spent)))
            .because((!others.is_empty()).then(|| format!("with them go {}", list(&others))))
            .because((20 * self.in_others >= spent).then(|| match self.chore {
                Some(Chore::Pool) => format!("the syncs take {} to give it back", time(self.in_others)),
                _ => format!("the new graphs' first launches take {} to upload them", time(self.in_others)),
            }))
            .because(self.victims.first().map(|victim| {
                let (calls, held) =
                    (counted(self.victims.len(), "call"), time(self.victims.iter().map(|victim| victim.own).sum()));
                format!(
                    "it holds a lock meanwhile, it seems: {calls} of {} returned only with it, after {held} in all",
                    timeline.thread_of(victim.call)
                )
            }))
            .case(case)
            .assuming("what these calls give is the same each time, or can be kept")
    }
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

    /// Each round takes 2,000, and its kernel 1,000.
    #[test]
    fn a_pool_shrinks_in_each_sync() {
        check!(rounds(20, |t, _| t.call("cudaMallocAsync", 400).launch("step", 1000).call("cudaFreeAsync", 5).sync_and(600)), @"
        slow, 39 ms
        warning[slow-call] ×19, saves 19 ms
        ");
    }

    /// Each round captures 20 launches with 15 between them, and uploads the graph for 300. Its work takes 100.
    #[test]
    fn a_graph_is_captured_and_uploaded_in_each_step() {
        check!(rounds(50, |t, _| {
            t.call("cudaStreamBeginCapture", 5).times(20, |t| t.call("cudaLaunchKernel", 2).host(15));
            t.call("cudaStreamEndCapture", 5).call("cudaGraphInstantiate", 100).launch_graph(300, 100)
        }), @"
        slow, 37 ms
        warning[slow-call] ×49, saves 32 ms
        ");
    }

    #[test]
    fn a_cache_that_fills_in_the_first_steps_does_not_keep_growing() {
        let grows = |every: usize| {
            rounds(60, move |t, n| {
                t.when(n % every == 0 && n / every < 8, |t| t.call("cudaMalloc", 3000)).launch("step", 1000).sync()
            })
        };
        assert_eq!([1, 7].map(|every| grows(every).diagnosis().contains("slow-call")), [false, true]);
    }

    #[test]
    fn one_query_before_the_loop_is_set_up() {
        check!(rounds(10, |t, n| t.when(n == 0, |t| t.call("cudaGetDeviceProperties", 3000)).launch("step", 1000)), @"healthy, 10 ms");
    }
}
