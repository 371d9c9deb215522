//! A stretch's bars, packed for a page.

use rustc_hash::FxHashMap;
use serde::Serialize;
use unstall_ingest::Class;

use super::Times;
use super::lanes::{DEPTH, Lanes};
use super::rows::Rows;
use crate::account::Claim;
use crate::base::{CallId, CallNameId, OpId, RangeNameId, ShapeId, SiteId, Span, bytes, clip, counted, shorten};
use crate::replay::{self, Edit};
use crate::report::{Bar, BarKind};
use crate::summary::tracks::{Part, Track};
use crate::timeline::{LATE, Timeline, Trigger};

const NAME_CHARS: usize = 120;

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
}

impl Text {
    fn words(self, timeline: &Timeline) -> String {
        match self {
            Self::Call(name) => clip(&timeline.call_names[name], NAME_CHARS),
            Self::Site(site) => timeline.places[site].label(),
            Self::Shape(shape) => shorten(&timeline.shapes[shape].name, NAME_CHARS),
            Self::Range(name) => clip(&timeline.range_names[name].text, NAME_CHARS),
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
    timeline: &'a Timeline,
    lanes: &'a mut Lanes,
    stretch: Stretch,
    texts: FxHashMap<Text, i64>,
}

impl<'a> Packer<'a> {
    pub(super) fn new(timeline: &'a Timeline, lanes: &'a mut Lanes, span: Span) -> Self {
        let stretch = Stretch { times: span.into(), texts: vec![String::new()], bars: Vec::new(), marked: Vec::new() };
        Self { timeline, lanes, stretch, texts: FxHashMap::default() }
    }

    fn text(&mut self, text: Text) -> i64 {
        *self.texts.entry(text).or_insert_with(|| {
            self.stretch.texts.push(text.words(self.timeline));
            self.stretch.texts.len() as i64 - 1
        })
    }

    pub(super) fn recorded(mut self, rows: &Rows, blamed: Option<&Claim>) -> Stretch {
        self.calls_and_work(rows, blamed, None, &[]);
        for &row in &rows.ranges {
            let (range, depth) = (self.timeline.range(row), self.lanes.depths[row]);
            if depth < DEPTH {
                let name = self.text(Text::Range(range.name));
                self.stretch.add((self.lanes.threads[range.thread] - 1, depth), Kind::Range, range.span, [name, 0]);
            }
        }
        self.stretch
    }

    /// Without ranges, which the replay does not move. It ends where the last of its bars does.
    pub(super) fn replayed(
        mut self,
        rows: &Rows,
        blamed: Option<&Claim>,
        times: &replay::Times,
        edits: &[&Edit],
    ) -> Stretch {
        self.calls_and_work(rows, blamed, Some(times), edits);
        let Stretch { times, bars, .. } = &mut self.stretch;
        let last = bars.iter().map(|&[_, _, _, offset, length, ..]| offset + length).max().unwrap_or(0);
        times.to_ns = times.to_ns.min(times.from_ns + last.max(1));
        self.stretch
    }

    fn calls_and_work(&mut self, rows: &Rows, blamed: Option<&Claim>, times: Option<&replay::Times>, edits: &[&Edit]) {
        let (timeline, mut calls, mut ops) = (self.timeline, FxHashMap::default(), FxHashMap::default());
        for &id in rows.calls.iter().filter(|&&id| timeline.calls[id].class != Class::Unrecorded) {
            let call = &timeline.calls[id];
            let span = times.map_or(call.span, |times| times.call(id));
            let kind = if times.is_some() && span.length() <= LATE { Kind::Call } else { Kind::of_call(timeline, id) };
            let texts = [self.text(Text::Call(call.name)), self.text(Text::Site(call.site))];
            let at = self.stretch.add((self.lanes.threads[call.thread], 0), kind, span, texts);
            self.stretch.marked.extend(blamed.filter(|found| found.calls.binary_search(&id).is_ok()).map(|_| at));
            calls.insert(id, (at, kind));
        }
        for &id in &rows.ops {
            let op = &timeline.ops[id];
            let Some(span) = times.map_or(Some(op.span), |times| times.op(id)) else { continue };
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
        waits.chain(starts).filter(|_| times.is_none()).for_each(|(at, other)| self.stretch.bars[at][7] = other as i64);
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
