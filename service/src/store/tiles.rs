//! Every bar of a trace's timeline, in stretches that are packed one by one, so that any of them is quick to read.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;

use unstall_analysis::views::explorer::Stretch;

/// One zstd frame of JSON for each stretch, and a list of each one's last instant, offset and length.
pub const FILES: [&str; 2] = ["timeline.zst", "timeline.index.json"];

type Index = Vec<(i64, u64, u64)>;

pub fn write(folder: &Path, stretches: impl Iterator<Item = Stretch>) -> io::Result<()> {
    let (mut file, mut index, mut offset) = (BufWriter::new(File::create(folder.join(FILES[0]))?), Index::new(), 0);
    for stretch in stretches {
        let packed = zstd::bulk::compress(&serde_json::to_vec(&stretch)?, 1)?;
        file.write_all(&packed)?;
        index.push((stretch.times.to_ns, offset, packed.len() as u64));
        offset += packed.len() as u64;
    }
    file.flush()?;
    fs::write(folder.join(FILES[1]), serde_json::to_vec(&index)?)
}

/// The JSON of the first stretch that ends after an instant.
pub fn read(folder: &Path, at: i64) -> io::Result<Vec<u8>> {
    let index: Index = serde_json::from_slice(&fs::read(folder.join(FILES[1]))?)?;
    let &(_, offset, length) = index.iter().find(|(end, ..)| *end > at).ok_or(io::ErrorKind::NotFound)?;
    let mut file = File::open(folder.join(FILES[0]))?;
    file.seek(SeekFrom::Start(offset))?;
    zstd::decode_all(file.take(length))
}
