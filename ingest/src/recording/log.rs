//! Turns one process's records into rows.

use rustc_hash::FxHashMap;
use unstall_recorder::format::{self, Header, NO_STREAM, Record, State, Trouble};

use super::calls::Calls;
use super::entries::{frames, text};
use super::pending::Outstanding;
use super::shared::{ShapeKey, Shared};
use crate::builder::{Op, Range, append};
use crate::intern::Memo;
use crate::{Device, Ending, Loss, NONE, Process, Request, StreamKind, Verb, nccl, printable};

/// The indexes that a log's own numbers have in the trace.
#[derive(Default)]
pub(super) struct Numbers {
    about: Process,
    /// A process that only ever used NVTX never gets one.
    process: Option<u32>,
    texts: FxHashMap<u32, u32>,
    pub stacks: FxHashMap<u32, u32>,
    threads: FxHashMap<u32, u32>,
    thread_names: FxHashMap<u32, String>,
    streams: Memo<(u32, u32)>,
    contexts: Memo<u32>,
    /// The ordinal of each context's GPU, by the context's index.
    ordinals: FxHashMap<u32, u32>,
    own_streams: Vec<u32>,
}

impl Numbers {
    pub(super) fn text(&self, id: u32) -> u32 {
        self.texts.get(&id).copied().unwrap_or(NONE)
    }

    pub(super) fn process(&mut self, shared: &mut Shared) -> u32 {
        *self.process.get_or_insert_with(|| append(&mut shared.trace.processes, self.about.clone()))
    }

    pub(super) fn thread(&mut self, shared: &mut Shared, tid: u32) -> u32 {
        let process = self.process(shared);
        *self.threads.entry(tid).or_insert_with(|| {
            let thread = shared.trace.add_thread(process, tid);
            shared.trace.threads[thread as usize].name = self.thread_names.remove(&tid).unwrap_or_default();
            thread
        })
    }

    /// A stream's number is unique in its process. [`NO_STREAM`] gives a stand-in for the whole context.
    pub(super) fn stream(&mut self, shared: &mut Shared, id: u32, context: impl FnOnce() -> u32 + Copy) -> u32 {
        let process = self.process(shared);
        self.streams.get((id, if id == NO_STREAM { context() } else { 0 }), |_| {
            let context = self.contexts.get(context(), |_| shared.contexts);
            shared.contexts = shared.contexts.max(context + 1);
            self.own_streams.push(shared.trace.add_stream(process, context, 0, id, StreamKind::Unknown));
            shared.trace.streams.len() as u32 - 1
        })
    }
}

#[derive(Default)]
pub(super) struct Log {
    header: Header,
    numbers: Numbers,
    calls: Calls,
    outstanding: Outstanding,
    sampled: super::samples::Sampled,
    /// Older events were overwritten, so the first work may lack its calls.
    is_cut: bool,
    first_id: Option<u32>,
    /// Events from before this are left out, as their work has no times.
    timed_since: u64,
    devices: FxHashMap<u32, (u32, Device)>,
    /// Their `thread` is still the system's id. An open one has no end.
    ranges: Vec<(Range, bool)>,
    /// The open ranges, by thread and domain if they were pushed, else by id.
    open_ranges: FxHashMap<(u32, u32, u32), Vec<usize>>,
}

fn range_key(tid: u32, domain: u32, id: u32) -> (u32, u32, u32) {
    if id == 0 { (tid, domain, 0) } else { (0, 0, id) }
}

/// From NCCL 2.26 on a payload begins with the group, and before that with the size. The peer follows the size.
fn request(bare: Request, name: &str, payload: &[u8]) -> Request {
    let words: Vec<u64> = payload.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
    let has_group = words.len() >= if matches!(name, "ncclAllGather" | "ncclAlltoAll") { 2 } else { 3 };
    let word = |at: usize| words.get(at + usize::from(has_group)).copied();
    let peer = word(1).filter(|_| bare.verb != Verb::Collective).map(|peer| peer as u32);
    Request { group: has_group.then(|| words[0]), bytes: word(0).unwrap_or(0), peer, ..bare }
}

