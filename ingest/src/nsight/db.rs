//! Read-only access to a database in which any table or column can be missing, and any value of the wrong type.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::batch::{self, GATHER};
use crate::{Cause, Damage};

/// Rows that one thread reads at a time.
const CHUNK_ROWS: i64 = 1 << 13;
/// No row of a table that we read is stored in fewer bytes.
const MIN_ROW_BYTES: u64 = 16;
const SQLITE_HEADER: usize = 100;
/// The filter that every row passes.
pub(crate) const ALL: &str = "1";

/// A table, and the columns to fetch from it. `old|new` fetches whichever exists; a missing one reads as NULL.
#[derive(Clone, Copy)]
pub(crate) struct Select<'a> {
    pub table: &'a str,
    pub columns: &'a [&'a str],
    /// What it costs if the table cannot be read to its end.
    pub loss: Damage,
    /// Only its integers are wanted, which are quicker to fetch.
    pub is_numeric: bool,
}

impl<'a> Select<'a> {
    pub(crate) const fn new(table: &'a str, columns: &'a [&'a str]) -> Self {
        Self { table, columns, loss: Damage::OtherTables, is_numeric: false }
    }

    pub(crate) const fn core(table: &'a str, columns: &'a [&'a str]) -> Self {
        Self { table, columns, loss: Damage::CoreTables, is_numeric: false }
    }

    pub(crate) const fn numeric(self) -> Self {
        Self { is_numeric: true, ..self }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Row<'a> {
    Any(&'a rusqlite::Row<'a>),
    Numeric(&'a [i64]),
}

impl Row<'_> {
    #[inline]
    pub(crate) fn int(&self, column: usize) -> Option<i64> {
        match self {
            Self::Any(row) => row.get_ref(column).ok()?.as_i64().ok(),
            Self::Numeric(values) => values.get(column).copied().filter(|&value| value != batch::OTHER),
        }
    }

    /// A count or an id; 0 if it is missing or out of range.
    #[inline]
    pub(crate) fn small(&self, column: usize) -> u32 {
        self.int(column).and_then(|value| value.try_into().ok()).unwrap_or(0)
    }

    pub(crate) fn text(&self, column: usize) -> Option<Cow<'_, str>> {
        let Self::Any(row) = self else { return None };
        match row.get_ref(column) {
            Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => Some(String::from_utf8_lossy(bytes)),
            Ok(ValueRef::Integer(value)) => Some(value.to_string().into()),
            _ => None,
        }
    }
}

/// Compares the file's length with the page count in its header.
fn check_length(path: &Path) -> Result<(), Cause> {
    let (has, mut head) = (path.metadata()?.len(), Vec::new());
    File::open(path)?.take(SQLITE_HEADER as u64).read_to_end(&mut head)?;
    if head.len() < SQLITE_HEADER {
        return Err(Cause::CutOff { has, needs: SQLITE_HEADER as u64 });
    }
    let number = |at: usize, len: usize| head[at..at + len].iter().fold(0, |n, &byte| n << 8 | u64::from(byte));
    let page = if number(16, 2) == 1 { 65536 } else { number(16, 2) };
    let count_is_current = number(24, 4) == number(92, 4);
    let needs = page * number(28, 4);
    if count_is_current && has < needs { Err(Cause::CutOff { has, needs }) } else { Ok(()) }
}

/// Rows can lie in a file beside the database until its writer closes it.
fn check_is_closed(path: &Path) -> Result<(), Cause> {
    let real = path.canonicalize()?;
    let beside = |ending: &str| PathBuf::from([real.as_os_str(), ending.as_ref()].join("".as_ref()));
    // A journal that is kept for reuse begins with zeros.
    let is_live = |file: &PathBuf| {
        File::open(file).is_ok_and(|mut file| {
            let mut first = [0];
            file.read(&mut first).is_ok() && first != [0]
        })
    };
    ["-wal", "-journal"].map(beside).into_iter().find(is_live).map_or(Ok(()), |file| Err(Cause::StillOpen(file)))
}

pub(crate) struct Db {
    uri: String,
    bytes: u64,
    /// Each table's columns, in their order.
    tables: HashMap<String, Vec<String>>,
    idle: Mutex<Vec<Connection>>,
    damage: Mutex<BTreeMap<Damage, u64>>,
    rows_read: AtomicU64,
}

impl Db {
    pub(crate) fn open(path: &Path) -> Result<Self, Cause> {
        check_is_closed(path)?;
        check_length(path)?;
        // `immutable` keeps SQLite from making journal files, also for a database in WAL mode.
        let absolute = std::path::absolute(path)?;
        let escaped: String =
            absolute.as_os_str().as_encoded_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let mut db = Self {
            uri: format!("file:{escaped}?immutable=1"),
            bytes: path.metadata()?.len(),
            tables: HashMap::new(),
            idle: Mutex::default(),
            damage: Mutex::default(),
            rows_read: AtomicU64::new(0),
        };
        let connection = db.connect()?;
        let listed = connection
            .prepare(
                "SELECT name, type = 'view' FROM sqlite_master WHERE type = 'view' OR type = 'table' AND rootpage > 0",
            )?
            .query_map([], |row| Ok((row.get::<_, String>(0)?, row.get::<_, bool>(1)?)))?
            .collect::<Result<Vec<_>, _>>()?;
        for (name, is_view) in listed {
            if is_view && (name == "StringIds" || name == "NVTX_EVENTS" || name.starts_with("CUPTI_")) {
                return Err(Cause::Views);
            } else if !is_view && !name.starts_with("ENUM_") {
                let mut columns = connection.prepare("SELECT name FROM pragma_table_info(?)")?;
                let columns = columns.query_map([&name], |row| row.get(0))?.collect::<Result<_, _>>()?;
                db.tables.insert(name, columns);
            }
        }
        db.idle = Mutex::new(vec![connection]);
        Ok(db)
    }

    fn connect(&self) -> rusqlite::Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_URI | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let connection = Connection::open_with_flags(&self.uri, flags)?;
        connection.pragma_update(None, "trusted_schema", false)?;
        batch::register(&connection)?;
        Ok(connection)
    }

    /// Runs a query on an idle connection.
    fn query(&self, sql: &str, mut each: impl FnMut(Row)) -> rusqlite::Result<()> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let spare = idle().pop();
        let connection = spare.map_or_else(|| self.connect(), Ok)?;
        {
            let mut statement = connection.prepare(sql)?;
            let mut rows = statement.query([])?;
            while let Some(row) = rows.next()? {
                each(Row::Any(row));
            }
        }
        idle().push(connection);
        Ok(())
    }

