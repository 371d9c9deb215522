//! Sets of time, as sorted and disjoint spans.

/// A start and an end.
pub(crate) type Span = (i64, i64);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Intervals(Vec<Span>);

impl Intervals {
    /// The union of spans that come in order of their starts, cut to `within`.
    pub(crate) fn union(sorted: impl IntoIterator<Item = Span>, within: Span) -> Self {
        let mut merged: Vec<Span> = Vec::new();
        for (start, end) in sorted.into_iter().map(|span| clip(span, within)).filter(|(start, end)| start < end) {
            match merged.last_mut() {
                Some(last) if start <= last.1 => last.1 = last.1.max(end),
                _ => merged.push((start, end)),
            }
        }
        Self(merged)
    }

    /// How much of `span` is in the set.
    pub(crate) fn overlap(&self, span: Span) -> i64 {
        let first = self.0.partition_point(|&(_, end)| end <= span.0);
        self.0[first..].iter().take_while(|(start, _)| *start < span.1).map(|&own| overlap(own, span)).sum()
    }
}

pub(crate) fn clip(span: Span, within: Span) -> Span {
    (span.0.max(within.0), span.1.min(within.1))
}

pub(crate) fn overlap(a: Span, b: Span) -> i64 {
    let (start, end) = clip(a, b);
    (end - start).max(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_union_merges_and_is_cut_to_its_window() {
        let set = Intervals::union([(0, 4), (2, 3), (4, 6), (8, 8), (9, 20)], (1, 12));
        assert_eq!(set, Intervals(vec![(1, 6), (9, 12)]));
        assert_eq!([set.overlap((5, 10)), set.overlap((6, 9)), set.overlap((0, 99))], [2, 0, 8]);
    }
}
