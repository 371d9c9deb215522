//! Moves through a large JSON file one value at a time.
//!
//! serde_json is several times as fast on a string as on a reader, and only from a string can it lend its strings. So it
//! is given a window of the file, which grows until it holds the next value.

use std::io::{BufRead, Read};
use std::iter::successors;

use memchr::memmem;
use rayon::prelude::*;
use serde::de::DeserializeOwned;
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::event::Event;
use crate::Cause;

const CHUNK: u64 = 1 << 20;
/// What one core parses at a time.
const PIECE: usize = 32 << 10;
/// The limit for one event or one top-level value, and so for any string and any nesting in it.
const LONGEST_VALUE: usize = 16 << 20;
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) enum Stop {
    /// The file ends too early.
    Ended,
    /// So many bytes further on.
    Malformed(usize),
    Refused(Cause),
}

/// Whether a file begins with an object, or with a list of them.
pub(super) fn begins(head: &[u8]) -> bool {
    let text = head.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(head).trim_ascii_start();
    text.strip_prefix(b"[").unwrap_or(text).trim_ascii_start().starts_with(b"{")
}

pub(super) fn has_string(head: &[u8], text: &str) -> bool {
    memmem::find(head, format!("\"{text}\"").as_bytes()).is_some()
}

pub(super) struct Json<R> {
    file: R,
    window: String,
    at: usize,
    /// The bytes of the file before the window.
    passed: u64,
    /// How far [`Self::many_events`] has looked.
    tried: u64,
    is_mended: bool,
    /// Where the last malformed event went wrong.
    flaw: Option<u64>,
}

/// Parses the value that `text` begins with, and gives its length too. None if more of it may follow.
fn first<'a, T: serde::Deserialize<'a>>(text: &'a str) -> Result<Option<(T, usize)>, Stop> {
    let mut values = Deserializer::from_str(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((values.byte_offset() < text.len()).then(|| (value, values.byte_offset()))),
        Some(Err(error)) if !error.is_eof() => {
            let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
            Err(Stop::Malformed(lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1)))
        }
        _ => Ok(None),
    }
}

/// Where the next `{` after a comma is. Inside an event, an object follows a colon.
fn next_object(text: &str, from: usize) -> Option<usize> {
    let commas = memchr::memchr_iter(b',', text.as_bytes().get(from..)?);
    let mut rests = commas.map(|comma| text[from + comma + 1..].trim_ascii_start());
    rests.find(|rest| rest.starts_with('{')).map(|rest| text.len() - rest.len())
}

/// The events from `at` until `end`, or until anything unusual, and where they stop.
fn run_of_events(text: &str, mut at: usize, end: usize) -> (Vec<Event<'_>>, usize) {
    let mut events = Vec::with_capacity(PIECE / 128);
    while at < end
        && let Ok(Some((event, length))) = first(&text[at..])
        && let Some(rest) = text[at + length..].trim_ascii_start().strip_prefix(',')
    {
        events.push(event);
        at = text.len() - rest.trim_ascii_start().len();
    }
    (events, at)
}

impl<R: BufRead> Json<R> {
    pub(super) fn new(file: R) -> Self {
        Self { file, window: String::new(), at: 0, passed: 0, tried: 0, is_mended: false, flaw: None }
    }

