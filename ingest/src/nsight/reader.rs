//! What the readers of all tables share.

use super::capture::Clock;
use super::db::{Db, Row, Select};
use super::ids::Ids;
use super::strings::Strings;
use crate::intern::Interner;
use crate::{Frame, Options};

pub(super) struct Reader<'a> {
    pub db: &'a Db,
    pub clock: Clock,
    pub strings: Strings<'a>,
    pub ids: Ids,
    pub stacks: Interner<Vec<Frame>>,
    pub options: &'a Options,
    /// An estimate of the rows in all large tables.
    pub rows: u64,
}

impl Reader<'_> {
    /// [`Db::scan`], with progress reported.
    pub(super) fn scan<C: Default + Send>(
        &self,
        select: Select,
        filter: &str,
        each: impl Fn(&mut C, Row) + Sync,
        mut done: impl FnMut(C),
    ) {
        self.db.scan(select, filter, each, |chunk, read| {
            done(chunk);
            if let Some(progress) = &self.options.progress {
                progress(read, self.rows);
            }
        });
    }
}
