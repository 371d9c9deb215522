//! The change of a run's time, split along the account into parts that add up to it.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::{Portion, PortionKind, Report, ShareGroup};

#[derive(Debug, Default, Serialize)]
pub struct Part {
    pub kind: PortionKind,
    /// Empty for the rest of its kind.
    pub name: String,
    pub site: String,
    /// Where steps are compared, both are over the first run's steps.
    pub before_ns: i64,
    pub after_ns: i64,
}

impl Part {
    pub fn change_ns(&self) -> i64 {
        self.after_ns - self.before_ns
    }
}

/// By kind alone, which is all that a report of the first release can be compared by.
fn coarse(report: &Report) -> Vec<Portion> {
    let kind = |group: ShareGroup| match group {
        ShareGroup::Kernel => PortionKind::Kernel,
        ShareGroup::Copy => PortionKind::Copy,
        ShareGroup::Host => PortionKind::Host,
        ShareGroup::Idle => PortionKind::Gap,
    };
    report
        .critical_path
        .iter()
        .map(|share| Portion { kind: kind(share.group), time_ns: share.time_ns, ..Portion::default() })
        .collect()
}

/// `scale` brings the second run to the first one's number of steps, and `change` is what the parts sum to.
pub(super) fn compare(before: &Report, after: &Report, is_unprofiled: bool, scale: f64, change: i64) -> Vec<Part> {
    let is_fine = !before.account.is_empty() && !after.account.is_empty();
    let mut by_name: BTreeMap<(PortionKind, String), Part> = BTreeMap::new();
    for (report, is_after) in [(before, false), (after, true)] {
        let fine = || if is_unprofiled { report.run_account() } else { report.account.clone() };
        for Portion { kind, name, site, time_ns, .. } in if is_fine { fine() } else { coarse(report) } {
            let part = by_name.entry((kind, name.clone())).or_insert(Part { kind, name, ..Part::default() });
            *(if is_after { &mut part.after_ns } else { &mut part.before_ns }) +=
                if is_after { (time_ns as f64 * scale) as i64 } else { time_ns };
            if part.after_ns >= part.before_ns || !is_after {
                part.site = site;
            }
        }
    }
    let mut parts: Vec<Part> = by_name.into_values().filter(|part| part.change_ns() != 0).collect();
    parts.sort_by_key(|part| -part.change_ns().abs());
    // Scaling rounds each part down by less than a nanosecond.
    let lost = change - parts.iter().map(Part::change_ns).sum::<i64>();
    parts.first_mut().filter(|_| lost.abs() <= 1000).into_iter().for_each(|largest| largest.after_ns += lost);
    parts
}
