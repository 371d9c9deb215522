//! Reads the Chrome trace JSON that `torch.profiler` writes, through its library Kineto, from 2021 on.

mod advice;
mod collect;
mod collectives;
mod event;
mod facts;
mod json;
mod launches;
mod mend;
mod names;
mod scopes;

use std::io::{BufRead, BufReader, Read};

use crate::builder::TraceBuilder;
use crate::formats::{Format, Reader};
use crate::{Cause, Damage, Options, Source};
use collect::Collector;
use facts::Facts;
use json::{Json, Stop};

pub(crate) const FORMAT: Format = Format {
    source: Source::TorchProfiler,
    suffixes: &[".pt.trace.json"],
    raw_suffixes: &[],
    recognises,
    advice: advice::ADVICE,
    reader: Reader::Stream(read),
};

/// Other tools write Chrome traces too, so it takes a key or a category that only this profiler has.
fn recognises(head: &[u8]) -> bool {
    let has = |key: &str| json::has_string(head, key);
    let own = ["deviceProperties", "baseTimeNanoseconds", "cpu_op", "cuda_runtime", "python_function", "External id"];
    json::begins(head) && (own.into_iter().any(has) || has("schemaVersion") && has("traceEvents"))
}

/// What a JSON file is that is no trace of this profiler's. None if it is not JSON.
pub(crate) fn describe_other(head: &[u8]) -> Option<&'static str> {
    let has = |key: &str| json::has_string(head, key);
    json::begins(head).then(|| match () {
        () if has("schema_version") => "a report of unstall's, which `diff` and `merge` take",
        () if has("schema") && has("nodes") => "a PyTorch execution trace, which has no times",
        () if has("segments") || has("device_traces") => "a PyTorch memory snapshot, which has no times",
        () if has("traceEvents") || has("ph") => "a Chrome trace from another tool",
        () => "JSON of another kind",
    })
}

fn read(file: &mut dyn Read, options: &Options) -> Result<TraceBuilder, Cause> {
    let (mut json, mut facts) = (Json::new(BufReader::new(file)), Facts::default());
    let mut collector = Collector::new(options.max_memory);
    match document(&mut json, &mut facts, &mut collector) {
        Ok(()) => {}
        Err(Stop::Refused(cause)) => return Err(cause),
        // Only labels follow the events.
        Err(Stop::Ended | Stop::Malformed(_)) if collector.has_all_events => {}
        Err(Stop::Ended) => collector.trace.count_damage(Damage::CutOff, 1),
        Err(Stop::Malformed(_)) => return Err(Cause::BrokenJson(json.offset())),
    }
    Ok(collector.finish(&facts))
}

fn document(json: &mut Json<impl BufRead>, facts: &mut Facts, collector: &mut Collector) -> Result<(), Stop> {
    if json.take(b'[')? {
        return events(json, collector);
    }
    json.expect(b'{')?;
    while !json.take(b'}')? {
        let key: String = json.owned()?;
        json.expect(b':')?;
        if key == "traceEvents" {
            json.expect(b'[')?;
            events(json, collector)?;
        } else {
            json.raw(|value| facts.note(&key, value))?;
        }
        json.take(b',')?;
    }
    if collector.has_all_events { Ok(()) } else { Err(Stop::Refused(Cause::OtherJson("JSON without trace events"))) }
}

/// A garbled name can leave a single event of a sound file malformed beyond mending.
fn events(json: &mut Json<impl BufRead>, collector: &mut Collector) -> Result<(), Stop> {
    while !json.take(b']')? {
        match json.event(|event| collector.add(event)) {
            Ok(added) => added.map_err(Stop::Refused)?,
            Err(Stop::Malformed(after)) => {
                collector.trace.count_damage(if json.is_at_label() { Damage::Labels } else { Damage::Events }, 1);
                json.skip_to_next_object(after)?;
            }
            Err(stop) => return Err(stop),
        }
        json.take(b',')?;
        json.many_events(|event| collector.add(event))?;
    }
    collector.has_all_events = true;
    Ok(())
}
