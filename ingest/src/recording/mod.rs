//! Reads what `unstall run` records. The recorder's `format` module describes the file.

mod calls;
mod entries;
mod log;
mod pack;
mod pending;
mod samples;
mod shared;
mod untimed;

use std::io::Read;

use unstall_recorder::format::MAGIC;

use crate::builder::TraceBuilder;
use crate::formats::{Format, Reader};
use crate::options::BYTES_PER_ROW;
use crate::{Advice, Cause, Damage, Options, Source};
use entries::{Entries, Entry};
use log::Log;
pub use pack::{last_progress, pack};
use shared::Shared;

pub(crate) const FORMAT: Format = Format {
    source: Source::Recorder,
    suffixes: &[".unstall"],
    raw_suffixes: &[],
    recognises: |head| head.starts_with(&MAGIC),
    advice: ADVICE,
    reader: Reader::Stream(read),
};

const AGAIN: &str = "record again with `unstall run -- PROGRAM`";
const STOP: &str = "let the program end, or stop it with `unstall run --timeout 30s -- PROGRAM` or Ctrl-C; one that \
                    is killed or leaves by _exit loses its last GPU times";
const NSYS: &str = "nsys, as `unstall record --stacks -- PROGRAM` does";

pub(crate) const ADVICE: Advice = Advice {
    record_again: AGAIN,
    stop_first: STOP,
    let_workers_exit: STOP,
    newer_profiler: "record again, with no other profiler in the program, and a CUPTI (--cupti) that suits the driver",
    export_again: STOP,
    record_graphs: "record again with a newer CUPTI (--cupti)",
    launch_stack: NSYS,
    native_stacks: NSYS,
    python_stacks: "Python 3.8 to 3.15",
    native_samples: "`unstall run`, where it may sample",
    python_samples: "`unstall run`, where it may sample",
    ranges: "nvtxRangePush in C++, or torch.cuda.nvtx.range",
    graph_nodes: AGAIN,
    gpu_size: AGAIN,
    sync_targets: "record again with a newer CUPTI (--cupti)",
    names_functions: false,
    never_recorded: None,
};

fn read(file: &mut dyn Read, options: &Options) -> Result<TraceBuilder, Cause> {
    let (mut entries, mut shared) = (Entries::new(file), Shared::default());
    let (mut log, limit) = (None::<Log>, options.max_memory.unwrap_or(u64::MAX));
    while let Some(entry) = entries.next()? {
        match (entry, &mut log) {
            (Entry::Header(header), _) => {
                log.take().into_iter().for_each(|log| log.finish(&mut shared));
                log = Some(Log::new(header));
            }
            (Entry::Record(record, tail), Some(log)) => log.add(&mut shared, record, tail),
            _ => shared.trace.count_damage(Damage::Events, 1),
        }
        if (shared.rows() + log.as_ref().map_or(0, Log::rows_to_come)) * BYTES_PER_ROW + shared.other_bytes > limit {
            return Err(Cause::TooManyEvents(limit));
        }
    }
    if !shared.is_closed && !entries.is_in_padding {
        log.iter_mut().for_each(Log::forget_end);
        shared.trace.count_damage(Damage::CutOff, 1);
    }
    log.into_iter().for_each(|log| log.finish(&mut shared));
    shared.finish()
}
