//! Tables that are declared once, and read either as plain slices or as a polars frame over the same memory.

use std::ops::Deref;

pub use polars::prelude::DataFrame;
use polars::prelude::{
    ChunkedArray, Column, Int64Type, IntoSeries, NumericNative, PolarsNumericType, Series, UInt32Type,
};
use polars_buffer::Buffer;
use rayon::prelude::*;

/// A type that a column can hold.
pub trait Cell: NumericNative {
    type Polars: PolarsNumericType<Native = Self>;
}

impl Cell for i64 {
    type Polars = Int64Type;
}

impl Cell for u32 {
    type Polars = UInt32Type;
}

/// An immutable column.
#[derive(Clone, Debug)]
pub struct Col<T> {
    values: Buffer<T>,
    series: Series,
}

impl<T: Cell> Col<T>
where
    ChunkedArray<T::Polars>: IntoSeries,
{
    pub fn new(name: &'static str, mut values: Vec<T>) -> Self {
        values.shrink_to_fit();
        let array = ChunkedArray::<T::Polars>::from_vec(name.into(), values);
        Self { values: array.downcast_as_array().values().clone(), series: array.into_series() }
    }

    pub fn column(&self) -> Column {
        self.series.clone().into()
    }
}

impl<T> Deref for Col<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

pub fn gather<T: Cell>(column: &[T], rows: &[u32]) -> Vec<T> {
    rows.par_iter().with_min_len(1 << 14).map(|&row| column[row as usize]).collect()
}

pub fn order<K: Ord>(rows: usize, key: impl Fn(usize) -> K + Sync) -> Vec<u32> {
    let mut order: Vec<u32> = (0..rows as u32).collect();
    order.par_sort_by_key(|&row| key(row as usize));
    order
}

/// Declares a frozen table, its growable form and its row.
#[macro_export]
macro_rules! table {
    ($(#[$doc:meta])* $vis:vis $table:ident, $inner:vis $rows:ident, $row:ident {
        $($(#[$column_doc:meta])* $column:ident: $type:ty,)+
    }) => {
        $(#[$doc])*
        #[derive(Clone, Debug)]
        $vis struct $table { $($(#[$column_doc])* pub $column: $crate::table::Col<$type>,)+ }

        #[derive(Clone, Debug, Default)]
        $inner struct $rows { $(pub $column: Vec<$type>,)+ }

        #[derive(Clone, Copy, Debug)]
        $inner struct $row { $(pub $column: $type,)+ }

        impl Default for $table {
            fn default() -> Self {
                $rows::default().freeze()
            }
        }

        #[allow(dead_code, reason = "not every table needs every operation")]
        impl $table {
            pub fn len(&self) -> usize {
                [$(self.$column.len()),+][0]
            }

            pub fn is_empty(&self) -> bool {
                self.len() == 0
            }

            /// A copy with only the rows that pass a test.
            pub(crate) fn only(&self, keeps: impl Fn(usize) -> bool) -> Self {
                let kept: Vec<usize> = (0..self.len()).filter(|&row| keeps(row)).collect();
                $rows { $($column: kept.iter().map(|&row| self.$column[row]).collect(),)+ }.freeze()
            }

            /// The table as a dataframe. Nothing is copied.
            pub fn frame(&self) -> $crate::table::DataFrame {
                $crate::table::DataFrame::new(self.len(), vec![$(self.$column.column()),+])
                    .expect("the columns have one length and distinct names")
            }
        }

        #[allow(dead_code, clippy::len_without_is_empty, reason = "not every table needs every operation")]
        impl $rows {
            $inner fn len(&self) -> usize {
                [$(self.$column.len()),+][0]
            }

            #[inline(always)]
            $inner fn push(&mut self, row: $row) {
                $(self.$column.push(row.$column);)+
            }

            #[inline(always)]
            $inner fn row(&self, index: usize) -> $row {
                $row { $($column: self.$column[index],)+ }
            }

            $inner fn rows(&self) -> impl Iterator<Item = $row> {
                (0..self.len()).map(|index| self.row(index))
            }

            /// Keeps the rows that pass a test, and returns how many did not.
            $inner fn retain(&mut self, keeps: impl Fn($row) -> bool) -> usize {
                let dropped = (0..self.len()).filter(|&row| !keeps(self.row(row))).count();
                if dropped > 0 {
                    self.select(&(0..self.len() as u32).filter(|&row| keeps(self.row(row as usize))).collect::<Vec<_>>());
                }
                dropped
            }

            $inner fn reserve(&mut self, rows: usize) {
                $(self.$column.reserve_exact(rows);)+
            }

            $inner fn append(&mut self, mut other: Self) {
                $(self.$column.append(&mut other.$column);)+
            }

            /// Keeps the given rows, in the given order.
            $inner fn select(&mut self, order: &[u32]) {
                $(self.$column = $crate::table::gather(&self.$column, order);)+
            }

            /// The rows' order by a key. It is fast on rows that are nearly in order, as an export's are.
            $inner fn order_by<K: Ord>(&self, key: impl Fn(&Self, usize) -> K + Sync) -> Vec<u32> {
                $crate::table::order(self.len(), |row| key(self, row))
            }

            $inner fn sort_by<K: Ord>(&mut self, key: impl Fn(&Self, usize) -> K + Sync) {
                if !(0..self.len()).is_sorted_by_key(|row| key(self, row)) {
                    self.select(&self.order_by(key));
                }
            }

            $inner fn freeze(self) -> $table {
                $table { $($column: $crate::table::Col::new(stringify!($column), self.$column),)+ }
            }
        }
    };
}
