//! What NVML can add to a slowdown: the GPU's clocks and its other processes, then and now.

use unstall_analysis::units::{counted, list};

use crate::gpus::{self, Gpu};

/// The program's GPUs, each with how many other processes use it.
#[derive(Default)]
pub struct Machine(Vec<(Gpu, usize)>);

impl Machine {
    pub fn now(pids: &[u32]) -> Self {
        Self(gpus::of(pids))
    }

    /// A line for each GPU with something to say, or one that there is nothing.
    pub fn since(&self, earlier: &Self) -> Vec<String> {
        let line = |(gpu, others): &(Gpu, usize)| {
            let (was, others_before) = earlier
                .0
                .iter()
                .find(|(old, _)| old.index == gpu.index)
                .map_or((None, 0), |(old, others)| (old.clock_mhz, *others));
            let clock = was.zip(gpu.clock_mhz).filter(|(was, now)| 20 * now < 19 * was);
            let facts = [
                clock.map(|(was, now)| format!("its clock fell from {was} to {now} MHz")),
                (!gpu.throttled.is_empty()).then(|| {
                    let reasons: Vec<String> = gpu.throttled.iter().map(|&why| why.to_owned()).collect();
                    format!(
                        "it is throttled by {}{}",
                        list(&reasons),
                        gpu.celsius.map_or(String::new(), |heat| format!(", at {heat} °C"))
                    )
                }),
                (*others > 0)
                    .then(|| format!("it has {}, and had {others_before} before", counted(*others, "other process"))),
            ];
            let facts = facts.into_iter().flatten().reduce(|first, next| format!("{first}; {next}"));
            facts.map(|facts| format!("NVML says of GPU {}: {facts}", gpu.index))
        };
        let mut lines: Vec<String> = self.0.iter().filter_map(line).collect();
        lines.extend(
            (lines.is_empty() && !self.0.is_empty())
                .then(|| "NVML shows the same clocks, no throttling and no other process on the GPU".to_owned()),
        );
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine(clock: u32, throttled: &[&'static str], others: usize) -> Machine {
        let (name, pids, throttled) = (String::new(), Vec::new(), throttled.to_vec());
        Machine(vec![(
            Gpu { index: 3, name, pids, busy: None, clock_mhz: Some(clock), celsius: Some(88), throttled },
            others,
        )])
    }

    #[test]
    fn it_says_what_changed_or_that_nothing_did() {
        let before = machine(1980, &[], 0);
        assert_eq!(
            machine(1200, &["heat"], 1).since(&before),
            [
                "NVML says of GPU 3: its clock fell from 1980 to 1200 MHz; it is throttled by heat, at 88 °C; it has 1 other process, and had 0 before"
            ]
        );
        assert!(machine(1950, &[], 0).since(&before)[0].contains("the same clocks"));
        assert!(Machine::default().since(&before).is_empty());
    }
}
