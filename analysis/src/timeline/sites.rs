//! Where in the user's program each call was made: its Python line, else its function, else its NVTX path.

use std::iter::Peekable;

use rustc_hash::FxHashMap;
use unstall_ingest::{Class, Glimpse, Source};

use super::activities::{Probe, probes};
use super::stacks::place_of;
use super::{Call, Place, Range, Sample, Timeline};
use crate::base::{ById, CallId, Id, ProcessId, RangeNameId, SiteId, Span, StackId, ThreadId, US};
use crate::libraries::{Duty, Habit, Layer, is_autograd, is_users, layer_of, range_path, user_frames};

/// A Python stack is stamped within this of its call's start.
pub(super) const STAMP_SLACK: i64 = 5 * US;
/// More ranges than this open on one thread are not nested scopes; the oldest are forgotten.
const MAX_OPEN: usize = 64;

/// Gives each distinct place its site.
struct Places {
    all: ById<SiteId, Place>,
    by_place: FxHashMap<Place, SiteId>,
    by_path: FxHashMap<Vec<RangeNameId>, SiteId>,
    by_stack: FxHashMap<StackId, Option<SiteId>>,
    by_line_and_path: FxHashMap<(SiteId, SiteId), SiteId>,
    /// None for a range that says nothing of the place.
    parts: ById<RangeNameId, Option<(Layer, String)>>,
    scratch: Vec<RangeNameId>,
}

impl Places {
    fn new(timeline: &Timeline) -> Self {
        let mut places = Self {
            all: ById::default(),
            by_place: FxHashMap::default(),
            by_path: FxHashMap::default(),
            by_stack: FxHashMap::default(),
            by_line_and_path: FxHashMap::default(),
            parts: timeline.range_names.map(layer_of),
            scratch: Vec::new(),
        };
        places.site(Place::Unknown);
        places
    }

    fn site(&mut self, place: Place) -> SiteId {
        *self.by_place.entry(place).or_insert_with_key(|place| self.all.push(place.clone()))
    }

    fn of_stack(&mut self, timeline: &Timeline, stack: StackId, is_launch: bool) -> Option<SiteId> {
        if let Some(&site) = self.by_stack.get(&stack) {
            return site;
        }
        let site = place_of(&timeline.stacks[stack], is_launch, &timeline.shapes).map(|place| self.site(place));
        self.by_stack.insert(stack, site);
        site
    }

    /// A source line within some ranges. Any other place stays as it is.
    fn within(&mut self, line: SiteId, ranges: SiteId) -> SiteId {
        if let Some(&site) = self.by_line_and_path.get(&(line, ranges)) {
            return site;
        }
        let mut place = self.all[line].clone();
        if let Place::Line { path, .. } = &mut place {
            self.all[ranges].path().clone_into(path);
        }
        let site = self.site(place);
        self.by_line_and_path.insert((line, ranges), site);
        site
    }

    /// `ranges` come from the outermost.
    fn of_path(&mut self, ranges: impl Iterator<Item = Range>) -> SiteId {
        self.scratch.clear();
        self.scratch.extend(ranges.map(|range| range.name).filter(|&name| self.parts[name].is_some()));
        if let Some(&site) = self.by_path.get(&self.scratch) {
            return site;
        }
        let text = range_path(self.scratch.iter().filter_map(|&name| self.parts[name].as_ref()));
        let site = self.site(if text.is_empty() { Place::Unknown } else { Place::Nvtx(text) });
        self.by_path.insert(self.scratch.clone(), site);
        site
    }
}

#[derive(Clone, Default)]
struct ThreadState {
    open: Vec<Range>,
    /// The site of `open`, while that is unchanged, and when the first of them ends.
    site: Option<(SiteId, i64)>,
    /// The last Python stack that no call has claimed.
    python: Option<Sample>,
}

/// Moves through the ranges and the Python stacks as it is asked about ever later calls.
struct Locator<'a, R: Iterator<Item = Range>> {
    timeline: &'a Timeline,
    places: Places,
    threads: ById<ThreadId, ThreadState>,
    /// For autograd's threads, the thread that waits in `backward()` while they work.
    waiting: ById<ThreadId, Option<ThreadId>>,
    ranges: Peekable<R>,
    python: Peekable<std::slice::Iter<'a, Sample>>,
    /// The samples that have a stack, and for each process the latest stack that starts a backward pass.
    samples: Peekable<std::slice::Iter<'a, Glimpse>>,
    backward: ById<ProcessId, Option<StackId>>,
    starts_backward: ById<StackId, Option<bool>>,
}

