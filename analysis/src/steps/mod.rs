//! Finds the program's outermost regular loop, from the order of its GPU work.
//!
//! Each kernel that recurs cuts the work into rounds. Those whose rounds are alike are loops; of the loops that take
//! much of the time, the outermost is the step, unless it is just an inner loop with something rare added.

mod choice;
mod layers;
mod marks;
mod rhythm;
mod sequence;
mod window;

use std::ops::Range;

use crate::base::{CallId, Intervals, Span, distinct, is_cold, median};
use crate::timeline::{FirstUse, Pause, Timeline};
use choice::Choice;
use sequence::Sequence;

pub(crate) use window::{Window, all_work};

/// Kernels that are first used within this many steps are still part of the warm-up. That is cut to a fifth of a short
/// run, and grows to a twentieth of a long one.
const LONGEST_WARM_UP: usize = 10;

/// Of so few marked steps none can be spared, and their times cannot tell a warm-up from a fault.
const FEW_STEPS: usize = 5;

/// Steps are numbered from 0, the warm-up included.
pub(crate) struct Loop {
    /// Step `n` lasts from `bounds[n]` to `bounds[n + 1]`: from the end of the previous step's GPU work to the end of
    /// its own. The host's clock would not do, since a host can run many steps ahead.
    bounds: Vec<i64>,
    pub warm_up: usize,
    /// The range that marks the steps, if there is one.
    pub range: Option<String>,
}

impl Loop {
    pub(crate) fn find(timeline: &Timeline) -> Option<Self> {
        let sequences = Sequence::all(timeline);
        let choices = sequences.iter().filter_map(|sequence| Some((sequence, choice::choose(sequence)?)));
        let (sequence, choice) = choices.max_by_key(|(sequence, choice)| (choice.rhythm.weight, sequence.calls[0]))?;
        Some(Self::of(sequence, choice))
            .filter(|found| found.usual(found.steady()) > 0 && found.is_the_main_part(sequence))
    }

    fn of(sequence: &Sequence, Choice { rhythm, range }: Choice) -> Self {
        // Start-up and teardown can use the landmark too. Two usual rounds in a row are the loop itself.
        let mut rounds: Vec<Range<usize>> = rhythm.rounds().collect();
        let is_pair = |pair: &[Range<usize>]| pair.iter().all(|round| rhythm.is_usual(round));
        rounds.truncate(rounds.iter().rposition(|round| rhythm.is_usual(round)).map_or(0, |last| last + 1));
        // Where rounds alternate in length, the only such pair can be the last, and all before it is no warm-up.
        let first_pair = rounds.windows(2).position(is_pair).filter(|&at| at + 2 < rounds.len() || at < 3).unwrap_or(0);
        // The first step often has more work than the others, as it sets state up. It is a step all the same.
        let before = rounds[..first_pair].iter().rev().take_while(|round| 2 * round.len() >= rhythm.length).count();
        let rounds = &rounds[first_pair - before..];

        let mut bounds = vec![sequence.time_at(rounds[0].start)];
        rounds.iter().for_each(|round| bounds.push(sequence.time_at(round.end).max(bounds[bounds.len() - 1])));
        let last = &sequence.calls[rounds[rounds.len() - 1].clone()];
        let ends = last.iter().map(|&call| sequence.timeline.end_of(sequence.timeline.last_op(call)));
        bounds[rounds.len()] = ends.fold(bounds[rounds.len()], i64::max);
        share_out(&mut bounds, |round| sequence.last_duration(rounds[round].end));
        let mut found = Self { bounds, warm_up: before, range };
        found.warm_up = match found.range {
            Some(_) if found.len() <= FEW_STEPS => found.cold_steps(sequence.timeline),
            _ => found.end_of_warm_up(|step| sequence.has_novelty(rounds[step].start, rounds[step].end)),
        };
        found
    }

    /// How many of the first steps are slow for their first uses. The last always stays.
    fn cold_steps(&self, timeline: &Timeline) -> usize {
        let costs = FirstUse::new(timeline);
        let of_call = |call: CallId| {
            let is_first = |span: &Span| costs.of_pause(timeline, &Pause::before(call, *span)).is_some();
            let own = costs.of_call(timeline, call).map(|_| timeline.calls[call].span);
            timeline.pause_before(call).filter(is_first).into_iter().chain(own)
        };
        let first_uses = Intervals::union(distinct(timeline.calls.ids().iter().flat_map(of_call)), Span::ALL);
        let is_first = |&step: &usize| is_cold(first_uses.overlap(self.span(step)), self.span(step).length());
        (0..self.len() - 1).rfind(is_first).map_or(0, |step| step + 1)
    }

