//! Joins the records of a call's beginning, its aim and its return.

use rustc_hash::FxHashMap;
use unstall_recorder::format::{NO_STREAM, Record};

use super::log::Numbers;
use super::pending::{Issued, Outstanding};
use super::shared::{ShapeKey, Shared};
use super::untimed::Untimed;
use crate::builder::{Call, MISSING, Target};
use crate::{Class, Kind, NONE, OpenCall};

/// What a call does to the work that is outstanding.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    None,
    Issues(Kind),
    /// A copy to the host that returns when it is done.
    Downloads,
    Records,
    /// If it succeeds, its stream, its event or its context has drained.
    Drains,
    /// It only takes a place in its stream.
    Marks,
    BeginsCapture,
    EndsCapture,
}

fn effect(name: &str) -> Effect {
    match Class::of(name) {
        Class::GraphLaunch => Effect::Issues(Kind::Graph),
        Class::Launch => Effect::Issues(Kind::Kernel),
        Class::Copy if name.contains("DtoH") => Effect::Downloads,
        Class::Copy | Class::AsyncCopy => Effect::Issues(Kind::Copy),
        Class::Memset => Effect::Issues(Kind::Memset),
        Class::Record => Effect::Records,
        Class::BeginCapture => Effect::BeginsCapture,
        Class::EndCapture => Effect::EndsCapture,
        class if class.is_marker() => Effect::Marks,
        class if class.is_sync() || class == Class::Query => Effect::Drains,
        _ => Effect::None,
    }
}

struct Aim {
    context: u32,
    /// An index.
    stream: u32,
    event: u64,
}

struct Open {
    call: Call,
    effect: Effect,
    aim: Option<Aim>,
    kernel: Option<ShapeKey>,
}

/// An event's number, and the stream and the correlation of its last record.
#[derive(Clone, Copy)]
struct Event {
    number: u32,
    last: Option<(u32, u32)>,
}

#[derive(Default)]
pub(super) struct Calls {
    /// By thread id.
    open: FxHashMap<u32, Open>,
    effects: FxHashMap<u32, Effect>,
    events: FxHashMap<u64, Event>,
    /// The size at each address.
    held: FxHashMap<u64, i64>,
    /// What is launched while a stream is captured does not run.
    captures: u32,
    /// The start and the correlation of the first call.
    pub first: Option<(i64, u32)>,
    pub latest: i64,
    /// Set if the log has no GPU times.
    pub untimed: Option<Untimed>,
}

impl Calls {
    pub(super) fn add(
        &mut self,
        shared: &mut Shared,
        numbers: &mut Numbers,
        outstanding: &mut Outstanding,
        record: Record,
    ) {
        match record {
            Record::Enter { tid, time, name, correlation, stack } => {
                let (start, thread) = (shared.time(time), numbers.thread(shared, tid));
                let name = shared.call_name(numbers.text(name));
                let effect =
                    *self.effects.entry(name).or_insert_with(|| effect(&shared.trace.call_names[name as usize]));
                let stack = numbers.stacks.get(&stack).copied().unwrap_or(NONE);
                let call = Call { start, end: start, thread, name, correlation, status: 0, stack };
                self.open.insert(tid, Open { call, effect, aim: None, kernel: None });
                self.latest = start;
                self.first.get_or_insert((start, correlation));
            }
            Record::Aim { tid, correlation, context, stream, event } => {
                if let Some(open) = self.open.get_mut(&tid).filter(|open| open.effect != Effect::None) {
                    open.call.correlation = correlation;
                    open.aim = Some(Aim { context, stream: numbers.stream(shared, stream, || context), event });
                }
            }
            Record::Launch { tid, name, blocks, threads } => {
                let name = numbers.text(name);
                let kernel =
                    ShapeKey::Kernel { name, blocks, threads, registers: 0, shared_bytes: 0, cooperative: false };
                self.open.entry(tid).and_modify(|open| open.kernel = Some(kernel));
            }
            Record::Memory { tid, address, bytes } => {
                let (asked, has_failed) = (bytes.min(1 << 44) as i64, address == 0);
                let bytes = if asked > 0 { asked } else { -self.held.remove(&address).unwrap_or(0) };
                self.held.extend((asked > 0 && !has_failed).then_some((address, asked)));
                let call = self.open.get(&tid).map(|open| open.call).filter(|_| bytes != 0);
                shared.trace.allocations.extend(call.map(|call| crate::Allocation {
                    time: call.start,
                    thread: call.thread,
                    bytes,
                    has_failed,
                }));
                shared.other_bytes += size_of::<crate::Allocation>() as u64;
            }
            Record::Exit { tid, time, status, stack } => {
                let Some(mut open) = self.open.remove(&tid) else { return };
                (open.call.end, open.call.status) = (shared.time(time), status);
                open.call.stack = numbers.stacks.get(&stack).map_or(open.call.stack, |&stack| stack);
                self.latest = open.call.end;
                self.apply(shared, outstanding, &open);
            }
            _ => {}
        }
    }

