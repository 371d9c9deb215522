mod crash;
mod memory;
mod suspects;

use unstall_ingest::Class;

use crate::base::{CallId, Span, counted, grouped, time};
use crate::diagnosis::{Example, Rule, TRUST, Worth};
use crate::libraries::{Library, errors};
use crate::progress::{Alarm, Scene};
use crate::report::{Role, Severity};

pub(super) const RULE: Rule = Rule {
    id: "failed-call",
    family: TRUST,
    summary: "A call returned a real error, so its work never ran.",
    explanation: "A launch with `<<<...>>>` returns nothing, so a launch that fails goes unnoticed unless the program \
                  asks. The results are then wrong and the timing too good. unstall reports every call that returns \
                  an error, anywhere in the capture, and all calls that fail after a kernel has crashed as one, with \
                  the launches since the last sync that succeeded. It passes over \"not ready\" from a query, and \
                  errors while the program exits. An allocation that succeeds on a retry is a note, and so is a call \
                  with which a library tests whether a feature exists. In the core dump of a crash it reports the \
                  exception and its line.",
    fix: "Check `cudaGetLastError()` after each launch, and every call's return value.",
    ignore_when: "The program expects the error and handles it.",
    role: Role::Failure,
    methods: &[],
};

const OUT_OF_MEMORY: u32 = 2;

pub(super) fn find(scene: &Scene) -> Vec<Alarm> {
    let mut last_work = scene.processes.each_with(None);
    let mut failed: Vec<CallId> =
        scene.other_calls(scene.calls.ids()).filter(|&call| errors::is_error(scene.calls[call].status)).collect();
    for op in scene.ops.iter().filter(|_| !failed.is_empty()) {
        let last = &mut last_work[scene.streams[op.stream].process];
        *last = op.call.max(*last);
    }
    failed.retain(|&id| {
        let call = &scene.calls[id];
        let is_profilers = scene.threads[call.thread].name.starts_with("[NSys")
            || scene.threads[call.thread].name.starts_with("CUPTI");
        !is_profilers
            && (!errors::comes_at_exit(call.status)
                || call.class.issues_work()
                || Some(id) <= last_work[scene.process(id)])
    });
    // After a kernel has crashed, every call fails with its code, wherever it is made.
    let kind = |&call: &CallId| {
        let (status, site) = (scene.calls[call].status, scene.calls[call].site);
        let is_probe = errors::is_probe(scene.call_name(call), status);
        (is_probe, status == OUT_OF_MEMORY, status, Some(site).filter(|_| !is_probe && !errors::is_sticky(status)))
    };
    let mut by_error = grouped(failed, kind);
    // What may be only a note comes last, so that the limit never hides an error.
    by_error.sort_by_cached_key(|calls| (kind(&calls[0]).0, kind(&calls[0]).1));
    by_error.into_iter().take(100).map(|calls| describe(scene, calls)).chain(crash::find(scene)).collect()
}

