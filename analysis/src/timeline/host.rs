//! Picks the calls that matter, and ties each to its GPU work and its target.

use std::ops::Range;
use std::sync::OnceLock;

use unstall_ingest::{NONE, OverheadKind, Trace};

use super::{Call, CallRows, Cause, Draft, LinkRows, Rare};
use crate::api::{Class, NOT_READY};
use crate::units::{MS, US};

/// A call that does nothing to the GPU is kept only if it takes this long.
const NOTABLE: i64 = 20 * US;
/// Queries further apart than this have other work between them, and are no polling loop.
pub(super) const POLL_PERIOD: i64 = 2 * MS;
pub(super) const MIN_POLLS: u32 = 3;

/// Rows by process and correlation id. Calls come nearly in that order, so a cursor replaces a join.
struct ByCorrelation {
    keys: Vec<u64>,
    cursors: Vec<usize>,
}

fn key(process: u32, correlation: u32) -> u64 {
    u64::from(process) << 32 | u64::from(correlation)
}

impl ByCorrelation {
    fn find(&mut self, process: u32, correlation: u32) -> Range<usize> {
        if correlation == 0 {
            return 0..0;
        }
        let (key, keys, cursor) = (key(process, correlation), &self.keys, &mut self.cursors[process as usize]);
        if keys.get(*cursor).is_some_and(|&at| at < key) || *cursor > 0 && keys[*cursor - 1] >= key {
            *cursor = keys.partition_point(|&at| at < key);
        }
        let first = *cursor;
        *cursor += keys[first..].iter().take_while(|&&at| at == key).count();
        first..*cursor
    }
}

#[derive(Clone, Copy)]
struct ThreadState {
    last: u32,
    /// A kernel was looked up or loaded since the last launch.
    loading: bool,
    capturing: bool,
}

pub(super) fn prepare(mut trace: Trace, every_call: bool) -> Draft {
    let raw = std::mem::take(&mut trace.calls);
    let classes: Vec<Class> = trace.call_names.iter().map(|name| Class::of(name)).collect();
    let op_key = |op: u32| {
        key(trace.streams[trace.work.stream[op as usize] as usize].process, trace.work.correlation[op as usize])
    };
    let mut op_order: Vec<u32> = (0..trace.work.len() as u32).collect();
    op_order.sort_by_key(|&op| op_key(op));
    let index = |keys: Vec<u64>| ByCorrelation { keys, cursors: vec![0; trace.processes.len()] };
    let mut work = index(op_order.iter().map(|&op| op_key(op)).collect());
    let mut targets =
        index(trace.targets.process.iter().zip(trace.targets.correlation.iter()).map(|(&p, &c)| key(p, c)).collect());
    let mut loads = trace.overheads.iter().filter(|overhead| overhead.kind == OverheadKind::KernelLoad).peekable();

    let (mut calls, mut rare, mut issuers) = (CallRows::default(), Rare::default(), vec![NONE; trace.work.len()]);
    calls.reserve(raw.name.iter().filter(|&&name| classes[name as usize] != Class::Other).count() * 65 / 64 + 64);
    let mut threads = vec![ThreadState { last: NONE, loading: false, capturing: false }; trace.threads.len()];
    let mut captures = vec![0u32; trace.processes.len()];
    for row in 0..raw.len() {
        let (start, end, thread, status) = (raw.start[row], raw.end[row], raw.thread[row], raw.status[row]);
        let process = trace.threads[thread as usize].process;
        let mut class = classes[raw.name[row] as usize];
        let ops = &op_order[work.find(process, raw.correlation[row])];
        while let Some(load) = loads.next_if(|load| load.start < start) {
            let during = threads[load.thread as usize].last;
            rare.loads.extend(calls.end.get(during as usize).is_some_and(|&end| load.start < end).then_some(during));
        }
        let (state, open) = (&mut threads[thread as usize], &mut captures[process as usize]);
        match class {
            Class::BeginCapture if status == 0 => (state.capturing, *open) = (true, *open + 1),
            Class::EndCapture => (state.capturing, *open) = (false, open.saturating_sub(1)),
            Class::FindKernel => state.loading = true,
            _ => {}
        }
        let loading = class.launches() && std::mem::take(&mut state.loading);
        // What is captured into a graph does not run. Any thread may launch into the capturing stream.
        let is_marker = matches!(class, Class::Record | Class::WaitEvent | Class::HostFunction);
        if ops.is_empty() && status == 0 && (*open > 0 && class.issues_work() || state.capturing && is_marker) {
            class = Class::Other;
        }
        let is_bookkeeping =
            matches!(class, Class::Other | Class::FindKernel | Class::BeginCapture | Class::EndCapture);
        if is_bookkeeping && ops.is_empty() && end - start < NOTABLE && !every_call {
            continue;
        }

        let target = targets.find(process, raw.correlation[row]).next().map_or(NONE, |target| target as u32);
        let last = state.last as usize;
        let is_nested = state.last != NONE && start < calls.end[last];
        let continues_poll = class == Class::Query
            && state.last != NONE
            && calls.class[last] == class as u32
            && calls.status[last] == NOT_READY
            && start - calls.end[last] <= POLL_PERIOD;
        if is_nested {
            calls.end[last] = calls.end[last].max(end);
            if calls.class[last] == Class::Other as u32 {
                calls.class[last] = class as u32;
            }
            calls.target[last] = calls.target[last].min(target);
        } else if continues_poll {
            (calls.end[last], calls.status[last], calls.target[last]) = (end, status, target);
            let polls = rare.polls.entry(state.last).or_insert(1);
            *polls += 1;
            if status == 0 && *polls >= MIN_POLLS {
                calls.class[last] = Class::Poll as u32;
            }
        } else {
            state.last = calls.len() as u32;
            let (name, stack, class) = (raw.name[row], raw.stack[row], class as u32);
            calls.push(Call {
                start,
                end,
                thread,
                name,
                class,
                status,
                stack,
                op: NONE,
                stream: NONE,
                target,
                site: 0,
            });
        }
        rare.loads.extend(loading.then_some(state.last));
        for &op in ops {
            issuers[op as usize] = state.last;
        }
    }
    let ops = trace.work.len();
    let links =
        LinkRows { call: issuers, cause: vec![Cause::Launch as u32; ops], after: vec![NONE; ops], alone: Vec::new() };
    Draft { trace, calls, links, rare, by_end: OnceLock::new() }
}
