//! The one table of the formats that unstall reads.

use std::io::Read;
use std::path::Path;

use crate::builder::TraceBuilder;
use crate::{Advice, Cause, Options, Source, dump, kineto, nsight, recording};

/// A kind of file, and its reader.
pub struct Format {
    pub source: Source,
    /// How its files are usually named. A file that is given by name is told by its content alone.
    pub suffixes: &'static [&'static str],
    /// The same for the profiler's own files, which its tool must first turn into this format.
    pub raw_suffixes: &'static [&'static str],
    /// Whether an unpacked file that begins like this has this format.
    pub recognises: fn(&[u8]) -> bool,
    pub advice: Advice,
    pub(crate) reader: Reader,
}

pub(crate) enum Reader {
    /// It reads from start to end, so a packed file is never unpacked to disk, and its first part is of use alone.
    Stream(fn(&mut dyn Read, &Options) -> Result<TraceBuilder, Cause>),
    File(fn(&Path, &Options) -> Result<TraceBuilder, Cause>),
}

pub static FORMATS: [Format; 4] = [nsight::FORMAT, kineto::FORMAT, recording::FORMAT, dump::FORMAT];

/// The format of an unpacked file that begins with `head`.
pub(crate) fn format_of(head: &[u8]) -> Option<&'static Format> {
    FORMATS.iter().find(|format| (format.recognises)(head))
}

impl Source {
    pub fn advice(self) -> &'static Advice {
        &FORMATS.iter().find(|format| format.source == self).expect("every source has a format").advice
    }
}
