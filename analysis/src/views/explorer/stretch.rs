//! A stretch's bars, packed for a page.

use rustc_hash::FxHashMap;
use serde::Serialize;
use unstall_ingest::Class;

use super::Times;
use super::lanes::{DEPTH, FUNCTIONS, Lanes, RANGES};
use super::rows::Rows;
use crate::account::Claim;
use crate::base::{ActivityId, CallId, CallNameId, OpId, RangeNameId, ShapeId, SiteId, Span, bytes, counted, shorten};
use crate::ranking::Scope;
use crate::replay::Edit;
use crate::report::{Bar, BarKind};
use crate::summary::preview::{Placed, Preview};
use crate::summary::tracks::{Part, Track};
use crate::timeline::{LATE, Timeline, Trigger};

const NAME_CHARS: usize = 120;

/// What a bar is called, so that a table can lead to it.
pub fn bar_name(name: &str) -> String {
    shorten(name, NAME_CHARS)
}

/// The page's script has them in this order.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Call,
    Wait,
    Kernel,
    Copy,
    Range,
    Unfinished,
    Queued,
    Pause,
    Function,
}

impl Kind {
    pub(super) fn of_call(timeline: &Timeline, call: CallId) -> Self {
        if timeline.wait_of(call).is_some_and(|wait| wait.blocked > 0) { Self::Wait } else { Self::Call }
    }

