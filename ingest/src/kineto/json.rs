//! Moves through a large JSON file one value at a time.
//!
//! serde_json is several times as fast on a slice as on a reader, and only from a slice can it lend its strings. So it
//! is given a window of the file, which grows until it holds the next value.

use std::io::Read;

use memchr::memmem;
use serde::de::DeserializeOwned;
use serde_json::Deserializer;
use serde_json::value::RawValue;

use super::event::Event;
use crate::Cause;

const CHUNK: u64 = 1 << 20;
/// The limit for one event or one top-level value, and so for any string and any nesting in it.
const LONGEST_VALUE: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub(super) enum Stop {
    /// The file ends too early.
    Ended,
    Malformed,
    Refused(Cause),
}

/// Whether a file begins with an object, or with a list of them.
pub(super) fn begins(head: &[u8]) -> bool {
    let text = head.strip_prefix(BYTE_ORDER_MARK).unwrap_or(head).trim_ascii_start();
    text.strip_prefix(b"[").unwrap_or(text).trim_ascii_start().starts_with(b"{")
}

pub(super) fn has_string(head: &[u8], text: &str) -> bool {
    memmem::find(head, format!("\"{text}\"").as_bytes()).is_some()
}

pub(super) struct Json<R> {
    file: R,
    window: Vec<u8>,
    at: usize,
    /// The bytes of the file before the window.
    passed: u64,
}

/// Parses the value that `text` begins with, and gives its length too. None if more of it may follow.
fn first<'a, T: serde::Deserialize<'a>>(text: &'a [u8]) -> Result<Option<(T, usize)>, Stop> {
    let mut values = Deserializer::from_slice(text).into_iter();
    match values.next() {
        Some(Ok(value)) => Ok((values.byte_offset() < text.len()).then(|| (value, values.byte_offset()))),
        Some(Err(error)) if !error.is_eof() => Err(Stop::Malformed),
        _ => Ok(None),
    }
}

impl<R: Read> Json<R> {
    pub(super) fn new(file: R) -> Self {
        Self { file, window: Vec::new(), at: 0, passed: 0 }
    }

    pub(super) fn offset(&self) -> u64 {
        self.passed + self.at as u64
    }

    fn read_more(&mut self) -> Result<(), Stop> {
        self.passed += self.window.drain(..std::mem::take(&mut self.at)).len() as u64;
        if self.window.len() > LONGEST_VALUE {
            return Err(Stop::Refused(Cause::ValueTooLong { at: self.passed, limit: LONGEST_VALUE }));
        }
        let read = (&mut self.file).take(CHUNK).read_to_end(&mut self.window);
        if read.map_err(|error| Stop::Refused(error.into()))? == 0 { Err(Stop::Ended) } else { Ok(()) }
    }

    pub(super) fn skip_byte_order_mark(&mut self) -> Result<(), Stop> {
        self.read_more()?;
        self.at = if self.window.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 };
        Ok(())
    }

    /// Passes white space, and then `wanted` if that comes next.
    pub(super) fn take(&mut self, wanted: u8) -> Result<bool, Stop> {
        loop {
            let rest = self.window[self.at..].trim_ascii_start();
            self.at = self.window.len() - rest.len();
            if let Some(&next) = rest.first() {
                self.at += usize::from(next == wanted);
                return Ok(next == wanted);
            }
            self.read_more()?;
        }
    }

    pub(super) fn expect(&mut self, wanted: u8) -> Result<(), Stop> {
        self.take(wanted)?.then_some(()).ok_or(Stop::Malformed)
    }

    fn value<T>(&mut self, mut parse: impl FnMut(&[u8]) -> Result<Option<(T, usize)>, Stop>) -> Result<T, Stop> {
        loop {
            if let Some((value, length)) = parse(&self.window[self.at..])? {
                self.at += length;
                return Ok(value);
            }
            self.read_more()?;
        }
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

    /// To the next `{` after a comma. Inside an event, an object follows a colon.
    pub(super) fn skip_to_next_object(&mut self) -> Result<(), Stop> {
        loop {
            match memchr::memchr(b',', &self.window[self.at..]) {
                Some(comma) => self.at += comma + 1,
                None => {
                    self.at = self.window.len();
                    self.read_more()?;
                    continue;
                }
            }
            if self.take(b'{')? {
                self.at -= 1;
                return Ok(());
            }
        }
    }
}
