//! Fetches rows of integers through an aggregate function, which SQLite calls with all of a row's values at once.
//! Stepping to each row and asking for each column takes half as long again.

use std::cell::RefCell;

use rusqlite::Connection;
use rusqlite::functions::{Aggregate, Context, FunctionFlags};
use rusqlite::types::ValueRef;

/// The function's name in a query.
pub(super) const GATHER: &str = "unstall_gather";
/// Stands for a value that is no integer. As a time, an id or a size, it is as good as missing anyway.
pub(super) const OTHER: i64 = i64::MIN;

thread_local! {
    /// A query runs on the thread that asked it.
    static VALUES: RefCell<Vec<i64>> = const { RefCell::new(Vec::new()) };
}

struct Gather;

impl Aggregate<(), bool> for Gather {
    fn init(&self, _: &mut Context) -> rusqlite::Result<()> {
        Ok(())
    }

    fn step(&self, row: &mut Context, (): &mut ()) -> rusqlite::Result<()> {
        let integer = |value: ValueRef| if let ValueRef::Integer(value) = value { value } else { OTHER };
        VALUES.with_borrow_mut(|values| values.extend(row.iter().map(integer)));
        Ok(())
    }

    fn finalize(&self, _: &mut Context, _: Option<()>) -> rusqlite::Result<bool> {
        Ok(true)
    }
}

pub(super) fn register(connection: &Connection) -> rusqlite::Result<()> {
    connection.create_aggregate_function(
        GATHER,
        -1,
        FunctionFlags::SQLITE_UTF8 | FunctionFlags::SQLITE_DIRECTONLY,
        Gather,
    )
}

/// Visits the rows that this thread has gathered since the last time, also those of a query that then failed.
pub(super) fn drain(columns: usize, each: impl FnMut(&mut [i64])) {
    let mut values = VALUES.take();
    values.chunks_exact_mut(columns).for_each(each);
    values.clear();
    VALUES.set(values);
}
