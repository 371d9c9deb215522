//! NCCL's kernels, finished or not, each with what the program asked for.

use rustc_hash::FxHashMap;
use unstall_ingest::{Class, Request, Verb};

use super::Timeline;
use crate::base::{CallId, Id, OpId, ShapeId, Span, ThreadId};
use crate::libraries::is_collective;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Collective {
    pub call: CallId,
    /// None if it never finished, or its times are lost.
    pub op: Option<OpId>,
    pub shape: Option<ShapeId>,
    pub request: Request,
}

/// Between `ncclGroupStart` and `ncclGroupEnd`, several requests go into one kernel.
fn join(a: Request, b: Request) -> Request {
    let verb = if a.verb == b.verb && a.peer == b.peer { a.verb } else { Verb::Exchange };
    Request { verb, peer: a.peer.filter(|_| a.peer == b.peer), bytes: a.bytes.saturating_add(b.bytes), ..a }
}

/// The requests that belong to each launch. Those that name their launch were tied to it already.
fn by_launch(timeline: &Timeline) -> FxHashMap<CallId, Request> {
    let mut found = timeline.rare.requests.clone();
    let mut requests = timeline.requests.iter().filter(|request| request.correlation == 0).peekable();
    let mut waiting = timeline.threads.each_with(None::<Request>);
    let launches = timeline.calls.entries().filter(|(_, call)| call.class.launches());
    for (id, call) in launches.take(if requests.peek().is_some() { usize::MAX } else { 0 }) {
        while let Some(&request) = requests.next_if(|request| request.time <= call.span.start) {
            let known = &mut waiting[ThreadId::known(request.thread)];
            *known = Some(known.map_or(request, |known| join(known, request)));
        }
        // What was asked during a graph's capture is not for the launch that follows.
        let request = waiting[call.thread].take().filter(|_| call.class != Class::GraphLaunch);
        found.extend(request.map(|request| (id, request)));
    }
    found
}

/// The finished ones by start, and then the others in the order of their calls.
pub(super) fn find(timeline: &super::draft::Draft) -> Vec<Collective> {
    let is_nccl = timeline.shapes.map(|shape| is_collective(&shape.name));
    if timeline.requests.is_empty() && !is_nccl.iter().any(|&is| is) {
        return Vec::new();
    }
    let requests = by_launch(timeline);
    let of = |call: CallId, op: Option<OpId>, shape: Option<ShapeId>| Collective {
        call,
        op,
        shape,
        request: requests.get(&call).copied().unwrap_or_default(),
    };
    let finished = timeline.ops.entries().filter(|(_, op)| is_nccl[op.shape]);
    let mut all: Vec<Collective> =
        finished.filter_map(|(id, op)| Some(of(op.call?, Some(id), Some(op.shape)))).collect();
    let pending = timeline.remains.pending.iter().filter(|work| is_nccl[work.shape]);
    all.extend(pending.map(|work| of(work.call, None, Some(work.shape))));
    let is_unnamed = |call: &&CallId| {
        requests.contains_key(call) && timeline.processes[timeline.process(**call)].last_seen.is_none()
    };
    // An export does not name such a kernel, but the last one that was asked for in the same words does.
    let words = |request: &Request| (request.group, request.verb, request.bytes);
    let twin = |call: CallId| {
        all.iter().rev().take(4096).find(|known| words(&known.request) == words(&requests[&call]))?.shape
    };
    let unnamed: Vec<Collective> = timeline
        .remains
        .unfinished
        .iter()
        .filter(is_unnamed)
        .take(1024)
        .map(|&call| of(call, None, twin(call)))
        .collect();
    all.extend(unnamed);
    all
}

impl Collective {
    /// `ncclSend`, or the kernel's name without NCCL's choice of algorithm: `ncclAllReduce`.
    pub(crate) fn name(&self, timeline: &Timeline) -> String {
        let kernel = self.shape.map(|shape| timeline.shapes[shape].name.as_str());
        match (self.request.verb, kernel.and_then(|name| name.split('_').nth(1))) {
            (Verb::Send, _) => "ncclSend".to_owned(),
            (Verb::Receive, _) => "ncclRecv".to_owned(),
            (_, Some(operation)) => format!("nccl{}", crate::base::clip(operation, 40)),
            _ => crate::base::clip(kernel.unwrap_or("NCCL call"), 60),
        }
    }
}

impl Timeline {
    /// Those that run in a span, each with its kernel.
    pub(crate) fn collectives_in(&self, span: Span) -> impl Iterator<Item = (&Collective, OpId)> + Clone {
        let finished = self.collectives.iter().filter_map(|collective| Some((collective, collective.op?)));
        finished.filter(move |&(_, op)| self.ops[op].span.meets(span))
    }
}