    /// The warm-up lasts through the last early step that is slow and new, and then while steps are slower than
    /// nearly all later ones.
    fn end_of_warm_up(&self, is_new: impl Fn(usize) -> bool) -> usize {
        let mut later: Vec<i64> = (self.len() / 3..self.len()).map(|step| self.span(step).length()).collect();
        later.sort_unstable();
        let (usual, high) = (later[(later.len() - 1) / 2], later[(later.len() - 1) * 9 / 10]);
        let is_over = |step: usize, limit: i64| self.span(step).length() > limit;
        let longest = (self.len() / 5).clamp(1, LONGEST_WARM_UP).max(self.len() / 20);
        let early = self.warm_up..(self.warm_up + longest).min(self.len() - 1);
        let settled = early.rev().find(|&step| is_new(step) && is_over(step, usual * 3 / 2));
        let first = settled.map_or(self.warm_up, |step| step + 1);
        (first..self.len() / 2).find(|&step| !is_over(step, high * 5 / 4)).unwrap_or(first.max(self.len() / 2))
    }

    /// A loop in the start-up of a program that then does something else is not what its user wants judged.
    fn is_the_main_part(&self, sequence: &Sequence) -> bool {
        let (timeline, span) = (sequence.timeline, self.span_of(0..self.len()));
        let busy = |of_others: bool, within: Span| {
            let ops = timeline.ops_in(within).filter(|&op| timeline.computes(op));
            let ops = ops.filter(|&op| !of_others || timeline.stream(op).process != sequence.process);
            Intervals::union(ops.map(|op| timeline.ops[op].span), within).length()
        };
        let (before, after) = (Span { end: span.start, ..Span::ALL }, Span { start: span.end, ..Span::ALL });
        // Nearly all work lies inside, so the sum is given up as soon as it is enough.
        let needed = (busy(false, after) + busy(true, before)).max((busy(false, before) + 5) / 6);
        let (steady, mut reached, mut inside) = (self.span_of(self.steady()), i64::MIN, 0);
        let mut work = timeline.ops_in(steady).filter(|&op| timeline.computes(op));
        needed == 0
            || work.any(|op| {
                let Span { start, end } = timeline.ops[op].span.clip(steady);
                (inside, reached) = (inside + (end - start.max(reached)).max(0), reached.max(end));
                inside >= needed
            })
    }

    pub(crate) fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    pub(crate) fn steady(&self) -> Range<usize> {
        self.warm_up..self.len()
    }

    pub(crate) fn span(&self, step: usize) -> Span {
        self.span_of(step..step + 1)
    }

    pub(crate) fn span_of(&self, steps: Range<usize>) -> Span {
        Span::new(self.bounds[steps.start], self.bounds[steps.end])
    }

    /// The instants between its steps, and at its ends.
    pub(crate) fn bounds(&self) -> &[i64] {
        &self.bounds
    }

    /// The step that is under way at a time.
    pub(crate) fn at(&self, time: i64) -> Option<usize> {
        self.bounds.partition_point(|&bound| bound <= time).checked_sub(1).filter(|&step| step < self.len())
    }

    /// The steady steps that lie wholly in a span.
    pub(crate) fn steady_in(&self, span: Span) -> Range<usize> {
        let first = self.bounds.partition_point(|&bound| bound < span.start).max(self.warm_up);
        first..self.bounds.partition_point(|&bound| bound <= span.end).saturating_sub(1).max(first)
    }

    /// The median time of some steps.
    pub(crate) fn usual(&self, steps: Range<usize>) -> i64 {
        median(steps.map(|step| self.span(step).length())).unwrap_or(0)
    }
}

