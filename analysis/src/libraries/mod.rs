//! What is known of each library: how to recognise it, which frames are its own, and its advice.

mod cuda;
mod cupy;
mod frames;
mod habits;
mod jax;
mod kernel_kinds;
mod kernels;
mod lightning;
mod numba;
mod python;
mod pytorch;
mod ranges;
mod transformers;

pub(crate) use cuda::{CUDA, NOT_READY, errors, is_collective};
pub(crate) use cupy::CUPY;
pub(crate) use frames::{
    file_name, is_users, library_function, library_tail, owner_of_wait, qualified, user_frame, user_frames,
};
pub(crate) use habits::{Duty, Habit};
pub(crate) use jax::{JAX, is_autotuning};
pub(crate) use kernel_kinds::KernelKind;
pub(crate) use kernels::{bare_name, tell_apart};
pub(crate) use pytorch::{
    DDP, NO_ANOMALIES, NO_BENCHMARK, PYTORCH, is_autograd, is_ddp, is_in_optimizer, updates_one_parameter,
};
pub(crate) use ranges::{Layer, Phase, is_plumbing, layer_of, range_path};
use unstall_ingest::{Frame, RangeName, Shape};

use crate::base::LONG_GAP;

/// Advice comes from the first that a program shows. It is written in the first after the layers.
const LIBRARIES: [&Library; 10] = [
    pytorch::DATA_PARALLEL,
    DDP,
    transformers::TRAINER,
    lightning::LIGHTNING,
    PYTORCH,
    JAX,
    CUPY,
    numba::NUMBA,
    python::PYTHON,
    CUDA,
];
/// So many at the start run on top of another.
const LAYERS: usize = 4;

/// All lists are of what names begin with.
pub(crate) struct Library {
    pub name: &'static str,
    /// Its Python packages.
    packages: &'static [&'static str],
    binaries: &'static [&'static str],
    /// Its C++ namespaces and functions.
    functions: &'static [&'static str],
    threads: &'static [&'static str],
    /// The texts or the domains of its ranges.
    ranges: &'static [&'static str],
    /// Whether it makes kernels of this name. That is a sign only in Python, since a C++ user can choose any name.
    generates: fn(&Shape) -> bool,
    /// The kernels that select by a mask, once the host has read how many elements that has.
    selects: &'static [&'static str],
    /// A pause up to this long between two launches is the cost of making them, and not the program's own work.
    pub longest_dispatch: i64,
    habits: &'static [Habit],
    /// A rule, its cases joined by `|`, and what to do. A word in braces stands for a name that the rule gives.
    advice: &'static [(&'static str, &'static str, &'static str)],
}

/// What a trace shows of the program's libraries.
pub(crate) struct Signature<'a> {
    /// Of the stacks of its CUDA calls.
    pub frames: Vec<&'a Frame>,
    pub threads: Vec<&'a str>,
    pub ranges: &'a [RangeName],
    pub kernels: &'a [Shape],
    pub may_be_python: bool,
}

fn begins(text: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| text.starts_with(prefix))
}

/// Whether a kernel is known to be a library's, and not the user's own.
pub(crate) fn is_librarys(kernel: &Shape) -> bool {
    let owns = |library: &&Library| begins(qualified(&kernel.full_name), library.functions);
    LIBRARIES.iter().any(owns)
        || begins(&kernel.full_name, &["cupy_", "cudnn"])
        || kernel_kinds::NVIDIAS.iter().any(|part| kernel.full_name.contains(part))
}

impl Library {
    const UNKNOWN: Self = Self {
        name: "",
        packages: &[],
        binaries: &[],
        functions: &[],
        threads: &[],
        ranges: &[],
        generates: |_| false,
        selects: &[],
        longest_dispatch: LONG_GAP,
        habits: &[],
        advice: &[],
    };

    fn owns(&self, frame: &Frame) -> bool {
        frame.file.rsplit_once("-packages/").is_some_and(|(_, path)| begins(path, self.packages))
            || begins(file_name(&frame.file), self.binaries)
            || begins(qualified(&frame.function), self.functions)
    }

    /// Whether a kernel is one that a compiler makes while the program runs.
    pub(crate) fn compiles(&self, kernel: &Shape) -> bool {
        kernel.name.starts_with("triton_") || self != PYTORCH && (self.generates)(kernel)
    }

    pub(crate) fn selects_by_mask(&self, kernel: &Shape) -> bool {
        begins(&kernel.name, self.selects)
    }

    fn shows_in(&self, signs: &Signature) -> bool {
        let is_own = |kernel: &Shape| {
            begins(qualified(&kernel.full_name), self.functions) || signs.may_be_python && (self.generates)(kernel)
        };
        signs.frames.iter().any(|frame| self.owns(frame))
            || signs.threads.iter().any(|name| begins(name, self.threads))
            || signs.ranges.iter().any(|name| begins(&name.text, self.ranges) || begins(&name.domain, self.ranges))
            || signs.kernels.iter().any(is_own)
    }

    /// What a program is written in, and the layers on top of that.
    pub(crate) fn recognise(signs: &Signature) -> (&'static Self, Vec<&'static Self>) {
        let [layers, bases] = [&LIBRARIES[..LAYERS], &LIBRARIES[LAYERS..]]
            .map(|all| all.iter().copied().filter(|library| library.shows_in(signs)).collect::<Vec<_>>());
        (bases.first().copied().unwrap_or(CUDA), layers)
    }

    /// In the terms of the first of these libraries that has any, or else in CUDA's.
    pub(crate) fn advice(libraries: &[&Self], rule: &str, case: &str) -> Option<&'static str> {
        let mut all = libraries.iter().flat_map(|library| library.advice).chain(CUDA.advice);
        all.find(|(id, cases, _)| *id == rule && cases.split('|').any(|known| known == case)).map(|&(.., text)| text)
    }
}

impl Default for &'static Library {
    fn default() -> Self {
        CUDA
    }
}

impl PartialEq for Library {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn all_advice_is_for_a_case_that_its_rule_has() {
        for (rule, cases, _) in super::LIBRARIES.iter().flat_map(|library| library.advice) {
            let source = std::fs::read_to_string(format!(
                "src/{}/{}.rs",
                if *rule == "failed-call" { "progress" } else { "rules" },
                rule.replace('-', "_")
            ))
            .unwrap();
            let source = source
                + include_str!("../diagnosis/remedy.rs")
                + include_str!("../diagnosis/waits.rs")
                + include_str!("../rules/launch_bound/loops.rs");
            assert!(cases.split('|').all(|case| case.is_empty() || source.contains(&format!("\"{case}\""))), "{cases}");
        }
    }
}
