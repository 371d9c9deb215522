//! What libraries do, as their frames and ranges show it.

use unstall_ingest::Frame;

use super::frames::library_tail;
use super::{LIBRARIES, qualified};

/// In place of a file: the sign is a part of the ranges round a place.
pub(super) const RANGE: &str = "range:";
/// In place of a file: the sign is a part of the user's line. Our own recordings have lines, and no operators.
pub(super) const CODE: &str = "code:";
/// A line with one of these waits by itself, or has its fix already.
const EXPLICIT: [&str; 6] = [".item(", ".cpu(", ".tolist(", "output_size", "num_classes", "synchronize("];

/// What a habit is to the rules. Where a stack shows several, the first holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Duty {
    AwaitsGil,
    Compiles,
    /// It tries kernels out, to find the fastest.
    Tunes,
    /// The library does it unasked, and a switch stops it.
    Unasked,
    Saves,
    Loads,
    Collects,
    /// Metrics and logs, which are not needed in every step.
    Reports,
    /// The algorithm needs the values that it reads back.
    Decides,
    /// It waits for another process or machine to answer.
    AwaitsPeer,
    Backward,
    /// It turns numbers into text, or packs them.
    Formats,
    /// Arithmetic on the CPU.
    Computes,
}

pub(crate) struct Habit {
    pub duty: Duty,
    /// A part of a frame's file and a part of its function. `$` stands for the function's end.
    pub(super) signs: &'static [(&'static str, &'static str)],
    /// As it reads after "this is".
    pub is: &'static str,
    /// Rules or cases, joined by `|`, and what to do in place of their usual advice. `*` is any.
    pub(super) fixes: &'static [(&'static str, &'static str)],
}

fn has_sign(frame: &Frame, file: &str, function: &str) -> bool {
    let name = || if frame.file.ends_with(".py") { &frame.function } else { qualified(&frame.function) };
    frame.file.contains(file)
        && function.strip_suffix('$').map_or_else(|| name().contains(function), |end| name().ends_with(end))
}

impl Habit {
    /// Those that a stack and the ranges round it show, from the one that says most.
    pub(crate) fn all_in(stack: &[Frame], ranges: &str) -> Vec<&'static Self> {
        Self::all_at(stack, ranges, "")
    }

    /// The same for a call whose line of `code` is known.
    pub(crate) fn all_at(stack: &[Frame], ranges: &str, code: &str) -> Vec<&'static Self> {
        let tail = library_tail(stack);
        let is_in_python = tail.iter().any(|frame| frame.file.ends_with(".py"));
        let shows = |habit: &&Self| {
            habit.signs.iter().any(|&(file, function)| match file {
                RANGE => ranges.contains(function),
                CODE => !is_in_python && code.contains(function) && !EXPLICIT.iter().any(|own| code.contains(own)),
                _ => {
                    let frames = if habit.calls_back(function) { stack } else { tail };
                    frames.iter().any(|frame| has_sign(frame, file, function))
                }
            })
        };
        let mut found: Vec<&Self> = LIBRARIES.iter().flat_map(|library| library.habits).filter(shows).collect();
        found.sort_by_key(|habit| habit.duty);
        found
    }

    /// Whether the user's code that a sign's function calls is a part of the habit.
    fn calls_back(&self, function: &str) -> bool {
        match self.duty {
            Duty::Compiles | Duty::Tunes | Duty::Saves | Duty::Loads | Duty::Backward => true,
            // A sign without a function is a whole package, which may wrap the program.
            Duty::Reports => !function.is_empty(),
            _ => false,
        }
    }

    /// Some tell only of the calls that are made within them.
    pub(crate) fn is_host_work(&self) -> bool {
        !matches!(self.duty, Duty::Unasked | Duty::Decides) || self.fix("host-work", "host-work").is_some()
    }

    pub(crate) fn fix(&self, rule: &str, case: &str) -> Option<&'static str> {
        let applies = |keys: &str| keys.split('|').any(|key| [rule, case, "*"].contains(&key));
        self.fixes.iter().find(|(keys, _)| applies(keys)).map(|&(_, text)| text)
    }
}
