//! Turns whatever file a user gives into a plain SQLite file, by its content and not its name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::{Cause, Options, nsys};

const SQLITE_HEADER: usize = 100;
/// A report may be compressed, and then exported; anything deeper is not a user's file.
const MAX_LAYERS: usize = 3;

/// An SQLite file, and the temporary folder that holds it if it had to be made.
pub(crate) struct Source {
    path: PathBuf,
    _folder: Option<TempDir>,
}

impl Source {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

pub(crate) fn prepare(given: &Path, options: &Options) -> Result<Source, Cause> {
    let mut source = Source { path: given.to_owned(), _folder: None };
    for _ in 0..MAX_LAYERS {
        let mut head = Vec::new();
        File::open(&source.path)?.take(512).read_to_end(&mut head)?;
        if head.starts_with(b"SQLite format 3\0") {
            check_length(&head, source.path.metadata()?.len())?;
            return Ok(source);
        }
        let file = File::open(&source.path)?;
        let folder = tempfile::Builder::new().prefix("unstall").tempdir().map_err(Cause::NoRoom)?;
        let path = folder.path().join("trace.sqlite");
        let limit = options.max_unpacked.unwrap_or(u64::MAX);
        match head.as_slice() {
            _ if declared_size(&head) > Some(limit) => return Err(Cause::UnpacksTooLarge(limit)),
            [0x1f, 0x8b, ..] => unpack("gzip", flate2::read::MultiGzDecoder::new(file), &path, limit)?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(file)?;
                decoder.window_log_max(31)?;
                unpack("zstd", decoder, &path, limit)?;
            }
            _ if is_report(&head, given) => {
                let nsys =
                    nsys::find(&options.converter).ok_or_else(|| Cause::NeedsExport(nsys::command_for(given)))?;
                // nsys goes by the extension, and may write beside its input: it gets a copy.
                let old = has_extension(given, "qdrep");
                let report = path.with_extension(if old { "qdrep" } else { "nsys-rep" });
                std::fs::copy(&source.path, &report).map_err(Cause::NoRoom)?;
                nsys::export(&nsys, &report, &path)?;
            }
            _ => return Err(describe(&head, given)),
        }
        source = Source { path, _folder: Some(folder) };
    }
    Err(Cause::Unknown)
}

/// Whether a file that begins like this must be exported first.
pub fn is_nsys_report(head: &[u8]) -> bool {
    head.starts_with(b"NVIDIA Tegra Profiler Report")
}

/// The size that a zstd file declares for its content.
pub fn declared_size(head: &[u8]) -> Option<u64> {
    zstd::zstd_safe::get_frame_content_size(head).ok().flatten()
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn is_report(head: &[u8], given: &Path) -> bool {
    let named = has_extension(given, "nsys-rep") || has_extension(given, "qdrep");
    is_nsys_report(head) || named && matches!(describe(head, given), Cause::Unknown)
}

fn describe(head: &[u8], given: &Path) -> Cause {
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    match head {
        [] => Cause::Empty,
        _ if head.starts_with(b"version https://git-lfs") => Cause::LfsPointer,
        _ if head.iter().all(|&byte| byte == 0) => Cause::Zeroed,
        _ if head.starts_with(b"PK\x03\x04") || head.get(257..262) == Some(b"ustar") => Cause::Archive,
        _ if has_extension(given, "qdstrm") => Cause::RawStream,
        _ if head.iter().all(is_text) => Cause::Text,
        _ => Cause::Unknown,
    }
}

/// Compares the file's length with the page count in its header.
fn check_length(head: &[u8], has: u64) -> Result<(), Cause> {
    if head.len() < SQLITE_HEADER {
        return Err(Cause::CutOff { has, needs: SQLITE_HEADER as u64 });
    }
    let number = |at: usize, len: usize| head[at..at + len].iter().fold(0, |n, &byte| n << 8 | u64::from(byte));
    let page = if number(16, 2) == 1 { 65536 } else { number(16, 2) };
    let count_is_current = number(24, 4) == number(92, 4);
    let needs = page * number(28, 4);
    if count_is_current && has < needs { Err(Cause::CutOff { has, needs }) } else { Ok(()) }
}

/// Copies by hand, because damaged data and a full disk need different messages.
fn unpack(format: &'static str, mut packed: impl Read, target: &Path, limit: u64) -> Result<(), Cause> {
    let mut file = File::create(target).map_err(Cause::NoRoom)?;
    let (mut buffer, mut written) = (vec![0; 1 << 18], 0);
    loop {
        let count = match packed.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => count,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(source) => return Err(Cause::Packed { format, source }),
        };
        written += count as u64;
        if written > limit {
            return Err(Cause::UnpacksTooLarge(limit));
        }
        file.write_all(&buffer[..count]).map_err(Cause::NoRoom)?;
    }
}