impl<R: Iterator<Item = Range> + Clone> Locator<'_, R> {
    fn open_ranges_until(&mut self, time: i64) {
        while let Some(range) = self.ranges.next_if(|range| range.span.start <= time) {
            if range.span.end >= time && self.places.parts[range.name].is_some() {
                let state = &mut self.threads[range.thread];
                state.open.retain(|open| open.span.end >= time);
                state.open.drain(..state.open.len().saturating_sub(MAX_OPEN));
                state.open.push(range);
                state.site = None;
            }
        }
    }

    #[inline(always)]
    fn by_ranges(&mut self, thread: ThreadId, time: i64) -> SiteId {
        let own = self.by_own_ranges(thread, time);
        self.waiting[thread].filter(|_| own == SiteId::new(0)).map_or(own, |main| self.by_own_ranges(main, time))
    }

    #[inline(always)]
    fn by_own_ranges(&mut self, thread: ThreadId, time: i64) -> SiteId {
        if self.ranges.peek().is_some_and(|range| range.span.start <= time) {
            self.open_ranges_until(time);
        }
        let known = self.threads[thread].site.filter(|&(_, until)| time <= until);
        known.map_or_else(|| self.close_ranges(thread, time), |(site, _)| site)
    }

    /// Returns the site of those that are left.
    fn close_ranges(&mut self, thread: ThreadId, time: i64) -> SiteId {
        let state = &mut self.threads[thread];
        state.open.retain(|open| open.span.end >= time);
        let until = state.open.iter().map(|open| open.span.end).min().unwrap_or(i64::MAX);
        state.site.insert((self.places.of_path(state.open.iter().copied()), until)).0
    }

    /// Such a thread is known to have been waiting only at the end, and ranges may have opened since the start.
    fn of_outside_wait(&mut self, thread: ThreadId, span: Span) -> SiteId {
        self.open_ranges_until(span.start);
        let opened = self.ranges.clone().take_while(|range| range.span.start <= span.end);
        let open = self.threads[thread].open.iter().copied().chain(opened.filter(|range| range.thread == thread));
        self.places.of_path(open.filter(|range| range.span.end >= span.end))
    }

    fn notice(&mut self, thread: ThreadId, stack: StackId) {
        let starts =
            || Habit::all_in(&self.timeline.stacks[stack], "").iter().any(|habit| habit.duty == Duty::Backward);
        if self.waiting[thread].is_none() && *self.starts_backward[stack].get_or_insert_with(starts) {
            self.backward[self.timeline.threads[thread].process] = Some(stack);
        }
    }

    /// For a call that has no frame of the user's: that of the backward pass, or of a sample during the call.
    fn borrowed(&mut self, call: &Call) -> Option<StackId> {
        let timeline = self.timeline;
        while let Some(sample) = self.samples.next_if(|sample| sample.time < call.span.start) {
            Id::from_column(sample.stack).into_iter().for_each(|stack| self.notice(Id::known(sample.thread), stack));
        }
        let during = self.samples.clone().take_while(|sample| sample.time < call.span.end).take(256);
        let mut own = during
            .filter(|sample| ThreadId::known(sample.thread) == call.thread)
            .filter_map(|sample| Id::from_column(sample.stack));
        let own = if call.class == Class::OutsideWait { own.last() } else { own.next() };
        self.waiting[call.thread].map_or(own, |main| self.backward[timeline.threads[main].process])
    }

    fn of_call(&mut self, id: CallId, call: &Call) -> SiteId {
        let timeline = self.timeline;
        let latest = (call.span.start + STAMP_SLACK).min(call.span.end);
        while let Some(&sample) = self.python.next_if(|sample| sample.time <= latest) {
            self.threads[sample.thread].python = Some(sample);
        }
        let stamp =
            self.threads[call.thread].python.take().filter(|sample| sample.time >= call.span.start - STAMP_SLACK);
        let own = [stamp.and_then(|sample| sample.stack), timeline.stack_of(id)];
        let mut stacks = own.into_iter().flatten();
        if timeline.source == Source::Recorder {
            own[1].into_iter().for_each(|stack| self.notice(call.thread, stack));
            let is_placed = |stack: StackId| {
                self.waiting[call.thread].is_none()
                    && timeline.stacks[stack].first().is_some_and(|frame| frame.line.is_some())
                    || timeline.stacks[stack].iter().any(|frame| frame.line.is_some() && is_users(frame))
            };
            if !own[1].is_some_and(is_placed) {
                stacks = [self.borrowed(call), own[1]].into_iter().flatten();
            }
        }
        match stacks.find_map(|stack| self.places.of_stack(timeline, stack, call.class.launches())) {
            Some(site) => {
                let ranges = self.by_ranges(call.thread, call.span.start);
                self.places.within(site, ranges)
            }
            None if call.class == Class::OutsideWait => self.of_outside_wait(call.thread, call.span),
            None => self.by_ranges(call.thread, call.span.start),
        }
    }
}