/// Rounds that run side by side on several streams end together, and share their time equally. That does not hold for
/// one large burst, which is no loop.
fn share_out(bounds: &mut [i64], last_duration: impl Fn(usize) -> i64) {
    let rounds = bounds.len() - 1;
    let is_hidden = |round: usize| round > 0 && 10 * (bounds[round + 1] - bounds[round]) < last_duration(round);
    let firsts: Vec<usize> = (0..rounds).filter(|&round| !is_hidden(round)).chain([rounds]).collect();
    if firsts.windows(2).any(|pair| 8 * (pair[1] - pair[0]) > rounds) {
        return;
    }
    for pair in firsts.windows(2) {
        let (first, count) = (pair[0], pair[1] - pair[0]);
        let each = (bounds[first + count] - bounds[first]) / count as i64;
        (1..count).for_each(|at| bounds[first + at] = bounds[first] + each * at as i64);
    }
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::Download;

    use super::Loop;
    use crate::base::US;
    use crate::testing::{Tiny, once, rounds};

    /// The steps of the warm-up, the steady steps, and the usual one's microseconds.
    fn found(tiny: Tiny) -> Option<(usize, usize, i64)> {
        Loop::find(&tiny.timeline())
            .map(|found| (found.warm_up, found.steady().len(), found.usual(found.steady()) / US))
    }

    fn model(tiny: &mut Tiny, layers: usize) -> &mut Tiny {
        tiny.launch("embed", 100).times(layers, |t| t.launch("attend", 100).launch("mix", 100));
        tiny.launch("head", 100).launch("loss", 100)
    }

    #[test]
    fn the_step_is_the_model_and_not_its_layer() {
        assert_eq!(found(rounds(12, |t, _| model(t, 30))), Some((0, 12, 6300)));
    }

    #[test]
    fn what_comes_every_so_many_steps_does_not_make_an_outer_loop() {
        let logs = |t: &mut Tiny| _ = t.launch("mean", 100).copy(Download, 4, 5);
        let program = rounds(100, |t, n| model(t, 2).when(n % 10 == 4, |t| (logs(t), t).1));
        assert_eq!(found(program), Some((0, 100, 700)));
    }

    #[test]
    fn a_kernel_that_runs_twice_before_each_download_is_one_step() {
        let program = rounds(40, |t, _| t.times(2, |t| t.launch("gemm", 100)).copy_async(Download, 4096, 10));
        assert_eq!(found(program), Some((0, 40, 210)));
    }

    /// The second launch of each round ends before the first, or just after it.
    #[test]
    fn one_kernel_on_two_streams_makes_steps_that_share_their_time() {
        let program = |second: i64| {
            rounds(20, move |t, _| {
                t.on(1).launch("relax", 3000).on(2).launch("relax", second).drain("cudaDeviceSynchronize")
            })
        };
        assert_eq!([100, 3000].map(|second| found(program(second)).map(|(.., usual)| usual / 100)), [Some(15); 2]);
    }

    #[test]
    fn start_up_and_a_slow_first_step_are_left_out() {
        let program = once(|t| {
            t.times(50, |t| t.launch("fill", 20)).host(900_000).launch("embed", 100).host(50_000);
            t.times(20, |t| model(t, 2))
        });
        assert_eq!(found(program), Some((1, 19, 700)));
    }

    #[test]
    fn the_first_of_a_rare_kernel_is_warm_up_only_early_in_a_long_run() {
        let logs = |steps: usize| {
            rounds(steps, |t, n| {
                model(t, 2).when(n % 20 == 19, |t| t.host(if n == 19 { 90_000 } else { 0 }).launch("mean", 10))
            })
        };
        assert_eq!([600, 100].map(|steps| found(logs(steps)).unwrap().0 >= 20), [true, false]);
    }

    #[test]
    fn a_kernel_that_outweighs_the_loop_before_it_is_no_extra() {
        let program =
            |time: i64| rounds(20, move |t, _| t.times(30, |t| t.launch("score", 20)).launch("advance", time));
        assert_eq!([2000, 20].map(|time| found(program(time)).unwrap().1 <= 20), [true, false]);
    }

    #[test]
    fn a_step_in_which_every_kernel_repeats_is_found_by_its_changes() {
        let program = rounds(9, |t, _| t.times(6, |t| t.launch("relax", 100)).times(6, |t| t.launch("smooth", 100)));
        assert_eq!(found(program), Some((0, 9, 1200)));
    }

    #[test]
    fn an_autotuner_that_outweighs_the_loop_is_not_taken_for_it() {
        let tunes = |t: &mut Tiny| _ = t.times(200, |t| t.launch("gemm", 100).launch("RedzoneAllocatorKernel", 100));
        let program = rounds(30, |t, n| model(t.when(n == 15, |t| (tunes(t), t).1), 2));
        assert_eq!(found(program), Some((0, 30, 700)));
    }

    #[test]
    fn a_graph_whose_first_node_is_a_copy_is_a_step() {
        let program = rounds(9, |t, _| {
            t.copy_async(Download, 4, 100).with(|trace| trace.call_names.fill("cudaGraphLaunch".to_owned()))
        });
        assert_eq!(found(program), Some((0, 9, 100)));
    }

    #[test]
    fn a_range_that_calls_itself_a_step_is_believed() {
        let program = rounds(5, |t, n| t.range(&format!("step {n}"), |t| t.times(4, |t| t.launch("sweep", 100))));
        assert_eq!(found(program), Some((0, 5, 400)));
    }

    #[test]
    fn work_that_does_not_repeat_and_a_loop_before_the_real_work_are_no_steps() {
        assert_eq!(found(rounds(20, |t, n| t.launch(&format!("stage{n}"), 100))), None);
        assert_eq!(found(once(|t| t.times(20, |t| t.launch("fill", 100)).launch("solve", 50_000))), None);
    }
}
