//! Turns whatever file a user gives into a plain file of a known format, by its content and not its name.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use crate::formats::{Format, format_of};
use crate::litter::Litter;
use crate::nsight::export::{self as nsys, is_nsys_report};
use crate::{Cause, Options, kineto};

/// A report may be compressed, and then exported; anything deeper is not a user's file.
const MAX_LAYERS: usize = 3;
/// How much of a file tells its format. A JSON trace can begin with much else.
const HEAD: u64 = 256 << 10;

/// A plain file, and the temporary folder that holds it if it had to be made.
pub(crate) struct Plain {
    path: PathBuf,
    _folder: Option<Litter>,
}

impl Plain {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}

pub(crate) fn prepare(given: &Path, options: &Options) -> Result<(&'static Format, Plain), Cause> {
    if !given.metadata()?.is_file() {
        return Err(Cause::NotAFile);
    }
    let mut plain = Plain { path: given.to_owned(), _folder: None };
    for _ in 0..MAX_LAYERS {
        let head = head_of(File::open(&plain.path)?)?;
        if let Some(format) = format_of(&head) {
            return Ok((format, plain));
        }
        let file = File::open(&plain.path)?;
        let folder = Litter::folder().map_err(Cause::NoRoom)?;
        let path = folder.join("trace.sqlite");
        let limit = options.max_unpacked.unwrap_or(u64::MAX);
        match unpacker(&head, file)? {
            _ if declared_size(&head) > Some(limit) => return Err(Cause::UnpacksTooLarge(limit)),
            Some((packing, content)) => match unpack(packing, content, &path, limit) {
                Err(Cause::Packed { source, .. }) if is_of_use_cut_off(&source, &path) => {}
                done => done?,
            },
            _ if is_report(&head, given) => {
                let nsys =
                    nsys::find(&options.converter).ok_or_else(|| Cause::NeedsExport(nsys::command_for(given)))?;
                // nsys goes by the extension, and may write beside its input: it gets a copy.
                let old = has_extension(given, "qdrep");
                let report = path.with_extension(if old { "qdrep" } else { "nsys-rep" });
                std::fs::copy(&plain.path, &report).map_err(Cause::NoRoom)?;
                nsys::export(&nsys, &report, &path)?;
            }
            _ => return Err(describe(&head, given)),
        }
        plain = Plain { path, _folder: Some(folder) };
    }
    Err(Cause::Unknown)
}

fn head_of(file: impl Read) -> io::Result<Vec<u8>> {
    let mut head = Vec::new();
    file.take(HEAD).read_to_end(&mut head).map(|_| head)
}

/// The name of a file's compression and its content, if it is compressed.
fn unpacker(head: &[u8], file: File) -> io::Result<Option<(&'static str, Box<dyn Read>)>> {
    Ok(match head {
        [0x1f, 0x8b, ..] => Some(("gzip", Box::new(flate2::read::MultiGzDecoder::new(file)))),
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
            let mut decoder = zstd::Decoder::new(file)?;
            decoder.window_log_max(31)?;
            Some(("zstd", Box::new(decoder)))
        }
        _ => None,
    })
}

fn is_of_use_cut_off(error: &io::Error, unpacked: &Path) -> bool {
    let format = File::open(unpacked).and_then(head_of).ok().and_then(|head| format_of(&head));
    error.kind() == io::ErrorKind::UnexpectedEof && format.is_some_and(|format| format.reads_cut_off)
}

/// Whether a file, plain or compressed, begins like a trace or an Nsight Systems report.
pub fn is_trace(path: &Path) -> bool {
    let content = || {
        let mut head = head_of(File::open(path)?)?;
        if let Some((_, content)) = unpacker(&head, File::open(path)?)? {
            head.clear();
            // What a file that is cut off gives before the error is enough to tell.
            _ = content.take(HEAD).read_to_end(&mut head);
        }
        io::Result::Ok(head)
    };
    path.is_file() && content().is_ok_and(|head| format_of(&head).is_some() || is_nsys_report(&head))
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
    if let Some(what) = kineto::describe_other(head) {
        return Cause::OtherJson(what);
    }
    let head = &head[..head.len().min(512)];
    let is_text = |byte: &u8| !byte.is_ascii_control() || byte.is_ascii_whitespace();
    match head {
        [] => Cause::Empty,
        _ if head.starts_with(b"version https://git-lfs") => Cause::LfsPointer,
        _ if head.iter().all(|&byte| byte == 0) => Cause::Zeroed,
        _ if head.starts_with(b"PK\x03\x04") || head.get(257..262) == Some(b"ustar") => Cause::Archive,
        [0x7f, b'E', b'L', b'F', ..] => Cause::OtherBinary,
        [0x80, 2..=5, ..] => Cause::OtherJson("a Python pickle, such as a memory snapshot"),
        _ if has_extension(given, "qdstrm") => Cause::RawStream,
        _ if head.iter().all(is_text) => Cause::Text,
        _ => Cause::Unknown,
    }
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
