//! Which of a batch's inputs are this process's.

use std::str::FromStr;

use anyhow::{Context, Result, bail};

/// One of several shares of the inputs. `index` counts from 0.
#[derive(Clone, Copy)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl Shard {
    /// A job array's task, a task of `srun`, or a task of `srun` inside an array.
    fn from_slurm() -> Result<Self> {
        let number =
            |name: &str| std::env::var(format!("SLURM_{name}")).ok().and_then(|value| value.parse::<usize>().ok());
        let step = number("PROCID").zip(
            number("STEP_NUM_TASKS")
                .or(number("NTASKS").filter(|_| number("STEP_ID").is_some() || number("ARRAY_TASK_ID").is_none())),
        );
        let Some(id) = number("ARRAY_TASK_ID") else {
            let (index, count) = step.context("this is neither a Slurm job array nor a task of srun")?;
            // A batch script has these variables too, but runs once, as task 0 and in no step.
            let is_alone = index == 0 && number("STEP_ID").or(number("STEP_NUM_TASKS")).is_none();
            return Ok(Self { index, count: if is_alone { 1 } else { count } });
        };
        let count = number("ARRAY_TASK_COUNT").context("SLURM_ARRAY_TASK_COUNT is not set")?;
        let (first, stride) = (number("ARRAY_TASK_MIN").unwrap_or(0), number("ARRAY_TASK_STEP").unwrap_or(1).max(1));
        if id < first || number("ARRAY_TASK_MAX").is_some_and(|last| last + stride != first + stride * count) {
            bail!("the job array has gaps; use a plain range such as --array=1-8, or give --shard I/N");
        }
        let (task, tasks) = step.unwrap_or((0, 1));
        Ok(Self { index: (id - first) / stride * tasks + task, count: count * tasks })
    }
}

impl FromStr for Shard {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let given = || {
            text.split_once('/').and_then(|(index, count)| {
                Some(Self {
                    index: index.trim().parse::<usize>().ok()?.checked_sub(1)?,
                    count: count.trim().parse().ok()?,
                })
            })
        };
        let shard = if text == "slurm" { Some(Self::from_slurm()?) } else { given() };
        shard.filter(|shard| shard.index < shard.count).context("expected I/N with I from 1 to N, or `slurm`")
    }
}
