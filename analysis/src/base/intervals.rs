//! Stretches of time, and sets of them.

use rayon::prelude::*;

/// Nanoseconds from the capture's start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: i64,
    pub end: i64,
}

impl Span {
    /// Wider than any capture, and narrow enough that its length does not overflow.
    pub(crate) const ALL: Self = Self::new(i64::MIN / 2, i64::MAX / 2);

    pub(crate) const fn new(start: i64, end: i64) -> Self {
        Self { start, end }
    }

    pub fn length(self) -> i64 {
        self.end - self.start
    }

    /// The part inside `within`. Its end comes before its start if there is none.
    pub(crate) fn clip(self, within: Self) -> Self {
        Self::new(self.start.max(within.start), self.end.min(within.end))
    }

    pub(crate) fn overlap(self, other: Self) -> i64 {
        self.clip(other).length().max(0)
    }

    /// Whether they share more than an end.
    pub(crate) fn meets(self, other: Self) -> bool {
        self.start < other.end && self.end > other.start
    }

    /// The nearest instant inside it.
    pub(crate) fn nearest(self, time: i64) -> i64 {
        time.clamp(self.start, self.end)
    }
}

/// Sorted and disjoint spans.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Intervals(Vec<Span>);

impl Intervals {
    /// The union of spans that come in order of their starts, cut to `within`.
    pub(crate) fn union(sorted: impl IntoIterator<Item = Span>, within: Span) -> Self {
        let mut merged: Vec<Span> = Vec::new();
        for span in sorted.into_iter().map(|span| span.clip(within)).filter(|span| span.length() > 0) {
            match merged.last_mut() {
                Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
                _ => merged.push(span),
            }
        }
        Self(merged)
    }

    /// Those that meet a span.
    pub(crate) fn meeting(&self, span: Span) -> &[Span] {
        let later = &self.0[self.0.partition_point(|own| own.end <= span.start)..];
        &later[..later.partition_point(|own| own.start < span.end)]
    }

    /// How much of `span` is in the set.
    pub(crate) fn overlap(&self, span: Span) -> i64 {
        self.meeting(span).iter().map(|own| own.overlap(span)).sum()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn length(&self) -> i64 {
        self.0.iter().map(|span| span.length()).sum()
    }
}

/// For rows in the order of their starts: the latest end up to each block of them. It tells which are long over.
#[derive(Default)]
pub(crate) struct Reach(Vec<i64>);

impl Reach {
    const BLOCK: usize = 256;

    pub(crate) fn new(rows: usize, end: impl Fn(usize) -> i64 + Sync) -> Self {
        let latest = |first: usize| (first..rows.min(first + Self::BLOCK)).map(&end).fold(i64::MIN, i64::max);
        let mut ends: Vec<i64> = (0..rows).into_par_iter().step_by(Self::BLOCK).with_min_len(16).map(latest).collect();
        (1..ends.len()).for_each(|block| ends[block] = ends[block].max(ends[block - 1]));
        Self(ends)
    }

    /// No row before this one lasts past `time`. It can lie beyond the last row.
    pub(crate) fn first_alive(&self, time: i64) -> usize {
        self.0.partition_point(|&end| end <= time) * Self::BLOCK
    }

    pub(crate) fn last_end(&self) -> Option<i64> {
        self.0.last().copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_long_row_keeps_its_block_alive() {
        let reach = Reach::new(1000, |row| if row == 300 { 900 } else { row as i64 });
        assert_eq!([0, 255, 899, 900, 999].map(|time| reach.first_alive(time)), [0, 256, 256, 768, 1024]);
    }

    #[test]
    fn a_union_merges_and_is_cut_to_its_window() {
        let spans = [(0, 4), (2, 3), (4, 6), (8, 8), (9, 20)].map(|(start, end)| Span::new(start, end));
        let set = Intervals::union(spans, Span::new(1, 12));
        assert_eq!(set, Intervals(vec![Span::new(1, 6), Span::new(9, 12)]));
        assert_eq!([(5, 10), (6, 9), (0, 99)].map(|(start, end)| set.overlap(Span::new(start, end))), [2, 0, 8]);
    }
}
