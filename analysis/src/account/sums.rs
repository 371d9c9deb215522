//! The report's three sums of the window. One query totals the account, and each sum groups those totals its own way.

use std::hash::Hash;
use std::sync::Arc;

use polars::prelude::{PolarsResult, col};

use super::{Account, Claims, Entry, Subject};
use crate::base::{Id, Row, SiteId, grouped, median, rows};
use crate::report::{Cause, Communication, HostStack, Portion, PortionKind, Share, ShareGroup};
use crate::steps::Window;
use crate::timeline::{Call, Timeline};

const SHOWN: usize = 10;
/// The rest of each cause is summed into a portion without a name.
const PORTIONS: usize = 100;

pub(crate) struct Sums {
    pub account: Vec<Portion>,
    pub breakdown: Vec<Share>,
    pub critical_path: Vec<Share>,
    pub host_stacks: Vec<HostStack>,
}

/// Rows that are alike in all that a sum asks.
struct Total {
    cause: Cause,
    name: String,
    site: SiteId,
    rule: Option<&'static str>,
    /// It is a pause, and the site is only that of the call which ended it.
    is_guess: bool,
    /// Where the host was, if it and not the GPU set the pace.
    holder: Option<SiteId>,
    time: i64,
}

/// Work is off the critical path if the GPU then idled for a host that was not waiting for that work.
fn holders(account: &Account) -> Vec<Option<SiteId>> {
    let mut holders = vec![None; account.rows.len()];
    for (_, rows) in &account.gpus {
        let mut ahead = None;
        for (row, holder) in account.rows[rows.clone()].iter().zip(&mut holders[rows.clone()]).rev() {
            let own = (row.cause.kind() != PortionKind::Gap).then(|| account.site(row));
            ahead = if row.cause.is_idle() { own.filter(|_| row.wait.is_none()) } else { ahead };
            *holder = if row.cause.is_idle() { own } else { ahead };
        }
    }
    holders
}

/// Rows with one key have one cause, name, holder and claim. polars groups by one number several times as fast as by five.
fn key(account: &Account, row: &Entry, holder: Option<SiteId>, claim: u8) -> i64 {
    let (timeline, site) = (&*account.timeline, holder.unwrap_or_else(|| account.site(row)));
    let name = match (row.subject, account.call(row).map(|call| &timeline.calls[call])) {
        (Subject::Work(op), _) => timeline.ops[op].shape.index(),
        _ if let Some(activity) = account.activity(row) => {
            timeline.call_names.len() + timeline.shapes.len() + timeline.activity(activity).stage.index()
        }
        (Subject::Pause(..), Some(&Call { op: Some(op), .. })) => {
            timeline.call_names.len() + timeline.ops[op].shape.index()
        }
        (_, call) => call.map_or(0, |call| call.name.index()),
    };
    let small = i64::from(claim) << 5 | (row.cause as i64) << 1 | i64::from(holder.is_some());
    small << 52 | (site.index() as i64) << 26 | name as i64
}

fn totals(account: &Arc<Account>, claims: Claims, window: i64) -> PolarsResult<Vec<Total>> {
    let shared = Arc::new((claims, holders(account)));
    let own = shared.clone();
    let table = account.table().with("key", move |account, at| {
        let row = &account.rows[at as usize];
        key(account, row, own.1[at as usize], own.0.number(row))
    });
    let by_key = table.finish()?.group_by([col("key")]).agg([col("row").first(), col("time").sum()]);
    let read = |found: &Row| {
        let at: usize = found.get("row")?;
        let (row, time) = (&account.rows[at], account.mean(found.get("time")?));
        let (name, site, rule) = (account.name(row), account.site(row), shared.0.rule(row));
        Ok(Total {
            cause: row.cause,
            name,
            site,
            rule,
            is_guess: matches!(row.subject, Subject::Pause(..)) && account.activity(row).is_none(),
            holder: shared.1[at],
            time,
        })
    };
    let mut totals =
        rows(by_key.sort(["row"], Default::default()))?.iter().map(read).collect::<PolarsResult<Vec<_>>>()?;
    // The means over several GPUs are rounded down.
    let busy = account.busy();
    for (is_idle, whole) in [(false, busy), (true, window - busy)] {
        let lost =
            whole - totals.iter().filter(|total| total.cause.is_idle() == is_idle).map(|total| total.time).sum::<i64>();
        let largest = totals.iter_mut().filter(|total| total.cause.is_idle() == is_idle).max_by_key(|total| total.time);
        largest.into_iter().for_each(|total| total.time += lost);
    }
    Ok(totals)
}

