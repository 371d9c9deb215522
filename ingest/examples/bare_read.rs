//! Fetches the integer columns of an export's large tables, on all cores, and keeps nothing: `bench/speed.py`'s floor.

use rayon::prelude::*;
use rusqlite::{Connection, OpenFlags};

const TABLES: [(&str, &str); 3] = [
    ("CUPTI_ACTIVITY_KIND_RUNTIME", "start, end, globalTid, correlationId, nameId, returnValue"),
    ("CUPTI_ACTIVITY_KIND_KERNEL", "start, end, globalPid, correlationId, streamId, demangledName, gridX, blockX"),
    ("CUPTI_ACTIVITY_KIND_MEMCPY", "start, end, globalPid, correlationId, streamId, bytes, copyKind"),
];
const CHUNK: i64 = 1 << 16;

fn main() -> rusqlite::Result<()> {
    let path = std::env::args().nth(1).expect("usage: bare_read EXPORT");
    let open =
        || Connection::open_with_flags(&path, OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX);
    for (table, columns) in TABLES {
        let rows: i64 = open()?.query_row(&format!("SELECT max(rowid) FROM {table}"), [], |row| row.get(0))?;
        (0..=rows / CHUNK).into_par_iter().try_for_each(|chunk| -> rusqlite::Result<()> {
            let db = open()?;
            let mut select = db.prepare(&format!("SELECT {columns} FROM {table} WHERE rowid BETWEEN ?1 AND ?2"))?;
            let (count, mut found) = (select.column_count(), select.query([chunk * CHUNK, (chunk + 1) * CHUNK - 1])?);
            while let Some(row) = found.next()? {
                (0..count).for_each(|column| _ = std::hint::black_box(row.get_ref(column)));
            }
            Ok(())
        })?;
    }
    Ok(())
}
