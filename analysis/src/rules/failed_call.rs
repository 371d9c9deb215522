use polars::prelude::{Expr, PolarsResult, col, lit, when};

use super::rule::{Find, Rule, TRUST};
use crate::api::Class;
use crate::candidate::{Candidate, Example, Worth};
use crate::frame::{is_any, rows};
use crate::ids::CallId;
use crate::intervals::Span;
use crate::report::{Role, Severity};
use crate::scope::Scope;
use crate::timeline::Timeline;
use crate::timeline::frames::Frames;
use crate::units::{counted, time};

pub(super) const RULE: Rule = Rule {
    id: "failed-call",
    family: TRUST,
    summary: "A call returned a real error, so its work never ran.",
    explanation: "A launch with `<<<...>>>` returns nothing, so a launch that fails goes unnoticed unless the program \
                  asks. The results are then wrong and the timing too good. unstall reports errors of launches, \
                  copies, syncs, events and allocations, anywhere in the capture. It passes over \"not ready\" from a \
                  query, errors while the program exits, and the probes that libraries make. An allocation that \
                  succeeds on a retry is a note.",
    fix: "Check `cudaGetLastError()` after each launch, and every call's return value.",
    ignore_when: "The program expects the error and handles it.",
    role: Role::Failure,
    find: Find::Whole(find),
};

fn find(scope: &Scope, frames: &Frames) -> PolarsResult<Vec<Candidate>> {
    // After a kernel has crashed, every call fails with its code, wherever it is made.
    let is_sticky = STICKY.map(|code| col("status").eq(lit(code))).into_iter().fold(lit(false), Expr::or);
    let by_error = (frames.failures.clone())
        .filter(is_any([Class::Other, Class::FindKernel, Class::Module]).not())
        .group_by_stable([col("status"), when(is_sticky).then(lit(0u32)).otherwise(col("site")).alias("site")])
        .agg([col("call")])
        .limit(100);
    rows(by_error)?.iter().map(|error| Ok(describe(&scope.timeline, error.get("call")?))).collect()
}

const STICKY: [u32; 8] = [700, 710, 714, 715, 716, 717, 718, 719];

/// What an error code means, and what to look at.
fn meaning(status: u32, class: Class) -> (&'static str, &'static str) {
    const SHAPE: &str =
        "check the launch's shape: at most 1024 threads a block, no empty grid, and shared memory within the limit";
    const EARLIER: &str =
        "an earlier kernel crashed, and every later call fails too; run under compute-sanitizer to find it";
    match status {
        1 if class.launches() => ("invalid value", SHAPE),
        1 => ("invalid value", "check its pointers, sizes and direction"),
        2 => ("out of memory", "allocate less, or free what is no longer needed"),
        9 => ("invalid configuration", SHAPE),
        98 | 209 => ("no kernel image for this GPU", "compile for this GPU's architecture"),
        400 => ("invalid handle", "the stream or event was destroyed, or belongs to another device"),
        700 => ("illegal address", EARLIER),
        701 => ("too many resources requested", "use smaller blocks, or fewer registers (__launch_bounds__)"),
        702 => ("launch timed out", "the display's watchdog stopped a kernel: shorten it"),
        710 => ("device-side assert", EARLIER),
        714..=719 => ("kernel fault", EARLIER),
        720 => ("cooperative launch too large", "size the grid with cudaOccupancyMaxActiveBlocksPerMultiprocessor"),
        900..=908 => ("not allowed during stream capture", "move the call out of the captured region"),
        _ => ("see cudaGetErrorString", "look the code up in CUDA's cudaError enum"),
    }
}

fn describe(timeline: &Timeline, calls: Vec<CallId>) -> Candidate {
    let (call, status) = (calls[0], timeline.calls[calls[0]].status);
    let (class, Span { start, end }) = (timeline.calls[call].class, timeline.calls[call].span);
    let (error, advice) = meaning(status, class);
    let succeeds = |later: CallId| timeline.calls[later].class == class && timeline.calls[later].status == 0;
    let is_retried = matches!(class, Class::Alloc | Class::HostAlloc)
        && calls.iter().take(100).all(|&call| timeline.calls_after(call).take(1000).any(succeeds));
    let effect = match class {
        _ if is_retried => "a later allocation succeeded, so the program seems to handle it",
        _ if class.issues_work() => {
            "that work never ran, so the results and the timing are those of a different program"
        }
        _ => "what the program does afterwards cannot be trusted",
    };
    let nearby = |calls: &mut dyn Iterator<Item = CallId>| calls.take(6).last().map(|call| timeline.calls[call].span);
    let stretch = Span::new(
        nearby(&mut timeline.calls_before(call)).map_or(start, |span| span.start),
        nearby(&mut timeline.calls_after(call)).map_or(end, |span| span.start),
    );
    Candidate {
        title: format!("{} failed with error {status} ({error})", timeline.call_name(call)),
        evidence: vec![format!(
            "{} to {} failed, the first at {}; {effect}",
            counted(calls.len(), "call"),
            timeline.names_of_calls(calls.iter().copied()),
            time(start)
        )],
        fix: format!("{advice}; and check cudaGetLastError() after each launch"),
        count: calls.len(),
        worth: Worth::Fixed(if is_retried { Severity::Note } else { Severity::Error }),
        example: Some(Example::of_call(call, stretch)),
        calls,
        ..Candidate::default()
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
    fn not_ready_is_no_error() {
        check!(rounds(3, |t, _| t.launch("step", 1000).call("cudaEventQuery", 10).returning(600)), @"healthy, 3.0 ms");
    }
}