impl Log {
    pub(super) fn new(header: Header) -> Self {
        let mut log = Self { header, ..Self::default() };
        log.numbers.about.pid = header.pid;
        log
    }

    /// CUPTI's ids wrap round after some hours of calls, so where the start is gone they are counted anew.
    fn renumber(&mut self, record: &mut Record) {
        const ROOM: u32 = 1 << 24;
        if let Record::Enter { correlation, .. } = *record {
            self.first_id.get_or_insert(correlation.saturating_sub(ROOM));
        }
        if let Record::Enter { correlation, .. }
        | Record::Aim { correlation, .. }
        | Record::Kernel { correlation, .. }
        | Record::Copy { correlation, .. }
        | Record::Memset { correlation, .. } = record
        {
            *correlation = correlation.wrapping_sub(self.first_id.unwrap_or(0));
        }
    }

    pub(super) fn add(&mut self, shared: &mut Shared, mut record: Record, tail: &[u8]) {
        if matches!(record, Record::Enter { time, .. } | Record::Open { time, .. } if time < self.timed_since) {
            return;
        }
        if self.is_cut {
            self.renumber(&mut record);
        }
        let numbers = &mut self.numbers;
        match record {
            Record::Enter { .. }
            | Record::Aim { .. }
            | Record::Launch { .. }
            | Record::Exit { .. }
            | Record::Memory { .. } => {
                self.calls.add(shared, numbers, &mut self.outstanding, record);
            }
            Record::Kernel {
                start,
                end,
                stream,
                correlation,
                name,
                blocks,
                threads,
                registers,
                shared_bytes,
                cooperative,
            } => {
                let (name, cooperative) = (numbers.text(name), cooperative != 0);
                let key = ShapeKey::Kernel { name, blocks, threads, registers, shared_bytes, cooperative };
                self.work(shared, (start, end), stream, correlation, key);
            }
            Record::Copy { start, end, stream, correlation, bytes, kinds } => {
                self.work(shared, (start, end), stream, correlation, ShapeKey::Copy { bytes, kinds });
            }
            Record::Memset { start, end, stream, correlation, bytes } => {
                self.work(shared, (start, end), stream, correlation, ShapeKey::Memset { bytes });
            }
            Record::Open { tid, time, domain, name, id } => {
                let (domain, start) = (numbers.text(domain), shared.time(time));
                if let Some(verb) = nccl::verb_of(shared.text(numbers.text(name))) {
                    let bare = Request { thread: numbers.thread(shared, tid), time: start, verb, ..Request::default() };
                    shared.trace.requests.push(request(bare, shared.text(numbers.text(name)), tail));
                }
                let name = shared.range_name(domain, numbers.text(name));
                self.open_ranges.entry(range_key(tid, domain, id)).or_default().push(self.ranges.len());
                self.ranges.push((Range { start, end: start, thread: tid, name }, false));
                shared.other_bytes += crate::options::BYTES_PER_ROW;
            }
            Record::Close { tid, time, domain, id } => {
                let key = range_key(tid, numbers.text(domain), id);
                if let Some(open) = self.open_ranges.get_mut(&key).and_then(Vec::pop) {
                    (self.ranges[open].0.end, self.ranges[open].1) = (shared.time(time), true);
                }
            }
            Record::Sampled { .. } | Record::Frame { .. } | Record::Sample { .. } => {
                self.sampled.add(shared, numbers, record, tail)
            }
            Record::Cost { name, nanoseconds } => {
                let name = shared.call_name(numbers.text(name));
                shared.costs.entry(name).or_default().push(nanoseconds);
            }
            Record::Overwritten { .. } => self.is_cut = true,
            Record::Timed { since: Record::NEVER } => self.calls.untimed = Some(Default::default()),
            Record::Timed { since } => (self.calls.untimed, self.timed_since, self.is_cut) = (None, since, true),
            _ => self.define(shared, record, tail),
        }
    }

