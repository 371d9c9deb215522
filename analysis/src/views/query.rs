//! SQL over the enriched timeline.

use polars::prelude::{AnyValue, Column, DataFrame, IntoLazy, NamedFrom, PolarsError, PolarsResult, Series};
use polars::sql::SQLContext;
use serde_json::Value;
use unstall_ingest::{Class, Kind};

use crate::account::Claims;
use crate::base::{ById, CallId, Error, Id, OpId, SiteId, Span};
use crate::libraries::bare_name;
use crate::ranking::Scope;
use crate::report::Finding;
use crate::steps::Window;
use crate::timeline::{Bookkeeping, Call, Timeline, fill};

pub enum Cell {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// A list or a struct is its JSON.
    Text(String),
}

impl Cell {
    fn of(value: AnyValue) -> Self {
        match value {
            AnyValue::Null => Self::Null,
            AnyValue::Boolean(value) => Self::Bool(value),
            AnyValue::List(_) | AnyValue::Array(..) | AnyValue::Struct(..) => Self::Text(json(value).to_string()),
            AnyValue::Binary(bytes) => Self::Text(String::from_utf8_lossy(bytes).into_owned()),
            _ if value.is_integer() && value.extract::<i64>().is_some() => {
                Self::Integer(value.extract().unwrap_or_default())
            }
            _ if value.is_float() || value.dtype().is_decimal() => value.extract().map_or(Self::Null, Self::Float),
            _ => Self::Text(value.str_value().into_owned()),
        }
    }
}

fn json(value: AnyValue) -> Value {
    match value {
        AnyValue::List(items) | AnyValue::Array(items, _) => items.rechunk().iter().map(json).collect(),
        AnyValue::Struct(.., fields) => {
            fields.iter().map(|field| field.name().to_string()).zip(value._iter_struct_av().map(json)).collect()
        }
        _ => match Cell::of(value) {
            Cell::Null => Value::Null,
            Cell::Bool(value) => value.into(),
            Cell::Integer(value) => value.into(),
            Cell::Float(value) => value.into(),
            Cell::Text(value) => value.into(),
        },
    }
}

pub struct Answer(DataFrame);

impl Answer {
    pub fn into_frame(self) -> DataFrame {
        self.0
    }

    pub fn columns(&self) -> Vec<String> {
        self.0.columns().iter().map(|column| column.name().to_string()).collect()
    }

    pub fn rows(&self) -> impl Iterator<Item = Vec<Cell>> {
        self.each(Cell::of)
    }

    /// The rows, with lists and structs nested.
    pub fn json_rows(&self) -> impl Iterator<Item = Vec<Value>> {
        self.each(json)
    }

    fn each<T>(&self, convert: fn(AnyValue) -> T) -> impl Iterator<Item = Vec<T>> {
        (0..self.0.height()).map(move |row| {
            self.0.columns().iter().map(|column| convert(column.get(row).unwrap_or(AnyValue::Null))).collect()
        })
    }
}

