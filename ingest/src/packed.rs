//! The content of a gzip or zstd file.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use crate::Cause;

/// It simply ends where its data is damaged or passes the limit, and keeps the cause for afterwards.
pub(crate) struct Unpacked {
    format: &'static str,
    content: Box<dyn Read>,
    limit: u64,
    bytes: u64,
    failure: Option<Cause>,
}

/// The size that a zstd file declares for its content.
pub fn declared_size(head: &[u8]) -> Option<u64> {
    zstd::zstd_safe::get_frame_content_size(head).ok().flatten()
}

impl Unpacked {
    /// None if a file that begins with `head` is not packed.
    pub(crate) fn open(head: &[u8], path: &Path, limit: u64) -> io::Result<Option<Self>> {
        let (format, content): (_, Box<dyn Read>) = match head {
            [0x1f, 0x8b, ..] => ("gzip", Box::new(flate2::read::MultiGzDecoder::new(File::open(path)?))),
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                let mut decoder = zstd::Decoder::new(File::open(path)?)?;
                decoder.window_log_max(31)?;
                ("zstd", Box::new(decoder))
            }
            _ => return Ok(None),
        };
        Ok(Some(Self { format, content, limit, bytes: 0, failure: None }))
    }

    /// Writes all of it to a file. `head` has been read from it already.
    pub(crate) fn save(mut self, head: &[u8], target: &Path) -> Result<(), Cause> {
        let mut content = io::BufReader::with_capacity(1 << 18, head.chain(&mut self));
        File::create(target).and_then(|mut file| io::copy(&mut content, &mut file)).map_err(Cause::NoRoom)?;
        self.failure.map_or(Ok(()), Err)
    }

    /// What a reader made of it, unless its data was damaged. That it was merely cut off is for the reader to tell.
    pub(crate) fn explain<T>(mut self, read: Result<T, Cause>) -> Result<T, Cause> {
        // The checksum comes last.
        if read.is_ok() {
            io::copy(&mut self, &mut io::sink())?;
        }
        match self.failure {
            Some(Cause::Packed { source, .. }) if source.kind() == io::ErrorKind::UnexpectedEof => read,
            failure => failure.map_or(read, Err),
        }
    }
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.failure.is_some() {
            return Ok(0);
        }
        self.failure = Some(match self.content.read(buffer) {
            Ok(count) if self.bytes + count as u64 > self.limit => Cause::UnpacksTooLarge(self.limit),
            Err(source) if source.kind() != io::ErrorKind::Interrupted => Cause::Packed { format: self.format, source },
            read => return read.inspect(|&count| self.bytes += count as u64),
        });
        Ok(0)
    }
}
