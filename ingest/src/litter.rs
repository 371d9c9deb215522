//! Temporary files and folders, listed so that a process that is told to end can remove them first.

use std::io;
use std::ops::Deref;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempDir;

static LISTED: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// While this is held nothing is swept, and nothing temporary comes or goes.
pub fn hold() -> MutexGuard<'static, Vec<PathBuf>> {
    LISTED.lock().unwrap_or_else(PoisonError::into_inner)
}

fn remove(path: &Path) {
    // Another thread may add a file to a folder while it is emptied.
    _ = std::fs::remove_file(path)
        .or_else(|_| std::fs::remove_dir_all(path))
        .or_else(|_| std::fs::remove_dir_all(path));
}

/// Removes all of them. The process must end while it holds the result.
pub fn sweep() -> MutexGuard<'static, Vec<PathBuf>> {
    let listed = hold();
    listed.iter().for_each(|path| remove(path));
    listed
}

/// A new folder in `TMPDIR` that no other user can enter: traces hold paths, source lines and the environment.
pub fn private_folder() -> io::Result<TempDir> {
    tempfile::Builder::new().prefix("unstall").permissions(PermissionsExt::from_mode(0o700)).tempdir()
}

/// A path that is removed when this is dropped, unless it has been renamed.
pub struct Litter(PathBuf);

impl Litter {
    pub fn new(create: impl FnOnce() -> io::Result<PathBuf>) -> io::Result<Self> {
        let mut listed = hold();
        let path = create()?;
        listed.push(path.clone());
        Ok(Self(path))
    }

    /// A new folder in `TMPDIR`.
    pub fn folder() -> io::Result<Self> {
        Self::new(|| Ok(private_folder()?.keep()))
    }
}

impl Deref for Litter {
    type Target = Path;

    fn deref(&self) -> &Path {
        &self.0
    }
}

impl Drop for Litter {
    fn drop(&mut self) {
        remove(&self.0);
        hold().retain(|path| *path != self.0);
    }
}
