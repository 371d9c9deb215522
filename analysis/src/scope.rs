//! What a rule is given: the timeline, the window, and words for what it finds there.

use polars::prelude::{DataFrame, Expr, IntoLazy, LazyFrame, PolarsResult, col, lit};
use unstall_ingest::{Kind, NONE, StreamKind};

use crate::api::Class;
use crate::replay::Graph;
use crate::summary::Breakdown;
use crate::timeline::{Framework, Timeline};
use crate::units::{counted, list, shorten};
use crate::window::Window;
use crate::{Error, Selection};

pub(crate) struct Scope<'a> {
    pub timeline: &'a Timeline,
    pub window: Window,
    pub graph: Graph<'a>,
    pub breakdown: Breakdown,
}

/// A flag column that is set.
pub(crate) fn is(flag: &str) -> Expr {
    col(flag).neq(lit(0u32))
}

/// An index column that is not [`NONE`].
pub(crate) fn has(index: &str) -> Expr {
    col(index).neq(lit(NONE))
}

pub(crate) fn class_in(classes: &[Class]) -> Expr {
    classes.iter().map(|&class| col("class").eq(lit(class as u32))).reduce(Expr::or).unwrap_or(lit(false))
}

pub(crate) fn indexes(frame: &DataFrame, column: &str) -> PolarsResult<Vec<u32>> {
    Ok(frame.column(column)?.u32()?.into_no_null_iter().collect())
}

/// Runs a query for one column of indexes.
pub(crate) fn select(query: LazyFrame, column: &str) -> PolarsResult<Vec<u32>> {
    indexes(&query.select([col(column)]).collect()?, column)
}

/// Splits sorted items by a key. The groups come in the order of their first items.
pub(crate) fn grouped<K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = u32>,
    key: impl Fn(u32) -> K,
) -> Vec<Vec<u32>> {
    let (mut places, mut groups) = (rustc_hash::FxHashMap::default(), Vec::<Vec<u32>>::new());
    for item in items {
        let place = *places.entry(key(item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

impl<'a> Scope<'a> {
    pub(crate) fn new(timeline: &'a Timeline, selection: &Selection) -> Result<Self, Error> {
        let window = Window::select(timeline, selection)?;
        let (graph, breakdown) = rayon::join(|| Graph::new(timeline), || Breakdown::new(timeline, &window));
        Ok(Self { timeline, window, graph, breakdown })
    }

    /// The window's calls, with the row as `call`.
    pub(crate) fn calls(&self) -> LazyFrame {
        let calls = &self.window.calls;
        self.timeline
            .calls
            .frame()
            .slice(calls.start.into(), calls.len())
            .lazy()
            .with_row_index("call", Some(calls.start))
    }

    /// The window's waits, with the row as `row`.
    pub(crate) fn waits(&self) -> LazyFrame {
        let (waits, calls) = (&self.timeline.waits, &self.window.calls);
        let [first, end] = [calls.start, calls.end].map(|bound| waits.call.partition_point(|&call| call < bound));
        waits.frame().slice(first as i64, end - first).lazy().with_row_index("row", Some(first as u32))
    }

    /// The work that passes a filter and runs in the window, with the row as `op`.
    pub(crate) fn work(&self, filter: Expr) -> LazyFrame {
        self.timeline.work_frame().filter(filter).filter(self.runs_in_window())
    }

    pub(crate) fn runs_in_window(&self) -> Expr {
        col("end").gt(lit(self.window.from)).and(col("start").lt(lit(self.window.to)))
    }

    /// Advice in the terms of the program's framework.
    pub(crate) fn advice(&self, cuda: &str, others: &[(Framework, &str)]) -> String {
        others
            .iter()
            .find(|(framework, _)| *framework == self.timeline.framework)
            .map_or(cuda, |(_, text)| text)
            .to_owned()
    }
}

/// Words for the rows of a timeline.
impl Timeline {
    pub(crate) fn op_name(&self, op: u32) -> String {
        shorten(&self.shape(op).name, 60)
    }

    /// The distinct names of some work, most frequent first.
    pub(crate) fn op_names(&self, ops: impl IntoIterator<Item = u32>) -> String {
        let mut groups = grouped(ops.into_iter().take(10_000), |op| &self.shape(op).name);
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        list(&groups.iter().map(|group| self.op_name(group[0])).collect::<Vec<_>>())
    }

    /// The distinct names of some calls, most frequent first.
    pub(crate) fn call_names(&self, calls: impl IntoIterator<Item = u32>) -> String {
        let mut groups = grouped(calls, |call| self.calls.name[call as usize]);
        groups.sort_by_key(|group| std::cmp::Reverse(group.len()));
        list(&groups.iter().map(|group| shorten(self.call_name(group[0]), 60)).collect::<Vec<_>>())
    }

    /// `stream 13`, or `the default stream`, with the GPU and the process where there are several.
    pub(crate) fn stream_name(&self, stream: u32) -> String {
        let stream = &self.trace.streams[stream as usize];
        let mut name = if stream.kind == StreamKind::Default {
            "the default stream".to_owned()
        } else {
            format!("stream {}", stream.id)
        };
        if self.trace.devices.len() > 1 {
            name += &format!(" of GPU {}", self.trace.devices[stream.device as usize].id);
        }
        name + &self.process_suffix(stream.process)
    }

    pub(crate) fn stream_of(&self, op: u32) -> String {
        self.stream_name(self.trace.work.stream[op as usize])
    }

    /// `streams 13 and 14`, or a count of many.
    pub(crate) fn stream_names(&self, streams: impl IntoIterator<Item = u32>) -> String {
        let groups = grouped(streams, |stream| stream);
        let mut ids: Vec<u32> = groups.iter().map(|group| self.trace.streams[group[0] as usize].id).collect();
        ids.sort_unstable();
        match groups.len() {
            1 => self.stream_name(groups[0][0]),
            2..=4 => format!("streams {}", list(&ids.iter().map(u32::to_string).collect::<Vec<_>>())),
            count => counted(count, "stream"),
        }
    }

    pub(crate) fn thread_name(&self, thread: u32) -> String {
        let thread = &self.trace.threads[thread as usize];
        let name = if thread.name.is_empty() { String::new() } else { format!(" ({})", shorten(&thread.name, 20)) };
        format!("thread {}{name}", thread.tid)
    }

    pub(crate) fn thread_of(&self, call: u32) -> String {
        self.thread_name(self.calls.thread[call as usize])
    }

    fn process_suffix(&self, process: u32) -> String {
        let is_shared = self.trace.streams.iter().any(|stream| stream.process != process);
        if is_shared { format!(" in process {}", self.trace.processes[process as usize].pid) } else { String::new() }
    }

    /// The calls of a call's thread that come before it, latest first.
    pub(crate) fn calls_before(&self, call: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(call), |&call| self.previous.get(call as usize).copied())
            .skip(1)
            .take_while(|&call| call != NONE)
    }

    pub(crate) fn calls_after(&self, call: u32) -> impl Iterator<Item = u32> {
        (call + 1..self.calls.len() as u32)
            .filter(move |&other| self.calls.thread[other as usize] == self.calls.thread[call as usize])
    }

    /// The kernel or graph that a call launched.
    pub(crate) fn launched(&self, call: u32) -> Option<u32> {
        self.op_of(call).filter(|&op| matches!(self.shape(op).kind, Kind::Kernel | Kind::Graph))
    }
}