fn waiting_threads(timeline: &Timeline) -> ById<ThreadId, Option<ThreadId>> {
    let mut mains = timeline.processes.each_with(None);
    for (id, thread) in timeline.threads.entries().filter(|&(id, _)| timeline.is_main(id)) {
        mains[thread.process] = Some(id);
    }
    timeline.threads.map(|thread| mains[thread.process].filter(|_| is_autograd(&thread.name)))
}

/// A wait with no stack has a place only if it was sampled. The others get that of the last one that was like them.
fn lend_places(timeline: &mut Timeline) {
    let kind = |timeline: &Timeline, call: &Call| {
        let shape = |call: &Call| call.op.map(|op| timeline.ops[op].shape);
        let before = call.previous.map(|before| &timeline.calls[before]);
        (call.thread, call.name, shape(call), before.map(|before| (before.name, before.site, shape(before))))
    };
    let waits = timeline.waits.iter().map(|wait| wait.call).filter(|&call| timeline.stack_of(call).is_none());
    let (placed, unplaced): (Vec<CallId>, Vec<CallId>) =
        waits.partition(|&call| timeline.places[timeline.calls[call].site].is_exact());
    let known: FxHashMap<_, SiteId> =
        placed.iter().map(|&call| (kind(timeline, &timeline.calls[call]), timeline.calls[call].site)).collect();
    for call in unplaced {
        if let Some(&site) = known.get(&kind(timeline, &timeline.calls[call])) {
            timeline.calls[call].site = site;
        }
    }
}

/// Fills in the places, and the site of each call. Returns the threads' probes, with their places.
pub(super) fn assign(timeline: &mut Timeline) -> Vec<Probe> {
    let mut probes = probes(timeline);
    let (mut calls, mut bookkeeping) = (std::mem::take(&mut timeline.calls), std::mem::take(&mut timeline.bookkeeping));
    let mut locator = Locator {
        timeline,
        places: Places::new(timeline),
        threads: timeline.threads.each_with(ThreadState::default()),
        waiting: waiting_threads(timeline),
        ranges: timeline.ranges().peekable(),
        python: timeline.python.iter().peekable(),
        samples: timeline.samples.iter().peekable(),
        backward: timeline.processes.each_with(None),
        starts_backward: timeline.stacks.each_with(None),
    };
    let mut aside = bookkeeping.iter_mut().peekable();
    for (id, call) in calls.ids().iter().zip(calls.iter_mut()) {
        while let Some(earlier) = aside.next_if(|earlier| earlier.start < call.span.start) {
            earlier.site = locator.by_ranges(earlier.thread, earlier.start);
        }
        call.site = locator.of_call(id, call);
    }
    aside.for_each(|later| later.site = locator.by_ranges(later.thread, later.start));
    (locator.threads, locator.ranges) =
        (timeline.threads.each_with(ThreadState::default()), timeline.ranges().peekable());
    for probe in &mut probes {
        probe.ranges = locator.by_ranges(probe.thread, probe.time);
        let frames = timeline.frames(probe.stack);
        let line = user_frames(frames).next().map(|frame| locator.places.site(Place::of_frame(frame)));
        probe.site = line.map_or(probe.ranges, |line| locator.places.within(line, probe.ranges));
    }
    let Places { all, parts, .. } = { locator }.places;
    timeline.range_labels =
        parts.map(|part| part.clone().filter(|(layer, _)| *layer == Layer::User).map(|(_, label)| label));
    (timeline.places, timeline.calls, timeline.bookkeeping) = (all, calls, bookkeeping);
    if timeline.source == Source::Recorder {
        lend_places(timeline);
    }
    probes
}

#[cfg(test)]
mod tests {
    use crate::testing::rounds;

    #[test]
    fn a_numbered_range_is_one_site() {
        let timeline =
            rounds(2, |t, n| t.range(&format!("step {n}"), |t| t.range("aten::mm", |t| t.launch("mm", 5)))).timeline();
        let sites: Vec<String> = timeline.calls.iter().map(|call| timeline.places[call.site].label()).collect();
        assert_eq!(sites, ["step # > aten::mm", "step # > aten::mm"]);
    }
}
