//! Splits a recording into its headers and records.

use std::io::{BufReader, Read};

use unstall_recorder::format::{Header, MAGIC, Record, VERSION};

use crate::Cause;

pub(super) enum Entry<'a> {
    Header(Header),
    Record(Record, &'a [u8]),
    Malformed,
}

pub(super) struct Entries<R> {
    input: BufReader<R>,
    body: Vec<u8>,
    /// The last that was read is unused room, with which a log ends as the recorder leaves it.
    pub is_in_padding: bool,
}

impl<R: Read> Entries<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input: BufReader::with_capacity(1 << 18, input), body: Vec::new(), is_in_padding: false }
    }

    /// Adds so many bytes to the body, and says whether the file had them.
    fn take(&mut self, bytes: usize) -> Result<bool, Cause> {
        let known = self.body.len();
        self.body.resize(known + bytes, 0);
        match self.input.read_exact(&mut self.body[known..]) {
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => Ok(false),
            done => Ok(done.map(|()| true)?),
        }
    }

    pub(super) fn next(&mut self) -> Result<Option<Entry<'_>>, Cause> {
        loop {
            self.body.clear();
            if !self.take(4)? {
                return Ok(None);
            }
            let (kind, words) = (self.body[0], u32::from_le_bytes([self.body[1], self.body[2], self.body[3], 0]));
            let is_header = self.body == MAGIC[..4];
            self.is_in_padding = self.body == [0; 4];
            if !self.take(if is_header { Header::BYTES - 4 } else { 4 * words.saturating_sub(1) as usize })? {
                return Ok(None);
            }
            return Ok(Some(match Header::parse(&self.body) {
                Some(header) if header.version > VERSION => return Err(Cause::NewerRecording(header.version)),
                Some(header) => Entry::Header(header),
                // Room that was never used, or a record whose writer died in it.
                None if kind == 0 => continue,
                None => Record::parse(kind, &self.body[4..])
                    .map_or(Entry::Malformed, |(record, tail)| Entry::Record(record, tail)),
            }));
        }
    }
}

/// A tail that is text.
pub(super) fn text(tail: &[u8]) -> String {
    String::from_utf8_lossy(tail).trim_end_matches('\0').to_owned()
}

/// A tail that has `N` words for each frame.
pub(super) fn frames<const N: usize>(tail: &[u8]) -> impl Iterator<Item = [u32; N]> {
    tail.as_chunks::<4>().0.as_chunks::<N>().0.iter().map(|words| words.map(u32::from_le_bytes))
}