    fn work(&mut self, shared: &mut Shared, (start, end): (u64, u64), stream: u32, correlation: u32, key: ShapeKey) {
        let has_no_call = self.is_cut && self.calls.first.is_none_or(|(_, first)| correlation < first);
        if has_no_call || self.calls.untimed.is_some() {
            return;
        }
        // The branches of a graph run in streams that no call names.
        let stream = self.numbers.stream(shared, stream, || self.outstanding.context_of(correlation));
        if end == 0 {
            return self.outstanding.add_unended(correlation, stream, key);
        }
        let shape = shared.shape(key);
        self.outstanding.has_ended(stream, correlation);
        shared.trace.work.push(Op { start: shared.time(start), end: shared.time(end), stream, correlation, shape });
    }

    /// The records that are no events.
    fn define(&mut self, shared: &mut Shared, record: Record, tail: &[u8]) {
        let numbers = &mut self.numbers;
        match record {
            Record::Text { id } => _ = numbers.texts.insert(id, shared.add_text(text(tail))),
            Record::Thread { tid } => _ = numbers.thread_names.insert(tid, text(tail)),
            Record::Process { time, utc, rank, launch_blocking, connections } => {
                (numbers.about.name, numbers.about.rank) = (text(tail), rank.checked_sub(1));
                let capture = &mut shared.trace.capture;
                shared.origin.get_or_insert(time);
                capture.utc_start_ns = capture.utc_start_ns.or(utc.try_into().ok());
                capture.launch_blocking |= launch_blocking != 0;
                capture.connections = capture.connections.or(connections.checked_sub(1));
            }
            Record::Device {
                ordinal,
                identity,
                sms,
                threads_per_sm,
                blocks_per_sm,
                registers_per_sm,
                shared_bytes_per_sm,
                copy_engines,
                compute_major,
            } => {
                let (id, name, warps_per_sm) = (ordinal, text(tail), threads_per_sm / 32);
                let device = Device {
                    id,
                    name,
                    sms,
                    warps_per_sm,
                    blocks_per_sm,
                    registers_per_sm,
                    shared_bytes_per_sm,
                    copy_engines,
                    compute_major,
                };
                self.devices.insert(ordinal, (identity, device));
            }
            Record::Stream { id, context, device, kind } => {
                let stream = numbers.stream(shared, id, || context);
                let stream = &mut shared.trace.streams[stream as usize];
                numbers.ordinals.insert(stream.context, device);
                stream.kind = match format::StreamKind::of(kind) {
                    Some(format::StreamKind::Default) => StreamKind::Default,
                    Some(format::StreamKind::Blocking) => StreamKind::Blocking,
                    Some(format::StreamKind::NonBlocking) => StreamKind::NonBlocking,
                    _ => StreamKind::Unknown,
                };
            }
            Record::PythonStack { id } => {
                let frame =
                    |[function, file, line]: [u32; 3]| shared.frame(numbers.text(function), numbers.text(file), line);
                let stack = frames(tail).map(frame).collect();
                numbers.stacks.insert(id, append(&mut shared.trace.stacks, stack));
            }
            Record::NativeStack { id } => {
                let stack = append(&mut shared.trace.stacks, Vec::new());
                shared
                    .native_stacks
                    .push((stack, frames(tail).map(|[binary, address]| (numbers.text(binary), address)).collect()));
                numbers.stacks.insert(id, stack);
            }
            Record::Origin { name, stack } => {
                let origin = numbers.stacks.get(&stack).copied().unwrap_or(NONE);
                self.outstanding.origins.entry(numbers.text(name)).or_insert(origin);
            }
            Record::Symbol { binary, address, function, file, line } => {
                let frame = shared.frame(numbers.text(function), numbers.text(file), line);
                shared.symbols.entry((numbers.text(binary), address)).or_default().push(frame);
            }
            Record::Line { file, line } => {
                let file = printable(shared.text(numbers.text(file)));
                shared.trace.lines.insert((file, line), text(tail));
            }
            Record::Job { ranks } => shared.trace.capture.ranks = Some(ranks),
            Record::Trouble { kind } => {
                let detail = printable(&text(tail));
                // Version 1 subscribed again when CUDA was started twice, and was refused by itself.
                let is_own_refusal = self.header.fetched != 0 && detail.contains("MULTIPLE_SUBSCRIBERS");
                let loss = Trouble::of(kind).filter(|_| !is_own_refusal).map(|trouble| match trouble {
                    Trouble::NoCupti => Loss::NoCupti("no CUPTI of CUDA 11.8 or later was found".to_owned()),
                    Trouble::CuptiRefused => Loss::NoCupti(format!("CUPTI answered {detail}")),
                    Trouble::UnknownCupti => {
                        Loss::NoCupti(format!("CUPTI has version {detail}, and unstall knows those of CUDA 11.8 to 13"))
                    }
                    Trouble::UnknownPython => Loss::UnknownPython(detail),
                    Trouble::OtherProfiler => Loss::OtherProfiler(detail),
                    Trouble::NoSamples => Loss::NoSamples(detail),
                    Trouble::Dropped => Loss::Dropped,
                });
                shared.trace.capture.losses.extend(loss);
            }
            Record::Ending { kind, code } => {
                shared.is_closed = true;
                shared.trace.capture.ended_at = (self.header.alive != 0).then(|| shared.time(self.header.alive));
                shared.trace.capture.ending = match format::Ending::of(kind) {
                    Some(format::Ending::Exit) => Ending::Exited(code),
                    Some(format::Ending::Signal) => Ending::Killed(code),
                    Some(format::Ending::Stopped) => Ending::Stopped((code != 0).then_some(code)),
                    None => Ending::Unknown,
                };
            }
            _ => {}
        }
    }

