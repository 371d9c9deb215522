//! Takes whatever file a user gives to the reader of its format, by its content and not its name.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::builder::TraceBuilder;
use crate::formats::{Reader, format_of};
use crate::litter::Litter;
use crate::nsight::export::{self as nsys, is_nsys_report};
use crate::packed::{Unpacked, declared_size};
use crate::{Cause, Options, Source, kineto};

/// A report may be compressed, and then exported; anything deeper is not a user's file.
const MAX_LAYERS: usize = 3;
/// How much of a file tells its format. A JSON trace can begin with much else.
const HEAD: u64 = 256 << 10;

pub(crate) fn read(given: &Path, options: &Options) -> Result<TraceBuilder, Cause> {
    if !given.metadata()?.is_file() {
        return Err(Cause::NotAFile);
    }
    let (mut path, mut _folder) = (given.to_owned(), None);
    for _ in 0..MAX_LAYERS {
        let (head, limit) = (head_of(File::open(&path)?)?, options.max_unpacked.unwrap_or(u64::MAX));
        match format_of(&head).map(|format| &format.reader) {
            Some(Reader::Stream(read)) => return read(&mut File::open(&path)?, options),
            Some(Reader::File(read)) => return read(&path, options),
            None if declared_size(&head) > Some(limit) => return Err(Cause::UnpacksTooLarge(limit)),
            None => {}
        }
        let mut packed = Unpacked::open(&head, &path, limit)?;
        let inner = packed.as_mut().map(head_of).transpose()?.unwrap_or_default();
        if let Some(Reader::Stream(read)) = format_of(&inner).map(|format| &format.reader)
            && let Some(mut content) = packed
        {
            let trace = read(&mut inner.as_slice().chain(&mut content), options);
            return content.explain(trace);
        }
        let folder = Litter::folder().map_err(Cause::NoRoom)?;
        let plain = folder.join("trace.sqlite");
        match packed {
            Some(content) => content.save(&inner, &plain)?,
            None if is_report(&head, given) => {
                let nsys =
                    nsys::find(&options.converter).ok_or_else(|| Cause::NeedsExport(nsys::command_for(given)))?;
                // nsys goes by the extension, and may write beside its input: it gets a copy.
                let report = plain.with_extension(if has_extension(given, "qdrep") { "qdrep" } else { "nsys-rep" });
                std::fs::copy(&path, &report).map_err(Cause::NoRoom)?;
                nsys::export(&nsys, &report, &plain)?;
            }
            None => return Err(describe(&head, given)),
        }
        (path, _folder) = (plain, Some(folder));
    }
    Err(Cause::Unknown)
}

fn head_of(file: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head).map(|_| head)
}

/// How a regular file begins once it is unpacked.
fn content_head(path: &Path) -> Option<Vec<u8>> {
    let head = head_of(File::open(Some(path).filter(|path| path.is_file())?).ok()?).ok()?;
    Unpacked::open(&head, path, u64::MAX).ok()?.map_or(Some(head), |content| head_of(content).ok())
}

/// What made a trace, plain or compressed.
pub fn source_of(path: &Path) -> Option<Source> {
    format_of(&content_head(path)?).map(|format| format.source)
}

/// Whether a file, plain or compressed, begins like a trace or an Nsight Systems report.
pub fn is_trace(path: &Path) -> bool {
    content_head(path).is_some_and(|head| format_of(&head).is_some() || is_nsys_report(&head))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn is_report(head: &[u8], given: &Path) -> bool {
    let named = has_extension(given, "nsys-rep") || has_extension(given, "qdrep");
    is_nsys_report(head) || named && matches!(describe(head, given), Cause::Unknown)
}

fn describe(head: &[u8], given: &Path) -> Cause {
    let json = kineto::describe_other(head);
    if let Some(cause) = crate::foreign::by_head(head, json.is_some()).or(json.map(Cause::OtherJson)) {
        return cause;
    }
    let head = &head[..head.len().min(512)];
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    match head {
        [] => Cause::Empty,
        _ if head.starts_with(b"version https://git-lfs") => Cause::LfsPointer,
        _ if head.iter().all(|&byte| byte == 0) => Cause::Zeroed,
        _ if head.starts_with(b"PK\x03\x04")
            || head.starts_with(b"7z\xbc\xaf")
            || head.get(257..262) == Some(b"ustar") =>
        {
            Cause::Archive
        }
        [0x7f, b'E', b'L', b'F', ..] => Cause::OtherBinary,
        [0x80, 2..=5, ..] => Cause::OtherJson("a Python pickle, such as a memory snapshot"),
        _ if has_extension(given, "qdstrm") => Cause::RawStream,
        _ if head.iter().all(is_text) => Cause::Text,
        _ => Cause::Unknown,
    }
}
