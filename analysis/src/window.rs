//! The stretch of a trace that is judged.

use std::ops::Range;

use unstall_ingest::NONE;

use crate::intervals::Span;
use crate::timeline::Timeline;
use crate::units::{list, time};
use crate::{Error, Selection};

#[derive(Clone, Debug)]
pub(crate) struct Window {
    pub from: i64,
    pub to: i64,
    /// The calls that start in it.
    pub calls: Range<u32>,
    /// For an NVTX window: the thread that closes its last range, and when.
    pub closing: Option<(u32, i64)>,
    pub label: String,
}

impl Window {
    pub(crate) fn between(timeline: &Timeline, (from, to): Span) -> Self {
        let first_from = |time: i64| timeline.calls.start.partition_point(|&start| start < time) as u32;
        Self {
            from,
            to,
            calls: first_from(from)..first_from(to),
            closing: None,
            label: format!("{} to {}", time(from), time(to)),
        }
    }

    pub(crate) fn select(timeline: &Timeline, selection: &Selection) -> Result<Self, Error> {
        let (work, end) = (&timeline.trace.work, timeline.trace.capture.end);
        let all_work = work.start.first().copied().zip(work.end.iter().copied().max());
        match selection {
            Selection::Work => {
                let label =
                    if all_work.is_some() { "from the first GPU work to the last" } else { "the whole capture" };
                let mut window =
                    Self { label: label.to_owned(), ..Self::between(timeline, all_work.unwrap_or((0, end))) };
                // The call that issued the first work began before it, and belongs to the window all the same.
                window.calls.start =
                    timeline.call_of(0).map_or(window.calls.start, |call| call.min(window.calls.start));
                Ok(window)
            }
            &Selection::Between { from, to } => {
                // An open side stops where the default window does, unless the other side lies beyond that.
                let (first, last) = all_work.filter(|_| timeline.trace.capture.part.is_none()).unwrap_or((0, end));
                let start = from.unwrap_or(if to.is_some_and(|to| to <= first) { 0 } else { first });
                let stop = to.unwrap_or(if start >= last { end } else { last }).min(end);
                if start >= stop {
                    return Err(Error::EmptyWindow(format!(
                        "it runs from {} to {}, and the capture lasts {}",
                        time(start),
                        time(to.unwrap_or(end)),
                        time(end)
                    )));
                }
                Ok(Self::between(timeline, (start, stop)))
            }
            Selection::Nvtx(name) => Self::of_range(timeline, name),
        }
    }

    fn of_range(timeline: &Timeline, name: &str) -> Result<Self, Error> {
        let (ranges, names) = (&timeline.trace.ranges, &timeline.trace.range_names);
        let wanted: Vec<bool> = names.iter().map(|known| known.text == name).collect();
        let rows = || (0..ranges.len()).filter(|&row| wanted[ranges.name[row] as usize]);
        let Some((first, last)) = rows().next().zip(rows().max_by_key(|&row| ranges.end[row])) else {
            let mut longest = vec![0; names.len()];
            (0..ranges.len())
                .for_each(|row| longest[ranges.name[row] as usize] += (ranges.end[row] - ranges.start[row]) >> 10);
            let mut known: Vec<_> =
                longest.into_iter().zip(names).map(|(time, name)| (-time, format!("\"{}\"", name.text))).collect();
            known.sort_unstable();
            let known: Vec<String> = known.into_iter().map(|(_, name)| name).collect();
            let known = if known.is_empty() {
                "it has no closed NVTX ranges at all".to_owned()
            } else {
                format!("it has {}", list(&known))
            };
            return Err(Error::NoSuchRange { name: name.to_owned(), known });
        };
        let mut window = Self::between(timeline, (ranges.start[first], ranges.end[last]));
        let issued = window.calls.clone().filter_map(|call| timeline.work_span(call)).map(|(_, end)| end);
        window.closing = Some((ranges.thread[last], window.to));
        window.to = issued.fold(window.to, i64::max);
        window.label = format!("NVTX range \"{name}\"");
        Ok(window)
    }

    pub(crate) fn span(&self) -> Span {
        (self.from, self.to)
    }

    pub(crate) fn length(&self) -> i64 {
        self.to - self.from
    }

    /// The work that runs in it, by start.
    pub(crate) fn ops<'a>(&'a self, timeline: &'a Timeline) -> impl Iterator<Item = u32> + Clone + 'a {
        let work = &timeline.trace.work;
        (0..work.start.partition_point(|&start| start < self.to) as u32).filter(|&op| work.end[op as usize] > self.from)
    }

    /// Whether any of that work can be replayed.
    pub(crate) fn has_work(&self, timeline: &Timeline) -> bool {
        self.ops(timeline).any(|op| timeline.links.call[op as usize] != NONE)
    }
}
