//! Makes one file of a run's logs, and adds what only this machine knows: symbols, and the text of source lines.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use addr2line::Loader;
use rustc_hash::FxHashMap;
use unstall_recorder::RING_SUFFIX;
use unstall_recorder::format::{self, Header, Record, Ring, State, VERSION};

use super::entries::{Entries, Entry, frames, text};
use crate::sources::{self, is_library_file};
use crate::{Cause, Ending, Frame, symbols};

/// The places that a run's stacks name.
#[derive(Default)]
struct Places {
    /// By binary.
    addresses: BTreeMap<String, BTreeSet<u32>>,
    lines: BTreeSet<(String, u32)>,
}

impl Places {
    fn collect(&mut self, log: &[u8]) -> Result<(), Cause> {
        let (mut entries, mut texts) = (Entries::new(log), FxHashMap::default());
        while let Some(entry) = entries.next()? {
            let text_of = |id: u32| texts.get(&id).cloned().filter(|path: &String| !is_library_file(path));
            match entry {
                Entry::Record(Record::Text { id }, tail) => _ = texts.insert(id, text(tail)),
                Entry::Record(Record::PythonStack { .. }, tail) => {
                    self.lines.extend(frames(tail).filter_map(|[_, file, line]| Some((text_of(file)?, line))));
                }
                Entry::Record(Record::Frame { function: 0, file, line, .. }, _) => {
                    text_of(file)
                        .into_iter()
                        .for_each(|binary| _ = self.addresses.entry(binary).or_default().insert(line));
                }
                Entry::Record(Record::Frame { file, line, .. }, _) => {
                    self.lines.extend(text_of(file).map(|file| (file, line)))
                }
                Entry::Record(Record::NativeStack { .. }, tail) => {
                    for (binary, address) in
                        frames(tail).filter_map(|[binary, address]| Some((text_of(binary)?, address)))
                    {
                        self.addresses.entry(binary).or_default().insert(address);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// From the innermost inlined function. A frame has a line only if it is in the user's own source.
fn frames_at(loader: &Loader, binary: &str, address: u64) -> Vec<Frame> {
    let mut found = Vec::new();
    let mut inlined = loader.find_frames(address).ok();
    while let Some(frame) = inlined.as_mut().and_then(|frames| frames.next().ok()?) {
        let function = frame.function.and_then(|name| Some(symbols::demangle(&name.raw_name().ok()?)));
        let place = frame.location.and_then(|place| place.file.zip(place.line));
        let (file, line) =
            place.map_or((binary, None), |(file, line)| (file, (!is_library_file(file)).then_some(line)));
        found.extend(function.map(|function| Frame { function, file: file.to_owned(), line }));
    }
    if found.is_empty() {
        let function = loader.find_symbol(address).map(symbols::demangle);
        found.extend(function.map(|function| Frame { function, file: binary.to_owned(), line: None }));
    }
    found
}

/// The last log.
fn annex(mut places: Places, ending: Ending, alive: u64) -> Vec<u8> {
    let (mut log, mut ids) = (Header { version: VERSION, alive, ..Header::default() }.to_bytes(), FxHashMap::default());
    let mut id_of = |log: &mut Vec<u8>, text: &str| {
        let id = ids.len() as u32 + 1;
        *ids.entry(text.to_owned()).or_insert_with(|| {
            Record::Text { id }.append_to(log, text.as_bytes());
            id
        })
    };
    for (path, addresses) in &places.addresses {
        let Ok(loader) = Loader::new(path) else { continue };
        for &address in addresses {
            for frame in frames_at(&loader, path, address.into()) {
                let [binary, function, file] = [path, &frame.function, &frame.file].map(|text| id_of(&mut log, text));
                Record::Symbol { binary, address, function, file, line: frame.line.unwrap_or(0) }
                    .append_to(&mut log, b"");
                places.lines.extend(frame.line.map(|line| (frame.file, line)));
            }
        }
    }
    for ((file, line), text) in sources::read(places.lines.iter().map(|(file, line)| (file.as_str(), *line))) {
        Record::Line { file: id_of(&mut log, &file), line }.append_to(&mut log, text.as_bytes());
    }
    let (kind, code) = match ending {
        Ending::Exited(status) => (format::Ending::Exit, status),
        Ending::Killed(signal) => (format::Ending::Signal, signal),
        Ending::Stopped(signal) => (format::Ending::Stopped, signal.unwrap_or(0)),
        Ending::Unknown => return log,
    };
    Record::Ending { kind: kind as u32, code }.append_to(&mut log, b"");
    log
}

fn ring_of(mut file: &File) -> Option<Ring> {
    let mut head = [0; Ring::BYTES];
    file.rewind().and_then(|()| file.read_exact(&mut head)).ok()?;
    Ring::parse(&head)
}

/// Where the last so many bytes of a ring begin.
fn start_of_last(ring: Ring, bytes: u64) -> u64 {
    (ring.taken.saturating_sub(bytes) / Ring::SEGMENT as u64 * Ring::SEGMENT as u64).max(ring.oldest())
}

/// When a log's process last issued GPU work or some of that ended, if its latest events tell.
pub fn last_progress(log: &Path) -> Option<u64> {
    let (file, mut events) = (File::open(log.with_extension(&RING_SUFFIX[1..])).ok()?, Vec::new());
    copy_events(&file, 128 << 10, &mut events).ok()?;
    let (mut entries, mut entered, mut last) = (Entries::new(&events[..]), None, None);
    while let Ok(Some(entry)) = entries.next() {
        match entry {
            Entry::Record(Record::Enter { time, .. }, _) => entered = Some(time),
            Entry::Record(Record::Launch { .. }, _) => last = last.max(entered),
            Entry::Record(Record::Kernel { end, .. } | Record::Copy { end, .. } | Record::Memset { end, .. }, _) => {
                last = last.max(Some(end))
            }
            _ => {}
        }
    }
    last
}

/// The last so many bytes, oldest first. The ring's writer may go on meanwhile.
fn copy_events(mut file: &File, most: u64, out: &mut dyn Write) -> io::Result<()> {
    const CHUNK: u64 = 4 << 20;
    let Some(ring) = ring_of(file) else { return Ok(()) };
    let (mut at, mut chunk) = (start_of_last(ring, most), Vec::new());
    if at > 0 {
        Record::Overwritten { why: State::OverLimit as u32 }.append_to(&mut chunk, b"");
        out.write_all(&chunk)?;
    }
    while at < ring.taken {
        let offset = at.checked_rem(ring.capacity).unwrap_or(at);
        let length = (ring.taken - at).min(CHUNK).min(if ring.capacity == 0 { CHUNK } else { ring.capacity - offset });
        file.seek(SeekFrom::Start(Ring::BYTES as u64 + offset))?;
        chunk.clear();
        file.take(length).read_to_end(&mut chunk)?;
        let overwritten = ring_of(file).map_or(0, |now| now.oldest().saturating_sub(at));
        out.write_all(chunk.get(overwritten as usize..).unwrap_or_default())?;
        at += length;
    }
    Ok(())
}

/// Writes the recording of a run whose logs these are, in the order in which they were begun. It ended `at`
/// this time of their clock. Of each log's events it takes the last `most` bytes.
pub fn pack(logs: &[PathBuf], ending: Ending, at: u64, most: u64, out: &mut dyn Write) -> Result<(), Cause> {
    let (mut packed, mut places) = (zstd::Encoder::new(out, 3)?, Places::default());
    packed.include_checksum(true)?;
    for log in logs {
        let definitions = std::fs::read(log)?;
        places.collect(&definitions)?;
        packed.write_all(&definitions)?;
        if let Ok(ring) = File::open(log.with_extension(&RING_SUFFIX[1..])) {
            copy_events(&ring, most, &mut packed)?;
        }
    }
    packed.write_all(&annex(places, ending, at))?;
    Ok(packed.finish().map(|_| ())?)
}
