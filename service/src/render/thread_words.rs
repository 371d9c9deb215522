//! Where a program's threads stand, with equal stacks as one.

use unstall_analysis::report::{Report, Thread};
use unstall_analysis::units::{counted, list};

pub const HEADING: &str = "Where the threads stand";

/// Threads with one state and one stack, which is that of the first.
pub struct Crowd<'a>(Vec<&'a Thread>);

/// Those in the user's code come first.
pub fn crowds(report: &Report) -> Vec<Crowd<'_>> {
    let mut crowds: Vec<Crowd> = Vec::new();
    for thread in &report.threads {
        match crowds
            .iter_mut()
            .find(|crowd| (&crowd.first().state, &crowd.first().stack) == (&thread.state, &thread.stack))
        {
            Some(crowd) => crowd.0.push(thread),
            None => crowds.push(Crowd(vec![thread])),
        }
    }
    crowds
}

impl<'a> Crowd<'a> {
    pub fn first(&self) -> &'a Thread {
        self.0[0]
    }

    /// `MainThread (41) waits for a lock`, or `8 threads (…) sleep`.
    pub fn title(&self) -> String {
        let names: Vec<String> =
            self.0.iter().map(|thread| format!("{} {}", thread.name, thread.tid).trim().to_owned()).collect();
        let who = if names.len() == 1 {
            names[0].clone()
        } else {
            format!("{} ({})", counted(names.len(), "thread"), list(&names))
        };
        let state = match &*self.first().state {
            "gil" => "waiting for Python's lock",
            "lock" => "waiting for a lock or a queue",
            "sleep" => "sleeping",
            "requests" => "waiting for requests",
            "io" => "waiting for a file, a pipe or a socket",
            "child" => "waiting for a child process",
            other => other,
        };
        format!("{who}: {state}, {}", if self.0.iter().any(|thread| thread.moves) { "moving" } else { "not moving" })
    }
}

/// A line for each of the first crowds in the user's code, or for the first of all if none is there.
pub fn lines(report: &Report) -> Vec<String> {
    let all = crowds(report);
    let shown = all.iter().take(8).take_while(|crowd| !crowd.first().own.is_empty()).count().max(all.len().min(1));
    let line = |crowd: &Crowd| {
        let frames = Some(&crowd.first().own).filter(|own| !own.is_empty()).unwrap_or(&crowd.first().stack);
        let places =
            frames.iter().take(3).zip([", at ", ", from ", ", from "]).map(|(frame, word)| format!("{word}{frame}"));
        crowd.title() + &places.collect::<String>()
    };
    let others: usize = all[shown..].iter().map(|crowd| crowd.0.len()).sum();
    all[..shown]
        .iter()
        .map(line)
        .chain((others > 0).then(|| format!("{}, in the JSON and on the page", counted(others, "other thread"))))
        .collect()
}
