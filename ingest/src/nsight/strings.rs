//! The table of strings that other tables refer to by id.

use rustc_hash::FxHashMap;

use super::db::{Db, Select};
use crate::Damage;

pub(super) const TABLE: Select = Select::core("StringIds", &["id", "value"]);

pub(super) struct Strings<'a> {
    db: &'a Db,
    by_id: FxHashMap<i64, Box<str>>,
}

impl<'a> Strings<'a> {
    pub(super) fn read(db: &'a Db) -> Self {
        let mut by_id = FxHashMap::default();
        db.each(TABLE, |row| by_id.extend(row.int(0).zip(row.text(1).map(Box::from))));
        Self { db, by_id }
    }

    pub(super) fn raw(&self, id: i64) -> Option<&str> {
        self.by_id.get(&id).map(|text| &**text)
    }

    /// The string as a name to show. One that is missing is counted.
    pub(super) fn name(&self, id: Option<i64>) -> String {
        self.name_or(id, Damage::Names)
    }

    pub(super) fn name_or(&self, id: Option<i64>, loss: Damage) -> String {
        id.and_then(|id| self.raw(id)).map(str::to_owned).unwrap_or_else(|| {
            self.db.count_damage(loss, 1);
            "(unnamed)".to_owned()
        })
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (i64, &str)> {
        self.by_id.iter().map(|(&id, text)| (id, &**text))
    }
}
