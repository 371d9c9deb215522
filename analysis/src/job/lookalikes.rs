//! Kernels that are not NCCL's, but end on all ranks together however late one of them starts.

use super::Party;
use super::meetings::Channel;
use crate::base::{US, median};

const WORDS: [&str; 9] = [
    "allreduce",
    "all_reduce",
    "allgather",
    "all_gather",
    "reduce_scatter",
    "alltoall",
    "cross_device",
    "barrier",
    "nvshmem",
];
/// The GPUs see each other's writes within about this.
const TOGETHER: i64 = 20 * US;

/// A name only decides which kernels are tried first.
pub(super) fn sounds_collective(name: &str) -> bool {
    let name = name.to_lowercase();
    WORDS.iter().any(|word| name.contains(word))
}

/// The kernels after a collective end together too, but they also take equally long on all ranks.
fn absorbs_delays(parties: &[Party], channel: &Channel) -> bool {
    let spread = |run: usize| {
        let lengths = || channel.seats(run).map(|seat| seat.length(parties));
        lengths().max().unwrap_or(0) - lengths().min().unwrap_or(0)
    };
    let runs = channel.runs().min(1024);
    let mean = (0..runs).map(spread).sum::<i64>() / runs.max(1) as i64;
    channel.ranks() == parties.len() && channel.jitter <= TOGETHER && mean >= 5 * channel.jitter + TOGETHER
}

/// `offsets` are the ranks' clocks where they are known. A kernel that is always slower on one rank also ends at a
/// steady distance from the others', so without them the likeliest kernel sets the clocks, and the rest must agree.
pub(super) fn select<'a>(
    parties: &[Party],
    mut channels: Vec<Channel<'a>>,
    offsets: Option<Vec<i64>>,
) -> Vec<Channel<'a>> {
    channels.retain(|channel| absorbs_delays(parties, channel));
    channels.sort_by_key(|channel| (!sounds_collective(channel.name), channel.jitter));
    let of = |channel: &Channel| channel.offsets().map(|(_, offset)| offset).collect::<Vec<i64>>();
    let Some(offsets) = offsets.or_else(|| channels.first().map(of)) else { return Vec::new() };
    channels.retain(|channel| {
        let apart: Vec<i64> = of(channel).iter().zip(&offsets).map(|(own, known)| own - known).collect();
        let usual = median(apart.iter().copied()).unwrap_or(0);
        apart.iter().all(|apart| (apart - usual).abs() <= 5 * TOGETHER)
    });
    channels
}