    pub(super) fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    fn read_more(&mut self) -> Result<(), Stop> {
        (self.passed, self.is_mended) = (self.offset(), false);
        self.window.drain(..std::mem::take(&mut self.at));
        if self.window.len() > LONGEST_VALUE {
            return Err(Stop::Refused(Cause::ValueTooLong { at: self.passed, limit: LONGEST_VALUE }));
        }
        // A chunk ends with a quotation mark, and so never inside a character.
        let mut chunk = Vec::with_capacity(CHUNK as usize + PIECE);
        let read = (&mut self.file).take(CHUNK).read_to_end(&mut chunk);
        read.and_then(|_| (&mut self.file).take(CHUNK).read_until(b'"', &mut chunk))
            .map_err(|error| Stop::Refused(error.into()))?;
        if chunk.is_empty() {
            return Err(Stop::Ended);
        }
        self.window +=
            &String::from_utf8(chunk).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into());
        self.at = if self.passed == 0 && self.window.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(())
    }

    /// Passes white space, and then `wanted` if that comes next.
    pub(super) fn take(&mut self, wanted: u8) -> Result<bool, Stop> {
        loop {
            let rest = self.window[self.at..].trim_ascii_start();
            self.at = self.window.len() - rest.len();
            if let Some(next) = rest.bytes().next() {
                self.at += usize::from(next == wanted);
                return Ok(next == wanted);
            }
            self.read_more()?;
        }
    }

    pub(super) fn expect(&mut self, wanted: u8) -> Result<(), Stop> {
        self.take(wanted)?.then_some(()).ok_or(Stop::Malformed(0))
    }

    fn value<T>(&mut self, mut parse: impl FnMut(&str) -> Result<Option<(T, usize)>, Stop>) -> Result<T, Stop> {
        loop {
            match parse(&self.window[self.at..]) {
                Ok(Some((value, length))) => {
                    self.at += length;
                    return Ok(value);
                }
                Ok(None) => self.read_more()?,
                Err(Stop::Malformed(_)) if !self.is_mended => self.mend(),
                Err(stop) => return Err(stop),
            }
        }
    }

    /// So that damage cannot make it slow, a window is mended once.
    fn mend(&mut self) {
        let mut bytes = std::mem::take(&mut self.window).into_bytes();
        super::mend::mend(&mut bytes[self.at..]);
        self.window = String::from_utf8(bytes).expect("only ASCII is replaced, by ASCII");
        (self.is_mended, self.tried) = (true, 0);
    }

    /// Whether the event at hand is one that only names things.
    pub(super) fn is_at_label(&self) -> bool {
        let head = &self.window.as_bytes()[self.at..self.window.len().min(self.at + 80)];
        ["python_function", "cpu_op", "user_annotation"].iter().any(|category| has_string(head, category))
    }

    pub(super) fn owned<T: DeserializeOwned>(&mut self) -> Result<T, Stop> {
        self.value(|text| first(text))
    }

    pub(super) fn raw(&mut self, mut with: impl FnMut(&RawValue)) -> Result<(), Stop> {
        self.value(|text| Ok(first(text)?.map(|(value, length)| (with(value), length))))
    }

    pub(super) fn event<T>(&mut self, mut with: impl FnMut(&Event) -> T) -> Result<T, Stop> {
        self.value(|text| Ok(first(text)?.map(|(event, length)| (with(&event), length))))
    }

    /// Parses the window's events on all cores, each with its comma. Where a piece begins is a guess, which holds if
    /// the piece before ends there. So that damage cannot make it slow, no stretch of the file is tried twice.
    pub(super) fn many_events(&mut self, mut with: impl FnMut(&Event) -> Result<(), Cause>) -> Result<(), Stop> {
        if self.offset() < self.tried {
            return Ok(());
        }
        let text = self.window.as_str();
        self.tried = self.passed + text.len() as u64;
        let starts: Vec<usize> = successors(Some(self.at), |&start| next_object(text, start + PIECE)).collect();
        let piece =
            |(at, &start): (usize, &usize)| run_of_events(text, start, *starts.get(at + 1).unwrap_or(&text.len()));
        let runs: Vec<_> = starts.par_iter().enumerate().map(piece).collect();
        for (&start, (events, end)) in starts.iter().zip(runs) {
            if start != self.at {
                break;
            }
            events.iter().try_for_each(&mut with).map_err(Stop::Refused)?;
            self.at = end;
        }
        Ok(())
    }

    /// Leaves an event that goes wrong `after` so many bytes. A stray quotation mark can swallow sound events, so those
    /// before the flaw are tried too, until one fails at the same place.
    pub(super) fn skip_to_next_object(&mut self, after: usize) -> Result<(), Stop> {
        let flaw = self.offset() + after as u64;
        if self.flaw.replace(flaw) == Some(flaw) {
            self.at = self.window.floor_char_boundary(self.at + after.saturating_sub(1));
        }
        loop {
            if let Some(object) = next_object(&self.window, self.at) {
                self.at = object;
                return Ok(());
            }
            self.at = self.window[self.at..].rfind(',').map_or(self.window.len(), |comma| self.at + comma);
            self.read_more()?;
        }
    }
}
