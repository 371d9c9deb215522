//! NVTX ranges, and the Python stacks that nsys stores as NVTX marks.

use std::collections::HashMap;

use rustc_hash::FxHashMap;
use serde_json::Value;

use super::db::{Row, Select};
use super::ids::process_key;
use super::reader::Reader;
use crate::builder::{OPEN, TraceBuilder};
use crate::intern::{Interner, Memo};
use crate::trace::{Range, RangeRows, Sample};
use crate::{Damage, Frame, NONE, RangeName, Request, nccl};

pub(super) const EVENTS: Select = Select::new(
    "NVTX_EVENTS",
    &["start", "end", "eventType", "globalTid", "domainId", "text", "textId", "jsonText", "jsonTextId"],
);

const MARK: u32 = 34;
/// Push and pop, start and end, and the same two from NVTX's text files.
const RANGES: [u32; 4] = [59, 60, 70, 71];
const DOMAIN: u32 = 75;
const PYTHON_DOMAIN: &str = "Python Backtrace on CUDA";

/// A process and one of its domain ids.
type Domain = (i64, i64);

#[derive(Default)]
struct Chunk {
    ranges: RangeRows,
    /// Each with its domain, whose name may come in a later row.
    marks: Vec<(Sample, Domain)>,
    domains: Vec<(Domain, String)>,
    requests: Vec<Request>,
    threads: Memo<i64>,
    names: FxHashMap<Domain, FxHashMap<Box<str>, u32>>,
    stacks: FxHashMap<Box<str>, u32>,
}

/// PyTorch numbers each of its ranges: `aten::item, seq = 630, op_id = 7957` is `aten::item`.
fn without_counters(text: &str) -> &str {
    let numbered = text
        .match_indices(',')
        .find(|&(at, _)| [", seq = ", ", op_id = "].iter().any(|key| text[at..].starts_with(key)));
    numbered.map_or(text, |(at, _)| &text[..at])
}

fn remembered(known: &mut FxHashMap<Box<str>, u32>, text: &str, look_up: impl FnOnce() -> u32) -> u32 {
    known.get(text).copied().unwrap_or_else(|| *known.entry(text.into()).or_insert(look_up()))
}

pub(super) fn read(reader: &Reader, filter: &str, trace: &mut TraceBuilder) {
    let names = Interner::<(Domain, String)>::default();
    let each = |chunk: &mut Chunk, row: Row| {
        let (kind, global) = (row.small(2), row.int(3).unwrap_or(0));
        let domain = (process_key(global), row.int(4).unwrap_or(0));
        let text =
            |inline: usize| row.text(inline).or_else(|| reader.strings.raw(row.int(inline + 1)?).map(Into::into));
        let mut thread = || chunk.threads.get(global, |global| reader.ids.threads.index(global));
        if RANGES.contains(&kind) {
            let start = reader.clock.time(row.int(0));
            let end = row.int(1).map_or(OPEN, |end| reader.clock.time(Some(end)));
            let (thread, text) = (thread(), text(5).unwrap_or_default());
            let text = without_counters(&text);
            chunk.requests.extend(nccl::verb_of(text).map(|verb| {
                let payload = row.text(7).or_else(|| reader.strings.raw(row.int(8)?).map(Into::into));
                request(Request { thread, time: start, verb, ..Request::default() }, &payload.unwrap_or_default())
            }));
            let name =
                remembered(chunk.names.entry(domain).or_default(), text, || names.index((domain, text.to_owned())));
            chunk.ranges.push(Range { start, end, thread, name });
        } else if kind == MARK && domain.1 != 0 {
            let (time, thread) = (reader.clock.time(row.int(0)), thread());
            let frames = text(7).filter(|json| json.contains(PYTHON_DOMAIN));
            let stack =
                frames.map_or(NONE, |json| remembered(&mut chunk.stacks, &json, || python_stack(reader, &json)));
            chunk.marks.push((Sample { time, thread, stack }, domain));
        } else if kind == DOMAIN {
            chunk.domains.push((domain, text(5).unwrap_or_default().into_owned()));
        }
    };
    let (mut ranges, mut marks, mut domains) = (RangeRows::default(), Vec::new(), HashMap::new());
    reader.scan(EVENTS, &format!("{filter} OR eventType = {DOMAIN}"), each, |chunk| {
        ranges.append(chunk.ranges);
        marks.extend(chunk.marks);
        trace.requests.extend(chunk.requests);
        domains.extend(chunk.domains);
    });
    for (mark, domain) in marks {
        if mark.stack != NONE {
            trace.python.push(mark);
        } else if domains.get(&domain).is_some_and(|name| name == PYTHON_DOMAIN) {
            reader.db.count_damage(Damage::PythonFrames, 1);
        }
    }
    // A name that several processes use is one name.
    let merged = Interner::default();
    let domain_name = |domain: Domain| {
        if domain.1 == 0 { String::new() } else { domains.get(&domain).map_or("(unnamed)", String::as_str).to_owned() }
    };
    let indexes: Vec<u32> = names
        .keys()
        .into_iter()
        .map(|(domain, text)| merged.index(RangeName { text, domain: domain_name(domain) }))
        .collect();
    ranges.name.iter_mut().for_each(|name| *name = indexes[*name as usize]);
    (trace.ranges, trace.range_names) = (ranges, merged.keys());
}

/// Adds what NCCL's payload says, which is there if the export has JSON.
fn request(bare: Request, payload: &str) -> Request {
    let payload: Value = serde_json::from_str(payload).unwrap_or_default();
    let number = |key: &str| payload[key].as_u64();
    let peer = number("Peer rank").and_then(|peer| peer.try_into().ok());
    Request { group: number("NCCL communicator ID"), bytes: number("Message size [bytes]").unwrap_or(0), peer, ..bare }
}

/// A frame's names are string ids or text, HTML-escaped either way.
fn python_stack(reader: &Reader, json: &str) -> u32 {
    let name = |value: &Value| {
        let text = value.as_str().or_else(|| reader.strings.raw(value.as_i64()?));
        html_escape::decode_html_entities(text.unwrap_or_default()).into_owned()
    };
    let frame = |frame: &Value| Frame {
        function: name(&frame["Function"]),
        file: name(&frame["File"]),
        line: frame["Line"].as_u64().and_then(|line| line.try_into().ok()),
    };
    let parsed: Value = serde_json::from_str(json).unwrap_or_default();
    parsed[PYTHON_DOMAIN]["Frames"]
        .as_array()
        .map_or(NONE, |frames| reader.stacks.index(frames.iter().map(frame).collect()))
}