fn describe(scene: &Scene, calls: Vec<CallId>) -> Alarm {
    // The profiler's own lookups fail with the launch that they are for.
    let call = calls.iter().copied().take(8).find(|&call| scene.calls[call].class != Class::Other).unwrap_or(calls[0]);
    let (status, class, Span { start, end }) =
        (scene.calls[call].status, scene.calls[call].class, scene.calls[call].span);
    let (error, advice) = errors::explain(status, class);
    let is_probe = errors::is_probe(scene.call_name(call), status);
    let succeeds = |later: CallId| scene.calls[later].name == scene.calls[call].name && scene.calls[later].status == 0;
    let is_retried = (status == OUT_OF_MEMORY
        || matches!(class, Class::Alloc | Class::HostAlloc) && matches!(status, 1 | 800 | 801))
        && calls.iter().take(100).all(|&call| scene.calls_after(call).take(1000).any(succeeds));
    let effect = match class {
        _ if is_probe => "libraries ask such questions and take an error for \"no\", so it is most likely expected",
        _ if errors::is_sticky(status) => {
            "this error is sticky: every later call of the process fails with it, so they are one fault"
        }
        _ if is_retried => "a later allocation succeeded, so the program seems to handle it",
        _ if class.issues_work() => {
            "that work never ran, so the results and the timing are those of a different program"
        }
        _ => "what the program does afterwards cannot be trusted",
    };
    let nearby = |calls: &mut dyn Iterator<Item = CallId>| calls.take(6).last().map(|call| scene.calls[call].span);
    let stretch = Span::new(
        nearby(&mut scene.calls_before(call)).map_or(start, |span| span.start),
        nearby(&mut scene.calls_after(call)).map_or(end, |span| span.start),
    );
    let suspects = if errors::is_sticky(status) { suspects::describe(scene, call) } else { Vec::new() };
    let (held, leak) =
        if status == OUT_OF_MEMORY { memory::describe(scene, calls[calls.len() - 1]) } else { Default::default() };
    let leak = leak.map(|plain| Library::advice(&scene.libraries, RULE.id, "growth").unwrap_or(plain));
    Alarm {
        title: format!("{} failed with error {status} ({error})", scene.call_name(call)),
        evidence: [format!(
            "{} to {} failed, the first at {}; {effect}",
            counted(calls.len(), "call"),
            scene.names_of_calls(calls.iter().copied()),
            time(start)
        )]
        .into_iter()
        .chain(suspects)
        .chain(held)
        .collect(),
        fix: leak.map_or_else(
            || {
                format!(
                    "{advice}; and check {}",
                    if class.launches() { "cudaGetLastError() after each launch" } else { "what each call returns" }
                )
            },
            str::to_owned,
        ),
        count: calls.len(),
        worth: Worth::Fixed(if is_retried || is_probe { Severity::Note } else { Severity::Error }),
        example: Some(Example::of_call(call, stretch)),
        calls,
        ..Alarm::default()
    }
}

#[cfg(test)]
mod tests {
    use crate::testing::{check, rounds};

    #[test]
    fn a_launch_is_refused() {
        check!(rounds(3, |t, _| t.launch("step", 1000).call("cudaLaunchKernel", 10).returning(9)), @"
        failed, 3.0 ms
        error[failed-call] ×3
        ");
    }

    #[test]
    fn no_number_of_retried_allocations_hides_a_crash() {
        let mut program = rounds(120, |t, n| {
            t.range(&format!("site{n}"), |t| {
                t.call("cudaMalloc", 5).returning(2).call("cudaMalloc", 5).launch("step", 1000)
            })
        });
        program.drain("cudaDeviceSynchronize").returning(700);
        assert!(program.report().findings[0].title.contains("error 700"));
    }

    #[test]
    fn not_ready_is_no_error() {
        check!(rounds(3, |t, _| t.launch("step", 1000).call("cudaEventQuery", 10).returning(600)), @"healthy, 3.0 ms");
    }

    #[test]
    fn a_question_that_a_library_asks_is_a_note() {
        check!(rounds(3, |t, _| t.call("cuPointerGetAttribute", 1).returning(1).launch("step", 1000)), @"
        healthy, 3.0 ms
        note[failed-call] ×3
        ");
    }

    #[test]
    fn a_kind_of_memory_that_a_library_tries_for_is_a_note() {
        check!(rounds(3, |t, n| t.when(n == 0, |t| t.call("cuMemCreate", 1).returning(800)).launch("step", 1000)), @"
        healthy, 3.0 ms
        note[failed-call] ×1
        ");
    }

    #[test]
    fn a_destroyed_context_is_harmless_only_at_exit() {
        check!(rounds(3, |t, _| t.launch("step", 1000).call("cuEventDestroy", 1).returning(709)), @"
        failed, 3.0 ms
        error[failed-call] ×2
        ");
    }
}
