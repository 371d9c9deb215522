//! The short cut for what large traces mostly hold: launch after launch into a solo stream, with nothing to wait for.
//! It gives the times that the general steps would, several times as fast.

use super::edit::Plan;
use super::gpu::Queued;
use super::sim::{Milestone, Sim};
use crate::ids::{CallId, Id};
use crate::intervals::Span;

const OVER: u8 = Milestone::Returned as u8 | Milestone::Started as u8 | Milestone::Done as u8;

impl Sim<'_> {
    /// Runs a thread from the pause before `first`, and returns the first call that needs the general steps.
    pub(super) fn run_launches(&mut self, first: CallId) -> Option<CallId> {
        let (timeline, model, plan, due) = (self.timeline, self.model, self.plan, self.next_event());
        let Some((stream, previous)) = timeline.calls[first].stream.zip(timeline.calls[first].previous) else {
            return Some(first);
        };
        if !self.gpus.streams[stream].is_solo || timeline.calls[first].span.start <= self.from {
            return Some(first);
        }
        let (state, costs, slots) = (&mut self.gpus.streams[stream], &model.costs, plan.calls.indexes());
        // When the thread's last call returned: in the recording, and here.
        let (mut recorded, mut returned) = (timeline.calls[previous].span.end, self.times.returned(previous));
        let (mut call, mut now) = (first, self.now);
        let next = loop {
            let (slot, does, own) = (call.index() - slots.start, model.calls[call], &timeline.calls[call]);
            if slot >= slots.len() || !does.is_routine || own.stream != Some(stream) || self.states[slot] != 0 {
                break Some(call);
            }
            let flags = plan.flags[slot];
            let is_node = flags & Plan::GRAPHED != 0;
            let arrival = (returned + if is_node { 0 } else { own.span.start - recorded }).max(self.from);
            if flags & Plan::TRIMMED != 0 || arrival >= due || state.queue.len() >= costs.queue_depth && !is_node {
                break Some(call);
            }
            now = now.max(arrival);
            let is_free = flags & (Plan::FREE | Plan::GRAPHED) != 0;
            let (cost, lead) = if is_free { (0, 0) } else { (does.cost as i64, does.lead as i64) };
            let is_tight = does.starts_early || flags & Plan::BACK_TO_BACK != 0;
            let gap = if is_tight { 0 } else { costs.gap[state.last_kind][usize::from(does.kind)] };
            let start = (now + lead).max(state.last_end + gap);
            let end = start + plan.duration(model, call) as i64;
            (state.last_end, state.last_kind) = (end, does.kind.into());
            while state.queue.pop_front_if(|head| head.ready <= now).is_some() {}
            state.queue.push_back(Queued { call, ready: end });
            (recorded, returned) = (own.span.end, now + cost);
            self.times.enter(slot, now);
            self.times.place_work(slot, Span::new(start, end));
            (self.times.ends[slot].host, self.states[slot]) = (returned, OVER);
            let Some(next) = timeline.next_call(call) else { break None };
            call = next;
        };
        self.now = now;
        next
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use crate::Selection;
    use crate::ids::{CallId, Id};
    use crate::replay::{Edit, Model, Trim};
    use crate::testing::rounds;
    use crate::window::Window;

    /// The queue fills, drains and runs dry, and a second thread comes between.
    #[test]
    fn the_short_cut_changes_no_time() {
        let program = rounds(4, |t, _| {
            t.times(1500, |t| t.launch("long", 60)).sync().times(50, |t| t.host(7).launch("short", 2));
            t.wake(1).times(20, |t| t.launch("other", 30)).sync().wake(0)
        });
        let timeline = Arc::new(program.timeline());
        let window = Window::select(&timeline, None, &Selection::Between { from: Some(900_000), to: None }).unwrap();
        let [quick, mut general] = [(); 2].map(|()| Model::new(&timeline));
        assert!(quick.calls.iter().filter(|does| does.is_routine).count() > 6000);
        general.calls.iter_mut().for_each(|does| does.is_routine = false);
        let some = || timeline.calls.ids().iter().filter(|call| call.index() % 700 < 500);
        let calls: Vec<CallId> = some().collect();
        for edits in [
            vec![],
            vec![Edit::Unblock(calls.clone()), Edit::Speedup(vec![Id::new(0)], 9.0)],
            vec![Edit::Drop(calls.clone())],
            vec![Edit::Graph { calls, back_to_back: true }],
            vec![Edit::Trim(some().map(|call| Trim { call, pause: 3000, own: 2000, work: 1000 }).collect())],
        ] {
            let [quick, general] = [&quick, &general].map(|model| model.replay(&window, &edits));
            for call in timeline.calls.ids().iter() {
                assert_eq!((quick.call(call), quick.work(call)), (general.call(call), general.work(call)));
            }
        }
    }
}
