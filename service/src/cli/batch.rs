//! `unstall analyze` on many traces.

use std::fs;
use std::num::NonZeroUsize;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use unstall_analysis::Analysis;
use unstall_analysis::job::Member;
use unstall_analysis::report::Status;
use unstall_analysis::units::{counted, list};

use super::index;
use super::input::Input;
use super::output::{Examined, Output};
use super::print::{Judged, Outcome};
use super::progress;
use crate::batch::{self, Entry, Listing, Manifest, Shard, layout};
use crate::files;
use crate::messages::{complain, describe, tell};
use crate::report_files::{self, FAILURE, LEDGERS, MARKS, REPORT_JSON, STAMP};
use crate::saved::read_member;

/// For each trace, which accepted entries it matched.
type Matches = Mutex<Vec<Vec<bool>>>;

pub struct Batch<'a> {
    pub input: &'a Input,
    pub output: &'a Output,
    pub jobs: Option<NonZeroUsize>,
    pub shard: Option<Shard>,
}

impl Batch<'_> {
    /// Changes if the trace, the options or unstall do.
    fn stamp(&self, entry: &Entry) -> Option<String> {
        let metadata = entry.path.metadata().ok()?;
        let facts = (
            env!("CARGO_PKG_VERSION"),
            &entry.name,
            std::path::absolute(&entry.path).ok()?,
            metadata.len(),
            metadata.modified().ok()?,
            // A copy can keep the size and the time of another file, but not this.
            (metadata.ctime(), metadata.ctime_nsec()),
            PathBuf::from(format!("{}-wal", entry.path.display())).metadata().map_or(0, |log| log.len()),
            self.input.selection(),
            &self.output.ignore,
            &self.output.accept,
        );
        Some(blake3::hash(format!("{facts:?}").as_bytes()).to_hex().to_string())
    }

    /// Writes the trace's files if it is given a folder.
    fn analyze(&self, entry: &Entry, folder: Option<&Path>, matches: &Matches) -> Result<Member> {
        let request = self.input.request(entry.name.clone(), &self.output.ignore);
        let analysis = Analysis::new(request.open(&entry.path, &request.reading())?, &request.analysis);
        let answers =
            analysis.and_then(|analysis| Ok((self.output.examine(&analysis)?, analysis.ledgers()?, analysis)));
        let (Examined { report, accepted }, ledgers, analysis) =
            answers.with_context(|| entry.path.display().to_string())?;
        matches.lock().expect("no worker panics while it holds the lock").extend(accepted);
        if let Some(folder) = folder {
            report_files::write(folder, &report, || analysis.explorer(&report), Some(&ledgers))?;
        }
        let mut member = Member::new(entry.folder.clone(), &report);
        // A shard only saves them.
        member.ledgers = if self.shard.is_none() { ledgers.processes } else { Vec::new() };
        Ok(member)
    }

    /// A trace's summary, and whether its report was up to date already.
    fn refresh(&self, entry: &Entry, folder: &Path, matches: &Matches) -> Result<(Member, bool)> {
        let is_current = fs::read_to_string(folder.join(STAMP)).ok() == entry.stamp
            && MARKS.iter().all(|(name, _)| folder.join(name).exists());
        let saved = || read_member(&folder.join(REPORT_JSON), &folder.join(LEDGERS), entry.folder.clone());
        if let Some(Ok(member)) = is_current.then(saved) {
            return Ok((member, true));
        }
        let analyze = || {
            report_files::claim(folder, true)?;
            for old in fs::read_dir(folder)?.flatten() {
                let name = old.file_name().to_string_lossy().into_owned();
                if name.starts_with(files::PARTIAL)
                    || [STAMP, FAILURE].contains(&&*name)
                    || MARKS.iter().any(|own| own.0 == name)
                {
                    fs::remove_file(old.path())
                        .with_context(|| format!("could not replace {}", old.path().display()))?;
                }
            }
            self.analyze(entry, Some(folder), matches)
        };
        let member =
            analyze().inspect_err(|error| _ = files::write(&folder.join(FAILURE), describe(error).as_bytes()))?;
        files::write(&folder.join(STAMP), entry.stamp.as_deref().unwrap_or_default().as_bytes())?;
        Ok((member, false))
    }

    /// Lists the inputs, says what is not among them, and tells `merge` what to expect.
    fn plan(&self, traces: &[PathBuf]) -> Result<Manifest> {
        let Listing { mut inputs, problems, passed_over } = batch::list(traces);
        problems.iter().for_each(|(name, cause)| tell(&format!("error: {name}: {cause}")));
        if !passed_over.is_empty() {
            tell(&format!("Passed over, as hidden, outdated or no trace: {}.", list(&passed_over)));
        }
        inputs
            .iter_mut()
            .for_each(|entry| entry.stamp = Some(self.stamp(entry).unwrap_or_else(|| "unreadable".to_owned())));
        let manifest = Manifest { format_version: 1, inputs, problems };
        if let Some(out) = self.output.out.as_ref().filter(|out| !manifest.inputs.is_empty() || out.exists()) {
            layout::claim(out)?;
            files::write(&out.join(layout::MANIFEST), crate::render::json(&manifest)?.as_bytes())?;
        }
        Ok(manifest)
    }

    pub fn run(&self, traces: &[PathBuf]) -> Result<Judged> {
        let (Manifest { inputs, problems: unlisted, .. }, out) = (self.plan(traces)?, self.output.out.as_deref());
        if inputs.is_empty() {
            return Ok(Judged { outcome: Outcome::CouldNot, status: Status::CannotTell });
        }
        let shard = self.shard.unwrap_or(Shard { index: 0, count: 1 });
        let own: Vec<&Entry> = inputs.iter().skip(shard.index).step_by(shard.count).collect();
        let bar = progress::bar(own.len() as u64, "{spinner} [{bar:40}] {pos}/{len} traces ({elapsed})");
        bar.enable_steady_tick(progress::TICK);
        let (next, skipped, results) = (AtomicUsize::new(0), AtomicUsize::new(0), Mutex::new(Vec::new()));
        let matches = Matches::default();
        let work = || {
            while let Some((place, &entry)) =
                Some(next.fetch_add(1, Ordering::Relaxed)).and_then(|place| Some((place, own.get(place)?)))
            {
                let result = match out {
                    Some(out) => self.refresh(entry, &out.join(&entry.folder), &matches),
                    None => self.analyze(entry, None, &matches).map(|member| (member, false)),
                };
                let result =
                    result.inspect_err(|error| bar.suspend(|| complain(error))).map(|(member, was_current)| {
                        skipped.fetch_add(was_current.into(), Ordering::Relaxed);
                        member
                    });
                results.lock().expect("no worker panics while it holds the lock").push((place, result));
                bar.inc(1);
            }
        };
        let jobs = self.jobs.map_or_else(|| rayon::current_num_threads().min(8), usize::from);
        self.input.guard_memory(jobs.min(own.len()).max(1));
        std::thread::scope(|scope| (0..jobs.min(own.len())).for_each(|_| _ = scope.spawn(work)));
        bar.finish_and_clear();

        let mut results = results.into_inner().expect("no worker panics while it holds the lock");
        results.sort_by_key(|(place, _)| *place);
        let (mut members, mut problems) = (Vec::new(), unlisted);
        for (place, result) in results {
            match result {
                Ok(member) => members.push(member),
                Err(error) => problems.push((own[place].name.clone(), describe(&error))),
            }
        }
        let skipped = skipped.into_inner();
        tell(&format!(
            "{} analysed, {skipped} up to date, {} failed",
            counted(members.len() - skipped, "trace"),
            problems.len()
        ));
        // Only a run that has analysed every trace can tell that an entry matches in none.
        if let Some(accepted) = self.output.accept.as_ref().filter(|_| self.shard.is_none() && skipped == 0) {
            accepted.point_out(&matches.into_inner().expect("no worker panics while it holds the lock"));
        }
        let judged = if self.shard.is_none() {
            self.output.gates.check_job(&index::deliver(members, &problems, out, self.output.format)?)
        } else {
            let each = members.iter().map(|member| self.output.gates.check(member));
            let nothing = Judged { outcome: Outcome::Done, status: Status::Healthy };
            each.max_by_key(|judged| judged.outcome).unwrap_or(nothing)
        };
        Ok(Judged { outcome: if problems.is_empty() { judged.outcome } else { Outcome::CouldNot }, ..judged })
    }
}
