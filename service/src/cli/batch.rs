//! `unstall analyze` on many traces.

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use unstall_analysis::Analysis;
use unstall_analysis::units::counted;
use unstall_analysis::views::job::{self, Member};

use super::index;
use super::input::{Input, progress_bar};
use super::output::{Examined, Output};
use super::print::Outcome;
use crate::batch::layout::{FAILURE, MANIFEST, STAMP};
use crate::batch::{Entry, Manifest, Shard, list};
use crate::files;
use crate::messages::{complain, describe, tell};
use crate::saved::read_member;

const REPORT_FILES: [&str; 4] = [files::REPORT_JSON, files::REPORT_HTML, files::REPORT_PNG, files::LEDGERS];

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
            self.input.selection(),
            &self.output.ignore,
            &self.output.accept,
        );
        Some(blake3::hash(format!("{facts:?}").as_bytes()).to_hex().to_string())
    }

    /// Writes the trace's files if it is given a folder.
    fn analyze(&self, entry: &Entry, folder: Option<&Path>, matches: &Matches) -> Result<Member> {
        let request = self.input.request(entry.name.clone(), &self.output.ignore);
        let analysis = Analysis::new(unstall_ingest::open(&entry.path, &request.reading())?, &request.analysis);
        let answers = analysis.and_then(|analysis| Ok((self.output.examine(&analysis)?, analysis.ledgers()?)));
        let (Examined { report, explorer, accepted }, ledgers) =
            answers.with_context(|| entry.path.display().to_string())?;
        matches.lock().expect("no worker panics while it holds the lock").extend(accepted);
        if let Some((folder, explorer)) = folder.zip(explorer) {
            files::write_ledgers(folder, &ledgers)?;
            files::write_report(folder, &report, &explorer)?;
        }
        let mut member = Member::new(entry.folder.clone(), &report);
        // A shard only saves them.
        member.ledgers = if self.shard.is_none() { ledgers.processes } else { Vec::new() };
        Ok(member)
    }

    /// A trace's summary, and whether its report was up to date already.
    fn refresh(&self, entry: &Entry, folder: &Path, matches: &Matches) -> Result<(Member, bool)> {
        let stamp = self.stamp(entry);
        let is_current = stamp.is_some()
            && fs::read_to_string(folder.join(STAMP)).ok() == stamp
            && REPORT_FILES.iter().all(|name| folder.join(name).exists());
        let saved =
            || read_member(&folder.join(files::REPORT_JSON), &folder.join(files::LEDGERS), entry.folder.clone());
        if let Some(Ok(member)) = is_current.then(saved) {
            return Ok((member, true));
        }
        files::create_folder(folder)?;
        for old in fs::read_dir(folder)?.flatten() {
            let name = old.file_name().to_string_lossy().into_owned();
            if name.starts_with(files::PARTIAL)
                || [STAMP, FAILURE].contains(&name.as_str())
                || REPORT_FILES.contains(&name.as_str())
            {
                fs::remove_file(old.path()).with_context(|| format!("could not replace {}", old.path().display()))?;
            }
        }
        let member = self
            .analyze(entry, Some(folder), matches)
            .inspect_err(|error| _ = files::write(&folder.join(FAILURE), describe(error).as_bytes()))?;
        files::write(&folder.join(STAMP), stamp.unwrap_or_default().as_bytes())?;
        Ok((member, false))
    }

    pub fn run(&self, traces: &[PathBuf]) -> Result<Outcome> {
        let (inputs, errors) = list(traces);
        errors.iter().for_each(complain);
        if inputs.is_empty() {
            return Ok(Outcome::CouldNot);
        }
        let out = self.output.out.as_deref();
        if let Some(out) = out {
            files::create_folder(out)?;
            files::write(
                &out.join(MANIFEST),
                crate::render::json(&Manifest { format_version: 1, inputs: inputs.clone() })?.as_bytes(),
            )?;
        }
        let shard = self.shard.unwrap_or(Shard { index: 0, count: 1 });
        let own: Vec<&Entry> = inputs.iter().skip(shard.index).step_by(shard.count).collect();
        let bar = progress_bar(own.len() as u64, "[{bar:40}] {pos}/{len} traces, {eta} left");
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
        std::thread::scope(|scope| (0..jobs.min(own.len())).for_each(|_| _ = scope.spawn(work)));
        bar.finish_and_clear();

        let mut results = results.into_inner().expect("no worker panics while it holds the lock");
        results.sort_by_key(|(place, _)| *place);
        let (mut members, mut problems) = (Vec::new(), Vec::new());
        for (place, result) in results {
            match result {
                Ok(member) => members.push(member),
                Err(error) => problems.push((own[place].name.clone(), describe(&error))),
            }
        }
        let gates = members.iter().map(|member| self.output.gates.check(member)).max().unwrap_or(Outcome::Done);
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
        if self.shard.is_none() {
            index::deliver(&job::merge(members), &problems, out, self.output.format)?;
        }
        Ok(if problems.is_empty() && errors.is_empty() { gates } else { Outcome::CouldNot })
    }
}
