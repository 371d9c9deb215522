//! SQL over the enriched timeline.

use polars::prelude::{AnyValue, Column, DataFrame, IntoLazy, NamedFrom, PolarsResult, Series};
use polars::sql::SQLContext;
use unstall_ingest::Kind;

use crate::api::Class;
use crate::ids::{CallId, Id, OpId};
use crate::intervals::Span;
use crate::report::WindowKind;
use crate::timeline::{Bookkeeping, Call, Timeline};
use crate::window::Window;
use crate::{Error, occupancy};

pub enum Cell {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

pub struct Answer(DataFrame);

impl Answer {
    pub fn columns(&self) -> Vec<String> {
        self.0.columns().iter().map(|column| column.name().to_string()).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = Vec<Cell>> {
        let cell = |value: AnyValue| match value {
            AnyValue::Null => Cell::Null,
            AnyValue::Boolean(value) => Cell::Bool(value),
            _ if value.is_integer() && value.extract::<i64>().is_some() => {
                Cell::Integer(value.extract().unwrap_or_default())
            }
            _ if value.is_float() || value.dtype().is_decimal() => value.extract().map_or(Cell::Null, Cell::Float),
            _ => Cell::Text(value.str_value().into_owned()),
        };
        (0..self.0.height())
            .map(move |row| self.0.columns().iter().map(|column| column.get(row).map_or(Cell::Null, cell)).collect())
    }
}

/// Builds a frame from the rows of a timeline, one closure for each column.
macro_rules! frame {
    ($rows:expr, |$row:pat_param| { $($name:literal => $value:expr,)+ }) => {
        DataFrame::new($rows.len(), vec![$(Column::from(Series::new($name.into(), $rows.iter().map(#[allow(unused_variables)] |&$row| $value).collect::<Vec<_>>()))),+])
    };
}

fn site_labels(timeline: &Timeline) -> crate::ids::ById<crate::ids::SiteId, Option<String>> {
    timeline.places.map(|place| Some(place.label()).filter(|label| !label.is_empty()))
}

/// A call's number among all calls, the bookkeeping ones too, by start.
fn call_number(timeline: &Timeline, call: CallId) -> i64 {
    let start = timeline.calls[call].span.start;
    (call.index() + timeline.bookkeeping.partition_point(|other| other.start < start)) as i64
}

fn as_recorded(timeline: &Timeline, id: CallId) -> Call {
    let mut call = timeline.calls[id];
    call.span.start -= timeline.rare.lock_waits.get(&id).copied().unwrap_or(0);
    call
}

fn calls(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let listed = window.calls.iter().filter(|&call| timeline.calls[call].class != Class::Unrecorded);
    let mut rows: Vec<(i64, Call)> =
        listed.map(|call| (call_number(timeline, call), as_recorded(timeline, call))).collect();
    let is_inside = |(_, call): &(usize, &Bookkeeping)| (window.span.start..window.span.end).contains(&call.start);
    rows.extend(timeline.bookkeeping.iter().enumerate().filter(is_inside).map(|(index, call)| {
        ((index + timeline.calls.partition_point(|other| other.span.start <= call.start)) as i64, call.as_call())
    }));
    rows.sort_by_key(|&(number, _)| number);
    let sites = site_labels(timeline);
    let blocked = |call: Call| call.wait.map(|wait| &timeline.waits[wait]).filter(|wait| wait.blocked > 0);
    let awaited = |call: Call| blocked(call)?.awaited;
    frame!(rows, |(number, call)| {
        "id" => number,
        "name" => timeline.call_names[call.name].as_str(),
        "class" => call.class.label(),
        "start_ns" => call.span.start,
        "end_ns" => call.span.end,
        "duration_ns" => call.span.length(),
        "blocked_ns" => blocked(call).map_or(0, |wait| wait.blocked),
        "waited_for" => awaited(call).map(|op| timeline.shape(op).name.as_str()),
        "waited_for_id" => awaited(call).map(|op| op.index() as i64),
        "site" => sites[call.site].as_deref(),
        "status" => i64::from(call.status),
        "pid" => i64::from(timeline.processes[timeline.threads[call.thread].process].pid),
        "tid" => i64::from(timeline.threads[call.thread].tid),
    })
}

fn work(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let (rows, sites): (Vec<OpId>, _) = (timeline.ops_in(window.span).collect(), site_labels(timeline));
    let launch = |op: OpId| timeline.ops[op].call.filter(|&call| timeline.calls[call].class != Class::Unrecorded);
    let kind = |op: OpId| match timeline.shape(op).kind {
        Kind::Kernel => "kernel",
        Kind::Copy => "copy",
        Kind::Memset => "memset",
        _ => "graph",
    };
    frame!(rows, |op| {
        "id" => op.index() as i64,
        "name" => timeline.shape(op).name.as_str(),
        "full_name" => timeline.shape(op).full_name.as_str(),
        "kind" => kind(op),
        "start_ns" => timeline.ops[op].span.start,
        "end_ns" => timeline.ops[op].span.end,
        "duration_ns" => timeline.duration(op),
        "queued_ns" => launch(op).map(|call| timeline.ops[op].span.start - timeline.calls[call].span.start),
        "cause" => timeline.ops[op].cause.label(),
        "call_id" => launch(op).map(|call| call_number(timeline, call)),
        "site" => launch(op).and_then(|call| sites[timeline.calls[call].site].as_deref()),
        "blocks" => timeline.shape(op).blocks as i64,
        "threads" => i64::from(timeline.shape(op).threads),
        "sm_fill" => occupancy::fill(timeline.shape(op), timeline.device(op)),
        "bytes" => timeline.shape(op).bytes as i64,
        "stream" => timeline.stream(op).number.map(i64::from),
        "gpu" => i64::from(timeline.device(op).id),
        "pid" => i64::from(timeline.processes[timeline.stream(op).process].pid),
    })
}

fn ranges(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let rows: Vec<_> = timeline.ranges().filter(|range| range.span.meets(window.span)).collect();
    frame!(rows, |range| {
        "name" => timeline.range_names[range.name].text.as_str(),
        "domain" => timeline.range_names[range.name].domain.as_str(),
        "start_ns" => range.span.start,
        "end_ns" => range.span.end,
        "duration_ns" => range.span.length(),
        "tid" => i64::from(timeline.threads[range.thread].tid),
    })
}

/// Runs a query on the tables `calls`, `work` and `ranges`. With the whole window, they hold the whole capture.
pub(crate) fn run(timeline: &Timeline, window: &Window, sql: &str) -> Result<Answer, Error> {
    type Build = fn(&Timeline, &Window) -> PolarsResult<DataFrame>;
    let window = if window.kind == WindowKind::Whole { Window::between(timeline, Span::ALL) } else { window.clone() };
    let mut context = SQLContext::new();
    let nothing = Window::between(timeline, Span::new(Span::ALL.start, Span::ALL.start));
    for (name, build) in [("calls", calls as Build), ("work", work), ("ranges", ranges)] {
        // A table that the query cannot mean stays empty.
        context.register(
            name,
            build(timeline, if sql.to_lowercase().contains(name) { &window } else { &nothing })?.lazy(),
        );
    }
    Ok(Answer(context.execute(sql)?.collect()?))
}
