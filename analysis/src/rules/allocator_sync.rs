use polars::prelude::{LazyFrame, PolarsResult, col, lit};
use unstall_ingest::Class;

use crate::account::Claim;
use crate::base::{CallId, MS, OpId, REPEATED, Span, WaitId, counted, distinct, grouped, ids_in, is_any, time};
use crate::diagnosis::{Anchor, Diagnosis, Example, Fault, IMPLICIT_SYNC, Method, Rule, View, Waits, Words, Worth};
use crate::replay::Edit;
use crate::report::{Confidence, Role};
use crate::timeline::{Wait, fill};

pub(super) const RULE: Rule = Rule {
    id: "allocator-sync",
    family: IMPLICIT_SYNC,
    summary: "Memory is freed inside a loop, and each free drains the whole GPU.",
    explanation: "`cudaFree`, `cudaFreeHost` and their kin wait for every stream of the device, and allocating the \
                  memory again takes time of its own. Thrust allocates and frees inside most calls, and \
                  `torch.cuda.empty_cache()` frees all that PyTorch had cached. The saving counts the frees and the \
                  allocations that follow them; a one-off allocation is never priced. A single free is reported too \
                  if it waits long for a small kernel, and the thread's next launch goes to another stream: if that \
                  kernel waits for the launch, only a time-out ends the deadlock.",
    fix: "Allocate once and reuse the buffer, or use the stream-ordered `cudaMallocAsync` and `cudaFreeAsync`.",
    ignore_when: "The memory is needed for something else between the iterations.",
    role: Role::Slowdown,
    methods: &[Method::Waits(query, diagnose), Method::Rows(near_deadlocks)],
};

fn query(waits: LazyFrame) -> PolarsResult<LazyFrame> {
    let frees = is_any([Class::Free, Class::HostFree]).or(col("unmaps"));
    Ok(waits.filter(frees.and(col("followed").or(col("blocked").gt(lit(0))))))
}

/// The allocations that take back what these frees gave up, and their time.
fn reallocations(waits: &Waits) -> (Vec<CallId>, i64) {
    let (timeline, frees, mut owed) = (waits.timeline, waits.calls(), [0usize; 2]);
    let (later, process) = (waits.view.window.calls.starting_at(frees[0]), timeline.process(frees[0]));
    let mut frees = frees.iter().peekable();
    let is_owed = |&call: &CallId| {
        let class = timeline.calls[call].class;
        let owed = &mut owed[usize::from(matches!(class, Class::HostAlloc | Class::HostFree))];
        *owed += usize::from(frees.next_if_eq(&&call).is_some());
        let takes_back =
            *owed > 0 && matches!(class, Class::Alloc | Class::HostAlloc) && timeline.process(call) == process;
        *owed -= usize::from(takes_back);
        takes_back
    };
    let calls: Vec<CallId> = later.iter().filter(is_owed).collect();
    let spent = calls.iter().map(|&call| timeline.calls[call].span.length()).sum();
    (calls, spent)
}

fn diagnose(waits: &Waits) -> Diagnosis {
    let (allocations, allocating) = reallocations(waits);
    // With expandable segments, a free is a sync and then this call.
    let unmaps = waits.iter().filter(|wait| wait.signs.unmaps).filter_map(|wait| waits.timeline.next_call(wait.call));
    let (mut found, gone) =
        (waits.diagnosis(tell), distinct(waits.calls().into_iter().chain(allocations).chain(unmaps)));
    found.claim.calls = gone.clone();
    Diagnosis { worth: Worth::priced(waits.time_in_calls() + allocating, vec![Edit::Drop(gone)]), ..found }
}

fn tell(waits: &Waits) -> Words {
    let (timeline, name, (allocations, allocating)) = (waits.timeline, waits.name(), reallocations(waits));
    let serializes = waits.blocked() > 0 && distinct(waits.awaited().map(|op| timeline.ops[op].stream)).len() > 1;
    let title = match waits.iter().any(|wait| wait.signs.unmaps) {
        true => "each release of memory (cuMemUnmap) waits for its stream".to_owned(),
        false => format!("{name} waits for every stream"),
    };
    Words::titled(title)
        .because(waits.story())
        .because(serializes.then(|| {
            format!(
                "{} do not overlap: each launch comes after the {name} before it",
                timeline.streams_of(waits.awaited())
            )
        }))
        .because((!allocations.is_empty()).then(|| {
            let (count, names) = (counted(allocations.len(), "call"), timeline.names_of_calls(allocations));
            format!("{count} to {names} take the memory back, in {}", time(allocating))
        }))
        .case(if waits.class() == Class::HostFree { "host" } else { "device" })
        .assuming("the buffer can be kept, and the host does not rely on the free as a sync")
        .assuming_if(serializes, "the work on these streams is independent")
}

