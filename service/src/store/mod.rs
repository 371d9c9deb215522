//! The service's data folder.
//!
//! ```text
//! format.json             {"format_version": 1}
//! lock                    held by the one server that uses the folder
//! signed-out.json         the sessions that have been ended, if any
//! traces/ID/trace         the upload, byte for byte; it is never served
//! traces/ID/record.json   its name, options and status
//! traces/ID/report.*
//! traces/ID/timeline.*    what the page fetches; the first release wrote none
//! unstall-scratch/        uploads and analyses under way; emptied at each start
//! ```
//!
//! A trace enters and leaves `traces/` by one rename, so after any crash it is there whole or not at all.

mod record;
pub mod tiles;
mod window;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::messages::tell;
use crate::report_files::{LEDGERS, REPORT_HTML, REPORT_JSON, REPORT_PNG};
pub use record::{Failure, Record, Status, new_id, now};
pub use window::Window;

const FORMAT_VERSION: u32 = 1;
pub const TRACE: &str = "trace";
const RECORD: &str = "record.json";
const SIGNED_OUT: &str = "signed-out.json";

#[derive(Serialize, Deserialize)]
struct Format {
    format_version: u32,
}

pub struct Store {
    traces: PathBuf,
    scratch: PathBuf,
    _lock: File,
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

impl Store {
    pub fn open(root: &Path) -> Result<Self> {
        Self::prepare(&std::path::absolute(root)?)
            .with_context(|| format!("cannot use the data folder {}", root.display()))
    }

    fn prepare(root: &Path) -> Result<Self> {
        let mut private = fs::DirBuilder::new();
        std::os::unix::fs::DirBuilderExt::mode(private.recursive(true), 0o700).create(root)?;
        let lock = File::options().create(true).append(true).open(root.join("lock"))?;
        match lock.try_lock() {
            Err(fs::TryLockError::WouldBlock) => bail!("another unstall server is using it"),
            other => other?,
        }
        let (format, store) = (
            root.join("format.json"),
            Self { traces: root.join("traces"), scratch: root.join("unstall-scratch"), _lock: lock },
        );
        if format.exists() {
            let Format { format_version } =
                serde_json::from_slice(&fs::read(&format)?).context("its format.json is damaged")?;
            ensure!(
                format_version <= FORMAT_VERSION,
                "it has format version {format_version}, from a newer unstall; this one reads version {FORMAT_VERSION}"
            );
        }
        // A worker of a killed server may take a moment to notice, and still be writing.
        _ = fs::remove_dir_all(&store.scratch);
        private.create(&store.scratch)?;
        private.create(&store.traces)?;
        if !format.exists() {
            store.replace(&format, &Format { format_version: FORMAT_VERSION })?;
        }
        Ok(store)
    }

    /// Every stored trace's record. One that cannot be read is named, and left where it is.
    pub fn records(&self) -> Result<Vec<Record>> {
        let read = |folder: &Path| -> Result<Record> {
            let record: Record = serde_json::from_slice(&fs::read(folder.join(RECORD))?)?;
            ensure!(folder.file_name().is_some_and(|name| *name == *record.id), "its id is not its folder's name");
            Ok(record)
        };
        let folders = fs::read_dir(&self.traces)?.flatten().map(|entry| entry.path());
        Ok(folders
            .filter_map(|folder| {
                read(&folder)
                    .inspect_err(|error| tell(&format!("warning: passing over {}: {error}", folder.display())))
                    .ok()
            })
            .collect())
    }

    pub fn signed_out(&self) -> Result<BTreeSet<String>> {
        match fs::read(self.traces.with_file_name(SIGNED_OUT)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
            read => {
                serde_json::from_slice(&read?).context("signed-out.json is damaged; delete it, and change the token")
            }
        }
    }

    pub fn keep_signed_out(&self, sessions: &BTreeSet<String>) -> io::Result<()> {
        self.replace(&self.traces.with_file_name(SIGNED_OUT), sessions)
    }

    /// A folder for an upload or an analysis, which goes when it is dropped.
    pub fn scratch(&self) -> io::Result<TempDir> {
        tempfile::tempdir_in(&self.scratch)
    }

    /// `record` comes from this store, so its id is a safe name.
    pub fn folder(&self, record: &Record) -> PathBuf {
        self.traces.join(&record.id)
    }

    pub fn file(&self, record: &Record, name: &str) -> PathBuf {
        self.folder(record).join(name)
    }

    /// Whether the trace is there, and its reports if it should have any. Someone may have tidied the folder.
    pub fn is_whole(&self, record: &Record) -> bool {
        let has = |name: &&str| self.file(record, name).metadata().is_ok_and(|file| file.len() > 0);
        let has_reports = || {
            [REPORT_HTML, REPORT_PNG].iter().all(has)
                && crate::saved::read_report(&self.file(record, REPORT_JSON)).is_ok()
        };
        self.file(record, TRACE).exists() && (record.status != Status::Done || has_reports())
    }

    fn replace(&self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.scratch)?;
        file.write_all(&serde_json::to_vec_pretty(value)?)?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        sync(path.parent().unwrap_or(path))
    }

    /// Keeps an upload, whose file has been synced. Once this returns, it survives a crash.
    pub fn add(&self, upload: &TempDir, record: &Record) -> io::Result<()> {
        self.replace(&upload.path().join(RECORD), record)?;
        fs::rename(upload.path(), self.traces.join(&record.id))?;
        sync(&self.traces)
    }

    /// Keeps an upload in place of the trace that a record has, or has lost.
    pub fn renew(&self, upload: &TempDir, record: &Record) -> io::Result<()> {
        if !self.folder(record).exists() {
            return self.add(upload, record);
        }
        fs::rename(upload.path().join(TRACE), self.file(record, TRACE))?;
        self.update(record)
    }

    pub fn update(&self, record: &Record) -> io::Result<()> {
        self.replace(&self.file(record, RECORD), record)
    }

    /// Takes over the reports that an analysis wrote. They count only once the record says so.
    pub fn keep_reports(&self, from: &Path, record: &Record) -> io::Result<()> {
        [LEDGERS, REPORT_JSON, REPORT_HTML, REPORT_PNG].into_iter().chain(tiles::FILES).try_for_each(|name| {
            sync(&from.join(name))?;
            fs::rename(from.join(name), self.file(record, name))
        })
    }

    pub fn remove(&self, record: &Record) -> io::Result<()> {
        // Renaming needs no free space, so this works on a full disk.
        let doomed = self.scratch.join(&record.id);
        match fs::rename(self.folder(record), &doomed) {
            Err(_) if !self.folder(record).exists() => return Ok(()),
            moved => moved?,
        }
        sync(&self.traces)?;
        fs::remove_dir_all(doomed)
    }
}
