//! Rows of plain structs as polars frames, and the answers to queries as typed values.
//!
//! The rows and each column are built when a query first needs them, and then kept. So there can be many frames with
//! many columns, and a large trace pays only for those in use.

use std::any::Any;
use std::sync::{Arc, LazyLock, OnceLock};

use polars::prelude::{
    AnonymousScan, AnonymousScanArgs, AnyValue, BooleanChunked, Column, DataFrame, DataType, Expr, Float64Chunked,
    Int64Chunked, IntoColumn, LazyFrame, NewChunkedArray, PlSmallStr, PolarsResult, ScanArgsAnonymous, Schema,
    UInt32Chunked, col, lit, polars_err,
};

use crate::base::Id;

/// What a column can hold.
pub(crate) trait Cell: Sized {
    const TYPE: DataType;

    fn column(name: PlSmallStr, values: impl Iterator<Item = Self>) -> Column;
}

macro_rules! cells {
    ($($type:ty => $polars:ident in $chunked:ident,)+) => {$(
        impl Cell for $type {
            const TYPE: DataType = DataType::$polars;

            fn column(name: PlSmallStr, values: impl Iterator<Item = Self>) -> Column {
                $chunked::from_iter_values(name, values).into_column()
            }
        }
    )+};
}

cells! {
    bool => Boolean in BooleanChunked,
    i64 => Int64 in Int64Chunked,
    f64 => Float64 in Float64Chunked,
}

/// A value that a column holds as a number: an id, or a variant of an enum.
pub(crate) trait Coded: Copy {
    fn code(self) -> u32;
}

impl<I: Id> Coded for I {
    fn code(self) -> u32 {
        self.index() as u32
    }
}

impl Coded for u32 {
    fn code(self) -> u32 {
        self
    }
}

impl<C: Coded> Cell for C {
    const TYPE: DataType = DataType::UInt32;

    fn column(name: PlSmallStr, values: impl Iterator<Item = Self>) -> Column {
        UInt32Chunked::from_vec(name, values.map(C::code).collect()).into_column()
    }
}

impl<C: Coded> Cell for Option<C> {
    const TYPE: DataType = DataType::UInt32;

    fn column(name: PlSmallStr, values: impl Iterator<Item = Self>) -> Column {
        UInt32Chunked::from_iter_options(name, values.map(|value| value.map(C::code))).into_column()
    }
}

/// An enum that always has the same column.
pub(crate) trait Label: Coded {
    const COLUMN: &str;
}

/// The rows that have this class, kind, direction or cause.
pub(crate) fn is<L: Label>(label: L) -> Expr {
    col(L::COLUMN).eq_missing(lit(label.code()))
}

pub(crate) fn is_any<L: Label>(labels: impl IntoIterator<Item = L>) -> Expr {
    labels.into_iter().map(is).reduce(Expr::or).unwrap_or(lit(false))
}

struct Lazy {
    name: &'static str,
    build: Box<dyn Fn() -> Column + Send + Sync>,
    built: OnceLock<Column>,
}

type Rows<R> = Arc<LazyLock<Vec<R>, Box<dyn FnOnce() -> Vec<R> + Send>>>;

struct Scan<R> {
    rows: Rows<R>,
    columns: Vec<Lazy>,
}

impl<R: Send + Sync + 'static> AnonymousScan for Scan<R> {
    fn as_any(&self) -> &dyn Any {
        self
    }

    fn allows_projection_pushdown(&self) -> bool {
        true
    }

    fn scan(&self, args: AnonymousScanArgs) -> PolarsResult<DataFrame> {
        let schema = args.output_schema.as_ref().unwrap_or(&args.schema);
        let wanted = schema.iter_names().flat_map(|name| self.columns.iter().find(|column| name == column.name));
        let columns = wanted.map(|column| column.built.get_or_init(&column.build).clone()).collect();
        Ok(DataFrame::new(self.rows.len(), columns)?.head(args.n_rows.or(Some(self.rows.len()))))
    }
}