/// Each group's largest total and its time, largest first.
fn sum_by<'a, K: Hash + Eq>(
    totals: impl IntoIterator<Item = (&'a Total, i64)>,
    key: impl Fn(&'a Total) -> K,
) -> Vec<(&'a Total, i64)> {
    let groups = grouped(totals, |&(total, _)| key(total));
    let sum = |group: Vec<(&'a Total, i64)>| {
        Some((group.iter().max_by_key(|(_, time)| time)?.0, group.iter().map(|(_, time)| time).sum()))
    };
    let mut sums: Vec<(&Total, i64)> = groups.into_iter().filter_map(sum).filter(|&(_, time)| time > 0).collect();
    sums.sort_by_key(|&(_, time)| -time);
    sums
}

fn each(totals: &[Total]) -> impl Iterator<Item = (&Total, i64)> {
    totals.iter().map(|total| (total, total.time))
}

fn portions(timeline: &Timeline, totals: &[Total]) -> Vec<Portion> {
    let line = |total: &Total| {
        (total.cause == Cause::HostCode && !total.is_guess).then(|| timeline.places[total.site].label())
    };
    let mut named = sum_by(each(totals), |total| (total.cause, &total.name, total.rule, line(total)));
    let rest = sum_by(named.split_off(named.len().min(PORTIONS)), |total| (total.cause, total.rule));
    let unnamed = |&(total, time_ns): &(&Total, i64)| {
        let rule = total.rule.map(str::to_owned);
        Portion { kind: total.cause.kind(), cause: Some(total.cause), rule, time_ns, ..Portion::default() }
    };
    let portion = |sum: &(&Total, i64)| {
        let place = &timeline.places[sum.0.site];
        Portion {
            name: sum.0.name.clone(),
            site: place.label(),
            source: place.source().filter(|_| !sum.0.is_guess),
            ..unnamed(sum)
        }
    };
    let mut portions: Vec<Portion> = named.iter().map(portion).chain(rest.iter().map(unnamed)).collect();
    portions.sort_by_key(|portion| -portion.time_ns);
    portions
}

fn group_of(cause: Cause) -> ShareGroup {
    match cause.kind() {
        PortionKind::Kernel => ShareGroup::Kernel,
        PortionKind::Copy => ShareGroup::Copy,
        _ => ShareGroup::Idle,
    }
}

fn breakdown(totals: &[Total]) -> Vec<Share> {
    let mut sums = sum_by(each(totals), |total| total.cause.words());
    sums.sort_by_key(|(total, _)| group_of(total.cause));
    let share = |(total, time_ns): (&Total, i64)| Share {
        group: group_of(total.cause),
        label: total.cause.words().1.to_owned(),
        time_ns,
    };
    sums.into_iter().map(share).collect()
}

fn critical_path(timeline: &Timeline, totals: &[Total]) -> Vec<Share> {
    let group = |total: &Total| total.holder.map_or(group_of(total.cause), |_| ShareGroup::Host);
    let rest = |total: &Total| {
        ["other kernels", "other copies", "host, elsewhere", "gaps between GPU work"][group(total) as usize].to_owned()
    };
    let label = |total: &Total| match total.holder.map(|site| timeline.places[site].label()) {
        Some(site) if site.is_empty() => "host".to_owned(),
        Some(site) => format!("host, in {site}"),
        None if total.cause.is_idle() => rest(total),
        None => total.name.clone(),
    };
    let mut shown = sum_by(each(totals), |total| (group(total), label(total)));
    let others = sum_by(shown.split_off(shown.len().min(SHOWN)), group);
    let labelled = shown.iter().map(|sum| (sum, label(sum.0))).chain(others.iter().map(|sum| (sum, rest(sum.0))));
    labelled.map(|(&(total, time_ns), label)| Share { group: group(total), label, time_ns }).collect()
}

impl Sums {
    pub(crate) fn of(account: &Arc<Account>, claims: Claims, window: &Window) -> PolarsResult<Self> {
        let host_stacks = super::stacks::host_stacks(account, &claims);
        let (timeline, totals) = (&*account.timeline, totals(account, claims, window.length())?);
        let (breakdown, critical_path) = (breakdown(&totals), critical_path(timeline, &totals));
        Ok(Self { account: portions(timeline, &totals), breakdown, critical_path, host_stacks })
    }
}

impl Account {
    /// None if the window holds no collective.
    pub(crate) fn communication(&self, window: &Window) -> Option<Communication> {
        let sizes = self.timeline.collectives_in(window.span).map(|(collective, op)| (collective.request.bytes, op));
        // A small message's time is all latency.
        let largest = sizes.clone().max()?.0;
        let large = sizes.clone().filter(|&(size, _)| size > largest / 4);
        let rate =
            median(large.map(|(size, op)| (size as f64 * 1e9 / self.timeline.duration(op).max(1) as f64) as u64));
        Some(Communication {
            exposed_share: crate::base::share(self.time_of(|cause| cause == Cause::Collective), window.length()),
            bytes: sizes.map(|(size, _)| size).fold(0, u64::saturating_add),
            bytes_per_second: rate.map(|rate| rate as f64),
        })
    }
}
