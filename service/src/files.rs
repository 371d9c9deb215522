//! Files that appear whole or not at all, and only in place of unstall's own.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use unstall_ingest::litter::{self, Litter};
use unstall_ingest::{Source, source_of};

/// What the name of a file begins with while it is being written.
pub const PARTIAL: &str = ".unstall-partial-";

/// Bytes that lie near the start of one kind of file, in every release.
pub type Mark = &'static [u8];

pub const PAGE: Mark = " · unstall</title>".as_bytes();
pub const VERSIONED: Mark = b"\"format_version\"";

/// Whether writing a file of some kind there would lose nothing else.
pub fn is_free(path: &Path, mark: Mark) -> bool {
    let mut head = Vec::new();
    let is_read =
        path.is_file() && File::open(path).and_then(|file| file.take(32 << 10).read_to_end(&mut head)).is_ok();
    !path.exists() || is_read && (head.is_empty() || head.windows(mark.len()).any(|window| window == mark))
}

pub fn not_ours(path: &Path) -> String {
    format!(
        "{} exists, and unstall did not write it as this kind of file; move it, or choose another place",
        path.display()
    )
}

pub fn claim(path: &Path, mark: Mark) -> Result<()> {
    ensure!(is_free(path, mark), not_ours(path));
    Ok(())
}

/// A trace replaces only an earlier one of its own kind.
pub fn claim_for_trace(path: &Path, source: Source) -> Result<()> {
    ensure!(path.metadata().map_or(true, |file| file.len() == 0) || source_of(path) == Some(source), not_ours(path));
    Ok(())
}

/// A pipe or a device, which is written to and not replaced.
fn is_stream(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

/// A file beside its target. It is removed unless it is put in place.
pub struct Partial {
    file: Litter,
    target: PathBuf,
}

impl Partial {
    /// Where the target is a link, the file that it names is meant.
    pub fn new(wanted: &Path) -> Result<Self> {
        let failure = || format!("could not write {}", wanted.display());
        let linked = |link: PathBuf| wanted.parent().unwrap_or(wanted).join(link);
        let target = wanted.canonicalize().or_else(|_| fs::read_link(wanted).map(linked));
        let target = target.or_else(|_| std::path::absolute(wanted)).with_context(failure)?;
        ensure!(target.is_file() || !target.exists(), "{}: it is not a regular file", failure());
        let mut builder = tempfile::Builder::new();
        builder.prefix(PARTIAL).permissions(PermissionsExt::from_mode(0o666));
        let file = Litter::new(|| Ok(builder.tempfile_in(target.parent().unwrap_or(&target))?.keep()?.1));
        Ok(Self { file: file.with_context(failure)?, target })
    }

    pub fn filled(wanted: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<Self> {
        let partial = Self::new(wanted)?;
        pour(partial.path(), wanted, fill).map(|()| partial)
    }

    pub fn with(wanted: &Path, content: &[u8]) -> Result<Self> {
        Self::filled(wanted, |file| Ok(file.write_all(content)?))
    }

    pub fn path(&self) -> &Path {
        &self.file
    }
}

fn pour(path: &Path, shown: &Path, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let write = || {
        let mut writer = BufWriter::new(File::options().write(true).open(path)?);
        fill(&mut writer)?;
        Ok(writer.flush()?)
    };
    write().map_err(|error: anyhow::Error| match error.is::<io::Error>() {
        true => error.context(format!("could not write {}", shown.display())),
        false => error,
    })
}

/// Renames them in order. No interrupt comes between.
pub fn put_in_place(partials: &[Partial]) -> Result<()> {
    let _uninterrupted = litter::hold();
    partials.iter().try_for_each(|partial| {
        fs::rename(partial.path(), &partial.target)
            .with_context(|| format!("could not write {}", partial.target.display()))
    })
}

/// For a file that the user has named, and that may be a pipe.
pub fn write_named(path: &Path, mark: Mark, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if is_stream(path) {
        return pour(path, path, fill);
    }
    claim(path, mark)?;
    put_in_place(&[Partial::filled(path, fill)?])
}

/// For a place that has been claimed.
pub fn write(path: &Path, content: &[u8]) -> Result<()> {
    put_in_place(&[Partial::with(path, content)?])
}

/// For a place that has been claimed.
pub fn copy(from: &Path, to: &Path) -> Result<()> {
    put_in_place(&[Partial::filled(to, |out| Ok(io::copy(&mut File::open(from)?, out).map(drop)?))?])
}

pub fn create_folder(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder).with_context(|| format!("could not create the folder {}", folder.display()))
}
