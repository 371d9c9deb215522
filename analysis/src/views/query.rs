//! SQL over the enriched timeline.

use polars::prelude::{AnyValue, Column, DataFrame, IntoLazy, NamedFrom, PolarsResult, Series};
use polars::sql::SQLContext;
use unstall_ingest::{Kind, Trace};

use crate::api::Class;
use crate::timeline::{Cause, Timeline};
use crate::window::Window;
use crate::{Error, Selection, occupancy};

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
    ($rows:expr, |$row:ident| { $($name:literal => $value:expr,)+ }) => {
        DataFrame::new($rows.len(), vec![$(Column::from(Series::new($name.into(), $rows.iter().map(|&$row| $value).collect::<Vec<_>>()))),+])
    };
}

fn site_labels(timeline: &Timeline) -> Vec<Option<String>> {
    timeline.places.iter().map(|place| Some(place.label()).filter(|label| !label.is_empty())).collect()
}

fn calls(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let rows: Vec<u32> = window.calls.clone().filter(|&call| timeline.class(call) != Class::Unrecorded).collect();
    let (trace, sites) = (&timeline.trace, site_labels(timeline));
    let awaited = |call: u32| {
        timeline.wait_of(call).filter(|&row| timeline.waits.blocked[row] > 0).map(|row| timeline.blockings[row].awaited)
    };
    frame!(rows, |call| {
        "id" => i64::from(call),
        "name" => timeline.call_name(call),
        "class" => timeline.class(call).label(),
        "start_ns" => timeline.call_span(call).0,
        "end_ns" => timeline.call_span(call).1,
        "duration_ns" => timeline.call_span(call).1 - timeline.call_span(call).0,
        "blocked_ns" => timeline.wait_of(call).map_or(0, |row| timeline.waits.blocked[row]),
        "waited_for" => awaited(call).map(|op| timeline.shape(op).name.as_str()),
        "waited_for_id" => awaited(call).map(i64::from),
        "site" => sites[timeline.calls.site[call as usize] as usize].as_deref(),
        "status" => i64::from(timeline.calls.status[call as usize]),
        "pid" => i64::from(trace.processes[timeline.process(call) as usize].pid),
        "tid" => i64::from(trace.threads[timeline.calls.thread[call as usize] as usize].tid),
    })
}

fn work(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let (rows, sites): (Vec<u32>, _) = (window.ops(timeline).collect(), site_labels(timeline));
    let launch = |op: u32| timeline.call_of(op).filter(|&call| timeline.class(call) != Class::Unrecorded);
    let kind = |op: u32| match timeline.shape(op).kind {
        Kind::Kernel => "kernel",
        Kind::Copy => "copy",
        Kind::Memset => "memset",
        _ => "graph",
    };
    frame!(rows, |op| {
        "id" => i64::from(op),
        "name" => timeline.shape(op).name.as_str(),
        "full_name" => timeline.shape(op).full_name.as_str(),
        "kind" => kind(op),
        "start_ns" => timeline.op_span(op).0,
        "end_ns" => timeline.op_span(op).1,
        "duration_ns" => timeline.duration(op),
        "queued_ns" => launch(op).map(|call| timeline.op_span(op).0 - timeline.call_span(call).0),
        "cause" => Cause::LABELS[timeline.links.cause[op as usize] as usize],
        "call_id" => launch(op).map(i64::from),
        "site" => launch(op).and_then(|call| sites[timeline.calls.site[call as usize] as usize].as_deref()),
        "blocks" => timeline.shape(op).blocks as i64,
        "threads" => i64::from(timeline.shape(op).threads),
        "sm_fill" => occupancy::fill(timeline.shape(op), timeline.device(op)),
        "bytes" => timeline.shape(op).bytes as i64,
        "stream" => i64::from(timeline.stream(op).id),
        "gpu" => i64::from(timeline.device(op).id),
        "pid" => i64::from(timeline.trace.processes[timeline.stream(op).process as usize].pid),
    })
}

fn ranges(timeline: &Timeline, window: &Window) -> PolarsResult<DataFrame> {
    let (trace, ranges) = (&timeline.trace, &timeline.trace.ranges);
    let rows: Vec<usize> =
        (0..ranges.len()).filter(|&row| ranges.start[row] < window.to && ranges.end[row] > window.from).collect();
    frame!(rows, |row| {
        "name" => trace.range_names[ranges.name[row] as usize].text.as_str(),
        "domain" => trace.range_names[ranges.name[row] as usize].domain.as_str(),
        "start_ns" => ranges.start[row],
        "end_ns" => ranges.end[row],
        "duration_ns" => ranges.end[row] - ranges.start[row],
        "tid" => i64::from(trace.threads[ranges.thread[row] as usize].tid),
    })
}

/// Runs a query on the tables `calls`, `work` and `ranges`. Without a window they hold the whole capture.
pub fn run(trace: Trace, selection: &Selection, sql: &str) -> Result<Answer, Error> {
    type Build = fn(&Timeline, &Window) -> PolarsResult<DataFrame>;
    let timeline = Timeline::new(trace, true);
    let window = match selection {
        Selection::Work => Window::between(&timeline, (i64::MIN / 2, i64::MAX / 2)),
        _ => Window::select(&timeline, selection)?,
    };
    let mut context = SQLContext::new();
    let nothing = Window::between(&timeline, (i64::MIN / 2, i64::MIN / 2));
    for (name, build) in [("calls", calls as Build), ("work", work), ("ranges", ranges)] {
        // A table that the query cannot mean stays empty.
        context.register(
            name,
            build(&timeline, if sql.to_lowercase().contains(name) { &window } else { &nothing })?.lazy(),
        );
    }
    Ok(Answer(context.execute(sql)?.collect()?))
}