/// A free waits for a kernel which leaves the GPU mostly empty, and which the thread's next launch need not follow.
#[derive(Clone, Copy)]
struct NearDeadlock {
    wait: WaitId,
    call: CallId,
    running: OpId,
    next: OpId,
}

fn near_deadlocks(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let timeline = view.timeline;
    let long = (view.frames.waits.clone())
        .filter(is_any([Class::Free, Class::HostFree]).and(col("followed")))
        .filter(col("blocked").gt_eq(lit((view.window.length() / 4).max(10 * MS))).and(col("ordered").not()));
    let waits: Vec<WaitId> = ids_in(long, "wait")?;
    // In a loop, such frees are priced by the replay instead.
    if waits.len() >= REPEATED {
        return Ok(Vec::new());
    }
    let with_work = |wait: WaitId| {
        let (Wait { call, blocked, .. }, running) = (timeline.waits[wait], timeline.waits[wait].awaited?);
        let next = timeline.calls_after(call).take(16).find_map(|call| timeline.calls[call].op)?;
        let is_small = fill(timeline.shape(running), timeline.device(running)).is_some_and(|fill| fill < 0.5);
        (is_small && 10 * timeline.duration(next) < blocked).then_some(NearDeadlock { wait, call, running, next })
    };
    let diagnose = |frees: &Vec<NearDeadlock>| {
        let NearDeadlock { call, running, next, .. } = frees[0];
        let stretch = Span::new(timeline.ops[running].span.start, timeline.end_of(next));
        let arrow = Some((Anchor::CallStart(call), Anchor::OpEnd(running)));
        let (calls, ops) =
            (distinct(frees.iter().map(|free| free.call)), distinct(frees.iter().map(|free| free.running)));
        Diagnosis {
            claim: Claim { calls, ops, waits: distinct(frees.iter().map(|free| free.wait)), ..Claim::default() },
            count: frees.len(),
            confidence: Confidence::Medium,
            worth: Worth::Held(frees.iter().map(|free| timeline.waits[free.wait].blocked).sum()),
            example: Some(Example { arrow, ..Example::of_call(call, stretch) }),
            ..Diagnosis::of(frees[0])
        }
    };
    let by_site = grouped(waits.into_iter().filter_map(with_work), |free| timeline.calls[free.call].site);
    Ok(by_site.iter().map(diagnose).collect())
}

impl Fault for NearDeadlock {
    fn tell(&self, &View { timeline, .. }: &View, _: &Claim) -> Words {
        let (name, held) = (timeline.call_name(self.call), time(timeline.waits[self.wait].blocked));
        let [(kernel, on), (later, to)] =
            [self.running, self.next].map(|op| (timeline.op_name(op), timeline.stream_of(op)));
        Words::titled(format!("{name} waits for {kernel}, which may be waiting for {later}"))
            .because(format!("{name} waits for every stream, and so took {held} until {kernel} ended on {on}"))
            .because(format!(
                "the thread could issue {later} to {to} only afterwards; if {kernel} spins until that runs, only a \
                 time-out ends the deadlock"
            ))
            .assuming(&format!(
                "{later} was meant to run beside {kernel}: the trace shows only their timing, not their code"
            ))
            .case("deadlock")
            .naming("later", later)
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, once, rounds};

    /// Nine allocations of 500 come after a free, with nothing queued.
    #[test]
    fn each_free_drains_the_gpu() {
        check!(rounds(10, |t, _| t.call("cudaMalloc", 500).launch("step", 1000).drain("cudaFree")), @"
        slow, 15 ms
        warning[allocator-sync] ×10, saves 4.6 ms
        ");
    }

    #[test]
    fn a_free_at_the_end_is_needed() {
        check!(rounds(10, |t, n| t.launch("step", 1000).when(n == 9, |t| t.drain("cudaFree"))), @"healthy, 10 ms");
    }

    #[test]
    fn one_free_stands_between_a_kernel_and_its_release() {
        check!(once(|t| t.on(1).launch("receive", 50_000).drain("cudaFree").on(2).launch("post", 10)), @"
        slow, 50 ms
        warning[allocator-sync] ×1, held 50 ms
        ");
    }
}
