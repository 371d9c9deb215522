//! The traces that the server holds, and the queue of their analyses.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::StatusCode;
use tempfile::TempDir;
use tokio::sync::{Semaphore, watch};

use super::error::{ApiError, is_out_of_space};
use super::{Settings, worker};
use crate::store::{Failure, Record, Status, Store, TRACE};

const MOST_NAMES: usize = 10;

/// A record as it changes. Dropping it, as a deletion does, ends the analysis and all waiting for it.
type Entry = watch::Sender<Record>;

pub struct Jobs {
    pub store: Store,
    settings: Arc<Settings>,
    entries: Mutex<HashMap<String, Entry>>,
    /// Held while the folder changes, so that the disk and `entries` agree. `entries` is never held that long.
    writing: Mutex<()>,
    /// Fair, so analyses start in the order of their uploads.
    slots: Semaphore,
    is_stopping: watch::Sender<bool>,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn no_such_trace() -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "there is no trace with this id; it may have been deleted, so look in the list or upload it again",
    )
}

/// Runs to its end even if the client goes away meanwhile.
pub async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ApiError> + Send + 'static,
) -> Result<T, ApiError> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

impl Jobs {
    /// Takes up the analyses that the last server left unfinished.
    pub fn resume(store: Store, settings: Arc<Settings>) -> anyhow::Result<Arc<Self>> {
        let mut records = store.records()?;
        records.sort_by(|a, b| a.uploaded_at.cmp(&b.uploaded_at));
        let slots = Semaphore::new(settings.jobs);
        let jobs = Arc::new(Self {
            store,
            settings,
            entries: Mutex::default(),
            writing: Mutex::default(),
            slots,
            is_stopping: watch::Sender::new(false),
        });
        records.into_iter().for_each(|record| jobs.enter(record));
        Ok(jobs)
    }

    fn enter(self: &Arc<Self>, record: Record) {
        let (entry, changes) = watch::channel(record.clone());
        lock(&self.entries).insert(record.id.clone(), entry);
        if !record.is_settled() {
            tokio::spawn(self.clone().analyse(record, changes));
        }
    }

    pub fn get(&self, id: &str) -> Result<Record, ApiError> {
        lock(&self.entries).get(id).map(|entry| entry.borrow().clone()).ok_or_else(no_such_trace)
    }

    pub fn matching(&self, keep: impl Fn(&Record) -> bool) -> Vec<Record> {
        lock(&self.entries)
            .values()
            .map(Entry::borrow)
            .filter(|record| keep(record))
            .map(|record| record.clone())
            .collect()
    }