    /// Rows that only [`Self::finish`] adds.
    pub(super) fn rows_to_come(&self) -> u64 {
        self.calls.untimed.as_ref().map_or(0, |untimed| untimed.len() as u64)
    }

    /// The header speaks of the log's end, which the file has lost.
    pub(super) fn forget_end(&mut self) {
        self.header = Header { version: self.header.version, pid: self.header.pid, ..Header::default() };
    }

    pub(super) fn finish(mut self, shared: &mut Shared) {
        let (state, alive) = (State::of(self.header.state), shared.time(self.header.alive));
        shared.trace.capture.losses.extend(match state {
            Some(State::OverLimit) => Some(Loss::OverLimit(alive)),
            Some(State::DiskFull) => Some(Loss::DiskFull(alive)),
            _ => None,
        });
        let Some(process) = self.numbers.process else { return };
        let cut = self.calls.first.filter(|_| self.is_cut).map(|(time, _)| time);
        shared.trace.capture.kept_from = shared.trace.capture.kept_from.max(cut);
        let last_seen = alive.max(self.calls.latest);
        let is_untimed = self.calls.untimed.is_some();
        shared.trace.processes[process as usize].is_untimed = is_untimed;
        self.calls.finish(shared, &mut self.outstanding, last_seen);
        let has_all_times = self.header.fetched == Header::ALL_FETCHED && !is_untimed;
        let pending = self.outstanding.finish(shared, process, has_all_times);
        let about = &mut shared.trace.processes[process as usize];
        (about.last_seen, about.unfinished) = (Some(last_seen), pending.len() as u64);
        let is_true = self.header.version > 1 || matches!(state, Some(State::Stopped | State::Exited));
        let fetched = if is_true && !is_untimed { shared.time(self.header.fetched) } else { 0 };
        let timed_until = if has_all_times { last_seen } else { fetched };
        shared.trace.processes[process as usize].timed_until = timed_until;
        shared.trace.pending.extend(pending);

        for (range, is_closed) in self.ranges {
            let thread = self.numbers.thread(shared, range.thread);
            shared.trace.ranges.push(Range { thread, end: if is_closed { range.end } else { last_seen }, ..range });
        }
        for &stream in &self.numbers.own_streams {
            let ordinal =
                self.numbers.ordinals.get(&shared.trace.streams[stream as usize].context).copied().unwrap_or(0);
            let unknown = || (ordinal, Device { id: ordinal, ..Device::default() });
            let (identity, device) = self.devices.get(&ordinal).cloned().unwrap_or_else(unknown);
            shared.trace.streams[stream as usize].device = shared.device(identity, device);
        }
    }
}
