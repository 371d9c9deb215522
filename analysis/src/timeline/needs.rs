//! The signs that the host uses what it waits for. Such a wait cannot simply be removed.

use unstall_ingest::{Class, Direction};

use super::Timeline;
use crate::base::{
    ById, CallId, ExchangeId, Intervals, OpId, SCALAR_BYTES, Span, VARIED_GRIDS, WaitId, distinct, grouped,
};
use crate::libraries::CUDA;

/// Data comes down, and about as much goes up before the next kernel: a halo exchange, an optimizer on the CPU, or
/// a round trip in which the host does not touch the data at all.
#[derive(Clone, Debug)]
pub(crate) struct Exchange {
    /// All of the thread's calls from the first download, or the wait for it, until the next kernel.
    pub calls: Vec<CallId>,
    /// The kernel before it.
    pub after: OpId,
    pub downloaded: u64,
    /// The host's pauses between the last download and the first upload.
    pub host_time: i64,
    /// The time of its copies, and of the kernels since the thread's last download.
    pub copy_time: i64,
    pub kernel_time: i64,
}

pub(crate) fn is_exchange(downloaded: u64, uploaded: u64) -> bool {
    downloaded > SCALAR_BYTES && (downloaded / 2..=downloaded * 3).contains(&uploaded)
}

pub(super) fn find(timeline: &mut Timeline) {
    let in_exchanges = timeline.exchanges.iter().flat_map(|exchange| &exchange.calls);
    let needed: Vec<WaitId> = (in_exchanges.filter_map(|&call| timeline.calls[call].wait))
        .chain(sizing_launches(timeline))
        .chain(before_migrations(timeline))
        .collect();
    needed.into_iter().for_each(|wait| timeline.waits[wait].signs.needed = true);
}

#[derive(Clone, Default)]
struct SinceKernel {
    kernel: Option<OpId>,
    kernel_time: i64,
    /// From the first download on.
    calls: Vec<CallId>,
}

pub(super) fn exchanges(timeline: &Timeline) -> ById<ExchangeId, Exchange> {
    let (mut strands, mut found) = (timeline.each_strand_with(SinceKernel::default()), Vec::new());
    let is_download = |op: OpId| timeline.shape(op).direction == Direction::Download;
    for (id, call) in timeline.calls.entries() {
        let since = &mut strands[timeline.strand(id)];
        if let Some(kernel) = timeline.launched(id) {
            if !since.calls.is_empty() {
                found.extend(exchange(timeline, since));
                since.kernel_time = 0;
                since.calls.clear();
            }
            since.kernel = Some(kernel);
            since.kernel_time += timeline.duration(kernel);
        } else if !since.calls.is_empty()
            || call.op.is_some_and(is_download)
            || call.class == Class::OutsideWait
                && timeline.wait_of(id).and_then(|wait| wait.awaited).is_some_and(is_download)
        {
            since.calls.push(id);
        }
    }
    found.into()
}

fn exchange(timeline: &Timeline, since: &SinceKernel) -> Option<Exchange> {
    let calls = &since.calls;
    let goes = |call: CallId, way: Direction| timeline.copies(call, way);
    let first_up = calls.iter().position(|&call| goes(call, Direction::Upload))?;
    let last_down = calls[..first_up].iter().rposition(|&call| goes(call, Direction::Download))?;
    let [downloaded, uploaded] = [Direction::Download, Direction::Upload]
        .map(|way| timeline.bytes_of(calls.iter().copied().filter(|&call| goes(call, way))));
    // Without a wait in between, the upload cannot depend on the download: that is a pipeline.
    let lasts = |call: CallId| timeline.calls[call].span.end >= timeline.calls[calls[last_down]].span.end;
    let is_waited_for = calls[..first_up].iter().any(|&call| timeline.calls[call].wait.is_some() && lasts(call));
    let between = Span::new(timeline.calls[calls[last_down]].span.end, timeline.calls[calls[first_up]].span.start);
    let in_calls = || Intervals::union(calls.iter().map(|&call| timeline.calls[call].span), between).length();
    (is_waited_for && is_exchange(downloaded, uploaded)).then(|| Exchange {
        calls: calls.clone(),
        after: since.kernel.unwrap_or(timeline.calls[calls[last_down]].op.expect("it is a download")),
        downloaded,
        host_time: between.length() - in_calls(),
        copy_time: calls.iter().filter_map(|&call| timeline.calls[call].op).map(|op| timeline.duration(op)).sum(),
        kernel_time: since.kernel_time,
    })
}