    pub(crate) fn has(&self, table: &str) -> bool {
        self.tables.contains_key(table)
    }

    pub(crate) fn table_names(&self) -> impl Iterator<Item = &str> {
        self.tables.keys().map(String::as_str)
    }

    pub(crate) fn count_damage(&self, kind: Damage, rows: u64) {
        if rows > 0 {
            *self.damage.lock().unwrap_or_else(PoisonError::into_inner).entry(kind).or_default() += rows;
        }
    }

    pub(crate) fn damage(&self) -> BTreeMap<Damage, u64> {
        self.damage.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// The integers of a query's first row. The table must exist, and a failure gives none.
    pub(crate) fn values<const N: usize>(&self, sql: &str) -> [Option<i64>; N] {
        let mut values = [None; N];
        self.query(sql, |row| values = std::array::from_fn(|column| row.int(column))).map_or([None; N], |()| values)
    }

    fn rowids(&self, table: &str) -> Option<(i64, i64)> {
        let [first, last] =
            self.values(&format!("SELECT (SELECT min(rowid) FROM {table}), (SELECT max(rowid) FROM {table})"));
        first.zip(last)
    }

    /// At most this many rows are in the table. It takes no time to tell.
    pub(crate) fn estimate_rows(&self, table: &str) -> u64 {
        self.rowids(table).map_or(0, |(first, last)| last.abs_diff(first).min(self.bytes / MIN_ROW_BYTES) + 1)
    }

    /// The query, and the column that has changed places with its first.
    fn sql(&self, select: Select, filter: &str) -> Option<(String, usize)> {
        let present = self.tables.get(select.table)?;
        let place = |names: &&str| names.split('|').find_map(|name| present.iter().position(|known| known == name));
        let mut places: Vec<Option<usize>> = select.columns.iter().map(place).collect();
        // SQLite decodes a row's header as far as the column that it is asked for, and is quickest doing it all at once.
        let swapped = (0..places.len()).max_by_key(|&at| places[at]).filter(|_| select.is_numeric).unwrap_or(0);
        places.swap(0, swapped);
        let columns = places.iter().map(|place| place.map_or("NULL".to_owned(), |at| format!("[{}]", present[at])));
        let columns = columns.collect::<Vec<_>>().join(",");
        let wanted = if select.is_numeric { format!("{GATHER}({columns})") } else { columns };
        Some((format!("SELECT {wanted} FROM {} WHERE ({filter})", select.table), swapped))
    }

    /// Runs a query of [`Self::sql`], and says whether it failed.
    fn fetch(&self, select: Select, sql: &str, swapped: usize, mut each: impl FnMut(Row)) -> bool {
        if !select.is_numeric {
            return self.query(sql, each).is_err();
        }
        let failed = self.query(sql, |_| {}).is_err();
        batch::drain(select.columns.len(), |values| {
            values.swap(0, swapped);
            each(Row::Numeric(values));
        });
        failed
    }

    /// Visits every row of a small table.
    pub(crate) fn each(&self, select: Select, each: impl FnMut(Row)) {
        self.each_where(select, ALL, each);
    }

    pub(crate) fn each_where(&self, select: Select, filter: &str, each: impl FnMut(Row)) {
        if self.sql(select, filter).is_some_and(|(sql, swapped)| self.fetch(select, &sql, swapped, each)) {
            self.count_damage(select.loss, 1);
        }
    }

    /// Reads a large table on all cores. Each chunk of rows goes into its own `C`, and `done` takes them in order.
    /// `done` is also told how many rows of all large tables have been passed.
    pub(crate) fn scan<C: Default + Send>(
        &self,
        select: Select,
        filter: &str,
        each: impl Fn(&mut C, Row) + Sync,
        mut done: impl FnMut(C, u64),
    ) {
        let Some((sql, swapped)) = self.sql(select, filter) else { return };
        let rows = self.estimate_rows(select.table);
        let chunks = i128::from(rows.div_ceil(CHUNK_ROWS as u64));
        let queries: Vec<String> = match self.rowids(select.table) {
            None => vec![sql],
            Some((first, last)) => {
                let bound =
                    |chunk: i128| i128::from(first) + (i128::from(last) - i128::from(first) + 1) * chunk / chunks;
                (0..chunks).map(|n| format!("{sql} AND rowid BETWEEN {} AND {}", bound(n), bound(n + 1) - 1)).collect()
            }
        };
        let (share, mut failed) = (rows / queries.len() as u64, false);
        // In waves, so that few chunks wait in memory.
        for wave in queries.chunks(4 * rayon::current_num_threads()) {
            let read = |sql: &String| {
                let mut chunk = C::default();
                let failed = self.fetch(select, sql, swapped, |row| each(&mut chunk, row));
                (chunk, failed)
            };
            for (chunk, chunk_failed) in wave.par_iter().map(read).collect::<Vec<_>>() {
                failed |= chunk_failed;
                done(chunk, self.rows_read.fetch_add(share, Ordering::Relaxed) + share);
            }
        }
        self.count_damage(select.loss, failed.into());
    }
}
