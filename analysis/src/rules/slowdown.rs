use std::ops::Range;

use polars::prelude::PolarsResult;
use rustc_hash::FxHashMap;

use crate::account::{Claim, Entry, Labels, Pace, Subject, WAITS};
use crate::base::{LASTING_STEPS, SLOWDOWN, Span, counted, distinct, number, percent, share, time};
use crate::diagnosis::{Diagnosis, Example, HOST_WORK, Method, Pauses, Rule, Standing, View, Words, Worth};
use crate::replay::{Edit, Trim};
use crate::report::Role;
use crate::steps::Loop;

pub(super) const RULE: Rule = Rule {
    id: "slowdown",
    family: HOST_WORK,
    summary: "From some step on, steps take longer than before.",
    explanation: "unstall looks for the step that splits the steady ones into a faster and a slower part, of ten steps or \
                  more each. The later median must be 1.3 times the earlier, nearly every later step must be slower than \
                  nearly every earlier one, and a step must have about as many kernels as before. The finding lists the \
                  rows of the account that grew, and the saving is that of the earlier pace. `unstall watch` also \
                  compares with steps that its recording no longer holds.",
    fix: "Find what changed at that step: the data, a cache or a list that grows, a file system, another process on the \
          machine, or the GPU's clocks.",
    ignore_when: "The steps are meant to grow, as with longer sequences or larger images.",
    role: Role::Slowdown,
    methods: &[Method::Rows(find)],
};

/// The first slow step, if the steps fall into a fast part and a slow one that lasts to their end.
fn split(found: &Loop, steps: Range<usize>) -> Option<usize> {
    let times: Vec<i64> = steps.clone().map(|step| found.span(step).length()).collect();
    // Logarithms keep a single stall from deciding.
    let logs = || times.iter().map(|&time| (time.max(1) as f64).ln());
    let mean = logs().sum::<f64>() / times.len() as f64;
    let (mut sum, mut best) = (0.0, (0.0, 0));
    for (before, log) in (1..times.len()).zip(logs()) {
        sum += mean - log;
        let contrast = sum / ((before * (times.len() - before)) as f64).sqrt();
        best = if contrast > best.0 { (contrast, before) } else { best };
    }
    let [before, after] = [&times[..best.1], &times[best.1..]].map(|part| {
        let mut sorted = part.to_vec();
        sorted.sort_unstable();
        sorted
    });
    (before.len().min(after.len()) >= LASTING_STEPS).then_some(())?;
    let last = found.usual(steps.end - LASTING_STEPS..steps.end).min(after[after.len() / 2]);
    let is_apart = before[before.len() * 8 / 10] < after[after.len() / 10];
    (is_apart && last as f64 >= SLOWDOWN * before[before.len() / 2] as f64).then_some(steps.start + best.1)
}

fn find(view: &View) -> PolarsResult<Vec<Diagnosis>> {
    let Some(found) = view.steps else { return Ok(Vec::new()) };
    let steps = view.window.steps.clone();
    let change = match view.earlier {
        Some(earlier) => {
            let first = found.steady_in(Span::new(earlier.since, view.window.span.end)).start.max(steps.start);
            (first < steps.end).then(|| (earlier.pace.clone(), first, earlier.step))
        }
        None => {
            split(found, steps.clone()).map(|first| (view.account.pace(found, steps.start..first), first, first as u64))
        }
    };
    Ok(Vec::from_iter(
        change.and_then(|(before, first, number)| diagnose(view, found, &before, first..steps.end, number)),
    ))
}

