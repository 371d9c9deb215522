//! Words for the rows of a timeline.

use std::cmp::Reverse;

use unstall_ingest::StreamKind;

use super::{Stream, Timeline};
use crate::base::{CallId, OpId, ProcessId, StreamId, ThreadId, bytes, counted, grouped, list, shorten};
use crate::timeline::Place;

impl Stream {
    fn shown_number(&self) -> u32 {
        self.number.unwrap_or(u32::MAX)
    }
}

impl Timeline {
    pub(crate) fn op_name(&self, op: OpId) -> String {
        shorten(&self.shape(op).name, 60)
    }

    /// The distinct names of some work, most frequent first.
    pub(crate) fn op_names(&self, ops: impl IntoIterator<Item = OpId>) -> String {
        let mut groups = grouped(ops.into_iter().take(10_000), |&op| &self.shape(op).name);
        groups.sort_by_key(|group| Reverse(group.len()));
        list(&groups.iter().map(|group| self.op_name(group[0])).collect::<Vec<_>>())
    }

    /// The distinct names of some calls, most frequent first.
    pub(crate) fn names_of_calls(&self, calls: impl IntoIterator<Item = CallId>) -> String {
        let mut groups = grouped(calls, |&call| self.calls[call].name);
        groups.sort_by_key(|group| Reverse(group.len()));
        list(&groups.iter().map(|group| shorten(self.call_name(group[0]), 60)).collect::<Vec<_>>())
    }

    /// A stream's process id, GPU number and own number: the order in which streams are shown.
    pub(crate) fn stream_key(&self, stream: StreamId) -> (u32, u32, u32) {
        let stream = &self.streams[stream];
        (self.processes[stream.process].pid, self.devices[stream.device].id, stream.shown_number())
    }

    /// None unless it tells the process from all others.
    fn rank_of(&self, process: ProcessId) -> Option<u32> {
        let rank = self.processes[process].rank?;
        let ranks = || {
            self.streams.iter().filter(|other| other.process != process).map(|other| self.processes[other.process].rank)
        };
        (ranks().next().is_some() && ranks().all(|other| other != Some(rank))).then_some(rank)
    }

    /// The GPU and the process are named only where there are several.
    fn describe_stream(&self, id: StreamId, [default, on_gpu, of_rank, in_process]: [&str; 4]) -> String {
        let (stream, (pid, gpu, number)) = (&self.streams[id], self.stream_key(id));
        let mut name = if stream.kind == StreamKind::Default { default.to_owned() } else { format!("stream {number}") };
        if self.devices.len() > 1 {
            name += &format!("{on_gpu} {gpu}");
        }
        if self.streams.iter().any(|other| other.process != stream.process) {
            let rank = self.rank_of(stream.process).map(|rank| format!("{of_rank} {rank}"));
            name += &rank.unwrap_or_else(|| format!("{in_process} {pid}"));
        }
        name
    }

    /// For a sentence: `stream 13`, or `the default stream of GPU 1`.
    pub(crate) fn stream_name(&self, stream: StreamId) -> String {
        self.describe_stream(stream, ["the default stream", " of GPU", " of rank", " in process"])
    }

    /// For the margin of a chart: `default stream, GPU 1`.
    pub(crate) fn stream_label(&self, stream: StreamId) -> String {
        self.describe_stream(stream, ["default stream", ", GPU", ", rank", ", pid"])
    }

    pub(crate) fn stream_of(&self, op: OpId) -> String {
        self.stream_name(self.ops[op].stream)
    }

    /// The streams of some work: `streams 13 and 14`, or a count of many.
    pub(crate) fn streams_of(&self, ops: impl IntoIterator<Item = OpId>) -> String {
        let streams = crate::base::distinct(ops.into_iter().map(|op| self.ops[op].stream));
        let mut numbers: Vec<u32> = streams.iter().map(|&stream| self.streams[stream].shown_number()).collect();
        numbers.sort_unstable();
        match streams.len() {
            1 => self.stream_name(streams[0]),
            2..=4 => format!("streams {}", list(&numbers.iter().map(u32::to_string).collect::<Vec<_>>())),
            count => counted(count, "stream"),
        }
    }

    pub(crate) fn thread_name(&self, thread: ThreadId) -> String {
        let thread = &self.threads[thread];
        let name = if thread.name.is_empty() { String::new() } else { format!(" ({})", shorten(&thread.name, 20)) };
        let rank = self.rank_of(thread.process).map_or(String::new(), |rank| format!("rank {rank}, "));
        format!("{rank}thread {}{name}", thread.tid)
    }

    /// The kernels that its thread launched before and after a call.
    pub(crate) fn neighbours(&self, call: CallId) -> Option<String> {
        let name = |calls: &mut dyn Iterator<Item = CallId>| {
            calls.take(1000).find_map(|call| self.launched(call)).map(|op| self.op_name(op))
        };
        match (name(&mut self.calls_before(call)), name(&mut self.calls_after(call))) {
            _ if self.launched(call).is_some() => {
                name(&mut [call].into_iter()).map(|own| format!("the launch of {own}"))
            }
            (Some(before), Some(after)) => Some(format!("after {before}, before {after}")),
            (before, after) => {
                before.map(|before| format!("after {before}")).or(after.map(|after| format!("before {after}")))
            }
        }
    }

    /// Where the pause before a call lies: `between train.py:31 and train.py:39`, or `before the launch of embed`.
    pub(crate) fn whereabouts(&self, call: CallId) -> String {
        let before = self.calls[call].previous.map(|before| &self.places[self.calls[before].site]);
        let before = before.filter(|place| place.source().is_some()).map_or(String::new(), Place::label);
        match (self.places[self.calls[call].site].label(), self.calls[call].op) {
            (site, _) if !before.is_empty() && !site.is_empty() && before != site => {
                format!("between {before} and {site}")
            }
            (site, _) if !site.is_empty() => format!("in {site}"),
            (_, Some(op)) if self.computes(op) => format!("before the launch of {}", self.op_name(op)),
            (_, Some(op)) => format!("before a {} of {}", self.op_name(op), bytes(self.shape(op).bytes)),
            _ => format!("before {}", shorten(self.call_name(call), 60)),
        }
    }

    pub(crate) fn thread_of(&self, call: CallId) -> String {
        self.thread_name(self.calls[call].thread)
    }
}