    pub fn check_room(&self) -> Result<(), ApiError> {
        let unsettled = lock(&self.entries).values().filter(|entry| !entry.borrow().is_settled()).count();
        if unsettled >= self.settings.jobs + self.settings.queue {
            return Err(ApiError::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the queue is full, with {unsettled} traces to analyse; try again shortly"),
            ));
        }
        Ok(())
    }

    /// Keeps an upload and queues it, unless the same file with the same window is here already, which the flag says.
    pub async fn submit(self: &Arc<Self>, upload: TempDir, mut record: Record) -> Result<(Record, bool), ApiError> {
        let jobs = self.clone();
        blocking(move || {
            let _writing = lock(&jobs.writing);
            let wanted = record.window.selection();
            let same = jobs.matching(|other| other.digest == record.digest && other.window.selection() == wanted).pop();
            let stands = |same: &Record| {
                let is_final = same.failure.is_none_or(|failure| failure == Failure::Unreadable);
                !same.is_settled() || is_final && jobs.store.is_whole(same)
            };
            if let Some(mut same) = same.clone().filter(stands) {
                let is_new = same.name != record.name && !same.also_named.contains(&record.name);
                if is_new && same.also_named.len() < MOST_NAMES {
                    same.also_named.push(record.name);
                    // On a full disk the name lasts only as long as this server. A running analysis saves it at its end.
                    _ = same.is_settled().then(|| jobs.store.update(&same));
                    jobs.change(&same.id, |known| known.also_named.clone_from(&same.also_named));
                }
                return Ok((same, true));
            }
            jobs.check_room()?;
            match same.clone() {
                Some(same) => {
                    (record.id, record.name, record.also_named) = (same.id, same.name, same.also_named);
                    jobs.store.renew(&upload, &record)?
                }
                None => jobs.store.add(&upload, &record)?,
            }
            jobs.enter(record.clone());
            Ok((record, same.is_some()))
        })
        .await
    }

    /// The record once it is done or has failed, or as it stands when the server stops.
    pub async fn settled(&self, id: &str) -> Result<Record, ApiError> {
        let mut changes = lock(&self.entries).get(id).ok_or_else(no_such_trace)?.subscribe();
        tokio::select! {
            _ = async { changes.wait_for(Record::is_settled).await.is_ok() } => {}
            () = self.stopping() => {}
        }
        self.get(id)
    }

    pub async fn delete(self: &Arc<Self>, id: String) -> Result<(), ApiError> {
        let jobs = self.clone();
        blocking(move || {
            let _writing = lock(&jobs.writing);
            let trace = jobs.get(&id)?;
            // The trace goes last, so that after a crash it can be deleted again.
            for record in jobs.matching(|other| other.is_window_of(&trace)).iter().chain([&trace]) {
                jobs.store.remove(record)?;
                lock(&jobs.entries).remove(&record.id);
            }
            Ok(())
        })
        .await
    }

    fn change(&self, id: &str, change: impl FnOnce(&mut Record)) {
        if let Some(entry) = lock(&self.entries).get(id) {
            entry.send_modify(change);
        }
    }

    async fn analyse(self: Arc<Self>, record: Record, mut changes: watch::Receiver<Record>) {
        let id = record.id.clone();
        let run = async {
            let _slot = self.slots.acquire().await;
            let progress = |share: f64| {
                self.change(&id, |record| (record.status, record.progress) = (Status::Running, Some(share)))
            };
            progress(0.0);
            let scratch = self.store.scratch()?;
            let task = worker::Task {
                trace: self.store.file(&record, TRACE),
                out: scratch.path().to_owned(),
                name: record.name.clone(),
                window: record.window.clone(),
                limits: self.settings.limits.clone(),
            };
            Ok((worker::supervise(&task, progress).await?, scratch))
        };
        let outcome: io::Result<_> = tokio::select! {
            biased;
            () = self.stopping() => return self.change(&id, |record| (record.status, record.progress) = (Status::Queued, None)),
            () = async { while changes.changed().await.is_ok() {} } => return,
            outcome = run => outcome,
        };
        _ = tokio::task::spawn_blocking(move || self.settle(record, outcome)).await;
    }

    fn settle(&self, queued: Record, outcome: io::Result<(worker::Outcome, TempDir)>) {
        let _writing = lock(&self.writing);
        let Ok(Record { also_named, .. }) = self.get(&queued.id) else { return };
        let queued = Record { also_named, ..queued };
        let failed = |failure: Failure, cause: String| Record {
            status: Status::Failed,
            failure: Some(failure),
            error: Some(cause),
            ..queued.clone()
        };
        let saved = outcome.and_then(|(outcome, scratch)| {
            let record = match outcome {
                worker::Outcome::Failed { failure, cause } => failed(failure, cause),
                worker::Outcome::Done { status, verdict, headline, recorded_at, is_dump } => {
                    self.store.keep_reports(scratch.path(), &queued)?;
                    Record {
                        status: Status::Done,
                        verdict: Some(verdict),
                        verdict_status: Some(status),
                        headline: Some(headline),
                        recorded_at,
                        is_dump,
                        ..queued.clone()
                    }
                }
            };
            drop(scratch);
            self.store.update(&record).map(|()| record)
        });
        // If the result could not be saved, the disk still says `queued`, and the next start tries again.
        let record = saved.unwrap_or_else(|error| {
            failed(
                if is_out_of_space(&error) { Failure::NoSpace } else { Failure::Internal },
                format!("the server could not run or save the analysis: {}; upload it again", error.kind()),
            )
        });
        self.change(&queued.id, |current| *current = record);
    }

    pub async fn stopping(&self) {
        _ = self.is_stopping.subscribe().wait_for(|&is_stopping| is_stopping).await;
    }

    /// Ends the running analyses, which stay queued on disk.
    pub async fn stop(&self) {
        self.is_stopping.send_replace(true);
        _ = self.slots.acquire_many(self.settings.jobs as u32).await;
    }
}