/// Declares a frame with one row for each of `rows`, whose values come from `source`.
pub(crate) struct Frame<S, R> {
    source: Arc<S>,
    rows: Rows<R>,
    schema: Schema,
    columns: Vec<Lazy>,
}

impl<S: Send + Sync + 'static, R: Copy + Send + Sync + 'static> Frame<S, R> {
    pub(crate) fn new(source: &Arc<S>, rows: impl FnOnce(&S) -> Vec<R> + Send + 'static) -> Self {
        let own = source.clone();
        let rows: Rows<R> = Arc::new(LazyLock::new(Box::new(move || rows(&own))));
        Self { source: source.clone(), rows, schema: Schema::default(), columns: Vec::new() }
    }

    /// A column whose value follows from the row alone.
    pub(crate) fn with<C: Cell>(self, name: &'static str, value: impl Fn(&S, R) -> C + Send + Sync + 'static) -> Self {
        self.add::<C>(name, move |source, rows| C::column(name.into(), rows.iter().map(|&row| value(source, row))))
    }

    /// A column that takes a pass over all the rows.
    pub(crate) fn with_pass<C: Cell + 'static>(self, name: &'static str, values: fn(&S, &[R]) -> Vec<C>) -> Self {
        self.add::<C>(name, move |source, rows| C::column(name.into(), values(source, rows).into_iter()))
    }

    fn add<C: Cell>(mut self, name: &'static str, build: impl Fn(&S, &[R]) -> Column + Send + Sync + 'static) -> Self {
        let (source, rows) = (self.source.clone(), self.rows.clone());
        self.schema.insert(name.into(), C::TYPE);
        self.columns.push(Lazy { name, build: Box::new(move || build(&source, &rows)), built: OnceLock::new() });
        self
    }

    pub(crate) fn finish(self) -> PolarsResult<LazyFrame> {
        let args = ScanArgsAnonymous { schema: Some(Arc::new(self.schema)), ..ScanArgsAnonymous::default() };
        LazyFrame::anonymous_scan(Arc::new(Scan { rows: self.rows, columns: self.columns }), args)
    }
}

/// What a cell of a query's answer can be read as.
pub(crate) trait Value: Sized {
    fn of(value: AnyValue) -> Option<Self>;
}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        impl Value for $type {
            fn of(value: AnyValue) -> Option<Self> {
                value.extract()
            }
        }
    )+};
}

numbers!(i64, usize, f64);

impl<I: Id> Value for I {
    fn of(value: AnyValue) -> Option<Self> {
        value.extract().map(I::new)
    }
}

/// The ids of a group.
impl<I: Id> Value for Vec<I> {
    fn of(value: AnyValue) -> Option<Self> {
        let AnyValue::List(list) = value else { return None };
        Some(list.u32().ok()?.iter().flatten().map(I::known).collect())
    }
}

/// One row of a query's answer.
pub(crate) struct Row {
    answer: Arc<DataFrame>,
    index: usize,
}

impl Row {
    pub(crate) fn get<V: Value>(&self, column: &str) -> PolarsResult<V> {
        let value = V::of(self.answer.column(column)?.get(self.index)?);
        value.ok_or_else(|| polars_err!(SchemaMismatch: "the column {column} holds another type"))
    }
}

/// Runs a query. Its answer should be small, as that of a grouping is.
pub(crate) fn rows(query: LazyFrame) -> PolarsResult<Vec<Row>> {
    let answer = Arc::new(query.collect()?);
    Ok((0..answer.height()).map(|index| Row { answer: answer.clone(), index }).collect())
}

/// Runs a query for one column of ids.
pub(crate) fn ids_in<I: Id>(query: LazyFrame, column: &str) -> PolarsResult<Vec<I>> {
    let answer = query.select([col(column)]).collect()?;
    Ok(answer.column(column)?.u32()?.iter().flatten().map(I::known).collect())
}