    fn apply(&mut self, shared: &mut Shared, outstanding: &mut Outstanding, open: &Open) {
        let Call { thread, correlation, status, .. } = open.call;
        shared.trace.calls.push(open.call);
        if let Some(untimed) = &mut self.untimed {
            let name = &shared.trace.call_names[open.call.name as usize];
            let is_download = open.effect == Effect::Issues(Kind::Copy) && name.contains("DtoH");
            untimed.note(open.call, matches!(open.effect, Effect::Drains | Effect::Downloads), is_download);
        }
        let Some(Aim { context, stream, event: handle }) = open.aim else { return };
        let number = self.events.len() as u32;
        let mut event = (handle != 0).then(|| self.events.entry(handle).or_insert(Event { number, last: None }));
        let is_whole_context = shared.trace.streams[stream as usize].id == NO_STREAM;
        match open.effect {
            Effect::Issues(_) | Effect::Downloads if status == 0 && self.captures == 0 => {
                let kind = if let Effect::Issues(kind) = open.effect { kind } else { Kind::Copy };
                let work =
                    Issued { correlation, context, stream, shape: open.kernel.unwrap_or(ShapeKey::Unknown(kind)) };
                outstanding.issue(work);
                self.untimed.iter_mut().for_each(|untimed| untimed.issue(work, open.call));
                if open.effect == Effect::Downloads {
                    outstanding.has_ended(stream, correlation);
                }
            }
            Effect::BeginsCapture => self.captures += u32::from(status == 0),
            Effect::EndsCapture => self.captures = self.captures.saturating_sub(1),
            Effect::Records => event.iter_mut().for_each(|event| event.last = Some((stream, correlation))),
            Effect::Drains if status == 0 => match &event {
                Some(event) => {
                    event.last.into_iter().for_each(|(stream, record)| outstanding.has_ended(stream, record))
                }
                None if is_whole_context => outstanding.drain(context, correlation),
                None => outstanding.has_ended(stream, correlation),
            },
            _ => {}
        }
        if matches!(open.effect, Effect::Records | Effect::Drains | Effect::Marks) {
            // An event with no record here may have one in another process or in a graph.
            let (event, record) =
                event.map_or((NONE, NONE), |event| (event.number, event.last.map_or(NONE, |last| last.1)));
            let (process, start, end) = (shared.trace.threads[thread as usize].process, MISSING, MISSING);
            shared.trace.targets.push(Target { process, correlation, start, end, stream, event, record });
        }
    }

    /// The calls that never returned. A launch among them is also a row, since its kernel may have started.
    pub(super) fn finish(&mut self, shared: &mut Shared, outstanding: &mut Outstanding, last_seen: i64) {
        let mut open: Vec<Open> = self.open.drain().map(|(_, open)| open).collect();
        open.sort_by_key(|open| open.call.start);
        let is_in_call = !open.is_empty();
        for mut open in open {
            let Call { start, thread, name, stack, .. } = open.call;
            shared.trace.open_calls.push(OpenCall { start, thread, name, stack });
            if open.kernel.is_some() {
                open.call.end = last_seen;
                self.apply(shared, outstanding, &open);
            }
        }
        self.untimed.take().into_iter().for_each(|untimed| untimed.finish(shared, outstanding, is_in_call, last_seen));
    }
}
