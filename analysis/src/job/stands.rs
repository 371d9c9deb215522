//! Where the ranks' hosts stand, with equal stacks as one.

use serde::Serialize;

use super::Member;
use crate::base::{distinct, grouped};
use crate::report::Report;

const MOST_STANDS: usize = 32;

#[derive(Debug, Serialize)]
pub struct Stand {
    /// The user's own frames of a process's main thread, from the innermost.
    pub stack: Vec<String>,
    /// Places in the job's `members`.
    pub members: Vec<usize>,
}

/// One for each process that is in the user's code.
pub(super) fn of_report(report: &Report) -> Vec<Vec<String>> {
    let own = report.threads.iter().filter(|thread| thread.tid == thread.pid && !thread.own.is_empty());
    distinct(own.map(|thread| thread.own.clone()))
}

/// From the commonest. If there are too many, the rarest stay, as the cause is among those.
pub(super) fn merge(members: &[Member]) -> Vec<Stand> {
    let each =
        members.iter().enumerate().flat_map(|(place, member)| member.stands.iter().map(move |stack| (stack, place)));
    let stand = |same: Vec<(&Vec<String>, usize)>| Stand {
        stack: same[0].0.clone(),
        members: same.iter().map(|&(_, place)| place).collect(),
    };
    let mut stands: Vec<Stand> = grouped(each, |&(stack, _)| stack).into_iter().map(stand).collect();
    stands.sort_by_key(|stand| std::cmp::Reverse(stand.members.len()));
    if stands.len() > MOST_STANDS {
        stands.drain(1..=stands.len() - MOST_STANDS);
    }
    stands
}