/// Readbacks after which the next launch's grid changes nearly every time: a frontier, a compaction.
fn sizing_launches(timeline: &Timeline) -> Vec<WaitId> {
    // A new batch can change the grid too.
    let is_no_upload = |&call: &CallId| {
        timeline.calls[call].op.is_none_or(|op| {
            timeline.shape(op).direction != Direction::Upload || timeline.shape(op).bytes <= SCALAR_BYTES
        })
    };
    let next = |call: CallId| {
        timeline.calls_after(call).take(8).take_while(is_no_upload).find_map(|call| timeline.launched(call))
    };
    // PyTorch's masks size a launch too, but the program can do without: it can keep the shape fixed.
    let readbacks =
        timeline.waits.entries().filter(|(_, wait)| wait.signs.scalar && wait.signs.followed && !wait.signs.counts);
    let with_grids = readbacks.filter_map(|(id, wait)| Some((id, timeline.shape(next(wait.call)?))));
    let by_launch = grouped(with_grids, |&(id, shape)| (timeline.waits[id].site, &shape.name));
    let sizes_the_launch = |group: &Vec<(WaitId, &unstall_ingest::Shape)>| {
        let grids = distinct(group.iter().map(|(_, shape)| shape.blocks)).len();
        let changes = group.windows(2).filter(|pair| pair[0].1.blocks != pair[1].1.blocks).count();
        // A framework's loop over a model's parameters goes through the same few grids again and again.
        let is_cyclic = timeline.framework != CUDA && grids < group.len() / 5;
        grids >= VARIED_GRIDS && 4 * changes >= group.len() && !is_cyclic
    };
    by_launch.into_iter().filter(sizes_the_launch).flatten().map(|(id, _)| id).collect()
}

/// Syncs after which managed pages move before the thread does anything else, so that the host must be reading them.
fn before_migrations(timeline: &Timeline) -> impl Iterator<Item = WaitId> {
    let waits = timeline.waits.entries().filter(|_| !timeline.migrations.is_empty());
    let is_read = |call: CallId| {
        let next =
            timeline.calls_after(call).next().map_or(timeline.capture.end, |next| timeline.calls[next].span.start);
        timeline.calls[call].class != Class::Free
            && timeline.migrations.overlap(Span::new(timeline.calls[call].span.end, next)) > 0
    };
    waits.filter(move |(_, wait)| is_read(wait.call)).map(|(id, _)| id)
}

#[cfg(test)]
mod tests {
    use unstall_ingest::Direction::{Download, Upload};

    use crate::testing::{Tiny, rounds};

    fn needed(tiny: Tiny) -> usize {
        tiny.timeline().waits.iter().filter(|wait| wait.signs.needed).count()
    }

    #[test]
    fn a_readback_is_needed_if_the_next_grid_follows_it() {
        let search =
            |grid: fn(usize) -> u64| rounds(12, move |t, n| t.launch_grid("expand", grid(n), 50).copy(Download, 4, 2));
        assert_eq!([needed(search(|n| 1 + 7 * n as u64)), needed(search(|_| 64))], [11, 0]);
    }

    #[test]
    fn a_download_is_needed_if_as_much_goes_up_again() {
        let sweep = |up: u64| {
            rounds(5, move |t, _| t.launch("sweep", 100).copy(Download, 4096, 5).host(40).copy(Upload, up, 5))
        };
        assert_eq!([needed(sweep(4096)), needed(sweep(1 << 20))], [8, 0]);
    }
}