/// Builds a frame from the rows of a timeline, one closure for each column.
macro_rules! frame {
    ($rows:expr, |$row:pat_param| { $($name:literal => $value:expr,)+ }) => {
        DataFrame::new($rows.len(), vec![$(Column::from(Series::new($name.into(), $rows.iter().map(#[allow(unused_variables)] |&$row| $value).collect::<Vec<_>>()))),+])
    };
}

fn site_labels(timeline: &Timeline) -> ById<SiteId, Option<String>> {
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
    let classes = timeline.call_names.map(|name| Class::of(name));
    rows.extend(timeline.bookkeeping.iter().enumerate().filter(is_inside).map(|(index, call)| {
        (
            (index + timeline.calls.partition_point(|other| other.span.start <= call.start)) as i64,
            call.as_call(classes[call.name]),
        )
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
        "waited_for" => awaited(call).map(|op| bare_name(timeline.shape(op))),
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
        "name" => bare_name(timeline.shape(op)),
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
        "sm_fill" => fill(timeline.shape(op), timeline.device(op)),
        "bytes" => timeline.shape(op).bytes as i64,
        "stream" => timeline.stream(op).number.map(i64::from),
        "gpu" => i64::from(timeline.device(op).id),
        "pid" => i64::from(timeline.processes[timeline.stream(op).process].pid),
        "label" => timeline.shape(op).name.as_str(),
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

fn steps(scope: &Scope, window: &Window) -> PolarsResult<DataFrame> {
    let all = scope
        .steps
        .iter()
        .flat_map(|found| (0..found.len()).map(|step| (step, found.span(step), step < found.warm_up)));
    let rows: Vec<_> = all.filter(|(_, span, _)| span.overlap(window.span) > 0).collect();
    frame!(rows, |(number, span, is_warm_up)| {
        "number" => number as i64,
        "start_ns" => span.start,
        "end_ns" => span.end,
        "duration_ns" => span.length(),
        "is_warm_up" => is_warm_up,
    })
}

fn gaps(scope: &Scope, window: &Window) -> PolarsResult<DataFrame> {
    let (timeline, mut rows) = (&*scope.timeline, Vec::new());
    let (mut latest, sites) = (timeline.devices.each_with(None::<OpId>), site_labels(timeline));
    for op in timeline.ops_in(window.span) {
        let last = &mut latest[timeline.stream(op).device];
        rows.extend(
            last.map(|last| (last, op, Span::new(timeline.end_of(last), timeline.ops[op].span.start)))
                .filter(|gap| gap.2.length() > 0),
        );
        *last = last.filter(|&last| timeline.end_of(last) > timeline.end_of(op)).or(Some(op));
    }
    frame!(rows, |(last, next, span)| {
        "start_ns" => span.start,
        "end_ns" => span.end,
        "duration_ns" => span.length(),
        "last_id" => last.index() as i64,
        "next_id" => next.index() as i64,
        "next_name" => timeline.shape(next).name.as_str(),
        "cause" => timeline.ops[next].cause.label(),
        "site" => timeline.ops[next].call.and_then(|call| sites[timeline.calls[call].site].as_deref()),
        "step" => scope.steps.as_ref().and_then(|found| found.at(span.start)).map(|step| step as i64),
        "gpu" => i64::from(timeline.device(next).id),
    })
}

/// Always of the window that is judged.
fn account(scope: &Scope, claims: Option<&Claims>) -> PolarsResult<DataFrame> {
    let (Scope { account, timeline, .. }, sites) = (scope, site_labels(&scope.timeline));
    let gpus = account.gpus.iter().filter(|_| claims.is_some());
    let rows: Vec<_> =
        gpus.flat_map(|(gpu, rows)| account.rows[rows.clone()].iter().map(move |row| (*gpu, row))).collect();
    let stacks = timeline.places.map(|place| [place.path().to_owned(), place.source().unwrap_or_default()].join(" > "));
    frame!(rows, |(gpu, row)| {
        "start_ns" => row.span.start,
        "end_ns" => row.span.end,
        "duration_ns" => row.span.length(),
        "cause" => serde_json::json!(row.cause).as_str().map(str::to_owned),
        "name" => account.name(row),
        "site" => sites[account.site(row)].as_deref(),
        "stack" => stacks[account.site(row)].trim_matches([' ', '>']),
        "step" => scope.steps.as_ref().and_then(|found| found.at(row.span.start)).map(|step| step as i64),
        "rule" => claims.and_then(|claims| claims.rule(row)),
        "gpu" => gpu.map(|gpu| i64::from(timeline.devices[gpu].id)),
    })
}

fn findings(findings: &[Finding]) -> PolarsResult<DataFrame> {
    let rows: Vec<&Finding> = findings.iter().collect();
    frame!(rows, |finding| {
        "rule" => finding.rule.as_str(),
        "severity" => finding.severity.name(),
        "title" => finding.title.as_str(),
        "site" => Some(finding.site.label.as_str()).filter(|label| !label.is_empty()),
        "count" => finding.count as i64,
        "saving_ns" => finding.saving_ns,
        "blocked_ns" => finding.blocked_ns,
        "fix" => finding.fix.as_str(),
    })
}

/// False only if the query cannot mean this table.
pub(crate) fn may_read(sql: &str, table: &str) -> bool {
    sql.to_lowercase().contains(table)
}

pub(crate) fn run(
    scope: &Scope,
    is_whole: bool,
    found: &[Finding],
    claims: Option<&Claims>,
    sql: &str,
) -> Result<Answer, Error> {
    let (timeline, mut context) = (&*scope.timeline, SQLContext::new());
    let whole = is_whole.then(|| Window::between(timeline, Span::ALL));
    let (window, nothing) = (
        whole.as_ref().unwrap_or(&scope.window),
        Window::between(timeline, Span::new(Span::ALL.start, Span::ALL.start)),
    );
    // A table that the query cannot mean stays empty.
    let of = |name: &str| if may_read(sql, name) { window } else { &nothing };
    for (name, table) in [
        ("calls", calls(timeline, of("calls"))),
        ("work", work(timeline, of("work"))),
        ("ranges", ranges(timeline, of("ranges"))),
        ("steps", steps(scope, of("steps"))),
        ("gaps", gaps(scope, of("gaps"))),
        ("account", account(scope, claims)),
        ("findings", findings(found)),
    ] {
        context.register(name, table?.lazy());
    }
    let answer = || {
        let frame = context.execute(sql)?.collect()?;
        // A date out of range shows only when it is worded, and that must not be half-way through the output.
        for column in frame.columns().iter().filter(|column| column.dtype().is_temporal() || column.dtype().is_nested())
        {
            (0..frame.height()).try_for_each(|row| column.get(row).map(|value| drop(Cell::of(value))))?;
        }
        Ok(Answer(frame))
    };
    // polars panics on some queries that it should refuse.
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(answer)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(PolarsError::ComputeError(format!("polars cannot answer this query: {}", cause.unwrap_or_default()).into())
            .into())
    })
}