    pub(super) fn of_op(timeline: &Timeline, op: OpId) -> Self {
        match timeline.shape(op).kind {
            unstall_ingest::Kind::Copy | unstall_ingest::Kind::Memset => Self::Copy,
            _ => Self::Kernel,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Stretch {
    #[serde(flatten)]
    pub times: Times,
    texts: Vec<String>,
    /// Lane, row, kind, start from the stretch's, length, name, note, and the bar that it waited for or -1.
    bars: Vec<[i64; 8]>,
    /// The bars that a finding is about.
    marked: Vec<usize>,
}

impl Stretch {
    /// Its size in a page, in bars. A name takes about three.
    pub(super) fn weight(&self) -> usize {
        self.bars.len() + 3 * self.texts.len()
    }

    fn add(&mut self, (lane, row): (usize, u8), kind: Kind, span: Span, [name, note]: [i64; 2]) -> usize {
        let offset = span.start - self.times.from_ns;
        self.bars.push([lane as i64, row.into(), kind as i64, offset, span.length(), name, note, -1]);
        self.bars.len() - 1
    }

    /// What had not ended, or never started.
    pub(super) fn add_open(&mut self, lane: usize, bar: &Bar) {
        let kind = if bar.kind == BarKind::Queued { Kind::Queued } else { Kind::Unfinished };
        self.texts.push(bar.label.clone());
        let at = self.add((lane, 0), kind, Span::new(bar.start_ns, bar.end_ns), [self.texts.len() as i64 - 1, 0]);
        self.marked.push(at);
    }
}

/// What a text describes, so that it is worded once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Text {
    Call(CallNameId),
    Site(SiteId),
    Shape(ShapeId),
    Work { blocks: u64, threads: u32, size: u64, site: Option<SiteId> },
    Range(RangeNameId),
    Pause,
    Function(ActivityId),
}

impl Text {
    fn words(self, timeline: &Timeline) -> String {
        match self {
            Self::Call(name) => bar_name(&timeline.call_names[name]),
            Self::Site(site) => timeline.places[site].label(),
            Self::Shape(shape) => bar_name(&timeline.shapes[shape].name),
            Self::Range(name) => bar_name(&timeline.range_names[name].text),
            Self::Pause => "host code".to_owned(),
            Self::Function(activity) => timeline.activity_name(activity),
            Self::Work { blocks, threads, size, site } => {
                let facts = [
                    (blocks > 0).then(|| format!("{} of {threads} threads", counted(blocks as usize, "block"))),
                    (size > 0).then(|| bytes(size)),
                    site.map(|site| timeline.places[site].label()).filter(|label| !label.is_empty()),
                ];
                facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")
            }
        }
    }
}

pub(super) struct Packer<'a> {
    scope: &'a Scope,
    lanes: &'a mut Lanes,
    stretch: Stretch,
    texts: FxHashMap<Text, i64>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(scope: &'a Scope, lanes: &'a mut Lanes, span: Span) -> Self {
        let stretch = Stretch { times: span.into(), texts: vec![String::new()], bars: Vec::new(), marked: Vec::new() };
        Self { scope, lanes, stretch, texts: FxHashMap::default() }
    }

    fn text(&mut self, text: Text) -> i64 {
        *self.texts.entry(text).or_insert_with(|| {
            self.stretch.texts.push(text.words(&self.scope.timeline));
            self.stretch.texts.len() as i64 - 1
        })
    }

    pub(super) fn recorded(mut self, rows: &Rows, blamed: Option<&Claim>) -> Stretch {
        let timeline = &*self.scope.timeline;
        let calls = rows.calls.iter().filter(|&&id| timeline.calls[id].class != Class::Unrecorded);
        let placed = Placed {
            calls: calls.map(|&id| (id, timeline.calls[id].span)).collect(),
            ops: rows.ops.iter().map(|&id| (id, timeline.ops[id].span)).collect(),
        };
        self.calls_and_work(&placed, blamed, &[]);
        for &row in &rows.ranges {
            let (range, depth) = (timeline.range(row), self.lanes.depths[row]);
            if depth < DEPTH {
                let name = self.text(Text::Range(range.name));
                self.stretch.add(
                    (self.lanes.threads[range.thread] - RANGES, depth),
                    Kind::Range,
                    range.span,
                    [name, 0],
                );
            }
        }
        for (thread, activity, span) in &rows.functions {
            let texts =
                [self.text(Text::Function(*activity)), self.text(Text::Site(timeline.activity(*activity).site))];
            self.stretch.add((self.lanes.threads[*thread] - FUNCTIONS, 0), Kind::Function, *span, texts);
        }
        self.stretch
    }

    /// Without ranges and functions, which the replay does not move.
    pub(super) fn replayed(mut self, preview: &Preview, blamed: Option<&Claim>, edits: &[&Edit]) -> Stretch {
        self.calls_and_work(&preview.placed, blamed, edits);
        self.stretch
    }

    fn calls_and_work(&mut self, placed: &Placed, blamed: Option<&Claim>, edits: &[&Edit]) {
        let (timeline, mut calls, mut ops) = (&*self.scope.timeline, FxHashMap::default(), FxHashMap::default());
        for &(id, span) in &placed.calls {
            let call = &timeline.calls[id];
            let kind =
                if !edits.is_empty() && span.length() <= LATE { Kind::Call } else { Kind::of_call(timeline, id) };
            let texts = [self.text(Text::Call(call.name)), self.text(Text::Site(call.site))];
            let at = self.stretch.add((self.lanes.threads[call.thread], 0), kind, span, texts);
            self.stretch.marked.extend(blamed.filter(|found| found.calls.binary_search(&id).is_ok()).map(|_| at));
            calls.insert(id, (at, kind));
        }
        for (call, span) in
            blamed.map_or_else(Vec::new, |found| placed.pauses(self.scope, found, self.stretch.times.from_ns))
        {
            let name = self.text(Text::Pause);
            let at =
                self.stretch.add((self.lanes.threads[timeline.calls[call].thread], 0), Kind::Pause, span, [name, 0]);
            self.stretch.marked.push(at);
        }
        for &(id, span) in &placed.ops {
            let op = &timeline.ops[id];
            let lane = match Track::of_op(timeline, id, edits) {
                Track::Stream { part: Part::Whole, .. } => self.lanes.streams[op.stream],
                split => self.lanes.named(&split.lane(timeline)),
            };
            let (shape, site) = (timeline.shape(id), op.call.map(|call| timeline.calls[call].site));
            let work = Text::Work { blocks: shape.blocks, threads: shape.threads, size: shape.bytes, site };
            let texts = [self.text(Text::Shape(op.shape)), self.text(work)];
            let at = self.stretch.add((lane, 0), Kind::of_op(timeline, id), span, texts);
            self.stretch.marked.extend(blamed.filter(|found| found.ops.binary_search(&id).is_ok()).map(|_| at));
            ops.insert(id, at);
        }
        // What waited for what is known of the recording only.
        let waits = calls.iter().filter(|(_, (_, kind))| *kind == Kind::Wait);
        let waits = waits.filter_map(|(&call, &(at, _))| Some((at, *ops.get(&timeline.wait_of(call)?.awaited?)?)));
        let starts = ops.iter().filter_map(|(&op, &at)| match &timeline.ops[op] {
            op if op.cause == Trigger::Launch => Some((at, calls.get(&op.call?)?.0)),
            op => Some((at, *ops.get(&op.after?)?)),
        });
        waits
            .chain(starts)
            .filter(|_| edits.is_empty())
            .for_each(|(at, other)| self.stretch.bars[at][7] = other as i64);
    }
}

#[cfg(test)]
mod tests {
    use super::Kind;
    use crate::testing::once;
    use crate::{Analysis, Options};

    #[test]
    fn kernels_with_the_same_grid_share_a_note() {
        let program = once(|t| t.launch_grid("a", 8, 100).launch_grid("b", 8, 100).launch_grid("a", 1, 100).sync());
        let analysis = Analysis::new(program.finish(), &Options::default()).unwrap();
        let stretch = analysis.explorer(&analysis.report().unwrap()).stretches.remove(0);
        let kernels: Vec<_> = stretch.bars.iter().filter(|bar| bar[2] == Kind::Kernel as i64).collect();
        let words: Vec<_> = kernels.iter().map(|bar| [5, 6].map(|at| &*stretch.texts[bar[at] as usize])).collect();
        assert_eq!(
            words,
            [["a", "8 blocks of 256 threads"], ["b", "8 blocks of 256 threads"], ["a", "1 block of 256 threads"]]
        );
        assert_eq!(kernels[0][6], kernels[1][6]);
    }
}
