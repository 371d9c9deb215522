//! What one rank saves for its job, so that a merge needs no trace. Times are nanoseconds of the rank's own clock.

use serde::{Deserialize, Serialize};
use unstall_ingest::{Verb, printable};

use crate::report::Finding;

pub const LEDGER_VERSION: u32 = 1;
/// Of NCCL's kernels, and of others that may act as collectives. Those round the window are kept.
pub(super) const MOST_COLLECTIVES: usize = 16_384;
pub(super) const MOST_LOOKALIKES: usize = 4096;
pub(super) const MOST_FIXES: usize = 3;
/// No time lies further from a capture's start.
const LONGEST: i64 = 1 << 48;

/// The file beside a report: one ledger for each process of its trace.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Ledgers {
    pub format_version: u32,
    pub processes: Vec<Ledger>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Ledger {
    pub(super) pid: u32,
    pub(super) rank: Option<u32>,
    /// How many ranks its job has.
    pub(super) ranks: Option<u32>,
    pub(super) window: [i64; 2],
    /// 0 unless the window consists of steps.
    pub(super) steps: u64,
    /// When it was last seen.
    pub(super) end: i64,
    pub(super) kinds: Vec<Kind>,
    /// These four are columns, with a row for each kernel, by start.
    pub(super) kind: Vec<u32>,
    pub(super) start: Vec<i64>,
    pub(super) length: Vec<i64>,
    /// How long its GPU had run anything but NCCL when the kernel started.
    pub(super) worked: Vec<i64>,
    /// The kinds of the collectives that it launched and that never finished.
    pub(super) unfinished: Vec<u32>,
    /// When it hung in the first of those, if it did.
    pub(super) hung_since: Option<i64>,
    /// What it did last.
    pub(super) last: String,
    /// Its largest kernels, with their time in the window.
    pub(super) kernels: Vec<(String, i64)>,
    /// Where its GPU most waits for the host's own code, in brackets after a space, if that is known.
    pub(super) idles_at: String,
    pub(super) fixes: Vec<Fix>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Kind {
    pub name: String,
    /// It is not NCCL's, and only its times can show that it acts as a collective.
    pub is_lookalike: bool,
    pub group: Option<u64>,
    /// Which of the rank's streams for NCCL it ran on, which stands for its group where that is not known.
    pub stream: u32,
    pub verb: Verb,
    pub peer: Option<u32>,
    pub bytes: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Fix {
    /// Empty for all warnings' fixes together.
    pub rule: String,
    pub site: String,
    pub title: String,
    pub advice: String,
    pub is_host_work: bool,
    pub shifts: Shifts,
}

/// By how many microseconds each kernel starts and ends earlier when its rank alone is replayed with a fix.
pub(super) type Shifts = Vec<[i32; 2]>;

impl Ledger {
    /// For a report that was saved without one: all its collectives as one, which ends for every rank at once.
    pub(super) fn of_totals(collective_ns: i64, window_ns: i64) -> Self {
        let (kinds, window) = (vec![Kind::default()], [-window_ns.max(collective_ns), 1]);
        let (start, length) = (vec![-collective_ns], vec![collective_ns]);
        Self { kinds, window, kind: vec![0], start, length, worked: vec![0], ..Self::default() }
    }

    pub(super) fn kind_of(&self, row: usize) -> &Kind {
        &self.kinds[self.kind[row] as usize]
    }

    pub(super) fn end_of(&self, row: usize) -> i64 {
        self.start[row] + self.length[row]
    }

    pub(super) fn is_in_window(&self, row: usize) -> bool {
        (self.window[0]..self.window[1]).contains(&self.start[row])
    }

    pub(super) fn hang(&mut self, finding: &Finding) {
        if !finding.in_collective {
            // A collective that it had launched is queued behind its own hang, and was never entered.
            (self.last, self.unfinished) = (finding.title.clone(), Vec::new());
            return;
        }
        self.hung_since = finding.since_ns;
        // Without NCCL's ranges, an export shows only by the pattern of launches that it is like the last one.
        let last = self.kind.iter().copied().rfind(|&kind| !self.kinds[kind as usize].is_lookalike);
        self.unfinished.extend(last.filter(|_| self.unfinished.is_empty()));
    }

    pub(super) fn communicates(&self) -> bool {
        self.kinds.iter().any(|kind| !kind.is_lookalike)
    }

    /// For one that was read from a file, which may come from anyone. None if its parts do not fit together.
    pub fn checked(mut self) -> Option<Self> {
        let rows = self.kind.len();
        let columns = [&self.start, &self.length, &self.worked];
        let times = || columns.into_iter().flatten().chain(&self.window).chain(&self.hung_since).chain([&self.end]);
        let is_sound = rows <= MOST_COLLECTIVES + MOST_LOOKALIKES
            && columns.map(Vec::len) == [rows; 3]
            && self.fixes.iter().all(|fix| fix.shifts.len() == rows)
            && self.kind.iter().chain(&self.unfinished).all(|&kind| (kind as usize) < self.kinds.len())
            && self.length.iter().all(|&length| length >= 0)
            && times().all(|time| (-LONGEST..LONGEST).contains(time));
        let fixes =
            self.fixes.iter_mut().flat_map(|fix| [&mut fix.rule, &mut fix.site, &mut fix.title, &mut fix.advice]);
        let names =
            self.kinds.iter_mut().map(|kind| &mut kind.name).chain(self.kernels.iter_mut().map(|(name, _)| name));
        fixes.chain(names).chain([&mut self.last, &mut self.idles_at]).for_each(|text| *text = printable(text));
        is_sound.then_some(self)
    }
}