fn diagnose(view: &View, found: &Loop, before: &Pace, slow: Range<usize>, first: u64) -> Option<Diagnosis> {
    let (timeline, account) = (view.timeline, view.account);
    let after =
        Some(account.pace(found, slow.clone())).filter(|after| after.is_like(before) && after.step > before.step)?;
    let was = |label: &str| before.rows.get(label).copied().unwrap_or(0);
    let mut grown: Vec<(&str, i64)> = after.rows.iter().map(|(label, now)| (&**label, now - was(label))).collect();
    grown.retain(|&(_, growth)| growth > 0);
    grown.sort_by_key(|&(label, growth)| (-growth, label));
    let (leader, most) = *grown.first()?;
    let parts: FxHashMap<&str, f64> =
        grown.iter().map(|&(label, growth)| (label, share(growth, after.rows[label]))).collect();

    let (mut labels, mut trims, mut claim, mut leading) =
        (Labels::default(), Vec::new(), Claim::default(), Vec::<&Entry>::new());
    for row in account.within(found.span_of(slow.clone())) {
        let label = labels.of(account, row);
        let Some((&part, call)) = parts.get(label).zip(account.call(row)) else { continue };
        let (of, in_call) = (|time: i64| (time as f64 * part) as i64, row.span.overlap(timeline.calls[call].span));
        trims.push(match row.subject {
            Subject::Work(_) => Trim { work: of(row.span.length()), ..Trim::of(call) },
            _ => Trim { own: of(in_call), pause: of(row.span.length() - in_call), ..Trim::of(call) },
        });
        match row.subject {
            Subject::Work(op) if part > 0.2 => claim.ops.push(op),
            Subject::Pause(pause, _) if part > 0.2 => claim.pauses.push(pause),
            _ => {}
        }
        leading.extend((label == leader).then_some(row));
    }
    (claim.ops, claim.pauses) = (distinct(claim.ops), distinct(claim.pauses));
    let pauses = distinct(
        leading.iter().filter_map(|row| if let Subject::Pause(pause, _) = row.subject { Some(pause) } else { None }),
    );
    let culprit = (!pauses.is_empty()).then(|| Pauses::new(view, pauses).culprit()).flatten();
    let (shown, loss) = (*leading.get(leading.len() / 2)?, after.step - before.step);

    let title =
        format!("from step {} on, a step takes {} in place of {}", number(first), time(after.step), time(before.step));
    let line = |&(label, growth): &(&str, i64)| match was(label) {
        0 => format!("{label} is new, and takes {} a step", time(growth)),
        earlier => format!("{label} grew from {} to {} a step", time(earlier), time(earlier + growth)),
    };
    let large = grown.iter().take(4).filter(|&&(label, growth)| label == leader || 10 * growth >= loss);
    let mut words = large.map(line).fold(Words::titled(title), Words::because);
    words.evidence.extend(culprit.iter().flat_map(|culprit| culprit.evidence()));
    let is_renumbered = view.earlier.is_none() && timeline.capture.kept_from.is_some();
    words.evidence.extend(is_renumbered.then(|| "steps are counted from the first that was kept".to_owned()));
    let on_gpu: i64 = grown
        .iter()
        .filter(|(label, _)| label.starts_with("kernel ") || *label == WAITS)
        .map(|(_, growth)| growth)
        .sum();
    let case = match shown.subject {
        Subject::Work(op) if crate::libraries::is_collective(&timeline.shape(op).name) => "collective",
        _ if 2 * on_gpu > loss => "kernels",
        _ if 2 * most > loss => "place",
        _ => "host",
    };
    let words = words
        .because(format!(
            "that is {} longer, as recorded, in the median of {}",
            percent(share(loss, before.step)),
            counted(slow.len(), "step")
        ))
        .case(case)
        .naming("row", leader)
        .assuming("the later steps are meant to do the same work as the earlier ones");
    // What sets in almost at once is the program's usual fault, if another rule knows it.
    let (fast, all) = (slow.start - view.window.steps.start, view.window.steps.len());
    let is_late = view.earlier.is_some() || 5 * fast >= all && 50 * fast as i64 * before.step >= view.window.length();
    Some(Diagnosis {
        worth: Worth::priced(loss * slow.len() as i64, vec![Edit::Trim(trims)]),
        claim,
        standing: if is_late { Standing::Leading } else { Standing::Trailing },
        example: Some(Example::around(view, account.call(shown)?)),
        stack: culprit.as_ref().and_then(|culprit| culprit.stack),
        place: culprit.map(|culprit| culprit.place),
        ..Diagnosis::of(words)
    })
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Doing;

    use crate::testing::{Tiny, rounds};

    fn steps(is_slow: fn(usize) -> bool) -> Tiny {
        rounds(60, |tiny, step| {
            tiny.launch("layer", 4000)
                .sync()
                .when(is_slow(step), |tiny| tiny.seen(Doing::Sleeping, &["fetch:3", "main:9"], 6000))
        })
    }

    #[test]
    fn a_function_that_appears_and_stays_is_one_finding() {
        let report = steps(|step| step >= 30).report();
        let first = &report.findings[0];
        assert_eq!((report.alarms().count(), &*first.site.label), (1, "p.py:3"));
        assert!(
            first.title.starts_with("from step 31 on") && first.evidence[0].contains("fetch at p.py:3 is new"),
            "{first:?}"
        );
    }

    #[test]
    fn slower_kernels_are_named() {
        let report =
            rounds(60, |tiny, step| tiny.launch("a", 1000).launch("b", if step < 25 { 3000 } else { 6000 }).sync())
                .report();
        assert_eq!(report.findings[0].evidence[0], "kernel b grew from 3.0 ms to 6.0 ms a step");
        assert!((report.combined_saving_ns - 105_000_000).abs() < 4_000_000, "{}", report.combined_saving_ns);
    }

    #[test]
    fn a_spell_that_passes_and_a_stall_now_and_then_are_none() {
        for tiny in [steps(|step| (20..40).contains(&step)), steps(|step| step % 10 == 9), steps(|step| step > 55)] {
            assert!(!tiny.diagnosis().contains("slowdown"));
        }
    }
}
