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
    let [old, new] = [before, after].map(|report| match is_fine {
        true if is_unprofiled => report.run_account(),
        true => report.account.clone(),
        false => coarse(report),
    });
    let mut by_name: BTreeMap<(PortionKind, &str), [Vec<&Portion>; 2]> = BTreeMap::new();
    for (side, portions) in [&old, &new].into_iter().enumerate() {
        portions
            .iter()
            .for_each(|portion| by_name.entry((portion.kind, &portion.name)).or_default()[side].push(portion));
    }
    let sum = |portions: &[&Portion]| portions.iter().map(|portion| portion.time_ns).sum::<i64>();
    let part = |((kind, name), [old, new]): ((PortionKind, &str), [Vec<&Portion>; 2])| {
        let (before_ns, after_ns) = (sum(&old), (sum(&new) as f64 * scale) as i64);
        // The site that has most of it, in the run that has more.
        let larger = if after_ns >= before_ns { new } else { old };
        let main = larger.iter().max_by_key(|portion| portion.time_ns).filter(|main| 2 * main.time_ns >= sum(&larger));
        Part {
            kind,
            name: name.to_owned(),
            site: main.map_or(String::new(), |main| main.site.clone()),
            before_ns,
            after_ns,
        }
    };
    let mut parts: Vec<Part> = by_name.into_iter().map(part).filter(|part| part.change_ns() != 0).collect();
    parts.sort_by_key(|part| -part.change_ns().abs());
    // Scaling rounds each part down by less than a nanosecond.
    let lost = change - parts.iter().map(Part::change_ns).sum::<i64>();
    parts.first_mut().filter(|_| lost.abs() <= 1000).into_iter().for_each(|largest| largest.after_ns += lost);
    parts
}
