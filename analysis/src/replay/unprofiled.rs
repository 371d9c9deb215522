//! Takes the cost of unstall's own recorder out of a model.
//!
//! The recorder times its own code in each kind of call. What CUPTI adds round it cannot be timed from inside. It is
//! taken as multiples of the recorder's own times, as both follow the machine's speed and how cold its caches are.

use super::Model;
use crate::base::Id;

/// All callbacks of a call cost this many times the recorder's own code in its cheapest call, beyond that code.
const CALLBACKS: f32 = 1.0;
/// Timing a kernel costs this many times the recorder's own code in its launch.
const TIMING: f32 = 2.75;
/// So much of a call's own time is always the driver's.
const KEPT: f32 = 0.3;

impl Model {
    /// Whether the trace says what its recorder cost.
    pub(crate) fn knows_its_cost(&self) -> bool {
        !self.timeline.capture.own_costs.is_empty()
    }

    pub(crate) fn take_out_recorder(&mut self) {
        let (timeline, costs) = (&*self.timeline, &mut self.costs);
        let own = &timeline.capture.own_costs;
        let Some(&least) = own.iter().min() else { return };
        let (least, mut idle_syncs, mut cheapest_launch) = (least as f32, 0.0f32, None::<f32>);
        for (id, call) in timeline.calls.entries() {
            let does = &mut self.calls[id];
            let own = own.get(call.name.index()).map_or(0.0, |&own| own as f32);
            // In a copy, most of the recorder's time can be that of a native stack.
            let timing = TIMING * if call.class.launches() { own } else { call.op.map_or(0.0, |_| least) };
            let cost = own + CALLBACKS * least + timing;
            if call.class.launches() {
                cheapest_launch = Some(cheapest_launch.map_or(cost, |other| other.min(cost)));
            }
            // While a call waits, the recorder's time in it is hidden.
            let shown = (cost - timeline.wait_of(id).map_or(0, |wait| wait.blocked) as f32).max(0.0);
            let inside = shown.min((1.0 - KEPT) * does.cost.max(0.0));
            does.cost -= inside;
            does.lead = (does.lead - cost).max(KEPT * does.lead);
            does.pause_cut = if call.wait.is_none() { (shown - inside) as u16 } else { 0 };
            idle_syncs = idle_syncs.max(if call.class.is_sync() { cost } else { 0.0 });
        }
        let less = |time: &mut i64, cost: f32| *time = (*time as f32 - cost).max(KEPT * *time as f32) as i64;
        less(&mut costs.idle_sync, idle_syncs);
        costs.issue.iter_mut().for_each(|issue| less(issue, cheapest_launch.unwrap_or(least)));
    }
}
